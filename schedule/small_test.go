package schedule_test

import (
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

func TestSendToSelfNeedsABatch(t *testing.T) {
	for batch, want := range []schedule.Verdict{schedule.Deadlock, schedule.Safe} {
		s := newSketch(2)
		for _, kind := range []graph.Kind{graph.Send, graph.Recv} {
			s.op(0, kind.String(), graph.Op{Kind: kind, Key: "x", Batch: batch})
		}
		expect(t, s.graph(t), defaults, want)
	}
}
