package run

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/gpu"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/tensor"
)

// An op is one rank's part in an instance, with its buffers.
type op struct {
	*runplan.Op
	node      *node
	instance  *instance
	group     []int
	place     int // in the group
	part      int // of its launch
	endpoints []endpointUse

	// What the backend is told.
	dtype   tensor.DType
	count   int
	in, out backend.Buffer

	want   [][]byte       // test data: the start of each block of the result
	result *tensor.Tensor // the user's data
	shape  tensor.Shape   // of the result

	// With Options.OnDevice.
	gpu      *gpuRank
	borrowed gpu.Borrowed  // the input, in place of in, if it is on that GPU
	crossing crossing      // for one that is on another
	onDevice *DeviceTensor // the result, in out
}

var kinds = [...]backend.Kind{
	graph.AllReduce: backend.AllReduce, graph.AllGather: backend.AllGather, graph.ReduceScatter: backend.ReduceScatter,
	graph.AllToAll: backend.AllToAll, graph.Barrier: backend.Barrier, graph.Broadcast: backend.Broadcast,
	graph.Reduce: backend.Reduce, graph.Gather: backend.AllGather, graph.Scatter: backend.AllToAll,
}

// transfers reports whether the op runs as a send, a receive, or both.
func (o *op) transfers() bool { return o.Kind.PointToPoint() || o.Kind == graph.Permute }

// contributes reports whether the op's input matters.
func (o *op) contributes() bool {
	if o.Kind == graph.Broadcast || o.Kind == graph.Scatter {
		return o.Root == o.node.Rank
	}
	return o.Kind != graph.Recv
}

// receives reports whether the op has a result.
func (o *op) receives() bool {
	if o.Kind == graph.Reduce || o.Kind == graph.Gather {
		return o.Root == o.node.Rank
	}
	return !o.transfers() || o.From >= 0
}

func (o *op) appendTo(batch []backend.Op) []backend.Op {
	b := backend.Op{
		Group: o.Group, DType: o.dtype, Reduce: o.Reduce, Count: o.count, Peer: o.Root, In: o.in, Out: o.out,
	}
	if o.borrowed.Len() > 0 {
		b.In = &o.borrowed
	}
	if o.gpu != nil {
		b.After = o.gpu.written()
	}
	if !o.transfers() {
		b.Kind = kinds[o.Kind]
		if o.Kind == graph.Barrier && o.count > 0 {
			b.Kind = backend.AllReduce // with test data, so that a swap of two barriers shows
		}
		return append(batch, b)
	}
	if o.To >= 0 {
		b.Kind, b.Peer = backend.Send, o.To
		batch = append(batch, b)
	}
	if o.From >= 0 {
		b.Kind, b.Peer = backend.Recv, o.From
		batch = append(batch, b)
	}
	return batch
}

// reserve makes the buffers large enough for o.count elements a block.
func (o *op) reserve(engine backend.Job) error {
	in, out := runplan.Blocks(o.Kind, len(o.group))
	block := o.count * o.dtype.Size()
	if o.borrowed.Len() > 0 {
		in = 0
	}
	if err := grow(engine, o.node.Rank, &o.in, in*block); err != nil {
		return err
	}
	return grow(engine, o.node.Rank, &o.out, out*block)
}

func grow(engine backend.Job, rank int, b *backend.Buffer, size int) (err error) {
	if size == 0 || *b != nil && (*b).Len() >= size {
		return nil
	}
	if *b != nil {
		(*b).Free()
	}
	*b, err = engine.Alloc(rank, size)
	return err
}

// stage sizes the op by the user's tensor, and copies that in unless it is on the rank's GPU.
func (o *op) stage(engine backend.Job, input content) error {
	if o.Kind == graph.Barrier {
		return nil
	}
	dtype, shape, err := o.operand(input)
	if err == nil {
		err = o.shapeResult(dtype, shape)
	}
	o.borrowed = gpu.Borrowed{}
	if err == nil && o.contributes() && input.device != nil && input.on == o.gpu {
		o.borrowed.Buffer, err = o.gpu.check(input.device)
	}
	if err == nil {
		err = o.reserve(engine)
	}
	if err == nil {
		err = o.placeResult(dtype)
	}
	if err != nil || !o.contributes() || o.count == 0 || o.borrowed.Len() > 0 {
		return err
	}
	host, err := o.crossing.toHost(input)
	if err != nil {
		return err
	}
	return o.in.Write(host.Bytes())
}

