package view

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// KeepNodes drops the other nodes, and the waves that this empties.
func KeepNodes(waves [][]graph.NodeID, keep func(graph.NodeID) bool) [][]graph.NodeID {
	for i := range waves {
		waves[i] = slices.DeleteFunc(waves[i], func(id graph.NodeID) bool { return !keep(id) })
	}
	return slices.DeleteFunc(waves, func(wave []graph.NodeID) bool { return len(wave) == 0 })
}

// RunsOn tells a rank's nodes. Of an SPMD graph it runs all but the ops of other groups.
func RunsOn(g *graph.Graph, rank int) func(graph.NodeID) bool {
	if !g.Traits().SPMD {
		return func(id graph.NodeID) bool { return g.Rank(id) == rank }
	}
	member := make([]bool, len(g.Groups()))
	for i, group := range g.Groups() {
		member[i] = slices.ContainsFunc(group.Communicators(), func(ranks []int) bool {
			return slices.Contains(ranks, rank)
		})
	}
	return func(id graph.NodeID) bool { return !g.Communicates(id) || member[g.Op(id).Group] }
}
