// Package ops runs TensorFlow's ops and functions for one context.
//
// Errors are gRPC statuses, with the codes that TensorFlow gives.
package ops

import (
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lockstep-sched/lockstep/internal/format/tf/pb"
	"github.com/lockstep-sched/lockstep/tensor"
	"github.com/lockstep-sched/lockstep/worker/internal/quota"
	"github.com/lockstep-sched/lockstep/worker/internal/wire"
)

// maxRank is TensorFlow's own limit on a tensor's dimensions.
const maxRank = 254

// dtypes gives TensorFlow's number for each type that the worker holds.
var dtypes = map[tensor.DType]int32{tensor.Float32: 1, tensor.Float64: 2, tensor.Int32: 3, tensor.Int64: 9, "bool": 10}

// A Value is a tensor, a variable, or a pack of one value for each of several
// devices. It never changes, so tensors are shared freely.
type Value struct {
	Device   int
	Tensor   *tensor.Tensor
	Variable *Variable
	Parts    []Value
}

// Bytes returns the memory that v holds, not counting its parts'.
func (v Value) Bytes() int64 {
	n := quota.Overhead * (1 + len(v.Parts))
	if v.Tensor != nil {
		n += len(v.Tensor.Bytes()) + 8*len(v.Tensor.Shape())
	}
	return int64(n)
}

// Shape returns v's shape. A variable's handle is a scalar.
func (v Value) Shape() *wire.Shape {
	s := new(wire.Shape)
	if v.Parts != nil {
		return v.Parts[0].Shape()
	}
	if v.Tensor != nil {
		for _, size := range v.Tensor.Shape() {
			s.Dims = append(s.Dims, &wire.Shape_Dim{Size: size})
		}
	}
	return s
}

// Encode returns v as a message that shares its memory.
func (v Value) Encode() (*wire.Tensor, error) {
	if v.Tensor == nil {
		return nil, status.Error(codes.Unimplemented, "a variable's handle or a packed handle cannot leave the worker")
	}
	return &wire.Tensor{Dtype: dtypes[v.Tensor.DType()], Shape: v.Shape(), Content: v.Tensor.Bytes()}, nil
}

// on returns the part of a pack that lies on a device. Any other value is whole.
func (v Value) on(device int) (Value, error) {
	if v.Parts == nil {
		return v, nil
	}
	if i := slices.IndexFunc(v.Parts, func(p Value) bool { return p.Device == device }); i >= 0 {
		return v.Parts[i], nil
	}
	return v, invalid("a packed input has no part on CPU:%d", device)
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func decodeType(number int32) (tensor.DType, error) {
	switch dtype := pb.DataType(number).DType(); {
	case dtype == "":
		return "", invalid("%d is no element type", number)
	case dtypes[dtype] != number:
		return "", status.Errorf(codes.Unimplemented,
			"the worker holds float32, float64, int32, int64 and bool, not %s", dtype)
	default:
		return dtype, nil
	}
}

func decodeShape(s *wire.Shape) tensor.Shape {
	if s.GetUnknownRank() {
		return nil
	}
	shape := make(tensor.Shape, len(s.GetDims()))
	for i, d := range s.GetDims() {
		shape[i] = d.GetSize()
	}
	return shape
}

// Decode checks a message, and charges an account for the tensor that it holds.
func Decode(m *wire.Tensor, account *quota.Account) (*tensor.Tensor, error) {
	dtype, err := decodeType(m.GetDtype())
	if err != nil {
		return nil, err
	}
	shape := decodeShape(m.Shape)
	size, err := byteSize(dtype, shape)
	if err != nil {
		return nil, err
	}
	if len(m.Content) > 0 {
		if int64(len(m.Content)) != size {
			return nil, invalid("%v%v takes %d bytes, but the tensor has %d", dtype, shape, size, len(m.Content))
		}
		if err := account.Charge(size); err != nil {
			return nil, err
		}
		return tensor.FromBytes(dtype, shape, m.Content)
	}
	t, err := allocate(dtype, shape, account)
	if err != nil {
		return nil, err
	}
	switch dtype {
	case tensor.Float32:
		err = fill(elements[float32](t), m.Floats)
	case tensor.Float64:
		err = fill(elements[float64](t), m.Doubles)
	case tensor.Int32:
		err = fill(elements[int32](t), m.Ints)
	case tensor.Int64:
		err = fill(elements[int64](t), m.Longs)
	default:
		list := make([]byte, len(m.Bools))
		for i, b := range m.Bools {
			if b {
				list[i] = 1
			}
		}
		err = fill(t.Bytes(), list)
	}
	return t, err
}

func fill[T any](dst, list []T) error {
	if len(list) > len(dst) {
		return invalid("a tensor of %d elements lists %d", len(dst), len(list))
	}
	for i := copy(dst, list); i > 0 && i < len(dst); i++ {
		dst[i] = dst[i-1]
	}
	return nil
}

func byteSize(dtype tensor.DType, shape tensor.Shape) (int64, error) {
	if len(shape) > maxRank {
		return 0, invalid("a tensor has %d dimensions, and the limit is %d", len(shape), maxRank)
	}
	count, ok := shape.Count()
	if !ok || count > 1<<59 {
		return 0, invalid("%v is not the shape of a tensor", shape)
	}
	return count * int64(dtype.Size()), nil
}

func allocate(dtype tensor.DType, shape tensor.Shape, account *quota.Account) (*tensor.Tensor, error) {
	size, err := byteSize(dtype, shape)
	if err == nil {
		err = account.Charge(size)
	}
	if err != nil {
		return nil, err
	}
	return tensor.New(dtype, shape)
}

// elements views a tensor whose type the caller has checked.
func elements[T tensor.Element](t *tensor.Tensor) []T {
	view, err := tensor.View[T](t)
	if err != nil {
		panic(fmt.Sprint("ops: ", err))
	}
	return view
}

// integers returns the elements of an int32 or int64 tensor of at most maxRank.
func integers(t *tensor.Tensor) ([]int64, error) {
	list := []int64{}
	switch {
	case t == nil || t.Len() > maxRank || t.DType() != tensor.Int32 && t.DType() != tensor.Int64:
		return nil, invalid("an input is not a short list of integers")
	case t.DType() == tensor.Int64:
		return append(list, elements[int64](t)...), nil
	}
	for _, n := range elements[int32](t) {
		list = append(list, int64(n))
	}
	return list, nil
}
