package run

import (
	"bytes"
	"math"
	"strconv"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/backend"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/internal/job/runplan"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/tensor"
)

// period is the number of elements after which test data repeats. That lets a
// buffer be filled and checked at the speed of memory. It is prime, so a chunk
// that a backend misplaces does not line up.
const period = 61

// testData makes the inputs of a step's ops, and the results that they must get.
//
// An element depends on the instance, the rank, the block and the index, so data
// that reaches the wrong op shows. All are small whole numbers, so a reduction
// is exact in any order.
type testData struct {
	step    int
	sums    map[sumID][]byte // reductions that every member gets
	scratch []byte
}

type sumID struct {
	instance int32
	dtype    tensor.DType
	reduce   tensor.Reduction
	count    int
}

func (o *op) reduces() bool { return runplan.Reduces(o.Kind) || o.Kind == graph.Barrier }

// mix adds a number to a hash.
func mix(x uint64, v int) uint64 {
	x = (x + uint64(v) + 1) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0xd6e8feb86659fd93
	return x ^ x>>32
}

// element returns what the member at a place puts at an index of a block.
func (t *testData) element(o *op, place, block, i int) float64 {
	x := uint64(t.step)
	for _, v := range [...]int{int(o.Instance), place, block, i} {
		x = mix(x, v)
	}
	n, largest := len(o.group), uint64(1<<24) // which float32 holds exactly
	if o.dtype.Size() < 4 {
		largest = math.MaxInt8
	}
	// Only so many members give an element anything but the identity.
	contributors, identity := n, 0.0
	switch {
	case !o.reduces() || o.Reduce == tensor.Max || o.Reduce == tensor.Min:
	case o.Reduce == tensor.Prod:
		contributors, identity, largest = 4, 1, uint64(math.Pow(float64(largest), 0.25))
	default:
		if o.dtype.Size() < 4 {
			contributors = min(n, 8)
		}
		largest /= uint64(contributors)
	}
	if (place+i*contributors)%n >= contributors {
		return identity
	}
	return float64(1 + x%largest)
}

// pattern returns the start of a block whose elements are given by at.
func pattern(o *op, at func(i int) float64) []byte {
	n := min(o.count, period)
	p := make([]byte, n*o.dtype.Size(), max(n*o.dtype.Size(), 16)) // no smaller, to be aligned
	for i := range n {
		kernel.Set(o.dtype, p, i, at(i))
	}
	return p
}

func (t *testData) block(o *op, place, block int) []byte {
	return pattern(o, func(i int) float64 { return t.element(o, place, block, i) })
}

func (t *testData) reduction(o *op, block int) []byte {
	return pattern(o, func(i int) float64 {
		v := t.element(o, 0, block, i)
		for place := 1; place < len(o.group); place++ {
			x := t.element(o, place, block, i)
			switch o.Reduce {
			case tensor.Prod:
				v *= x
			case tensor.Max:
				v = max(v, x)
			case tensor.Min:
				v = min(v, x)
			default:
				v += x
			}
		}
		if o.Reduce == tensor.Avg {
			v /= float64(len(o.group))
			if epsilon[o.dtype] == 0 {
				v = math.Trunc(v)
			}
		}
		return v
	})
}

// fill gives an op its buffers and its input, and works out its result.
func (t *testData) fill(engine backend.Job, o *op) error {
	o.dtype, o.count = o.TestType, o.Count
	if err := o.reserve(engine); err != nil || o.count == 0 {
		return err
	}
	in, out := runplan.Blocks(o.Kind, len(o.group))
	size := o.count * o.dtype.Size()
	if in > 0 {
		data := sized(&t.scratch, in*size)
		for b := range in {
			block := data[b*size:][:size]
			for n := copy(block, t.block(o, o.place, b)); n < size; {
				n += copy(block[n:], block[:n])
			}
		}
		if err := o.in.Write(data); err != nil {
			return err
		}
	}
	if !o.receives() {
		return nil
	}
	for b := range out {
		o.want = append(o.want, t.result(o, b))
	}
	zeros := sized(&t.scratch, out*size)
	clear(zeros)
	return o.out.Write(zeros)
}

// result returns the start of a block of the op's result.
func (t *testData) result(o *op, block int) []byte {
	switch o.Kind {
	case graph.AllGather, graph.Gather:
		return t.block(o, block, 0)
	case graph.AllToAll, graph.Scatter:
		return t.block(o, block, o.place)
	case graph.ReduceScatter:
		return t.reduction(o, o.place)
	case graph.Broadcast:
		return t.block(o, o.placeOf(o.Root), 0)
	case graph.Recv, graph.Permute:
		return t.block(o, o.placeOf(o.From), 0)
	}
	id := sumID{o.Instance, o.dtype, o.Reduce, o.count}
	if t.sums[id] == nil {
		t.sums[id] = t.reduction(o, 0)
	}
	return t.sums[id]
}

// check compares the op's result with what it should be, and says how they
// differ. It then wipes the result, so that no later step passes on its strength.
func (o *op) check(scratch *[]byte) (*finding.WrongResult, error) {
	if len(o.want) == 0 {
		return nil, nil
	}
	size := o.count * o.dtype.Size()
	var data []byte
	memory, inPlace := o.out.(*backend.Memory)
	if inPlace {
		data = memory.Data
	} else {
		data = sized(scratch, len(o.want)*size)
		if err := o.out.Read(data); err != nil {
			return nil, err
		}
	}
	for b, want := range o.want {
		got := data[b*size:][:size]
		if bytes.HasPrefix(got, want) && bytes.Equal(got[len(want):], got[:size-len(want)]) {
			continue
		}
		for i := range o.count {
			x, y := kernel.Get(o.dtype, got, i), kernel.Get(o.dtype, want, i%period)
			if !(math.Abs(x-y) <= y*o.tolerance()) { // so that a NaN fails
				return &finding.WrongResult{Element: b*o.count + i, Got: decimal(x), Want: decimal(y)}, nil
			}
		}
	}
	clear(data)
	if inPlace {
		return nil, nil
	}
	return nil, o.out.Write(data)
}

func decimal(x float64) string { return strconv.FormatFloat(x, 'g', 9, 64) }

var epsilon = map[tensor.DType]float64{
	tensor.BFloat16: 0x1p-8, tensor.Float16: 0x1p-11, tensor.Float32: 0x1p-24, tensor.Float64: 0x1p-53,
}

// tolerance is 0 but for an average of floats: NCCL scales each term before it
// adds them, so each may round.
func (o *op) tolerance() float64 {
	if !o.reduces() || o.Reduce != tensor.Avg {
		return 0
	}
	terms := len(o.group)
	if o.dtype.Size() < 4 {
		terms = min(terms, 8)
	}
	return epsilon[o.dtype] * float64(terms+3)
}
