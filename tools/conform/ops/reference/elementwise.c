/* Trials of elementwise ops. A row's detail has a letter for each input:
 *
 *   x  anything     c  a condition     p  a probability     k  a parameter, such as `alpha`
 *
 * and then marks: `>b` for a bool result, `>f` for a floating one, `0` if zeros keep their sign. */
#include <math.h>
#include <string.h>

#include "ops/reference.h"

#define MAX_INPUTS 5
#define MAX_SPECIAL_RANK 3

static bool is_comparison(fe_op op) { return op >= FE_OP_EQ && op <= FE_OP_XOR; }

/* A number that does not change the promoted dtype, though that may not hold it. */
static void add_number(trial *t, domain from) {
  operand *number;
  if (is_floating(t->dtype) && (!from.is_open || pick(t, 0, 3))) {
    static const double awkward[] = {0.1, 2, 0.5, -0.5, 3, -1};
    const bool is_awkward = from.is_open && coin(t);
    number = real_number(t, is_awkward ? awkward[pick(t, 0, COUNT_OF(awkward) - 1)]
                                       : roll_real(&t->dice, from.low, from.high));
    if (is_comparison(t->op)) number->values[0] = exact(round_to(number->tensor.real, t->dtype));
  } else if (t->dtype == FE_BOOL) {
    number = integer_number(t, coin(t));
    number->tensor.dtype = FE_BOOL;
  } else {
    const bool may_be_negative =
        is_signed(t->dtype) || is_floating(t->dtype) || is_comparison(t->op);
    number =
        integer_number(t, pick(t, may_be_negative && from.is_open ? -3 : 0, (int64_t)from.high));
  }
  if (coin(t) && (is_floating(t->dtype) || t->op != FE_OP_POW)) number->tensor.kind = FE_SCALAR;
}

/* Gives an input every special value along its own dimension, so that all combinations meet. */
static void make_special(operand *array, int dim, bool is_probability) {
  static const double probabilities[] = {0, 1, 0.5, 0x1p-14, 0.9375};
  for (int64_t i = 0; i < count_of(&array->shape); i++) {
    int64_t at[FE_MAX_RANK];
    coordinates_of(&array->shape, i, at);
    array->values[i] = is_probability
                           ? exact(probabilities[(size_t)at[dim] % COUNT_OF(probabilities)])
                           : special_value(array->tensor.dtype, (int)at[dim]);
  }
}

/* So that a comparison with a number is sometimes true, whichever way the number was rounded. */
static void plant(trial *t, const operand *number, operand *array) {
  const bool is_real = is_floating(number->tensor.dtype);
  array->values[0] = convert(number->values[0], is_real ? FE_FLOAT64 : FE_INT64, t->dtype);
}

static shape special_shape(const trial *t, const char *letters) {
  /* Whether a longer formula overflows on the largest floats depends on its order. */
  const bool avoids_extremes = is_floating(t->dtype) && t->op > FE_OP_CLAMP;
  const int count = special_count(t->dtype) - (avoids_extremes ? EXTREME_COUNT : 0);
  shape of = {0};
  for (; *letters && of.rank < MAX_SPECIAL_RANK; letters++) {
    if (*letters == 'x' || *letters == 'p') of.sizes[of.rank++] = count;
  }
  return of;
}

/* Returns the input that has the trial's dtype and the whole shape. */
static operand *add_inputs(trial *t, const char *letters, const shape *of) {
  const int count = (int)strspn(letters, "xcpk"), first = letters[0] == 'c';
  const int main = t->variant == IN_PLACE
                       ? first
                       : (int)pick(t, first, first + (int)strspn(letters + first, "xp") - 1);
  for (int i = 0, dim = 0; i < count; i++) {
    const domain from = letters[i] == 'p' ? BETWEEN(0, 1) : ANY;
    if (letters[i] == 'k') {
      parameter(t, ldexp(1, (int)pick(t, -2, 2)) * (i == count - 1 && coin(t) ? 0.75 : 1));
    } else if (letters[i] == 'c') {
      input(t, FE_BOOL, thinned_and_cut(t, *of), ANY);
    } else if (i != main && t->variant == NUMBERS) {
      add_number(t, from);
    } else {
      operand *array =
          i == main ? data(t, *of, from) : other_data(t, thinned_and_cut(t, *of), from);
      if (t->variant == SPECIAL && dim < of->rank) make_special(array, dim++, letters[i] == 'p');
    }
  }
  if (t->variant == NUMBERS && is_comparison(t->op))
    plant(t, &t->inputs[1 - main], &t->inputs[main]);
  return &t->inputs[main];
}

