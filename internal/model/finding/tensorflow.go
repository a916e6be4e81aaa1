package finding

// These are found in TensorFlow's files. A Node here is a node as it is written, which
// may run as several nodes of the graph, so it has no ID.

// FunctionsUncalled lists the functions that communicate, and that nothing calls.
type FunctionsUncalled struct{ Functions []string }

func (FunctionsUncalled) Class() Class { return Class{"functions-uncalled", Assumption} }

// OutputsFetchedApart is a graph whose steps are its signatures, or else its train_op.
type OutputsFetchedApart struct{ Signatures bool }

func (OutputsFetchedApart) Class() Class { return Class{"outputs-fetched-apart", Assumption} }

// StepsFetchedApart is the extent of a graph that has collectives outside its own steps.
type StepsFetchedApart struct{}

func (StepsFetchedApart) Class() Class { return Class{"steps-fetched-apart", Extent} }

// OutputSpansSteps is an output of one rank's graph that needs the collectives of two steps.
type OutputSpansSteps struct{ Output string }

func (OutputSpansSteps) Class() Class { return Class{"output-spans-steps", Doubt} }

// OneWorkerForAll is a file with several devices, whose groups reach other workers too.
type OneWorkerForAll struct{ File string }

func (OneWorkerForAll) Class() Class { return Class{"one-worker-for-all", Assumption} }

// OneSender is a broadcast of which only some members were given.
type OneSender struct{}

func (OneSender) Class() Class { return Class{"one-sender", Assumption} }

// AllRanksTakePart is a custom op type, whose nodes name no group.
type AllRanksTakePart struct{ Type string }

func (AllRanksTakePart) Class() Class { return Class{"all-ranks-take-part", Assumption} }

// KeysAtRunTime is collectives whose instance keys are not constants.
type KeysAtRunTime struct{}

func (KeysAtRunTime) Class() Class { return Class{"keys-at-run-time", Assumption} }

// GroupAtRunTime is collectives whose group keys are not constants. Group is the name
// under which they are read.
type GroupAtRunTime struct{ Group string }

func (GroupAtRunTime) Class() Class { return Class{"group-at-run-time", Doubt} }

// DeviceAmbiguous is a collective on a device whose name fits several ranks.
type DeviceAmbiguous struct {
	Op         Node
	Device     string
	Candidates int
}

func (DeviceAmbiguous) Class() Class { return Class{"device-ambiguous", Doubt} }

// NcclPeerUnplaced is an NcclReduce or NcclBroadcast with a producer or a consumer whose
// device is not known.
type NcclPeerUnplaced struct{ Op, Peer Node }

func (NcclPeerUnplaced) Class() Class { return Class{"nccl-peer-unplaced", Doubt} }

// FunctionRunsUnseen is a node, such as a dataset's, that holds a function which
// communicates, and does not say when it runs it.
type FunctionRunsUnseen struct {
	Node Node
	Type string
}

func (FunctionRunsUnseen) Class() Class { return Class{"function-runs-unseen", Doubt} }

// CompiledByXLA is a function, or else one call, whose collectives XLA orders anew.
type CompiledByXLA struct {
	Function string
	Call     Node
}

func (CompiledByXLA) Class() Class { return Class{"compiled-by-xla", Doubt} }

// GroupSizesDiffer is a group whose ops declare different sizes for it.
type GroupSizesDiffer struct {
	Group string
	Sides []DeclaredSize
}

// A DeclaredSize is a size, and the ranks that declare it.
type DeclaredSize struct {
	Size  int
	Ranks []int
}

func (GroupSizesDiffer) Class() Class { return Class{"group-sizes-differ", Mismatch} }

func (c GroupSizesDiffer) Suspects() []Suspect {
	ranks := make([][]int, len(c.Sides))
	for i, side := range c.Sides {
		ranks[i] = side.Ranks
	}
	return Minority(ranks...)
}

// GroupSizeWrong is a group that more or fewer ranks join than its ops declare. It has
// no suspects, since nothing says which ranks should have joined.
type GroupSizeWrong struct {
	Group   string
	Size    int
	Members []int
}

func (GroupSizeWrong) Class() Class { return Class{"group-size-wrong", Mismatch} }

// NcclSizeWrong is an NcclAllReduce that is on more or fewer devices than it declares.
type NcclSizeWrong struct {
	Key     string
	Size    int
	Members []int
}

func (NcclSizeWrong) Class() Class { return Class{"nccl-size-wrong", Mismatch} }

// The rest concern TensorFlow 1's control flow: Switch, Merge, Enter and Exit nodes.

// A FlowEdge is an edge that does not fit the branches and loops around it.
type FlowEdge struct{ From, To Node }

// A BlockingEdge is a FlowEdge that can keep its target from ever running.
type BlockingEdge struct {
	FlowEdge
	SPMD bool `evidence:"spmd"` // every rank has it
}

func (e BlockingEdge) Suspects() []Suspect {
	if e.SPMD || e.To.Rank < 0 {
		return nil
	}
	return Accuse(Absent, e.To.Rank)
}

// EdgeCrossesFrames is an edge between two loops, or into or out of one.
type EdgeCrossesFrames struct{ BlockingEdge }

func (EdgeCrossesFrames) Class() Class { return Class{"edge-crosses-frames", Deadlock} }

// LoopNodeOutsideLoop is an Exit, NextIteration or LoopCond whose input is in no loop.
type LoopNodeOutsideLoop struct{ BlockingEdge }

func (LoopNodeOutsideLoop) Class() Class { return Class{"loop-node-outside-loop", Deadlock} }

// EnterFromOtherFrame is an Enter whose input is not in the frame around its loop.
type EnterFromOtherFrame struct{ BlockingEdge }

func (EnterFromOtherFrame) Class() Class { return Class{"enter-from-other-frame", Deadlock} }

// EdgeLeavesBranch is a control edge out of a branch that may not be taken.
type EdgeLeavesBranch struct{ BlockingEdge }

func (EdgeLeavesBranch) Class() Class { return Class{"edge-leaves-branch", Deadlock} }

// NeedsBothBranches is a node with one input from each branch: From and Other.
type NeedsBothBranches struct {
	BlockingEdge
	Other Node
}

func (NeedsBothBranches) Class() Class { return Class{"needs-both-branches", Deadlock} }

// PredicatesNotNested is a node with inputs from the branches of unrelated conditionals.
type PredicatesNotNested struct{ FlowEdge }

func (PredicatesNotNested) Class() Class { return Class{"predicates-not-nested", Doubt} }

// IterationsUnknown is a NextIteration whose input is not in its loop's body.
type IterationsUnknown struct{ FlowEdge }

func (IterationsUnknown) Class() Class { return Class{"iterations-unknown", Doubt} }
