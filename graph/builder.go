package graph

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/lockstep-sched/lockstep/tensor"
)

// A Builder assembles a Graph. The zero Builder is ready to use. Its methods do
// not fail; Build reports the first fault. Nodes may be added in any order, and
// an edge may name a node that is added later.
//
// A Builder keeps the strings that it is given, and copies the slices. It shares
// what an [Op] points to.
type Builder struct {
	g     Graph
	edges edgeList
	err   error

	stringIDs map[string]int32
	valueIDs  map[string]int32
	detailIDs map[details]int32
	scratch   []byte
	targets   []NodeID  // of the latest outputs
	recent    [64]int32 // strings, by a hash that is cheaper than the map's
}

func (b *Builder) init() {
	if b.stringIDs != nil {
		return
	}
	b.g.strings, b.stringIDs = []string{""}, map[string]int32{"": 0}
	b.g.values, b.valueIDs = []value{{}}, map[string]int32{}
	b.g.details, b.detailIDs = []details{{}}, map[details]int32{}
	b.g.scopes, b.g.ports = []Scope{{}}, []Ports{noPorts}
}

var noPorts = Ports{None, None, None}

// Grow makes room for that many more nodes, ops among them, and edges.
func (b *Builder) Grow(nodes, ops, edges int) {
	g := &b.g
	g.ops, g.flags = slices.Grow(g.ops, ops), slices.Grow(g.flags, nodes)
	for _, column := range []*[]int32{&g.typ, &g.place, &g.op} {
		*column = slices.Grow(*column, nodes)
	}
	b.edges.grow(edges)
}

// Len returns the number of nodes so far, which is the ID of the next.
func (b *Builder) Len() int { return b.g.Len() }

// SetTraits describes the graph as a whole.
func (b *Builder) SetTraits(t Traits) { b.g.traits = t }

// Add adds a compute node.
func (b *Builder) Add(n Node) NodeID {
	b.init()
	g := &b.g
	id, place := NodeID(g.Len()), ^int32(min(max(n.Pos.Offset, 0), math.MaxInt32))
	if n.Pos.Line > 0 {
		place = int32(min(n.Pos.Line, math.MaxInt32))
	}
	g.typ = append(g.typ, b.intern(n.Type))
	g.flags = append(g.flags, flags(min(n.Hazard, MayFail))|
		implicitFlag.when(n.Implicit)|effectFlag.when(n.Effect)|feedFlag.when(n.Feed))
	g.place = append(g.place, place)
	g.op = append(g.op, -1)
	g.name.set(cap(g.typ), id, n.Name)
	if id == 0 {
		g.firstFile = b.intern(n.Pos.File)
	}
	if n.Pos.File != g.strings[g.firstFile] {
		g.file.setAmong(cap(g.typ), id, b.intern(n.Pos.File)-g.firstFile)
	}
	if n.Rank != 0 {
		g.rank.setAmong(cap(g.typ), id, int32(n.Rank))
	}
	// Most nodes have none of these, and the tests cost less than calls would.
	if n.DType != "" || n.Shape != nil {
		g.value.set(id, b.internValue(n.DType, n.Shape))
	}
	if n.Scope != 0 {
		g.scope.setAmong(cap(g.typ), id, n.Scope)
	}
	if n.Source != "" {
		g.source.set(id, b.intern(n.Source))
	}
	if n.Omitted > 0 {
		g.omitted.set(id, int32(min(n.Omitted, math.MaxInt32)))
	}
	if n.HasCost {
		g.cost.set(id, min(n.Cost, math.MaxInt64-1)+1)
	}
	switch {
	case n.Rank < NoRank || n.Rank > math.MaxInt32:
		b.fail(&NodeError{n, "the rank is out of range"})
	case n.Cost < 0:
		b.fail(&NodeError{n, "the cost is negative"})
	}
	return id
}

// AddOp adds a node that communicates.
func (b *Builder) AddOp(n Node, o Op) NodeID {
	id := b.Add(n)
	b.SetOp(id, o)
	return id
}

