package run_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/graph/graphfile"
	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/tensor"
)

func backends(t *testing.T, test func(t *testing.T, backend string)) {
	t.Run("host", func(t *testing.T) { test(t, "host") })
	t.Run("nccl", func(t *testing.T) {
		standin.Use(t, 4)
		test(t, "nccl")
	})
}

// twice returns an SPMD graph with two unordered copies of an op.
func twice(ranks int, op graph.Op) *graph.Graph {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: true})
	group := graph.Group{Name: "world"}
	for rank := range ranks {
		group.Ranks = append(group.Ranks, ranks-1-rank) // so that a place is no rank
	}
	op.Group = b.AddGroup(group)
	for _, op.Key = range []string{"a", "b"} {
		b.AddOp(graph.Node{Name: op.Key}, op)
	}
	return must(b.Build())
}

// Whatever an op moves, its results pass in the right order and fail in the wrong one.
func TestEveryOpIsChecked(t *testing.T) {
	var ops []graph.Op
	for kind := graph.AllReduce; kind < graph.Permute; kind++ {
		ops = append(ops, graph.Op{Kind: kind, Root: 2, Shape: tensor.Shape{3, 70}},
			graph.Op{Kind: kind, DType: "bool"})
	}
	for _, dtype := range kernel.Types {
		for _, reduce := range kernel.Reductions {
			ops = append(ops, graph.Op{Kind: graph.AllReduce, DType: dtype, Reduce: reduce, Shape: tensor.Shape{200}})
		}
	}
	ops = append(ops, graph.Op{Kind: graph.AllReduce, Shape: tensor.Shape{}},
		graph.Op{Kind: graph.Permute, Pairs: [][2]int{{0, 1}, {1, 2}, {2, 0}}})
	backends(t, func(t *testing.T, backend string) {
		for _, op := range ops {
			g, opts := twice(3, op), run.Options{Backend: backend, Replay: true}
			if r, err := steps(t.Context(), serialized(g), 2, opts); err != nil || r.Instances != 4 {
				t.Errorf("%+v in order: %d instances, %v", op, r.Instances, err)
			}
			if _, err := steps(t.Context(), g, 1, opts); !errors.Is(err, run.ErrWrong) {
				t.Errorf("%+v swapped: %v", op, err)
			}
		}
	})
}

func TestSumsStayExactOnManyRanks(t *testing.T) {
	for _, dtype := range []tensor.DType{tensor.Int8, tensor.BFloat16, tensor.Float32} {
		for _, reduce := range kernel.Reductions {
			g := serialized(twice(2, graph.Op{Kind: graph.AllReduce, DType: dtype, Reduce: reduce}))
			if r, err := steps(t.Context(), g, 1, run.Options{Ranks: 300}); err != nil || r.Ranks != 300 {
				t.Errorf("%s of %s: %d ranks, %v", reduce, dtype, r.Ranks, err)
			}
		}
	}
}

func TestHangSaysWhoWaits(t *testing.T) {
	other := func(more string) string { return strings.Replace(sum("b", more), "world", "other", 1) }
	forward, backward := sum("a", "")+","+other(`,"after":["a"]`), sum("a", `,"after":["b"]`)+","+other("")
	backends(t, func(t *testing.T, backend string) {
		for want, g := range map[string]*graph.Graph{
			"ranks 0-1 wait in a, on group world, for rank 2\n  rank 2 waits in b, on group other, for ranks 0-1\n" +
				"The waits form a cycle: rank 0 -> rank 2 -> rank 0.": job(forward, forward, backward),
			"rank 0 waits in a [allreduce sum of float32[4]], " +
				"which faces a [allreduce sum of float32[5]] on rank 1": job(
				sum("a", ""), strings.Replace(sum("a", ""), "[4]", "[5]", 1)),
			"rank 1 has finished its part of the step": job(sum("a", ""), `{"name":"x","op":"Add"}`),
			"rank 0 cannot start b before a": job(sum("a", `,"after":["b"]`) + "," +
				sum("b", `,"after":["a"]`)),
			"rank 0 is computing slow": job(`{"name":"slow","op":"MatMul","cost_us":1e12}`),
		} {
			_, err := steps(t.Context(), g, 1, run.Options{Backend: backend, Replay: true, Timeout: short})
			wantError(t, err, want)
			if !errors.Is(err, run.ErrHang) {
				t.Errorf("%v is no hang", err)
			}
		}
	})
}

