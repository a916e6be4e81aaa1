package worker

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-sched/lockstep/worker/internal/ops"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

func pack(id int64, parts ...*wire.SendPacked_Part) *wire.Item {
	return &wire.Item{Item: &wire.Item_SendPacked{SendPacked: &wire.SendPacked{Op: id, Parts: parts}}}
}

var badItems = []struct {
	item *wire.Item
	code codes.Code
	text string
}{
	{new(wire.Item), codes.InvalidArgument, "empty"},
	{op(9, "Conv2D", 0, nil), codes.NotFound, "Conv2D"},
	{op(9, "Identity", 2, nil, 1), codes.InvalidArgument, "unknown device"},
	{op(9, "Identity", 0, nil, 8), codes.InvalidArgument, "op 8"},
	{op(1, "Identity", 0, nil, 1), codes.InvalidArgument, "exists already"},
	{op(9, "AddV2", 0, nil, 1), codes.InvalidArgument, "takes 2 inputs"},
	{op(9, "AddV2", 0, nil, 1, zeros(3)), codes.InvalidArgument, "incompatible"},
	{op(9, "AddV2", 0, nil, 1, &wire.Tensor{Dtype: 3}), codes.InvalidArgument, "one type"},
	{op(9, "AddV2", 0, attrs{"T": "float"}, 1, 1), codes.InvalidArgument, "attribute T"},
	{op(9, "MatMul", 0, attrs{"transpose_a": 1}, zeros(1, 1), zeros(1, 1)), codes.InvalidArgument, "transpose_a"},
	{op(9, "RealDiv", 0, nil, &wire.Tensor{Dtype: 3}, &wire.Tensor{Dtype: 3}), codes.InvalidArgument, "floats"},
	{op(9, "Const", 0, nil), codes.InvalidArgument, "value"},
	{op(9, "ReadVariableOp", 0, nil, 1), codes.InvalidArgument, "not a variable"},
	{op(9, "CollectiveReduce", 0, nil, 1), codes.InvalidArgument, "group_size"},
	{op(9, "CollectiveGather", 0, attrs{"group_size": 3, "group_key": 1, "instance_key": 1}, 1),
		codes.InvalidArgument, "size 3"},
	{op(9, "CollectiveGather", 0, sum(1, 1), zeros(1<<62, 0)), codes.InvalidArgument, "too many rows"},
	{put(9, new(wire.Tensor)), codes.InvalidArgument, "no element type"},
	{put(9, &wire.Tensor{Dtype: 7}), codes.Unimplemented, "string"},
	{put(9, zeros(-1)), codes.InvalidArgument, "shape"},
	{put(9, zeros(1<<40, 1<<40)), codes.InvalidArgument, "shape"},
	{put(9, zeros(make([]int64, 255)...)), codes.InvalidArgument, "255 dimensions"},
	{put(9, &wire.Tensor{Dtype: 1, Content: []byte{1}}), codes.InvalidArgument, "takes 4 bytes"},
	{put(9, &wire.Tensor{Dtype: 1, Floats: []float32{1, 2}}), codes.InvalidArgument, "lists 2"},
	{pack(9), codes.InvalidArgument, "at least one"},
	{decref(9), codes.InvalidArgument, "op 9"},
	{define("", ""), codes.InvalidArgument, "name"},
}

func TestBadItemFailsOnlyItsRequest(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		for _, bad := range badItems {
			fails(t, r.do(put(1, vector(1, 2)), bad.item, put(2, vector(3))).err, bad.code, bad.text)
			fails(t, r.do(fetch(2)).err, codes.InvalidArgument)
			r.do(fetch(1), decref(1)).is(t, "[[1 2]]")
			if used := r.memory.Used(); used != 0 {
				t.Fatalf("%v left %d bytes charged", bad.item, used)
			}
		}
	})
}

func TestEmptyInputIsNotTheHandleOfOpZero(t *testing.T) {
	r := newRig(t, Options{})
	r.do(put(0, vector(1))).is(t, "[]")
	read := op(1, "ReadVariableOp", 0, nil)
	read.GetOperation().Inputs = []*wire.Operation_Input{{}}
	for _, item := range []*wire.Item{read, pack(1, new(wire.SendPacked_Part))} {
		fails(t, r.do(item).err, codes.InvalidArgument, "neither")
	}
}

