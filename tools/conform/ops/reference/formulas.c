/* Elementwise ops, as PyTorch's CUDA kernels define them. */
#include <math.h>

#include "ops/reference.h"

#define ZERO exact(0)
#define ONE exact(1)
#define HALF exact(0.5)
/* PyTorch rounds it to float32 for float64 too. */
#define BCE_EPSILON ((value){.real = 1e-12, .error = 0x1p-24 * 1e-12})

value power(value base, value exponent) {
  value y = rounded(pow(base.real, exponent.real), 16);
  if (!isfinite(y.real) || y.real == 0) return y;
  if (base.error > 0) y.error += fabs(y.real * exponent.real / base.real) * base.error;
  if (exponent.error > 0) y.error += fabs(y.real * log(fabs(base.real))) * exponent.error;
  return y;
}

static value magnitude(value x) { return (value){.real = fabs(x.real), .error = x.error}; }

static value sigmoid(value x) {
  const value small = exponential(neg(magnitude(x)));
  return divide(x.real < 0 ? small : ONE, add(ONE, small));
}

static value normal_cdf(value x) {
  return mul(HALF, add(ONE, apply(erf, mul(x, constant(M_SQRT1_2)), 16)));
}

static value normal_density(value x) {
  return mul(exponential(mul(exact(-0.5), square(x))), constant(M_2_SQRTPI * M_SQRT1_2 / 2));
}

/* GELU's approximation is x / 2 * (1 + tanh(scale * (x + weight * x^3))). */
#define GELU_SCALE constant(M_2_SQRTPI *M_SQRT1_2)
#define GELU_WEIGHT constant(0.044715)

static value gelu_tanh_of(value x) {
  return apply(tanh, mul(GELU_SCALE, add(x, mul(GELU_WEIGHT, mul(x, square(x))))), 5);
}

static value gelu_tanh_slope(value x) {
  const value curve = gelu_tanh_of(x);
  const value inner = mul(GELU_SCALE, add(ONE, mul(mul(exact(3), GELU_WEIGHT), square(x))));
  return add(mul(HALF, add(ONE, curve)), mul(mul(mul(HALF, x), sub(ONE, square(curve))), inner));
}

static value hard_sigmoid(value x) {
  return divide(smaller(larger(add(x, exact(3)), ZERO), exact(6)), exact(6));
}

static bool wraps_round(double remainder, double divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0);
}

/* Python's `//`, which is exact while the quotient is far from needing all of its digits. */
static value floor_quotient(double a, double b) {
  if (b == 0) return exact(a / b);
  const double remainder = fmod(a, b);
  const value quotient = rounded(nearbyint((a - remainder) / b) - wraps_round(remainder, b), 4);
  return quotient.error < 0.25 ? exact(quotient.real) : quotient;
}

/* A quotient that is nearly whole may be rounded to either side first. */
static value truncated_quotient(value a, value b) {
  const value quotient = divide(a, b);
  if (!isfinite(quotient.real) || quotient.error > 0.25) return quotient;
  const double low = trunc(quotient.real - quotient.error),
               high = trunc(quotient.real + quotient.error);
  const bool is_certain = low == high || fmod(a.real, b.real) == 0;
  return (value){.real = trunc(quotient.real), .error = is_certain ? 0 : 0.5};
}

static value interpolate(value start, value end, value weight) {
  const value span = sub(end, start);
  return fabs(weight.real) < 0.5 ? add(start, mul(weight, span))
                                 : sub(end, mul(span, sub(ONE, weight)));
}

static value smooth_l1(value difference, value beta) {
  if (fabs(difference.real) < beta.real) return divide(mul(HALF, square(difference)), beta);
  return sub(magnitude(difference), mul(HALF, beta));
}

static value cross_entropy(value probability, value target) {
  const value floor = exact(-100);
  return sub(mul(sub(target, ONE), larger(apply(log1p, neg(probability), 3), floor)),
             mul(target, larger(logarithm(probability), floor)));
}

