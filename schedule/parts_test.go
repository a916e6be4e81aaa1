package schedule_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/model/flat"
	"github.com/lockstep-sched/lockstep/schedule"
)

// Where there are many steps, each small one is judged and planned in a graph of its own.
// Empty steps and idle nodes bring that about, and must change nothing.
func TestStepsComeOutAlikeWhenCutFromTheGraph(t *testing.T) {
	for _, name := range []string{"steps", "steps with calls", "calls", "spmd blocks", "spmd transfers"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			family := families[name]
			family.draws = 1
			family.each(t, func(t *rapid.T, s source) {
				g, err := s.layOut().graph()
				if err != nil {
					t.Fatal(err)
				}
				f := withFetches(t, flat.From(g))
				policy := rapid.SampledFrom(policies).Draw(t, "policy")
				opts := schedule.Options{Model: schedule.Model(s.model), Policy: policy}
				whole := outcomes(t, f, opts)
				f.Steps = append(f.Steps, make([]graph.Step, 8)...)
				for range 4 * len(f.Nodes) {
					id, idle := graph.NodeID(len(f.Nodes)), graph.Node{Rank: graph.NoRank}
					f.Nodes = append(f.Nodes, flat.Node{Node: idle, Done: graph.None, Origin: id})
				}
				cut := outcomes(t, f, opts)
				for _, what := range slices.Sorted(maps.Keys(whole)) {
					if cut[what] != whole[what] {
						t.Fatalf("%s:\nwhole: %s\ncut:   %s", what, whole[what], cut[what])
					}
				}
			})
		})
	}
}

// withFetches gives a graph two steps or more, and perhaps feeds and outputs.
func withFetches(t *rapid.T, f *flat.Graph) *flat.Graph {
	ids := make([]graph.NodeID, len(f.Nodes))
	for i := range ids {
		ids[i] = graph.NodeID(i)
	}
	if len(f.Steps) == 0 {
		f.Steps = []graph.Step{{Name: "all", Targets: ids}}
	}
	f.Steps = append(slices.Clone(f.Steps), graph.Step{})
	for _, id := range rapid.SliceOfN(rapid.SampledFrom(ids), 0, 2).Draw(t, "outputs") {
		f.Outputs = append(f.Outputs, graph.Step{Name: fmt.Sprint(id), Targets: []graph.NodeID{id}})
	}
	for _, id := range rapid.SliceOfN(rapid.SampledFrom(ids), 0, 2).Draw(t, "feeds") {
		f.Nodes[id].Feed = true
	}
	return f
}

func outcomes(t *rapid.T, f *flat.Graph, opts schedule.Options) map[string]string {
	g, err := f.Build()
	if err != nil {
		t.Fatal(err)
	}
	report, err := schedule.Verify(g, opts)
	if err != nil {
		return map[string]string{"error": err.Error()}
	}
	// A step that is cut from the conditionals of others assumes nothing of them.
	assumed := slices.DeleteFunc(report.Assumptions, func(a string) bool { return strings.Contains(a, "branches") })
	said := map[string]string{"verdict": string(report.Verdict), "assumptions": fmt.Sprint(assumed)}
	for _, f := range report.Findings {
		said["findings"] += fmt.Sprintln(f.Code, f.Step)
		for _, n := range f.Nodes {
			if g.Name(n.ID) != n.Name {
				t.Fatalf("%+v has the ID of %s", n, g.Name(n.ID))
			}
		}
		for i := 0; f.Witness != nil && i < len(f.Witness.Orders); i++ {
			if ops := f.Witness.Orders[i].Ops; slices.ContainsFunc(ops, func(id graph.NodeID) bool {
				return !g.Communicates(id)
			}) {
				t.Fatalf("the witness lists %v", ops)
			}
		}
	}
	plan, err := schedule.Serialize(g, opts)
	said["refused"] = fmt.Sprint(err != nil)
	if err != nil {
		return said
	}
	said["plan"] = fmt.Sprint(plan.Patch, plan.Order, plan.Proved, plan.Warnings)
	predictions, _ := schedule.Simulate(g, opts)
	for _, p := range predictions {
		if p.Step != "" {
			said["predictions"] += fmt.Sprintln(p.Step, p.Time, p.Bound, p.Spans)
		}
	}
	return said
}
