/* Arithmetic, comparisons, activations, casts and fills. */
#include <math.h>

#include "kernel.h"

/* In place, the result changes its tensor's dtype. */
static void compare(pd_call *call) {
  const fe_tensor y = pd_output_as(call, 0, PD_BOOL);
  PD_SET(call, y, call->op, call->in[0], call->in[1]);
}

static void logical_not(pd_call *call) {
  const fe_tensor y = pd_output_as(call, 0, PD_BOOL);
  PD_SET(call, y, FE_OP_NOT, call->in[0]);
}

/* The real parts of an output, whose imaginary parts, if it has any, are set. */
static fe_tensor real_parts(pd_call *call, fe_tensor y, double imaginary) {
  if (y.rank <= call->outputs[0].only->sizes.rank || !y.rank) return y;
  pd_copy(call, pd_narrow(y, y.rank - 1, 1, 1), PD_REAL(imaginary));
  y.rank--;
  return y;
}

static void cast(pd_call *call) {
  const fe_tensor y = pd_output_as(call, 0, (pd_dtype)pd_integer(call, 0));
  pd_copy(call, real_parts(call, y, 0), call->in[0]);
}

static void scale(pd_call *call) {
  const fe_tensor x = call->in[0], y = pd_output(call, 0);
  const fe_tensor factor = pd_number(&call->attributes[0], x.dtype);
  const fe_tensor bias = pd_number(&call->attributes[1], x.dtype);
  if (pd_real(call, 1) == 0) {
    PD_SET(call, y, FE_OP_MUL, x, factor);
  } else if (pd_real(call, 0) == 1) {
    PD_SET(call, y, FE_OP_ADD, x, bias);
  } else if (pd_integer(call, 2)) {
    PD_SET(call, y, FE_OP_ADD_SCALED, bias, x, factor);
  } else {
    PD_SET(call, y, FE_OP_MUL, PD_GET(call, FE_OP_ADD, x, bias), factor);
  }
}

static void divide_integers(pd_call *call) {
  const fe_tensor y = pd_output(call, 0);
  if (pd_count(y) && !pd_holds_throughout(call, call->in[1])) {
    pd_throw(PD_INVALID_ARGUMENT, "Integer division by zero encountered in %s", call->name);
  }
  PD_SET(call, y, call->op, call->in[0], call->in[1]);
}

static void power(pd_call *call) {
  const fe_tensor x = call->in[0], y = pd_output(call, 0);
  if (pd_real(call, 0) == 2) {
    PD_SET(call, y, FE_OP_MUL, x, x);
  } else {
    PD_SET(call, y, FE_OP_POW, x, pd_number(&call->attributes[0], x.dtype));
  }
}

static void power_grad(pd_call *call) {
  const double exponent = pd_real(call, 0);
  const fe_tensor x = call->in[0], dx = pd_output(call, 0);
  if (exponent == 0) {
    pd_zero(call, dx);
    return;
  }
  const fe_tensor lowered = exponent == 2 ? x : PD_GET(call, FE_OP_POW, x, PD_REAL(exponent - 1));
  PD_SET(call, dx, FE_OP_ADDCMUL, PD_INTEGER(0), call->in[1], lowered, PD_REAL(exponent));
}

static void round_to_decimals(pd_call *call) {
  const fe_tensor x = call->in[0], y = pd_output(call, 0);
  if (!pd_integer(call, 0)) {
    PD_SET(call, y, FE_OP_ROUND, x);
    return;
  }
  const fe_tensor shift = PD_REAL(pow(10, pd_real(call, 0)));
  PD_SET(call, y, FE_OP_DIV, PD_GET(call, FE_OP_ROUND, PD_GET(call, FE_OP_MUL, x, shift)), shift);
}

static void gelu(pd_call *call) {
  PD_SET(call, pd_output(call, 0), pd_integer(call, 0) ? FE_OP_GELU_TANH : FE_OP_GELU, call->in[0]);
}

static void gelu_grad(pd_call *call) {
  const fe_op op = pd_integer(call, 0) ? FE_OP_GELU_TANH_BACKWARD : FE_OP_GELU_BACKWARD;
  PD_SET(call, pd_output(call, 0), op, call->in[1], call->in[0]);
}

