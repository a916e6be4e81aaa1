package prove

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// closeRing builds a run that fails only if many lanes all choose badly. In a ring of 128
// pair groups, every rank must turn the same way, which chance would never find.
//
// From a gap it looks for a way back, through lanes that may each put the instance just
// reached ahead of another. That is only a guess at a witness, so it then plays it.
func (s *search) closeRing(budget int) (route, *machine) {
	k := newKnots(s.Program)
	inKnot := dag.Buckets(len(k.knot), len(k.knot), func(place int32) dag.Vertex { return k.knot[place] })
	start := s.budget
	spent := func() bool { return start-s.budget+k.sweep.Reach.Work > budget }
	for knot, gap := range k.loose() {
		if s.Excludes(s.Launches[gap.First].Node, s.Launches[gap.Then].Node) {
			continue
		}
		for _, r := range s.routesThrough(gap) {
			for _, pair := range []Pair{{gap.Then, gap.First}, gap} {
				unreached := map[program.LaneID][]program.LaunchID{}
				for _, place := range inKnot.Out(knot) {
					if l := s.Launches[k.byLane[place]]; r.runs.Has(l.Node) {
						unreached[l.Lane] = append(unreached[l.Lane], k.byLane[place])
					}
				}
				s.budget -= len(inKnot.Out(knot))
				if m := s.force(r, s.ringFrom(pair, unreached, k.sweep, spent)); m != nil && m.remaining > 0 {
					return r, m
				}
				if spent() {
					return route{}, nil
				}
			}
		}
	}
	return route{}, nil
}

// ringFrom returns pairs, the given one among them, of which each one's second launch meets
// the next one's first. It searches breadth first among some launches, and may return nil.
func (s *search) ringFrom(
	from Pair, unreached map[program.LaneID][]program.LaunchID, sweep *Sweep, spent func() bool,
) []Pair {
	type link struct {
		Pair
		previous int
	}
	delete(unreached, s.Launches[from.First].Lane)
	links, met := []link{{from, -1}}, map[program.InstanceID]bool{}
	for i := 0; i < len(links) && !spent(); i++ {
		for _, op := range s.OpsOf(links[i].Then) {
			if met[op.Instance] {
				continue
			}
			met[op.Instance] = true
			for _, member := range s.Members(op.Instance) {
				first := s.Ops[member].Launch
				if first == from.First {
					var ring []Pair
					for ; i >= 0; i = links[i].previous {
						ring = append(ring, links[i].Pair)
					}
					return ring
				}
				lane := s.Launches[first].Lane
				s.budget -= 1 + len(unreached[lane])
				unreached[lane] = slices.DeleteFunc(unreached[lane], func(then program.LaunchID) bool {
					mayFollow := then != first && !spent() && !sweep.Ordered(Pair{then, first})
					if mayFollow {
						links = append(links, link{Pair{first, then}, i})
					}
					return mayFollow || then == first
				})
			}
		}
	}
	return nil
}

// force plays a run in which each pair keeps its order. It returns nil if there are no
// pairs, or if the graph's edges go against them.
func (s *search) force(r route, pairs []Pair) *machine {
	if pairs == nil {
		return nil
	}
	s.budget -= s.Next.Len()
	nodes := s.orderWith(pairs)
	if nodes == nil {
		return nil
	}
	return s.play(r, s.script(splitByLane(s.Program, s.LaunchesIn(nodes)), nil))
}

// orderWith returns an order of the nodes, near the planned one, in which each pair
// keeps its order; or nil.
func (s *search) orderWith(pairs []Pair) []program.NodeID {
	order := dag.Build(s.Next.Len(), func(add func(from, to program.NodeID)) {
		s.Next.Edges(add)
		for _, pair := range pairs {
			if tail := s.Tail(pair.First); tail != program.None {
				add(tail, s.Launches[pair.Then].Node)
			}
		}
	}).SortBy(
		func(node program.NodeID) dag.Rank {
			if s.Starts(node) == program.None {
				return dag.Unranked
			}
			return 1
		},
		func(u, v program.NodeID) int { return s.byPlan(s.Starts(u), s.Starts(v)) })
	if len(order) < s.Next.Len() {
		return nil
	}
	return order
}
