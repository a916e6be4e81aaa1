package store

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/store/internal/contract"
)

// Access to a file.
const (
	reading = false
	writing = true
)

// filePoll is how often a wait rereads the file, as in PyTorch.
const filePoll = 10 * time.Millisecond

// OpenFile opens the store in the file at path, creating it if need be. The
// format and locking are those of PyTorch's FileStore, so the two can share it.
//
// If worldSize is positive, the file is removed once that many handles have been
// closed and none is open. Otherwise it stays, with its keys.
//
// A record torn by a crash is ignored, and the next Go writer drops it. A file of another kind,
// or with a record that cannot be valid, is refused and left alone. The format has no checksum,
// so not all damage can be seen.
func OpenFile(ctx context.Context, path string, worldSize int) (Store, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	s := &fileStore{name: path, worldSize: worldSize, turn: make(chan struct{}, 1), log: fileLog{path: abs}}
	s.lifetime, s.end = context.WithCancel(context.Background())
	err = s.do(ctx, contract.OnAll("open"), writing, func() error {
		_, err := s.add(keyOpen, 1)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

type fileStore struct {
	name      string
	worldSize int

	lifetime  context.Context // ends on Close
	end       context.CancelFunc
	closeOnce sync.Once

	turn chan struct{} // a mutex for log whose wait can be canceled
	log  fileLog
}

// locked calls f with the file locked and s.log up to date.
func (s *fileStore) locked(ctx context.Context, write bool, f func() error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return contract.Err(ctx)
	}
	if err := s.log.open(ctx, write); err != nil {
		return err
	}
	return errors.Join(f(), s.log.close())
}

func (s *fileStore) do(ctx context.Context, call contract.Call, write bool, f func() error) error {
	return call.RunWhile(ctx, s.lifetime, s.name, func(ctx context.Context) error { return s.locked(ctx, write, f) })
}

// poll rereads the file until found reports true.
func (s *fileStore) poll(ctx context.Context, call contract.Call, found func() bool) error {
	return call.RunWhile(ctx, s.lifetime, s.name, func(ctx context.Context) error {
		return contract.Poll(ctx, filePoll, func() (ok bool, err error) {
			err = s.locked(ctx, reading, func() error {
				ok = found()
				return nil
			})
			return ok, err
		})
	})
}

func (s *fileStore) has(keys ...string) bool {
	for _, key := range keys {
		if _, ok := s.log.values[userPrefix+key]; !ok {
			return false
		}
	}
	return true
}

func (s *fileStore) add(fullKey string, delta int64) (int64, error) {
	old, ok := s.log.values[fullKey]
	sum, err := addDecimal(old, ok, delta)
	if err != nil {
		return 0, err
	}
	return sum, s.log.append(fullKey, strconv.AppendInt(nil, sum, 10))
}

func (s *fileStore) Set(ctx context.Context, key string, value []byte) error {
	return s.do(ctx, contract.On("set", key, value), writing, func() error {
		return s.log.append(userPrefix+key, value)
	})
}

func (s *fileStore) Get(ctx context.Context, key string) (value []byte, err error) {
	err = s.poll(ctx, contract.On("get", key), func() bool {
		value = clone(s.log.values[userPrefix+key])
		return s.has(key)
	})
	return valid(value, err)
}

func (s *fileStore) Add(ctx context.Context, key string, delta int64) (sum int64, err error) {
	err = s.do(ctx, contract.On("add to", key), writing, func() (err error) {
		sum, err = s.add(userPrefix+key, delta)
		return err
	})
	return valid(sum, err)
}

func (s *fileStore) CompareAndSet(ctx context.Context, key string, expected, desired []byte) (value []byte, err error) {
	err = s.do(ctx, contract.On("compare and set", key, expected, desired), writing, func() error {
		old, ok := s.log.values[userPrefix+key]
		if bytes.Equal(old, expected) {
			value = clone(desired)
			return s.log.append(userPrefix+key, desired)
		}
		if ok {
			value = clone(old)
		}
		return nil
	})
	return valid(value, err)
}

func (s *fileStore) Check(ctx context.Context, keys ...string) (ok bool, err error) {
	err = s.do(ctx, contract.OnAll("check", keys...), reading, func() error {
		ok = s.has(keys...)
		return nil
	})
	return ok, err
}

func (s *fileStore) Wait(ctx context.Context, keys ...string) error {
	return s.poll(ctx, contract.OnAll("wait for", keys...), func() bool { return s.has(keys...) })
}

func (s *fileStore) Delete(ctx context.Context, key string) (existed bool, err error) {
	err = s.do(ctx, contract.On("delete", key), writing, func() error {
		existed = s.has(key)
		if !existed {
			return nil
		}
		return s.log.append(deleteMark+userPrefix+key, nil)
	})
	return valid(existed, err)
}

// NumKeys leaves out the file's counts of its handles, which PyTorch includes.
func (s *fileStore) NumKeys(ctx context.Context) (n int64, err error) {
	err = s.do(ctx, contract.OnAll("count keys"), reading, func() error {
		for key := range s.log.values {
			if strings.HasPrefix(key, userPrefix) {
				n++
			}
		}
		return nil
	})
	return n, err
}

func (s *fileStore) Close() (err error) {
	s.closeOnce.Do(func() {
		s.end()
		// A process that is stopped while it holds the lock must not keep us for ever.
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		err = contract.OnAll("close").Run(ctx, s.name, func() error { return s.locked(ctx, writing, s.leave) })
	})
	return err
}

func (s *fileStore) leave() error {
	closed, err := s.add(keyClosed, 1)
	if err != nil {
		return err
	}
	open, err := s.add(keyOpen, -1)
	if err == nil && open == 0 && s.worldSize > 0 && closed >= int64(s.worldSize) {
		return s.log.remove()
	}
	return err
}
