package tf

import (
	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// atRisk reports, for each edge of a patch, whether it needs a guard.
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
	found := w.implied(w.graph.Len(), edges)
	// New paths can cost an edge that is there already. Guards on them make none.
	var starts, ends []graph.NodeID
	for i, e := range edges[len(source):] {
		if found[len(source)+i] {
			starts, ends = append(starts, e.From), append(ends, e.To)
		}
	}
	after := reached(w.graph.Len(), edges, starts, func(e edge) (from, to graph.NodeID) { return e.From, e.To })
	before := reached(w.graph.Len(), edges, ends, func(e edge) (from, to graph.NodeID) { return e.To, e.From })
	for i, written := range source {
		risks[written] = risks[written] || found[i] || after[edges[i].From] && before[edges[i].To]
	}
	return risks
}

// reached marks the seeds, and the nodes that edges lead to from them.
func reached(n int, edges []edge, seeds []graph.NodeID, way func(edge) (from, to graph.NodeID)) []bool {
	seen := make([]bool, n)
	if seeds == nil {
		return seen
	}
	next := dag.Build(n, func(add func(from, to int32)) {
		for _, e := range edges {
			from, to := way(e)
			add(int32(from), int32(to))
		}
	})
	for ; len(seeds) > 0; seeds = seeds[1:] {
		if v := seeds[0]; !seen[v] {
			seen[v] = true
			for _, w := range next.Out(int32(v)) {
				seeds = append(seeds, graph.NodeID(w))
			}
		}
	}
	return seen
}

// guard returns a node that waits for a site, for the sake of one edge: a Merge of
// a constant. Grappler removes neither, and no other path can imply their edges.
// A ControlTrigger would be one node, but it fires even in a branch that is not taken.
func (c *change) guard(from site, to int32) int32 {
	key := [2]int32{c.index(from), to}
	if v, ok := c.guards[key]; ok {
		return v
	}
	name := c.freeName(c.nameOf(key[0]) + "/lockstep_then")
	token := newNode{name: c.freeName(name + "/token"), op: "Const", beside: from.node, dtype: pb.Int32}
	v := c.node(newNode{
		name: name, op: "Merge", beside: from.node, dtype: pb.Int32, operands: []string{c.output(token.name)},
	})
	t := c.node(token)
	c.edges, c.flows = append(c.edges, [2]int32{key[0], t}), append(c.flows, [2]int32{t, v})
	if c.guards == nil {
		c.guards = map[[2]int32]int32{}
	}
	c.guards[key] = v
	return v
}
