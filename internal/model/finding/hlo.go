package finding

// These are found in XLA's HLO modules.

// What is taken for granted of modules.
const (
	ModulesInOneOrder    Assumed = "modules-in-one-order"
	OtherProcessesAgree  Assumed = "other-processes-agree"
	UnshardedInputsAgree Assumed = "unsharded-inputs-agree"
)

// Modules is the extent of a proof about modules, which is never how they are called.
type Modules struct{ Count int }

func (Modules) Class() Class { return Class{"modules", Extent} }

// LastStagesChosen lists the files of a dump that were checked, and counts them all.
type LastStagesChosen struct {
	Files  int
	Chosen []string
}

func (LastStagesChosen) Class() Class { return Class{"last-stages-chosen", Assumption} }

// PartitionerAddsNone is what is taken for granted of a sharded module that has collectives already.
type PartitionerAddsNone struct{}

func (PartitionerAddsNone) Class() Class { return Class{"partitioner-adds-none", Assumption} }

// DevicesGuessed is a module that does not show on how many devices it runs.
type DevicesGuessed struct{ Devices int }

func (DevicesGuessed) Class() Class { return Class{"devices-guessed", Assumption} }

// CustomCallsAreCompute is what is taken for granted of custom calls that the options do not name.
type CustomCallsAreCompute struct{}

func (CustomCallsAreCompute) Class() Class { return Class{"custom-calls-are-compute", Assumption} }

// EdgesBeforeOptimization is a rewrite of a module that XLA has yet to optimize.
type EdgesBeforeOptimization struct{}

func (EdgesBeforeOptimization) Class() Class { return Class{"edges-before-optimization", Warning} }

// ConstantsElided is a module that was printed without its large constants.
type ConstantsElided struct{ File string }

func (ConstantsElided) Class() Class { return Class{"constants-elided", Warning} }

// TargetsNeedOneModule is targets that were given for several modules.
type TargetsNeedOneModule struct{}

func (TargetsNeedOneModule) Class() Class { return Class{"targets-need-one-module", Obstacle} }

// NoCommonOrder is processes' modules that differ once each has been ordered.
type NoCommonOrder struct{ Differences []Difference }

func (NoCommonOrder) Class() Class { return Class{"no-common-order", Obstacle} }

// NotPartitioned is a sharded module to which XLA has yet to add the collectives.
type NotPartitioned struct{ File string }

func (NotPartitioned) Class() Class { return Class{"not-partitioned", Doubt} }

// UnknownOpcode is an opcode that is named like a collective. It comes wrapped in a [Located].
type UnknownOpcode struct{ Opcode string }

func (UnknownOpcode) Class() Class { return Class{"unknown-opcode", Doubt} }

// StartNotAwaited is an asynchronous op whose computation does not hold its done.
type StartNotAwaited struct {
	Op          Node
	Computation string
}

func (StartNotAwaited) Class() Class { return Class{"start-not-awaited", Doubt} }

// CallCountUnknown is an op, such as a sort, that may run a computation which communicates any number of times.
type CallCountUnknown struct{ Op Node }

func (CallCountUnknown) Class() Class { return Class{"call-count-unknown", Doubt} }

// PairsUnknown is a send or a receive that does not list its senders and receivers.
type PairsUnknown struct{ Op Node }

func (PairsUnknown) Class() Class { return Class{"pairs-unknown", Doubt} }

// TransferSpansComputations is a send or a receive whose other end is in another computation.
type TransferSpansComputations struct{ Op Node }

func (TransferSpansComputations) Class() Class { return Class{"transfer-spans-computations", Doubt} }

// PredicatesUntraced is a module in which the search for such predicates ran out.
type PredicatesUntraced struct{ File string }

func (PredicatesUntraced) Class() Class { return Class{"predicates-untraced", Doubt} }

// The rest are found between processes.

// OnlyCompiled is modules in which nothing was found to differ. That does not show how they are called.
type OnlyCompiled struct{ Processes int }

func (OnlyCompiled) Class() Class { return Class{"only-compiled", Doubt} }

// ModuleMissing is a module that communicates, and that some processes lack.
type ModuleMissing struct {
	Module, File string
	Ranks        []int
}

func (ModuleMissing) Class() Class { return Class{"module-missing", Doubt} }

// CompiledInOtherOrder is two files that Rank compiled in this order, and OtherRank in the opposite one.
type CompiledInOtherOrder struct {
	Rank, OtherRank int
	First, Then     string
}

func (CompiledInOtherOrder) Class() Class { return Class{"compiled-in-other-order", Doubt} }

// UnscheduledModulesDiffer is two modules that XLA may yet order differently.
type UnscheduledModulesDiffer struct{ Files [2]string }

func (UnscheduledModulesDiffer) Class() Class { return Class{"unscheduled-modules-differ", Doubt} }

// PredicatesDiffer is a loop or a conditional whose predicate two processes compute in different ways.
type PredicatesDiffer struct {
	Type string
	Ops  [2]Node
	// Constants holds those in the test of each loop, if they differ.
	Constants [][]string
}

func (PredicatesDiffer) Class() Class { return Class{"predicates-differ", Doubt} }

// PredicatesUncompared is two modules in which the comparison of predicates ran out.
type PredicatesUncompared struct{ Files [2]string }

func (PredicatesUncompared) Class() Class { return Class{"predicates-uncompared", Doubt} }

// FeedsDiffer is a collective whose operands two processes compute in different ways.
type FeedsDiffer struct{ Ops [2]Node }

func (FeedsDiffer) Class() Class { return Class{"feeds-differ", Doubt} }

// A Packing is the ranks that pack the operands of a collective in one order, and the op of one of them.
type Packing struct {
	Ranks []int
	Op    Node
}

// PackedDifferently is a collective into which processes pack the same operands in different orders.
type PackedDifferently struct{ Sides []Packing }

func (PackedDifferently) Class() Class { return Class{"packed-differently", Mismatch} }

func (c PackedDifferently) Suspects() []Suspect {
	return minorityOf(c.Sides, func(p Packing) []int { return p.Ranks })
}

// A DeviceCount is the ranks that compiled a module for one number of devices, and the file of one of them.
type DeviceCount struct {
	Ranks   []int
	Devices int
	File    string
}

// DeviceCountsDiffer is a module that processes compiled for different numbers of devices.
type DeviceCountsDiffer struct{ Sides []DeviceCount }

func (DeviceCountsDiffer) Class() Class { return Class{"device-counts-differ", Mismatch} }

func (c DeviceCountsDiffer) Suspects() []Suspect {
	return minorityOf(c.Sides, func(d DeviceCount) []int { return d.Ranks })
}

// minorityOf is [Minority] for sides that hold more than their ranks.
func minorityOf[S any](sides []S, ranksOf func(S) []int) []Suspect {
	ranks := make([][]int, len(sides))
	for i, side := range sides {
		ranks[i] = ranksOf(side)
	}
	return Minority(ranks...)
}
