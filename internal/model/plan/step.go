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

// A draft is what one step would add to a plan. Its node IDs are those of its part.
type draft struct {
	Options
	program.Part
	demand  *program.Demand
	keeps   []int32 // by node of the whole graph
	outputs bool

	program     *program.Program
	nodes       []program.NodeID // the order that the patch forces, if one was chosen
	patch       graph.Patch
	patched     *graph.Graph
	replaced    map[graph.Edge]bool
	findings    []finding.Finding
	assumptions []finding.Cause
}

func (pl *planner) newDraft(part program.Part) *draft {
	return &draft{
		Options: pl.Options, Part: part, patched: part.Graph,
		demand: pl.demand.In(part), keeps: pl.keeps, outputs: pl.outputs,
	}
}

// A task returns nil once a step is ordered, and else the obstacle. So do the functions that it calls.
type task func(*draft, *program.Program) (finding.Cause, error)

// make lowers the step, notes what the plan must say of it, and calls do unless the
// step has a fault or is too doubtful to order.
func (d *draft) make(do task) (finding.Cause, error) {
	p, err := program.New(d.Graph, d.Model, d.Live)
	if err != nil {
		return nil, err
	}
	orderable := prove.Orderable(p)
	found := append(explain.NotedFaults(p), explain.Result(d.Graph, orderable)...)
	if !onlyDoubts(found) {
		return finding.NoOrderFound{}, nil
	}
	d.program, d.assumptions = p, explain.Assumptions(p)
	d.findings = slices.Concat(found, explain.Notes(p, finding.Warning))
	if orderable.Outcome != prove.Safe {
		return nil, nil
	}
	if node := doubtBetweenOps(p); node != graph.None {
		d.warn(finding.DoubtBetweenOps{Node: finding.NodeOf(d.Graph, node)})
		return nil, nil
	}
	return do(d, p)
}

func (d *draft) warn(c finding.Cause) { d.findings = append(d.findings, finding.Finding{Cause: c}) }

// order adds the step's edges.
func (d *draft) order(p *program.Program) (finding.Cause, error) {
	// The user may also fetch a collective that others use, such as a metric that feeds
	// a summary. Nothing says so, so to spare it is only a preference.
	if d.Policy == Wave && !d.Whole && d.outputs {
		if tiers := lightestFirst(p); tiers != nil {
			if obstacle, err := d.tryPolicy(p, d.urgency(p, tiers)); obstacle == nil {
				return nil, err
			}
		}
	}
	obstacle, err := d.tryPolicy(p, d.urgency(p, nil))
	burdened, ok := obstacle.(finding.FetchBurdened)
	switch {
	case !ok:
		return obstacle, err
	case d.Alone && d.Policy == Key:
		// Its peers' feeds may differ, so an order that went by them could too.
		burdened.OnlyByKey = true
		return burdened, nil
	}
	return d.tryPolicy(p, d.urgency(p, rankByBurdens(p)))
}

// urgency puts first what more steps need, since an edge the other way would make
// a step run more. It returns nil if all instances are alike in that.
func (d *draft) urgency(p *program.Program, tiers [][2]int32) []order.Urgency {
	if d.demand == nil && d.keeps == nil && tiers == nil {
		return nil
	}
	urgency := make([]order.Urgency, len(p.Instances))
	for _, op := range p.Ops {
		u := &urgency[op.Instance]
		u.Runs = max(u.Runs, d.demand.Size(d.demand.Of(op.Node)))
		if d.keeps != nil {
			u.Keeps = max(u.Keeps, d.keeps[d.Node(op.Node)])
		}
		if tiers != nil {
			u.Tier = tiers[op.Instance]
		}
	}
	return urgency
}

func (d *draft) tryPolicy(p *program.Program, urgency []order.Urgency) (finding.Cause, error) {
	nodes := order.Of(p, order.Priority{Urgency: urgency, ByKey: d.Policy == Key})
	if faster := d.fasterOrder(p, nodes, urgency); faster != nil {
		if obstacle, err := d.try(p, faster); obstacle == nil || err != nil {
			return nil, err
		}
	}
	obstacle, err := d.try(p, nodes)
	if obstacle == nil || err != nil || p.Graph.Traits().SPMD || !p.Batched && !p.Async {
		return obstacle, err
	}
	// Contraction asks more than batches and async ops need, so a run may
	// complete that its order missed.
	if completing := prove.CompletingOrder(p, nodes, d.Budget); completing != nil {
		return d.try(p, completing)
	}
	return obstacle, nil
}

