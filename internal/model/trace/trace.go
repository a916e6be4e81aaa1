// Package trace judges what ranks were seen to do. A graph says what may happen; a
// [Trace] is the calls that one rank made, whether a dump, a log or a compiler shows
// them. A reader only parses its files into traces, and passes them to one of these:
//
//   - [Job.Align] for the ranks of a run, whose calls meet by their position in each group;
//   - [Compare] for copies of one program, which must hold the very same calls;
//   - [Job.Members] for files that are graphs already, and leave only their groups open.
//
// Align takes these steps:
//
//  1. It settles each group's members (members.go), and how far each member got (progress.go, transfers.go).
//  2. It finds the ranks that others wait for and that wait for nobody (stalls.go). A trace does not say which
//     unfinished call holds a rank up, so a rank waits behind a suspect if any of them leads there (waits.go).
//  3. Only the ranks left over are judged by their first unfinished call (cycles.go). A cycle is a deadlock only if
//     nothing else could explain each of its links.
//  4. It writes the calls that can be compared as a graph (trim.go, nodes.go), less those that are settled
//     (settled.go). Package schedule compares their values and, if nothing hangs, judges their order.
package trace

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Trace is the calls of one rank, in the order in which it issued them.
//
// There may be millions of calls, and few different ones. So a [Call] only holds
// numbers, and a parser adds each distinct group, op and origin just once.
type Trace struct {
	Rank int
	File string
	// Text is set if the places of the calls are lines, and not offsets in bytes.
	Text  bool
	Calls []Call
	// Listed holds the members of the groups that the trace lists, used or not, in the
	// order in which peers and roots count them. Traces should share equal lists.
	Listed map[string][]int
	Limits Limits

	groups      []Group
	ops         []*Op
	origins     []*Origin
	sharesCalls bool
}

// Limits say what a trace cannot show. A verdict claims no more than they allow.
type Limits struct {
	// StartLost is set if the oldest calls are gone, as from a ring buffer that has wrapped.
	StartLost bool
	// FinishedLeftOut is set if a call that the trace lacks may have finished.
	FinishedLeftOut bool
	// These are set if the source leaves such values out of some or all of its calls.
	NoReductions, NoRoots, NoSplits bool
	// Compiled is set if a compiler gave the calls their origins. It may number and
	// name them differently on each rank.
	Compiled bool
	// OrderOpen is set if a compiler may yet change the order. Only [Compare] allows it.
	OrderOpen bool

	// These two are set if it shows more than most. SwapsKnown means that swaps have been looked for in all
	// calls, of which it holds few. WaitsKnown means that its rank is held up by the calls that it shows as
	// unfinished, and by no other.
	SwapsKnown, WaitsKnown bool
}

// A Call is one op that a rank issued.
type Call struct {
	// Seq is the number of a collective in its group, counted from 1. It is the same
	// on all members. A transfer's number is only shown, since its two ends share none.
	Seq    int32
	Group  GroupID
	Op     OpID
	Origin OriginID
	Place  int32 // in the file
	State  State
	// Batched is set if it was launched together with the call before it.
	Batched bool
}

// These number the entries of one trace's tables.
type (
	// A GroupID is returned by [Trace.AddGroup].
	GroupID int32
	// An OpID is returned by [Trace.AddOp].
	OpID int32
	// An OriginID is returned by [Trace.AddOrigin]. The zero OriginID is an origin that is not known.
	OriginID int32
)

// A State says how far a call got.
type State uint8

// The states.
const (
	Issued State = iota
	// Started is a call that its device has begun. Few sources tell that from Issued.
	Started
	Finished
	// Ended is a call that has finished or failed; the source does not say which.
	Ended
	// Presumed is a transfer that is taken to have finished, though it would look the same if it had not.
	Presumed
)

func (s State) unfinished() bool { return s == Issued || s == Started }

// A Group is a communicator, as one trace names it.
type Group struct {
	Name string
	// Description is the user's own word for it, such as "TENSOR_MODEL_PARALLEL_GROUP".
	Description string
	// Independent is set if its calls progress whatever the rank's other groups do, as gloo's do.
	Independent bool
	// Misnumbered is set if its members may give one collective different numbers.
	Misnumbered bool
	// Counters, if not nil, say how far the rank got, which a trace with calls left out may not show.
	Counters *Counters
	// World is set if it holds every rank, unless its members are listed.
	World bool
	// Key tells [Compare] which groups are the same, where their names are cut short.
	Key string
}

// Counters are the numbers of the last collectives that a rank issued and finished in a group.
type Counters struct{ Issued, Finished int32 }

