package order

import (
	"slices"

	"github.com/lockstep-sched/lockstep/internal/model/program"
)

// Waves returns the wave of each node of an acyclic program: the length of the
// longest path to it. The members of an instance share one wherever their edges
// allow it.
func Waves(p *program.Program) []int32 {
	c := contractInstances(p, every, false)
	tangled := make([]bool, c.Len()) // it holds nodes that depend on each other
	p.Next.Edges(func(from, to program.NodeID) {
		if v := c.VertexOf[from]; v == c.VertexOf[to] {
			tangled[v] = true
		}
	})
	if slices.Contains(tangled, true) {
		vertexOf := c.VertexOf
		c = contractInstances(p, func(i program.InstanceID) bool { return !tangled[vertexOf[nodeOf(p, i)]] }, false)
	}
	depth, waves := c.Depths(c.Sorted), make([]int32, p.Graph.Len())
	for node := range waves {
		waves[node] = depth[c.VertexOf[p.Holder(program.NodeID(node))]]
	}
	return waves
}
