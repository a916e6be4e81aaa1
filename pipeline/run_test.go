package pipeline

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep-sched/lockstep/tensor"
)

var (
	word    = []Spec{{tensor.Uint64, tensor.Shape{1}}}
	errBoom = errors.New("boom")
)

func nothing(context.Context, *Call) error { return nil }

func stuck(ctx context.Context, _ *Call) error {
	<-ctx.Done()
	return ctx.Err()
}

// audited is Run, but checks that all requests and slots are accounted for.
func audited(ctx context.Context, t *testing.T, c Config) (*Report, error) {
	t.Helper()
	r, err := newRunner(c)
	if err == nil {
		err = r.allocate()
	}
	if err != nil {
		t.Fatal(err)
	}
	report, err := r.run(ctx)
	for _, p := range r.replicas {
		back := map[*slot]bool{}
		for range len(p.free) {
			back[<-p.free] = true
		}
		if len(back) != cap(p.free) {
			t.Errorf("stage %d got back %d of its %d slots", p.stage, len(back), cap(p.free))
		}
	}
	if report != nil &&
		(report.Sent != report.Finished+report.Abandoned || (err == nil) != (report.Finished == c.Requests)) {
		t.Errorf("of %d requests: %v\nerror: %v", c.Requests, report, err)
	}
	if err := r.memory.close(); err != nil {
		t.Error(err)
	}
	return report, err
}

// mix is the work of a stage in the property test.
func mix(value uint64, stage int) uint64 { return (value + uint64(stage) + 1) * 0x9e3779b97f4a7c15 }

// plain is the model: what a stage must write for a request, worked out in sequence.
func plain(stages []Stage, stage, request int) uint64 {
	value := uint64(request)
	for i := 0; i <= stage; i++ {
		if i > 0 && stages[i-1].Output == nil {
			value = uint64(request)
		}
		value = mix(value, i)
	}
	return value
}

// The bubble fails the test on a deadlock, or if a goroutine outlives the run.
func TestAgainstPlainModel(t *testing.T) {
	ends := map[string]int{}
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			ends[randomRun(t, seed)]++
			if t.Failed() {
				t.Fatal("seed", seed)
			}
		})
	}
	for _, end := range []string{"target", "full", "error", "panic", "exit", "cancel"} {
		if ends[end] < 10 {
			t.Errorf("few runs ended by %s: %v", end, ends)
		}
	}
}

func randomRun(t *testing.T, seed uint64) (end string) {
	rng := rand.New(rand.NewPCG(seed, 1))
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	c := Config{
		Stages: make([]Stage, 1+rng.IntN(4)), Requests: 1 + rng.IntN(60), QueueSize: 1 + rng.IntN(5),
		Slots:        1 + rng.IntN(4),
		PerGPUQueues: rng.IntN(2) == 0, StopWhenFull: rng.IntN(4) == 0, HostOnly: true,
	}
	end = []string{"target", "target", "target", "error", "panic", "exit", "cancel"}[rng.IntN(7)]
	badStage, badRequest, gpus := rng.IntN(len(c.Stages)), rng.IntN(c.Requests), 1+rng.IntN(3)

	var mu sync.Mutex
	paths := make([][]int, c.Requests) // the GPU of each stage that finished the request
	for i := range c.Stages {
		s := &c.Stages[i]
		for k := range gpus + rng.IntN(12)*rng.IntN(2) {
			s.GPUs = append(s.GPUs, k%gpus)
		}
		if rng.IntN(4) > 0 {
			s.Output = word
		}
		s.Do = func(_ context.Context, call *Call) error {
			value := uint64(call.Request)
			// Reading late and writing early shows a slot that is reused too soon.
			if s.Output != nil {
				clear(call.Out[0].Host.Bytes())
			}
			time.Sleep(time.Duration(mix(seed+value, i) >> 60))
			if i > 0 && c.Stages[i-1].Output != nil {
				value = binary.LittleEndian.Uint64(call.In[0].Host.Bytes())
			}
			value = mix(value, i)
			if value != plain(c.Stages, i, call.Request) {
				t.Errorf("stage %d read the wrong data for request %d", i, call.Request)
			}
			if s.Output != nil {
				binary.LittleEndian.PutUint64(call.Out[0].Host.Bytes(), value)
			}
			if i == badStage && call.Request == badRequest {
				switch end {
				case "error":
					return errBoom
				case "panic":
					panic(errBoom)
				case "exit":
					runtime.Goexit()
				case "cancel":
					cancel(errBoom)
					return context.Canceled
				}
			}
			mu.Lock()
			defer mu.Unlock()
			if len(paths[call.Request]) != i {
				t.Errorf("stage %d got request %d after %d stages", i, call.Request, len(paths[call.Request]))
			}
			paths[call.Request] = append(paths[call.Request], s.GPUs[call.Replica])
			return nil
		}
	}
	report, err := audited(ctx, t, c)

	finished := make([]int, len(c.Stages))
	for request, path := range paths {
		for i := range path {
			finished[i]++
		}
		if c.PerGPUQueues && len(distinct(path)) > 1 || len(path) > 0 && request >= report.Sent {
			t.Errorf("request %d, of %d sent, went through GPUs %v", request, report.Sent, path)
		}
	}
	for i, s := range report.Stages {
		if s.Finished != finished[i] || i == len(finished)-1 && report.Finished != finished[i] {
			t.Errorf("the stages finished %v, but the report is %v", finished, report)
		}
	}
	if c.StopWhenFull && errors.Is(err, ErrQueueFull) {
		return "full"
	}
	want := map[string]error{"error": errBoom, "panic": errBoom, "cancel": errBoom, "exit": errExited}[end]
	if !errors.Is(err, want) {
		t.Errorf("the run ended with %v, want %v", err, want)
	}
	return end
}