static value log_sigmoid(value x) {
  return sub(smaller(x, ZERO), apply(log1p, exponential(neg(magnitude(x))), 2));
}

/* float32's smallest normal number has its last place of 11 at 2^-136. */
static value in_tf32(value x) {
  const float single = (float)x.real;
  if (!isfinite(single) || single == 0) return exact(single);
  const double place = ldexp(1, (int)fmax(ilogbf(single) - 10, -136));
  return exact((float)(nearbyint(single / place) * place));
}

static value unary_formula(fe_op op, value x) {
  switch (op) {
    case FE_OP_NEG:
      return neg(x);
    case FE_OP_ABS:
      return magnitude(x);
    case FE_OP_SIGN:
      return exact((x.real > 0) - (x.real < 0));
    case FE_OP_FLOOR:
      return exact(floor(x.real));
    case FE_OP_CEIL:
      return exact(ceil(x.real));
    case FE_OP_ROUND:
      return exact(nearbyint(x.real));
    case FE_OP_TRUNC:
      return exact(trunc(x.real));
    case FE_OP_RECIPROCAL:
      return divide(ONE, x);
    case FE_OP_SQRT:
      return root(x);
    case FE_OP_RSQRT:
      return rounded(1 / sqrt(x.real), 3);
    case FE_OP_EXP:
      return exponential(x);
    case FE_OP_EXPM1:
      return apply(expm1, x, 3);
    case FE_OP_LOG:
      return logarithm(x);
    case FE_OP_LOG2:
      return apply(log2, x, 3);
    case FE_OP_LOG10:
      return apply(log10, x, 3);
    case FE_OP_LOG1P:
      return apply(log1p, x, 2);
    case FE_OP_SIN:
      return apply(sin, x, 4);
    case FE_OP_COS:
      return apply(cos, x, 4);
    case FE_OP_TAN:
      return apply(tan, x, 5);
    case FE_OP_TANH:
      return apply(tanh, x, 5);
    case FE_OP_ERF:
      return apply(erf, x, 16);
    case FE_OP_SIGMOID:
      return sigmoid(x);
    case FE_OP_GELU:
      return mul(x, normal_cdf(x));
    case FE_OP_GELU_TANH:
      return mul(mul(HALF, x), add(ONE, gelu_tanh_of(x)));
    case FE_OP_SILU:
      return mul(x, sigmoid(x));
    case FE_OP_HARDSIGMOID:
      return hard_sigmoid(x);
    default: /* FE_OP_HARDSWISH, which overflows before it divides. */
      return divide(mul(x, smaller(larger(add(x, exact(3)), ZERO), exact(6))), exact(6));
  }
}

