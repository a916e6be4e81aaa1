package plan

import (
	"slices"
	"sync"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/order"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
)

// The functions of this file return nil once a step is ordered, and else the obstacle.

// orderStep adds a step's edges.
func (pl *planner) orderStep(p *program.Program, step program.Step) (finding.Cause, error) {
	// The user may also fetch a collective that others use, such as a metric that feeds
	// a summary. Nothing says so, so to spare it is only a preference.
	if pl.Policy == Wave && !pl.Whole && len(p.Graph.Outputs()) > 0 {
		if tiers := lightestFirst(p); tiers != nil {
			if obstacle, err := pl.tryPolicy(p, step, pl.urgency(p, tiers)); obstacle == nil {
				return nil, err
			}
		}
	}
	obstacle, err := pl.tryPolicy(p, step, pl.urgency(p, nil))
	burdened, ok := obstacle.(finding.FetchBurdened)
	switch {
	case !ok:
		return obstacle, err
	case pl.Alone && pl.Policy == Key:
		// Its peers' feeds may differ, so an order that went by them could too.
		burdened.OnlyByKey = true
		return burdened, nil
	}
	return pl.tryPolicy(p, step, pl.urgency(p, rankByBurdens(p)))
}

// urgency puts first what more steps need, since an edge the other way would make
// a step run more. It returns nil if all instances are alike in that.
func (pl *planner) urgency(p *program.Program, tiers [][2]int32) []order.Urgency {
	if pl.demand == nil && pl.keeps == nil && tiers == nil {
		return nil
	}
	urgency := make([]order.Urgency, len(p.Instances))
	for _, op := range p.Ops {
		u := &urgency[op.Instance]
		u.Runs = max(u.Runs, pl.demand.Count(op.Node))
		if pl.keeps != nil {
			u.Keeps = max(u.Keeps, pl.keeps[op.Node])
		}
		if tiers != nil {
			u.Tier = tiers[op.Instance]
		}
	}
	return urgency
}

func (pl *planner) tryPolicy(p *program.Program, step program.Step, urgency []order.Urgency) (finding.Cause, error) {
	nodes := order.Of(p, order.Priority{Urgency: urgency, ByKey: pl.Policy == Key})
	if faster := pl.fasterOrder(p, nodes, urgency); faster != nil {
		if obstacle, err := pl.try(p, step, faster); obstacle == nil || err != nil {
			return nil, err
		}
	}
	obstacle, err := pl.try(p, step, nodes)
	if obstacle == nil || err != nil || p.Graph.Traits().SPMD || !p.Batched && !p.Async {
		return obstacle, err
	}
	// Contraction asks more than batches and async ops need, so a run may
	// complete that its order missed.
	if completing := prove.CompletingOrder(p, nodes, pl.Budget); completing != nil {
		return pl.try(p, step, completing)
	}
	return obstacle, nil
}

// try adds the edges that force an order, and keeps them if the result verifies.
func (pl *planner) try(p *program.Program, step program.Step, nodes []program.NodeID) (finding.Cause, error) {
	b := bridge(p, nodes, pl.demand)
	patch, replaced := b.patch, map[graph.Edge]bool(nil)
	if pl.chained() {
		patch, replaced = b.chainInputs(pl.Chain)
	}
	obstacle, err := pl.adopt(p, step, patch)
	if _, burdened := obstacle.(finding.FetchBurdened); burdened && len(patch) > len(b.patch) {
		// Edges between producers are not needed, so they give way to a fetch.
		replaced = nil
		obstacle, err = pl.adopt(p, step, b.patch)
	}
	if _, unknown := obstacle.(finding.NoOrderFound); unknown && b.withheld != graph.None {
		obstacle = finding.PortShared{Port: finding.NodeOf(p.Graph, b.withheld)}
	}
	if obstacle != nil || err != nil {
		return obstacle, err
	}
	for e := range replaced {
		if pl.replaced == nil {
			pl.replaced = map[graph.Edge]bool{}
		}
		pl.replaced[e] = true
	}
	pl.list(p, nodes)
	return nil, nil
}

func (o Options) chained() bool { return o.Chain == Inputs || o.Chain == Both }

