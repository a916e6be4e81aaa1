package worker

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/worker/internal/ops"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// inline, as an op's ID, asks for its outputs in the answer.
const inline = -1

// A task is an item that reads or makes handles.
//
// A client has one stream for all its devices, so a collective that held the
// stream would keep its own peers from arriving. A task that must wait therefore
// moves to a goroutine. Those behind it go on, unless they read its outputs or, like it,
// use the lane or the variables of one of its devices.
type task struct {
	operands []*wire.Operation_Input
	devices  []int // of the operands that are tensors
	op       int64
	numbers  []int32 // of the outputs
	stateful []int
	parked   <-chan struct{} // as in ops.Call
	run      func(ctx context.Context, inputs []ops.Value) ([]ops.Value, error)
	skip     func(error)    // if not nil, hears why run is not called
	end      func()         // if not nil, follows the keeping of the outputs
	scratch  *quota.Account // holds the operands that are tensors, and what run allocates
	shapes   bool           // whether the answer gives the outputs' shapes
	places   bool           // and their devices, which a client rejects where it knows them

	after           []*task
	inputs, outputs []*handle
	ids             []handleID

	done   chan struct{}
	result *wire.Result
	err    error
}

func upTo(n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}

// operation makes the task of an op or a function.
func (c *session) operation(op *wire.Operation, account *quota.Account) (*task, error) {
	scratch := account.Open()
	call, err := c.env.Prepare(op, int64(c.id), scratch)
	if err != nil {
		return nil, err
	}
	return &task{
		operands: op.Inputs, devices: slices.Repeat([]int{call.Device}, len(op.Inputs)),
		op: op.Id, numbers: upTo(call.Outputs), stateful: call.Stateful, parked: call.Parked,
		run: call.Run, skip: call.Skip, end: call.End, scratch: scratch,
		shapes: true, places: op.IsFunction && !op.IsComponent && op.Id != inline,
	}, nil
}

func literal(t *wire.Tensor) *wire.Operation_Input {
	return &wire.Operation_Input{Item: &wire.Operation_Input_Tensor{Tensor: t}}
}

func (c *session) sendTensor(m *wire.SendTensor, account *quota.Account) (*task, error) {
	device, err := c.env.Device(m.Device, 0)
	t := &task{op: m.Op, numbers: upTo(len(m.Tensors)), scratch: account.Open()}
	for _, tensor := range m.Tensors {
		t.operands, t.devices = append(t.operands, literal(tensor)), append(t.devices, device)
	}
	t.run = func(_ context.Context, in []ops.Value) ([]ops.Value, error) { return in, nil }
	return t, err
}

// sendPacked ignores the pack's own device, which is a name for those of its parts.
func (c *session) sendPacked(m *wire.SendPacked, account *quota.Account) (*task, error) {
	if len(m.Parts) == 0 {
		return nil, status.Error(codes.InvalidArgument, "a packed handle needs at least one part")
	}
	t := &task{op: m.Op, numbers: upTo(1), scratch: account.Open()}
	for _, part := range m.Parts {
		operand, device := &wire.Operation_Input{Item: &wire.Operation_Input_Handle{Handle: part.GetRemote()}}, 0
		if local := part.GetLocal(); local != nil {
			operand = literal(local.Tensor)
			device, _ = c.env.Device(local.Device, 0) // one from the client's own device goes to the first
		}
		t.operands, t.devices = append(t.operands, operand), append(t.devices, device)
	}
	t.run = func(_ context.Context, in []ops.Value) ([]ops.Value, error) {
		if slices.ContainsFunc(in, func(v ops.Value) bool { return v.Parts != nil }) {
			return nil, status.Error(codes.InvalidArgument, "a packed handle cannot be part of another")
		}
		return []ops.Value{{Device: in[0].Device, Parts: in}}, nil
	}
	return t, nil
}

