package schedule_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
)

// start adds an async op and the node that waits for it.
func (s *sketch) start(rank int, key string, after ...graph.NodeID) (start, done graph.NodeID) {
	start, done = s.sum(rank, key, after...), s.compute(rank, "wait_"+key)
	s.SetDone(start, done)
	return start, done
}

// An edge out of a done node brings that node into the step, and with it a wait
// that the step did not have when it was pruned.
func TestPlanIsCheckedWithTheNodesThatItsEdgesFetch(t *testing.T) {
	for _, crossed := range []bool{false, true} {
		s := newSketch(2)
		var targets []graph.NodeID
		for rank := range 2 {
			keys := []string{"a", "b"}
			if crossed && rank == 1 {
				keys = []string{"b", "a"}
			}
			first, _ := s.start(rank, keys[0])
			second, _ := s.start(rank, keys[1], first)
			targets = append(targets, second)
		}
		s.AddStep("launch", targets...)
		g, opts := s.graph(t), schedule.Options{Model: schedule.Exclusive}
		if !crossed {
			_, _, patched := serialize(t, g, opts)
			expect(t, patched, opts, schedule.Safe)
			continue
		}
		if plan, err := schedule.Serialize(g, opts); err == nil || !strings.HasPrefix(err.Error(), "found no order") {
			t.Errorf("got %v, %v", plan, err)
		}
	}
}

// Each step needs one op more than the last, so no two ops are needed alike.
func TestManyNestedSteps(t *testing.T) {
	const n = 200
	s := newSketch(1)
	var ops []graph.NodeID
	for i := range n {
		ops = append(ops, s.sum(0, fmt.Sprint(n-i)))
		s.AddStep(fmt.Sprint(i), ops...)
	}
	if plan, edges, _ := serialize(t, s.graph(t), defaults); len(edges) != n-1 || !plan.Proved {
		t.Errorf("got %d edges, %q", len(edges), plan.Warnings)
	}
}

func TestStepRunsAWholeBatch(t *testing.T) {
	s, fetched := newSketch(2), [2]graph.NodeID{}
	for rank := range fetched {
		for i := range 30_000 {
			id := s.op(rank, "sum", graph.Op{Kind: graph.AllReduce, Key: fmt.Sprint(i), Batch: 1})
			if i == rank {
				fetched[rank] = id
			}
		}
	}
	s.AddStep("one of each", fetched[:]...)
	expect(t, s.graph(t), defaults, schedule.Safe, "the ops of a batch progress independently")
}

func TestOpsThatNoStepNeedsAreNamed(t *testing.T) {
	for _, fetchBoth := range []bool{false, true} {
		s := newSketch(2)
		s.AddStep("first", s.sum(0, "a"), s.sum(1, "a"))
		b0, b1 := s.sum(0, "b"), s.sum(1, "b")
		if fetchBoth {
			s.AddStep("second", b0, b1)
		}
		g := s.graph(t)
		report, err := schedule.Verify(g, schedule.Options{})
		if err != nil {
			t.Fatal(err)
		}
		plan, err := schedule.Serialize(g, schedule.Options{})
		if err != nil {
			t.Fatal(err)
		}
		for _, list := range [][]string{report.Assumptions, plan.Assumptions} {
			_, names, _ := strings.Cut(list[len(list)-1], "neither checked nor ordered: ")
			if names != map[bool]string{false: "b"}[fetchBoth] {
				t.Errorf("with both fetched %v, the assumptions are %q", fetchBoth, list)
			}
		}
	}
}
