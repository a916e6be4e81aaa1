//go:build cgo && linux

package nccl_test

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/lockstep-sched/lockstep/internal/testing/standin"
	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

type maker func(*nccl.Device, context.Context, nccl.ID, int, int) (*nccl.Comm, error)

// A lonely rank has communicators whose other rank joins them, and then does nothing.
type lonely struct {
	comms  []*nccl.Comm
	data   nccl.Buffer
	stream *nccl.Stream
}

func newLonely(t *testing.T, newComm maker, comms int) (r lonely) {
	standin.Use(t, 2)
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	d, far := must(nccl.OpenDevice(0)), must(nccl.OpenDevice(1))
	for range comms {
		id := must(nccl.NewID())
		var peer sync.WaitGroup
		peer.Go(func() {
			runtime.LockOSThread()
			comm := must(newComm(far, t.Context(), id, 2, 1))
			t.Cleanup(func() { check(comm.Abort()) })
		})
		r.comms = append(r.comms, must(newComm(d, t.Context(), id, 2, 0)))
		peer.Wait()
	}
	r.data, r.stream = must(d.Alloc(1)), must(d.NewStream())
	return r
}

func (r lonely) sum() error {
	return r.comms[0].AllReduce(r.data, r.data, 1, tensor.Uint8, tensor.Sum, r.stream)
}

func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestWaitsEndWithTheirContext(t *testing.T) {
	for name, newComm := range map[string]maker{
		"non-blocking": (*nccl.Device).NewComm, "blocking": (*nccl.Device).NewBlockingComm,
	} {
		t.Run(name, func(t *testing.T) {
			r := newLonely(t, newComm, 1)
			check(r.sum())
			for what, err := range map[string]error{
				"Comm.Wait":   r.comms[0].Wait(briefly(t), r.stream),
				"Stream.Wait": r.stream.Wait(briefly(t)),
				"Close":       r.comms[0].Close(briefly(t)),
			} {
				if !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("%s gave %v", what, err)
				}
			}
			check(r.stream.Wait(t.Context())) // Close has aborted the sum

			_, err := newComm(r.data.Device(), briefly(t), must(nccl.NewID()), 2, 0)
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("joining with no peer gave %v", err)
			}
		})
	}
}

func TestInterruptEndsABlockedCall(t *testing.T) {
	r := newLonely(t, (*nccl.Device).NewBlockingComm, 1)
	comm := r.comms[0]
	check(r.sum())
	time.AfterFunc(20*time.Millisecond, func() { check(comm.Interrupt()) })
	if err := comm.Send(r.data, 1, tensor.Uint8, 1, r.stream); err == nil {
		t.Error("a first send returned, with no receiver")
	}
	check(r.stream.Wait(t.Context()))
	if err := comm.Wait(t.Context(), r.stream); err == nil {
		t.Error("a sum that was interrupted passed for done")
	}
	check(errors.Join(comm.Abort(), comm.Interrupt()))
}

// From NCCL 2.28.3, the first communicator's abort waits for the second's.
func TestAbortAllEndsABatchThatIsConnecting(t *testing.T) {
	r := newLonely(t, (*nccl.Device).NewComm, 2)
	check(nccl.Group(func() error {
		return errors.Join(r.sum(), r.comms[1].Send(r.data, 1, tensor.Uint8, 1, r.stream))
	}))
	if err := r.comms[1].Wait(briefly(t), r.stream); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the batch ended with %v", err)
	}
	aborted := make(chan error)
	go func() { aborted <- nccl.AbortAll(r.comms...) }()
	select {
	case err := <-aborted:
		check(err)
	case <-time.After(time.Minute):
		t.Fatal("the aborts block")
	}
}
