/* Convolutions of lines and images in which each channel has one filter of its own.
 *
 * A padded image is parted into phases: its elements that lie a stride apart. All phases and the
 * result have one pitch, so that each tap is a shift of one long row, however narrow the image. */
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "ops/host/copy.h"
#include "ops/host/ops.h"
#include "ops/host/walk.h"

enum { BATCH, CHANNEL, SPACE };
enum { DOWN, ACROSS };

/* With channels last, these share a cache line. */
#define NEIGHBOURS 16
/* Beyond these, most of the phases' memory would be padding. */
#define MAX_STRIDE 4
#define MAX_REACH 256

typedef struct planes {
  float *base;
  int64_t batch_stride, channel_stride, sizes[2], strides[2];
} planes;

typedef struct plan {
  const fe_job *job;
  const fe_routines *routines;
  planes image, filters, result;
  int64_t stride[2], dilation[2], before[2];
  int64_t pitch, phase_length, result_length, margin, tap_count;
  atomic_bool lacks_memory;
} plan;

/* One thread's. Taps are in the order of their phases. */
typedef struct workspace {
  float *phases, *result, *weights;
  float (*totals)[FE_TAP_LANES];
  int64_t *offsets, *places; /* For each tap: in the rows that it reads, and in its filter. */
  int64_t phase_ends[MAX_STRIDE * MAX_STRIDE];
} workspace;

/* A line is an image of one row. */
static planes planes_of(const fe_tensor *tensor) {
  const int last = tensor->rank - 1;
  const bool is_line = last == SPACE;
  return (planes){(float *)fe_array_of(tensor, FE_FLOAT32, FE_FLOAT32).base,
                  tensor->strides[BATCH],
                  tensor->strides[CHANNEL],
                  {is_line ? 1 : tensor->sizes[SPACE], tensor->sizes[last]},
                  {is_line ? 0 : tensor->strides[SPACE], tensor->strides[last]}};
}

static float *plane_at(const planes *all, int64_t sample, int64_t channel) {
  return all->base + sample * all->batch_stride + channel * all->channel_stride;
}

static int64_t phase_count(const plan *p) { return p->stride[DOWN] * p->stride[ACROSS]; }

static void list_taps(const plan *p, workspace *w) {
  const bool spreads = p->job->op == FE_OP_CONVOLUTION_INPUT_BACKWARD;
  for (int64_t phase = 0, tap = 0; phase < phase_count(p); w->phase_ends[phase++] = tap) {
    for (int64_t i = 0; i < p->filters.sizes[DOWN]; i++) {
      for (int64_t j = 0; j < p->filters.sizes[ACROSS]; j++) {
        const int64_t y = i * p->dilation[DOWN], x = j * p->dilation[ACROSS];
        if (y % p->stride[DOWN] * p->stride[ACROSS] + x % p->stride[ACROSS] != phase) continue;
        const int64_t shift = y / p->stride[DOWN] * p->pitch + x / p->stride[ACROSS];
        w->offsets[tap] = spreads ? -shift : phase * p->phase_length + shift;
        w->places[tap++] = i * p->filters.strides[DOWN] + j * p->filters.strides[ACROSS];
      }
    }
  }
}

/* Between an image and its phases, whose padding is left alone. */
static void move_phases(const plan *p, float *image, float *phases, bool is_outward) {
  for (int64_t phase = 0; phase < phase_count(p); phase++) {
    const int64_t own[] = {phase / p->stride[ACROSS], phase % p->stride[ACROSS]};
    const int64_t dense[] = {p->pitch, 1};
    int64_t sizes[2], strides[2];
    float *outer = image, *inner = phases + phase * p->phase_length;
    for (int d = DOWN; d <= ACROSS; d++) {
      const int64_t skipped = fe_divide_up(fe_most(p->before[d] - own[d], 0), p->stride[d]);
      const int64_t first = skipped * p->stride[d] + own[d] - p->before[d];
      sizes[d] = fe_divide_up(fe_most(p->image.sizes[d] - first, 0), p->stride[d]);
      strides[d] = p->image.strides[d] * p->stride[d];
      outer += sizes[d] ? first * p->image.strides[d] : 0;
      inner += skipped * dense[d];
    }
    if (is_outward) {
      p->routines->move_rows(inner, dense, outer, strides, sizes);
    } else {
      p->routines->move_rows(outer, strides, inner, dense, sizes);
    }
  }
}

