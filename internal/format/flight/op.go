package flight

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/tensor"
)

// tensors are the inputs of an entry, or its outputs.
type tensors struct {
	shapes []tensor.Shape
	dtypes []string
}

// An opInfo is what the decoder must know of an op, beyond what its trace holds.
type opInfo struct {
	id     trace.OpID
	marker bool // it ends a batch
	gloo   bool
	nccl   bool // it is from ProcessGroupNCCL, or from a copy of that
}

// newOp reads a profiling_name, such as "nccl:all_reduce" or "nccl:send 0->1".
func newOp(profilingName string, in, out tensors) (trace.Op, opInfo) {
	backend, name, found := strings.Cut(profilingName, ":")
	if !found {
		name = profilingName
	}
	name, ends, _ := strings.Cut(name, " ")
	op := trace.Op{Type: profilingName, Root: trace.NoSlot}
	op.Kind, op.Name = format.TorchOp(name)
	info := opInfo{
		marker: strings.HasSuffix(name, "coalesced") && len(in.shapes)+len(out.shapes) == 0,
		gloo:   backend == "gloo", nccl: backend == "nccl" || backend == "xccl",
	}
	// Members may contribute different amounts to these.
	uneven := op.Kind == graph.AllToAll || strings.HasSuffix(name, "_v") || strings.Contains(name, "sparse")
	switch {
	case op.Kind == graph.Compute: // whatever it is, all members must call it at the same position
		op.Kind, op.Attrs = graph.Barrier, name
	case op.Kind == graph.Barrier:
		op.Attrs = "barrier"
	case op.Kind == graph.Scatter && info.nccl && len(in.shapes) == 1:
		op.Tensors = in.operands(uneven) // NCCL records a scatter's result as its input
	case op.Kind == graph.Scatter, op.Kind == graph.Recv && len(out.shapes) > 0:
		op.Tensors = out.operands(uneven)
	default:
		op.Tensors = in.operands(uneven)
	}
	// Only gloo leaves the root's lists empty on the other ranks.
	if info.gloo && (op.Kind == graph.Gather || op.Kind == graph.Scatter) {
		op.Root = trace.OtherRank
		if len(in.shapes) > 0 && len(out.shapes) > 0 {
			op.Root = trace.ThisRank
		}
	}
	if op.Kind.PointToPoint() {
		self, peer, _ := strings.Cut(strings.Replace(ends, "<-", "->", 1), "->")
		op.Self, op.Peer = slot(self), slot(peer)
	}
	return op, info
}

// stateOf reads the fields "state" and "retired" of an entry.
func stateOf(state string, retired, gloo bool, kind graph.Kind) trace.State {
	// Other backends retire what times out without completing it. gloo completes nothing.
	finished := state == "completed" || retired && (state == "" || gloo)
	switch {
	case !finished && state == "started":
		return trace.Started
	case !finished:
		return trace.Issued
	case gloo && (kind == graph.Broadcast || kind == graph.Reduce || kind == graph.AllToAll):
		// gloo records no error, root or split. So the members of these could time out,
		// and leave entries that agree and look finished.
		return trace.Ended
	}
	return trace.Finished
}

func slot(s string) trace.Slot {
	if n, err := strconv.Atoi(s); err == nil && n >= 0 {
		return trace.Slot(n)
	}
	return trace.NoSlot
}

// operands gives each shape the type that they all have, if there is one.
func (t tensors) operands(uneven bool) []trace.Tensor {
	var dtype tensor.DType
	if len(slices.Compact(slices.Clone(t.dtypes))) == 1 {
		dtype = format.TorchDType(t.dtypes[0])
	}
	if uneven || len(t.shapes) == 0 {
		return []trace.Tensor{{DType: dtype}}
	}
	operands := make([]trace.Tensor, len(t.shapes))
	for i, shape := range t.shapes {
		operands[i] = trace.Tensor{DType: dtype, Shape: shape}
	}
	return operands
}
