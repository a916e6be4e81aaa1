package run_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/model/flat"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/schedule"
	"github.com/lockstep-sched/lockstep/store"
	"github.com/lockstep-sched/lockstep/tensor"
)

// These tests make the mistakes that callers make. None may end in a wrong number.

func spmd(nodes ...string) *graph.Graph {
	return parse(`{"lockstep":1,"groups":{"world":[0,1]},"nodes":[` + strings.Join(nodes, ",") + `]}`)
}

func edited(g *graph.Graph, edit func(*flat.Graph)) *graph.Graph {
	f := flat.From(g)
	edit(f)
	return must(f.Build())
}

func doubted(g *graph.Graph) *graph.Graph {
	return edited(g, func(f *flat.Graph) { f.Notes = []graph.Note{{Kind: graph.Doubt, Text: "x may be a collective"}} })
}

func double(_ context.Context, c *run.Call) error {
	c.Output = floats(2 * must(tensor.View[float32](c.Inputs[0]))[0])
	return nil
}

// feedAndStep gives node 0 the value 1 on rank 0, and 2 on rank 1.
func feedAndStep(t *testing.T, j *run.Job) error {
	return errors.Join(j.Feed(0, 0, floats(1)), j.Feed(1, 0, floats(2)), j.Step(t.Context()))
}

func TestUnsafeGraphsAreRefused(t *testing.T) {
	racy := spmd(sum("a", ""), sum("b", ""))
	alike := edited(job(sum("a", "")+","+sum("b", ""), sum("c", "")+","+sum("d", "")), func(f *flat.Graph) {
		for _, n := range f.Nodes {
			n.Op.Key = ""
		}
	})
	crossed := job(sum("a", "")+","+sum("b", `,"after":["a"]`), sum("a", `,"after":["b"]`)+","+sum("b", ""))
	for name, g := range map[string]*graph.Graph{
		"racy":                   racy,
		"racy, with a doubt":     doubted(racy),
		"not yet scheduled":      edited(racy, func(f *flat.Graph) { f.Traits.Unscheduled = true }),
		"a forced swap":          crossed,
		"a missing member":       job(sum("a", ""), `{"name":"x","op":"Add"}`),
		"ops that look the same": alike,
	} {
		for _, tensors := range []bool{false, true} {
			if _, err := steps(t.Context(), g, 0, run.Options{Tensors: tensors}); !errors.Is(err, run.ErrUnsafe) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		if _, err := steps(t.Context(), g, 0, run.Options{Replay: true}); err != nil {
			t.Errorf("%s, as it is: %v", name, err)
		}
	}
	for _, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
		_, err := steps(t.Context(), trainer(peers.Rank, 2, 2), 0, run.Options{Peers: &peers})
		return err
	}) {
		wantError(t, err, "racy", "run.Agree")
		if !errors.Is(err, run.ErrUnsafe) {
			t.Errorf("a peer got %v", err)
		}
	}
}

func TestADoubtMattersOnlyToTheCallersTensors(t *testing.T) {
	for _, g := range []*graph.Graph{spmd(sum("a", "")), spmd(`{"name":"x","op":"Add"}`)} {
		for _, tensors := range []bool{false, true} {
			if _, err := steps(t.Context(), g, 0, run.Options{Tensors: tensors}); err != nil {
				t.Error(err)
			}
			_, err := steps(t.Context(), doubted(g), 0, run.Options{Tensors: tensors})
			if errors.Is(err, run.ErrUnsafe) != tensors {
				t.Errorf("with a doubt, and tensors %t: %v", tensors, err)
			}
		}
	}
}

// model sums a node of the given type, and doubles the sum.
func model(nodeType string) *graph.Graph {
	return spmd(`{"name":"x","op":"Input"}`, `{"name":"y","op":"`+nodeType+`","inputs":["x"]}`,
		sum("total", `,"inputs":["y"]`), `{"name":"z","op":"Double","inputs":["total"]}`)
}

