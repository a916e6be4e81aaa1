// Package backend is the one interface between the executor and the engines
// that move data. Its sub-packages host, gpu and cluster implement it, auto
// opens one by name, and backendtest holds the suite that all must pass.
//
// Issuing a batch appends it to a FIFO lane. Ops carry no names: they pair by
// position within a group, and sends and receives by position per sender and
// receiver. A wrong order therefore hangs, or mixes data where sizes agree.
package backend

import (
	"context"
	"errors"
)

var (
	// ErrUnavailable is wrapped by errors that mean "this machine cannot run
	// this backend": a missing library, too few GPUs, a build without cgo.
	ErrUnavailable = errors.New("backend unavailable")
	// ErrClosed is what a job fails with once it is closed.
	ErrClosed = errors.New("job closed")
)

// Unavailable returns an error that reads as cause does, and is ErrUnavailable.
func Unavailable(cause error) error { return unavailable{cause} }

type unavailable struct{ error }

func (u unavailable) Unwrap() []error { return []error{ErrUnavailable, u.error} }

// A Job is this process's part of a set of ranks. It is safe for concurrent use,
// and so are its lanes.
type Job interface {
	// Alloc returns a buffer, of unspecified content, for a local rank.
	Alloc(rank, bytes int) (Buffer, error)
	// Lane returns the lane on which a rank issues a group's ops, or nil if the
	// rank is not a local member of the group. Lanes can be compared.
	Lane(rank, group int) Lane
	// Abort makes every unfinished and future Issue and Wait fail with cause.
	// The first cause stands. It does not block.
	Abort(cause error)
	// Close aborts what is unfinished and frees everything, buffers included.
	Close() error
}

// A Lane runs batches one after another.
type Lane interface {
	// Issue appends a batch and returns without waiting for any peer. The
	// batch's transfers progress independently, except that those on one channel
	// go in listed order. The slice is not kept. An invalid batch is refused
	// whole, and leaves the job usable.
	Issue(batch []Op) (Ticket, error)
	// Wait returns nil once the batch has left the lane, the job's cause once it
	// is aborted, or the context's cause, in which case the batch stays issued.
	Wait(ctx context.Context, t Ticket) error
}

// A Ticket is a batch's position in its lane, counted from 1.
type Ticket uint64

// A Buffer is memory of one rank. It must be left alone while a batch uses it.
type Buffer interface {
	// Len returns the size in bytes.
	Len() int
	// Write copies p to the start of the buffer. It waits for no lane.
	Write(p []byte) error
	// Read fills p from the start of the buffer. It waits for no lane.
	Read(p []byte) error
	// Free gives the memory back before the job is closed.
	Free()
}

// An Exchange passes a few bytes between the processes of a job. Keys must be
// private to the job.
type Exchange interface {
	Set(ctx context.Context, key string, value []byte) error
	// Get waits until the key is set.
	Get(ctx context.Context, key string) ([]byte, error)
}

// Config describes a job. Its processes must agree on World, Groups,
// LanePerGroup and Channels.
type Config struct {
	// World is the number of ranks.
	World int
	// Local lists the ranks that this process runs; nil means all.
	Local []int
	// Groups lists each communicator's members by global rank. The order of the
	// members is the order of the blocks that are gathered or scattered.
	Groups [][]int
	// LanePerGroup gives a rank a lane for each of its groups, not one in all.
	LanePerGroup bool
	// Channels lists the ways that transfers take, for NCCL to connect beforehand.
	// The first batch to take another waits, as a whole, for the far end to take it.
	Channels []Channel

	// Exchange carries NCCL's IDs when some ranks are not local.
	Exchange Exchange
	// FirstGPU is the CUDA ordinal for Local[0], usually the launcher's local
	// rank; the other local ranks take the GPUs that follow.
	FirstGPU int
}

// A Channel is the transfers from one global rank to another within a group.
type Channel struct{ Group, From, To int }

// Ranks returns the local ranks.
func (c *Config) Ranks() []int {
	if c.Local != nil {
		return c.Local
	}
	all := make([]int, c.World)
	for i := range all {
		all[i] = i
	}
	return all
}