/* Without a second tensor, SwiGLU takes the two halves of the first. */
static void split_if_alone(fe_tensor *gate, fe_tensor *value, bool is_alone) {
  if (!is_alone || gate->kind == FE_ABSENT) return;
  const int last = pd_dim(-1, gate->rank);
  const int64_t half = gate->sizes[last] / 2;
  *value = pd_narrow(*gate, last, half, half);
  *gate = pd_narrow(*gate, last, 0, half);
}

static void swiglu(pd_call *call) {
  fe_tensor gate = call->in[0], value = call->in[1];
  split_if_alone(&gate, &value, value.kind == FE_ABSENT);
  PD_SET(call, pd_output(call, 0), FE_OP_MUL, PD_GET(call, FE_OP_SILU, gate), value);
}

static void swiglu_grad(pd_call *call) {
  const bool is_alone = call->in[1].kind == FE_ABSENT;
  fe_tensor gate = call->in[0], value = call->in[1], dy = call->in[2];
  fe_tensor dgate = pd_output(call, 0), dvalue = is_alone ? PD_ABSENT : pd_output(call, 1);
  split_if_alone(&gate, &value, is_alone);
  split_if_alone(&dgate, &dvalue, is_alone);
  PD_SET(call, dvalue, FE_OP_MUL, PD_GET(call, FE_OP_SILU, gate), dy);
  PD_SET(call, dgate, FE_OP_SILU_BACKWARD, PD_GET(call, FE_OP_MUL, dy, value), gate);
}

static void add_n(pd_call *call) {
  const pd_tensors *list = &call->inputs[0];
  const pd_tensor *output = call->outputs[0].only;
  const fe_tensor y = pd_output(call, 0);
  fe_tensor total = PD_INTEGER(0), room = y;
  if (y.dtype != pd_wide(y.dtype) && list->count > 2) room = pd_scratch(call, y, FE_FLOAT32);
  for (size_t i = 0; i < list->count; i++) {
    if (list->items[i]->class_id != output->class_id) {
      pd_throw(PD_UNIMPLEMENTED, "add_n takes no sparse gradients on Ferrule's devices");
    }
    const fe_tensor x = pd_view(list->items[i], false);
    if (!list->items[i]->holder || !pd_count(x)) continue;
    if (total.kind == FE_ARRAY) PD_SET(call, room, FE_OP_ADD, total, x);
    total = total.kind == FE_ARRAY ? room : x;
  }
  pd_copy(call, y, total);
}

static void fill_with(pd_call *call, fe_tensor y, const pd_attribute *value) {
  pd_copy(call, real_parts(call, y, value->imaginary), pd_number(value, y.dtype));
}

static void fill(pd_call *call) { fill_with(call, pd_output(call, 0), &call->attributes[0]); }

static fe_tensor output_of_shape(pd_call *call, int dtype_index) {
  const pd_attribute *shape = &call->attributes[0];
  return pd_output_shaped(call, 0, shape->count, shape->items,
                          (pd_dtype)pd_integer(call, dtype_index));
}

static void full(pd_call *call) { fill_with(call, output_of_shape(call, 2), &call->attributes[1]); }

static void full_with_tensor(pd_call *call) {
  const fe_tensor y = output_of_shape(call, 1);
  pd_copy(call, y, pd_single(call->in[0]));
}

static void assign_value(pd_call *call) {
  const fe_tensor y = output_of_shape(call, 1);
  pd_copy(call, y, pd_upload_scalars(call, &call->attributes[2], y.rank, y.sizes));
}

/* Exact, where doubles would round the ends of the range. */
static uint64_t count_integers(int64_t start, int64_t end, int64_t step) {
  if (step > 0 ? end <= start : end >= start) return 0;
  const uint64_t span = (uint64_t)end - (uint64_t)start;
  return step > 0 ? (span - 1) / (uint64_t)step + 1 : (-span - 1) / -(uint64_t)step + 1;
}

