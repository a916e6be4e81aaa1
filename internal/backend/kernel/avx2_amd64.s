//go:build !purego

#include "textflag.h"

// Each kernel is one loop around an operation on 32 bytes. An operation takes a
// in Y0 and b in Y1, and leaves its result in Y0. Y2 to Y7 are scratch; Y12 holds
// 1 in each 32 bits, Y13 0x7fff in each 32, Y14 0x00ff in each 16, and Y15 the top
// bit of each 64.

#define STEP(offset, OPERATION) \
	VMOVDQU offset(R8)(AX*1), Y0; \
	VMOVDQU offset(R9)(AX*1), Y1; \
	OPERATION;                    \
	VMOVDQU Y0, offset(DI)(AX*1); \
	VMOVDQU Y0, offset(SI)(AX*1)

#define KERNEL(name, OPERATION) \
TEXT name(SB), NOSPLIT, $0-40; \
	MOVQ     dst+0(FP), DI; \
	MOVQ     dup+8(FP), SI; \
	MOVQ     a+16(FP), R8;  \
	MOVQ     b+24(FP), R9;  \
	MOVQ     n+32(FP), CX;  \
	VPCMPEQD Y15, Y15, Y15; \
	VPSRLD   $31, Y15, Y12; \
	VPSRLD   $17, Y15, Y13; \
	VPSRLW   $8, Y15, Y14;  \
	VPSLLQ   $63, Y15, Y15; \
	XORQ     AX, AX;        \
	PCALIGN  $32;           \
loop:                       \
	STEP(0, OPERATION);     \
	STEP(32, OPERATION);    \
	ADDQ     $64, AX;       \
	CMPQ     AX, CX;        \
	JB       loop;          \
	VZEROUPPER;             \
	RET

#define PLAIN(INSTRUCTION) INSTRUCTION Y1, Y0, Y0

// AVX2 multiplies neither bytes nor 64-bit words. Bytes go as the even and the odd
// ones of 16-bit words, and 64-bit words by their halves.
#define MUL8 \
	VPSRLW  $8, Y0, Y2;  \
	VPSRLW  $8, Y1, Y3;  \
	VPMULLW Y1, Y0, Y0;  \
	VPMULLW Y3, Y2, Y2;  \
	VPAND   Y14, Y0, Y0; \
	VPSLLW  $8, Y2, Y2;  \
	VPOR    Y2, Y0, Y0

#define MUL64 \
	VPSRLQ   $32, Y0, Y2; \
	VPSRLQ   $32, Y1, Y3; \
	VPMULUDQ Y1, Y2, Y2;  \
	VPMULUDQ Y0, Y3, Y3;  \
	VPMULUDQ Y1, Y0, Y0;  \
	VPADDQ   Y3, Y2, Y2;  \
	VPSLLQ   $32, Y2, Y2; \
	VPADDQ   Y2, Y0, Y0

// PICK64 takes b where x > y. Flipping the top bits makes the comparison unsigned.
#define PICK64(x, y) VPCMPGTQ y, x, Y2; VPBLENDVB Y2, Y1, Y0, Y0
#define PICKU64(x, y) VPXOR Y15, Y0, Y3; VPXOR Y15, Y1, Y4; PICK64(x, y)

// A comparison with itself gives all ones for a NaN, which is the NaN we want.
#define CANONICAL(CMP) CMP $3, Y0, Y0, Y2; VPOR Y2, Y0, Y0
#define ARITH32(INSTRUCTION) INSTRUCTION Y1, Y0, Y0; CANONICAL(VCMPPS)
#define ARITH64(INSTRUCTION) INSTRUCTION Y1, Y0, Y0; CANONICAL(VCMPPD)

// VMAX and VMIN, with the operands this way round, give a on a tie or any NaN. That
// leaves a NaN in a to be replaced by b.
#define EXTREME(INSTRUCTION, CMP) \
	CMP         $3, Y0, Y0, Y2; \
	INSTRUCTION Y0, Y1, Y0;     \
	VPBLENDVB   Y2, Y1, Y0, Y0; \
	CANONICAL(CMP)
