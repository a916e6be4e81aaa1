package worker

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// half returns a device's part of two sums: key 1 of x, and key 2 of y. The one
// named first is ready first and, if chained, must go first.
func half(device, first int, chained bool) []*wire.Node {
	prefix := string(rune('a' + device))
	names, args := []string{1: prefix + "1", 2: prefix + "2"}, []string{1: "x", 2: "y"}
	late := node(prefix+"late", "Identity", device, nil, args[3-first])
	if chained {
		late.Inputs = append(late.Inputs, "^"+names[first])
	}
	return []*wire.Node{
		node(names[first], "CollectiveReduce", device, sum(1, first), args[first]), late,
		node(names[3-first], "CollectiveReduce", device, sum(1, 3-first), late.Name+":output:0"),
	}
}

func crossed(name string, chained bool) *wire.Item {
	return define(name, "a1:data:0 a2:data:0 b1:data:0 b2:data:0",
		append(half(0, 1, chained), half(1, 2, chained)...)...)
}

func TestWholeFunctionIsOrdered(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		// Device 1 must take key 2 first, which only a plan of both devices can know.
		r.do(crossed("free", false),
			define("bound", "a1:data:0 a2:data:0", append(half(0, 1, false), half(1, 2, true)...)...)).is(t, "[]")
		for range 100 {
			r.do(op(inline, "free", 0, nil, vector(1), vector(10)), op(inline, "bound", 1, nil, vector(1), vector(10))).
				is(t, "[[2] [20] [2] [20] [2] [20]]")
		}
	})
}

func TestDeadlockIsRefused(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		for _, item := range []*wire.Item{crossed("f", true), op(1, "f", 0, nil, vector(1), vector(1))} {
			err := r.do(item).err
			fails(t, err, codes.FailedPrecondition, "desc = f is refused: deadlock", "a1", "b2")
			if strings.Contains(err.Error(), "at byte") {
				t.Errorf("it gives a place in a graph that no user has seen: %v", err)
			}
		}
	})
}

func TestPartsPlannedAlone(t *testing.T) {
	for _, chained := range []bool{false, true} {
		withClock(t, Options{}, func(t *testing.T, r *rig) {
			r.do(define("a", "a1:data:0 a2:data:0", half(0, 1, false)...),
				define("b", "b1:data:0 b2:data:0", half(1, 2, chained)...)).is(t, "[]")
			for range 50 {
				a := r.component(t.Context(), "a", 0, vector(1), vector(10))
				b := r.component(t.Context(), "b", 1, vector(2), vector(20))
				for _, got := range []outcome{a(), b()} {
					if chained { // an order exists, but part a cannot know it
						fails(t, got.err, codes.FailedPrecondition, "swap", "CPU:0 issues a1", "CPU:1 issues b2")
					} else {
						got.is(t, "[[3] [30]]")
					}
				}
			}
		})
	}
}

func TestHeadsAreComparedBeforeDataMoves(t *testing.T) {
	other := func(name string, v any) *wire.Item {
		a := sum(1, 1)
		a[name] = v
		return op(inline, "CollectiveReduce", 1, a, vector(1))
	}
	for _, c := range []struct {
		peer *wire.Item
		code codes.Code
		text string
	}{
		{other("instance_key", 2), codes.FailedPrecondition, "swap"},
		{other("group_key", 2), codes.FailedPrecondition, "deadlock"},
		{other("merge_op", "Max"), codes.InvalidArgument, "mismatch"},
		{reduce(1, 1, 1, 1, 2), codes.InvalidArgument, "float32[2]"},
		{op(inline, "CollectiveGather", 1, sum(1, 1), vector(1)), codes.InvalidArgument, "allgather"},
	} {
		withClock(t, Options{}, func(t *testing.T, r *rig) {
			first := r.begin(reduce(0, 1, 1, 1))
			fails(t, r.do(c.peer).err, c.code, c.text)
			fails(t, first().err, c.code, c.text)
			fails(t, r.do(reduce(0, 1, 1, 1)).err, c.code, "out of step")
			r.do(reduce(0, 3, 1, 1), reduce(1, 3, 1, 2)).is(t, "[[3] [3]]")
		})
	}
}

