package program

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// An expansion says how a program was copied from an SPMD graph. It is zero for any other.
type expansion struct {
	source   *graph.Graph
	outlines []*Outline // one for each rank copied
	first    []NodeID   // where the copy of each starts
}

// Expand gives each of some rising ranks its own copy of an outline of an SPMD
// program, one after the other. Other ranks are left out of the groups, and an
// op becomes a compute node on the ranks that take no part in it. Scopes keep
// their IDs and are shared, since all ranks choose alike.
func (p *Program) Expand(outlines []*Outline, ranks []int) (*Program, error) {
	c := copier{Program: p, keys: p.uniqueKeys(), pairs: p.pairsOf(ranks), some: len(ranks) < len(p.Graph.Ranks())}
	x := expansion{source: p.Graph, outlines: outlines}
	var nodes, ops, edges int
	for _, o := range outlines {
		nodes, ops, edges = nodes+len(o.Nodes), ops+min(len(o.Nodes), len(p.Ops)), edges+o.next.NumEdges()
	}
	c.b.Grow(nodes, ops, edges)
	for _, s := range p.Graph.Scopes()[1:] {
		c.b.AddScope(s)
	}
	c.parts = p.addParts(&c.b, ranks)
	for i, rank := range ranks {
		x.first = append(x.first, NodeID(c.b.Len()))
		c.copy(outlines[i], rank)
	}
	expanded, err := c.b.Build()
	if err != nil {
		return nil, err
	}
	q, err := lower(expanded, p.Model, nil)
	if err != nil {
		return nil, err
	}
	q.expansion = x
	q.match()
	return q, nil
}

// A copier builds the graph of an expansion.
type copier struct {
	*Program
	b     graph.Builder
	parts []map[int]graph.GroupID // by group and rank
	keys  map[NodeID]string
	pairs map[opOnRank][][2]int
	some  bool // ranks are left out
}

type opOnRank struct {
	op   NodeID
	rank int
}

func (c *copier) copy(o *Outline, rank int) {
	g, base := c.Graph, NodeID(c.b.Len())
	for _, id := range o.Nodes {
		n := g.Node(id)
		n.Rank = rank
		c.b.Add(n)
	}
	// A batch's edges go to the first of its ops that this rank takes part in.
	hub := map[LaunchID]NodeID{}
	for i, id := range o.Nodes {
		op, ok := c.localize(id, rank)
		if !ok {
			continue
		}
		copied := base + NodeID(i)
		c.b.SetOp(copied, op)
		if _, ok := hub[c.launchOf[id]]; !ok && op.Batch != 0 {
			hub[c.launchOf[id]] = copied
		}
		for done := range g.Dones(id) {
			if place, ok := o.find(done); ok {
				c.b.SetDone(copied, base+NodeID(place))
			}
		}
	}
	copyOf := func(v dag.Vertex) NodeID {
		if copied, ok := hub[c.launchOf[o.Nodes[v]]]; ok {
			return copied
		}
		return base + NodeID(v)
	}
	o.next.Edges(func(from, to dag.Vertex) { c.b.AddEdge(copyOf(from), copyOf(to), graph.Data) })
}

// localize fits a node's op to one rank, and reports whether the rank takes part in one.
func (c *copier) localize(id NodeID, rank int) (graph.Op, bool) {
	if c.launchOf[id] == None {
		return graph.Op{}, false
	}
	op := c.Graph.Op(id)
	parts := c.parts[op.Group]
	own, ok := parts[rank]
	if !ok {
		return op, false
	}
	far := func(other int) bool {
		part, ok := parts[other]
		return !ok || part != own
	}
	op.Group = own
	if c.some { // they count members that are left out
		op.Splits = nil
	}
	if op.Kind.Rooted() && far(op.Root) {
		op.Root = graph.NoRank
	}
	if !op.Kind.PointToPoint() {
		op.Key = c.keys[id]
	}
	switch pairs := c.pairs[opOnRank{id, rank}]; {
	case op.Pairs == nil:
	case op.Kind == graph.Permute: // each copy has only its rank's pairs, or n ranks would hold n²
		op.Pairs = slices.DeleteFunc(pairs, func(pair [2]int) bool { return far(pair[0]) || far(pair[1]) })
	case pairs == nil:
		return op, false
	default:
		op.Pairs, op.Peer = nil, pairs[0][graph.Recv-op.Kind]
	}
	return op, true
}

