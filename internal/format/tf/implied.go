package tf

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/dag"
)

// Grappler removes each control edge that a longer path implies, and only then
// bypasses nodes. So an edge beside a path through such a node can be lost with it.

type edge struct {
	graph.Edge
	kind graph.EdgeKind
}

// implied reports, for each edge among n nodes, whether it is a control edge
// whose ends are also joined by a path through a node that may be bypassed.
func implied(n int, edges []edge, bypassed []graph.NodeID) []bool {
	found := make([]bool, len(edges))
	if len(bypassed) == 0 {
		return found
	}
	next := dag.Build(n, func(add func(from, to int32)) {
		for _, e := range edges {
			add(int32(e.From), int32(e.To))
		}
	})
	order, _ := next.Sort() // a cycle is a deadlock, whatever its edges are
	// Each pass follows 64 of the nodes, as one bit each.
	own, before, after := make([]uint64, n), make([]uint64, n), make([]uint64, n)
	for some := range slices.Chunk(bypassed, 64) {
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
	for i, weak := range implied(r.Len(), r.held, r.bypassed) {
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

// atRisk reports, for each edge of a patch, whether Grappler could lose it.
func (w *writer) atRisk(p graph.Patch) []bool {
	risks := make([]bool, len(p))
	if w.bypassed == nil {
		return risks
	}
	var edges []edge
	var source []int // in the patch, of the first edges
	for i, written := range p {
		for e := range w.graph.Copies(written) {
			edges, source = append(edges, edge{e, graph.Control}), append(source, i)
		}
	}
	for to := range graph.NodeID(w.graph.Len()) {
		for from, kind := range w.graph.Inputs(to) {
			edges = append(edges, edge{graph.Edge{From: from, To: to}, kind})
		}
	}
	for i, risk := range implied(w.graph.Len(), edges, w.bypassed)[:len(source)] {
		risks[source[i]] = risks[source[i]] || risk
	}
	return risks
}

// guard returns a ControlTrigger that waits for a site, and is for one edge alone.
// Grappler never bypasses one, and no other path can imply its two edges.
func (c *change) guard(from site, to int32) int32 {
	key := [2]int32{c.index(from), to}
	v, ok := c.guards[key]
	if !ok {
		v = c.node(newNode{name: c.freeName(c.nameOf(key[0]) + "/lockstep_then"), op: "ControlTrigger", beside: from.node})
		if c.guards == nil {
			c.guards = map[[2]int32]int32{}
		}
		c.guards[key], c.edges = v, append(c.edges, [2]int32{key[0], v})
	}
	return v
}
