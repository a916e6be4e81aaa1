package plan

import (
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/finding"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A whole scope is ordered as though all its ops ran. A runtime that inlines
// the scope may yet prune those that no target depends on.

// keepers counts, for each op, the steps that run it and cannot prune it. It
// returns nil if no step can prune any.
func keepers(g *graph.Graph, steps []program.Step) []int32 {
	if !slices.ContainsFunc(steps, func(step program.Step) bool { return step.Prunable != nil }) {
		return nil
	}
	keeps := make([]int32, g.Len())
	for _, step := range steps {
		for id := range graph.NodeID(g.Len()) {
			if g.Communicates(id) && step.Keeps(id) {
				keeps[id]++
			}
		}
	}
	return keeps
}

// checkPruning says which ops the plan keeps from being pruned. It is an obstacle
// if it does so on only some of their ranks.
func (pl *planner) checkPruning() (finding.Cause, error) {
	if pl.keeps == nil {
		return nil, nil
	}
	for i, step := range program.Steps(pl.graph) {
		var woken []string
		for id, prunable := range pl.steps[i].Prunable {
			if prunable && step.Keeps(graph.NodeID(id)) {
				woken = append(woken, pl.graph.Name(graph.NodeID(id)))
			}
		}
		if woken != nil {
			slices.SortFunc(woken, text.Compare)
			pl.warn(finding.OpsWoken{Step: step.Name, Ops: slices.Compact(woken)})
		}
		if step.Prunable == nil {
			continue
		}
		p, err := program.New(pl.graph, pl.Model, step.Live)
		if err != nil {
			return nil, err
		}
		apart := explain.PrunedApart(p, step)
		if len(apart) > len(explain.PrunedApart(p, pl.steps[i])) {
			return finding.WokenOnOneRank{PrunedOnOneRank: apart[0].Cause.(finding.PrunedOnOneRank)}, nil
		}
		pl.note(apart...)
	}
	return nil, nil
}
