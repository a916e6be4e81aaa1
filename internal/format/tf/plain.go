package tf

import (
	"slices"
	"sync"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// The largest graphs are plain: each node becomes one node, and each input one edge.
// Those are copied without the questions that calls, loops and branches raise.

// isPlain reports whether copyPlain would make the same graph as addNode and addEdges.
func (c *copier) isPlain() bool {
	special := func(t *opType) bool {
		return t.family == ncclFamily || t.role == rankRole || t.role == suspectRole
	}
	return c.body == c.top && c.isFlat() && c.r.opts.SkipShapes && len(c.file.devices) == 1 &&
		!c.r.holding && !c.r.predicates.tracked && !slices.ContainsFunc(c.file.symbols.ops, special)
}

func (c *copier) copyPlain() {
	first := graph.NodeID(c.r.Len())
	c.r.sites.runs = append(c.r.sites.runs, run{site{body: c.body}, first, first + graph.NodeID(c.len())})
	var members []briefMember
	var reading sync.WaitGroup
	reading.Go(func() { members = c.readMembers() })
	for v := range c.len() {
		c.ids[v] = c.add(v, 0, c.file.firstRank)
	}
	for v := range c.len() {
		for _, in := range c.inputs(v) {
			c.r.AddEdge(first+graph.NodeID(in.node), first+graph.NodeID(v), in.kind())
		}
	}
	reading.Wait()
	var m member
	for i, brief := range members {
		m = *brief.like
		m.node, m.Key, m.Shape = c.ops[i], brief.key, brief.shape
		c.join(&m)
	}
}

// A briefMember is a member in a fifth of the room: most differ from the one before only in these.
type briefMember struct {
	like  *member
	key   string
	shape tensor.Shape
}

// readMembers reads all the collectives. It may run while nodes are added without their shapes.
func (c *copier) readMembers() []briefMember {
	members := make([]briefMember, len(c.ops))
	var m member
	var like *member
	const burst = 16
	for i, v := range c.ops {
		if i%burst == 0 {
			c.load(c.ops[i:min(i+burst, len(c.ops))])
		}
		c.readMember(v, &m)
		if like == nil || m.Kind != like.Kind || m.DType != like.DType || m.Reduce != like.Reduce ||
			m.Root != like.Root || m.Attrs != like.Attrs || m.group != like.group || m.size != like.size {
			like = new(m)
		}
		members[i] = briefMember{like, m.Key, m.Shape}
	}
	return members
}
