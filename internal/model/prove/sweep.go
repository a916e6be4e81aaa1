package prove

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// maxStrangers bounds the pairs left apart that a sweep looks for behind one launch.
const maxStrangers = 16

// A Pair is two launches of one lane.
type Pair struct{ First, Then program.LaunchID }

// A Sweep reads each lane off a topological order, and checks that the graph
// forces it: that each launch waits for the one before it.
//
// With branches, "the one before" depends on the branches taken. In the lane
//
//	a; if c { b }; d
//
// d must wait for b, and also for a, in case c is false. If the else branch had a
// launch too, d would need only those two. So the sweep walks back along the lane
// until the launches that it has checked account for every way through.
type Sweep struct {
	// Demand, if not nil, says which pairs an edge may order.
	Demand *program.Demand
	// Bridge, if not nil, tries to order a pair that has a gap, by adding to Reach.
	Bridge func(Pair)
	Reach  *program.Reach

	Gaps   []Pair // pairs that are not ordered
	Apart  []Pair // pairs that are not, and that Demand lets no edge order
	Forced []Pair // ordered pairs whose first is asynchronous, so that only its lane holds it ahead
	// Skipped says that Apart may lack some pairs, since there are very many.
	Skipped bool

	p          *program.Program
	eager      []bool    // by lane
	history    [][]entry // by lane
	accounted  map[way]int32
	latest     map[laneSteps]int32   // one more than the place of the last entry
	checkpoint map[laneEntrance]bool // those that have been tried
	nextCopy   map[program.NodeID]program.NodeID
}

// An entry of a lane's history is a launch, or else a checkpoint: a scope's Enter
// that follows all that came before. Checkpoints keep the walks short where many
// conditionals in a row may each launch nothing.
type entry struct {
	node   program.NodeID
	launch program.LaunchID // None for a checkpoint
	steps  program.StepSet
	// wider is the place of the nearest earlier entry that more steps need, and alike that
	// of the nearest that the same steps need. Each is -1 if there is none.
	wider, alike int32
}

type laneSteps struct {
	lane  program.LaneID
	steps program.StepSet
}

type laneEntrance struct {
	lane  program.LaneID
	enter program.NodeID
}

// A way is a branch, or the top level, for the launches that some steps need. A walk
// has accounted for it once it has checked a launch that runs whenever the branch
// does. For a conditional, the walk counts its branches that are accounted for.
type way struct {
	steps program.StepSet
	scope graph.ScopeID
}

// NewSweep prepares to sweep some of a program's edges along an order.
func NewSweep(p *program.Program, edges *dag.Graph[program.NodeID], order []program.NodeID) *Sweep {
	return &Sweep{
		p: p, Reach: p.NewReach(edges, order), eager: eagerLanes(p), history: make([][]entry, len(p.Lanes)),
		accounted: map[way]int32{}, latest: map[laneSteps]int32{}, checkpoint: map[laneEntrance]bool{},
	}
}

// sweepAlong finds the gaps along one order.
func sweepAlong(p *program.Program, order []program.NodeID) *Sweep {
	s := NewSweep(p, p.Next, order)
	s.Run(order)
	return s
}

// Run sweeps along the order that the Sweep was made with.
func (s *Sweep) Run(order []program.NodeID) {
	p := s.p
	for _, node := range order {
		launch := p.Starts(node)
		if launch == program.None {
			continue
		}
		lane, now := p.Launches[launch].Lane, entry{node: node, launch: launch, steps: s.Demand.Of(node)}
		if past := s.history[lane]; len(past) > 0 && !p.Branches && s.Demand == nil {
			s.check(past[0], now)
			past[0] = now
			continue
		}
		s.walk(lane, now, s.check)
		// A checkpoint would hide the pairs that only their lane keeps in order.
		if p.Branches && !s.eager[lane] {
			s.addCheckpoints(lane, now)
		}
		s.remember(lane, now)
	}
}

// remember adds an entry to a lane's history.
func (s *Sweep) remember(lane program.LaneID, e entry) {
	past, key := s.history[lane], laneSteps{lane, e.steps}
	if s.Demand != nil {
		e.wider, e.alike = s.widerThan(e, past, int32(len(past))-1), s.latest[key]-1
		s.latest[key] = int32(len(past)) + 1
	}
	s.history[lane] = append(past, e)
}

// widerThan returns the last place, up to i, of an entry that more steps need than e; or -1.
func (s *Sweep) widerThan(e entry, past []entry, i int32) int32 {
	for i >= 0 && s.Demand.Size(past[i].steps) <= s.Demand.Size(e.steps) {
		i = past[i].wider
	}
	return i
}