func TestFullQueues(t *testing.T) {
	thenFails := func(ctx context.Context, c *Call) error { return errors.Join(stuck(ctx, c), errBoom) }
	for name, test := range map[string]struct {
		c    Config
		want error
		most int // requests sent
	}{
		"input": {
			Config{Stages: []Stage{{Do: thenFails}}, QueueSize: 3, MeanInterval: time.Microsecond}, ErrInputFull, 5,
		},
		"later": {Config{Stages: []Stage{{Do: nothing}, {Do: thenFails}}, QueueSize: 3}, ErrQueueFull, 9},
		// With fewer slots than the queue has room for, the cause is still the later stage.
		"slots": {
			Config{Stages: []Stage{{Do: nothing, Output: word}, {Do: thenFails}}, QueueSize: 9, Slots: 2}, ErrQueueFull,
			13,
		},
	} {
		test.c.Requests, test.c.StopWhenFull = 1000, true
		report, err := audited(t.Context(), t, test.c)
		if !errors.Is(err, test.want) || errors.Is(err, errBoom) || report.Sent > test.most {
			t.Errorf("%s: %v\n%v", name, err, report)
		}
	}
}

func TestFullQueueBlocksByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		report, err := audited(ctx, t, Config{
			Stages: []Stage{{Do: nothing}, {Do: stuck}}, Requests: 1000, QueueSize: 3,
		})
		// Each stage holds one and queues three, and the feeder holds another.
		if !errors.Is(err, context.DeadlineExceeded) || report.Sent != 9 || report.Elapsed != time.Hour {
			t.Errorf("%v\n%v", err, report)
		}
	})
}

func TestSetupAndCleanup(t *testing.T) {
	for _, fault := range []string{"", "setup", "panic", "cleanup"} {
		synctest.Test(t, func(t *testing.T) {
			var open, calls atomic.Int32
			report, err := Run(t.Context(), Config{Requests: 5, Stages: []Stage{{
				Name: "model", GPUs: []int{Host, Host, Host},
				Do: func(context.Context, *Call) error { calls.Add(1); return nil },
				Setup: func(_ context.Context, replica int) (func() error, error) {
					time.Sleep(time.Hour)
					if replica == 1 && fault == "setup" {
						return nil, errBoom
					} else if replica == 1 && fault == "panic" {
						panic("boom")
					}
					open.Add(1)
					return func() error {
						time.Sleep(time.Hour)
						open.Add(-1)
						if replica == 1 && fault == "cleanup" {
							return errBoom
						}
						return nil
					}, nil
				},
			}}})
			starts := fault == "" || fault == "cleanup"
			if open.Load() != 0 || starts != (report != nil) || starts != (calls.Load() > 0) ||
				starts && report.Elapsed != 0 {
				t.Errorf("%s: %d left open, %d calls, %v", fault, open.Load(), calls.Load(), report)
			}
			text := fmt.Sprint(err)
			named := strings.HasPrefix(text, "stage 0 (model), replica 1: ") && strings.Contains(text, "boom")
			if named != (fault != "") {
				t.Errorf("%s: %v", fault, err)
			}
		})
	}
}

