package timing

import (
	"strings"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// Hardware holds the figures from which costs are estimated. Rates are per
// second, and must be positive.
type Hardware struct {
	Latency                           time.Duration
	Bandwidth, MemoryBandwidth, FLOPS float64
}

// A Basis says where a cost comes from.
type Basis uint8

// The bases. Free nodes, such as constants and reshapes, do no work.
const (
	Free Basis = iota
	Given
	Estimated
	Unknown
)

// Forever is the time at which sums stop growing, so that none overflows.
const Forever time.Duration = 1 << 61

func add(a, b time.Duration) time.Duration { return min(a+b, Forever) }

// atRate returns how long an amount takes. Floats are only multiplied and
// divided here: a sum might be fused with a product on some processors, and
// then two machines would plan differently.
func atRate(amount, perSecond float64) time.Duration {
	return time.Duration(min(amount*1e9/perSecond, float64(Forever)))
}

func bytesOf(dtype tensor.DType, shape tensor.Shape) (float64, bool) {
	count, ok := shape.Count()
	size := dtype.Size()
	if size == 0 {
		size = 4
	}
	return float64(count) * float64(size), ok
}

// transfer estimates an op among n ranks.
func (h Hardware) transfer(op graph.Op, n int) (time.Duration, Basis) {
	bytes, ok := bytesOf(op.DType, op.Shape)
	switch others := float64(max(n-1, 0)); {
	case !ok:
		return h.Latency, Unknown
	case op.Kind == graph.Barrier:
		bytes = 0
	case op.Kind == graph.AllReduce:
		bytes = bytes * 2 * others / float64(max(n, 1))
	case op.Kind == graph.ReduceScatter, op.Kind == graph.AllToAll:
		bytes = bytes * others / float64(max(n, 1))
	case op.Kind == graph.AllGather, op.Kind == graph.Gather, op.Kind == graph.Scatter:
		bytes *= others
	}
	return add(h.Latency, atRate(bytes, h.Bandwidth)), Estimated
}

// A work is the way in which a type of node spends its time.
type work uint8

const (
	streaming work = iota // reads its inputs and writes its output
	idle
	product       // of its first two inputs
	biasedProduct // of its second and third
	convolution
)

var works = func() map[string]work {
	m := map[string]work{}
	for w, types := range map[work]string{
		idle: "identity identityn noop reshape squeeze expanddims stopgradient readvariableop shape switch merge enter exit " +
			"nextiteration bitcast tuple get-tuple-element opt-barrier view _unsafe_view unsqueeze expand t detach getitem " +
			"wait_tensor output",
		product:       "matmul batchmatmul batchmatmulv2 batchmatmulv3 dot mm bmm linear",
		biasedProduct: "addmm baddbmm",
		convolution:   "conv1d conv2d conv3d convolution",
	} {
		for name := range strings.FieldsSeq(types) {
			m[name] = w
		}
	}
	return m
}()

// workOf knows "MatMul" as well as "aten.mm.default" and "aten::mm".
func workOf(nodeType string) work {
	for part := range strings.FieldsFuncSeq(strings.ToLower(nodeType), func(r rune) bool { return r == '.' || r == ':' }) {
		if w, ok := works[part]; ok {
			return w
		}
	}
	return streaming
}

// compute estimates a node by the slower of its memory traffic and its arithmetic.
func (h Hardware) compute(g *graph.Graph, id graph.NodeID, n *graph.Node, w work) (time.Duration, Basis) {
	if w == idle || n.Implicit {
		return 0, Free
	}
	bytes, sized := bytesOf(n.DType, n.Shape)
	traffic, inputs := atRate(bytes, h.MemoryBandwidth), make([]tensor.Shape, 0, 4)
	for from, kind := range g.Inputs(id) {
		switch {
		case g.Done(from) == id:
			return 0, Free
		case kind != graph.Data:
		case !sized:
			return 0, Unknown
		default:
			input := g.Node(from)
			if bytes, ok := bytesOf(input.DType, input.Shape); ok {
				traffic = add(traffic, atRate(bytes, h.MemoryBandwidth))
			}
			inputs = append(inputs, input.Shape)
		}
	}
	switch {
	case len(inputs) == 0 && w == streaming:
		return 0, Free // a constant, a parameter or a variable
	case !sized:
		return 0, Unknown
	}
	return max(traffic, atRate(flops(w, n.Shape, inputs), h.FLOPS)), Estimated
}

// flops counts the arithmetic of a product or a convolution, or returns 0.
func flops(w work, out tensor.Shape, in []tensor.Shape) float64 {
	if w == biasedProduct && len(in) > 0 {
		w, in = product, in[1:]
	}
	if len(in) < 2 || len(out) < 2 {
		return 0
	}
	columns := out[len(out)-1]
	if left, ok := in[0].Count(); ok && w == product {
		// Each element of the left factor meets each column, however it is transposed.
		return 2 * float64(left) * float64(columns)
	}
	filter, ok := in[1].Count()
	if !ok || w != convolution || len(in[1]) < 2 {
		return 0
	}
	channels := in[1][len(in[1])-1]
	if first := in[1][0]; first == out[1] && (first > channels || channels != columns) {
		channels = first // the layout that puts channels first
	}
	outputs, _ := out.Count()
	return 2 * float64(outputs) * float64(filter) / float64(max(channels, 1))
}
