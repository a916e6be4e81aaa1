package schedule_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/testing/testenv"
	"github.com/lockstep-sched/lockstep/schedule"
)

// A ring has an op for each pair of neighbours, between two that all ranks join. The keys
// are shuffled, so that no single gap taken backwards makes it hang.
type ring struct {
	spmd   bool
	open   bool // the last rank does not meet the first
	detour bool // between its two ops, each rank has one of its own, which follows the first
	oneWay int  // every that many ranks, one has an edge between its two
}

func (r ring) graph(t *testing.T, n int) *graph.Graph {
	s, keys := newSketch(n), rand.New(rand.NewPCG(1, 2)).Perm(n)
	s.SetTraits(graph.Traits{SPMD: r.spmd})
	pair := func(rank, i int, after ...graph.NodeID) graph.NodeID {
		if r.open && i == n-1 {
			return graph.None
		}
		key := fmt.Sprint("pair", keys[i])
		return s.op(rank, key, graph.Op{Kind: graph.AllReduce, Group: graph.GroupID(1 + i), Key: key}, after...)
	}
	for i := range n {
		s.AddGroup(graph.Group{Name: fmt.Sprint(i), Ranks: []int{i, (i + 1) % n}})
	}
	if r.spmd {
		first, pairs := s.sum(0, "first"), make([]graph.NodeID, n)
		for i := range pairs {
			pairs[i] = pair(0, i, first)
		}
		s.sum(0, "last", pairs...)
		return s.graph(t)
	}
	for rank := range n {
		first := s.sum(rank, "first")
		left, before := pair(rank, (rank+n-1)%n, first), first
		if r.oneWay > 0 && rank%r.oneWay == 0 {
			before = left
		}
		if r.detour {
			own := s.AddGroup(graph.Group{Name: fmt.Sprint("own", rank), Ranks: []int{rank}})
			left = s.op(rank, "own", graph.Op{Kind: graph.Barrier, Group: own}, left)
		}
		s.sum(rank, "last", first, left, pair(rank, rank, before))
	}
	return s.graph(t)
}

func TestRingOfPairGroups(t *testing.T) {
	for _, r := range []ring{{}, {spmd: true}, {detour: true}, {oneWay: 7}, {open: true}, {spmd: true, open: true}} {
		t.Run(fmt.Sprintf("%+v", r), func(t *testing.T) {
			testenv.Linear(t, 128, func(n int) func() {
				g := r.graph(t, n)
				return func() {
					if r.open {
						expect(t, g, defaults, schedule.Safe)
					} else if report := verify(t, g, defaults); len(report.Suspects) != n {
						t.Errorf("want all %d ranks on the cycle, got:\n%v", n, report)
					}
				}
			})
		})
	}
}

func TestWorkFollowsTheSumOfTheSteps(t *testing.T) {
	for _, extra := range []string{"", "outputs", "a step that runs all"} {
		t.Run(extra, func(t *testing.T) {
			testenv.Linear(t, 100, func(n int) func() {
				s, ends := newSketch(2), make([]graph.NodeID, n)
				s.SetTraits(graph.Traits{SPMD: true})
				trunk := s.sum(0, "trunk", s.Add(graph.Node{Name: "x", Feed: true, HasCost: true}))
				for i := range ends {
					a, b := s.sum(0, fmt.Sprint("a", i), trunk), s.sum(0, fmt.Sprint("b", i), trunk)
					ends[i] = s.compute(0, fmt.Sprint(i), a, b)
					s.AddStep(fmt.Sprint(i), ends[i])
					if extra == "outputs" {
						s.AddOutput(fmt.Sprint(i), b)
					}
				}
				if extra == "a step that runs all" {
					s.AddStep("all", ends...)
				}
				g := s.graph(t)
				return func() {
					expect(t, g, defaults, schedule.Racy)
					if _, edges, _ := serialize(t, g, defaults); len(edges) != n {
						t.Errorf("got %d edges for %d steps", len(edges), n)
					}
					if _, err := schedule.Simulate(g, defaults); err != nil {
						t.Error(err)
					}
				}
			})
		})
	}
}

func TestOverlappingStepsOverManyConditionals(t *testing.T) {
	testenv.Linear(t, 210, func(n int) func() {
		s, targets := newSketch(2), [3][]graph.NodeID{}
		s.SetTraits(graph.Traits{SPMD: true})
		for i := range n {
			enter := s.compute(0, "if")
			cond := s.AddScope(graph.Scope{Kind: graph.Cond, Whole: true})
			s.scope = s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
			sum := s.sum(0, fmt.Sprint(i), enter)
			s.scope = s.AddScope(graph.Scope{Kind: graph.Branch, Parent: cond})
			skip := s.compute(0, "skip", enter)
			s.scope = 0
			exit := s.compute(0, "end", sum, skip)
			s.SetPorts(cond, graph.Ports{Enter: enter, Return: graph.None, Exit: exit})
			for step := range targets {
				if (i%7+1)>>step&1 == 1 {
					targets[step] = append(targets[step], exit)
				}
			}
		}
		for step, ids := range targets {
			s.AddStep(fmt.Sprint(step), ids...)
		}
		g := s.graph(t)
		return func() {
			if plan, edges, _ := serialize(t, g, defaults); len(edges) < n-1 || plan.Proved {
				t.Errorf("got %d edges, and %q", len(edges), plan.Warnings)
			}
		}
	})
}
