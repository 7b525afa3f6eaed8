/* Ops on tensors, queued on a stream. See docs/api.md.
 *
 * Inputs broadcast and are promoted as in PyTorch, and a result is converted to its output's dtype.
 * float16 and bfloat16 are computed in float32 and rounded once. Real numbers become integers as in
 * PyTorch's CUDA kernels: they saturate, in int64 for uint8 and in 32 bits for other narrow dtypes,
 * and then wrap. NaN gives that type's highest bit, or 0 if neither it nor the real has 64.
 *
 * Comments give each op's operands, in order. `name?` may be absent or left off the end, and
 * `name=1` then has that value. Any input that is not a whole operand of the op's own shape, such
 * as `alpha`, may be a number or an array. */
#ifndef FERRULE_OPS_H
#define FERRULE_OPS_H

#include "ferrule/random.h"
#include "ferrule/tensor.h"

FE_BEGIN_C

/* The numbers are fixed for good. New ops are appended. */
typedef enum fe_op {
  /* Elementwise. The output may be larger than the inputs' broadcast shape, and may be an input. */
  FE_OP_COPY,         /* x -> y. Also a cast, and a fill. */
  FE_OP_BROADCAST_TO, /* x -> y. A copy that keeps the dtype, for drivers that take no strides. */
  /* x -> y. */
  FE_OP_NEG,
  FE_OP_ABS,
  FE_OP_SIGN,
  FE_OP_FLOOR,
  FE_OP_CEIL,
  FE_OP_ROUND, /* Halves go to the even neighbour. */
  FE_OP_TRUNC,
  FE_OP_RELU,
  FE_OP_BITWISE_NOT,
  /* x -> y, which is bool. */
  FE_OP_NOT,
  FE_OP_ISNAN,
  FE_OP_ISFINITE,
  /* x -> y, which is floating: integers count as float32, or as the output's floating dtype. */
  FE_OP_RECIPROCAL,
  FE_OP_SQRT,
  FE_OP_RSQRT,
  FE_OP_EXP,
  FE_OP_EXPM1,
  FE_OP_LOG,
  FE_OP_LOG2,
  FE_OP_LOG10,
  FE_OP_LOG1P,
  FE_OP_SIN,
  FE_OP_COS,
  FE_OP_TAN,
  FE_OP_TANH,
  FE_OP_ERF,
  FE_OP_SIGMOID,
  FE_OP_GELU,
  FE_OP_GELU_TANH,
  FE_OP_SILU,
  FE_OP_HARDSIGMOID,
  FE_OP_HARDSWISH,
  /* a, b -> y. As on NVIDIA's GPUs, an integer over 0 gives 0 for FE_OP_FLOOR_DIV, and otherwise
   * sets every bit, or only the low 32 if `a` has no others. */
  FE_OP_ADD,
  FE_OP_SUB,
  FE_OP_MUL,
  FE_OP_DIV, /* Floating, even for integers. */
  FE_OP_FLOOR_DIV,
  FE_OP_TRUNC_DIV,
  FE_OP_REMAINDER, /* Has the sign of b. */
  FE_OP_FMOD,      /* Has the sign of a. */
  FE_OP_POW,
  FE_OP_ATAN2,
  FE_OP_MAXIMUM, /* NaN if either is, as in every maximum, minimum and clamp. */
  FE_OP_MINIMUM,
  FE_OP_BITWISE_AND,
  FE_OP_BITWISE_OR,
  FE_OP_BITWISE_XOR,
  /* a, b -> y, which is bool. A number is first rounded, or wrapped, to the promoted dtype. */
  FE_OP_EQ,
  FE_OP_NE,
  FE_OP_LT,
  FE_OP_LE,
  FE_OP_GT,
  FE_OP_GE,
  FE_OP_AND,
  FE_OP_OR,
  FE_OP_XOR,
  FE_OP_WHERE,      /* condition, a, b -> y */
  FE_OP_CLAMP,      /* x, low, high -> y */
  FE_OP_ADD_SCALED, /* a, b, alpha -> a + alpha * b */
  FE_OP_ADDCMUL,    /* a, b, c, alpha -> a + alpha * b * c */
  FE_OP_ADDCDIV,    /* a, b, c, alpha -> a + alpha * b / c */
  FE_OP_LERP,       /* start, end, weight -> y */
  FE_OP_LEAKY_RELU, /* x, slope -> y */
  FE_OP_ELU,        /* x, alpha, scale, input_scale -> y */
  FE_OP_SOFTPLUS,   /* x, beta, threshold -> y */
  /* grad, then the forward op's inputs -> the gradient of its first. */
  FE_OP_RELU_BACKWARD,
  FE_OP_GELU_BACKWARD,
  FE_OP_GELU_TANH_BACKWARD,
  FE_OP_SILU_BACKWARD,
  FE_OP_HARDSIGMOID_BACKWARD,
  FE_OP_HARDSWISH_BACKWARD,
  FE_OP_CLAMP_BACKWARD, /* 0 at the bounds, as for PyTorch's hardtanh. */
  FE_OP_LEAKY_RELU_BACKWARD,
  FE_OP_ELU_BACKWARD,
  FE_OP_SOFTPLUS_BACKWARD,
  /* grad, the forward op's result -> the gradient of its input. */
  FE_OP_SIGMOID_BACKWARD,
  FE_OP_TANH_BACKWARD,
  /* The loss of each element, and backward ops as above. */
  FE_OP_MSE_LOSS, /* x, target -> y */
  FE_OP_MSE_LOSS_BACKWARD,
  FE_OP_SMOOTH_L1_LOSS, /* x, target, beta -> y */
  FE_OP_SMOOTH_L1_LOSS_BACKWARD,
  FE_OP_BCE_LOSS, /* probability, target -> y. Logarithms stop at -100. */
  FE_OP_BCE_LOSS_BACKWARD,
  FE_OP_BCE_LOGITS_LOSS, /* logit, target -> y */
  FE_OP_BCE_LOGITS_LOSS_BACKWARD,
  /* Elementwise too. The gradient is grad * grad_factor + l2 * param. Where `skip` is not 0, each
   * output is its input.
   *
   * param, grad, mean, variance, peak=0, lr, beta1, beta2, beta1_power, beta2_power, eps, l2=0,
   * decay=0, grad_factor=1, skip=0 -> param, mean, variance, peak?. The powers are of the step's
   * number, `decay` is AdamW's, and `peak` is AMSGrad's largest variance. */
  FE_OP_ADAM,
  /* param, grad, velocity=0, lr, momentum=0, dampening=0, nesterov=0, l2=0, grad_factor=1, skip=0
   * -> param, velocity?. For a first step, leave out the velocity and the dampening. */
  FE_OP_SGD,

  /* Reductions over `dims`, each of which keeps a size of 1. x -> y, unless stated. Sums, products,
   * means and scans work in the output's dtype, which is inferred as int64 for integers. */
  FE_OP_SUM,
  FE_OP_PROD,
  FE_OP_MEAN,
  FE_OP_AMAX,
  FE_OP_AMIN,
  FE_OP_ANY,
  FE_OP_ALL,
  FE_OP_ARGMAX, /* x -> index, y?. The first such element, counted row-major within `dims`. */
  FE_OP_ARGMIN,
  FE_OP_NORM,     /* x, p=2 -> y. `p` is a number, which may be 0 or infinite. */
  FE_OP_VARIANCE, /* x, correction=1 -> variance, mean? */

  /* Along the one dimension of `dims`. */
  FE_OP_CUMSUM,  /* x -> y */
  FE_OP_CUMPROD, /* x -> y */
  FE_OP_SORT,    /* x -> y, index?. Stable, with NaN largest. Takes FE_OP_DESCENDING. */
  FE_OP_TOPK,    /* x, k -> y, index?. The first `k`, a number, of that sort. */

  /* Normalising over `dims`. Statistics have the reduced shape, and at least float32. */
  FE_OP_SOFTMAX,              /* x -> y */
  FE_OP_LOG_SOFTMAX,          /* x -> y */
  FE_OP_SOFTMAX_BACKWARD,     /* grad, y -> dx */
  FE_OP_LOG_SOFTMAX_BACKWARD, /* grad, y -> dx */
  FE_OP_LAYER_NORM,           /* x, weight=1, bias=0, eps -> y, mean?, rstd?, variance? */
  FE_OP_LAYER_NORM_BACKWARD,  /* grad, x, mean, rstd, weight=1 -> dx */
  FE_OP_RMS_NORM,             /* x, weight=1, eps -> y, rstd? */
  FE_OP_RMS_NORM_BACKWARD,    /* grad, x, rstd, weight=1 -> dx */
  /* grad, x, mean=0, rstd -> dweight?, dbias?. Here `dims` are those that the weight lacks. */
  FE_OP_NORM_WEIGHT_BACKWARD,
  /* x, weight=1, bias=0, eps, running_mean=0, running_variance=0, momentum=0
   * -> y, mean?, rstd?, running_mean?, running_variance? */
  FE_OP_BATCH_NORM,
  FE_OP_BATCH_NORM_BACKWARD,  /* grad, x, mean, rstd, weight=1 -> dx?, dweight?, dbias? */
  FE_OP_BATCH_NORM_INFERENCE, /* x, weight=1, bias=0, eps, mean, variance -> y */

  /* a [..., M, K], b [..., K, N], bias?, alpha=1, beta=1 -> alpha * a b + beta * bias.
   * Leading dimensions broadcast. Works in the output's dtype if that is wider. */
  FE_OP_MATMUL,
  /* What FE_OP_MATMUL becomes, as a BLAS takes it: a [B, M, K], b [B, K, N], alpha, beta -> c,
   * updated, and not read if `beta` is 0. All have one dtype, and `alpha` and `beta` are numbers.
   * `c` has a last stride of 1, and the others have that or a middle stride of 1. The matrix's
   * other stride is at least the size of that dimension, and the first is not negative. If `alpha`
   * is 0, `a` and `b` are not read. */
  FE_OP_GEMM,

  /* An index out of range halts the device by the next synchronisation: see fault.h.
   *
   * x, and an index for each of `dims`, up to 8 -> y. Each element of y is x's at the same place,
   * but for the indexed dimensions. All have one rank, and broadcast in the other dimensions. Takes
   * FE_OP_WRAP_INDICES. */
  FE_OP_GATHER,
  FE_OP_SCATTER,            /* source, indices as above -> y, updated. The reverse of a gather. */
  FE_OP_SCATTER_ADD,        /* The same, adding, in no fixed order. */
  FE_OP_EMBEDDING,          /* table [V, D], index [...] -> y [..., D] */
  FE_OP_EMBEDDING_BACKWARD, /* grad, index, padding_index=-1 -> dtable, of the output's shape */
  /* `dims` is that of the classes, where `target` has size 1 and `weight` alone does not.
   * x, target, weight=1, ignore_index=-100 -> y, weights?. Both have the shape of `target`. */
  FE_OP_NLL_LOSS,
  /* grad, target, weight=1, ignore_index=-100 -> dx, of the output's shape */
  FE_OP_NLL_LOSS_BACKWARD,
  FE_OP_IOTA, /* start=0, step=1 -> y, of the output's shape. Counts along the one of `dims`. */
  FE_OP_TRIL, /* x, diagonal=0 -> y */
  FE_OP_TRIU, /* x, diagonal=0 -> y */

  /* With a `window`, on [N, C, ...]. A backward op's result has the shape of its output. */
  FE_OP_CONVOLUTION,                 /* x, weight [O, C / groups, ...], bias [O]? -> y */
  FE_OP_CONVOLUTION_INPUT_BACKWARD,  /* grad, weight -> dx. Also the transposed convolution. */
  FE_OP_CONVOLUTION_WEIGHT_BACKWARD, /* grad, x -> dweight */
  FE_OP_MAX_POOL,          /* x -> y, index?, row-major within a channel. Takes FE_OP_CEIL_MODE. */
  FE_OP_MAX_POOL_BACKWARD, /* grad, index -> dx. Needs no window. */
  FE_OP_AVG_POOL,          /* x, divisor? -> y. Takes FE_OP_CEIL_MODE and FE_OP_COUNT_PADDING. */
  FE_OP_AVG_POOL_BACKWARD, /* grad, divisor? -> dx. Takes the same flags. */

  /* q [..., L, E], k [..., S, E], v [..., S, F], scale, bias?, diagonal?
   * -> y [..., L, F], logsumexp [..., L, 1]?.
   * All have one rank, and k, v and the bias [..., L, S] broadcast. With the number `diagonal`,
   * query i sees keys up to i + diagonal. One that sees none gives 0. `sampling`, if any, is a
   * claimed FE_ATTENTION_DROPOUT for [..., L, S]. Never holds more than a slice of that matrix. */
  FE_OP_ATTENTION,
  /* grad, y, logsumexp, then the forward op's inputs -> dq, dk, dv, dbias? */
  FE_OP_ATTENTION_BACKWARD,

  /* input?, mask? -> y, mask?, as the call's `sampling` says, but for its arrays, dtype and count.
   * The shape is the output's, and the numbers are drawn in its row-major order. */
  FE_OP_SAMPLE,

  /* Loss scaling. `found` and `scale` have one element.
   * x, factor, found -> x * factor, found, which becomes 1 if an element of x is not finite. */
  FE_OP_UNSCALE,
  /* scale, streak, found, growth, backoff, interval -> scale, streak, as PyTorch's GradScaler. */
  FE_OP_UPDATE_SCALE,

  /* Elementwise. x -> y, as tensor cores read a float32: the nearest number with 11 significant
   * bits, and of two the even one. */
  FE_OP_ROUND_TF32,
} fe_op;

