package store

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
)

// A request of the TCPStore protocol is a type byte and its fields. Numbers are
// little-endian, and strings and lists start with a 64-bit length. Nothing frames
// a request and no reply reports an error: a server that objects hangs up.
const (
	opValidate   byte = iota // magic →
	opSet                    // key value →
	opCompareSet             // key expected desired → value
	opGet                    // key → value, empty if missing
	opAdd                    // key delta → sum
	opCheck                  // keys → replyReady or replyMissing
	opWait                   // keys → replyReady, when they exist
	opNumKeys                // → count
	opDelete                 // key → 1 or 0
	opAppend                 // key value →
	opMultiGet               // keys → a value for each
	opMultiSet               // count (key value)... →
	opCancelWait             // → replyCanceled
	opPing                   // nonce → nonce
	opQueuePush              // key value →
	opQueuePop               // key → length before, and a value if that is not 0
	opQueueLen               // key → length
	opListKeys               // → keys
	opBarrier                // key size → replyReady, when size have arrived
)

const (
	replyReady    byte = 0
	replyMissing  byte = 1
	replyCanceled byte = 1

	magic uint32 = 0x3C85F7CE

	// userPrefix sets users' keys apart from PyTorch's own, on the wire and in files.
	userPrefix = "/"
	maxWireKey = len(userPrefix) + MaxKeySize
)

// An encoder's errors surface in Flush.
type encoder struct{ *bufio.Writer }

func (e encoder) u8(v byte) { _ = e.WriteByte(v) }

func (e encoder) u32(v uint32) {
	_, _ = e.Write(binary.LittleEndian.AppendUint32(e.AvailableBuffer(), v))
}

func (e encoder) i64(v int64) {
	_, _ = e.Write(binary.LittleEndian.AppendUint64(e.AvailableBuffer(), uint64(v)))
}

func (e encoder) value(v []byte) {
	e.i64(int64(len(v)))
	_, _ = e.Write(v)
}

func (e encoder) key(prefix, key string) {
	e.i64(int64(len(prefix) + len(key)))
	_, _ = e.WriteString(prefix)
	_, _ = e.WriteString(key)
}

func (e encoder) keys(prefix string, keys []string) {
	e.i64(int64(len(keys)))
	for _, key := range keys {
		e.key(prefix, key)
	}
}

// A decoder keeps its first error, and returns zeros after it.
type decoder struct {
	r   *bufio.Reader
	err error
	// reserve, if set, is asked before each allocation.
	reserve func(bytes int) error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) number(size int) uint64 {
	if d.err != nil {
		return 0
	}
	b, err := d.r.Peek(size)
	d.err = err
	if err != nil {
		return 0
	}
	var word [8]byte
	copy(word[:], b)
	_, _ = d.r.Discard(size)
	return binary.LittleEndian.Uint64(word[:])
}

func (d *decoder) u8() byte    { return byte(d.number(1)) }
func (d *decoder) u32() uint32 { return uint32(d.number(4)) }
func (d *decoder) i64() int64  { return int64(d.number(8)) }

func (d *decoder) length(what string, limit int) int {
	n := d.number(8)
	if n > uint64(limit) {
		d.fail(fmt.Errorf("a %s of length %d is over the limit of %d", what, n, limit))
		return 0
	}
	return int(n)
}

func (d *decoder) claim(bytes int) bool {
	if d.err == nil && d.reserve != nil {
		d.err = d.reserve(bytes)
	}
	return d.err == nil
}

// bytes grows its buffer as data arrives, so that a length alone claims little.
func (d *decoder) bytes(n int) []byte {
	b := []byte{}
	d.claim(entryCost / 2)
	for len(b) < n {
		have := len(b)
		size := min(n, max(16<<10, 4*have))
		if !d.claim(size - have) {
			return nil
		}
		b = append(make([]byte, 0, size), b...)[:size]
		_, d.err = io.ReadFull(d.r, b[have:])
	}
	return b
}

func (d *decoder) value() []byte { return d.bytes(d.length("value", MaxValueSize)) }
func (d *decoder) key() string   { return string(d.bytes(d.length("key", maxWireKey))) }

func (d *decoder) keys(limit int) []string {
	var keys []string
	for n := d.length("list", limit); n > 0 && d.err == nil; n-- {
		keys = append(keys, d.key())
	}
	return keys
}