func TestGroups(t *testing.T) {
	withClock(t, Options{CPUs: 4}, func(t *testing.T, r *rig) {
		gather := func(device int) *wire.Item {
			return op(inline, "CollectiveGather", device, sum(1, 1), vector(float32(device)))
		}
		r.do(gather(3), reduce(0, 2, 1, 1), gather(1), reduce(2, 2, 1, 2)).is(t, "[[1 3] [3] [1 3] [3]]")
		fails(t, r.do(gather(0)).err, codes.InvalidArgument, "already")
		send := func(device int) *wire.Item { return op(inline, "CollectiveBcastSend", device, sum(1, 1), vector(1)) }
		fails(t, r.do(send(1), send(3)).err, codes.InvalidArgument, "2 senders")

		start := time.Now()
		fails(t, r.do(reduce(0, 2, 7, 1)).err, codes.DeadlineExceeded, "hang", "CPU:0", "key 7")
		if waited := time.Since(start); waited != time.Minute {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestContextsDoNotMeet(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		must(t, r.connect(2, 0))
		first := r.begin(reduce(0, 1, 1, 1))
		fails(t, second(r.Enqueue(t.Context(),
			&wire.EnqueueRequest{Context: 2, Items: []*wire.Item{reduce(1, 1, 1, 1)}})), codes.DeadlineExceeded)
		fails(t, first().err, codes.DeadlineExceeded)
	})
}

func TestWholeFunctionMeetsNoOtherCall(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(define("part", "", node("p", "CollectiveReduce", 0, sum(1, 1), "x")),
			define("whole", "", node("a", "CollectiveReduce", 0, sum(1, 1), "x"),
				node("b", "CollectiveReduce", 1, sum(1, 1), "x"))).is(t, "[]")
		part := r.component(t.Context(), "part", 0, vector(1), vector(1))
		fails(t, r.do(op(1, "whole", 0, nil, vector(2), vector(2))).err, codes.FailedPrecondition, "swap")
		fails(t, part().err, codes.FailedPrecondition, "swap")
	})
}

func TestSplitCallsThatCrossBothFail(t *testing.T) {
	type part struct {
		step   int64
		device int
	}
	for _, arrivals := range [][]part{{{1, 0}, {2, 1}, {1, 1}, {2, 0}}, {{1, 0}, {2, 0}, {2, 1}, {1, 1}}} {
		withClock(t, Options{}, func(t *testing.T, r *rig) {
			r.do(define("f", "sum:data:0", node("sum", "CollectiveReduce", -1, sum(1, 1), "x"))).is(t, "[]")
			var parts []func() outcome
			for _, p := range arrivals {
				x := vector(float32(p.step))
				parts = append(parts, r.part(t.Context(), p.step, "f", p.device, x, x))
			}
			errs := map[int64]error{}
			for i, p := range arrivals {
				errs[p.step] = cmp.Or(errs[p.step], parts[i]().err)
			}
			fails(t, errs[1], codes.FailedPrecondition, "crossed")
			fails(t, errs[2], codes.FailedPrecondition, "crossed")
		})
	}
}

func TestSplitCallsThatCrossMoveNoData(t *testing.T) {
	const name = "step_partitioned_7_"
	begin := func(r *rig, step int64, device int) func() outcome {
		x := vector(float32(step))
		return r.part(r.t.Context(), step, fmt.Sprint(name, device), device, x, x)
	}
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		for device := range 2 {
			part := node("sum", "CollectiveReduce", device, sum(1, 1), "x")
			r.do(define(fmt.Sprint(name, device), "sum:data:0", part)).is(t, "[]")
		}
		// Calls that overlap are fine while their parts come in one order.
		parts := []func() outcome{begin(r, 1, 0), begin(r, 2, 0), begin(r, 1, 1), begin(r, 2, 1)}
		for i, part := range parts {
			part().is(t, []string{"[[2]]", "[[4]]"}[i%2])
		}
		for _, part := range []func() outcome{begin(r, 3, 0), begin(r, 4, 1)} {
			fails(t, part().err, codes.FailedPrecondition, "crossed", "No data has moved")
		}
	})
}

func TestTwoCallsForOneDeviceAtOnceFail(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(define("f", "sum:data:0", node("sum", "CollectiveReduce", -1, sum(1, 1), "x"))).is(t, "[]")
		x := vector(1)
		first, again := r.part(t.Context(), 1, "f", 0, x, x), r.part(t.Context(), 2, "f", 0, x, x)
		for _, part := range []func() outcome{first, again} {
			fails(t, part().err, codes.FailedPrecondition, "twice at once")
		}
	})
}

func TestAKeyUsedTwiceInAFunctionNeedsAnOrder(t *testing.T) {
	twice := func(chained bool) *wire.Item {
		var nodes []*wire.Node
		for device, names := range [][2]string{{"a", "b"}, {"c", "d"}} {
			second := node(names[1], "CollectiveReduce", device, sum(1, 1), "y")
			if chained {
				second.Inputs = append(second.Inputs, "^"+names[0])
			}
			nodes = append(nodes, node(names[0], "CollectiveReduce", device, sum(1, 1), "x"), second)
		}
		return define("f", "a:data:0 d:data:0", nodes...)
	}
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		call := op(inline, "f", 0, nil, vector(1), vector(10))
		for _, item := range []*wire.Item{twice(false), call} {
			fails(t, r.do(item).err, codes.FailedPrecondition, "f is refused", "instance key 1")
		}
		r.do(twice(true), call).is(t, "[[2] [20]]")
	})
}

