package live

import "github.com/lockstep-sched/lockstep/graph"

// A rank may change what it has sent before it waits for the send, if it knows that the peer has it:
//
//	rank 0   isend(x)   recv(answer)   x += 1   wait
//	rank 1   recv(x)    send(answer)
//
// Only the peer's records tell that from an exchange, in which the peer sends first and receives later.

// An answer is the peer's part in the last call that brought a rank its data before the rank changed what it sent.
type answer struct {
	queue *queue
	seq   int64
	peer  int
}

// A reuse is such a change, with the report to make if it was too early.
type reuse struct {
	sent   call
	report func()
}

// mostReuses bounds those of a job that wait for the peers' records.
const mostReuses = 1 << 16

// reused judges a change that followed another call, as soon as the peer's part in that call is known.
func (job *job) reused(r reuse, after *call) {
	a := answer{after.seat.queue, after.seq, r.sent.seat.members[1]}
	for _, s := range a.queue.seats {
		if s != nil && s.rank.number == a.peer && s.issued >= a.seq {
			r.judge(s.at(a.seq))
			return
		}
	}
	if job.reuses == nil {
		job.reuses = map[answer][]reuse{}
	}
	if len(job.reuses) < mostReuses && !job.unwatched[a.peer] {
		job.reuses[a] = append(job.reuses[a], r)
	}
}

// answered judges the changes that were waiting for a call.
func (job *job) answered(c *call) {
	a := answer{c.seat.queue, c.seq, c.seat.rank.number}
	for _, r := range job.reuses[a] {
		r.judge(c)
	}
	delete(job.reuses, a)
}

// judge reports the change, unless the peer is known to have finished receiving before it made a call.
func (r reuse) judge(answer *call) {
	received := r.sent.seat.seats[1].at(r.sent.seq)
	if answer == nil || received == nil || !received.over || received.queuedAt > answer.number {
		r.report()
	}
}

// mayBeAnswered reports whether the calls that follow this one may yet be needed to judge a change.
func (c *call) mayBeAnswered() bool {
	if c.seat == nil || c.seat.channel == nil || c.seat.group.Streamed {
		return false
	}
	if c.op.Kind == graph.Send {
		return !c.over
	}
	sender := c.seat.seats[0]
	return sender != nil && sender.ended < c.seq || len(c.seat.group.job.reuses) > 0
}
