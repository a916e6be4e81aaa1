package live

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
	"github.com/lockstep-sched/lockstep/tensor"
)

// These tests are the quick form of those in package program, which then says what differs.

// An Op is what a call does. Processes should share equal ones.
type Op struct {
	trace.Op
	tag    int
	makes  bool // it makes its group
	dtype  tensor.DType
	count  int64 // of elements, or unknown
	splits bool

	execution *execution // or nil
}

const unknown = -1

// NewOp describes a call. Transfers pair only with those of the same tag. A receive from any rank has no peer.
func NewOp(op trace.Op, tag int) *Op {
	dtype, shape := op.Total()
	count, known := shape.Count()
	if !known {
		count = unknown
	}
	return &Op{Op: op, tag: tag, dtype: dtype, count: count, splits: len(op.Splits[0])+len(op.Splits[1]) > 0}
}

// NewMaking describes the making of a group, for which its members wait for each other.
func NewMaking(name string) *Op {
	op := trace.Op{Name: name, Type: name, Kind: graph.Barrier, Root: trace.NoSlot}
	return &Op{Op: op, makes: true, count: unknown}
}

func (op *Op) isTransfer() bool { return op.Kind.PointToPoint() }

// needsAll reports whether the call cannot finish on this rank until all its members have issued it.
func (op *Op) needsAll() bool {
	switch op.Kind {
	case graph.AllReduce, graph.AllGather, graph.ReduceScatter, graph.Barrier, graph.Recv:
		return true
	}
	return false
}

// A fit says how well the calls of two members go together.
type fit uint8

const (
	agrees   fit = iota
	corrupts     // the call finishes, with wrong numbers
	mayHang
)

func differ[T comparable](a, b, unknown T) bool { return a != b && a != unknown && b != unknown }

// fit leaves the sizes of calls with splits to [splitsAgree].
func (op *Op) fit(other *Op) fit {
	switch {
	case op == other:
		return agrees
	case op.Kind != other.Kind && !op.isTransfer(), op.Attrs != other.Attrs,
		op.Kind.Rooted() && differ(op.Root, other.Root, trace.NoSlot),
		!op.splits && !other.splits && differ(op.count, other.count, unknown),
		differ(op.dtype.Size(), other.dtype.Size(), 0):
		return mayHang
	case differ(op.dtype, other.dtype, ""), differ(op.Reduce, other.Reduce, ""):
		return corrupts
	}
	return agrees
}

// splitsAgree reports whether each member sends another what that one expects. The ops are by slot, and are
// of one kind. Those of members that are not seen are nil.
func splitsAgree(ops []*Op) bool {
	n := len(ops)
	misfit := func(counts []int64) bool { return len(counts) > 0 && len(counts) != n }
	if slices.ContainsFunc(ops, func(op *Op) bool { return op != nil && slices.ContainsFunc(op.Splits[:], misfit) }) {
		return false
	}
	for from, sender := range ops {
		for to, receiver := range ops {
			if sender == nil {
				break
			}
			if receiver == nil || sender.Kind == graph.Gather && trace.Slot(to) != sender.Root {
				continue
			}
			if differ(sender.sends(to, n), receiver.expects(from, to, n), unknown) {
				return false
			}
		}
	}
	return true
}

func (op *Op) share(members int) int64 {
	if op.count > 0 && (op.Kind == graph.AllToAll || op.Kind == graph.ReduceScatter) {
		return op.count / int64(members)
	}
	return op.count
}

func (op *Op) sends(to, members int) int64 {
	if counts := op.Splits[0]; len(counts) > 0 {
		return counts[to]
	}
	return op.share(members)
}

func (op *Op) expects(from, self, members int) int64 {
	switch counts := op.Splits[1]; {
	case len(counts) > 0:
		return counts[from]
	case op.Kind == graph.ReduceScatter:
		return op.sends(self, members)
	}
	return op.share(members)
}
