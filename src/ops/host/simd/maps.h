/* Part of template.h: a loop for each op of elementwise.h. */
#ifndef FE_OPS_HOST_SIMD_MAPS_H
#define FE_OPS_HOST_SIMD_MAPS_H

#define floor_div(a, b) TYPED(floor_quotient)(a, b, fmod(a, b))
#define power TYPED(whole_power)
#define over_zero(a) (T)((uint64_t)(a) >> 32 ? UINT64_MAX : UINT32_MAX)

/* clang-format off */
#define POWER_OPS(X) \
  X(SQUARE, square, 1, FE_FLOATS, a * a, 0) \
  X(CUBE, cube, 1, FE_FLOATS, a * a * a, 0) \
  X(INVERSE_SQUARE, inverse_square, 1, FE_FLOATS, 1 / a / a, 0) \
  X(ROOT, root, 1, FE_FLOATS, a == LOWEST ? HIGHEST : sqrt(a + 0), 0)
/* clang-format on */

#define IF_FLOATING_0(real, whole) whole
#define IF_FLOATING_1(real, whole) real
#define IF_FLOATING JOIN(IF_FLOATING, IS_FLOATING)

/* Declares the pointer to an operand's grain, and the step to its next. */
#define OPEN(type, name, index)             \
  __typeof__(type) *name = operands[index]; \
  const size_t name##_step = still >> (index) & 1 ? 0 : FE_GRAIN
#define OPEN_INPUT(name, index, arity) OPEN(const T, name, (index) < (arity) ? (index) : 0)
#define ADVANCE(name) (name) += name##_step

#define MAP_GRAIN(result_type, expression)                         \
  INDEPENDENT for (int i = 0; i < FE_GRAIN; i++) {                 \
    const T a = as[i], b = bs[i], c = cs[i], d = ds[i], e = es[i]; \
    results[i] = (result_type)(expression);                        \
  }

#define DEFINE_MAP(function, arity, result_type, ...)                                      \
  static void TYPED(function)(void *const *operands, uint32_t still, size_t grain_count) { \
    OPEN_INPUT(as, 0, arity);                                                              \
    OPEN_INPUT(bs, 1, arity);                                                              \
    OPEN_INPUT(cs, 2, arity);                                                              \
    OPEN_INPUT(ds, 3, arity);                                                              \
    OPEN_INPUT(es, 4, arity);                                                              \
    OPEN(result_type, results, arity);                                                     \
    for (; grain_count; grain_count--, ADVANCE(results)) {                                 \
      __VA_ARGS__                                                                          \
      ADVANCE(as), ADVANCE(bs), ADVANCE(cs), ADVANCE(ds), ADVANCE(es);                     \
    }                                                                                      \
  }

/* `erf` and `fmod` have quicker forms, which `is_gelu` and `is_short` select. */
#define TAKES_REMAINDER(op)         \
  (IS_FLOATING && sizeof(T) == 4 && \
   ((op) == FE_OP_FMOD || (op) == FE_OP_REMAINDER || (op) == FE_OP_FLOOR_DIV))
