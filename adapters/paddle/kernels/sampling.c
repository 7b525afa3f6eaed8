/* Random numbers. Their place in Philox's sequence is kept in Paddle's generator for the device, so
 * its seeds and saved states work as they do on a GPU. */
#include <math.h>
#include <stdlib.h>

#include "kernel.h"

void pd_claim(pd_call *call, fe_sampling *sampling, int64_t seed) {
  if (!seed && fe_stream_graph(call->stream)) {
    pd_throw(PD_UNIMPLEMENTED, "%s cannot draw random numbers within a CUDA graph", call->name);
  }
  sampling->struct_size = sizeof *sampling;
  fe_generator *counter;
  pd_check(fe_generator_create((uint64_t)seed, &counter));
  fe_philox end = {0};
  fe_status status = fe_sampling_claim(sampling, fe_stream_device(call->stream), counter);
  if (status == FE_OK) status = fe_generator_tell(counter, &end);
  fe_generator_destroy(counter);
  pd_check(status);
  if (!seed)
    sampling->start = paddle.advance_generator(paddle.generator(call->context), end.offset);
}

static void draw(pd_call *call, fe_sampling sampling, int64_t seed, fe_tensor y, fe_tensor input,
                 fe_tensor mask) {
  if (!pd_count(y)) return;
  sampling.dtype = y.dtype;
  sampling.count = (uint64_t)pd_count(y);
  sampling.struct_size = sizeof sampling;
  fe_generator *generator =
      !seed && fe_stream_graph(call->stream) ? pd_graph_generator(call) : NULL;
  if (!generator) pd_claim(call, &sampling, seed);
  PD_RUN(call, FE_OP_SAMPLE, PD_IN(input), PD_OUT(y, mask), .sampling = &sampling,
         .generator = generator);
}

static void draw_between(pd_call *call, fe_distribution distribution, int first, int64_t seed,
                         fe_tensor y) {
  const fe_sampling sampling = {0, distribution, .a = pd_real(call, first),
                                .b = pd_real(call, first + 1)};
  draw(call, sampling, seed, y, PD_ABSENT, PD_ABSENT);
}

static fe_tensor shaped_output(pd_call *call, int shape, int dtype) {
  return pd_output_shaped(call, 0, call->attributes[shape].count, call->attributes[shape].items,
                          (pd_dtype)pd_integer(call, dtype));
}

static void uniform(pd_call *call) {
  draw_between(call, FE_UNIFORM, 2, pd_integer(call, 4), shaped_output(call, 0, 1));
}

static void uniform_inplace(pd_call *call) {
  draw_between(call, FE_UNIFORM, 0, pd_integer(call, 2), pd_output(call, 0));
}

static void gaussian(pd_call *call) {
  draw_between(call, FE_NORMAL, 1, pd_integer(call, 3), shaped_output(call, 0, 4));
}

static void gaussian_inplace(pd_call *call) {
  draw_between(call, FE_NORMAL, 0, pd_integer(call, 2), pd_output(call, 0));
}

/* Inverts the normal distribution's CDF on uniform numbers, by Newton's method. erf is concave
 * above 0, and Pólya's formula starts below the root, so it closes in from one side. */
