package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/auto"
	"github.com/lockstep-sched/lockstep/internal/backend/gpu"
	"github.com/lockstep-sched/lockstep/internal/sys/poll"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A gpuRank is a rank whose values stay on its GPU.
//
// Its device kernels share a stream, and count as finished once they are enqueued. An op
// waits on the GPU for all those enqueued before it, and a host kernel on the host. The other
// way round the loop does the waiting, so a collective that hangs never holds up the kernels' stream.
type gpuRank struct {
	job    *Job
	place  int
	device *nccl.Device
	stream *nccl.Stream
	events []*nccl.Event // one for each device kernel's node

	enqueued []*node // in this step; it belongs to the loop
}

// leastKernelWait is how long Close waits for device kernels, however short the timeout.
const leastKernelWait = 2 * time.Second

// openGPUs gives each local rank its stream.
func (j *Job) openGPUs(choice auto.Choice) error {
	if choice.Name != "nccl" {
		return backend.Unavailable(fmt.Errorf("Options.OnDevice needs a GPU for each rank: %s", choice.NoGPU))
	}
	gpu.KeepFreed(j.engine)
	for _, place := range j.plan.Local {
		// The backend's own Device ends with it, and its lanes use our events until then.
		device, err := nccl.OpenDevice(gpu.Ordinal(j.engine, place))
		if err != nil {
			return err
		}
		stream, err := device.NewStream()
		if err != nil {
			return errors.Join(err, device.Close())
		}
		j.gpus = append(j.gpus, &gpuRank{job: j, place: place, device: device, stream: stream})
	}
	return nil
}

// gpuOf takes the user's number for a rank. It returns nil unless its values are on a GPU.
func (j *Job) gpuOf(rank int) *gpuRank {
	if i := slices.IndexFunc(j.gpus, func(g *gpuRank) bool { return j.rank(g.place) == rank }); i >= 0 {
		return j.gpus[i]
	}
	return nil
}

// drainGPUs waits for every rank's stream.
func (j *Job) drainGPUs(ctx context.Context) error {
	for _, g := range j.gpus {
		if err := g.drain(ctx); err != nil {
			return err
		}
		g.enqueued = g.enqueued[:0]
	}
	return nil
}

// endOnGPUs ends a step. Only here is memory that tensors have outgrown given back, since
// the driver would first wait for a kernel that hangs, with no timeout.
func (j *Job) endOnGPUs(ctx context.Context) error {
	if err := j.drainGPUs(ctx); err != nil || !j.opts.OnDevice {
		return err
	}
	return gpu.Trim(j.engine)
}

// awaitKernels fails if a device kernel, or its work, is still running. Freeing its
// memory would then corrupt the GPU's, or wait for ever.
func (j *Job) awaitKernels() error {
	ctx, cancel := context.WithTimeout(context.Background(), max(j.opts.Timeout, leastKernelWait))
	defer cancel()
	idle := func() (bool, error) {
		if !j.usingGPUs.TryLock() {
			return false, nil
		}
		defer j.usingGPUs.Unlock()
		return !slices.ContainsFunc(j.gpus, func(g *gpuRank) bool {
			done, err := g.stream.Done()
			return !done && err == nil // work that has failed has ended
		}), nil
	}
	if poll.Until(ctx, idle) != nil {
		return errors.New("a device kernel has not ended, so the job's GPU memory stays in use")
	}
	return nil
}

func (j *Job) closeGPUs() (err error) {
	for _, g := range j.gpus {
		for _, event := range g.events {
			err = errors.Join(err, event.Close())
		}
		err = errors.Join(err, g.stream.Close(), g.device.Close())
	}
	return err
}

// drain waits for the stream, for as long as a job may make no progress.
func (g *gpuRank) drain(ctx context.Context) error {
	start := time.Now()
	return poll.Until(ctx, func() (bool, error) {
		switch done, err := g.stream.Done(); {
		case err != nil:
			return false, fmt.Errorf("the kernels of rank %d: %w", g.job.rank(g.place), err)
		case done:
			return true, nil
		case time.Since(start) > g.job.opts.Timeout:
			return false, errStalled
		}
		return false, context.Cause(g.job.lifetime)
	})
}

// awaitFromKernel is drain for a kernel's goroutine, which may outlive the job.
func (g *gpuRank) awaitFromKernel() error {
	j := g.job
	j.usingGPUs.RLock()
	defer j.usingGPUs.RUnlock()
	if j.lifetime.Err() != nil {
		return context.Cause(j.lifetime)
	}
	return g.drain(j.lifetime)
}

// written returns an event behind the kernels enqueued so far, or nil.
func (g *gpuRank) written() *nccl.Event {
	if len(g.enqueued) == 0 {
		return nil
	}
	return g.enqueued[len(g.enqueued)-1].device.done
}

// running returns the node whose work the GPU is doing, or nil.
func (g *gpuRank) running() *node {
	for _, n := range g.enqueued {
		if done, _ := n.device.done.Done(); !done {
			return n
		}
	}
	return nil
}

// check returns the elements of a tensor that should be on this GPU.
func (g *gpuRank) check(t *DeviceTensor) (nccl.Buffer, error) {
	data, err := t.data()
	if err == nil && data.Len() > 0 && data.Device().Ordinal() != g.device.Ordinal() {
		err = fmt.Errorf("the tensor is on GPU %d, and the rank has GPU %d",
			data.Device().Ordinal(), g.device.Ordinal())
	}
	return data, err
}