// try adds the edges that force an order, and keeps them if the result verifies.
func (d *draft) try(p *program.Program, nodes []program.NodeID) (finding.Cause, error) {
	b := bridge(p, nodes, d.demand)
	// Nothing keeps the bridger past here, since its searches hold much memory.
	plain, withheld := b.patch, b.withheld
	patch, replaced := plain, map[graph.Edge]bool(nil)
	if d.chained() {
		patch, replaced = b.chainInputs(d.Chain)
	}
	obstacle, err := d.adopt(p, patch)
	if _, burdened := obstacle.(finding.FetchBurdened); burdened && len(patch) > len(plain) {
		// Edges between producers are not needed, so they give way to a fetch.
		replaced = nil
		obstacle, err = d.adopt(p, plain)
	}
	if _, unknown := obstacle.(finding.NoOrderFound); unknown && withheld != graph.None {
		obstacle = finding.PortShared{Port: finding.NodeOf(p.Graph, withheld)}
	}
	if obstacle != nil || err != nil {
		return obstacle, err
	}
	d.nodes, d.replaced = nodes, replaced
	return nil, nil
}

func (o Options) chained() bool { return o.Chain == Inputs || o.Chain == Both }

// adopt takes a patch, if it burdens no fetch and the result verifies.
func (d *draft) adopt(p *program.Program, patch graph.Patch) (finding.Cause, error) {
	var mayBurden bool
	var burdened *finding.FetchBurdened
	var dropped *finding.UpdateDropped
	var looking sync.WaitGroup // these only read, so they can run beside the check
	defer looking.Wait()
	if !d.Whole {
		looking.Go(func() { mayBurden, dropped = !bringsNothing(p, patch), findDropped(p, patch) })
	}
	patched, err := d.Graph.Apply(patch)
	if err != nil {
		return nil, err
	}
	after := p
	if patched != d.Graph {
		after = p.With(patched)
	}
	found, ok, err := d.check(after)
	looking.Wait()
	if mayBurden {
		burdened = findBurden(p, after, patch)
	}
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
	d.patch, d.patched, d.findings = patch, patched, append(d.findings, found...)
	return nil, nil
}

// recheck verifies a step again, with the edges of the later ones.
func (d *draft) recheck(p *program.Program) (finding.Cause, error) {
	return d.adopt(p, nil)
}

// check verifies a step from scratch. The only gaps that it allows are between
// ops that different steps need, and those that these leave; it warns of them.
func (d *draft) check(p *program.Program) (found []finding.Finding, ok bool, err error) {
	if !p.Acyclic {
		return nil, false, nil
	}
	nodes := p.Order
	if d.demand != nil {
		// Of two unordered ops, the one that more steps need must be met first.
		nodes = order.Of(p, order.Priority{Urgency: d.urgency(p, nil), ByKey: true})
	}
	sweep := prove.NewSweep(p, p.Firm, nodes)
	sweep.Demand = d.demand
	sweep.Run(nodes)
	switch spmd := p.Graph.Traits().SPMD; {
	case len(sweep.Gaps) > 0 && len(sweep.Apart) == 0, !spmd && prove.WaitCycles(p, p.Live, sweep.Forced) != nil:
		return nil, false, nil
	case len(sweep.Apart) > 0:
		return []finding.Finding{{Cause: d.keptGaps(p, sweep)}}, true, nil
	case spmd && p.PointToPoint:
		r, err := prove.Order(p, d.Budget)
		found = explain.Result(p.Graph, r)
		raced := r.Outcome == prove.Races // which before compilation is explained as a doubt
		return found, err == nil && !raced && onlyDoubts(found), err
	}
	return nil, true, nil
}

func (d *draft) keptGaps(p *program.Program, sweep *prove.Sweep) finding.Cause {
	const most = 1000
	gaps := slices.Concat(sweep.Apart, sweep.Gaps)
	c := finding.StepKeepsGaps{Step: d.Name, More: sweep.Skipped || len(gaps) > most}
	for _, gap := range gaps[:min(len(gaps), most)] {
		first, then := p.Launches[gap.First].Node, p.Launches[gap.Then].Node
		kept := finding.KeptGap{First: finding.NodeOf(p.Graph, first), Then: finding.NodeOf(p.Graph, then)}
		kept.Objector = d.demand.Objector(d.demand.Of(first), d.demand.Of(then))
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