/* `rest` holds the forward op's other inputs. */
static value backward_formula(fe_op op, value grad, value x, const value *rest) {
  switch (op) {
    case FE_OP_RELU_BACKWARD:
      return x.real <= 0 ? ZERO : grad;
    case FE_OP_GELU_BACKWARD:
      return mul(grad, add(normal_cdf(x), mul(x, normal_density(x))));
    case FE_OP_GELU_TANH_BACKWARD:
      return mul(grad, gelu_tanh_slope(x));
    case FE_OP_SILU_BACKWARD:
      return mul(mul(grad, sigmoid(x)), add(ONE, mul(x, sub(ONE, sigmoid(x)))));
    case FE_OP_HARDSIGMOID_BACKWARD:
      return fabs(x.real) < 3 ? divide(grad, exact(6)) : ZERO;
    case FE_OP_HARDSWISH_BACKWARD:
      if (x.real <= -3) return ZERO;
      return x.real < 3 ? mul(grad, add(divide(x, exact(3)), HALF)) : grad;
    case FE_OP_CLAMP_BACKWARD:
      return x.real <= rest[0].real || x.real >= rest[1].real ? ZERO : grad;
    case FE_OP_LEAKY_RELU_BACKWARD:
      return x.real > 0 ? grad : mul(grad, rest[0]);
    case FE_OP_ELU_BACKWARD:
      if (!(x.real <= 0)) return mul(grad, rest[1]);
      return mul(mul(mul(grad, rest[2]), mul(rest[0], rest[1])), exponential(mul(x, rest[2])));
    case FE_OP_SOFTPLUS_BACKWARD:
      return x.real * rest[0].real > rest[1].real ? grad : mul(grad, sigmoid(mul(x, rest[0])));
    case FE_OP_SIGMOID_BACKWARD:
      return mul(mul(grad, sub(ONE, x)), x);
    case FE_OP_TANH_BACKWARD:
      return mul(grad, sub(ONE, square(x)));
    case FE_OP_MSE_LOSS_BACKWARD:
      return mul(mul(exact(2), sub(x, rest[0])), grad);
    case FE_OP_SMOOTH_L1_LOSS_BACKWARD:
      return mul(grad, smaller(larger(divide(sub(x, rest[0]), rest[1]), exact(-1)), ONE));
    case FE_OP_BCE_LOSS_BACKWARD:
      return divide(mul(grad, sub(x, rest[0])), larger(mul(sub(ONE, x), x), BCE_EPSILON));
    default: /* FE_OP_BCE_LOGITS_LOSS_BACKWARD */
      return mul(sub(sigmoid(x), rest[0]), grad);
  }
}

/* The ops that are written alike for every dtype. Returns false for any other. */
static bool shared_formula(fe_op op, const value *x, value *out) {
  const value a = x[0], b = x[1];
  const bool is_equal = !is_less(a, b) && !is_less(b, a) && !isunordered(a.real, b.real);
  switch (op) {
    case FE_OP_RELU:
      *out = larger(a, ZERO);
      break;
    case FE_OP_NOT:
      *out = whole(a.real == 0);
      break;
    case FE_OP_ISNAN:
      *out = whole(isnan(a.real) != 0);
      break;
    case FE_OP_ISFINITE:
      *out = whole(isfinite(a.real) != 0);
      break;
    case FE_OP_ADD:
      *out = add(a, b);
      break;
    case FE_OP_SUB:
      *out = sub(a, b);
      break;
    case FE_OP_MUL:
      *out = mul(a, b);
      break;
    case FE_OP_MAXIMUM:
      *out = larger(a, b);
      break;
    case FE_OP_MINIMUM:
      *out = smaller(a, b);
      break;
    case FE_OP_EQ:
      *out = whole(is_equal);
      break;
    case FE_OP_NE:
      *out = whole(!is_equal);
      break;
    case FE_OP_LT:
      *out = whole(is_less(a, b));
      break;
    case FE_OP_LE:
      *out = whole(is_less(a, b) || is_equal);
      break;
    case FE_OP_GT:
      *out = whole(is_less(b, a));
      break;
    case FE_OP_GE:
      *out = whole(is_less(b, a) || is_equal);
      break;
    case FE_OP_AND:
      *out = whole(a.real != 0 && b.real != 0);
      break;
    case FE_OP_OR:
      *out = whole(a.real != 0 || b.real != 0);
      break;
    case FE_OP_XOR:
      *out = whole((a.real != 0) != (b.real != 0));
      break;
    case FE_OP_WHERE:
      *out = a.real != 0 ? b : x[2];
      break;
    case FE_OP_CLAMP:
      *out = smaller(larger(a, b), x[2]);
      break;
    case FE_OP_ADD_SCALED:
      *out = add(a, mul(x[2], b));
      break;
    case FE_OP_ADDCMUL:
      *out = add(a, mul(x[3], mul(b, x[2])));
      break;
    default:
      return false;
  }
  return true;
}

