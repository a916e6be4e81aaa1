package prove

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/order"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// maxExpansion bounds the nodes and edges of an SPMD graph copied for each rank.
// Judging that many takes about 2 GB.
const maxExpansion = 1 << 23

// orderOfSPMD judges a graph that every rank runs. If its collectives are in one
// order, each group sees a projection of that order, and no rank needs looking
// at. Only transfers and witnesses need the ranks to be told apart.
func orderOfSPMD(p *program.Program, budget int) (Result, error) {
	if !p.PointToPoint && len(sweepAlong(p, p.Order).Gaps) == 0 {
		return Result{Program: p}, nil
	}
	planned, all := order.Of(p, order.Priority{}), p.Graph.Ranks()
	gaps := sweepAlong(p, planned).Gaps
	judge := func(ranks []int) (Result, error) {
		skeletons := p.Skeletons(ranks, maxExpansion)
		if skeletons == nil && p.PointToPoint {
			return Result{Outcome: TooLargeToExpand, Program: p}, nil
		} else if skeletons == nil {
			return Result{Outcome: Undecided, Program: p, Gap: gaps[0]}, nil
		}
		expanded, err := p.Expand(skeletons, ranks)
		if err != nil {
			return Result{}, err
		}
		r, err := Step(expanded, budget)
		if r.Witness != nil {
			addBystanders(&r, p, planned, ranks)
		}
		return r, err
	}
	if few := rivals(p, gaps); few != nil && len(few) < len(all) {
		// What hangs a few ranks hangs the job, but not the other way round.
		if r, err := judge(few); err != nil || r.Outcome == Races {
			return r, err
		}
	}
	r, err := judge(all)
	// An expansion has no ports, and so cannot see a gap past the iterations unrolled.
	if err == nil && r.Outcome == Safe && len(gaps) > 0 && unrolled(p) {
		r = Result{Outcome: Undecided, Program: p, Gap: gaps[0]}
	}
	return r, err
}

// addBystanders has the ranks that an expansion left out follow the planned order.
func addBystanders(r *Result, p *program.Program, planned []program.NodeID, expanded []int) {
	rest := slices.DeleteFunc(slices.Clone(p.Graph.Ranks()), func(rank int) bool {
		_, ok := slices.BinarySearch(expanded, rank)
		return ok
	})
	if len(rest) == 0 {
		return
	}
	runs := p.Running(r.Witness.Branches)
	lanes := splitByLane(p, slices.DeleteFunc(p.LaunchesIn(planned), func(l program.LaunchID) bool {
		return !runs.Has(p.Launches[l].Node)
	}))
	for lane := range program.LaneID(lanes.Len()) {
		r.Witness.Orders = append(r.Witness.Orders, witnessOrder(p, rest, lanes.Out(lane)))
	}
}

// rivals returns a few ranks that can hang by taking some gap in different
// orders: a ring in which neighbours share, by turns, a communicator of the one
// op and of the other. Most often it is two ranks that share both. It is only a short
// cut, so it tries few pairs of groups. With transfers, no rank can be left out.
func rivals(p *program.Program, gaps []Pair) []int {
	const most = 256
	if p.PointToPoint {
		return nil
	}
	groupOf := func(l program.LaunchID) graph.GroupID { return p.Channels[p.ChannelOf(p.Launches[l].First)].Group }
	groups, tried := p.Graph.Groups(), map[[2]graph.GroupID]bool{}
	for _, gap := range gaps {
		x, y := groupOf(gap.First), groupOf(gap.Then)
		if len(tried) < most && !tried[[2]graph.GroupID{x, y}] {
			tried[[2]graph.GroupID{x, y}] = true
			if ranks := ring(groups[x].Communicators(), groups[y].Communicators()); ranks != nil {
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
	trees, forest := dag.NewSets[int32](n), map[[2]int32]int{}
	var edges [][2]int32
	for j, part := range y {
		for _, rank := range part {
			u, ok := partOf[rank]
			if v := int32(len(x) + j); ok && trees.Union(u, v) {
				forest[[2]int32{u, v}], forest[[2]int32{v, u}] = rank, rank
				edges = append(edges, [2]int32{u, v})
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
