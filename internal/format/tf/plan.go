package tf

import (
	"fmt"
	"math"
	"slices"
)

// maxCopies bounds the nodes that copying may add to those written in one file.
const maxCopies = 1 << 23

// A plan says which calls of a body are copied, and what that comes to.
//
// A function that communicates is always copied. So is one that follows a
// collective, since a result waits only for the arguments that it uses. If f(x, y)
// returns y, then a collective on f(sum, y) does not wait for sum, though it would
// if the call were one node. Any other call is one node.
type plan struct {
	copied map[int32]bool // the calls; true if a collective may precede the callee
	size   size
	cycle  []int32 // a cycle of edges, which the copies may not show
}

// A size counts in floats, which nested loops cannot overflow.
type size struct{ nodes, ops, edges float64 }

func (s *size) add(times float64, t size) {
	s.nodes, s.ops, s.edges = s.nodes+times*t.nodes, s.ops+times*t.ops, s.edges+times*t.edges
}

// A loop is unrolled to this many tests and bodies. The third iteration shows whether
// the first still comes before it when a branch makes the second launch nothing.
const testCopies, bodyCopies = 4, 3

// plan plans a body whose arguments may, or cannot, follow a collective.
func (b *body) plan(afterCollective bool) *plan {
	cached := &b.plans[0]
	if afterCollective {
		cached = &b.plans[1]
	}
	if *cached != nil {
		return *cached
	}
	p := new(plan)
	*cached = p
	if b.calls != nil && (afterCollective || b.communicates) {
		b.chooseCalls(p, afterCollective)
	}
	if b == b.top && b.isFlat() { // each node is added once
		p.size = size{nodes: float64(b.len()), ops: float64(len(b.ops)), edges: float64(len(b.refs))}
		return p
	}
	for v := range b.len() {
		s := size{nodes: 1, edges: float64(max(len(b.inputs(v)), min(len(b.funcName), 1)))}
		if b.op(v).role == collectiveRole {
			s.ops = 1
		}
		if afterCollective, ok := p.copied[v]; ok {
			s.add(1, b.calls[v].size(afterCollective))
		}
		p.size.add(b.flow.copies(v), s)
	}
	return p
}

func (b *body) chooseCalls(p *plan, afterCollective bool) {
	next, seeds := b.successors(nil, 0), b.collectives()
	for v := range b.args {
		if afterCollective {
			seeds = append(seeds, v)
		}
	}
	after := b.downstream(next, seeds)
	p.copied = map[int32]bool{}
	for v, c := range b.calls {
		if c.role != computeRole && after.reached(v) {
			p.copied[v] = c.role == whileRole || slices.ContainsFunc(b.inputs(v), func(in ref) bool {
				return after.reached(in.node)
			})
		}
	}
	if _, stuck := b.sort(next); stuck != nil {
		p.cycle = b.cycle(stuck)
	}
}

// size estimates what a call adds: its callees, and the nodes that join them.
func (c *call) size(afterCollective bool) (s size) {
	for i, fn := range c.callees {
		times, implicit := 1.0, float64(len(fn.results)+2)
		if c.role == whileRole {
			times, implicit = [2]float64{testCopies, bodyCopies}[i], 3*implicit
		}
		s.add(times, fn.plan(afterCollective).size)
		s.add(times, size{nodes: implicit, edges: 2*implicit + float64(fn.args)})
	}
	return s
}

// entries returns the bodies that run without a caller: the graph itself and,
// in a SavedModel, the functions that only its Python objects lead to.
func (m *module) entries() []*body {
	entries := []*body{m.top}
	for _, fn := range m.functions {
		if m.file.saved && fn.communicates && !fn.called {
			entries = append(entries, fn)
		}
	}
	return entries
}

// reserve allocates the whole graph, unless it would be too large.
func (r *reader) reserve() error {
	var total size
	for _, f := range r.files {
		var s size
		written := 0
		for _, m := range f.modules {
			for _, b := range m.entries() {
				s.add(1, b.plan(false).size)
			}
			written += len(m.top.nodes)
			for _, fn := range m.functions {
				written += len(fn.nodes)
			}
		}
		total.add(1, s)
		if s.nodes > float64(written+maxCopies) || s.edges > float64(len(f.wire)+4*maxCopies) {
			return fmt.Errorf("%s: copying functions into their callers and unrolling loops "+
				"would add more than %d nodes or %d edges",
				f.Name, maxCopies, 4*maxCopies)
		}
		if slices.ContainsFunc(f.symbols.ops, func(t *opType) bool { return t.role == rankRole }) {
			r.predicates.tracked = true
		}
	}
	if max(total.nodes, total.edges) > math.MaxInt32/2 {
		return fmt.Errorf("the files hold more than %d nodes or edges in all", math.MaxInt32/2)
	}
	r.Grow(int(total.nodes), int(total.ops), int(total.edges))
	return nil
}