static void build(trial *t) {
  const bool makes_float = strstr(t->detail, ">f") && !is_floating(t->dtype);
  /* A floating parameter promotes integers by itself. */
  const bool follows_output = makes_float && t->variant == MIXED && !strchr(t->detail, 'k');
  if (makes_float) work_in(t, follows_output ? FE_FLOAT64 : FE_FLOAT32);
  t->has_signed_zeros = strchr(t->detail, '0');
  const shape of = t->variant == SPECIAL ? special_shape(t, t->detail) : pick_shape(t);
  const operand *main = add_inputs(t, t->detail, &of);

  const fe_dtype dtype = strstr(t->detail, ">b") ? FE_BOOL : t->working;
  const bool is_enlarged = t->variant == BROADCAST && coin(t);
  const shape output_shape = is_enlarged ? joined(SHAPE(2), of) : of;
  t->has_chosen_outputs = is_enlarged || follows_output;
  value *y =
      makes_float || is_enlarged ? output(t, dtype, output_shape) : result_like(t, main, dtype);

  const value *columns[MAX_INPUTS];
  for (uint32_t k = 0; k < t->input_count; k++)
    columns[k] = spread(t, &t->inputs[k], &output_shape);
  for (int64_t i = 0, count = count_of(&output_shape); i < count; i++) {
    value x[MAX_INPUTS] = {0};
    for (uint32_t k = 0; k < t->input_count; k++) x[k] = columns[k][i];
    y[i] = is_floating(t->working) ? real_formula(t->op, x) : integer_formula(t->op, x, t->working);
  }
}

/* Each round casts to another dtype. */
static void build_copy(trial *t) {
  const fe_dtype to =
      t->op == FE_OP_COPY ? (t->dtype + (unsigned)t->round) % (FE_FLOAT64 + 1) : t->dtype;
  /* C does not define what NaN, or a float beyond every integer, becomes. */
  const bool must_fit = is_floating(t->dtype) && !is_floating(to) && to != FE_BOOL;
  const domain from = must_fit ? BETWEEN(is_signed(to) ? -127 : 0, 127) : ANY;
  const shape of = t->variant == SPECIAL ? special_shape(t, "x") : pick_shape(t);
  fe_dtype dtype = t->dtype;
  if (t->variant == NUMBERS) {
    const value fill = draw(t, dtype, from);
    operand *number =
        is_floating(dtype) ? real_number(t, fill.real) : integer_number(t, (int64_t)fill.integer);
    number->tensor.kind = FE_SCALAR;
    number->tensor.dtype = dtype;
    number->values[0] = fill;
  } else {
    operand *array = data(t, thinned_and_cut(t, of), from);
    if (t->variant == SPECIAL && !must_fit) make_special(array, 0, false);
  }
  const value *x = spread_as_is(t, &t->inputs[0], &of);
  value *y = output(t, to, of);
  t->has_chosen_outputs = t->has_signed_zeros = true;
  for (int64_t i = 0, count = count_of(&of); i < count; i++) {
    /* PyTorch reaches a half dtype by way of float32, and a device may round once instead. */
    const bool is_either = is_half(to) && isfinite(x[i].real) && (float)x[i].real != x[i].real;
    y[i] = is_either ? (value){.real = x[i].real, .error = 0x1p-24 * fabs(x[i].real)}
                     : convert(x[i], dtype, to);
  }
}

