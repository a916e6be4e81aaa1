// Package backendtest is the suite that every backend passes. Each case is
// written for one rank, so it runs alike in one process or in several.
package backendtest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Subject is a backend under test, with at least two ranks.
type Subject struct {
	Open  func(context.Context, backend.Config) (backend.Job, error)
	World int
	Local []int // nil for all
	// Hardware leaves out the cases on which real NCCL is undefined: ops that
	// disagree, and small sends, which it may buffer.
	Hardware bool
	// Meet, if the ranks' processes close their jobs apart, waits until all have called it.
	Meet func(context.Context) error
}

// The groups of every job.
const (
	all      = iota // every rank, in order
	reversed        // every rank, last first
	ends            // the last rank and the first
)

// A rank runs one rank's side of a case.
type rank struct {
	*testing.T
	ctx    context.Context
	job    backend.Job
	id, n  int
	groups [][]int
}

type failed struct{}

// each opens a job, and runs f for each local rank at once.
func (s Subject) each(t *testing.T, name string, lanePerGroup bool, f func(*rank)) {
	t.Run(name, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		forward := (&backend.Config{World: s.World}).Ranks()
		backward := slices.Clone(forward)
		slices.Reverse(backward)
		c := backend.Config{World: s.World, Local: s.Local, LanePerGroup: lanePerGroup,
			Groups:   [][]int{all: forward, reversed: backward, ends: {s.World - 1, 0}},
			Channels: []backend.Channel{{Group: all, To: 1}, {Group: all, From: 1}, {Group: reversed, From: 1}}}
		job, err := s.Open(ctx, c)
		if err != nil {
			t.Fatal(err)
		}
		var ranks sync.WaitGroup
		for _, id := range c.Ranks() {
			ranks.Go(func() {
				defer func() {
					if p := recover(); p != nil && p != (failed{}) {
						panic(p)
					}
				}()
				f(&rank{t, ctx, job, id, s.World, c.Groups})
			})
		}
		ranks.Wait()
		if err := errors.Join(job.Close(), job.Close()); err != nil {
			t.Errorf("closing: %v", err)
		}
	})
}

// must ends the rank's part on an error, and frees its peers.
func (r *rank) must(err error) {
	r.Helper()
	if err != nil {
		r.Errorf("rank %d: %v", r.id, err)
		r.job.Abort(err)
		panic(failed{})
	}
}

// buffer returns count elements, each value(i).
func (r *rank) buffer(t tensor.DType, count int, value func(i int) float64) backend.Buffer {
	p := kernel.Alloc(count * t.Size())
	for i := range count {
		kernel.Set(t, p, i, value(i))
	}
	b, err := r.job.Alloc(r.id, len(p))
	r.must(err)
	r.must(b.Write(p))
	return b
}

func constant(v int) func(int) float64 { return func(int) float64 { return float64(v) } }

// expect checks every element of a buffer, to within a relative tolerance.
func (r *rank) expect(what string, b backend.Buffer, t tensor.DType, tolerance float64, want func(i int) float64) {
	r.Helper()
	p := kernel.Alloc(b.Len())
	r.must(b.Read(p))
	for i := range len(p) / t.Size() {
		if got, want := kernel.Get(t, p, i), want(i); !(max(got-want, want-got) <= tolerance*max(want, -want)) {
			r.Errorf("rank %d: %s: element %d is %v, want %v", r.id, what, i, got, want)
			return
		}
	}
}

// issue returns a function that waits for the batch.
func (r *rank) issue(batch ...backend.Op) func(context.Context) error {
	r.Helper()
	lane := r.job.Lane(r.id, batch[0].Group)
	ticket, err := lane.Issue(batch)
	r.must(err)
	return func(ctx context.Context) error { return lane.Wait(ctx, ticket) }
}

func (r *rank) do(batch ...backend.Op) {
	r.Helper()
	r.must(r.issue(batch...)(r.ctx))
}

// op returns an op on count int32s of one value, with In and Out the same buffer.
func (r *rank) op(kind backend.Kind, group, peer, count, value int) backend.Op {
	b := r.buffer(tensor.Int32, count, constant(value))
	return backend.Op{
		Kind: kind, Group: group, Peer: peer, Count: count, DType: tensor.Int32, Reduce: tensor.Sum, In: b, Out: b,
	}
}

func (r *rank) holds(what string, op backend.Op, value int) {
	r.Helper()
	r.expect(what, op.Out, tensor.Int32, 0, constant(value))
}