func TestKernelsThatWouldNeverRunAreRefused(t *testing.T) {
	for want, kernels := range map[string]map[string]run.Kernel{
		`did you mean "Double"`: {"Doubel": double},
		"not its name":          {"Double": double, "total": double},
		`for "allreduce"`:       {"allreduce": double},
		"is nil":                {"Double": nil},
	} {
		_, err := steps(t.Context(), model("Identity"), 0, run.Options{Tensors: true, Kernels: kernels})
		wantError(t, err, want)
	}
}

func TestAForgottenKernelIsNoIdentity(t *testing.T) {
	opts := run.Options{Tensors: true, Kernels: map[string]run.Kernel{"Double": double}}
	wantError(t, feedAndStep(t, prepare(t, model("Square"), opts)), "total on rank", `no kernel for its type, "Square"`)

	unused := prepare(t, spmd(`{"name":"x","op":"Double"}`, `{"name":"y","op":"Square","inputs":["x"]}`), opts)
	if err := feedAndStep(t, unused); err != nil || unused.Value(0, 1) != nil {
		t.Errorf("a value that nothing uses is %v, with %v", unused.Value(0, 1), err)
	}

	for _, c := range []struct {
		nodeType, want string
		kernels        map[string]run.Kernel
	}{
		{"Identity", "[6]", opts.Kernels},
		{"Square", "[6]", map[string]run.Kernel{"Double": double, "Square": run.PassOn}},
		{"Square", "[3]", nil},
	} {
		j := prepare(t, model(c.nodeType), run.Options{Tensors: true, Kernels: c.kernels})
		if err := feedAndStep(t, j); err != nil || show(j.Value(0, 3)) != c.want {
			t.Errorf("%+v: got %s, %v", c, show(j.Value(0, 3)), err)
		}
	}
}

func TestValuesNeedTensors(t *testing.T) {
	wantError(t, prepare(t, model("Identity"), run.Options{}).Feed(0, 0, floats(1)), "Options.Tensors")
	_, err := steps(t.Context(), model("Identity"), 1, run.Options{Kernels: map[string]run.Kernel{
		"Input": func(_ context.Context, c *run.Call) error { c.Output = floats(1); return nil },
	}})
	wantError(t, err, "Options.Tensors")

	j := prepare(t, model("Identity"), run.Options{Tensors: true})
	wantError(t, errors.Join(j.Feed(0, 0, new(tensor.Tensor)), j.Step(t.Context())), "package tensor did not make")
}

func TestAResultIsNotReadBeforeItsOpFinishes(t *testing.T) {
	g := spmd(`{"name":"x","op":"Input"}`, sum("total", `,"inputs":["x"],"async":true`),
		`{"name":"early","op":"Double","inputs":["total"]}`, `{"name":"done","op":"Wait","wait":["total"]}`)
	j := prepare(t, g, run.Options{Tensors: true, Kernels: map[string]run.Kernel{"Double": double}})
	wantError(t, feedAndStep(t, j), "early on rank", "total, which is asynchronous")
}

func TestAResultCanBeFedBack(t *testing.T) {
	g := spmd(`{"name":"x","op":"Input"}`, sum("total", `,"inputs":["x"]`),
		`{"name":"z","op":"Double","inputs":["x"],"after":["total"]}`)
	j := prepare(t, g, run.Options{Tensors: true, Kernels: map[string]run.Kernel{"Double": double}})
	err := feedAndStep(t, j)
	err = errors.Join(err, j.Feed(0, 0, j.Value(0, 1)), j.Feed(1, 0, j.Value(0, 1)))
	for range 2 {
		err = errors.Join(err, j.Step(t.Context()))
		if err != nil || show(j.Value(0, 1))+show(j.Value(0, 2)) != "[6][6]" {
			t.Errorf("got %s and %s, %v", show(j.Value(0, 1)), show(j.Value(0, 2)), err)
		}
	}
}

