package tf

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// This file knows the edges that a graph spells out and TensorFlow may not keep.

// dropsControlEdge reports whether TensorFlow drops a control edge that is needed.
//
// It drops any that doubles a data edge, perhaps after it has removed Identity nodes,
// and before it inlines calls. So a node with the inputs "call:0" and "^call" waits only
// for that one result, and not for the function's control outputs.
func (b *body) dropsControlEdge(from, to int32) bool {
	if b.calls[from] == nil && b.calls[to] == nil && b.op(to).role != mergeRole {
		return false
	}
	return slices.ContainsFunc(b.operands(to), func(in ref) bool {
		for hops := 0; in.node != from && hops < maxHops; hops++ {
			switch t, operands := b.op(in.node), b.operands(in.node); {
			case t.role == forwardRole && int(in.port) < len(operands):
				in = operands[in.port]
			case len(operands) == 1 && t.role == computeRole && (t.shape == sameValue || t.name == "AddN"):
				in = operands[0]
			default:
				return false
			}
		}
		return in.node == from
	})
}

// addForwarder adds the outputs of an IdentityN, which tf.custom_gradient makes.
// Grappler may wire each to its own input, past the node and its other inputs.
func (c *copier) addForwarder(v int32, scope graph.ScopeID) {
	s := &expansion{forwards: true}
	for range c.operands(v) {
		s.outputs = append(s.outputs, c.addImplicit(v, scope))
	}
	c.expand(v, s)
	c.r.bypassed = append(c.r.bypassed, c.ids[v])
}

func (c *copier) connectForwarder(v int32, s *expansion) {
	c.connectAll(c.inputs(v), c.ids[v])
	for i, in := range c.operands(v) {
		c.connect(in, s.outputs[i])
	}
}

// connectForwarded makes a node wait surely for the input of an IdentityN that
// it reads, and perhaps for the rest.
func (c *copier) connectForwarded(kind graph.EdgeKind, in ref, to graph.NodeID) {
	if s := c.expanded[in.node]; !in.isControl() && int(in.port) < len(s.outputs) {
		c.r.edge(s.outputs[in.port], to, kind)
	}
	c.r.edge(c.ids[in.node], to, graph.Weak)
}

// connectFed connects a placeholder, which waits for nothing once it is fed.
func (c *copier) connectFed(v int32) {
	for _, in := range c.inputs(v) {
		if c.op(in.node).shape == constShape && len(c.inputs(in.node)) == 0 {
			c.connect(in, c.ids[v]) // the usual default, through which no order runs
		} else {
			c.connectAs(graph.Weak, in, c.ids[v])
			c.r.bypassed = append(c.r.bypassed, c.ids[v])
		}
	}
}
