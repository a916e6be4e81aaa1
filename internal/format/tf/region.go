package tf

import "slices"

// frame returns the innermost loop around a region, or nil.
func (r *region) frame() *loop {
	for r.cond != nil {
		r = r.parent
	}
	return r.loop
}

func (r *region) depth() (n int) {
	for ; r.parent != nil; r = r.parent {
		n++
	}
	return n
}

// diverge returns the innermost region around both a and b, and its children
// that lead to each. A child is nil where the region is a or b itself.
func diverge(a, b *region) (common, towardA, towardB *region) {
	for n, m := a.depth(), b.depth(); a != b; {
		if n >= m {
			a, towardA, n = a.parent, a, n-1
		} else {
			b, towardB, m = b.parent, b, m-1
		}
	}
	return a, towardA, towardB
}

func (r *region) within(inside func(*region) bool) bool {
	for ; r != nil; r = r.parent {
		if inside(r) {
			return true
		}
	}
	return false
}

func (r *region) inTestOf(l *loop) bool {
	for r != nil && r.loop != l {
		r = r.parent
	}
	return r == l.test
}

// copies returns how many times unrolling copies a node.
func (f *flow) copies(v int32) float64 {
	n := 1.0
	if f == nil {
		return n
	}
	for r := f.regions[v]; r.parent != nil; r = r.parent {
		switch {
		case r.loop == nil:
		case r == r.loop.body:
			n, r = n*bodyCopies, r.parent
		default:
			n *= testCopies
		}
	}
	return n
}

// findPorts chooses the nodes through which added edges enter each cond and loop.
func (f *flow) findPorts(next successors) {
	s, collectives := newSearch(f.body), f.collectives()
	for _, c := range f.conds {
		if c.communicates && f.guards(c, next, s, collectives) {
			c.enter = c.predicate.node
		}
	}
	seen := map[*loop]bool{}
	for _, l := range f.loopOf {
		if !seen[l] {
			seen[l] = true
			f.findVariables(l, s, collectives)
		}
	}
}

// guards reports whether a cond's predicate is a copy made for it alone, which
// all its collectives wait for. One that has no input hangs from a pivot.
func (f *flow) guards(c *cond, next successors, s *search, collectives []int32) bool {
	p := c.predicate.node
	inside := func(v int32) bool { return f.regions[v].within(func(r *region) bool { return r.cond == c }) }
	if f.op(p).name != "Identity" || f.regions[p] != c.parent ||
		slices.ContainsFunc(next.of(p), func(v int32) bool { return f.condOf[v] != c && !inside(v) }) {
		return false
	}
	s.from(next.of(p), func(v int32) {
		for _, to := range next.of(v) {
			if inside(to) {
				s.push(to)
			}
		}
	})
	return !slices.ContainsFunc(collectives, func(v int32) bool { return !s.reached(v) && inside(v) })
}

func (f *flow) findVariables(l *loop, s *search, collectives []int32) {
	slices.Sort(l.merges)
	// uses lists the variables that a node reads in its own iteration.
	uses := func(from int32) (vars []int) {
		s.from([]int32{from}, func(v int32) {
			if i, ok := slices.BinarySearch(l.merges, v); ok {
				vars = append(vars, i)
			} else if f.loopOf[v] != l {
				s.pushInputs(f.body, v)
			}
		})
		return vars
	}
	if l.predicate >= 0 {
		if vars := uses(l.predicate); vars != nil {
			l.gates = []int32{l.merges[slices.Min(vars)]}
		}
	}
	gated := func(i int) bool { return slices.Contains(l.gates, l.merges[i]) }
	for _, v := range collectives {
		if l.gates != nil && f.regions[v].inTestOf(l) {
			if vars := uses(v); vars != nil && !slices.ContainsFunc(vars, gated) {
				l.gates = append(l.gates, l.merges[slices.Min(vars)])
			}
		}
	}
	l.unconverged = unconverged(len(l.merges), func(i int) []int { return uses(f.carried(l.merges[i])) })
}

// variable returns the index of the loop's Merge that an Exit hands out, or -1.
func (f *flow) variable(l *loop, exit int32) int {
	if from := f.operands(exit)[0].node; f.op(from).role == switchRole {
		if i, ok := slices.BinarySearch(l.merges, f.operands(from)[0].node); ok {
			return i
		}
	}
	return -1
}

// entering returns the inputs that a loop's Merge has on the first iteration.
func (f *flow) entering(merge int32) []ref {
	return slices.DeleteFunc(slices.Clone(f.operands(merge)), func(in ref) bool { return f.isBackEdge(in.node, merge) })
}

// gateNodes returns the nodes that an edge must reach to hold back a loop's
// first iteration, for firstIterationPart, or its next one. It is nil if one is lacking.
func (f *flow) gateNodes(l *loop, which part) (nodes []int32) {
	for _, merge := range l.gates {
		v, at := f.carried(merge), l.body
		if which == firstIterationPart {
			first := f.entering(merge)
			if len(first) != 1 || f.loopOf[first[0].node] != l {
				return nil
			}
			v, at = first[0].node, l.test.parent
		}
		if f.regions[v] != at {
			return nil
		}
		nodes = append(nodes, v)
	}
	return nodes
}
