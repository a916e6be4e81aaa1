//go:build cgo && linux

package nccl_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/sys/poll"
	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// The collectives' results are checked by the suite in internal/backend, which
// runs on this package.

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func TestOneDevice(t *testing.T) {
	standin.Use(t, 1)
	oneDevice(t)
	borrowing(t)
}

func TestGPU(t *testing.T) {
	if os.Getenv("LOCKSTEP_GPU_TEST") != "1" {
		t.Skip("set LOCKSTEP_GPU_TEST=1 to run on a real GPU")
	}
	gpus, err := nccl.GPUs()
	if len(gpus) == 0 {
		t.Fatalf("no GPU: %v", err)
	}
	t.Setenv("NCCL_SOCKET_IFNAME", "lo")
	oneDevice(t)
	borrowing(t)
	t.Log("buffers, streams and events, both owned and borrowed, on one rank")
}

func oneDevice(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	d := must(nccl.OpenDevice(0))
	data := make([]byte, 9<<20+3) // more than is staged at once
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	in, out := must(d.Alloc(len(data))), must(d.Alloc(len(data)+5))
	first, second, event := must(d.NewStream()), must(d.NewStream()), must(d.NewEvent())
	comm := must(d.NewComm(ctx, must(nccl.NewID()), 1, 0))

	check(in.Write(data))
	check(comm.AllReduce(in, out.Slice(5, out.Len()), len(data), tensor.Uint8, tensor.Sum, first))
	check(poll.Until(ctx, comm.Ready))
	check(first.Record(event))
	check(second.After(event))
	check(second.Wait(ctx))
	got := make([]byte, out.Len())
	check(out.Read(got))
	if !bytes.Equal(got[5:], data) || !must(event.Done()) {
		t.Error("the second stream ended before the first had moved the data")
	}

	for want, err := range map[string]error{
		"the buffers hold":         comm.AllGather(in, out, len(data), tensor.Int32, first),
		"unsupported type":         comm.Send(in, 1, "complex64", 0, first),
		"unsupported reduction":    comm.AllReduce(in, in, 1, tensor.Int8, "xor", first),
		"outside a communicator":   comm.Recv(out, 1, tensor.Int8, 1, first),
		"the stream is not":        comm.Broadcast(in, in, 1, tensor.Int8, 0, nil),
		"cannot copy 9437187 byte": in.Slice(0, 1).Write(data),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	check(comm.Close(ctx))
	if _, err := comm.Ready(); err == nil {
		t.Error("a closed communicator is ready")
	}
	for _, end := range []func() error{
		comm.Abort, in.Free, out.Free, event.Close, event.Close, first.Close, second.Close, d.Close, d.Close,
	} {
		check(end())
	}
	_, done := first.Done()
	_, joined := d.NewComm(ctx, nccl.ID{}, 1, 0)
	for i, err := range []error{done, joined, first.Record(event), first.After(event)} {
		if err == nil || !strings.Contains(err.Error(), "is closed") {
			t.Errorf("use %d after closing gave %v", i, err)
		}
	}
}

func TestTwoRanksOnOneGPUAreRefused(t *testing.T) {
	standin.Use(t, 1)
	d, id := must(nccl.OpenDevice(0)), must(nccl.NewID())
	defer d.Close()
	var ranks sync.WaitGroup
	for rank := range 2 {
		ranks.Go(func() {
			if _, err := d.NewComm(t.Context(), id, 2, rank); err == nil ||
				!strings.Contains(err.Error(), "NCCL error 5") {
				t.Errorf("rank %d got %v, want invalid usage", rank, err)
			}
		})
	}
	ranks.Wait()
}

func TestACopyThatTimedOutKeepsItsStagingMemory(t *testing.T) {
	standin.Use(t, 1)
	t.Setenv("LOCKSTEP_STANDIN_COPY_US", "500000")
	d := must(nccl.OpenDevice(0))
	first, second, got := must(d.Alloc(3)), must(d.Alloc(3)), make([]byte, 3)
	check(d.Copies().Copy(second, first)) // holds up the copies behind it
	was := *nccl.CopyTimeout
	*nccl.CopyTimeout = time.Millisecond
	err := first.Write([]byte("one"))
	*nccl.CopyTimeout = was
	check(second.Write([]byte("two")))
	check(first.Read(got))
	if err == nil || string(got) != "one" {
		t.Errorf("got %v and %q, want a timeout and the first write's own bytes", err, got)
	}
	check(first.Free())
	check(second.Free())
	check(d.Close())
}
