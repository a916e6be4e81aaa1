package trace

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// A detailer turns the splits and origins of one rank's calls into those of a graph. Calls
// share them there as they do here.
type detailer struct {
	*rank
	splits map[usedOp]*graph.Splits
	calls  map[*Origin]*graph.CallInfo // of all ranks
}

type usedOp struct {
	op    OpID
	group GroupID
}

func (o *Origin) inGraph() *graph.CallInfo {
	if o.Stack == nil && o.Operand == "" && o.Thread == "" && o.Stream == "" {
		return nil
	}
	call := &graph.CallInfo{Operand: o.Operand, Thread: o.Thread, Stream: o.Stream, Stack: make([]string, len(o.Stack))}
	for i, frame := range o.Stack {
		call.Stack[i] = frame.Text
	}
	return call
}

func (op *Op) hasSplits() bool { return len(op.Splits[0])+len(op.Splits[1]) > 0 }

// whole reports whether all of a group's members are known, and have a trace.
func (g *group) whole() bool { return !g.inferred && len(g.members) >= len(g.slots) }

// losesSplits reports whether a rank has splits that may not be compared, since a count
// stands for a member by its slot.
func (r *rank) losesSplits() bool {
	return slices.ContainsFunc(r.ops, (*Op).hasSplits) &&
		slices.ContainsFunc(r.Calls, func(c Call) bool { return r.Op(c).hasSplits() && !r.joined[c.Group].whole() })
}

func (d *detailer) add(op *graph.Op, c Call) {
	origin, known := d.origin(c), false
	if op.Call, known = d.calls[origin]; !known {
		op.Call = origin.inGraph()
		d.calls[origin] = op.Call
	}
	called, g := d.Op(c), d.joined[c.Group]
	switch key := (usedOp{c.Op, c.Group}); {
	case !called.hasSplits():
	case !g.whole():
		op.Shape = nil // the members' sizes may rightly differ
	case d.splits[key] == nil:
		d.splits[key] = &graph.Splits{Send: g.byRank(called.Splits[0]), Recv: g.byRank(called.Splits[1])}
		fallthrough
	default:
		op.Splits = d.splits[key]
	}
}

// byRank puts counts that are in the order of the slots into that of the ranks.
func (g *group) byRank(counts []int64) []int64 {
	if len(counts) != len(g.slots) || slices.IsSorted(g.slots) {
		return counts
	}
	sorted, ranks := make([]int64, len(counts)), slices.Sorted(slices.Values(g.slots))
	for slot, rank := range g.slots {
		place, _ := slices.BinarySearch(ranks, rank)
		sorted[place] = counts[slot]
	}
	return sorted
}