// operand returns the type and shape of what the op moves.
func (o *op) operand(input content) (tensor.DType, tensor.Shape, error) {
	switch declared := o.Sized && o.DType.Size() > 0; {
	case !input.hasValue() && o.contributes():
		return "", nil, errors.New("its first input has no value: give that node a kernel, or feed it")
	case declared && !o.contributes():
		return o.DType, o.Shape, nil
	case !input.hasValue():
		return "", nil, errors.New("it only receives, so it needs a type and a shape, or an input that has them")
	case input.device != nil:
		_, err := input.device.data()
		return input.device.DType, input.device.Shape, err
	case input.tensor.DType().Size() == 0:
		return "", nil, errors.New("its first input is a tensor that package tensor did not make")
	}
	return input.tensor.DType(), input.tensor.Shape(), nil
}

// shapeResult sets what the backend is told, and the shape of the result.
func (o *op) shapeResult(dtype tensor.DType, shape tensor.Shape) error {
	n := int64(len(o.group))
	if o.shape == nil {
		o.shape = tensor.Shape{} // a scalar's shape is empty, not nil
	}
	o.shape = append(o.shape[:0], shape...)
	count, _ := o.shape.Count()
	switch {
	case o.Kind == graph.AllGather || o.Kind == graph.Gather:
		if len(shape) == 0 {
			o.shape = append(o.shape, 1)
		}
		o.shape[0] *= n
	case o.Kind == graph.ReduceScatter || o.Kind == graph.AllToAll || o.Kind == graph.Scatter && o.contributes():
		if len(shape) == 0 || shape[0]%n != 0 {
			return fmt.Errorf("the first dimension of %v does not divide among %d ranks", shape, n)
		}
		count /= n
		if o.Kind != graph.AllToAll {
			o.shape[0] /= n
		}
	}
	if count > int64(backend.MaxBytes)/n/int64(dtype.Size()) {
		return fmt.Errorf("%v%v is too large", dtype, shape)
	}
	o.dtype, o.count = dtype, int(count)
	if !kernel.HasType(dtype) && !runplan.Reduces(o.Kind) {
		o.dtype, o.count = tensor.Uint8, o.count*dtype.Size()
	}
	return nil
}

// placeResult says where the result will be: in a tensor of the op's own, or on the GPU in out.
func (o *op) placeResult(dtype tensor.DType) (err error) {
	switch {
	case !o.receives() && o.Kind != graph.Permute: // which gives zeros to a rank that nobody sends to
		return nil
	case o.gpu == nil:
		if !holds(o.result, dtype, o.shape) {
			o.result, err = tensor.New(dtype, o.shape)
		}
		return err
	case o.onDevice == nil:
		o.onDevice = new(DeviceTensor)
	}
	size, err := byteSize(dtype, o.shape)
	if err != nil {
		return err
	}
	start := 0
	if o.Kind == graph.Scatter {
		start = slices.Index(o.group, o.Root) * size
	}
	memory := gpu.Memory(o.out).Slice(start, start+size)
	if !o.receives() && memory != o.onDevice.Buffer {
		err = memory.Write(make([]byte, size))
	}
	*o.onDevice = DeviceTensor{DType: dtype, Shape: o.shape, Buffer: memory}
	return err
}

// value returns the result of an op that has finished.
func (o *op) value() content {
	if o.onDevice != nil {
		return content{device: o.onDevice, on: o.gpu, reused: true}
	}
	return content{tensor: o.result, reused: true}
}

// fetch copies the result out.
func (o *op) fetch(scratch *[]byte) error {
	switch {
	case !o.receives() || o.count == 0:
		return nil
	case o.Kind != graph.Scatter:
		return o.out.Read(o.result.Bytes())
	}
	block := len(o.result.Bytes())
	upToRoot := sized(scratch, (o.placeOf(o.Root)+1)*block)
	err := o.out.Read(upToRoot)
	copy(o.result.Bytes(), upToRoot[len(upToRoot)-block:])
	return err
}

func sized(scratch *[]byte, n int) []byte {
	if len(*scratch) < n {
		*scratch = kernel.Alloc(n)
	}
	return (*scratch)[:n]
}

// placeOf returns the place of a rank in the op's group. Large groups are nearly always sorted.
func (o *op) placeOf(rank int) int {
	if place, ok := slices.BinarySearch(o.group, rank); ok {
		return place
	}
	return slices.Index(o.group, rank)
}
