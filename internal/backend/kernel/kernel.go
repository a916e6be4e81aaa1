// Package kernel reduces arrays in host memory, with vector instructions where
// the processor has them.
//
// Results are the same, bit for bit, on every processor. Integers wrap. A 16-bit
// float is rounded after each operation. Max and min skip a NaN, as C's fmax
// does, and keep the first of two equal values. A NaN result has every bit set.
//
// Arrays are byte slices in native order, aligned for their element type.
package kernel

import (
	"math"
	"unsafe"

	"github.com/lockstep-sched/lockstep/tensor"
)

// Types lists the supported element types.
var Types = []tensor.DType{
	tensor.Int8, tensor.Uint8, tensor.Int32, tensor.Uint32, tensor.Int64, tensor.Uint64,
	tensor.Float16, tensor.BFloat16, tensor.Float32, tensor.Float64,
}

// Reductions lists the supported reductions.
var Reductions = []tensor.Reduction{tensor.Sum, tensor.Prod, tensor.Max, tensor.Min, tensor.Avg}

// HasType reports whether t is in Types.
func HasType(t tensor.DType) bool { return typeOf(t) != nil }

// HasReduction reports whether r is in Reductions.
func HasReduction(r tensor.Reduction) bool { return opOf(r) >= 0 }

// A vectorFunc is Combine for n bytes, a positive multiple of vectorBytes.
type vectorFunc func(dst, dup, a, b *byte, n int)

const vectorBytes = 64

type op int

const (
	sum op = iota
	prod
	maximum
	minimum
)

func opOf(r tensor.Reduction) op {
	switch r {
	case tensor.Sum, tensor.Avg:
		return sum
	case tensor.Prod:
		return prod
	case tensor.Max:
		return maximum
	case tensor.Min:
		return minimum
	}
	return -1
}

// A Kernel computes one reduction of one type.
type Kernel struct {
	t   *elementType
	op  op
	avg bool
}

// For returns the kernel for a supported type and reduction.
func For(t tensor.DType, r tensor.Reduction) Kernel {
	return Kernel{typeOf(t), opOf(r), r == tensor.Avg}
}

// Combine stores a∘b in both dst and dup; for an average, the sum. All four have
// one length, and any of them may be the same slice. Two destinations let an
// all-reduce of two ranks pass over memory once.
func (k Kernel) Combine(dst, dup, a, b []byte) {
	n := len(dst)
	dup, a, b = dup[:n], a[:n], b[:n]
	done := 0
	if vector := k.t.vector[k.op]; vector != nil && n >= vectorBytes {
		done = n &^ (vectorBytes - 1)
		vector(&dst[0], &dup[0], &a[0], &b[0], done)
	}
	if done < n {
		k.t.combine(k.op, dst[done:], a[done:], b[done:])
		copy(dup[done:], dst[done:])
	}
}

// Finish turns the combination of n arrays into the result: it divides an
// average, rounding integers toward zero, and leaves the rest alone.
func (k Kernel) Finish(p []byte, n int) {
	if k.avg && n > 1 {
		k.t.divide(p, n)
	}
}

// Reduce stores the reduction of ins, taken from left to right, in every one of
// outs. All have one length, and an output may be one of the inputs. The scratch
// space, also of that length, is used only for more than two inputs.
func (k Kernel) Reduce(outs, ins [][]byte, scratch []byte) {
	written := 1
	if last := len(ins) - 1; last == 0 {
		copy(outs[0], ins[0])
	} else {
		partial := ins[0]
		for _, in := range ins[1:last] {
			k.Combine(scratch, scratch, partial, in)
			partial = scratch
		}
		if len(outs) > 1 && !k.avg {
			written = 2
		}
		k.Combine(outs[0], outs[written-1], partial, ins[last])
		k.Finish(outs[0], len(ins))
	}
	for _, out := range outs[written:] {
		copy(out, outs[0])
	}
}

// Set stores v as element i of p. For an integer type, v must be a whole number
// within int64, and wraps.
func Set(t tensor.DType, p []byte, i int, v float64) { typeOf(t).set(p, i, v) }

// Get returns element i of p.
func Get(t tensor.DType, p []byte, i int) float64 { return typeOf(t).get(p, i) }

// Alloc returns n zero bytes that start on a cache line.
func Alloc(n int) []byte {
	p := make([]byte, n+vectorBytes)
	skip := int(-uintptr(unsafe.Pointer(&p[0])) % vectorBytes)
	return p[skip : skip+n : skip+n]
}

func view[T any](p []byte) []T {
	var zero T
	n := len(p) / int(unsafe.Sizeof(zero))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&p[0])), n)
}

var (
	nan32 = math.Float32frombits(math.MaxUint32)
	nan64 = math.Float64frombits(math.MaxUint64)
)
