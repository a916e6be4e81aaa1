package graph

import (
	"cmp"
	"fmt"
	"slices"

	gonum "gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/iterator"
	"gonum.org/v1/gonum/graph/simple"
)

// AddGonum adds the nodes of a gonum graph, in the order of their IDs, and its
// edges as data edges. describe says what each node is; for a compute node it
// returns the zero Op. The result maps gonum's IDs to the new ones.
func (b *Builder) AddGonum(g gonum.Directed, describe func(gonum.Node) (Node, Op)) map[int64]NodeID {
	sorted := func(it gonum.Nodes) []gonum.Node {
		nodes := slices.Clone(gonum.NodesOf(it))
		slices.SortFunc(nodes, func(a, b gonum.Node) int { return cmp.Compare(a.ID(), b.ID()) })
		return nodes
	}
	nodes := sorted(g.Nodes())
	ids := make(map[int64]NodeID, len(nodes))
	for _, n := range nodes {
		ids[n.ID()] = b.AddOp(describe(n))
	}
	for _, n := range nodes {
		for _, from := range sorted(g.To(n.ID())) {
			b.AddEdge(ids[from.ID()], ids[n.ID()], Data)
		}
	}
	return ids
}

// Gonum returns a view of g for gonum's algorithms and encoders. Its node IDs
// are NodeIDs, and parallel edges appear as one.
func (g *Graph) Gonum() gonum.Directed {
	var reversed edgeList
	reversed.grow(g.NumEdges())
	for to := range NodeID(g.Len()) {
		for from, kind := range g.Inputs(to) {
			reversed.add(to, from, kind, 0)
		}
	}
	outputs, _ := reversed.index(g.Len()) // the edges were checked when g was built
	return view{g, outputs}
}

type view struct {
	g       *Graph
	outputs *edges
}

type viewNode struct {
	g  *Graph
	id NodeID
}

func (n viewNode) ID() int64 { return int64(n.id) }

// DOTID ends in the ID because names repeat between ranks and calls.
func (n viewNode) DOTID() string { return fmt.Sprintf("%s #%d", n.g.Name(n.id), n.id) }

func (v view) has(id int64) bool { return uint64(id) < uint64(v.g.Len()) }

func (v view) Node(id int64) gonum.Node {
	if !v.has(id) {
		return nil
	}
	return viewNode{v.g, NodeID(id)}
}

func (v view) Nodes() gonum.Nodes {
	if v.g.Len() == 0 {
		return gonum.Empty
	}
	return iterator.NewImplicitNodes(0, v.g.Len(), func(id int) gonum.Node { return v.Node(int64(id)) })
}

func (v view) From(id int64) gonum.Nodes { return v.iterate(v.adjacent(v.outputs, id)) }
func (v view) To(id int64) gonum.Nodes   { return v.iterate(v.adjacent(v.g.edges, id)) }

func (v view) adjacent(e *edges, id int64) []NodeID {
	if !v.has(id) {
		return nil
	}
	return e.from[e.start[id]:e.start[id+1]]
}

func (v view) iterate(ids []NodeID) gonum.Nodes {
	if len(ids) == 0 {
		return gonum.Empty
	}
	var nodes []gonum.Node
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		nodes = append(nodes, viewNode{v.g, id})
	}
	return iterator.NewOrderedNodes(nodes)
}

func (v view) HasEdgeFromTo(from, to int64) bool {
	// Outputs were listed in the order of their targets.
	_, ok := slices.BinarySearch(v.adjacent(v.outputs, from), NodeID(to))
	return ok && v.has(to)
}

func (v view) HasEdgeBetween(x, y int64) bool { return v.HasEdgeFromTo(x, y) || v.HasEdgeFromTo(y, x) }

func (v view) Edge(from, to int64) gonum.Edge {
	if !v.HasEdgeFromTo(from, to) {
		return nil
	}
	return simple.Edge{F: v.Node(from), T: v.Node(to)}
}
