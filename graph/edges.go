package graph

import (
	"fmt"
	"slices"
)

// edges lists each node's inputs: those of v lie from start[v] to start[v+1].
type edges struct {
	start []int32
	from  []NodeID
	kind  []EdgeKind
}

// An edgeList is edges in the order in which they were added.
type edgeList struct {
	from []NodeID
	kind []EdgeKind
	// Most readers add edges by rising target. As long as they do, to is nil, and
	// start holds where the edges of each node up to the latest begin.
	start []int32
	to    []NodeID
}

func (l *edgeList) grow(n int) {
	l.from, l.kind = slices.Grow(l.from, n), slices.Grow(l.kind, n)
}

// add adds an edge. Only one into the given number of nodes can keep to nil.
func (l *edgeList) add(from, to NodeID, kind EdgeKind, nodes int) {
	if l.to != nil || int(to) < len(l.start)-1 || uint(to) >= uint(nodes) {
		l.spellOut()
		l.to = append(l.to, to)
	} else {
		if int(to) >= cap(l.start) {
			l.start = slices.Grow(l.start, 1+max(nodes, 2*int(to))-len(l.start))
		}
		for int(to) >= len(l.start) {
			l.start = append(l.start, int32(len(l.from)))
		}
	}
	l.from = append(l.from, from)
	l.kind = append(l.kind, kind)
}

// spellOut fills to.
func (l *edgeList) spellOut() {
	if l.to != nil {
		return
	}
	l.to = make([]NodeID, 0, cap(l.from)+1)
	for v, end := range append(l.start, int32(len(l.from)))[1:] {
		for len(l.to) < int(end) {
			l.to = append(l.to, NodeID(v))
		}
	}
	l.start = nil
}

// index sorts the edges by target, stably. It may keep the list's memory.
func (l *edgeList) index(n int) (*edges, error) {
	if l.to == nil && !slices.ContainsFunc(l.from, func(from NodeID) bool { return uint(from) >= uint(n) }) {
		start := slices.Grow(l.start, n+1-len(l.start))
		for len(start) <= n {
			start = append(start, int32(len(l.from)))
		}
		return &edges{start, l.from, l.kind}, nil
	}
	l.spellOut()
	e := &edges{start: make([]int32, n+1), from: l.from, kind: l.kind}
	for i, to := range l.to {
		if from := l.from[i]; uint(from) >= uint(n) || uint(to) >= uint(n) {
			return nil, errNoSuchNode(Edge{from, to}, n)
		}
		e.start[to+1]++
	}
	for v := range n {
		e.start[v+1] += e.start[v]
	}
	e.from, e.kind = make([]NodeID, len(l.to)), make([]EdgeKind, len(l.to))
	for i, to := range l.to {
		e.from[e.start[to]], e.kind[e.start[to]] = l.from[i], l.kind[i]
		e.start[to]++
	}
	copy(e.start[1:], e.start) // each has moved on to the next node's
	e.start[0] = 0
	return e, nil
}

func errNoSuchNode(e Edge, n int) error {
	return fmt.Errorf("edge %d -> %d: the graph has only %d nodes", e.From, e.To, n)
}

// A Patch is a list of control edges to add.
type Patch []Edge

// Apply returns g with the patch's edges added. An edge between nodes that have
// copies is added between the copies too, as it would be in the graph's file.
func (g *Graph) Apply(p Patch) (*Graph, error) {
	for _, e := range p {
		if uint(e.From) >= uint(g.Len()) || uint(e.To) >= uint(g.Len()) {
			return nil, errNoSuchNode(e, g.Len())
		}
	}
	if len(p) == 0 {
		return g, nil
	}
	added := make([]Edge, 0, len(p))
	for _, e := range p {
		for e := range g.Copies(e) {
			added = append(added, e)
		}
	}
	patched := *g
	patched.edges = g.edges.with(added)
	return &patched, nil
}

// with lists each node's inputs, and then the control edges that are added into it.
func (e *edges) with(added []Edge) *edges {
	total := len(e.from) + len(added)
	start, from, kind := make([]int32, len(e.start)), make([]NodeID, total), make([]EdgeKind, total)
	for _, a := range added {
		start[a.To+1]++
	}
	// The old edges move in runs, up to each node that gains some. Its end is left at its first free place.
	var moved, shift int32
	for v, end := range e.start {
		gain := start[v]
		start[v] = end + shift
		if gain > 0 || v == len(start)-1 {
			copy(from[moved+shift:], e.from[moved:end])
			copy(kind[moved+shift:], e.kind[moved:end])
			moved, shift = end, shift+gain
		}
	}
	for _, a := range added {
		free := &start[a.To+1]
		from[*free], kind[*free] = a.From, Control
		*free++
	}
	return &edges{start, from, kind}
}