static void truncated_gaussian(pd_call *call) {
  const double mean = pd_real(call, 1), unit = pd_real(call, 2) * M_SQRT2;
  const double low = pd_real(call, 4), high = pd_real(call, 5);
  const fe_tensor y = shaped_output(call, 0, 6), level = pd_scratch(call, y, pd_wide(y.dtype));
  const fe_tensor zero = PD_INTEGER(0), one = PD_INTEGER(1);
  const double edge = 1 - (level.dtype == FE_FLOAT64 ? 0x1p-53 : 0x1p-24);
  const fe_sampling sampling = {0, FE_UNIFORM, .a = fmax(erf((low - mean) / unit), -edge),
                                .b = fmin(erf((high - mean) / unit), edge)};
  draw(call, sampling, pd_integer(call, 3), level, PD_ABSENT, PD_ABSENT);
  const fe_tensor x = PD_GET(call, FE_OP_ADDCMUL, zero, level, level, PD_INTEGER(-1));
  PD_SET(call, x, FE_OP_LOG1P, x);
  PD_SET(call, x, FE_OP_MUL, x, PD_REAL(-M_PI_4));
  PD_SET(call, x, FE_OP_SQRT, x);
  PD_SET(call, x, FE_OP_MUL, x, PD_GET(call, FE_OP_SIGN, level));
  const fe_tensor error = pd_scratch(call, x, x.dtype), flatness = pd_scratch(call, x, x.dtype);
  for (int step = 0; step < 5; step++) {
    PD_SET(call, error, FE_OP_ERF, x);
    PD_SET(call, error, FE_OP_SUB, error, level);
    PD_SET(call, flatness, FE_OP_ADDCMUL, zero, x, x, one);
    PD_SET(call, flatness, FE_OP_EXP, flatness);
    PD_SET(call, x, FE_OP_ADDCMUL, x, error, flatness, PD_REAL(-1 / M_2_SQRTPI));
  }
  PD_SET(call, x, FE_OP_ADD_SCALED, PD_REAL(mean), x, PD_REAL(unit));
  PD_SET(call, y, FE_OP_CLAMP, x, PD_REAL(low), PD_REAL(high));
}

static void randint(pd_call *call) {
  const int64_t low = pd_integer(call, 0), high = pd_integer(call, 1);
  const fe_sampling sampling = {0, FE_INTEGERS, .base = low, .range = (uint64_t)(high - low)};
  draw(call, sampling, 0, shaped_output(call, 2, 3), PD_ABSENT, PD_ABSENT);
}

static void randperm(pd_call *call) {
  const fe_tensor y = pd_output(call, 0), keys = pd_scratch(call, y, FE_INT64);
  const fe_tensor order = pd_scratch(call, y, FE_INT64);
  draw(call, (fe_sampling){0, FE_NATURALS}, 0, keys, PD_ABSENT, PD_ABSENT);
  PD_RUN(call, FE_OP_SORT, PD_IN(keys), PD_OUT(pd_scratch(call, y, FE_INT64), order),
         .dims = FE_DIM(0));
  pd_copy(call, y, order);
}

static void bernoulli(pd_call *call) {
  const fe_tensor chances = PD_GET(call, FE_OP_COPY, call->in[0]);
  draw(call, (fe_sampling){0, FE_BERNOULLI_EACH}, 0, pd_output(call, 0), chances, PD_ABSENT);
}

static void exponential(pd_call *call) {
  draw(call, (fe_sampling){0, FE_EXPONENTIAL, .a = pd_real(call, 0)}, 0, pd_output(call, 0),
       PD_ABSENT, PD_ABSENT);
}

/* An element's own subsequence. */
typedef struct lane {
  fe_philox place;
  uint64_t index;
  uint32_t words[4];
} lane;

/* In (0, 1]. */
static float next_uniform(lane *lane) {
  const uint64_t word = lane->place.offset % 4;
  if (!word) fe_philox_words(lane->place, lane->index, lane->words);
  lane->place.offset++;
  return (float)lane->words[word] * 0x1p-32F + 0x1p-33F;
}

/* Below a rate of 64 this is Knuth's method, as in cuRAND. Counts add up, so a greater rate is
 * taken in pieces, until the normal distribution is close enough. */
static double count_arrivals(lane *lane, double rate) {
  if (rate > 4000) {
    const double radius = sqrt(-2 * log((double)next_uniform(lane)) * rate);
    return floor(rate + 0.5 + radius * sin(2 * M_PI * next_uniform(lane)));
  }
  double count = 0;
  for (int piece = 0; rate > 64 * piece; piece++) {
    float level = expf((float)fmin(rate - 64 * piece, 64)) * next_uniform(lane);
    while (level > 1) {
      level *= next_uniform(lane);
      count++;
    }
  }
  return count;
}

