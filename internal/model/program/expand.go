package program

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// An Outline is some of a program's nodes, with edges that order them as the
// whole graph does.
type Outline struct {
	Nodes  []NodeID          // rising
	Inputs *dag.Graph[int32] // by index in Nodes
}

// Whole returns the outline that keeps every node of the step.
func (p *Program) Whole() Outline {
	keep := make([]bool, p.Graph.Len())
	for id := range keep {
		keep[id] = p.Live.Has(NodeID(id))
	}
	return outline(keep, p.Next.Edges)
}

// Skeleton returns an outline with the ops of an acyclic program, their done
// nodes, the Enter of each scope, and only the compute nodes in which paths
// between those join.
func (p *Program) Skeleton() Outline {
	n := p.Graph.Len()
	keep := make([]bool, n)
	for _, op := range p.Ops {
		keep[op.Node] = true
		for done := range p.Graph.Dones(op.Node) {
			keep[done] = p.Live.Has(done)
		}
	}
	for scope := range p.scopes {
		if enter := p.Graph.Ports(graph.ScopeID(scope)).Enter; enter != graph.None {
			keep[enter] = p.Live.Has(enter)
		}
	}
	leads := slices.Clone(keep)
	for _, v := range slices.Backward(p.Order) {
		leads[v] = leads[v] || slices.ContainsFunc(p.Next.Out(v), func(w NodeID) bool { return leads[w] })
	}
	// A node that is dropped is stood for by the one kept node that it follows.
	stand := dag.Filled(n, graph.None)
	for _, v := range p.Order {
		if keep[v] {
			stand[v] = v
		}
		for _, w := range p.Next.Out(v) {
			if stand[v] >= 0 && leads[w] && !keep[w] {
				keep[w] = stand[w] >= 0 && stand[w] != stand[v] || p.BranchOf(v) != p.BranchOf(w)
				stand[w] = stand[v]
			}
		}
	}
	return outline(keep, func(add func(from, to NodeID)) {
		p.Next.Edges(func(from, to NodeID) {
			if stand[from] >= 0 {
				add(stand[from], to)
			}
		})
	})
}

func outline(keep []bool, edges func(add func(from, to NodeID))) Outline {
	var o Outline
	index := make([]int32, len(keep))
	for id, kept := range keep {
		if kept {
			index[id], o.Nodes = int32(len(o.Nodes)), append(o.Nodes, NodeID(id))
		}
	}
	o.Inputs = dag.Build(len(o.Nodes), func(add func(from, to int32)) {
		edges(func(from, to NodeID) {
			if keep[from] && keep[to] {
				add(index[to], index[from])
			}
		})
	})
	return o
}

// Size returns the number of nodes and edges.
func (o Outline) Size() int { return len(o.Nodes) + o.Inputs.NumEdges() }

// Source returns the node of which a node of an expansion is a copy.
func (o Outline) Source(id NodeID) NodeID { return o.Nodes[int(id)%len(o.Nodes)] }

// Expand gives each of these ranks its own copy of an outline of an SPMD
// program, one after the other. Other ranks are left out of the groups, and an
// op becomes a compute node on the ranks that take no part in it. Scopes keep
// their IDs and are shared, since all ranks choose alike.
func (p *Program) Expand(o Outline, ranks []int) (*Program, error) {
	g := p.Graph
	var b graph.Builder
	b.Grow(len(ranks)*len(o.Nodes), len(ranks)*len(p.Ops), len(ranks)*o.Inputs.NumEdges())
	for _, s := range g.Scopes()[1:] {
		b.AddScope(s)
	}
	parts, keys := p.addParts(&b, ranks), p.uniqueKeys()
	for _, rank := range ranks {
		base := NodeID(b.Len())
		// A batch's edges go to the first of its ops that this rank takes part in.
		hub := map[LaunchID]NodeID{}
		for _, id := range o.Nodes {
			n := g.Node(id)
			n.Rank = rank
			b.Add(n)
		}
		for i, id := range o.Nodes {
			if p.launchOf[id] < 0 {
				continue
			}
			op, copied := g.Op(id), base+NodeID(i)
			part, ok := parts[op.Group][rank]
			if !ok || !localize(&op, rank, parts[op.Group]) {
				continue
			}
			op.Group = part
			if len(ranks) < len(g.Ranks()) { // they count members that are left out
				op.Splits = nil
			}
			if !op.Kind.PointToPoint() {
				op.Key = keys[id]
			}
			b.SetOp(copied, op)
			if _, ok := hub[p.launchOf[id]]; !ok && op.Batch != 0 {
				hub[p.launchOf[id]] = copied
			}
			for done := range g.Dones(id) {
				if place, ok := slices.BinarySearch(o.Nodes, done); ok {
					b.SetDone(copied, base+NodeID(place))
				}
			}
		}
		copyOf := func(i int32) NodeID {
			if copied, ok := hub[p.launchOf[o.Nodes[i]]]; ok {
				return copied
			}
			return base + NodeID(i)
		}
		o.Inputs.Edges(func(to, from int32) { b.AddEdge(copyOf(from), copyOf(to), graph.Data) })
	}
	expanded, err := b.Build()
	if err != nil {
		return nil, err
	}
	q, err := New(expanded, p.Model, nil)
	if err != nil {
		return nil, err
	}
	q.source, q.outline = g, o
	return q, nil
}

// Source returns the node of the SPMD graph that a node of an expansion is a copy
// of. In any other program it is the node itself.
func (p *Program) Source(node NodeID) NodeID {
	if p.source == nil {
		return node
	}
	return p.outline.Source(node)
}

// Enter returns the Enter of a scope around a node, or None. The shared scopes of
// an expansion have no ports, so there it is the copy on the node's rank.
func (p *Program) Enter(scope graph.ScopeID, node NodeID) NodeID {
	if p.source == nil {
		return p.Graph.Ports(scope).Enter
	}
	i, ok := slices.BinarySearch(p.outline.Nodes, p.source.Ports(scope).Enter)
	if !ok {
		return None
	}
	return node - node%NodeID(len(p.outline.Nodes)) + NodeID(i)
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

// localize fits an op to one rank, and reports whether the rank takes part.
func localize(op *graph.Op, rank int, part map[int]graph.GroupID) bool {
	near := func(other int) bool {
		id, ok := part[other]
		return ok && id == part[rank]
	}
	if op.Kind.Rooted() && !near(op.Root) {
		op.Root = graph.NoRank
	}
	pairs := op.Pairs
	op.Pairs = nil
	switch {
	case op.Kind == graph.Permute:
		far := func(pair [2]int) bool { return !near(pair[0]) || !near(pair[1]) }
		op.Pairs = slices.DeleteFunc(slices.Clone(pairs), far)
	case pairs != nil:
		side := int(op.Kind - graph.Send)
		i := slices.IndexFunc(pairs, func(pair [2]int) bool { return pair[side] == rank })
		if i < 0 {
			return false
		}
		op.Peer = pairs[i][1-side]
	}
	return true
}
