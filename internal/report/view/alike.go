package view

import (
	"hash/maphash"

	"github.com/lockstep-sched/lockstep/graph"
)

// mostUnfolded is how many ranks of a recorded run are drawn one by one.
const mostUnfolded = 16

// foldAlike finds the ranks of a recorded run that made the same calls, if in groups of their own,
// as the copies of a pipeline's stage do. Only the first of each kind is drawn. Ranks with different
// marks stay apart. It returns the node that stands for each node, and the ranks that each rank stands for.
func foldAlike(g *graph.Graph, marks map[int]string) (standIn []graph.NodeID, ranks map[int][]int) {
	nodesOf := map[int][]graph.NodeID{}
	for id := range graph.NodeID(g.Len()) {
		nodesOf[g.Rank(id)] = append(nodesOf[g.Rank(id)], id)
	}
	standIn, ranks = make([]graph.NodeID, g.Len()), map[int][]int{}
	type kind struct {
		calls  int
		digest uint64
		mark   string
	}
	firsts, seed := map[kind]int{}, maphash.MakeSeed()
	for _, rank := range g.Ranks() {
		var h maphash.Hash
		h.SetSeed(seed)
		groups := map[graph.GroupID]int{} // numbered in the order of their first use
		for _, id := range nodesOf[rank] {
			op := g.Op(id)
			if _, ok := groups[op.Group]; !ok {
				groups[op.Group] = len(groups)
			}
			size, _ := op.Shape.Count()
			maphash.WriteComparable(&h, struct {
				name, dtype string
				group       int
				size        int64
			}{g.Name(id), string(op.DType), groups[op.Group], size})
		}
		k := kind{len(nodesOf[rank]), h.Sum64(), marks[rank]}
		first, ok := firsts[k]
		if !ok {
			first, firsts[k] = rank, rank
		}
		ranks[first] = append(ranks[first], rank)
		for i, id := range nodesOf[rank] {
			standIn[id] = nodesOf[first][i]
		}
	}
	return standIn, ranks
}
