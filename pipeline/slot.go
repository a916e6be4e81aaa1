package pipeline

import (
	"errors"
	"fmt"
	"math"

	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A Spec is the type and shape of a tensor.
type Spec struct {
	DType tensor.DType `json:"dtype"`
	Shape tensor.Shape `json:"shape"`
}

func (s Spec) bytes() int64 {
	n, _ := s.Shape.Count()
	return n * int64(s.DType.Size())
}

// padded keeps each of a GPU's tensors as well aligned as an allocation of its own.
func padded(bytes int64) int64 { return (bytes + 255) &^ 255 }

func slotBytes(specs []Spec) (total int64) {
	for _, s := range specs {
		total += padded(s.bytes())
	}
	return total
}

func validateOutput(specs []Spec) error {
	var total int64
	for k, s := range specs {
		n, known := s.Shape.Count()
		switch {
		case s.DType.Size() == 0:
			return fmt.Errorf("output[%d].dtype: %q is not a type of known size, as float32 is", k, string(s.DType))
		case !s.Shape.Known() || known && n == 0:
			return fmt.Errorf("output[%d].shape: every dimension must be at least 1, not %v", k, s.Shape)
		}
		total += s.bytes()
		if !known || n > maxSlotBytes || total > maxSlotBytes {
			return fmt.Errorf("output[%d].shape: a slot may hold %d GiB", k, maxSlotBytes>>30)
		}
	}
	return nil
}

// A Buffer is one tensor of a slot. It lies where the replica that wrote it does.
type Buffer struct {
	// Host is the tensor if GPU is Host, and otherwise nil.
	Host *tensor.Tensor
	// Device is its memory on any other GPU.
	Device nccl.Buffer
	GPU    int
}

// Len returns the size in bytes.
func (b Buffer) Len() int {
	if b.Host != nil {
		return len(b.Host.Bytes())
	}
	return b.Device.Len()
}

// Read fills p from the start of the buffer, wherever that lies.
func (b Buffer) Read(p []byte) error {
	switch {
	case b.Host == nil:
		return b.Device.Read(p)
	case len(p) > b.Len():
		return fmt.Errorf("cannot read %d bytes: the buffer holds %d", len(p), b.Len())
	}
	copy(p, b.Host.Bytes())
	return nil
}

// Write fills the buffer from p, wherever it lies. Their lengths must be equal, or
// the next stage would take the rest of an earlier request for part of this one.
func (b Buffer) Write(p []byte) error {
	switch {
	case len(p) != b.Len():
		return fmt.Errorf("cannot write %d bytes: the buffer holds %d, and must be filled", len(p), b.Len())
	case b.Host == nil:
		return b.Device.Write(p)
	}
	copy(b.Host.Bytes(), p)
	return nil
}

// A slot belongs to one request from when its owner takes it from free until the
// next stage puts it back. A nil slot stands for no output.
type slot struct {
	tensors []Buffer
	free    chan *slot
}

func (s *slot) buffers() []Buffer {
	if s == nil {
		return nil
	}
	return s.tensors
}

// release never blocks, since the capacity of free is the number of slots.
func (s *slot) release() {
	if s != nil {
		s.free <- s
	}
}

// memory is what a run holds on GPUs.
type memory struct {
	devices map[int]*nccl.Device
	blocks  []nccl.Buffer
}

// slots returns a full pool of n slots, or nil if n is 0.
func (m *memory) slots(gpu, n int, specs []Spec) (free chan *slot, err error) {
	var block nccl.Buffer
	if gpu != Host {
		// Even for no slots, so that a missing GPU shows before the run.
		if block, err = m.alloc(gpu, int64(n)*slotBytes(specs)); err != nil {
			return nil, err
		}
	}
	if n == 0 {
		return nil, nil
	}
	free = make(chan *slot, n)
	for range n {
		s := &slot{make([]Buffer, len(specs)), free}
		for k, spec := range specs {
			b := &s.tensors[k]
			b.GPU = gpu
			if gpu != Host {
				b.Device, block = block.Slice(0, int(spec.bytes())), block.Slice(int(padded(spec.bytes())), block.Len())
			} else if b.Host, err = tensor.New(spec.DType, spec.Shape); err != nil {
				return nil, err
			}
		}
		s.release()
	}
	return free, nil
}

func (m *memory) alloc(gpu int, bytes int64) (nccl.Buffer, error) {
	if m.devices[gpu] == nil {
		device, err := nccl.OpenDevice(gpu)
		if err != nil {
			return nccl.Buffer{}, err
		}
		m.devices[gpu] = device
	}
	if bytes == 0 {
		return nccl.Buffer{}, nil
	}
	block, err := m.devices[gpu].Alloc(int(min(bytes, math.MaxInt)))
	if err == nil {
		m.blocks = append(m.blocks, block)
	}
	return block, err
}

func (m *memory) close() (err error) {
	for _, block := range m.blocks {
		err = errors.Join(err, block.Free())
	}
	for _, device := range m.devices {
		err = errors.Join(err, device.Close())
	}
	return err
}
