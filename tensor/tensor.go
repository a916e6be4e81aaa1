package tensor

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"unsafe"

	"github.com/lockstep-sched/lockstep/internal/sys/pages"
)

// A Tensor is a dense, row-major array in host memory. Its type and shape never
// change; its elements may, through [Tensor.Bytes] or [View].
//
// Elements are little-endian, and aligned so that a view costs no copy.
type Tensor struct {
	dtype DType
	shape Shape
	data  []byte
}

// An Element is a Go type that a tensor can be viewed as.
type Element interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64 | float32 | float64
}

// maxBytes is below the size at which make panics, and above any host's memory.
const maxBytes = min(1<<46, math.MaxInt-8)

// New returns a tensor of zeros. The type's size and the shape must be known.
func New(dtype DType, shape Shape) (*Tensor, error) {
	n, err := byteSize(dtype, shape)
	if err != nil {
		return nil, err
	}
	return &Tensor{dtype, slices.Clone(shape), alloc(n)}, nil
}

// FromBytes returns a tensor of the little-endian elements in data. It shares
// data's memory if that is aligned for the type, and copies it otherwise.
func FromBytes(dtype DType, shape Shape, data []byte) (*Tensor, error) {
	n, err := byteSize(dtype, shape)
	if err != nil {
		return nil, err
	}
	if len(data) != n {
		return nil, fmt.Errorf("tensor: %s%s takes %d bytes, got %d", dtype, shape, n, len(data))
	}
	if uintptr(unsafe.Pointer(unsafe.SliceData(data)))%uintptr(min(dtype.Size(), 8)) != 0 {
		data = append(alloc(n)[:0], data...)
	}
	return &Tensor{dtype, slices.Clone(shape), data[:n:n]}, nil
}

// FromSlice returns a tensor that shares the memory of elems.
func FromSlice[T Element](shape Shape, elems []T) (*Tensor, error) {
	if err := checkByteOrder(); err != nil {
		return nil, err
	}
	dtype := dtypeOf[T]()
	return FromBytes(dtype, shape,
		unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(elems))), len(elems)*dtype.Size()))
}

// View returns the elements of t, sharing its memory. T must be t's type, except
// that uint16 also gives the bits of float16 and bfloat16, which Go lacks.
func View[T Element](t *Tensor) ([]T, error) {
	if err := checkByteOrder(); err != nil {
		return nil, err
	}
	want := dtypeOf[T]()
	half := t.dtype == Float16 || t.dtype == BFloat16
	if t.dtype != want && (!half || want != "uint16") {
		return nil, fmt.Errorf("tensor: cannot view %s as %s", t, want)
	}
	if len(t.data) == 0 {
		return nil, nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&t.data[0])), t.Len()), nil
}

// DType returns the element type.
func (t *Tensor) DType() DType { return t.dtype }

// Shape returns the dimensions, which the caller must not change.
func (t *Tensor) Shape() Shape { return t.shape }

// Len returns the number of elements.
func (t *Tensor) Len() int { return len(t.data) / max(t.dtype.Size(), 1) }

// Bytes returns the tensor's own memory.
func (t *Tensor) Bytes() []byte { return t.data }

// Clone returns a copy that shares no elements with t.
func (t *Tensor) Clone() *Tensor {
	return &Tensor{t.dtype, t.shape, append(alloc(len(t.data))[:0], t.data...)}
}

// String formats the type and shape as in "float32[8,64]".
func (t *Tensor) String() string { return t.dtype.String() + t.shape.String() }

func byteSize(dtype DType, shape Shape) (int, error) {
	size := int64(dtype.Size())
	if size == 0 {
		return 0, fmt.Errorf("tensor: type %q has no known size", string(dtype))
	}
	if !shape.Known() {
		return 0, fmt.Errorf("tensor: shape %s is not fully known", shape)
	}
	n, ok := shape.Count()
	if !ok || n > maxBytes/size {
		return 0, fmt.Errorf("tensor: %s%s is too large", dtype, shape)
	}
	return int(n * size), nil
}

// alloc allocates words, since a byte slice may start at any address.
func alloc(n int) []byte {
	words := make([]uint64, (n+7)/8)
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), n)
	pages.UseHuge(data)
	return data
}

// dtypeOf relies on Go and NumPy spelling every Element alike.
func dtypeOf[T Element]() DType { return DType(reflect.TypeFor[T]().Name()) }

func checkByteOrder() error {
	if one := uint16(1); *(*byte)(unsafe.Pointer(&one)) != 1 {
		return fmt.Errorf("tensor: typed views need a little-endian machine")
	}
	return nil
}
