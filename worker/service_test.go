package worker

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

func TestViews(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		ctx := t.Context()
		update := func(view uint64, devices ...*wire.Device) (*wire.Devices, error) {
			return r.UpdateContext(ctx, &wire.UpdateContextRequest{Context: 1, View: view, Devices: devices})
		}
		r.do(put(1, vector(7))).is(t, "[]")
		fails(t, second(update(2)), codes.InvalidArgument, "the next is 1")
		if answer, err := update(1); err != nil || len(answer.Devices) != 0 {
			t.Fatal(answer, err)
		}
		if answer, err := update(2, new(wire.Device)); err != nil || len(answer.Devices) != 2 {
			t.Fatal(answer, err)
		}
		if answer, err := r.KeepAlive(ctx, &wire.KeepAliveRequest{Context: 1}); answer.GetView() != 2 {
			t.Fatal(answer, err)
		}
		fails(t, r.connect(1, 0), codes.InvalidArgument, "view 2")
		must(t, second(r.CloseContext(ctx, &wire.CloseContextRequest{Context: 1, View: 1})))
		r.do(fetch(1)).is(t, "[[7]]")

		must(t, second(r.CreateContext(ctx, &wire.CreateContextRequest{Context: 1, View: 2})))
		fails(t, r.do(fetch(1)).err, codes.InvalidArgument, "no handle")
		for range 2 {
			must(t, second(r.CloseContext(ctx, &wire.CloseContextRequest{Context: 1, View: 2})))
		}
		fails(t, r.do().err, codes.Aborted, "no context 1")
	})
}

func TestMasterContextOutlivesClients(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		must(t, r.createMaster(5))
		fails(t, r.createMaster(1), codes.InvalidArgument, "exists")
		fails(t, r.connect(5, 1), codes.InvalidArgument, "own process")
		must(t, second(r.CloseContext(t.Context(), &wire.CloseContextRequest{Context: 5})))
		must(t, second(r.CreateContext(t.Context(), &wire.CreateContextRequest{Context: 2, ClearExisting: true})))
		time.Sleep(time.Hour)
		if r.alive(1) || !r.alive(2) || !r.alive(5) {
			t.Fatal("want contexts 2, which has no keep-alive, and 5")
		}
	})
}

func TestExpiry(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		must(t, r.connect(1, 10))
		r.stream() // an open stream is no sign of life
		r.do(put(1, vector(7)), define("f", "x"), op(2, "_Send", 0, transfer(cpu(0)), 1)).is(t, "[]")
		for range 3 {
			time.Sleep(9 * time.Second)
			must(t, second(r.KeepAlive(t.Context(), &wire.KeepAliveRequest{Context: 1})))
		}
		time.Sleep(9 * time.Second)
		r.do(fetch(1)).is(t, "[[7]]")
		time.Sleep(12 * time.Second)
		fails(t, r.do().err, codes.Aborted)
		if used := r.memory.Used(); used != 0 {
			t.Errorf("%d bytes are still charged", used)
		}
	})
}

