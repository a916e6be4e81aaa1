package trace

import (
	"reflect"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/schedule"
)

// exchange makes the traces of one all-to-all, given each rank's splits by slot.
func exchange(members []int, splits ...[2][]int64) Job {
	traces := scripts(Limits{}, "g 1 alltoall n=3", "g 1 alltoall n=7")
	for rank, t := range traces {
		t.Listed, t.ops[0].Splits = map[string][]int{"g": members}, splits[rank]
	}
	return Job{Traces: traces}
}

func TestSplitsCountMembersByTheirSlots(t *testing.T) {
	zero, one := [2][]int64{{1, 2}, {3, 2}}, [2][]int64{{4, 3}, {4, 1}}
	for want, members := range map[schedule.Verdict][]int{schedule.Safe: {1, 0}, schedule.Mismatch: {0, 1}} {
		if g, _ := align(t, exchange(members, zero, one)); verdictOf(t, g) != want {
			t.Errorf("with members %v, want %v", members, want)
		}
	}
}

func TestSplitsOfAGroupThatLacksATrace(t *testing.T) {
	g, notes := align(t, exchange([]int{0, 1, 2}, [2][]int64{{1, 1, 1}}, [2][]int64{{1, 2, 4}}))
	if verdictOf(t, g) != schedule.Safe || !only[finding.Unrecorded](t, notes).Splits {
		t.Errorf("got %v and %+v", verdictOf(t, g), notes)
	}
}

func TestNodesKeepTheOriginsOfTheirCalls(t *testing.T) {
	const calls = "world 1 barrier line=7 operand=w; world 2 barrier"
	traces := scripts(Limits{}, calls, calls)
	traces[0].origins[0].Thread, traces[0].origins[0].Stream = "main", "7"
	g, _ := align(t, Job{Traces: traces})
	want := &graph.CallInfo{Operand: "w", Thread: "main", Stream: "7", Stack: []string{"helper", "line=7"}}
	if !reflect.DeepEqual(g.Op(0).Call, want) || g.Op(1).Call != nil {
		t.Errorf("got %+v and %+v", g.Op(0).Call, g.Op(1).Call)
	}
}
