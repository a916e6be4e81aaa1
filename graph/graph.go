// Package graph holds a distributed program as one dataflow graph whose nodes
// carry a rank. Any node whose inputs have run may run next.
//
// A Graph is made by a [Builder] and never changes, so it is safe for
// concurrent use. Slices that its methods return are shared: do not modify them.
package graph

import (
	"iter"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/tensor"
)

// A NodeID numbers a node. IDs are dense, from 0 in the order of [Builder.Add].
type NodeID int32

// None stands for no node.
const None NodeID = -1

// An EdgeKind says why one node follows another.
type EdgeKind uint8

const (
	// Data carries a value.
	Data EdgeKind = iota
	// Control carries only order.
	Control
	// Recorded is an order that a trace or a compiler's schedule shows, but
	// that nothing enforces. Verifying trusts it; serializing pins it.
	Recorded
	// Weak is a wait that the runtime may keep or optimise away. A step runs its
	// source and a plan never goes against it, but no proof rests on it.
	Weak
)

// An Edge makes To wait for From.
type Edge struct{ From, To NodeID }

// A Graph is an immutable program. It may have cycles.
type Graph struct {
	nodes
	edges  *edges
	traits Traits
	ranks  []int
	groups []Group
	scopes []Scope
	ports  []Ports
	steps  []Step
	outs   []Step
	notes  []Note
	copies func() *copies // made when first asked for, and shared with patched graphs
}

// Traits describe a graph as a whole.
type Traits struct {
	// SPMD means that every rank runs this one graph, skipping the ops of the
	// groups that it is not in. All nodes have rank 0.
	SPMD bool
	// Prefix means that the graph shows only the start of each rank's run, as
	// a trace does. A missing op may be one that its rank never reached.
	Prefix bool
	// Exclusive means that the runtime does not keep asynchronous ops in the
	// order of their starts, which makes the exclusive model the default.
	Exclusive bool
	// Partial means that the graph is one worker's ranks, and that its groups
	// have further members on workers that run the same. Those may take any
	// order that it leaves open.
	Partial bool
	// Lone means that the input is one rank's graph, and does not itself say what
	// the other ranks run. It goes with SPMD, which is then only an assumption.
	Lone bool
	// Unscheduled means that a compiler has yet to choose the order of the ops,
	// and will choose it once for all devices. An open order is then no race.
	Unscheduled bool
	// Repeats counts the ops that the input holds, and that have no nodes of their own: those
	// in further copies of this graph, such as other processes' modules, and settled calls.
	Repeats int
}

// A Step is a set of nodes that are fetched together. It runs them and all
// that they depend on. A graph without steps runs whole.
type Step struct {
	Name    string
	Targets []NodeID
}

// nodes stores one column for each field of Node. Repeated values are indexes
// into tables, so that a node costs about 30 bytes.
type nodes struct {
	name    names
	typ     []int32 // into strings
	flags   []flags
	rank    sparse[int32]
	file    sparse[int32] // into strings, less firstFile
	place   []int32       // a line, or the complement of a byte offset
	op      []int32       // into ops, or -1
	value   sparse[int32] // into values
	scope   sparse[ScopeID]
	source  sparse[int32]         // into strings
	cost    sparse[time.Duration] // plus one
	origin  sparse[NodeID]        // plus one
	omitted sparse[int32]

	firstFile int32
	ops       []op
	pairs     map[NodeID][][2]int
	moreDones map[NodeID][]NodeID // after the one in ops
	strings   []string
	values    []value
	details   []details
}

// flags holds a node's Hazard in its lowest bits, and then its booleans.
type flags uint8

const (
	implicitFlag flags = (hazardBits + 1) << iota
	effectFlag
	feedFlag

	hazardBits = 3
)

func (f flags) when(set bool) flags {
	if set {
		return f
	}
	return 0
}

type value struct {
	dtype tensor.DType
	shape tensor.Shape
}

// A sparse column takes no room past the last element that was set.
type sparse[T any] []T

func (s sparse[T]) get(id NodeID) (v T) {
	if int(id) < len(s) {
		v = s[id]
	}
	return v
}

func (s *sparse[T]) set(id NodeID, v T) {
	if int(id) >= cap(*s) {
		*s = slices.Grow(*s, 2*int(id)+1-len(*s)) // append's own steps would leave five times as much behind
	}
	*s = (*s)[:max(len(*s), int(id)+1)]
	(*s)[id] = v
}

// setAmong is set for a column that is likely to be filled, up to so many nodes.
func (s *sparse[T]) setAmong(nodes int, id NodeID, v T) {
	if *s == nil {
		*s = make(sparse[T], 0, nodes)
	}
	s.set(id, v)
}

// Len returns the number of nodes.
func (g *Graph) Len() int { return len(g.typ) }

