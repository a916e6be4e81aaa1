package schedule

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/dag"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// Serialize finds the control edges that make every rank launch its ops in one
// order. They give no step or output a new feed or a new change of state. It
// verifies the patched graph before it returns; if it finds no such edges, and
// the graph is not safe as it stands, the error is a [*Refusal].
//
// The plan does not depend on the order in which nodes were added, and planning
// a patched graph again adds nothing.
func Serialize(g *graph.Graph, opts Options) (*Plan, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	opts.Policy = opts.PolicyFor(g)
	if opts.Policy == Overlap && len(g.Steps()) > 1 {
		return overlapSteps(g, opts)
	}
	return serialize(g, opts)
}

func serialize(g *graph.Graph, opts Options) (*Plan, error) {
	steps := program.Steps(g)
	s := &serializer{opts: opts, graph: g, demand: newDemand(steps), keeps: keepers(g, steps), plan: &Plan{Order: []string{}, Proved: true}}
	ok, err := s.run(steps)
	if ok && err == nil {
		ok, err = s.checkSpares(steps)
	}
	switch {
	case err != nil:
		return nil, err
	case ok:
		return s.finish(g), nil
	}
	report, err := Verify(g, opts)
	if err != nil {
		return nil, err
	}
	if report.Verdict != Safe {
		return nil, &Refusal{Report: report, Obstacle: s.obstacle, Advice: s.advice}
	}
	// No edges can pin one order, but every order that is left works.
	plan := &Plan{Order: []string{}, Digest: digest(nil), Proved: true, Extent: report.Extent, Assumptions: report.Assumptions}
	plan.restOn(report.Condition)
	return plan, nil
}

// A serializer orders one step after another, each on top of the edges added
// for those before it.
type serializer struct {
	opts   Options
	demand *demand
	keeps  []int32      // see keepers
	graph  *graph.Graph // with the edges so far
	plan   *Plan

	moved        map[graph.Edge]bool
	listed       map[graph.NodeID]bool
	digest       []byte
	communicates bool   // whether any step does
	obstacle     string // why no order was found, if that is known
	advice       string
	harmed       bool // the last order tried would have burdened a fetch
}

// run reports whether every step came out ordered.
func (s *serializer) run(steps []program.Step) (bool, error) {
	checked := make([]int, len(steps)) // the size of the patch when each was
	for i, step := range steps {
		if ok, err := s.visit(step, s.orderStep); !ok {
			return false, err
		}
		checked[i] = len(s.plan.Patch)
	}
	if len(s.plan.Patch) == 0 {
		return true, nil
	}
	// A later step's edges may lie in an earlier step too, and an edge from a
	// port or a done node brings that node, and its waits, into a step.
	for i, step := range program.Steps(s.graph) {
		if checked[i] == len(s.plan.Patch) && slices.Equal(step.Live, steps[i].Live) {
			continue
		}
		if op := newlyFetched(s.graph, steps[i], step); op != graph.None {
			s.obstacle = fmt.Sprintf("to wait for a branch, a loop or a call, step %s would have to run %s, which it does not fetch",
				text.Name(step.Name), text.Name(s.graph.Name(op)))
			return false, nil
		}
		if ok, err := s.visit(step, s.check); !ok {
			return false, err
		}
	}
	return true, nil
}

// visit lowers a step, notes what the plan must say of it, and calls do unless
// it is too doubtful to order. It reports false if the step has a fault.
func (s *serializer) visit(step program.Step, do func(*analysis, program.Step) (bool, error)) (bool, error) {
	p, err := s.opts.lower(s.graph, step.Live)
	if err != nil {
		return false, err
	}
	a, findings := s.analyze(p), notedFindings(p)
	f, unorderable := a.unorderable()
	if unorderable {
		findings = append(findings, f)
	}
	if !s.tolerate(findings) {
		return false, nil
	}
	s.communicates = s.communicates || len(p.Ops) > 0
	s.plan.Assumptions = appendNew(s.plan.Assumptions, assumptions(p)...)
	for _, n := range notes(p, graph.Warning) {
		s.warn(noteText(n))
	}
	if unorderable {
		return true, nil
	}
	if node := a.doubtBetweenOps(); node != graph.None {
		s.warn("no edge was added, since " + text.Name(s.graph.Name(node)) +
			" may communicate, and an order that left it out could make the job hang")
		return true, nil
	}
	return do(a, step)
}