/* On the host, but from the device's generator, which Paddle's CPU kernel would not use. */
static void poisson(pd_call *call) {
  enum { CLAIMED_WORDS = 20 };
  const fe_tensor y = pd_output(call, 0), rates = pd_scratch(call, y, pd_wide(y.dtype));
  const size_t count = (size_t)pd_count(y), size_bytes = count * fe_dtype_size(rates.dtype);
  if (!count) return;
  pd_copy(call, rates, call->in[0]);
  const fe_philox start = paddle.advance_generator(paddle.generator(call->context), CLAIMED_WORDS);
  int64_t token;
  pd_check(fe_fallback_begin("paddle::poisson", &token));
  void *host = malloc(size_bytes);
  fe_status status = host ? fe_stream_download(call->stream, host, rates.address, size_bytes)
                          : fe_fail(FE_NO_HOST_MEMORY, "no host memory for %zu rates", count);
  if (status == FE_OK) status = fe_stream_synchronize(call->stream);
  for (size_t i = 0; host && status == FE_OK && i < count; i++) {
    if (rates.dtype == FE_FLOAT64) {
      ((double *)host)[i] = count_arrivals(&(lane){start, i}, ((double *)host)[i]);
    } else {
      ((float *)host)[i] = (float)count_arrivals(&(lane){start, i}, ((float *)host)[i]);
    }
  }
  if (status == FE_OK) status = fe_stream_upload(call->stream, rates.address, host, size_bytes);
  if (status == FE_OK) status = fe_stream_synchronize(call->stream);
  free(host);
  fe_fallback_end("paddle::poisson", token);
  pd_check(status);
  pd_copy(call, y, rates);
}

/* Paddle's GPU kernel waits for these checks too. */
static void check_weights(pd_call *call, fe_tensor weights, int64_t needed_count) {
  const fe_tensor zero = PD_INTEGER(0);
  const uint32_t row = FE_DIM(weights.rank - 1);
  const fe_tensor counts =
      PD_MAKE(call, FE_OP_SUM, PD_IN(PD_GET(call, FE_OP_GT, weights, zero)), .dims = row);
  const fe_tensor fits = PD_GET(call, FE_OP_AND, PD_GET(call, FE_OP_GE, weights, zero),
                                PD_GET(call, FE_OP_GE, counts, PD_INTEGER(needed_count)));
  if (pd_holds_throughout(call, fits)) return;
  pd_throw(PD_INVALID_ARGUMENT, "multinomial needs weights >= 0, of which %ld in each row are > 0",
           needed_count);
}

/* Each class waits for an exponential time, at the rate of its weight. The first to finish wins. */
static void multinomial(pd_call *call) {
  const fe_tensor weights = call->in[0];
  const int last = pd_dim(-1, weights.rank);
  fe_tensor shape = weights;
  const int64_t count = shape.sizes[last] = pd_integer(call, 0);
  const fe_tensor y = pd_output_shaped(call, 0, shape.rank, shape.sizes, PD_INT64);
  if (!pd_count(y)) return;
  const int64_t per_race = pd_integer(call, 1) ? 1 : count;
  check_weights(call, weights, per_race);
  const fe_tensor speeds = pd_scratch(call, weights, pd_wide(weights.dtype));
  const fe_tensor best = pd_scratch(call, pd_narrow(y, last, 0, per_race), speeds.dtype);
  for (int64_t done = 0; done < count; done += per_race) {
    draw(call, (fe_sampling){0, FE_EXPONENTIAL, .a = 1}, 0, speeds, PD_ABSENT, PD_ABSENT);
    PD_SET(call, speeds, FE_OP_DIV, weights, speeds);
    PD_RUN(call, FE_OP_TOPK, PD_IN(speeds, PD_INTEGER(per_race)),
           PD_OUT(best, pd_narrow(y, last, done, per_race)), .dims = FE_DIM(last),
           .flags = FE_OP_DESCENDING);
  }
}

enum { RATE, IS_TEST, MODE, SEED, IS_SEED_FIXED };