static void run_plane(const plan *p, const workspace *w, int64_t sample, int64_t channel) {
  const fe_routines *routines = p->routines;
  const int64_t dense[] = {p->pitch, 1};
  float *image = plane_at(&p->image, sample, channel);
  float *result = plane_at(&p->result, sample, channel);
  const fe_taps all = {w->phases, w->offsets, p->tap_count, p->result_length};
  if (p->job->op != FE_OP_CONVOLUTION)
    routines->move_rows(result, p->result.strides, w->result, dense, p->result.sizes);
  if (p->job->op != FE_OP_CONVOLUTION_INPUT_BACKWARD) move_phases(p, image, w->phases, false);
  if (p->job->op == FE_OP_CONVOLUTION_WEIGHT_BACKWARD) {
    routines->match(&all, w->result, w->totals + channel % NEIGHBOURS * p->tap_count);
    return;
  }
  const float *filter = plane_at(&p->filters, channel, 0);
  for (int64_t tap = 0; tap < p->tap_count; tap++) w->weights[tap] = filter[w->places[tap]];
  if (p->job->op == FE_OP_CONVOLUTION) {
    const fe_tensor *bias = &p->job->operands[2];
    const float *biases =
        bias->kind ? (float *)fe_array_of(bias, FE_FLOAT32, FE_FLOAT32).base : NULL;
    routines->filter(&all, w->weights, biases ? biases[channel * bias->strides[0]] : 0, w->result);
    routines->move_rows(w->result, dense, result, p->result.strides, p->result.sizes);
    return;
  }
  for (int64_t phase = 0, tap = 0; phase < phase_count(p); tap = w->phase_ends[phase++]) {
    const fe_taps own = {w->result, w->offsets + tap, w->phase_ends[phase] - tap, p->phase_length};
    routines->filter(&own, w->weights + tap, 0, w->phases + phase * p->phase_length);
  }
  move_phases(p, image, w->phases, true);
}

/* The zeros between the gradient's rows make a NaN of any infinity that they meet. This has none.
 */
static double match_exactly(const plan *p, const workspace *w, int64_t channel, int64_t tap) {
  double total = 0;
  for (int64_t sample = 0; sample < p->job->operands[0].sizes[BATCH] && !isnan(total); sample++) {
    const float *grad = plane_at(&p->result, sample, channel);
    move_phases(p, plane_at(&p->image, sample, channel), w->phases, false);
    for (int64_t y = 0; y < p->result.sizes[DOWN]; y++) {
      for (int64_t x = 0; x < p->result.sizes[ACROSS]; x++) {
        total += (double)grad[y * p->result.strides[DOWN] + x * p->result.strides[ACROSS]] *
                 w->phases[w->offsets[tap] + y * p->pitch + x];
      }
    }
  }
  return total;
}

static void store_totals(const plan *p, const workspace *w, int64_t channel) {
  for (int64_t tap = 0; tap < p->tap_count; tap++) {
    float *lanes = w->totals[channel % NEIGHBOURS * p->tap_count + tap];
    double total = 0;
    for (int lane = 0; lane < FE_TAP_LANES; lane++) total += lanes[lane];
    memset(lanes, 0, sizeof *w->totals);
    plane_at(&p->filters, channel, 0)[w->places[tap]] =
        (float)(isnan(total) ? match_exactly(p, w, channel, tap) : total);
  }
}

