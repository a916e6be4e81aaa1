package kvstore

import (
	"fmt"
	"math"

	"github.com/lockstep-sched/lockstep/tensor"
)

// SGD returns the push handler that subtracts rate times each pushed gradient,
// for float32 and float64.
func SGD(rate float64) PushHandler {
	return func(data Data, name string, ids []int64, rows *tensor.Tensor) error {
		table, err := optimized(data, name, ids, rows, rate)
		if err != nil {
			return err
		}
		if !addAs(table, ids, rows, float32(-rate)) {
			addAs(table, ids, rows, -rate)
		}
		return nil
	}
}

// optimized is checked, for an optimizer.
func optimized(data Data, name string, ids []int64, rows *tensor.Tensor, rate float64) (*tensor.Tensor, error) {
	table, err := checked(data, name, ids, rows)
	switch {
	case err != nil:
		return nil, err
	case math.IsNaN(rate) || rate < 0 || rate > math.MaxFloat32:
		return nil, fmt.Errorf("the learning rate cannot be %v", rate)
	case table.DType() != tensor.Float32 && table.DType() != tensor.Float64:
		return nil, fmt.Errorf("an optimizer needs float32 or float64, not %s", table.DType())
	}
	return table, nil
}

// Adagrad returns the push handler that sums the gradients g of each ID, then
// adds g² to the row's state and subtracts rate·g/(√state+epsilon) from the row.
// The state is the tensor of that name, which the first push creates if need be,
// so it is saved and loaded with the rest.
//
// Delete the state to restart the optimizer. Each tensor needs one of its own, so a push
// that would share one is refused. It takes float32 and float64.
func Adagrad(state string, rate, epsilon float64) PushHandler {
	return func(data Data, name string, ids []int64, rows *tensor.Tensor) error {
		table, err := optimized(data, name, ids, rows, rate)
		if err != nil {
			return err
		}
		if math.IsNaN(epsilon) || float32(epsilon) <= 0 {
			return fmt.Errorf("epsilon must be positive, got %v", epsilon)
		}
		squares, err := data.Tensor(state)
		if err != nil {
			if squares, err = tensor.New(table.DType(), table.Shape()); err != nil {
				return err
			}
			if err := data.Add(state, squares, data.store.entries[name].policy); err != nil {
				return err
			}
		}
		if squares == table || !alike(squares, table) {
			return fmt.Errorf("the state %q must be another tensor of %s", state, table)
		}
		if err := data.claim(state, name); err != nil {
			return err
		}
		if table.DType() == tensor.Float32 {
			return adagrad(table, squares, ids, rows, float32(rate), float32(epsilon))
		}
		return adagrad(table, squares, ids, rows, rate, epsilon)
	}
}

// claim makes a tensor the state of one other's optimizer, and of no second.
func (d Data) claim(state, name string) error {
	e := d.store.entries[state]
	_, taken := d.store.entries[e.stateOf]
	switch {
	case e.push != nil || e.needsHandler:
		return fmt.Errorf("the state %q has a push handler of its own, so it is a variable: choose another name", state)
	case taken && e.stateOf != name:
		return fmt.Errorf("the state %q is already that of %q: give each tensor its own", state, e.stateOf)
	}
	e.stateOf = name
	d.store.entries[state] = e
	return nil
}

func adagrad[T float32 | float64](
	table, state *tensor.Tensor, ids []int64, rows *tensor.Tensor, rate, epsilon T,
) error {
	weights, err := tensor.View[T](table)
	if err != nil {
		return err
	}
	squares, _ := tensor.View[T](state)
	pushed, _ := tensor.View[T](rows)
	width := len(pushed) / max(len(ids), 1)

	slots := make(map[int64]int, len(ids))
	distinct := make([]int64, 0, len(ids))
	sums := make([]T, 0, len(pushed))
	for i, id := range ids {
		row := pushed[i*width:][:width]
		slot, seen := slots[id]
		if !seen {
			slots[id], distinct, sums = len(distinct), append(distinct, id), append(sums, row...)
			continue
		}
		for j, g := range row {
			sums[slot*width+j] += g
		}
	}
	eachRow(distinct, len(rows.Bytes()), func(i, id int) {
		w, sq := weights[id*width:][:width], squares[id*width:][:width]
		for j, g := range sums[i*width:][:width] {
			sq[j] += T(g * g) //nolint:unconvert // as in addAs
			w[j] -= rate * g / (T(math.Sqrt(float64(sq[j]))) + epsilon)
		}
	})
	return nil
}
