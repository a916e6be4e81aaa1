package live

import (
	"time"

	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// The ranks of a job that is asked to stop may end anywhere, and that is no fault. But people stop jobs because they
// hang, and not every hang can be proved, as when ranks poll. So such a job must not pass for safe.

// A longWait is a call that lacked some member for long.
type longWait struct {
	finding.RanksLate
	rank   *rank
	number int64
}

func (job *job) interrupted() bool { return job.now < job.calmAt }

func (job *job) interrupt() {
	if !job.interrupted() && job.incident == nil && !job.halted {
		job.stoppedIn = job.longWait()
	}
	job.calmAt = job.now + time.Minute
}

func (job *job) longWait() *longWait {
	for _, r := range job.sorted() {
		for i := range r.recent {
			c := &r.recent[i]
			if r.quiet < job.Grace || c.over || c.isUnheeded() {
				continue
			}
			if w := r.waitIn(c); w.Late != nil {
				return w
			}
		}
	}
	return nil
}

func (r *rank) waitIn(c *call) *longWait {
	w := &longWait{rank: r, number: c.number}
	w.Seconds, w.Call = int(r.quiet/time.Second), r.in(c).RankStack
	w.Call.Stack = []string{sourceOf(c.origin.frames)}
	var late []sighting
	if c.from != nil {
		w.Group, w.Call.Call = c.from.label(), c.op.Name
		for _, number := range c.from.Members {
			if m := r.job.watched(number); m != nil && m != r {
				late = append(late, m.lastSeen())
			}
		}
	} else if !c.isMatched() {
		w.Group = c.seat.label()
		for _, m := range c.lacking() {
			late = append(late, m.lastSeen())
		}
	}
	w.Late = spell(fold(late))
	return w
}

// hasEnded reports whether the others came after all, since a job may finish its step before it stops.
func (w *longWait) hasEnded() bool {
	c := w.rank.find(w.number)
	return c == nil || c.seat != nil && c.isMatched()
}
