package live

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A call is one that a rank has made.
type call struct {
	op       *Op
	origin   *Origin
	seat     *seat // nil if it is paired with nothing
	number   int64 // among the calls of its process
	queuedAt int64 // the number of the first call that came after it ended, or its stream was made to wait for it
	seq      int64 // its position in its queue, from 1
	step     int32
	from     *Group // of a receive from any rank, until its sender is known

	batched, waited bool
	queued          bool // the rank's stream waits for it
	over            bool // it has finished or failed
	// These are set once it is evidence of a fault, or holds its rank up in one.
	cited, blocking bool
}

// listens reports whether it is a receive on a thread of its own, which may well be left waiting as the job ends.
func (c *call) listens() bool { return c.op.Kind == graph.Recv && c.origin.thread != "" }

// isUnheeded reports whether the rank may do without a transfer. A receive may be posted in case something comes.
func (c *call) isUnheeded() bool { return c.op.isTransfer() && !c.waited && !c.queued || c.listens() }

func (c *call) isMatched() bool { return c.seat == nil || c.seq <= c.seat.matched }

// A queue is calls that pair by position: the collectives of a group, or the transfers of a channel.
type queue struct {
	group   *group
	channel *channel
	members []int   // ranks
	seats   []*seat // one for each, once it has used the queue
	// Every member that is watched has made the calls up to the position matched. Later ones have a meeting each.
	matched  int64
	meetings []meeting // from the index first on
	first    int
	quorum   int // how many members were watched, when the job had given up on so many ranks
	givenUp  int
	returned Time // when a call returned that an absent member must have joined; or 0

	// From the position disputed on, the members are out of step, and their calls are only counted.
	disputed, doomed int64
	disputedAt       Time
	failed           int64 // the first position at which a call failed. What members do after that is their own affair.
	named            int64 // the last position at which late ranks were named
	loose            bool  // it takes receives from any rank, so its pairs are not certain
	unsure           int64 // the first position at which members may have parted inside a module
	swaps            swapFinder
	parting
}

// A seat is one member's place in a queue.
type seat struct {
	*queue
	rank      *rank
	issued    int64
	ended     int64 // how many of its calls have
	forgotten int64 // the latest position that its rank no longer holds
	last      call
}

// A meeting is the calls that have come for one position. Most are like the first, and are only counted.
type meeting struct {
	count  int
	lead   entry
	others []entry
}

type entry struct {
	seat   *seat
	op     *Op
	origin *Origin
	step   int32
}

func newQueue(g *group, members []int) *queue {
	return &queue{group: g, members: members, seats: make([]*seat, len(members)), quorum: len(members)}
}

func (q *queue) label() string { return q.group.label() }

func (q *queue) seat(index int, r *rank) *seat {
	if q.seats[index] == nil {
		q.seats[index] = &seat{queue: q, rank: r}
	}
	return q.seats[index]
}

// skip starts a seat after some calls that are lost. No member's calls can be compared up to there.
func (s *seat) skip(calls int64) {
	s.issued, s.forgotten = max(s.issued, calls), max(s.forgotten, calls)
	for s.matched < calls && s.first < len(s.meetings) {
		s.pop()
	}
	s.matched = max(s.matched, calls)
}

func (g *Group) issue(c call, unordered bool) {
	r, job := g.rank, g.job
	if job.abandoned || job.ranks == nil || job.unwatched[r.number] {
		return
	}
	switch {
	case c.op.makes:
		c.seat = g.making.seat(g.slot, r)
		g.made(c.origin)
	case !c.op.isTransfer():
		c.seat = g.collectives
	case c.op.Kind == graph.Recv && c.op.Peer < 0:
		c.from = g
		r.anyone++
	default:
		c.seat = g.transfer(c.op.Kind, int(c.op.Peer), c.op.tag)
	}
	if s := c.seat; s != nil {
		earlier := s.last
		s.add(&c)
		if len(job.reuses) > 0 {
			job.answered(&c)
		}
		if unordered && earlier.op != nil {
			job.race(finding.ThreadsUnordered{
				Group: s.label(), Calls: [2]finding.Node{r.node(&earlier), r.node(&c)},
				Threads: [2]string{earlier.origin.thread, c.origin.thread},
			}, 0, r.in(&earlier), r.in(&c))
		}
	}
	if len(r.recent) >= r.tidyAt {
		r.tidy()
	}
	r.recent, r.exited = append(r.recent, c), false
	if job.unmatched > MaxUnmatched {
		job.giveUpOnAbsent(true)
	}
	if job.unmatched > MaxUnmatched {
		job.abandon(finding.TooFarAhead{Limit: MaxUnmatched})
	}
}

