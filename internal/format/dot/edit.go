package dot

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

// edits appends a statement for each edge to the graph that holds its nodes.
func (r *reader) edits(p graph.Patch) ([][]format.Edit, error) {
	file := func(id graph.NodeID) int {
		i, _ := slices.BinarySearchFunc(r.digraphs, id+1, func(s *digraph, id graph.NodeID) int {
			return int(s.first - id)
		})
		return i - 1
	}
	statements := make([][]string, len(r.digraphs))
	for _, e := range p {
		i, j := file(e.From), file(e.To)
		s, t := r.digraphs[i], r.digraphs[j]
		from, to := s.nodes[e.From-s.first].id, t.nodes[e.To-t.first].id
		if i != j {
			return nil, fmt.Errorf("DOT cannot hold an edge between files, from %q in %s to %q in %s",
				unquote(from), s.Name, unquote(to), t.Name)
		}
		statements[i] = append(statements[i], from+" -> "+to+" [kind=control, style=dashed];")
	}
	edits := make([][]format.Edit, len(r.digraphs))
	for i, s := range r.digraphs {
		if statements[i] != nil {
			edits[i] = []format.Edit{s.appendStatements(statements[i])}
		}
	}
	return edits, nil
}

// appendStatements gives each statement a line if the closing brace has one.
func (s *digraph) appendStatements(statements []string) format.Edit {
	head, before, after := bytes.TrimRight(s.Data[:s.close], " \t"), " ", ""
	if bytes.HasSuffix(head, []byte("\n")) {
		_, body, _ := bytes.Cut(s.Data[s.open:], []byte("\n"))
		body = bytes.TrimLeft(body, "\r\n")
		before, after = string(body[:len(body)-len(bytes.TrimLeft(body, " \t"))]), "\n"
		if bytes.HasSuffix(head, []byte("\r\n")) {
			after = "\r\n"
		}
	}
	return format.Edit{
		Start: len(head), End: len(head), Text: []byte(before + strings.Join(statements, after+before) + after),
	}
}
