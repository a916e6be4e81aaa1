package tf

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// Grappler removes each control edge that a longer path implies, and only then
// bypasses nodes. Given a -> IdentityN -> b and a control edge from a to b, it first
// drops that edge. If b reads another output than the one that a feeds, it then wires b
// past the IdentityN, and nothing orders a and b any more.

type edge struct {
	graph.Edge
	kind graph.EdgeKind
}

// bypasses lists the nodes that decide which edges are lost.
type bypasses struct {
	bypassed []graph.NodeID
	guards   map[graph.NodeID]bool // Grappler follows no path through these
}

// implied reports, for each edge among n nodes, whether it is a control edge
// whose ends are also joined by a path through a node that may be bypassed.
func (b *bypasses) implied(n int, edges []edge) []bool {
	found := make([]bool, len(edges))
	if b.bypassed == nil {
		return found
	}
	next := dag.Build(n, func(add func(from, to int32)) {
		for _, e := range edges {
			if !b.guards[e.From] {
				add(int32(e.From), int32(e.To))
			}
		}
	})
	order, _ := next.Sort() // a cycle is a deadlock, whatever its edges are
	// Each pass follows 64 of the nodes, as one bit each.
	own, before, after := make([]uint64, n), make([]uint64, n), make([]uint64, n)
	for some := range slices.Chunk(b.bypassed, 64) {
		clear(own)
		clear(before)
		clear(after)
		for i, id := range some {
			own[id] |= 1 << i
		}
		for _, v := range order {
			for _, w := range next.Out(v) {
				before[w] |= before[v] | own[v]
			}
		}
		for _, v := range slices.Backward(order) {
			for _, w := range next.Out(v) {
				after[v] |= after[w] | own[w]
			}
		}
		for i, e := range edges {
			found[i] = found[i] || e.kind == graph.Control && after[e.From]&before[e.To] != 0
		}
	}
	return found
}

// addHeldEdges adds the edges that had to wait until all were known.
func (r *reader) addHeldEdges() {
	for i, weak := range r.implied(r.Len(), r.held) {
		e := r.held[i]
		if weak {
			e.kind = graph.Weak
		}
		r.AddEdge(e.From, e.To, e.kind)
	}
	r.held = nil
}

// mayBypass reports whether any node of a file is one that may be bypassed.
func (f *file) mayBypass() bool {
	if slices.ContainsFunc(f.symbols.ops, func(t *opType) bool { return t.role == forwardRole }) {
		return true
	}
	return slices.ContainsFunc(f.modules, func(m *module) bool { return m.top.feedsCut })
}
