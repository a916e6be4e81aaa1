package trace

import (
	"iter"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
)

// If ranks swap two calls of equal size, the wrong tensors are added up and nothing
// hangs. Only the calls' identities show it: where they come from, and what they move.
//
// A difference alone proves nothing, since ranks may well make one collective from two
// lines, as in the branches of "if rank == 0". It is a swap only if each rank also uses
// the other's identity, in another call:
//
//	            first call   second call
//	rank 0      line 10      line 20
//	rank 1      line 20      line 10      a swap
//	rank 2      line 30      line 30      no swap

// A meeting is a call, with the call of the first rank that has the same collective.
type meeting struct{ lead, other ref }

// An identity is one way to tell calls apart.
type identity struct {
	name finding.Identity
	// differ returns the identities of two origins, if both have one and they differ.
	differ func(a, b *Origin) (ids [2]Frame, ok bool)
	// weak is set if a compiler could have swapped only the identities.
	weak bool
}

// identities are tried in order, until one shows a swap.
var identities = []identity{
	{name: finding.ByCallSite, differ: func(a, b *Origin) (ids [2]Frame, ok bool) {
		// Calls often share a helper, so the first frame that differs is the call site.
		for i := range min(len(a.Stack), len(b.Stack)) {
			if a.Stack[i].Key != b.Stack[i].Key {
				return [2]Frame{a.Stack[i], b.Stack[i]}, true
			}
		}
		return ids, false
	}},
	{name: finding.ByOperand, differ: func(a, b *Origin) (ids [2]Frame, ok bool) {
		if a.Label == b.Label && a.Operand == b.Operand {
			return ids, false
		}
		return [2]Frame{{a.Operand, a.Label + " " + a.Operand}, {b.Operand, b.Label + " " + b.Operand}}, true
	}},
	{name: finding.ByOperand, weak: true, differ: func(a, b *Origin) (ids [2]Frame, ok bool) {
		return [2]Frame{{a.Operand, a.Operand}, {b.Operand, b.Operand}}, a.Operand != b.Operand
	}},
}

// identify compares the identities of the two calls.
func (m meeting) identify(by *identity) (ids [2]Frame, differ bool) {
	return by.differ(m.lead.origin(m.lead.call()), m.other.origin(m.other.call()))
}

// alike reports whether the calls would pass for each other. If not, they are a mismatch anyway.
func (m meeting) alike() bool {
	a, b := m.lead.Op(m.lead.call()), m.other.Op(m.other.call())
	aType, aShape := a.Total()
	bType, bShape := b.Total()
	aCount, _ := aShape.Count()
	bCount, _ := bShape.Count()
	return a.Kind == b.Kind && aType == bType && aCount == bCount
}

// A clash is a meeting of calls whose identities differ.
type clash struct {
	meeting
	ids [2]Frame // the lead's, and the other's
}

// A swap is two clashes that show it, on the first of the ranks that have it.
type swap struct {
	by            *identity
	first, second clash
	agreeing      []int // the ranks that have the lead's identity in the first clash
	ranks         []int // those that have the other
}

// findSwaps takes the meetings of one rank after another. It finds each rank's first swap
// in each group or, if a compiler made the trace, in all of it.
func findSwaps(meetings iter.Seq[meeting]) (swaps []*swap) {
	type swapKey struct {
		lead ref
		by   *identity
		id   string
	}
	known := map[swapKey]*swap{}
	for differing := range differingRuns(meetings) {
		s := firstSwap(differing)
		if s == nil {
			continue
		}
		key := swapKey{s.first.lead, s.by, s.first.ids[1].Key}
		if known[key] == nil {
			known[key], swaps = s, append(swaps, s)
		}
		known[key].ranks = append(known[key].ranks, s.first.other.Rank)
	}
	if swaps != nil {
		findAgreeing(swaps, meetings)
	}
	return swaps
}

// differingRuns yields the meetings in which any identity differs, in the runs within
// which a swap is looked for.
func differingRuns(meetings iter.Seq[meeting]) iter.Seq[[]meeting] {
	return func(yield func([]meeting) bool) {
		var current *rank
		var runs [][]meeting // of the current rank, by GroupID
		for m := range meetings {
			if m.other.rank != current {
				if slices.ContainsFunc(runs, func(run []meeting) bool { return !yield(run) }) {
					return
				}
				current, runs = m.other.rank, make([][]meeting, len(m.other.groups))
			}
			if m.lead.origin(m.lead.call()) == m.other.origin(m.other.call()) {
				continue // they share it, as most do
			}
			run := m.other.call().Group
			if current.Limits.Compiled {
				run = 0
			}
			for i := range identities {
				if _, differ := m.identify(&identities[i]); differ {
					runs[run] = append(runs[run], m)
					break
				}
			}
		}
		_ = slices.ContainsFunc(runs, func(run []meeting) bool { return !yield(run) })
	}
}

