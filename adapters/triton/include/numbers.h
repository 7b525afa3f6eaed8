/* Arithmetic and conversions, with a GPU's answers where C has none. */
#ifndef FE_TRITON_NUMBERS_H
#define FE_TRITON_NUMBERS_H

#include "ops/math/arithmetic.h"

FE_INLINE uint64_t tt_bits_of_double(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

FE_INLINE double tt_double_of(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

FE_INLINE float tt_from_e5m2(uint32_t bits) { return fe_from_float16(bits << 8); }

FE_INLINE float tt_from_e4m3(uint32_t bits) {
  const float value = fe_from_float16((bits & 0x80) << 8 | (bits & 0x7F) << 7) * 256;
  return (bits & 0x7F) == 0x7F ? NAN : value;
}

FE_INLINE float tt_from_e2m1(uint32_t bits) {
  return fe_from_float16((bits & 8) << 12 | (bits & 7) << 9) * 0x1p14F;
}

/* The scale that a group of narrow floats shares. */
FE_INLINE float tt_from_e8m0(uint32_t bits) {
  return bits == 0xFF ? NAN : bits ? fe_float_of(bits << 23) : 0x1p-127F;
}

/* Rounds to nearest. What is too large, even an infinity, becomes the largest number. */
FE_INLINE uint8_t tt_to_float8(float value, uint32_t digits, uint32_t bias, uint32_t largest) {
  const uint32_t bits = fe_bits_of(value), size = bits & 0x7FFFFFFF, dropped = 23 - digits;
  const uint32_t below_half = (1U << (dropped - 1)) - 1;
  const uint32_t normal =
      (size - ((127 - bias) << 23) + below_half + (size >> dropped & 1)) >> dropped;
  /* The last place of this is worth the smallest number, so the addition does the rounding. */
  const uint32_t rounder = (128 - bias + dropped) << 23;
  const uint32_t subnormal = fe_bits_of(fe_float_of(size) + fe_float_of(rounder)) - rounder;
  const uint32_t finite = size < (128 - bias) << 23 ? subnormal : normal;
  const uint32_t saturated = (finite < largest ? finite : largest) | (bits >> 24 & 0x80);
  return (uint8_t)(size > 0x7F800000 ? 0x7F : saturated);
}

FE_INLINE uint8_t tt_to_e4m3(float value) { return tt_to_float8(value, 3, 7, 0x7E); }
FE_INLINE uint8_t tt_to_e5m2(float value) { return tt_to_float8(value, 2, 15, 0x7B); }

FE_INLINE uint8_t tt_to_e2m1(float value) {
  const uint8_t bits = tt_to_float8(value, 1, 1, 7);
  return (uint8_t)((bits & 7) | (bits >> 4 & 8));
}

#define TT_TOWARD_ZERO(narrow, widen, value) \
  (narrow(value) - (fabsf(widen(narrow(value))) > fabsf(value)))

FE_INLINE float tt_float_toward_zero(double value) {
  const float nearest = (float)value;
  return fe_float_of(fe_bits_of(nearest) - (fabsf(nearest) > fabs(value)));
}

/* A float that rounds to any narrower type as `value` itself would. */
FE_INLINE float tt_sticky_float(double value) {
  const float shortened = tt_float_toward_zero(value);
  return fe_float_of(fe_bits_of(shortened) | (shortened != value));
}

/* Tensor cores do not round a float: they ignore its last 13 bits. */
FE_INLINE float tt_to_tf32(float value) { return fe_float_of(fe_bits_of(value) & 0xFFFFE000); }

#define TT_SATURATE(type, lowest, highest, x) \
  ((x) != (x) ? 0 : (x) <= (lowest) ? (lowest) : (x) >= (highest) ? (highest) : (type)(x))

#define TT_DIVIDE_UNSIGNED(a, b) ((b) ? (a) / (b) : UINT64_MAX)
#define TT_REMAINDER_UNSIGNED(a, b) ((b) ? (a) % (b) : (a))
#define TT_DIVIDE(a, b) ((b) == -1 ? -(a) : (b) ? (a) / (b) : -1)
#define TT_REMAINDER(a, b) ((b) == -1 ? 0 : (b) ? (a) % (b) : (a))

/* These pass over a NaN, and the next two pass it on. */
#define TT_MIN_NUMBER(a, b) (((a) < (b)) | ((b) != (b)) ? (a) : (b))
#define TT_MAX_NUMBER(a, b) (((a) > (b)) | ((b) != (b)) ? (a) : (b))
#define TT_MINIMUM(a, b) (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#define TT_MAXIMUM(a, b) (((a) > (b)) | ((a) != (a)) ? (a) : (b))

/* Exact for whole numbers. */
FE_INLINE float tt_exp2_float(float x) {
  const uint32_t kept = x < -150 ? 0 : UINT32_MAX;
  const float bounded = fe_float_of(fe_bits_of(x > 129 ? 129 : x) & kept);
  const float shifted = bounded + FLOAT_ROUNDER;
  const uint32_t n = fe_bits_of(shifted) - fe_bits_of(FLOAT_ROUNDER);
  const uint32_t part = (uint32_t)((int32_t)n >> 1);
  uint32_t none;
  const float tail = reduced_expm1((bounded - (shifted - FLOAT_ROUNDER)) * 0.69314718F, &none);
  const float mantissa = (1 + tail) * power_of_two(none);
  return fe_float_of(fe_bits_of(mantissa * power_of_two(part) * power_of_two(n - part)) & kept);
}

#endif
