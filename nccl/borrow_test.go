//go:build cgo && linux

package nccl_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// borrowing has one Device play a framework, whose memory and stream another borrows.
func borrowing(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	owner, d := must(nccl.OpenDevice(0)), must(nccl.OpenDevice(0))
	memory, own := must(owner.Alloc(12)), must(owner.NewStream())
	comm := must(d.NewBlockingComm(ctx, must(nccl.NewID()), 1, 0))

	for _, pointer := range []uintptr{own.Pointer(), 0} {
		check(memory.Write([]byte("abcd........")))
		all, stream := must(d.WrapBuffer(memory.Pointer(), 12)), must(d.WrapStream(pointer))
		if all.Slice(4, 8).Pointer() != memory.Pointer()+4 || stream.Pointer() != pointer {
			t.Error("the pointers given out are not those that were wrapped")
		}
		check(comm.AllReduce(all, all.Slice(4, 8), 4, tensor.Uint8, tensor.Sum, stream))
		check(stream.Copy(memory.Slice(9, 12), all.Slice(5, 8)))
		check(comm.Wait(ctx, stream))
		check(errors.Join(all.Free(), all.Slice(0, 4).Free(), stream.Close()))

		got := make([]byte, 12)
		check(memory.Read(got))
		if string(got) != "abcdabcd.bcd" || !must(own.Done()) {
			t.Errorf("the owner's memory holds %q", got)
		}
		if err := stream.Wait(ctx); err == nil {
			t.Error("a borrowed stream works after Close")
		}
	}
	check(errors.Join(comm.Close(ctx), memory.Free(), own.Close(), d.Close(), owner.Close()))
}

func TestWhatCannotBeBorrowed(t *testing.T) {
	standin.Use(t, 2)
	d, other := must(nccl.OpenDevice(0)), must(nccl.OpenDevice(1))
	near, far, stream := must(d.Alloc(8)), must(other.Alloc(8)), must(d.NewStream())
	refusal := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"byte 0 of the 8 at 0x0 is not":  refusal(d.WrapBuffer(0, 8)),
		"byte 8 of the 9":                refusal(d.WrapBuffer(near.Pointer(), 9)),
		"it is on GPU 1":                 refusal(d.WrapBuffer(far.Pointer(), 8)),
		"cannot wrap -1 bytes":           refusal(d.WrapBuffer(near.Pointer(), -1)),
		"belongs to another GPU":         refusal(other.WrapStream(stream.Pointer())),
		"cudaStreamPerThread":            refusal(d.WrapStream(2)),
		"from GPU 1 to GPU 0":            stream.Copy(near, far),
		"copy 8 bytes: the buffer holds": stream.Copy(near.Slice(0, 7), near),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
