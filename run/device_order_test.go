package run_test

import (
	"context"
	"errors"
	"testing"

	"github.com/lockstep-sched/lockstep/graph"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/run"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A free waits for the GPU, so one during the step would outlast the slow copy, and hide the stall.
func TestATensorGrowsWhileAKernelStalls(t *testing.T) {
	standin.Use(t, 1)
	opts := copying()
	opts.Timeout = 10 * short
	j := prepare(t, parse(`{"lockstep":1,"groups":{"world":[0]},"nodes":[{"name":"in","op":"In"},
		{"name":"slow","op":"Copy","inputs":["in"]},`+sum("sum", `,"inputs":["slow"]`)+`]}`), opts)
	if err := errors.Join(j.Feed(0, nodeIn, floats(1)), j.Step(t.Context())); err != nil {
		t.Fatal(err)
	}
	outgrown := j.DeviceValue(0, nodeSum).Buffer
	if err := errors.Join(j.Feed(0, nodeIn, floats(1, 2, 3)), j.Step(t.Context())); err != nil {
		t.Fatal(err)
	}
	if _, err := outgrown.Device().WrapBuffer(outgrown.Pointer(), outgrown.Len()); err == nil {
		t.Error("outgrown memory was not given back")
	}
	t.Setenv("LOCKSTEP_STANDIN_COPY_US", "2500000")
	err := errors.Join(j.Feed(0, nodeIn, floats(1, 2, 3, 4, 5)), j.Step(t.Context()))
	wantError(t, err, "hang", "computing slow")
}

// Rank 0 has a slow device kernel. A host kernel follows it by control edges alone, and looks at its stream.
func TestControlEdgesWaitForADeviceKernel(t *testing.T) {
	standin.Use(t, 2)
	t.Setenv("LOCKSTEP_STANDIN_COPY_US", "100000")
	for name, c := range map[string]struct {
		rank int
		ops  []graph.Op // of each rank, between the two kernels
	}{
		"on its rank":     {rank: 0},
		"on another rank": {rank: 1},
		"after a barrier": {1, []graph.Op{{Kind: graph.Barrier}, {Kind: graph.Barrier}}},
		"after a broadcast that it receives": {
			1, []graph.Op{{Kind: graph.Broadcast, Root: 1}, {Kind: graph.Broadcast, Root: 1}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var b graph.Builder
			world := b.AddGroup(graph.Group{Name: "world", Ranks: []int{0, 1}})
			in := []graph.NodeID{
				b.Add(graph.Node{Name: "in0", Type: "In"}), b.Add(graph.Node{Name: "in1", Type: "In", Rank: 1}),
			}
			last := b.Add(graph.Node{Name: "slow", Type: "Copy"})
			b.AddEdge(in[0], last, graph.Data)
			for rank, op := range c.ops {
				op.Key, op.Group = "k", world
				id := b.AddOp(graph.Node{Name: "op" + string(rune('0'+rank)), Rank: rank}, op)
				b.AddEdge(in[rank], id, graph.Data)
				if rank == 0 {
					b.AddEdge(last, id, graph.Control)
				}
				last = id
			}
			b.AddEdge(last, b.Add(graph.Node{Name: "look", Type: "Look", Rank: c.rank}), graph.Control)

			var stream *nccl.Stream
			ended, opts := false, copying()
			opts.Kernels = map[string]run.Kernel{"Look": func(context.Context, *run.Call) (err error) {
				ended, err = stream.Done()
				return err
			}}
			j := prepare(t, must(b.Build()), opts)
			_, stream = j.Device(0)
			err := errors.Join(j.Feed(0, in[0], floats(1)), j.Feed(1, in[1], floats(2)), j.Step(t.Context()))
			if err != nil || !ended {
				t.Errorf("got %v; the device kernel's work had ended: %t", err, ended)
			}
		})
	}
}

func TestAValueFedBackIsThereAtOnce(t *testing.T) {
	standin.Use(t, 2)
	t.Setenv("LOCKSTEP_STANDIN_COPY_US", "100000")
	j := prepare(t, copyAndSum("Copy", "Copy"), copying())
	got := floats(0)
	err := errors.Join(j.Feed(0, nodeIn, floats(1)), j.Feed(1, nodeIn, floats(2)), j.Step(t.Context()),
		j.FeedDevice(0, nodeIn, j.DeviceValue(0, nodeSum)), j.DeviceValue(0, nodeIn).Buffer.Read(got.Bytes()))
	if err != nil || must(tensor.View[float32](got))[0] != 3 {
		t.Errorf("got %s, %v", show(got), err)
	}
}