// admit gives a task its place among the others. It must then be performed.
func (c *session) admit(t *task, ordered bool) {
	t.done = make(chan struct{})
	t.inputs = make([]*handle, 0, len(t.operands))
	for i, operand := range t.operands {
		h := &handle{holders: 1}
		if m := operand.GetTensor(); m != nil && t.err == nil {
			h.value.Device = t.devices[i]
			h.value.Tensor, t.err = ops.Decode(m, t.scratch)
		}
		t.inputs = append(t.inputs, h)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	stateful := slices.Clip(t.stateful)
	for i, operand := range t.operands {
		if operand.GetTensor() != nil || t.err != nil {
			continue
		}
		h, err := c.hold(operand.GetHandle())
		t.err = err
		if err != nil {
			break
		}
		t.inputs[i] = h
		if h.task != nil {
			t.after = append(t.after, h.task)
		}
		if len(t.stateful) > 0 {
			stateful = h.appendDevices(stateful, operand.GetHandle().Dtype == int32(pb.Resource))
		}
	}
	if t.err == nil && t.op != inline {
		t.err = c.reserve(t)
	}
	if t.err != nil {
		t.after = nil
		return
	}
	c.unfinished[t] = true
	t.stateful = nil
	if ordered {
		t.stateful = stateful
	}
	for _, device := range t.stateful {
		if tail := c.tails[device]; tail != nil && tail != t {
			t.after = append(t.after, tail)
		}
		c.tails[device] = t
	}
}

// appendDevices adds the devices whose variables a handle may lead to.
func (h *handle) appendDevices(devices []int, resource bool) []int {
	if h.task != nil && resource {
		devices = append(devices, h.task.stateful...)
	}
	for _, v := range append([]ops.Value{h.value}, h.value.Parts...) {
		if v.Variable != nil {
			devices = append(devices, v.Variable.Device)
		}
	}
	return devices
}

// perform runs a task that has been admitted, once those before it have ended.
func (c *session) perform(ctx context.Context, t *task) {
	values, err := t.compute(ctx)
	result := new(wire.Result)
	for _, v := range values {
		if t.op == inline && err == nil {
			var m *wire.Tensor
			m, err = v.Encode()
			result.Tensors = append(result.Tensors, m)
		} else if t.shapes {
			result.Shapes = append(result.Shapes, v.Shape())
		}
		if t.places {
			result.Devices = append(result.Devices, c.env.Name(v.Device))
		}
	}
	if t.op != inline {
		t.scratch.Close() // outputs sent inline stay charged until the request is answered
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil && t.op != inline {
		err = c.fill(t, values)
	}
	for i, id := range t.ids {
		if err != nil && c.handles[id] == t.outputs[i] {
			c.forget(id)
		}
	}
	if t.end != nil {
		t.end()
	}
	c.drop(t.inputs...)
	c.drop(t.outputs...)
	for _, device := range t.stateful {
		if c.tails[device] == t {
			delete(c.tails, device)
		}
	}
	delete(c.unfinished, t)
	t.result, t.err = result, err
	// Other tasks may keep t, and must not keep what it held.
	t.operands, t.run, t.skip, t.end, t.after, t.inputs, t.outputs = nil, nil, nil, nil, nil, nil, nil
	close(t.done)
}

func (t *task) compute(ctx context.Context) ([]ops.Value, error) {
	if err := cmp.Or(t.err, await(ctx, t.after...)); err != nil {
		if t.skip != nil {
			t.skip(err)
		}
		return nil, err
	}
	inputs := make([]ops.Value, len(t.inputs))
	for i, h := range t.inputs {
		inputs[i] = h.value // its task has ended, so it no longer changes
	}
	return t.run(ctx, inputs)
}

// await waits for tasks, and returns the first error.
func await(ctx context.Context, tasks ...*task) error {
	for _, t := range tasks {
		select {
		case <-t.done:
			if t.err != nil {
				return t.err
			}
		case <-ctx.Done():
			return wire.Cause(ctx)
		}
	}
	return wire.Cause(ctx)
}