func (s *serializer) analyze(p *program.Program) *analysis {
	a := analyze(p)
	a.keeps = s.keeps
	return a
}

// tolerate turns doubts into warnings, and reports whether all findings were such.
func (s *serializer) tolerate(findings []Finding) bool {
	for _, f := range findings {
		if f.verdict() != Unknown {
			return false
		}
		s.plan.Proved = false
		s.warn("the result is not proved safe: " + f.Message)
	}
	return true
}

func (s *serializer) warn(warning string) { s.plan.Warnings = appendNew(s.plan.Warnings, warning) }

// orderStep adds a step's edges, and reports whether it found an order.
func (s *serializer) orderStep(a *analysis, step program.Step) (bool, error) {
	ok, err := s.tryPolicy(a, step)
	if ok || err != nil || !s.harmed {
		return ok, err
	}
	if s.opts.Policy == Key && s.opts.alone(s.graph) {
		// Its peers' feeds may differ, so an order that went by them could too.
		s.advice += " A rank that cannot reach its peers may only order by key; " +
			"ranks that share a store, or whose files are given together, can try other orders."
		return false, nil
	}
	a.tiers = a.rankByBurdens()
	return s.tryPolicy(a, step)
}

func (s *serializer) tryPolicy(a *analysis, step program.Step) (bool, error) {
	order := a.order(s.opts, s.demand)
	if faster := s.fasterOrder(a, order); faster != nil {
		if ok, err := s.try(a, step, faster); ok || err != nil {
			return ok, err
		}
	}
	ok, err := s.try(a, step, order)
	if ok || err != nil || a.Graph.Traits().SPMD || !a.Batched && a.modes == nil {
		return ok, err
	}
	// Contraction asks more than batches and async ops need, so a run may
	// complete that its order missed.
	if order = a.completingOrder(order, s.opts.Budget); order == nil {
		return false, nil
	}
	return s.try(a, step, order)
}

// try adds the edges that force an order, and keeps them if the result verifies.
func (s *serializer) try(a *analysis, step program.Step, order []int32) (ok bool, err error) {
	b := a.bridgeOrder(order, s.demand)
	if b.withheld != graph.None {
		s.obstacle = "an edge into " + text.Name(s.graph.Name(b.withheld)) + " would make another step run more"
	}
	if s.opts.Chain == Inputs || s.opts.Chain == Both {
		patch, moved := b.chainInputs(s.opts.Chain)
		if ok, err = s.adopt(a, step, patch); ok {
			s.noteMoved(moved)
		}
	}
	// Edges between producers are not needed, so they give way to a fetch.
	if chained := s.opts.Chain == Inputs || s.opts.Chain == Both; !chained || s.harmed && err == nil {
		ok, err = s.adopt(a, step, b.patch)
	}
	if ok {
		s.list(a, order)
	}
	return ok, err
}

const declareSteps = "Say what is fetched together: give one --target a,b for each Session.run, or in Python, steps=."

// adopt adds a patch to the plan, if it burdens no fetch and the result verifies.
func (s *serializer) adopt(a *analysis, step program.Step, patch graph.Patch) (bool, error) {
	patched, err := s.graph.Apply(patch)
	if err != nil {
		return false, err
	}
	after := a
	if patched != s.graph {
		after = s.analyze(a.With(patched))
	}
	var h *harm
	var looking sync.WaitGroup // this only reads, so it can run beside the check
	if !s.opts.Whole {
		looking.Go(func() { h = findHarm(a, after, patch) })
	}
	before := *s.plan
	ok, err := s.check(after, step)
	looking.Wait()
	s.harmed = h != nil
	if s.harmed {
		s.obstacle, s.advice = h.describe(s.graph), declareSteps
	}
	if !ok || s.harmed {
		*s.plan = before // without what the check had to say of these edges
		return false, err
	}
	s.graph, s.plan.Patch, s.obstacle, s.advice = patched, append(s.plan.Patch, patch...), "", ""
	return true, nil
}

