package schedule_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// shiftLoop unrolls three trips of
//
//	while test { a, b = (sum(a, b) if chosen else 0), a }
//
// A sum holds back those of the next two trips, and not that of the third.
func shiftLoop(t *testing.T) *graph.Graph {
	s := newSketch(2)
	s.SetTraits(graph.Traits{SPMD: true})
	origins := map[string]graph.NodeID{}
	written := func(name string, id graph.NodeID) graph.NodeID {
		if _, ok := origins[name]; !ok {
			origins[name] = id
		}
		s.SetOrigin(id, origins[name])
		return id
	}
	choose := func(parent graph.ScopeID, repeat bool) (yes, no graph.ScopeID) {
		cond := s.AddScope(graph.Scope{Kind: graph.Cond, Parent: parent, Repeat: repeat})
		return s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond}), s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
	}
	outer, a, b, test := s.AddScope(graph.Scope{Kind: graph.Loop}), graph.None, graph.None, s.compute(0, "test")
	for trip := range 3 {
		outer, _ = choose(outer, trip > 0)
		body := s.AddScope(graph.Scope{Parent: outer})
		chosen, skipped := choose(body, false)
		s.scope = chosen
		sum := written("sum", s.sum(0, fmt.Sprint("sum", trip), test, a, b))
		s.scope = skipped
		zero := s.compute(0, "zero", test)
		s.scope = body
		a, b = written("a", s.compute(0, "a", sum, zero)), s.compute(0, "b", a)
		test = written("next", s.compute(0, "next", test))
		s.SetPorts(body, graph.Ports{Enter: graph.None, Return: test, Exit: graph.None})
		s.SetPorts(chosen-1, graph.Ports{Enter: graph.None, Return: graph.None, Exit: a})
	}
	return s.graph(t)
}

func TestSkippedTripsNeedTheLoopToWait(t *testing.T) {
	g := shiftLoop(t)
	expect(t, g, defaults, schedule.Unknown, "A rewrite would settle it")
	_, edges, patched := serialize(t, g, defaults)
	if !slices.Equal(edges, []string{"a>next"}) {
		t.Errorf("got %v", edges)
	}
	expect(t, patched, defaults, schedule.Safe)
}
