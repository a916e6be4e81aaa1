package evidence

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A Wait is a rank's report that a call timed out or failed, which makes it a victim.
type Wait struct {
	finding.Quote
	When Moment
	// Timeout is set if it waited long, or found a mismatch. Any earlier cause has had the time to show.
	Timeout bool
	// Misfit is set if it was sent a message of another size than it expected.
	Misfit bool
}

// waiting returns the ranks that reported a wait.
func (r *Run) waiting() (ranks []int) {
	for _, w := range r.Waits {
		if w.Rank != graph.NoRank {
			ranks = append(ranks, w.Rank)
		}
	}
	return sortedSet(ranks)
}

// everyone returns the ranks that must exist, given that some do.
func (r *Run) everyone(some []int) (ranks []int) {
	for rank := range slices.Max(slices.Concat([]int{r.Size - 1}, r.Ranks, some)) + 1 {
		ranks = append(ranks, rank)
	}
	return ranks
}

// silent returns the ranks that are not among some that spoke.
func (r *Run) silent(spoke []int) (ranks []int) {
	for _, rank := range r.everyone(spoke) {
		if !contains(spoke, rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (r *Run) readWaits() *reading {
	if r.Waits == nil && r.Counted != nil {
		return readingOf(finding.TimeoutsUnexplained{Counted: r.Counted, Sized: r.Size > 0})
	} else if r.Waits == nil {
		return nil
	}
	first := r.Waits[max(0, slices.IndexFunc(r.Waits, func(w Wait) bool { return w.Misfit }))]
	failed := finding.CommunicationFailed{Ranks: r.waiting(), First: first.Quote, Misfit: first.Misfit}
	failed.Barrier = strings.Contains(first.Text, "monitoredBarrier")
	if !r.Folded && !slices.ContainsFunc(r.Waits, func(w Wait) bool { return w.Rank == graph.NoRank }) {
		failed.Silent = r.silent(failed.Ranks)
	}
	return readingOf(failed)
}

// glimpsed drops what the aligner says of all that traces lack. A log lacks nearly everything,
// and its findings say so in their own way.
func glimpsed(c finding.Cause) finding.Cause {
	switch c.(type) {
	case finding.MembersGuessed, finding.EarlierCallsAgree, finding.Uncompared, finding.NotSwapped,
		finding.TracesMissing, finding.OnlyOneTrace, finding.GroupsWithOneUser, finding.PeerUnknown:
		return nil
	}
	return c
}

// callsIn returns the calls that a finding shows ranks to wait in. The aligner shows all those of a
// group that cannot be lined up as one, so they are split again.
func (t *Traces) callsIn(c finding.Cause) (calls []finding.Side) {
	index := map[string]int{}
	for n, w := range finding.WhoWaits(c) {
		for _, rank := range w.Ranks {
			side, key := w.Side, fmt.Sprint(n)
			if own, ok := t.Uncompared[rank]; ok && !w.Values.Kind.PointToPoint() {
				side.Op, side.Values, key = own.Op, own.Values, fmt.Sprint(w.Group, own.Op.Name, own.Values)
			}
			if _, ok := index[key]; !ok {
				side.Ranks = nil
				index[key], calls = len(calls), append(calls, side)
			}
			calls[index[key]].Ranks = append(calls[index[key]].Ranks, rank)
		}
	}
	return calls
}

func (r *Run) explainTimeouts(c finding.Cause) finding.Cause {
	switch c.(type) {
	case finding.WorkUnfinished, finding.PossibleHangCycle:
	default:
		return glimpsed(c)
	}
	found := finding.TimeoutsUnexplained{Calls: r.Timeouts.callsIn(c), Sized: r.Size > 0, Folded: r.Folded}
	spoke := r.waiting()
	for _, call := range found.Calls {
		spoke = append(spoke, call.Ranks...)
	}
	timedOut := sortedSet(spoke)
	for _, q := range r.Counted {
		if !contains(timedOut, q.Rank) {
			found.Counted, spoke = append(found.Counted, q), append(spoke, q.Rank)
		}
	}
	if !r.Folded {
		found.Silent = r.silent(sortedSet(spoke))
	}
	return found
}

// explainBarriers leaves out how many calls an absent rank has made, which a barrier does not show.
func (r *Run) explainBarriers(c finding.Cause) finding.Cause {
	if absent, ok := c.(finding.CallNeverIssued); ok {
		absent.Issued, absent.MayConnect = nil, false
		return absent
	}
	return r.explainTimeouts(c)
}

// readChecks keeps PyTorch's word that calls differ, unless the log shows two that do.
func (r *Run) readChecks() (*reading, error) {
	found, err := r.Checks.read(func(c finding.Cause) finding.Cause {
		if finding.IsHang(c) {
			return finding.CheckFailed{Calls: r.Checks.callsIn(c)}
		}
		return glimpsed(c)
	})
	if found != nil && found.disagrees {
		found.notes = slices.DeleteFunc(found.notes, func(n graph.Note) bool {
			return finding.IsHang(finding.FromNote(n))
		})
	}
	return found, err
}
