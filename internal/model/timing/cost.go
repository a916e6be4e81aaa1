package timing

import (
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/work"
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

// compute estimates a node by the slower of its memory traffic and its arithmetic.
func (h Hardware) compute(g *graph.Graph, id graph.NodeID, n *graph.Node, w work.Kind) (time.Duration, Basis) {
	if w == work.Idle || n.Implicit {
		return 0, Free
	}
	bytes, sized := bytesOf(n.DType, n.Shape)
	traffic, inputs := atRate(bytes, h.MemoryBandwidth), make([]tensor.Shape, 0, 4)
	for from, kind := range g.Inputs(id) {
		switch {
		case g.Awaits(id, from):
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
	case len(inputs) == 0 && w == work.Streaming:
		return 0, Free // a constant, a parameter or a variable
	case !sized:
		return 0, Unknown
	}
	return max(traffic, atRate(w.Flops(n.Shape, inputs), h.FLOPS)), Estimated
}
