package backend

import (
	"sync"
	"sync/atomic"
)

// An Inbox hands batches to the one thread that serves a lane, and counts them.
// Once warm it does not allocate.
type Inbox struct {
	Progress
	waiting atomic.Int64
	arrived chan struct{}

	mu      sync.Mutex
	batches Queue[[]Op]
	taken   []Op
}

// NewInbox returns an empty inbox.
func NewInbox() *Inbox { return &Inbox{arrived: make(chan struct{}, 1)} }

// Put copies a batch in, and returns its ticket.
func (in *Inbox) Put(batch []Op) Ticket {
	in.mu.Lock()
	slot := in.batches.Push()
	*slot = append((*slot)[:0], batch...)
	ticket := in.Enter()
	in.waiting.Add(1)
	in.mu.Unlock()
	select {
	case in.arrived <- struct{}{}:
	default:
	}
	return ticket
}

// Take returns the oldest batch, or nil. It is good until the next Take.
func (in *Inbox) Take() []Op {
	if !in.Waiting() {
		return nil
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	slot := in.batches.At(0)
	in.taken, *slot = *slot, in.taken
	in.batches.Pop()
	in.waiting.Add(-1)
	return in.taken
}

// Waiting reports whether there is a batch to take.
func (in *Inbox) Waiting() bool { return in.waiting.Load() > 0 }

// Await returns when a batch may have arrived, or stop is closed.
func (in *Inbox) Await(stop <-chan struct{}) {
	select {
	case <-in.arrived:
	case <-stop:
	}
}

// AllIdle reports whether no lane has a batch in it.
func AllIdle[L interface{ Idle() bool }](lanes map[LaneID]L) bool {
	for _, l := range lanes {
		if !l.Idle() {
			return false
		}
	}
	return true
}
