package schedule_test

import (
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// Rank 1's b needs rank 0's a. That is harmless until rank 0 batches a with b,
// since a then releases nothing before b has met.
func TestEdgeToAnotherRankWaitsForTheWholeBatch(t *testing.T) {
	for batch, want := range []schedule.Verdict{schedule.Safe, schedule.Deadlock} {
		s := newSketch(2)
		a := s.op(0, "a", graph.Op{Kind: graph.AllReduce, Key: "a", Batch: batch})
		b := s.op(0, "b", graph.Op{Kind: graph.AllReduce, Key: "b", Batch: batch})
		if batch == 0 {
			s.AddEdge(a, b, graph.Control)
		}
		s.sum(1, "b", s.sum(1, "a"), a)
		expect(t, s.graph(t), defaults, want)
	}
}
