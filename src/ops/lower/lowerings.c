/* How each op is expressed in others. No op may lead back to itself. */
#include "ops/lower/lowerings.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "ops/lower/formula.h"
#include "ops/table.h"

typedef enum width { END, SAME, WIDE, WHOLE } width; /* The job's dtype, widened, or int64. */

typedef struct lowering {
  const char *formula;
  fe_procedure *procedure;
  const struct use {
    width width;
    fe_op op;
  } *uses; /* The procedure's, beside copies. */
} lowering;

/* clang-format off */
#define FORMULA(text) {.formula = (text)}
#define PROCEDURE(function, ...) {NULL, function, (const struct use[]){__VA_ARGS__, {0}}}
#define S(op) {SAME, FE_OP_##op}
#define W(op) {WIDE, FE_OP_##op}
#define I(op) {WHOLE, FE_OP_##op}

#define GELU_INNER "u = 0.7978845608028654 * (b + 0.044715 * b * b * b);"
#define STEP_GRADIENT "g = grad * grad_factor + l2 * param; stay = ne(skip, 0);"
#define ATTENTION_USES W(MATMUL), W(AMAX), W(SUB), W(EXP), W(SUM), W(MUL), W(EQ), W(WHERE), I(IOTA), I(LE)

static const lowering lowerings[FE_OP_COUNT] = {
    [FE_OP_BROADCAST_TO] = FORMULA("y = copy(a)"),
    [FE_OP_NEG] = FORMULA("y = a * -1"),
    [FE_OP_SUB] = FORMULA("y = a + -b"),
    [FE_OP_NE] = FORMULA("y = not(eq(a, b))"),
    [FE_OP_GT] = FORMULA("y = lt(b, a)"),
    [FE_OP_LE] = FORMULA("y = or(lt(a, b), eq(a, b))"),
    [FE_OP_GE] = FORMULA("y = le(b, a)"),
    [FE_OP_XOR] = FORMULA("y = ne(not(a), not(b))"),
    [FE_OP_ISNAN] = FORMULA("y = ne(a, a)"),
    [FE_OP_ISFINITE] = FORMULA("y = eq(a * 0, 0)"),
    [FE_OP_RELU] = FORMULA("y = where(lt(a, 0), 0, a)"),
    [FE_OP_RECIPROCAL] = FORMULA("y = 1 / a"),
    [FE_OP_RSQRT] = FORMULA("y = 1 / sqrt(a)"),
    [FE_OP_LOG2] = FORMULA("y = log(a) * 1.4426950408889634"),
    [FE_OP_LOG10] = FORMULA("y = log(a) * 0.4342944819032518"),
    [FE_OP_SIGMOID] = FORMULA("y = 1 / (1 + exp(-a))"),
    [FE_OP_GELU] = FORMULA("y = 0.5 * a * (1 + erf(a * 0.7071067811865476))"),
    [FE_OP_GELU_TANH] = FORMULA("y = a * sigmoid(1.5957691216057308 * (a + 0.044715 * a * a * a))"),
    [FE_OP_SILU] = FORMULA("y = a / (1 + exp(-a))"),
    [FE_OP_HARDSIGMOID] = FORMULA("y = clamp(a + 3, 0, 6) / 6"),
    [FE_OP_HARDSWISH] = FORMULA("y = a * clamp(a + 3, 0, 6) / 6"),
    [FE_OP_CLAMP] = FORMULA("y = minimum(maximum(a, b), c)"),
    [FE_OP_ADD_SCALED] = FORMULA("y = a + c * b"),
    [FE_OP_ADDCMUL] = FORMULA("y = a + d * (b * c)"),
    [FE_OP_ADDCDIV] = FORMULA("y = a + d * (b / c)"),
    /* From the nearer end, so that both ends are exact. */
    [FE_OP_LERP] = FORMULA("gap = b - a; y = where(lt(abs(c), 0.5), a + c * gap, b - gap * (1 - c))"),
    [FE_OP_LEAKY_RELU] = FORMULA("y = where(gt(a, 0), a, a * b)"),
    [FE_OP_ELU] = FORMULA("y = where(gt(a, 0), a * c, expm1(a * d) * b * c)"),
    [FE_OP_SOFTPLUS] = FORMULA("s = a * b; y = where(gt(s - c, 0), a, log1p(exp(s)) / b)"),

    [FE_OP_RELU_BACKWARD] = FORMULA("y = where(le(b, 0), 0, a)"),
    [FE_OP_GELU_BACKWARD] = FORMULA(
        "y = a * (0.5 * (1 + erf(b * 0.7071067811865476)) + b * 0.3989422804014327 * exp(-0.5 * b * b))"),
    [FE_OP_GELU_TANH_BACKWARD] = FORMULA(GELU_INNER "t = tanh(u);"
        "y = a * 0.5 * (1 + t) * (1 + b * (1 - t) * 0.7978845608028654 * (1 + 0.134145 * b * b))"),
    [FE_OP_SILU_BACKWARD] = FORMULA("s = sigmoid(b); y = a * s * (1 + b * (1 - s))"),
    [FE_OP_HARDSIGMOID_BACKWARD] = FORMULA("y = where(lt(abs(b), 3), a / 6, 0)"),
    [FE_OP_HARDSWISH_BACKWARD] = FORMULA("y = where(le(b, -3), 0, where(lt(b, 3), a * (b / 3 + 0.5), a))"),
    /* The product widens a half dtype, which would have the bounds rounded to it. */
    [FE_OP_CLAMP_BACKWARD] = FORMULA("x = b * 1; y = where(or(le(x, c), ge(x, d)), 0, a)"),
    [FE_OP_LEAKY_RELU_BACKWARD] = FORMULA("y = where(gt(b, 0), a, a * c)"),
    [FE_OP_ELU_BACKWARD] = FORMULA("y = where(le(b, 0), a * e * c * d * exp(b * e), a * d)"),
    [FE_OP_SOFTPLUS_BACKWARD] = FORMULA("s = b * c; y = where(gt(s - d, 0), a, a / (1 + exp(-s)))"),
    [FE_OP_SIGMOID_BACKWARD] = FORMULA("y = a * (1 - b) * b"),
    [FE_OP_TANH_BACKWARD] = FORMULA("y = a * (1 - b * b)"),

    [FE_OP_MSE_LOSS] = FORMULA("gap = a - b; y = gap * gap"),
    [FE_OP_MSE_LOSS_BACKWARD] = FORMULA("y = 2 * a * (b - c)"),
    [FE_OP_SMOOTH_L1_LOSS] = FORMULA(
        "gap = abs(a - b); y = where(lt(gap, c), 0.5 * gap * gap / c, gap - 0.5 * c)"),
    [FE_OP_SMOOTH_L1_LOSS_BACKWARD] = FORMULA(
        "gap = b - c; y = where(le(gap, -d), -a, where(ge(gap, d), a, a * gap / d))"),
    [FE_OP_BCE_LOSS] = FORMULA("y = (b - 1) * maximum(log1p(-a), -100) - b * maximum(log(a), -100)"),
    [FE_OP_BCE_LOSS_BACKWARD] = FORMULA("y = a * (b - c) / maximum((1 - b) * b, 0.000000000001)"),
    /* exp() never sees a positive argument, so it cannot overflow. */
    [FE_OP_BCE_LOGITS_LOSS] = FORMULA("y = (1 - b) * a + relu(-a) + log1p(exp(-abs(a)))"),
    [FE_OP_BCE_LOGITS_LOSS_BACKWARD] = FORMULA("y = a * (sigmoid(b) - c)"),
    [FE_OP_ADAM] = FORMULA(STEP_GRADIENT
        "m = mean + (1 - beta1) * (g - mean); v = beta2 * variance + (1 - beta2) * g * g;"
        "top = maximum(peak, v);"
        "step = lr / (1 - beta1_power) * m / (sqrt(top) / sqrt(1 - beta2_power) + eps);"
        "new_param = where(stay, param, param * (1 - lr * decay) - step);"
        "new_mean = where(stay, mean, m); new_variance = where(stay, variance, v);"
        "new_peak = where(stay, peak, top)"),
    [FE_OP_SGD] = FORMULA(STEP_GRADIENT "v = momentum * velocity + (1 - dampening) * g;"
        "new_param = where(stay, param, param - lr * where(ne(nesterov, 0), g + momentum * v, v));"
        "new_velocity = where(stay, velocity, v)"),

    [FE_OP_MEAN] = FORMULA("y = sum(x) / count"),
    [FE_OP_ANY] = FORMULA("y = ne(sum(not(x)), count)"),
    [FE_OP_ALL] = FORMULA("y = eq(sum(not(x)), 0)"),
    [FE_OP_ARGMAX] = FORMULA("y = amax(x); index = amin(where(or(eq(x, y), isnan(x)), position, count))"),
    [FE_OP_ARGMIN] = FORMULA("y = amin(x); index = amin(where(or(eq(x, y), isnan(x)), position, count))"),
    [FE_OP_NORM] = PROCEDURE(fe_lower_norm, W(ABS), W(MUL), W(POW), W(SQRT), W(SUM), W(AMAX), W(AMIN), S(NE)),
    /* Two passes: the mean of squares less the square of the mean cancels badly. */
    [FE_OP_VARIANCE] = FORMULA(
        "mean = mean(x); variance = sum(mse_loss(x, mean)) / maximum(count - correction, 0)"),
    [FE_OP_TOPK] = PROCEDURE(fe_lower_topk, S(SORT)),

    [FE_OP_SOFTMAX] = FORMULA("e = exp(x - amax(x)); y = e / sum(e)"),
    [FE_OP_LOG_SOFTMAX] = FORMULA("low = x - amax(x); y = low - log(sum(exp(low)))"),
    [FE_OP_SOFTMAX_BACKWARD] = FORMULA("dx = y * (grad - sum(grad * y))"),
    [FE_OP_LOG_SOFTMAX_BACKWARD] = FORMULA("dx = grad - exp(y) * sum(grad)"),
    [FE_OP_LAYER_NORM] = FORMULA("variance, mean = variance(x, 0); rstd = rsqrt(variance + eps);"
        "y = (x - mean) * rstd * weight + bias"),
    [FE_OP_LAYER_NORM_BACKWARD] = FORMULA("h = (x - mean) * rstd; g = grad * weight;"
        "dx = (g - mean(g) - h * mean(g * h)) * rstd"),
    [FE_OP_RMS_NORM] = FORMULA("rstd = rsqrt(mean(x * x) + eps); y = x * rstd * weight"),
    [FE_OP_RMS_NORM_BACKWARD] = FORMULA(
        "h = x * rstd; g = grad * weight; dx = (g - h * mean(g * h)) * rstd"),
    [FE_OP_NORM_WEIGHT_BACKWARD] = FORMULA(
        "dweight = sum(addcmul(0, grad, x - mean, rstd)); dbias = sum(grad)"),
    [FE_OP_BATCH_NORM] = FORMULA("y, mean, rstd, v = layer_norm(x, weight, bias, eps);"
        "new_running_mean = lerp(running_mean, mean, momentum);"
        "new_running_variance = lerp(running_variance, v * (count / (count - 1)), momentum)"),
    [FE_OP_BATCH_NORM_BACKWARD] = FORMULA("dweight, dbias = norm_weight_backward(grad, x, mean, rstd);"
        "dx = layer_norm_backward(grad, x, mean, rstd, weight)"),
    [FE_OP_BATCH_NORM_INFERENCE] = FORMULA(
        "y = addcmul(bias, x - mean, weight * rsqrt(variance + eps), 1)"),

    [FE_OP_MATMUL] = PROCEDURE(fe_lower_matmul, S(GEMM)),
    [FE_OP_ATTENTION] = PROCEDURE(fe_lower_attention, ATTENTION_USES, W(LOG), W(ADD), W(DIV)),
    [FE_OP_ATTENTION_BACKWARD] = PROCEDURE(fe_lower_attention_backward, ATTENTION_USES, W(ADD)),

    [FE_OP_EMBEDDING] = PROCEDURE(fe_lower_embedding, S(GATHER)),
    [FE_OP_EMBEDDING_BACKWARD] = PROCEDURE(fe_lower_embedding_backward, W(SCATTER_ADD)),
    [FE_OP_NLL_LOSS] = PROCEDURE(fe_lower_nll_loss, I(NE), I(WHERE), S(GATHER), W(MUL), W(NEG), W(WHERE)),
    [FE_OP_NLL_LOSS_BACKWARD] = PROCEDURE(fe_lower_nll_loss_backward, I(NE), I(WHERE), S(GATHER), W(MUL),
        W(NEG), W(WHERE), S(SCATTER)),
    [FE_OP_TRIL] = PROCEDURE(fe_lower_triangle, I(IOTA), I(LE), W(WHERE)),
    [FE_OP_TRIU] = PROCEDURE(fe_lower_triangle, I(IOTA), I(LE), W(WHERE)),

    [FE_OP_CONVOLUTION] = PROCEDURE(fe_lower_convolution, W(MATMUL), W(ADD)),
    [FE_OP_CONVOLUTION_INPUT_BACKWARD] = PROCEDURE(fe_lower_convolution_input, W(MATMUL), W(ADD)),
    [FE_OP_CONVOLUTION_WEIGHT_BACKWARD] = PROCEDURE(fe_lower_convolution_weight, W(MATMUL)),
    [FE_OP_MAX_POOL] = PROCEDURE(fe_lower_max_pool, W(AMAX), W(EQ), S(ISNAN), I(IOTA), I(WHERE), I(AMIN)),
    [FE_OP_MAX_POOL_BACKWARD] = PROCEDURE(fe_lower_max_pool_backward, W(SCATTER_ADD)),
    [FE_OP_AVG_POOL] = PROCEDURE(fe_lower_avg_pool, W(SUM), W(DIV)),
    [FE_OP_AVG_POOL_BACKWARD] = PROCEDURE(fe_lower_avg_pool_backward, W(SUM), W(DIV), W(ADD)),

    [FE_OP_UNSCALE] = PROCEDURE(fe_lower_unscale, W(MUL), W(SUM), W(ISNAN), W(WHERE)),
    [FE_OP_UPDATE_SCALE] = FORMULA("bad = ne(found, 0); next = streak + 1; due = eq(next, interval);"
        "grown = scale * growth; new_streak = where(or(bad, due), 0, next);"
        "new_scale = where(bad, scale * backoff, where(and(due, isfinite(grown)), grown, scale))"),
};
/* clang-format on */