static bool upscales(const pd_call *call) { return pd_says(call, MODE, "upscale_in_train"); }

static fe_tensor as_flags(fe_tensor mask) {
  mask.dtype = FE_BOOL;
  return mask;
}

static void dropout_in_test(pd_call *call, fe_tensor x) {
  PD_SET(call, pd_output(call, 0), FE_OP_MUL, x,
         PD_REAL(upscales(call) ? 1 : 1 - pd_real(call, RATE)));
}

static void dropout(pd_call *call) {
  const fe_tensor x = call->in[0];
  if (pd_integer(call, IS_TEST)) {
    dropout_in_test(call, x);
    return;
  }
  pd_attribute seed = {.integer = pd_integer(call, IS_SEED_FIXED) ? pd_integer(call, SEED) : 0};
  if (call->in[1].kind) pd_read(call, call->inputs[1].only, &seed);
  const double kept = 1 - pd_real(call, RATE);
  const fe_tensor y = pd_output(call, 0);
  fe_tensor mask = as_flags(pd_output_as(call, 1, PD_UINT8));
  if (!mask.kind) mask = pd_scratch(call, y, FE_BOOL);
  if (upscales(call) && kept > 0) {
    const fe_sampling sampling = {0, FE_DROPOUT, .vector_width = pd_count(y) % 4 ? 1 : 4,
                                  .a = kept};
    draw(call, sampling, seed.integer, y, x, mask);
  } else {
    draw(call, (fe_sampling){0, FE_BERNOULLI, .a = kept}, seed.integer, mask, PD_ABSENT, PD_ABSENT);
    PD_SET(call, y, FE_OP_WHERE, mask, x, PD_INTEGER(0));
  }
}

static void dropout_grad(pd_call *call) {
  if (pd_integer(call, IS_TEST)) {
    dropout_in_test(call, call->in[1]);
    return;
  }
  const double kept = 1 - pd_real(call, RATE);
  const fe_sampling sampling = {sizeof sampling, FE_DROPOUT_GRADIENT,
                                .a = upscales(call) && kept > 0 ? 1 / kept : 1};
  PD_RUN(call, FE_OP_SAMPLE, PD_IN(call->in[1], as_flags(call->in[0])), PD_OUT(pd_output(call, 0)),
         .sampling = &sampling);
}

#define DROPOUT " rate:scalar is_test:bool mode:text"

const pd_kernel pd_sampling_kernels[] = {
    {"uniform shape:array dtype:dtype low:scalar high:scalar seed:int -> y", PD_FLOATS, NULL,
     uniform},
    {"uniform_inplace x* low:float high:float seed:int diagonals:int step:int value:float -> y",
     PD_FLOATS, NULL, uniform_inplace},
    {"gaussian shape:array mean:float deviation:float seed:int dtype:dtype -> y", PD_FLOATS, NULL,
     gaussian},
    {"gaussian_inplace x* mean:float deviation:float seed:int -> y", PD_FLOATS, NULL,
     gaussian_inplace},
    {"truncated_gaussian_random shape:ints mean:float deviation:float seed:int low:float"
     " high:float dtype:dtype -> y",
     PD_FLOATS, NULL, truncated_gaussian},
    {"randint low:int high:int shape:array dtype:dtype -> y", PD_INTEGERS, NULL, randint},
    {"randperm count:int dtype:dtype -> y", PD_NUMBERS, NULL, randperm},
    {"bernoulli chances -> y", PD_FLOATS, NULL, bernoulli},
    {"exponential x* rate:float -> y", PD_FLOATS, NULL, exponential},
    {"poisson rates -> y", PD_FLOATS, NULL, poisson},
    {"multinomial weights count:scalar replaces:bool -> y", PD_FLOATS, NULL, multinomial},
    {"dropout x seed?" DROPOUT " seed:int is_seed_fixed:bool -> y mask", PD_FLOATS, NULL, dropout},
    {"dropout_grad mask dy" DROPOUT " -> dx", PD_FLOATS, NULL, dropout_grad},
    {0},
};
