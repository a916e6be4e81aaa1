// Package cluster is the mpi backend: one rank a process, on the CPU.
//
// MPI buffers small messages, and its behaviour is undefined where ranks
// disagree. So each op first exchanges its signature. That makes its members
// meet, and makes a disagreement hang, as on the other backends.
//
// MPI cannot cancel a collective, so after a hang the process exits without MPI_Finalize.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/sys/mpi"
)

type job struct {
	backend.Failure
	layout *backend.Layout
	world  *mpi.World
	comms  []mpi.Comm // by group
	lanes  map[backend.LaneID]*lane

	serving sync.WaitGroup
	close   func() error

	mu     sync.Mutex
	memory map[*buffer][]byte // nil once closed
}

// Open starts a job. Every process that was launched must call it, and the caller
// must call mpi.Shutdown before it exits.
func Open(ctx context.Context, c backend.Config) (backend.Job, error) {
	layout, err := backend.NewLayout(c)
	if err != nil {
		return nil, err
	}
	if err := mpi.Available(); err != nil {
		return nil, backend.Unavailable(err)
	}
	world, err := mpi.Init(ctx)
	if err != nil {
		return nil, err
	}
	if c.World != world.Size || len(layout.Local) != 1 || layout.Local[0] != world.Rank {
		return nil, backend.Unavailable(
			fmt.Errorf("mpi runs one rank a process: this is MPI's rank %d of %d, and was given ranks %v of %d",
				world.Rank, world.Size, layout.Local, c.World))
	}
	j := &job{
		layout: layout, world: world, comms: make([]mpi.Comm, len(c.Groups)),
		lanes: map[backend.LaneID]*lane{}, memory: map[*buffer][]byte{},
	}
	j.close = sync.OnceValue(j.shutDown)
	for _, g := range layout.CreationOrder() {
		if j.comms[g], err = world.Split(ctx, layout.Position(g, world.Rank)); err != nil {
			return nil, fmt.Errorf("rank %d: creating group %v: %w", world.Rank, c.Groups[g], err)
		}
	}
	for _, id := range layout.Lanes() {
		l := &lane{Inbox: backend.NewInbox(), job: j, id: id}
		j.lanes[id] = l
		j.serving.Go(l.serve)
	}
	return j, nil
}

func (j *job) Lane(rank, group int) backend.Lane {
	return backend.FindLane(j.layout, j.lanes, rank, group)
}

func (j *job) Close() error { return j.close() }

func (j *job) shutDown() error {
	j.Abort(backend.ErrClosed)
	j.serving.Wait()
	j.mu.Lock()
	defer j.mu.Unlock()
	memory := j.memory
	j.memory = nil
	if !backend.AllIdle(j.lanes) {
		return nil // MPI cannot cancel a collective, and may yet write to its memory
	}
	for b, data := range memory {
		b.Data = nil
		j.world.Free(data)
	}
	var errs []error
	for _, g := range j.layout.CreationOrder() {
		if j.comms[g] != 0 {
			errs = append(errs, j.world.FreeComm(j.comms[g]))
		}
	}
	return errors.Join(errs...)
}

type buffer struct {
	backend.Memory
	job *job
}

func (j *job) Alloc(rank, bytes int) (backend.Buffer, error) {
	if err := j.layout.CheckAlloc(rank, bytes); err != nil {
		return nil, err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.memory == nil {
		return nil, backend.ErrClosed
	}
	data, err := j.world.Alloc(bytes)
	if err != nil {
		return nil, err
	}
	b := &buffer{backend.Memory{Data: data}, j}
	j.memory[b] = data
	return b, nil
}

func (b *buffer) Free() {
	j := b.job
	j.mu.Lock()
	defer j.mu.Unlock()
	// After an abort an abandoned call may still hold it; Close decides.
	if data, live := j.memory[b]; live && j.Err() == nil {
		delete(j.memory, b)
		b.Data = nil
		j.world.Free(data)
	}
}

func (j *job) owns(b backend.Buffer, _ int) bool {
	own, ok := b.(*buffer)
	return ok && own.job == j
}

func prefix(b backend.Buffer, n int) []byte {
	if n == 0 {
		return nil
	}
	return b.(*buffer).Data[:n]
}
