package program

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A Mask is a set of nodes. The nil Mask holds them all.
type Mask []bool

// Has reports whether the set holds a node.
func (m Mask) Has(id NodeID) bool { return m == nil || m[id] }

// A Step is a step of a graph, with the nodes that it runs.
type Step struct {
	Name string
	Live Mask
	// Prunable marks the ops and the nodes with an effect that are live only because
	// their scope is whole: a runtime that inlines the scope may drop them. It is nil
	// if there are none.
	Prunable []bool
}

// Keeps reports whether the step runs a node that the runtime cannot prune.
func (s Step) Keeps(id NodeID) bool {
	return s.Live.Has(id) && (s.Prunable == nil || !s.Prunable[id])
}

// Steps returns the graph's steps, or one nameless step that runs it whole.
func Steps(g *graph.Graph) []Step {
	if len(g.Steps()) == 0 {
		return []Step{{}}
	}
	needs := newNeeds(g)
	var steps []Step
	for _, s := range g.Steps() {
		live, prunable := needs.closure(s.Targets)
		steps = append(steps, Step{s.Name, live, prunable})
	}
	return steps
}

// Fetched returns the nodes that any step runs.
func Fetched(g *graph.Graph) Mask {
	if len(g.Steps()) == 0 {
		return nil
	}
	var targets []NodeID
	for _, s := range g.Steps() {
		targets = append(targets, s.Targets...)
	}
	live, _ := newNeeds(g).closure(targets)
	return live
}

// Unfetched returns the names of the ops that no step needs, sorted.
func Unfetched(g *graph.Graph) (names []string) {
	live := Fetched(g)
	for id := range NodeID(len(live)) {
		if !live[id] && g.Communicates(id) && !g.Implicit(id) {
			names = append(names, g.Name(id))
		}
	}
	slices.SortFunc(names, text.Compare)
	return slices.Compact(names)
}

// needs knows what running a node entails, beyond its inputs.
type needs struct {
	g        *graph.Graph
	batches  map[batchID][]NodeID
	nodes    *dag.Lists[graph.ScopeID, NodeID]
	children *dag.Lists[graph.ScopeID, graph.ScopeID]
}

func newNeeds(g *graph.Graph) *needs {
	n, scopes := &needs{g: g, batches: map[batchID][]NodeID{}}, g.Scopes()
	for id := range NodeID(g.Len()) {
		if g.Communicates(id) {
			if op := g.Op(id); op.Batch != 0 {
				n.batches[batchOf(g, id, op)] = append(n.batches[batchOf(g, id, op)], id)
			}
		}
	}
	if len(scopes) > 1 {
		n.nodes = dag.Buckets(len(scopes), g.Len(), g.ScopeOf)
		n.children = dag.Buckets(len(scopes), len(scopes), func(s graph.ScopeID) graph.ScopeID {
			return min(scopes[s].Parent, s-1) // the top level is nobody's child
		})
	}
	return n
}

func (n *needs) closure(targets []NodeID) (live Mask, prunable []bool) {
	g, scopes := n.g, n.g.Scopes()
	live, entered, filled := make(Mask, g.Len()), make([]bool, len(scopes)), make([]bool, len(scopes))
	// The nodes of whole scopes wait until all that the targets depend on is live.
	todo, later, needed := slices.Clone(targets), []NodeID(nil), true
	fill := func(s graph.ScopeID) {
		for inner := []graph.ScopeID{s}; len(inner) > 0; inner = inner[1:] {
			if s := inner[0]; !filled[s] {
				filled[s], inner, later = true, append(inner, n.children.Out(s)...), append(later, n.nodes.Out(s)...)
			}
		}
	}
	for len(todo)+len(later) > 0 {
		if len(todo) == 0 {
			todo, later, needed = later, todo, false
		}
		id := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if live[id] {
			continue
		}
		live[id] = true
		if !needed && (g.Communicates(id) || g.Effect(id)) {
			if prunable == nil {
				prunable = make([]bool, g.Len())
			}
			prunable[id] = true
		}
		for from := range g.Inputs(id) {
			if !live[from] {
				todo = append(todo, from)
			}
		}
		if len(n.batches) > 0 && g.Communicates(id) {
			// The first op brings in all the others, and each of them only the first.
			if batch := n.batches[batchOf(g, id, g.Op(id))]; batch != nil && batch[0] == id {
				todo = append(todo, batch...)
			} else if batch != nil {
				todo = append(todo, batch[0])
			}
		}
		for s := g.ScopeOf(id); s != 0 && !entered[s]; s = scopes[s].Parent {
			entered[s] = true
			if scopes[s].Whole {
				fill(s)
			}
		}
	}
	return live, prunable
}
