package nccl

import (
	"context"
	"fmt"
	"time"

	"github.com/lockstep-sched/lockstep/internal/sys/poll"
)

// A Buffer is a range of a GPU's memory. The zero Buffer is empty.
type Buffer struct {
	device   *Device
	address  uint64
	size     int
	borrowed bool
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
	return Buffer{device: d, address: address, size: n}, nil
}

// WrapBuffer borrows n bytes of this GPU's memory at a CUDA pointer, such as one from
// cudaMalloc. The caller still owns them, and must keep them until the work that uses
// them has ended; [Buffer.Free] leaves them alone.
func (d *Device) WrapBuffer(pointer uintptr, n int) (Buffer, error) {
	b := Buffer{device: d, address: uint64(pointer), size: n, borrowed: true}
	switch {
	case d.ctx == 0:
		return Buffer{}, d.closed()
	case n < 0:
		return Buffer{}, fmt.Errorf("GPU %d: cannot wrap %d bytes", d.ordinal, n)
	case n == 0:
		return b, nil
	}
	// Only the ends are checked, since an allocator may map one range from many allocations.
	for _, offset := range [...]int{0, n - 1} {
		ordinal, err := d.cuda.ordinalOf(d.ctx, b.address+uint64(offset))
		if err == nil && ordinal != d.ordinal {
			err = fmt.Errorf("it is on GPU %d", ordinal)
		}
		if err != nil {
			return Buffer{}, fmt.Errorf("byte %d of the %d at %#x is not memory of GPU %d: %w",
				offset, n, pointer, d.ordinal, err)
		}
	}
	return b, nil
}

// Pointer returns the address on the GPU, for the caller's own kernels. It is good
// until the buffer is freed.
func (b Buffer) Pointer() uintptr { return uintptr(b.address) }

// Device returns the GPU that holds the buffer, or nil for the zero Buffer.
func (b Buffer) Device() *Device { return b.device }

// Len returns the size in bytes.
func (b Buffer) Len() int { return b.size }

// Slice returns the bytes from lo up to hi. Like slicing, it panics out of range.
func (b Buffer) Slice(lo, hi int) Buffer {
	if lo < 0 || lo > hi || hi > b.size {
		panic(fmt.Sprintf("nccl: slice [%d:%d] of a buffer of %d bytes", lo, hi, b.size))
	}
	b.address, b.size = b.address+uint64(lo), hi-lo
	return b
}

// Free releases a buffer that Alloc returned, and does nothing to a borrowed one. The driver
// first waits for all the GPU's work, so abort a collective that hangs before calling it.
func (b Buffer) Free() error {
	if b.device == nil || b.borrowed {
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
	if d.pending {
		if err := d.awaitCopy(); err != nil {
			return fmt.Errorf("GPU %d: waiting for an earlier copy: %w", d.ordinal, err)
		}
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
		d.pending = !done
		if !done && err == nil && time.Since(start) > copyTimeout {
			err = fmt.Errorf("a copy did not end within %v", copyTimeout)
		}
		return done, err
	})
}
