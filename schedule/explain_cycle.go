package schedule

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

const cannotFix = "Added edges cannot fix this. Remove one of these dependencies."

// explainLoop shows a cycle in the graph's own edges.
func (a *analysis) explainLoop() Finding {
	g, start := a.Graph, graph.None
	for v, on := range a.Next.OnCycle() {
		id := graph.NodeID(v)
		if on && (start == graph.None || cmp.Or(g.Rank(id)-g.Rank(start), text.Compare(g.Name(id), g.Name(start))) < 0) {
			start = id
		}
	}
	cycle := a.Next.Cycle(int32(start))
	slices.Reverse(cycle[1:])
	ids, lines := make([]graph.NodeID, len(cycle)), make([]string, len(cycle))
	for i, v := range cycle {
		id, owner := graph.NodeID(v), ""
		if rank := g.Rank(id); rank != graph.NoRank && !g.Traits().SPMD {
			owner = fmt.Sprintf("on rank %d, ", rank)
		}
		ids[i], lines[i] = id, owner+a.label(id)+" waits for "+a.label(graph.NodeID(cycle[(i+1)%len(cycle)]))+at(g, id)
	}
	return newFinding(Deadlock, refs(g, ids...),
		slices.Concat([]string{"the graph's own edges form a cycle"}, indent(lines), []string{cannotFix})...)
}

// explainDeadlock shows a cycle of waits that the graph forces.
func (a *analysis) explainDeadlock(cycle []hop) Finding {
	e := a.tell(cycle, nil)
	head := text.Count(len(e.ranks), "rank") + " wait on each other"
	if len(e.ranks) == 1 {
		head = text.Ranks(e.ranks) + " waits on itself"
	}
	lines := append([]string{head}, e.lines...)
	if swapped, _ := a.swap(cycle); swapped != "" {
		lines = append(lines, "Ops pair by position, so "+swapped+": unequal sizes hang, and equal sizes corrupt data and do not hang.")
	}
	advice := cannotFix
	if a.Graph.Traits().Prefix {
		advice = "Make every rank issue these in one order."
	}
	return newFinding(Deadlock, e.nodes, append(lines, advice)...)
}

// unbatchedSelfSend finds a transfer whose two ends are launched apart on one
// lane. In either order, the first holds the lane for good.
func (a *analysis) unbatchedSelfSend() (Finding, bool) {
	for i, instance := range a.Instances {
		c, ends := a.Channels[instance.Channel], a.Members(int32(i))
		if c.Transfer() && c.Sender == c.Receiver && a.Ops[ends[0]].Launch != a.Ops[ends[1]].Launch {
			ends = a.sortOps(ends)
			head := fmt.Sprintf("rank %d sends to itself, and whichever end it launches first waits for the other", c.Sender)
			lines := slices.Concat([]string{head}, indent(a.listOps(ends)), []string{"Added edges cannot fix this. Launch both in one batch."})
			return newFinding(Deadlock, a.opRefs(ends...), lines...), true
		}
	}
	return Finding{}, false
}

// explainRun shows a run that ended stuck. Its orders are checked afresh, by
// finding the cycle of waits that they make.
func (s *search) explainRun(w world, m *machine, always bool) Finding {
	orders := s.laneOrders(m)
	cycle := s.waitCycle(w.runs, neighbours(orders))
	e := s.tell(cycle, dag.Positions(slices.Concat(orders...), len(s.Launches)))
	if always {
		return newFinding(Deadlock, e.nodes, slices.Concat([]string{"no order of launches completes. In one of them:"}, e.lines,
			[]string{"Added edges cannot fix this. Regroup the batches, or remove one of these dependencies."})...)
	}
	effect := "Each then waits for another, and the job hangs."
	if swapped, alike := s.swap(cycle); alike {
		effect = "Ops pair by position, so " + swapped + ". Their sizes are equal: the data is corrupted, and nothing hangs."
	} else if swapped != "" {
		effect = "Ops pair by position, so " + swapped + ": the job hangs, or its data is corrupted."
	}
	f := newFinding(Racy, e.nodes, slices.Concat([]string{"nothing makes the ranks agree on one order. In this run:"}, e.lines,
		[]string{effect, rewriteHint})...)
	f.Witness = &Witness{Arms: w.arms}
	for lane, launches := range orders {
		f.Witness.Orders = append(f.Witness.Orders, Order{[]int{s.Lanes[lane].Rank}, s.nodesOf(launches)})
	}
	return f
}

// explainUndecided says that a gap could be shown neither harmful nor harmless.
func (a *analysis) explainUndecided(gap pair) Finding {
	first, then := a.Launches[gap.first].First, a.Launches[gap.then].First
	return newFinding(Unknown, a.opRefs(first, then),
		"the search found no run that fails, but could not try them all",
		fmt.Sprintf("  rank %d may issue %s and %s in either order%s", a.RankOf(first), a.opLabel(first), a.opLabel(then),
			at(a.Graph, a.Ops[first].Node, a.Ops[then].Node)),
		"A rewrite would settle it: "+rewriteHint)
}

