package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/lockstep-sched/lockstep/store/internal/contract"
)

// maxIdle bounds the connections that a client keeps between calls.
const maxIdle = 8

// A Client is a [Store] on a TCPStore server, ours or PyTorch's. It has the
// protocol's other requests too. Each call in progress has a connection to
// itself, so that one that waits holds up no other.
type Client struct {
	addr     string
	secret   string
	lifetime context.Context // ends on Close
	close    context.CancelFunc

	mu   sync.Mutex
	idle []*conn
}

// Dial connects to the server at "host:port". It retries until ctx ends, since
// a rank may start before its server. Later calls do not retry.
func Dial(ctx context.Context, addr string) (*Client, error) { return DialWithSecret(ctx, addr, "") }

// DialWithSecret is [Dial] for a server that has a [ServerOptions.Secret]. Each
// side proves that it knows the secret, without sending it.
func DialWithSecret(ctx context.Context, addr, secret string) (*Client, error) {
	c := &Client{addr: addr, secret: secret}
	err := contract.Retry(ctx, func() error {
		first, err := dial(ctx, addr, secret)
		c.idle = []*conn{first}
		return err
	}, func(err error) bool {
		_, malformed := errors.AsType[*net.AddrError](err)
		return malformed || errors.Is(err, errProtocol) || errors.Is(err, ErrSecret)
	})
	if err != nil {
		return nil, fmt.Errorf("store %s: connect: %w", addr, err)
	}
	c.lifetime, c.close = context.WithCancel(context.Background())
	return c, nil
}

func (c *Client) do(ctx context.Context, call contract.Call, talk func(*conn)) error {
	return call.RunWhile(ctx, c.lifetime, c.addr, func(ctx context.Context) error {
		conn, err := c.take(ctx)
		if err != nil {
			return err
		}
		defer c.give(conn)
		return conn.use(ctx, talk)
	})
}

func (c *Client) take(ctx context.Context) (*conn, error) {
	c.mu.Lock()
	if n := len(c.idle); n > 0 {
		defer c.mu.Unlock()
		conn := c.idle[n-1]
		c.idle = c.idle[:n-1]
		return conn, nil
	}
	c.mu.Unlock()
	return dial(ctx, c.addr, c.secret)
}