func TestNothingIsGuessedForTheCallersTensors(t *testing.T) {
	rootless := fed(graph.Op{Kind: graph.Broadcast, Root: graph.NoRank})
	_, err := steps(t.Context(), rootless, 0, run.Options{Tensors: true})
	wantError(t, err, "which rank is its root")

	g := serialized(must(graphfile.Read("../testdata/tf/fn_if.rank0.pb", "../testdata/tf/fn_if.rank1.pb")).Graph())
	branch := must(steps(t.Context(), g, 0, run.Options{})).Branches[0].Name
	opts := run.Options{Tensors: true, Kernels: map[string]run.Kernel{"Const": run.PassOn}}
	_, err = steps(t.Context(), g, 0, opts)
	wantError(t, err, "Options.Take", branch)
	opts.Take = map[string]int{branch: 1}
	if _, err = steps(t.Context(), g, 0, opts); err != nil {
		t.Error(err)
	}
}

func TestPeersThatDisagree(t *testing.T) {
	standin.Use(t, 2)
	twoSteps := edited(spmd(`{"name":"x","op":"Input"}`, sum("a", `,"inputs":["x"]`), sum("b", `,"inputs":["x"]`)),
		func(f *flat.Graph) {
			f.Steps = []graph.Step{{Name: "a", Targets: []graph.NodeID{1}}, {Name: "b", Targets: []graph.NodeID{2}}}
		})
	borrowed := edited(job(`{"name":"x","op":"Input"}`, `{"name":"y","op":"Add"}`), func(f *flat.Graph) {
		f.Nodes[1].Inputs = []flat.Input{{From: 0, Kind: graph.Data}}
	})
	for want, c := range map[string]struct {
		g       *graph.Graph
		tensors [2]bool
	}{
		"Options.Tensors is true here, and false on rank 0": {twoSteps, [2]bool{false, true}},
		"must run the same steps":                           {twoSteps, [2]bool{true, true}},
		"takes the value of x from rank 0":                  {borrowed, [2]bool{true, true}},
	} {
		for _, err := range each(store.NewMemory(), 2, func(peers run.Peers) error {
			opts := run.Options{Backend: "nccl", Peers: &peers, Tensors: c.tensors[peers.Rank]}
			j, err := run.Prepare(t.Context(), c.g, opts)
			if err != nil {
				return err
			}
			return errors.Join(j.Feed(peers.Rank, 0, floats(1)), j.Step(t.Context(), "ab"[peers.Rank:][:1]), j.Close())
		}) {
			wantError(t, err, want)
		}
	}
}

// The balance that catches the above must cancel for every kind of op, and a kernel
// may be for a node that only another process has.
func TestPeersThatAgree(t *testing.T) {
	standin.Use(t, 4)
	t.Setenv("LOCKSTEP_STANDIN_CONCURRENT", "1")
	ring := serialized(twice(3, graph.Op{Kind: graph.Permute, Pairs: [][2]int{{0, 1}, {1, 2}}}))
	graphs := []*graph.Graph{ring}
	for seed := range uint64(12) {
		g, _ := randomJob(seed)
		if plan, err := schedule.Serialize(g, schedule.Options{}); err == nil {
			graphs = append(graphs, must(g.Apply(plan.Patch)))
		}
	}
	for i, g := range graphs {
		g = edited(g, func(f *flat.Graph) {
			n := graph.Node{Name: "extra", Type: "OnRankZero"}
			f.Nodes = append(f.Nodes, flat.Node{Node: n, Done: graph.None, Origin: graph.NodeID(g.Len())})
		})
		if err := errors.Join(each(store.NewMemory(), len(g.Ranks()), func(peers run.Peers) error {
			kernels := map[string]run.Kernel{"OnRankZero": run.PassOn}
			_, err := steps(t.Context(), g, 2, run.Options{Backend: "nccl", Peers: &peers, Kernels: kernels})
			return err
		})...); err != nil {
			t.Errorf("graph %d: %v", i, err)
		}
	}
}
