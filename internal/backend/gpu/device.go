package gpu

import (
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/nccl"
)

// Ordinal returns the number of a local rank's GPU, in a job that [Open] returned.
func Ordinal(j backend.Job, rank int) int { return j.(*job).ranks[rank].device.Ordinal() }

// Borrowed is memory on a rank's GPU that the job did not allocate, as an op's input.
type Borrowed struct {
	nccl.Buffer
	// Written, if set, holds the op back on the GPU until it is done.
	Written *nccl.Event
}

// Free does nothing, since the memory is its owner's.
func (*Borrowed) Free() {}

// Memory returns the device memory behind a buffer, which may be nil.
func Memory(b backend.Buffer) nccl.Buffer {
	switch b := b.(type) {
	case *buffer:
		return b.memory
	case *Borrowed:
		return b.Buffer
	}
	return nccl.Buffer{}
}
