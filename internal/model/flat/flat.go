// Package flat holds a graph as plain data, which can be edited, joined with
// other ranks' graphs, and sent to another process.
package flat

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Graph is all that a [graph.Graph] was built from.
type Graph struct {
	Traits  graph.Traits
	Nodes   []Node
	Groups  []graph.Group
	Scopes  []Scope // without the top level, so scope s is at s-1
	Steps   []graph.Step
	Outputs []graph.Step
	Notes   []graph.Note
}

// A Node is a node with its op and the edges into it.
type Node struct {
	graph.Node
	Op           *graph.Op
	Done, Origin graph.NodeID
	MoreDones    []graph.NodeID // if several nodes wait for the op
	Inputs       []Input
	// These say which slices are empty rather than nil, which gob forgets.
	Scalar, ScalarOp, Paired bool
}

func (n *Node) awaitedBy(id graph.NodeID) bool {
	return n.Done == id || slices.Contains(n.MoreDones, id)
}

// An Input is an edge into a node.
type Input struct {
	From graph.NodeID
	Kind graph.EdgeKind
}

// A Scope is a scope with its ports.
type Scope struct {
	graph.Scope
	Ports graph.Ports
}

// From takes a graph apart. The result shares g's groups, steps, notes and
// shapes: replace them, and do not write to them.
func From(g *graph.Graph) *Graph {
	f := &Graph{
		Traits: g.Traits(), Nodes: make([]Node, g.Len()), Groups: g.Groups(),
		Steps: g.Steps(), Outputs: g.Outputs(), Notes: g.Notes(),
	}
	for id := range graph.NodeID(g.Len()) {
		n := Node{Node: g.Node(id), Done: graph.None, Origin: g.Origin(id)}
		for done := range g.Dones(id) {
			if n.Done == graph.None {
				n.Done = done
			} else {
				n.MoreDones = append(n.MoreDones, done)
			}
		}
		if g.Communicates(id) {
			n.Op = new(g.Op(id))
			n.ScalarOp, n.Paired = n.Op.Shape != nil && len(n.Op.Shape) == 0, n.Op.Pairs != nil
		}
		n.Scalar = n.Shape != nil && len(n.Shape) == 0
		for from, kind := range g.Inputs(id) {
			n.Inputs = append(n.Inputs, Input{from, kind})
		}
		f.Nodes[id] = n
	}
	for i, s := range g.Scopes()[1:] {
		f.Scopes = append(f.Scopes, Scope{s, g.Ports(graph.ScopeID(i + 1))})
	}
	return f
}

// Build checks the data, wherever it came from, and makes a graph of it.
func (f *Graph) Build() (*graph.Graph, error) {
	var b graph.Builder
	b.SetTraits(f.Traits)
	b.Grow(len(f.Nodes), 0, len(f.Nodes))
	for _, g := range f.Groups {
		b.AddGroup(g)
	}
	for _, s := range f.Scopes {
		b.SetPorts(b.AddScope(s.Scope), s.Ports)
	}
	for _, n := range f.Nodes {
		if n.Scalar {
			n.Shape = tensor.Shape{}
		}
		id := b.Add(n.Node)
		if n.Op != nil {
			op := *n.Op
			if n.ScalarOp {
				op.Shape = tensor.Shape{}
			}
			if n.Paired && op.Pairs == nil {
				op.Pairs = [][2]int{}
			}
			b.SetOp(id, op)
		}
		if n.Origin != id {
			b.SetOrigin(id, n.Origin)
		}
	}
	for i, n := range f.Nodes {
		id, linked := graph.NodeID(i), map[graph.NodeID]bool(nil)
		for _, in := range n.Inputs {
			// SetDone adds the edge from a start to its done node.
			if uint(in.From) < uint(len(f.Nodes)) && f.Nodes[in.From].awaitedBy(id) && !linked[in.From] {
				if linked == nil {
					linked = map[graph.NodeID]bool{}
				}
				linked[in.From] = true
				b.SetDone(in.From, id)
			} else {
				b.AddEdge(in.From, id, in.Kind)
			}
		}
	}
	for _, s := range f.Steps {
		b.AddStep(s.Name, s.Targets...)
	}
	for _, o := range f.Outputs {
		b.AddOutput(o.Name, o.Targets...)
	}
	for _, n := range f.Notes {
		b.Annotate(n)
	}
	return b.Build()
}
