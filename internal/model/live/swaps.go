package live

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// If ranks swap two calls of equal size, nothing hangs, and the wrong tensors are added up. Only the calls'
// identities show it. Ranks may rightly differ in those, so a clash alone proves nothing. It is a swap if:
//
//	            the same in another order     or two that also meet their like
//	rank 0      a  b                          a  b  a
//	rank 1      b  a                          a  b  b
//
// Each member is compared with the first. Its clashes are the edges of a graph, from the first member's identity to
// its own, and "the same in another order" is a cycle in that.

// An identity is one way to tell calls apart.
type identity struct {
	name finding.Identity
	of   func(e entry) uint64 // 0 if the call has none
	text func(ours, theirs *Origin) string
	// byPlace is set if it follows from the call's place, so that it changes with the branch that a rank takes.
	byPlace bool
	// onlyOrder is set if two of them may rightly meet, even though each also meets its like.
	onlyOrder bool
}

var identities = [...]identity{
	{
		name: finding.ByOperand, of: func(e entry) uint64 { return e.origin.item },
		text: func(o, _ *Origin) string { return o.operand },
	},
	{
		name: finding.ByCallSite, byPlace: true, text: siteAgainst,
		of: func(e entry) uint64 {
			// A root and the others often call from different lines, and a barrier moves no data.
			if e.op.Kind.Rooted() || e.op.Kind == graph.Barrier {
				return 0
			}
			return e.origin.site
		},
	},
	{
		name: finding.ByOperand, byPlace: true, onlyOrder: true, of: func(e entry) uint64 { return e.origin.name },
		text: func(o, _ *Origin) string { return o.variable },
	},
}

// siteAgainst returns the innermost line that tells one call from another.
func siteAgainst(ours, theirs *Origin) string {
	for i, f := range ours.chosen {
		if f.Role == User && (i >= len(theirs.chosen) || !f.sameLine(theirs.chosen[i])) {
			return f.String()
		}
	}
	return sourceOf(ours.chosen)
}

// These bound what is remembered. Past them, the older clashes and identities are forgotten.
const (
	mostClashes = 1 << 18 // in a job
	mostPerPair = 1 << 10
	mostAgreed  = 1 << 14
)

// A swapFinder watches one queue.
type swapFinder struct {
	known  [len(identities)]map[uint64]bool // the identities that have met their like on all ranks
	latest *Origin                          // the last of which that is true
	pairs  map[pairKey]map[uint64][]*clash  // by the first member's identity
	found  bool
}

type pairKey struct {
	by   int
	seat *seat
}

// A clash is a meeting at which a member's identity is not the first member's.
type clash struct {
	by       int
	ids      [2]uint64
	calls    [2]entry
	seq      int64
	ranksFor map[uint64][]int // the ranks that had each identity there
	parting  parting
}

// agreed notes a meeting at which all members were alike.
func (f *swapFinder) agreed(q *queue, e entry) {
	if f.found || f.latest == e.origin || q.channel != nil {
		return
	}
	f.latest = e.origin
	for by := range identities {
		f.agreedOn(q, by, identities[by].of(e))
	}
}

func (f *swapFinder) agreedOn(q *queue, by int, id uint64) {
	if id == 0 || identities[by].onlyOrder || f.known[by][id] {
		return
	}
	if f.known[by] == nil || len(f.known[by]) >= mostAgreed {
		f.known[by] = map[uint64]bool{}
	}
	f.known[by][id] = true
	var earliest *clash
	for pair, edges := range f.pairs {
		for from, clashes := range edges {
			for _, c := range clashes {
				if pair.by == by && (from == id || c.ids[1] == id) && f.bothKnown(c) && c.before(earliest) {
					earliest = c
				}
			}
		}
	}
	if earliest != nil {
		f.report(q, earliest, nil)
	}
}

func (c *clash) before(other *clash) bool {
	return other == nil || c.seq < other.seq ||
		c.seq == other.seq && c.calls[1].seat.rank.number < other.calls[1].seat.rank.number
}

func (f *swapFinder) bothKnown(c *clash) bool {
	return f.known[c.by][c.ids[0]] && f.known[c.by][c.ids[1]]
}

