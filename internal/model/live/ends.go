package live

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// When one rank goes, the others' calls fail, and then their launcher kills the rest. Only the first of
// those events is a cause: a crash, a rank that ended in good order with calls still to make, or a timeout.

// isOut reports whether a rank will make no more calls in its job.
func (r *rank) isOut() bool { return r.left || r.exited || r.goneAt != 0 }

func (r *rank) crashed() bool { return r.ended != nil && (r.killed || r.ended.Code != 0) }

// stop keeps the first end that is told, unless a later one shows that things went wrong.
func (r *rank) stop(e End) {
	if r.ended == nil {
		r.ended = &e
	} else if e.Code != 0 && r.ended.Code == 0 {
		e.Time, r.ended = r.ended.Time, &e
	}
	r.job.stir()
}

func (job *job) stir() {
	job.stirred = max(job.now, 1)
}

// hasSettled reports whether all that led to an end or a failure must have been heard.
func (job *job) hasSettled() bool { return job.now-job.stirred >= job.Delay }

// noticedWithin bounds how long after a peer's call has failed a rank's death may be noticed, and still be its cause.
const noticedWithin = 300 * time.Millisecond

func (job *job) judgeEnds(last bool) {
	if job.stirred == 0 || job.explained || job.incident != nil || job.interrupted() {
		return
	}
	if len(job.disputes) > 0 || !last && !job.hasSettled() {
		return
	}
	var failed, crashed []*rank
	for _, r := range job.sorted() {
		if r.failed != nil {
			failed = append(failed, r)
		} else if r.crashed() {
			crashed = append(crashed, r)
		}
	}
	slices.SortStableFunc(failed, func(a, b *rank) int { return cmp.Compare(a.failedAt, b.failedAt) })
	slices.SortStableFunc(crashed, func(a, b *rank) int { return cmp.Compare(a.ended.Time, b.ended.Time) })
	switch {
	case crashed != nil && (failed == nil || crashed[0].precedes(failed[0])):
		job.crash(crashed)
	case failed != nil:
		job.failure(failed[0])
	case len(job.queues) > 0:
		job.leftOver(last || job.allLinger())
	}
}

// precedes reports whether a rank crashed before another's call failed. A launcher only kills once that has gone.
func (r *rank) precedes(failed *rank) bool {
	if r.killed && failed.goneAt != 0 {
		return r.ended.Time <= min(failed.goneAt, failed.failedAt+noticedWithin)
	}
	return r.ended.Time <= failed.failedAt+noticedWithin
}

func (job *job) crash(crashed []*rank) {
	// Deaths are noticed late, and several at once. A rank that was waiting for another was not the first.
	first := crashed[0]
	ties := slices.DeleteFunc(slices.Clone(crashed), func(r *rank) bool {
		return r.killed != first.killed || r.ended.Error != first.ended.Error || r.ended.Code != first.ended.Code ||
			r.killed && r.ended.Time > first.ended.Time
	})
	if idle := slices.DeleteFunc(slices.Clone(ties), (*rank).hasUnmatched); len(idle) > 0 {
		ties = idle
	}
	slices.SortFunc(ties, func(a, b *rank) int { return a.number - b.number })
	cause := finding.RankCrashed{
		RankStack: ties[0].lastSeen().spelled(), Error: first.ended.Error, Code: first.ended.Code,
	}
	cause.Ranks = numbers(ties)
	for _, r := range job.sorted() {
		if _, accused := slices.BinarySearch(cause.Ranks, r.number); !accused && r.hasUnmatched() {
			cause.Waiting = append(cause.Waiting, r.number)
		}
	}
	job.conclude(cause, !job.failedAlike())
}

func (job *job) conclude(incident finding.Cause, isNews bool) {
	job.incident = incident
	if isNews {
		job.news.Cases = append(job.news.Cases, &Case{causes: []finding.Cause{incident}})
	}
}

// failedAlike reports whether the program ended with the same error on all ranks, having made the same calls.
func (job *job) failedAlike() bool {
	var first *End
	for _, r := range job.ranks {
		if first = cmp.Or(first, r.ended); r.ended == nil || r.killed || r.hasUnmatched() ||
			r.ended.Code != first.Code || r.ended.Error != first.Error {
			return false
		}
	}
	return true
}

func (r *rank) hasUnmatched() bool {
	return slices.ContainsFunc(r.recent, func(c call) bool { return !c.isMatched() })
}

// lacking returns the members that are watched, and have not issued a call.
func (c *call) lacking() (ranks []*rank) {
	for i, number := range c.seat.members {
		if r := c.seat.group.job.watched(number); r != nil && !c.seat.hasIssued(i, c.seq) {
			ranks = append(ranks, r)
		}
	}
	return ranks
}

func (job *job) failure(r *rank) {
	c := r.failed
	lacking := c.lacking()
	left := slices.DeleteFunc(slices.Clone(lacking), func(m *rank) bool {
		return m.ended == nil || m.crashed() || m.ended.Time > r.failedAt+noticedWithin
	})
	if kept := r.find(c.number); len(left) > 0 && kept != nil {
		job.neverIssued(r, kept, left)
		return
	}
	cause := finding.CallFailed{Group: c.seat.label(), Call: r.in(c).RankStack}
	cause.Call.Stack = []string{sourceOf(c.origin.frames)}
	var late []sighting
	for _, m := range lacking {
		late = append(late, m.lastSeen())
	}
	cause.Late = spell(fold(late))
	job.conclude(cause, true)
}

// leftOver looks for a call that some member had not issued when it ended in good order.
func (job *job) leftOver(last bool) {
	// A program that has exited may still make calls from its last handlers.
	mayIssue := func(m *rank) bool { return m.ended == nil || !last && !m.left && !m.gone }
	judged := map[position]bool{}
	for _, r := range job.sorted() {
		for i := range r.recent {
			c := &r.recent[i]
			if c.isMatched() || judged[c.position()] || c.op.makes && c.over || c.isUnheeded() {
				continue
			}
			judged[c.position()] = true
			if left := slices.DeleteFunc(c.lacking(), mayIssue); len(left) > 0 {
				job.neverIssued(r, c, left)
				return
			}
		}
	}
}

func (job *job) neverIssued(r *rank, c *call, left []*rank) {
	var sides []sighting
	for _, s := range c.seat.seats {
		if theirs := s.at(c.seq); theirs != nil {
			theirs.blocking, sides = true, append(sides, s.rank.in(theirs))
		}
	}
	for _, m := range left {
		sides = append(sides, m.lastSeen())
	}
	job.reportHang(c.seat.queue, sides, []int{r.number})
}
