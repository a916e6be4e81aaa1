package trace

import (
	"iter"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// A busy rank's ring buffer loses calls that the other members still hold. Those get no nodes, since
// the rank would seem to have skipped them. But the members that hold them must agree all the same.

// earlyCalls yields the finished collectives that come before their group's common start.
// The first call of a batch stands for it.
func (r *rank) earlyCalls(starts map[*group]int32) iter.Seq[Call] {
	return func(yield func(Call) bool) {
		ends := make([]int32, len(r.joined))
		for id, g := range r.joined {
			if !g.misnumbered {
				ends[id] = min(starts[g]-1, g.issuedByAll)
			}
		}
		for _, c := range r.Calls {
			early := 0 < c.Seq && c.Seq <= ends[c.Group]
			if early && !c.State.unfinished() && !c.Batched && !r.IsTransfer(c) && !yield(c) {
				return
			}
		}
	}
}

// compareEarly notes the first early collective of each group on which its holders disagree.
func (r *roster) compareEarly(starts map[*group]int32) {
	if starts == nil || r.Glimpsed {
		return
	}
	leads, first := map[*group]*index[*Op]{}, map[*group]int32{}
	for _, g := range r.groups {
		leads[g] = new(index[*Op])
	}
	for _, rank := range r.ranks {
		guesses := make([]int, len(rank.joined))
		for c := range rank.earlyCalls(starts) {
			g, op := rank.joined[c.Group], rank.Op(c)
			lead, _ := leads[g].find(int64(c.Seq), &guesses[c.Group], op)
			if lead != op && (first[g] == 0 || c.Seq < first[g]) && valuesOf(lead).conflicts(valuesOf(op)) {
				first[g] = c.Seq
			}
		}
	}
	if len(first) == 0 {
		return
	}
	holders := map[*group][]*wait{}
	for _, rank := range r.ranks {
		for c := range rank.earlyCalls(starts) {
			if g := rank.joined[c.Group]; c.Seq == first[g] {
				holders[g] = append(holders[g], &wait{rank: rank, call: c, group: g, node: graph.None})
			}
		}
	}
	for _, g := range r.groups {
		if holders[g] != nil {
			r.notes.Add(disagreement(holders[g]))
		}
	}
}

// disagreement sorts the calls of one collective into sides that agree.
func disagreement(calls []*wait) finding.MembersDiffer {
	cause := finding.MembersDiffer{Group: calls[0].group.label}
	var sides []values
	for _, w := range calls {
		own := valuesOf(w.op())
		i := slices.IndexFunc(sides, func(s values) bool { return !s.conflicts(own) })
		if i < 0 {
			i, sides, cause.Sides = len(sides), append(sides, own), append(cause.Sides, w.side())
		}
		cause.Sides[i].Ranks = append(cause.Sides[i].Ranks, w.Rank)
	}
	slices.SortStableFunc(cause.Sides, func(a, b finding.Side) int { return len(b.Ranks) - len(a.Ranks) })
	switch a, b := sides[0], sides[1]; {
	case a.kind != b.kind:
		cause.On = []string{"kind"}
	case a.dtype != b.dtype && a.dtype != "" && b.dtype != "":
		cause.On = []string{"type"}
	default:
		cause.On = []string{"size"}
	}
	return cause
}
