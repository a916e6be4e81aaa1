package schedule_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// choice adds a conditional with these branches, and returns its exit. A branch is
// given the conditional's enter, and returns its last node.
func (s *sketch) choice(rank int, after graph.NodeID, branches ...func(graph.NodeID) graph.NodeID) graph.NodeID {
	parent := s.scope
	enter, exit := s.compute(rank, "enter", after), s.compute(rank, "exit")
	cond := s.AddScope(graph.Scope{Kind: graph.Cond, Parent: parent, Name: "cond"})
	s.SetPorts(cond, graph.Ports{Enter: enter, Return: graph.None, Exit: exit})
	for _, branch := range branches {
		s.scope = s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
		s.AddEdge(s.compute(rank, "end", branch(enter)), exit, graph.Control)
	}
	s.scope = parent
	return exit
}

func skip(enter graph.NodeID) graph.NodeID { return enter }

// An index past the last branch takes the last, so index 2 runs the op on rank 0 alone.
func TestConditionalsWithDifferentBranchesDoNotCorrespond(t *testing.T) {
	s := newSketch(2)
	s.choice(0, graph.None, skip, func(enter graph.NodeID) graph.NodeID { return s.sum(0, "a", enter) })
	s.choice(1, graph.None, skip, func(enter graph.NodeID) graph.NodeID { return s.sum(1, "a", enter) }, skip)
	expect(t, s.graph(t), defaults, schedule.Mismatch, "do not correspond")
}

// optional returns an SPMD graph of n conditionals that may each launch nothing,
// and then of two ops in no order.
func optional(t *testing.T, n int, chained, async bool) *graph.Graph {
	s, last := newSketch(2), graph.None
	s.SetTraits(graph.Traits{SPMD: true})
	for i := range n {
		exit := s.choice(0, last, skip, func(enter graph.NodeID) graph.NodeID {
			if !async {
				return s.sum(0, fmt.Sprint(i), enter)
			}
			_, done := s.start(0, fmt.Sprint(i), enter)
			return done
		})
		if chained {
			last = exit
		}
	}
	s.sum(0, "a", last)
	s.sum(0, "b", last)
	return s.graph(t)
}

// Checking each op against every earlier one would take hours here.
func TestManyConditionalsWithAGap(t *testing.T) {
	for _, c := range []struct {
		name           string
		chained, async bool
		model          schedule.Model
	}{
		{"unordered", false, false, schedule.Device},
		{"chained", true, false, schedule.Device},
		{"async", true, true, schedule.Device},
		{"exclusive", true, true, schedule.Exclusive},
	} {
		t.Run(c.name, func(t *testing.T) {
			g, opts := optional(t, 5000, c.chained, c.async), schedule.Options{Model: c.model}
			expect(t, g, opts, schedule.Racy)
			_, _, patched := serialize(t, g, opts)
			expect(t, patched, opts, schedule.Safe)
		})
	}
}

func TestNoEdgeLeavesABranchButByItsExit(t *testing.T) {
	s := newSketch(1)
	s.sum(0, "b")
	cond := s.AddScope(graph.Scope{Kind: graph.Cond, Open: true})
	s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond, Open: true})
	s.scope = s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond, Open: true})
	s.sum(0, "a")
	g := s.graph(t)
	plan, err := schedule.Serialize(g, defaults)
	if err == nil && slices.ContainsFunc(plan.Patch, func(e graph.Edge) bool { return g.ScopeOf(e.From) != 0 }) {
		t.Errorf("got %v", plan.Patch)
	}
}

// A branch has one way out, so the metric cannot wait for one of its ops alone.
func TestRefusalNamesTheStepThatWouldRunMore(t *testing.T) {
	s := newSketch(2)
	s.SetTraits(graph.Traits{SPMD: true})
	exit := s.compute(0, "exit")
	cond := s.AddScope(graph.Scope{Kind: graph.Cond, Open: true})
	s.SetPorts(cond, graph.Ports{Enter: graph.None, Return: graph.None, Exit: exit})
	s.scope = s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond, Open: true})
	loss, grad := s.sum(0, "loss"), s.sum(0, "grad")
	end := s.compute(0, "end", grad)
	s.SetPorts(s.scope, graph.Ports{Enter: graph.None, Return: end, Exit: graph.None})
	s.AddEdge(end, exit, graph.Control)
	s.scope = 0
	s.AddStep("metric", loss, s.sum(0, "mean", s.compute(0, "late", s.compute(0, "early"))))
	_, err := schedule.Serialize(s.graph(t), defaults)
	said := fmt.Sprint(err)
	if !strings.Contains(said, "step metric would have to run grad") || strings.Contains(said, "serialize rewrite") {
		t.Errorf("got %v", err)
	}
}
