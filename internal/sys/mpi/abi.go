//go:build cgo && linux

package mpi

/*
#include <stdlib.h>
#include "abi.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"github.com/lockstep-sched/lockstep/internal/backend/kernel"
	"github.com/lockstep-sched/lockstep/internal/sys/dl"
	"github.com/lockstep-sched/lockstep/tensor"
)

// constants gives each predefined handle as Open MPI's symbol and MPICH's number.
var constants = map[string]C.uintptr_t{
	"ompi_mpi_comm_world":    0x44000000,
	"ompi_mpi_errors_return": 0x54000001,
	"ompi_mpi_op_sum":        0x58000003,
	"ompi_mpi_float":         0x4c00040a,
	"ompi_mpi_double":        0x4c00080b,
	"ompi_mpi_uint8_t":       0x4c00013b,
	"ompi_mpi_uint16_t":      0x4c00023c,
	"ompi_mpi_uint32_t":      0x4c00043d,
	"ompi_mpi_uint64_t":      0x4c00083e,
}

var typeBySize = [...]string{
	1: "ompi_mpi_uint8_t", 2: "ompi_mpi_uint16_t", 4: "ompi_mpi_uint32_t", 8: "ompi_mpi_uint64_t",
}

type cLibrary struct {
	c       *C.library
	handles map[string]C.uintptr_t
	ops     [10 * 4]C.uintptr_t // by type and reduction, made on first use
}

func load(want family) (library, error) {
	names := map[family][]string{openMPI: {"libmpi.so.40"}, mpich: {"libmpi.so.12", "libmpich.so.12"}}
	names[either] = slices.Concat(names[openMPI], names[mpich])
	lib, err := dl.Open("LOCKSTEP_MPI_LIBRARY", true, names[want]...) // global, for Open MPI's plug-ins
	if err != nil {
		return nil, err
	}
	l := &cLibrary{c: (*C.library)(C.calloc(1, C.sizeof_library)), handles: constants}
	if err := lib.Bind(unsafe.Pointer(l.c), C.GoString(C.symbolNames())); err != nil {
		return nil, err
	}
	got := mpich
	if lib.Symbol("ompi_mpi_comm_world") != nil {
		got, l.c.openMPI, l.handles = openMPI, 1, map[string]C.uintptr_t{}
		for name := range constants {
			l.handles[name] = C.uintptr_t(uintptr(lib.Symbol(name)))
			if l.handles[name] == 0 {
				return nil, fmt.Errorf("%s has no symbol %s", lib.Name, name)
			}
		}
	} else if lib.Symbol("MPIR_Dup_fn") == nil {
		return nil, fmt.Errorf("%s has the ABI of neither Open MPI nor MPICH", lib.Name)
	}
	if want != either && want != got {
		return nil, fmt.Errorf("%s is %s, and the launcher belongs to %s", lib.Name, got, want)
	}
	return l, nil
}

func (l *cLibrary) check(code C.int) error {
	if code == 0 {
		return nil
	}
	var text [1024]C.char
	C.errorString(l.c, code, &text[0])
	return fmt.Errorf("%s (MPI error %d)", C.GoString(&text[0]), code)
}

func (l *cLibrary) initialize() (all Comm, rank, size int, err error) {
	var r, n C.int
	world := l.handles["ompi_mpi_comm_world"]
	switch res := C.initialize(l.c, world, l.handles["ompi_mpi_errors_return"], &r, &n); {
	case res.code != 0:
		err = fmt.Errorf("MPI_Init_thread failed with error %d", res.code)
	case res.value == 0:
		err = errors.New("this MPI was built without MPI_THREAD_SERIALIZED")
	}
	return Comm(world), int(r), int(n), err
}

func (l *cLibrary) finalize() error {
	if code := C.finalize(l.c); code != 0 {
		return fmt.Errorf("MPI_Finalize failed with error %d", code)
	}
	return nil
}

func (l *cLibrary) split(c Comm, position int) (Comm, error) {
	color := C.int(0)
	if position < 0 {
		color = -32766 // MPI_UNDEFINED in both ABIs
	}
	res := C.split(l.c, C.uintptr_t(c), color, C.int(position))
	if position < 0 {
		res.value = 0
	}
	return Comm(res.value), l.check(res.code)
}

func (l *cLibrary) freeComm(c Comm) error { return l.check(C.freeComm(l.c, C.uintptr_t(c))) }

// reduction uses MPI's own arithmetic only for sums of float32 and float64. MPI
// has no 16-bit floats, and leaves NaNs and integer overflow unspecified.
func (l *cLibrary) reduction(t tensor.DType, r tensor.Reduction) (dtype, op C.uintptr_t, err error) {
	if r == tensor.Avg {
		r = tensor.Sum
	}
	switch {
	case r == tensor.Sum && t == tensor.Float32:
		return l.handles["ompi_mpi_float"], l.handles["ompi_mpi_op_sum"], nil
	case r == tensor.Sum && t == tensor.Float64:
		return l.handles["ompi_mpi_double"], l.handles["ompi_mpi_op_sum"], nil
	}
	i := 4*slices.Index(kernel.Types, t) + slices.Index(kernel.Reductions, r)
	if l.ops[i] == 0 {
		res := C.createOp(l.c, C.int(i))
		l.ops[i], err = res.value, l.check(res.code)
	}
	return l.handles[typeBySize[t.Size()]], l.ops[i], err
}

//export lockstepReduce
func lockstepReduce(dtype, reduction C.int, in, inout unsafe.Pointer, count C.int) {
	t := kernel.Types[dtype]
	n := int(count) * t.Size()
	a, b := unsafe.Slice((*byte)(in), n), unsafe.Slice((*byte)(inout), n)
	kernel.For(t, kernel.Reductions[reduction]).Combine(b, b, a, b)
}

func (l *cLibrary) start(c Call) (_ Request, err error) {
	dtype, op := l.handles[typeBySize[c.DType.Size()]], C.uintptr_t(0)
	if c.Kind == AllReduce || c.Kind == ReduceScatter || c.Kind == Reduce {
		if dtype, op, err = l.reduction(c.DType, c.Reduce); err != nil {
			return 0, err
		}
	}
	in, out := unsafe.Pointer(unsafe.SliceData(c.In)), unsafe.Pointer(unsafe.SliceData(c.Out))
	res := C.start(l.c, C.int(c.Kind), in, out, C.int(c.Count), dtype, op, C.int(c.Peer), C.uintptr_t(c.Comm))
	return Request(res.value), l.check(res.code)
}

func (l *cLibrary) test(r Request) (bool, error) {
	res := C.test(l.c, C.uintptr_t(r))
	return res.value != 0, l.check(res.code)
}

func (l *cLibrary) alloc(n int) ([]byte, error) {
	p := C.calloc(C.size_t(n+1), 1)
	if p == nil {
		return nil, fmt.Errorf("cannot allocate %d bytes", n)
	}
	return unsafe.Slice((*byte)(p), n+1)[:n], nil
}

func (l *cLibrary) free(p []byte) { C.free(unsafe.Pointer(unsafe.SliceData(p))) }