// check verifies a step from scratch. The only gaps that it allows are between
// ops that different steps need, and those that these leave; it warns of them.
func (s *serializer) check(a *analysis, step program.Step) (bool, error) {
	if !a.Acyclic {
		return false, nil
	}
	order := a.Order
	if s.demand != nil {
		// Of two unordered ops, the one that more steps need must be met first.
		order = a.order(Options{Policy: Key}, s.demand)
	}
	sweep := a.newSweep(a.Firm, order)
	sweep.demand = s.demand
	sweep.run(order)
	switch spmd := a.Graph.Traits().SPMD; {
	case len(sweep.gaps) > 0 && len(sweep.apart) == 0, !spmd && a.waitCycle(a.Live, sweep.forced) != nil:
		return false, nil
	case len(sweep.apart) > 0:
		s.warnOfGaps(a, step, append(sweep.apart, sweep.gaps...))
	case spmd && a.PointToPoint:
		findings, err := judgeSPMD(a.Program, s.opts)
		return err == nil && s.tolerate(findings), err
	}
	return true, nil
}

// completingOrder searches for a run that completes, and returns an order of
// the nodes that follows it; or nil.
func (a *analysis) completingOrder(near []int32, budget int) []int32 {
	s := a.newSearch(near, budget)
	if a.waitCycle(a.Live, nil) != nil {
		return nil
	}
	m, outcome := s.explore(world{runs: a.Live}, completes)
	if outcome != found {
		return nil
	}
	pairs := neighbours(s.laneOrders(m))
	order := dag.Build(a.Next.Len(), func(add func(from, to int32)) {
		a.Next.Edges(add)
		for _, p := range pairs {
			if tail := a.tail(p.first); tail >= 0 {
				add(tail, a.Launches[p.then].Node)
			}
		}
	}).SortBy(
		func(node int32) bool { return a.starts(node) >= 0 },
		func(u, v int32) int { return int(s.pos[a.starts(u)] - s.pos[a.starts(v)]) })
	if len(order) < a.Next.Len() {
		return nil
	}
	return order
}

// newlyFetched returns an op that added edges have brought into a step, or None.
func newlyFetched(g *graph.Graph, before, after program.Step) graph.NodeID {
	for id, live := range after.Live {
		if live && !before.Live[id] && g.Communicates(graph.NodeID(id)) {
			return graph.NodeID(id)
		}
	}
	return graph.None
}

// list adds a step's instances to the plan's order, but for later trips of
// loops and those that an earlier step has listed.
func (s *serializer) list(a *analysis, order []int32) {
	seen, earlier := make([]bool, len(a.Instances)), s.listed
	if s.demand != nil && earlier == nil {
		s.listed = map[graph.NodeID]bool{}
	}
	s.plan.Order = slices.Grow(s.plan.Order, len(a.Instances))
	for _, launch := range a.launchesIn(order) {
		for _, op := range a.OpsOf(launch) {
			if !seen[op.Instance] && !earlier[op.Node] && !a.Repeats(a.Graph.ScopeOf(op.Node)) {
				instance := a.Instances[op.Instance]
				group := a.Graph.Groups()[a.Channels[instance.Channel].Group].Name
				s.plan.Order = append(s.plan.Order, instance.Key)
				s.digest = append(append(append(append(s.digest, group...), 0), instance.Key...), 0)
			}
			seen[op.Instance] = true
			if s.listed != nil {
				s.listed[op.Node] = true
			}
		}
	}
}

func digest(order []byte) string {
	sum := sha256.Sum256(order)
	return hex.EncodeToString(sum[:8])
}

func (s *serializer) finish(g *graph.Graph) *Plan {
	plan := s.plan
	plan.Digest = digest(s.digest)
	unfetched := program.Unfetched(g)
	plan.Assumptions, plan.Extent = append(plan.Assumptions, unfetched...), extent(g, unfetched)
	if len(s.moved) > 0 {
		plan.Proved, plan.Patch = false, slices.DeleteFunc(plan.Patch, func(e graph.Edge) bool { return s.moved[e] })
		s.warn(fmt.Sprintf("chaining inputs leaves %s of collectives unordered: it orders their producers, "+
			"and a later collective may still start first. --chain both is safe.", text.Count(len(s.moved), "pair")))
	}
	switch {
	case !s.communicates && plan.Proved:
		plan.Proved = false
		s.warn(nothingToOrder(newReport(g)))
	case !s.communicates || !s.opts.alone(g):
	case s.opts.Policy == Key:
		plan.restOn(sameCollectives)
	default:
		plan.restOn(sameGraph)
	}
	return plan
}
