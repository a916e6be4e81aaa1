package finding

import "github.com/lockstep-sched/lockstep/tensor"

// These are found in traces, whatever their source.

// A Source is a kind of trace. What a report calls the files, and its advice on how
// to record more, depend on it.
type Source string

// The sources.
const (
	FlightRecorder Source = "flight-recorder"
	Chakra         Source = "chakra"
)

// RecordedCalls is the extent of a trace.
type RecordedCalls struct{}

func (RecordedCalls) Class() Class { return Class{"recorded-calls", Extent} }

// FilesLeftOut is files that could not be read, among others that could.
type FilesLeftOut struct {
	Errors []string // one for each file
	Ranks  []int    // the same, or nil if a file is only part of a rank's trace
}

func (FilesLeftOut) Class() Class { return Class{"files-left-out", Doubt} }

// TracesMissing is ranks of the job that left no trace.
type TracesMissing struct {
	Source Source
	Ranks  []int
}

func (TracesMissing) Class() Class { return Class{"traces-missing", Doubt} }

// OnlyOneTrace is a trace of a run with no other to compare it with.
type OnlyOneTrace struct{ Source Source }

func (OnlyOneTrace) Class() Class { return Class{"only-one-trace", Doubt} }

// A GroupUse is some of the ranks that use a group.
type GroupUse struct {
	Group string
	Ranks []int
	File  string // of the first of them
}

// GroupsWithOneUser is groups that only one rank uses, and whose members are not listed.
type GroupsWithOneUser struct{ Uses []GroupUse }

func (GroupsWithOneUser) Class() Class { return Class{"groups-with-one-user", Doubt} }

// InFewerGroups is ranks that use fewer of the groups without a list of members than others do.
type InFewerGroups struct{ Ranks []int }

func (InFewerGroups) Class() Class { return Class{"in-fewer-groups", Doubt} }

// TracesMisnumbered is traces that use a group which does not hold the rank that they were taken for.
type TracesMisnumbered struct{ Uses []GroupUse }

func (TracesMisnumbered) Class() Class { return Class{"traces-misnumbered", Doubt} }

// GroupsRestarted is names that a later group took over, so that their sequence numbers start again.
type GroupsRestarted struct{ Uses []GroupUse }

func (GroupsRestarted) Class() Class { return Class{"groups-restarted", Doubt} }

// EarlierCallsAgree is what is taken for granted of the calls that traces no longer hold.
type EarlierCallsAgree struct {
	Source          Source
	FinishedLeftOut bool
}

func (EarlierCallsAgree) Class() Class { return Class{"earlier-calls-agree", Assumption} }

// Uncompared says which calls are taken to agree, since the traces do not show which belong together.
type Uncompared struct {
	Transfers   bool // they cannot be counted from the first
	Misnumbered bool // the collectives of groups whose members number them differently
}

func (Uncompared) Class() Class { return Class{"calls-uncompared", Assumption} }

// NothingCompared is traces that hold no call to compare.
type NothingCompared struct {
	Source       Source
	CallsLeftOut bool // they may lack calls that were made
}

func (NothingCompared) Class() Class { return Class{"nothing-compared", Doubt} }

// Unrecorded says which values the traces leave out, and the ranks are taken to agree on.
type Unrecorded struct {
	Source                    Source
	Reductions, Roots, Splits bool
}

func (Unrecorded) Class() Class { return Class{"values-unrecorded", Assumption} }

// NotSwapped is what is taken for granted of calls that look alike and have no stack.
type NotSwapped struct{ Source Source }

func (NotSwapped) Class() Class { return Class{"not-swapped", Assumption} }

// In the next two, Calls holds the first such call of each rank that has one.

// PeerUnknown is transfers whose other end is not known as a rank of the job.
type PeerUnknown struct{ Calls []Side }

func (PeerUnknown) Class() Class { return Class{"peer-unknown", Doubt} }

// LastCallMayHaveFailed is last calls of which the traces say only that they ended.
type LastCallMayHaveFailed struct {
	Source Source
	Calls  []Side
}

