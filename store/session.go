package store

import (
	"bufio"
	"errors"
	"fmt"
	"io"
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

// A session is a server's side of one connection. One goroutine reads and answers
// its requests, and goes on reading while a wait is parked, to see it canceled.
type session struct {
	server *Server
	conn   socket
	in     decoder

	midRequest bool // reads are subject to the stall timeout
	deadline   bool // a read deadline is set
	size       int  // bytes allocated for this request
	reserved   int  // the part of them counted in server.inFlight

	// Guarded by server.mu.
	waiter       waiter
	waitReserved int // reserved by the request that parked waiter

	// owed counts the released waits that are not yet answered. Every reply pays
	// them first, so that a release never follows the answer to its cancellation.
	owed  atomic.Int32
	outMu sync.Mutex
	out   encoder
}

func newSession(s *Server, conn socket) *session {
	c := &session{server: s, conn: conn}
	c.in = decoder{r: bufio.NewReaderSize(c, 2<<10), reserve: c.reserve}
	c.out = encoder{bufio.NewWriterSize(c, 2<<10)}
	c.waiter.release = func() {
		c.endWait()
		if c.owed.Add(1) == 1 {
			s.running.Go(c.flush)
		}
	}
	return c
}

func (c *session) serve() {
	s := c.server
	err := c.loop()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = fmt.Errorf("stalled for %v: %w", s.opts.StallTimeout, err)
	}
	s.mu.Lock()
	c.endWait()
	s.mu.Unlock()
	s.inFlight.Add(-int64(c.reserved))
	if err != nil && !isClosed(s.closed) {
		s.opts.Log.Warn("disconnected a client", "client", c.conn.RemoteAddr(), "cause", err)
	}
	c.flush()
	s.mu.Lock()
	delete(s.sessions, c)
	s.mu.Unlock()
	_ = c.conn.Close()
}

// loop returns nil if the client hangs up between requests.
func (c *session) loop() error {
	c.midRequest = true
	op := c.in.u8()
	if errors.Is(c.in.err, io.EOF) {
		return nil // a port probe
	}
	if op != opValidate || c.in.u32() != magic {
		c.in.fail(errors.New("not a TCPStore client"))
	}
	for c.in.err == nil {
		if c.reserved > 0 {
			c.server.inFlight.Add(-int64(c.reserved))
		}
		if c.deadline {
			_ = c.conn.SetReadDeadline(time.Time{})
		}
		c.midRequest, c.deadline, c.size, c.reserved = false, false, 0, 0
		op := c.in.u8()
		if errors.Is(c.in.err, io.EOF) {
			return nil
		}
		c.midRequest = true
		c.handle(op)
	}
	return c.in.err
}

// Read sends the replies so far before it blocks, which batches those to
// pipelined requests. Most requests arrive whole, and so cost no deadline.
func (c *session) Read(p []byte) (int, error) {
	var err error
	if c.reply(func(e encoder) { err = e.Flush() }); err != nil {
		return 0, err
	}
	if c.midRequest && !c.deadline {
		c.deadline = true
		_ = c.conn.SetReadDeadline(time.Now().Add(c.server.opts.StallTimeout))
	}
	return c.conn.Read(p)
}

// Write sets a deadline only if it must wait, since a timer slows every sleep.
func (c *session) Write(p []byte) (int, error) {
	sent := c.conn.tryWrite(p)
	if sent == len(p) {
		return sent, nil
	}
	_ = c.conn.SetWriteDeadline(time.Now().Add(c.server.opts.StallTimeout))
	n, err := c.conn.Write(p[sent:])
	_ = c.conn.SetWriteDeadline(time.Time{})
	return sent + n, err
}

func (c *session) reply(write func(encoder)) {
	c.outMu.Lock()
	defer c.outMu.Unlock()
	for range c.owed.Swap(0) {
		c.out.u8(replyReady)
	}
	write(c.out)
}

func (c *session) flush() {
	c.reply(func(e encoder) {
		if e.Flush() != nil {
			_ = c.conn.Close()
		}
	})
}

// reserve accounts for memory that the current request is about to take.
func (c *session) reserve(bytes int) error {
	if c.size += bytes; c.size <= smallRequest {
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
