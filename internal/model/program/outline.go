package program

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// An Outline is some of a program's nodes, with edges that order them as the
// whole graph does.
type Outline struct {
	Nodes []NodeID // rising
	// next and order go by index in Nodes.
	next  *dag.Graph[dag.Vertex]
	order []dag.Vertex
}

// Size returns the number of nodes and edges.
func (o *Outline) Size() int { return len(o.Nodes) + o.next.NumEdges() }

func (o *Outline) find(node NodeID) (int, bool) { return slices.BinarySearch(o.Nodes, node) }

// Whole returns the outline that keeps every node of the step.
func (p *Program) Whole() *Outline {
	all := &Outline{dag.NewSets[NodeID](p.Next.Len()), p.Next.Same(), dag.Retype[dag.Vertex](p.Order)}
	if p.Live == nil {
		return all
	}
	return all.only(p.Live, all.next.Edges)
}

// only returns the outline of some of o's nodes, with those of the edges that join them.
func (o *Outline) only(keep []bool, edges func(add func(from, to dag.Vertex))) *Outline {
	kept, index := new(Outline), make([]dag.Vertex, len(keep))
	for v, node := range o.Nodes {
		if keep[v] {
			index[v], kept.Nodes = dag.Vertex(len(kept.Nodes)), append(kept.Nodes, node)
		}
	}
	for _, v := range o.order {
		if keep[v] {
			kept.order = append(kept.order, index[v])
		}
	}
	kept.next = dag.Build(len(kept.Nodes), func(add func(from, to dag.Vertex)) {
		edges(func(from, to dag.Vertex) {
			if keep[from] && keep[to] {
				add(index[from], index[to])
			}
		})
	})
	return kept
}

// skeleton cuts an outline down to some ops, their done nodes, the Enter of each scope
// around them, and only the other nodes in which paths between those join.
func (p *Program) skeleton(o *Outline, wanted func(op NodeID) bool) *Outline {
	keep := p.anchors(o, wanted)
	leads := slices.Clone(keep)
	for _, v := range slices.Backward(o.order) {
		leads[v] = leads[v] || slices.ContainsFunc(o.next.Out(v), func(w dag.Vertex) bool { return leads[w] })
	}
	// A node that is dropped is stood for by the one kept node that it follows.
	stand := dag.Filled[dag.Vertex](len(keep), None)
	for _, v := range o.order {
		if keep[v] {
			stand[v] = v
		}
		for _, w := range o.next.Out(v) {
			if stand[v] >= 0 && leads[w] && !keep[w] {
				keep[w] = stand[w] >= 0 && stand[w] != stand[v] || p.BranchOf(o.Nodes[v]) != p.BranchOf(o.Nodes[w])
				stand[w] = stand[v]
			}
		}
	}
	if !slices.Contains(keep, false) {
		return o
	}
	stoodFor := dag.Buckets(len(keep), len(keep), func(v dag.Vertex) dag.Vertex { return stand[v] })
	return o.only(keep, func(add func(from, to dag.Vertex)) {
		latest := dag.Filled[dag.Vertex](len(keep), None) // so that many paths make one edge
		stoodFor.Edges(func(from, v dag.Vertex) {
			for _, to := range o.next.Out(v) {
				if latest[to] != from {
					latest[to] = from
					add(from, to)
				}
			}
		})
	})
}

// anchors marks the nodes of an outline that must stay if some of its ops do.
func (p *Program) anchors(o *Outline, wanted func(op NodeID) bool) []bool {
	marked := make([]bool, len(o.Nodes))
	mark := func(node NodeID) {
		if v, ok := o.find(node); ok {
			marked[v] = true
		}
	}
	for v, node := range o.Nodes {
		if p.launchOf[node] == None || !wanted(node) {
			continue
		}
		marked[v] = true
		if holder := p.Holder(node); holder != node {
			mark(holder)
		}
		for done := range p.Graph.Dones(node) {
			mark(done)
		}
		for scope := p.Graph.ScopeOf(node); scope != 0; scope = p.Parent(scope) {
			mark(p.Graph.Ports(scope).Enter)
		}
	}
	return marked
}

// Skeletons returns, for each of some rising ranks of an acyclic SPMD program, an outline of
// the ops that it takes part in. It returns nil if their sizes would add up to more than most.
//
// It halves the ranks, and cuts the outline down for each half. So a ring of n pair groups
// takes n log n steps, where cutting the whole down for each rank would take n².
func (p *Program) Skeletons(ranks []int, most int) []*Outline {
	parties, copies := p.parties(ranks)
	if copies > most {
		return nil
	}
	outlines := make([]*Outline, 0, len(ranks))
	var cut func(o *Outline, ranks []int) bool
	cut = func(o *Outline, ranks []int) bool {
		o = p.skeleton(o, func(op NodeID) bool {
			i, _ := slices.BinarySearch(parties[op], ranks[0])
			return i < len(parties[op]) && parties[op][i] <= ranks[len(ranks)-1]
		})
		if half := len(ranks) / 2; half > 0 {
			return cut(o, ranks[:half]) && cut(o, ranks[half:])
		}
		outlines, most = append(outlines, o), most-o.Size()
		return most >= 0
	}
	if !cut(p.Whole(), ranks) {
		return nil
	}
	return outlines
}

// parties returns, for each op, those of some rising ranks that take part in it; and their total.
func (p *Program) parties(ranks []int) (byOp map[NodeID][]int, total int) {
	chosen := func(members []int) []int {
		slices.Sort(members)
		return slices.DeleteFunc(members, func(rank int) bool {
			_, ok := slices.BinarySearch(ranks, rank)
			return !ok
		})
	}
	byChannel := make([][]int, len(p.Channels))
	for i, c := range p.Channels {
		byChannel[i] = chosen(slices.Concat(p.Graph.Groups()[c.Group].Communicators()...))
	}
	byOp = make(map[NodeID][]int, len(p.Ops))
	for i, o := range p.Ops {
		members := byChannel[p.ChannelOf(OpID(i))]
		if op := p.Graph.Op(o.Node); op.Kind != graph.Permute && op.Pairs != nil {
			members = make([]int, len(op.Pairs))
			for j, pair := range op.Pairs {
				members[j] = pair[op.Kind-graph.Send]
			}
			members = chosen(members)
		}
		byOp[o.Node], total = members, total+len(members)
	}
	return byOp, total
}