/* How an op gets done, in the order of preference. */
typedef enum fe_route {
  FE_ROUTE_BEST = 0,
  FE_ROUTE_DRIVER = 1, /* The driver's own op. */
  FE_ROUTE_KERNEL =
      2, /* Ferrule's kernel: generated, or in C if the host can address the device. */
  FE_ROUTE_WIDENED = 3, /* In a wider dtype that holds every value, with casts around it. */
  FE_ROUTE_LOWERED = 4, /* In other ops. */
  FE_ROUTE_HOST = 5,    /* A fallback: on the host, with copies and a wait for the stream. */
} fe_route;

typedef enum fe_op_flags {
  FE_OP_DESCENDING = 1,
  FE_OP_WRAP_INDICES = 2,  /* A negative index counts from the end. */
  FE_OP_CEIL_MODE = 4,     /* A last window may hang over the end. */
  FE_OP_COUNT_PADDING = 8, /* Padding counts towards an average's divisor. */
} fe_op_flags;

#define FE_MAX_WINDOW_RANK 3

/* Only the first `rank` of each array count. A convolution takes its size from the weight. */
typedef struct fe_window {
  int32_t rank;
  int64_t groups; /* Convolutions only. */
  int64_t size[FE_MAX_WINDOW_RANK], stride[FE_MAX_WINDOW_RANK], dilation[FE_MAX_WINDOW_RANK];
  int64_t padding_before[FE_MAX_WINDOW_RANK], padding_after[FE_MAX_WINDOW_RANK];
} fe_window;

