package tf

import (
	"math/big"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// An unroller lays out a loop of either kind as package graph asks.
type unroller struct {
	*copier
	node         int32 // after which the implicit nodes are named
	name         string
	whole        bool
	serial       bool // parallel_iterations is 1
	communicates bool
	unconverged  []bool // by value

	test    func(scope graph.ScopeID) loopTest
	iterate func(scope graph.ScopeID, predicate graph.NodeID) (end graph.NodeID)
}

// A loopTest is one run of a loop's test.
type loopTest struct {
	predicate graph.NodeID
	end       graph.NodeID   // the scope's Return
	values    []graph.NodeID // what the loop yields if it stops here
}

// unroll adds a test and all that may follow it, given the iterations made so far.
// It returns, for each value, a node of the scope that waits for its last form.
func (u *unroller) unroll(scope graph.ScopeID, iterations int) []graph.NodeID {
	r, firstOp := u.r, len(u.r.groups.ops)
	add := func(kind graph.ScopeKind, parent graph.ScopeID, part string) graph.ScopeID {
		return r.AddScope(graph.Scope{
			Kind: kind, Parent: parent, Name: u.name + part, Whole: u.whole, Repeat: iterations > 0,
		})
	}
	returnAt := func(scope graph.ScopeID, end graph.NodeID) {
		r.SetPorts(scope, graph.Ports{Enter: graph.None, Return: end, Exit: graph.None})
	}
	testScope := add(graph.Call, scope, " (test)")
	t := u.test(testScope)
	returnAt(testScope, t.end)
	if u.communicates {
		u.addPredicate(u.node, t.predicate)
	}
	testOps := slices.Clone(r.groups.ops[firstOp:])
	stop := func(scope graph.ScopeID, value graph.NodeID) graph.NodeID {
		end := u.addImplicit(u.node, scope, value)
		r.edge(t.predicate, end, graph.Data)
		if value == graph.None {
			u.oneOf(u.node, scope, end, 2, func(outcome int, to graph.NodeID) {
				for _, value := range t.values[:outcome*len(t.values)] {
					r.edge(value, to, graph.Data)
				}
			})
		}
		return end
	}

	ends := make([]graph.NodeID, len(t.values))
	if iterations == bodyCopies {
		for i, value := range t.values {
			if u.unconverged[i] {
				value = graph.None // it may wait for any of them, or for none
			}
			ends[i] = stop(scope, value)
		}
		return ends
	}
	choice := add(graph.Cond, scope, "")
	again, done := add(graph.Branch, choice, ""), add(graph.Branch, choice, "")
	bodyScope, firstOp := add(graph.Call, again, " (body)"), len(r.groups.ops)
	end := u.iterate(bodyScope, t.predicate)
	returnAt(bodyScope, end)
	if u.serial && end != graph.None { // an iteration starts when the last has finished
		for _, op := range slices.Concat(testOps, r.groups.ops[firstOp:]) {
			r.edge(op, end, graph.Control)
		}
	}
	for i, later := range u.unroll(again, iterations+1) {
		ends[i] = u.addImplicit(u.node, scope, later, stop(done, t.values[i]))
	}
	return ends
}

// unconverged finds the variables of a loop for which three iterations do not stand for
// any number. If each iteration sets a, b, c, d, e = b, c, d, e, e, then a depends on e's
// first value only from the fourth on. uses(i) lists the variables that i's next value
// is made from.
//
// With D(k) the first values that a variable is made from after k iterations, three
// iterations miss nothing if D(4) lies within D(0) to D(3) together, and claim
// nothing false if D(4) includes one of them. Both then hold for all later iterations.
func unconverged(n int, uses func(i int) []int) []bool {
	reads := make([][]int, n)
	var after [bodyCopies + 2][]big.Int
	for k := range after {
		after[k] = make([]big.Int, n)
	}
	for i := range n {
		reads[i] = uses(i)
		after[0][i].SetBit(&after[0][i], i, 1)
	}
	for k := 1; k < len(after); k++ {
		for i := range n {
			for _, j := range reads[i] {
				after[k][i].Or(&after[k][i], &after[k-1][j])
			}
		}
	}
	result := make([]bool, n)
	for i := range n {
		var seen, rest big.Int
		last, includes := &after[bodyCopies+1][i], false
		for k := range bodyCopies + 1 {
			seen.Or(&seen, &after[k][i])
			includes = includes || rest.AndNot(&after[k][i], last).Sign() == 0
		}
		result[i] = !includes || rest.AndNot(last, &seen).Sign() != 0
	}
	return result
}
