package ops

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/graph"
	simd "github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/tensor"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// A kernel computes at most one value.
type kernel struct {
	run      func(*invocation) (Value, error)
	inputs   int
	variadic bool // it takes at least that many inputs
	void     bool // it has no output
	waits    bool // for another op
	stateful bool // it uses its device's lane, or a variable
	form     *collective
}

// The kernels that stand in for the edges of a call. Unlike Identity, forward
// leaves a value on its device, and a pack whole.
var (
	forward = &kernel{inputs: 1}
	noOp    = &kernel{void: true, run: func(*invocation) (Value, error) { return Value{}, nil }}
)

var kernels = func() map[string]*kernel {
	table := map[string]*kernel{}
	for names, k := range map[string]*kernel{
		"NoOp":                              noOp,
		"Const":                             {run: constant},
		"Identity StopGradient _EagerConst": {run: identity, inputs: 1},
		"Fill":                              {run: fillShape, inputs: 2},
		"Add AddV2":                         {run: arithmetic('+'), inputs: 2},
		"AddN":                              {run: arithmetic('+'), inputs: 1, variadic: true},
		"Sub":                               {run: arithmetic('-'), inputs: 2},
		"Mul":                               {run: arithmetic('*'), inputs: 2},
		"Square":                            {run: square, inputs: 1},
		"RealDiv":                           {run: arithmetic('/'), inputs: 2},
		"MatMul _MklMatMul":                 {run: matMul, inputs: 2},

		"_Send _HostSend": {run: send, inputs: 1, void: true},
		"_Recv _HostRecv": {run: receive, waits: true},

		"VarHandleOp":         {run: varHandle, stateful: true},
		"ReadVariableOp":      {run: onVariable((*Variable).read), inputs: 1, stateful: true},
		"VarIsInitializedOp":  {run: onVariable((*Variable).initialized), inputs: 1, stateful: true},
		"DestroyResourceOp":   {run: onVariable((*Variable).destroy), inputs: 1, stateful: true, void: true},
		"AssignVariableOp":    {run: onVariable((*Variable).assign), inputs: 2, stateful: true, void: true},
		"AssignAddVariableOp": {run: onVariable((*Variable).add), inputs: 2, stateful: true, void: true},
		"AssignSubVariableOp": {run: onVariable((*Variable).subtract), inputs: 2, stateful: true, void: true},

		"CollectiveReduce":      collective{kind: graph.AllReduce}.kernel(),
		"CollectiveReduceV2":    collective{kind: graph.AllReduce, v2: true}.kernel(),
		"CollectiveGather":      collective{kind: graph.AllGather}.kernel(),
		"CollectiveGatherV2":    collective{kind: graph.AllGather, v2: true}.kernel(),
		"CollectiveBcastSend":   collective{kind: graph.Broadcast}.kernel(),
		"CollectiveBcastSendV2": collective{kind: graph.Broadcast, v2: true}.kernel(),
		"CollectiveBcastRecv":   collective{kind: graph.Broadcast, receives: true}.kernel(),
		"CollectiveBcastRecvV2": collective{kind: graph.Broadcast, receives: true, v2: true}.kernel(),
	} {
		for _, name := range strings.Fields(names) {
			table[name] = k
		}
	}
	return table
}()

// Names lists the ops that the worker runs, other than calls.
func Names() []string { return slices.Sorted(maps.Keys(kernels)) }

func unknownOp(name string) error {
	return status.Errorf(codes.NotFound, "%q is neither an op that this worker runs nor a registered function", name)
}

func constant(in *invocation) (Value, error) {
	a, err := attr[wire.Attr_Tensor](in.node, "value")
	if err != nil {
		return Value{}, err
	}
	t, err := Decode(a.Tensor, in.account)
	return Value{Tensor: t}, err
}

func identity(in *invocation) (Value, error) { return in.in[0], nil }