func TestExpiryFreesThoseWhoWait(t *testing.T) {
	withClock(t, Options{Timeout: time.Hour}, func(t *testing.T, r *rig) {
		must(t, r.connect(1, 10))
		start := time.Now()
		for _, wait := range []func() outcome{
			r.begin(reduce(0, 1, 1, 1)),
			r.begin(op(1, "_Recv", 1, transfer(cpu(0)))),
			later(func() outcome {
				return outcome{
					err: second(r.RecvTensor(t.Context(), &wire.RecvTensorRequest{Step: 1, Key: "a;0;b;c;0:0"})),
				}
			}),
		} {
			fails(t, wait().err, codes.Aborted, "expired")
		}
		if waited := time.Since(start); waited != 11*time.Second {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestContextIsNotFreedUnderACall(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		must(t, r.connect(1, 10))
		r.do(put(1, zeros(1000))).is(t, "[]")
		call, err := r.open(t.Context(), 1)
		must(t, err)
		time.Sleep(time.Minute)
		if r.alive(1) || r.memory.Used() < 4000 {
			t.Errorf("want the context expired, and its tensor kept; %d bytes are", r.memory.Used())
		}
		call.close()
		synctest.Wait()
		if r.memory.Used() != 0 {
			t.Error("the last call did not free the context")
		}
	})
}

func TestDrain(t *testing.T) {
	for _, waitsLong := range []bool{true, false} {
		withClock(t, Options{}, func(t *testing.T, r *rig) {
			call, stream := r.begin(reduce(0, 1, 1, 1)), r.stream()
			ctx, cancel := context.WithTimeout(t.Context(),
				map[bool]time.Duration{true: time.Hour, false: time.Second}[waitsLong])
			defer cancel()
			drained := later(func() outcome { return outcome{err: r.drain(ctx)} })
			fails(t, r.do().err, codes.Unavailable)
			fails(t, r.connect(2, 0), codes.Unavailable)
			if err := drained().err; (err == nil) != waitsLong {
				t.Errorf("waitsLong is %v, and drain returned %v", waitsLong, err)
			}
			r.stop()
			fails(t, call().err, map[bool]codes.Code{true: codes.DeadlineExceeded, false: codes.Unavailable}[waitsLong])
			fails(t, (<-stream.responses).err, codes.Unavailable)
		})
	}
}

func TestLimits(t *testing.T) {
	withClock(t, Options{MaxContexts: 2, MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
		must(t, r.connect(2, 0))
		fails(t, r.connect(3, 0), codes.ResourceExhausted, "2 contexts")
		r.do(put(1, zeros(150_000))).is(t, "[]")
		for _, item := range []*wire.Item{
			put(2, zeros(150_000)), put(2, zeros(1<<40)), op(2, "AddV2", 0, nil, 1, 1),
			op(2, "MatMul", 0, nil, zeros(1<<20, 0), zeros(0, 1<<20)),
		} {
			fails(t, r.do(item).err, codes.ResourceExhausted, "memory limit")
		}
		r.do(decref(1), put(2, zeros(150_000))).is(t, "[]")
	})
}

// Inlining repeats names and attributes, so a small request can stand for a huge graph.
func TestInliningIsBounded(t *testing.T) {
	calls := []*wire.Node{node("sum", "CollectiveReduce", 0, sum(1, 1), "x")}
	for i := range 200 {
		calls = append(calls, node(fmt.Sprint("call", i), "constant", -1, nil, "x", "y"))
	}
	wide := define("wide", "")
	for i := range 1000 {
		signature := wide.GetRegisterFunction().Function.Signature
		signature.Args = append(signature.Args, &wire.Signature_Arg{Name: fmt.Sprint("a", i)})
	}
	r := newRig(t, Options{MaxBytes: 4 << 20})
	r.do(wide, define("names", "", node(strings.Repeat("n", 100_000), "wide", -1, nil)),
		define("constant", "", node("c", "Const", -1, attrs{"value": vector(make([]float32, 10_000)...)})),
		define("attributes", "", calls...)).is(t, "[]")
	for _, name := range []string{"names", "attributes"} {
		fails(t, r.do(op(1, name, 0, nil, vector(1), vector(1))).err, codes.ResourceExhausted)
	}
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools take two
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// flat fails if n rounds of work keep more than a few bytes each.
func flat(t *testing.T, n int, work func(i int)) {
	work(0)
	before, goroutines := heap(), runtime.NumGoroutine()
	for i := range n {
		work(i + 1)
	}
	synctest.Wait()
	grown := heap() - before
	t.Logf("the heap grew by %d bytes", grown)
	if grown > 128<<10 || runtime.NumGoroutine() > goroutines+2 {
		t.Errorf("goroutines went from %d to %d", goroutines, runtime.NumGoroutine())
	}
}

func TestMemoryIsFlatOverOps(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(put(0, vector(0))).is(t, "[]")
		flat(t, 1000, func(round int) {
			var items []*wire.Item
			for i := round * 100; i < (round+1)*100; i++ {
				items = append(items, op(int64(i+1), "AddV2", 0, nil, i, vector(1)), decref(int64(i)))
			}
			must(t, r.do(items...).err)
		})
		r.do(fetch(100_100), decref(100_100)).is(t, "[[100100]]")
		if used := r.memory.Used(); used != 0 {
			t.Errorf("%d bytes are still charged", used)
		}
	})
}

func TestMemoryIsFlatOverAbandonedContexts(t *testing.T) {
	withClock(t, Options{MaxContexts: 2}, func(t *testing.T, r *rig) {
		flat(t, 1000, func(i int) {
			id := uint64(i + 2)
			must(t, r.connect(id, 1))
			must(t, second(r.Enqueue(t.Context(), &wire.EnqueueRequest{Context: id, Items: []*wire.Item{
				put(1, zeros(1000)), op(2, "_Send", 0, transfer(cpu(0)), 1), reduce(0, 1, 1, 1), reduce(1, 1, 1, 1),
			}})))
			time.Sleep(3 * time.Second)
		})
	})
}

func TestComputingKeepsAContextAlive(t *testing.T) {
	r := newRig(t, Options{})
	must(t, r.connect(1, 600))
	c, ended := r.sessions[1], make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		slow := op(1, "MatMul", 0, nil, zeros(2000, 2000), zeros(2000, 2000))
		ended <- second(r.Enqueue(ctx, &wire.EnqueueRequest{Context: 1, Items: []*wire.Item{slow}}))
	}()
	for !c.env.Busy() {
		runtime.Gosched()
	}
	survives := func() bool {
		r.mu.Lock()
		c.seen = c.seen.Add(-time.Hour)
		r.mu.Unlock()
		r.sweep()
		return r.alive(1)
	}
	computing := survives()
	cancel()
	fails(t, <-ended, codes.Canceled)
	if idle := survives(); !computing || idle {
		t.Errorf("it survives computing: %v; idle: %v", computing, idle)
	}
}
