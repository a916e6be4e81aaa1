package kernel

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/lockstep-sched/lockstep/tensor"
)

// awkward returns random elements, half of them zeros, infinities, NaNs,
// subnormals and extreme integers.
func awkward(rng *rand.Rand, t tensor.DType, count int) []byte {
	size := t.Size()
	p := Alloc(count * size)
	top := uint64(1) << (8*size - 1)
	for i := range count {
		bits := rng.Uint64()
		if rng.IntN(2) == 0 {
			bits = []uint64{0, 1, top, top - 1, top + 1, math.MaxUint64}[rng.IntN(6)]
		}
		copy(p[i*size:(i+1)*size], binary.LittleEndian.AppendUint64(nil, bits))
		if t[0] != 'i' && t[0] != 'u' && rng.IntN(8) == 0 {
			Set(t, p, i, math.Inf(rng.IntN(2)-1))
		}
	}
	return p
}

func TestVectorAgreesWithPortable(t *testing.T) {
	if f32.vector[sum] == nil {
		t.Skip("no vector kernels on this processor")
	}
	rng := rand.New(rand.NewPCG(1, 2))
	for _, dtype := range Types {
		for _, r := range Reductions {
			for _, count := range []int{0, 1, 7, 8, 15, 33, 64, 65, 127, 20011} {
				k, size := For(dtype, r), dtype.Size()
				a, b := awkward(rng, dtype, count+1)[size:], awkward(rng, dtype, count)
				want := Alloc(len(a))
				k.t.combine(k.op, want, a, b)
				k.Combine(a, b, a, b)
				if !bytes.Equal(a, want) || !bytes.Equal(b, want) {
					t.Errorf("%v %v of %d elements: the vector and portable results differ", dtype, r, count)
				}
			}
		}
	}
}

func TestKnownResults(t *testing.T) {
	nan := math.NaN()
	for _, c := range []struct {
		t    tensor.DType
		r    tensor.Reduction
		in   []float64
		want float64
	}{
		{tensor.Int8, tensor.Sum, []float64{100, 100}, -56},
		{tensor.Int8, tensor.Avg, []float64{-3, -4}, -3},
		{tensor.Uint8, tensor.Prod, []float64{16, 17}, 16},
		{tensor.Int64, tensor.Min, []float64{3, -5, 4}, -5},
		{tensor.Uint32, tensor.Max, []float64{1, 1 << 31}, 1 << 31},
		{tensor.Float16, tensor.Sum, []float64{2048, 1}, 2048}, // a tie goes to even
		{tensor.Float16, tensor.Sum, []float64{2048, 3}, 2052},
		{tensor.Float16, tensor.Sum, []float64{65504, 16}, math.Inf(1)},
		{tensor.Float16, tensor.Prod, []float64{0x1p-14, 0x1p-10}, 0x1p-24},
		{tensor.BFloat16, tensor.Sum, []float64{256, 3}, 260},
		{tensor.Float32, tensor.Max, []float64{nan, 2, nan}, 2},
		{tensor.Float64, tensor.Avg, []float64{1, 2, 6, 1}, 2.5},
		{tensor.Float64, tensor.Avg, []float64{7}, 7},
	} {
		const count = 67 // both a vector's worth and a tail
		var ins [][]byte
		for _, v := range c.in {
			p := Alloc(count * c.t.Size())
			for i := range count {
				Set(c.t, p, i, v)
			}
			ins = append(ins, p)
		}
		For(c.t, c.r).Reduce(ins, ins, Alloc(len(ins[0])))
		for _, out := range ins {
			if first, last := Get(c.t, out, 0), Get(c.t, out, count-1); first != c.want || last != c.want {
				t.Errorf("%v %v of %v = %v ... %v, want %v", c.t, c.r, c.in, first, last, c.want)
			}
		}
	}
}

func TestEveryHalfSurvivesWidening(t *testing.T) {
	for i := range 1 << 16 {
		h := uint16(i)
		if v := fromFloat16(h); !isNaN(v) && toFloat16(v) != h {
			t.Fatalf("float16 %#x came back as %#x", h, toFloat16(v))
		}
		if v := fromBFloat16(h); !isNaN(v) && toBFloat16(v) != h {
			t.Fatalf("bfloat16 %#x came back as %#x", h, toBFloat16(v))
		}
	}
}

func BenchmarkSum(b *testing.B) {
	for _, dtype := range Types {
		b.Run(string(dtype), func(b *testing.B) {
			x, y, k := Alloc(16<<10), Alloc(16<<10), For(dtype, tensor.Sum)
			b.SetBytes(int64(len(x)))
			for b.Loop() {
				k.Combine(x, y, x, y)
			}
		})
	}
}
