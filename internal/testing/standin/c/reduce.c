// Arithmetic for the stand-in NCCL. It shares nothing with the host backend's.
#include <math.h>
#include <stdint.h>

#include "standin.h"

size_t typeSize(ncclDataType_t type) {
  static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return type >= 0 && type <= ncclBfloat16 ? sizes[type] : 0;
}

// A 16-bit float has a sign, an exponent and `bits` bits of fraction.
static double widen(uint16_t h, int bits) {
  int top = (1 << (15 - bits)) - 1, exponent = (h & 0x7fff) >> bits, fraction = h & ((1 << bits) - 1);
  double v = exponent == top ? (fraction ? NAN : INFINITY)
             : exponent      ? ldexp(fraction + (1 << bits), exponent - top / 2 - bits)
                             : ldexp(fraction, 1 - top / 2 - bits);
  return h >> 15 ? -v : v;
}

static uint16_t narrow(double v, int bits) {
  int top = (1 << (15 - bits)) - 1, sign = signbit(v) ? 0x8000 : 0;
  if (isnan(v)) return 0x7fff;
  if (v == 0) return sign;
  int exponent = isinf(v) ? top : ilogb(v) + top / 2;
  if (exponent >= top) return sign | top << bits;
  if (exponent < 1) exponent = 1;
  return sign | (((exponent - 1) << bits) + (int)rint(ldexp(fabs(v), bits + top / 2 - exponent)));
}

#define EACH(T, expression)                             \
  for (size_t i = 0; i < count; i++) {                  \
    T a = ((T *)into)[i], b = ((const T *)from)[i];     \
    ((T *)into)[i] = (expression);                      \
  }                                                     \
  break

static double real(double a, double b, ncclRedOp_t op) {
  return op == ncclProd ? a * b : op == ncclMax ? fmax(a, b) : op == ncclMin ? fmin(a, b) : a + b;
}

#define WHOLE \
  (op == ncclProd ? (uint64_t)a * b : op == ncclMax ? (a > b ? a : b) \
   : op == ncclMin ? (a < b ? a : b) : (uint64_t)a + b)

#define BY_TYPE(whole, floating)                                                 \
  switch (type) {                                                                \
    case ncclInt8: EACH(int8_t, whole(int64_t));                                 \
    case ncclUint8: EACH(uint8_t, whole(uint64_t));                              \
    case ncclInt32: EACH(int32_t, whole(int64_t));                               \
    case ncclUint32: EACH(uint32_t, whole(uint64_t));                            \
    case ncclInt64: EACH(int64_t, whole(int64_t));                               \
    case ncclUint64: EACH(uint64_t, whole(uint64_t));                            \
    case ncclFloat16: EACH(uint16_t, narrow(floating(widen(a, 10), widen(b, 10)), 10)); \
    case ncclBfloat16: EACH(uint16_t, narrow(floating(widen(a, 7), widen(b, 7)), 7));   \
    case ncclFloat32: EACH(float, floating(a, b));                               \
    case ncclFloat64: EACH(double, floating(a, b));                              \
  }

void combine(void *into, const void *from, size_t count, ncclDataType_t type, ncclRedOp_t op) {
#define COMBINE_WHOLE(Wide) WHOLE
#define COMBINE_REAL(a, b) real(a, b, op)
  BY_TYPE(COMBINE_WHOLE, COMBINE_REAL)
}

void divide(void *into, size_t count, ncclDataType_t type, int by) {
  const void *from = into;
#define DIVIDE_WHOLE(Wide) ((void)b, (Wide)a / (Wide)by)
#define DIVIDE_REAL(a, b) ((void)b, (double)a / by)
  BY_TYPE(DIVIDE_WHOLE, DIVIDE_REAL)
}