func TestABatchFacesPlainOps(t *testing.T) {
	transfer := func(op, name, group string, peer int, more string) string {
		return fmt.Sprintf(`{"name":%q,"op":%q,"group":%q,"peer":%d,"dtype":"float32","shape":[4],%s}`, name, op, group,
			peer, more)
	}
	backends(t, func(t *testing.T, backend string) {
		t.Setenv("LOCKSTEP_STANDIN_CONCURRENT", "1")
		for _, group := range []string{"world", "other"} {
			g := job(transfer("recv", "back", group, 1, `"batch":"b"`)+","+
				transfer("send", "out", "world", 1, `"batch":"b"`),
				transfer("recv", "out", "world", 0, `"after":[]`)+","+
					transfer("send", "back", group, 0, `"inputs":["out"]`))
			if _, err := steps(t.Context(), g, 2, run.Options{Backend: backend}); err != nil {
				t.Errorf("the reply in group %s: %v", group, err)
			}
		}
	})
}

func TestCancelAndCloseAbortAStep(t *testing.T) {
	g := job(sum("a", `,"inputs":["x"]`)+`,{"name":"x","op":"Started"}`, `{"name":"x","op":"Add"}`)
	backends(t, func(t *testing.T, backend string) {
		for _, closing := range []bool{false, true} {
			ctx, cancel := context.WithCancel(t.Context())
			var j *run.Job
			kernels := map[string]run.Kernel{
				"Started": func(context.Context, *run.Call) error {
					if closing {
						time.AfterFunc(10*time.Millisecond, func() { _ = j.Close() })
					} else {
						time.AfterFunc(10*time.Millisecond, cancel)
					}
					return nil
				},
			}
			j = prepare(t, g, run.Options{Backend: backend, Replay: true, Timeout: time.Hour, Kernels: kernels})
			err := j.Step(ctx)
			if err == nil || errors.Is(err, context.Canceled) == closing || !errors.Is(j.Step(t.Context()), err) {
				t.Errorf("closing %t: got %v, then %v", closing, err, j.Step(t.Context()))
			}
			cancel()
		}
	})
}

func TestSizesAreBoundedAndReported(t *testing.T) {
	nodes := `{"name":"a","op":"allreduce","group":"world"},` +
		strings.Replace(sum("b", `,"after":["a"]`), "[4]", "[1000000,1000000]", 1)
	r, err := steps(t.Context(), job(nodes, nodes), 1, run.Options{Memory: 1 << 20})
	want := []string{
		"the graph gives no size for 1 instance, so each moved 1024 elements",
		"to keep the test data within 1 MiB, 2 ops moved only 32768 elements for each rank",
	}
	if err != nil || !slices.Equal(r.Notes, want) {
		t.Errorf("got %q, %v", r.Notes, err)
	}
	_, err = steps(t.Context(), job(nodes, nodes), 1, run.Options{Memory: 8})
	wantError(t, err, "even at one element each")
}

// Costs are lower bounds, so these checks hold on a machine of any speed.
func TestTraceShowsCosts(t *testing.T) {
	const ms = time.Millisecond
	nodes := func(cost int) string {
		return fmt.Sprintf(`{"name":"x","op":"MatMul","cost_us":%d},{"name":"y","op":"MatMul","cost_us":1000},`, cost) +
			sum("a", `,"inputs":["x"],"cost_us":3000,"async":true`) + "," + sum("b", `,"after":["a"],"cost_us":1000`)
	}
	r, err := steps(t.Context(), job(nodes(1000), nodes(5000)), 2, run.Options{Trace: true})
	if err != nil || len(r.Events) != 16 {
		t.Fatalf("got %d events, %v", len(r.Events), err)
	}
	at := map[string]run.Event{}
	for _, e := range r.Events {
		if (e.Lane < 0) != (e.Name == "x" || e.Name == "y") || e.End-e.Start < ms {
			t.Errorf("odd event %+v", e)
		}
		at[fmt.Sprint(e.Name, e.Rank, e.Step)] = e
	}
	switch {
	case at["y1 1"].Start < at["x1 1"].End:
		t.Error("a rank computed two nodes at once")
	case at["a0 1"].End < at["x1 1"].End+3*ms:
		t.Error("an op's cost began before its last member came")
	case at["b0 1"].End < at["a0 1"].End+ms:
		t.Error("two ops of one lane overlapped")
	}
}

