/* Softmax, and layer, RMS, group and batch norms. Paddle keeps statistics flat, in float32. */
#include "kernel.h"

static void softmax(pd_call *call) {
  const int dim = pd_dim(pd_integer(call, 0), call->in[0].rank);
  PD_RUN(call, call->op, PD_IN(pd_around(call->in[0], dim)),
         PD_OUT(pd_around(pd_output(call, 0), dim)), .dims = FE_DIM(1));
}

static void softmax_grad(pd_call *call) {
  const int dim = pd_dim(pd_integer(call, 0), call->in[0].rank);
  PD_RUN(call, call->op, PD_IN(pd_around(call->in[1], dim), pd_around(call->in[0], dim)),
         PD_OUT(pd_around(pd_output(call, 0), dim)), .dims = FE_DIM(1));
}

/* How a norm sees its tensors. */
typedef struct frame {
  fe_tensor x;
  uint32_t dims;        /* That it normalises. */
  uint32_t shared_dims; /* That its weight lacks. */
} frame;

static fe_tensor statistic(const frame *frame, fe_tensor flat) {
  return pd_reshape_as(flat, pd_reduced(frame->x, frame->dims));
}

static fe_tensor parameter(const frame *frame, fe_tensor flat) {
  return pd_reshape_as(flat, pd_reduced(frame->x, frame->shared_dims));
}

static fe_tensor wide_output(pd_call *call, int index) {
  return pd_output_as(call, index, pd_wide_dtype(&call->inputs[0]));
}

static frame rows_from(fe_tensor x, int dim) {
  x = pd_reshape(x, PD_SIZES(pd_span(x, 0, dim), pd_span(x, dim, x.rank)));
  return (frame){x, FE_DIM(1), FE_DIM(0)};
}

static fe_tensor inverse_deviation(pd_call *call, fe_tensor variance, double epsilon) {
  return PD_GET(call, FE_OP_RSQRT, PD_GET(call, FE_OP_ADD, variance, PD_REAL(epsilon)));
}

/* Layer and group norms have their weight and bias second and third, and epsilon first. */
static void normalize(pd_call *call, const frame *frame, fe_tensor y) {
  PD_RUN(call, FE_OP_LAYER_NORM,
         PD_IN(frame->x, parameter(frame, call->in[1]), parameter(frame, call->in[2]),
               PD_REAL(pd_real(call, 0))),
         PD_OUT(y, statistic(frame, wide_output(call, 1)), PD_ABSENT,
                statistic(frame, wide_output(call, 2))),
         .dims = frame->dims);
}

static void normalize_grad(pd_call *call, const frame *frame, const fe_tensor *statistics,
                           fe_tensor dy, fe_tensor dx) {
  const fe_tensor mean = statistic(frame, statistics[0]);
  const fe_tensor rstd = inverse_deviation(call, statistic(frame, statistics[1]), pd_real(call, 0));
  const fe_tensor dweight = call->inputs[1].only ? pd_output(call, 1) : PD_ABSENT;
  const fe_tensor dbias = call->inputs[2].only ? pd_output(call, 2) : PD_ABSENT;
  PD_RUN(call, FE_OP_NORM_WEIGHT_BACKWARD, PD_IN(dy, frame->x, mean, rstd),
         PD_OUT(parameter(frame, dweight), parameter(frame, dbias)), .dims = frame->shared_dims);
  PD_RUN(call, FE_OP_LAYER_NORM_BACKWARD,
         PD_IN(dy, frame->x, mean, rstd, parameter(frame, call->in[1])), PD_OUT(dx),
         .dims = frame->dims);
}

static frame layer_frame(const pd_call *call) {
  return rows_from(call->in[0], pd_dim(pd_integer(call, 1), call->in[0].rank));
}

static void layer_norm(pd_call *call) {
  const frame frame = layer_frame(call);
  normalize(call, &frame, pd_reshape_as(pd_output(call, 0), frame.x));
}

static void layer_norm_grad(pd_call *call) {
  const frame frame = layer_frame(call);
  normalize_grad(call, &frame, &call->in[3], pd_reshape_as(call->in[5], frame.x),
                 pd_reshape_as(pd_output(call, 0), frame.x));
}

/* [batch, channels, the rest]. */
static fe_tensor by_channel(fe_tensor x, const char *format) {
  if (x.kind == FE_ABSENT) return x;
  x = pd_channels_second(x, format);
  return pd_reshape(x, PD_SIZES(x.sizes[0], pd_span(x, 1, 2), pd_span(x, 2, x.rank)));
}

