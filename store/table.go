package store

import (
	"bytes"
	"container/list"
	"errors"
	"fmt"
	"strconv"
)

// entryCost approximates the bytes that a key or queued value takes beyond its own.
const entryCost = 96

// A table is the state of a memory store or a server. Its owner locks it.
// The bytes of a stored value never change, so they may be read after unlocking.
type table struct {
	values map[string][]byte
	queues map[string][][]byte // none is empty
	parked map[event]*list.List

	bytes, maxBytes int64
	maxKeys         int
}

// An event is a key appearing, or with a count, a barrier filling.
type event struct {
	key   string
	count int64
}

// A waiter is parked on one event at a time: the first of its keys that is
// missing. That keeps a wait for n keys at one list entry.
type waiter struct {
	keys    []string // not yet seen
	release func()   // called under the lock, so it must not block
	on      event
	entry   *list.Element // nil unless parked
	offered *string       // the queue for whose value it alone was woken
}

func newTable(maxBytes int64, maxKeys int) *table {
	return &table{
		values:   make(map[string][]byte),
		queues:   make(map[string][][]byte),
		parked:   make(map[event]*list.List),
		maxBytes: maxBytes,
		maxKeys:  maxKeys,
	}
}

func (t *table) has(key string) bool {
	_, ok := t.values[key]
	return ok || t.queues[key] != nil
}

func (t *table) hasAll(keys []string) bool {
	for _, key := range keys {
		if !t.has(key) {
			return false
		}
	}
	return true
}

// fits reports an error if the table cannot grow by so much.
func (t *table) fits(keys int, bytes int64) error {
	if keys > t.maxKeys-len(t.values)-len(t.queues) {
		return fmt.Errorf("the store is full: its limit is %d keys", t.maxKeys)
	}
	if bytes > t.maxBytes-t.bytes {
		return fmt.Errorf("the store is full: its limit is %d bytes", t.maxBytes)
	}
	return nil
}

// growth returns what storing size bytes under key would add to the table.
func (t *table) growth(key string, size int) (keys int, bytes int64) {
	if old, ok := t.values[key]; ok {
		return 0, int64(size - len(old))
	}
	return 1, cost(key, size)
}

func cost(key string, size int) int64 { return int64(entryCost + len(key) + size) }

// set keeps value, which the caller must not change afterwards.
func (t *table) set(key string, value []byte) error {
	if err := t.fits(t.growth(key, len(value))); err != nil {
		return err
	}
	t.put(key, value)
	return nil
}

func (t *table) put(key string, value []byte) {
	added, bytes := t.growth(key, len(value))
	t.values[key] = value
	t.bytes += bytes
	if added > 0 {
		t.wake(event{key: key}, false)
	}
}

// setAll stores every value or none.
func (t *table) setAll(keys []string, values [][]byte) error {
	last := make(map[string][]byte, len(keys))
	for i, key := range keys {
		last[key] = values[i]
	}
	var added int
	var bytes int64
	for key, value := range last {
		k, b := t.growth(key, len(value))
		added, bytes = added+k, bytes+b
	}
	if err := t.fits(added, bytes); err != nil {
		return err
	}
	for key, value := range last {
		t.put(key, value)
	}
	return nil
}

func (t *table) append(key string, tail []byte) error {
	old := t.values[key]
	if len(old)+len(tail) > MaxValueSize {
		return fmt.Errorf("appending would take the value over the limit of %d bytes", MaxValueSize)
	}
	return t.set(key, append(old, tail...))
}

func (t *table) add(key string, delta int64) (int64, error) {
	old, ok := t.values[key]
	sum, err := addDecimal(old, ok, delta)
	if err != nil {
		return 0, err
	}
	return sum, t.set(key, strconv.AppendInt(nil, sum, 10))
}