// A slot is a device tensor whose memory the job owns, and keeps from step to step.
type slot struct {
	gpu    *gpuRank
	memory backend.Buffer
	tensor DeviceTensor
}

func (s *slot) reserve(dtype tensor.DType, shape tensor.Shape) (*DeviceTensor, error) {
	size, err := byteSize(dtype, shape)
	if err == nil {
		err = grow(s.gpu.job.engine, s.gpu.place, &s.memory, size)
	}
	if err != nil {
		return nil, err
	}
	if s.tensor.Shape == nil {
		s.tensor.Shape = tensor.Shape{} // a scalar's shape is empty, not nil
	}
	s.tensor.DType, s.tensor.Shape = dtype, append(s.tensor.Shape[:0], shape...)
	s.tensor.Buffer = gpu.Memory(s.memory).Slice(0, size)
	return &s.tensor, nil
}

// A crossing brings a value to where its user needs it, and keeps the memory for that.
type crossing struct {
	host   *tensor.Tensor
	device slot
}

// toHost returns a value in host memory, once the GPU has computed it.
func (x *crossing) toHost(c content) (*tensor.Tensor, error) {
	if c.device == nil {
		return c.tensor, nil
	}
	j := c.on.job
	j.usingGPUs.RLock() // nobody waits for the whole lock, so a device kernel may take it twice
	defer j.usingGPUs.RUnlock()
	if j.lifetime.Err() != nil {
		return nil, context.Cause(j.lifetime)
	}
	data, err := c.device.data()
	if err == nil && !holds(x.host, c.device.DType, c.device.Shape) {
		x.host, err = tensor.New(c.device.DType, c.device.Shape)
	}
	if err == nil {
		err = c.on.drain(j.lifetime)
	}
	if err != nil {
		return nil, err
	}
	return x.host, data.Read(x.host.Bytes())
}

// toDevice returns a value on a rank's GPU. One from another rank's goes through the host.
func (x *crossing) toDevice(c content, g *gpuRank) (*DeviceTensor, error) {
	if c.on == g {
		_, err := g.check(c.device)
		return c.device, err
	}
	host, err := x.toHost(c)
	if host == nil || err != nil {
		return nil, err
	}
	x.device.gpu = g
	t, err := x.device.reserve(host.DType(), host.Shape())
	if err != nil {
		return nil, err
	}
	return t, t.Buffer.Write(host.Bytes())
}

func holds(t *tensor.Tensor, dtype tensor.DType, shape tensor.Shape) bool {
	return t != nil && t.DType() == dtype && slices.Equal(t.Shape(), shape)
}

// A deviceNode is what a node needs for its device kernel.
type deviceNode struct {
	gpu    *gpuRank
	kernel DeviceKernel
	call   DeviceCall
	done   *nccl.Event // behind the kernel's work
	// awaited has the node finish only when its work has, for followers on other ranks.
	awaited bool
}

// awaitAcrossRanks marks the device kernels of each rank that has an edge to another,
// since a node waits by itself only for its own rank's stream.
func (s *step) awaitAcrossRanks() {
	leads := map[int]bool{}
	for i := range s.nodes {
		n := &s.nodes[i]
		if slices.ContainsFunc(n.Next, func(next int32) bool { return s.nodes[next].Rank != n.Rank }) {
			leads[n.Rank] = true
		}
	}
	for i := range s.nodes {
		if n := &s.nodes[i]; n.device != nil {
			n.device.awaited = leads[n.Rank]
		}
	}
}

func (j *Job) loadDeviceNode(n *node, kernel DeviceKernel) (*deviceNode, error) {
	g := j.gpuOf(j.rank(n.Rank))
	if g == nil {
		return nil, errors.New("it has a device kernel, but is on no rank, and so on no GPU")
	}
	done, err := g.device.NewEvent()
	if err != nil {
		return nil, err
	}
	g.events = append(g.events, done)
	return &deviceNode{gpu: g, kernel: kernel, done: done, call: DeviceCall{
		Node: n.ID, Rank: j.rank(n.Rank), Device: g.device, Stream: g.stream,
		Inputs: make([]*DeviceTensor, len(n.Inputs)), own: slot{gpu: g},
	}}, nil
}

// run calls the kernel, on its rank's own goroutine.
func (d *deviceNode) run(ctx context.Context, n *node) (err error) {
	g := d.gpu
	g.job.usingGPUs.RLock()
	defer g.job.usingGPUs.RUnlock()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	for i, in := range n.inputs {
		if d.call.Inputs[i], err = n.crossings[i].toDevice(in, g); err != nil {
			return err
		}
	}
	if err := g.device.MakeCurrent(); err != nil {
		return err
	}
	if err := d.kernel(ctx, &d.call); err != nil {
		return err
	}
	if d.call.Output != nil {
		if _, err := g.check(d.call.Output); err != nil {
			return fmt.Errorf("the kernel's output: %w", err)
		}
	}
	if err := g.stream.Record(d.done); err != nil || !d.awaited {
		return err
	}
	return g.drain(ctx)
}
