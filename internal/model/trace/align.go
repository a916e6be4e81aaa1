package trace

import (
	"iter"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Align lines up the calls of a run, and uses up its traces. It notes why the job hangs, if it
// does. It adds a node for each call that is unfinished or can be compared, so that package
// schedule finds the members that disagree, and judges the order of the calls that finished.
func (j *Job) Align(b *graph.Builder, notes Notes) {
	held, first := new(heldNotes), graph.NodeID(b.Len())
	r := newRoster(j, held)
	r.settleRun()
	r.noteLimits()
	r.settleEnded()
	r.settlePresumed()
	r.dropEarlierGroups()
	r.findWaits()
	unknownPeers := r.trim(first)

	// From here on each call is a node, and findings can name it.
	noteSwaps(findSwaps(r.meetings()), held)
	accused := r.diagnose()
	r.doubtMembers(accused)
	if len(accused) == 0 {
		r.doubtCalls(unknownPeers)
	}
	var unsettled *selection
	if j.SkipSettled {
		unsettled = r.selectUnsettled(held)
	}
	kept, skipped := r.addNodes(b, unsettled)
	held.release(notes, first, kept)
	b.SetTraits(graph.Traits{Prefix: true, Repeats: skipped})
	notes.Add(finding.RecordedCalls{})
}

// noteLimits lists what must be taken for granted because some trace cannot show it.
func (r *roster) noteLimits() {
	unrecorded := finding.Unrecorded{Source: r.Source}
	var partial, terse, anonymous bool
	for _, t := range r.Traces {
		partial, terse = partial || t.partial(), terse || t.Limits.FinishedLeftOut
		anonymous = anonymous || len(t.Calls) > 0 && len(t.origins) == 0
		unrecorded.Reductions = unrecorded.Reductions || t.Limits.NoReductions
		unrecorded.Roots = unrecorded.Roots || t.Limits.NoRoots
		unrecorded.Splits = unrecorded.Splits || t.Limits.NoSplits
	}
	unrecorded.Splits = unrecorded.Splits || slices.ContainsFunc(r.ranks, (*rank).losesSplits)
	if partial {
		r.notes.Add(finding.EarlierCallsAgree{Source: r.Source, FinishedLeftOut: terse})
	}
	if unrecorded != (finding.Unrecorded{Source: r.Source}) {
		r.notes.Add(unrecorded)
	}
	if anonymous {
		r.notes.Add(finding.NotSwapped{Source: r.Source})
	}
}

// partial reports whether the rank may have made calls before its last that the trace lacks.
func (t *Trace) partial() bool { return t.Limits.StartLost || t.Limits.FinishedLeftOut }

// A position names a collective: the calls of all members that have it meet.
type position struct {
	group *group
	seq   int32
}

func (r *rank) position(c Call) position { return position{r.joined[c.Group], c.Seq} }

// meetings pairs each collective whose origin is known with that of the first rank that
// has it. A batch has one origin, so its first call stands for it.
func (r *roster) meetings() iter.Seq[meeting] {
	return func(yield func(meeting) bool) {
		leads := map[*group]*index[ref]{}
		for _, g := range r.groups {
			leads[g] = new(index[ref])
		}
		for _, rank := range r.ranks {
			guesses := make([]int, len(rank.joined))
			for i, c := range rank.Calls {
				if c.Origin == 0 || c.Batched || rank.IsTransfer(c) || rank.Limits.SwapsKnown {
					continue
				}
				lead, found := leads[rank.joined[c.Group]].find(int64(c.Seq), &guesses[c.Group], ref{rank, i})
				if found && !yield(meeting{lead, ref{rank, i}}) {
					return
				}
			}
		}
	}
}

// doubtCalls keeps a job from passing for safe when its traces may hide what stopped it.
func (r *roster) doubtCalls(unknownPeers []finding.Side) {
	if unknownPeers != nil {
		r.notes.Add(finding.PeerUnknown{Calls: unknownPeers})
	}
	if r.presumed.sides != nil {
		r.notes.Add(finding.TransfersPresumed{Calls: r.presumed.sides})
	}
	if r.hung {
		return
	}
	var ended firstCalls
	calls, partial := 0, false
	for _, rank := range r.ranks {
		calls, partial = calls+len(rank.Calls), partial || rank.partial()
		if last := len(rank.Calls) - 1; last >= 0 && rank.Calls[last].State == Ended {
			ended.add(rank, rank.Calls[last], ref{rank, last}.id())
		}
	}
	if ended.sides != nil {
		r.notes.Add(finding.LastCallMayHaveFailed{Source: r.Source, Calls: ended.sides}, ended.sides[0].Op.ID)
	}
	if calls == 0 && !r.notes.unsafe {
		r.notes.Add(finding.NothingCompared{Source: r.Source, CallsLeftOut: partial})
	}
}