// check deals with one pair. It reports whether the earlier entry now stands for
// all before it that the same steps need, or else whether the two have a gap.
func (s *Sweep) check(earlier, now entry) (stands, gap bool) {
	pair := Pair{earlier.launch, now.launch}
	switch {
	case earlier.launch == program.None:
		return s.apart(earlier, now) || s.ordered(earlier, now.node), false
	case !s.Demand.Allows(earlier.steps, now.steps): // some step runs now alone, so no path joins them
		s.Apart = append(s.Apart, pair)
	case s.ordered(earlier, now.node):
		if release(s.p, pair.First) == program.OnIssue {
			s.Forced = append(s.Forced, pair)
		}
	case s.Bridge != nil:
		s.Bridge(pair)
	default:
		s.Gaps = append(s.Gaps, pair)
		return false, true
	}
	return true, false
}

// apart reports whether an entry may be passed over, since no edge could put it before now,
// and such pairs are known to be left. See wayOf.
func (s *Sweep) apart(earlier, now entry) bool {
	return len(s.Apart) > 0 && !s.Demand.Allows(earlier.steps, now.steps)
}

// Ordered reports whether the first of a pair is ahead of the second in every run.
func (s *Sweep) Ordered(pair Pair) bool {
	return s.ordered(entry{node: s.p.Launches[pair.First].Node, launch: pair.First}, s.p.Launches[pair.Then].Node)
}

func (s *Sweep) ordered(e entry, node program.NodeID) bool {
	if e.launch == program.None || s.p.Launches[e.launch].Release != program.OnReady {
		return s.leads(e.node, e, node)
	}
	for done := range s.p.Dones(e.launch) {
		if s.leads(done, e, node) {
			return true
		}
	}
	return false
}

// leads reports whether a node waits for tail, which is an entry or its done node.
func (s *Sweep) leads(tail program.NodeID, e entry, node program.NodeID) bool {
	return s.Reach.PrecedesGiven(tail, node, e.node, node) &&
		(!s.p.Loops || s.outlastsIterations(tail, e, node) && s.outlastsLoops(tail, e, node))
}

// walk goes back along a lane, and calls check with each entry that may run
// together with now and that no later one stands for. It stops at a gap, since
// one is enough to rule out a proof.
//
// Where n steps each have an op of their own, all n² pairs stay apart. So after a few of
// those, it goes on only to the entries that an edge could order.
func (s *Sweep) walk(lane program.LaneID, now entry, check func(earlier, now entry) (stands, gap bool)) {
	clear(s.accounted)
	past, alike, strangers := s.history[lane], s.latest[laneSteps{lane, now.steps}]-1, 0
	for i := int32(len(past)) - 1; i >= 0; i-- {
		if strangers >= maxStrangers {
			for alike > i {
				alike = past[alike].alike
			}
			next := max(alike, s.widerThan(now, past, i))
			s.Skipped, i = s.Skipped || next < i, next
			if i < 0 {
				return
			}
		}
		e := past[i]
		if s.apart(e, now) {
			strangers++
		}
		if s.isAccountedFor(e) || s.p.Excludes(e.node, now.node) {
			continue
		}
		stands, gap := check(e, now)
		if stands {
			s.account(e)
		}
		if gap || s.isAccountedFor(now) {
			return
		}
	}
}

// wayOf ignores steps until a pair is left apart. Till then a launch follows all
// those before it, and not only those that the same steps need.
func (s *Sweep) wayOf(e entry, scope graph.ScopeID) way {
	if len(s.Apart) == 0 {
		return way{program.None, scope}
	}
	return way{e.steps, scope}
}

func (s *Sweep) isAccountedFor(e entry) bool {
	for branch := s.p.BranchOf(e.node); s.accounted[s.wayOf(e, branch)] == 0; branch = s.p.Outer(branch) {
		if branch == 0 {
			return false
		}
	}
	return true
}

func (s *Sweep) account(e entry) {
	for branch := s.p.BranchOf(e.node); ; branch = s.p.Outer(branch) {
		s.accounted[s.wayOf(e, branch)] = 1
		if branch == 0 {
			return
		}
		cond := s.wayOf(e, s.p.Parent(branch))
		s.accounted[cond]++
		if s.accounted[cond] < s.p.NumBranches(cond.scope) {
			return
		}
	}
}

// addCheckpoints tries the Enter of each scope that the lane enters with now.
func (s *Sweep) addCheckpoints(lane program.LaneID, now entry) {
	p := s.p
	var enters []program.NodeID
	for scope := p.Graph.ScopeOf(now.node); scope != 0; scope = p.Parent(scope) {
		if enter := p.Enter(scope, now.node); enter != program.None && !s.checkpoint[laneEntrance{lane, enter}] {
			s.checkpoint[laneEntrance{lane, enter}], enters = true, append(enters, enter)
		}
	}
	for _, enter := range slices.Backward(enters) {
		candidate, holds := entry{node: enter, launch: program.None, steps: now.steps}, true
		if p.BranchOf(enter) == p.BranchOf(now.node) {
			continue
		}
		s.walk(lane, candidate, func(e, _ entry) (stands, gap bool) {
			if s.apart(e, candidate) {
				return true, false
			}
			ordered := s.ordered(e, enter)
			holds = ordered || e.launch == program.None
			return ordered, !holds
		})
		if holds {
			s.remember(lane, candidate)
		}
	}
}
