package graph

import "iter"

// copies finds the nodes that stand for one node of the graph's file.
type copies struct {
	byOrigin map[NodeID][]NodeID
	inBody   map[placed][]NodeID
}

type placed struct {
	origin NodeID
	body   ScopeID
}

func (g *Graph) indexCopies() *copies {
	c := &copies{map[NodeID][]NodeID{}, map[placed][]NodeID{}}
	list := func(id NodeID) {
		at := placed{g.Origin(id), g.body(id)}
		c.byOrigin[at.origin], c.inBody[at] = append(c.byOrigin[at.origin], id), append(c.inBody[at], id)
	}
	for id := range NodeID(len(g.origin)) {
		if origin := g.Origin(id); origin != id {
			if c.byOrigin[origin] == nil {
				list(origin)
			}
			list(id)
		}
	}
	return c
}

// Copies yields an edge, and then every other edge that writing it into the
// graph's file would make. See [Builder.SetOrigin].
func (g *Graph) Copies(e Edge) iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		if yield(e) && len(g.origin) > 0 {
			g.otherCopies(e, yield)
		}
	}
}

func (g *Graph) otherCopies(e Edge, yield func(Edge) bool) {
	c := g.copies()
	targets := c.byOrigin[g.Origin(e.To)]
	if targets == nil {
		targets = []NodeID{e.To}
	}
	for _, to := range targets {
		sources := c.inBody[placed{g.Origin(e.From), g.body(to)}]
		if sources == nil && g.body(e.From) == g.body(to) {
			sources = []NodeID{e.From}
		}
		for _, from := range sources {
			if other := (Edge{from, to}); other != e && !yield(other) {
				return
			}
		}
	}
}