static fe_tensor by_group(const pd_call *call, fe_tensor x) {
  x = by_channel(x, call->attributes[2].text);
  const int64_t groups = pd_integer(call, 1);
  return pd_reshape(x, PD_SIZES(x.sizes[0], groups, x.sizes[1] / groups, x.sizes[2]));
}

static frame group_frame(const pd_call *call) {
  return (frame){by_group(call, call->in[0]), FE_DIM(2) | FE_DIM(3), FE_DIM(0) | FE_DIM(3)};
}

static void group_norm(pd_call *call) {
  const frame frame = group_frame(call);
  normalize(call, &frame, by_group(call, pd_output(call, 0)));
}

static void group_norm_grad(pd_call *call) {
  const frame frame = group_frame(call);
  normalize_grad(call, &frame, &call->in[4], by_group(call, call->in[6]),
                 by_group(call, pd_output(call, 0)));
}

static frame rms_frame(const pd_call *call) {
  const int count = call->attributes[0].count;
  return rows_from(call->in[0], pd_dim(count ? -count : -1, call->in[0].rank));
}

static void rms_norm(pd_call *call) {
  const frame frame = rms_frame(call);
  PD_RUN(
      call, FE_OP_RMS_NORM,
      PD_IN(frame.x, parameter(&frame, call->in[1]), PD_REAL(pd_real(call, 1))),
      PD_OUT(pd_reshape_as(pd_output(call, 0), frame.x), statistic(&frame, wide_output(call, 1))),
      .dims = frame.dims);
}

static void rms_norm_grad(pd_call *call) {
  const frame frame = rms_frame(call);
  const fe_tensor rstd = statistic(&frame, call->in[2]), dy = pd_reshape_as(call->in[3], frame.x);
  if (call->inputs[1].only) {
    PD_RUN(call, FE_OP_NORM_WEIGHT_BACKWARD, PD_IN(dy, frame.x, PD_ABSENT, rstd),
           PD_OUT(parameter(&frame, pd_output(call, 1))), .dims = frame.shared_dims);
  }
  PD_RUN(call, FE_OP_RMS_NORM_BACKWARD, PD_IN(dy, frame.x, rstd, parameter(&frame, call->in[1])),
         PD_OUT(pd_reshape_as(pd_output(call, 0), frame.x)), .dims = frame.dims);
}

static frame batch_frame(const pd_call *call, const char *format) {
  const uint32_t dims = FE_DIM(0) | FE_DIM(2);
  return (frame){by_channel(call->in[0], format), dims, dims};
}

static void apply_statistics(pd_call *call, double epsilon, const char *format) {
  const frame frame = batch_frame(call, format);
  const fe_tensor *in = call->in;
  PD_RUN(call, FE_OP_BATCH_NORM_INFERENCE,
         PD_IN(frame.x, parameter(&frame, in[3]), parameter(&frame, in[4]), PD_REAL(epsilon),
               parameter(&frame, in[1]), parameter(&frame, in[2])),
         PD_OUT(by_channel(pd_output(call, 0), format)));
  for (int i = 1; i <= 2; i++) pd_copy(call, pd_output(call, i), in[i]);
}

/* Where the batch's mean and inverse deviation go. */
static void allocate_saved(pd_call *call, const frame *frame, fe_tensor out_saved[2]) {
  const pd_dtype wide = pd_wide_dtype(&call->inputs[0]);
  for (int i = 0; i < 2; i++) {
    out_saved[i] = pd_output_shaped(call, 3 + i, PD_SIZES(frame->x.sizes[1]), wide);
    if (!out_saved[i].kind) out_saved[i] = pd_scratch(call, call->in[1], call->in[1].dtype);
  }
  pd_output_shaped(call, 5, PD_SIZES(0), wide);
}

/* Paddle's running variance is the biased one, and its momentum weighs the past. */
static void track(pd_call *call, fe_tensor mean, fe_tensor variance) {
  const fe_tensor weight = PD_REAL(1 - pd_real(call, 1));
  PD_SET(call, pd_output(call, 1), FE_OP_LERP, call->in[1], mean, weight);
  PD_SET(call, pd_output(call, 2), FE_OP_LERP, call->in[2], variance, weight);
}

