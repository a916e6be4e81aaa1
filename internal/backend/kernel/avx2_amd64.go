//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

func init() {
	// Every processor with AVX2 also has F16C, which the float16 kernels use.
	if !cpu.X86.HasAVX2 {
		return
	}
	i8.vector = [...]vectorFunc{sum8, prod8, maxI8, minI8}
	u8.vector = [...]vectorFunc{sum8, prod8, maxU8, minU8}
	i32.vector = [...]vectorFunc{sum32, prod32, maxI32, minI32}
	u32.vector = [...]vectorFunc{sum32, prod32, maxU32, minU32}
	i64.vector = [...]vectorFunc{sum64, prod64, maxI64, minI64}
	u64.vector = [...]vectorFunc{sum64, prod64, maxU64, minU64}
	f16.vector = [...]vectorFunc{sumF16, prodF16, maxF16, minF16}
	bf16.vector = [...]vectorFunc{sumBF16, prodBF16, maxBF16, minBF16}
	f32.vector = [...]vectorFunc{sumF32, prodF32, maxF32, minF32}
	f64.vector = [...]vectorFunc{sumF64, prodF64, maxF64, minF64}
}

func sum8(dst, dup, a, b *byte, n int)
func prod8(dst, dup, a, b *byte, n int)
func maxI8(dst, dup, a, b *byte, n int)
func minI8(dst, dup, a, b *byte, n int)
func maxU8(dst, dup, a, b *byte, n int)
func minU8(dst, dup, a, b *byte, n int)
func sum32(dst, dup, a, b *byte, n int)
func prod32(dst, dup, a, b *byte, n int)
func maxI32(dst, dup, a, b *byte, n int)
func minI32(dst, dup, a, b *byte, n int)
func maxU32(dst, dup, a, b *byte, n int)
func minU32(dst, dup, a, b *byte, n int)
func sum64(dst, dup, a, b *byte, n int)
func prod64(dst, dup, a, b *byte, n int)
func maxI64(dst, dup, a, b *byte, n int)
func minI64(dst, dup, a, b *byte, n int)
func maxU64(dst, dup, a, b *byte, n int)
func minU64(dst, dup, a, b *byte, n int)
func sumF16(dst, dup, a, b *byte, n int)
func prodF16(dst, dup, a, b *byte, n int)
func maxF16(dst, dup, a, b *byte, n int)
func minF16(dst, dup, a, b *byte, n int)
func sumBF16(dst, dup, a, b *byte, n int)
func prodBF16(dst, dup, a, b *byte, n int)
func maxBF16(dst, dup, a, b *byte, n int)
func minBF16(dst, dup, a, b *byte, n int)
func sumF32(dst, dup, a, b *byte, n int)
func prodF32(dst, dup, a, b *byte, n int)
func maxF32(dst, dup, a, b *byte, n int)
func minF32(dst, dup, a, b *byte, n int)
func sumF64(dst, dup, a, b *byte, n int)
func prodF64(dst, dup, a, b *byte, n int)
func maxF64(dst, dup, a, b *byte, n int)
func minF64(dst, dup, a, b *byte, n int)
