/* The arithmetic of each elementwise op, once, for the host's kernels and the generated ones.
 *
 * X(OP, name, arity, traits, floating expression, integer expression). Expressions are in what C,
 * OpenCL C and CUDA C share. The inputs are a, b, c, d and e, of type T, and the math functions are
 * type-generic. Whoever expands them also supplies:
 *
 *   K(x)          a literal of type T
 *   U(x)          x as T's unsigned twin, whose arithmetic wraps
 *   rsqrt(x), and what ops/math/float_functions.h has
 *   power(a, b)   for integers; a negative b gives 0, unless a is 1 or -1
 *   over_zero(a)  for integers: every bit, or only the low 32 if `a` has no others
 *   floor_div(a, b), for floats, as Python's `//` but giving a / b when b is 0
 *
 * Where a dtype is not among the traits, its expression is 0 and never used. Bools are integers
 * whose result is `!= 0`. Dividing by -1 is set apart, because a CPU traps on its overflow. */
#ifndef FE_OPS_ELEMENTWISE_H
#define FE_OPS_ELEMENTWISE_H

#include "ops/table.h"

#define FE_REALS (FE_TAKES_INTEGERS | FE_TAKES_FLOATS)
#define FE_BITS (FE_TAKES_BOOL | FE_TAKES_INTEGERS)
#define FE_ALL (FE_TAKES_BOOL | FE_REALS)
#define FE_FLOATS (FE_TAKES_FLOATS | FE_MAKES_FLOAT)
#define FE_SELECTS (FE_ALL | FE_ROUNDS_NUMBERS)

/* clang-format off */

/* Their result is bool. */
#define FE_PREDICATE_OPS(X) \
  X(NOT, not, 1, FE_ALL, a == 0, a == 0) \
  X(ISNAN, isnan, 1, FE_ALL, a != a, 0) \
  X(ISFINITE, isfinite, 1, FE_ALL, fabs(a) < (T)INFINITY, 1) \
  X(EQ, eq, 2, FE_SELECTS, a == b, a == b) \
  X(NE, ne, 2, FE_SELECTS, a != b, a != b) \
  X(LT, lt, 2, FE_SELECTS, a < b, a < b) \
  X(LE, le, 2, FE_SELECTS, a <= b, a <= b) \
  X(GT, gt, 2, FE_SELECTS, a > b, a > b) \
  X(GE, ge, 2, FE_SELECTS, a >= b, a >= b) \
  X(AND, and, 2, FE_SELECTS, (a != 0) & (b != 0), (a != 0) & (b != 0)) \
  X(OR, or, 2, FE_SELECTS, (a != 0) | (b != 0), (a != 0) | (b != 0)) \
  X(XOR, xor, 2, FE_SELECTS, (a != 0) ^ (b != 0), (a != 0) ^ (b != 0))

