package program

import (
	"iter"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// Every pass takes time in proportion to its graph, however few nodes the step runs. So
// where there are many steps, a small one gets a graph of its own, and the work follows
// the sum of the steps' sizes.
const (
	manySteps = 8
	smallPart = 4 // a part is cut only if the graph is this many times larger
)

// A Part is one step, in a graph that holds all that could bear on it.
type Part struct {
	Step
	Graph *graph.Graph
	// These give the IDs in the whole graph. They are nil if Graph is that.
	nodes  []NodeID
	scopes []graph.ScopeID
	groups []graph.GroupID
}

// IsCut reports whether the part's graph is less than the whole.
func (p Part) IsCut() bool { return p.nodes != nil }

// Node returns the ID that one of the part's nodes has in the whole graph.
func (p Part) Node(id NodeID) NodeID {
	if !p.IsCut() {
		return id
	}
	return p.nodes[id]
}

// Scope is Node for a scope.
func (p Part) Scope(id graph.ScopeID) graph.ScopeID {
	if !p.IsCut() {
		return id
	}
	return p.scopes[id]
}

// Group is Node for a group.
func (p Part) Group(id graph.GroupID) graph.GroupID {
	if !p.IsCut() {
		return id
	}
	return p.groups[id]
}

// Find is the inverse of Node. It returns None for a node outside the part.
func (p Part) Find(id NodeID) NodeID {
	if !p.IsCut() {
		return id
	}
	if i, ok := slices.BinarySearch(p.nodes, id); ok {
		return NodeID(i)
	}
	return None
}

// Edge is Node for both ends of an edge.
func (p Part) Edge(e graph.Edge) graph.Edge {
	return graph.Edge{From: p.Node(e.From), To: p.Node(e.To)}
}

// Within returns the edges of a patch, and their copies, that join two of the part's nodes.
// It returns a function, so that the patch is indexed once for all parts.
func Within(g *graph.Graph, patch graph.Patch) func(Part) graph.Patch {
	var sources *dag.Lists[NodeID, NodeID]
	return func(p Part) (within graph.Patch) {
		if !p.IsCut() {
			return patch
		}
		if sources == nil {
			sources = dag.Group(g.Len(), func(add func(to, from NodeID)) {
				for _, e := range patch {
					for e := range g.Copies(e) {
						add(e.To, e.From)
					}
				}
			})
		}
		for to, node := range p.nodes {
			for _, source := range sources.Out(node) {
				if from := p.Find(source); from != None {
					within = append(within, graph.Edge{From: from, To: NodeID(to)})
				}
			}
		}
		return within
	}
}

// StepFor returns what a step needs, as far as that lies in the part.
func (p Part) StepFor(n Need) Step {
	mask := func(nodes []NodeID) []bool {
		m := make([]bool, p.Graph.Len())
		for _, id := range nodes {
			m[p.Find(id)] = true
		}
		return m
	}
	step := Step{Name: n.Name}
	if n.Index != None {
		step.Live = mask(n.Live)
	}
	if n.Prunable != nil {
		step.Prunable = mask(n.Prunable)
	}
	return step
}

// Parts yields each of a graph's steps, or one nameless step that runs it whole.
func Parts(g *graph.Graph) iter.Seq[Part] {
	return func(yield func(Part) bool) {
		c := NewCutter(g)
		for need := range c.All() {
			if !yield(c.Part(need)) {
				return
			}
		}
	}
}