#define ARITHMETIC_MAP(OP, name, arity, traits, real, whole)                       \
  DEFINE_MAP(                                                                      \
      map_##name, arity, T,                                                        \
      const bool is_gelu =                                                         \
          (int)FE_OP_##OP == FE_OP_GELU || (int)FE_OP_##OP == FE_OP_GELU_BACKWARD; \
      if (TAKES_REMAINDER((int)FE_OP_##OP) &&                                      \
          are_quotients_short((const void *)as, (const void *)bs, FE_GRAIN)) {     \
        const bool is_short = true;                                                \
        MAP_GRAIN(T, IF_FLOATING(real, 0))                                         \
      } else {                                                                     \
        const bool is_short = false;                                               \
        MAP_GRAIN(T, IF_FLOATING(real, whole))                                     \
      })
#define PREDICATE_MAP(OP, name, arity, traits, real, whole) \
  DEFINE_MAP(map_##name, arity, uint8_t, MAP_GRAIN(uint8_t, IF_FLOATING(real, whole)))

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define ADAM_ARRAYS(X) X(param, 0) X(grad, 1) X(mean, 2) X(variance, 3) X(peak, 4)
#define ADAM_SETTINGS(X) \
  X(lr, 5)               \
  X(beta1, 6)            \
  X(beta2, 7)            \
  X(beta1_power, 8)      \
  X(beta2_power, 9) X(eps, 10) X(l2, 11) X(decay, 12) X(grad_factor, 13) X(skip, 14)
#define ADAM_RESULTS(X) X(new_param, 15) X(new_mean, 16) X(new_variance, 17) X(new_peak, 18)
#define SGD_ARRAYS(X) X(param, 0) X(grad, 1) X(velocity, 2)
#define SGD_SETTINGS(X) \
  X(lr, 3) X(momentum, 4) X(dampening, 5) X(nesterov, 6) X(l2, 7) X(grad_factor, 8) X(skip, 9)
#define SGD_RESULTS(X) X(new_param, 10) X(new_velocity, 11)

#define OPEN_ARRAY(name, index) OPEN(T, name##s, index);
#define READ_SETTING(name, index) const T name = *(const T *)operands[index];
#define READ_ELEMENT(name, index) const T name = name##s[i];
#define DECLARE_RESULT(name, index) T name;
#define WRITE_RESULT(name, index) name##s[i] = name;
#define ADVANCE_ARRAY(name, index) ADVANCE(name##s);
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
#define OPTIMIZER_MAP(OP, ...) \
  static void TYPED(map_##OP)(void *const *operands, uint32_t still, size_t grain_count) { \
    OP##_ARRAYS(OPEN_ARRAY) \
    OP##_RESULTS(OPEN_ARRAY) \
    OP##_SETTINGS(READ_SETTING) \
    for (; grain_count; grain_count--) { \
      INDEPENDENT for (int i = 0; i < FE_GRAIN; i++) { \
        OP##_ARRAYS(READ_ELEMENT) \
        OP##_RESULTS(DECLARE_RESULT) \
        __VA_ARGS__ \
        OP##_RESULTS(WRITE_RESULT) \
      } \
      OP##_ARRAYS(ADVANCE_ARRAY) \
      OP##_RESULTS(ADVANCE_ARRAY) \
    } \
  }
/* clang-format on */

/* Maps that are left out here are never compiled. A copy needs none. */
#define MAP_ENTRY(OP, name, arity, traits, real, whole)                                   \
  [FE_OP_##OP] = (int)FE_OP_##OP != FE_OP_COPY &&                                         \
                         ((traits) & (IS_FLOATING ? FE_TAKES_FLOATS : FE_TAKES_INTEGERS)) \
                     ? TYPED(map_##name)                                                  \
                     : NULL,
#define OPTIMIZER_ENTRY(OP, ...) IF_FLOATING([FE_OP_##OP] = TYPED(map_##OP), [FE_OP_##OP] = NULL),
#define MAP_ENTRIES            \
  FE_PREDICATE_OPS(MAP_ENTRY)  \
  FE_ARITHMETIC_OPS(MAP_ENTRY) \
  FE_WHERE_OP(MAP_ENTRY) POWER_OPS(MAP_ENTRY) FE_OPTIMIZER_OPS(OPTIMIZER_ENTRY)

#endif

#if IS_FLOATING
/* Taking the remainder off first makes the quotient nearly whole. */
FE_INLINE T TYPED(floor_quotient)(T a, T b, T remainder) {
  const bool rounds_down = (remainder != 0) & ((remainder < 0) != (b < 0));
  const T quotient = (a - remainder) / b - (rounds_down ? K(1) : K(0));
  const T whole = floor(quotient) + (quotient - floor(quotient) > K(0.5) ? K(1) : K(0));
  return b == 0 ? a / b : quotient == 0 ? copysign(K(0), a / b) : whole;
}

FE_OPTIMIZER_OPS(OPTIMIZER_MAP)
#else
static T TYPED(whole_power)(T a, T b) {
  if (b < 0) return a != 1 && a != (T)-1 ? 0 : b & 1 ? a : 1;
  UNSIGNED result = 1;
  for (UNSIGNED factor = a; b; b >>= 1, factor *= factor) result *= b & 1 ? factor : 1;
  return (T)result;
}
#endif

FE_PREDICATE_OPS(PREDICATE_MAP)
FE_ARITHMETIC_OPS(ARITHMETIC_MAP)
FE_WHERE_OP(ARITHMETIC_MAP)
POWER_OPS(ARITHMETIC_MAP)