func (LastCallMayHaveFailed) Class() Class { return Class{"last-call-may-have-failed", Doubt} }

// TransfersPresumed is transfers that were taken for finished batches, though they may be unfinished.
type TransfersPresumed struct {
	Calls []Side // the last of each rank
}

func (TransfersPresumed) Class() Class { return Class{"transfers-presumed", Doubt} }

// An Identity is what tells apart calls that look alike.
type Identity string

// The identities.
const (
	ByCallSite Identity = "call-site"
	ByOperand  Identity = "operand"
)

// A Meeting is two ranks' calls that are one collective, though their identities differ.
type Meeting struct {
	Group      string
	Ops        [2]Node
	Identities [2]string
}

// A Reordering is some ranks that make two calls in another order than others do.
type Reordering struct {
	By Identity
	// Sides are the ranks that agree with the first op of the first meeting, and
	// those that agree with its second.
	Sides [2][]int
	// Meetings lacks its second if the evidence is that each identity meets its like elsewhere.
	Meetings [2]Meeting
	// Packed is set if it is the parts of one call's tensor that are in another order.
	Packed bool
}

// CallsSwapped is calls that look alike, and that ranks make in different orders.
type CallsSwapped struct{ Swaps []Reordering }

func (CallsSwapped) Class() Class { return Class{"calls-swapped", Mismatch} }

func (c CallsSwapped) Suspects() (suspects []Suspect) {
	seen := map[Suspect]bool{}
	for _, swap := range c.Swaps {
		for _, s := range Minority(swap.Sides[:]...) {
			if !seen[s] {
				seen[s], suspects = true, append(suspects, s)
			}
		}
	}
	return suspects
}

// SwappedOrRootChanges is a swap of calls with a root that the traces do not record.
// A root and the other ranks often call from different lines, and may trade roles.
type SwappedOrRootChanges struct{ Swaps []Reordering }

func (SwappedOrRootChanges) Class() Class { return Class{"swapped-or-root-changes", Doubt} }

// SwappedOrRenamed is a swap that only the names of the operands show, which a compiler chose.
type SwappedOrRenamed struct{ Swaps []Reordering }

func (SwappedOrRenamed) Class() Class { return Class{"swapped-or-renamed", Doubt} }

// A Tensor is one operand of a call. Its type or its shape may be unknown.
type Tensor struct {
	DType tensor.DType `evidence:"dtype"`
	Shape tensor.Shape
}

// A Part is a part of a loop or a conditional.
type Part string

// The parts. End follows the others.
const (
	Test   Part = "test"
	Body   Part = "body"
	Branch Part = "branch"
	End    Part = "end"
)

// A Boundary is the place in a program at which a part of a loop or a conditional starts.
type Boundary struct {
	Part       Part
	Branch     int  // which one, if the part is a branch
	Iterations *int // of a loop, if that is known
}

// An Entry is what some ranks have at one position of a program: a call, a boundary,
// or nothing, since their program has ended. Then only Ranks and the file of Op are set.
type Entry struct {
	Ranks    []int
	Op       Node
	Type     string // the source's name for the op, as in "all-reduce" or "while"
	Group    string
	Reduce   tensor.Reduction
	Tensors  []Tensor
	Pairs    [][2]int
	Attrs    string
	Boundary *Boundary
}

// A Difference is the first position at which two programs differ.
type Difference struct {
	Common  int // the calls before it
	Entries [2]Entry
}

// ProgramsDiffer is ranks that should launch the same, and do not. Each difference is
// between the largest set of ranks that agree, which comes first, and another such set.
type ProgramsDiffer struct{ Differences []Difference }

func (ProgramsDiffer) Class() Class { return Class{"programs-differ", Mismatch} }

func (c ProgramsDiffer) Suspects() []Suspect {
	sides := [][]int{c.Differences[0].Entries[0].Ranks}
	for _, d := range c.Differences {
		sides = append(sides, d.Entries[1].Ranks)
	}
	return Minority(sides...)
}
