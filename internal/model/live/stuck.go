package live

import (
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// Package trace guesses who waits for whom, to name suspects. Ending a job takes proof. So a rank here can move
// unless it has just said that each of its threads is blocked, and a call can finish unless it does not fit,
// or needs a member that cannot move.

// A stand is where the threads of a process are.
type stand struct {
	threads []Thread
	behind  map[*Group]int
	heard   Time
}

// staleAfter is when a process that has stopped telling where it stands may have moved on.
const staleAfter = 3 * time.Second

// A position is one meeting of a queue.
type position struct {
	*queue
	seq int64
}

// A waiter is a rank that stands still, with the calls that its threads wait for.
type waiter struct {
	*rank
	calls []*call
	// heads holds the first call that is unfinished on each of its streams. It holds back those after it.
	heads   []*call
	blocked bool // no thread can go on until one of the calls ends
}

// waiter returns nil for a rank that is not known to wait.
func (r *rank) waiter(still time.Duration) *waiter {
	s := r.stand
	if s == nil || r.isOut() || r.job.watched(r.number) == nil || r.quiet < still || r.job.now-s.heard > staleAfter {
		return nil
	}
	w := &waiter{rank: r, heads: r.heads(), blocked: r.anyone == 0}
	for _, t := range s.threads {
		before := len(w.calls)
		for _, back := range t.Waits {
			c := r.Process.find(back)
			if c == nil || c.seat == nil {
				w.blocked = false
				continue
			}
			w.calls = append(w.calls, c)
		}
		if t.Device {
			w.calls = append(w.calls, w.heads...)
		}
		w.blocked = w.blocked && (len(w.calls) > before || t.Parked)
	}
	if w.calls == nil {
		return nil
	}
	return w
}

func (r *rank) heads() (heads []*call) {
	for i := range r.recent {
		c := &r.recent[i]
		if c.queued && c.seat != nil && r.isUnfinished(c) &&
			!slices.ContainsFunc(heads, func(head *call) bool { return head.origin.stream == c.origin.stream }) {
			heads = append(heads, c)
		}
	}
	return heads
}

// isUnfinished reports whether a device is known not to have finished a call.
func (r *rank) isUnfinished(c *call) bool {
	behind, known := r.stand.behind[r.groups[c.seat.group]]
	if !c.isMatched() && c.op.needsAll() {
		return !known || behind > 0
	}
	if c.seat.channel != nil { // of transfers, only the last is known to be among those counted
		return behind > 0 && c.number == r.calls-1
	}
	return c.seq > c.seat.issued-int64(behind)
}

// holdsBack reports whether a call that the rank has issued cannot start before the rank moves.
func (w *waiter) holdsBack(s *seat, seq int64) bool {
	if w == nil || w.heads == nil {
		return false
	}
	c := s.at(seq)
	return c != nil && slices.ContainsFunc(w.heads, func(head *call) bool {
		return head.queuedAt <= c.number && head.origin.stream == c.origin.stream
	})
}

// A waitGraph says which ranks each awaited call still needs.
type waitGraph struct {
	*job
	waiters []*waiter // in the order of their ranks
	byRank  map[int]*waiter
	needs   map[position][]int
}

func (job *job) waitGraph(still time.Duration) *waitGraph {
	g := &waitGraph{job: job, byRank: map[int]*waiter{}, needs: map[position][]int{}}
	for _, r := range job.ranks {
		if w := r.waiter(still); w != nil {
			g.waiters, g.byRank[r.number] = append(g.waiters, w), w
		}
	}
	slices.SortFunc(g.waiters, func(a, b *waiter) int { return a.number - b.number })
	for _, w := range g.waiters {
		for _, c := range w.calls {
			if _, ok := g.needs[c.position()]; !ok {
				g.needs[c.position()] = g.needed(c)
			}
		}
	}
	return g
}

func (c *call) position() position { return position{c.seat.queue, c.seq} }

func (g *waitGraph) needed(c *call) (ranks []int) {
	q := c.seat.queue
	for i, number := range q.members {
		if r := g.ranks[number]; c.op.Kind == graph.Send && r != nil && r.anyone > 0 {
			continue
		}
		if !q.hasIssued(i, c.seq) || g.byRank[number].holdsBack(q.seats[i], c.seq) {
			ranks = append(ranks, number)
		}
	}
	return ranks
}

// isDoomed reports whether a call that has not finished never will, since it or an earlier one does not fit.
func (p position) isDoomed() bool { return p.doomed != 0 && p.seq >= p.doomed }

// stuck returns the waiters that can never move.
func (g *waitGraph) stuck() []*waiter {
	blocked := func(number int) bool {
		r := g.watched(number)
		return r != nil && (r.isOut() || g.byRank[number] != nil && g.byRank[number].blocked)
	}
	lacking, neededBy, awaitedBy := map[position]int{}, map[int][]position{}, map[position][]int{}
	var free []position
	for at, ranks := range g.needs {
		for _, number := range ranks {
			if blocked(number) {
				lacking[at], neededBy[number] = lacking[at]+1, append(neededBy[number], at)
			}
		}
		if at.isDoomed() || g.hasStalledWithin(at) {
			lacking[at]++
		}
		if lacking[at] == 0 {
			free = append(free, at)
		}
	}
	for _, w := range g.waiters {
		for _, c := range w.calls {
			awaitedBy[c.position()] = append(awaitedBy[c.position()], w.number)
		}
	}
	moves := map[int]bool{}
	for ; len(free) > 0; free = free[1:] {
		for _, number := range awaitedBy[free[0]] {
			if moves[number] {
				continue
			}
			moves[number] = true
			for _, at := range neededBy[number] {
				if lacking[at]--; lacking[at] == 0 {
					free = append(free, at)
				}
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(g.waiters), func(w *waiter) bool { return !w.blocked || moves[w.number] })
}

func (job *job) judgeWaits() {
	if job.hopeless {
		return
	}
	g := job.waitGraph(job.Settle)
	if g.waiters == nil {
		if (job.explained || job.incident != nil) && job.lingersInVain() {
			job.end(nil)
		}
		return
	}
	stuck := g.stuck()
	if len(stuck) == 0 {
		job.judgeLateness()
		return
	}
	// A rank that has just ended may have crashed, and that would explain the wait.
	_, crashed := job.incident.(finding.RankCrashed)
	crashed = crashed || job.incident != nil && slices.ContainsFunc(job.sorted(), (*rank).crashed)
	settled := len(job.disputes) == 0 && !job.interrupted() && (job.stirred == 0 || job.hasSettled())
	if settled && !job.explained && !crashed {
		g.hang(stuck)
	}
	if job.explained || crashed {
		job.endIfStuck()
	}
}

// judgeHalt needs no proof of a hang, and only explains it.
func (job *job) judgeHalt() {
	if !job.halted || job.explained {
		return
	}
	if g := job.waitGraph(0); g.waiters != nil {
		g.hang(g.waiters)
	}
}

// endIfStuck spares a job in which any rank may still be doing something of use, such as saving its model.
func (job *job) endIfStuck() {
	stuck := job.waitGraph(job.Grace).stuck()
	count := len(stuck)
	for _, r := range job.ranks {
		if r.gone || r.exited || r.lingers() {
			count++
		}
	}
	if len(stuck) > 0 && count >= job.seen {
		job.end(stuck)
	}
}

// end gives up on the ranks that are stuck, and on those that cannot go before them.
func (job *job) end(stuck []*waiter) {
	job.hopeless = true
	for _, w := range stuck {
		job.news.Stuck = append(job.news.Stuck, w.Process)
	}
	for _, r := range job.sorted() {
		if r.lingers() {
			job.news.Stuck = append(job.news.Stuck, r.Process)
		}
	}
}

// hang reports ranks that are stuck. Package trace finds the cycle, or the rank that left.
func (g *waitGraph) hang(stuck []*waiter) {
	var sides []sighting
	var ranks []int
	needed := map[int]bool{}
	for _, w := range stuck {
		for _, c := range w.calls {
			c.blocking = true
			for _, number := range g.needs[c.position()] {
				needed[number] = true
			}
			g.needs[c.position()] = nil
		}
		sides, ranks = append(sides, w.in(w.calls[0])), append(ranks, w.number)
	}
	for _, r := range g.sorted() {
		if needed[r.number] && r.isOut() {
			sides = append(sides, r.lastSeen())
		}
	}
	g.reportHang(stuck[0].calls[0].seat.queue, sides, ranks)
}

// reportHang cites the calls that hold ranks up, with all that it takes to see which members have made them.
func (job *job) reportHang(q *queue, sides []sighting, ranks []int) {
	upTo, from := map[*queue]int64{}, map[*queue]int64{}
	for _, r := range job.ranks {
		for _, c := range r.recent {
			if q := c.seat; c.blocking {
				upTo[q.queue] = max(upTo[q.queue], c.seq)
				if old, ok := from[q.queue]; !ok || c.seq < old {
					from[q.queue] = min(c.seq, q.matched+1)
				}
			}
		}
	}
	for _, r := range job.ranks {
		streamWaits := false
		for i := range r.recent {
			c := &r.recent[i]
			c.cited = c.cited || c.seat != nil && from[c.seat.queue] <= c.seq && c.seq <= upTo[c.seat.queue]
			// What a stream has queued behind such a call has not finished either.
			c.blocking = c.blocking || c.cited && streamWaits && c.queued
			streamWaits = streamWaits || c.blocking && c.queued
		}
	}
	job.explained = true
	job.fallback = finding.StuckForGood{Ranks: ranks}
	job.fault(job.window(onlyCited), q.explain(sides)...)
}

// judgeLateness names the ranks that others have long waited for, and that wait for nobody.
func (job *job) judgeLateness() {
	g := job.waitGraph(job.Stall)
	if g.waiters == nil {
		return
	}
	all := job.waitGraph(0)
	for _, w := range g.waiters {
		at := w.calls[0].position()
		if at.named >= at.seq || !w.blocked && w.calls[0].listens() {
			continue
		}
		late, unseen := all.behind(at)
		// A rank that holds the GIL takes a moment longer to show its stack.
		inCall := slices.ContainsFunc(late, func(s sighting) bool { return s.Call != "" })
		if inCall && w.quiet < job.Stall+2*time.Second {
			return
		}
		var waiting []int
		for _, other := range g.waiters { // one note stands for all who wait at this time
			at := other.calls[0].position()
			if at.named = max(at.named, at.seq); at == w.calls[0].position() {
				waiting = append(waiting, other.number)
			}
		}
		call := w.in(w.calls[0]).RankStack
		call.Ranks, call.Stack = waiting, []string{sourceOf(w.calls[0].origin.frames)}
		job.news.Notes = append(job.news.Notes, finding.RanksLate{
			Seconds: int(w.quiet / time.Second), Group: at.label(), Call: call,
			Late: spell(fold(late)), Unseen: unseen,
		})
	}
}

// behind follows the waits from a call to the ranks at which they end.
func (g *waitGraph) behind(start position) (late []sighting, unseen []int) {
	seen, visited := map[int]bool{}, map[position]bool{start: true}
	for queue := []position{start}; len(queue) > 0; queue = queue[1:] {
		for _, number := range g.needs[queue[0]] {
			switch w, r := g.byRank[number], g.watched(number); {
			case seen[number]:
			case r == nil:
				unseen = append(unseen, number)
			case w == nil || !w.blocked:
				late = append(late, r.lastSeen())
			default:
				for _, c := range w.calls {
					if at := c.position(); !visited[at] {
						visited[at], queue = true, append(queue, at)
					}
				}
			}
			seen[number] = true
		}
	}
	return late, unseen
}
