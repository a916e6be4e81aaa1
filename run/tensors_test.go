package run_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/tensor"
)

func floats(values ...float32) *tensor.Tensor {
	return must(tensor.FromSlice(tensor.Shape{int64(len(values))}, values))
}

func show(t *tensor.Tensor) string {
	if t == nil {
		return "none"
	}
	return fmt.Sprint(must(tensor.View[float32](t)))
}

// fed returns a graph for two ranks in which an op takes its input from node 0,
// of type "In", and is waited for by node 2.
func fed(op graph.Op) *graph.Graph {
	var b graph.Builder
	b.SetTraits(graph.Traits{SPMD: true})
	op.Group = b.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1}})
	in, start := b.Add(graph.Node{Name: "in", Type: "In"}), b.AddOp(graph.Node{Name: "op"}, op)
	b.AddEdge(in, start, graph.Data)
	b.SetDone(start, b.Add(graph.Node{Name: "done"}))
	return must(b.Build())
}

// A carrier is a way for a job to move the caller's tensors.
type carrier struct {
	run.Options
	feed func(j *run.Job, rank int, t *tensor.Tensor) error // to node 0
}

func carriers(t *testing.T, test func(*testing.T, carrier)) {
	fromHost := func(j *run.Job, rank int, t *tensor.Tensor) error { return j.Feed(rank, 0, t) }
	backends(t, func(t *testing.T, backend string) {
		test(t, carrier{run.Options{Backend: backend, Tensors: true}, fromHost})
		if backend != "nccl" {
			return
		}
		onDevice := run.Options{Backend: backend, OnDevice: true}
		t.Run("to the device", func(t *testing.T) { test(t, carrier{onDevice, fromHost}) })
		t.Run("on the device", func(t *testing.T) {
			test(t, carrier{onDevice, func(j *run.Job, rank int, x *tensor.Tensor) error {
				return j.FeedDevice(rank, 0, upload(t, rank, x))
			}})
		})
	})
}

func TestOpsCarryTensors(t *testing.T) {
	carriers(t, func(t *testing.T, c carrier) {
		for want, op := range map[string]graph.Op{
			"[11 22] [11 22]":         {Kind: graph.AllReduce},
			"[5.5 11] [5.5 11]":       {Kind: graph.AllReduce, Reduce: tensor.Avg},
			"[1 2 10 20] [1 2 10 20]": {Kind: graph.AllGather},
			"[11] [22]":               {Kind: graph.ReduceScatter},
			"[1 10] [2 20]":           {Kind: graph.AllToAll},
			"none none":               {Kind: graph.Barrier},
			"[10 20] [10 20]":         {Kind: graph.Broadcast, Root: 1},
			"none [11 22]":            {Kind: graph.Reduce, Root: 1},
			"[1 2 10 20] none":        {Kind: graph.Gather},
			"[10] [20]":               {Kind: graph.Scatter, Root: 1, DType: tensor.Float32, Shape: tensor.Shape{1}},
			"[0 0] [1 2]":             {Kind: graph.Permute, Pairs: [][2]int{{0, 1}}},
		} {
			j := prepare(t, fed(op), c.Options)
			if err := errors.Join(c.feed(j, 0, floats(1, 2)), c.feed(j, 1, floats(10, 20)),
				j.Step(t.Context())); err != nil {
				t.Fatal(err)
			}
			if got := show(j.Value(0, 2)) + " " + show(j.Value(1, 2)); got != want {
				t.Errorf("%v: got %s, want %s", op.Kind, got, want)
			}
			_ = j.Close()
		}
	})
}

