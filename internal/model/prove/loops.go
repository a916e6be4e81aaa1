package prove

import (
	"iter"
	"slices"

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

// outlastsLoops is outlastsIterations for the loops that hold only one of the two.
//
// Say that a loop sets a, b, c = 0, a, b, and that an op in a branch of it reads all three.
// That op follows whatever made the first a in three iterations, but not in the fourth.
func (s *Sweep) outlastsLoops(tail program.NodeID, e entry, node program.NodeID) bool {
	p := s.p
	common := p.Common(p.Graph.ScopeOf(e.node), p.Graph.ScopeOf(node))
	precedes := func(port program.NodeID) bool {
		return port != graph.None && (port == tail || s.Reach.PrecedesGiven(tail, port, e.node, node))
	}
	for loop := range skippingLoops(p, node, common) {
		if !precedes(p.Enter(loop, node)) && s.fades(tail, e, loop) {
			return false
		}
	}
	if p.Repeats(p.Graph.ScopeOf(e.node)) {
		return true // its copy in the first iteration has the longest way to go
	}
	for loop, iteration := range skippingLoops(p, e.node, common) {
		if !precedes(p.Graph.Ports(iteration).Return) && s.fades(tail, e, loop) {
			return false
		}
	}
	return true
}

// skippingLoops yields each loop between an op and an outer scope in which an iteration may
// skip the op, with the test or body that holds it. A checkpoint may stand for such an op.
func skippingLoops(
	p *program.Program, node program.NodeID, outer graph.ScopeID,
) iter.Seq2[graph.ScopeID, graph.ScopeID] {
	return func(yield func(loop, iteration graph.ScopeID) bool) {
		var iteration graph.ScopeID
		for scope := p.Graph.ScopeOf(node); scope != outer; scope = p.Parent(scope) {
			switch p.Graph.Scopes()[scope].Kind {
			case graph.Call:
				iteration = scope
			case graph.Loop:
				skips := p.Starts(node) == program.None || p.Within(p.BranchOf(node), iteration)
				if skips && !yield(scope, iteration) {
					return
				}
			}
		}
	}
}

// fades reports whether some node follows tail in a loop's second iteration and not in its
// third. If none does, then no iteration has fewer such nodes than the one before it.
func (s *Sweep) fades(tail program.NodeID, e entry, loop graph.ScopeID) bool {
	const second = 5 // its body is in a Branch of a Cond, in a Branch of a Cond
	p := s.p
	followers := s.Reach.Followers(tail, e.node)
	for v := range followers {
		scope := p.Graph.ScopeOf(v)
		if p.Depth(scope) != p.Depth(loop)+second || !p.Within(scope, loop) {
			continue
		}
		if again, copied := s.copyAfter(v); copied && !followers[again] {
			if apart, body := iterations(p, v, again); apart == 1 && body == scope {
				return true
			}
		}
	}
	return false
}

// unrolled reports whether any loop has a second iteration, as one whose iterations may overlap does.
func unrolled(p *program.Program) bool {
	scopes := p.Graph.Scopes()
	return slices.ContainsFunc(scopes, func(s graph.Scope) bool {
		return s.Kind == graph.Cond && scopes[s.Parent].Kind == graph.Branch &&
			scopes[p.Parent(p.Parent(s.Parent))].Kind == graph.Loop
	})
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