/* A member of `fe_op_call.dims`. */
#define FE_DIM(dim) (1U << (dim))

/* Zero what an op does not use. Everything is only borrowed for the function's call. */
typedef struct fe_op_call {
  uint32_t struct_size;
  fe_op op;
  uint32_t input_count, output_count;
  const fe_tensor *inputs;
  fe_tensor *outputs;
  uint32_t dims; /* A set of dimensions of the inputs' broadcast shape. */
  uint32_t flags;
  const fe_window *window;
  const fe_sampling *sampling;
  /* For FE_OP_SAMPLE: claim the numbers from it, anew at each launch of a graph, which it must
   * outlive. Null if `sampling` has been claimed. */
  fe_generator *generator;
  fe_route route;    /* Insists on one, or FE_UNSUPPORTED. The parts of a lowering choose freely. */
  uint32_t reserved; /* 0. */
} fe_op_call;

/* Makes each of the call's outputs a row-major array, of the dtype and shape of that result, at the
 * null address. An op that takes its shape from its output needs that there already. */
FE_API FE_NODISCARD fe_status fe_op_infer(const fe_op_call *call);

/* Queues the call, or adds it to the graph that is being captured. Every array must lie in the
 * memory of the stream's device. No two elements of an output may share a place, unless it is being
 * filled, and only an elementwise op's outputs and those named as its inputs may be inputs too.
 *
 * Scratch comes from the device's allocator. If that or the driver fails, the outputs may be partly
 * written. Where the host can address the device, an op on an idle stream runs within the call. */
