package kvstore

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/tensor"
)

// BenchmarkRows moves 100,000 random rows of 128 floats. If $LOCKSTEP_TORCH_PYTHON
// is set, PyTorch takes turns with it on as many threads, and x-torch is the
// median of PyTorch's time over ours.
func BenchmarkRows(b *testing.B) {
	const height, batch, width = 500_000, 100_000, 128
	touch := func(t *tensor.Tensor) error {
		for i := 0; i < len(t.Bytes()); i += 512 {
			t.Bytes()[i] = 1 // or all pages would be one page of zeros
		}
		return nil
	}
	s, ids := New(), make([]int64, batch)
	rows := must(tensor.New(tensor.Float32, tensor.Shape{batch, width}))
	ok(b, touch(rows))
	ok(b, s.Init("t", tensor.Float32, tensor.Shape{height, width}, nil, touch))
	rng := rand.New(rand.NewPCG(1, 2))
	for i := range ids {
		ids[i] = rng.Int64N(height)
	}
	peer := startPeer(b, runtime.GOMAXPROCS(0), height, batch, width)
	run := func(name string, op func() error) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(batch * width * 4)
			var ratios []float64
			for b.Loop() {
				start := time.Now()
				ok(b, op())
				ours := time.Since(start).Seconds()
				if peer != nil {
					b.StopTimer()
					ratios = append(ratios, peer(name)/ours)
					time.Sleep(250 * time.Millisecond) // its OpenMP threads spin for 200 ms
					b.StartTimer()
				}
			}
			slices.Sort(ratios)
			if peer != nil {
				b.ReportMetric(ratios[len(ratios)/2], "x-torch")
			}
		})
	}
	run("Pull", func() error { _, err := s.Pull("t", ids); return err })
	run("PullInto", func() error { return s.PullInto("t", ids, rows) })
	run("Push", func() error { return s.Push("t", ids, rows) })
}

func startPeer(b *testing.B, sizes ...int) func(op string) (seconds float64) {
	python := os.Getenv("LOCKSTEP_TORCH_PYTHON")
	if python == "" {
		return nil
	}
	cmd := exec.CommandContext(b.Context(), python, "testdata/peer.py")
	for _, n := range sizes {
		cmd.Args = append(cmd.Args, strconv.Itoa(n))
	}
	cmd.Stderr = os.Stderr
	in, out := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	ok(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() })
	return func(op string) (seconds float64) {
		must(fmt.Fprintln(in, op))
		must(fmt.Fscanln(out, &seconds))
		return seconds
	}
}
