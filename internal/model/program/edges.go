package program

import (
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
	for _, live := range []Mask{nil, p.Live} {
		p.Next = p.edges(live, 0)
		if p.Firm = p.Next; p.kinds&weak != 0 {
			p.Firm = p.edges(live, weak)
		}
		if p.Order, p.Acyclic = p.Next.Sort(); p.Acyclic || p.Live == nil {
			return
		}
	}
}

// Enforced is Firm without the orders that were only recorded.
func (p *Program) Enforced() *dag.Graph {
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
	q.Next = p.Firm
	return &q
}

// edges lists the edges into live nodes. It spells out what dag.Build does,
// since a call for each edge would be a sixth of a large rewrite.
func (p *Program) edges(live Mask, omit kinds) *dag.Graph {
	g := p.Graph
	if live == nil && !p.Batched && p.kinds == 0 {
		if next := plainEdges(g); next != nil {
			return next
		}
	}
	b := dag.NewBuilder(g.Len())
	for _, counting := range [...]bool{true, false} {
		for id := range graph.NodeID(g.Len()) {
			if !live.Has(id) {
				continue
			}
			to := p.Vertex(id)
			for input, kind := range g.Inputs(id) {
				from := p.Vertex(input)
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
	return b.Graph()
}

// plainEdges lists all edges in half the time, unless one is recorded or weak.
func plainEdges(g *graph.Graph) *dag.Graph {
	n := graph.NodeID(g.Len())
	b := dag.NewBuilder(int(n))
	for id := range n {
		for from, kind := range g.Inputs(id) {
			if kind > graph.Control {
				return nil
			}
			b.Count(int32(from))
		}
	}
	b.Counted()
	for id := range n {
		for from := range g.Inputs(id) {
			b.Add(int32(from), int32(id))
		}
	}
	return b.Graph()
}