func addDecimal(text []byte, exists bool, delta int64) (int64, error) {
	if !exists {
		return delta, nil
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("the value %.40q is not a 64-bit integer", text)
	}
	if sum := n + delta; (sum > n) == (delta > 0) {
		return sum, nil
	}
	return 0, errors.New("the sum overflows a 64-bit integer")
}

// compareAndSet returns the value afterwards, and whether there is one.
func (t *table) compareAndSet(key string, expected, desired []byte) ([]byte, bool, error) {
	if old, ok := t.values[key]; !bytes.Equal(old, expected) {
		return old, ok, nil
	}
	return desired, true, t.set(key, desired)
}

func (t *table) delete(key string) bool {
	old, ok := t.values[key]
	if ok {
		delete(t.values, key)
		t.bytes -= cost(key, len(old))
	}
	return ok
}

func (t *table) push(key string, value []byte) error {
	added := 0
	if t.queues[key] == nil {
		added = 1
	}
	if err := t.fits(added, cost(key, len(value))); err != nil {
		return err
	}
	t.queues[key] = append(t.queues[key], value)
	t.bytes += cost(key, len(value))
	t.offer(key)
	return nil
}

// offer wakes only one waiter for a queue, since PyTorch's client fails if it is
// woken and finds the queue empty.
func (t *table) offer(key string) {
	if t.queues[key] == nil {
		return
	}
	if w := t.wake(event{key: key}, true); w != nil {
		w.offered = &key
	}
}

// decline passes on the value that w was offered, if any, or other waiters would
// sleep beside it for ever.
func (t *table) decline(w *waiter) {
	if key := w.offered; key != nil {
		w.offered = nil
		t.offer(*key)
	}
}

// pop returns the first value and the queue's length before the pop.
func (t *table) pop(key string) ([]byte, int) {
	queue := t.queues[key]
	if queue == nil {
		return nil, 0
	}
	value := queue[0]
	queue[0] = nil
	t.queues[key] = queue[1:]
	if len(queue) == 1 {
		delete(t.queues, key)
	}
	t.bytes -= cost(key, len(value))
	return value, len(queue)
}

// wait reports whether w's keys all exist, and parks w if not.
func (t *table) wait(w *waiter) bool {
	for ; len(w.keys) > 0; w.keys = w.keys[1:] {
		if !t.has(w.keys[0]) {
			t.park(w, event{key: w.keys[0]})
			return false
		}
	}
	return true
}

// arrive counts an arrival under key. It reports whether there have been size
// of them, and parks w if not.
func (t *table) arrive(w *waiter, key string, size int64) (bool, error) {
	if size <= 0 {
		return false, fmt.Errorf("a barrier's size must be positive, got %d", size)
	}
	count, err := t.add(key, 1)
	if err != nil {
		return false, err
	}
	if count < size {
		t.park(w, event{key, size})
		return false, nil
	}
	t.wake(event{key, size}, false)
	return true, nil
}

func (t *table) park(w *waiter, on event) {
	waiters := t.parked[on]
	if waiters == nil {
		waiters = list.New()
		t.parked[on] = waiters
	}
	w.on, w.entry = on, waiters.PushBack(w)
}

// unpark does nothing if w is not parked.
func (t *table) unpark(w *waiter) {
	if w.entry == nil {
		return
	}
	waiters := t.parked[w.on]
	waiters.Remove(w.entry)
	if waiters.Len() == 0 {
		delete(t.parked, w.on)
	}
	w.on, w.entry = event{}, nil
}

// wake moves on the waiters for an event that has happened, oldest first.
// With onlyOne, it stops at the first that is released, and returns it.
func (t *table) wake(on event, onlyOne bool) *waiter {
	for waiters := t.parked[on]; waiters != nil && waiters.Len() > 0; {
		w := waiters.Front().Value.(*waiter)
		t.unpark(w)
		if t.wait(w) {
			w.release()
			if onlyOne {
				return w
			}
		}
	}
	return nil
}
