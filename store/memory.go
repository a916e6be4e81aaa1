package store

import (
	"context"
	"math"
	"sync"

	"github.com/lockstep-sched/lockstep/store/internal/contract"
)

// NewMemory returns an empty store for the goroutines of one process.
func NewMemory() Store {
	return &memory{table: newTable(math.MaxInt64, math.MaxInt), closed: make(chan struct{})}
}

type memory struct {
	mu     sync.Mutex
	table  *table
	closed chan struct{}
}

// clone copies a value that exists, which is never nil even if it is empty.
func clone(value []byte) []byte { return append([]byte{}, value...) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (m *memory) do(ctx context.Context, call contract.Call, locked func() error) error {
	return call.Run(ctx, "in memory", func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		if isClosed(m.closed) {
			return ErrClosed
		}
		return locked()
	})
}

// await returns once the keys all exist. It lets go of the lock meanwhile.
func (m *memory) await(ctx context.Context, keys ...string) error {
	for !m.table.hasAll(keys) {
		ready := make(chan struct{})
		w := &waiter{keys: keys, release: func() { close(ready) }}
		m.table.wait(w)
		m.mu.Unlock()
		var err error
		select {
		case <-ready:
		case <-m.closed:
			err = ErrClosed
		case <-ctx.Done():
			err = contract.Err(ctx)
		}
		m.mu.Lock()
		m.table.unpark(w)
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *memory) Set(ctx context.Context, key string, value []byte) error {
	return m.do(ctx, contract.On("set", key, value), func() error { return m.table.set(key, clone(value)) })
}

func (m *memory) Get(ctx context.Context, key string) (value []byte, err error) {
	err = m.do(ctx, contract.On("get", key), func() error {
		if err := m.await(ctx, key); err != nil {
			return err
		}
		value = clone(m.table.values[key])
		return nil
	})
	return value, err
}

func (m *memory) Add(ctx context.Context, key string, delta int64) (sum int64, err error) {
	err = m.do(ctx, contract.On("add to", key), func() (err error) {
		sum, err = m.table.add(key, delta)
		return err
	})
	return sum, err
}

func (m *memory) CompareAndSet(ctx context.Context, key string, expected, desired []byte) (value []byte, err error) {
	err = m.do(ctx, contract.On("compare and set", key, expected, desired), func() error {
		now, ok, err := m.table.compareAndSet(key, expected, clone(desired))
		if ok {
			value = clone(now)
		}
		return err
	})
	return value, err
}

func (m *memory) Check(ctx context.Context, keys ...string) (ok bool, err error) {
	err = m.do(ctx, contract.OnAll("check", keys...), func() error {
		ok = m.table.hasAll(keys)
		return nil
	})
	return ok, err
}

func (m *memory) Wait(ctx context.Context, keys ...string) error {
	return m.do(ctx, contract.OnAll("wait for", keys...), func() error { return m.await(ctx, keys...) })
}

func (m *memory) Delete(ctx context.Context, key string) (existed bool, err error) {
	err = m.do(ctx, contract.On("delete", key), func() error {
		existed = m.table.delete(key)
		return nil
	})
	return existed, err
}

func (m *memory) NumKeys(ctx context.Context) (n int64, err error) {
	err = m.do(ctx, contract.OnAll("count keys"), func() error {
		n = int64(len(m.table.values))
		return nil
	})
	return n, err
}

func (m *memory) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !isClosed(m.closed) {
		close(m.closed)
	}
	return nil
}