func TestBranchesAndTrips(t *testing.T) {
	for _, name := range []string{"fn_if", "fn_while"} {
		g := serialized(must(graphfile.Read("../testdata/tf/"+name+".rank0.pb",
			"../testdata/tf/"+name+".rank1.pb")).Graph())
		first := must(steps(t.Context(), g, 1, run.Options{}))
		if len(first.Branches) != 1 || first.Branches[0].Loop != (name == "fn_while") {
			t.Fatalf("%s: got %+v", name, first.Branches)
		}
		b, ran := first.Branches[0], map[string]bool{}
		for way := range 2 {
			r := must(steps(t.Context(), g, 1, run.Options{Take: map[string]int{b.Name: way}, Trace: true}))
			var nodes []graph.NodeID
			for _, e := range r.Events {
				nodes = append(nodes, e.Node)
			}
			slices.Sort(nodes)
			if r.Branches[0].Taken != way || ran[fmt.Sprint(nodes)] || b.Loop && r.Instances >= first.Instances {
				t.Errorf("%s, way %d: got %+v and nodes %v", name, way, r.Branches, nodes)
			}
			ran[fmt.Sprint(nodes)] = true
		}
		_, err := steps(t.Context(), g, 1, run.Options{Take: map[string]int{b.Name: 9}})
		wantError(t, err, b.Name, "9")
	}
}

func TestStepsRunInTurn(t *testing.T) {
	text := `{"lockstep":1,"groups":{"world":[0,1]},"nodes":[` + sum("a", "") + "," + sum("b", "") + "," +
		sum("c", `,"after":["b"]`) + `]}`
	set := must(graphfile.Options{Targets: [][]string{{"a"}, {"c"}}}.Parse("job.json", []byte(text)))
	j := prepare(t, set.Graph(), run.Options{})
	if err := errors.Join(j.Step(t.Context()), j.Step(t.Context(), "c")); err != nil || j.Report().Instances != 5 {
		t.Errorf("got %+v, %v", j.Report(), err)
	}
	wantError(t, j.Step(t.Context(), "d"), `no step called "d"`)
}

func TestBadOptions(t *testing.T) {
	g := job(sum("a", ""), sum("a", ""))
	for want, opts := range map[string]run.Options{
		"no backend is called":        {Backend: "gloo"},
		"unknown model":               {Model: "fast"},
		"timeout is negative":         {Timeout: -1},
		"has nodes of its own":        {Ranks: 3},
		"no conditional or loop":      {Take: map[string]int{"x": 1}},
		"no store":                    {Peers: &run.Peers{Size: 2}},
		"a job has from 1 to 65536":   {Ranks: 1 << 20},
		"bound on memory is negative": {Memory: -1},
	} {
		_, err := steps(t.Context(), g, 1, opts)
		wantError(t, err, want)
	}
}

// BenchmarkCosts reports a run's time over that which its costs add up to.
func BenchmarkCosts(b *testing.B) {
	for _, us := range []int{100, 1000} {
		b.Run(fmt.Sprint(us, "us"), func(b *testing.B) {
			nodes := []string{`{"name":"s0","op":"Const"}`}
			for i := range 50 {
				nodes = append(nodes,
					fmt.Sprintf(`{"name":"g%d","op":"MatMul","inputs":["s%[1]d"],"cost_us":%d}`, i, us),
					sum(fmt.Sprint("s", i+1), fmt.Sprintf(`,"inputs":["g%d"],"cost_us":%d`, i, us)))
			}
			j := prepare(b, job(slices.Repeat([]string{strings.Join(nodes, ",")}, 8)...), run.Options{})
			for b.Loop() {
				if err := j.Step(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*100*us), "run/costs")
		})
	}
}
