package schedule_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
)

// differ adds a chain of ops, each of which has another size on rank 1, and returns its ends.
func (s *sketch) differ(prefix string, ops int) []graph.NodeID {
	last := []graph.NodeID{graph.None, graph.None}
	for rank := range last {
		for i := range ops {
			key := fmt.Sprint(prefix, i)
			op := graph.Op{Kind: graph.AllReduce, Key: key, DType: tensor.Float32, Shape: tensor.Shape{int64(8 + rank)}}
			last[rank] = s.op(rank, key, op, last[rank])
		}
	}
	return last
}

func wantCounted(t *testing.T, report *schedule.Report, total int, says string) {
	t.Helper()
	if n := len(report.Findings); n > 1000 || report.Omitted == 0 || n+report.Omitted != total {
		t.Errorf("got %d findings and %d omitted, of %d", n, report.Omitted, total)
	}
	text := report.String()
	if !strings.Contains(text, says) || !strings.Contains(text, fmt.Sprintf("leaves out %d more", report.Omitted)) {
		t.Errorf("want %q and the number left out in\n%s", says, text)
	}
	if size := len(asJSON(t, report)); size > 2<<20 {
		t.Errorf("the JSON has %d bytes", size)
	}
}

func TestManyMismatchesAreCounted(t *testing.T) {
	s := newSketch(2)
	s.differ("a", 3000)
	wantCounted(t, verify(t, s.graph(t), defaults), 3000, "the first of 3000 faults")
}

func TestManyAbsentRanksAreCounted(t *testing.T) {
	const ranks = 4096
	s := newSketch(ranks)
	for i := range 900 {
		s.sum(0, fmt.Sprint("a", i))
	}
	for rank := range ranks {
		s.compute(rank, "x")
	}
	report := verify(t, s.graph(t), defaults)
	wantCounted(t, report, 900, "the first of 900 faults")
	if len(report.Suspects) != ranks-1 {
		t.Errorf("got %d suspects", len(report.Suspects))
	}
}

func TestManyDeadlocksAreCounted(t *testing.T) {
	s := newSketch(2)
	for i := range 1100 {
		a, b := fmt.Sprint("a", i), fmt.Sprint("b", i)
		s.sum(0, b, s.sum(0, a))
		s.sum(1, a, s.sum(1, b))
	}
	wantCounted(t, verify(t, s.graph(t), defaults), 1100, "980 more")
}

func TestSecondaryFindingsMakeRoomForOtherSteps(t *testing.T) {
	s := newSketch(2)
	s.AddStep("first", s.differ("a", 1200)...)
	s.AddStep("second", s.differ("b", 1300)...)
	s.AddStep("crossed", s.sum(0, "d", s.sum(0, "c")), s.sum(1, "c", s.sum(1, "d")))
	report := verify(t, s.graph(t), defaults)
	for _, says := range []string{"the first of 1200 faults", "the first of 1300 faults", "deadlock: in step crossed"} {
		wantCounted(t, report, 2501, says)
	}
}
