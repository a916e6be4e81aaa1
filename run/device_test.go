package run_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/tensor"
)

// upload puts a tensor in memory that no job owns, and wraps its pointer as a framework would.
func upload(t *testing.T, gpu int, x *tensor.Tensor) *run.DeviceTensor {
	device := must(nccl.OpenDevice(gpu))
	memory := must(device.Alloc(len(x.Bytes())))
	if err := memory.Write(x.Bytes()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := errors.Join(memory.Free(), device.Close()); err != nil {
			t.Errorf("the caller's memory did not outlast the job: %v", err)
		}
	})
	borrowed := must(device.WrapBuffer(memory.Pointer(), memory.Len()))
	return &run.DeviceTensor{DType: x.DType(), Shape: x.Shape(), Buffer: borrowed}
}

func copyOnDevice(_ context.Context, c *run.DeviceCall) error {
	if err := c.Alloc(c.Inputs[0].DType, c.Inputs[0].Shape); err != nil {
		return err
	}
	return c.Stream.Copy(c.Output.Buffer, c.Inputs[0].Buffer)
}

// The nodes of copyAndSum.
const (
	nodeIn graph.NodeID = iota
	nodeBefore
	nodeSum
	nodeAfter
)

func copyAndSum(before, after string) *graph.Graph {
	return parse(`{"lockstep":1,"groups":{"world":[0,1]},"nodes":[{"name":"in","op":"In"},
		{"name":"before","op":"` + before + `","inputs":["in"]},` + sum("sum", `,"inputs":["before"]`) + `,
		{"name":"after","op":"` + after + `","inputs":["sum"]}]}`)
}

func copying() run.Options {
	return run.Options{Backend: "auto", DeviceKernels: map[string]run.DeviceKernel{"Copy": copyOnDevice}}
}

func TestTensorsStayOnTheDevice(t *testing.T) {
	standin.Use(t, 2)
	t.Setenv("LOCKSTEP_STANDIN_COPY_US", "5000") // an op that did not wait for a kernel would overtake it
	first := []*run.DeviceTensor{upload(t, 0, floats(1, 2)), upload(t, 1, floats(10, 20))}
	j := prepare(t, copyAndSum("Copy", "Copy"), copying())
	t.Setenv("LOCKSTEP_STANDIN_NO_HOST_COPIES", "1")
	err := errors.Join(j.FeedDevice(0, nodeIn, first[0]), j.FeedDevice(1, nodeIn, first[1]), j.Step(t.Context()))
	for _, from := range []graph.NodeID{nodeAfter, nodeSum, nodeIn} {
		err = errors.Join(err, j.FeedDevice(0, nodeIn, j.DeviceValue(0, from)),
			j.FeedDevice(1, nodeIn, j.DeviceValue(1, from)), j.Step(t.Context()))
	}
	if _, stream := j.Device(0); !must(stream.Done()) {
		t.Error("the step left work on the stream")
	}
	t.Setenv("LOCKSTEP_STANDIN_NO_HOST_COPIES", "")
	if got := show(j.Value(1, nodeIn)) + show(j.Value(1, nodeAfter)); err != nil || got != "[22 44][44 88]" {
		t.Errorf("got %s, %v", got, err)
	}
}

// Node 1 is fed what node 0 was fed a step earlier, after node 0 has been fed anew.
func TestFeedingBackKeepsEarlierValues(t *testing.T) {
	standin.Use(t, 1)
	j := prepare(t, parse(`{"lockstep":1,"groups":{"world":[0]},"nodes":[{"name":"now","op":"In"},
		{"name":"earlier","op":"In"},{"name":"x","op":"In"},`+sum("sum", `,"inputs":["x"]`)+`]}`),
		run.Options{Backend: "nccl", OnDevice: true})
	for _, x := range []float32{0, 1, 2} {
		err := errors.Join(j.Feed(0, 2, floats(x)), j.Step(t.Context()))
		now := j.DeviceValue(0, 0)
		if err := errors.Join(err, j.FeedDevice(0, 0, j.DeviceValue(0, 3)), j.FeedDevice(0, 1, now)); err != nil {
			t.Fatal(err)
		}
	}
	if got := show(j.Value(0, 0)) + show(j.Value(0, 1)); got != "[2][1]" {
		t.Errorf("got %s", got)
	}
}

