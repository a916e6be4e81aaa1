package ops

import (
	"cmp"
	"math"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
	"github.com/lockstep-sched/lockstep/worker/internal/lanes"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// A collective is the form of one of TensorFlow's Collective ops.
type collective struct {
	kind     graph.Kind
	receives bool // a broadcast, and so has no input
	v2       bool // its numbers are inputs, not attributes
}

// The numbers that identify an instance, in the order that V2 ops take them.
const (
	groupSize = iota
	groupKey
	instanceKey
)

var numberNames = [...]string{"group_size", "group_key", "instance_key"}

func (c collective) kernel() *kernel {
	k := &kernel{run: c.run, inputs: 1, variadic: c.v2, waits: true, stateful: true, form: &c}
	if c.v2 {
		k.inputs = 4 // and any ordering tokens, which mean nothing at run time
	} else if c.receives {
		k.inputs = 0
	}
	return k
}

// number returns one of an op's numbers, given a way to see its inputs.
func (c collective) number(n *node, which int, input func(i int) *tensor.Tensor) (int64, error) {
	if !c.v2 {
		a, err := attr[wire.Attr_I](n, numberNames[which])
		return a.I, err
	}
	i := which + 1
	if c.receives {
		i = which
	}
	list, _ := integers(input(i))
	if len(list) != 1 {
		return 0, invalid("%s is not one integer", numberNames[which])
	}
	return list[0], nil
}

func (c collective) run(in *invocation) (Value, error) {
	input := func(i int) *tensor.Tensor { return in.in[i].Tensor }
	op := &lanes.Op{Name: in.name, Rank: in.device, Kind: c.kind, Root: c.kind == graph.Broadcast && !c.receives}
	var errs [6]error
	op.Size, errs[0] = c.number(in.node, groupSize, input)
	op.Group, errs[1] = c.number(in.node, groupKey, input)
	op.Key, errs[2] = c.number(in.node, instanceKey, input)
	op.Input, errs[3] = c.input(in)
	op.Reduce, errs[4] = c.reduction(in.node)
	op.Timeout, errs[5] = timeout(in.node)
	if err := cmp.Or(cmp.Or(errs[:]...), lanes.CheckSize(op.Size, in.env.CPUs)); err != nil {
		return Value{}, err
	}
	if c.kind == graph.AllReduce && numeric[op.Input.DType()] == nil {
		return Value{}, invalid("it cannot reduce %v", op.Input)
	}
	if shape := op.Input.Shape(); c.kind == graph.AllGather && len(shape) > 0 && shape[0] > math.MaxInt64/op.Size {
		return Value{}, invalid("%v has too many rows to gather", op.Input)
	}
	if in.part {
		op.Step, op.Own = in.step, in.env.partsHold(in.program, op.Group, op.Size)
	}
	if in.closed {
		op.Call = in.Call
	} else if op.Size > 1 {
		in.park()
	}
	t, err := in.env.Lanes.Run(in.ctx, op)
	if err != nil {
		return Value{}, err
	}
	return Value{Tensor: t}, in.account.Charge(int64(len(t.Bytes())))
}

func (c collective) input(in *invocation) (*tensor.Tensor, error) {
	if !c.receives {
		return in.tensor(0, "T")
	}
	dtype, err := decodeType(in.attrs["T"].GetType())
	if err != nil {
		return nil, err
	}
	var shape tensor.Shape
	if c.v2 {
		shape, err = integers(in.in[3].Tensor)
	} else {
		var a *wire.Attr_Shape
		a, err = attr[wire.Attr_Shape](in.node, "shape")
		shape = decodeShape(a.Shape)
	}
	if err != nil {
		return nil, err
	}
	return allocate(dtype, shape, in.account)
}

var reductions = map[[2]string]tensor.Reduction{
	{"Add", "Id"}: tensor.Sum, {"Add", "Div"}: tensor.Avg, {"Mul", "Id"}: tensor.Prod, {"Min", "Id"}: tensor.Min,
	{"Max", "Id"}: tensor.Max,
}

func (c collective) reduction(n *node) (tensor.Reduction, error) {
	if c.kind != graph.AllReduce {
		return "", nil
	}
	merge, final := string(n.attrs["merge_op"].GetS()), string(n.attrs["final_op"].GetS())
	if r, ok := reductions[[2]string{merge, final}]; ok {
		return r, nil
	}
	code := codes.InvalidArgument
	if _, ok := reductions[[2]string{merge, "Id"}]; ok && final == "Div" {
		code = codes.Unimplemented
	}
	return "", status.Errorf(code,
		"it has merge_op %q and final_op %q; the worker runs Add, Mul, Min or Max with Id, and Add with Div",
		merge, final)
}

func timeout(n *node) (time.Duration, error) {
	a, err := optional[wire.Attr_F](n, "timeout_seconds")
	if a.F > 0 {
		return time.Duration(min(float64(a.F), 1e9) * float64(time.Second)), nil
	}
	return 0, err
}

// findGroups marks the collectives whose peers are all in the program.
func (p *program) findGroups(e *Env) error {
	scratch := e.Account.Open()
	defer scratch.Close()
	held, sizes := members{}, map[*node]int64{}
	for _, n := range p.collectives {
		constants := func(i int) *tensor.Tensor {
			source := p.source(n, i)
			if source < 0 || p.nodes[source].op != "Const" {
				return nil
			}
			t, _ := Decode(p.nodes[source].attrs["value"].GetTensor(), scratch) // or the run will say why not
			return t
		}
		if size, err := n.kernel.form.number(n, groupSize, constants); err == nil {
			if err := lanes.CheckSize(size, e.CPUs); err != nil {
				return wire.At(n.String(), err)
			}
			sizes[n] = size
		}
		if key, err := n.kernel.form.number(n, instanceKey, constants); err == nil {
			n.instance = &key
		}
		if key, err := n.kernel.form.number(n, groupKey, constants); err == nil {
			n.group = &key
		}
	}
	held.add(p)
	for _, n := range p.collectives {
		n.closed = n.group != nil && int64(len(held[*n.group])) == sizes[n]
	}
	return nil
}

// source returns the node that computes an input, past any identities, or -1.
func (p *program) source(n *node, input int) int {
	for range p.nodes { // in case they form a cycle
		if input >= len(n.inputs) {
			break
		}
		id := n.inputs[input]
		n, input = p.nodes[id], 0
		if n.op != "Identity" {
			return id
		}
	}
	return -1
}
