// Package tensor names element types, shapes and reductions, and holds dense
// tensors in host memory.
package tensor

// A DType is an element type, spelled as NumPy spells it. The set is open,
// since frameworks keep adding types; the empty DType is one that is not known.
type DType string

// The types that every backend can move and reduce.
const (
	Int8     DType = "int8"
	Uint8    DType = "uint8"
	Int32    DType = "int32"
	Uint32   DType = "uint32"
	Int64    DType = "int64"
	Uint64   DType = "uint64"
	Float16  DType = "float16"
	BFloat16 DType = "bfloat16"
	Float32  DType = "float32"
	Float64  DType = "float64"
)

// Size returns the bytes in one element, or 0 if the type has no known size.
func (t DType) Size() int {
	switch t {
	case Int8, Uint8, "bool", "float8_e4m3fn", "float8_e5m2":
		return 1
	case Float16, BFloat16, "int16", "uint16":
		return 2
	case Float32, Int32, Uint32:
		return 4
	case Float64, Int64, Uint64, "complex64":
		return 8
	case "complex128":
		return 16
	}
	return 0
}

// String returns the type's name, or "?" if it is not known.
func (t DType) String() string {
	if t == "" {
		return "?"
	}
	return string(t)
}

// A Reduction combines the ranks' elements. Like DType, it is an open set, and
// empty when not known.
type Reduction string

// The reductions that every backend can compute.
const (
	Sum  Reduction = "sum"
	Prod Reduction = "prod"
	Max  Reduction = "max"
	Min  Reduction = "min"
	Avg  Reduction = "avg"
)