// SetOp makes a compute node communicate. An Op of kind Compute does nothing.
func (b *Builder) SetOp(id NodeID, o Op) {
	if !b.has(id) || o.Kind == Compute {
		return
	}
	g := &b.g
	if g.Communicates(id) {
		b.fail(&NodeError{g.Node(id), "it already has an op"})
	}
	for _, n := range [...]int{o.Root, o.Peer, o.Batch} {
		if n != int(int32(n)) {
			b.fail(&NodeError{g.Node(id), fmt.Sprintf("%d is out of range", n)})
		}
	}
	if o.Splits != nil && len(o.Splits.Send)+len(o.Splits.Recv) == 0 {
		o.Splits = nil
	}
	if cause := o.Splits.fault(o.Kind); cause != "" {
		b.fail(&NodeError{g.Node(id), cause})
	}
	g.op[id] = int32(len(g.ops))
	g.ops = append(g.ops, op{
		kind: o.Kind, group: o.Group, key: o.Key, value: b.internValue(o.DType, o.Shape),
		reduce: b.intern(string(o.Reduce)), attrs: b.intern(o.Attrs),
		root: int32(o.Root), peer: int32(o.Peer), batch: int32(o.Batch), async: o.Async, done: None,
		details: b.internDetails(details{o.Splits, o.Call}),
	})
	if o.Pairs != nil {
		if g.pairs == nil {
			g.pairs = map[NodeID][][2]int{}
		}
		g.pairs[id] = slices.Clone(o.Pairs)
	}
}

// SetDone makes an op asynchronous, and a compute node wait until it has
// finished. Several nodes may wait for one op, and one node for several ops.
func (b *Builder) SetDone(start, done NodeID) {
	if !b.has(start) || !b.has(done) {
		return
	}
	g := &b.g
	if !g.Communicates(start) {
		b.fail(&NodeError{g.Node(done), fmt.Sprintf("it waits for %q, which does not communicate", g.Name(start))})
		return
	}
	o := &g.ops[g.op[start]]
	switch {
	case o.done == None:
		o.async, o.done = true, done
	case g.moreDones == nil:
		g.moreDones = map[NodeID][]NodeID{start: {done}}
	default:
		g.moreDones[start] = append(g.moreDones[start], done)
	}
	b.AddEdge(start, done, Data)
}

// SetOrigin records that the graph's file holds one node where the graph has
// several: in a function with many callers, in the iterations of a loop, or in
// an op that stands for several ranks. The origin must be the first of them.
func (b *Builder) SetOrigin(id, origin NodeID) {
	switch {
	case !b.has(id) || !b.has(origin):
	case origin > id:
		b.fail(&NodeError{b.g.Node(id), "it comes before its origin"})
	default:
		b.g.origin.set(id, b.g.Origin(origin)+1)
	}
}

// AddEdge makes to wait for from.
func (b *Builder) AddEdge(from, to NodeID, kind EdgeKind) { b.edges.add(from, to, kind, b.Len()) }

// AddGroup adds a communicator.
func (b *Builder) AddGroup(g Group) GroupID {
	g.Ranks, g.Parts = slices.Clone(g.Ranks), slices.Clone(g.Parts)
	for i, part := range g.Parts {
		g.Parts[i] = slices.Clone(part)
	}
	b.g.groups = append(b.g.groups, g)
	return GroupID(len(b.g.groups) - 1)
}

// AddScope adds a scope without ports. Its parent must be there already.
func (b *Builder) AddScope(s Scope) ScopeID {
	b.init()
	b.g.scopes, b.g.ports = append(b.g.scopes, s), append(b.g.ports, noPorts)
	return ScopeID(len(b.g.scopes) - 1)
}

// SetPorts gives a scope its ports.
func (b *Builder) SetPorts(s ScopeID, p Ports) {
	if s <= 0 || int(s) >= len(b.g.ports) {
		b.fail(fmt.Errorf("there is no scope %d", s))
		return
	}
	b.g.ports[s] = p
}