func TestValuesCrossBetweenHostAndDevice(t *testing.T) {
	standin.Use(t, 2)
	t.Setenv("LOCKSTEP_STANDIN_COPY_US", "5000")
	opts := copying()
	opts.Kernels = map[string]run.Kernel{"Negate": func(_ context.Context, c *run.Call) error {
		c.Output = floats(-must(tensor.View[float32](c.Inputs[0]))[0])
		return nil
	}}
	for _, g := range []*graph.Graph{copyAndSum("Copy", "Negate"), copyAndSum("Negate", "Copy")} {
		j := prepare(t, g, opts)
		err := errors.Join(j.Feed(0, nodeIn, floats(1)), j.Feed(1, nodeIn, floats(2)), j.Step(t.Context()))
		if got := show(j.Value(0, nodeAfter)); err != nil || got != "[-3]" {
			t.Errorf("got %s, %v", got, err)
		}
		_ = j.Close()
	}
}

// Rank 0's kernel feeds an op and a kernel of rank 1, as in a graph of several devices.
func TestValuesCrossBetweenGPUs(t *testing.T) {
	standin.Use(t, 2)
	t.Setenv("LOCKSTEP_STANDIN_COPY_US", "5000")
	var b graph.Builder
	op := graph.Op{Kind: graph.AllReduce, Key: "k", Group: b.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1}})}
	in, near := b.Add(graph.Node{Name: "in", Type: "In"}), b.Add(graph.Node{Name: "near", Type: "Copy"})
	far := b.Add(graph.Node{Name: "far", Type: "Copy", Rank: 1})
	sums := []graph.NodeID{b.AddOp(graph.Node{Name: "sum0"}, op), b.AddOp(graph.Node{Name: "sum1", Rank: 1}, op)}
	b.AddEdge(in, near, graph.Data)
	for _, user := range append(sums, far) {
		b.AddEdge(near, user, graph.Data)
	}
	j := prepare(t, must(b.Build()), copying())
	err := errors.Join(j.Feed(0, in, floats(3)), j.Step(t.Context()))
	if got := show(j.Value(1, far)) + show(j.Value(1, sums[1])); err != nil || got != "[3][6]" {
		t.Fatalf("got %s, %v", got, err)
	}
	if gpu := j.DeviceValue(1, far).Buffer.Device().Ordinal(); gpu != 1 {
		t.Errorf("rank 1's value is on GPU %d", gpu)
	}
}

func TestDeviceKernelsAcrossProcesses(t *testing.T) {
	standin.Use(t, 2)
	err := errors.Join(each(store.NewMemory(), 2, func(peers run.Peers) error {
		opts := copying()
		opts.Peers, opts.DeviceKernels["Pass"] = &peers, run.DevicePassOn
		j, err := run.Prepare(t.Context(), copyAndSum("Copy", "Pass"), opts)
		if err != nil {
			return err
		}
		err = errors.Join(j.Feed(peers.Rank, nodeIn, floats(float32(1+peers.Rank))), j.Step(t.Context()))
		if got := show(j.Value(peers.Rank, nodeAfter)); got != "[3]" {
			t.Errorf("rank %d got %s", peers.Rank, got)
		}
		if other, _ := j.Device(1 - peers.Rank); other != nil {
			t.Errorf("rank %d has its peer's GPU", peers.Rank)
		}
		return errors.Join(err, j.Close())
	})...)
	if err != nil {
		t.Error(err)
	}
}

func TestAStepOnTheDeviceDoesNotAllocate(t *testing.T) {
	standin.Use(t, 2)
	in := upload(t, 0, floats(1))
	j := prepare(t, copyAndSum("Copy", "Copy"), copying())
	err := errors.Join(j.FeedDevice(0, nodeIn, in), j.Feed(1, nodeIn, floats(1)))
	if n := testing.AllocsPerRun(100, func() { err = errors.Join(err, j.Step(t.Context())) }); n > 0 || err != nil {
		t.Errorf("%v allocations a step, and the error %v", n, err)
	}
}

