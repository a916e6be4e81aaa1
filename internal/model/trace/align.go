package trace

import (
	"iter"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Align lines up the calls of a run, and uses up its traces. It adds a node for each
// call that can be compared, so that package schedule finds the members that are missing
// or disagree, and the cycles of waits. What a graph cannot show goes into the notes.
func (j *Job) Align(b *graph.Builder, notes Notes) {
	r := newRoster(j, notes)
	r.settleRun()
	r.noteLimits()

	r.settleEnded()
	r.dropEarlierGroups()
	r.dropLostStarts()
	r.dropLeftOut()
	r.dropUnpairedTransfers()

	// From here on each call is a node, and findings can name it.
	next := graph.NodeID(b.Len())
	for _, rank := range r.ranks {
		rank.firstNode = next
		next += graph.NodeID(len(rank.Calls))
	}
	noteSwaps(findSwaps(r.meetings()), notes)
	r.noteUnfinished()
	r.addNodes(b)
	b.SetTraits(graph.Traits{Prefix: true})
	notes.Add(finding.RecordedCalls{})
}

// noteLimits lists what must be taken for granted because some trace cannot show it.
func (r *roster) noteLimits() {
	unrecorded := finding.Unrecorded{Source: r.Source}
	var partial, anonymous bool
	for _, t := range r.Traces {
		partial = partial || t.partial()
		anonymous = anonymous || len(t.Calls) > 0 && len(t.origins) == 0
		unrecorded.Reductions = unrecorded.Reductions || t.Limits.NoReductions
		unrecorded.Roots = unrecorded.Roots || t.Limits.NoRoots
		unrecorded.Splits = unrecorded.Splits || t.Limits.NoSplits
	}
	unrecorded.Splits = unrecorded.Splits || slices.ContainsFunc(r.ranks, (*rank).losesSplits)
	if partial {
		r.notes.Add(finding.EarlierCallsAgree{Source: r.Source})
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
		leads := map[position]ref{}
		for _, rank := range r.ranks {
			for i, c := range rank.Calls {
				if c.Origin == 0 || c.Batched || rank.IsTransfer(c) {
					continue
				}
				lead, ok := leads[rank.position(c)]
				if !ok {
					leads[rank.position(c)] = ref{rank, i}
				} else if !yield(meeting{lead, ref{rank, i}}) {
					return
				}
			}
		}
	}
}

// noteUnfinished keeps a job that hung, or that an error stopped, from passing for safe
// when the cause is something that its traces do not show.
func (r *roster) noteUnfinished() {
	if waiting := r.firstIn(Issued); waiting.sides != nil {
		cause := finding.WorkUnfinished{Calls: waiting.sides, MembersInferred: waiting.group.inferred}
		r.notes.Add(cause, waiting.sides[0].Op.ID)
	} else if ended := r.firstIn(Ended); ended.sides != nil {
		r.notes.Add(finding.LastCallMayHaveFailed{Source: r.Source, Calls: ended.sides}, ended.sides[0].Op.ID)
	}
}

// firstIn finds each rank's first call in a state.
func (r *roster) firstIn(state State) (found firstCalls) {
	for _, rank := range r.ranks {
		if i := slices.IndexFunc(rank.Calls, func(c Call) bool { return c.State == state }); i >= 0 {
			found.add(rank, rank.Calls[i], ref{rank, i}.id())
		}
	}
	return found
}
