package finding

import "slices"

// These are found when ops are matched into instances.

// MembersDiffer is an instance whose members pass different values.
type MembersDiffer struct {
	Group string
	On    []string // what differs, as in "size"
	Sides []Side   // the largest first
}

func (MembersDiffer) Class() Class { return Class{"members-differ", Mismatch} }

func (c MembersDiffer) Suspects() []Suspect {
	ranks := make([][]int, len(c.Sides))
	for i, side := range c.Sides {
		ranks[i] = side.Ranks
	}
	return Minority(ranks...)
}

// SplitsDiffer is a member that sends another a number of elements which that one does not expect.
type SplitsDiffer struct {
	Group            string
	Sender, Receiver Side
	Sent, Expected   int64
}

func (SplitsDiffer) Class() Class { return Class{"splits-differ", Mismatch} }

func (c SplitsDiffer) Suspects() []Suspect {
	return Accuse(Disputed, slices.Compact(slices.Concat(c.Sender.Ranks, c.Receiver.Ranks))...)
}

// SplitsMisfit is an op whose splits lack a count for some member, or do not add up to its shape.
type SplitsMisfit struct {
	Op      Side
	Members int
}

func (SplitsMisfit) Class() Class          { return Class{"splits-misfit", Mismatch} }
func (c SplitsMisfit) Suspects() []Suspect { return Accuse(Disputed, c.Op.Ranks...) }

// MemberMissing is an instance that some ranks never join.
type MemberMissing struct {
	Group  string
	Absent []int
	Sides  []Side
	// Instead is an op of an absent rank that lacks partners too, and looks like this one.
	Instead *Side
	// Stuck are those of the absent ranks that never got this far, since they wait elsewhere.
	Stuck []int
}

func (MemberMissing) Class() Class { return Class{"member-missing", Mismatch} }

// Suspects excuses the ranks that are stuck elsewhere, unless that leaves nobody.
func (c MemberMissing) Suspects() []Suspect {
	if free := without(c.Absent, c.Stuck); free != nil {
		return Accuse(Absent, free...)
	}
	return Accuse(Absent, c.Absent...)
}

func without(ranks, others []int) (rest []int) {
	excused := map[int]bool{}
	for _, rank := range others {
		excused[rank] = true
	}
	for _, rank := range ranks {
		if !excused[rank] {
			rest = append(rest, rank)
		}
	}
	return rest
}

// RankOutsideGroup is an op on a rank that its group does not hold.
type RankOutsideGroup struct {
	Op      Side
	Members []int
}

func (RankOutsideGroup) Class() Class          { return Class{"rank-outside-group", Mismatch} }
func (c RankOutsideGroup) Suspects() []Suspect { return Accuse(Misplaced, c.Op.Ranks...) }

// KeyReused is two ops of one rank and group that have one key.
type KeyReused struct {
	Key string
	Ops []Side
}

func (KeyReused) Class() Class          { return Class{"key-reused", Mismatch} }
func (c KeyReused) Suspects() []Suspect { return Accuse(Misplaced, c.Ops[0].Ranks...) }

// A Nested is an op with the named scopes around it, from the inside out.
type Nested struct {
	Op       Node
	Scopes   []string
	TopLevel bool
}

// ScopesDiffer is an instance whose members sit in calls, branches or loops that
// are not nested alike.
type ScopesDiffer struct {
	Group string
	Ops   []Nested
}

func (ScopesDiffer) Class() Class { return Class{"scopes-differ", Mismatch} }
func (c ScopesDiffer) Suspects() []Suspect {
	return Accuse(Disputed, c.Ops[0].Op.Rank, c.Ops[1].Op.Rank)
}

// ScopeSplit is two ops that sit in two scopes on one rank, and in one on another.
type ScopeSplit struct{ Ops []Nested }

func (ScopeSplit) Class() Class          { return Class{"scope-split", Mismatch} }
func (c ScopeSplit) Suspects() []Suspect { return Accuse(Misplaced, c.Ops[0].Op.Rank) }

// OpsIndistinct is ops that neither keys, names nor a forced order tell apart.
type OpsIndistinct struct {
	Group string
	Ops   []Side
}

func (OpsIndistinct) Class() Class { return Class{"ops-indistinct", Doubt} }

// PrunedOnOneRank is an instance that one member needs and another may prune.
type PrunedOnOneRank struct{ Pruned, Kept Node }

func (PrunedOnOneRank) Class() Class { return Class{"pruned-on-one-rank", Doubt} }

// NoCollective is a graph in which nothing communicates.
type NoCollective struct{}

func (NoCollective) Class() Class { return Class{"no-collective", Doubt} }

// NoCollectiveFetched is a graph whose steps run none of its collectives.
type NoCollectiveFetched struct{ Collectives int }

func (NoCollectiveFetched) Class() Class { return Class{"no-collective-fetched", Doubt} }
