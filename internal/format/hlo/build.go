package hlo

import (
	"crypto/sha256"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/format"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A site is the instruction that a node stands for.
type site struct {
	comp  *computation
	index int32
}

func (s site) instruction() *instruction { return &s.comp.body[s.index] }

// A builder turns modules into one SPMD graph.
type builder struct {
	graph.Builder
	opts   format.Options
	sites  []site // by node; zero for a node inside a caller that no edge can name
	groups map[[sha256.Size]byte]graph.GroupID
	names  map[string]bool // of groups
	arrays map[string]array
	notes  format.Notes
	batch  int

	// Of the module at hand:
	module  *module
	keys    map[string]int
	first   map[*computation][2]graph.NodeID // the nodes of its first copy
	wrapped map[*computation]bool            // its collectives were added as a batch
}

type array struct {
	dtype tensor.DType
	shape tensor.Shape
}

// A span is the nodes of one instruction. Edges go into head and out of tail,
// which differ only for a caller.
type span struct {
	head, tail graph.NodeID
	ops        graph.NodeID  // how many, from head on
	scope      graph.ScopeID // of an asynchronous caller, which awaits its exit
	last       graph.NodeID  // of that scope
	used, done bool
}

func newBuilder(opts format.Options) *builder {
	return &builder{
		opts: opts, groups: map[[sha256.Size]byte]graph.GroupID{}, names: map[string]bool{},
		arrays: map[string]array{},
	}
}

func (b *builder) begin(m *module) {
	b.module, b.keys = m, map[string]int{}
	b.first, b.wrapped = map[*computation][2]graph.NodeID{}, map[*computation]bool{}
}

// addModule adds a module, and returns the steps that run it: the entry, and any
// computation that communicates but that nothing calls.
func (b *builder) addModule(m *module) (steps []graph.Step) {
	b.begin(m)
	b.ShareText(format.String(m.file.Data))
	first, nodes := graph.NodeID(b.Len()), 0
	for _, c := range m.computations {
		if c.communicates || c == m.entry {
			nodes += len(c.body) + 4
		}
	}
	b.Grow(nodes, 0, 2*nodes)
	b.sites = slices.Grow(b.sites, nodes)
	steps = append(steps, graph.Step{Name: m.name, Targets: b.addBody(m.entry, 0, graph.None)})
	for _, c := range slices.Backward(m.computations) {
		if _, reached := b.first[c]; c.communicates && !reached && !b.wrapped[c] {
			steps = append(steps, graph.Step{Name: m.name + "/" + c.name, Targets: b.addBody(c, 0, graph.None)})
		}
	}
	b.noteLookalikes(m, first)
	return steps
}

func (b *builder) addNode(at site, scope graph.ScopeID, implicit bool) graph.NodeID {
	in := at.instruction()
	n := graph.Node{Name: in.name, Type: in.opcode, Scope: scope, Implicit: implicit}
	n.Pos = graph.Pos{File: b.module.file.Name, Line: at.line()}
	// Without targets all of a module runs, so no edge can add a change of state.
	n.Effect = len(b.opts.Targets) > 0 && in.changesState()
	if in.launches() {
		n.Source = b.module.source(in)
	}
	if !b.opts.SkipShapes || in.comm != nil {
		a := b.array(in.shape)
		n.DType, n.Shape = a.dtype, a.shape
	}
	b.sites = append(b.sites, at)
	return b.Add(n)
}

// addJoin adds a node at which paths join inside a caller.
func (b *builder) addJoin(at site, scope graph.ScopeID, inputs ...graph.NodeID) graph.NodeID {
	id := b.addNode(at, scope, true)
	b.sites[id] = site{}
	for _, from := range inputs {
		b.AddEdge(from, id, graph.Control)
	}
	return id
}

func (b *builder) array(shape string) array {
	a, ok := b.arrays[shape]
	if !ok {
		a.dtype, a.shape = firstArray(shape)
		b.arrays[shape] = a
	}
	return a
}

// addBody adds a copy of a computation that follows enter, and returns the nodes
// that nothing in it waits for.
func (b *builder) addBody(c *computation, scope graph.ScopeID, enter graph.NodeID) (sinks []graph.NodeID) {
	first, copied := b.first[c]
	start, spans, issued := graph.NodeID(b.Len()), make([]span, len(c.body)), graph.None
	transfers := b.pairTransfers(c.collectives())
	for i := range c.body {
		in, at, s := &c.body[i], site{c, int32(i)}, &spans[i]
		*s = b.addInstruction(at, scope, transfers)
		waits := c.startOf(in)
		if waits >= 0 {
			b.finish(&spans[waits], s.head)
		}
		for head := s.head; head < s.head+max(s.ops, 1); head++ {
			for j, from := range in.inputs() {
				kind := graph.Data
				if j >= len(in.operands) {
					kind = graph.Control
				}
				b.AddEdge(spans[from].tail, head, kind)
				spans[from].used = true
			}
			if enter != graph.None && len(in.operands) == 0 {
				b.AddEdge(enter, head, graph.Control)
			}
			if b.module.scheduled && issued != graph.None && (in.launches() || waits >= 0) {
				b.AddEdge(issued, head, graph.Recorded)
			}
		}
		if in.launches() || waits >= 0 {
			issued = s.tail
		}
	}
	for i, s := range spans {
		if in := &c.body[i]; (s.ops > 0 || s.scope != 0) && in.starts() && !s.done {
			b.notes.Add(finding.StartNotAwaited{Computation: c.name, Op: site{c, int32(i)}.describe()})
			if s.scope != 0 {
				sinks = append(sinks, s.last)
			}
		}
		if !s.used {
			sinks = append(sinks, s.tail)
		}
	}
	// Every copy of a computation has the same nodes in the same order.
	if !copied {
		b.first[c] = [2]graph.NodeID{start, graph.NodeID(b.Len())}
	}
	for id := first[0]; id < first[1]; id++ {
		b.SetOrigin(start+id-first[0], id)
	}
	return sinks
}

func (b *builder) addInstruction(at site, scope graph.ScopeID, transfers map[*instruction]string) span {
	in := at.instruction()
	if in.calls {
		if members := batchOf(at); members != nil {
			return b.addBatch(at, members, scope)
		}
		return b.addCaller(at, scope)
	}
	id := b.addNode(at, scope, false)
	if in.comm == nil {
		return span{head: id, tail: id}
	}
	b.SetOp(id, b.keyedOp(at, in.name, transfers))
	return span{head: id, tail: id, ops: 1}
}

// finish makes done wait for what an asynchronous instruction started.
func (b *builder) finish(s *span, done graph.NodeID) {
	if s.done {
		return
	}
	s.done = true
	for i := range s.ops {
		b.SetDone(s.head+i, done)
	}
	if s.scope != 0 {
		b.AddEdge(s.last, done, graph.Control)
		b.SetPorts(s.scope, graph.Ports{Enter: s.head, Return: graph.None, Exit: done})
	}
}

// addCaller adds a call, loop or conditional. XLA runs each as one instruction:
// all of it follows its inputs, and all of it precedes its users.
func (b *builder) addCaller(at site, parent graph.ScopeID) span {
	in := at.instruction()
	enter := b.addNode(at, parent, true)
	nest := func(kind graph.ScopeKind, parent graph.ScopeID, repeat bool) graph.ScopeID {
		return b.AddScope(graph.Scope{Kind: kind, Parent: parent, Name: in.name, Whole: true, Repeat: repeat})
	}
	run := func(c *computation, scope graph.ScopeID, after graph.NodeID) graph.NodeID {
		if !c.communicates {
			return b.addJoin(at, scope, after)
		}
		return b.addJoin(at, scope, b.addBody(c, scope, after)...)
	}
	var scope graph.ScopeID
	var ends []graph.NodeID
	switch in.action() {
	case "conditional":
		scope = nest(graph.Cond, parent, false)
		for _, c := range in.callees {
			ends = append(ends, run(c, nest(graph.Branch, scope, false), enter))
		}
	case "while":
		// Iterations cannot overlap, so the first stands for them all.
		test, body := in.callees[0], in.callees[len(in.callees)-1]
		scope = nest(graph.Loop, parent, false)
		tested := run(test, nest(graph.Call, scope, false), enter)
		choice := nest(graph.Cond, scope, false)
		again := nest(graph.Branch, choice, false)
		ran := run(body, nest(graph.Call, again, false), tested)
		ends = append(ends, run(test, nest(graph.Call, again, true), ran))
		ends = append(ends, b.addJoin(at, nest(graph.Branch, choice, false), tested))
	default:
		if action := in.action(); action != "call" && action != "fusion" && action != "async" {
			b.notes.Add(finding.CallCountUnknown{Op: at.describe()})
		}
		scope, ends = nest(graph.Call, parent, false), []graph.NodeID{enter}
		for _, c := range in.callees {
			ends[0] = run(c, nest(graph.Call, scope, false), ends[0])
		}
	}
	exit := b.addNode(at, parent, false)
	if in.starts() {
		b.AddEdge(enter, exit, graph.Control)
		b.SetPorts(scope, graph.Ports{Enter: enter, Return: graph.None, Exit: graph.None})
		return span{head: enter, tail: exit, scope: scope, last: b.addJoin(at, parent, ends...)}
	}
	for _, end := range ends {
		b.AddEdge(end, exit, graph.Control)
	}
	b.SetPorts(scope, graph.Ports{Enter: enter, Return: graph.None, Exit: exit})
	return span{head: enter, tail: exit}
}
