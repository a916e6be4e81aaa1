package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// chainInputs returns the patch with an edge between the producers of each pair
// that allows one. For Inputs it also returns the edges that those replace; they
// stay in the patch until it has been verified.
//
// The later producer must be private: compute, on its op's rank, feeding no
// other node, and with nothing waiting for it that comes before its op. It can
// then be thought of as just before its op in the order, so that the new edges
// run forwards like all the others, and make no cycle.
func (b *bridger) chainInputs(chain Chain) (patch graph.Patch, moved map[graph.Edge]bool) {
	g := b.Graph
	consumers := make([]graph.NodeID, g.Len()) // the only one plus one, or -1 for several
	for id := range graph.NodeID(g.Len()) {
		for from, kind := range g.Inputs(id) {
			if c := &consumers[from]; kind == graph.Data && *c == 0 {
				*c = id + 1
			} else if kind == graph.Data && *c != id+1 {
				*c = -1
			}
		}
	}
	private := func(producer, op graph.NodeID) bool {
		return consumers[producer] == op+1 && !g.Communicates(producer) && g.Rank(producer) == g.Rank(op)
	}
	movable := func(producer, op graph.NodeID) bool {
		return !leavesLoop(g, producer) && !slices.ContainsFunc(b.Next.Out(int32(producer)), func(next int32) bool {
			return b.reach.Position(next) < b.reach.Position(int32(op))
		})
	}
	// Whether producers are ordered already is asked without the new edges,
	// which Inputs is about to drop.
	written := b.NewReach(b.Firm, b.Order)
	patch, moved = b.patch, map[graph.Edge]bool{}
	for i, e := range b.patch {
		first, then := graph.NodeID(b.Launches[b.spans[i].first].Node), graph.NodeID(b.Launches[b.spans[i].then].Node)
		from, to := b.producer(first), b.producer(then)
		if e.To != then || g.ScopeOf(first) != g.ScopeOf(then) || from == graph.None || to == graph.None {
			continue
		}
		switch {
		case private(to, then) && written.Precedes(b.Vertex(from), int32(to)):
		case private(from, first) && written.Precedes(b.Vertex(to), int32(from)):
		case private(to, then) && movable(to, then) && b.demand.allows(b.demand.class(int32(from)), b.demand.class(int32(to))):
			patch = append(patch, graph.Edge{From: from, To: to})
		default:
			continue
		}
		if chain == Inputs {
			moved[e] = true
		}
	}
	return patch, moved
}

// producer returns an op's first data input, if the two are written together.
func (a *analysis) producer(op graph.NodeID) graph.NodeID {
	for from, kind := range a.Graph.Inputs(op) {
		if kind != graph.Data {
			continue
		}
		if a.Graph.ScopeOf(from) != a.Graph.ScopeOf(op) || a.Graph.Implicit(from) {
			break
		}
		return from
	}
	return graph.None
}

// leavesLoop reports whether a node hands on a loop's result. It runs as part
// of the loop, as TensorFlow's Exit does, so no edge from outside may reach it.
func leavesLoop(g *graph.Graph, id graph.NodeID) bool {
	for from := range g.Inputs(id) {
		if s := g.Scopes()[g.ScopeOf(from)]; s.Kind == graph.Loop && s.Parent == g.ScopeOf(id) {
			return true
		}
	}
	return false
}

func (s *serializer) noteMoved(moved map[graph.Edge]bool) {
	if s.moved == nil {
		s.moved = map[graph.Edge]bool{}
	}
	for e := range moved {
		s.moved[e] = true
	}
}
