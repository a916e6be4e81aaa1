package graph

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/tensor"
)

// A Kind is a way of communicating.
type Kind uint8

// The kinds of op. Permute is a collective in which each member sends to at
// most one other, as XLA's collective-permute does.
const (
	Compute Kind = iota
	AllReduce
	AllGather
	ReduceScatter
	AllToAll
	Barrier
	Broadcast
	Reduce
	Gather
	Scatter
	Permute
	Send
	Recv
)

var kindNames = []string{
	"compute", "allreduce", "allgather", "reducescatter", "alltoall", "barrier",
	"broadcast", "reduce", "gather", "scatter", "permute", "send", "recv",
}

func (k Kind) String() string {
	if int(k) >= len(kindNames) {
		return fmt.Sprintf("Kind(%d)", uint8(k))
	}
	return kindNames[k]
}

// ParseKind is the inverse of [Kind.String].
func ParseKind(name string) (Kind, bool) {
	i := slices.Index(kindNames, name)
	return Kind(max(i, 0)), i >= 0
}

// PointToPoint reports whether k is Send or Recv.
func (k Kind) PointToPoint() bool { return k == Send || k == Recv }

// Rooted reports whether ops of this kind have a root.
func (k Kind) Rooted() bool { return k >= Broadcast && k <= Scatter }

// OtherRank is the root of an op that knows only that it is not the root.
const OtherRank = -2

// An Op is one rank's part in a collective or a transfer. The ops that should
// meet form an instance. Fields left unknown are not compared between them.
type Op struct {
	Kind  Kind
	Group GroupID

	// Key tells the instances of a group apart; a send shares it with its
	// receive. Ops without one are matched by name, or else by their order.
	Key string

	// DType and Shape describe what this rank contributes or, if it only
	// receives, what it gets. For a scatter that is one member's share. Shapes
	// compare by their number of elements, unless a member has Splits.
	DType  tensor.DType
	Shape  tensor.Shape
	Reduce tensor.Reduction
	// Attrs spells out anything else on which the members must agree.
	Attrs string

	Root int // of a rooted kind: a global rank, NoRank or OtherRank
	Peer int // of a Send or Recv: a global rank
	// Pairs lists (sender, receiver) for a Permute, and in place of Peer for a
	// Send or Recv of an SPMD graph.
	Pairs [][2]int

	// Batch, unless 0, launches this op together with the ops of its rank that
	// have the same number, as an NCCL group call does. Their transfers to one
	// peer pair in the order in which they were added.
	Batch int
	// Async makes the op release its successors as soon as it is issued.
	// See [Builder.SetDone].
	Async bool

	// Splits and Call may be nil. A graph keeps them, so they must not change.
	Splits *Splits
	Call   *CallInfo
}

// op is how an Op is stored.
type op struct {
	key           string
	group         GroupID
	value         int32 // into values
	reduce, attrs int32 // into strings
	root, peer    int32
	batch         int32
	done          NodeID
	details       int32 // into details
	kind          Kind
	async         bool
}

// A GroupID numbers a group.
type GroupID int32

// A Group is a communicator. Its ops pair by position at run time.
type Group struct {
	Name  string
	Ranks []int
	// Parts, in an SPMD graph, takes the place of Ranks where one op runs on
	// several disjoint communicators, as with XLA's replica groups.
	Parts [][]int
	// ReusesKeys allows a rank to use a key more than once. Such ops are then
	// told apart as ops without keys are.
	ReusesKeys bool
	// Independent, in a graph made from traces, says that the backend let the group's ops
	// progress whatever a rank's other groups did, as gloo does.
	Independent bool
}

// Communicators returns Parts, or else Ranks as the only part.
func (g Group) Communicators() [][]int {
	if g.Parts != nil {
		return g.Parts
	}
	return [][]int{g.Ranks}
}
