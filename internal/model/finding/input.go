package finding

import "github.com/lockstep-sched/lockstep/graph"

// These are found in inputs of any format, and in the options that go with them.

// UnknownTarget is a target that names no node.
type UnknownTarget struct {
	Target  string
	Files   []string
	Nearest string // a name that may have been meant
}

func (UnknownTarget) Class() Class { return Class{"unknown-target", Obstacle} }

// UnknownOpType is an op type that the options name and the input does not have.
type UnknownOpType struct {
	Type    string
	Nearest string
	// Term is the format's own word for an op type, as in "custom call target".
	Term string `evidence:"-"`
}

func (UnknownOpType) Class() Class { return Class{"unknown-op-type", Obstacle} }

// OpsFixed is an op type that the options name, for a format that has no custom ops.
type OpsFixed struct{ Type, Format string }

func (OpsFixed) Class() Class { return Class{"ops-fixed", Obstacle} }

// UnknownGroup is a group that the options name and the input does not have.
type UnknownGroup struct {
	Group string
	Known []string
}

func (UnknownGroup) Class() Class { return Class{"unknown-group", Obstacle} }

// MembersUnknown is a group whose members neither the files nor the options list.
type MembersUnknown struct {
	Group   string
	Nearest string
	Op      Node // the first that uses it
	// Field is where a file of this format would list them.
	Field string
}

func (MembersUnknown) Class() Class { return Class{"members-unknown", Obstacle} }

// MembersConflict is a group that has two different lists of members. Each list has
// a part for each of the group's communicators.
type MembersConflict struct {
	Group        string
	Place        graph.Pos
	Members      [][]int
	OtherMembers [][]int
	// The other list is at OtherPlace, or else in the options.
	OtherPlace graph.Pos
	InOptions  bool
}

func (MembersConflict) Class() Class { return Class{"members-conflict", Obstacle} }

// SizeInOptions is a group to which the options give one member, most likely its size.
type SizeInOptions struct{ SizeForMembers }

func (SizeInOptions) Class() Class { return Class{"size-in-options", Obstacle} }

// SizeForMembers is a group for which a file does the same.
type SizeForMembers struct {
	Group string
	Size  int
}

func (SizeForMembers) Class() Class { return Class{"size-for-members", Doubt} }

// MembersGuessed is a group whose members the input does not list.
type MembersGuessed struct {
	Group   string
	Members []int
	// FromUse is set if they are the ranks that use the group.
	FromUse bool
	// Field is where a file would list them, if its format has such a place.
	Field string
}

func (MembersGuessed) Class() Class { return Class{"members-guessed", Assumption} }

// RanksMissing is a gap in the numbers of the ranks that were given.
type RanksMissing struct {
	Given []int
	// First is the lowest rank that is missing. There may be too many to list.
	First, Count int
}

func (RanksMissing) Class() Class { return Class{"ranks-missing", Doubt} }

// OneRankForAll is an input of one rank, which is taken to stand for all.
type OneRankForAll struct {
	File string
	Rank *int // nil if the file does not say
}

func (OneRankForAll) Class() Class { return Class{"one-rank-for-all", Assumption} }

// OneRankNamesPeers is an input of one rank that cannot stand for the others.
type OneRankNamesPeers struct{ Rank int }

func (OneRankNamesPeers) Class() Class { return Class{"one-rank-names-peers", Assumption} }

// OutsidersUnseen is an input of one rank, with a group that leaves some ranks out.
type OutsidersUnseen struct {
	Rank  int
	Group string
}

func (OutsidersUnseen) Class() Class { return Class{"outsiders-unseen", Doubt} }

// OpMayCommunicate is an op type that was read as compute, though it may be a
// collective. With no Field and no Resembles, it is only named like one.
type OpMayCommunicate struct {
	Type string
	// Field is one that only an op that communicates should have, such as "peer".
	Field string
	// Resembles is the kind of collective that the type may be a misspelling of.
	Resembles string
}

func (OpMayCommunicate) Class() Class { return Class{"op-may-communicate", Doubt} }

// A Variation says why a value differs between devices.
type Variation string

// The variations.
const (
	PartitionID  Variation = "partition-id"
	ReplicaID    Variation = "replica-id"
	OwnRank      Variation = "rank" // from an op such as HorovodRank, or a call that holds one
	ShardedData  Variation = "sharded-data"
	ReplicaInput Variation = "replica-input"
	FromOutside  Variation = "from-outside" // from the device's host, or its random state
)

// PredicateVaries is a collective under a loop or a conditional whose predicate may differ between its members.
type PredicateVaries struct {
	Op        Node // empty if the reader does not single one out
	Under     Node
	UnderType string
	From      Node // the predicate derives from it
	Varies    Variation
}

func (PredicateVaries) Class() Class { return Class{"predicate-varies", Doubt} }
