/* Functions of floats without calls or branches, so that loops over them are vectorised.
 *
 * This file is also part of generated kernels, so it keeps to what C, OpenCL C and CUDA C share. */
#ifndef FE_OPS_MATH_FLOAT_FUNCTIONS_H
#define FE_OPS_MATH_FLOAT_FUNCTIONS_H

#ifndef FE_IS_GENERATED /* There, templates/dtypes.cl supplies these. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "ops/math/isa.h"

FE_INLINE uint32_t fe_bits_of(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

FE_INLINE float fe_float_of(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
#endif

/* Drops the last 13 bits, rounding to nearest and ties to even. A NaN's could be all that it has.
 */
FE_INLINE float fe_to_tf32(float value) {
  const uint32_t bits = fe_bits_of(value);
  return value != value ? value : fe_float_of((bits + 0xFFF + (bits >> 13 & 1)) >> 13 << 13);
}

/* cuRAND's uniform number, in (0, 1]. The product is exact, so a GPU's fused form agrees. */
FE_INLINE float fe_unit_float(uint32_t word) { return (float)word * 0x1p-32F + 0x1p-33F; }

/* For positive normal numbers. With the mantissa m within a factor of sqrt(2) of 1, the series of
 * 2 atanh((m - 1) / (m + 1)) is exact to float precision after five terms. */
FE_INLINE float fe_log(float value) {
  const uint32_t root_of_half = 0x3F3504F3, shifted = fe_bits_of(value) + 0x3F800000 - root_of_half;
  const float exponent = (float)((int32_t)(shifted >> 23) - 127);
  const float mantissa = fe_float_of((shifted & 0x7FFFFF) + root_of_half);
  const float s = (mantissa - 1) / (mantissa + 1), s2 = s * s;
  const float tail = s2 * (2.F / 3 + s2 * (2.F / 5 + s2 * (2.F / 7 + s2 * (2.F / 9))));
  return exponent * 0.69314718F + (2 * s + s * tail);
}

/* The angle is in turns, from 0 to 1. Taylor's series serve the eighth of a turn around an axis. */
FE_INLINE void fe_sincos(float turns, float *out_sine, float *out_cosine) {
  const int32_t axis = (int32_t)(turns * 4 + 0.5F);
  const float x = (turns - (float)axis * 0.25F) * 6.2831853F, x2 = x * x;
  const float sine =
      x + x * x2 * (-1.F / 6 + x2 * (1.F / 120 + x2 * (-1.F / 5040 + x2 * (1.F / 362880))));
  const float cosine = 1 + x2 * (-0.5F + x2 * (1.F / 24 + x2 * (-1.F / 720 + x2 * (1.F / 40320))));
  const uint32_t quarter = (uint32_t)axis;
  *out_sine = fe_float_of(fe_bits_of(quarter & 1 ? cosine : sine) ^ (quarter & 2) << 30);
  *out_cosine = fe_float_of(fe_bits_of(quarter & 1 ? sine : cosine) ^ ((quarter + 1) & 2) << 30);
}

/* Adding this rounds to an integer, and leaves it in the lowest bits. */
#define FLOAT_ROUNDER 0x1.8p23F

FE_INLINE float power_of_two(uint32_t exponent) { return fe_float_of((exponent + 127) << 23); }

/* Splits x into n ln 2 + r, and returns exp(r) - 1 by a minimax polynomial. */
FE_INLINE float reduced_expm1(float x, uint32_t *out_n) {
  const float shifted = x * 1.44269504F + FLOAT_ROUNDER, n = shifted - FLOAT_ROUNDER;
  const float r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F, r2 = r * r;
  *out_n = fe_bits_of(shifted) - fe_bits_of(FLOAT_ROUNDER);
  return r + r2 * (0.49999997F + r * 0.166665435F +
                   r2 * (0.0416672006F + r * 0.00836653821F + r2 * 0.00138825155F));
}

FE_INLINE float exp_float(float x) {
  /* Masked scores get their zero without an underflow, which many CPUs are slow at. */
  const uint32_t kept = x < -104 ? 0 : UINT32_MAX;
  uint32_t n;
  const float tail = reduced_expm1(fe_float_of(fe_bits_of(x > 89 ? 89 : x) & kept), &n);
  /* In two steps, since 2^n may not be a float. */
  const uint32_t part = (uint32_t)((int32_t)n >> 1);
  const float scale = power_of_two(part);
  return fe_float_of(fe_bits_of((scale + scale * tail) * power_of_two(n - part)) & kept);
}

FE_INLINE float expm1_float(float x) {
  const float raised = x < -20 ? -20 : x;
  uint32_t n;
  const float tail = reduced_expm1(raised > 89 ? 89 : raised, &n), part = power_of_two(n - 1);
  return fabsf(x) < 0x1p-25F ? x : 2 * (part * tail + (part - 0.5F));
}

FE_INLINE float tanh_float(float x) {
  const float size = fabsf(x);
  uint32_t n;
  const float tail = reduced_expm1(2 * (size > 10 ? 10 : size), &n), scale = power_of_two(n);
  const float grown = scale * tail + (scale - 1);
  return copysignf(grown / (grown + 2), x);
}

/* 1 - 2^power, for powers from -126 to 0. */
FE_INLINE float below_one(float power) {
  const float shifted = power + FLOAT_ROUNDER, r = power - (shifted - FLOAT_ROUNDER), r2 = r * r;
  const float mantissa =
      1 + r * 0.693147004F +
      r2 * (0.240222424F + r * 0.0555073358F + r2 * (0.00967151299F + r * 0.00132647238F));
  return 1 - mantissa * power_of_two(fe_bits_of(shifted));
}

/* Minimax polynomials: of erf(x) / x up to 1, and of log2(1 - erf(x)) from there. */
FE_INLINE float erf_float(float x) {
  const float size = fabsf(x), a = size > 4 ? 4 : size, a2 = a * a, a4 = a2 * a2;
  const float near =
      a + a * (0.128379166F - a2 * 0.37612626F +
               a4 * (0.112836003F - a2 * 0.0268544443F +
                     a4 * (0.00518953521F - a2 * 0.000802084105F + a4 * 7.8891193e-05F)));
  const float power = -0.00104859739F - a * 1.62373304F +
                      a2 * (-0.924584925F - a * 0.145247206F +
                            a2 * (0.029786462F - a * 0.00381230703F + a2 * 0.000222949311F));
  return copysignf(a < 1 ? near : below_one(power), x);
}

#endif