func fillShape(in *invocation) (Value, error) {
	shape, badShape := integers(in.in[0].Tensor)
	x, err := in.tensor(1, "T")
	if err := cmp.Or(badShape, err); err != nil {
		return Value{}, err
	}
	if x.Len() != 1 {
		return Value{}, invalid("the value is %v, not a scalar", x)
	}
	t, err := allocate(x.DType(), shape, in.account)
	if err != nil {
		return Value{}, err
	}
	data := t.Bytes()
	for n := copy(data, x.Bytes()); n < len(data); {
		n += copy(data[n:], data[:n])
	}
	return Value{Tensor: t}, nil
}

// operands returns all the inputs, which must be numbers of one type.
func (in *invocation) operands() ([]*tensor.Tensor, error) {
	list := make([]*tensor.Tensor, len(in.in))
	for i := range list {
		t, err := in.tensor(i, "T")
		if err != nil {
			return nil, err
		}
		list[i] = t
		if t.DType() != list[0].DType() || numeric[t.DType()] == nil {
			return nil, invalid("it needs numbers of one type, not %v and %v", list[0], t)
		}
	}
	return list, nil
}

func arithmetic(op byte) func(*invocation) (Value, error) {
	return func(in *invocation) (Value, error) {
		list, err := in.operands()
		if err != nil {
			return Value{}, err
		}
		result := list[0]
		if dtype := result.DType(); op == '/' && dtype != tensor.Float32 && dtype != tensor.Float64 {
			return Value{}, invalid("it divides floats, not %v", dtype)
		}
		for _, t := range list[1:] {
			if result, err = in.combine(op, result, t); err != nil {
				return Value{}, err
			}
		}
		return Value{Tensor: result}, nil
	}
}

// square is what a client's optimizer makes of x * x.
func square(in *invocation) (Value, error) {
	in.in = append(in.in, in.in[0])
	return arithmetic('*')(in)
}

func (in *invocation) combine(op byte, a, b *tensor.Tensor) (*tensor.Tensor, error) {
	shape, ok := broadcast(a.Shape(), b.Shape())
	if !ok {
		return nil, invalid("incompatible shapes: %v and %v", a.Shape(), b.Shape())
	}
	out, err := allocate(a.DType(), shape, in.account)
	if err != nil {
		return nil, err
	}
	if r, ok := vectorized[op]; ok && a.Len() == out.Len() && b.Len() == out.Len() {
		simd.For(a.DType(), r).Combine(out.Bytes(), out.Bytes(), a.Bytes(), b.Bytes())
	} else {
		numeric[a.DType()].combine(op, out, a, b)
	}
	return out, nil
}

// vectorized lists the arithmetic that the backends' reductions already do.
var vectorized = map[byte]tensor.Reduction{'+': tensor.Sum, '*': tensor.Prod}

func matMul(in *invocation) (Value, error) {
	list, err := in.operands()
	flipA, errA := optional[wire.Attr_B](in.node, "transpose_a")
	flipB, errB := optional[wire.Attr_B](in.node, "transpose_b")
	if err := cmp.Or(err, errA, errB); err != nil {
		return Value{}, err
	}
	if len(list[0].Shape()) != 2 || len(list[1].Shape()) != 2 {
		return Value{}, invalid("it multiplies matrices, not %v and %v", list[0], list[1])
	}
	math := numeric[list[0].DType()]
	for i, flip := range []bool{flipA.B, flipB.B} {
		t := list[i]
		if flip {
			if list[i], err = allocate(t.DType(), tensor.Shape{t.Shape()[1], t.Shape()[0]}, in.account); err != nil {
				return Value{}, err
			}
			math.transpose(list[i], t)
		}
	}
	a, b := list[0].Shape(), list[1].Shape()
	if a[1] != b[0] {
		return Value{}, invalid("matrix sizes are incompatible: %v times %v", a, b)
	}
	out, err := allocate(list[0].DType(), tensor.Shape{a[0], b[1]}, in.account)
	if err != nil {
		return Value{}, err
	}
	return Value{Tensor: out}, math.multiply(in.ctx, out, list[0], list[1])
}
