package store

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/lockstep-sched/lockstep/store/internal/contract"
)

var errProtocol = errors.New("the peer is not a TCPStore server")

// A conn is a client's connection, used by one call at a time. Once in.err is
// set, nothing more is read from it.
type conn struct {
	net.Conn
	out encoder
	in  decoder
	// waiting is set if a wait was given up with the stream otherwise in step.
	waiting bool
}

func dial(ctx context.Context, addr, secret string) (*conn, error) {
	var dialer net.Dialer
	socket, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	c := &conn{
		Conn: socket,
		out:  encoder{bufio.NewWriterSize(socket, 2<<10)},
		in:   decoder{r: bufio.NewReaderSize(socket, 2<<10)},
	}
	err = c.use(ctx, func(c *conn) {
		if secret != "" {
			c.prove(secret)
		}
		c.out.u8(opValidate)
		c.out.u32(magic)
		c.ping()
	})
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

// use runs talk, interrupting its I/O if ctx ends.
func (c *conn) use(ctx context.Context, talk func(*conn)) error {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.SetDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	talk(c)
	if !stop() {
		<-interrupted
		_ = c.SetDeadline(time.Time{})
	}
	_, network := errors.AsType[*net.OpError](c.in.err)
	switch err := c.in.err; {
	case errors.Is(err, os.ErrDeadlineExceeded) && ctx.Err() != nil:
		return contract.Err(ctx)
	case network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("lost the connection, so the server has stopped or refused the request: %w", err)
	default:
		return err
	}
}

// send sends the requests written so far and returns the decoder of their replies.
func (c *conn) send() *decoder {
	if c.in.err == nil {
		c.in.err = c.out.Flush()
	}
	return &c.in
}

func (c *conn) request(op byte, key string, values ...[]byte) {
	c.out.u8(op)
	c.out.key(userPrefix, key)
	for _, value := range values {
		c.out.value(value)
	}
}

func (c *conn) requestAll(op byte, keys ...string) {
	c.out.u8(op)
	c.out.keys(userPrefix, keys)
}

// ping also confirms the writes before it, which have no reply of their own.
func (c *conn) ping() {
	const nonce = 0x4C4B5354
	c.out.u8(opPing)
	c.out.u32(nonce)
	switch c.send().u32() {
	case nonce:
	case secretWanted:
		c.in.fail(ErrSecret)
	default:
		c.in.fail(errProtocol)
	}
}

// ready reads a one-byte reply.
func (c *conn) ready() bool {
	reply := c.send().u8()
	if reply > replyMissing {
		c.in.fail(errProtocol)
	}
	return c.in.err == nil && reply == replyReady
}

// await reads the reply to a wait or a barrier, and reports whether it came.
func (c *conn) await() bool {
	if c.send().err != nil {
		return false
	}
	if !c.ready() {
		c.in.fail(errProtocol)
	}
	c.waiting = errors.Is(c.in.err, os.ErrDeadlineExceeded)
	return c.in.err == nil
}

// cancelWait withdraws an interrupted wait, so that the connection can be reused.
func (c *conn) cancelWait() {
	c.waiting, c.in.err = false, nil
	_ = c.SetDeadline(time.Now().Add(100 * time.Millisecond))
	c.out.u8(opCancelWait)
	released := c.ready() // a release may race with the cancellation, and come first
	if released && c.ready() {
		c.in.fail(errProtocol)
	}
	_ = c.SetDeadline(time.Time{})
}
