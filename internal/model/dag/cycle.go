package dag

import "slices"

// Components numbers the strongly connected components, by Tarjan's algorithm.
func (g *Graph[V]) Components() (component []Vertex, n int) {
	type frame struct {
		v           V
		edge, index int32
	}
	var (
		low   = make([]int32, g.Len()) // 0 until visited
		calls []frame
		open  []V
		count int32
	)
	component = Filled[Vertex](g.Len(), -1)
	visit := func(v V) {
		count++
		low[v], open, calls = count, append(open, v), append(calls, frame{v, g.start[v], count})
	}
	for root := V(0); int(root) < g.Len(); root++ {
		if low[root] == 0 {
			visit(root)
		}
		for len(calls) > 0 {
			f := &calls[len(calls)-1]
			if f.edge < g.start[f.v+1] {
				// An edge is passed only once its target has been visited.
				w := g.to[f.edge]
				if low[w] == 0 {
					visit(w)
					continue
				}
				if component[w] < 0 {
					low[f.v] = min(low[f.v], low[w])
				}
				f.edge++
				continue
			}
			if low[f.v] == f.index {
				for component[f.v] < 0 {
					component[open[len(open)-1]], open = Vertex(n), open[:len(open)-1]
				}
				n++
			}
			calls = calls[:len(calls)-1]
		}
	}
	return component, n
}

// OnCycle reports for each vertex whether it lies on a cycle.
func (g *Graph[V]) OnCycle() []bool {
	component, _ := g.Components()
	on := make([]bool, g.Len())
	g.Edges(func(from, to V) { on[from] = on[from] || component[from] == component[to] })
	return on
}

// Cycles returns a cycle from each strongly connected component that has a vertex
// which may start one. It is a shortest through the least such vertex, and starts
// there. The cycles are sorted by their starts.
func (g *Graph[V]) Cycles(mayStart func(V) bool, compare func(a, b V) int) (cycles [][]V) {
	component, n := g.Components()
	starts := Filled[V](n, -1)
	g.Edges(func(from, to V) {
		least := &starts[component[from]]
		if component[from] == component[to] && mayStart(from) && (*least < 0 || compare(from, *least) < 0) {
			*least = from
		}
	})
	starts = slices.DeleteFunc(starts, func(v V) bool { return v < 0 })
	slices.SortFunc(starts, compare)
	parent := Filled[V](g.Len(), -1)
	for _, v := range starts {
		cycles = append(cycles, g.cycle(v, parent, func(w V) bool { return component[w] == component[v] }))
	}
	return cycles
}

// Cycle returns a shortest cycle that starts at v, or nil.
func (g *Graph[V]) Cycle(v V) []V {
	return g.cycle(v, Filled[V](g.Len(), -1), func(V) bool { return true })
}

func (g *Graph[V]) cycle(v V, parent []V, within func(V) bool) []V {
	for queue := []V{v}; len(queue) > 0; queue = queue[1:] {
		u := queue[0]
		for _, w := range g.Out(u) {
			if w == v {
				cycle := []V{u}
				for ; u != v; u = parent[u] {
					cycle = append(cycle, parent[u])
				}
				slices.Reverse(cycle)
				return cycle
			}
			if parent[w] < 0 && within(w) {
				parent[w], queue = u, append(queue, w)
			}
		}
	}
	return nil
}
