package lockjson

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
)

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
		if i = -1; group != "" || format.NamedLikeCollective(op) {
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
	meant := strings.ToLower(key)
	if meant == "dims" { // as DOT calls it
		meant = "shape"
	} else if fieldOf(meant) == 0 {
		meant = format.Resembles(key, []string{"inputs", "after", "batch", "async", "shape"})
	}
	if meant != "" {
		s.misses = append(s.misses, miss{key, meant, graph.NodeID(id)})
	}
}

func (r *reader) noteSlips() {
	var ops []string
	nodes := map[string][]graph.NodeID{}
	for i, u := range r.slips.order {
		_, inFile := r.groups.ids[u.group]
		_, given := r.opts.Groups[u.group]
		if inFile || given || format.Resembles(u.op, format.Collectives) != "" || format.NamedLikeCollective(u.op) {
			if nodes[u.op] == nil {
				ops = append(ops, u.op)
			}
			nodes[u.op] = append(nodes[u.op], r.slips.nodes[i]...)
		}
	}
	slices.Sort(ops)
	for _, op := range ops {
		r.b.AddNote(graph.Doubt, format.MayCommunicate(op), nodes[op]...)
	}
	for _, m := range r.slips.misses {
		r.b.AddNote(graph.Assumption, fmt.Sprintf("the unknown field %q is not a slip for %q, and was ignored", m.field, m.meant), m.node)
	}
}
