package lockjson

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// kindNames lists the ops that communicate. Compute ops seldom have the first four names.
var kindNames = []string{"allreduce", "allgather", "reducescatter", "alltoall", "barrier", "broadcast", "reduce", "send", "recv"}

// slips collects what is valid, but may not be what its author meant. Any op
// and any field is allowed, so a misspelling would otherwise hide a collective.
type slips struct {
	uses   map[use]int // into nodes
	order  []use
	nodes  [][]graph.NodeID
	fields map[string]bool
	misses []miss
}

// A use is a compute op, with the group that it names.
type use struct{ op, group string }

// A miss is an unknown field that is nearly a known one.
type miss struct {
	field, meant string
	node         graph.NodeID
}

func (s *slips) compute(op, group string, id graph.NodeID) {
	u := use{op, group}
	i, ok := s.uses[u]
	if !ok {
		if s.uses == nil {
			s.uses = map[use]int{}
		}
		if i = -1; group != "" || resembles(op, kindNames[:4]) != "" {
			i = len(s.order)
			s.order, s.nodes = append(s.order, u), append(s.nodes, nil)
		}
		s.uses[u] = i
	}
	if i >= 0 {
		s.nodes[i] = append(s.nodes[i], id)
	}
}

func (s *slips) field(key string, id int) {
	if s.fields[key] {
		return
	}
	if s.fields == nil {
		s.fields = map[string]bool{}
	}
	s.fields[key] = true
	if meant := resembles(key, []string{"inputs", "after", "batch", "async", "shape"}); meant != "" || fieldOf(strings.ToLower(key)) != 0 {
		if meant == "" {
			meant = strings.ToLower(key)
		}
		s.misses = append(s.misses, miss{key, meant, graph.NodeID(id)})
	}
}

// resembles returns the word that s spells but for case, punctuation and a slip.
func resembles(s string, words []string) string {
	s = strings.Map(func(r rune) rune {
		if r < 'a' || r > 'z' {
			return -1
		}
		return r
	}, strings.ToLower(s))
	if i := text.Nearest(s, words); i >= 0 && len(s)-len(words[i]) <= 1 && len(words[i])-len(s) <= 1 {
		return words[i]
	}
	return ""
}

func (r *reader) noteSlips() {
	var ops []string
	nodes := map[string][]graph.NodeID{}
	for i, u := range r.slips.order {
		_, inFile := r.groups.ids[u.group]
		_, given := r.opts.Groups[u.group]
		if inFile || given || resembles(u.op, kindNames) != "" {
			if nodes[u.op] == nil {
				ops = append(ops, u.op)
			}
			nodes[u.op] = append(nodes[u.op], r.slips.nodes[i]...)
		}
	}
	slices.Sort(ops)
	for _, op := range ops {
		name := text.Name(op)
		why := fmt.Sprintf("names a group: if it communicates, pass --op %s=KIND", name)
		if kind := resembles(op, kindNames); kind != "" {
			why = fmt.Sprintf("looks like %q: spell it so, or pass --op %s=%s", kind, name, kind)
		}
		r.b.AddNote(graph.Doubt, fmt.Sprintf("op %q was read as compute, but %s; if it is compute, pass --op %s=compute", op, why, name), nodes[op]...)
	}
	for _, m := range r.slips.misses {
		r.b.AddNote(graph.Assumption, fmt.Sprintf("the unknown field %q is not a slip for %q, and was ignored", m.field, m.meant), m.node)
	}
}
