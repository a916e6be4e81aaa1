package ops

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/internal/text"
	"github.com/lockstep-sched/lockstep/kvstore"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/tensor"
	"github.com/lockstep-sched/lockstep/worker/internal/lanes"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// A Task names a worker's devices.
type Task struct {
	Job         string
	Index, CPUs int
}

// Name returns a device's full name.
func (t Task) Name(device int) string {
	return fmt.Sprintf("/job:%s/replica:0/task:%d/device:CPU:%d", t.Job, t.Index, device)
}

// Device returns the device that a name, which may be partial, stands for. One
// that gives no index stands for the default.
func (t Task) Device(name string, byDefault int) (int, error) {
	device, ok := byDefault, true
	for part := range strings.SplitSeq(name, "/") {
		key, value, _ := strings.Cut(strings.TrimPrefix(part, "device:"), ":")
		open := value == "" || value == "*"
		switch key {
		case "":
		case "job":
			ok = ok && (open || value == t.Job)
		case "replica":
			ok = ok && (open || value == "0")
		case "task":
			ok = ok && (open || value == strconv.Itoa(t.Index))
		case "CPU", "cpu":
			n, err := strconv.Atoi(value)
			if !open {
				device, ok = n, ok && err == nil && 0 <= n && n < t.CPUs
			}
		default:
			ok = false
		}
	}
	if !ok {
		return 0, invalid("unknown device %q: this worker has %s, up to %s",
			name, text.Count(t.CPUs, "device"), t.Name(t.CPUs-1))
	}
	return device, nil
}

// An Env is what the ops of one context share. It is safe for concurrent use.
type Env struct {
	Task
	Account    *quota.Account
	Lanes      *lanes.Set
	Rendezvous *Rendezvous
	// Timeout bounds the wait for a tensor.
	Timeout time.Duration
	// Fetch gets a tensor from the process that has the device named.
	Fetch func(ctx context.Context, device string, req *wire.RecvTensorRequest) (*wire.Tensor, error)
	// ForCommand is as in [schedule.Options].
	ForCommand bool
	// Warn hears why a function's order is not proved.
	Warn func(function string, cause schedule.Finding)

	computing atomic.Int32

	functionsMu sync.Mutex
	functions   map[string]*function
	split       map[string]members // by the function that a client has split

	variablesMu sync.Mutex
	variables   map[string]*Variable
	store       *kvstore.Store
	unnamed     int
}

// Busy reports whether a kernel is computing, as opposed to waiting for a peer.
func (e *Env) Busy() bool { return e.computing.Load() > 0 }

// EndStep frees what is kept for the parts of a split function's call.
func (e *Env) EndStep(step int64) {
	e.Rendezvous.EndStep(step, status.Errorf(codes.Aborted, "step %d has been cleaned up", step))
	e.Lanes.EndStep(step)
}

// A Call is an op or a function, checked and ready to run once.
type Call struct {
	Device, Outputs int
	// Parked is closed when the call starts to wait for another. It is nil if
	// the call never does.
	Parked chan struct{}
	// Stateful lists the devices on which it uses a lane or a variable.
	Stateful []int

	parking sync.Once
	env     *Env
	step    int64
	part    bool // of a function that the client has split
	account *quota.Account
	op      *node
	program *program
	made    []*Variable // which it holds until it ends; guarded by variablesMu
}

// Prepare looks up an operation. Unless that is a component function, it sends
// and receives in the given step. Its temporary tensors are charged to account.
func (e *Env) Prepare(op *wire.Operation, step int64, account *quota.Account) (c *Call, err error) {
	c = &Call{env: e, step: step, account: account}
	if op.GetIsComponent() {
		c.step, c.part = op.Step, true
	}
	if c.Device, err = e.Device(op.GetDevice(), 0); err != nil {
		return nil, err
	}
	if k := kernels[op.GetName()]; k != nil && !op.IsFunction {
		c.op = &node{name: op.Name, op: op.Name, kernel: k, attrs: op.Attrs, place: place{device: c.Device}}
		if k.waits {
			c.Parked = make(chan struct{})
		}
		if k.stateful {
			c.Stateful = []int{c.Device}
		}
		if !k.void {
			c.Outputs = 1
		}
		return c, nil
	}
	if c.program, err = e.instantiate(op.GetName(), c.Device); err != nil {
		return nil, err
	}
	if p := c.program; len(op.Inputs) != p.args {
		return nil, invalid("%s takes %s, not %d", text.Name(op.Name), text.Count(p.args, "input"), len(op.Inputs))
	}
	c.Outputs, c.Stateful = len(c.program.results), c.program.stateful
	if c.program.waits {
		c.Parked = make(chan struct{})
	}
	return c, nil
}

func (c *Call) park() { c.parking.Do(func() { close(c.Parked) }) }

// Run runs the call. Its outputs that are variables stay alive until End.
func (c *Call) Run(ctx context.Context, inputs []Value) ([]Value, error) {
	if c.program != nil {
		return c.execute(ctx, inputs)
	}
	v, err := c.invoke(ctx, c.op, inputs)
	return []Value{v}[:c.Outputs], err
}

// Skip stands in for Run when a call fails before it starts. A function misses
// its collectives just as if it had failed at its first node.
func (c *Call) Skip(cause error) {
	if c.program != nil {
		c.abandon(make([]Value, len(c.program.nodes)), cause)
	}
}

// End lets go of the variables that the call made.
func (c *Call) End() {
	for _, v := range c.made {
		v.Drop()
	}
}

// An invocation is one run of a kernel.
type invocation struct {
	*Call
	*node
	ctx context.Context
	in  []Value
}

func (c *Call) invoke(ctx context.Context, n *node, in []Value) (v Value, err error) {
	defer func() {
		if p := recover(); p != nil {
			err = status.Errorf(codes.Internal, "the kernel panicked: %v", p)
		}
		if err != nil {
			err = wire.At(n.String(), err)
		}
	}()
	k := n.kernel
	if len(in) < k.inputs || len(in) > k.inputs && !k.variadic {
		return v, invalid("it takes %s, not %d", text.Count(k.inputs, "input"), len(in))
	}
	if k == forward {
		return in[0], nil
	}
	for i := range in {
		if in[i], err = in[i].on(n.device); err != nil {
			return v, err
		}
	}
	if !k.waits {
		c.env.computing.Add(1)
		defer c.env.computing.Add(-1)
	}
	v, err = k.run(&invocation{c, n, ctx, in})
	v.Device = n.device
	return v, err
}

// tensor returns an input that must be a tensor, and of the type that an
// attribute gives, if the op has that attribute.
func (in *invocation) tensor(i int, attr string) (*tensor.Tensor, error) {
	t := in.in[i].Tensor
	if t == nil {
		return nil, invalid("input %d is not a tensor", i)
	}
	if a := in.attrs[attr]; a != nil && a.GetType() != dtypes[t.DType()] {
		return nil, invalid("input %d is %v, which is not what attribute %s says", i, t, attr)
	}
	return t, nil
}

// attr returns an attribute that must be there, and hold a T.
func attr[T any](n *node, name string) (*T, error) {
	if v, ok := any(n.attrs[name].GetValue()).(*T); ok {
		return v, nil
	}
	return new(T), invalid("attribute %q is missing, or of the wrong type", name)
}

// optional is attr for one whose default is T's zero, which clients leave out.
func optional[T any](n *node, name string) (*T, error) {
	if n.attrs[name] == nil {
		return new(T), nil
	}
	return attr[T](n, name)
}
