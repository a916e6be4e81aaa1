package pb

import (
	"strconv"
	"strings"

	"github.com/lockstep-sched/lockstep/tensor"
)

// A DataType is TensorFlow's number for an element type.
type DataType int32

// The types that graphs treat specially.
const (
	Int32    DataType = 3
	Int64    DataType = 9
	Resource DataType = 20
)

// refOffset is what a reference variable's type adds to that of its elements.
const refOffset = 100

var dataTypes = [...]struct {
	enum  string
	dtype tensor.DType
}{
	{"INVALID", ""}, {"FLOAT", tensor.Float32}, {"DOUBLE", tensor.Float64}, {"INT32", tensor.Int32},
	{"UINT8", tensor.Uint8}, {"INT16", "int16"}, {"INT8", tensor.Int8}, {"STRING", "string"},
	{"COMPLEX64", "complex64"}, {"INT64", tensor.Int64}, {"BOOL", "bool"}, {"QINT8", "qint8"},
	{"QUINT8", "quint8"}, {"QINT32", "qint32"}, {"BFLOAT16", tensor.BFloat16}, {"QINT16", "qint16"},
	{"QUINT16", "quint16"}, {"UINT16", "uint16"}, {"COMPLEX128", "complex128"}, {"HALF", tensor.Float16},
	{"RESOURCE", "resource"}, {"VARIANT", "variant"}, {"UINT32", tensor.Uint32}, {"UINT64", tensor.Uint64},
	{"FLOAT8_E5M2", "float8_e5m2"}, {"FLOAT8_E4M3FN", "float8_e4m3fn"},
}

// DType returns the type's usual name, or "" if it is not known.
func (t DataType) DType() tensor.DType {
	if t > refOffset {
		t -= refOffset
	}
	if t < 0 || int(t) >= len(dataTypes) {
		return ""
	}
	return dataTypes[t].dtype
}

// String returns the spelling of the type's elements in text files, or the number.
func (t DataType) String() string {
	if t.DType() == "" {
		return strconv.Itoa(int(t))
	}
	return "DT_" + dataTypes[t%refOffset].enum
}

// ParseDataType returns the type that text files spell as in "DT_FLOAT", or 0.
func ParseDataType(enum string) DataType {
	name, ref := strings.CutSuffix(strings.TrimPrefix(enum, "DT_"), "_REF")
	for i := range dataTypes {
		if dataTypes[i].enum == name {
			if ref {
				i += refOffset
			}
			return DataType(i)
		}
	}
	return 0
}
