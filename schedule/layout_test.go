package schedule_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/tensor"
)

// This file does for a source what a reader and a writer do for a file. It lays the
// source out as package graph asks, and writes a patch back into it.

// A layout is a source with every branch, and with each loop unrolled a few times.
// The indexes of its copies and scopes are their IDs in the graph.
type layout struct {
	*inliner
	scopes []graph.Scope
	ports  []graph.Ports
	// choices names the choice that each Cond makes, and ways numbers each Branch.
	choices map[graph.ScopeID]string
	ways    map[graph.ScopeID]int
}

func (s source) layOut() *layout {
	l := &layout{inliner: newInliner(s), choices: map[graph.ScopeID]string{}, ways: map[graph.ScopeID]int{}}
	l.nest(site{}, graph.Scope{})
	l.block = l.layOutBlock
	l.copyBody(s.bodies[0], site{})
	return l
}

// nest adds a scope without ports.
func (l *layout) nest(at site, scope graph.Scope) site {
	scope.Parent, scope.Whole = graph.ScopeID(at.scope), !scope.Open
	at.scope = len(l.scopes)
	l.scopes = append(l.scopes, scope)
	l.ports = append(l.ports, graph.Ports{Enter: graph.None, Return: graph.None, Exit: graph.None})
	return at
}

func (l *layout) returnAt(at site, end int) {
	if !l.atomic { // or else the end waits for everything anyway
		l.ports[at.scope].Return = graph.NodeID(end)
	}
}

func (l *layout) branch(cond site, way int, open bool) site {
	at := l.nest(cond, graph.Scope{Kind: graph.Branch, Open: open})
	l.ways[graph.ScopeID(at.scope)] = way
	return at
}

func (l *layout) layOutBlock(b block, at site) {
	kinds := map[string]graph.ScopeKind{"call": graph.Call, "cond": graph.Cond, "loop": graph.Loop}
	at = l.nest(at, graph.Scope{Kind: kinds[b.kind], Name: b.name, Open: b.open})
	l.ports[at.scope].Exit = graph.NodeID(l.latest[b.exit])
	if !b.open || len(b.inputs)%2 == 0 { // an open conditional can do without
		l.ports[at.scope].Enter = graph.NodeID(l.latest[b.enter])
	}
	rank := l.nodes[b.enter].rank
	switch b.kind {
	case "call":
		l.returnAt(at, l.call(b, 0, at.inside(b, rank, "")))
	case "cond":
		l.choices[graph.ScopeID(at.scope)] = at.path + b.name
		for way := range b.bodies {
			branch := l.branch(at, way, b.open)
			l.returnAt(branch, l.call(b, way, branch.inside(b, rank, fmt.Sprint("#", way))))
		}
	case "loop":
		values := l.unroll(b, at, l.held(at, l.latestOf(b.inputs), l.latest[b.enter]), 0)
		l.leave(b, values, values...)
	}
}

// unroll adds a loop's test after i iterations and all that may follow it, and
// returns the values with which the loop ends.
func (l *layout) unroll(b block, at site, values []int, i int) []int {
	rank := l.nodes[b.enter].rank
	test := l.nest(at, graph.Scope{Name: "test", Repeat: i > 0})
	_, tested := l.run(b.bodies[0], test.inside(b, rank, fmt.Sprint("?", i)), values, values[0])
	l.returnAt(test, tested)
	if i == 3 || i == 1 && l.atomic {
		return l.held(at, values, tested)
	}
	cond := l.nest(at, graph.Scope{Kind: graph.Cond, Repeat: i > 0})
	l.choices[graph.ScopeID(cond.scope)] = fmt.Sprint(at.path, b.name, "#", i)
	again, done := l.branch(cond, 0, false), l.branch(cond, 1, false)
	iteration := l.nest(again, graph.Scope{Name: "body"})
	results, end := l.run(b.bodies[1], iteration.inside(b, rank, fmt.Sprint("#", i)), values, values[0], tested)
	l.returnAt(iteration, end)
	later := l.unroll(b, again, l.held(iteration, results, end), i+1)
	ends := l.held(done, values, tested)
	for k := range ends {
		ends[k] = l.join(at, ends[k], later[k])
	}
	return ends
}

func stepName(i int) string { return fmt.Sprint("step", i) }

