package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A pair is two launches of one lane.
type pair struct{ first, then int32 }

// A sweep reads each lane off a topological order, and checks that the graph
// forces it: that each launch waits for the one before it.
//
// With branches, "the one before" depends on the arms taken. So the sweep walks
// back along the lane until the launches that it has checked cover every run.
type sweep struct {
	*analysis
	reach *program.Reach
	// demand, if not nil, says which pairs an edge may order.
	demand *demand
	// bridge, if not nil, tries to order a pair that has a gap.
	bridge func(pair)

	gaps   []pair // pairs that are not ordered
	apart  []pair // pairs that are not, and that demand lets no edge order
	forced []pair // ordered pairs whose first is async, so that only its lane holds it ahead

	history  [][]entry // by lane
	covered  map[cover]int32
	anchored map[anchor]bool
	nextCopy map[int32]int32 // see copyAfter
}

// An entry of a lane's history is a launch, or else an anchor: a scope's Enter
// that follows all that came before. Anchors keep the walks short where many
// branches in a row may each launch nothing.
type entry struct {
	node, launch int32
	class        int32
}

type anchor struct{ lane, enter int32 }

// A cover is an arm in which the launches of one class need no more checking,
// or a Cond, of which it counts such arms.
type cover struct {
	class int32
	scope graph.ScopeID
}

// sweepOrder finds the gaps along one order.
func (a *analysis) sweepOrder(order []int32) *sweep {
	s := a.newSweep(a.Next, order)
	s.run(order)
	return s
}

func (a *analysis) newSweep(next *dag.Graph, order []int32) *sweep {
	return &sweep{
		analysis: a, reach: a.NewReach(next, order), history: make([][]entry, len(a.Lanes)),
		covered: map[cover]int32{}, anchored: map[anchor]bool{},
	}
}

func (s *sweep) run(order []int32) {
	for _, node := range order {
		launch := s.starts(node)
		if launch < 0 {
			continue
		}
		lane, now := s.Launches[launch].Lane, entry{node, launch, s.demand.class(node)}
		if past := s.history[lane]; len(past) > 0 && !s.Branches && s.demand == nil {
			s.check(past[0], now)
			past[0] = now
			continue
		}
		s.walk(lane, now, s.check)
		// An anchor would hide the pairs that only their lane keeps in order.
		if s.Branches && !s.eager(lane) {
			s.addAnchors(lane, now)
		}
		s.history[lane] = append(s.history[lane], now)
	}
}

// check deals with one pair. It reports whether the earlier entry now stands for
// all of its class before it, or else whether the two are left with a gap.
func (s *sweep) check(earlier, now entry) (stands, gap bool) {
	p := pair{earlier.launch, now.launch}
	switch {
	case earlier.launch < 0:
		return s.ordered(earlier, now.node), false
	case !s.demand.allows(earlier.class, now.class): // some step runs now alone, so no path joins them
		s.apart = append(s.apart, p)
	case s.ordered(earlier, now.node):
		if s.mode(p.first) == async {
			s.forced = append(s.forced, p)
		}
	case s.bridge != nil:
		s.bridge(p)
	default:
		s.gaps = append(s.gaps, p)
		return false, true
	}
	return true, false
}

// ordered reports whether an entry is ahead of a node in every run.
func (s *sweep) ordered(e entry, node int32) bool {
	if e.launch < 0 || s.mode(e.launch) != floating {
		return s.leads(e.node, e, node)
	}
	ordered := false
	s.Dones(e.launch, func(done int32) { ordered = ordered || s.leads(done, e, node) })
	return ordered
}

// leads reports whether a node waits for tail, which is an entry or its done.
func (s *sweep) leads(tail int32, e entry, node int32) bool {
	return s.reach.PrecedesGiven(tail, node, e.node, node) && (!s.Loops || s.outlastsTrips(tail, e, node))
}

// walk goes back along a lane, and calls check with each entry that may run
// together with now and that no later one stands for. It stops at a gap, since
// one is enough to rule out a proof.
func (s *sweep) walk(lane int32, now entry, check func(earlier, now entry) (stands, gap bool)) {
	clear(s.covered)
	for _, e := range slices.Backward(s.history[lane]) {
		if s.isCovered(e) || s.Excludes(e.node, now.node) {
			continue
		}
		stands, gap := check(e, now)
		if stands {
			s.cover(e)
		}
		if gap || s.isCovered(now) {
			return
		}
	}
}

// coverOf ignores classes until a pair is left apart. Till then a launch follows
// all those before it, and not only those of its class.
func (s *sweep) coverOf(e entry, scope graph.ScopeID) cover {
	if len(s.apart) == 0 {
		return cover{-1, scope}
	}
	return cover{e.class, scope}
}

func (s *sweep) isCovered(e entry) bool {
	for arm := s.ArmOf(e.node); s.covered[s.coverOf(e, arm)] == 0; arm = s.Outer(arm) {
		if arm == 0 {
			return false
		}
	}
	return true
}

func (s *sweep) cover(e entry) {
	for arm := s.ArmOf(e.node); ; arm = s.Outer(arm) {
		s.covered[s.coverOf(e, arm)] = 1
		if arm == 0 {
			return
		}
		cond := s.coverOf(e, s.Parent(arm))
		if s.covered[cond]++; s.covered[cond] < s.NumArms(cond.scope) {
			return
		}
	}
}

// addAnchors tries the Enter of each scope that the lane enters with now.
func (s *sweep) addAnchors(lane int32, now entry) {
	var enters []int32
	for scope := s.Graph.ScopeOf(graph.NodeID(now.node)); scope != 0; scope = s.Parent(scope) {
		if enter := s.Enter(scope, now.node); enter >= 0 && !s.anchored[anchor{lane, enter}] {
			s.anchored[anchor{lane, enter}], enters = true, append(enters, enter)
		}
	}
	for _, enter := range slices.Backward(enters) {
		candidate, holds := entry{enter, -1, now.class}, s.ArmOf(enter) != s.ArmOf(now.node)
		if !holds {
			continue
		}
		s.walk(lane, candidate, func(e, _ entry) (stands, gap bool) {
			ordered := s.ordered(e, enter)
			holds = ordered || e.launch < 0
			return ordered, !holds
		})
		if holds {
			s.history[lane] = append(s.history[lane], candidate)
		}
	}
}