static void run_channels(void *context, int64_t first, int64_t end) {
  plan *p = context;
  const int64_t taps = fe_padded(p->tap_count, FE_TAP_LANES);
  const int64_t phases = phase_count(p) * p->phase_length + p->margin + FE_TAP_GRAIN;
  const int64_t count =
      phases + p->margin + p->phase_length + taps * (5 + NEIGHBOURS * FE_TAP_LANES);
  void *scratch;
  if (fe_scratch_allocate(count, sizeof(float), &scratch) != FE_OK) {
    p->lacks_memory = true;
    return;
  }
  memset(scratch, 0, (size_t)count * sizeof(float));
  workspace w = {.offsets = scratch};
  w.places = w.offsets + taps;
  w.weights = (float *)(w.places + taps);
  w.totals = (float (*)[FE_TAP_LANES])(w.weights + taps);
  w.phases = (float *)(w.totals + taps * NEIGHBOURS);
  w.result = w.phases + phases + p->margin;
  list_taps(p, &w);
  for (int64_t last; first < end; first = last) {
    last = fe_least(first + NEIGHBOURS, end);
    for (int64_t sample = 0; sample < p->job->operands[0].sizes[BATCH]; sample++) {
      for (int64_t channel = first; channel < last; channel++) run_plane(p, &w, sample, channel);
    }
    if (p->job->op != FE_OP_CONVOLUTION_WEIGHT_BACKWARD) continue;
    for (int64_t channel = first; channel < last; channel++) store_totals(p, &w, channel);
  }
  free(scratch);
}

bool fe_host_is_depthwise(const fe_job *job) {
  const fe_window *window = &job->window;
  if (job->dtype != FE_FLOAT32 || window->rank > 2 || window->groups == 1) return false;
  for (int i = 0; i < job->input_count + job->output_count; i++) {
    const fe_tensor *operand = &job->operands[i];
    if (operand->kind == FE_ABSENT) continue;
    if (operand->kind != FE_ARRAY || operand->dtype != FE_FLOAT32 || !fe_tensor_count(operand))
      return false;
  }
  const fe_tensor *filters =
      job->op == FE_OP_CONVOLUTION_WEIGHT_BACKWARD ? fe_job_output(job, 0) : &job->operands[1];
  for (int d = 0; d < window->rank; d++) {
    if (window->stride[d] > MAX_STRIDE || window->dilation[d] > MAX_REACH / window->size[d] ||
        fe_most(window->padding_before[d], window->padding_after[d]) > MAX_REACH) {
      return false;
    }
  }
  return filters->sizes[0] == window->groups && filters->sizes[1] == 1;
}

fe_status fe_host_convolve_depthwise(const fe_job *job) {
  const fe_window *window = &job->window;
  const fe_tensor *first = &job->operands[0], *second = first + 1, *output = fe_job_output(job, 0);
  const bool is_forward = job->op == FE_OP_CONVOLUTION;
  const bool matches = job->op == FE_OP_CONVOLUTION_WEIGHT_BACKWARD;
  plan p = {.job = job,
            .routines = fe_routines_for(FE_FLOAT32),
            .image = planes_of(is_forward ? first
                               : matches  ? second
                                          : output),
            .filters = planes_of(matches ? output : second),
            .result = planes_of(is_forward ? output : first)};
  int64_t sizes[2], reaches[2];
  for (int d = DOWN; d <= ACROSS; d++) {
    const int given = d + window->rank - 2;
    p.stride[d] = given < 0 ? 1 : window->stride[given];
    p.dilation[d] = given < 0 ? 1 : window->dilation[given];
    p.before[d] = given < 0 ? 0 : window->padding_before[given];
    reaches[d] = (p.filters.sizes[d] - 1) * p.dilation[d] / p.stride[d];
    sizes[d] = fe_most(fe_divide_up(p.before[d] + p.image.sizes[d], p.stride[d]),
                       p.result.sizes[d] + reaches[d]);
  }
  p.pitch = sizes[ACROSS];
  p.phase_length = fe_padded(sizes[DOWN] * p.pitch, FE_TAP_GRAIN);
  p.result_length = fe_padded(p.result.sizes[DOWN] * p.pitch, FE_TAP_GRAIN);
  p.margin = fe_padded(reaches[DOWN] * p.pitch + reaches[ACROSS], FE_TAP_GRAIN);
  p.tap_count = p.filters.sizes[DOWN] * p.filters.sizes[ACROSS];
  const int64_t grain = fe_grain_for(first->sizes[BATCH] * p.result_length);
  fe_parallel(window->groups, fe_padded(grain, NEIGHBOURS), run_channels, &p);
  return p.lacks_memory ? fe_fail(FE_NO_HOST_MEMORY, "no host memory for a padded image") : FE_OK;
}
