package schedule

import "github.com/lockstep-sched/lockstep/graph"

// trips returns how many trips of a loop begin between two nodes, and the test
// or body in which the first lies.
func (a *analysis) trips(first, then int32) (int, graph.ScopeID) {
	return a.Trips(a.Graph.ScopeOf(graph.NodeID(first)), a.Graph.ScopeOf(graph.NodeID(then)))
}

// outlastsTrips reports whether an order found in an unrolled loop holds for
// any number of trips.
//
// If one trip can pass between an entry and a node, so can many, and a value
// that holds back the trips unrolled may be dropped before later ones. The order
// lasts if it runs through the trip's Return, or through a node that waits for
// its own copy in the trip before.
func (s *sweep) outlastsTrips(tail int32, e entry, node int32) bool {
	n, trip := s.trips(e.node, node)
	end := int32(s.Graph.Ports(trip).Return)
	switch {
	case n == 0, n == 1 && e.launch >= 0: // an anchor stands for earlier trips too
		return true
	case end < 0, end == tail, s.reach.PrecedesGiven(tail, end, e.node, node):
		return true
	case n != 2 || e.launch < 0:
		return false
	}
	seen := map[int32]bool{}
	for todo := []int32{tail}; len(todo) > 0; todo = todo[1:] {
		for _, v := range s.Next.Out(todo[0]) {
			scope := s.Graph.ScopeOf(graph.NodeID(v))
			if seen[v] || !s.Within(scope, trip) {
				continue
			}
			seen[v] = true
			again, copied := s.copyAfter(v)
			if scope != trip || !copied {
				todo = append(todo, v)
			} else if apart, _ := s.trips(v, again); apart == 1 &&
				s.reach.PrecedesGiven(tail, v, e.node, v) && s.reach.Precedes(v, again) && s.reach.Precedes(again, node) {
				return true
			}
		}
	}
	return false
}

// copyAfter returns the next node that has the same origin.
func (s *sweep) copyAfter(node int32) (int32, bool) {
	if s.nextCopy == nil {
		s.nextCopy = map[int32]int32{}
		latest := map[graph.NodeID]int32{}
		for id := range graph.NodeID(s.Graph.Len()) {
			if origin := s.Graph.Origin(id); origin != id {
				s.nextCopy[max(latest[origin], int32(origin))], latest[origin] = int32(id), int32(id)
			}
		}
	}
	next, ok := s.nextCopy[node]
	return next, ok
}
