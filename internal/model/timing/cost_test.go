package timing_test

import (
	"math"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/timing"
	"github.com/lockstep-sched/lockstep/tensor"
)

// wantCost checks the only node of a step that may take time.
func wantCost(t *testing.T, s *step, id graph.NodeID, cost time.Duration, basis timing.Basis) {
	t.Helper()
	c := s.cost(t, program.Device)
	if run := c.follow(nil); run.Time != cost || c.model.Bases[id] != basis {
		t.Errorf("%+v takes %v on basis %d, want %v on %d", c.Graph.Node(id), run.Time, c.model.Bases[id], cost, basis)
	}
}

// Each op passes 400 bytes, on the largest of its communicators, which has four ranks.
func TestCostOfAnOp(t *testing.T) {
	for kind, sent := range map[graph.Kind]time.Duration{
		graph.AllReduce: 600, graph.ReduceScatter: 300, graph.AllToAll: 300, graph.Barrier: 0,
		graph.AllGather: 1200, graph.Gather: 1200, graph.Scatter: 1200, graph.Broadcast: 400, graph.Send: 400,
	} {
		s := newStep(true)
		parts := s.AddGroup(graph.Group{Parts: [][]int{{4, 5}, {0, 1, 2, 3}}})
		op := graph.Op{Kind: kind, Group: parts, DType: tensor.Int8, Shape: tensor.Shape{4, 100}}
		wantCost(t, s, s.AddOp(graph.Node{Name: kind.String()}, op), hardware.Latency+sent, timing.Estimated)
	}
}

func TestInstanceTakesItsBestFoundedCost(t *testing.T) {
	given := func(cost time.Duration) graph.Node { return graph.Node{Cost: cost, HasCost: true} }
	for _, c := range []struct {
		members [2]graph.Node // a node's shape is that of its op
		cost    time.Duration
		basis   timing.Basis
	}{
		{[2]graph.Node{given(3), given(5)}, 5, timing.Given},
		{[2]graph.Node{{Shape: tensor.Shape{100}}, given(5)}, 5, timing.Given},
		{[2]graph.Node{{}, {Shape: tensor.Shape{100}}}, 7 + 400, timing.Estimated}, // of four bytes each
		{[2]graph.Node{}, 7, timing.Unknown},
	} {
		s := newStep(false)
		for rank, n := range c.members {
			n.Rank = rank
			s.AddOp(n, graph.Op{Kind: graph.AllReduce, Key: "k", Shape: n.Shape})
		}
		wantCost(t, s, 0, c.cost, c.basis)
	}
}

func TestCostOfCompute(t *testing.T) {
	square, unknown := tensor.Shape{10, 10}, tensor.Shape{-1}
	for _, c := range []struct {
		node  graph.Node
		edge  graph.EdgeKind // from each of two constants of 100 elements
		cost  time.Duration
		basis timing.Basis
	}{
		{graph.Node{Type: "Add", Shape: square}, graph.Data, 300, timing.Estimated},
		{graph.Node{Type: "MatMul", Shape: square}, graph.Data, 1000, timing.Estimated},
		{graph.Node{Type: "MatMul", Shape: tensor.Shape{10, 1}}, graph.Data, 210, timing.Estimated}, // by its traffic
		{graph.Node{Type: "MatMul", Shape: square, Cost: 2, HasCost: true}, graph.Data, 2, timing.Given},
		{graph.Node{Type: "Add", Shape: unknown}, graph.Data, 0, timing.Unknown},
		{graph.Node{Type: "Add", Shape: square, Implicit: true}, graph.Data, 0, timing.Free},
		{graph.Node{Type: "Reshape", Shape: square}, graph.Data, 0, timing.Free},
		{graph.Node{Type: "Const", Shape: square}, graph.Control, 0, timing.Free},
	} {
		s := newStep(true)
		id := s.Add(c.node)
		for range 2 {
			s.AddEdge(s.Add(graph.Node{Type: "Const", Shape: square}), id, c.edge)
		}
		wantCost(t, s, id, c.cost, c.basis)
	}
}

func TestCostsAreCounted(t *testing.T) {
	s := newStep(true)
	wait := s.Add(graph.Node{Shape: tensor.Shape{8}})
	s.SetDone(s.AddOp(graph.Node{}, graph.Op{Kind: graph.AllReduce}), wait)
	m := s.cost(t, program.Device).model
	if costs := m.Costs(); m.Informed() || m.Bases[wait] != timing.Free || costs.Unknown != 1 || costs.Latency != 7 {
		t.Errorf("a wait and an op of no known size give %+v", costs)
	}
}

func TestSumsStopAtForever(t *testing.T) {
	s := newStep(true)
	last := s.compute("first", math.MaxInt64)
	for range 8 {
		last = s.compute("next", math.MaxInt64, last)
	}
	c := s.cost(t, program.Device)
	if took, bound := c.follow(nil).Time, c.model.Bound(); took != timing.Forever || bound != timing.Forever {
		t.Errorf("it takes %v, with the bound %v", took, bound)
	}
}