static void batch_norm(pd_call *call) {
  const double epsilon = pd_real(call, 2);
  const char *format = call->attributes[3].text;
  const frame frame = batch_frame(call, format);
  const fe_tensor *in = call->in;
  fe_tensor saved[2];
  allocate_saved(call, &frame, saved);
  if ((pd_integer(call, 0) && !pd_integer(call, 5)) || pd_integer(call, 4)) {
    apply_statistics(call, epsilon, format);
    return;
  }
  PD_RUN(call, FE_OP_BATCH_NORM,
         PD_IN(frame.x, parameter(&frame, in[3]), parameter(&frame, in[4]), PD_REAL(epsilon)),
         PD_OUT(by_channel(pd_output(call, 0), format), statistic(&frame, saved[0]),
                statistic(&frame, saved[1])),
         .dims = frame.dims);
  const fe_tensor variance = PD_GET(call, FE_OP_POW, saved[1], PD_REAL(-2));
  PD_SET(call, variance, FE_OP_SUB, variance, PD_REAL(epsilon));
  PD_SET(call, variance, FE_OP_RELU, variance);
  track(call, saved[0], variance);
}

static void batch_norm_grad(pd_call *call) {
  const char *format = call->attributes[2].text;
  const frame frame = batch_frame(call, format);
  const fe_tensor *in = call->in, weight = parameter(&frame, in[1]);
  const fe_tensor dy = by_channel(in[8], format), dx = by_channel(pd_output(call, 0), format);
  const fe_tensor dweight = parameter(&frame, call->inputs[1].only ? pd_output(call, 1) : in[1]);
  const fe_tensor dbias = parameter(&frame, call->inputs[2].only ? pd_output(call, 2) : in[2]);
  if (!(pd_integer(call, 3) && !pd_integer(call, 5)) && !pd_integer(call, 4)) {
    PD_RUN(call, FE_OP_BATCH_NORM_BACKWARD,
           PD_IN(dy, frame.x, statistic(&frame, in[5]), statistic(&frame, in[6]), weight),
           PD_OUT(dx, dweight, dbias), .dims = frame.dims);
    return;
  }
  const fe_tensor rstd = inverse_deviation(call, statistic(&frame, in[4]), pd_real(call, 1));
  PD_RUN(call, FE_OP_NORM_WEIGHT_BACKWARD, PD_IN(dy, frame.x, statistic(&frame, in[3]), rstd),
         PD_OUT(dweight, dbias), .dims = frame.dims);
  PD_SET(call, dx, FE_OP_MUL, dy, weight.kind ? PD_GET(call, FE_OP_MUL, rstd, weight) : rstd);
}

/* As on a GPU, ranks count equally, whatever their batches. */
static fe_tensor mean_over_ranks(pd_call *call, const frame *frame, fe_tensor x) {
  const fe_tensor mean = PD_MAKE(call, FE_OP_MEAN, PD_IN(x), .dims = frame->dims);
  pd_average_over_ranks(call, mean);
  return statistic(frame, mean);
}

static void sync_batch_norm(pd_call *call) {
  if (pd_integer(call, 4)) pd_throw(PD_INVALID_ARGUMENT, "%s takes no global stats", call->name);
  const double epsilon = pd_real(call, 2);
  const char *format = call->attributes[3].text;
  const frame frame = batch_frame(call, format);
  const fe_tensor *in = call->in;
  fe_tensor saved[2], mean = in[1], variance = in[2];
  allocate_saved(call, &frame, saved);
  if (pd_integer(call, 0) && !pd_integer(call, 5)) {
    apply_statistics(call, epsilon, format);
  } else {
    const fe_tensor wide = PD_GET(call, FE_OP_COPY, frame.x);
    mean = mean_over_ranks(call, &frame, wide);
    PD_SET(call, wide, FE_OP_SUB, wide, mean);
    PD_SET(call, wide, FE_OP_MUL, wide, wide);
    variance = mean_over_ranks(call, &frame, wide);
    PD_RUN(call, FE_OP_BATCH_NORM_INFERENCE,
           PD_IN(frame.x, parameter(&frame, in[3]), parameter(&frame, in[4]), PD_REAL(epsilon),
                 mean, variance),
           PD_OUT(by_channel(pd_output(call, 0), format)));
    track(call, pd_reshape_as(mean, in[1]), pd_reshape_as(variance, in[2]));
  }
  pd_copy(call, saved[0], pd_reshape_as(mean, saved[0]));
  pd_copy(call, saved[1], pd_reshape_as(inverse_deviation(call, variance, epsilon), saved[1]));
}