// adopt adds a patch to the plan, if it burdens no fetch and the result verifies.
func (pl *planner) adopt(p *program.Program, step program.Step, patch graph.Patch) (finding.Cause, error) {
	patched, err := pl.graph.Apply(patch)
	if err != nil {
		return nil, err
	}
	after := p
	if patched != pl.graph {
		after = p.With(patched)
	}
	var burdened *finding.FetchBurdened
	var dropped *finding.UpdateDropped
	var looking sync.WaitGroup // this only reads, so it can run beside the check
	if !pl.Whole {
		looking.Go(func() { burdened, dropped = findBurden(p, after, patch), findDropped(p, patch) })
	}
	found, ok, err := pl.check(after, step)
	looking.Wait()
	switch {
	case err != nil:
		return nil, err
	case burdened != nil:
		return *burdened, nil
	case dropped != nil:
		return *dropped, nil
	case !ok:
		return finding.NoOrderFound{}, nil
	}
	pl.note(found...)
	pl.graph, pl.Patch = patched, append(pl.Patch, patch...)
	return nil, nil
}

// recheck verifies a step again, with the edges of the later ones.
func (pl *planner) recheck(p *program.Program, step program.Step) (finding.Cause, error) {
	return pl.adopt(p, step, nil)
}

// check verifies a step from scratch. The only gaps that it allows are between
// ops that different steps need, and those that these leave; it warns of them.
func (pl *planner) check(p *program.Program, step program.Step) (found []finding.Finding, ok bool, err error) {
	if !p.Acyclic {
		return nil, false, nil
	}
	nodes := p.Order
	if pl.demand != nil {
		// Of two unordered ops, the one that more steps need must be met first.
		nodes = order.Of(p, order.Priority{Urgency: pl.urgency(p, nil), ByKey: true})
	}
	sweep := prove.NewSweep(p, p.Firm, nodes)
	sweep.Demand = pl.demand
	sweep.Run(nodes)
	switch spmd := p.Graph.Traits().SPMD; {
	case len(sweep.Gaps) > 0 && len(sweep.Apart) == 0, !spmd && prove.WaitCycles(p, p.Live, sweep.Forced) != nil:
		return nil, false, nil
	case len(sweep.Apart) > 0:
		return []finding.Finding{{Cause: pl.keptGaps(p, step, slices.Concat(sweep.Apart, sweep.Gaps))}}, true, nil
	case spmd && p.PointToPoint:
		r, err := prove.Order(p, pl.Budget)
		found = explain.Result(p.Graph, r)
		raced := r.Outcome == prove.Races // which before compilation is explained as a doubt
		return found, err == nil && !raced && onlyDoubts(found), err
	}
	return nil, true, nil
}

func (pl *planner) keptGaps(p *program.Program, step program.Step, gaps []prove.Pair) finding.Cause {
	c := finding.StepKeepsGaps{Step: step.Name}
	for _, gap := range gaps {
		first, then := p.Launches[gap.First].Node, p.Launches[gap.Then].Node
		kept := finding.KeptGap{First: finding.NodeOf(p.Graph, first), Then: finding.NodeOf(p.Graph, then)}
		if objector := pl.demand.Objector(pl.demand.Of(first), pl.demand.Of(then)); objector != nil {
			kept.Objector = objector.Name
		}
		c.Pairs = append(c.Pairs, kept)
	}
	return c
}

// doubtBetweenOps returns a node that may communicate unseen, if such nodes both
// follow and precede ops; or None. Say that it follows a on one rank and precedes
// b on another: an edge from b to a would then close a cycle of waits.
func doubtBetweenOps(p *program.Program) graph.NodeID {
	var doubted []graph.NodeID
	for _, f := range explain.Notes(p, finding.Doubt) {
		for _, n := range f.Nodes {
			if !p.Graph.Communicates(n.ID) && p.Live.Has(n.ID) {
				doubted = append(doubted, n.ID)
			}
		}
	}
	if len(doubted) == 0 || p.Graph.Traits().SPMD { // ranks with one graph have the same dependencies
		return graph.None
	}
	follows, precedes := make([]bool, p.Next.Len()), make([]bool, p.Next.Len())
	for _, v := range p.Order {
		for _, w := range p.Next.Out(v) {
			follows[w] = follows[w] || follows[v] || p.Starts(v) != program.None
		}
	}
	leads := func(w graph.NodeID) bool { return precedes[w] || p.Starts(w) != program.None }
	for _, v := range slices.Backward(p.Order) {
		precedes[v] = slices.ContainsFunc(p.Next.Out(v), leads)
	}
	i := slices.IndexFunc(doubted, func(id graph.NodeID) bool { return follows[id] })
	if i < 0 || !slices.ContainsFunc(doubted, func(id graph.NodeID) bool { return precedes[id] }) {
		return graph.None
	}
	return doubted[i]
}
