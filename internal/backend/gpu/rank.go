package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/nccl"
)

// A rank is a GPU, with its communicators and its memory.
type rank struct {
	job    *job
	id     int
	device *nccl.Device
	comms  []*nccl.Comm // by group; nil where the rank is no member

	mu      sync.Mutex
	buffers map[*buffer]struct{} // nil once closed
	freed   []nccl.Buffer        // not yet given back to the driver
}

// start starts the rank's lanes. Creating a communicator is itself collective, so
// all ranks go through the groups in one order.
func (r *rank) start(ctx context.Context, ids []nccl.ID) error {
	layout := r.job.layout
	var lanes []*lane
	for _, g := range layout.CreationOrder() {
		if id, member := layout.LaneOf(r.id, g); member {
			l := r.job.lanes[id]
			l.groups = append(l.groups, g)
			if len(l.groups) == 1 {
				lanes = append(lanes, l)
			}
		}
	}
	for _, l := range lanes {
		joined := make(chan error, len(l.groups))
		r.job.threads.Go(func() { l.run(ctx, ids, joined) })
		for _, g := range l.groups {
			var err error
			select {
			case err = <-joined:
			case <-ctx.Done(): // even if NCCL blocks
				err = context.Cause(ctx)
			}
			if err != nil {
				return fmt.Errorf("rank %d: joining group %v: %w", r.id, layout.Groups[g], err)
			}
		}
	}
	return nil
}

func (r *rank) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for b := range r.buffers {
		r.freed, b.memory = append(r.freed, b.memory), nccl.Buffer{}
	}
	r.buffers = nil
	return errors.Join(r.release(), r.device.Close())
}

func (r *rank) release() error {
	var errs []error
	for _, b := range r.freed {
		errs = append(errs, b.Free())
	}
	r.freed = nil
	return errors.Join(errs...)
}

type buffer struct {
	rank   *rank
	memory nccl.Buffer
}

// Alloc prefers a freed buffer of the same size. The driver's free waits for the
// whole GPU, and so for any collective that waits for a peer; freed memory goes
// back to it only when no lane has work.
func (j *job) Alloc(rank, bytes int) (backend.Buffer, error) {
	if err := j.layout.CheckAlloc(rank, bytes); err != nil {
		return nil, err
	}
	r := j.ranks[rank]
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.buffers == nil {
		return nil, backend.ErrClosed
	}
	b := &buffer{rank: r}
	if i := slices.IndexFunc(r.freed, func(m nccl.Buffer) bool { return m.Len() == bytes }); i >= 0 {
		b.memory = r.freed[i]
		r.freed = slices.Delete(r.freed, i, i+1)
	} else {
		var err error
		if !j.keepsFreed {
			err = r.trim()
		}
		if err == nil {
			b.memory, err = r.device.Alloc(bytes)
		}
		if err != nil {
			return nil, fmt.Errorf("rank %d: %w", rank, err)
		}
	}
	r.buffers[b] = struct{}{}
	return b, nil
}

// trim releases the freed buffers if the job is idle, and keeps it so meanwhile.
func (r *rank) trim() error {
	j := r.job
	if len(r.freed) == 0 {
		return nil
	}
	j.issuing.Lock()
	defer j.issuing.Unlock()
	if !backend.AllIdle(j.lanes) {
		return nil
	}
	return r.release()
}

func (j *job) owns(b backend.Buffer, rank int) bool {
	if borrowed, ok := b.(*Borrowed); ok {
		device := borrowed.Device()
		return device != nil && device.Ordinal() == j.ranks[rank].device.Ordinal()
	}
	own, ok := b.(*buffer)
	return ok && own.rank.job == j && own.rank.id == rank
}

func (b *buffer) Len() int             { return b.memory.Len() }
func (b *buffer) Write(p []byte) error { return b.memory.Write(p) }
func (b *buffer) Read(p []byte) error  { return b.memory.Read(p) }

func (b *buffer) Free() {
	r := b.rank
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, live := r.buffers[b]; live {
		delete(r.buffers, b)
		r.freed, b.memory = append(r.freed, b.memory), nccl.Buffer{}
	}
}
