// Package quota bounds the memory that clients can make the worker hold.
package quota

import (
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Overhead is charged for each thing held, so that empty ones are bounded too.
const Overhead = 256

// An Account counts bytes. What is charged to it is also charged to its
// ancestors, until it is closed. It is safe for concurrent use.
type Account struct {
	*limit
	parent *Account
	used   int64
	closed bool
}

type limit struct {
	mu   sync.Mutex
	most int64
}

// New returns an account that, with its descendants, holds at most that much.
func New(most int64) *Account { return &Account{limit: &limit{most: most}} }

// Open returns a child of a.
func (a *Account) Open() *Account { return &Account{limit: a.limit, parent: a} }

// Charge adds n bytes, or fails and adds none. A negative n cannot exceed the limit.
func (a *Account) Charge(n int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	root := a
	for ; root.parent != nil; root = root.parent {
		if root.closed {
			return status.Error(codes.Aborted, "the call or its context has ended")
		}
	}
	if n > a.most-root.used {
		return status.Errorf(codes.ResourceExhausted,
			"%d more bytes would pass the worker's memory limit: %d of %d are in use", n, root.used, a.most)
	}
	a.add(n)
	return nil
}

// Refund takes back n bytes.
func (a *Account) Refund(n int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.add(-n)
}

// Close refunds all that a and its descendants hold, and refuses them any more.
func (a *Account) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.add(-a.used)
	a.closed = true
}

// Used returns the bytes charged.
func (a *Account) Used() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.used
}

func (a *Account) add(n int64) {
	for ; a != nil && !a.closed; a = a.parent {
		a.used += n
	}
}
