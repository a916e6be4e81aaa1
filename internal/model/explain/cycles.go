package explain

import (
	"cmp"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// edgeCycles shows the cycles in the graph's own edges.
func (e *explainer) edgeCycles() []finding.Finding {
	g := e.Graph
	anywhere := func(program.NodeID) bool { return true }
	byRank := func(a, b program.NodeID) int { return cmp.Or(g.Rank(a)-g.Rank(b), text.Compare(g.Name(a), g.Name(b))) }
	return independent(e.Next.Cycles(anywhere, byRank), func(cycle []program.NodeID) finding.Finding {
		slices.Reverse(cycle[1:]) // so that each waits for the next
		nodes := finding.NodesOf(g, cycle...)
		return finding.Finding{Cause: finding.EdgeCycle{Nodes: nodes, SPMD: g.Traits().SPMD}, Nodes: nodes}
	})
}

// deadlocks shows the cycles of waits that the graph forces.
func (e *explainer) deadlocks(cycles [][]prove.Hop) []finding.Finding {
	return independent(cycles, func(cycle []prove.Hop) finding.Finding {
		waits, nodes := e.waits(cycle, nil)
		forced := finding.WaitCycle{Waits: waits, Recorded: e.Graph.Traits().Prefix}
		if swap, ok := e.swap(cycle); ok {
			return finding.Finding{Cause: finding.ForcedSwap{WaitCycle: forced, Swap: swap}, Nodes: nodes}
		}
		return finding.Finding{Cause: forced, Nodes: nodes}
	})
}

// independent explains as many faults as a result can list, and counts the rest.
func independent[T any](faults []T, explain func(T) finding.Finding) (list []finding.Finding) {
	for i, fault := range faults {
		if i == finding.MaxListed {
			return append(list, finding.Finding{Cause: finding.FindingsOmitted{Count: len(faults) - i}})
		}
		list = append(list, explain(fault))
	}
	return list
}

// race shows a run that ended stuck. Before compilation that is only a doubt: an
// open order fails only if two compilations settle it differently.
func (e *explainer) race(r prove.Result, unscheduled bool) finding.Finding {
	waits, nodes := e.waits(r.Cycles[0], r.Issued)
	hang := finding.RaceToHang{Waits: waits}
	f := finding.Finding{Cause: hang, Nodes: nodes, Witness: r.Witness}
	if unscheduled {
		f.Cause, f.Nodes = finding.NotScheduled{First: nodes[0], Then: nodes[1]}, nodes[:2]
	} else if swap, ok := e.swap(r.Cycles[0]); ok {
		f.Cause = finding.RaceToSwap{RaceToHang: hang, Swap: swap}
	}
	return f
}

// swap says which ops meet by mistake, if a cycle stays on one channel.
func (e *explainer) swap(cycle []prove.Hop) (finding.Swap, bool) {
	strays := func(h prove.Hop) bool {
		return h.Then == program.None || e.RankOf(h.First) != e.RankOf(h.Then) ||
			e.ChannelOf(h.First) != e.ChannelOf(cycle[0].First)
	}
	if len(cycle) == 1 || slices.ContainsFunc(cycle, strays) {
		return finding.Swap{}, false
	}
	x, y := e.Graph.Op(e.Ops[cycle[0].First].Node), e.Graph.Op(e.Ops[cycle[1].First].Node)
	return finding.Swap{Op: e.op(cycle[0].First), Meets: e.op(cycle[1].First), Alike: alike(x, y)}, true
}

// alike reports whether two ops are known to fit each other.
func alike(x, y graph.Op) bool {
	m, known := x.Shape.Count()
	n, _ := y.Shape.Count()
	return known && m == n && x.DType == y.DType && (x.Kind == y.Kind && x.Root == y.Root || x.Kind.PointToPoint())
}

// waits describes each hop of a cycle, from the lowest rank on. If the cycle comes
// of one run, issued gives the place of each launch in it.
func (e *explainer) waits(cycle []prove.Hop, issued []int32) (waits finding.Cycle, nodes []finding.Node) {
	lowest := 0
	for i, h := range cycle {
		if e.RankOf(h.First) < e.RankOf(cycle[lowest].First) {
			lowest = i
		}
	}
	for _, h := range slices.Concat(cycle[lowest:], cycle[:lowest]) {
		w := finding.Wait{
			Ranks: []int{e.RankOf(h.First)}, First: e.op(h.First), Forced: true, Unreached: h.Then == program.None,
			FirstGroup: e.GroupOf(e.Ops[h.First].Instance).Name, ThenGroup: e.GroupOf(h.Instance).Name,
		}
		if w.Unreached {
			w.Then, nodes = e.op(e.LowestMember(h.Instance)), append(nodes, w.First)
		} else {
			w.Then = e.op(h.Then)
			nodes = append(nodes, w.First, w.Then)
			if w.First.Rank == w.Then.Rank {
				w.Ranks, w.Forced = e.ranksLike(h, issued)
				w.InTurn = e.Ops[h.First].Launch == e.Ops[h.Then].Launch && e.TurnOf(h.First) != e.TurnOf(h.Then)
			}
		}
		waits = append(waits, w)
	}
	return waits, nodes
}

// ranksLike returns the ranks that order a hop's two instances as the hop's own
// does, and whether the graph forces them to.
func (e *explainer) ranksLike(h prove.Hop, issued []int32) (ranks []int, forced bool) {
	_, forced = e.ahead(h.First, h.Then, issued)
	ranks = []int{e.RankOf(h.First)}
	thens := map[int]program.OpID{}
	for _, op := range e.Members(h.Instance) {
		thens[e.RankOf(op)] = op
	}
	for _, first := range e.Members(e.Ops[h.First].Instance) {
		if then, ok := thens[e.RankOf(first)]; ok && e.RankOf(first) != ranks[0] {
			if holds, must := e.ahead(first, then, issued); holds && must == forced {
				ranks = append(ranks, e.RankOf(first))
			}
		}
	}
	slices.Sort(ranks)
	return ranks, forced
}

// ahead reports whether one op comes before another, and whether it must.
func (e *explainer) ahead(first, then program.OpID, issued []int32) (holds, forced bool) {
	i, j := e.Ops[first].Launch, e.Ops[then].Launch
	if i == j {
		return first < then, true
	}
	if e.reach == nil {
		e.reach = e.NewReach(e.Next, e.Order)
	}
	x, y := e.Launches[i], e.Launches[j]
	forced = x.Release != program.OnReady && e.reach.Precedes(x.Node, y.Node)
	return forced || issued != nil && x.Lane == y.Lane && issued[i] < issued[j], forced || issued == nil
}
