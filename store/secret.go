package store

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A server with a secret takes no request until its client has proved that it
// knows the secret. Neither side sends it, and the client proves it first, so a
// stranger learns nothing to guess it from:
//
//	client: opChallenge, a random number
//	server: a random number
//	client: its proof
//	server: replyReady and its proof, or replyMissing
const (
	opChallenge byte = 0x80 // far from PyTorch's requests

	// secretWanted answers any other opening, where our client expects its ping.
	secretWanted uint32 = 0x4C4B5353
)

const nonceSize = 16

// ErrSecret is wrapped by the error of a client whose secret is not its server's.
var ErrSecret = errors.New("the client and the server do not have the same secret")

// proof differs by side, so that neither can hand the other's back to it.
func proof(secret, side string, clientNonce, serverNonce []byte) []byte {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(slices.Concat([]byte("lockstep store "+side), clientNonce, serverNonce))
	return mac.Sum(nil)
}

func newNonce() []byte {
	nonce := make([]byte, nonceSize)
	_, _ = rand.Read(nonce) // it never fails
	return nonce
}

func (d *decoder) fixed(n int) []byte {
	b := make([]byte, n)
	if d.err == nil {
		_, d.err = io.ReadFull(d.r, b)
	}
	return b
}

// challenge is the server's side, given the first byte from the client.
func (c *session) challenge(op byte) {
	if op != opChallenge {
		c.reply(func(e encoder) { e.u32(secretWanted) })
		c.in.fail(ErrSecret)
		return
	}
	secret, theirs, ours := c.server.opts.Secret, c.in.fixed(nonceSize), newNonce()
	c.reply(func(e encoder) { _, _ = e.Write(ours) })
	given := c.in.fixed(sha256.Size)
	c.trusted = c.in.err == nil && hmac.Equal(given, proof(secret, "client", theirs, ours))
	if !c.trusted {
		c.reply(func(e encoder) { e.u8(replyMissing) })
		c.in.fail(ErrSecret)
		return
	}
	c.reply(func(e encoder) {
		e.u8(replyReady)
		_, _ = e.Write(proof(secret, "server", theirs, ours))
	})
}

// prove is the client's side.
func (c *conn) prove(secret string) {
	ours := newNonce()
	c.out.u8(opChallenge)
	_, _ = c.out.Write(ours)
	theirs := c.send().fixed(nonceSize)
	if c.in.err != nil {
		c.in.err = fmt.Errorf("the server may be one that takes no secret: %w", c.in.err)
		return
	}
	_, _ = c.out.Write(proof(secret, "client", ours, theirs))
	if !c.ready() || !hmac.Equal(c.in.fixed(sha256.Size), proof(secret, "server", ours, theirs)) {
		c.in.fail(ErrSecret)
	}
}
