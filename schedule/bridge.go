package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
)

// A bridger adds an edge at each gap of a sweep.
type bridger struct {
	*sweep
	patch graph.Patch
	// spans holds, for each edge of the patch, the pair that it was added for.
	spans []pair
	// withheld is a port that was left alone since another step runs it too, or None.
	withheld graph.NodeID
}

// bridgeOrder returns the edges that make each lane follow an order. It sweeps
// the graph as written: that the contraction orders two instances does not mean
// that every rank does.
func (a *analysis) bridgeOrder(order []int32, d *demand) *bridger {
	b := &bridger{sweep: a.newSweep(a.Enforced(), order), withheld: graph.None}
	b.demand, b.bridge = d, b.connect
	b.run(order)
	return b
}

// tail returns the node that later launches must wait for, or -1.
func (a *analysis) tail(launch int32) int32 {
	if a.mode(launch) != floating {
		return a.Launches[launch].Node
	}
	tail := int32(-1)
	a.Dones(launch, func(done int32) {
		if tail < 0 {
			tail = done
		}
	})
	return tail
}

// connect orders a pair through the ports of the scopes between them, as
// [graph.Ports] lays down. Where ports are lacking the gap stays, for the final
// check to find.
func (b *bridger) connect(p pair) {
	g, first, then := b.Graph, b.Launches[p.first].Node, b.Launches[p.then].Node
	tail := b.tail(p.first)
	if tail < 0 {
		return
	}
	follows := func(from, to int32) bool { return from == to || b.reach.PrecedesGiven(from, to, first, then) }
	ordered := func() bool { return b.leads(tail, entry{node: first, launch: p.first}, then) }
	add := func(from, to graph.NodeID) {
		if from == graph.None || to == graph.None {
			return
		}
		if !b.demand.allows(b.demand.class(first), b.demand.class(int32(to))) {
			b.withheld = to
			return
		}
		b.patch, b.spans = append(b.patch, graph.Edge{From: from, To: to}), append(b.spans, p)
		for e := range g.Copies(graph.Edge{From: from, To: to}) {
			b.reach.Add(b.Vertex(e.From), b.Vertex(e.To))
		}
	}
	from, to := graph.NodeID(tail), graph.NodeID(then)
	if g.ScopeOf(from) == g.ScopeOf(to) {
		add(from, to)
		return
	}
	common := b.Common(g.ScopeOf(from), g.ScopeOf(to))
	for s := g.ScopeOf(from); s != common; s = b.Parent(s) {
		ports := g.Ports(s)
		if ports.Return != graph.None && !follows(tail, int32(ports.Return)) && !ordered() {
			add(from, ports.Return)
		}
		if scope := g.Scopes()[s]; ports.Exit != graph.None || !scope.Open || scope.Kind == graph.Cond {
			from = ports.Exit
		}
	}
	var entered []graph.ScopeID
	for s := g.ScopeOf(to); s != common; s = b.Parent(s) {
		entered = append(entered, s)
	}
	for _, s := range slices.Backward(entered) {
		if enter := g.Ports(s).Enter; enter != graph.None || !g.Scopes()[s].Open {
			to = enter
			break
		}
	}
	if !ordered() {
		add(from, to)
	}
}
