package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/plan"
	"github.com/lockstep-sched/lockstep/internal/report"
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
	made, err := plan.Make(g, opts.forPlan(g))
	if err != nil {
		return nil, err
	}
	if made.Obstacle == nil {
		return opts.newPlan(g, made), nil
	}
	found, assumed, err := judge(g, opts)
	switch {
	case err != nil:
		return nil, err
	case !isSafe(found):
		refusal := &Refusal{Report: opts.newReport(g, found, assumed)}
		if v := refusal.Report.Verdict; v != Deadlock && v != Mismatch {
			refusal.Obstacle = new(opts.newFinding(finding.Finding{Cause: made.Obstacle}))
		}
		return nil, refusal
	}
	// No edges can pin one order, but every order that is left works.
	made = plan.Unchanged()
	made.Assumptions = assumed
	if opts.alone(g) {
		made.Findings = []finding.Finding{{Cause: finding.PlannedAlone{}}}
	}
	return opts.newPlan(g, made), nil
}

// A Plan is the result of Serialize.
type Plan struct {
	// Patch holds the edges to add. It is empty if the graph forces its order.
	Patch graph.Patch
	// Order lists the keys of the instances, in the order planned.
	Order []string
	// Digest identifies the order, so that ranks that plan alone can compare.
	Digest string
	// Proved reports whether the patched job is safe. If not, Findings say why.
	Proved bool
	// Condition is set if the graph is one rank's, and the job is safe provided
	// that the others' are like it. It says in what way. Proved is then false.
	Condition string
	// Extent is as in a [Report].
	Extent string
	// Findings are the doubts and warnings about the plan. Warnings holds the
	// same, ready to print.
	Findings    []Finding
	Warnings    []string
	Assumptions []string
}

func (o Options) newPlan(g *graph.Graph, made *plan.Plan) *Plan {
	p := &Plan{Patch: made.Patch, Order: made.Order, Digest: made.Digest, Proved: made.Proved}
	p.Extent, p.Assumptions = o.extent(g, made.Assumptions)
	findings, omitted := o.newFindings(made.Findings)
	p.Findings, p.Warnings = findings, report.Warnings(items(findings))
	if omitted > 0 {
		p.Warnings = append(p.Warnings, o.audience().Line(finding.FindingsOmitted{Count: omitted}))
	}
	for _, f := range made.Findings {
		if alone, ok := f.Cause.(finding.PlannedAlone); ok && p.Proved {
			p.Proved, p.Condition = false, report.Condition(alone)
		}
	}
	return p
}

// extent words how much of a job g is, and all that is assumed of it.
func (o Options) extent(g *graph.Graph, assumed []finding.Cause) (extent string, assumptions []string) {
	cause, unfetched := explain.Extent(g)
	if cause != nil {
		extent = o.audience().Line(cause)
	}
	return extent, o.audience().Lines(slices.Concat(assumed, unfetched))
}

// String sums the plan up as the command prints it.
func (p *Plan) String() string {
	return report.Rewrite{
		Edges: len(p.Patch), Instances: len(p.Order), Proved: p.Proved,
		Digest: p.Digest, Condition: p.Condition, Extent: p.Extent,
	}.String()
}

// A Refusal is the error of a graph that added edges cannot make safe.
type Refusal struct {
	// Report is the verdict on the graph as it was given.
	Report *Report `json:"report"`
	// Obstacle says why no order was found, though one may exist. It is nil if the
	// verdict says all, as Deadlock and Mismatch do.
	Obstacle *Finding `json:"obstacle,omitempty"`
}

func (r *Refusal) Error() string {
	if r.Obstacle == nil {
		return report.Lead(items(r.Report.Findings)).String()
	}
	return report.Refusal(r.Obstacle.item().Words, items(r.Report.Findings))
}