// add gives a call its position, and compares it with the first that came for it.
func (s *seat) add(c *call) {
	s.issued++
	c.seq = s.issued
	s.last = *c
	if c.seq <= s.matched {
		return
	}
	q, e := s.queue, entry{s, c.op, c.origin, c.step}
	i := q.first + int(c.seq-q.matched-1)
	if i == len(q.meetings) {
		if i == q.first {
			q.group.job.queues[q] = true
		}
		q.meetings = append(q.meetings, meeting{lead: e})
	}
	m := &q.meetings[i]
	m.count++
	q.group.job.unmatched++
	if lead := &m.lead; m.count > 1 && q.inStep(c.seq) {
		fit := c.op.fit(lead.op)
		if fit != agrees || c.op.splits || lead.op.splits || c.step != lead.step || !c.origin.alike(lead.origin) {
			m.others = append(m.others, e)
		}
		if fit != agrees {
			q.dispute(c.seq)
		}
		if fit == mayHang {
			q.doomed = c.seq
		}
	}
	if c.op.execution != nil && q.inStep(c.seq) {
		q.compareExecutions(e, m.lead, c.seq)
	}
	if i == q.first {
		q.advance()
	}
}

func (q *queue) inStep(seq int64) bool {
	return !q.loose && (q.disputed == 0 || seq <= q.disputed) && (q.failed == 0 || seq <= q.failed)
}

func (q *queue) dispute(seq int64) {
	job := q.group.job
	if q.disputed == 0 {
		q.disputedAt, job.disputes = job.now, append(job.disputes, q)
	}
	q.disputed = seq
}

// advance moves past the meetings at which all members have arrived.
func (q *queue) advance() {
	job := q.group.job
	if q.givenUp != len(job.unwatched) {
		q.givenUp, q.quorum = len(job.unwatched), 0
		for _, number := range q.members {
			if !job.unwatched[number] {
				q.quorum++
			}
		}
	}
	for q.first < len(q.meetings) && q.meetings[q.first].count >= q.quorum && q.allIssued(q.matched+1) {
		if m, seq := &q.meetings[q.first], q.matched+1; q.inStep(seq) && seq != q.disputed {
			q.met(m, seq)
		}
		q.pop()
	}
	// A program may use each tag just once.
	if q.first == len(q.meetings) && q.channel != nil && q.channel.tag != 0 && q.disputed == 0 && q.givenUp == 0 {
		delete(q.group.transfers, *q.channel)
	}
}

// allIssued takes a meeting with a quorum. Its count may include members that have been lost since.
func (q *queue) allIssued(seq int64) bool {
	for i := 0; q.quorum < len(q.members) && i < len(q.members); i++ {
		if !q.hasIssued(i, seq) && !q.group.job.unwatched[q.members[i]] {
			return false
		}
	}
	return true
}

func (q *queue) hasIssued(index int, seq int64) bool {
	return q.seats[index] != nil && q.seats[index].issued >= seq
}

func (q *queue) pop() {
	q.group.job.unmatched -= q.meetings[q.first].count
	q.meetings[q.first] = meeting{}
	q.matched++
	if q.first++; 2*q.first >= len(q.meetings) {
		q.meetings, q.first = slices.Delete(q.meetings, 0, q.first), 0
	}
	if len(q.meetings) == 0 {
		delete(q.group.job.queues, q)
	}
}

// met judges what takes all members' calls to judge.
func (q *queue) met(m *meeting, seq int64) {
	if q == q.group.making {
		return
	}
	if m.others == nil {
		q.together(m.lead, seq)
		q.swaps.agreed(q, m.lead)
		return
	}
	entries := q.entries(m, seq)
	if slices.ContainsFunc(entries, func(e entry) bool { return e.op != nil && e.op.splits }) {
		ops := make([]*Op, len(entries))
		for i, e := range entries {
			ops[i] = e.op
		}
		if !splitsAgree(ops) {
			q.dispute(seq)
			q.doomed = seq
			return
		}
	}
	if q.channel == nil { // the two ends of a transfer have different roles
		entries = slices.DeleteFunc(entries, func(e entry) bool { return e.op == nil })
		q.maybeApart(entries, seq)
		q.swaps.compare(q, entries, seq)
	}
}