#define FE_ARITHMETIC_OPS(X) \
  X(COPY, copy, 1, FE_ALL, a, a) \
  X(NEG, neg, 1, FE_REALS, -a, (T)(0 - U(a))) \
  X(ABS, abs, 1, FE_REALS, fabs(a), a < 0 ? (T)(0 - U(a)) : a) \
  X(SIGN, sign, 1, FE_ALL, (T)((a > 0) - (a < 0)), (T)((a > 0) - (a < 0))) \
  X(FLOOR, floor, 1, FE_REALS, floor(a), a) \
  X(CEIL, ceil, 1, FE_REALS, ceil(a), a) \
  X(ROUND, round, 1, FE_REALS, rint(a), a) \
  X(TRUNC, trunc, 1, FE_REALS, trunc(a), a) \
  X(ROUND_TF32, round_tf32, 1, FE_FLOATS, (T)fe_to_tf32((float)a), 0) \
  X(RELU, relu, 1, FE_REALS, a < 0 ? K(0.0) : a, a < 0 ? (T)0 : a) \
  X(BITWISE_NOT, bitwise_not, 1, FE_TAKES_INTEGERS, 0, ~a) \
  X(RECIPROCAL, reciprocal, 1, FE_FLOATS, 1 / a, 0) \
  X(SQRT, sqrt, 1, FE_FLOATS, sqrt(a), 0) \
  X(RSQRT, rsqrt, 1, FE_FLOATS, rsqrt(a), 0) \
  X(EXP, exp, 1, FE_FLOATS, exp(a), 0) \
  X(EXPM1, expm1, 1, FE_FLOATS, expm1(a), 0) \
  X(LOG, log, 1, FE_FLOATS, log(a), 0) \
  X(LOG2, log2, 1, FE_FLOATS, log2(a), 0) \
  X(LOG10, log10, 1, FE_FLOATS, log10(a), 0) \
  X(LOG1P, log1p, 1, FE_FLOATS, log1p(a), 0) \
  X(SIN, sin, 1, FE_FLOATS, sin(a), 0) \
  X(COS, cos, 1, FE_FLOATS, cos(a), 0) \
  X(TAN, tan, 1, FE_FLOATS, tan(a), 0) \
  X(TANH, tanh, 1, FE_FLOATS, tanh(a), 0) \
  X(ERF, erf, 1, FE_FLOATS, erf(a), 0) \
  X(SIGMOID, sigmoid, 1, FE_FLOATS, 1 / (1 + exp(-a)), 0) \
  X(GELU, gelu, 1, FE_FLOATS, K(0.5) * a * (1 + erf(a * K(0.7071067811865476))), 0) \
  /* (1 + tanh(u)) / 2 is the sigmoid of 2u, which costs one exp. */ \
  X(GELU_TANH, gelu_tanh, 1, FE_FLOATS, \
    a / (1 + exp(K(-1.5957691216057308) * (a + K(0.044715) * a * a * a))), 0) \
  X(SILU, silu, 1, FE_FLOATS, a / (1 + exp(-a)), 0) \
  X(HARDSIGMOID, hardsigmoid, 1, FE_FLOATS, a <= -3 ? K(0.0) : a >= 3 ? K(1.0) : (a + 3) / 6, 0) \
  X(HARDSWISH, hardswish, 1, FE_FLOATS, a * (a <= -3 ? K(0.0) : a >= 3 ? K(6.0) : a + 3) / 6, 0) \
  X(ADD, add, 2, FE_ALL, a + b, (T)(U(a) + U(b))) \
  X(SUB, sub, 2, FE_REALS, a - b, (T)(U(a) - U(b))) \
  X(MUL, mul, 2, FE_ALL, a * b, (T)(U(a) * U(b))) \
  X(DIV, div, 2, FE_FLOATS, a / b, 0) \
  X(FLOOR_DIV, floor_div, 2, FE_REALS, floor_div(a, b), \
    b == 0 ? (T)0 : b < 0 && b + 1 == 0 ? (T)(0 - U(a)) : a / b - (a % b != 0 && (a < 0) != (b < 0))) \
  X(TRUNC_DIV, trunc_div, 2, FE_REALS, trunc(a / b), \
    b == 0 ? over_zero(a) : b < 0 && b + 1 == 0 ? (T)(0 - U(a)) : a / b) \
  X(REMAINDER, remainder, 2, FE_REALS, \
    fmod(a, b) != 0 && (fmod(a, b) < 0) != (b < 0) ? fmod(a, b) + b : fmod(a, b), \
    b == 0 ? over_zero(a) : b < 0 && b + 1 == 0 ? (T)0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : (T)0)) \
  X(FMOD, fmod, 2, FE_REALS, fmod(a, b), b == 0 ? over_zero(a) : b < 0 && b + 1 == 0 ? (T)0 : a % b) \
  X(POW, pow, 2, FE_REALS, pow(a, b), power(a, b)) \
  X(ATAN2, atan2, 2, FE_FLOATS, atan2(a, b), 0) \
  /* -0 is less than 0. */ \
  X(MAXIMUM, maximum, 2, FE_ALL, (a == 0) & (b == 0) ? a + b : (a > b) | (a != a) ? a : b, a > b ? a : b) \
  X(MINIMUM, minimum, 2, FE_ALL, (a == 0) & (b == 0) ? -(-a - b) : (a < b) | (a != a) ? a : b, a < b ? a : b) \
  X(BITWISE_AND, bitwise_and, 2, FE_BITS, 0, a & b) \
  X(BITWISE_OR, bitwise_or, 2, FE_BITS, 0, a | b) \
  X(BITWISE_XOR, bitwise_xor, 2, FE_BITS, 0, a ^ b) \
  X(CLAMP, clamp, 3, FE_REALS, (c != c) | (a > c) | ((b > c) & (a == a)) ? (b != b ? b : c) : (a < b) | (b != b) ? b : a, \
    a > c || b > c ? c : a < b ? b : a) \
  X(ADD_SCALED, add_scaled, 3, FE_ALL, fma(c, b, a), (T)(U(a) + U(c) * U(b))) \
  X(ADDCMUL, addcmul, 4, FE_REALS, fma(d == 1 ? b : d, d == 1 ? c : b * c, a), (T)(U(a) + U(d) * U(b) * U(c))) \
  X(ADDCDIV, addcdiv, 4, FE_FLOATS, fma(d, b / c, a), 0) \
  /* From the nearer end, so that both ends are exact. */ \
  X(LERP, lerp, 3, FE_FLOATS, fabs(c) < K(0.5) ? fma(c, b - a, a) : fma(c - 1, b - a, b), 0) \
  X(LEAKY_RELU, leaky_relu, 2, FE_FLOATS, a > 0 ? a : a * b, 0) \
  X(ELU, elu, 4, FE_FLOATS, a > 0 ? a * c : expm1(a * d) * b * c, 0) \
  X(SOFTPLUS, softplus, 3, FE_FLOATS, a * b > c ? a : log1p(exp(a * b)) / b, 0) \
  X(RELU_BACKWARD, relu_backward, 2, FE_REALS, b <= 0 ? K(0.0) : a, b <= 0 ? (T)0 : a) \
  X(GELU_BACKWARD, gelu_backward, 2, FE_FLOATS, \
    a * (K(0.5) * (1 + erf(b * K(0.7071067811865476))) + b * K(0.3989422804014327) * exp(K(-0.5) * b * b)), 0) \
  X(GELU_TANH_BACKWARD, gelu_tanh_backward, 2, FE_FLOATS, \
    a * K(0.5) * (1 + tanh(K(0.7978845608028654) * (b + K(0.044715) * b * b * b))) * \
    (1 + b * (1 - tanh(K(0.7978845608028654) * (b + K(0.044715) * b * b * b))) * \
    K(0.7978845608028654) * (1 + K(0.134145) * b * b)), 0) \
  X(SILU_BACKWARD, silu_backward, 2, FE_FLOATS, \
    a * (1 / (1 + exp(-b))) * (1 + b * (1 - 1 / (1 + exp(-b)))), 0) \
  X(HARDSIGMOID_BACKWARD, hardsigmoid_backward, 2, FE_FLOATS, (b > -3) & (b < 3) ? a / 6 : K(0.0), 0) \
  X(HARDSWISH_BACKWARD, hardswish_backward, 2, FE_FLOATS, \
    b <= -3 ? K(0.0) : b < 3 ? a * (b / 3 + K(0.5)) : a, 0) \
  X(CLAMP_BACKWARD, clamp_backward, 4, FE_FLOATS, (b <= c) | (b >= d) ? K(0.0) : a, 0) \
  X(LEAKY_RELU_BACKWARD, leaky_relu_backward, 3, FE_FLOATS, b > 0 ? a : a * c, 0) \
  X(ELU_BACKWARD, elu_backward, 5, FE_FLOATS, b <= 0 ? a * e * c * d * exp(b * e) : a * d, 0) \
  X(SOFTPLUS_BACKWARD, softplus_backward, 4, FE_FLOATS, b * c > d ? a : a / (1 + exp(-b * c)), 0) \
  X(SIGMOID_BACKWARD, sigmoid_backward, 2, FE_FLOATS, a * (1 - b) * b, 0) \
  X(TANH_BACKWARD, tanh_backward, 2, FE_FLOATS, a * (1 - b * b), 0) \
  X(MSE_LOSS, mse_loss, 2, FE_FLOATS, (a - b) * (a - b), 0) \
  X(MSE_LOSS_BACKWARD, mse_loss_backward, 3, FE_FLOATS, 2 * a * (b - c), 0) \
  X(SMOOTH_L1_LOSS, smooth_l1_loss, 3, FE_FLOATS, \
    fabs(a - b) < c ? K(0.5) * (a - b) * (a - b) / c : fabs(a - b) - K(0.5) * c, 0) \
  X(SMOOTH_L1_LOSS_BACKWARD, smooth_l1_loss_backward, 4, FE_FLOATS, \
    b - c <= -d ? -a : b - c >= d ? a : a * (b - c) / d, 0) \
  X(BCE_LOSS, bce_loss, 2, FE_FLOATS, \
    (b - 1) * (log1p(-a) < -100 ? K(-100.0) : log1p(-a)) - b * (log(a) < -100 ? K(-100.0) : log(a)), 0) \
  X(BCE_LOSS_BACKWARD, bce_loss_backward, 3, FE_FLOATS, \
    a * (b - c) / ((1 - b) * b < K(1e-12) ? K(1e-12) : (1 - b) * b), 0) \
  /* exp() never sees a positive argument, so it cannot overflow. */ \
  X(BCE_LOGITS_LOSS, bce_logits_loss, 2, FE_FLOATS, \
    (1 - b) * a + (a < 0 ? -a : K(0.0)) + log1p(exp(-fabs(a))), 0) \
  X(BCE_LOGITS_LOSS_BACKWARD, bce_logits_loss_backward, 3, FE_FLOATS, a * (1 / (1 + exp(-b)) - c), 0)

