package finding

import "slices"

// These are found when the order of the ops is proved.

// A Wait is one link of a cycle: Then cannot run until First has.
type Wait struct {
	// Ranks are all those that order the two instances this way.
	Ranks                 []int
	First, Then           Node
	FirstGroup, ThenGroup string
	// Forced is false if the graph would also allow the other order.
	Forced bool
	// InTurn is set if they are in one batch, whose groups take turns.
	InTurn bool
	// Unreached is set if the rank's trace ends in First. Then is another rank's op.
	Unreached bool
}

// A Cycle is waits of which each leads to the next, and the last to the first.
type Cycle []Wait

// Ranks returns the ranks on the cycle, in rising order.
func (c Cycle) Ranks() (ranks []int) {
	for _, w := range c {
		ranks = append(ranks, w.Ranks...)
		if !w.Unreached {
			ranks = append(ranks, w.Then.Rank)
		}
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// A Swap is two ops that meet by mistake, since ops pair by position.
type Swap struct {
	Op, Meets Node
	// Alike is set if their sizes are known to be equal, so that nothing hangs.
	Alike bool
}

// EdgeCycle is a cycle in the graph's own edges. Each node waits for the next.
type EdgeCycle struct {
	Nodes []Node
	SPMD  bool `evidence:"spmd"` // every rank has the cycle
}

func (EdgeCycle) Class() Class { return Class{"edge-cycle", Deadlock} }

func (c EdgeCycle) Suspects() (suspects []Suspect) {
	for _, n := range c.Nodes {
		if !c.SPMD && n.Rank >= 0 {
			suspects = append(suspects, Suspect{n.Rank, OnCycle})
		}
	}
	return suspects
}

// WaitCycle is ranks that the graph, or a trace, makes wait for each other.
type WaitCycle struct {
	Waits    Cycle
	Recorded bool // the order was seen, and is not written in edges
}

func (WaitCycle) Class() Class          { return Class{"wait-cycle", Deadlock} }
func (c WaitCycle) Suspects() []Suspect { return Accuse(OnCycle, c.Waits.Ranks()...) }

// OrderUnportable is calls that finished, in an order that would hang if each rank ran all its calls in turn.
type OrderUnportable struct {
	Waits     Cycle
	Transfers bool // the cycle has sends or receives
}

func (OrderUnportable) Class() Class { return Class{"order-unportable", Note} }

// ForcedSwap is a WaitCycle within one group, which makes the wrong ops meet.
type ForcedSwap struct {
	WaitCycle
	Swap Swap
}

func (ForcedSwap) Class() Class { return Class{"forced-swap", Deadlock} }

// NoOrderCompletes is a job that hangs whichever way its open orders go. The waits
// are those of one such run.
type NoOrderCompletes struct{ Waits Cycle }

func (NoOrderCompletes) Class() Class          { return Class{"no-order-completes", Deadlock} }
func (c NoOrderCompletes) Suspects() []Suspect { return Accuse(OnCycle, c.Waits.Ranks()...) }

// SelfSend is a transfer whose two ends one rank launches apart.
type SelfSend struct{ Ends []Side }

func (SelfSend) Class() Class          { return Class{"self-send", Deadlock} }
func (c SelfSend) Suspects() []Suspect { return Accuse(OnCycle, c.Ends[0].Ranks...) }

// RaceToHang is a run that the graph allows, in which ranks wait for each other.
type RaceToHang struct{ Waits Cycle }

func (RaceToHang) Class() Class          { return Class{"race-to-hang", Race} }
func (c RaceToHang) Suspects() []Suspect { return Accuse(OnCycle, c.Waits.Ranks()...) }

// RaceToSwap is a run that the graph allows, in which the wrong ops meet.
type RaceToSwap struct {
	RaceToHang
	Swap Swap
}

func (RaceToSwap) Class() Class { return Class{"race-to-swap", Race} }

// OrderUndecided is two ops in either order, which were shown neither harmful nor harmless.
type OrderUndecided struct{ First, Then Node }

func (OrderUndecided) Class() Class { return Class{"order-undecided", Doubt} }

// NotScheduled is two ops whose order a compiler has yet to choose.
type NotScheduled struct{ First, Then Node }

func (NotScheduled) Class() Class { return Class{"not-scheduled", Doubt} }

// TooLargeToExpand is a graph with transfers that cannot be copied for all its ranks.
type TooLargeToExpand struct{ Ranks int }

func (TooLargeToExpand) Class() Class { return Class{"too-large-to-expand", Doubt} }