#define ROW(op, dtypes, detail) {FE_OP_##op, dtypes, ELEMENTWISE, 1, build, detail}
#define UNARY(op, dtypes, detail) \
  {FE_OP_##op, dtypes, ELEMENTWISE & ~BIT(NUMBERS), 1, build, detail}

const op_row elementwise_rows[] = {
    {FE_OP_COPY, EVERY, ELEMENTWISE & ~BIT(IN_PLACE) & ~BIT(MIXED), FE_FLOAT64 + 1, build_copy, ""},
    {FE_OP_BROADCAST_TO, EVERY, ANY_SHAPE & ~BIT(MIXED), 2, build_copy, ""},
    UNARY(NEG, NUMERIC, "x 0"),
    UNARY(ABS, NUMERIC, "x 0"),
    UNARY(SIGN, EVERY, "x"),
    UNARY(FLOOR, NUMERIC, "x 0"),
    UNARY(CEIL, NUMERIC, "x 0"),
    UNARY(ROUND, NUMERIC, "x 0"),
    UNARY(TRUNC, NUMERIC, "x 0"),
    UNARY(ROUND_TF32, EVERY, "x>f 0"),
    UNARY(RELU, NUMERIC, "x"),
    UNARY(BITWISE_NOT, INTEGERS, "x"),
    UNARY(NOT, EVERY, "x>b"),
    UNARY(ISNAN, EVERY, "x>b"),
    UNARY(ISFINITE, EVERY, "x>b"),
    UNARY(RECIPROCAL, EVERY, "x>f 0"),
    UNARY(SQRT, EVERY, "x>f"),
    UNARY(RSQRT, EVERY, "x>f"),
    UNARY(EXP, EVERY, "x>f"),
    UNARY(EXPM1, EVERY, "x>f"),
    UNARY(LOG, EVERY, "x>f"),
    UNARY(LOG2, EVERY, "x>f"),
    UNARY(LOG10, EVERY, "x>f"),
    UNARY(LOG1P, EVERY, "x>f"),
    UNARY(SIN, EVERY, "x>f"),
    UNARY(COS, EVERY, "x>f"),
    UNARY(TAN, EVERY, "x>f"),
    UNARY(TANH, EVERY, "x>f"),
    UNARY(ERF, EVERY, "x>f"),
    UNARY(SIGMOID, EVERY, "x>f"),
    UNARY(GELU, EVERY, "x>f"),
    UNARY(GELU_TANH, EVERY, "x>f"),
    UNARY(SILU, EVERY, "x>f"),
    UNARY(HARDSIGMOID, EVERY, "x>f"),
    UNARY(HARDSWISH, EVERY, "x>f"),
    ROW(ADD, EVERY, "xx"),
    ROW(SUB, NUMERIC, "xx"),
    ROW(MUL, EVERY, "xx 0"),
    ROW(DIV, EVERY, "xx>f 0"),
    ROW(FLOOR_DIV, NUMERIC, "xx"),
    ROW(TRUNC_DIV, NUMERIC, "xx"),
    ROW(REMAINDER, NUMERIC, "xx"),
    ROW(FMOD, NUMERIC, "xx"),
    ROW(POW, NUMERIC, "xx"),
    ROW(ATAN2, EVERY, "xx>f"),
    ROW(MAXIMUM, EVERY, "xx"),
    ROW(MINIMUM, EVERY, "xx"),
    ROW(BITWISE_AND, BOOLS | INTEGERS, "xx"),
    ROW(BITWISE_OR, BOOLS | INTEGERS, "xx"),
    ROW(BITWISE_XOR, BOOLS | INTEGERS, "xx"),
    ROW(EQ, EVERY, "xx>b"),
    ROW(NE, EVERY, "xx>b"),
    ROW(LT, EVERY, "xx>b"),
    ROW(LE, EVERY, "xx>b"),
    ROW(GT, EVERY, "xx>b"),
    ROW(GE, EVERY, "xx>b"),
    ROW(AND, EVERY, "xx>b"),
    ROW(OR, EVERY, "xx>b"),
    ROW(XOR, EVERY, "xx>b"),
    ROW(WHERE, EVERY, "cxx 0"),
    ROW(CLAMP, NUMERIC, "xxx"),
    ROW(ADD_SCALED, EVERY, "xxk"),
    ROW(ADDCMUL, NUMERIC, "xxxk"),
    ROW(ADDCDIV, EVERY, "xxxk>f"),
    ROW(LERP, EVERY, "xxx>f"),
    UNARY(LEAKY_RELU, EVERY, "xk>f"),
    UNARY(ELU, EVERY, "xkkk>f"),
    UNARY(SOFTPLUS, EVERY, "xkk>f"),
    ROW(RELU_BACKWARD, NUMERIC, "xx"),
    ROW(GELU_BACKWARD, EVERY, "xx>f"),
    ROW(GELU_TANH_BACKWARD, EVERY, "xx>f"),
    ROW(SILU_BACKWARD, EVERY, "xx>f"),
    ROW(HARDSIGMOID_BACKWARD, EVERY, "xx>f"),
    ROW(HARDSWISH_BACKWARD, EVERY, "xx>f"),
    ROW(CLAMP_BACKWARD, EVERY, "xxxx>f"),
    ROW(LEAKY_RELU_BACKWARD, EVERY, "xxk>f"),
    ROW(ELU_BACKWARD, EVERY, "xxkkk>f"),
    ROW(SOFTPLUS_BACKWARD, EVERY, "xxkk>f"),
    ROW(SIGMOID_BACKWARD, EVERY, "xx>f"),
    ROW(TANH_BACKWARD, EVERY, "xx>f"),
    ROW(MSE_LOSS, EVERY, "xx>f"),
    ROW(MSE_LOSS_BACKWARD, EVERY, "xxx>f"),
    ROW(SMOOTH_L1_LOSS, EVERY, "xxk>f"),
    ROW(SMOOTH_L1_LOSS_BACKWARD, EVERY, "xxxk>f"),
    ROW(BCE_LOSS, EVERY, "pp>f"),
    ROW(BCE_LOSS_BACKWARD, EVERY, "xpp>f"),
    ROW(BCE_LOGITS_LOSS, EVERY, "xp>f"),
    ROW(BCE_LOGITS_LOSS_BACKWARD, EVERY, "xxp>f"),
    {0}};
