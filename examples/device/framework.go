package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-sched/lockstep/nccl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// A framework stands for your own allocator: the job gets only raw CUDA pointers from it.
type framework struct{ blocks []nccl.Buffer }

func (f *framework) malloc(gpu int, values []float32) (uintptr, error) {
	host, err := tensor.FromSlice(tensor.Shape{int64(len(values))}, values)
	if err != nil {
		return 0, err
	}
	device, err := nccl.OpenDevice(gpu)
	if err != nil {
		return 0, err
	}
	block, err := device.Alloc(len(host.Bytes()))
	if err != nil {
		return 0, errors.Join(err, device.Close())
	}
	f.blocks = append(f.blocks, block)
	return block.Pointer(), block.Write(host.Bytes())
}

// expect checks that every element of every block has one value.
func (f *framework) expect(want float32) error {
	for _, block := range f.blocks {
		values := make([]float32, block.Len()/4)
		host, err := tensor.FromSlice(tensor.Shape{int64(len(values))}, values)
		if err != nil {
			return err
		}
		if err := block.Read(host.Bytes()); err != nil {
			return err
		}
		if i := slices.IndexFunc(values, func(v float32) bool { return v != want }); i >= 0 {
			return fmt.Errorf("GPU %d has %v in element %d, where %v is right",
				block.Device().Ordinal(), values[i], i, want)
		}
	}
	return nil
}

func (f *framework) close() (err error) {
	for _, block := range f.blocks {
		err = errors.Join(err, block.Free(), block.Device().Close())
	}
	return err
}