// AddStep adds a step.
func (b *Builder) AddStep(name string, targets ...NodeID) {
	b.g.steps = append(b.g.steps, Step{name, slices.Clone(targets)})
}

// AddOutput adds something that the user may fetch by itself, though nothing
// says that they do. Its ops are checked and ordered as part of the steps, or of
// the whole graph, but it is guarded as a step is: see [Node.Feed] and [Node.Effect].
func (b *Builder) AddOutput(name string, targets ...NodeID) {
	if n := len(b.g.outs); n == cap(b.g.outs) {
		b.g.outs = slices.Grow(b.g.outs, n) // append's own steps would leave five times as much behind
	}
	// A large graph has an output for each variable, so their targets share blocks.
	if len(targets) > cap(b.targets)-len(b.targets) {
		b.targets = make([]NodeID, 0, max(len(targets), min(2*cap(b.targets), 1<<12), 8))
	}
	first := len(b.targets)
	b.targets = append(b.targets, targets...)
	b.g.outs = append(b.g.outs, Step{name, slices.Clip(b.targets[first:])})
}

// Annotate adds a note.
func (b *Builder) Annotate(n Note) {
	n.Nodes = slices.Clone(n.Nodes)
	b.g.notes = append(b.g.notes, n)
}

// Build checks and returns the graph, and leaves the Builder empty.
// A fault in one node is a [*NodeError].
func (b *Builder) Build() (*Graph, error) {
	b.init()
	g, list, err := b.g, b.edges, b.err
	*b = Builder{}
	if err != nil {
		return nil, err
	}
	if g.edges, err = list.index(g.Len()); err != nil {
		return nil, err
	}
	if err := g.validate(); err != nil {
		return nil, err
	}
	g.ranks, g.copies = g.collectRanks(), sync.OnceValue(g.indexCopies)
	return &g, nil
}

func (g *Graph) collectRanks() []int {
	var ranks []int
	for _, group := range g.groups {
		ranks = append(ranks, slices.Concat(group.Communicators()...)...)
	}
	if !g.traits.SPMD || ranks == nil {
		seen, last := map[int32]bool{}, int32(NoRank)
		for id := range NodeID(g.Len()) {
			r := g.rank.get(id)
			if r != last && r != NoRank && !seen[r] {
				seen[r], ranks = true, append(ranks, int(r))
			}
			last = r
		}
	}
	slices.Sort(ranks)
	return slices.Clip(slices.Compact(ranks))
}

func (b *Builder) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *Builder) has(id NodeID) bool { return uint(id) < uint(len(b.g.typ)) || b.lacks(id) }

func (b *Builder) lacks(id NodeID) bool {
	b.fail(fmt.Errorf("there is no node %d", id))
	return false
}

func (b *Builder) intern(s string) int32 {
	if s == "" {
		return 0
	}
	recent := &b.recent[(len(s)*31+int(s[0])*7+int(s[len(s)-1]))%len(b.recent)]
	if b.g.strings[*recent] == s {
		return *recent
	}
	id, ok := b.stringIDs[s]
	if !ok {
		id = int32(len(b.g.strings))
		b.g.strings, b.stringIDs[s] = append(b.g.strings, s), id
	}
	*recent = id
	return id
}

func (b *Builder) internValue(dtype tensor.DType, shape tensor.Shape) int32 {
	if dtype == "" && shape == nil {
		return 0
	}
	key := b.scratch[:0]
	if shape != nil {
		key = binary.AppendUvarint(key, uint64(len(shape)+1))
	} else {
		key = append(key, 0)
	}
	for _, d := range shape {
		key = binary.AppendVarint(key, d)
	}
	key = append(key, dtype...)
	b.scratch = key
	id, ok := b.valueIDs[string(key)]
	if !ok {
		id = int32(len(b.g.values))
		b.g.values, b.valueIDs[string(key)] = append(b.g.values, value{dtype, slices.Clip(slices.Clone(shape))}), id
	}
	return id
}
