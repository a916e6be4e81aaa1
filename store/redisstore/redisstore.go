// Package redisstore keeps a [store.Store] in Redis. It is apart from package
// store so that only its users link the Redis client.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/store/internal/contract"
)

// waitPoll is how often a wait asks again. Polling, unlike a subscription, holds
// no connection and cannot miss a write.
const waitPoll = 20 * time.Millisecond

var (
	compareAndSet = redis.NewScript(`
		local old = redis.call('HGET', KEYS[1], ARGV[1])
		if (old or '') ~= ARGV[2] then return old end
		redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
		return ARGV[3]`)
	hasAll = redis.NewScript(`
		for _, key in ipairs(ARGV) do
			if redis.call('HEXISTS', KEYS[1], key) == 0 then return 0 end
		end
		return 1`)
)

// Open connects to redis://[user:password@]host[:port][/db][?hash=name], or over
// TLS to rediss://, retrying until ctx ends. The store is one Redis hash, named
// "lockstep" by default, so it neither touches nor counts the database's other keys.
func Open(ctx context.Context, rawURL string) (store.Store, error) {
	u, err := url.Parse(rawURL)
	if err != nil {
		return nil, errors.New("store: malformed Redis URL") // the cause may quote a password
	}
	query := u.Query()
	hash := cmp.Or(query.Get("hash"), "lockstep")
	query.Del("hash")
	u.RawQuery = query.Encode()
	opts, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, fmt.Errorf("store %s: %w", u.Redacted(), err)
	}
	opts.MaxRetries = -1 // a repeated Add would count twice
	opts.ContextTimeoutEnabled = true
	opts.ReadTimeout = cmp.Or(opts.ReadTimeout, time.Minute)

	// The client logs each failure to dial, so wait for the port without it.
	err = contract.Retry(ctx, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, opts.Network, opts.Addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}, func(err error) bool {
		_, malformed := errors.AsType[*net.AddrError](err)
		return malformed
	})
	if err != nil {
		return nil, fmt.Errorf("store redis://%s: connect: %w", opts.Addr, err)
	}
	s := &hashStore{client: redis.NewClient(opts), name: "redis://" + opts.Addr, hash: hash}
	s.lifetime, s.end = context.WithCancel(context.Background())
	_, err = do(ctx, s, contract.OnAll("connect"), func(ctx context.Context) (int64, error) {
		return s.client.HLen(ctx, hash).Result()
	})
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

type hashStore struct {
	client     *redis.Client
	name, hash string
	lifetime   context.Context // ends on Close
	end        context.CancelFunc
}

// do runs f apart, since the client heeds a context's deadline but not its
// cancellation. So f may outlive the call, and must not use the caller's slices.
func do[T any](ctx context.Context, s *hashStore, call contract.Call, f func(context.Context) (T, error)) (T, error) {
	var result T
	err := call.RunWhile(ctx, s.lifetime, s.name, func(ctx context.Context) error {
		var v T
		done := make(chan error, 1)
		go func() {
			var err error
			v, err = f(ctx)
			done <- err
		}()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case err := <-done:
			if err == nil {
				result = v
			}
			return err
		}
	})
	return result, err
}

func (s *hashStore) Set(ctx context.Context, key string, value []byte) error {
	text := string(value)
	_, err := do(ctx, s, contract.On("set", key, value), func(ctx context.Context) (int64, error) {
		return s.client.HSet(ctx, s.hash, key, text).Result()
	})
	return err
}

func (s *hashStore) Get(ctx context.Context, key string) ([]byte, error) {
	return do(ctx, s, contract.On("get", key), func(ctx context.Context) (value []byte, err error) {
		err = contract.Poll(ctx, waitPoll, func() (bool, error) {
			var err error
			value, err = optional(s.client.HGet(ctx, s.hash, key).Result())
			return value != nil, err
		})
		return value, err
	})
}

// optional turns Redis's nil into Go's.
func optional(text string, err error) ([]byte, error) {
	if errors.Is(err, redis.Nil) {
		return nil, nil
	}
	return append([]byte{}, text...), err
}

func (s *hashStore) Add(ctx context.Context, key string, delta int64) (int64, error) {
	return do(ctx, s, contract.On("add to", key), func(ctx context.Context) (int64, error) {
		return s.client.HIncrBy(ctx, s.hash, key, delta).Result()
	})
}

func (s *hashStore) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	args := []any{key, string(expected), string(desired)}
	call := contract.On("compare and set", key, expected, desired)
	return do(ctx, s, call, func(ctx context.Context) ([]byte, error) {
		return optional(compareAndSet.Run(ctx, s.client, []string{s.hash}, args...).Text())
	})
}

// checker returns a function that reports whether the keys all exist.
func (s *hashStore) checker(keys []string) func(context.Context) (bool, error) {
	args := make([]any, len(keys))
	for i, key := range keys {
		args[i] = key
	}
	return func(ctx context.Context) (bool, error) {
		return hasAll.Run(ctx, s.client, []string{s.hash}, args...).Bool()
	}
}

func (s *hashStore) Check(ctx context.Context, keys ...string) (bool, error) {
	return do(ctx, s, contract.OnAll("check", keys...), s.checker(keys))
}

func (s *hashStore) Wait(ctx context.Context, keys ...string) error {
	check := s.checker(keys)
	_, err := do(ctx, s, contract.OnAll("wait for", keys...), func(ctx context.Context) (struct{}, error) {
		return struct{}{}, contract.Poll(ctx, waitPoll, func() (bool, error) { return check(ctx) })
	})
	return err
}

func (s *hashStore) Delete(ctx context.Context, key string) (bool, error) {
	return do(ctx, s, contract.On("delete", key), func(ctx context.Context) (bool, error) {
		n, err := s.client.HDel(ctx, s.hash, key).Result()
		return n > 0, err
	})
}

func (s *hashStore) NumKeys(ctx context.Context) (int64, error) {
	return do(ctx, s, contract.OnAll("count keys"), func(ctx context.Context) (int64, error) {
		return s.client.HLen(ctx, s.hash).Result()
	})
}

func (s *hashStore) Close() error {
	s.end()
	if err := s.client.Close(); !errors.Is(err, redis.ErrClosed) {
		return err
	}
	return nil
}