/* The parameters' gradients are this rank's own, which DataParallel then averages. */
static void sync_batch_norm_grad(pd_call *call) {
  const char *format = call->attributes[2].text;
  const frame frame = batch_frame(call, format);
  const fe_tensor *in = call->in, dy = by_channel(in[6], format);
  const fe_tensor mean = statistic(&frame, in[3]), rstd = statistic(&frame, in[4]);
  PD_RUN(call, FE_OP_NORM_WEIGHT_BACKWARD, PD_IN(dy, frame.x, mean, rstd),
         PD_OUT(parameter(&frame, pd_output(call, 1)), parameter(&frame, pd_output(call, 2))),
         .dims = frame.dims);
  const fe_tensor wide = PD_GET(call, FE_OP_COPY, dy);
  if (!pd_integer(call, 3) || pd_integer(call, 5)) {
    const fe_tensor normal = PD_GET(call, FE_OP_SUB, frame.x, mean);
    PD_SET(call, normal, FE_OP_MUL, normal, rstd);
    const fe_tensor slope = mean_over_ranks(call, &frame, PD_GET(call, FE_OP_MUL, wide, normal));
    PD_SET(call, wide, FE_OP_SUB, wide, mean_over_ranks(call, &frame, wide));
    PD_SET(call, wide, FE_OP_ADDCMUL, wide, normal, slope, PD_INTEGER(-1));
  }
  PD_SET(call, by_channel(pd_output(call, 0), format), FE_OP_MUL, wide,
         PD_GET(call, FE_OP_MUL, rstd, parameter(&frame, in[1])));
}

#define LAYER " epsilon:float axis:int"
#define GROUP " epsilon:double groups:int format:text"
#define RMS " shape:longs epsilon:double"
#define BATCH " momentum:float epsilon:float format:text"

const pd_kernel pd_normalization_kernels[] = {
    {"softmax x axis:int -> y", PD_FLOATS, NULL, softmax, FE_OP_SOFTMAX},
    {"log_softmax x axis:int -> y", PD_FLOATS, NULL, softmax, FE_OP_LOG_SOFTMAX},
    {"softmax_grad y dy axis:int -> dx", PD_FLOATS, NULL, softmax_grad, FE_OP_SOFTMAX_BACKWARD},
    {"log_softmax_grad y dy axis:int -> dx", PD_FLOATS, NULL, softmax_grad,
     FE_OP_LOG_SOFTMAX_BACKWARD},
    {"layer_norm x weight? bias?" LAYER " -> y mean variance", PD_FLOATS, NULL, layer_norm},
    {"layer_norm_grad x weight? bias? mean variance dy" LAYER " -> dx dweight dbias", PD_FLOATS,
     NULL, layer_norm_grad},
    {"group_norm x weight? bias?" GROUP " -> y mean variance", PD_FLOATS, NULL, group_norm},
    {"group_norm_grad x weight? bias? y* mean variance dy" GROUP " -> dx dweight dbias", PD_FLOATS,
     NULL, group_norm_grad},
    {"rms_norm x weight?" RMS " -> y rstd", PD_FLOATS, NULL, rms_norm},
    {"rms_norm_grad x weight? rstd dy" RMS " -> dx dweight", PD_FLOATS, NULL, rms_norm_grad},
    {"batch_norm x mean variance weight? bias? is_test:bool" BATCH
     " is_frozen:bool tracks_in_test:bool -> y mean variance batch_mean batch_rstd reserve",
     PD_FLOATS, NULL, batch_norm},
    {"batch_norm_grad x weight? bias? mean? variance? batch_mean batch_rstd reserve? dy" BATCH
     " is_test:bool is_frozen:bool tracks_in_test:bool -> dx dweight dbias",
     PD_FLOATS, NULL, batch_norm_grad},
    {"sync_batch_norm x mean variance weight bias is_test:bool" BATCH
     " is_frozen:bool tracks_in_test:bool -> y mean variance batch_mean batch_rstd reserve",
     PD_FLOATS, NULL, sync_batch_norm},
    {"sync_batch_norm_grad x weight bias* batch_mean batch_rstd reserve? dy" BATCH
     " is_test:bool is_frozen:bool tracks_in_test:bool -> dx dweight dbias",
     PD_FLOATS, NULL, sync_batch_norm_grad},
    {0},
};
