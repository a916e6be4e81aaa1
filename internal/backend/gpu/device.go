package gpu

import (
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/nccl"
)

// Ordinal returns the number of a local rank's GPU, in a job that [Open] returned.
func Ordinal(j backend.Job, rank int) int { return j.(*job).ranks[rank].device.Ordinal() }

// KeepFreed stops Alloc from giving freed memory back to the driver, and leaves that to
// [Trim]. It is for a caller with streams of its own, whose work the driver would wait for.
// Call it before the job is shared.
func KeepFreed(j backend.Job) { j.(*job).keepsFreed = true }

// Trim gives freed memory back to the driver if the lanes are idle. The caller's streams must be.
func Trim(j backend.Job) error {
	for _, r := range j.(*job).ranks {
		r.mu.Lock()
		err := r.trim()
		r.mu.Unlock()
		if err != nil {
			return fmt.Errorf("rank %d: %w", r.id, err)
		}
	}
	return nil
}

// Borrowed is memory on a rank's GPU that the job did not allocate, as an op's input.
type Borrowed struct{ nccl.Buffer }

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
