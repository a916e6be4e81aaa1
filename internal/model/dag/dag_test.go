package dag

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/graph"
	"gonum.org/v1/gonum/graph/simple"
	"gonum.org/v1/gonum/graph/topo"
)

func TestAgainstGonum(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		n, peer := 2+random.IntN(12), simple.NewDirectedGraph()
		for v := range n {
			peer.AddNode(simple.Node(v))
		}
		var edges [][2]int32
		for range random.IntN(2 * n) {
			ends := random.Perm(n)
			edges = append(edges, [2]int32{int32(ends[0]), int32(ends[1])})
			peer.SetEdge(simple.Edge{F: simple.Node(ends[0]), T: simple.Node(ends[1])})
		}
		g := Build(n, func(add func(from, to int32)) {
			for _, e := range edges {
				add(e[0], e[1])
			}
		})
		component, count := g.Components()
		want := topo.TarjanSCC(peer)
		if count != len(want) {
			t.Fatalf("%v: %d components, want %d", edges, count, len(want))
		}
		for _, members := range want {
			for _, m := range members {
				v, cyclic := int32(m.ID()), len(members) > 1
				together := component[v] == component[members[0].ID()]
				if !together || g.OnCycle()[v] != cyclic || (g.Cycle(v) != nil) != cyclic {
					t.Fatalf("%v: wrong about vertex %d", edges, v)
				}
			}
		}
		cycles := g.Cycles(func(int32) bool { return true }, cmp.Compare)
		cyclic := slices.DeleteFunc(want, func(members []graph.Node) bool { return len(members) == 1 })
		longer := func(cycle []int32) bool { return len(cycle) != len(g.Cycle(cycle[0])) }
		if len(cycles) != len(cyclic) || slices.ContainsFunc(cycles, longer) {
			t.Fatalf("%v: got the cycles %v", edges, cycles)
		}
		order, acyclic := g.Sort()
		if acyclic != (count == n) {
			t.Fatalf("%v: acyclic is %v", edges, acyclic)
		}
		for _, order := range [][]int32{order, g.SortBy(func(v int32) Rank { return Rank(v % 3) }, cmp.Compare)} {
			pos := Positions(order, n)
			if acyclic && slices.ContainsFunc(edges, func(e [2]int32) bool { return pos[e[0]] >= pos[e[1]] }) {
				t.Fatalf("%v: %v is no topological order", edges, order)
			}
		}
	}
}

func TestSortByGoesByRankAndThenByComparison(t *testing.T) {
	ranks := []Rank{2, 1, 2, Unranked, 1}
	g := Build(len(ranks), func(add func(from, to int32)) { add(0, 4) })
	got := g.SortBy(func(v int32) Rank { return ranks[v] }, func(a, b int32) int { return cmp.Compare(b, a) })
	if want := []int32{3, 1, 2, 0, 4}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestHeapSorts(t *testing.T) {
	h := Heap[int]{Compare: cmp.Compare[int]}
	for _, v := range rand.New(rand.NewPCG(1, 1)).Perm(100) {
		h.Push(v)
	}
	for want := range 100 {
		if got := h.Pop(); got != want {
			t.Fatalf("popped %d, want %d", got, want)
		}
	}
}

func TestSetsAreNumberedDensely(t *testing.T) {
	s := NewSets[int32](6)
	s.Union(5, 3)
	s.Union(4, 0)
	s.Union(3, 1)
	if class, n := s.Number(); n != 3 || !slices.Equal(class, []Vertex{0, 1, 2, 1, 0, 1}) {
		t.Errorf("got %v, %d", class, n)
	}
}

// Two edges at one vertex share a block exactly when their far ends are joined without it.
func TestBlocks(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 500 {
		const n = 7
		edges := make([][2]int32, random.IntN(10))
		for i := range edges {
			ends := random.Perm(n)
			edges[i] = [2]int32{int32(ends[0]), int32(ends[1])}
		}
		want := NewSets[int32](len(edges))
		for v := range int32(n) {
			without, far := NewSets[int32](n), map[int32]int32{}
			for i, e := range edges {
				if e[0] == v || e[1] == v {
					far[int32(i)] = e[0] + e[1] - v
				} else {
					without.Union(e[0], e[1])
				}
			}
			for i, x := range far {
				for j, y := range far {
					if without.Find(x) == without.Find(y) {
						want.Union(i, j)
					}
				}
			}
		}
		if numbers, _ := want.Number(); !slices.Equal(Blocks(n, edges), numbers) {
			t.Fatalf("the blocks of %v are %v, not %v", edges, numbers, Blocks(n, edges))
		}
	}
}

func TestRankQueueTakesTheLeastThroughFloods(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	q, next := rankQueue[int32]{tie: cmp.Compare[int32]}, int32(0)
	var left []ranked[int32]
	for range 40 {
		for range []int{0, 3, 400}[random.IntN(3)] {
			left = append(left, ranked[int32]{Rank(random.IntN(50)), next})
			q.push(left[len(left)-1].rank, next)
			next++
		}
		slices.SortStableFunc(left, func(a, b ranked[int32]) int { return cmp.Compare(a.rank, b.rank) })
		for range min(len(left), random.IntN(500)) {
			if n, got := q.len(), q.pop(); n != len(left) || got != left[0].v {
				t.Fatalf("got %d of %d, want %d of %d", got, n, left[0].v, len(left))
			}
			left = left[1:]
		}
	}
}