static void arange(pd_call *call) {
  pd_attribute range[3] = {0};
  for (int i = 0; i < 3; i++) pd_read(call, call->inputs[i].only, &range[i]);
  const pd_dtype dtype = call->outputs[0].only->dtype;
  const pd_attribute *start = &range[0], *end = &range[1], *step = &range[2];
  if (step->real == 0) pd_throw(PD_INVALID_ARGUMENT, "The step of range op should not be 0.");
  bool are_whole = true;
  for (int i = 0; i < 3; i++) are_whole &= PD_INTEGERS >> call->inputs[i].only->dtype & 1;
  const double count = are_whole
                           ? (double)count_integers(start->integer, end->integer, step->integer)
                           : fmax(ceil((end->real - start->real) / step->real), 0);
  if (!(count < 0x1p62)) pd_throw(PD_INVALID_ARGUMENT, "arange cannot make %g numbers", count);
  const fe_tensor y = pd_output_shaped(call, 0, PD_SIZES((int64_t)count), dtype);
  PD_RUN(call, FE_OP_IOTA, PD_IN(pd_number(start, y.dtype), pd_number(step, y.dtype)), PD_OUT(y),
         .dims = FE_DIM(0));
}

#define UNARY(name, dtypes, formula) {name " x -> y", dtypes, "y = " formula}
#define BINARY(name, dtypes, formula) {name " a b -> y", dtypes, "y = " formula}
#define COMPARISON(name, op) {name " a b -> y", PD_REALS, NULL, compare, op}
/* A function, and its gradient in terms of its input or of its result. */
#define BY_INPUT(name, attributes, forward, backward)                  \
  {name " x" attributes " -> y", PD_FLOATS, "y = " forward}, {         \
    name "_grad x dy" attributes " -> dx", PD_FLOATS, "dx = " backward \
  }
#define BY_RESULT(name, attributes, forward, backward)                 \
  {name " x" attributes " -> y", PD_FLOATS, "y = " forward}, {         \
    name "_grad y dy" attributes " -> dx", PD_FLOATS, "dx = " backward \
  }
/* Where both are the extreme, each gets half. */
#define SHARE(output, wins) output " = dy * where(eq(a, b), 0.5, " wins "(a, b))"

