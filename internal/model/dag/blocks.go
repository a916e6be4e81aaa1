package dag

// Blocks gives each edge of an undirected graph of n vertices the number of its
// biconnected component. Two edges have the same number exactly when some cycle
// passes through both, and through no vertex twice.
func Blocks(n int, edges [][2]int32) []Vertex {
	incident := Group(n, func(add func(from, to int32)) {
		for i, e := range edges {
			add(e[0], int32(i))
			add(e[1], int32(i))
		}
	})
	across := func(edge, v int32) int32 { return edges[edge][0] + edges[edge][1] - v }
	// A depth-first forest, in which every other edge leads to an ancestor.
	// low is the least depth that such an edge reaches from a vertex's subtree.
	depth, low, parentEdge, done := Filled[int32](n, -1), make([]int32, n), Filled[int32](n, -1), make([]int32, n)
	blocks := NewSets[int32](len(edges))
	for root := range int32(n) {
		if depth[root] >= 0 {
			continue
		}
		depth[root] = 0
		for v := root; v != root || int(done[v]) < len(incident.Out(v)); {
			if int(done[v]) == len(incident.Out(v)) {
				parent := across(parentEdge[v], v)
				if low[v] < depth[parent] {
					blocks.Union(parentEdge[v], parentEdge[parent])
				}
				low[parent], v = min(low[parent], low[v]), parent
				continue
			}
			edge := incident.Out(v)[done[v]]
			done[v]++
			switch w := across(edge, v); {
			case depth[w] < 0:
				depth[w], low[w], parentEdge[w] = depth[v]+1, depth[v]+1, edge
				v = w
			case depth[w] < depth[v] && edge != parentEdge[v]:
				low[v] = min(low[v], depth[w])
				blocks.Union(edge, parentEdge[v])
			}
		}
	}
	numbers, _ := blocks.Number()
	return numbers
}
