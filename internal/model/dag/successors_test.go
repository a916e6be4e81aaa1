package dag

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
)

func TestSuccessorsIsBuild(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for round := range 300 {
		var b graph.Builder
		var edges []graph.Edge
		n := random.IntN(10)
		for v := range n {
			to := b.Add(graph.Node{})
			if among := []int{v, v + 1, n}[round%3]; among > 0 { // no cycle; loops on one vertex; any
				for range random.IntN(3) {
					edges = append(edges, graph.Edge{From: graph.NodeID(random.IntN(among)), To: to})
					b.AddEdge(edges[len(edges)-1].From, to, graph.Data)
				}
			}
		}
		g, err := b.Build()
		if err != nil {
			t.Fatal(err)
		}
		got, want := Successors(g), Build(n, func(add func(from, to graph.NodeID)) {
			for _, e := range edges {
				add(e.From, e.To)
			}
		})
		gotOrder, gotAcyclic := got.Sort()
		order, acyclic := want.Sort()
		if !slices.Equal(got.start, want.start) || !slices.Equal(got.to, want.to) ||
			!slices.Equal(gotOrder, order) || gotAcyclic != acyclic {
			t.Fatalf("%v: got %v in the order %v, want %v in the order %v", edges, got, gotOrder, want, order)
		}
	}
}
