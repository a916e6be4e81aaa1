package finding

import (
	"fmt"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Node holds all that a message may say of a node, so that evidence outlives
// its graph. A reader, which has no graph yet, fills in what it knows.
type Node struct {
	ID   graph.NodeID `evidence:"-"`
	Rank int
	Name string
	// Key is set only if it says more than the name.
	Key string
	// Scope is the nearest function, branch or loop around it that has a name.
	Scope string
	// NextIteration marks the copy of a node that stands for a loop's later iterations.
	NextIteration bool
	Place         graph.Pos
	Source        string // the line of the user's program
	// Call is shared with the graph. It is nil if the op has none.
	Call *graph.CallInfo
}

// NodeOf describes a node of a graph.
func NodeOf(g *graph.Graph, id graph.NodeID) Node {
	from := g.Node(id)
	n := Node{ID: id, Rank: from.Rank, Name: from.Name, Place: from.Pos, Source: from.Source}
	op := g.Op(id)
	n.Call = op.Call
	if op.Key != n.Name && !g.Traits().Prefix && !strings.HasSuffix(n.Name, "#"+op.Key) {
		n.Key = op.Key
	}
	for s := from.Scope; s != 0; s = g.Scopes()[s].Parent {
		scope := g.Scopes()[s]
		if n.Scope == "" {
			n.Scope = scope.Name
		}
		n.NextIteration = n.NextIteration || scope.Repeat
	}
	return n
}

// NodesOf describes several nodes.
func NodesOf(g *graph.Graph, ids ...graph.NodeID) []Node {
	nodes := make([]Node, len(ids))
	for i, id := range ids {
		nodes[i] = NodeOf(g, id)
	}
	return nodes
}

// Values are what the members of a collective must agree on. A field that does not
// apply to the kind, or is not known, is empty.
type Values struct {
	Kind       graph.Kind
	Reduce     tensor.Reduction
	DType      tensor.DType `evidence:"dtype"`
	Shape      tensor.Shape
	Peer, Root *int
	OtherRoot  bool // it knows only that it is not the root
	Pairs      [][2]int
	Attrs      string
	// SendCounts and RecvCounts are its splits.
	SendCounts, RecvCounts []int64
}

// ValuesOf returns the values of an op.
func ValuesOf(op graph.Op) Values {
	v := Values{Kind: op.Kind, Reduce: op.Reduce, DType: op.DType, Shape: op.Shape, Attrs: op.Attrs}
	if op.Splits != nil {
		v.SendCounts, v.RecvCounts = op.Splits.Send, op.Splits.Recv
	}
	switch {
	case op.Kind.PointToPoint():
		v.Peer = &op.Peer
	case op.Kind.Rooted() && op.Root >= 0:
		v.Root = &op.Root
	case op.Kind.Rooted():
		v.OtherRoot = op.Root == graph.OtherRank
	default:
		v.Pairs = op.Pairs
	}
	return v
}

// A Fingerprint is equal for equal Values, and can be a map's key.
type Fingerprint struct {
	kind       graph.Kind
	reduce     tensor.Reduction
	dtype      tensor.DType
	peer, root int
	attrs      string
	lists      string
}

// Fingerprint returns the values in a form that compares with ==.
func (v Values) Fingerprint() Fingerprint {
	f := Fingerprint{v.Kind, v.Reduce, v.DType, graph.NoRank, graph.NoRank, v.Attrs, v.Shape.String()}
	switch {
	case v.Peer != nil:
		f.peer = *v.Peer
	case v.Root != nil:
		f.root = *v.Root
	case v.OtherRoot:
		f.root = graph.OtherRank
	case v.Pairs != nil:
		f.lists += fmt.Sprint(v.Pairs)
	}
	if v.SendCounts != nil || v.RecvCounts != nil {
		f.lists += fmt.Sprint(v.SendCounts, v.RecvCounts)
	}
	return f
}

// A Side is the ranks that pass the same values to a collective, and the op of one of them.
type Side struct {
	Ranks  []int
	Op     Node
	Group  string
	Values Values
}
