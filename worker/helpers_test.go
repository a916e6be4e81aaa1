package worker

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/tensor"
	"github.com/lockstep-sched/lockstep/worker/internal/ops"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// A rig calls a service directly, as the client of context 1.
type rig struct {
	*service
	t testing.TB
}

func newRig(t testing.TB, opts Options) *rig {
	if opts.CPUs == 0 {
		opts.CPUs = 2
	}
	if opts.Backend == "" {
		opts.Backend = "host"
	}
	must(t, opts.complete())
	s, err := newService(opts)
	must(t, err)
	t.Cleanup(func() {
		s.stop()
		if s.memory.Used() != 0 {
			t.Errorf("%d bytes are still charged", s.memory.Used())
		}
	})
	r := &rig{s, t}
	must(t, r.connect(1, 0))
	return r
}

// withClock runs a test in which time passes only when every goroutine waits.
func withClock(t *testing.T, opts Options, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, opts)) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t testing.TB, err error, code codes.Code, words ...string) {
	t.Helper()
	lacks := func(word string) bool { return !strings.Contains(err.Error(), word) }
	if status.Code(err) != code || slices.ContainsFunc(words, lacks) {
		t.Fatalf("got %v, want %v with %q", err, code, words)
	}
}

func second[T any](_ T, err error) error { return err }

func (r *rig) connect(id uint64, keepAlive int64) error {
	return second(r.CreateContext(r.t.Context(), &wire.CreateContextRequest{Context: id, KeepAliveSecs: keepAlive}))
}

func (r *rig) alive(id uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sessions[id] != nil
}

type outcome struct {
	values [][]float32 // that came inline
	err    error
}

func decode(err error, results ...*wire.Result) outcome {
	o := outcome{err: err}
	for _, result := range results {
		for _, m := range result.GetTensors() {
			t, _ := ops.Decode(m, quota.New(1<<30))
			values, _ := tensor.View[float32](t)
			o.values = append(o.values, values)
		}
	}
	return o
}

func (o outcome) is(t testing.TB, want string) {
	t.Helper()
	if got := fmt.Sprint(o.values); o.err != nil || got != want {
		t.Fatalf("got %s and %v, want %s", got, o.err, want)
	}
}

func (r *rig) do(items ...*wire.Item) outcome {
	response, err := r.Enqueue(r.t.Context(), &wire.EnqueueRequest{Context: 1, Items: items})
	return decode(err, response.GetResults()...)
}

