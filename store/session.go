package store

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A request up to smallRequest needs no share of the server's allowance,
	// so it is served however much of that the slow clients hold.
	smallRequest = 32 << 10
	maxRequest   = 256 << 20
)

// errIdle is the error of a socket that has no request to read yet.
var errIdle = errors.New("the client is idle")

// A socket is a server's connection. A write fails if the client stalls.
type socket interface {
	io.WriteCloser
	RemoteAddr() net.Addr
	// read may return errIdle if it is given no deadline.
	read(p []byte, deadline time.Time) (int, error)
	// wake has the session's replies sent soon. It does not block.
	wake()
}

// A session is a server's side of one connection. It goes on reading requests
// while a wait is parked, to see it canceled.
type session struct {
	server *Server
	conn   socket
	in     decoder

	trusted    bool // the client has proved the server's secret, or there is none
	greeted    bool // the client has shown that it speaks the protocol
	midRequest bool
	deadline   time.Time // of this request, once it has needed another read
	size       int       // bytes allocated for this request
	reserved   int       // the part of them counted in server.inFlight

	// Guarded by server.mu.
	waiter       waiter
	waitReserved int // reserved by the request that parked waiter

	// released counts the waits that have ended but are not yet answered. Every reply
	// answers them first, so that a release never follows the answer to its cancellation.
	released atomic.Int32
	outMu    sync.Mutex
	out      encoder
}

func newSession(s *Server, conn socket) *session {
	c := &session{server: s, conn: conn, trusted: s.opts.Secret == ""}
	c.in = decoder{r: bufio.NewReaderSize(c, 2<<10), reserve: c.reserve}
	c.out = encoder{bufio.NewWriterSize(conn, 2<<10)}
	c.waiter.release = func() {
		c.endWait()
		if c.released.Add(1) == 1 {
			conn.wake()
		}
	}
	return c
}

// serve answers requests, and reports true if the client is idle and false if
// the session has ended.
func (c *session) serve() bool {
	for c.in.err == nil {
		c.midRequest = !c.greeted // a client may not idle before its greeting
		op, err := c.in.r.ReadByte()
		c.midRequest = true
		switch {
		case errors.Is(err, errIdle):
			return true
		case errors.Is(err, io.EOF):
			c.end(nil)
			return false
		case err != nil:
			c.in.fail(err)
		case !c.trusted:
			c.challenge(op)
		case c.greeted || op == opValidate:
			c.greeted = true
			c.handle(op)
		default:
			c.in.fail(errNotAClient)
		}
		c.server.inFlight.Add(-int64(c.reserved))
		c.deadline, c.size, c.reserved = time.Time{}, 0, 0
	}
	c.end(c.in.err)
	return false
}

// end hangs up, and logs the cause if there is one.
func (c *session) end(cause error) {
	s := c.server
	s.mu.Lock()
	c.endWait()
	s.table.decline(&c.waiter)
	s.mu.Unlock()
	if errors.Is(cause, os.ErrDeadlineExceeded) {
		cause = fmt.Errorf("stalled for %v: %w", s.opts.StallTimeout, cause)
	}
	if cause != nil && s.lifetime.Err() == nil {
		s.warn("disconnected a client", "client", c.conn.RemoteAddr(), "cause", cause)
	}
	_ = c.flush()
	s.clients.Add(-1)
	_ = c.conn.Close()
}

// Read sends the replies so far before it reads, which batches those to pipelined requests.
func (c *session) Read(p []byte) (int, error) {
	if err := c.flush(); err != nil {
		return 0, err
	}
	if c.midRequest && c.deadline.IsZero() {
		c.deadline = c.server.stallDeadline()
	}
	return c.conn.read(p, c.deadline)
}

func (c *session) reply(write func(encoder)) {
	c.outMu.Lock()
	defer c.outMu.Unlock()
	for range c.released.Swap(0) {
		c.out.u8(replyReady)
	}
	write(c.out)
}

func (c *session) flush() (err error) {
	c.reply(func(e encoder) { err = e.Flush() })
	return err
}

// reserve accounts for memory that the current request is about to take.
func (c *session) reserve(bytes int) error {
	c.size += bytes
	if c.size <= smallRequest {
		return nil
	}
	if c.size > maxRequest {
		return fmt.Errorf("a request is over the limit of %d bytes", maxRequest)
	}
	c.reserved += bytes
	if limit := c.server.opts.MaxBytes; c.server.inFlight.Add(int64(bytes)) > limit {
		return fmt.Errorf("the requests in progress are over the limit of %d bytes", limit)
	}
	return nil
}

// endWait drops the session's wait, if it has one. The caller holds server.mu.
func (c *session) endWait() {
	c.server.table.unpark(&c.waiter)
	c.server.inFlight.Add(-int64(c.waitReserved))
	c.waiter.keys, c.waitReserved = nil, 0
}