func TestCallsOfOnePartEachMeet(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(define("f", "sum:data:0", node("sum", "CollectiveReduce", -1, sum(1, 1), "x"))).is(t, "[]")
		var used []int64
		for step := int64(1); step < 6; step += 2 {
			a := r.part(t.Context(), step, "f", 0, vector(1), vector(0))
			b := r.part(t.Context(), step+1, "f", 1, vector(2), vector(0))
			a().is(t, "[[3]]")
			b().is(t, "[[3]]")
			for _, ended := range []int64{step, step + 1} {
				r.do(&wire.Item{
					Item: &wire.Item_CleanupFunction{CleanupFunction: &wire.CleanupFunction{Step: ended}},
				}).is(t, "[]")
			}
			used = append(used, r.memory.Used())
		}
		if used[0] != used[2] {
			t.Errorf("the memory in use grows with the steps: %v", used)
		}
	})
}

// A part that misses its op must not meet its peer's in the step after.
func TestFailedPartFreesItsPeer(t *testing.T) {
	part := define("f", "", node("add", "AddV2", -1, nil, "x", "y"),
		node("sum", "CollectiveReduce", -1, sum(1, 1), "add:z:0"))
	good := vector(1, 2)
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(part).is(t, "[]")
		peer := r.component(t.Context(), "f", 0, good, good)
		fails(t, r.component(t.Context(), "f", 1, good, zeros(3))().err, codes.InvalidArgument, "incompatible")
		fails(t, peer().err, codes.InvalidArgument, "incompatible")
		fails(t, r.component(t.Context(), "f", 1, good, good)().err, codes.InvalidArgument, "out of step")
	})
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(part).is(t, "[]")
		ctx, cancel := context.WithCancel(t.Context())
		cancelled := r.component(ctx, "f", 0, good, good)
		cancel()
		fails(t, cancelled().err, codes.Canceled)
		fails(t, r.component(t.Context(), "f", 1, good, good)().err, codes.Canceled, "out of step")
	})
}

func TestPartThatNeverStartsFreesItsPeer(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		x := vector(1)
		r.do(define("f", "sum:data:0", node("sum", "CollectiveReduce", -1, sum(1, 1), "x"))).is(t, "[]")
		peer := r.component(t.Context(), "f", 0, x, x)
		fails(t, r.component(t.Context(), "f", 1, x, 8)().err, codes.InvalidArgument, "op 8")
		fails(t, r.component(t.Context(), "f", 1, x, x)().err, codes.InvalidArgument, "out of step")
		fails(t, peer().err, codes.InvalidArgument, "op 8")
	})
}

func TestFailedWholeFunctionLeavesItsGroupInStep(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(define("f", "a:data:0", node("a", "CollectiveReduce", 0, sum(1, 1), "x"),
			node("add", "AddV2", 1, nil, "x", "y"), node("b", "CollectiveReduce", 1, sum(1, 1), "add:z:0"))).is(t, "[]")
		for range 20 {
			fails(t, r.do(op(inline, "f", 0, nil, vector(1, 2), zeros(3))).err, codes.InvalidArgument, "incompatible")
			r.do(op(inline, "f", 0, nil, vector(1, 2), vector(1))).is(t, "[[3 5]]")
		}
	})
}

func TestTheCallPlacesWhatTheFunctionDoesNot(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(define("f", "a:data:0", node("a", "CollectiveReduce", 0, sum(1, 1), "x"),
			node("b", "CollectiveReduce", -1, sum(1, 1), "y")),
			op(inline, "f", 1, nil, vector(1), vector(2))).is(t, "[[3]]")
	})
}

func TestGroupKnownOnlyAtRunTime(t *testing.T) {
	var log strings.Builder
	withClock(t, Options{Log: slog.New(slog.NewTextHandler(&log, nil))}, func(t *testing.T, r *rig) {
		number := func(n int32) *wire.Tensor { return &wire.Tensor{Dtype: 3, Ints: []int32{n}} }
		nodes := []*wire.Node{node("two", "Const", 0, attrs{"value": number(2), "dtype": int32(3)})}
		for device, name := range []string{"a", "b"} {
			nodes = append(nodes, node(name, "CollectiveReduceV2", device, sum(0, 0), "x", "two:output:0", "y", "y"))
		}
		r.do(define("f", "a:data:0", nodes...), op(inline, "f", 0, nil, vector(4), number(9))).is(t, "[[8]]")
	})
	if !strings.Contains(log.String(), "order not proved") {
		t.Errorf("the log has no warning: %q", log.String())
	}
}
