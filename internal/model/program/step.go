package program

import (
	"iter"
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

// A Need is a Step as lists of nodes, which take no room for those that it does not run.
type Need struct {
	// Index is the step's among the graph's. It is None for the nameless step of a graph
	// that has none, which runs it whole and lists nothing.
	Index          int
	Name           string
	Live, Prunable []NodeID // in no order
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
	return Part{Graph: g}.StepFor(NewNeeds(g).closure(targets)).Live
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

// Needs knows what running a node entails, beyond its inputs.
type Needs struct {
	g        *graph.Graph
	batches  map[batchID][]NodeID
	nodes    *dag.Lists[graph.ScopeID, NodeID]
	children *dag.Lists[graph.ScopeID, graph.ScopeID]
	// A closure leaves these false again, so that the next costs only its own size.
	live, entered, filled []bool
}

// NewNeeds prepares to find what a graph's steps run.
func NewNeeds(g *graph.Graph) *Needs {
	n, scopes := &Needs{g: g, batches: map[batchID][]NodeID{}}, g.Scopes()
	if len(g.Steps()) == 0 {
		return n
	}
	n.live, n.entered, n.filled = make([]bool, g.Len()), make([]bool, len(scopes)), make([]bool, len(scopes))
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

// All yields what each step needs, or one nameless step that runs the graph whole.
func (n *Needs) All() iter.Seq[Need] {
	return func(yield func(Need) bool) {
		if len(n.g.Steps()) == 0 {
			yield(Need{Index: None})
		}
		for i := range n.g.Steps() {
			if !yield(n.Of(i)) {
				return
			}
		}
	}
}

// Of returns what one step needs.
func (n *Needs) Of(step int) Need {
	need := n.closure(n.g.Steps()[step].Targets)
	need.Index, need.Name = step, n.g.Steps()[step].Name
	return need
}

func (n *Needs) closure(targets []NodeID) (need Need) {
	g, scopes := n.g, n.g.Scopes()
	// The nodes of whole scopes wait until all that the targets depend on is live.
	todo, later, needed := slices.Clone(targets), []NodeID(nil), true
	var touched []graph.ScopeID
	fill := func(s graph.ScopeID) {
		for inner := []graph.ScopeID{s}; len(inner) > 0; inner = inner[1:] {
			if s := inner[0]; !n.filled[s] {
				n.filled[s], touched = true, append(touched, s)
				inner, later = append(inner, n.children.Out(s)...), append(later, n.nodes.Out(s)...)
			}
		}
	}
	for len(todo)+len(later) > 0 {
		if len(todo) == 0 {
			todo, later, needed = later, todo, false
		}
		id := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if n.live[id] {
			continue
		}
		n.live[id], need.Live = true, append(need.Live, id)
		if !needed && (g.Communicates(id) || g.Effect(id)) {
			need.Prunable = append(need.Prunable, id)
		}
		for from := range g.Inputs(id) {
			if !n.live[from] {
				todo = append(todo, from)
			}
		}
		todo = n.mates(id, todo)
		for s := g.ScopeOf(id); s != 0 && !n.entered[s]; s = scopes[s].Parent {
			n.entered[s], touched = true, append(touched, s)
			if scopes[s].Whole {
				fill(s)
			}
		}
	}
	for _, id := range need.Live {
		n.live[id] = false
	}
	for _, s := range touched {
		n.entered[s], n.filled[s] = false, false
	}
	return need
}

// mates adds to a list the ops that are launched with a node. The first op of a batch
// brings in all the others, and each of them only the first.
func (n *Needs) mates(id NodeID, list []NodeID) []NodeID {
	if len(n.batches) == 0 || !n.g.Communicates(id) {
		return list
	}
	batch := n.batches[batchOf(n.g, id, n.g.Op(id))]
	if batch != nil && batch[0] != id {
		batch = batch[:1]
	}
	return append(list, batch...)
}
