// Package plan finds the control edges that make every rank launch its ops in one
// order. For each step it takes an order, adds an edge at each gap, and proves the
// result afresh before it keeps them.
//
//  1. Package order contracts each instance to one vertex, collapses any cycles, and sorts by the policy's
//     priority.
//  2. A sweep of the original graph in that order adds an edge at each gap, unless earlier ones imply it
//     (bridge.go).
//  3. The result is proved, with any node that the new edges bring into a step. If that fails and the job has
//     batches or async ops, a search finds a run that completes, and pins it.
//  4. If a step or an output has gained a feed or an update (fetches.go), the ops are ranked by what they bring
//     along (tiers.go), and sorted again.
//
// Two mistakes are easy to make here, and the tests plant both:
//
//   - Ordered once contracted is not ordered. If only rank 1 has A → B, the contraction shows it, yet rank 0 may
//     still issue B first.
//   - A contracted cycle is not always a deadlock. A batch that sends and receives runs fine against a peer that
//     does one and then the other.
//
// Each pass takes time for its whole graph. So where there are many steps, a small one is drafted in a graph of its
// own, from [program.Cutter]. If the draft's edges reach another step or output, that one is cut in too. Only the
// whole graph may refuse a step.
package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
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
	cutter *program.Cutter // has the edges so far
	demand *program.Demand
	keeps  []int32 // see keepers
	// outputs says that the user may fetch more than the steps.
	outputs bool

	replaced     map[graph.Edge]bool // by edges between producers
	listed       map[graph.NodeID]bool
	order        []byte // what Digest is taken of
	communicates bool   // whether any step does
}

func makePlan(g *graph.Graph, opts Options) (*Plan, error) {
	cutter := program.NewCutter(g)
	pl := &planner{
		Options: opts, Plan: *Unchanged(), cutter: cutter, outputs: len(g.Outputs()) > 0,
		demand: program.NewDemand(cutter.Needs), keeps: keepers(g, cutter.Needs),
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
	type size struct{ patch, live int }
	var checkedAt []size
	for need := range pl.cutter.All() {
		if obstacle, err := pl.visit(need, (*draft).order); obstacle != nil || err != nil {
			return obstacle, err
		}
		checkedAt = append(checkedAt, size{len(pl.Patch), len(need.Live)})
	}
	g := pl.cutter.Graph()
	if len(pl.Patch) == 0 || len(g.Steps()) == 0 {
		return nil, nil
	}
	// A later step's edges may lie in an earlier step too, and an edge from a
	// port or a done node brings that node, and its waits, into a step.
	for need := range program.NewNeeds(g).All() {
		before := checkedAt[need.Index]
		if before == (size{len(pl.Patch), len(need.Live)}) {
			continue
		}
		if len(need.Live) > before.live {
			gained := without(need.Live, pl.cutter.Of(need.Index).Live)
			if i := slices.IndexFunc(gained, g.Communicates); i >= 0 {
				return finding.StepWouldGrow{Step: need.Name, Op: finding.NodeOf(g, gained[i])}, nil
			}
		}
		if obstacle, err := pl.visit(need, (*draft).recheck); obstacle != nil || err != nil {
			return obstacle, err
		}
	}
	return nil, nil
}

// without returns the nodes that are not among the others, rising.
func without(nodes, others []graph.NodeID) []graph.NodeID {
	others = slices.Sorted(slices.Values(others))
	return slices.DeleteFunc(slices.Sorted(slices.Values(nodes)), func(id graph.NodeID) bool {
		_, ok := slices.BinarySearch(others, id)
		return ok
	})
}

// visit drafts a step, and keeps the draft unless it met an obstacle.
func (pl *planner) visit(need program.Need, do task) (finding.Cause, error) {
	d := pl.draftInPart(need, do)
	if d == nil {
		d = pl.newDraft(pl.cutter.Whole(need))
		if obstacle, err := d.make(do); obstacle != nil || err != nil {
			return obstacle, err
		}
	}
	pl.keep(d)
	return nil, nil
}

// draftInPart drafts a step in a small part of the graph, or returns nil: only the whole
// graph may refuse a step. A draft guards just the fetches that its part holds, so if its
// edges reach others, it is made again in a part that holds those too.
func (pl *planner) draftInPart(need program.Need, do task) *draft {
	const tries = 3
	guarded := map[int32]bool{int32(need.Index): true}
	for range tries {
		part, ok := pl.cutter.Cut(need, slices.Collect(maps.Keys(guarded)))
		if !ok {
			return nil
		}
		d := pl.newDraft(part)
		if obstacle, err := d.make(do); obstacle != nil || err != nil {
			return nil
		}
		if pl.Whole {
			return d
		}
		affected, few := pl.cutter.Affected(part, d.patch, pl.demand)
		if !few {
			return nil
		}
		before := len(guarded)
		for _, fetch := range affected {
			guarded[fetch] = true
		}
		if len(guarded) == before {
			return d
		}
	}
	return nil
}

// keep adds a draft to the plan.
func (pl *planner) keep(d *draft) {
	pl.cutter.Add(d.Part, d.patch, d.patched)
	pl.Patch = slices.Grow(pl.Patch, len(d.patch))
	for _, e := range d.patch {
		pl.Patch = append(pl.Patch, d.Edge(e))
	}
	for e := range d.replaced {
		if pl.replaced == nil {
			pl.replaced = map[graph.Edge]bool{}
		}
		pl.replaced[d.Edge(e)] = true
	}
	pl.note(explain.InWhole(d.Part, d.findings)...)
	pl.Assumptions = append(pl.Assumptions, d.assumptions...)
	pl.communicates = pl.communicates || len(d.program.Ops) > 0
	pl.list(d)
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
func (pl *planner) list(d *draft) {
	if d.nodes == nil {
		return
	}
	p := d.program
	seen := make([]bool, len(p.Instances))
	if pl.demand != nil && pl.listed == nil {
		pl.listed = map[graph.NodeID]bool{}
	}
	pl.Order, pl.order = slices.Grow(pl.Order, len(p.Instances)), slices.Grow(pl.order, 16*len(p.Instances))
	for _, launch := range p.LaunchesIn(d.nodes) {
		for _, op := range p.OpsOf(launch) {
			if !seen[op.Instance] && !pl.listed[d.Node(op.Node)] && !p.Repeats(p.Graph.ScopeOf(op.Node)) {
				key := p.Instances[op.Instance].Key
				pl.Order = append(pl.Order, key)
				pl.order = append(append(pl.order, p.GroupOf(op.Instance).Name...), 0)
				pl.order = append(append(pl.order, key...), 0)
			}
			seen[op.Instance] = true
			if pl.listed != nil {
				pl.listed[d.Node(op.Node)] = true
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
