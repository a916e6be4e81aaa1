package kernel

import (
	"math"

	"github.com/lockstep-sched/lockstep/tensor"
)

// An elementType is the code for one type. The portable functions define the
// results; vector, filled in at start-up, only gets them sooner.
type elementType struct {
	combine func(o op, dst, a, b []byte)
	divide  func(p []byte, n int)
	set     func(p []byte, i int, v float64)
	get     func(p []byte, i int) float64
	vector  [4]vectorFunc // by op
}

var (
	i8, u8   = integer[int8, int64](), integer[uint8, uint64]()
	i32, u32 = integer[int32, int64](), integer[uint32, uint64]()
	i64, u64 = integer[int64, int64](), integer[uint64, uint64]()
	f16      = half(fromFloat16, toFloat16)
	bf16     = half(fromBFloat16, toBFloat16)
	f32, f64 = float(nan32), float(nan64)
)

func typeOf(t tensor.DType) *elementType {
	switch t {
	case tensor.Int8:
		return i8
	case tensor.Uint8:
		return u8
	case tensor.Int32:
		return i32
	case tensor.Uint32:
		return u32
	case tensor.Int64:
		return i64
	case tensor.Uint64:
		return u64
	case tensor.Float16:
		return f16
	case tensor.BFloat16:
		return bf16
	case tensor.Float32:
		return f32
	case tensor.Float64:
		return f64
	}
	return nil
}

type whole interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64
}

// integer divides in Wide, since the number of ranks may not fit in T.
func integer[T whole, Wide int64 | uint64]() *elementType {
	return &elementType{
		combine: func(o op, dst, a, b []byte) {
			x, y, z := view[T](a), view[T](b), view[T](dst)
			for i := range z {
				switch o {
				case sum:
					z[i] = x[i] + y[i]
				case prod:
					z[i] = x[i] * y[i]
				case maximum:
					z[i] = max(x[i], y[i])
				case minimum:
					z[i] = min(x[i], y[i])
				}
			}
		},
		divide: func(p []byte, n int) {
			z := view[T](p)
			for i, v := range z {
				z[i] = T(Wide(v) / Wide(n))
			}
		},
		set: func(p []byte, i int, v float64) { view[T](p)[i] = T(int64(v)) },
		get: func(p []byte, i int) float64 { return float64(view[T](p)[i]) },
	}
}

func apply[T float32 | float64](o op, x, y T) T {
	switch {
	case o == sum:
		return x + y
	case o == prod:
		return x * y
	case isNaN(x), o == maximum && y > x, o == minimum && y < x:
		return y
	}
	return x
}

func isNaN[T float32 | float64](v T) bool { return math.IsNaN(float64(v)) }

// canonical hides which operand's NaN the processor and the compiler chose.
func canonical[T float32 | float64](v, nan T) T {
	if isNaN(v) {
		return nan
	}
	return v
}

func float[T float32 | float64](nan T) *elementType {
	return &elementType{
		combine: func(o op, dst, a, b []byte) {
			x, y, z := view[T](a), view[T](b), view[T](dst)
			for i := range z {
				z[i] = canonical(apply(o, x[i], y[i]), nan)
			}
		},
		divide: func(p []byte, n int) {
			z := view[T](p)
			for i, v := range z {
				z[i] = canonical(v/T(n), nan)
			}
		},
		set: func(p []byte, i int, v float64) { view[T](p)[i] = T(v) },
		get: func(p []byte, i int) float64 { return float64(view[T](p)[i]) },
	}
}

func half(from func(uint16) float32, to func(float32) uint16) *elementType {
	return &elementType{
		combine: func(o op, dst, a, b []byte) {
			x, y, z := view[uint16](a), view[uint16](b), view[uint16](dst)
			for i := range z {
				z[i] = to(apply(o, from(x[i]), from(y[i])))
			}
		},
		divide: func(p []byte, n int) {
			z := view[uint16](p)
			for i, v := range z {
				z[i] = to(from(v) / float32(n))
			}
		},
		set: func(p []byte, i int, v float64) { view[uint16](p)[i] = to(float32(v)) },
		get: func(p []byte, i int) float64 { return float64(from(view[uint16](p)[i])) },
	}
}

func fromBFloat16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

func toBFloat16(v float32) uint16 {
	if isNaN(v) {
		return math.MaxUint16
	}
	return uint16(shiftToEven(math.Float32bits(v), 16))
}

func fromFloat16(h uint16) float32 {
	sign, rest := uint32(h&0x8000)<<16, uint32(h&0x7fff)
	switch {
	case rest >= 0x7c00: // infinity or NaN
		return math.Float32frombits(sign | 0x7f800000 | rest<<13)
	case rest >= 0x0400:
		return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
	}
	return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
}

func toFloat16(v float32) uint16 {
	bits := math.Float32bits(v)
	sign, rest := uint16(bits>>16)&0x8000, bits&0x7fffffff
	switch exponent := int(rest>>23) - 127; {
	case isNaN(v):
		return math.MaxUint16
	case exponent > 15:
		return sign | 0x7c00
	case exponent >= -14: // a carry out of the fraction raises the exponent, as it should
		return sign | uint16(shiftToEven(rest-(127-15)<<23, 13))
	case exponent >= -25:
		return sign | uint16(shiftToEven(rest&0x7fffff|0x800000, -1-exponent))
	}
	return sign
}

// shiftToEven returns v / 2^n, rounded to the nearest, ties to even.
func shiftToEven(v uint32, n int) uint32 { return (v + 1<<(n-1) - 1 + v>>n&1) >> n }
