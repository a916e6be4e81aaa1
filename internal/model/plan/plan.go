// Package plan finds the control edges that make every rank launch its ops in one
// order. For each step it takes an order, adds an edge at each gap, and proves the
// result afresh before it keeps them.
package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
	"github.com/lockstep-sched/lockstep/internal/model/timing"
)

// A Policy picks among the orders that are safe.
type Policy string

// A Chain says which nodes the added edges join.
type Chain string

// The policies and chains. Package schedule documents them.
const (
	Wave    Policy = "wave"
	Key     Policy = "key"
	Overlap Policy = "overlap"

	Inputs Chain = "inputs"
	Both   Chain = "both"
)

// Options are those of package schedule, with the defaults filled in.
type Options struct {
	Model    program.Model
	Policy   Policy
	Chain    Chain
	Budget   int
	Hardware timing.Hardware
	// Alone says that the graph is one rank's, and that the others' are not known.
	Alone bool
	// Whole says that no part of a step is ever fetched by itself.
	Whole bool
}

// A Plan is the edges for a graph, or the obstacle to finding any.
type Plan struct {
	// Obstacle is set if no order was found, and then nothing else is.
	Obstacle finding.Cause

	Patch graph.Patch
	// Order lists the keys of the instances, and Digest identifies that list.
	Order  []string
	Digest string
	// Proved reports whether the patched graph is safe. If not, a finding says why.
	Proved bool
	// Findings are doubts and warnings.
	Findings    []finding.Finding
	Assumptions []finding.Cause
}

// Make plans a graph. The plan does not depend on the order in which nodes were
// added, and planning a patched graph again adds nothing.
func Make(g *graph.Graph, opts Options) (*Plan, error) {
	if opts.Policy == Overlap && len(g.Steps()) > 1 {
		return overlapSteps(g, opts)
	}
	return makePlan(g, opts)
}

// Unchanged returns the plan that orders nothing.
func Unchanged() *Plan { return &Plan{Order: []string{}, Digest: digest(nil), Proved: true} }

// A planner orders one step after another, each on top of the edges added for
// those before it.
type planner struct {
	Options
	Plan
	steps  []program.Step
	demand *program.Demand
	keeps  []int32      // see keepers
	graph  *graph.Graph // with the edges so far

	replaced     map[graph.Edge]bool // by edges between producers
	listed       map[graph.NodeID]bool
	order        []byte // what Digest is taken of
	communicates bool   // whether any step does
}

func makePlan(g *graph.Graph, opts Options) (*Plan, error) {
	steps := program.Steps(g)
	pl := &planner{
		Options: opts, Plan: *Unchanged(), graph: g,
		steps: steps, demand: program.NewDemand(steps), keeps: keepers(g, steps),
	}
	obstacle, err := pl.orderSteps()
	if obstacle == nil && err == nil {
		obstacle, err = pl.checkPruning()
	}
	if obstacle != nil || err != nil {
		return &Plan{Obstacle: obstacle}, err
	}
	pl.finish(g)
	return &pl.Plan, nil
}

