package program

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
)

// kinds is a set of edge kinds.
type kinds uint8

const (
	recorded kinds = 1 << graph.Recorded
	weak     kinds = 1 << graph.Weak
)

// link fills Next, Firm and Order. Nodes outside the step keep their edges, since
// a port may be among them, unless they hold a cycle that the step never meets.
func (p *Program) link() {
	p.isolated, p.depths = nil, nil
	for _, live := range []Mask{nil, p.Live} {
		p.Next = p.edges(live, 0)
		p.Firm = p.Next
		if p.kinds&weak != 0 {
			p.Firm = p.edges(live, weak)
		}
		p.Order, p.Acyclic = p.Next.Sort()
		if p.Acyclic || p.Live == nil {
			return
		}
	}
}

// Enforced is Firm without the orders that were only recorded.
func (p *Program) Enforced() *dag.Graph[NodeID] {
	if p.kinds&recorded == 0 {
		return p.Firm
	}
	return p.edges(nil, recorded|weak)
}

// Loosened returns the program as it runs if every weak edge is dropped.
func (p *Program) Loosened() *Program {
	if p.Firm == p.Next {
		return p
	}
	q := *p
	q.Next, q.isolated, q.depths = p.Firm, nil, nil
	return &q
}

// Isolated reports for each lane whether no chain of edges, followed in either
// direction, ties it to another. What such a lane may launch next depends only
// on what it has launched.
func (p *Program) Isolated() []bool {
	if p.isolated != nil {
		return p.isolated
	}
	connected := dag.NewSets[NodeID](p.Next.Len())
	p.Next.Edges(func(from, to NodeID) {
		if p.Live.Has(to) {
			connected.Union(from, to)
		}
	})
	p.isolated = slices.Repeat([]bool{true}, len(p.Lanes))
	owner := dag.Filled[LaneID](p.Next.Len(), None)
	for _, l := range p.Launches {
		if o := &owner[connected.Find(l.Node)]; *o == None {
			*o = l.Lane
		} else if *o != l.Lane {
			p.isolated[*o], p.isolated[l.Lane] = false, false
		}
	}
	return p.isolated
}

// edges lists the edges into live nodes. It spells out what dag.Build does,
// since a call for each edge would be a sixth of a large rewrite.
func (p *Program) edges(live Mask, omit kinds) *dag.Graph[NodeID] {
	g := p.Graph
	if live == nil && !p.Batched && p.kinds == 0 {
		if next := dag.Successors(g); next != nil {
			return next
		}
	}
	b := dag.NewBuilder[NodeID, NodeID](g.Len())
	for _, counting := range [...]bool{true, false} {
		for id := range NodeID(g.Len()) {
			if !live.Has(id) {
				continue
			}
			to := p.Holder(id)
			for input, kind := range g.Inputs(id) {
				from := p.Holder(input)
				if kind > graph.Control {
					p.kinds |= 1 << kind
					// Within a batch, a recorded order is only its listed order.
					if omit&(1<<kind) != 0 || kind == graph.Recorded && from == to {
						continue
					}
				}
				if counting {
					b.Count(from)
				} else {
					b.Add(from, to)
				}
			}
		}
		if counting {
			b.Counted()
		}
	}
	return &dag.Graph[NodeID]{Lists: b.Lists()}
}