// Node returns all that is known of a node.
func (g *Graph) Node(id NodeID) Node {
	v := g.values[g.value.get(id)]
	n := Node{
		Name: g.Name(id), Type: g.strings[g.typ[id]], Rank: g.Rank(id),
		DType: v.dtype, Shape: v.shape,
		Scope: g.scope.get(id), Implicit: g.Implicit(id), Effect: g.Effect(id), Feed: g.Feed(id),
		Hazard: g.Hazard(id), Omitted: g.Omitted(id), Source: g.strings[g.source.get(id)],
		Pos: Pos{File: g.strings[g.firstFile+g.file.get(id)]},
	}
	if place := int(g.place[id]); place > 0 {
		n.Pos.Line = place
	} else {
		n.Pos.Offset = ^place
	}
	if cost := g.cost.get(id); cost > 0 {
		n.Cost, n.HasCost = cost-1, true
	}
	return n
}

// Name is Node(id).Name, but cheaper.
func (g *Graph) Name(id NodeID) string { return g.name.get(id) }

// Rank is Node(id).Rank, but cheaper.
func (g *Graph) Rank(id NodeID) int { return int(g.rank.get(id)) }

// ScopeOf is Node(id).Scope, but cheaper.
func (g *Graph) ScopeOf(id NodeID) ScopeID { return g.scope.get(id) }

// Implicit is Node(id).Implicit, but cheaper.
func (g *Graph) Implicit(id NodeID) bool { return g.flags[id]&implicitFlag != 0 }

// Effect is Node(id).Effect, but cheaper.
func (g *Graph) Effect(id NodeID) bool { return g.flags[id]&effectFlag != 0 }

// Feed is Node(id).Feed, but cheaper.
func (g *Graph) Feed(id NodeID) bool { return g.flags[id]&feedFlag != 0 }

// Hazard is Node(id).Hazard, but cheaper.
func (g *Graph) Hazard(id NodeID) Hazard { return Hazard(g.flags[id] & hazardBits) }

// Omitted is Node(id).Omitted, but cheaper.
func (g *Graph) Omitted(id NodeID) int { return int(g.omitted.get(id)) }

// Origin returns the node of which id is a copy, or id itself.
// See [Builder.SetOrigin].
func (g *Graph) Origin(id NodeID) NodeID {
	if o := g.origin.get(id); o > 0 {
		return o - 1
	}
	return id
}

// Communicates reports whether the node is an op.
func (g *Graph) Communicates(id NodeID) bool { return g.op[id] >= 0 }

// Op returns what a node communicates. Its Kind is Compute if it does not.
func (g *Graph) Op(id NodeID) Op {
	if !g.Communicates(id) {
		return Op{}
	}
	o := &g.ops[g.op[id]]
	v, d := &g.values[o.value], &g.details[o.details]
	return Op{
		Kind: o.kind, Group: o.group, Key: o.key, DType: v.dtype, Shape: v.shape,
		Reduce: tensor.Reduction(g.strings[o.reduce]), Attrs: g.strings[o.attrs],
		Root: int(o.root), Peer: int(o.peer), Pairs: g.pairs[id], Batch: int(o.batch), Async: o.async,
		Splits: d.splits, Call: d.call,
	}
}

// HasDetails reports whether any op has Splits or a Call.
func (g *Graph) HasDetails() bool { return len(g.details) > 1 }

// Dones yields the nodes that wait for an asynchronous op to finish.
func (g *Graph) Dones(start NodeID) iter.Seq[NodeID] {
	return func(yield func(NodeID) bool) {
		if !g.Communicates(start) || g.ops[g.op[start]].done == None || !yield(g.ops[g.op[start]].done) {
			return
		}
		for _, done := range g.moreDones[start] {
			if !yield(done) {
				return
			}
		}
	}
}

// Awaits reports whether a node is one of an op's Dones.
func (g *Graph) Awaits(id, start NodeID) bool {
	return g.Communicates(start) && (g.ops[g.op[start]].done == id || slices.Contains(g.moreDones[start], id))
}

// Inputs yields the nodes that id waits for, in the order in which their edges
// were added. A node is yielded once for each edge.
func (g *Graph) Inputs(id NodeID) iter.Seq2[NodeID, EdgeKind] {
	return func(yield func(NodeID, EdgeKind) bool) {
		e := g.edges
		start, end := e.start[id], e.start[id+1]
		kinds := e.kind[start:end]
		for i, from := range e.from[start:end] {
			if !yield(from, kinds[i]) {
				return
			}
		}
	}
}

// NumEdges returns the number of edges.
func (g *Graph) NumEdges() int { return len(g.edges.from) }

// Traits returns what holds for the graph as a whole.
func (g *Graph) Traits() Traits { return g.traits }

// Ranks returns, in rising order, the ranks that have a node or are in a group.
func (g *Graph) Ranks() []int { return g.ranks }

// Groups returns the groups, indexed by GroupID.
func (g *Graph) Groups() []Group { return g.groups }

// Scopes returns the scopes, indexed by ScopeID. The first is the top level,
// and each comes after its parent.
func (g *Graph) Scopes() []Scope { return g.scopes }

// Ports returns the nodes through which added edges enter and leave a scope.
func (g *Graph) Ports(s ScopeID) Ports { return g.ports[s] }

// Steps returns the steps.
func (g *Graph) Steps() []Step { return g.steps }

// Outputs returns what a user may fetch besides the steps. See [Builder.AddOutput].
func (g *Graph) Outputs() []Step { return g.outs }

// Notes returns what the graph's maker knows that its nodes cannot show.
func (g *Graph) Notes() []Note { return g.notes }
