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
func keepers(g *graph.Graph, needs *program.Needs) []int32 {
	if !slices.ContainsFunc(g.Scopes(), func(s graph.Scope) bool { return s.Whole }) {
		return nil
	}
	keeps, prunes := make([]int32, g.Len()), false
	for need := range needs.All() {
		for _, id := range need.Live {
			keeps[id]++
		}
		for _, id := range need.Prunable {
			keeps[id]--
			prunes = true
		}
	}
	if !prunes {
		return nil
	}
	return keeps
}

// checkPruning says which ops the plan keeps from being pruned. It is an obstacle
// if it does so on only some of their ranks.
func (pl *planner) checkPruning() (finding.Cause, error) {
	if pl.keeps == nil {
		return nil, nil
	}
	g := pl.cutter.Graph()
	for step := range program.NewNeeds(g).All() {
		before := pl.cutter.Of(step.Index)
		var woken []string
		for _, id := range without(before.Prunable, step.Prunable) {
			woken = append(woken, g.Name(id))
		}
		if woken != nil {
			slices.SortFunc(woken, text.Compare)
			pl.warn(finding.OpsWoken{Step: step.Name, Ops: slices.Compact(woken)})
		}
		if step.Prunable == nil {
			continue
		}
		part := pl.cutter.Part(step)
		p, err := program.New(part.Graph, pl.Model, part.Live)
		if err != nil {
			return nil, err
		}
		apart := explain.PrunedApart(p, part.Step)
		if len(apart) > len(explain.PrunedApart(p, part.StepFor(before))) {
			return finding.WokenOnOneRank{PrunedOnOneRank: apart[0].Cause.(finding.PrunedOnOneRank)}, nil
		}
		pl.note(explain.InWhole(part, apart)...)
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
	if len(left) == 0 {
		return nil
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
