package dag

// Sort returns the vertices in topological order. It reports false, and leaves
// out those on or after a cycle, if there is one.
func (g *Graph[V]) Sort() ([]V, bool) {
	if g.rising {
		return NewSets[V](g.Len()), true
	}
	in, order := g.Indegrees(), make([]V, 0, g.Len())
	// Following the IDs as far as possible keeps memory access local.
	var late []V
	for next := V(0); int(next) < len(in); next++ {
		if in[next] != 0 {
			continue
		}
		for late = append(late, next); len(late) > 0; {
			v := late[len(late)-1]
			late, order = late[:len(late)-1], append(order, v)
			for _, w := range g.Out(v) {
				in[w]--
				if in[w] == 0 && w < next {
					late = append(late, w)
				}
			}
		}
	}
	return order, len(order) == g.Len()
}

// Depths returns the length of the longest path to each vertex, given a
// topological order.
func (g *Graph[V]) Depths(order []V) []int32 {
	depth := make([]int32, g.Len())
	for _, v := range order {
		for _, w := range g.Out(v) {
			depth[w] = max(depth[w], depth[v]+1)
		}
	}
	return depth
}

// A Rank is a vertex's priority, or as much of it as fits in a number. Ranks spare most
// comparisons their trips to memory.
type Rank uint64

// Unranked goes ahead of all else, in no particular order.
const Unranked Rank = 0

// SortBy is Sort with a priority: it takes the ready vertex of the least rank. If
// ranks can be equal, compare breaks their ties.
func (g *Graph[V]) SortBy(rank func(v V) Rank, compare func(a, b V) int) []V {
	in, order := g.Indegrees(), make([]V, 0, g.Len())
	ready := rankQueue[V]{tie: compare}
	release := func(v V) {
		if r := rank(v); r != Unranked {
			ready.push(r, v)
		} else {
			order = append(order, v)
		}
	}
	for v, n := range in {
		if n == 0 {
			release(V(v))
		}
	}
	for i := 0; i < len(order) || ready.len() > 0; i++ {
		if i == len(order) {
			order = append(order, ready.pop())
		}
		for _, w := range g.Out(order[i]) {
			in[w]--
			if in[w] == 0 {
				release(w)
			}
		}
	}
	return order
}
