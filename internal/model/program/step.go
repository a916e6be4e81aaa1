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
func (m Mask) Has(id graph.NodeID) bool { return m == nil || m[id] }

// A Step is a step of a graph, with the nodes that it runs.
type Step struct {
	Name string
	Live Mask
	// Spare marks the ops and the nodes with an effect that are live only because
	// their scope is whole. It is nil if there are none.
	Spare []bool
}

// Keeps reports whether the step runs a node that the runtime cannot prune.
func (s Step) Keeps(id graph.NodeID) bool { return s.Live.Has(id) && (s.Spare == nil || !s.Spare[id]) }

// Steps returns the graph's steps, or one nameless step that runs it whole.
func Steps(g *graph.Graph) []Step {
	if len(g.Steps()) == 0 {
		return []Step{{}}
	}
	needs := newNeeds(g)
	var steps []Step
	for _, s := range g.Steps() {
		live, spare := needs.closure(s.Targets)
		steps = append(steps, Step{s.Name, live, spare})
	}
	return steps
}

// Fetched returns the nodes that any step runs.
func Fetched(g *graph.Graph) Mask {
	if len(g.Steps()) == 0 {
		return nil
	}
	var targets []graph.NodeID
	for _, s := range g.Steps() {
		targets = append(targets, s.Targets...)
	}
	live, _ := newNeeds(g).closure(targets)
	return live
}

// Unfetched words the assumption that the ops which no step needs never run. The
// list is empty if there are none.
func Unfetched(g *graph.Graph) []string {
	live := Fetched(g)
	var names []string
	for id := range graph.NodeID(len(live)) {
		if !live[id] && g.Communicates(id) && !g.Implicit(id) {
			names = append(names, text.Name(g.Name(id)))
		}
	}
	if names == nil {
		return nil
	}
	slices.SortFunc(names, text.Compare)
	return []string{"the ops that no step needs never run, so these were neither checked nor ordered: " + text.List(slices.Compact(names), 4)}
}

// needs knows what running a node entails, beyond its inputs.
type needs struct {
	g               *graph.Graph
	batches         map[batchID][]graph.NodeID
	nodes, children *dag.Graph // by scope
}

func newNeeds(g *graph.Graph) *needs {
	n, scopes := &needs{g: g, batches: map[batchID][]graph.NodeID{}}, g.Scopes()
	for id := range graph.NodeID(g.Len()) {
		if g.Communicates(id) {
			if op := g.Op(id); op.Batch != 0 {
				n.batches[batchOf(g, id, op)] = append(n.batches[batchOf(g, id, op)], id)
			}
		}
	}
	if len(scopes) > 1 {
		n.nodes = dag.Buckets(len(scopes), g.Len(), func(id int32) int32 { return int32(g.ScopeOf(graph.NodeID(id))) })
		n.children = dag.Buckets(len(scopes), len(scopes), func(s int32) int32 { return min(int32(scopes[s].Parent), s-1) })
	}
	return n
}

func (n *needs) closure(targets []graph.NodeID) (live Mask, spare []bool) {
	g, scopes := n.g, n.g.Scopes()
	live, entered, filled := make(Mask, g.Len()), make([]bool, len(scopes)), make([]bool, len(scopes))
	// The nodes of whole scopes wait until all that the targets depend on is live.
	todo, later, needed := slices.Clone(targets), []graph.NodeID(nil), true
	fill := func(s int32) {
		for inner := []int32{s}; len(inner) > 0; inner = inner[1:] {
			if s := inner[0]; !filled[s] {
				filled[s], inner = true, append(inner, n.children.Out(s)...)
				for _, id := range n.nodes.Out(s) {
					later = append(later, graph.NodeID(id))
				}
			}
		}
	}
	for len(todo)+len(later) > 0 {
		if len(todo) == 0 {
			todo, later, needed = later, todo, false
		}
		id := todo[len(todo)-1]
		if todo = todo[:len(todo)-1]; live[id] {
			continue
		}
		live[id] = true
		if !needed && (g.Communicates(id) || g.Node(id).Effect) {
			if spare == nil {
				spare = make([]bool, g.Len())
			}
			spare[id] = true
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
			if entered[s] = true; scopes[s].Whole {
				fill(int32(s))
			}
		}
	}
	return live, spare
}