FE_API FE_NODISCARD fe_status fe_op_run(fe_stream *stream, const fe_op_call *call);

/* Runs the call now, on the calling thread alone, with arrays and scratch in the host's own memory.
 * Its `sampling` must have been claimed. Nothing checks that the arrays lie in live memory. */
FE_API FE_NODISCARD fe_status fe_op_run_on_host(const fe_op_call *call);

/* As `fe_op_run_on_host` on each call in turn, but in one pass over memory. The ops are
 * elementwise, other than copies and optimizers. Their arrays are dense rows of one length, and any
 * two are the same or do not overlap. If a call is refused, none has run. */
FE_API FE_NODISCARD fe_status fe_op_run_chain_on_host(const fe_op_call *calls, size_t call_count);

/* Queues copies of any number of arrays, one after another along `dim`, into `output`. */
FE_API FE_NODISCARD fe_status fe_op_concatenate(fe_stream *stream, const fe_tensor *inputs,
                                                size_t input_count, int dim,
                                                const fe_tensor *output);

/* FE_OP_ROUND_TF32 on the host's own memory. The two arrays may be one. */
FE_API void fe_round_tf32(const float *from, float *to, size_t count);

/* The enumerator in lower case, such as "layer_norm", or null past the last op. */
FE_API const char *fe_op_name(fe_op op);