value real_formula(fe_op op, const value *inputs) {
  const value *x = inputs;
  const value a = x[0], b = x[1];
  value y;
  if (shared_formula(op, x, &y)) return y;
  switch (op) {
    case FE_OP_DIV:
      return divide(a, b);
    case FE_OP_FLOOR_DIV:
      return floor_quotient(a.real, b.real);
    case FE_OP_TRUNC_DIV:
      return truncated_quotient(a, b);
    case FE_OP_REMAINDER:
      y = exact(fmod(a.real, b.real));
      return wraps_round(y.real, b.real) ? add(y, b) : y;
    case FE_OP_FMOD:
      return exact(fmod(a.real, b.real));
    case FE_OP_POW:
      return power(a, b);
    case FE_OP_ATAN2:
      return rounded(atan2(a.real, b.real), 6);
    case FE_OP_ADDCDIV:
      return add(a, mul(x[3], divide(b, x[2])));
    case FE_OP_LERP:
      return interpolate(a, b, x[2]);
    case FE_OP_LEAKY_RELU:
      return a.real > 0 ? a : mul(a, b);
    case FE_OP_ELU:
      return a.real > 0 ? mul(a, x[2]) : mul(apply(expm1, mul(a, x[3]), 3), mul(b, x[2]));
    case FE_OP_SOFTPLUS:
      return a.real * b.real > x[2].real ? a : divide(apply(log1p, exponential(mul(a, b)), 2), b);
    case FE_OP_MSE_LOSS:
      return square(sub(a, b));
    case FE_OP_SMOOTH_L1_LOSS:
      return smooth_l1(sub(a, b), x[2]);
    case FE_OP_ROUND_TF32:
      return in_tf32(a);
    case FE_OP_BCE_LOSS:
      return cross_entropy(a, b);
    case FE_OP_BCE_LOGITS_LOSS:
      return sub(mul(sub(ONE, b), a), log_sigmoid(a));
    default:
      return op < FE_OP_ADD ? unary_formula(op, a) : backward_formula(op, a, b, x + 2);
  }
}

static wide integer_power(wide base, wide exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
  uint64_t product = 1;
  for (uint64_t factor = (uint64_t)base; exponent; exponent /= 2, factor *= factor) {
    if (exponent % 2) product *= factor;
  }
  return product;
}

static wide integer_division(fe_op op, wide a, wide b) {
  if (!b) return op == FE_OP_FLOOR_DIV ? 0 : a >= 0 && a <= UINT32_MAX ? UINT32_MAX : (wide)-1;
  const bool is_off_by_one = wraps_round((double)(a % b), (double)b);
  if (op == FE_OP_FLOOR_DIV) return a / b - is_off_by_one;
  if (op == FE_OP_TRUNC_DIV) return a / b;
  return a % b + (op == FE_OP_REMAINDER && is_off_by_one ? b : 0);
}

value integer_formula(fe_op op, const value *inputs, fe_dtype dtype) {
  const wide a = inputs[0].integer, b = inputs[1].integer;
  value y;
  if (shared_formula(op, inputs, &y)) return y;
  switch (op) {
    case FE_OP_NEG:
      return wrap_to(-a, dtype);
    case FE_OP_ABS:
      return wrap_to(a < 0 ? -a : a, dtype);
    case FE_OP_SIGN:
      return whole((a > 0) - (a < 0));
    case FE_OP_BITWISE_NOT:
      return wrap_to(~a, dtype);
    case FE_OP_FLOOR_DIV:
    case FE_OP_TRUNC_DIV:
    case FE_OP_REMAINDER:
    case FE_OP_FMOD:
      return wrap_to(integer_division(op, a, b), dtype);
    case FE_OP_POW:
      return wrap_to(integer_power(a, b), dtype);
    case FE_OP_BITWISE_AND:
      return whole(a & b);
    case FE_OP_BITWISE_OR:
      return whole(a | b);
    case FE_OP_BITWISE_XOR:
      return whole(a ^ b);
    case FE_OP_RELU_BACKWARD:
      return whole(b > 0 ? a : 0);
    case FE_OP_CLAMP_BACKWARD:
      return whole(b > inputs[2].integer && b < inputs[3].integer ? a : 0);
    default: /* The four ways of rounding. */
      return inputs[0];
  }
}