func (l *layout) graph() (*graph.Graph, error) {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: l.spmd, Prefix: l.trace})
	for i, ranks := range l.groups {
		b.AddGroup(graph.Group{Name: fmt.Sprint("g", i), Ranks: ranks, ReusesKeys: len(l.bodies) > 1})
	}
	for i, scope := range l.scopes[1:] {
		b.SetPorts(b.AddScope(scope), l.ports[i+1])
	}
	for id, n := range l.copies {
		made := graph.Node{Name: "join", Rank: n.rank, Scope: graph.ScopeID(l.sites[id].scope), Implicit: true}
		i := l.written[id]
		if i == nobody {
			b.Add(made)
			continue
		}
		// Few distinct costs make many ties, which the listing must not decide.
		made.Cost, made.HasCost = time.Duration((i*i+i/3+len(l.nodes))%4)*time.Millisecond, true
		if len(l.bodies) > 1 && n.op != "" {
			made.Cost *= 10 // or the many compute nodes of a block would hide it
		}
		made.Name, made.Implicit = l.nodes[i].name, false
		kind, _ := graph.ParseKind(n.op)
		op := graph.Op{
			Kind: kind, Group: graph.GroupID(n.group), Key: l.nodes[i].key, Peer: n.peer, Pairs: n.pairs,
			DType: tensor.Float32, Shape: tensor.Shape{int64(n.size)}, Async: n.async,
		}
		if n.batch != "" {
			op.Batch = 1 + slices.IndexFunc(l.nodes, func(other node) bool { return other.batch == l.nodes[i].batch })
		}
		b.AddOp(made, op)
		if origin := slices.Index(l.written, i); origin != id {
			b.SetOrigin(graph.NodeID(id), graph.NodeID(origin))
		}
	}
	kinds := [...]graph.EdgeKind{plain: graph.Data, weak: graph.Weak, recorded: graph.Recorded}
	for id, n := range l.copies {
		for _, e := range n.after {
			if e.kind == awaits {
				b.SetDone(graph.NodeID(e.from), graph.NodeID(id))
			} else {
				b.AddEdge(graph.NodeID(e.from), graph.NodeID(id), kinds[e.kind])
			}
		}
	}
	for i, labels := range l.steps {
		var targets []graph.NodeID
		for id := range l.copies {
			if slices.Contains(labels, l.copies[id].label()) {
				targets = append(targets, graph.NodeID(id))
			}
		}
		b.AddStep(stepName(i), targets...)
	}
	return b.Build()
}

// patched returns the source with a patch's edges. Each must be one that could be written:
// within one body, or into a branch that is open.
func (l *layout) patched(p graph.Patch) (source, error) {
	s := l.source
	s.nodes = slices.Clone(s.nodes)
	for _, e := range p {
		scope := l.sites[e.To].scope
		for scope != l.sites[e.From].scope && l.scopes[scope].Open {
			scope = int(l.scopes[scope].Parent)
		}
		from, to := l.written[e.From], l.written[e.To]
		if scope != l.sites[e.From].scope || from == nobody || to == nobody {
			return s, fmt.Errorf("the edge %v cannot be written", l.names(graph.Patch{e}))
		}
		s.nodes[to].after = append(slices.Clip(s.nodes[to].after), edge{from: from})
	}
	return s, nil
}

// names lists a patch as it would be written, in sorted order.
func (l *layout) names(p graph.Patch) (names []string) {
	for _, e := range p {
		names = append(names, l.copies[e.From].label()+">"+l.copies[e.To].label())
	}
	slices.Sort(names)
	return names
}

// shuffled returns the source listed in a random order, in which batches keep theirs.
func (s source) shuffled(random *rand.Rand) source {
	s.bodies = slices.Clone(s.bodies)
	for which := range s.bodies {
		b := &s.bodies[which]
		b.nodes, b.blocks = shuffled(random, b.nodes), shuffled(random, b.blocks)
		for i := range b.nodes {
			for k := i + 1; k < len(b.nodes); k++ {
				x, y := &s.nodes[b.nodes[i]], &s.nodes[b.nodes[k]]
				if x.batch != "" && x.batch == y.batch && x.rank == y.rank && b.nodes[i] > b.nodes[k] {
					b.nodes[i], b.nodes[k] = b.nodes[k], b.nodes[i]
				}
			}
		}
	}
	return s
}

func shuffled[T any](random *rand.Rand, list []T) []T {
	list = slices.Clone(list)
	random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}
