// Package dag holds the graph algorithms that run on millions of vertices:
// flat arrays, dense IDs and no recursion. Graphs may have cycles unless a
// function says otherwise.
package dag

import (
	"slices"
	"unsafe"

	"github.com/lockstep-sched/lockstep/graph"
)

// An ID numbers things densely from 0. Each kind of thing has a type of its own,
// so that the compiler catches a mix-up.
type ID interface{ ~int32 }

// A Vertex numbers the vertices of a graph that was derived from another.
type Vertex int32

// Lists holds a list of values for each key.
type Lists[K, V ID] struct {
	start []int32
	to    []V
}

// Len returns the number of keys.
func (l *Lists[K, V]) Len() int { return len(l.start) - 1 }

// NumEdges returns the number of values in all.
func (l *Lists[K, V]) NumEdges() int { return len(l.to) }

// Out returns the list of a key. In a graph, those are a vertex's successors.
func (l *Lists[K, V]) Out(k K) []V { return l.to[l.start[k]:l.start[k+1]:l.start[k+1]] }

// Edges calls visit with each key and each of its values.
func (l *Lists[K, V]) Edges(visit func(from K, to V)) {
	for k := K(0); int(k) < l.Len(); k++ {
		for _, v := range l.Out(k) {
			visit(k, v)
		}
	}
}

// A Builder makes Lists in two passes, one to count and one to fill, which saves
// holding the pairs in between.
type Builder[K, V ID] Lists[K, V]

// NewBuilder starts lists for n keys.
func NewBuilder[K, V ID](n int) *Builder[K, V] { return &Builder[K, V]{start: make([]int32, n+2)} }

// Count announces a value.
func (b *Builder[K, V]) Count(from K) { b.start[from+2]++ }

// Counted allocates for the values announced.
func (b *Builder[K, V]) Counted() {
	for i := 2; i < len(b.start); i++ {
		b.start[i] += b.start[i-1]
	}
	b.to = make([]V, b.start[len(b.start)-1])
}

// Add adds a value that was announced.
func (b *Builder[K, V]) Add(from K, to V) {
	b.to[b.start[from+1]] = to
	b.start[from+1]++
}

// Lists returns the lists, once every value has been added.
func (b *Builder[K, V]) Lists() Lists[K, V] { return Lists[K, V]{b.start[:len(b.start)-1], b.to} }

// Group makes lists for n keys. It calls pairs twice.
func Group[K, V ID](n int, pairs func(add func(from K, to V))) *Lists[K, V] {
	b := NewBuilder[K, V](n)
	pairs(func(from K, _ V) { b.Count(from) })
	b.Counted()
	pairs(func(from K, to V) { b.Add(from, to) })
	return new(b.Lists())
}

// Buckets lists the numbers below n by class: Out(c) holds, in rising order,
// those for which class returns c. A negative class is none.
func Buckets[K, V ID](classes, n int, class func(V) K) *Lists[K, V] {
	b := NewBuilder[K, V](classes)
	for i := V(0); int(i) < n; i++ {
		if c := class(i); c >= 0 {
			b.Count(c)
		}
	}
	b.Counted()
	for i := V(0); int(i) < n; i++ {
		if c := class(i); c >= 0 {
			b.Add(c, i)
		}
	}
	return new(b.Lists())
}

// A Graph lists the successors of each vertex.
type Graph[V ID] struct {
	Lists[V, V]
	rising bool // every edge is known to lead to a higher ID
}

// Build makes a graph of n vertices. It calls edges twice.
func Build[V ID](n int, edges func(add func(from, to V))) *Graph[V] {
	return &Graph[V]{Lists: *Group(n, edges)}
}

// Successors turns a graph's edges round, in half the time that Build would take.
// It returns nil if any edge is recorded or weak.
func Successors(g *graph.Graph) *Graph[graph.NodeID] {
	n := graph.NodeID(g.Len())
	start, rising := make([]int32, n+2), true
	for id := range n {
		for from, kind := range g.Inputs(id) {
			if kind > graph.Control {
				return nil
			}
			start[from+2]++
			rising = rising && from < id
		}
	}
	var sum int32
	for i, count := range start {
		sum += count
		start[i] = sum
	}
	to := make([]graph.NodeID, sum)
	for id := range n {
		for from := range g.Inputs(id) {
			to[start[from+1]] = id
			start[from+1]++
		}
	}
	return &Graph[graph.NodeID]{Lists: Lists[graph.NodeID, graph.NodeID]{start[:n+1], to}, rising: rising}
}

// Same returns g as its own quotient, in which no vertices are merged. The two
// share their memory.
func (g *Graph[V]) Same() *Graph[Vertex] {
	return &Graph[Vertex]{Lists[Vertex, Vertex]{g.start, Retype[Vertex](g.to)}, g.rising}
}

// Retype views IDs of one type as IDs of another, without copying them.
func Retype[W, V ID](ids []V) []W {
	return unsafe.Slice((*W)(unsafe.Pointer(unsafe.SliceData(ids))), len(ids))
}

// Indegrees returns the number of edges into each vertex.
func (g *Graph[V]) Indegrees() []int32 {
	in := make([]int32, g.Len())
	for _, w := range g.to {
		in[w]++
	}
	return in
}

// Quotient merges the vertices of each of n classes, and drops the edges that
// stay within one.
func (g *Graph[V]) Quotient(class []Vertex, n int) *Graph[Vertex] {
	return Build(n, func(add func(from, to Vertex)) {
		for v, from := range class {
			for _, w := range g.Out(V(v)) {
				if to := class[w]; to != from {
					add(from, to)
				}
			}
		}
	})
}

// Positions inverts an order of the numbers below n.
func Positions[V ID](order []V, n int) []int32 {
	pos := make([]int32, n)
	for i, v := range order {
		pos[v] = int32(i)
	}
	return pos
}

// Filled returns n copies of v.
func Filled[V ID](n int, v V) []V { return slices.Repeat([]V{v}, n) }
