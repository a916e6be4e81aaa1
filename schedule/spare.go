package schedule

import (
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/text"
)

// A whole scope is ordered as though all its ops ran. A runtime that inlines
// the scope may yet prune those that no target depends on.

// keepers counts, for each op, the steps that run it and cannot prune it. It
// returns nil if no step can prune any.
func keepers(g *graph.Graph, steps []program.Step) []int32 {
	if !slices.ContainsFunc(steps, hasSpares) {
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

func hasSpares(step program.Step) bool { return step.Spare != nil }

// prunedApart reports an instance that only some of its ranks may prune.
func prunedApart(p *program.Program, step program.Step) []Finding {
	if step.Spare == nil {
		return nil
	}
	spare := func(op int32) bool { return step.Spare[p.Ops[op].Node] }
	for i := range int32(len(p.Instances)) {
		members := p.Members(i)
		dropped := slices.IndexFunc(members, spare)
		kept := slices.IndexFunc(members, func(op int32) bool { return !spare(op) })
		if dropped < 0 || kept < 0 {
			continue
		}
		g, x, y := p.Graph, p.Ops[members[dropped]].Node, p.Ops[members[kept]].Node
		return []Finding{newFinding(Unknown, refs(g, x, y), fmt.Sprintf(
			"nothing that rank %d fetches needs %s, so it may be pruned there, and rank %d would wait for good%s",
			g.Rank(x), text.Name(g.Name(x)), g.Rank(y), at(g, x, y)),
			"Use its result on every rank, or make it a control output.")}
	}
	return nil
}

// checkSpares says which ops the plan keeps from being pruned, and reports false
// if it does so on only some of their ranks.
func (s *serializer) checkSpares(before []program.Step) (bool, error) {
	if !slices.ContainsFunc(before, hasSpares) {
		return true, nil
	}
	for i, step := range program.Steps(s.graph) {
		var woken []string
		for id, spare := range before[i].Spare {
			if spare && step.Keeps(graph.NodeID(id)) {
				woken = append(woken, text.Name(s.graph.Name(graph.NodeID(id))))
			}
		}
		if woken != nil {
			slices.SortFunc(woken, text.Compare)
			s.warn(fmt.Sprintf("step %s now always runs %s, which it calls but does not need, and which the runtime was free to prune",
				text.Name(step.Name), text.List(slices.Compact(woken), 4)))
		}
		if step.Spare == nil {
			continue
		}
		p, err := s.opts.lower(s.graph, step.Live)
		if err != nil {
			return false, err
		}
		apart := prunedApart(p, step)
		if apart != nil && prunedApart(p, before[i]) == nil {
			s.obstacle = "with the edges, " + apart[0].Message
			return false, nil
		}
		s.tolerate(apart)
	}
	return true, nil
}
