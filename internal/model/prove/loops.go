package prove

import (
	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// iterations returns how many iterations of a loop begin between two nodes, and
// the test or body in which the first lies.
func iterations(p *program.Program, first, then program.NodeID) (int, graph.ScopeID) {
	return p.Iterations(p.Graph.ScopeOf(first), p.Graph.ScopeOf(then))
}

// outlastsIterations reports whether an order found in an unrolled loop holds for
// any number of iterations.
//
// Say that a branch in the body can skip an op. Then any number of iterations may
// pass between two of its runs, and a value that orders them across one iteration
// may be dropped in the next. The order lasts if it runs through the body's Return,
// or through a node that waits for its own copy in the iteration before.
func (s *Sweep) outlastsIterations(tail program.NodeID, e entry, node program.NodeID) bool {
	p := s.p
	n, body := iterations(p, e.node, node)
	end := p.Graph.Ports(body).Return
	switch {
	case n == 0, n == 1 && e.launch != program.None: // a checkpoint stands for earlier iterations too
		return true
	case end == graph.None, end == tail, s.Reach.PrecedesGiven(tail, end, e.node, node):
		return true
	case n != 2 || e.launch == program.None:
		return false
	}
	seen := map[program.NodeID]bool{}
	for todo := []program.NodeID{tail}; len(todo) > 0; todo = todo[1:] {
		for _, v := range p.Next.Out(todo[0]) {
			scope := p.Graph.ScopeOf(v)
			if seen[v] || !p.Within(scope, body) {
				continue
			}
			seen[v] = true
			again, copied := s.copyAfter(v)
			if scope != body || !copied {
				todo = append(todo, v)
				continue
			}
			apart, _ := iterations(p, v, again)
			if apart == 1 && s.Reach.PrecedesGiven(tail, v, e.node, v) &&
				s.Reach.Precedes(v, again) && s.Reach.Precedes(again, node) {
				return true
			}
		}
	}
	return false
}

// copyAfter returns the next node that has the same origin.
func (s *Sweep) copyAfter(node program.NodeID) (program.NodeID, bool) {
	if s.nextCopy == nil {
		s.nextCopy = map[program.NodeID]program.NodeID{}
		latest := map[program.NodeID]program.NodeID{}
		for id := range program.NodeID(s.p.Graph.Len()) {
			if origin := s.p.Graph.Origin(id); origin != id {
				s.nextCopy[max(latest[origin], origin)], latest[origin] = id, id
			}
		}
	}
	next, ok := s.nextCopy[node]
	return next, ok
}