// rewriteHint ends the last line of the findings that edges can mend.
const rewriteHint = "`serialize rewrite` adds the edges that fix one order."

// swap says which ops meet in a cycle that stays on one channel, and whether
// they look alike. It returns nothing for any other cycle.
func (a *analysis) swap(cycle []hop) (swapped string, alike bool) {
	for _, h := range cycle {
		if h.then < 0 || a.RankOf(h.first) != a.RankOf(h.then) || a.channelOf(h.first) != a.channelOf(cycle[0].first) || len(cycle) == 1 {
			return "", false
		}
	}
	x, y := a.Graph.Op(a.Ops[cycle[0].first].Node), a.Graph.Op(a.Ops[cycle[1].first].Node)
	nx, known := x.Shape.Count()
	ny, _ := y.Shape.Count()
	alike = known && nx == ny && x.DType == y.DType && (x.Kind == y.Kind && x.Root == y.Root || x.Kind.PointToPoint())
	return a.opLabel(cycle[0].first) + " meets " + a.opLabel(cycle[1].first), alike
}

// evidence is a cycle of waits put into words.
type evidence struct {
	lines []string
	nodes []NodeRef
	ranks []int
}

// tell words each hop of a cycle, for all the ranks that act alike. If the cycle
// comes of one run, place gives where each launch stands in it.
func (a *analysis) tell(cycle []hop, place []int32) evidence {
	lowest := 0
	for i, h := range cycle {
		if a.RankOf(h.first) < a.RankOf(cycle[lowest].first) {
			lowest = i
		}
	}
	var e evidence
	reach := a.NewReach(a.Next, a.Order)
	for _, h := range slices.Concat(cycle[lowest:], cycle[:lowest]) {
		rank, first := a.RankOf(h.first), a.Ops[h.first].Node
		e.nodes, e.ranks = append(e.nodes, a.opRefs(h.first)...), append(e.ranks, rank)
		if h.then < 0 {
			e.lines = append(e.lines, fmt.Sprintf("rank %d waits in %s of %s, and so never reaches %s of %s%s", rank,
				a.label(first), a.groupLabel(a.Ops[h.first].Instance), a.opLabel(a.lowestMember(h.instance)), a.groupLabel(h.instance), at(a.Graph, first)))
			continue
		}
		then := a.Ops[h.then].Node
		e.nodes = append(e.nodes, a.opRefs(h.then)...)
		if other := a.RankOf(h.then); other != rank {
			e.ranks = append(e.ranks, other)
			e.lines = append(e.lines, fmt.Sprintf("%s on rank %d waits for %s on rank %d to finish%s",
				a.label(then), other, a.label(first), rank, at(a.Graph, then)))
			continue
		}
		ranks, forced := a.alike(h, reach, place)
		who, x, y := subject(ranks, "issues", "issue"), a.label(first), a.label(then)
		if !forced {
			who = subject(ranks, "may issue", "may issue")
		}
		if gx, gy := a.groupLabel(a.Ops[h.first].Instance), a.groupLabel(h.instance); gx != gy {
			x, y = x+" of "+gx, y+" of "+gy
		}
		e.ranks = append(e.ranks, ranks...)
		e.lines = append(e.lines, who+" "+x+" before "+y+at(a.Graph, first, then))
	}
	slices.Sort(e.ranks)
	e.lines, e.ranks = indent(e.lines), slices.Compact(e.ranks)
	return e
}

// alike returns the ranks that order a hop's two instances as the hop's own
// does, and whether the graph forces them to.
func (a *analysis) alike(h hop, reach *program.Reach, place []int32) (ranks []int, forced bool) {
	order := func(first, then int32) (holds, forced bool) {
		x, y := a.Ops[first].Launch, a.Ops[then].Launch
		if x == y {
			return first < then, true
		}
		forced = a.mode(x) != floating && reach.Precedes(a.Launches[x].Node, a.Launches[y].Node)
		return forced || place != nil && a.Launches[x].Lane == a.Launches[y].Lane && place[x] < place[y], forced || place == nil
	}
	_, forced = order(h.first, h.then)
	ranks = []int{a.RankOf(h.first)}
	thens := map[int]int32{}
	for _, op := range a.Members(h.instance) {
		thens[a.RankOf(op)] = op
	}
	for _, first := range a.Members(a.Ops[h.first].Instance) {
		if then, ok := thens[a.RankOf(first)]; ok && a.RankOf(first) != ranks[0] {
			if holds, must := order(first, then); holds && must == forced {
				ranks = append(ranks, a.RankOf(first))
			}
		}
	}
	return ranks, forced
}
