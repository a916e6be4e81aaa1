package schedule_test

import (
	"fmt"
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

// An op of a group of one waits for nobody, so its place cannot matter.
func TestGroupsOfOneAreSafeInAnyOrder(t *testing.T) {
	for _, keyed := range []bool{true, false} {
		s := newSketch(1)
		for i := range 100 {
			op := graph.Op{Kind: graph.AllReduce}
			if keyed {
				op.Key = fmt.Sprint(i)
			}
			s.op(0, "sum", op)
		}
		expect(t, s.graph(t), defaults, schedule.Safe)
	}
}

func TestPermutePairsAreASet(t *testing.T) {
	for want, other := range map[schedule.Verdict][][2]int{
		schedule.Safe: {{1, 0}, {0, 1}}, schedule.Mismatch: {{0, 0}, {1, 1}},
	} {
		s := newSketch(2)
		s.op(0, "swap", graph.Op{Kind: graph.Permute, Pairs: [][2]int{{0, 1}, {1, 0}}})
		s.op(1, "swap", graph.Op{Kind: graph.Permute, Pairs: other})
		expect(t, s.graph(t), defaults, want)
	}
}
