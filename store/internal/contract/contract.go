// Package contract holds what every store does alike: its limits, the wording
// of its errors, and the pace at which it polls.
package contract

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// Limits on one call.
const (
	MaxKey   = 8<<10 - 1 // a slash is added on the wire
	MaxValue = 8 << 20
	MaxKeys  = 128 << 10
)

// ErrClosed is store.ErrClosed.
var ErrClosed = errors.New("store is closed")

// A Call describes one call to a store.
type Call struct {
	Verb   string
	Keys   []string
	Values [][]byte
}

// On describes a call with one key.
func On(verb, key string, values ...[]byte) Call { return Call{verb, []string{key}, values} }

// OnAll describes a call with any number of keys.
func OnAll(verb string, keys ...string) Call { return Call{Verb: verb, Keys: keys} }

// Run calls do if c is within the limits and ctx has not ended, and says in any
// error which call failed on which store.
func (c Call) Run(ctx context.Context, store string, do func() error) error {
	err := c.check()
	if err == nil {
		err = Err(ctx)
	}
	if err == nil {
		err = do()
	}
	switch {
	case err == nil:
		return nil
	case len(c.Keys) == 0:
		return fmt.Errorf("store %s: %s: %w", store, c.Verb, err)
	case len(c.Keys) == 1:
		return fmt.Errorf("store %s: %s %.120q: %w", store, c.Verb, c.Keys[0], err)
	}
	return fmt.Errorf("store %s: %s %.120q and %d more: %w", store, c.Verb, c.Keys[0], len(c.Keys)-1, err)
}

// RunWhile is Run for a handle that is open until lifetime ends. The context that it
// gives to do ends with either.
func (c Call) RunWhile(ctx, lifetime context.Context, store string, do func(context.Context) error) error {
	return c.Run(ctx, store, func() error {
		if lifetime.Err() != nil {
			return ErrClosed
		}
		both, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(lifetime, cancel)()
		err := do(both)
		switch {
		case err != nil && lifetime.Err() != nil:
			return ErrClosed
		case err != nil && Err(ctx) != nil:
			return Err(ctx)
		}
		return err
	})
}

func (c Call) check() error {
	if len(c.Keys) > MaxKeys {
		return fmt.Errorf("%d keys are over the limit of %d", len(c.Keys), MaxKeys)
	}
	for _, key := range c.Keys {
		if len(key) > MaxKey {
			return fmt.Errorf("a key of %d bytes is over the limit of %d", len(key), MaxKey)
		}
	}
	for _, value := range c.Values {
		if len(value) > MaxValue {
			return fmt.Errorf("a value of %d bytes is over the limit of %d", len(value), MaxValue)
		}
	}
	return nil
}

// Err returns nil until ctx ends, then an error that wraps ctx.Err and the cause.
func Err(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		// A socket that was given the deadline can notice it before ctx does.
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
			return context.DeadlineExceeded
		}
		return nil
	}
	if cause := context.Cause(ctx); !errors.Is(cause, err) {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return context.Cause(ctx)
}

// Poll calls try until it reports true or fails, or ctx ends. The pauses grow to
// about longest, and are jittered so that ranks do not poll in step.
func Poll(ctx context.Context, longest time.Duration, try func() (bool, error)) error {
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, longest) {
		if ok, err := try(); ok || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return Err(ctx)
		case <-time.After(pause/2 + rand.N(pause)):
		}
	}
}

// Retry calls connect until it succeeds or ctx ends, since ranks may start
// before their server does. It gives up at once on an error that is final.
func Retry(ctx context.Context, connect func() error, final func(error) bool) error {
	var last error
	err := Poll(ctx, 250*time.Millisecond, func() (bool, error) {
		err := connect()
		if err == nil || final(err) {
			return true, err
		}
		if last == nil || Err(ctx) == nil {
			last = err
		}
		return false, nil
	})
	if err != nil && last != nil && !errors.Is(last, err) && Err(ctx) != nil {
		return fmt.Errorf("%w (last attempt: %w)", err, last)
	}
	return err
}
