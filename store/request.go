package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/store/internal/contract"
)

var errNotAClient = errors.New("not a TCPStore client")

// A request holds the fields of any type of request.
type request struct {
	op     byte
	key    string
	keys   []string
	value  []byte
	values [][]byte
	number int64
}

// A response is a request's reply, whose fields are sent in this order.
type response struct {
	bytes  []byte
	number *int64
	keys   []string
	values [][]byte
}

// handle serves one request. It reads all of it before taking the lock, and
// writes the reply after, so a request is atomic and its client's pace is its own.
func (c *session) handle(op byte) {
	req := readRequest(&c.in, op)
	if c.in.err != nil {
		return
	}
	c.server.mu.Lock()
	resp, err := c.apply(c.server.table, &req)
	c.server.mu.Unlock()
	if err != nil {
		if req.key != "" {
			err = fmt.Errorf("key %.120q: %w", req.key, err)
		}
		c.in.fail(err)
		return
	}
	c.reply(func(e encoder) {
		for _, b := range resp.bytes {
			e.u8(b)
		}
		if resp.number != nil {
			e.i64(*resp.number)
		}
		for _, key := range resp.keys {
			e.key("", key)
		}
		for _, value := range resp.values {
			e.value(value)
		}
	})
}

func readRequest(d *decoder, op byte) request {
	req := request{op: op}
	switch op {
	case opNumKeys, opCancelWait, opListKeys:
	case opValidate, opPing:
		req.number = int64(d.u32())
	case opGet, opDelete, opQueuePop, opQueueLen:
		req.key = d.key()
	case opSet, opAppend, opQueuePush:
		req.key, req.value = d.key(), d.value()
	case opCompareSet:
		req.key, req.values = d.key(), [][]byte{d.value(), d.value()}
	case opAdd, opBarrier:
		req.key, req.number = d.key(), d.i64()
	case opCheck, opWait, opMultiGet:
		req.keys = d.keys(contract.MaxKeys)
	case opMultiSet:
		for n := d.length("list", contract.MaxKeys); n > 0 && d.err == nil; n-- {
			req.keys, req.values = append(req.keys, d.key()), append(req.values, d.value())
		}
	default:
		d.fail(fmt.Errorf("unknown request type %d", op))
	}
	return req
}

func (c *session) apply(t *table, req *request) (resp response, err error) {
	if w := &c.waiter; req.op == opQueuePop && w.offered != nil && *w.offered == req.key {
		w.offered = nil
	}
	t.decline(&c.waiter)
	switch req.op {
	case opValidate:
		if uint32(req.number) != magic {
			err = errNotAClient
		}
	case opPing:
		n := req.number
		resp.bytes = []byte{byte(n), byte(n >> 8), byte(n >> 16), byte(n >> 24)}
	case opSet:
		err = t.set(req.key, req.value)
	case opAppend:
		err = t.append(req.key, req.value)
	case opMultiSet:
		err = t.setAll(req.keys, req.values)
	case opCompareSet:
		value, ok, err := t.compareAndSet(req.key, req.values[0], req.values[1])
		if !ok {
			value = req.values[0] // as PyTorch answers for a missing key
		}
		return response{values: [][]byte{value}}, err
	case opAdd:
		sum, err := t.add(req.key, req.number)
		return response{number: &sum}, err
	case opDelete:
		resp.number = new(int64)
		if t.delete(req.key) {
			*resp.number = 1
		}
	case opGet:
		resp.values = [][]byte{t.values[req.key]}
	case opMultiGet:
		for _, key := range req.keys {
			resp.values = append(resp.values, t.values[key])
		}
	case opCheck:
		resp.bytes = []byte{replyMissing}
		if t.hasAll(req.keys) {
			resp.bytes[0] = replyReady
		}
	case opNumKeys:
		resp.number = new(int64(len(t.values)))
	case opListKeys:
		const stringHeader = 16
		if err = c.reserve(stringHeader * len(t.values)); err == nil {
			resp.number = new(int64(len(t.values)))
			resp.keys = slices.AppendSeq(make([]string, 0, len(t.values)), maps.Keys(t.values))
		}
	case opQueuePush:
		err = t.push(req.key, req.value)
	case opQueuePop:
		value, n := t.pop(req.key)
		resp.number = new(int64(n))
		if n > 0 {
			resp.values = [][]byte{value}
		}
	case opQueueLen:
		resp.number = new(int64(len(t.queues[req.key])))
	case opWait, opBarrier:
		return c.beginWait(t, req)
	case opCancelWait:
		c.endWait()
		resp.bytes = []byte{replyCanceled}
	}
	return resp, err
}

func (c *session) beginWait(t *table, req *request) (resp response, err error) {
	if c.waiter.entry != nil {
		return resp, errors.New("a second wait while one is parked")
	}
	var ready bool
	c.waiter.keys = req.keys
	if req.op == opWait {
		ready = t.wait(&c.waiter)
	} else if ready, err = t.arrive(&c.waiter, req.key, req.number); err != nil {
		return resp, err
	}
	if ready {
		c.endWait()
		return response{bytes: []byte{replyReady}}, nil
	}
	c.waitReserved, c.reserved = c.reserved, 0 // the keys outlive the request
	return resp, nil
}
