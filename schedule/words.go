package schedule

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/report"
	"github.com/lockstep-sched/lockstep/internal/text"
)

func noteText(n graph.Note) string { return report.Command.Line(finding.FromNote(n)) }

// maxLines bounds the evidence that one message lists.
const maxLines = 12

// indent sets off lines of evidence, and folds the middle of a long list.
func indent(lines []string) []string {
	if n := len(lines); n > maxLines {
		lines = slices.Concat(lines[:maxLines-2], []string{fmt.Sprintf("... %d more", n-maxLines+1)}, lines[n-1:])
	}
	for i := range lines {
		lines[i] = "  " + lines[i]
	}
	return lines
}

func refs(g *graph.Graph, ids ...graph.NodeID) []NodeRef {
	list := make([]NodeRef, len(ids))
	for i, id := range ids {
		list[i] = NodeRef{id, g.Rank(id), g.Name(id)}
	}
	return list
}

func (a *analysis) opRefs(ops ...int32) []NodeRef {
	ids := make([]graph.NodeID, len(ops))
	for i, op := range ops {
		ids[i] = a.Ops[op].Node
	}
	return refs(a.Graph, ids...)
}

// nodesOf lists the ops of launches.
func (a *analysis) nodesOf(launches []int32) []graph.NodeID {
	ids := make([]graph.NodeID, 0, len(launches))
	for _, launch := range launches {
		for _, op := range a.OpsOf(launch) {
			ids = append(ids, op.Node)
		}
	}
	return ids
}

// label names a node as its user does, with its key and its scope if they add
// to that.
func (a *analysis) label(id graph.NodeID) string {
	g := a.Graph
	var extra []string
	if key := g.Op(id).Key; key != "" && key != g.Name(id) && !strings.HasSuffix(g.Name(id), "#"+key) {
		extra = append(extra, "key "+text.Name(key))
	}
	for s := g.ScopeOf(id); s != 0; s = a.Parent(s) {
		if name := g.Scopes()[s].Name; name != "" {
			extra = append(extra, "in "+text.Name(name))
			break
		}
	}
	if a.Repeats(g.ScopeOf(id)) {
		extra = append(extra, "next trip")
	}
	if extra == nil {
		return text.Name(g.Name(id))
	}
	return fmt.Sprintf("%s [%s]", text.Name(g.Name(id)), strings.Join(extra, ", "))
}

func (a *analysis) opLabel(op int32) string { return a.label(a.Ops[op].Node) }

func (a *analysis) groupLabel(instance int32) string {
	return "group " + text.Name(a.Graph.Groups()[a.Channels[a.Instances[instance].Channel].Group].Name)
}

// at says where nodes are, in the file and in the user's program.
func at(g *graph.Graph, ids ...graph.NodeID) string {
	var places, sources []string
	var last graph.Pos
	for _, id := range ids {
		n := g.Node(id)
		switch pos := n.Pos; {
		case pos == last || pos.File == "":
		case pos.File == last.File && pos.Line > 0:
			places[len(places)-1] += fmt.Sprint(" and ", pos.Line)
		case pos.File == last.File && pos.Offset > 0:
			places[len(places)-1] += fmt.Sprint(" and ", pos.Offset)
		default:
			places = append(places, text.Name(pos.String()))
		}
		if n.Pos.File != "" {
			last = n.Pos
		}
		if n.Source != "" {
			sources = appendNew(sources, text.Name(n.Source))
		}
	}
	s := strings.Join(places, ", ")
	if sources != nil {
		s = strings.TrimPrefix(s+"; from "+strings.Join(sources, ", "), "; ")
	}
	if s == "" {
		return ""
	}
	return "  (" + s + ")"
}

// subject gives ranks with a verb that agrees: "rank 0 issues", "ranks 0-3 issue".
func subject(ranks []int, one, many string) string {
	if len(ranks) == 1 {
		return text.Ranks(ranks) + " " + one
	}
	return text.Ranks(ranks) + " " + many
}

// describe says what an op does, as in "allreduce sum of float32[1024]".
func describe(op graph.Op) string {
	s := op.Kind.String()
	if op.Reduce != "" {
		s += " " + text.Name(string(op.Reduce))
	}
	if op.DType != "" || op.Shape != nil {
		s += " of " + text.Name(op.DType.String())
		if op.Shape != nil {
			s += op.Shape.String()
		}
		if n, ok := op.Shape.Count(); ok && len(op.Shape) > 1 {
			s += fmt.Sprintf(" (%d elements)", n)
		}
	}
	switch {
	case op.Kind == graph.Send:
		s += fmt.Sprint(" to rank ", op.Peer)
	case op.Kind == graph.Recv:
		s += fmt.Sprint(" from rank ", op.Peer)
	case op.Kind.Rooted() && op.Root == graph.OtherRank:
		s += " with another rank as root"
	case op.Kind.Rooted() && op.Root != graph.NoRank:
		s += fmt.Sprint(" with root ", op.Root)
	case op.Pairs != nil:
		s += fmt.Sprint(" over pairs ", op.Pairs)
	}
	if op.Attrs != "" {
		s += ", " + text.Name(op.Attrs)
	}
	return s
}