func (c *Client) give(conn *conn) {
	if conn.waiting && c.lifetime.Err() == nil {
		conn.cancelWait()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if conn.in.err == nil && c.lifetime.Err() == nil && len(c.idle) < maxIdle {
		c.idle = append(c.idle, conn)
	} else {
		_ = conn.Close()
	}
}

// Close implements [Store].
func (c *Client) Close() error {
	c.close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.idle {
		_ = conn.Close()
	}
	c.idle = nil
	return nil
}

func (c *Client) write(ctx context.Context, verb string, op byte, key string, value []byte) error {
	return c.do(ctx, contract.On(verb, key, value), func(c *conn) {
		c.request(op, key, value)
		c.ping()
	})
}

// Set implements [Store].
func (c *Client) Set(ctx context.Context, key string, value []byte) error {
	return c.write(ctx, "set", opSet, key, value)
}

// Get implements [Store].
func (c *Client) Get(ctx context.Context, key string) (value []byte, err error) {
	err = c.do(ctx, contract.On("get", key), func(c *conn) {
		// A missing key reads as empty, so an empty value is believed only if the
		// key exists just before and after. PyTorch's server can wake a wait early.
		for c.requestAll(opWait, key); c.await(); c.requestAll(opWait, key) {
			c.requestAll(opCheck, key)
			c.request(opGet, key)
			c.requestAll(opCheck, key)
			before := c.ready()
			value = c.in.value()
			if after := c.ready(); len(value) > 0 || before && after {
				return
			}
		}
	})
	return valid(value, err)
}

// valid drops what was read before an error.
func valid[T any](v T, err error) (T, error) {
	if err != nil {
		var zero T
		return zero, err
	}
	return v, nil
}

// Add implements [Store].
func (c *Client) Add(ctx context.Context, key string, delta int64) (sum int64, err error) {
	err = c.do(ctx, contract.On("add to", key), func(c *conn) {
		c.request(opAdd, key)
		c.out.i64(delta)
		sum = c.send().i64()
	})
	return sum, err
}

// CompareAndSet implements [Store].
func (c *Client) CompareAndSet(ctx context.Context, key string, expected, desired []byte) (value []byte, err error) {
	err = c.do(ctx, contract.On("compare and set", key, expected, desired), func(c *conn) {
		c.request(opCompareSet, key, expected, desired)
		value = c.send().value()
		if len(expected) == 0 || !bytes.Equal(value, expected) {
			return
		}
		// The server echoes expected for a missing key. A key that held it
		// would hold desired by now, which only a check tells apart if they are equal.
		if bytes.Equal(expected, desired) {
			c.requestAll(opCheck, key)
			if c.ready() {
				return
			}
		}
		value = nil
	})
	return valid(value, err)
}

// Check implements [Store]. A queue exists while it is not empty.
func (c *Client) Check(ctx context.Context, keys ...string) (ok bool, err error) {
	err = c.do(ctx, contract.OnAll("check", keys...), func(c *conn) {
		c.requestAll(opCheck, keys...)
		ok = c.ready()
	})
	return ok, err
}

// Wait implements [Store].
func (c *Client) Wait(ctx context.Context, keys ...string) error {
	return c.do(ctx, contract.OnAll("wait for", keys...), func(c *conn) { waitFor(c, keys) })
}

// waitFor confirms each release, since PyTorch's server also releases a wait
// when a compare-and-set of its key fails.
func waitFor(c *conn, keys []string) {
	for c.requestAll(opWait, keys...); c.await(); c.requestAll(opWait, keys...) {
		c.requestAll(opCheck, keys...)
		if c.ready() {
			return
		}
	}
}

// Delete implements [Store].
func (c *Client) Delete(ctx context.Context, key string) (existed bool, err error) {
	err = c.do(ctx, contract.On("delete", key), func(c *conn) {
		c.request(opDelete, key)
		existed = c.send().i64() != 0
	})
	return existed, err
}

// NumKeys implements [Store]. The count leaves out queues, and includes the key
// in which PyTorch's clients count themselves, if any has.
func (c *Client) NumKeys(ctx context.Context) (n int64, err error) {
	err = c.do(ctx, contract.OnAll("count keys"), func(c *conn) {
		c.out.u8(opNumKeys)
		n = c.send().i64()
	})
	return n, err
}

// Ping makes one round trip to the server.
func (c *Client) Ping(ctx context.Context) error {
	return c.do(ctx, contract.OnAll("ping"), (*conn).ping)
}

// Append adds tail to the value under key, which it creates if need be.
func (c *Client) Append(ctx context.Context, key string, tail []byte) error {
	return c.write(ctx, "append to", opAppend, key, tail)
}

// MultiSet stores values[i] under keys[i], in one request.
func (c *Client) MultiSet(ctx context.Context, keys []string, values [][]byte) error {
	if len(keys) != len(values) {
		return fmt.Errorf("store %s: set: %d keys for %d values", c.addr, len(keys), len(values))
	}
	return c.do(ctx, contract.Call{Verb: "set", Keys: keys, Values: values}, func(c *conn) {
		c.out.u8(opMultiSet)
		c.out.i64(int64(len(keys)))
		for i, key := range keys {
			c.out.key(userPrefix, key)
			c.out.value(values[i])
		}
		c.ping()
	})
}

// MultiGet waits until all the keys exist and returns their values. A key that
// is deleted meanwhile may read as empty.
func (c *Client) MultiGet(ctx context.Context, keys ...string) (values [][]byte, err error) {
	err = c.do(ctx, contract.OnAll("get", keys...), func(c *conn) {
		waitFor(c, keys)
		if c.in.err != nil {
			return
		}
		c.requestAll(opMultiGet, keys...)
		c.send()
		for range keys {
			values = append(values, c.in.value())
		}
	})
	return valid(values, err)
}

// Keys returns the users' keys, sorted.
func (c *Client) Keys(ctx context.Context) (keys []string, err error) {
	err = c.do(ctx, contract.OnAll("list keys"), func(c *conn) {
		c.out.u8(opListKeys)
		for _, key := range c.send().keys(math.MaxInt32) {
			if key, ok := strings.CutPrefix(key, userPrefix); ok {
				keys = append(keys, key)
			}
		}
	})
	slices.Sort(keys)
	return valid(keys, err)
}

// QueuePush adds value to the end of the queue under key.
func (c *Client) QueuePush(ctx context.Context, key string, value []byte) error {
	return c.write(ctx, "push to", opQueuePush, key, value)
}

// QueuePop waits until the queue under key has a value, and removes the first.
func (c *Client) QueuePop(ctx context.Context, key string) (value []byte, err error) {
	err = c.do(ctx, contract.On("pop from", key), func(c *conn) {
		for c.requestAll(opWait, key); c.await(); c.requestAll(opWait, key) {
			c.request(opQueuePop, key)
			if c.send().i64() > 0 {
				value = c.in.value()
				return
			}
		}
	})
	return valid(value, err)
}

// QueueLen returns the number of values in the queue under key.
func (c *Client) QueueLen(ctx context.Context, key string) (n int64, err error) {
	err = c.do(ctx, contract.On("measure", key), func(c *conn) {
		c.request(opQueueLen, key)
		n = c.send().i64()
	})
	return n, err
}

// Barrier counts an arrival under key and waits until there have been size of
// them. An arrival that gives up stays counted, and the count is never reset.
func (c *Client) Barrier(ctx context.Context, key string, size int) error {
	if size <= 0 {
		return fmt.Errorf("store %s: a barrier's size must be positive, got %d", c.addr, size)
	}
	return c.do(ctx, contract.On("meet at", key), func(c *conn) {
		c.request(opBarrier, key)
		c.out.i64(int64(size))
		c.await()
	})
}
