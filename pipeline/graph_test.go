package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/tensor"
)

// numbered fills its output with 100·request, 100·request+1 and so on.
func numbered(_ context.Context, c *Call) error {
	for _, out := range c.Out {
		values := make([]float32, out.Len()/4)
		for i := range values {
			values[i] = float32(100*c.Request + i)
		}
		t, _ := tensor.FromSlice(tensor.Shape{int64(len(values))}, values)
		if err := out.Write(t.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

// expect checks that element i of each input is want(100·request, i).
func expect(gpus []int, want func(base, i int) int) func(context.Context, *Call) error {
	return func(_ context.Context, c *Call) error {
		for _, in := range c.In {
			t, _ := tensor.New(tensor.Float32, tensor.Shape{int64(in.Len() / 4)})
			if err := in.Read(t.Bytes()); err != nil {
				return err
			}
			if !slices.Contains(gpus, in.GPU) || (in.GPU == Host) != (in.Host != nil) {
				return fmt.Errorf("the input is on %d", in.GPU)
			}
			values, _ := tensor.View[float32](t)
			for i, v := range values {
				if int(v) != want(100*c.Request, i) {
					return fmt.Errorf("got %v", values)
				}
			}
		}
		return nil
	}
}

func TestGraphStages(t *testing.T) {
	for _, backend := range []string{"host", "nccl"} {
		t.Run(backend, func(t *testing.T) {
			if backend == "nccl" {
				standin.Use(t, 2)
			}
			const sum = `{"model": "sum.json", "gpus": [0, 1], "feed": ["x"], "fetch": ["sum"],
				"output": [{"shape": [4]}]}`
			c := load(t, `{"requests": 60, "mean_interval_ms": 0, "slots": 2, "per_gpu_queues": true, "pipeline": [
				{"model": "sleep", "ms": 0, "gpus": [0, 0, 1, 1], "output": [{"shape": [4]}]}, `+sum+`, `+sum+`,
				{"model": "sleep", "ms": 0, "gpus": [0, 1]}]}`)
			c.HostOnly = backend == "host"
			// Replicas finish out of order, so a sum is right only if both ranks had one request.
			c.Stages[0].Do = numbered
			c.Stages[3].Do = expect([]int{Host}, func(base, i int) int { return 2 * (2*(base+i%2) + 2) })
			var seen [2][]float32
			c.Stages[1].Graph.Options = run.Options{Timeout: 10 * time.Second, Kernels: map[string]run.Kernel{
				"Look": func(_ context.Context, call *run.Call) error {
					x, err := tensor.View[float32](call.Inputs[0])
					seen[call.Rank] = append(seen[call.Rank], x[0]-float32(2*call.Rank))
					call.Output = call.Inputs[0]
					return err
				},
			}}
			report, err := audited(t.Context(), t, c)
			if err != nil || report.Stages[1].Backend != backend {
				t.Fatalf("%v\n%v", err, report)
			}
			if len(seen[0]) != 60 || !slices.Equal(seen[0], seen[1]) {
				t.Errorf("the ranks saw %v", seen)
			}
		})
	}
}

// Nothing in the graph orders its two collectives.
func TestGraphIsSerialized(t *testing.T) {
	c := load(t, `{"requests": 3, "mean_interval_ms": 0, "pipeline": [{"model": "racy.json", "gpus": [-1, -1]}]}`)
	job, err := run.Prepare(t.Context(), c.Stages[0].Graph.Graph, run.Options{Backend: "host", Replay: true})
	if err != nil {
		t.Fatal(err)
	}
	defer job.Close()
	if err := job.Step(t.Context()); !errors.Is(err, run.ErrWrong) {
		t.Fatalf("as it is, the graph gives %v", err)
	}
	if _, err := audited(t.Context(), t, c); err != nil {
		t.Error(err)
	}
}

func TestGraphFaults(t *testing.T) {
	c := load(t, `{"requests": 9, "mean_interval_ms": 0, "pipeline": [
		{"model": "sleep", "ms": 0, "gpus": [-1], "output": [{"shape": [4]}]},
		{"model": "sum.json", "gpus": [-1, -1], "feed": ["x"], "fetch": ["sum"], "output": [{"shape": [6]}]}]}`)
	const want = "stage 1 (sum.json), request 0: sum on rank 0 is float32[2], but its part of output[0] is float32[3]"
	if _, err := audited(t.Context(), t, c); fmt.Sprint(err) != want {
		t.Error(err)
	}
	c.Stages[1].Graph.Options.Kernels = map[string]run.Kernel{"Look": func(_ context.Context, call *run.Call) error {
		call.Output = call.Inputs[0]
		if call.Rank == 1 {
			return errBoom // while rank 0 waits for it
		}
		return nil
	}}
	if _, err := audited(t.Context(), t, c); !errors.Is(err, errBoom) {
		t.Error(err)
	}
}

func TestGPUSlots(t *testing.T) {
	standin.Use(t, 2)
	c := load(t, `{"requests": 40, "mean_interval_ms": 0, "slots": 3, "pipeline": [
		{"model": "sleep", "ms": 0, "gpus": [-1, 1], "output": [{"shape": [5]}, {"shape": [9, 11]}]},
		{"model": "copy", "gpus": [0, 0, -1]},
		{"model": "copy", "gpus": [1]},
		{"model": "sleep", "ms": 0, "gpus": [0]}]}`)
	var kept Buffer
	check := expect([]int{1}, func(base, i int) int { return base + i })
	c.Stages[0].Do = numbered
	c.Stages[3].Do = func(ctx context.Context, call *Call) error {
		kept = call.In[1]
		return check(ctx, call)
	}
	if _, err := audited(t.Context(), t, c); err != nil {
		t.Fatal(err)
	}
	if kept.Read(make([]byte, 4)) == nil {
		t.Error("the GPU is still open")
	}

	c.Stages[3].GPUs = []int{0, 2}
	if report, err := Run(t.Context(), c); report != nil || !errors.Is(err, nccl.ErrUnavailable) ||
		!strings.HasPrefix(err.Error(), "pipeline[3].gpus[1]: ") {
		t.Errorf("with a GPU too many: %v", err)
	}
}

func TestGPUMemoryIsFreed(t *testing.T) {
	standin.Use(t, 1)
	m := memory{devices: map[int]*nccl.Device{}}
	free, err := m.slots(0, 2, word)
	if err != nil {
		t.Fatal(err)
	}
	// With the device still open, only a freed buffer refuses a copy.
	defer m.devices[0].Close()
	clear(m.devices)
	b, data := (<-free).tensors[0], make([]byte, 8)
	if err := errors.Join(b.Write(data), m.close()); err != nil {
		t.Fatal(err)
	}
	if b.Write(data) == nil {
		t.Error("the slot is still allocated")
	}
}

func TestSlipsStopTheRun(t *testing.T) {
	const sum = `{"model": "sum.json", "gpus": [-1, -1], "feed": ["x"]}`
	for want, mistake := range map[string]func(c *Config){
		"must be filled": func(c *Config) {
			c.Stages[0].Do = func(_ context.Context, c *Call) error { return c.Out[0].Write(make([]byte, 8)) }
		},
		"options ask for 4": func(c *Config) { c.Stages[1].Graph.Options.Ranks = 4 },
		`did you mean "Look"`: func(c *Config) {
			c.Stages[1].Graph.Options.Kernels = map[string]run.Kernel{"Lok": run.PassOn}
		},
	} {
		c := load(t, `{"requests": 1, "mean_interval_ms": 0, "pipeline": [
			{"model": "sleep", "ms": 0, "gpus": [-1], "output": [{"shape": [4]}]}, `+sum+`]}`)
		mistake(&c)
		if _, err := Run(t.Context(), c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