// compare takes the calls of a meeting at which some member differs.
func (f *swapFinder) compare(q *queue, entries []entry, seq int64) {
	first := entries[0]
	for by := range identities {
		way, same := &identities[by], true
		var ranksFor map[uint64][]int
		for _, e := range entries[1:] {
			ids := [2]uint64{way.of(first), way.of(e)}
			same = same && ids[0] == ids[1]
			if f.found || ids[0] == ids[1] || ids[0] == 0 || ids[1] == 0 || f.has(pairKey{by, e.seat}, ids) {
				continue
			}
			if way.byPlace && !way.onlyOrder && first.origin.isAlternativeTo(e.origin.Stack) {
				continue
			}
			if ranksFor == nil {
				ranksFor = map[uint64][]int{}
				for _, e := range entries {
					ranksFor[way.of(e)] = append(ranksFor[way.of(e)], e.seat.rank.number)
				}
			}
			f.add(q, &clash{by, ids, [2]entry{first, e}, seq, ranksFor, q.parting})
		}
		if same && !f.found {
			f.agreedOn(q, by, way.of(first))
		}
	}
}

func (f *swapFinder) has(pair pairKey, ids [2]uint64) bool {
	return slices.ContainsFunc(f.pairs[pair][ids[0]], func(c *clash) bool { return c.ids == ids })
}

func (f *swapFinder) add(q *queue, c *clash) {
	job, pair := q.group.job, pairKey{c.by, c.calls[1].seat}
	if job.clashes++; job.clashes >= mostClashes {
		job.clashes = 0
		for _, groups := range job.groups {
			for _, g := range groups {
				g.collectives.swaps.pairs = nil
			}
		}
	}
	if f.pairs == nil {
		f.pairs = map[pairKey]map[uint64][]*clash{}
	}
	edges := f.pairs[pair]
	if edges == nil || len(edges) >= mostPerPair || len(edges[c.ids[0]]) >= mostPerPair {
		edges = map[uint64][]*clash{}
		f.pairs[pair] = edges
	}
	edges[c.ids[0]] = append(edges[c.ids[0]], c)
	if back := closes(edges, c); back != nil {
		f.report(q, back, c)
	} else if f.bothKnown(c) || c.isRepacked() {
		f.report(q, c, nil)
	}
}

// isRepacked reports whether two tensors hold the same parts in different orders.
func (c *clash) isRepacked() bool {
	ours, theirs := c.calls[0].origin, c.calls[1].origin
	return ours.parts != 0 && ours.parts == theirs.parts && ours.item != theirs.item
}

// closes returns the earlier clash with which a new one starts a cycle, or nil.
func closes(edges map[uint64][]*clash, c *clash) *clash {
	for _, next := range edges[c.ids[1]] {
		// A rank that makes one call in place of the other has not made the two in any order.
		if identities[c.by].byPlace && (c.calls[0].origin.isAlternativeTo(next.calls[0].origin.Stack) ||
			c.calls[1].origin.isAlternativeTo(next.calls[1].origin.Stack)) {
			continue
		}
		seen := map[uint64]bool{c.ids[1]: true, next.ids[1]: true}
		for queue := []uint64{next.ids[1]}; len(queue) > 0; queue = queue[1:] {
			if queue[0] == c.ids[0] {
				return next
			}
			for _, e := range edges[queue[0]] {
				if !seen[e.ids[1]] {
					seen[e.ids[1]], queue = true, append(queue, e.ids[1])
				}
			}
		}
	}
	return nil
}

func (f *swapFinder) report(q *queue, first, second *clash) {
	job := q.group.job
	*f = swapFinder{found: true}
	if job.explained || !job.once([2]uint64{first.calls[0].origin.place, first.calls[1].origin.place}) {
		return
	}
	swap := finding.Reordering{By: identities[first.by].name}
	var sides []sighting
	for i, e := range first.calls {
		swap.Sides[i] = first.ranksFor[first.ids[i]]
		side := e.sighting(first.seq)
		side.Ranks = swap.Sides[i]
		sides = append(sides, side)
	}
	swap.Meetings[0], swap.Packed = first.evidence(q), first.isRepacked()
	if second != nil {
		swap.Meetings[1] = second.evidence(q)
	}
	notes := first.parting.explain(q, sides)
	job.fault(&Case{}, append([]finding.Cause{finding.CallsSwapped{Swaps: []finding.Reordering{swap}}}, notes...)...)
}

func (c *clash) evidence(q *queue) finding.Meeting {
	m := finding.Meeting{Group: q.label()}
	for i, e := range c.calls {
		m.Ops[i] = e.seat.rank.node(&call{op: e.op, origin: e.origin, seq: c.seq})
		m.Ops[i].Call = nil
		m.Identities[i] = identities[c.by].text(e.origin, c.calls[1-i].origin)
	}
	return m
}