// An Op is what a call does. Values that are left unknown are not compared.
type Op struct {
	Name string // short, as in "all_reduce"
	Type string // as the source spells it, as in "nccl:all_reduce"
	Kind graph.Kind
	// Tensors are what this rank contributes or, if it only receives, what it gets.
	Tensors []Tensor
	Reduce  tensor.Reduction
	// Attrs spells out anything else on which the members must agree.
	Attrs string

	Root       Slot     // of a kind that has one
	Self, Peer Slot     // the two ends of a transfer
	Pairs      [][2]int // the senders and receivers, if the op names those of all ranks
	// Splits count, by slot, the elements that it sends to each member and receives from each.
	// See [graph.Splits].
	Splits [2][]int64

	// Boundary, if not nil, makes the op a mark in a program, which launches nothing.
	// Only [Compare] allows it.
	Boundary *finding.Boundary
}

// A Tensor is one operand of an op.
type Tensor = finding.Tensor

// A Slot is a position among the members of a group. In the group of ranks 4, 5 and 6,
// rank 5 has slot 1.
type Slot int

// What a source may say in place of a slot. Only a root can be ThisRank or OtherRank.
const (
	NoSlot Slot = -1 - iota
	ThisRank
	OtherRank
)

// An Origin is where a call comes from. It tells apart calls that look alike.
type Origin struct {
	// Source is the line of the user's program that reports show.
	Source string
	// Stack holds the frames of the user's program, innermost first.
	Stack []Frame
	// Label is the call's own name, if it has one.
	Label string
	// Operand names what the call moves, as a parameter's name or a bucket's number does.
	Operand string
	// Thread is the thread that issued it, and Stream the device's queue that it went to.
	// All of a rank's calls are judged as one sequence.
	Thread, Stream string
}

// A Frame is one line of a stack.
type Frame struct {
	Text string
	// Key is equal for the same line on all ranks, even if their paths to it differ.
	Key string
}

// AddGroup adds a group that the trace uses.
func (t *Trace) AddGroup(g Group) GroupID {
	t.groups = append(t.groups, g)
	return GroupID(len(t.groups) - 1)
}

// Group returns a group that was added, for the reader to amend.
func (t *Trace) Group(id GroupID) *Group { return &t.groups[id] }

// AddOp adds an op.
func (t *Trace) AddOp(op Op) OpID { return t.ShareOp(&op) }

// ShareOp adds an op that other traces may hold too, so that a large job holds it once.
func (t *Trace) ShareOp(op *Op) OpID {
	t.ops = append(t.ops, op)
	return OpID(len(t.ops) - 1)
}

// AddOrigin adds an origin.
func (t *Trace) AddOrigin(o Origin) OriginID { return t.ShareOrigin(&o) }

// ShareOrigin is ShareOp for an origin.
func (t *Trace) ShareOrigin(o *Origin) OriginID {
	t.origins = append(t.origins, o)
	return OriginID(len(t.origins))
}

// Op returns what a call does.
func (t *Trace) Op(c Call) *Op { return t.ops[c.Op] }

// IsTransfer reports whether a call is a send or a receive.
func (t *Trace) IsTransfer(c Call) bool { return t.ops[c.Op].Kind.PointToPoint() }

var unknownOrigin Origin

func (t *Trace) origin(c Call) *Origin {
	if c.Origin == 0 {
		return &unknownOrigin
	}
	return t.origins[c.Origin-1]
}

// Drop removes calls. What remains of a batch is still one batch.
func (t *Trace) Drop(unwanted func(index int, c Call) bool) {
	first := 0
	for first < len(t.Calls) && !unwanted(first, t.Calls[first]) {
		first++
	}
	if first == len(t.Calls) {
		return
	}
	t.ownCalls()
	kept, inBatch := t.Calls[:first], first > 0 && t.Calls[first].Batched
	for i := first + 1; i < len(t.Calls); i++ {
		c := t.Calls[i]
		inBatch = inBatch && c.Batched
		if !unwanted(i, c) {
			c.Batched = inBatch
			kept, inBatch = append(kept, c), true
		}
	}
	t.Calls = kept
}

// ShareCalls sets the calls to those that other traces may hold too, as ranks with one
// role do. They are copied before they are changed.
func (t *Trace) ShareCalls(calls []Call) { t.Calls, t.sharesCalls = calls, true }

func (t *Trace) ownCalls() {
	if t.sharesCalls {
		t.Calls, t.sharesCalls = slices.Clone(t.Calls), false
	}
}

// Notes collects findings. If nodes are given, a finding concerns those.
type Notes interface {
	Add(c finding.Cause, nodes ...graph.NodeID)
}
