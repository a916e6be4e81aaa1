package timing_test

import (
	"slices"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/timing"
)

// On this hardware, sending a byte, touching four, and a multiply-add each take 1 ns.
var hardware = timing.Hardware{Latency: 7, Bandwidth: 1e9, MemoryBandwidth: 4e9, FLOPS: 2e9}

// A step is a graph of nodes with given costs. It has two groups, which both hold ranks 0 and 1.
type step struct {
	graph.Builder
	rank  int           // of the nodes that are added
	scope graph.ScopeID // likewise
}

func newStep(spmd bool) *step {
	s := &step{}
	s.SetTraits(graph.Traits{SPMD: spmd})
	for _, name := range []string{"one", "two"} {
		s.AddGroup(graph.Group{Name: name, Ranks: []int{0, 1}})
	}
	return s
}

func (s *step) compute(name string, cost time.Duration, after ...graph.NodeID) graph.NodeID {
	id := s.Add(graph.Node{Name: name, Rank: s.rank, Scope: s.scope, Cost: cost, HasCost: true})
	for _, input := range after {
		s.AddEdge(input, id, graph.Data)
	}
	return id
}

// sum adds an all-reduce with the other fields of op.
func (s *step) sum(name string, op graph.Op, cost time.Duration, after ...graph.NodeID) graph.NodeID {
	id := s.compute(name, cost, after...)
	op.Kind, op.Key = graph.AllReduce, name
	s.SetOp(id, op)
	return id
}

// A costed is a program and its model.
type costed struct {
	*program.Program
	model *timing.Model
}

func (s *step) cost(t *testing.T, model program.Model) costed {
	t.Helper()
	g, err := s.Build()
	if err != nil {
		t.Fatal(err)
	}
	p, err := program.New(g, model, nil)
	if err != nil || len(p.Faults) > 0 {
		t.Fatalf("the graph has faults: %v", err)
	}
	return costed{p, timing.New(p, hardware)}
}

// follow runs the launches in the order of these names.
func (c costed) follow(patch graph.Patch, names ...string) *timing.Run {
	launches := c.LaunchesIn(c.Order)
	place := func(l program.LaunchID) int { return slices.Index(names, c.Graph.Name(c.Launches[l].Node)) }
	slices.SortStableFunc(launches, func(a, b program.LaunchID) int { return place(a) - place(b) })
	return c.model.Follow(launches, patch)
}
