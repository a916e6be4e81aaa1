package tf

import (
	"slices"
)

// source returns the region in which an input is alive, or nil on a cycle.
func (f *flow) source(in ref) *region {
	at := f.regions[in.node]
	switch role := f.op(in.node).role; {
	case at == nil:
	case role == enterRole:
		return f.loopOf[in.node].test
	case role == triggerRole: // it fires even in a branch that is not taken
		for at.cond != nil {
			at = at.parent
		}
	case role == switchRole && !in.isControl():
		if c := f.condOf[in.node]; c != nil {
			if port := min(int(in.port), len(c.branches)-1); port != c.decided {
				return c.branches[port]
			}
			return at
		}
		if l := at.frame(); l != nil && in.port == 1 {
			return l.body
		}
	}
	return at
}

// join returns the innermost region of a node's inputs or, for a node that
// needs only one of them alive, the region that holds them all.
func (f *flow) join(v int32, anyInput bool) *region {
	var at *region
	var from int32
	for _, in := range f.inputs(v) {
		source := f.source(in)
		switch {
		case source == nil || source == at || f.isBackEdge(in.node, v):
		case at == nil:
			at, from = source, in.node
		case source.frame() != at.frame():
			f.addFault(edgeCrossesFrames, in.node, v)
		case anyInput:
			if !in.isControl() || f.op(v).role == triggerRole {
				at, _, _ = diverge(at, source)
			}
		default:
			if inner := f.narrow(at, source, from, in, v); inner != at {
				at, from = inner, in.node
			}
		}
	}
	if at == nil {
		return f.root
	}
	return at
}

// narrow returns the region of node v, which is at least in at, on account of
// the node from, given one more input that is alive in source.
func (f *flow) narrow(at, source *region, from int32, in ref, v int32) *region {
	_, a, b := diverge(at, source)
	switch {
	case b == nil:
		return at
	case a == nil:
		if in.isControl() && source.cond != nil && len(f.operands(v)) > 0 && !f.isPivot(in.node) {
			f.addFault(edgeLeavesBranch, in.node, v)
		}
		return source
	case a.cond == nil || b.cond == nil || f.predicateSource(a.cond) != f.predicateSource(b.cond):
		f.addFault(predicatesNotNested, in.node, v)
	case slices.Index(a.cond.branches, a) != slices.Index(b.cond.branches, b):
		f.faults = append(f.faults, fault{kind: needsBothBranches, from: in.node, to: v, other: from})
	case b.cond.gradient:
		return source
	}
	if a.cond == nil { // a loop's body, against a cond in its test
		return at
	}
	if source.depth() > at.depth() && !a.cond.gradient {
		return source
	}
	return at
}

// isPivot reports whether a node only stands for the choice of a branch.
func (f *flow) isPivot(v int32) bool {
	in := f.operands(v)
	return f.op(v).shape == sameValue && len(in) > 0 && f.op(in[0].node).role == switchRole
}

// predicateSource returns the tensor that a cond's predicate is a copy of.
func (f *flow) predicateSource(c *cond) ref {
	r := c.predicate
	for range maxHops {
		in := f.operands(r.node)
		if f.op(r.node).shape != sameValue || len(in) == 0 {
			break
		}
		r = in[0]
	}
	return r
}
