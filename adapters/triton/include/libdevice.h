/* The functions of NVIDIA's libdevice, and the instructions of PTX, that C's library lacks. */
#ifndef FE_TRITON_LIBDEVICE_H
#define FE_TRITON_LIBDEVICE_H

#include <fenv.h>

#include "numbers.h"

#define TT_HALF_ROOT_PI 0.88622692545275801365

/* In `formula`, the operand `first` goes by the name `fresh`. Volatile objects keep the arithmetic
 * between the two changes of mode. */
#define TT_ROUNDED(mode, type, first, formula)  \
  ({                                            \
    volatile __typeof__(first) fresh = (first); \
    fesetround(mode);                           \
    volatile type rounded = (type)(formula);    \
    fesetround(FE_TONEAREST);                   \
    rounded;                                    \
  })

static inline double tt_sinpi(double x) {
  const double turn = remainder(x, 2);
  return sin(M_PI * (fabs(turn) > 0.5 ? copysign(1, turn) - turn : turn));
}

static inline double tt_cospi(double x) { return sin(M_PI * (0.5 - fabs(remainder(x, 2)))); }

static inline double tt_erfcx(double x) {
  if (!(x > 25)) return exp(x * x) * erfc(x);
  double series = 1;
  for (int odd = 15; odd > 0; odd -= 2) series = 1 - series * odd / (2 * x * x);
  return series / (2 * TT_HALF_ROOT_PI * x);
}

/* Newton's method, for values up to a half. */
static inline double tt_erfinv_near_zero(double value) {
  double x = value * TT_HALF_ROOT_PI;
  for (int i = 0; i < 5; i++) x -= (erf(x) - value) * TT_HALF_ROOT_PI * exp(x * x);
  return x;
}

/* In the tails, Newton's method on the logarithm. */
static inline double tt_erfcinv(double value) {
  if (fabs(1 - value) <= 0.5) return tt_erfinv_near_zero(1 - value);
  const double target = log(value > 1 ? 2 - value : value);
  double x = sqrt(-target);
  for (int i = 0; i < 7 && isfinite(x); i++) {
    x += (log(tt_erfcx(x)) - x * x - target) * tt_erfcx(x) * TT_HALF_ROOT_PI;
  }
  return value > 1 ? -x : x;
}

static inline double tt_erfinv(double x) {
  return fabs(x) <= 0.5 ? tt_erfinv_near_zero(x) : copysign(tt_erfcinv(1 - fabs(x)), x);
}

/* The modified Bessel function of order 0 or 1. No term of its series cancels another. */
static inline double tt_bessel_i(int order, double x) {
  double term = order ? x / 2 : 1, sum = term;
  for (int k = 1; fabs(term) > fabs(sum) * 0x1p-54; k++) {
    term *= x * x / (4.0 * k * (k + order));
    sum += term;
  }
  return sum;
}

FE_INLINE float tt_flush(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }

static inline uint64_t tt_reverse_bits(uint64_t bits, int width) {
  uint64_t reversed = 0;
  for (int i = 0; i < width; i++) reversed |= (bits >> i & 1) << (width - 1 - i);
  return reversed;
}

/* Each four bits of `choices` name a byte, or with their highest its sign. */
FE_INLINE uint32_t tt_permute_bytes(uint32_t low, uint32_t high, uint32_t choices) {
  uint32_t result = 0;
  for (int i = 0; i < 4; i++, choices >>= 4) {
    const uint32_t byte = (choices & 4 ? high : low) >> (choices & 3) * 8 & 0xFF;
    result |= (choices & 8 ? (byte >> 7) * 0xFF : byte) << i * 8;
  }
  return result;
}

/* The function of three bits that has this truth table. */
FE_INLINE uint32_t tt_look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; row++) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

#endif
