// Package dag holds the graph algorithms that run on millions of vertices:
// flat arrays, dense IDs and no recursion. Graphs may have cycles unless a
// function says otherwise.
package dag

import "slices"

// A Graph lists the successors of each vertex.
type Graph struct {
	start []int32
	to    []int32
}

// Build makes a graph of n vertices. It calls edges twice, once to count and
// once to fill, which saves holding a list of them.
func Build(n int, edges func(add func(from, to int32))) *Graph {
	b := NewBuilder(n)
	edges(func(from, _ int32) { b.Count(from) })
	b.Counted()
	edges(func(from, to int32) { b.Add(from, to) })
	return b.Graph()
}

// A Builder is Build for callers that make the two passes themselves.
type Builder Graph

// NewBuilder starts a graph of n vertices.
func NewBuilder(n int) *Builder { return &Builder{start: make([]int32, n+2)} }

// Count announces an edge.
func (b *Builder) Count(from int32) { b.start[from+2]++ }

// Counted makes room for the edges announced.
func (b *Builder) Counted() {
	for i := 2; i < len(b.start); i++ {
		b.start[i] += b.start[i-1]
	}
	b.to = make([]int32, b.start[len(b.start)-1])
}

// Add adds an edge that was announced.
func (b *Builder) Add(from, to int32) {
	b.to[b.start[from+1]] = to
	b.start[from+1]++
}

// Graph returns the graph, once every edge has been added.
func (b *Builder) Graph() *Graph { return &Graph{b.start[:len(b.start)-1], b.to} }

// Buckets lists the numbers below n by class: Out(c) holds, in rising order,
// those for which class returns c. A negative class is none.
func Buckets(classes, n int, class func(i int32) int32) *Graph {
	b := NewBuilder(classes)
	for i := range int32(n) {
		if c := class(i); c >= 0 {
			b.Count(c)
		}
	}
	b.Counted()
	for i := range int32(n) {
		if c := class(i); c >= 0 {
			b.Add(c, i)
		}
	}
	return b.Graph()
}

// Len returns the number of vertices.
func (g *Graph) Len() int { return len(g.start) - 1 }

// NumEdges returns the number of edges.
func (g *Graph) NumEdges() int { return len(g.to) }

// Out returns the successors of v.
func (g *Graph) Out(v int32) []int32 { return g.to[g.start[v]:g.start[v+1]:g.start[v+1]] }

// Edges calls visit with each edge.
func (g *Graph) Edges(visit func(from, to int32)) {
	for v := range int32(g.Len()) {
		for _, w := range g.Out(v) {
			visit(v, w)
		}
	}
}

// Indegrees returns the number of edges into each vertex.
func (g *Graph) Indegrees() []int32 {
	in := make([]int32, g.Len())
	for _, w := range g.to {
		in[w]++
	}
	return in
}

// Quotient merges the vertices of each of n classes, and drops the edges that
// stay within one.
func (g *Graph) Quotient(class []int32, n int) *Graph {
	return Build(n, func(add func(from, to int32)) {
		for v, from := range class {
			for _, w := range g.Out(int32(v)) {
				if to := class[w]; to != from {
					add(from, to)
				}
			}
		}
	})
}

// Sort returns the vertices in topological order. It reports false, and leaves
// out those on or after a cycle, if there is one.
func (g *Graph) Sort() ([]int32, bool) {
	in, order := g.Indegrees(), make([]int32, 0, g.Len())
	// Following the IDs as far as possible keeps memory access local.
	var late []int32
	for next := range int32(g.Len()) {
		if in[next] != 0 {
			continue
		}
		for late = append(late, next); len(late) > 0; {
			v := late[len(late)-1]
			late, order = late[:len(late)-1], append(order, v)
			for _, w := range g.Out(v) {
				if in[w]--; in[w] == 0 && w < next {
					late = append(late, w)
				}
			}
		}
	}
	return order, len(order) == g.Len()
}

// Depths returns the length of the longest path to each vertex, given a
// topological order.
func (g *Graph) Depths(order []int32) []int32 {
	depth := make([]int32, g.Len())
	for _, v := range order {
		for _, w := range g.Out(v) {
			depth[w] = max(depth[w], depth[v]+1)
		}
	}
	return depth
}

// SortBy is Sort with a priority: it takes a ready vertex that is not ranked if
// there is one, and else the least.
func (g *Graph) SortBy(ranked func(v int32) bool, compare func(a, b int32) int) []int32 {
	in, order := g.Indegrees(), make([]int32, 0, g.Len())
	ready := Heap[int32]{Compare: compare}
	release := func(v int32) {
		if ranked(v) {
			ready.Push(v)
		} else {
			order = append(order, v)
		}
	}
	for v, n := range in {
		if n == 0 {
			release(int32(v))
		}
	}
	for i := 0; i < len(order) || ready.Len() > 0; i++ {
		if i == len(order) {
			order = append(order, ready.Pop())
		}
		for _, w := range g.Out(order[i]) {
			if in[w]--; in[w] == 0 {
				release(w)
			}
		}
	}
	return order
}

// Positions inverts an order of the numbers below n.
func Positions(order []int32, n int) []int32 {
	pos := make([]int32, n)
	for i, v := range order {
		pos[v] = int32(i)
	}
	return pos
}

// Filled returns n copies of v.
func Filled(n int, v int32) []int32 { return slices.Repeat([]int32{v}, n) }
