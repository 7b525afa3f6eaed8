/* The functions that elementwise.h asks for, in forms that can be vectorised. Those that models use
 * most are written out, without branches; glibc has vector forms of the others. */
#ifndef FE_OPS_HOST_SIMD_FUNCTIONS_H
#define FE_OPS_HOST_SIMD_FUNCTIONS_H

#include <math.h>
#include <stdbool.h>

#include "ops/math/arithmetic.h"

/* glibc declares its vector forms only under -ffast-math. */
#if defined(FE_HAS_AVX) && !defined(__clang__) && defined(__GLIBC__)
#define VECTOR_FORMS(name, ...)                                           \
  __attribute__((simd("notinbranch"))) float name##f(__VA_ARGS__(float)); \
  __attribute__((simd("notinbranch"))) double name(__VA_ARGS__(double));
#define ONE(type) type
#define TWO(type) type, type
VECTOR_FORMS(sin, ONE)
VECTOR_FORMS(cos, ONE)
VECTOR_FORMS(log, ONE)
VECTOR_FORMS(pow, TWO)
#if __GLIBC_PREREQ(2, 35)
VECTOR_FORMS(tan, ONE)
VECTOR_FORMS(log2, ONE)
VECTOR_FORMS(log10, ONE)
VECTOR_FORMS(log1p, ONE)
VECTOR_FORMS(expm1, ONE)
VECTOR_FORMS(tanh, ONE)
VECTOR_FORMS(erf, ONE)
VECTOR_FORMS(atan2, TWO)
#endif
#endif

/* An output may be an input, but they overlap in no other way. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define IN_REGISTERS INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
/* For a loop of a fixed length, which is written out in full once it is vectorised. */
#define IN_REGISTERS INDEPENDENT _Pragma("GCC unroll 8")
#endif

/* As FLOAT_ROUNDER. */
#define DOUBLE_ROUNDER 0x1.8p52

/* Like the far half of `erf_float`, this is within an ulp or two of 1, which is all that a sum with
 * 1 keeps. */
FE_INLINE float coarse_erf(float x) {
  const float size = fabsf(x), a = size > 4 ? 4 : size, a2 = a * a;
  const float high =
      -0.00124540925F - a * 0.00116360513F + a2 * (0.000332945521F - a * 3.0155079e-05F);
  return copysignf(below_one(a * (-1.62791002F - a * 0.918391585F +
                                  a2 * (-0.148621872F + a * 0.0286127422F + a2 * high))),
                   x);
}

FE_INLINE uint64_t bits_of_double(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

FE_INLINE double double_of_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* As `exp_float`, with Taylor's series. */
FE_INLINE double exp_double(double x) {
  const uint64_t kept = x < -746 ? 0 : UINT64_MAX;
  const double bounded = double_of_bits(bits_of_double(x > 710 ? 710 : x) & kept);
  const double shifted = bounded * 1.4426950408889634 + DOUBLE_ROUNDER;
  const double n = shifted - DOUBLE_ROUNDER;
  const double r = bounded - n * 0x1.62e42feep-1 - n * 0x1.a39ef35793c76p-33, r2 = r * r;
  const double high =
      1. / 40320 + r * (1. / 362880) +
      r2 * (1. / 3628800 + r * (1. / 39916800) + r2 * (1. / 479001600 + r * (1. / 6227020800)));
  const double middle = 1. / 24 + r * (1. / 120) + r2 * (1. / 720 + r * (1. / 5040) + r2 * high);
  const double tail = r + r2 * (0.5 + r * (1. / 6) + r2 * middle);
  const uint64_t exponents = bits_of_double(shifted) + 2046, half = exponents >> 1;
  const double scale = double_of_bits(half << 52);
  const double result = (scale + scale * tail) * double_of_bits((exponents - half) << 52);
  return double_of_bits(bits_of_double(result) & kept);
}

/* In doubles a short quotient's product is exact. libm's way is a loop over bits. */
FE_INLINE float short_fmod(float a, float b) {
  return copysignf((float)(a - (double)(int32_t)((double)a / b) * b), a);
}

static inline bool are_quotients_short(const float *as, const float *bs, int count) {
  int are_short = 1;
  for (int i = 0; i < count; i++) {
    are_short &= (fabsf(as[i]) * 0x1p-28F < fabsf(bs[i])) & (fabsf(bs[i]) < INFINITY);
  }
  return are_short;
}

/* Only for work that goes in phases. A steady stream is faster left to the CPU's own prefetcher. */
FE_INLINE void fetch_ahead(const void *address, int64_t distance_bytes, int size_bytes) {
#pragma GCC unroll 4
  for (int i = 0; i < size_bytes; i += 64) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the place may be outside the array. */
    __builtin_prefetch((const void *)((uintptr_t)address + (uintptr_t)(distance_bytes + i)));
  }
}

#define EITHER(x, for_float, for_double) _Generic((x), float: for_float, default: for_double)
#define fabs(x) EITHER(x, fabsf, fabs)(x)
#define copysign(x, y) EITHER(x, copysignf, copysign)(x, y)
#define fma(x, y, z) EITHER(x, fmaf, fma)(x, y, z)
#define floor(x) EITHER(x, floorf, floor)(x)
#define ceil(x) EITHER(x, ceilf, ceil)(x)
#define rint(x) EITHER(x, rintf, rint)(x)
#define trunc(x) EITHER(x, truncf, trunc)(x)
#define fmod(x, y) (is_short ? short_fmod(x, y) : EITHER(x, fmodf, fmod)(x, y))
#define sqrt(x) EITHER(x, sqrtf, sqrt)(x)
#define rsqrt(x) (1 / sqrt(x))
#define pow(x, y) EITHER(x, powf, pow)(x, y)
#define exp(x) EITHER(x, exp_float, exp_double)(x)
#define expm1(x) EITHER(x, expm1_float, expm1)(x)
#define log(x) EITHER(x, logf, log)(x)
#define log2(x) EITHER(x, log2f, log2)(x)
#define log10(x) EITHER(x, log10f, log10)(x)
#define log1p(x) EITHER(x, log1pf, log1p)(x)
#define sin(x) EITHER(x, sinf, sin)(x)
#define cos(x) EITHER(x, cosf, cos)(x)
#define tan(x) EITHER(x, tanf, tan)(x)
#define atan2(y, x) EITHER(y, atan2f, atan2)(y, x)
#define tanh(x) EITHER(x, tanh_float, tanh)(x)
#define erf(x) (is_gelu && sizeof(x) == 4 ? coarse_erf(x) : EITHER(x, erf_float, erf)(x))

#endif
