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
		p, own, err := judgeStep(step.Graph, step.Step, program.Model(opts.Model), opts.Budget)
		if err != nil {
			return nil, nil, err
		}
		own = append(own, explain.PrunedApart(p, step.Step)...)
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
	if g.Traits().Prefix {
		found = explain.RootCauses(found)
	}
	return found, assumed, nil
}

// judgeStep returns what the proof of one step finds, and the program that it was of.
func judgeStep(
	g *graph.Graph, step program.Step, model program.Model, budget int,
) (*program.Program, []finding.Finding, error) {
	p, err := program.New(g, model, step.Live)
	if err != nil {
		return nil, nil, err
	}
	if explain.Hung(g) {
		return p, explain.Result(g, prove.Disagreements(p)), nil
	}
	result, err := prove.Step(p, budget)
	if err != nil {
		return nil, nil, err
	}
	if result.Witness != nil {
		result.Witness.Step = step.Name
	}
	found := explain.Result(g, result)
	if result.Outcome != prove.Deadlocks || !g.Traits().Prefix || model != "" || len(p.Faults) > 0 {
		return p, found, nil
	}
	// All the calls finished, so their order is a fault only if their own backend forbids it.
	p, faults, err := judgeStep(g, step, program.Backend, budget)
	if err == nil && faults == nil {
		faults = []finding.Finding{explain.Unportable(g, found[0])}
	}
	return p, faults, err
}

func isSafe(found []finding.Finding) bool {
	return !slices.ContainsFunc(found, func(f finding.Finding) bool { return f.Kind() >= finding.Doubt })
}
