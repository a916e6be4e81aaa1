package evidence

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A Failure is an error of a rank's own: one that did not come from communicating.
type Failure struct {
	finding.Quote
	When Moment
	// Type is equal for errors of one kind, as in "ValueError".
	Type string
	// Fatal is set if nothing caught it. Device is set if it is the GPU's, or for want of
	// memory, which no timeout brings about.
	Fatal, Device bool
	// Undated is set if its line may have been printed long after it happened.
	Undated bool
	Host    string // if its line names one
	// Numbering is what was taken for granted to find its rank, if anything was.
	Numbering finding.Numbering
}

// A Moment is when a line was printed, as far as that is known.
type Moment struct {
	// Lines are in order only within a stream. `kubectl logs` prints one pod's after another's.
	Stream, Line int
	Seconds      int64 // 0 if the line has no time
}

// skew is how many seconds apart two hosts' clocks, or two lines of one failure, may be.
const skew = 2

// lull is the most seconds that a job is taken to go without a collective. If it ran for
// longer after an error that may have been handled, that one was.
const lull = 600

// after reports whether a line is known to have been printed after another.
func (m Moment) after(other Moment, trustOrder bool) bool {
	if m.Seconds > 0 && other.Seconds > 0 && max(m.Seconds-other.Seconds, other.Seconds-m.Seconds) > skew {
		return m.Seconds > other.Seconds
	}
	return trustOrder && m.Stream == other.Stream && m.Line > other.Line
}

// weighFailures returns the answer, given the best reading of the calls. A rank that
// failed by itself before others gave up is the cause, whatever the calls look like.
func (r *Run) weighFailures(lead *reading) *reading {
	first, passedOver := r.firstFailures(lead.suspects())
	r.nameBySilence(first)
	var ranks []int
	for _, f := range first {
		if f.Rank != graph.NoRank {
			ranks = append(ranks, f.Rank)
		}
	}
	errors := finding.Errors{Ranks: sortedSet(ranks), Quotes: quotesOf(first)}
	fatal := slices.ContainsFunc(first, func(f Failure) bool { return f.Fatal })
	waiting, behind := r.leftWaiting(lead, errors.Ranks)
	waited := waiting != nil || slices.ContainsFunc(r.Waits, func(w Wait) bool { return w.Rank == graph.NoRank })

	answer := lead
	// Calls that are seen to differ are better evidence than another rank's error that may have been handled.
	doubtful := lead.disagrees && !slices.ContainsFunc(first, func(f Failure) bool {
		return f.Fatal || f.Device || contains(lead.suspects(), f.Rank)
	})
	switch {
	case first == nil:
	case ranks != nil && waited && !doubtful:
		answer = lead.replaced(finding.RankFailed{
			RootCause: finding.RootCause{Behind: behind}, Errors: errors, Waiting: waiting,
		})
	case lead.weight() >= pointed || !fatal && (lead.weight() == inconclusive || lead.weight() == clean):
		passedOver = append([]finding.ErrorPassedOver{{Quote: first[0].Quote}}, passedOver...)
	case r.SignOfJob || r.Ranks != nil || waited:
		everywhere := len(errors.Ranks) > 1 && len(errors.Quotes) == 1 && r.silent(errors.Ranks) == nil
		raised := finding.ErrorRaised{Errors: errors, Everywhere: everywhere, MayBeHandled: !fatal && !waited}
		for _, f := range first {
			raised.Host = cmp.Or(raised.Host, f.Host)
		}
		answer = readingOf(raised)
		if lead.weight() == troubled {
			answer.note(finding.AlsoFound{Found: lead.faults[0]})
		}
	}
	if i := slices.IndexFunc(first, func(f Failure) bool { return f.Numbering != "" }); i >= 0 && answer != lead {
		answer.note(finding.RanksNumbered{By: first[i].Numbering})
	}
	if r.Hints != nil {
		passedOver = append([]finding.ErrorPassedOver{{Quote: r.Hints[len(r.Hints)-1]}}, passedOver...)
	}
	for _, note := range passedOver[:min(len(passedOver), maxPassedOver)] {
		answer.note(note)
	}
	return answer
}

