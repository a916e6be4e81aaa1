package prove

import (
	"math/rand/v2"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/order"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A search looks for a run that fails, given that some lane has a gap. A gap is
// not yet a fault: a rank may talk to two unrelated peers in either order.
type search struct {
	*program.Program
	budget int
	// planned lists the launches as a rewrite would order them, and byLane splits
	// it. Runs that stray little from it make the clearest witnesses.
	planned []program.LaunchID
	byLane  *dag.Lists[program.LaneID, program.LaunchID]
	pos     []int32 // by launch: its place in planned
	gaps    []Pair
	gapped  []bool // by lane
}

// A route is one way through the conditionals, and the nodes that run on it.
type route struct {
	branches []graph.ScopeID
	runs     program.Mask
}

func (s *search) route(c program.Choice) route {
	branches := s.Taken(c)
	return route{branches, s.Running(branches)}
}

func newSearch(p *program.Program, nodes []program.NodeID, budget int) *search {
	s := &search{Program: p, budget: budget, planned: p.LaunchesIn(nodes), gapped: make([]bool, len(p.Lanes))}
	if budget == 0 {
		s.budget = 20_000_000 + 16*(p.Next.Len()+p.Next.NumEdges())
	}
	s.pos, s.byLane = dag.Positions(s.planned, len(s.planned)), splitByLane(p, s.planned)
	// A gap on one channel is all but sure to fail, so those come first.
	var others []Pair
	for _, gap := range sweepAlong(p, nodes).Gaps {
		s.gapped[p.Launches[gap.First].Lane] = true
		if p.ChannelOf(p.Launches[gap.First].First) == p.ChannelOf(p.Launches[gap.Then].First) {
			s.gaps = append(s.gaps, gap)
		} else {
			others = append(others, gap)
		}
	}
	s.gaps = append(s.gaps, others...)
	return s
}

func splitByLane(p *program.Program, launches []program.LaunchID) *dag.Lists[program.LaneID, program.LaunchID] {
	return dag.Group(len(p.Lanes), func(add func(program.LaneID, program.LaunchID)) {
		for _, launch := range launches {
			add(p.Launches[launch].Lane, launch)
		}
	})
}

// searchRuns judges a program that has gaps and no forced cycle of waits.
func searchRuns(p *program.Program, budget int) Result {
	s := newSearch(p, order.Of(p, order.Priority{}), budget)
	// Without batches or early releases, an acyclic wait graph has a run that
	// completes. With them there may be none.
	if p.Batched || p.Async {
		first := s.route(nil)
		if m := s.play(first, s.script(s.byLane, nil)); m.remaining > 0 {
			if _, end := s.explore(first, completes); end == exhausted {
				return s.failure(NeverCompletes, first, m)
			}
			return s.failure(Races, first, m)
		}
	}
	forRings := s.budget / 4
	if r, m := s.probe(); m != nil {
		return s.failure(Races, r, m)
	}
	if r, m := s.closeRing(forRings); m != nil {
		return s.failure(Races, r, m)
	}
	routes, all := s.routes()
	for _, r := range routes {
		m, end := s.explore(r, fails)
		if end == found {
			return s.failure(Races, r, m)
		}
		all = all && end == exhausted
	}
	if all && !p.Graph.Traits().Partial { // whose other ranks the search cannot move
		return Result{Program: p}
	}
	return Result{Outcome: Undecided, Program: p, Gap: s.gaps[0]}
}

// failure is the result for a run that ended stuck. Its orders are checked afresh,
// by finding the cycle of waits that they make.
func (s *search) failure(outcome Outcome, r route, m *machine) Result {
	orders := s.laneOrders(m)
	witness := &finding.Witness{Branches: r.branches}
	for lane, launches := range orders {
		witness.Orders = append(witness.Orders, witnessOrder(s.Program, []int{s.Lanes[lane].Rank}, launches))
	}
	return Result{
		Outcome: outcome, Program: s.Program, Witness: witness,
		Cycles: WaitCycles(s.Program, r.runs, neighbours(orders))[:1],
		Issued: dag.Positions(slices.Concat(orders...), len(s.Launches)),
	}
}

func witnessOrder(p *program.Program, ranks []int, launches []program.LaunchID) finding.Order {
	nodes := make([]program.NodeID, 0, len(launches))
	for _, launch := range launches {
		for _, op := range p.OpsOf(launch) {
			nodes = append(nodes, p.Source(op.Node))
		}
	}
	return finding.Order{Ranks: ranks, Ops: nodes}
}

// probe tries the likely failures: one gap taken backwards, which is enough on
// one channel, and all lanes at random, which finds those that need accomplices.
func (s *search) probe() (route, *machine) {
	const tries = 16
	random := rand.New(rand.NewPCG(1, 2))
	reserve := s.budget / 2
	for i := 0; i < tries && s.budget > reserve; i++ {
		gap := s.gaps[min(i, len(s.gaps)-1)]
		for _, r := range s.routesThrough(gap) {
			if i < len(s.gaps) {
				if m := s.play(r, s.script(s.byLane, &gap)); m.remaining > 0 {
					return r, m
				}
			}
			if m := s.play(r, shuffle(random)); m.remaining > 0 {
				return r, m
			}
		}
	}
	return route{}, nil
}

// routesThrough returns routes on which both launches run: one where the other
// conditionals take their first branch, and one where they take their last.
func (s *search) routesThrough(gap Pair) []route {
	if !s.Branches {
		return []route{s.route(nil)}
	}
	firsts, lasts := program.Choice{}, program.Choice{}
	for id, scope := range s.Graph.Scopes() {
		if scope.Kind == graph.Cond {
			cond := graph.ScopeID(id)
			lasts[s.Class(cond)] = s.NumBranches(cond) - 1
		}
	}
	for _, c := range []program.Choice{firsts, lasts} {
		s.Choose(c, s.BranchOf(s.Launches[gap.First].Node))
		s.Choose(c, s.BranchOf(s.Launches[gap.Then].Node))
	}
	return []route{s.route(firsts), s.route(lasts)}
}

// routes returns a few routes, and whether they stand for all runs. Those of a
// loop do not: with a gap, more iterations than were unrolled could overlap.
func (s *search) routes() (routes []route, all bool) {
	const most = 32
	var conds []graph.ScopeID
	for id, scope := range s.Graph.Scopes() {
		if cond := graph.ScopeID(id); scope.Kind == graph.Cond && s.Class(cond) == cond {
			conds = append(conds, cond)
		}
	}
	for c := (program.Choice{}); len(routes) < most; {
		routes = append(routes, s.route(c))
		i := slices.IndexFunc(conds, func(cond graph.ScopeID) bool { return c[cond]+1 < s.NumBranches(cond) })
		if i < 0 {
			return routes, !s.Loops
		}
		c[conds[i]]++
		for _, cond := range conds[:i] {
			c[cond] = 0
		}
	}
	return routes, false
}

// A player names the ready launch that a lane should issue now, or None.
type player func(m *machine, lane program.LaneID) program.LaunchID

// script plays an order of each lane, but holds back the first of a gap, and all
// that waits for it, until the second has been issued.
func (s *search) script(orders *dag.Lists[program.LaneID, program.LaunchID], gap *Pair) player {
	cursor := make([]int, len(s.Lanes))
	return func(m *machine, lane program.LaneID) program.LaunchID {
		for own := orders.Out(lane); cursor[lane] < len(own); cursor[lane]++ {
			launch := own[cursor[lane]]
			if !m.toIssue(launch) {
				continue
			}
			if gap != nil && launch == gap.First && m.slot[gap.Then] != issued {
				launch = gap.Then
			}
			if m.slot[launch] == waiting {
				break
			}
			return launch
		}
		return program.None
	}
}

func shuffle(random *rand.Rand) player {
	return func(m *machine, lane program.LaneID) program.LaunchID {
		if !m.movable(lane) {
			return program.None
		}
		ready := m.readyOn(lane)
		return ready[random.IntN(len(ready))]
	}
}

// play runs to the end. When the player has no move but the model has, it makes
// the earliest, so a run that ends early really is stuck.
func (s *search) play(r route, next player) *machine {
	m := newMachine(s.Program, r.runs)
	defer func() { s.budget -= m.work }()
	for {
		for len(m.touched) > 0 {
			lane := m.touched[len(m.touched)-1]
			m.touched = m.touched[:len(m.touched)-1]
			for launch := next(m, lane); launch != program.None; launch = next(m, lane) {
				m.issue(launch)
			}
		}
		moves := s.allMoves(m)
		if len(moves) == 0 {
			return m
		}
		m.touched = append(m.touched, s.Launches[moves[0]].Lane)
		m.issue(moves[0])
	}
}

// allMoves lists the launches whose issue would change something, in order.
func (s *search) allMoves(m *machine) (moves []program.LaunchID) {
	for lane := range program.LaneID(len(s.Lanes)) {
		if m.movable(lane) {
			moves = append(moves, m.readyOn(lane)...)
		}
	}
	m.work += len(s.Lanes) + len(moves)
	return s.inOrder(moves)
}

func (s *search) byPlan(a, b program.LaunchID) int { return int(s.pos[a] - s.pos[b]) }

func (s *search) inOrder(launches []program.LaunchID) []program.LaunchID {
	slices.SortFunc(launches, s.byPlan)
	return launches
}
