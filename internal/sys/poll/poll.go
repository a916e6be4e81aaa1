// Package poll paces loops that wait on a C library which cannot wake them.
package poll

import (
	"context"
	"runtime"
	"time"
)

const (
	eager    = 50 * time.Microsecond // shorter than any sleep turns out to be
	maxSleep = time.Millisecond
)

// A Backoff paces one wait. The zero value starts a new one.
type Backoff struct {
	// Eager adds to the time for which Pause does not sleep, for a caller that has a core to itself.
	Eager time.Duration
	start time.Time
}

// Pause returns at once early in the wait. Later it sleeps for an eighth of
// the time waited, so that a hang costs no core and a result is seen soon.
func (b *Backoff) Pause() {
	if b.start.IsZero() {
		b.start = time.Now()
	} else if waited := time.Since(b.start); waited > max(b.Eager, eager) {
		sleep(min(waited/8, maxSleep))
	} else {
		Yield()
	}
}

// Spin calls done until it reports true or d has passed, and does not sleep.
func Spin(d time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); Yield() {
		if time.Since(start) > d {
			return false
		}
	}
	return true
}

// Until calls done until it reports true or fails, or the context ends.
func Until(ctx context.Context, done func() (bool, error)) error {
	for b := (Backoff{}); ; b.Pause() {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

// Nap passes part of a wait of d that must end on time, and returns soon enough
// for the caller to look for other work.
func Nap(d time.Duration) {
	const late = 80 * time.Microsecond // what a sleep may overrun by
	start := time.Now()
	runtime.Gosched()
	d -= time.Since(start)
	if d > late {
		sleep(min(d-late, late))
	}
}
