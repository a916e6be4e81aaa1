package schedule

import (
	"math/rand/v2"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A search looks for a run that fails, given that some lane has a gap. A gap is
// not yet a fault: a rank may talk to two unrelated peers in either order.
type search struct {
	*analysis
	budget int
	// order lists the launches as a rewrite would order them, and byLane splits
	// it. Runs that stray little from it make the clearest witnesses.
	order  []int32
	byLane *dag.Graph // positions in order
	pos    []int32
	gaps   []pair
	gapped []bool // by lane
}

// A world is one way through the branches.
type world struct {
	arms []graph.ScopeID
	runs program.Mask
}

func (a *analysis) world(c program.Choice) world {
	arms := a.Taken(c)
	return world{arms, a.Running(arms)}
}

func (a *analysis) newSearch(nodes []int32, budget int) *search {
	s := &search{analysis: a, budget: budget, order: a.launchesIn(nodes), gapped: make([]bool, len(a.Lanes))}
	if budget == 0 {
		s.budget = 20_000_000 + 16*(a.Next.Len()+a.Next.NumEdges())
	}
	s.pos = dag.Positions(s.order, len(s.order))
	s.byLane = dag.Buckets(len(a.Lanes), len(s.order), func(i int32) int32 { return a.Launches[s.order[i]].Lane })
	// A gap on one channel is all but sure to fail, so those come first.
	var others []pair
	for _, gap := range a.sweepOrder(nodes).gaps {
		s.gapped[a.Launches[gap.first].Lane] = true
		if a.channelOf(a.Launches[gap.first].First) == a.channelOf(a.Launches[gap.then].First) {
			s.gaps = append(s.gaps, gap)
		} else {
			others = append(others, gap)
		}
	}
	s.gaps = append(s.gaps, others...)
	return s
}

func (a *analysis) launchesIn(nodes []int32) []int32 {
	launches := make([]int32, 0, len(a.Launches))
	for _, node := range nodes {
		if launch := a.starts(node); launch >= 0 {
			launches = append(launches, launch)
		}
	}
	return launches
}

func (a *analysis) channelOf(op int32) int32 { return a.Instances[a.Ops[op].Instance].Channel }

// search returns a race, a deadlock or a doubt, or nothing if no run fails.
func (a *analysis) search(budget int) []Finding {
	s := a.newSearch(a.order(Options{}, nil), budget)
	first := a.world(nil)
	// Without batches or early releases, an acyclic wait graph has a run that
	// completes. With them there may be none.
	if a.Batched || a.modes != nil {
		if m := s.play(first, s.script(first, nil)); m.remaining > 0 {
			_, outcome := s.explore(first, completes)
			return []Finding{s.explainRun(first, m, outcome == none)}
		}
	}
	if w, m := s.probe(); m != nil {
		return []Finding{s.explainRun(w, m, false)}
	}
	worlds, all := s.worlds()
	for _, w := range worlds {
		m, outcome := s.explore(w, fails)
		if outcome == found {
			return []Finding{s.explainRun(w, m, false)}
		}
		all = all && outcome == none
	}
	if all && !a.Graph.Traits().Partial { // whose other ranks the search cannot move
		return nil
	}
	return []Finding{a.explainUndecided(s.gaps[0])}
}

// probe tries the likely failures: one gap taken backwards, which is enough on
// one channel, and all lanes at random, which finds those that need accomplices.
func (s *search) probe() (world, *machine) {
	const tries = 16
	random := rand.New(rand.NewPCG(1, 2))
	reserve := s.budget / 2
	for i := 0; i < tries && s.budget > reserve; i++ {
		gap := s.gaps[min(i, len(s.gaps)-1)]
		for _, w := range s.worldsWith(gap) {
			if i < len(s.gaps) {
				if m := s.play(w, s.script(w, &gap)); m.remaining > 0 {
					return w, m
				}
			}
			if m := s.play(w, shuffle(random)); m.remaining > 0 {
				return w, m
			}
		}
	}
	return world{}, nil
}

// worldsWith returns worlds in which both launches run: one where the other
// branches take their first arm, and one where they take their last.
func (a *analysis) worldsWith(gap pair) []world {
	if !a.Branches {
		return []world{a.world(nil)}
	}
	firsts, lasts := program.Choice{}, program.Choice{}
	for id, scope := range a.Graph.Scopes() {
		if cond := graph.ScopeID(id); scope.Kind == graph.Cond {
			lasts[a.Class(cond)] = a.NumArms(cond) - 1
		}
	}
	for _, c := range []program.Choice{firsts, lasts} {
		a.Choose(c, a.ArmOf(a.Launches[gap.first].Node))
		a.Choose(c, a.ArmOf(a.Launches[gap.then].Node))
	}
	return []world{a.world(firsts), a.world(lasts)}
}

// worlds returns a few worlds, and whether they stand for all runs. Those of a
// loop do not: with a gap, more trips than were unrolled could overlap.
func (s *search) worlds() (worlds []world, all bool) {
	const most = 32
	var conds []graph.ScopeID
	for id, scope := range s.Graph.Scopes() {
		if cond := graph.ScopeID(id); scope.Kind == graph.Cond && s.Class(cond) == cond {
			conds = append(conds, cond)
		}
	}
	for c := (program.Choice{}); len(worlds) < most; {
		worlds = append(worlds, s.world(c))
		i := slices.IndexFunc(conds, func(cond graph.ScopeID) bool { return c[cond]+1 < s.NumArms(cond) })
		if i < 0 {
			return worlds, !s.Loops
		}
		c[conds[i]]++
		for _, cond := range conds[:i] {
			c[cond] = 0
		}
	}
	return worlds, false
}

// A player names the ready launch that a lane should issue now, or -1.
type player func(m *machine, lane int32) int32

// script plays the search's order, but holds back the first of a gap, and all
// that waits for it, until the second has been issued.
func (s *search) script(w world, gap *pair) player {
	cursor := make([]int, len(s.Lanes))
	return func(m *machine, lane int32) int32 {
		for own := s.byLane.Out(lane); cursor[lane] < len(own); cursor[lane]++ {
			launch := s.order[own[cursor[lane]]]
			if m.slot[launch] == issued || !w.runs.Has(graph.NodeID(s.Launches[launch].Node)) {
				continue
			}
			if gap != nil && launch == gap.first && m.slot[gap.then] != issued {
				launch = gap.then
			}
			if m.slot[launch] == waiting {
				break
			}
			return launch
		}
		return -1
	}
}

func shuffle(random *rand.Rand) player {
	return func(m *machine, lane int32) int32 {
		if !m.movable(lane) {
			return -1
		}
		ready := m.readyOn(lane)
		return ready[random.IntN(len(ready))]
	}
}

// play runs to the end. When the player has no move but the model has, it makes
// the earliest, so a run that ends early really is stuck.
func (s *search) play(w world, next player) *machine {
	m := s.newMachine(w.runs)
	defer func() { s.budget -= m.work }()
	for {
		for len(m.touched) > 0 {
			lane := m.touched[len(m.touched)-1]
			m.touched = m.touched[:len(m.touched)-1]
			for launch := next(m, lane); launch >= 0; launch = next(m, lane) {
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
func (s *search) allMoves(m *machine) (moves []int32) {
	for lane := range int32(len(s.Lanes)) {
		if m.movable(lane) {
			moves = append(moves, m.readyOn(lane)...)
		}
	}
	m.work += len(s.Lanes) + len(moves)
	return s.inOrder(moves)
}

func (s *search) inOrder(launches []int32) []int32 {
	slices.SortFunc(launches, func(a, b int32) int { return int(s.pos[a] - s.pos[b]) })
	return launches
}