// pairsOf lists the pairs in which each of some rising ranks does its part of each op.
func (p *Program) pairsOf(ranks []int) map[opOnRank][][2]int {
	pairs := map[opOnRank][][2]int{}
	for _, o := range p.Ops {
		op := p.Graph.Op(o.Node)
		for _, pair := range op.Pairs {
			add := func(rank int) {
				if _, chosen := slices.BinarySearch(ranks, rank); chosen {
					pairs[opOnRank{o.Node, rank}] = append(pairs[opOnRank{o.Node, rank}], pair)
				}
			}
			if op.Kind != graph.Recv {
				add(pair[0])
			}
			if op.Kind == graph.Recv || op.Kind == graph.Permute && pair[0] != pair[1] {
				add(pair[1])
			}
		}
	}
	return pairs
}

// placeOf returns which of the ranks copied has a node.
func (x *expansion) placeOf(node NodeID) int {
	next, _ := slices.BinarySearch(x.first, node+1)
	return next - 1
}

// Source returns the node of the SPMD graph that a node of an expansion is a copy
// of. In any other program it is the node itself.
func (x *expansion) Source(node NodeID) NodeID {
	if x.source == nil {
		return node
	}
	place := x.placeOf(node)
	return x.outlines[place].Nodes[node-x.first[place]]
}

// CopyOn is the inverse of Source, for the rank at a place among those copied.
func (x *expansion) CopyOn(place int, node NodeID) (NodeID, bool) {
	if x.source == nil {
		return node, true
	}
	i, ok := x.outlines[place].find(node)
	return x.first[place] + NodeID(i), ok
}

// Enter returns the Enter of a scope around a node, or None. The shared scopes of
// an expansion have no ports, so there it is the copy on the node's rank.
func (p *Program) Enter(scope graph.ScopeID, node NodeID) NodeID {
	if p.source == nil {
		return p.Graph.Ports(scope).Enter
	}
	if enter, ok := p.CopyOn(p.placeOf(node), p.source.Ports(scope).Enter); ok {
		return enter
	}
	return None
}

// addParts adds a group for each communicator that any of the ranks is in, and
// returns them by group and rank.
func (p *Program) addParts(b *graph.Builder, ranks []int) []map[int]graph.GroupID {
	chosen := map[int]bool{}
	for _, rank := range ranks {
		chosen[rank] = true
	}
	parts := make([]map[int]graph.GroupID, len(p.Graph.Groups()))
	for _, c := range p.Channels {
		group := p.Graph.Groups()[c.Group]
		parts[c.Group] = map[int]graph.GroupID{}
		for i, all := range group.Communicators() {
			part := graph.Group{Name: group.Name, ReusesKeys: group.ReusesKeys}
			for _, rank := range all {
				if chosen[rank] {
					part.Ranks = append(part.Ranks, rank)
				}
			}
			if len(group.Parts) > 1 {
				part.Name = fmt.Sprintf("%s[%d]", group.Name, i)
			}
			if len(part.Ranks) > 0 {
				id := b.AddGroup(part)
				for _, rank := range part.Ranks {
					parts[c.Group][rank] = id
				}
			}
		}
	}
	return parts
}

// uniqueKeys gives each op a key that no other in its group has.
func (p *Program) uniqueKeys() map[NodeID]string {
	keys, used := make(map[NodeID]string, len(p.Ops)), make(map[Instance]bool, len(p.Ops))
	for _, op := range p.Ops {
		instance := p.Instances[op.Instance]
		for used[instance] {
			instance.Key = fmt.Sprintf("%s#%d", instance.Key, op.Node)
		}
		keys[op.Node], used[instance] = instance.Key, true
	}
	return keys
}
