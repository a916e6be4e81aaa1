package schedule

import (
	"cmp"
	"slices"
	"strings"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/program"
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
	p, err := opts.lower(g, program.Fetched(g))
	if err != nil {
		return nil, err
	}
	a := analyze(p)
	if !p.Acyclic {
		report := newReport(g)
		report.add(a.explainLoop())
		return nil, &Refusal{Report: report}
	}
	c := a.contract(func(int32) bool { return true }, false)
	tangled := make([]bool, c.Len())
	p.Next.Edges(func(from, to int32) {
		if v := c.vertex[from]; v == c.vertex[to] {
			tangled[v] = true
		}
	})
	if slices.Contains(tangled, true) {
		vertex := c.vertex
		c = a.contract(func(i int32) bool { return !tangled[vertex[p.Vertex(p.Ops[p.Members(i)[0]].Node)]] }, false)
	}
	depth := c.Depths(c.sorted)
	waves := make([][]graph.NodeID, slices.Max(append(depth, 0))+1)
	types := make([]string, g.Len())
	for id := range graph.NodeID(g.Len()) {
		if n := g.Node(id); p.Live.Has(id) && !n.Implicit && !p.Repeats(n.Scope) {
			wave := &waves[depth[c.vertex[p.Vertex(id)]]]
			*wave, types[id] = append(*wave, id), n.Type
		}
	}
	for _, wave := range waves {
		slices.SortStableFunc(wave, func(x, y graph.NodeID) int {
			return cmp.Or(strings.Compare(types[x], types[y]), strings.Compare(g.Name(x), g.Name(y)), g.Rank(x)-g.Rank(y))
		})
	}
	return slices.DeleteFunc(waves, func(wave []graph.NodeID) bool { return len(wave) == 0 }), nil
}