func FuzzEnqueue(f *testing.F) {
	seeds := []*wire.Item{reduce(0, 1, 1, 1), crossed("f", false), newVariable(3)}
	for _, bad := range badItems {
		seeds = append(seeds, bad.item)
	}
	for _, item := range seeds {
		data, _ := proto.Marshal(&wire.EnqueueRequest{
			Items: []*wire.Item{put(1, vector(1, 2)), item, op(2, "f", 0, nil, 1, 1)},
		})
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var req wire.EnqueueRequest
		if proto.Unmarshal(data, &req) != nil {
			return
		}
		withClock(t, Options{MaxBytes: 1 << 20}, func(t *testing.T, r *rig) {
			if err := r.do(req.Items...).err; wire.Status(err).Code() == codes.Internal ||
				wire.Status(err).Code() == codes.Unknown {
				t.Fatal(err)
			}
		})
	})
}

func TestLastValueFillsTheShape(t *testing.T) {
	m := &wire.Tensor{Dtype: 1, Shape: shape(4), Floats: []float32{1, 2}}
	newRig(t, Options{}).do(op(inline, "Const", 0, attrs{"value": m})).is(t, "[[1 2 2 2]]")
}

func TestStreamGoesOnPastACollective(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		s := r.stream()
		s.put(op(1, "CollectiveReduce", 0, sum(1, 1), vector(1)))
		s.put(op(inline, "Mul", 1, nil, 1, vector(10)), decref(1))
		s.put(&wire.Item{Item: &wire.Item_Sync{}})
		synctest.Wait()
		queue := later(func() outcome {
			return outcome{err: second(r.WaitQueueDone(t.Context(), &wire.WaitQueueDoneRequest{Context: 1}))}
		})
		if len(s.responses) > 0 || r.calls != 4 {
			t.Fatal("a call ended before the collective did")
		}
		s.put(reduce(1, 1, 1, 2))
		for _, want := range []string{"[]", "[[30]]", "[]", "[[3]]"} {
			(<-s.responses).is(t, want)
		}
		must(t, queue().err)
		fails(t, second(r.WaitQueueDone(t.Context(), &wire.WaitQueueDoneRequest{Context: 1, Ops: []int64{1}})),
			codes.Unimplemented)
	})
}

func TestErrorEndsTheStream(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		s := r.stream()
		s.put(reduce(0, 1, 1, 1))
		s.put(op(1, "Conv2D", 1, nil))
		s.put(put(2, vector(1)))
		synctest.Wait()
		r.do(reduce(1, 1, 1, 2)).is(t, "[[3]]")
		(<-s.responses).is(t, "[[3]]")
		fails(t, (<-s.responses).err, codes.NotFound)
		fails(t, r.do(fetch(2)).err, codes.InvalidArgument)

		s = r.stream()
		s.put(reduce(0, 1, 1, 1))
		s.put(op(1, "Conv2D", 1, nil))
		fails(t, (<-s.responses).err, codes.DeadlineExceeded, "hang", "Conv2D")
	})
}

func newVariable(id int64) *wire.Item {
	return op(id, "VarHandleOp", 0, attrs{"dtype": float, "shared_name": "cd2c89b7-88b7-44c8-ad83-06c2a9158347"})
}

func TestVariables(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		read := op(inline, "ReadVariableOp", 1, nil, 1)
		fails(t, r.do(newVariable(1), read).err, codes.FailedPrecondition)
		r.do(put(2, vector(1, 2)), op(3, "AssignVariableOp", 0, nil, 1, 2), read,
			op(3, "AssignAddVariableOp", 0, nil, 1, 2), read,
			op(3, "AssignSubVariableOp", 0, nil, 1, vector(5, 5)), read, fetch(2)).is(t, "[[1 2] [2 4] [-3 -1] [1 2]]")
		fails(t, r.do(op(3, "AssignAddVariableOp", 0, nil, 1, vector(1))).err, codes.InvalidArgument, "shape")
		r.do(op(3, "Identity", 0, nil, 1), decref(1), op(inline, "ReadVariableOp", 0, nil, 3), decref(2),
			decref(3)).is(t, "[[-3 -1]]")
		if used := r.memory.Used(); used != 0 {
			t.Errorf("%d bytes outlive the variable's last handle", used)
		}

		named := op(1, "VarHandleOp", 0, attrs{"dtype": float, "shared_name": "w"})
		r.do(named, op(2, "AssignVariableOp", 0, nil, 1, vector(8)), decref(1), named, read).is(t, "[[8]]")
		fails(t, r.do(op(2, "DestroyResourceOp", 0, nil, 1), read).err, codes.FailedPrecondition)
	})
}