/* Its first input is a condition, which arrives as 0 or 1. */
#define FE_WHERE_OP(X) X(WHERE, where, 3, FE_ALL, a != 0 ? b : c, a != 0 ? b : c)

/* Optimizers are statements, on inputs and outputs named as in the op table. */
#define FE_OPTIMIZER_OPS(X) \
  X(ADAM, \
    const T g = grad * grad_factor + l2 * param; \
    const T m = mean + (1 - beta1) * (g - mean); \
    const T v = beta2 * variance + (1 - beta2) * g * g; \
    const T top = peak > v ? peak : v; \
    const T step = lr / (1 - beta1_power) * m / (sqrt(top) / sqrt(1 - beta2_power) + eps); \
    new_param = skip != 0 ? param : param * (1 - lr * decay) - step; \
    new_mean = skip != 0 ? mean : m; \
    new_variance = skip != 0 ? variance : v; \
    new_peak = skip != 0 ? peak : top;) \
  X(SGD, \
    const T g = grad * grad_factor + l2 * param; \
    const T v = momentum * velocity + (1 - dampening) * g; \
    new_param = skip != 0 ? param : param - lr * (nesterov != 0 ? g + momentum * v : v); \
    new_velocity = skip != 0 ? velocity : v;)

/* clang-format on */

#endif
