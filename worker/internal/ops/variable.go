package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/kvstore"
	"github.com/lockstep-sched/lockstep/tensor"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// anonymous is the shared_name by which TensorFlow asks for a variable that
// lives only as long as its handles.
const anonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

// A Variable is one row of a tensor in its context's kvstore, so that a read is
// a pull and an update a push.
type Variable struct {
	Device int

	env   *Env
	key   string
	dtype tensor.DType

	// Guarded by env.variablesMu. The table of names holds a named one for good.
	holders int
	shape   tensor.Shape // nil until it is assigned
	bytes   int64
}

var onlyRow = []int64{0}

// Hold keeps v alive until a matching Drop.
func (v *Variable) Hold() {
	v.env.variablesMu.Lock()
	defer v.env.variablesMu.Unlock()
	v.holders++
}

// Drop undoes Hold.
func (v *Variable) Drop() {
	v.env.variablesMu.Lock()
	defer v.env.variablesMu.Unlock()
	v.holders--
	if v.holders == 0 {
		v.clear()
	}
}

func (v *Variable) clear() {
	if v.shape != nil {
		_ = v.env.store.Delete(v.key) // it is there, since it has a shape
		v.env.Account.Refund(v.bytes)
		v.shape, v.bytes = nil, 0
	}
}

func varHandle(in *invocation) (Value, error) {
	dtype, err := decodeType(in.attrs["dtype"].GetType())
	name, errName := optional[wire.Attr_S](in.node, "shared_name")
	container, errContainer := optional[wire.Attr_S](in.node, "container")
	if err := cmp.Or(err, errName, errContainer); err != nil {
		return Value{}, err
	}
	e := in.env
	e.variablesMu.Lock()
	defer e.variablesMu.Unlock()
	if e.store == nil {
		e.store, e.variables = kvstore.New(), map[string]*Variable{}
	}
	v := &Variable{Device: in.device, env: e, dtype: dtype, holders: 1}
	if string(name.S) == anonymous {
		e.unnamed++
		v.key, in.made = strconv.Itoa(e.unnamed), append(in.made, v)
		return Value{Variable: v}, nil
	}
	v.key = fmt.Sprintf("%d %q %q", in.device, container.S, cmp.Or(string(name.S), in.name))
	if e.variables[v.key] == nil {
		if err := e.Account.Charge(int64(quota.Overhead + len(v.key))); err != nil {
			return Value{}, err
		}
		e.variables[v.key] = v
	}
	v = e.variables[v.key]
	if v.dtype != dtype {
		return Value{}, invalid("the variable %q exists, with type %v", name.S, v.dtype)
	}
	return Value{Variable: v}, nil
}

// onVariable makes a kernel of a method, which gets the second input, if any.
func onVariable(
	method func(*Variable, *invocation, *tensor.Tensor) (*tensor.Tensor, error),
) func(*invocation) (Value, error) {
	return func(in *invocation) (out Value, err error) {
		v := in.in[0].Variable
		if v == nil {
			return out, invalid("input 0 is not a variable")
		}
		var t *tensor.Tensor
		if len(in.in) > 1 {
			if t, err = in.tensor(1, "dtype"); err != nil {
				return out, err
			}
		}
		if a := in.attrs["dtype"]; a != nil && a.GetType() != dtypes[v.dtype] || t != nil && t.DType() != v.dtype {
			return out, invalid("the variable has another type, %v", v.dtype)
		}
		v.env.variablesMu.Lock()
		defer v.env.variablesMu.Unlock()
		out.Tensor, err = method(v, in, t)
		return out, err
	}
}

func errUnassigned() error {
	return status.Error(codes.FailedPrecondition, "the variable has not been assigned, or has been destroyed")
}

// row views a tensor as the one row of another.
func row(t *tensor.Tensor) *tensor.Tensor {
	r, _ := tensor.FromBytes(t.DType(), tensor.Shape{1, int64(t.Len())}, t.Bytes()) // the size is t's
	return r
}

func (v *Variable) read(in *invocation, _ *tensor.Tensor) (*tensor.Tensor, error) {
	if v.shape == nil {
		return nil, errUnassigned()
	}
	t, err := allocate(v.dtype, v.shape, in.account)
	if err != nil {
		return nil, err
	}
	return t, v.env.store.PullInto(v.key, onlyRow, row(t))
}

func (v *Variable) initialized(in *invocation, _ *tensor.Tensor) (*tensor.Tensor, error) {
	return Decode(&wire.Tensor{Dtype: dtypes["bool"], Bools: []bool{v.shape != nil}}, in.account)
}

func (v *Variable) destroy(*invocation, *tensor.Tensor) (*tensor.Tensor, error) {
	v.clear()
	return nil, nil
}

func (v *Variable) assign(in *invocation, t *tensor.Tensor) (*tensor.Tensor, error) {
	if in.attrs["validate_shape"].GetB() && v.shape != nil && !slices.Equal(v.shape, t.Shape()) {
		return nil, invalid("cannot assign %v to a variable of shape %v", t, v.shape)
	}
	size := Value{Tensor: t}.Bytes()
	if err := v.env.Account.Charge(size - v.bytes); err != nil {
		return nil, err
	}
	v.shape, v.bytes = t.Shape(), size
	if err := v.env.store.Add(v.key, row(t).Clone(), nil); err != nil {
		return nil, err
	}
	return nil, v.env.store.SetPushHandler(v.key, kvstore.Accumulate)
}

func (v *Variable) add(_ *invocation, t *tensor.Tensor) (*tensor.Tensor, error) {
	switch {
	case v.shape == nil:
		return nil, errUnassigned()
	case numeric[v.dtype] == nil || !slices.Equal(v.shape, t.Shape()):
		return nil, invalid("cannot update a variable of shape %v by %v", v.shape, t)
	}
	return nil, v.env.store.Push(v.key, onlyRow, row(t))
}

func (v *Variable) subtract(in *invocation, t *tensor.Tensor) (*tensor.Tensor, error) {
	if numeric[v.dtype] == nil {
		return nil, invalid("cannot subtract %v", t)
	}
	minusOne, err := Decode(&wire.Tensor{
		Dtype: dtypes[v.dtype], Floats: []float32{-1}, Doubles: []float64{-1}, Ints: []int32{-1}, Longs: []int64{-1},
	}, in.account)
	if err == nil {
		t, err = in.combine('*', t, minusOne)
	}
	if err != nil {
		return nil, err
	}
	return v.add(in, t)
}
