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

// findDropped returns an update that a fetch runs only because it feeds an argument
// which a function ignores, if the patch has an edge out of that call. Such an edge
// can make the runtime inline the call, and then prune the update.
func findDropped(p *program.Program, patch graph.Patch) *finding.UpdateDropped {
	g := p.Graph
	if !p.Scoped() || !p.Acyclic {
		return nil
	}
	exits := map[graph.NodeID]graph.ScopeID{}
	for s := range graph.ScopeID(len(g.Scopes())) {
		if g.Scopes()[s].Kind == graph.Call {
			exits[g.Ports(s).Exit] = s
		}
	}
	left, follows := map[graph.ScopeID]bool{}, make([]bool, g.Len())
	for _, e := range patch {
		if s, ok := exits[e.From]; ok {
			left[s], follows[e.To] = true, true
		}
	}
	var calls, targets []graph.NodeID
	for _, v := range p.Order {
		if left[g.ScopeOf(v)] {
			calls = append(calls, v)
		}
		for _, w := range p.Next.Out(v) {
			follows[w] = follows[w] || follows[v]
		}
	}
	for _, fetch := range fetchesOf(g) {
		if slices.ContainsFunc(fetch.Targets, func(id graph.NodeID) bool { return follows[id] }) {
			targets = append(targets, fetch.Targets...)
		}
	}
	if targets == nil {
		return nil
	}
	seen := make([]bool, g.Len())
	upstream(g, targets, seen)
	for _, id := range upstream(g, calls, seen) {
		if g.Effect(id) && g.ScopeOf(id) == 0 {
			return &finding.UpdateDropped{Update: finding.NodeOf(g, id)}
		}
	}
	return nil
}

// upstream marks the nodes and all that they depend on as seen, and returns those that were not yet.
func upstream(g *graph.Graph, todo []graph.NodeID, seen []bool) (found []graph.NodeID) {
	for ; len(todo) > 0; todo = todo[1:] {
		if id := todo[0]; !seen[id] {
			seen[id], found = true, append(found, id)
			for from := range g.Inputs(id) {
				todo = append(todo, from)
			}
		}
	}
	return found
}
