package nccl

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/lockstep-sched/lockstep/internal/sys/poll"
)

// An ID names a communicator. One rank makes it and passes it to the others.
type ID [128]byte

// NewID makes an ID, good for one communicator. NCCL listens on a socket in this
// process until the ranks have met; NCCL_SOCKET_IFNAME chooses the interface.
func NewID() (ID, error) {
	lib, err := ncclLibrary.get()
	if err != nil {
		return ID{}, err
	}
	return lib.uniqueID()
}

// A Comm is one rank's end of a communicator. Only [Comm.Interrupt] may be called
// while another of its methods runs.
//
// Its operations only enqueue work on a stream. NCCL matches them by position, so
// every rank must make them in the same order. After each one, or after a
// [Group], wait until [Comm.Ready] is true before using the stream again, or any
// communicator on this thread: until then the work may not have reached the stream.
// The first transfer each way between two ranks is not ready until both have made it.
//
// Counts are in elements, and per rank where a buffer has a block for each rank.
type Comm struct {
	lib        ncclAPI
	device     *Device
	handle     handle
	size, rank int

	// A blocking communicator is split from a non-blocking parent that stays idle. The two
	// share their resources, and with those the flag that an abort raises. An abort also
	// frees its communicator, so only the parent's is safe while a call is in progress.
	parentMu    sync.Mutex // held while the parent is aborted
	parent      handle
	interrupted atomic.Bool
}

var errEnded = errors.New("the communicator is closed or aborted")

// splitVersion is the oldest NCCL on which a blocking communicator is split from another.
const splitVersion = 22000

// NewComm joins a communicator, and returns once all its ranks have. Ranks that
// share several communicators must create them in one order.
//
// It is non-blocking: no call waits for a peer, and for that NCCL starts a thread
// at every launch. [Device.NewBlockingComm] avoids the cost.
//
// A failure can leave NCCL's state for this thread unusable; the goroutine should
// then exit without unlocking its thread, which ends the thread.
func (d *Device) NewComm(ctx context.Context, id ID, size, rank int) (*Comm, error) {
	return d.join(ctx, id, size, rank, false)
}

// NewBlockingComm is [Device.NewComm] for a communicator that launches on the caller's
// thread, as NCCL does by default. All its ranks must be made this way.
//
// An operation that is the first to need a connection blocks until its peers make it
// too. Another goroutine can end that wait with [Comm.Interrupt].
//
// Where NCCL offers no safe way to interrupt, the communicator is non-blocking after
// all: before 2.20, or with NCCL_COMM_SPLIT_SHARE_RESOURCES=0.
func (d *Device) NewBlockingComm(ctx context.Context, id ID, size, rank int) (*Comm, error) {
	version, err := Version()
	if err != nil {
		return nil, err
	}
	return d.join(ctx, id, size, rank, version >= splitVersion && os.Getenv("NCCL_COMM_SPLIT_SHARE_RESOURCES") != "0")
}

func (d *Device) join(ctx context.Context, id ID, size, rank int, blocking bool) (*Comm, error) {
	if rank < 0 || rank >= size || size > math.MaxInt32 {
		return nil, fmt.Errorf("rank %d is outside a communicator of %d", rank, size)
	}
	lib, err := ncclLibrary.get()
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread() // NCCL takes the thread's current device
	defer runtime.UnlockOSThread()
	if err := d.MakeCurrent(); err != nil {
		return nil, err
	}
	c := &Comm{lib: lib, device: d, size: size, rank: rank}
	if c.handle, err = lib.initRank(id, size, rank, blocking); err != nil {
		return nil, err
	}
	err = c.settle(ctx, c.handle)
	if err == nil && blocking {
		err = c.split(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Abort())
	}
	return c, nil
}

