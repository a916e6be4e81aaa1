package jobgen

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/format/dot"
	"github.com/lockstep-sched/lockstep/schedule"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func written(write func(io.Writer) error) []byte {
	var out bytes.Buffer
	err := write(&out)
	return must(out.Bytes(), err)
}

func verify(data []byte) *schedule.Report {
	return must(schedule.Verify(must(graphfile.Parse("job", data)).Graph(), schedule.Options{}))
}

func rewrite(w io.Writer, data []byte, opts schedule.Options) error {
	set := must(graphfile.Parse("job", data))
	return set.Rewrite(w, 0, must(schedule.Serialize(set.Graph(), opts)).Patch)
}

func rewritten(data []byte, opts schedule.Options) []byte {
	return written(func(w io.Writer) error { return rewrite(w, data, opts) })
}

func drawn(data []byte) []byte {
	g := must(graphfile.Parse("job", data)).Graph()
	return written(func(w io.Writer) error { return dot.Write(w, g, must(schedule.Waves(g, schedule.Options{}))) })
}

func TestSchedules(t *testing.T) {
	for want, j := range map[string]Job{
		"fwd0.0 fwd1.0 bwd0.0 fwd2.0 bwd1.0 bwd2.0":               {Pipeline: 2, Microbatches: 3, Chunks: 1},
		"fwd0.0 fwd1.0 fwd0.2 fwd1.2 bwd0.2 bwd1.2 bwd0.0 bwd1.0": {Pipeline: 2, Microbatches: 2, Chunks: 2},
	} {
		var names []string
		for _, p := range j.stages()[0] {
			names = append(names, p.name())
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("the first stage runs %s, want %s", got, want)
		}
	}
}

func TestRewriteOrdersPipelines(t *testing.T) {
	for _, j := range []Job{
		{Tensor: 1, Pipeline: 2, Data: 1, Microbatches: 2, Chunks: 1},
		{Tensor: 1, Pipeline: 4, Data: 1, Microbatches: 8, Chunks: 1},
		{Tensor: 2, Pipeline: 3, Data: 2, Microbatches: 5, Chunks: 1},
		{Tensor: 1, Pipeline: 2, Data: 1, Microbatches: 4, Chunks: 2},
		{Tensor: 2, Pipeline: 4, Data: 2, Microbatches: 8, Chunks: 3},
	} {
		for _, j.Batches = range []bool{false, true} {
			j.Layers = 2
			t.Run(fmt.Sprint(j), func(t *testing.T) {
				before := written(j.Write)
				if j.Chunks == 1 && bytes.Contains(before, []byte(`"batch"`)) != j.Batches {
					t.Error("the batches are not as asked")
				}
				want := func(verdict schedule.Verdict, data []byte) {
					t.Helper()
					for _, data := range [][]byte{data, drawn(data)} {
						if report := verify(data); report.Verdict != verdict {
							t.Fatalf("want %s, got %v", verdict, report)
						}
					}
				}
				want(schedule.Racy, before)
				for _, policy := range []schedule.Policy{schedule.Wave, schedule.Key} {
					opts := schedule.Options{Policy: policy}
					after := rewritten(before, opts)
					want(schedule.Safe, after)
					if !bytes.Equal(rewritten(after, opts), after) {
						t.Errorf("%s: a second rewrite changed the job", policy)
					}
				}
				want(schedule.Safe, rewritten(drawn(before), schedule.Options{}))
			})
		}
	}
}

func TestFaultsAreFound(t *testing.T) {
	for _, fault := range Faults {
		j := Job{Tensor: 4, Pipeline: 2, Data: 2, Microbatches: 4, Chunks: 1, Layers: 2, Fault: fault}
		report, want := verify(written(j.Write)), schedule.Mismatch
		if fault == Swap {
			want = schedule.Deadlock
		}
		if report.Verdict != want ||
			!strings.Contains(report.Findings[0].Message, fmt.Sprint("rank ", j.FaultyRank())) {
			t.Errorf("%s on rank %d: %v", fault, j.FaultyRank(), report)
		}
	}
}

func TestSPMD(t *testing.T) {
	before := written(func(w io.Writer) error { return WriteSPMD(w, 64, 5) })
	got := []schedule.Verdict{verify(before).Verdict, verify(rewritten(before, schedule.Options{})).Verdict}
	if !slices.Equal(got, []schedule.Verdict{schedule.Racy, schedule.Safe}) {
		t.Errorf("before and after are %v", got)
	}
}

func TestBadJobs(t *testing.T) {
	for _, j := range []Job{
		{},
		{Tensor: 1, Pipeline: 2, Data: 1, Microbatches: 3, Chunks: 2, Layers: 1},
		{Tensor: 1, Pipeline: 2, Data: 1, Microbatches: 2, Chunks: 1, Layers: 2, Fault: Size},
		{Tensor: 2, Pipeline: 2, Data: 1, Microbatches: 2, Chunks: 1, Layers: 2, Fault: "other"},
		{Tensor: 1 << 30, Pipeline: 1 << 30, Data: 1 << 30, Microbatches: 1, Chunks: 1, Layers: 1},
	} {
		if j.Write(io.Discard) == nil {
			t.Errorf("%+v was written", j)
		}
	}
}
