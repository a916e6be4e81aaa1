package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// A goal is the kind of end that explore looks for.
type goal bool

const (
	completes goal = true
	fails     goal = false
)

type outcome uint8

const (
	found outcome = iota
	none          // every run was tried
	spent         // the budget ran out first
)

// explore tries every run of a world, depth first, until one ends as wanted.
// It returns the machine at that end.
func (s *search) explore(w world, want goal) (*machine, outcome) {
	type fork struct {
		moves  []int32 // not tried yet
		trail  int
		hash   [2]uint64
		cursor int
	}
	var (
		forks  []fork
		seen   = map[[2]uint64]bool{}
		cursor int // the launches before it in order have been issued
	)
	m := s.newMachine(w.runs)
	defer func() { s.budget -= m.work }()
	for m.work < s.budget {
		for cursor < len(s.order) && (m.slot[s.order[cursor]] == issued || !w.runs.Has(graph.NodeID(s.Launches[s.order[cursor]].Node))) {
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
				return nil, none
			}
			f := &forks[len(forks)-1]
			m.undo(f.trail)
			m.hash, cursor, moves = f.hash, f.cursor, f.moves
			if f.moves = f.moves[1:]; len(f.moves) == 0 {
				forks = forks[:len(forks)-1]
			}
		}
		m.issue(moves[0])
		m.touched = m.touched[:0]
	}
	return nil, spent
}

// enoughMoves returns moves such that every end that can be reached from here
// can be reached by one of them.
//
// One lane's moves are enough if no other lane can add to them: if it has no
// gap, or is isolated. Its choice then commutes with all that others do. Taking
// the earliest such lane makes runs that differ in one choice rejoin at once,
// so that many harmless gaps cost their sum and not their product.
func (s *search) enoughMoves(m *machine, cursor int) []int32 {
	enough := func(launch int32) bool {
		lane := s.Launches[launch].Lane
		return m.slot[launch] >= 0 && m.movable(lane) && (!s.gapped[lane] || s.lanesIsolated()[lane])
	}
	const lookahead = 32
	candidates := s.order[cursor:min(cursor+lookahead, len(s.order))]
	if !slices.ContainsFunc(candidates, enough) {
		candidates = s.allMoves(m)
		if !slices.ContainsFunc(candidates, enough) {
			return candidates
		}
	}
	first := candidates[slices.IndexFunc(candidates, enough)]
	if s.solitary(first) {
		// It leaves at once, which takes no move from its lane and gives none to another.
		return []int32{first}
	}
	ready := m.readyOn(s.Launches[first].Lane)
	m.work += len(ready)
	return s.inOrder(slices.Clone(ready))
}

// solitary reports whether a launch meets nobody, and has an isolated lane.
func (a *analysis) solitary(launch int32) bool {
	shared := func(op program.Op) bool { return len(a.Members(op.Instance)) > 1 }
	return !slices.ContainsFunc(a.OpsOf(launch), shared) && a.lanesIsolated()[a.Launches[launch].Lane]
}

// laneOrders returns each lane's launches: those that m has issued, and then
// the rest in the search's order.
func (s *search) laneOrders(m *machine) [][]int32 {
	orders := make([][]int32, len(s.Lanes))
	for lane := range int32(len(orders)) {
		own := s.byLane.Out(lane)
		orders[lane] = append(make([]int32, 0, len(own)), m.issuedOn(lane)...)
		for _, i := range own {
			if launch := s.order[i]; m.slot[launch] != issued && m.runs.Has(graph.NodeID(s.Launches[launch].Node)) {
				orders[lane] = append(orders[lane], launch)
			}
		}
	}
	return orders
}

func neighbours(orders [][]int32) (pairs []pair) {
	for _, order := range orders {
		for i := 1; i < len(order); i++ {
			pairs = append(pairs, pair{order[i-1], order[i]})
		}
	}
	return pairs
}
