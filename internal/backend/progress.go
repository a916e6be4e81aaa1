package backend

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Failure records why a job stopped. The zero value has not failed.
type Failure struct {
	cause atomic.Pointer[error]
	once  sync.Once
	done  chan struct{}
}

// Abort records the cause, unless there is one already.
func (f *Failure) Abort(cause error) {
	if cause == nil {
		cause = context.Canceled
	}
	if f.cause.CompareAndSwap(nil, &cause) {
		f.Done()
		close(f.done)
	}
}

// Err returns the cause, or nil.
func (f *Failure) Err() error {
	if p := f.cause.Load(); p != nil {
		return *p
	}
	return nil
}

// Done returns a channel that Abort closes.
func (f *Failure) Done() <-chan struct{} {
	f.once.Do(func() { f.done = make(chan struct{}) })
	return f.done
}

// Progress counts the batches that have entered and left a lane, and lets
// goroutines wait for them. Once warm it does not allocate.
type Progress struct {
	issued, left atomic.Uint64
	sleepers     atomic.Int32
	misses, skip atomic.Int32 // spins in a row that were in vain, and those to sit out

	mu      sync.Mutex
	waiting []waiter
	spare   []chan struct{}
}

type waiter struct {
	ticket Ticket
	wake   chan struct{}
}

// Enter returns the next ticket.
func (p *Progress) Enter() Ticket { return Ticket(p.issued.Add(1)) }

// Left reports whether a batch has left the lane.
func (p *Progress) Left(t Ticket) bool { return p.left.Load() >= uint64(t) }

// Idle reports whether every batch has left.
func (p *Progress) Idle() bool { return p.Left(Ticket(p.issued.Load())) }

// Leave records that the oldest batch has left.
func (p *Progress) Leave() {
	// A waiter counts itself before it checks left, and this does the reverse,
	// so one of the two always sees the other.
	left := Ticket(p.left.Add(1))
	if p.sleepers.Load() == 0 {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(w waiter) bool {
		if w.ticket <= left {
			w.wake <- struct{}{}
		}
		return w.ticket <= left
	})
}

// spinTime is about what it costs to put a thread to sleep and wake it again,
// and so the longest that polling can pay off.
const spinTime = 100 * time.Microsecond

// Spin polls for at most spinTime until the batch leaves, calling help in
// between. Time in which help reports that it worked does not count.
//
// Spinning in vain suggests that other processes have the cores, and that it only
// delays the peer. So after each failed spin in a row, twice as many waits skip it.
func (p *Progress) Spin(t Ticket, help func() bool) {
	switch {
	case p.Left(t):
	case p.skip.Load() > 0:
		p.skip.Add(-1)
	case !p.spin(t, help):
		p.skip.Store(1<<min(p.misses.Add(1)-1, 8) - 1)
	case p.misses.Load() != 0:
		p.misses.Store(0)
	}
}

func (p *Progress) spin(t Ticket, help func() bool) bool {
	var start time.Time
	for i := 1; !p.Left(t); i++ {
		switch {
		case help():
			start = time.Time{}
		case i%256 != 0:
		case start.IsZero():
			start = time.Now()
		case time.Since(start) > spinTime:
			return false
		default:
			runtime.Gosched() // what we wait for may be queued behind us
		}
	}
	return true
}

// Wait parks until the batch leaves, the job fails or the context ends.
func (p *Progress) Wait(ctx context.Context, t Ticket, f *Failure) error {
	if p.Left(t) {
		return nil
	}
	if uint64(t) > p.issued.Load() {
		return fmt.Errorf("batch %d was not issued on this lane", t)
	}
	p.sleepers.Add(1)
	defer p.sleepers.Add(-1)
	wake := p.enlist(t)
	defer p.discharge(wake)
	if !p.Left(t) {
		select {
		case <-wake:
		case <-f.Done():
		case <-ctx.Done():
		}
	}
	if p.Left(t) {
		return nil
	}
	if err := f.Err(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

func (p *Progress) enlist(t Ticket) chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.spare) == 0 {
		p.spare = append(p.spare, make(chan struct{}, 1))
	}
	wake := p.spare[len(p.spare)-1]
	p.spare = p.spare[:len(p.spare)-1]
	p.waiting = append(p.waiting, waiter{t, wake})
	return wake
}

func (p *Progress) discharge(wake chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = slices.DeleteFunc(p.waiting, func(w waiter) bool { return w.wake == wake })
	select {
	case <-wake:
	default:
	}
	p.spare = append(p.spare, wake)
}