func TestWorkThatStallsOnTheDeviceIsNamed(t *testing.T) {
	standin.Use(t, 2)
	t.Setenv("LOCKSTEP_STANDIN_COPY_US", "800000")
	for name, g := range map[string]*graph.Graph{
		"before": copyAndSum("Copy", "Pass"), "after": copyAndSum("Pass", "Copy"),
	} {
		opts := copying()
		opts.Timeout, opts.DeviceKernels["Pass"] = 3*short, run.DevicePassOn
		j := prepare(t, g, opts)
		err := errors.Join(j.Feed(0, nodeIn, floats(1)), j.Feed(1, nodeIn, floats(1)), j.Step(t.Context()))
		wantError(t, err, "hang", "computing "+name)
		if err := j.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestAKernelThatRunsOnKeepsItsMemory(t *testing.T) {
	standin.Use(t, 2)
	release, wrote := make(chan struct{}), make(chan error, 2)
	opts := run.Options{Backend: "nccl", Timeout: short, DeviceKernels: map[string]run.DeviceKernel{
		"In": func(_ context.Context, c *run.DeviceCall) error {
			err := c.Alloc(tensor.Uint8, tensor.Shape{1})
			<-release
			wrote <- errors.Join(err, c.Output.Buffer.Write([]byte{1}))
			return nil
		},
	}}
	j := prepare(t, fed(graph.Op{Kind: graph.AllReduce}), opts)
	wantError(t, j.Step(t.Context()), "computing in")
	wantError(t, j.Close(), "has not ended")
	close(release)
	select {
	case err := <-wrote:
		if err != nil {
			t.Error(err)
		}
	case <-time.After(time.Minute):
		t.Error("the kernel never ran")
	}
}

func TestMistakesOnTheDevice(t *testing.T) {
	standin.Use(t, 2)
	g := copyAndSum("Copy", "Copy")
	refusal := func(change func(*run.Options)) error {
		opts := copying()
		change(&opts)
		_, err := run.Prepare(t.Context(), g, opts)
		return err
	}
	wantError(t, refusal(func(o *run.Options) { o.Backend = "host" }), "only with the nccl backend")
	wantError(t, refusal(func(o *run.Options) { o.DeviceKernels["Cop"] = copyOnDevice }), `did you mean "Copy"`)
	wantError(t, refusal(func(o *run.Options) { o.Kernels = map[string]run.Kernel{"Copy": run.PassOn} }), "has both")
	if err := refusal(func(o *run.Options) { o.Ranks = 3 }); !errors.Is(err, run.ErrUnavailable) {
		t.Errorf("three ranks on two GPUs gave %v", err)
	}

	near, far := upload(t, 0, floats(1)), upload(t, 1, floats(1))
	wantError(t, prepare(t, g, run.Options{Tensors: true}).FeedDevice(0, nodeIn, near), "only with Options.OnDevice")
	for want, bad := range map[string]*run.DeviceTensor{
		"is on GPU 1, and the rank has GPU 0":   far,
		"takes 8 bytes, and its buffer holds 4": {DType: tensor.Float32, Shape: tensor.Shape{2}, Buffer: near.Buffer},
		"is not fully known":                    {DType: tensor.Float32, Buffer: near.Buffer},
		"has no known size":                     {},
	} {
		j := prepare(t, g, run.Options{Backend: "nccl", DeviceKernels: map[string]run.DeviceKernel{
			"In": func(_ context.Context, c *run.DeviceCall) error {
				c.Output = bad
				return nil
			},
			"Copy": copyOnDevice,
		}})
		wantError(t, j.FeedDevice(0, nodeIn, bad), want)
		wantError(t, errors.Join(j.FeedDevice(1, nodeIn, far), j.Step(t.Context())), "the kernel's output", want)
		_ = j.Close()
	}
}
