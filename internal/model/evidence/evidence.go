// Package evidence draws one answer from all that a job left behind: its logs, its dumps, its
// profiles and snapshots of it. Each kind counts calls in its own way, so each is judged alone, by
// package trace where it shows calls. The kind that shows most leads, and the others become notes.
package evidence

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/trace"
)

// A Run is the evidence of one start of a job. Any part of it may be empty.
type Run struct {
	Start graph.Pos
	// Size is the number of ranks, or 0 if nothing shows it, and Ranks are those of which there is a sign.
	Size  int
	Ranks []int
	// SignOfJob is set if anything shows that the job is a distributed one.
	SignOfJob bool
	// Folded is set if the launcher left out the lines of some ranks as repeats.
	Folded bool
	// LogsNoCalls is set if NCCL's log is on, but not for calls.
	LogsNoCalls bool
	// Stalled is when the first call that timed out was made, in the seconds of a [Moment], or 0.
	Stalled int64

	Dumps *graph.Graph
	// Checks holds the calls that PyTorch found to differ, and Barriers those that it found to lack a rank.
	Checks, Barriers, Timeouts Traces
	Profiles                   []Traces // one for each round of profiling
	Launches                   Launches

	Failures []Failure
	// Hints holds failures that were reported only once the job was ending, and may have happened before.
	Hints []finding.Quote
	Waits []Wait
	// Counted holds the counters that ranks printed when they were told that one had timed out.
	Counted  []finding.Quote
	Stacks   []Stack
	Queries  []Query // the oldest first
	Starting *finding.InitUnfinished
	Stall    *finding.TensorsStalled
}

// A Traces is one kind of trace, with what its reader found.
type Traces struct {
	trace.Job
	Notes []finding.Cause
	// Uncompared holds, by rank, the calls that the ranks wait in and that cannot be lined up.
	Uncompared map[int]finding.Side
}

// Judge returns a graph whose nodes and notes give the verdict on the first run that failed.
// The runs are in the order in which they started. Unread may list files that could not be read whole.
func Judge(runs []*Run, unread finding.FilesLeftOut) (*graph.Graph, error) {
	answers := make([]*reading, len(runs))
	for i, run := range runs {
		var err error
		if answers[i], err = run.judge(); err != nil {
			return nil, err
		}
	}
	first := slices.IndexFunc(answers, func(a *reading) bool { return a.weight() >= troubled })
	if first < 0 { // a run that may have failed keeps the others from passing for safe
		first = max(0, slices.IndexFunc(answers, func(a *reading) bool { return a.weight() != clean }))
	}
	lead := answers[first]
	if len(runs) > 1 {
		lead.note(finding.SeveralRuns{Run: first + 1, Runs: len(runs), Start: runs[first].Start})
	}
	for i, other := range answers {
		if i != first && other.weight() >= troubled {
			lead.note(finding.AlsoFound{Found: other.faults[0], Run: i + 1, Start: runs[i].Start})
		}
	}
	if unread.Errors != nil {
		lead.note(unread)
	}
	return lead.build(runs[first].everyone(lead.suspects()))
}

func (r *Run) judge() (*reading, error) {
	readings, err := r.read()
	if err != nil {
		return nil, err
	}
	lead := readings[0]
	for _, other := range readings[1:] {
		if other.outweighs(lead) {
			lead = other
		}
	}
	answer := r.weighFailures(lead)
	for _, other := range readings {
		if other != lead && other.weight() >= pointed && !answer.repeats(other) {
			answer.note(finding.AlsoFound{Found: other.faults[0]})
		}
	}
	r.placeSuspects(answer)
	return answer, nil
}

// read judges each kind of evidence alone. Those that show the most come first, and win a tie.
func (r *Run) read() (readings []*reading, err error) {
	keep := func(found *reading, failure error) {
		if err = cmp.Or(err, failure); found != nil {
			readings = append(readings, found)
		}
	}
	if r.Dumps != nil {
		keep(readGraph(r.Dumps))
	}
	keep(r.readChecks())
	keep(r.Barriers.read(r.explainBarriers))
	keep(r.Timeouts.read(r.explainTimeouts))
	keep(r.readLaunches())
	keep(r.readStarting(), nil)
	keep(r.readQueries(), nil)
	if r.Stall != nil {
		keep(readingOf(*r.Stall), nil)
	}
	keep(r.readStacks(), nil)
	keep(r.readProfiles())
	keep(r.readWaits(), nil)
	keep(readingOf(finding.NothingLogged{SignOfJob: r.SignOfJob || r.Ranks != nil, NCCL: r.LogsNoCalls}), nil)
	return readings, err
}

// readProfiles returns the first round of those that show the most. One that is clean vouches for no other.
func (r *Run) readProfiles() (worst *reading, _ error) {
	for _, round := range r.Profiles {
		found, err := round.read(nil)
		if err != nil {
			return nil, err
		}
		if worst == nil || found.faults != nil && (worst.faults == nil || found.weight() > worst.weight()) {
			worst = found
		}
	}
	return worst, nil
}