// later starts a call, and returns once that has gone as far as it can.
func later(call func() outcome) func() outcome {
	done := make(chan outcome, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return func() outcome { return <-done }
}

func (r *rig) begin(items ...*wire.Item) func() outcome {
	return later(func() outcome { return r.do(items...) })
}

func (r *rig) component(ctx context.Context, name string, device int, inputs ...any) func() outcome {
	return r.part(ctx, 99, name, device, inputs...)
}

func (r *rig) part(ctx context.Context, step int64, name string, device int, inputs ...any) func() outcome {
	o := op(inline, name, device, nil, inputs...).GetOperation()
	o.IsFunction, o.IsComponent, o.Step = true, true, step
	return later(func() outcome {
		result, err := r.RunComponentFunction(ctx, &wire.RunComponentFunctionRequest{Context: 1, Operation: o})
		return decode(err, result)
	})
}

// A pipe is a stream without a network.
type pipe struct {
	ctx       context.Context
	requests  chan *wire.EnqueueRequest
	responses chan outcome // and last the stream's error
}

func (r *rig) stream() *pipe {
	p := &pipe{r.t.Context(), make(chan *wire.EnqueueRequest, 16), make(chan outcome, 16)}
	go func() { p.responses <- outcome{err: r.StreamingEnqueue(p)} }()
	return p
}

func (p *pipe) put(items ...*wire.Item) { p.requests <- &wire.EnqueueRequest{Context: 1, Items: items} }

func (p *pipe) Context() context.Context { return p.ctx }

func (p *pipe) Recv() (*wire.EnqueueRequest, error) {
	select {
	case req := <-p.requests:
		return req, nil
	case <-p.ctx.Done():
		return nil, io.EOF
	}
}

func (p *pipe) Send(response *wire.EnqueueResponse) error {
	p.responses <- decode(nil, response.Results...)
	return nil
}

func shape(sizes ...int64) *wire.Shape {
	s := new(wire.Shape)
	for _, size := range sizes {
		s.Dims = append(s.Dims, &wire.Shape_Dim{Size: size})
	}
	return s
}

func vector(values ...float32) *wire.Tensor {
	return &wire.Tensor{Dtype: 1, Shape: shape(int64(len(values))), Floats: values}
}

func zeros(sizes ...int64) *wire.Tensor { return &wire.Tensor{Dtype: 1, Shape: shape(sizes...)} }

func cpu(device int) string {
	if device < 0 {
		return ""
	}
	return fmt.Sprint("/job:worker/replica:0/task:0/device:CPU:", device)
}

type attrs map[string]any

func (a attrs) encode() map[string]*wire.Attr {
	m := map[string]*wire.Attr{}
	for name, v := range a {
		m[name] = new(wire.Attr)
		switch v := v.(type) {
		case string:
			m[name].Value = &wire.Attr_S{S: []byte(v)}
		case int:
			m[name].Value = &wire.Attr_I{I: int64(v)}
		case int32:
			m[name].Value = &wire.Attr_Type{Type: v}
		case *wire.Tensor:
			m[name].Value = &wire.Attr_Tensor{Tensor: v}
		case *wire.Attr_Callee:
			m[name].Value = &wire.Attr_Func{Func: v}
		}
	}
	return m
}

const float = int32(1)

// op takes each input as a tensor, or as the ID of the op that made it.
func op(id int64, name string, device int, a attrs, inputs ...any) *wire.Item {
	o := &wire.Operation{Id: id, Name: name, Device: cpu(device), Attrs: a.encode()}
	for _, input := range inputs {
		if t, ok := input.(*wire.Tensor); ok {
			o.Inputs = append(o.Inputs, literal(t))
		} else {
			o.Inputs = append(o.Inputs, &wire.Operation_Input{
				Item: &wire.Operation_Input_Handle{Handle: &wire.Handle{Op: int64(input.(int))}},
			})
		}
	}
	return &wire.Item{Item: &wire.Item_Operation{Operation: o}}
}

func fetch(id int) *wire.Item { return op(inline, "Identity", 0, nil, id) }

func put(id int64, t *wire.Tensor) *wire.Item {
	return &wire.Item{Item: &wire.Item_SendTensor{SendTensor: &wire.SendTensor{Op: id, Tensors: []*wire.Tensor{t}}}}
}

func decref(id int64) *wire.Item {
	return &wire.Item{Item: &wire.Item_Decref{Decref: &wire.Handle{Op: id}}}
}

func sum(group, key int) attrs {
	return attrs{
		"T": float, "group_size": 2, "group_key": group, "instance_key": key, "merge_op": "Add", "final_op": "Id",
	}
}

func reduce(device, group, key int, values ...float32) *wire.Item {
	return op(inline, "CollectiveReduce", device, sum(group, key), vector(values...))
}

func transfer(from string) attrs {
	return attrs{"send_device": from, "send_device_incarnation": 10, "recv_device": cpu(1), "tensor_name": "t"}
}

func node(name, op string, device int, a attrs, inputs ...string) *wire.Node {
	return &wire.Node{Name: name, Op: op, Device: cpu(device), Attrs: a.encode(), Inputs: inputs}
}

// define registers a function of x and y that returns the outputs listed.
func define(name, results string, nodes ...*wire.Node) *wire.Item {
	f := &wire.Function{
		Signature: &wire.Signature{Name: name, Args: []*wire.Signature_Arg{{Name: "x"}, {Name: "y"}}},
		Nodes:     nodes, Returns: map[string]string{},
	}
	for i, result := range strings.Fields(results) {
		f.Signature.Results = append(f.Signature.Results, &wire.Signature_Arg{Name: fmt.Sprint("r", i)})
		f.Returns[fmt.Sprint("r", i)] = result
	}
	return &wire.Item{Item: &wire.Item_RegisterFunction{RegisterFunction: &wire.RegisterFunction{Function: f}}}
}