/* "driver", "kernel", "widened", "lowered" or "host"; null for anything else. */
FE_API const char *fe_route_name(fe_route route);

/* The route that an op takes on inputs of `dtype`. It is FE_ROUTE_HOST if any part of the op falls
 * back. FE_UNSUPPORTED if the op is not defined for that dtype. */
FE_API FE_NODISCARD fe_status fe_op_route(fe_device *device, fe_op op, fe_dtype dtype,
                                          fe_route *out_route);

/* The file of the BLAS that does the host's large matrix products, or null if Ferrule's own kernel
 * does. FE_NOT_FOUND if FERRULE_BLAS names one that cannot be used. See docs/options.md. */
FE_API FE_NODISCARD fe_status fe_blas_path(const char **out_path);

/* A framework brackets with these an op of its own that it runs on the host, with copies. Under the
 * option `no_fallback`, the first returns FE_UNSUPPORTED. `name` is copied. */
FE_API FE_NODISCARD fe_status fe_fallback_begin(const char *name, int64_t *out_token);
FE_API void fe_fallback_end(const char *name, int64_t token);

typedef struct fe_fallback_cost {
  char name[112];
  uint64_t call_count;
  double seconds;
} fe_fallback_cost;

/* Writes up to `capacity` of the ops that have fallen back since the runtime started, costliest
 * first, and returns how many there are in all. */
FE_API size_t fe_fallback_list(fe_fallback_cost *out_costs, size_t capacity);

FE_END_C

#endif
