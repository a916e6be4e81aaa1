package plan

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
func (b *bridger) chainInputs(chain Chain) (patch graph.Patch, replaced map[graph.Edge]bool) {
	g, consumer := b.Graph, onlyConsumers(b.Graph)
	private := func(producer, op graph.NodeID) bool {
		return consumer[producer] == op && !g.Communicates(producer) && g.Rank(producer) == g.Rank(op)
	}
	movable := func(producer, op graph.NodeID) bool {
		return !leavesLoop(g, producer) && !slices.ContainsFunc(b.Next.Out(producer), func(next graph.NodeID) bool {
			return b.Reach.Position(next) < b.Reach.Position(op)
		})
	}
	// Whether producers are ordered already is asked without the new edges,
	// which Inputs is about to drop.
	written := b.NewReach(b.Firm, b.Order)
	patch, replaced = b.patch, map[graph.Edge]bool{}
	for i, e := range b.patch {
		first, then := b.Launches[b.pairs[i].First].Node, b.Launches[b.pairs[i].Then].Node
		from, to := producer(g, first), producer(g, then)
		if e.To != then || g.ScopeOf(first) != g.ScopeOf(then) || from == graph.None || to == graph.None {
			continue
		}
		switch {
		case private(to, then) && written.Precedes(b.Holder(from), to):
		case private(from, first) && written.Precedes(b.Holder(to), from):
		case private(to, then) && movable(to, then) && b.allows(from, to):
			patch = append(patch, graph.Edge{From: from, To: to})
		default:
			continue
		}
		if chain == Inputs {
			replaced[e] = true
		}
	}
	return patch, replaced
}

// onlyConsumers returns, by node, the one node that uses its value. It is negative
// if none does, or several.
func onlyConsumers(g *graph.Graph) []graph.NodeID {
	const several = graph.None - 1
	consumer := slices.Repeat([]graph.NodeID{graph.None}, g.Len())
	for id := range graph.NodeID(g.Len()) {
		for from, kind := range g.Inputs(id) {
			if c := &consumer[from]; kind == graph.Data && *c == graph.None {
				*c = id
			} else if kind == graph.Data && *c != id {
				*c = several
			}
		}
	}
	return consumer
}

// producer returns an op's first data input, if the two are written together.
func producer(g *graph.Graph, op graph.NodeID) graph.NodeID {
	for from, kind := range g.Inputs(op) {
		if kind != graph.Data {
			continue
		}
		if g.ScopeOf(from) != g.ScopeOf(op) || g.Implicit(from) {
			break
		}
		return from
	}
	return graph.None
}

// leavesLoop reports whether a node hands on a loop's result. It runs as part
// of the loop, so no edge from outside may reach it.
func leavesLoop(g *graph.Graph, id graph.NodeID) bool {
	for from := range g.Inputs(id) {
		if s := g.Scopes()[g.ScopeOf(from)]; s.Kind == graph.Loop && s.Parent == g.ScopeOf(id) {
			return true
		}
	}
	return false
}
