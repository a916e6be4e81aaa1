//go:build cgo && linux

package gpu_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/gpu"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/tensor"
)

const perStep = 64 // as in testdata/loop.c

// stepper returns a function that issues perStep batches on one rank, where the
// library has least to do, and waits after every so many.
func stepper(t testing.TB, opsPerBatch, batchesPerWait int) func() {
	job, err := gpu.Open(t.Context(), backend.Config{World: 1, Groups: [][]int{{0}}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { job.Close() })
	buf, _ := job.Alloc(0, 64)
	batch := make([]backend.Op, opsPerBatch)
	for i := range batch {
		batch[i] = backend.Op{
			Kind: backend.AllReduce, DType: tensor.Float32, Reduce: tensor.Sum, Count: 16, In: buf, Out: buf,
		}
	}
	lane, ctx := job.Lane(0, 0), t.Context()
	return func() {
		for i := 1; i <= perStep; i++ {
			ticket, err := lane.Issue(batch)
			if err == nil && i%batchesPerWait == 0 {
				err = lane.Wait(ctx, ticket)
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	}
}

// graphStepper returns a function that runs a chain of perStep collectives.
func graphStepper(t testing.TB) func() {
	nodes := []string{`{"name":"0","op":"Input"}`}
	for i := range perStep {
		nodes = append(nodes, fmt.Sprintf(
			`{"name":"%d","after":["%d"],"op":"allreduce","group":"g","dtype":"float32","shape":[16]}`, i+1, i))
	}
	set, err := graphfile.Parse("chain.json",
		fmt.Appendf(nil, `{"lockstep":1,"groups":{"g":[0]},"nodes":[%s]}`, strings.Join(nodes, ",")))
	if err != nil {
		t.Fatal(err)
	}
	ctx := t.Context()
	job, err := run.Prepare(ctx, set.Graph(), run.Options{Backend: "nccl"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { job.Close() })
	return func() {
		if err := job.Step(ctx); err != nil {
			t.Fatal(err)
		}
	}
}

func TestStepsDoNotAllocate(t *testing.T) {
	standin.Use(t, 1)
	for _, opsPerBatch := range []int{1, 3} {
		step := stepper(t, opsPerBatch, perStep)
		for range 20 {
			step()
		}
		if n := testing.AllocsPerRun(200, step); n > 0 {
			t.Errorf("a step of batches of %d allocates %v times", opsPerBatch, n)
		}
	}
}

// BenchmarkOverhead times a collective through lockstep, and from a plain C loop on a
// blocking communicator of the same stand-in. The collectives are queued on the backend
// and awaited together; or each awaited before the next; or run as a graph, whose
// step also copies each result out to check it, and wipes it.
func BenchmarkOverhead(b *testing.B) {
	standin.Use(b, 1)
	dir, _ := standin.Dir()
	sources, bindings := standin.Includes()
	loop := filepath.Join(b.TempDir(), "loop")
	cc := standin.CC("-O2", "-I", sources, "-I", bindings, "-o", loop, "testdata/loop.c",
		"-L", dir, "-Wl,-rpath,"+dir, "-l:libnccl.so.2", "-l:libcuda.so.1")
	if out, err := cc.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	b.Run("queued", func(b *testing.B) { compare(b, stepper(b, 1, perStep), exec.Command(loop, "queued")) })
	b.Run("awaited", func(b *testing.B) { compare(b, stepper(b, 1, 1), exec.Command(loop, "awaited")) })
	b.Run("step", func(b *testing.B) { compare(b, graphStepper(b), exec.Command(loop, "step")) })
	b.Run("queued-nonblocking", func(b *testing.B) { // on both sides: what a thread for each launch costs
		b.Setenv("NCCL_COMM_BLOCKING", "0")
		compare(b, stepper(b, 1, perStep), exec.Command(loop, "queued"))
	})
}

// compare has the two take turns, so that both meet the machine in the same moods.
func compare(b *testing.B, step func(), loop *exec.Cmd) {
	const turn = 50
	requests, _ := loop.StdinPipe()
	out, _ := loop.StdoutPipe()
	loop.Stderr = os.Stderr
	if err := loop.Start(); err != nil {
		b.Fatal(err)
	}
	var inGo, inC []float64
	for times := bufio.NewReader(out); b.Loop(); {
		for range turn {
			start := time.Now()
			step()
			inGo = append(inGo, float64(time.Since(start)))
		}
		fmt.Fprintln(requests, turn)
		for range turn {
			var ns float64
			if _, err := fmt.Fscanln(times, &ns); err != nil {
				b.Fatal(err)
			}
			inC = append(inC, ns)
		}
	}
	requests.Close()
	if err := loop.Wait(); err != nil {
		b.Fatal(err)
	}
	median := func(steps []float64) float64 {
		slices.Sort(steps)
		return steps[len(steps)/2] / perStep
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(inGo), "go-ns/collective")
	b.ReportMetric(median(inC), "c-ns/collective")
	b.ReportMetric(median(inGo)-median(inC), "added-ns/collective")
	// On a busy machine, only the fastest steps say anything.
	b.ReportMetric(slices.Min(inGo)/perStep, "go-best-ns/collective")
	b.ReportMetric(slices.Min(inC)/perStep, "c-best-ns/collective")
}