/* Each is compiled at its first use, and kept. */
static fe_formula *_Atomic formulas[FE_OP_COUNT];

static fe_status formula_of(fe_op op, const fe_formula **out_formula) {
  fe_formula *kept = formulas[op], *made;
  if (!kept) {
    const fe_status status = fe_formula_compile(op, lowerings[op].formula, &made);
    if (status != FE_OK) return status;
    if (atomic_compare_exchange_strong(&formulas[op], &kept, made)) {
      kept = made;
    } else {
      free(made);
    }
  }
  *out_formula = kept;
  return FE_OK;
}

bool fe_lowering_exists(fe_op op) { return lowerings[op].formula || lowerings[op].procedure; }

size_t fe_lowering_needs(fe_op op, fe_dtype dtype, fe_need out_needs[FE_MAX_NEEDS]) {
  const fe_formula *formula;
  if (lowerings[op].formula) {
    return formula_of(op, &formula) == FE_OK ? fe_formula_needs(formula, op, dtype, out_needs) : 0;
  }
  size_t count = 0;
  /* A product of matrices that a BLAS takes as they are copies nothing. */
  if (op != FE_OP_MATMUL) out_needs[count++] = (fe_need){FE_OP_COPY, dtype};
  for (const struct use *use = lowerings[op].uses; use->width != END; use++) {
    const fe_dtype dtypes[] = {
        [SAME] = dtype, [WIDE] = fe_dtype_widened(dtype), [WHOLE] = FE_INT64};
    out_needs[count++] = (fe_need){use->op, dtypes[use->width]};
  }
  return count;
}

fe_status fe_lowering_run(fe_stream *stream, const fe_job *job, fe_job_runner run) {
  fe_scope scope = fe_scope_open(stream, job->dtype, run);
  const fe_formula *formula;
  if (lowerings[job->op].procedure) {
    lowerings[job->op].procedure(&scope, job);
  } else if ((scope.status = formula_of(job->op, &formula)) == FE_OK) {
    fe_formula_run(formula, &scope, job);
  }
  return fe_scope_close(&scope);
}
