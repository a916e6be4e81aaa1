package nccl

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// DeviceCount returns the number of GPUs that CUDA lets this process use.
func DeviceCount() (int, error) {
	cuda, err := cudaLibrary.get()
	if err != nil {
		return 0, err
	}
	return cuda.deviceCount()
}

const stagingBytes = 4 << 20

var copyTimeout = time.Minute // for stagingBytes: only a wedged GPU gets near it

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
	pending bool // a copy that was given up on may still use staging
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

// Ordinal returns the GPU's CUDA ordinal.
func (d *Device) Ordinal() int { return d.ordinal }

// MakeCurrent makes this the thread's GPU, for the caller's own calls into CUDA. The
// goroutine must be locked to its thread.
func (d *Device) MakeCurrent() error {
	if d.ctx == 0 { // CUDA's runtime and NCCL would take GPU 0
		return d.closed()
	}
	return d.cuda.setCurrent(d.ctx)
}

// is reports whether another Device is the same GPU, opened once or twice.
func (d *Device) is(other *Device) bool { return other != nil && d.ordinal == other.ordinal }
