// Package store is the key-value store through which the ranks of a job find
// each other. It interoperates with PyTorch's TCPStore and FileStore.
//
// Package redisstore adds Redis, and package storeurl opens a store by URL.
//
// A write that has returned is visible to every client. NumKeys counts the whole store beneath a prefix, as in
// PyTorch. Waits poll a file every 10 ms, and Redis, which must allow EVAL, every 20.
package store

import (
	"context"

	"github.com/lockstep-sched/lockstep/store/internal/contract"
)

// A Store maps keys to values, each of which may hold any bytes. It is safe for
// concurrent use, and a write that has returned is visible to every client.
//
// When a call's context ends, the call fails with an error that wraps the
// context's. A write that fails this way may or may not have taken effect.
type Store interface {
	// Set stores value under key.
	Set(ctx context.Context, key string, value []byte) error
	// Get waits until key exists and returns its value.
	Get(ctx context.Context, key string) ([]byte, error)
	// Add adds delta to the decimal number under key and returns the sum.
	// A missing key counts as 0.
	Add(ctx context.Context, key string, delta int64) (int64, error)
	// CompareAndSet stores desired if key holds expected, or if key is missing and
	// expected is empty. It returns the value afterwards, nil if there is none.
	CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error)
	// Check reports whether all the keys exist.
	Check(ctx context.Context, keys ...string) (bool, error)
	// Wait waits until all the keys exist.
	Wait(ctx context.Context, keys ...string) error
	// Delete removes key and reports whether it existed.
	Delete(ctx context.Context, key string) (bool, error)
	// NumKeys returns the number of keys in the whole store.
	NumKeys(ctx context.Context) (int64, error)
	// Close ends this handle's waits and fails its later calls, with ErrClosed.
	Close() error
}

// ErrClosed is wrapped by the errors of a store that has been closed.
var ErrClosed = contract.ErrClosed

// The limits of every store, in bytes. They are those of PyTorch's server.
const (
	MaxKeySize   = contract.MaxKey
	MaxValueSize = contract.MaxValue
)

// WithPrefix returns a view of s that puts prefix and a slash before each key,
// as PyTorch's PrefixStore does. NumKeys and Close apply to all of s.
func WithPrefix(s Store, prefix string) Store { return prefixed{s, prefix + "/"} }

type prefixed struct {
	Store
	prefix string
}

func (p prefixed) Set(ctx context.Context, key string, value []byte) error {
	return p.Store.Set(ctx, p.prefix+key, value)
}

func (p prefixed) Get(ctx context.Context, key string) ([]byte, error) {
	return p.Store.Get(ctx, p.prefix+key)
}

func (p prefixed) Add(ctx context.Context, key string, delta int64) (int64, error) {
	return p.Store.Add(ctx, p.prefix+key, delta)
}

func (p prefixed) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	return p.Store.CompareAndSet(ctx, p.prefix+key, expected, desired)
}

func (p prefixed) Check(ctx context.Context, keys ...string) (bool, error) {
	return p.Store.Check(ctx, p.join(keys)...)
}

func (p prefixed) Wait(ctx context.Context, keys ...string) error {
	return p.Store.Wait(ctx, p.join(keys)...)
}

func (p prefixed) Delete(ctx context.Context, key string) (bool, error) {
	return p.Store.Delete(ctx, p.prefix+key)
}

func (p prefixed) join(keys []string) []string {
	joined := make([]string, len(keys))
	for i, key := range keys {
		joined[i] = p.prefix + key
	}
	return joined
}