func near(got, want time.Duration) bool { return (got - want).Abs() <= want/100 }

// In bulk, request n leaves the slow stage at 1+10n ms.
func TestReport(t *testing.T) {
	const ms = time.Millisecond
	takes := func(d time.Duration) Stage {
		return Stage{Do: func(context.Context, *Call) error { time.Sleep(d); return nil }}
	}
	synctest.Test(t, func(t *testing.T) {
		r, err := Run(t.Context(), Config{Requests: 100, Stages: []Stage{takes(ms), takes(10 * ms)}})
		if err != nil {
			t.Fatal(err)
		}
		for i, pair := range [][2]time.Duration{
			{r.Elapsed, 1001 * ms}, {r.Latency.Mean, 506 * ms}, {r.Latency.P50, 501 * ms}, {r.Latency.P95, 951 * ms},
			{r.Latency.P99, 991 * ms},
			{r.Stages[0].Latency.P50, 50 * ms}, {r.Stages[1].Latency.P50, 451 * ms}, {r.Stages[1].Service.P99, 10 * ms},
		} {
			if !near(pair[0], pair[1]) {
				t.Errorf("figure %d is %v, want %v", i, pair[0], pair[1])
			}
		}
		if math.Abs(r.Throughput-99.9) > 0.01 || r.Stages[0].Throughput != 1000 {
			t.Error(r)
		}
	})
}

func TestPercentiles(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var h histogram
		all := make([]time.Duration, 1+rng.IntN(300))
		for i := range all {
			all[i] = time.Duration(rng.Int64() >> rng.IntN(63))
			h.add(all[i])
		}
		slices.Sort(all)
		for _, p := range []int{50, 95, 99, 100} {
			if got, want := h.percentile(int64(p)), all[(p*len(all)+99)/100-1]; !near(got, want) {
				t.Fatalf("p%d is %d, want %d", p, got, want)
			}
		}
	}
}

func TestPoissonArrivals(t *testing.T) {
	const n, mean = 5000, 10 * time.Microsecond
	gaps := func(seed uint64) (gaps []time.Duration) {
		r, err := newRunner(Config{
			Stages: []Stage{{Do: nothing}}, Requests: n, QueueSize: n, MeanInterval: mean, Seed: seed,
		})
		if err != nil {
			t.Fatal(err)
		}
		r.epoch = time.Now()
		r.feed(t.Context())
		var last time.Duration
		for s := range r.input.signals {
			gaps, last = append(gaps, s.arrived-last), s.arrived
		}
		if r.now() < last || (last-n*mean).Abs() > n*mean/20 {
			t.Errorf("the last was due at %v, and sent by %v", last, r.now())
		}
		return gaps
	}
	first := gaps(1)
	if !slices.Equal(first, gaps(1)) || slices.Equal(first, gaps(2)) {
		t.Error("the seed does not decide the arrivals")
	}
	slices.Sort(first)
	if median := float64(first[n/2]) / float64(mean); math.Abs(median-math.Ln2) > 0.05 {
		t.Errorf("the median gap is %.2f of the mean, which is not exponential", median)
	}
}

func TestNoAllocationPerRequest(t *testing.T) {
	allocations := func(requests int) float64 {
		c := load(t, `{"mean_interval_ms": 0.001, "slots": 2, "queue_size": 4, "pipeline": [
			{"model": "sleep", "ms": 0, "gpus": [-1, -1], "output": [{"shape": [8]}]},
			{"model": "copy", "gpus": [-1]},
			{"model": "sum.json", "gpus": [-1, -1], "feed": ["x"], "fetch": ["sum"], "output": [{"shape": [8]}]}]}`)
		c.Requests = requests
		return testing.AllocsPerRun(1, func() {
			if _, err := Run(t.Context(), c); err != nil {
				t.Fatal(err)
			}
		})
	}
	// The runtime's own pools make a few, unevenly.
	if few, many := allocations(100), allocations(2100); many > few+200 {
		t.Errorf("2,000 more requests made %v more allocations", many-few)
	}
}
