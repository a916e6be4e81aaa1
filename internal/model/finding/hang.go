package finding

import (
	"iter"
	"slices"
)

// These are the root causes of a hang, as traces show them.

// A Waiters is some ranks that wait in one call.
type Waiters struct {
	Side
	// Description is that of the call's group, which groups of one kind share.
	Description string
	// For holds the ranks that they wait for: those nearer to the root cause.
	For []int
}

// A RootCause holds what all of them have.
type RootCause struct {
	Source Source
	// Behind holds the ranks that only wait, the nearest to the cause first.
	Behind []Waiters
}

// An IdleRanks is ranks that have nothing left to finish, while others wait for them in one call.
type IdleRanks struct {
	RootCause
	Ranks []int
	Call  Side
	// Last is the last call of the first rank, if its trace shows that.
	Last *Side
	// Issued counts the collectives that the first rank has issued in the group, if only that is known.
	Issued *int
	// MayConnect is set if the backend makes a communicator before it records the first call on it.
	MayConnect bool
}

// CallNeverIssued is idle ranks that are known not to have issued the call.
type CallNeverIssued struct{ IdleRanks }

func (CallNeverIssued) Class() Class          { return Class{"call-never-issued", Mismatch} }
func (c CallNeverIssued) Suspects() []Suspect { return Accuse(NeverIssued, c.Ranks...) }

// RankIdle is idle ranks whose traces do not show whether they issued the call.
type RankIdle struct{ IdleRanks }

func (RankIdle) Class() Class          { return Class{"rank-idle", Doubt} }
func (c RankIdle) Suspects() []Suspect { return Accuse(Idling, c.Ranks...) }

// RankStopped is ranks that never issued a call, and whose only unfinished calls are
// transfers that did not hold up a rank like them.
type RankStopped struct {
	RootCause
	Ranks []int
	Call  Side
	Twin  int // it has the same transfers unfinished, and went on
}

func (RankStopped) Class() Class          { return Class{"rank-stopped", Doubt} }
func (c RankStopped) Suspects() []Suspect { return Accuse(Stopped, c.Ranks...) }

// RankLags is ranks that have not finished a call that their peers have.
type RankLags struct {
	RootCause
	Call      Side
	Finishers []int
	// Later counts the further calls of the group that those have finished.
	Later int
}

func (RankLags) Class() Class          { return Class{"rank-lags", Doubt} }
func (c RankLags) Suspects() []Suspect { return Accuse(Lagging, c.Call.Ranks...) }

// CallNeverStarted is ranks whose devices have not started a call that their peers' have.
type CallNeverStarted struct {
	RootCause
	Call     Side
	Starters []int
}

func (CallNeverStarted) Class() Class          { return Class{"call-never-started", Doubt} }
func (c CallNeverStarted) Suspects() []Suspect { return Accuse(NeverStarted, c.Call.Ranks...) }

// AwaitedTraceMissing is ranks that left no trace, while others wait in a call with them.
type AwaitedTraceMissing struct {
	RootCause
	Ranks []int
	Call  Side
}

func (AwaitedTraceMissing) Class() Class          { return Class{"awaited-trace-missing", Doubt} }
func (c AwaitedTraceMissing) Suspects() []Suspect { return Accuse(Silent, c.Ranks...) }

// HangCycle is ranks that each wait for another of them.
type HangCycle struct {
	RootCause
	Waits []Waiters // the fewest ranks first
}

func (HangCycle) Class() Class { return Class{"hang-cycle", Deadlock} }

// Suspects singles out the ranks that are fewer than those in any other call of the cycle.
func (c HangCycle) Suspects() []Suspect {
	if len(c.Waits) > 1 && len(c.Waits[0].Ranks) < len(c.Waits[1].Ranks) {
		return append(Accuse(OutOfStep, c.Waits[0].Ranks...), Accuse(OnCycle, RanksIn(c.Waits[1:])...)...)
	}
	return Accuse(OnCycle, RanksIn(c.Waits)...)
}

// PossibleHangCycle is a cycle that holds only if calls wait for each other that need not.
type PossibleHangCycle struct {
	RootCause
	Waits []Waiters
	// Overtaken are the ranks that, if it is no cycle, lag behind peers that have finished their call.
	Overtaken []int
}

func (PossibleHangCycle) Class() Class          { return Class{"possible-hang-cycle", Doubt} }
func (c PossibleHangCycle) Suspects() []Suspect { return Accuse(Overtaken, c.Overtaken...) }

// WorkUnfinished is calls that lack no member, as far as the traces show, and have not finished.
type WorkUnfinished struct {
	RootCause
	Calls []Side
	// Unlisted is the name of the first call's group, if that may have members that never used it.
	Unlisted string
}

func (WorkUnfinished) Class() Class { return Class{"work-unfinished", Doubt} }

// RanksIn returns the ranks of some waits, in rising order.
func RanksIn(waits []Waiters) (ranks []int) {
	for _, w := range waits {
		ranks = append(ranks, w.Ranks...)
	}
	slices.Sort(ranks)
	return slices.Compact(ranks)
}

// hangs holds a cause of each kind above.
var hangs = []Cause{
	CallNeverIssued{}, RankIdle{}, RankStopped{}, RankLags{}, CallNeverStarted{}, AwaitedTraceMissing{},
	HangCycle{}, PossibleHangCycle{}, WorkUnfinished{},
	RankFailed{}, TimeoutsUnexplained{}, CheckFailed{},
}

// IsHang reports whether a cause is the root cause of a hang. It goes by the code,
// which is all that a drawing keeps.
func IsHang(c Cause) bool {
	if several, ok := c.(Several); ok {
		c = several.Findings[0]
	}
	return slices.ContainsFunc(hangs, func(h Cause) bool { return h.Class() == c.Class() })
}

// WhoWaits returns who waits for whom because of a cause, starting at the cause itself.
func WhoWaits(c Cause) (waits []Waiters) {
	switch c := c.(type) {
	case Several:
		for _, each := range c.Findings {
			waits = append(waits, WhoWaits(each)...)
		}
	case HangCycle:
		waits = slices.Concat(c.Waits, c.Behind)
	case PossibleHangCycle:
		waits = slices.Concat(c.Waits, c.Behind)
	case WorkUnfinished:
		for _, call := range c.Calls {
			waits = append(waits, Waiters{Side: call})
		}
		waits = append(waits, c.Behind...)
	case TimeoutsUnexplained:
		waits = WhoWaits(WorkUnfinished{Calls: c.Calls})
	case interface{ behind() []Waiters }:
		waits = c.behind()
	}
	return waits
}

func (h RootCause) behind() []Waiters { return h.Behind }

// Lacking yields each call of a root cause that some ranks have not made, with those ranks.
func Lacking(c Cause) iter.Seq2[Node, []int] {
	return func(yield func(Node, []int) bool) {
		causes := []Cause{c}
		if several, ok := c.(Several); ok {
			causes = several.Findings
		}
		for _, c := range causes {
			var call Side
			var ranks []int
			switch c := c.(type) {
			case CallNeverIssued:
				call, ranks = c.Call, c.Ranks
			case RankIdle:
				call, ranks = c.Call, c.Ranks
			case RankStopped:
				call, ranks = c.Call, c.Ranks
			case AwaitedTraceMissing:
				call, ranks = c.Call, c.Ranks
			}
			if ranks != nil && !yield(call.Op, ranks) {
				return
			}
		}
	}
}