// nameBySilence gives a device's error that has no rank to the only rank that is silent, if there is just
// one of each. Before 2.3, PyTorch puts no rank before a traceback.
func (r *Run) nameBySilence(first []Failure) {
	if len(first) != 1 || first[0].Rank != graph.NoRank || !first[0].Device || r.Folded || len(r.Timeouts.Traces) == 0 {
		return
	}
	if silent := r.silent(r.waiting()); len(silent) == 1 {
		first[0].Rank, first[0].Numbering = silent[0], finding.BySilence
	}
}

const maxPassedOver = 3

// firstFailures splits the failures into those that may be the cause, and one of each type of the others.
func (r *Run) firstFailures(suspects []int) (first []Failure, passedOver []finding.ErrorPassedOver) {
	noted := map[string]bool{}
	pass := func(f Failure, late, survived bool) {
		if !noted[f.Type] {
			noted[f.Type] = true
			late = late && !f.Undated
			passedOver = append(passedOver, finding.ErrorPassedOver{Quote: f.Quote, Late: late, Survived: survived})
		}
	}
	waiting, timeouts := r.waiting(), r.firstTimeouts()
	for _, f := range r.Failures {
		waited := contains(waiting, f.Rank)
		switch {
		case slices.ContainsFunc(timeouts, func(m Moment) bool { return f.When.after(m, !f.Device || waited) }):
			pass(f, true, false)
		case !f.Fatal && f.When.Seconds > 0 && r.Stalled > f.When.Seconds+lull:
			pass(f, false, true)
		// A process that is dying may linger until its own watchdog fires.
		case waited && (!f.Fatal || !f.Device && !contains(suspects, f.Rank)):
			pass(f, false, true)
		default:
			first = append(first, f)
		}
	}
	// A failure that is certain, and of a known rank, explains more than one that may have been handled.
	for _, better := range []func(Failure) bool{
		func(f Failure) bool { return f.Rank != graph.NoRank },
		func(f Failure) bool { return f.Fatal || f.Device },
	} {
		if slices.ContainsFunc(first, better) {
			first = slices.DeleteFunc(first, func(f Failure) bool { return !better(f) })
		}
	}
	if first == nil {
		return nil, passedOver
	}
	earliest := first[0]
	for _, f := range first {
		if earliest.When.after(f.When, true) {
			earliest = f
		}
	}
	return slices.DeleteFunc(first, func(f Failure) bool {
		late := f.Type != earliest.Type && f.When.after(earliest.When, !f.Device)
		if late {
			pass(f, true, false)
		}
		return late
	}), passedOver
}

// firstTimeouts returns the first timeout of each stream.
func (r *Run) firstTimeouts() (moments []Moment) {
	seen := map[int]bool{}
	for _, w := range r.Waits {
		if w.Timeout && !seen[w.When.Stream] {
			seen[w.When.Stream], moments = true, append(moments, w.When)
		}
	}
	return moments
}

func quotesOf(failures []Failure) (quotes []finding.Quote) {
	seen := map[string]bool{}
	for _, f := range failures {
		if !seen[f.Type] {
			seen[f.Type], quotes = true, append(quotes, f.Quote)
		}
	}
	return quotes
}

// leftWaiting returns the ranks, other than some that failed, that are seen to wait, and their calls.
func (r *Run) leftWaiting(lead *reading, failed []int) (waiting []int, calls []finding.Waiters) {
	hasFailed := func(rank int) bool { return contains(failed, rank) }
	waiting = slices.DeleteFunc(r.waiting(), hasFailed)
	for _, c := range lead.faults {
		for _, w := range finding.WhoWaits(c) {
			if w.Ranks = slices.DeleteFunc(slices.Clone(w.Ranks), hasFailed); len(w.Ranks) > 0 {
				if w.For == nil {
					w.For = failed
				}
				waiting, calls = append(waiting, w.Ranks...), append(calls, w)
			}
		}
	}
	return sortedSet(waiting), calls
}

// replaced returns a reading of the same calls, with one cause in place of its own.
func (r *reading) replaced(cause finding.Cause) *reading {
	answer := readingOf(cause)
	if r.disagrees { // the calls would bring that back
		answer.note(finding.AlsoFound{Found: r.faults[0]})
		return answer
	}
	answer.calls = r.calls
	for _, n := range r.notes {
		if finding.FromNote(n).Class().Kind < finding.Doubt {
			answer.notes = append(answer.notes, n)
		}
	}
	return answer
}
