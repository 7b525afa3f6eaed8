/* Arithmetic without calls or branches, so that loops over it are vectorised. */
#ifndef FE_OPS_MATH_ARITHMETIC_H
#define FE_OPS_MATH_ARITHMETIC_H

#include <stdint.h>
#include <string.h>

#include "ops/math/float_functions.h"

/* Three of float_functions.h, for doubles. The series are longer. */

FE_INLINE double fe_unit_double(uint32_t first, uint32_t second) {
  /* first ^ second << 21, in halves that every instruction set can convert. */
  const double whole = (double)(second ^ first >> 21) * 0x1p21 + (int32_t)(first & 0x1FFFFF);
  return whole * 0x1p-53 + 0x1p-54;
}

FE_INLINE double fe_log_double(double value) {
  const uint64_t root_of_half = 0x3FE6A09E667F3BCD, one = 0x3FF0000000000000;
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  const uint64_t shifted = bits + one - root_of_half;
  bits = (shifted & 0xFFFFFFFFFFFFF) + root_of_half;
  double mantissa, tail = 0;
  memcpy(&mantissa, &bits, sizeof mantissa);
  const double s = (mantissa - 1) / (mantissa + 1);
#pragma GCC unroll 10
  for (int power = 21; power > 1; power -= 2) tail = s * s * (2.0 / power + tail);
  return ((int32_t)(shifted >> 52) - 1023) * 0.6931471805599453 + (2 * s + s * tail);
}

FE_INLINE void fe_sincos_double(double turns, double *out_sine, double *out_cosine) {
  const double axis = (int32_t)(turns * 4 + 0.5), x = (turns - axis * 0.25) * 6.283185307179586;
  double sine = 1, cosine = 1;
#pragma GCC unroll 8
  for (int power = 16; power > 0; power -= 2) {
    sine = 1 - x * x * (1.0 / (power * (power + 1))) * sine;
    cosine = 1 - x * x * (1.0 / (power * (power - 1))) * cosine;
  }
  sine *= x;
  const int is_upright = (axis == 1) | (axis == 3), is_opposite = (axis == 2) | (axis == 3);
  *out_sine = (is_upright ? cosine : sine) * (is_opposite ? -1 : 1);
  *out_cosine = (is_upright ? -sine : cosine) * (is_opposite ? -1 : 1);
}

/* From floats or doubles, as PTX's `cvt.rzi` where C defines nothing: they saturate, and NaN gives
 * the highest bit alone, or 0 if neither type has 64 bits. templates/dtypes.cl has them too. */
#define FE_INT32_OF(x, is_double)                                    \
  ((x) >= 0x1p31F ? INT32_MAX                                        \
                  : (int32_t)((x) > -0x1p31F              ? (x)      \
                              : (x) == (x) || (is_double) ? -0x1p31F \
                                                          : 0))
#define FE_UINT32_OF(x, is_double) \
  ((x) >= 0x1p32F ? UINT32_MAX     \
   : (x) > 0      ? (uint32_t)(x)  \
                  : (uint32_t)((x) != (x) && (is_double)) << 31)
#define FE_INT64_OF(x) ((x) >= 0x1p63F ? INT64_MAX : (x) > -0x1p63F ? (int64_t)(x) : INT64_MIN)
#define FE_UINT64_OF(x) \
  ((x) >= 0x1p64F ? UINT64_MAX : (x) > 0 ? (uint64_t)(x) : (uint64_t)((x) != (x)) << 63)

/* Both narrowings round to nearest, and ties to even. */
FE_INLINE uint16_t fe_to_float16(float value) {
  const uint32_t bits = fe_bits_of(value), size = bits & 0x7FFFFFFF;
  const uint32_t normal = (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  /* The last place of 0.5 is worth the smallest float16, so the addition does the rounding. */
  const uint32_t subnormal = fe_bits_of(fe_float_of(size) + 0.5F) - fe_bits_of(0.5F);
  const uint32_t finite = size < 113U << 23 ? subnormal : normal;
  const uint32_t special = size > 0x7F800000 ? 0x7E00 : 0x7C00;
  return (uint16_t)((size < 143U << 23 ? finite : special) | (bits >> 16 & 0x8000));
}

FE_INLINE uint16_t fe_to_bfloat16(float value) {
  const uint32_t bits = fe_bits_of(value);
  const uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  return (uint16_t)((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC0 : rounded);
}

FE_INLINE float fe_from_float16(uint32_t half) {
  const uint32_t size = half & 0x7FFF;
  const uint32_t normal = (size << 13) + (size < 0x7C00 ? 112U << 23 : 224U << 23);
  const uint32_t subnormal = fe_bits_of((float)(int32_t)size * 0x1p-24F);
  return fe_float_of((size < 0x400 ? subnormal : normal) | (half & 0x8000) << 16);
}

FE_INLINE float fe_from_bfloat16(uint32_t half) { return fe_float_of(half << 16); }

#endif