func TestReadDoesNotOvertakeAWaitingUpdate(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(newVariable(1), op(2, "AssignVariableOp", 0, nil, 1, vector(100)),
			op(2, "CollectiveReduce", 0, sum(1, 1), vector(1)), op(3, "AssignAddVariableOp", 0, nil, 1, 2),
			op(inline, "ReadVariableOp", 0, nil, 1), reduce(1, 1, 1, 2)).is(t, "[[103] [3]]")
	})
}

func TestPackedHandleHoldsItsParts(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(put(1, vector(1)), pack(2,
			&wire.SendPacked_Part{Item: &wire.SendPacked_Part_Remote{Remote: &wire.Handle{Op: 1}}},
			&wire.SendPacked_Part{Item: &wire.SendPacked_Part_Local{
				Local: &wire.SendPacked_Local{Tensor: vector(2), Device: cpu(1)},
			}},
		), decref(1), fetch(2), op(inline, "Identity", 1, nil, 2), decref(2)).is(t, "[[1] [2]]")
		if used := r.memory.Used(); used != 0 {
			t.Errorf("%d bytes outlive the pack", used)
		}
	})
}

func TestFunctions(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		call := func(name string) outcome { return r.do(op(inline, name, 0, nil, vector(5), vector(2))) }
		r.do(
			define("inner", "d:z:0 y", node("d", "Sub", -1, nil, "x", "y")),
			define("outer", "b:r0:0 b:r1:0",
				node("b", "inner", -1, nil, "a:output:1", "a:output:0", "^a"),
				node("a", "PartitionedCall", 1, attrs{"f": &wire.Attr_Callee{Name: "inner"}}, "x", "y")),
			define("lacking", "", node("n", "Conv2D", -1, nil)),
			define("endless", "", node("n", "endless", -1, nil, "x", "y")),
			define("cyclic", "", node("n", "NoOp", -1, nil, "^n")),
			define("dangling", "n:z:0"),
		).is(t, "[]")
		call("outer").is(t, "[[-1] [3]]")
		fails(t, call("lacking").err, codes.NotFound, "Conv2D")
		fails(t, call("endless").err, codes.ResourceExhausted, "deep")
		fails(t, call("cyclic").err, codes.InvalidArgument, "cycle")
		fails(t, call("dangling").err, codes.InvalidArgument, "n:z:0")
		r.do(&wire.Item{
			Item: &wire.Item_RemoveFunction{RemoveFunction: &wire.RemoveFunction{Name: "outer"}},
		}).is(t, "[]")
		fails(t, call("outer").err, codes.NotFound)
	})
}

func TestComponents(t *testing.T) {
	withClock(t, Options{}, func(t *testing.T, r *rig) {
		r.do(define("from", "", node("s", "_Send", -1, transfer(cpu(0)), "x")),
			define("to", "r:tensor:0", node("r", "_Recv", -1, transfer(cpu(0)))), define("id", "y")).is(t, "[]")
		x := vector(4)
		received := r.component(t.Context(), "to", 1, x, x)
		r.component(t.Context(), "from", 0, x, x)().is(t, "[]")
		received().is(t, "[[4]]")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		fails(t, r.component(ctx, "to", 1, x, x)().err, codes.DeadlineExceeded, "context deadline")
		received = r.component(t.Context(), "to", 1, x, x)
		r.do(&wire.Item{Item: &wire.Item_CleanupFunction{CleanupFunction: &wire.CleanupFunction{Step: 99}}}).is(t, "[]")
		fails(t, received().err, codes.Aborted, "cleaned up")

		req := &wire.RunComponentFunctionRequest{
			Context: 1, Operation: op(7, "id", 0, nil, x, x).GetOperation(), Outputs: []int32{3},
		}
		fails(t, second(r.RunComponentFunction(t.Context(), req)), codes.Internal)
		req.Operation.IsFunction, req.Operation.IsComponent = true, true
		must(t, second(r.RunComponentFunction(t.Context(), req)))
		r.do(&wire.Item{Item: &wire.Item_Decref{Decref: &wire.Handle{Op: 7, Output: 3}}}).is(t, "[]")
	})
}

func TestDocsListEveryOp(t *testing.T) {
	page, err := os.ReadFile("../docs/worker.md")
	must(t, err)
	for _, name := range ops.Names() {
		if !strings.Contains(string(page), fmt.Sprintf("`%s`", name)) {
			t.Errorf("docs/worker.md does not list %s", name)
		}
	}
}
