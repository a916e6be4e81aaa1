package schedule

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/explain"
	"github.com/lockstep-sched/lockstep/internal/model/order"
	"github.com/lockstep-sched/lockstep/internal/model/program"
	"github.com/lockstep-sched/lockstep/internal/model/prove"
)

// Waves layers the nodes that the graph's steps run, by the length of the
// longest path to each. The members of an instance share a wave wherever their
// edges allow it. Each wave is sorted by type, name and rank.
//
// If the graph's edges form a cycle, the error is a [*Refusal] that shows it.
func Waves(g *graph.Graph, opts Options) ([][]graph.NodeID, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	p, err := program.New(g, program.Model(opts.Model), program.Fetched(g))
	if err != nil {
		return nil, err
	}
	if !p.Acyclic {
		cycles := explain.Result(g, prove.Result{Outcome: prove.Cyclic, Program: p})
		return nil, &Refusal{Report: opts.newReport(g, cycles, nil)}
	}
	depth := order.Waves(p)
	waves := make([][]graph.NodeID, slices.Max(append(depth, 0))+1)
	types := make([]string, g.Len())
	for id := range graph.NodeID(g.Len()) {
		if n := g.Node(id); p.Live.Has(id) && !n.Implicit && !p.Repeats(n.Scope) {
			wave := &waves[depth[id]]
			*wave, types[id] = append(*wave, id), n.Type
		}
	}
	for _, wave := range waves {
		slices.SortStableFunc(wave, func(x, y graph.NodeID) int {
			byName := strings.Compare(g.Name(x), g.Name(y))
			return cmp.Or(strings.Compare(types[x], types[y]), byName, g.Rank(x)-g.Rank(y))
		})
	}
	return slices.DeleteFunc(waves, func(wave []graph.NodeID) bool { return len(wave) == 0 }), nil
}
