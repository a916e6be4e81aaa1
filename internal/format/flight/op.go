package flight

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/tensor"
)

// tensors are the inputs of an entry, or its outputs.
type tensors struct {
	shapes []tensor.Shape
	dtypes []string
}

// kinds is searched in order, for a name without its underscores, since PyTorch
// spells one collective in many ways: all_gather, _allgather_base and so on.
var kinds = []struct {
	name string // of its function in torch.distributed
	kind graph.Kind
}{
	{"barrier", graph.Barrier}, {"reduce_scatter", graph.ReduceScatter}, {"all_reduce", graph.AllReduce},
	{"all_gather", graph.AllGather}, {"all_to_all", graph.AllToAll}, {"broadcast", graph.Broadcast},
	{"reduce", graph.Reduce}, {"gather", graph.Gather}, {"scatter", graph.Scatter},
	{"send", graph.Send}, {"recv", graph.Recv},
}

// kindOf returns an op's kind, and the one name that reports use for it.
func kindOf(spelled string) (kind graph.Kind, name string) {
	plain := strings.ToLower(strings.ReplaceAll(spelled, "_", ""))
	for _, k := range kinds {
		if strings.Contains(plain, k.kind.String()) {
			return k.kind, k.name
		}
	}
	return graph.Compute, spelled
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
	op.Kind, op.Name = kindOf(name)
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
		dtype = dtypeOf(t.dtypes[0])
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

var dtypes = map[string]tensor.DType{
	"Byte": tensor.Uint8, "Char": tensor.Int8, "Short": "int16", "Int": tensor.Int32, "Long": tensor.Int64,
	"Half": tensor.Float16, "Float": tensor.Float32, "Double": tensor.Float64,
	"ComplexHalf": "complex32", "ComplexFloat": "complex64", "ComplexDouble": "complex128",
}

func dtypeOf(name string) tensor.DType {
	if dtype, ok := dtypes[name]; ok {
		return dtype
	}
	return tensor.DType(strings.ToLower(name))
}