// entries returns the call of each member, or the zero entry.
func (q *queue) entries(m *meeting, seq int64) []entry {
	entries := make([]entry, len(q.seats))
	for i, s := range q.seats {
		if q.hasIssued(i, seq) {
			entries[i] = m.lead
			entries[i].seat = s
		}
	}
	for _, e := range m.others {
		index, _ := q.group.slotOf(e.seat.rank.number)
		if q.channel != nil {
			index = slices.Index(q.seats, e.seat)
		}
		entries[index] = e
	}
	return entries
}

// judgeDisputes reports calls that do not fit. It gives the other members a moment, to show who is in the minority.
func (job *job) judgeDisputes(last bool) {
	job.disputes = slices.DeleteFunc(job.disputes, func(q *queue) bool {
		making := q == q.group.making
		if !last && (making || q.matched < q.disputed) && job.now-q.disputedAt < job.Delay {
			return false
		}
		switch {
		case job.explained:
		case making:
			job.madeDifferently(q.group.Name)
		case !job.disagreeOnExecution(q):
			job.disagree(q)
		}
		job.explained = true
		return true
	})
}

func (job *job) disagree(q *queue) {
	var sides []sighting
	for _, s := range q.seats {
		if c := s.at(q.disputed); c != nil {
			c.cited, sides = true, append(sides, s.rank.in(c))
		}
	}
	job.fault(job.window(onlyCited), q.explain(sides)...)
}

// at returns a member's call at a position, unless it has not made it or has forgotten it.
func (s *seat) at(seq int64) *call {
	if s == nil || s.issued < seq {
		return nil
	}
	for i := len(s.rank.recent) - 1; i >= 0; i-- {
		if c := &s.rank.recent[i]; c.seat == s && c.seq == seq {
			return c
		}
	}
	return nil
}

func (r *rank) find(number int64) *call {
	if last := len(r.recent) - 1; last >= 0 && r.recent[last].number == number {
		return &r.recent[last]
	}
	i, found := slices.BinarySearchFunc(r.recent, number, func(c call, n int64) int { return cmp.Compare(c.number, n) })
	if !found {
		return nil
	}
	return &r.recent[i]
}

func (r *rank) end(c *call, outcome Outcome, at Time) {
	c.queued, c.over, c.queuedAt = outcome == Queued, outcome != Queued, r.calls
	if g := c.from; g != nil && c.over {
		r.anyone--
		if c.from, c.seat = nil, g.transfer(graph.Recv, int(outcome), c.op.tag); c.seat != nil {
			c.seat.loose = true
			c.seat.add(c)
		}
	}
	if c.seat != nil {
		c.seat.ended++
	}
	switch job := r.job; {
	case c.seat == nil:
	case outcome == Refused && c.op.makes, outcome == Failed && c.listens():
	case outcome == Failed || outcome == Refused:
		c.seat.failed = cmp.Or(c.seat.failed, c.seq)
		if r.failed == nil {
			r.failed, r.failedAt = new(*c), at
			job.stir()
		}
	case job.seen < job.size && !c.isMatched() && c.seat.returned == 0 && (!c.op.makes || !c.seat.group.Streamed):
		c.seat.returned = max(job.now, 1)
	}
}

// mostOpen bounds how long a matched call is kept while it may yet be waited for, in later calls of its rank.
const mostOpen = 1024

// tidy forgets the calls that no finding can need. It runs each time that their number has doubled.
func (r *rank) tidy() {
	history := r.calls - int64(r.job.History)
	r.recent = slices.DeleteFunc(r.recent, func(c call) bool {
		if c.number < history && c.number >= r.calls-mostOpen && c.mayBeAnswered() {
			history = c.number
		}
		open := !c.over && !c.queued && c.number >= r.calls-mostOpen || c.from != nil
		if c.number >= history || open || c.cited || !c.isMatched() || c.seat != nil && c.seq == c.seat.disputed {
			return false
		}
		if c.seat != nil {
			c.seat.forgotten = max(c.seat.forgotten, c.seq)
		}
		return true
	})
	r.tidyAt = 2*len(r.recent) + 16
}
