package flight

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// waiting is the ranks that have not finished all that they launched, or may not have.
type waiting struct {
	first sighting
	ranks []int
}

func (w *waiting) see(s sighting) {
	if w.ranks == nil {
		w.first = s
	}
	if !slices.Contains(w.ranks[max(len(w.ranks)-1, 0):], s.dump.rank) {
		w.ranks = append(w.ranks, s.dump.rank)
	}
}

// noteUnfinished keeps a job that hung from passing for safe, when the cause is
// something that dumps do not show.
func (j *job) noteUnfinished() {
	if j.waiting.ranks == nil {
		return
	}
	s := j.waiting.first
	cause := "a root that differs, the network, or a job that was still running"
	if s.dump.groups[s.record.group].inferred {
		cause = "a member that never logged the group; list the members with --group NAME=RANKS"
	}
	j.AddNote(graph.Doubt, fmt.Sprintf("work is unfinished on %s: rank %d waits in %s; if no finding explains that, suspect %s",
		text.Ranks(j.waiting.ranks), s.dump.rank, s.describe(), cause), s.node)
}

// noteLastCalls does the same for a job that an error may have stopped. The
// error would have ended the rank, so only its last call is in doubt.
func (j *job) noteLastCalls() {
	if s := j.stopped.first; j.stopped.ranks != nil && j.waiting.ranks == nil {
		j.AddNote(graph.Doubt, fmt.Sprintf("the last call on %s may have timed out, which gloo records as it does success: rank %d ends with %s; "+
			"if it raised an error, suspect roots or splits that differ; if not, a barrier before the dump shows that it finished",
			text.Ranks(j.stopped.ranks), s.dump.rank, s.describe()), s.node)
	}
}

func (s sighting) describe() string {
	what := s.dump.describe(s.record)
	if stack := s.stack(); stack != nil {
		what += " (" + text.Name(stack.source) + ")"
	}
	return what
}
