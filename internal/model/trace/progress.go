package trace

import (
	"math"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// This file works out how far each rank got, and the calls in which it waits. It sees the
// traces whole, before they are trimmed to what can be compared.

// A standing is how far one member got with a call that another waits in.
type standing uint8

const (
	done    standing = iota
	pending          // it has issued the call, and not finished it
	joined           // it has issued the call, and its trace shows no more
	never            // it has not issued the call
	unseen           // its trace does not show whether it has
	silent           // it left no trace
)

// A wait is a call that holds its rank up, or that another member has yet to issue.
type wait struct {
	*rank
	call  Call
	group *group
	// seq is the call's number, unless its group's numbers cannot be trusted.
	seq    int32
	index  int // among the rank's calls, before any is dropped
	launch int // the index of the first call of its batch
	node   graph.NodeID

	// Of a transfer:
	peer   int // or graph.NoRank
	theirs standing
	// other is the peer's end, if that is pending. Where transfers cannot be paired it
	// is only the first that may be.
	other  *wait
	paired bool
}

func (w *wait) op() *Op          { return w.Op(w.call) }
func (w *wait) isTransfer() bool { return w.IsTransfer(w.call) }

// A member is one rank's part in the collectives of one group.
type member struct {
	issued   int32 // the last that it is known to have issued
	complete bool  // it issued no later one
	finished int32 // it is known to have finished all up to this one
	whole    bool  // its trace shows each one that it finished
	glimpsed bool  // see [Job.Glimpsed]
	waits    []*wait
}

// standingAt says how far a member got with one collective. It may have finished a later
// one and not this, as gloo's threads can.
func (m *member) standingAt(seq int32) (standing, *wait) {
	i, found := slices.BinarySearchFunc(m.waits, seq, func(w *wait, seq int32) int { return int(w.seq - seq) })
	switch {
	case found:
		return pending, m.waits[i]
	case seq <= m.finished, seq <= m.issued && m.whole:
		return done, nil
	case seq <= m.issued:
		return joined, nil
	case m.complete:
		return never, nil
	case m.glimpsed:
		return silent, nil
	}
	return unseen, nil
}

// standingOf is standingAt for any rank of a group.
func (g *group) standingOf(rank int, seq int32) (standing, *wait) {
	if m := g.progress[rank]; m != nil {
		return m.standingAt(seq)
	}
	return silent, nil
}

// needsAll reports whether no member can finish a collective before all have joined it.
// A root may finish a broadcast alone, and an all-to-all may have nothing for some member.
func needsAll(kind graph.Kind) bool {
	return kind == graph.AllReduce || kind == graph.AllGather || kind == graph.ReduceScatter || kind == graph.Barrier
}

// findWaits sets each group's progress, and each rank's waits.
func (r *roster) findWaits() {
	for _, g := range r.groups {
		g.progress = make(map[int]*member, len(g.members))
		for _, rank := range g.members {
			whole := !r.byRank[rank].partial() && !g.misnumbered
			g.progress[rank] = &member{complete: whole, whole: whole, glimpsed: r.Glimpsed}
		}
	}
	for _, rank := range r.ranks {
		rank.measure()
		rank.listTransfers()
	}
	for _, g := range r.groups {
		g.issuedByAll = math.MaxInt32
		for _, m := range g.progress {
			if m.complete {
				g.issuedByAll = min(g.issuedByAll, m.issued)
			}
		}
	}
	for _, rank := range r.ranks {
		r.collectWaits(rank)
	}
	for _, g := range r.groups {
		for _, m := range g.progress {
			g.finishedByOne = max(g.finishedByOne, m.finished)
		}
	}
	for _, rank := range r.ranks {
		for _, w := range rank.waits {
			if w.isTransfer() {
				r.findOtherEnd(w)
			}
		}
	}
}

// measure finds how far a rank got in each of its groups.
func (r *rank) measure() {
	type span struct{ lastIssued, lastFinished, firstUnfinished int32 }
	spans := make([]span, len(r.groups))
	for _, c := range r.Calls {
		if r.IsTransfer(c) {
			continue
		}
		s := &spans[c.Group]
		s.lastIssued = max(s.lastIssued, c.Seq)
		if !c.State.unfinished() {
			s.lastFinished = max(s.lastFinished, c.Seq)
		} else if s.firstUnfinished == 0 {
			s.firstUnfinished = c.Seq
		}
	}
	for id, s := range spans {
		g, counters := r.joined[id], r.groups[id].Counters
		if g.misnumbered {
			continue
		}
		m := g.progress[r.Rank]
		m.issued, m.finished = s.lastIssued, s.lastFinished
		// A ring loses its oldest calls. But the latest may be absent because they finished.
		m.complete = m.complete || s.lastIssued > 0 && !m.glimpsed && (!r.Limits.FinishedLeftOut || !g.independent)
		switch {
		case counters != nil && r.partial():
			m.issued, m.finished, m.complete = max(m.issued, counters.Issued), max(m.finished, counters.Finished), true
		case r.Limits.FinishedLeftOut:
			m.finished = max(m.finished, s.firstUnfinished-1)
		}
		if s.firstUnfinished > 0 {
			m.finished = min(m.finished, s.firstUnfinished-1)
		}
	}
}

// collectWaits lists the calls that hold a rank up, and those that it has passed alone.
func (r *roster) collectWaits(rank *rank) {
	if n := len(rank.Calls); n > 0 {
		c := rank.Calls[n-1]
		rank.last = &wait{rank: rank, call: c, group: rank.joined[c.Group], node: graph.None}
	}
	launch, counts := 0, map[channel]int{}
	for i, c := range rank.Calls {
		if !c.Batched {
			launch = i
		}
		g, transfer := rank.joined[c.Group], rank.IsTransfer(c)
		if !transfer && !c.State.unfinished() && c.Seq <= g.issuedByAll {
			continue
		}
		w := wait{rank: rank, call: c, group: g, seq: c.Seq, index: i, launch: launch, node: graph.None}
		if transfer {
			on := rank.channelOf(c)
			counts[on]++
			r.pair(&w, on, counts[on])
			if !c.State.unfinished() && w.theirs != never {
				continue
			}
		}
		rank.addWait(new(w))
	}
}

func (r *rank) addWait(w *wait) {
	// A call that cannot have finished, and looks as if it had, has timed out.
	if c := w.call; c.State == Finished && (!needsAll(w.op().Kind) || r.Limits.WaitsKnown) {
		r.passed = append(r.passed, w)
		return
	}
	r.waits = append(r.waits, w)
	if w.isTransfer() {
		return
	}
	m := w.group.progress[r.Rank]
	if w.group.misnumbered {
		w.seq = int32(len(m.waits)) + 1
	}
	if n := len(m.waits); n == 0 || m.waits[n-1].seq < w.seq { // the first of a batch stands for it
		m.waits, m.finished = append(m.waits, w), min(m.finished, w.seq-1)
	}
}
