package prove

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A goal is the kind of run that explore looks for.
type goal bool

const (
	completes goal = true
	fails     goal = false
)

// An ending says why explore stopped.
type ending uint8

const (
	found     ending = iota
	exhausted        // every run was tried
	overBudget
)

// explore tries every run of a route, depth first, until one ends as wanted.
// It returns the machine at that end.
func (s *search) explore(r route, want goal) (*machine, ending) {
	type fork struct {
		moves  []program.LaunchID // not tried yet
		trail  int
		hash   [2]uint64
		cursor int
	}
	var (
		forks  []fork
		seen   = map[[2]uint64]bool{}
		cursor int // the planned launches before it have been issued
	)
	m := newMachine(s.Program, r.runs)
	defer func() { s.budget -= m.work }()
	for m.work < s.budget {
		for cursor < len(s.planned) && !m.toIssue(s.planned[cursor]) {
			cursor++
		}
		moves := s.enoughMoves(m, cursor)
		if len(moves) == 0 && goal(m.remaining == 0) == want {
			return m, found
		}
		if len(moves) > 1 && seen[m.hash] {
			moves = nil
		} else if len(moves) > 1 {
			seen[m.hash], m.recording = true, true
			forks = append(forks, fork{moves[1:], len(m.trail), m.hash, cursor})
			m.work += 16
		}
		if len(moves) == 0 {
			if len(forks) == 0 {
				return nil, exhausted
			}
			f := &forks[len(forks)-1]
			m.undo(f.trail)
			m.hash, cursor, moves, f.moves = f.hash, f.cursor, f.moves, f.moves[1:]
			if len(f.moves) == 0 {
				forks = forks[:len(forks)-1]
			}
		}
		m.issue(moves[0])
		m.touched = m.touched[:0]
	}
	return nil, overBudget
}

// enoughMoves returns moves such that every end that can be reached from here
// can be reached by one of them.
//
// One lane's moves are enough if no other lane can add to them: if it has no
// gap, or is isolated. Its choice then commutes with all that others do. Taking
// the earliest such lane makes runs that differ in one choice rejoin at once,
// so that many harmless gaps cost their sum and not their product.
func (s *search) enoughMoves(m *machine, cursor int) []program.LaunchID {
	enough := func(launch program.LaunchID) bool {
		lane := s.Launches[launch].Lane
		return m.slot[launch] >= 0 && m.movable(lane) && (!s.gapped[lane] || s.Isolated()[lane])
	}
	const lookahead = 32
	candidates := s.planned[cursor:min(cursor+lookahead, len(s.planned))]
	if !slices.ContainsFunc(candidates, enough) {
		candidates = s.allMoves(m)
		if !slices.ContainsFunc(candidates, enough) {
			return candidates
		}
	}
	first := candidates[slices.IndexFunc(candidates, enough)]
	if s.solitary(first) {
		// It leaves at once, which takes no move from its lane and gives none to another.
		return []program.LaunchID{first}
	}
	ready := m.readyOn(s.Launches[first].Lane)
	m.work += len(ready)
	return s.inOrder(slices.Clone(ready))
}

// solitary reports whether a launch meets nobody, and has an isolated lane.
func (s *search) solitary(launch program.LaunchID) bool {
	shared := func(op program.Op) bool { return len(s.Members(op.Instance)) > 1 }
	return !slices.ContainsFunc(s.OpsOf(launch), shared) && s.Isolated()[s.Launches[launch].Lane]
}

// laneOrders returns each lane's launches: those that m has issued, and then
// the rest as planned.
func (s *search) laneOrders(m *machine) [][]program.LaunchID {
	orders := make([][]program.LaunchID, len(s.Lanes))
	for lane := range program.LaneID(len(orders)) {
		own := s.byLane.Out(lane)
		orders[lane] = append(make([]program.LaunchID, 0, len(own)), m.issuedOn(lane)...)
		for _, launch := range own {
			if m.toIssue(launch) {
				orders[lane] = append(orders[lane], launch)
			}
		}
	}
	return orders
}

func neighbours(orders [][]program.LaunchID) (pairs []Pair) {
	for _, order := range orders {
		for i := 1; i < len(order); i++ {
			pairs = append(pairs, Pair{order[i-1], order[i]})
		}
	}
	return pairs
}

// CompletingOrder searches near an order for a run that completes, and returns an
// order of the nodes that follows it; or nil.
func CompletingOrder(p *program.Program, near []program.NodeID, budget int) []program.NodeID {
	if WaitCycles(p, p.Live, nil) != nil {
		return nil
	}
	s := newSearch(p, near, budget)
	m, end := s.explore(route{runs: p.Live}, completes)
	if end != found {
		return nil
	}
	return s.orderWith(neighbours(s.laneOrders(m)))
}
