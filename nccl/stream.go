package nccl

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep-sched/lockstep/internal/sys/poll"
)

// A Stream is a queue of work on a GPU.
type Stream struct {
	device           *Device
	handle           handle // 0 is CUDA's default stream
	borrowed, closed bool
}

var errStreamClosed = errors.New("the stream is closed")

// NewStream creates a stream, which does not wait for the default stream.
func (d *Device) NewStream() (*Stream, error) {
	h, err := d.cuda.newStream(d.ctx)
	if err != nil {
		return nil, err
	}
	return &Stream{device: d, handle: h}, nil
}

// perThreadStream is cudaStreamPerThread.
const perThreadStream = 2

// WrapStream borrows a cudaStream_t or CUstream of this GPU; 0 is the legacy default
// stream. The caller still owns it, and must keep it for as long as the result is
// used; [Stream.Close] leaves it alone.
func (d *Device) WrapStream(pointer uintptr) (*Stream, error) {
	if d.ctx == 0 {
		return nil, d.closed()
	}
	if pointer == perThreadStream {
		return nil, errors.New("cudaStreamPerThread cannot be wrapped, since it is another stream on each thread")
	}
	ctx, err := d.cuda.streamContext(d.ctx, handle(pointer))
	if err == nil && ctx != d.ctx {
		err = errors.New("it belongs to another GPU or context")
	}
	if err != nil {
		return nil, fmt.Errorf("%#x is not a stream of GPU %d: %w", pointer, d.ordinal, err)
	}
	return &Stream{device: d, handle: handle(pointer), borrowed: true}, nil
}

// Pointer returns the cudaStream_t, for the caller's own kernels. It is good until
// the stream is closed.
func (s *Stream) Pointer() uintptr { return uintptr(s.handle) }

// Copy enqueues a copy of src to the start of dst. Both are on the stream's GPU.
func (s *Stream) Copy(dst, src Buffer) error {
	switch {
	case s.closed:
		return errStreamClosed
	case src.size > dst.size:
		return fmt.Errorf("cannot copy %d bytes: the buffer holds %d", src.size, dst.size)
	case src.size == 0:
		return nil
	case !s.device.is(src.device) || !s.device.is(dst.device):
		return fmt.Errorf("cannot copy from GPU %d to GPU %d on a stream of GPU %d",
			src.device.ordinal, dst.device.ordinal, s.device.ordinal)
	}
	return s.device.cuda.copyWithin(s.device.ctx, dst.address, src.address, src.size, s.handle)
}

// Wait returns once all the stream's work has ended, or the context has. To wait for
// collectives use [Comm.Wait], which also notices a lost peer.
func (s *Stream) Wait(ctx context.Context) error { return poll.Until(ctx, s.Done) }

// Done reports, without blocking, whether all the stream's work has ended.
func (s *Stream) Done() (bool, error) {
	if s.closed {
		return false, errStreamClosed
	}
	return s.device.cuda.streamDone(s.device.ctx, s.handle)
}

// Record makes e stand for the work that is now in the stream.
func (s *Stream) Record(e *Event) error {
	if s.closed {
		return errStreamClosed
	}
	return s.device.cuda.record(s.device.ctx, s.handle, e.handle)
}

// After holds the stream's later work back until e is done. It does not block.
func (s *Stream) After(e *Event) error {
	if s.closed {
		return errStreamClosed
	}
	return s.device.cuda.streamWait(s.device.ctx, s.handle, e.handle)
}

// Close destroys the stream once its work has ended. A borrowed one is only let go of.
func (s *Stream) Close() error {
	s.closed = true
	if s.borrowed {
		return nil
	}
	return s.device.destroy(&s.handle, s.device.cuda.closeStream)
}

// An Event is a point in a stream.
type Event struct {
	device *Device
	handle handle
}

// NewEvent creates an event, which is done until it is first recorded.
func (d *Device) NewEvent() (*Event, error) {
	h, err := d.cuda.newEvent(d.ctx)
	if err != nil {
		return nil, err
	}
	return &Event{d, h}, nil
}

// Done reports, without blocking, whether the work that e stands for has ended.
func (e *Event) Done() (bool, error) { return e.device.cuda.eventDone(e.device.ctx, e.handle) }

// Wait returns once the work that e stands for has ended, or the context has.
func (e *Event) Wait(ctx context.Context) error { return poll.Until(ctx, e.Done) }

// Close destroys the event.
func (e *Event) Close() error { return e.device.destroy(&e.handle, e.device.cuda.closeEvent) }

// destroy makes a second Close harmless.
func (d *Device) destroy(h *handle, call func(ctx, h handle) error) error {
	old := *h
	*h = 0
	if old == 0 {
		return nil
	}
	return call(d.ctx, old)
}