const pd_kernel pd_elementwise_kernels[] = {
    BINARY("add", PD_REALS, "a + b"),
    BINARY("subtract", PD_NUMBERS, "a - b"),
    BINARY("multiply", PD_REALS, "a * b"),
    BINARY("divide", PD_FLOATS, "a / b"),
    BINARY("floor_divide", PD_FLOATS, "floor_div(a, b)"),
    BINARY("remainder", PD_FLOATS, "remainder(a, b)"),
    {"divide a b -> y", PD_INTEGERS, NULL, divide_integers, FE_OP_TRUNC_DIV},
    {"floor_divide a b -> y", PD_INTEGERS, NULL, divide_integers, FE_OP_FLOOR_DIV},
    {"remainder a b -> y", PD_INTEGERS, NULL, divide_integers, FE_OP_REMAINDER},
    BINARY("elementwise_pow", PD_NUMBERS, "pow(a, b)"),
    BINARY("maximum", PD_NUMBERS, "maximum(a, b)"),
    BINARY("minimum", PD_NUMBERS, "minimum(a, b)"),
    BINARY("bitwise_and", PD_BITS, "bitwise_and(a, b)"),
    BINARY("bitwise_or", PD_BITS, "bitwise_or(a, b)"),
    BINARY("bitwise_xor", PD_BITS, "bitwise_xor(a, b)"),
    {"add_grad a* b* dy axis:int -> da db", PD_FLOATS, "da = copy(dy); db = copy(dy)"},
    {"subtract_grad a* b* dy axis:int -> da db", PD_FLOATS, "da = copy(dy); db = -dy"},
    {"multiply_grad a b dy axis:int -> da db", PD_FLOATS, "da = dy * b; db = dy * a"},
    {"divide_grad a* b y dy axis:int -> da db", PD_FLOATS,
     "da = dy / b; db = addcdiv(0, dy * y, b, -1)"},
    {"elementwise_pow_grad a b dy -> da db", PD_FLOATS,
     "da = where(eq(b, 0), 0, addcmul(0, dy * b, pow(a, b - 1), 1));"
     "db = where(and(eq(a, 0), ge(b, 0)), 0, addcmul(0, dy * log(a), pow(a, b), 1))"},
    {"maximum_grad a b dy -> da db", PD_FLOATS, SHARE("da", "gt") ";" SHARE("db", "lt")},
    {"minimum_grad a b dy -> da db", PD_FLOATS, SHARE("da", "lt") ";" SHARE("db", "gt")},
    {"add_n x[] -> y", PD_NUMBERS, NULL, add_n},
    {"scale x factor:scalar bias:scalar is_after:bool -> y", PD_NUMBERS, NULL, scale},
    {"increment x step:float -> y", PD_NUMBERS, "y = x + step"},
    {"pow x exponent:scalar -> y", PD_NUMBERS, NULL, power},
    {"pow_grad x dy exponent:scalar -> dx", PD_FLOATS, NULL, power_grad},
    {"lerp a b weight -> y", PD_FLOATS, "y = lerp(a, b, weight)"},
    {"lerp_grad a* b* weight y* dy -> da db", PD_FLOATS,
     "da = addcmul(dy, dy, weight, -1); db = dy * weight"},
    {"clip x low:scalar high:scalar -> y", PD_NUMBERS, "y = clamp(x, low, high)"},
    {"clip_grad x dy low:scalar high:scalar -> dx", PD_FLOATS,
     "dx = where(and(ge(x, low), le(x, high)), dy, 0)"},
    {"where c a b -> y", PD_REALS, "y = where(c, a, b)"},
    {"where_grad c a* b* dy -> da db", PD_FLOATS, "da = where(c, dy, 0); db = where(c, 0, dy)"},
    {"masked_fill x mask value -> y", PD_REALS, "y = where(mask, value, x)"},
    {"masked_fill_grad x* mask value* dy -> dx dvalue", PD_FLOATS,
     "dx = where(mask, 0, dy); dvalue = where(mask, dy, 0)"},

    COMPARISON("equal", FE_OP_EQ),
    COMPARISON("not_equal", FE_OP_NE),
    COMPARISON("less_than", FE_OP_LT),
    COMPARISON("less_equal", FE_OP_LE),
    COMPARISON("greater_than", FE_OP_GT),
    COMPARISON("greater_equal", FE_OP_GE),
    COMPARISON("logical_and", FE_OP_AND),
    COMPARISON("logical_or", FE_OP_OR),
    COMPARISON("logical_xor", FE_OP_XOR),
    {"logical_not x -> y", PD_REALS, NULL, logical_not},
    UNARY("bitwise_not", PD_INTEGERS, "bitwise_not(x)"),
    UNARY("bitwise_not", PD_DTYPE(BOOL), "not(x)"),
    UNARY("isnan", PD_NUMBERS, "isnan(x)"),
    UNARY("isfinite", PD_NUMBERS, "isfinite(x)"),
    UNARY("isinf", PD_NUMBERS, "xor(not(isfinite(x)), isnan(x))"),

    UNARY("sign", PD_NUMBERS, "sign(x)"),
    UNARY("abs", PD_NUMBERS, "abs(x)"),
    {"abs_grad x dy -> dx", PD_FLOATS, "dx = dy * sign(x)"},
    UNARY("floor", PD_FLOATS, "floor(x)"),
    UNARY("ceil", PD_FLOATS, "ceil(x)"),
    {"round x decimals:int -> y", PD_FLOATS, NULL, round_to_decimals},
    {"floor_grad dy -> dx", PD_FLOATS, "dx = copy(0)"},
    {"ceil_grad dy -> dx", PD_FLOATS, "dx = copy(0)"},
    {"round_grad dy -> dx", PD_FLOATS, "dx = copy(0)"},
    BY_INPUT("square", "", "x * x", "addcmul(0, dy, x, 2)"),
    BY_RESULT("sqrt", "", "sqrt(x)", "addcdiv(0, dy, y, 0.5)"),
    BY_RESULT("rsqrt", "", "rsqrt(x)", "addcmul(0, dy * y, y * y, -0.5)"),
    BY_RESULT("reciprocal", "", "reciprocal(x)", "addcmul(0, dy * y, y, -1)"),
    BY_RESULT("exp", "", "exp(x)", "dy * y"),
    BY_RESULT("expm1", "", "expm1(x)", "addcmul(dy, dy, y, 1)"),
    BY_INPUT("log", "", "log(x)", "dy / x"),
    BY_INPUT("log2", "", "log2(x)", "addcdiv(0, dy, x, 1.4426950408889634)"),
    BY_INPUT("log10", "", "log10(x)", "addcdiv(0, dy, x, 0.4342944819032518)"),
    BY_INPUT("log1p", "", "log1p(x)", "dy / (x + 1)"),
    BY_INPUT("sin", "", "sin(x)", "dy * cos(x)"),
    BY_INPUT("cos", "", "cos(x)", "addcmul(0, dy, sin(x), -1)"),
    BY_INPUT("erf", "", "erf(x)", "addcmul(0, dy, exp(-(x * x)), 1.1283791670955126)"),

    BY_RESULT("relu", "", "relu(x)", "relu_backward(dy, y)"),
    BY_RESULT("relu6", "", "clamp(x, 0, 6)", "clamp_backward(dy, y, 0, 6)"),
    BY_RESULT("tanh", "", "tanh(x)", "tanh_backward(dy, y)"),
    BY_RESULT("sigmoid", "", "sigmoid(x)", "sigmoid_backward(dy, y)"),
    BY_INPUT("logsigmoid", "", "softplus(x, -1, 40)", "dy * sigmoid(-x)"),
    BY_INPUT("swish", "", "silu(x)", "silu_backward(dy, x)"),
    BY_INPUT("hardswish", "", "hardswish(x)", "hardswish_backward(dy, x)"),
    BY_RESULT("hardsigmoid", " slope:float offset:float",
              "clamp(add_scaled(offset, x, slope), 0, 1)", "clamp_backward(dy, y, 0, 1) * slope"),
    BY_INPUT("hardtanh", " low:float high:float", "clamp(x, low, high)",
             "clamp_backward(dy, x, low, high)"),
    BY_INPUT("leaky_relu", " slope:double", "leaky_relu(x, slope)",
             "leaky_relu_backward(dy, x, slope)"),
    BY_INPUT("softplus", " beta:double threshold:double", "softplus(x, beta, threshold)",
             "softplus_backward(dy, x, beta, threshold)"),
    UNARY("silu", PD_FLOATS, "silu(x)"),
    {"silu_grad x y* dy -> dx", PD_FLOATS, "dx = silu_backward(dy, x)"},
    {"elu x alpha:float -> y", PD_FLOATS, "y = elu(x, alpha, 1, 1)"},
    {"elu_grad x y dy alpha:float -> dx", PD_FLOATS, "dx = where(gt(x, 0), dy, dy * (y + alpha))"},
    {"gelu x is_approximate:bool -> y", PD_FLOATS, NULL, gelu},
    {"gelu_grad x dy is_approximate:bool -> dx", PD_FLOATS, NULL, gelu_grad},
    {"swiglu gate value? -> y", PD_FLOATS, NULL, swiglu},
    {"swiglu_grad gate value? dy -> dgate dvalue", PD_FLOATS, NULL, swiglu_grad},

    {"cast x dtype:dtype -> y", PD_REALS, NULL, cast},
    {"fill x* value:scalar -> y", PD_ALL, NULL, fill},
    {"full_like x* value:scalar dtype:dtype -> y", PD_ALL, NULL, fill},
    {"full shape:array value:scalar dtype:dtype -> y", PD_ALL, NULL, full},
    {"full_with_tensor value shape:array dtype:dtype -> y", PD_REALS, NULL, full_with_tensor},
    {"assign_value shape:ints dtype:dtype values:scalars -> y", PD_REALS, NULL, assign_value},
    {"arange_tensor start* end* step* -> y", PD_NUMBERS, NULL, arange},
    {0},
};