func firstSwap(meetings []meeting) *swap {
	for i := range identities {
		by := &identities[i]
		var clashes []clash
		for _, m := range meetings {
			if ids, differ := m.identify(by); differ && (m.other.Limits.Compiled || m.alike()) {
				clashes = append(clashes, clash{m, ids})
			}
		}
		// A compiler that numbers calls 1, 2, 3 on one rank may number them 2, 3, 4 on
		// another. Then only the same identities in another order are evidence.
		if clashes == nil || clashes[0].other.Limits.Compiled && !reordered(clashes) {
			continue
		}
		byLead, byOther := map[string]int{}, map[string]bool{}
		for i, c := range slices.Backward(clashes) {
			byLead[c.ids[0].Key], byOther[c.ids[1].Key] = i, true
		}
		for _, c := range clashes {
			if second, ok := byLead[c.ids[1].Key]; ok && byOther[c.ids[0].Key] {
				return &swap{by: by, first: c, second: clashes[second]}
			}
		}
	}
	return nil
}

// reordered reports whether both sides use each identity equally often.
func reordered(clashes []clash) bool {
	surplus := map[string]int{}
	for _, c := range clashes {
		surplus[c.ids[0].Key]++
		surplus[c.ids[1].Key]--
	}
	for _, n := range surplus {
		if n != 0 {
			return false
		}
	}
	return true
}

// findAgreeing finds the ranks on the lead's side of each swap, since the lead itself is
// to blame if they are few.
func findAgreeing(swaps []*swap, meetings iter.Seq[meeting]) {
	type leadKey struct {
		lead ref
		by   *identity
	}
	agreeing := map[leadKey][]int{}
	for _, s := range swaps {
		agreeing[leadKey{s.first.lead, s.by}] = []int{s.first.lead.Rank}
	}
	for m := range meetings {
		for i := range identities {
			key := leadKey{m.lead, &identities[i]}
			if ranks, wanted := agreeing[key]; wanted {
				if _, differ := m.identify(key.by); !differ {
					agreeing[key] = append(ranks, m.other.Rank)
				}
			}
		}
	}
	for _, s := range swaps {
		s.agreeing = agreeing[leadKey{s.first.lead, s.by}]
	}
}

// noteSwaps notes the swaps that are sure, and apart from them those that may have another cause.
func noteSwaps(swaps []*swap, notes Notes) {
	var sure, rooted, weak []finding.Reordering
	for _, s := range swaps {
		evidence := finding.Reordering{
			By: s.by.name, Sides: [2][]int{s.agreeing, s.ranks},
			Meetings: [2]finding.Meeting{s.first.evidence(), s.second.evidence()},
		}
		switch lead := s.first.lead; {
		case s.by.weak:
			weak = append(weak, evidence)
		case lead.Limits.NoRoots && lead.Op(lead.call()).Kind.Rooted():
			rooted = append(rooted, evidence)
		default:
			sure = append(sure, evidence)
		}
	}
	if sure != nil {
		notes.Add(finding.CallsSwapped{Swaps: sure}, nodesOf(sure)...)
	}
	if rooted != nil {
		notes.Add(finding.SwappedOrRootChanges{Swaps: rooted}, nodesOf(rooted)...)
	}
	if weak != nil {
		notes.Add(finding.SwappedOrRenamed{Swaps: weak}, nodesOf(weak)...)
	}
}

func (c clash) evidence() finding.Meeting {
	lead, other := c.lead, c.other
	return finding.Meeting{
		Group:      lead.joined[lead.call().Group].label,
		Ops:        [2]finding.Node{lead.describe(lead.call(), lead.id()), other.describe(other.call(), other.id())},
		Identities: [2]string{c.ids[0].Text, c.ids[1].Text},
	}
}

func nodesOf(swaps []finding.Reordering) (nodes []graph.NodeID) {
	for _, s := range swaps {
		for _, op := range s.Meetings[0].Ops {
			if op.ID != graph.None {
				nodes = append(nodes, op.ID)
			}
		}
	}
	return nodes
}
