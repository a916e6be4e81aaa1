package schedule

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// maxExpansion bounds the nodes and edges of an SPMD graph copied for each rank.
const maxExpansion = 40_000_000

// judgeSPMD judges a graph that every rank runs. If its collectives are in one
// order, each group sees a projection of that order, and no rank needs looking
// at. Only transfers and witnesses need the ranks to be told apart.
func judgeSPMD(p *program.Program, opts Options) ([]Finding, error) {
	a := analyze(p)
	if !p.PointToPoint && len(a.sweepOrder(p.Order).gaps) == 0 {
		return nil, nil
	}
	order, skeleton, all := a.order(Options{}, nil), p.Skeleton(), p.Graph.Ranks()
	gaps := a.sweepOrder(order).gaps
	judgeRanks := func(ranks []int) ([]Finding, error) {
		expanded, err := p.Expand(skeleton, ranks)
		if err != nil {
			return nil, err
		}
		findings, err := judge(expanded, opts)
		for i := range findings {
			a.fold(&findings[i], skeleton, order, ranks)
		}
		return findings, err
	}
	if few := a.rivals(gaps); !p.PointToPoint && few != nil && len(few) < len(all) {
		// What hangs a few ranks hangs the job, but not the other way round.
		if findings, err := judgeRanks(few); err != nil || len(findings) > 0 && findings[0].verdict() == Racy {
			return findings, err
		}
	}
	switch {
	case skeleton.Size()*len(all) <= maxExpansion:
		findings, err := judgeRanks(all)
		// An expansion has no ports, and so cannot see a gap past the trips unrolled.
		for _, gap := range gaps {
			if n, _ := a.trips(a.Launches[gap.first].Node, a.Launches[gap.then].Node); n > 1 && err == nil && findings == nil {
				findings = []Finding{a.explainUndecided(gap)}
			}
		}
		return findings, err
	case p.PointToPoint:
		return []Finding{newFinding(Unknown, nil, fmt.Sprintf(
			"sends and receives must be checked rank by rank, and this graph is too large to copy for %d ranks", len(all)),
			"Verify the same graph on fewer ranks.")}, nil
	}
	return []Finding{a.explainUndecided(gaps[0])}, nil
}

// rivals returns a few ranks that can hang by taking some gap in different
// orders: a ring in which neighbours share, by turns, a communicator of the one
// op and of the other. Most often it is two ranks that share both.
func (a *analysis) rivals(gaps []pair) []int {
	groupOf := func(launch int32) graph.GroupID { return a.Channels[a.channelOf(a.Launches[launch].First)].Group }
	tried := map[[2]graph.GroupID]bool{}
	for _, gap := range gaps {
		groups := [2]graph.GroupID{groupOf(gap.first), groupOf(gap.then)}
		if !tried[groups] {
			tried[groups] = true
			if ranks := ring(a.Graph.Groups()[groups[0]].Communicators(), a.Graph.Groups()[groups[1]].Communicators()); ranks != nil {
				return ranks
			}
		}
	}
	return nil
}

// ring finds a cycle in the graph whose vertices are the parts of x and y, and
// whose edges are the ranks that they share.
func ring(x, y [][]int) []int {
	if len(x) == 1 && len(y) == 1 && len(x[0]) > 1 && slices.Equal(x[0][:2], y[0][:min(2, len(y[0]))]) {
		return slices.Sorted(slices.Values(x[0][:2])) // the usual case, at no cost for each rank
	}
	partOf := map[int]int32{}
	for i, part := range x {
		for _, rank := range part {
			partOf[rank] = int32(i)
		}
	}
	n := len(x) + len(y)
	trees, forest := dag.NewSets(n), map[[2]int32]int{}
	var edges [][2]int32
	for j, part := range y {
		for _, rank := range part {
			u, ok := partOf[rank]
			if v := int32(len(x) + j); ok && trees.Union(u, v) {
				forest[[2]int32{u, v}], forest[[2]int32{v, u}], edges = rank, rank, append(edges, [2]int32{u, v})
			} else if ok {
				// The new edge and the way back through the forest, via a new vertex n.
				cycle := dag.Build(n+1, func(add func(from, to int32)) {
					add(int32(n), u)
					add(v, int32(n))
					for _, e := range edges {
						add(e[0], e[1])
						add(e[1], e[0])
					}
				}).Cycle(int32(n))
				ranks := []int{rank}
				for i := 2; i < len(cycle); i++ {
					ranks = append(ranks, forest[[2]int32{cycle[i-1], cycle[i]}])
				}
				slices.Sort(ranks)
				return ranks
			}
		}
	}
	return nil
}

// fold restates a finding about an expansion in the SPMD graph's own nodes. In
// a witness, the ranks that were left out follow order.
func (a *analysis) fold(f *Finding, o program.Outline, order []int32, expanded []int) {
	for i := range f.Nodes {
		f.Nodes[i].ID = o.Source(f.Nodes[i].ID)
	}
	if f.Witness == nil {
		return
	}
	for _, order := range f.Witness.Orders {
		for i, id := range order.Ops {
			order.Ops[i] = o.Source(id)
		}
	}
	rest := slices.DeleteFunc(slices.Clone(a.Graph.Ranks()), func(rank int) bool {
		_, ok := slices.BinarySearch(expanded, rank)
		return ok
	})
	if len(rest) == 0 {
		return
	}
	lanes, runs := make([][]int32, len(a.Lanes)), a.Running(f.Witness.Arms)
	for _, launch := range a.launchesIn(order) {
		if l := a.Launches[launch]; runs.Has(graph.NodeID(l.Node)) {
			lanes[l.Lane] = append(lanes[l.Lane], launch)
		}
	}
	for _, launches := range lanes {
		f.Witness.Orders = append(f.Witness.Orders, Order{rest, a.nodesOf(launches)})
	}
}
