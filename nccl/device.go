package nccl

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lockstep-sched/lockstep/internal/sys/poll"
)

// DeviceCount returns the number of GPUs that CUDA lets this process use.
func DeviceCount() (int, error) {
	cuda, err := cudaLibrary.get()
	if err != nil {
		return 0, err
	}
	return cuda.deviceCount()
}

const (
	stagingBytes = 4 << 20
	copyTimeout  = time.Minute // for stagingBytes: only a wedged GPU gets near it
)

// A Device is a GPU's primary context, the one that the CUDA runtime shares.
type Device struct {
	cuda    cudaAPI
	ordinal int
	ctx     handle

	// A copy from pageable memory may wait for other streams, and so for a
	// collective that hangs. Copies go through pinned memory, on their own stream.
	mu      sync.Mutex
	staging []byte
	copies  *Stream
}

// OpenDevice opens the GPU with a CUDA ordinal.
func OpenDevice(ordinal int) (*Device, error) {
	cuda, err := cudaLibrary.get()
	if err != nil {
		return nil, err
	}
	n, err := cuda.deviceCount()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= n {
		return nil, fmt.Errorf("GPU %d is %w: CUDA sees %d", ordinal, ErrUnavailable, n)
	}
	d := &Device{cuda: cuda, ordinal: ordinal}
	if d.ctx, err = cuda.retain(ordinal); err != nil {
		return nil, fmt.Errorf("GPU %d: %w", ordinal, err)
	}
	if d.copies, err = d.NewStream(); err == nil {
		d.staging, err = cuda.allocPinned(d.ctx, stagingBytes)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("GPU %d: %w", ordinal, err), d.Close())
	}
	return d, nil
}

// Close releases the device. Close or free all that was made from it first.
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx == 0 {
		return nil
	}
	var err error
	if d.copies != nil {
		err = d.copies.Close()
	}
	if d.staging != nil {
		err = errors.Join(err, d.cuda.freePinned(d.ctx, d.staging))
	}
	d.ctx, d.staging = 0, nil
	return errors.Join(err, d.cuda.release(d.ordinal))
}

func (d *Device) closed() error { return fmt.Errorf("GPU %d is closed", d.ordinal) }

// A Buffer is a range of a GPU's memory. The zero Buffer is empty.
type Buffer struct {
	device  *Device
	address uint64
	size    int
}

// Alloc returns n bytes of unspecified content.
func (d *Device) Alloc(n int) (Buffer, error) {
	if n < 0 {
		return Buffer{}, fmt.Errorf("GPU %d: cannot allocate %d bytes", d.ordinal, n)
	}
	address, err := d.cuda.alloc(d.ctx, max(n, 1)) // the driver refuses 0
	if err != nil {
		return Buffer{}, fmt.Errorf("GPU %d: allocating %d bytes: %w", d.ordinal, n, err)
	}
	return Buffer{d, address, n}, nil
}

// Len returns the size in bytes.
func (b Buffer) Len() int { return b.size }

// Slice returns the bytes from lo up to hi. Like slicing, it panics out of range.
func (b Buffer) Slice(lo, hi int) Buffer {
	if lo < 0 || lo > hi || hi > b.size {
		panic(fmt.Sprintf("nccl: slice [%d:%d] of a buffer of %d bytes", lo, hi, b.size))
	}
	return Buffer{b.device, b.address + uint64(lo), hi - lo}
}

// Free releases a buffer that Alloc returned. The driver first waits for all the
// GPU's work, so abort a collective that hangs before calling it.
func (b Buffer) Free() error {
	if b.device == nil {
		return nil
	}
	return b.device.cuda.free(b.device.ctx, b.address)
}

// Write copies p to the start of the buffer. It is not ordered with any stream.
func (b Buffer) Write(p []byte) error { return b.stage(p, true) }

// Read fills p from the start of the buffer. It is not ordered with any stream.
func (b Buffer) Read(p []byte) error { return b.stage(p, false) }

func (b Buffer) stage(p []byte, write bool) error {
	if len(p) > b.size {
		return fmt.Errorf("cannot copy %d bytes: the buffer holds %d", len(p), b.size)
	}
	if len(p) == 0 {
		return nil
	}
	d := b.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx == 0 {
		return d.closed()
	}
	for address := b.address; len(p) > 0; address += stagingBytes {
		pinned := d.staging[:min(len(p), stagingBytes)]
		var err error
		if write {
			copy(pinned, p)
			err = d.cuda.upload(d.ctx, address, pinned, d.copies.handle)
		} else {
			err = d.cuda.download(d.ctx, pinned, address, d.copies.handle)
		}
		if err == nil {
			err = d.awaitCopy()
		}
		if err != nil {
			return fmt.Errorf("GPU %d: %w", d.ordinal, err)
		}
		if !write {
			copy(p, pinned)
		}
		p = p[len(pinned):]
	}
	return nil
}

func (d *Device) awaitCopy() error {
	start := time.Now()
	return poll.Until(context.Background(), func() (bool, error) {
		done, err := d.copies.Done()
		if !done && err == nil && time.Since(start) > copyTimeout {
			err = fmt.Errorf("a copy did not end within %v", copyTimeout)
		}
		return done, err
	})
}

// A Stream is a queue of work on a GPU. It does not wait for the default stream.
type Stream struct {
	device *Device
	handle handle
}

// The driver would take a closed stream's handle for the default stream.
var errStreamClosed = errors.New("the stream is closed")

// NewStream creates a stream.
func (d *Device) NewStream() (*Stream, error) {
	h, err := d.cuda.newStream(d.ctx)
	if err != nil {
		return nil, err
	}
	return &Stream{d, h}, nil
}

// Done reports, without blocking, whether all the stream's work has ended.
func (s *Stream) Done() (bool, error) {
	if s.handle == 0 {
		return false, errStreamClosed
	}
	return s.device.cuda.streamDone(s.device.ctx, s.handle)
}

// Record makes e stand for the work that is now in the stream.
func (s *Stream) Record(e *Event) error {
	if s.handle == 0 {
		return errStreamClosed
	}
	return s.device.cuda.record(s.device.ctx, s.handle, e.handle)
}

// After holds the stream's later work back until e is done. It does not block.
func (s *Stream) After(e *Event) error {
	if s.handle == 0 {
		return errStreamClosed
	}
	return s.device.cuda.streamWait(s.device.ctx, s.handle, e.handle)
}

// Close destroys the stream once its work has ended.
func (s *Stream) Close() error { return s.device.destroy(&s.handle, s.device.cuda.closeStream) }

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