// orderSteps orders every step, or returns the obstacle to that.
func (pl *planner) orderSteps() (finding.Cause, error) {
	checkedAt := make([]int, len(pl.steps)) // the size of the patch when each was checked
	for i, step := range pl.steps {
		if obstacle, err := pl.visit(step, pl.orderStep); obstacle != nil || err != nil {
			return obstacle, err
		}
		checkedAt[i] = len(pl.Patch)
	}
	if len(pl.Patch) == 0 {
		return nil, nil
	}
	// A later step's edges may lie in an earlier step too, and an edge from a
	// port or a done node brings that node, and its waits, into a step.
	for i, step := range program.Steps(pl.graph) {
		if checkedAt[i] == len(pl.Patch) && slices.Equal(step.Live, pl.steps[i].Live) {
			continue
		}
		if op := newlyFetched(pl.graph, pl.steps[i], step); op != graph.None {
			return finding.StepWouldGrow{Step: step.Name, Op: finding.NodeOf(pl.graph, op)}, nil
		}
		if obstacle, err := pl.visit(step, pl.recheck); obstacle != nil || err != nil {
			return obstacle, err
		}
	}
	return nil, nil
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

// visit lowers a step, notes what the plan must say of it, and calls do unless the
// step has a fault or is too doubtful to order.
func (pl *planner) visit(
	step program.Step, do func(*program.Program, program.Step) (finding.Cause, error),
) (finding.Cause, error) {
	p, err := program.New(pl.graph, pl.Model, step.Live)
	if err != nil {
		return nil, err
	}
	orderable := prove.Orderable(p)
	found := append(explain.NotedFaults(p), explain.Result(pl.graph, orderable)...)
	if !onlyDoubts(found) {
		return finding.NoOrderFound{}, nil
	}
	pl.note(append(found, explain.Notes(p, finding.Warning)...)...)
	pl.communicates = pl.communicates || len(p.Ops) > 0
	pl.Assumptions = append(pl.Assumptions, explain.Assumptions(p)...)
	if orderable.Outcome != prove.Safe {
		return nil, nil
	}
	if node := doubtBetweenOps(p); node != graph.None {
		pl.warn(finding.DoubtBetweenOps{Node: finding.NodeOf(pl.graph, node)})
		return nil, nil
	}
	return do(p, step)
}

func onlyDoubts(findings []finding.Finding) bool {
	return !slices.ContainsFunc(findings, func(f finding.Finding) bool { return f.Kind() > finding.Doubt })
}

// note adds doubts and warnings to the plan.
func (pl *planner) note(findings ...finding.Finding) {
	for _, f := range findings {
		_, keepsGaps := f.Cause.(finding.StepKeepsGaps)
		pl.Proved = pl.Proved && f.Kind() != finding.Doubt && !keepsGaps
	}
	pl.Findings = append(pl.Findings, findings...)
}

func (pl *planner) warn(c finding.Cause) { pl.note(finding.Finding{Cause: c}) }

// list adds a step's instances to the plan's order, but for later iterations of
// loops and those that an earlier step has listed.
func (pl *planner) list(p *program.Program, order []program.NodeID) {
	seen, earlier := make([]bool, len(p.Instances)), pl.listed
	if pl.demand != nil && earlier == nil {
		pl.listed = map[graph.NodeID]bool{}
	}
	pl.Order = slices.Grow(pl.Order, len(p.Instances))
	for _, launch := range p.LaunchesIn(order) {
		for _, op := range p.OpsOf(launch) {
			if !seen[op.Instance] && !earlier[op.Node] && !p.Repeats(p.Graph.ScopeOf(op.Node)) {
				key := p.Instances[op.Instance].Key
				pl.Order = append(pl.Order, key)
				pl.order = append(append(pl.order, p.GroupOf(op.Instance).Name...), 0)
				pl.order = append(append(pl.order, key...), 0)
			}
			seen[op.Instance] = true
			if pl.listed != nil {
				pl.listed[op.Node] = true
			}
		}
	}
}

func digest(order []byte) string {
	sum := sha256.Sum256(order)
	return hex.EncodeToString(sum[:8])
}

func (pl *planner) finish(g *graph.Graph) {
	pl.Digest = digest(pl.order)
	if len(pl.replaced) > 0 {
		pl.Proved, pl.Patch = false, slices.DeleteFunc(pl.Patch, func(e graph.Edge) bool { return pl.replaced[e] })
		pl.warn(finding.InputsChained{Pairs: len(pl.replaced)})
	}
	switch {
	case !pl.communicates && pl.Proved:
		pl.note(explain.NothingToOrder(g))
	case pl.communicates && pl.Alone:
		pl.warn(finding.PlannedAlone{ByKey: pl.Policy == Key})
	}
}
