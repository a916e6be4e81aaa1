// Package bench times an all-reduce on any backend, and reports it as nccl-tests does.
package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Result is the measurement of one size. Bandwidths are in GB/s.
type Result struct {
	Bytes  int     `json:"bytes"`
	TimeUS float64 `json:"time_us"` // median time of one sum, until every rank has it
	AlgBW  float64 `json:"algbw"`
	BusBW  float64 `json:"busbw"`
	Wrong  int     `json:"wrong"` // elements, over all ranks
}

// DefaultSizes returns the range that nccl-tests' examples use: 8 bytes to
// 128 MiB, doubling.
func DefaultSizes() []int {
	var sizes []int
	for n := 8; n <= 128<<20; n *= 2 {
		sizes = append(sizes, n)
	}
	return sizes
}

// Config returns a job of one group, such as AllReduce needs. Nil local means all.
func Config(world int, local []int) backend.Config {
	c := backend.Config{World: max(world, 0)}
	return backend.Config{World: world, Local: local, Groups: [][]int{c.Ranks()}}
}

// Memory returns the bytes that AllReduce needs in this process: for each rank,
// a buffer and its input.
func Memory(c backend.Config, sizes []int) int64 {
	return 2 * int64(len(c.Ranks())) * int64(slices.Max(sizes))
}

const (
	warmups = 2
	samples = 21
)

