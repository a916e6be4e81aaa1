package tf

import "slices"

// successors lists, for each node of a body, the nodes that have it as an input.
type successors struct{ start, to []int32 }

func (s successors) of(v int32) []int32 { return s.to[s.start[v]:s.start[v+1]] }

// successors indexes the body's edges together with some more, which may name
// that many more nodes.
func (b *body) successors(more [][2]int32, moreNodes int) successors {
	each := func(visit func(from, to int32)) {
		for v := range b.len() {
			for _, in := range b.inputs(v) {
				visit(in.node, v)
			}
		}
		for _, e := range more {
			visit(e[0], e[1])
		}
	}
	s := successors{make([]int32, len(b.nodes)+moreNodes+2), make([]int32, len(b.refs)+len(more))}
	each(func(from, _ int32) { s.start[from+2]++ })
	for i := 2; i < len(s.start); i++ {
		s.start[i] += s.start[i-1]
	}
	each(func(from, to int32) {
		s.to[s.start[from+1]] = to
		s.start[from+1]++
	})
	s.start = s.start[:len(s.start)-1]
	return s
}

func (b *body) isBackEdge(from, to int32) bool {
	return max(from, to) < b.len() && b.op(from).role == nextRole && b.op(to).role == mergeRole
}

// sort returns the nodes in a topological order that ignores the back edges of
// loops, and then those that any other cycle holds back.
func (b *body) sort(s successors) (sorted, stuck []int32) {
	waits := make([]int32, len(s.start)-1)
	for v := range int32(len(waits)) {
		for _, to := range s.of(v) {
			if !b.isBackEdge(v, to) {
				waits[to]++
			}
		}
	}
	sorted = make([]int32, 0, len(waits))
	for v, n := range waits {
		if n == 0 {
			sorted = append(sorted, int32(v))
		}
	}
	for i := 0; i < len(sorted); i++ {
		for _, to := range s.of(sorted[i]) {
			if !b.isBackEdge(sorted[i], to) {
				waits[to]--
				if waits[to] == 0 {
					sorted = append(sorted, to)
				}
			}
		}
	}
	for v, n := range waits {
		if n > 0 {
			stuck = append(stuck, int32(v))
		}
	}
	return sorted, stuck
}

// cycle returns nodes of which each waits for the next, and the last for the first.
// It is given the nodes that sort found stuck.
func (b *body) cycle(stuck []int32) (path []int32) {
	v, seen := stuck[0], map[int32]bool{}
	for !seen[v] {
		seen[v], path = true, append(path, v)
		for _, in := range b.inputs(v) {
			if _, ok := slices.BinarySearch(stuck, in.node); ok && !b.isBackEdge(in.node, v) {
				v = in.node
				break
			}
		}
	}
	return path[slices.Index(path, v):]
}

// A search visits nodes once each. It is reused without clearing its marks.
type search struct {
	marks []int32
	round int32
	stack []int32
}

func newSearch(b *body) *search { return &search{marks: make([]int32, b.len())} }

// from visits the seeds, and whatever visit pushes.
func (s *search) from(seeds []int32, visit func(v int32)) {
	s.round++
	for _, v := range seeds {
		s.push(v)
	}
	for len(s.stack) > 0 {
		v := s.stack[len(s.stack)-1]
		s.stack = s.stack[:len(s.stack)-1]
		visit(v)
	}
}

func (s *search) push(v int32) {
	if !s.reached(v) {
		s.marks[v], s.stack = s.round, append(s.stack, v)
	}
}

func (s *search) pushInputs(b *body, v int32) {
	for _, in := range b.inputs(v) {
		s.push(in.node)
	}
}

func (s *search) reached(v int32) bool { return s.marks[v] == s.round }

// collectives lists the nodes that may communicate, which includes calls.
func (b *body) collectives() (list []int32) {
	for v := range b.len() {
		if b.mayCommunicate(v) {
			list = append(list, v)
		}
	}
	return list
}

// downstream finds the seeds and all that follows them.
func (b *body) downstream(next successors, seeds []int32) *search {
	s := newSearch(b)
	s.from(seeds, func(v int32) {
		for _, to := range next.of(v) {
			s.push(to)
		}
	})
	return s
}
