//go:build cgo && linux

package gpu_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/gpu"
	"github.com/lockstep-sched/lockstep/internal/standin"
	"github.com/lockstep-sched/lockstep/tensor"
)

const perStep = 64 // as in testdata/loop.c

// stepper returns a function that issues perStep batches on one rank, where the
// library has least to do, and waits for them.
func stepper(t testing.TB, opsPerBatch int) func() {
	standin.Use(t, 1)
	job, err := gpu.Open(t.Context(), backend.Config{World: 1, Groups: [][]int{{0}}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { job.Close() })
	buf, _ := job.Alloc(0, 64)
	batch := make([]backend.Op, opsPerBatch)
	for i := range batch {
		batch[i] = backend.Op{Kind: backend.AllReduce, DType: tensor.Float32, Reduce: tensor.Sum, Count: 16, In: buf, Out: buf}
	}
	lane, ctx := job.Lane(0, 0), t.Context()
	return func() {
		var last backend.Ticket
		for range perStep {
			if last, err = lane.Issue(batch); err != nil {
				t.Fatal(err)
			}
		}
		if err := lane.Wait(ctx, last); err != nil {
			t.Fatal(err)
		}
	}
}

func TestStepsDoNotAllocate(t *testing.T) {
	for _, opsPerBatch := range []int{1, 3} {
		step := stepper(t, opsPerBatch)
		for range 20 {
			step()
		}
		if n := testing.AllocsPerRun(200, step); n > 0 {
			t.Errorf("a step of batches of %d allocates %v times", opsPerBatch, n)
		}
	}
}

// BenchmarkOverhead times a collective through the backend, and from a C loop that
// makes the same calls on the same stand-in.
func BenchmarkOverhead(b *testing.B) {
	step := stepper(b, 1)
	dir, _ := standin.Dir()
	sources, bindings := standin.Includes()
	loop := filepath.Join(b.TempDir(), "loop")
	cc := standin.CC("-O2", "-I", sources, "-I", bindings, "-o", loop, "testdata/loop.c",
		"-L", dir, "-Wl,-rpath,"+dir, "-l:libnccl.so.2", "-l:libcuda.so.1")
	if out, err := cc.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	var inGo, inC []float64
	b.ReportAllocs()
	for b.Loop() {
		start := time.Now()
		step()
		inGo = append(inGo, float64(time.Since(start)))
	}
	out, err := exec.Command(loop, strconv.Itoa(b.N)).CombinedOutput()
	if err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	for line := range strings.FieldsSeq(string(out)) {
		ns, _ := strconv.ParseFloat(line, 64)
		inC = append(inC, ns)
	}
	median := func(steps []float64) float64 {
		slices.Sort(steps)
		return steps[len(steps)/2] / perStep
	}
	b.ReportMetric(median(inGo), "go-ns/collective")
	b.ReportMetric(median(inC), "c-ns/collective")
	b.ReportMetric(median(inGo)-median(inC), "added-ns/collective")
}
