package flight

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A call is what entries with one name, sizes and types have in common.
type call struct {
	name, short string // as in "nccl:send 0->1" and "send"
	op          graph.Op
	self, peer  int  // of a transfer: places in the group, or -1
	root        bool // its sizes show that this rank is the root
	marker      bool // it ends a batch
	gloo        bool
}

type tensors struct {
	shapes []tensor.Shape
	dtypes []string
}

// kinds is searched in order, for a name without its underscores, since PyTorch
// spells one collective in many ways: all_gather, _allgather_base and so on.
var kinds = []struct {
	part string
	kind graph.Kind
}{
	{"barrier", graph.Barrier}, {"reducescatter", graph.ReduceScatter}, {"allreduce", graph.AllReduce},
	{"allgather", graph.AllGather}, {"alltoall", graph.AllToAll}, {"broadcast", graph.Broadcast},
	{"reduce", graph.Reduce}, {"gather", graph.Gather}, {"scatter", graph.Scatter},
	{"send", graph.Send}, {"recv", graph.Recv},
}

func newCall(name string, in, out tensors) call {
	backend, short, found := strings.Cut(name, ":")
	if !found {
		short = name
	}
	short, ends, _ := strings.Cut(short, " ")
	c := call{name: name, short: short, self: -1, peer: -1, gloo: backend == "gloo", op: graph.Op{Root: graph.NoRank, Async: true}}
	plain := strings.ToLower(strings.ReplaceAll(short, "_", ""))
	for _, k := range kinds {
		if c.op.Kind == graph.Compute && strings.Contains(plain, k.part) {
			c.op.Kind = k.kind
		}
	}
	c.marker = strings.HasSuffix(short, "coalesced") && len(in.shapes)+len(out.shapes) == 0
	switch c.op.Kind {
	case graph.Compute: // whatever it is, all members must call it in turn
		c.op.Kind, c.op.Attrs = graph.Barrier, short
	case graph.Barrier:
		c.op.Attrs = "barrier"
	case graph.Scatter, graph.Recv:
		if c.op.DType, c.op.Shape = out.total(); c.op.Kind == graph.Recv && len(out.shapes) == 0 {
			c.op.DType, c.op.Shape = in.total()
		}
	default:
		c.op.DType, c.op.Shape = in.total()
	}
	// Members may contribute different amounts to these.
	if c.op.Kind == graph.AllToAll || strings.HasSuffix(short, "_v") || strings.Contains(short, "sparse") {
		c.op.Shape = nil
	}
	// Only gloo leaves the root's lists empty on the other ranks.
	if c.gloo && (c.op.Kind == graph.Gather || c.op.Kind == graph.Scatter) {
		c.op.Root, c.root = graph.OtherRank, len(in.shapes) > 0 && len(out.shapes) > 0
	}
	if c.op.Kind.PointToPoint() {
		self, peer, _ := strings.Cut(strings.Replace(ends, "<-", "->", 1), "->")
		c.self, c.peer = place(self), place(peer)
	}
	return c
}

// failsUnseen reports whether members could time out in the call, and leave
// entries that agree and look finished. gloo records no error, root or split.
func (c *call) failsUnseen() bool {
	return c.gloo && (c.op.Kind == graph.Broadcast || c.op.Kind == graph.Reduce || c.op.Kind == graph.AllToAll)
}

func place(s string) int {
	if n, err := strconv.Atoi(s); err == nil {
		return n
	}
	return -1
}

// total describes several tensors as one.
func (t tensors) total() (dtype tensor.DType, shape tensor.Shape) {
	if len(slices.Compact(slices.Clone(t.dtypes))) == 1 {
		dtype = dtypeOf(t.dtypes[0])
	}
	var sum int64
	for _, s := range t.shapes {
		n, ok := s.Count()
		if !ok || n > math.MaxInt64/16-sum {
			return dtype, nil
		}
		shape, sum = s, sum+n
	}
	if len(t.shapes) > 1 {
		shape = tensor.Shape{sum}
	}
	return dtype, shape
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