// AllReduce times an in-place float32 sum of each size, on a job that was opened
// with c, from Config. Every process of the job calls it, and gets the same
// results. Each sum is awaited before the next is issued.
func AllReduce(ctx context.Context, job backend.Job, c backend.Config, sizes []int) ([]Result, error) {
	for _, size := range sizes {
		if size <= 0 || size%4 != 0 {
			return nil, fmt.Errorf("%d bytes is not a positive number of float32 elements", size)
		}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	results := make([]Result, len(sizes))
	var ranks sync.WaitGroup
	for i, rank := range c.Ranks() {
		ranks.Go(func() {
			r := runner{ctx: ctx, job: job, lane: job.Lane(rank, 0), rank: rank, world: c.World}
			for k, size := range sizes {
				result := r.measure(size)
				if r.err != nil {
					cancel(fmt.Errorf("%d bytes: %w", size, r.err))
					return
				}
				if i == 0 {
					results[k] = result
				}
			}
		})
	}
	ranks.Wait()
	if err := context.Cause(ctx); err != nil {
		job.Abort(err)
		return nil, err
	}
	return results, nil
}

// A runner is one rank. Its methods do nothing once one has failed.
type runner struct {
	ctx         context.Context
	job         backend.Job
	lane        backend.Lane
	rank, world int
	err         error
}

func (r *runner) do(batch []backend.Op) {
	var t backend.Ticket
	if r.err == nil {
		t, r.err = r.lane.Issue(batch)
	}
	if r.err == nil {
		r.err = r.lane.Wait(r.ctx, t)
	}
}

func (r *runner) copy(f func([]byte) error, p []byte) {
	if r.err == nil {
		r.err = f(p)
	}
}

// period is the length of the input's pattern: a prime, so that data that lands in
// the wrong place shows.
const period = 61

func pattern(size int, value func(i int) int) []byte {
	p := kernel.Alloc(size)
	for i := range min(period, size/4) {
		kernel.Set(tensor.Float32, p, i, float64(value(i)))
	}
	for n := 4 * period; n < size; n *= 2 {
		copy(p[n:], p[:n])
	}
	return p
}

// term is what a rank adds to the pattern. It is small, so that a float32 holds
// the sum over any job exactly.
func term(rank int) int { return rank%period + 1 }

// countWrong returns how many elements differ from the sum of all ranks' inputs.
func countWrong(got []byte, world int) (wrong int) {
	terms := 0
	for rank := range world {
		terms += term(rank)
	}
	want := pattern(4*period, func(i int) int { return world*i + terms })
	for i := 0; i < len(got); i += 4 {
		if !bytes.Equal(got[i:i+4], want[i%len(want):][:4]) {
			wrong++
		}
	}
	return wrong
}

func (r *runner) measure(size int) Result {
	var buf backend.Buffer
	if buf, r.err = r.job.Alloc(r.rank, size); r.err != nil {
		return Result{}
	}
	sum := []backend.Op{
		{Kind: backend.AllReduce, DType: tensor.Float32, Reduce: tensor.Sum, Count: size / 4, In: buf, Out: buf},
	}
	barrier := []backend.Op{{Kind: backend.Barrier}}
	input := pattern(size, func(i int) int { return i + term(r.rank) })

	repeats := 1 // enough for the clock not to matter
	if size < 64<<10 {
		repeats = 50
	} else if size < 4<<20 {
		repeats = 4
	}
	var times []float64
	for range warmups + samples {
		r.copy(buf.Write, input)
		r.do(barrier)
		start := time.Now()
		for range repeats {
			r.do(sum)
		}
		times = append(times, float64(time.Since(start).Nanoseconds())/1e3/float64(repeats))
		r.do(barrier)
		if r.err == nil {
			r.err = context.Cause(r.ctx) // a wait that never parks does not look
		}
	}

	r.copy(buf.Write, input)
	r.do(sum)
	r.copy(buf.Read, input)
	wrong := countWrong(input, r.world)

	times = r.combine(times[warmups:], tensor.Max)
	wrong = int(r.combine([]float64{float64(wrong)}, tensor.Sum)[0])
	if r.err != nil {
		return Result{}
	}
	buf.Free()
	slices.Sort(times)
	median := max(times[samples/2], 1e-3) // a coarse clock can read zero
	algbw := float64(size) / median / 1e3
	return Result{size, median, algbw, algbw * 2 * float64(r.world-1) / float64(r.world), wrong}
}

// combine reduces values across the ranks, in place.
func (r *runner) combine(values []float64, how tensor.Reduction) []float64 {
	p := kernel.Alloc(8 * len(values))
	for i, v := range values {
		kernel.Set(tensor.Float64, p, i, v)
	}
	var buf backend.Buffer
	if r.err == nil {
		buf, r.err = r.job.Alloc(r.rank, len(p))
	}
	if r.err != nil {
		return values
	}
	r.copy(buf.Write, p)
	r.do([]backend.Op{
		{Kind: backend.AllReduce, DType: tensor.Float64, Reduce: how, Count: len(values), In: buf, Out: buf},
	})
	r.copy(buf.Read, p)
	for i := range values {
		values[i] = kernel.Get(tensor.Float64, p, i)
	}
	return values
}

// WriteTable prints results in the columns of nccl-tests' in-place half.
func WriteTable(w io.Writer, results []Result) error {
	var b strings.Builder
	const head = "#%11s  %12s  %8s  %6s  %6s  %9s  %7s  %7s  %6s\n"
	fmt.Fprintf(&b, head, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong")
	fmt.Fprintf(&b, "#%11s  %12s  %35s  %7s  %7s\n", "(B)", "(elements)", "(us)", "(GB/s)", "(GB/s)")
	wrong, bus := 0, 0.0
	for _, r := range results {
		fmt.Fprintf(&b, "%12d  %12d  %8s  %6s  %6d  %9.2f  %7.2f  %7.2f  %6d\n",
			r.Bytes, r.Bytes/4, "float", "sum", -1, r.TimeUS, r.AlgBW, r.BusBW, r.Wrong)
		wrong, bus = wrong+r.Wrong, bus+r.BusBW/float64(len(results))
	}
	verdict := "OK"
	if wrong > 0 {
		verdict = "FAILED"
	}
	fmt.Fprintf(&b, "# Out of bounds values : %d %s\n# Avg bus bandwidth    : %.4g\n", wrong, verdict, bus)
	_, err := io.WriteString(w, b.String())
	return err
}
