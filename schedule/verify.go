package schedule

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
)

// Verify decides whether every run of g completes with like paired with like.
// Each step is judged alone. The error is for options or batches that make no
// sense; whatever is wrong with the job is in the report.
func Verify(g *graph.Graph, opts Options) (*Report, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	found, assumed, err := judge(g, opts)
	if err != nil {
		return nil, err
	}
	return opts.newReport(g, found, assumed), nil
}

// judge takes each step through the passes: lower and match, prove, and explain.
func judge(g *graph.Graph, opts Options) (found []finding.Finding, assumed []finding.Cause, err error) {
	communicates := false
	for step := range program.Parts(g) {
		p, err := program.New(step.Graph, program.Model(opts.Model), step.Live)
		if err != nil {
			return nil, nil, err
		}
		result, err := prove.Step(p, opts.Budget)
		if err != nil {
			return nil, nil, err
		}
		if result.Witness != nil {
			result.Witness.Step = step.Name
		}
		own := append(explain.Result(step.Graph, result), explain.PrunedApart(p, step.Step)...)
		for i := 0; i < len(own) && len(g.Steps()) > 1; i++ {
			own[i].Step = step.Name
		}
		own = slices.Concat(own, explain.NotedFaults(p), explain.Notes(p, finding.Note))
		found = append(found, explain.InWhole(step, own)...)
		assumed = append(assumed, explain.Assumptions(p)...)
		communicates = communicates || len(p.Ops) > 0
	}
	if !communicates && isSafe(found) {
		found = append(found, explain.NothingToOrder(g))
	}
	return found, assumed, nil
}

func isSafe(found []finding.Finding) bool {
	return !slices.ContainsFunc(found, func(f finding.Finding) bool { return f.Kind() >= finding.Doubt })
}
