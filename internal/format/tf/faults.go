package tf

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A fault is an edge that does not fit TensorFlow 1's control flow around it. It is
// found before nodes have ranks, and becomes a finding when its body is copied.
type fault struct {
	kind     faultKind
	from, to int32
	other    int32 // for needsBothBranches, the input from the other branch
}

// Each faultKind has a cause of the same name in package finding.
type faultKind uint8

const (
	// TensorFlow cannot run a graph with one of these, wherever it is.
	edgeCrossesFrames faultKind = iota
	loopNodeOutsideLoop
	enterFromOtherFrame
	// These keep a node from running.
	edgeLeavesBranch
	needsBothBranches
	// These leave it open when a node runs.
	predicatesNotNested
	iterationsUnknown
)

func (f *flow) addFault(kind faultKind, from, to int32) {
	f.faults = append(f.faults, fault{kind: kind, from: from, to: to})
}

// dropHarmlessFaults leaves out the odd branching that no collective is near.
func (f *flow) dropHarmlessFaults(next successors) {
	if f.faults == nil {
		return
	}
	collectives := f.collectives()
	after, before := f.downstream(next, collectives), f.upstream(collectives)
	f.faults = slices.DeleteFunc(f.faults, func(x fault) bool {
		switch x.kind {
		case edgeLeavesBranch, needsBothBranches:
			return !before.reached(x.to) && !after.reached(x.from)
		case predicatesNotNested, iterationsUnknown:
			return !before.reached(x.to)
		}
		return false
	})
}

// noteFaults reports the faults and the cycle of a body that has just been copied.
func (c *copier) noteFaults() {
	if c.flow != nil {
		for _, x := range c.flow.faults {
			c.r.notes.Add(c.causeOf(x), c.ids[x.to])
		}
	}
	if cycle := c.plan.cycle; cycle != nil {
		cause := finding.EdgeCycle{SPMD: len(c.r.ranks) == 1}
		for _, v := range cycle {
			cause.Nodes = append(cause.Nodes, c.describe(v))
		}
		c.r.notes.Add(cause, c.nodesOf(cycle[0])...)
	}
}

func (c *copier) causeOf(x fault) finding.Cause {
	edge := finding.FlowEdge{From: c.describe(x.from), To: c.describe(x.to)}
	blocking := finding.BlockingEdge{FlowEdge: edge, SPMD: len(c.r.ranks) == 1}
	switch x.kind {
	case edgeCrossesFrames:
		return finding.EdgeCrossesFrames{BlockingEdge: blocking}
	case loopNodeOutsideLoop:
		return finding.LoopNodeOutsideLoop{BlockingEdge: blocking}
	case enterFromOtherFrame:
		return finding.EnterFromOtherFrame{BlockingEdge: blocking}
	case edgeLeavesBranch:
		return finding.EdgeLeavesBranch{BlockingEdge: blocking}
	case needsBothBranches:
		return finding.NeedsBothBranches{BlockingEdge: blocking, Other: c.describe(x.other)}
	case predicatesNotNested:
		return finding.PredicatesNotNested{FlowEdge: edge}
	}
	return finding.IterationsUnknown{FlowEdge: edge}
}

// describe gives node v as it is written, so that all its copies share one finding.
// A function's node has no one rank in a file whose devices may each call it.
func (c *copier) describe(v int32) finding.Node {
	n := finding.Node{ID: graph.None, Rank: graph.NoRank, Name: c.name(v), Place: c.pos(v)}
	if c.caller == nil || len(c.file.devices) == 1 {
		n.Rank = c.rank(v)
	}
	return n
}
