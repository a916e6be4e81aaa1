package kvstore

import (
	"errors"
	"fmt"

	"github.com/lockstep-sched/lockstep/tensor"
)

// A PushHandler applies a push whose IDs and rows the store has checked. It runs
// under the store's lock, so it must use data, not the Store. One that fails
// should do so before it writes.
type PushHandler func(data Data, name string, ids []int64, rows *tensor.Tensor) error

// A PullHandler answers a pull whose IDs the store has checked. Pulls run
// together, so it must change nothing, and must return memory of its own.
type PullHandler func(data Data, name string, ids []int64) (*tensor.Tensor, error)

// Data is a handler's view of the whole store, valid until the handler returns.
type Data struct {
	store    *Store
	writable bool
}

// Tensor returns the named tensor itself, not a copy.
func (d Data) Tensor(name string) (*tensor.Tensor, error) {
	e, ok := d.store.entries[name]
	if !ok {
		return nil, fmt.Errorf("%q: %w", name, ErrNotFound)
	}
	return e.data, nil
}

// Add is [Store.Add] for a push handler.
func (d Data) Add(name string, t *tensor.Tensor, policy *Policy) error {
	if !d.writable {
		return errors.New("a pull handler cannot add a tensor")
	}
	if err := d.store.admit(name, t, policy); err != nil {
		return fmt.Errorf("add %q: %w", name, err)
	}
	d.store.put(name, t, policy)
	return nil
}

// Gather is the default pull handler.
func Gather(data Data, name string, ids []int64) (*tensor.Tensor, error) {
	table, err := data.Tensor(name)
	if err == nil {
		err = checkIDs(table, nil)
	}
	if err != nil {
		return nil, err
	}
	rows, err := tensor.New(table.DType(), rowsShape(table, len(ids)))
	if err == nil {
		err = gather(table, ids, rows)
	}
	if err != nil {
		return nil, err
	}
	return rows, nil
}

// Overwrite is the default push handler. The last of a repeated ID wins.
func Overwrite(data Data, name string, ids []int64, rows *tensor.Tensor) error {
	table, err := data.Tensor(name)
	if err != nil {
		return err
	}
	return scatter(table, ids, rows)
}

// checked repeats the store's checks, since one handler may call another.
func checked(data Data, name string, ids []int64, rows *tensor.Tensor) (*tensor.Tensor, error) {
	table, err := data.Tensor(name)
	if err != nil {
		return nil, err
	}
	return table, checkRows(table, ids, rows)
}

// Accumulate is the push handler that adds. Every repeat of an ID counts.
// It takes integers, which wrap around, and float32 and float64.
func Accumulate(data Data, name string, ids []int64, rows *tensor.Tensor) error {
	table, err := checked(data, name, ids, rows)
	if err != nil {
		return err
	}
	if addAs[float32](table, ids, rows, 1) || addAs[float64](table, ids, rows, 1) ||
		addAs[int8](table, ids, rows, 1) || addAs[uint8](table, ids, rows, 1) ||
		addAs[int16](table, ids, rows, 1) || table.DType() == "uint16" && addAs[uint16](table, ids, rows, 1) ||
		addAs[int32](table, ids, rows, 1) || addAs[uint32](table, ids, rows, 1) ||
		addAs[int64](table, ids, rows, 1) || addAs[uint64](table, ids, rows, 1) {
		return nil
	}
	return fmt.Errorf("cannot add %s", table.DType())
}

// addAs adds scale times rows to table, if they hold Ts.
func addAs[T tensor.Element](table *tensor.Tensor, ids []int64, rows *tensor.Tensor, scale T) bool {
	dst, err := tensor.View[T](table)
	if err != nil {
		return false
	}
	src, _ := tensor.View[T](rows)
	width := len(src) / max(len(ids), 1)
	eachRow(ids, len(rows.Bytes()), func(i, id int) {
		row := dst[id*width:][:width]
		for j, v := range src[i*width:][:width] {
			// The conversion forbids a fused multiply-add, so all machines agree.
			row[j] += T(scale * v) //nolint:unconvert
		}
	})
	return true
}