func TestAnOpQueuesBehindOneWhoseResultItDoesNotNeed(t *testing.T) {
	const inputs = `{"name":"x","op":"In"},{"name":"y","op":"In"},`
	chain := inputs + sum("a", `,"inputs":["x"]`) + "," + sum("b", `,"inputs":["y"],"after":["a"]`) + "," +
		sum("c", `,"inputs":["a"],"after":["b"]`)
	backends(t, func(t *testing.T, backend string) {
		opts := run.Options{Backend: backend, Tensors: true}
		j := prepare(t, parse(`{"lockstep":1,"groups":{"world":[0,1]},"nodes":[`+chain+`]}`), opts)
		for _, x := range []float32{1, 2} {
			err := errors.Join(j.Feed(0, 0, floats(x)), j.Feed(1, 0, floats(x)), j.Feed(0, 1, floats(5)),
				j.Feed(1, 1, floats(5)), j.Step(t.Context()))
			if got, want := show(j.Value(0, 3))+show(j.Value(0, 4)), fmt.Sprintf("[10][%v]", 4*x); err != nil ||
				got != want {
				t.Errorf("got %s, %v; want %s", got, err, want)
			}
		}
		_ = j.Close()
		// Op a never ends, so only a b that is issued behind it can lack its input.
		opts.Replay = true
		j = prepare(t, job(chain, `{"name":"x","op":"In"}`), opts)
		wantError(t, errors.Join(j.Feed(0, 0, floats(1)), j.Step(t.Context())),
			"b on rank 0: its first input has no value")
	})
}

func TestSizesMayChangeBetweenSteps(t *testing.T) { carriers(t, sizesMayChange) }

func sizesMayChange(t *testing.T, c carrier) {
	j := prepare(t, fed(graph.Op{Kind: graph.AllReduce}), c.Options)
	defer j.Close()
	step := func(a, b *tensor.Tensor) error {
		return errors.Join(c.feed(j, 0, a), c.feed(j, 1, b), j.Step(t.Context()))
	}
	scalar := must(tensor.FromSlice(tensor.Shape{}, []float32{4}))
	for _, c := range []struct {
		in   *tensor.Tensor
		want string
	}{
		{floats(1), "float32[1] [2]"}, {scalar, "float32[] [8]"}, {floats(1, 2, 3), "float32[3] [2 4 6]"},
		{floats(), "float32[0] []"},
	} {
		if err := step(c.in, c.in); err != nil || fmt.Sprint(j.Value(1, 1), " ", show(j.Value(1, 1))) != c.want {
			t.Errorf("got %v, %v; want %s", j.Value(1, 1), err, c.want)
		}
	}
	wantError(t, j.Feed(0, 1, scalar), "no compute node")
	wantError(t, step(floats(1), floats(1, 2)),
		"[allreduce sum of float32[2]] faces op on rank 0 [allreduce sum of float32[1]]")
}

func TestKernelFaultsFailTheJob(t *testing.T) {
	for want, kernel := range map[string]run.Kernel{
		"in on rank 1: out of data": func(context.Context, *run.Call) error {
			return errors.New("out of data")
		},
		"in on rank 1: the kernel panicked": func(context.Context, *run.Call) error { panic("oops") },
		"ended its goroutine":               func(context.Context, *run.Call) error { runtime.Goexit(); return nil },
		"op on rank 1: its first input has": func(context.Context, *run.Call) error { return nil },
		"[3] does not divide among 2": func(_ context.Context, c *run.Call) error {
			c.Output = floats(1, 2, 3)
			return nil
		},
		"rank 1 is computing in": func(ctx context.Context, _ *run.Call) error { <-ctx.Done(); return nil },
	} {
		j := prepare(t, fed(graph.Op{Kind: graph.ReduceScatter}), run.Options{
			Tensors: true, Timeout: 3 * short, Kernels: map[string]run.Kernel{"In": kernel},
		})
		wantError(t, errors.Join(j.Feed(0, 0, floats(1, 2)), j.Step(t.Context())), want)
	}
}

func TestStepDoesNotAllocate(t *testing.T) {
	in := floats(1, 2)
	backends(t, func(t *testing.T, backend string) {
		for _, tensors := range []bool{false, true} {
			kernels := map[string]run.Kernel{"In": func(_ context.Context, c *run.Call) error {
				if tensors {
					c.Output = in
				}
				return nil
			}}
			j := prepare(t, fed(graph.Op{Kind: graph.AllReduce}),
				run.Options{Backend: backend, Tensors: tensors, Kernels: kernels})
			if n := testing.AllocsPerRun(100, func() {
				if err := j.Step(t.Context()); err != nil {
					t.Fatal(err)
				}
			}); n > 0 {
				t.Errorf("tensors %t: %v allocations a step", tensors, n)
			}
			_ = j.Close()
		}
	})
}