#define EXTREME32(INSTRUCTION) EXTREME(INSTRUCTION, VCMPPS)
#define EXTREME64(INSTRUCTION) EXTREME(INSTRUCTION, VCMPPD)

// 16-bit floats are widened, eight at a time, and rounded back to nearest even.
#define HALF(OPERATION) \
	VEXTRACTI128 $1, Y0, X5; \
	VEXTRACTI128 $1, Y1, X6; \
	VCVTPH2PS    X0, Y0;     \
	VCVTPH2PS    X1, Y1;     \
	OPERATION;               \
	VCVTPS2PH    $0, Y0, X7; \
	VCVTPH2PS    X5, Y0;     \
	VCVTPH2PS    X6, Y1;     \
	OPERATION;               \
	VCVTPS2PH    $0, Y0, X0; \
	VINSERTI128  $1, X0, Y7, Y0

// ROUND leaves a bfloat16 in the low half of each 32 bits. The unsigned maximum
// keeps a NaN, whose bits are all set, from wrapping round.
#define ROUND \
	VPSRLD  $16, Y0, Y2; \
	VPAND   Y12, Y2, Y2; \
	VPADDD  Y13, Y2, Y2; \
	VPADDD  Y0, Y2, Y2;  \
	VPMAXUD Y2, Y0, Y0;  \
	VPSRLD  $16, Y0, Y0

#define BRAIN(OPERATION) \
	VPSRLD $16, Y0, Y5; \
	VPSRLD $16, Y1, Y6; \
	VPSLLD $16, Y0, Y0; \
	VPSLLD $16, Y1, Y1; \
	OPERATION;          \
	ROUND;              \
	VMOVDQA Y0, Y7;     \
	VPSLLD $16, Y5, Y0; \
	VPSLLD $16, Y6, Y1; \
	OPERATION;          \
	ROUND;              \
	VPSLLD $16, Y0, Y0; \
	VPOR   Y7, Y0, Y0

KERNEL(·sum8, PLAIN(VPADDB))
KERNEL(·prod8, MUL8)
KERNEL(·maxI8, PLAIN(VPMAXSB))
KERNEL(·minI8, PLAIN(VPMINSB))
KERNEL(·maxU8, PLAIN(VPMAXUB))
KERNEL(·minU8, PLAIN(VPMINUB))

KERNEL(·sum32, PLAIN(VPADDD))
KERNEL(·prod32, PLAIN(VPMULLD))
KERNEL(·maxI32, PLAIN(VPMAXSD))
KERNEL(·minI32, PLAIN(VPMINSD))
KERNEL(·maxU32, PLAIN(VPMAXUD))
KERNEL(·minU32, PLAIN(VPMINUD))

KERNEL(·sum64, PLAIN(VPADDQ))
KERNEL(·prod64, MUL64)
KERNEL(·maxI64, PICK64(Y1, Y0))
KERNEL(·minI64, PICK64(Y0, Y1))
KERNEL(·maxU64, PICKU64(Y4, Y3))
KERNEL(·minU64, PICKU64(Y3, Y4))

KERNEL(·sumF16, HALF(ARITH32(VADDPS)))
KERNEL(·prodF16, HALF(ARITH32(VMULPS)))
KERNEL(·maxF16, HALF(EXTREME32(VMAXPS)))
KERNEL(·minF16, HALF(EXTREME32(VMINPS)))

KERNEL(·sumBF16, BRAIN(ARITH32(VADDPS)))
KERNEL(·prodBF16, BRAIN(ARITH32(VMULPS)))
KERNEL(·maxBF16, BRAIN(EXTREME32(VMAXPS)))
KERNEL(·minBF16, BRAIN(EXTREME32(VMINPS)))

KERNEL(·sumF32, ARITH32(VADDPS))
KERNEL(·prodF32, ARITH32(VMULPS))
KERNEL(·maxF32, EXTREME32(VMAXPS))
KERNEL(·minF32, EXTREME32(VMINPS))

KERNEL(·sumF64, ARITH64(VADDPD))
KERNEL(·prodF64, ARITH64(VMULPD))
KERNEL(·maxF64, EXTREME64(VMAXPD))
KERNEL(·minF64, EXTREME64(VMINPD))
