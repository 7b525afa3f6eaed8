/* The conversions that `fe_convert` builds the others from. */
#ifndef FE_OPS_HOST_SIMD_CONVERSIONS_H
#define FE_OPS_HOST_SIMD_CONVERSIONS_H

#include "ops/host/simd/functions.h"
#include "ops/host/simd/routines.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

#define FETCH_BYTES 2048

/* X(from, its type, to, its type, the value of x) */
/* clang-format off */
#define FROM_SMALL_INTEGERS(X, to, type) \
  X(INT8, int8_t, to, type, x) \
  X(UINT8, uint8_t, to, type, x) \
  X(INT16, int16_t, to, type, x) \
  X(UINT16, uint16_t, to, type, x)
#define FROM_INTEGERS(X, to, type) \
  FROM_SMALL_INTEGERS(X, to, type) \
  X(INT32, int32_t, to, type, x) \
  X(UINT32, uint32_t, to, type, x)
#define TO_FLOATS(X, to, type) \
  FROM_INTEGERS(X, to, type) \
  X(INT64, int64_t, to, type, x) \
  X(UINT64, uint64_t, to, type, x)
#define TO_SMALL_INTEGERS(X, from, type) \
  X(from, type, BOOL, uint8_t, x != 0) \
  X(from, type, INT8, uint8_t, x) \
  X(from, type, INT16, uint16_t, x)
#define TO_INTEGERS(X, from, type) \
  X(from, type, INT32, int32_t, FE_INT32_OF(x, sizeof x == 8)) \
  X(from, type, UINT32, uint32_t, FE_UINT32_OF(x, sizeof x == 8)) \
  X(from, type, INT64, int64_t, FE_INT64_OF(x)) \
  X(from, type, UINT64, uint64_t, FE_UINT64_OF(x))
#define CONVERSIONS(X) \
  FROM_SMALL_INTEGERS(X, INT32, int32_t) \
  FROM_INTEGERS(X, INT64, int64_t) \
  TO_FLOATS(X, FLOAT32, float) \
  TO_FLOATS(X, FLOAT64, double) \
  TO_SMALL_INTEGERS(X, INT32, int32_t) \
  TO_SMALL_INTEGERS(X, INT64, int64_t) \
  X(INT64, int64_t, INT32, uint32_t, x) \
  X(INT8, int8_t, BOOL, uint8_t, x != 0) \
  X(FLOAT32, float, BOOL, uint8_t, x != 0) \
  X(FLOAT64, double, BOOL, uint8_t, x != 0) \
  TO_INTEGERS(X, FLOAT32, float) \
  TO_INTEGERS(X, FLOAT64, double) \
  /* Without int64, which few CPUs have vectors for. A float past 2^31 is a multiple of 256. */ \
  X(FLOAT32, float, UINT8, uint8_t, x >= 0x1p63F ? 255 : (int32_t)(fabs(x) < 0x1p31F ? x : 0)) \
  X(FLOAT32, float, FLOAT64, double, x) \
  X(FLOAT64, double, FLOAT32, float, x)
/* clang-format on */

#define DEFINE_CONVERSION(from, from_type, to, to_type, value)                 \
  static void from##_to_##to(const void *source, void *target, size_t count) { \
    for (size_t i = 0; i < count; i++) {                                       \
      const from_type x = ((const from_type *)source)[i];                      \
      ((__typeof__(to_type) *)target)[i] = (to_type)(value);                   \
    }                                                                          \
  }
CONVERSIONS(DEFINE_CONVERSION)

/* Halves are converted for every op on them, so these keep memory busy while that op computes. */
#define DEFINE_HALF_CONVERSION(name, from_type, to_type, convert_one, convert_grain) \
  static void name(const void *source, void *target, size_t count) {                 \
    const from_type *restrict xs = source;                                           \
    __typeof__(to_type) *restrict ys = target;                                       \
    for (; count >= FE_GRAIN; count -= FE_GRAIN, xs += FE_GRAIN, ys += FE_GRAIN) {   \
      fetch_ahead(sizeof *xs == 2 ? (const void *)xs : ys, FETCH_BYTES, 1);          \
      convert_grain;                                                                 \
    }                                                                                \
    for (size_t i = 0; i < count; i++) ys[i] = convert_one(xs[i]);                   \
  }
#define ONE_BY_ONE(convert_one) \
  INDEPENDENT for (int i = 0; i < FE_GRAIN; i++) ys[i] = convert_one(xs[i])

#ifdef __F16C__
#define EACH_EIGHT _Pragma("GCC unroll 4") for (int i = 0; i < FE_GRAIN; i += 8)
#define WIDEN_GRAIN \
  EACH_EIGHT _mm256_storeu_ps(ys + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(xs + i))))
#define NARROW_GRAIN                            \
  EACH_EIGHT _mm_storeu_si128((void *)(ys + i), \
                              _mm256_cvtps_ph(_mm256_loadu_ps(xs + i), _MM_FROUND_TO_NEAREST_INT))
#else
#define WIDEN_GRAIN ONE_BY_ONE(fe_from_float16)
#define NARROW_GRAIN ONE_BY_ONE(fe_to_float16)
#endif

DEFINE_HALF_CONVERSION(widen_float16, uint16_t, float, fe_from_float16, WIDEN_GRAIN)
DEFINE_HALF_CONVERSION(narrow_float16, float, uint16_t, fe_to_float16, NARROW_GRAIN)
DEFINE_HALF_CONVERSION(widen_bfloat16, uint16_t, float, fe_from_bfloat16,
                       ONE_BY_ONE(fe_from_bfloat16))
DEFINE_HALF_CONVERSION(narrow_bfloat16, float, uint16_t, fe_to_bfloat16, ONE_BY_ONE(fe_to_bfloat16))

#define CONVERSION_ENTRY(from, from_type, to, to_type, value) [FE_##from][FE_##to] = from##_to_##to,
/* clang-format off */
#define CONVERSION_ENTRIES \
  CONVERSIONS(CONVERSION_ENTRY) \
  [FE_FLOAT16][FE_FLOAT32] = widen_float16, \
  [FE_FLOAT32][FE_FLOAT16] = narrow_float16, \
  [FE_BFLOAT16][FE_FLOAT32] = widen_bfloat16, \
  [FE_FLOAT32][FE_BFLOAT16] = narrow_bfloat16
/* clang-format on */

#endif
