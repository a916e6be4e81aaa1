package dag

import "slices"

// Components numbers the strongly connected components, by Tarjan's algorithm.
func (g *Graph) Components() (component []int32, n int) {
	type frame struct{ v, edge, index int32 }
	var (
		low   = make([]int32, g.Len()) // 0 until visited
		calls []frame
		open  []int32
		count int32
	)
	component = Filled(g.Len(), -1)
	visit := func(v int32) {
		count++
		low[v], open, calls = count, append(open, v), append(calls, frame{v, g.start[v], count})
	}
	for root := range int32(g.Len()) {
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
					component[open[len(open)-1]], open = int32(n), open[:len(open)-1]
				}
				n++
			}
			calls = calls[:len(calls)-1]
		}
	}
	return component, n
}

// OnCycle reports for each vertex whether it lies on a cycle.
func (g *Graph) OnCycle() []bool {
	component, _ := g.Components()
	on := make([]bool, g.Len())
	g.Edges(func(from, to int32) { on[from] = on[from] || component[from] == component[to] })
	return on
}

// Cycle returns a shortest cycle that starts at v, or nil.
func (g *Graph) Cycle(v int32) []int32 {
	parent := Filled(g.Len(), -1)
	for queue := []int32{v}; len(queue) > 0; queue = queue[1:] {
		u := queue[0]
		for _, w := range g.Out(u) {
			if w == v {
				cycle := []int32{u}
				for ; u != v; u = parent[u] {
					cycle = append(cycle, parent[u])
				}
				slices.Reverse(cycle)
				return cycle
			}
			if parent[w] < 0 {
				parent[w], queue = u, append(queue, w)
			}
		}
	}
	return nil
}