// split replaces the communicator with a blocking child. The parent does the work, so
// that this can be aborted too.
func (c *Comm) split(ctx context.Context) (err error) {
	c.parent = c.handle
	if c.handle, err = c.lib.splitBlocking(c.parent, c.rank); err != nil {
		return err
	}
	if err := c.settle(ctx, c.parent); err != nil {
		return err
	}
	return c.settle(ctx, c.handle)
}

// settle waits until the last call on a communicator or its parent has finished.
func (c *Comm) settle(ctx context.Context, h handle) error {
	return poll.Until(ctx, func() (bool, error) { return c.lib.poll(h) })
}

func (c *Comm) ended() bool { return c.handle == 0 || c.interrupted.Load() }

// Ready reports, without blocking, whether the last operation has reached its
// stream. It also returns errors that arose in the background, such as a lost
// peer, so call it while waiting for a stream. After an error, call Abort.
func (c *Comm) Ready() (bool, error) {
	if c.ended() {
		return false, errEnded
	}
	return c.lib.poll(c.handle)
}

// Wait returns once the operations so far have reached the stream, and all its work
// has ended. If NCCL fails or the context ends first, it returns why, and leaves the
// work as it is: wait again, or call Abort.
func (c *Comm) Wait(ctx context.Context, s *Stream) error {
	return poll.Until(ctx, func() (bool, error) {
		if ready, err := c.Ready(); !ready {
			return false, err
		}
		done, err := s.Done()
		if done && c.ended() { // the work ended, but only because it was interrupted
			return false, errEnded
		}
		return done, err
	})
}

// Close finishes the communicator's work and frees it. If the context ends first,
// or NCCL fails, it aborts.
func (c *Comm) Close(ctx context.Context) error {
	if c.ended() {
		return c.Abort()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	stop := context.AfterFunc(ctx, func() { _ = c.Interrupt() }) // a blocking communicator waits in this call
	err := c.finalize(ctx, c.handle)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err == nil {
		err = end(&c.handle, c.lib.destroy)
	}
	c.parentMu.Lock()
	if err == nil && c.parent != 0 {
		if err = c.finalize(ctx, c.parent); err == nil {
			err = end(&c.parent, c.lib.destroy)
		}
	}
	c.parentMu.Unlock()
	return errors.Join(err, c.Abort())
}

func (c *Comm) finalize(ctx context.Context, h handle) error {
	if err := c.lib.finalize(h); err != nil {
		return err
	}
	return c.settle(ctx, h)
}

// Interrupt ends a blocking communicator's work, and makes a call that waits for a peer
// return an error. Any goroutine may call it at any time. The communicator's own must
// still call Abort. A non-blocking communicator has no such call, and is left as it is.
//
// Like Abort it waits for the GPU's other work, so interrupt a GPU's communicators
// together, each in a goroutine of its own.
func (c *Comm) Interrupt() error {
	c.parentMu.Lock()
	defer c.parentMu.Unlock()
	if c.parent != 0 {
		c.interrupted.Store(true)
	}
	return end(&c.parent, c.lib.abort)
}

// Abort ends the communicator's work, hung or not, and frees it. It waits for the
// GPU's other work, so use [AbortAll] for a GPU that has several.
func (c *Comm) Abort() error { return errors.Join(c.Interrupt(), end(&c.handle, c.lib.abort)) }

// AbortAll aborts communicators together, each from a thread of its own. In turn, or
// even in one [Group], the first could wait for ever: for another's work on the GPU or,
// from NCCL 2.28.3, for a batch that is still connecting another.
//
// Before 2.26, a thread whose last call was not ready yet must not use NCCL again.
func AbortAll(comms ...*Comm) error {
	errs := make([]error, len(comms))
	var aborting sync.WaitGroup
	for i, comm := range comms {
		aborting.Go(func() { errs[i] = comm.Abort() })
	}
	aborting.Wait()
	return errors.Join(errs...)
}

// end frees a handle once.
func end(h *handle, call func(handle) error) error {
	old := *h
	*h = 0
	if old == 0 {
		return nil
	}
	return call(old)
}
