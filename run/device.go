package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A DeviceTensor is a tensor in a GPU's memory, with its elements in row-major order
// from the start of Buffer. [nccl.Device.WrapBuffer] makes a Buffer of any CUDA pointer.
type DeviceTensor struct {
	DType  tensor.DType
	Shape  tensor.Shape
	Buffer nccl.Buffer

	lent bool // by DeviceValue, and a later step may overwrite it
}

// A DeviceKernel computes a node on its rank's GPU. It enqueues its work on the call's
// stream, and need not wait for it: the ops and kernels that follow do. It runs on a locked
// thread whose current device is that GPU. Otherwise it is like a [Kernel].
type DeviceKernel func(ctx context.Context, c *DeviceCall) error

// A DeviceCall is one run of a device kernel.
type DeviceCall struct {
	Node graph.NodeID
	Rank int
	// Device and Stream are the job's, and the same in all of a rank's calls.
	Device *nccl.Device
	Stream *nccl.Stream
	// Inputs holds the value of each data input, or nil for one that has none. A kernel
	// must not write to them, unless it owns the memory and the graph's edges put
	// every other use of it before or after this node.
	Inputs []*DeviceTensor
	// Output is the node's value: an input, the result of Alloc, or the caller's own
	// memory, which must last while it is the value. It starts as the kernel last left it.
	Output *DeviceTensor

	own slot
}

// Alloc sets Output to a tensor of unspecified content, which the job owns. A node keeps
// its memory from step to step, so call Alloc at most once in each.
func (c *DeviceCall) Alloc(dtype tensor.DType, shape tensor.Shape) (err error) {
	c.Output, err = c.own.reserve(dtype, shape)
	return err
}

// DevicePassOn is [PassOn] for [Options.DeviceKernels].
func DevicePassOn(_ context.Context, c *DeviceCall) error {
	c.Output = cmp.Or(c.Inputs...)
	return nil
}

// Device returns a local rank's GPU, and the stream of its device kernels. Both are the
// job's, and end with it; they are nil without [Options.OnDevice]. A step starts once
// the work on that stream has ended, and leaves none behind.
func (j *Job) Device(rank int) (*nccl.Device, *nccl.Stream) {
	if g := j.gpuOf(rank); g != nil {
		return g.device, g.stream
	}
	return nil, nil
}

// FeedDevice is [Job.Feed] for a tensor on the rank's GPU, which ops and device kernels
// then read where it lies. The caller still owns the memory, and must keep it for as
// long as it is fed. Work that writes to it must have ended before each step, or be on
// the stream of [Job.Device]. A tensor that came from [Job.DeviceValue] is copied on the GPU,
// and FeedDevice waits for that stream, so the copy has ended when it returns.
func (j *Job) FeedDevice(rank int, node graph.NodeID, t *DeviceTensor) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.opts.OnDevice {
		return errors.New("a job can be fed device memory only with Options.OnDevice")
	}
	v, err := j.feedable(rank, node)
	g := j.gpuOf(rank)
	switch {
	case err != nil:
		return err
	case j.failure != nil:
		return j.failure
	case t == nil:
		v.content, v.fed = content{}, false
		return nil
	case g == nil:
		return fmt.Errorf("node %d is on no rank, and so on no GPU", node)
	}
	data, err := g.check(t)
	if err != nil {
		return fmt.Errorf("feeding node %d on rank %d: %w", node, rank, err)
	}
	fed := content{device: t, on: g, reused: t.lent}
	if t.lent {
		if fed.device, err = v.copyIn(g, j.report.Steps, t, data); err != nil {
			return j.fail(err)
		}
	}
	v.content, v.fed = fed, true
	return nil
}

// deviceCopies holds what a node was fed from DeviceValue. The last step's values may
// still refer to one copy, so those fed before the next step go in the other.
type deviceCopies struct {
	slots      [2]slot
	now, steps int
}

func (v *value) copyIn(g *gpuRank, steps int, t *DeviceTensor, data nccl.Buffer) (*DeviceTensor, error) {
	if v.copies == nil {
		v.copies = &deviceCopies{slots: [2]slot{{gpu: g}, {gpu: g}}}
	}
	c := v.copies
	if c.steps != steps {
		c.now, c.steps = 1-c.now, steps
	}
	kept, err := c.slots[c.now].reserve(t.DType, t.Shape)
	if err != nil || kept.Buffer.Pointer() == data.Pointer() {
		return kept, err
	}
	if err := g.stream.Copy(kept.Buffer, data); err != nil {
		return nil, err
	}
	return kept, g.drain(g.job.lifetime)
}

// DeviceValue returns a node's output on a local rank, or nil if it has none in a GPU's
// memory. Its memory is good until the next step, which may overwrite it, or until Close.
// [Job.Value] gives a copy of it in host memory.
func (j *Job) DeviceValue(rank int, node graph.NodeID) *DeviceTensor {
	j.mu.Lock()
	defer j.mu.Unlock()
	v := j.values[valueID{rank, node}]
	if v == nil || v.device == nil || j.failure != nil {
		return nil
	}
	return &DeviceTensor{v.device.DType, slices.Clone(v.device.Shape), v.device.Buffer, v.reused}
}

// data returns the part of the buffer that holds the elements.
func (t *DeviceTensor) data() (nccl.Buffer, error) {
	size, err := byteSize(t.DType, t.Shape)
	if err != nil {
		return nccl.Buffer{}, err
	}
	if size > t.Buffer.Len() {
		return nccl.Buffer{}, fmt.Errorf("%v%v takes %d bytes, and its buffer holds %d",
			t.DType, t.Shape, size, t.Buffer.Len())
	}
	return t.Buffer.Slice(0, size), nil
}

func byteSize(dtype tensor.DType, shape tensor.Shape) (int, error) {
	switch count, fits := shape.Count(); {
	case dtype.Size() == 0:
		return 0, fmt.Errorf("type %q has no known size", string(dtype))
	case !shape.Known():
		return 0, fmt.Errorf("shape %v is not fully known; a scalar's is tensor.Shape{}", shape)
	case !fits || count > int64(backend.MaxBytes/dtype.Size()):
		return 0, fmt.Errorf("%v%v is too large", dtype, shape)
	default:
		return int(count) * dtype.Size(), nil
	}
}
