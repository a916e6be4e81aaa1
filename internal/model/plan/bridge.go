package plan

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
)

// A bridger adds an edge at each gap of a sweep.
type bridger struct {
	*program.Program
	*prove.Sweep
	patch graph.Patch
	// pairs holds, for each edge of the patch, the pair that it was added for.
	pairs []prove.Pair
	// withheld is a port that was left alone since another step runs it too, or None.
	withheld graph.NodeID
}

// bridge finds the edges that make each lane follow an order. It sweeps the graph
// as written: that the order has A before B because rank 1 does, does not mean
// that rank 0 does.
func bridge(p *program.Program, order []program.NodeID, demand *program.Demand) *bridger {
	b := &bridger{Program: p, Sweep: prove.NewSweep(p, p.Enforced(), order), withheld: graph.None}
	b.patch, b.pairs = make(graph.Patch, 0, len(p.Launches)), make([]prove.Pair, 0, len(p.Launches))
	b.Demand, b.Bridge = demand, b.connect
	b.Run(order)
	return b
}

func (b *bridger) allows(from, to graph.NodeID) bool {
	return b.Demand.Allows(b.Demand.Of(from), b.Demand.Of(to))
}

// add adds an edge for a pair, unless an end is lacking, or it came with another copy of its function.
func (b *bridger) add(pair prove.Pair, from, to graph.NodeID) {
	if from == graph.None || to == graph.None || b.Reach.Added(b.Holder(from), b.Holder(to)) {
		return
	}
	if !b.allows(b.Launches[pair.First].Node, to) {
		b.withheld = to
		return
	}
	b.patch, b.pairs = append(b.patch, graph.Edge{From: from, To: to}), append(b.pairs, pair)
	for e := range b.Graph.Copies(graph.Edge{From: from, To: to}) {
		b.Reach.Add(b.Holder(e.From), b.Holder(e.To))
	}
}

// connect orders a pair through the ports of the scopes between them, as
// [graph.Ports] lays down. Where ports are lacking the gap stays, for the final
// check to find.
func (b *bridger) connect(pair prove.Pair) {
	g, first, then := b.Graph, b.Launches[pair.First].Node, b.Launches[pair.Then].Node
	tail := b.Tail(pair.First)
	if tail == program.None {
		return
	}
	if g.ScopeOf(tail) == g.ScopeOf(then) {
		b.add(pair, tail, then)
		return
	}
	from, common := tail, b.Common(g.ScopeOf(tail), g.ScopeOf(then))
	for s := g.ScopeOf(tail); s != common; s = b.Parent(s) {
		ports := g.Ports(s)
		if end := ports.Return; end != graph.None && end != tail &&
			!b.Reach.PrecedesGiven(tail, end, first, then) && !b.Ordered(pair) {
			b.add(pair, from, end)
		}
		if scope := g.Scopes()[s]; ports.Exit != graph.None || !scope.Open || scope.Kind == graph.Cond {
			from = ports.Exit
		}
	}
	if !b.Ordered(pair) {
		b.add(pair, from, b.entrance(then, common))
	}
}

// entrance returns the node through which an edge from an outer scope reaches a node.
func (b *bridger) entrance(node graph.NodeID, outer graph.ScopeID) graph.NodeID {
	var entered []graph.ScopeID
	for s := b.Graph.ScopeOf(node); s != outer; s = b.Parent(s) {
		entered = append(entered, s)
	}
	for _, s := range slices.Backward(entered) {
		if enter := b.Graph.Ports(s).Enter; enter != graph.None || !b.Graph.Scopes()[s].Open {
			return enter
		}
	}
	return node
}
