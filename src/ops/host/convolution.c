/* Convolution and its gradients, as products whose left matrix is a walk over a padded image. */
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "ops/host/copy.h"
#include "ops/host/ops.h"
#include "ops/host/product.h"

enum { BATCH, CHANNEL, SPACE };

/* A row-major copy of an image, within zeroes. */
typedef struct frame {
  fe_tensor tensor;
  void *scratch;
} frame;

/* The job has been checked, which the compiler cannot know. */
static int rank_of(const fe_window *window) {
  if (window->rank < 1 || window->rank > FE_MAX_WINDOW_RANK) __builtin_unreachable();
  return window->rank;
}

static void clear_range(void *context, int64_t first, int64_t end) {
  memset((char *)context + first, 0, (size_t)(end - first));
}

static fe_status frame_image(const fe_job *job, const fe_tensor *image, const int64_t *before,
                             const int64_t *sizes, frame *out_frame) {
  fe_tensor *framed = &out_frame->tensor;
  *framed = *image;
  framed->dtype = fe_dtype_widened(job->dtype);
  int64_t plane = 1, offset = 0, image_plane = 1;
  for (int d = rank_of(&job->window) - 1; d >= 0; d--) {
    framed->strides[SPACE + d] = plane;
    offset += before[d] * plane;
    image_plane *= image->sizes[SPACE + d];
    if (__builtin_mul_overflow(plane, sizes[d], &plane) || plane >> 56) plane = INT64_C(1) << 56;
    if (plane >> 56) break;
  }
  const bool has_border = plane != image_plane;
  /* Planes that lie a power of two apart would compete for the same places in the cache. */
  if (plane % 128 == 0) plane += 16;
  const int64_t item = fe_item_bytes(framed->dtype);
  const int64_t planes = image->sizes[BATCH] * image->sizes[CHANNEL];
  FE_TRY(fe_scratch_allocate(planes, plane * item, &out_frame->scratch));
  if (!planes) return FE_OK;
  framed->strides[CHANNEL] = plane;
  framed->strides[BATCH] = plane * image->sizes[CHANNEL];
  if (has_border) {
    fe_parallel(planes * plane * item, item * 4 * FE_SHARE_ELEMENTS, clear_range,
                out_frame->scratch);
  }
  framed->address = (uintptr_t)out_frame->scratch + (uint64_t)(offset * item);
  fe_tensor_copy(image, framed);
  return FE_OK;
}

/* `count` steps of an outer dimension, around `sizes` steps in each of the window's. */
static fe_walk walk_of(const fe_job *job, const fe_tensor *tensor, int outer, int64_t count,
                       const int64_t *sizes, const int64_t *steps) {
  fe_walk walk = fe_one_place;
  for (int d = rank_of(&job->window) - 1; d >= 0; d--) {
    fe_walk_extend(&walk, sizes[d], tensor->strides[SPACE + d] * (steps ? steps[d] : 1));
  }
  fe_walk_extend(&walk, count, tensor->strides[outer]);
  return walk;
}

static int64_t count_of(const fe_job *job, int64_t count, const int64_t *sizes) {
  for (int d = 0; d < rank_of(&job->window); d++) count *= sizes[d];
  return count;
}

/* Starts at `corner` in the window's dimensions. Groups take turns along `grouped`, and so do the
 * columns, unless the caller sets others. */
static fe_matrix matrix_of(const fe_job *job, const fe_tensor *tensor, int grouped,
                           const int64_t *corner) {
  const fe_dtype worked = fe_dtype_widened(job->dtype);
  const int64_t share = tensor->sizes[grouped] / job->window.groups;
  fe_matrix matrix = {.array = fe_array_of(tensor, job->dtype, worked),
                      .rows = fe_one_place,
                      .columns = {1, {share}, {tensor->strides[grouped]}},
                      .stride = share * tensor->strides[grouped]};
  for (int d = 0; corner && d < rank_of(&job->window); d++) {
    matrix.array = fe_array_at(matrix.array, corner[d] * tensor->strides[SPACE + d]);
  }
  return matrix;
}

static fe_matrix matrix_of_frame(const fe_job *job, const frame *framed, const int64_t *corner) {
  fe_matrix matrix = matrix_of(job, &framed->tensor, CHANNEL, corner);
  matrix.array.rounded = matrix.array.worked;
  return matrix;
}

/* The forward op, and the weight's gradient, which has the same matrices in other roles. */
static fe_status correlate(const fe_job *job, const fe_tensor *x, const fe_tensor *weight,
                           const fe_tensor *y) {
  const fe_window *window = &job->window;
  int64_t sizes[FE_MAX_WINDOW_RANK], corner[FE_MAX_WINDOW_RANK];
  for (int d = 0; d < rank_of(window); d++) {
    sizes[d] = window->padding_before[d] + x->sizes[SPACE + d] + window->padding_after[d];
    corner[d] = -window->padding_before[d];
  }
  frame framed;
  FE_TRY(frame_image(job, x, window->padding_before, sizes, &framed));
  const int64_t batch = x->sizes[BATCH], channels = weight->sizes[1], *places = &y->sizes[SPACE];
  fe_matrix patches = matrix_of_frame(job, &framed, corner),
            filters = matrix_of(job, weight, 0, NULL);
  fe_matrix results = matrix_of(job, y, CHANNEL, NULL), bias;
  patches.rows = walk_of(job, &framed.tensor, BATCH, batch, places, window->stride);
  patches.columns = walk_of(job, &framed.tensor, CHANNEL, channels, window->size, window->dilation);
  filters.rows = walk_of(job, weight, 1, channels, window->size, NULL);
  results.rows = walk_of(job, y, BATCH, batch, places, NULL);
  fe_product product = {.count = window->groups,
                        .rows = count_of(job, batch, places),
                        .columns = filters.columns.sizes[0],
                        .depth = count_of(job, channels, window->size),
                        .a = patches,
                        .b = filters,
                        .c = results};
  if (job->op == FE_OP_CONVOLUTION_WEIGHT_BACKWARD) {
    product.rows = product.depth;
    product.depth = count_of(job, batch, places);
    product.a.rows = patches.columns;
    product.a.columns = patches.rows;
    product.b = results;
    product.c = filters;
  } else if (job->operands[2].kind) {
    bias = matrix_of(job, &job->operands[2], 0, NULL);
    product.bias = &bias;
  }
  const fe_status status = fe_product_run(&product);
  free(framed.scratch);
  return status;
}

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

/* Elements of dx that lie a stride apart meet the same taps of the weight, so each such phase is a
 * convolution of the gradient, with those taps reversed. */
static fe_status spread_phase(const fe_job *job, const frame *grad, const int64_t *phase) {
  const fe_window *window = &job->window;
  const fe_tensor *weight = &job->operands[1], *dx = fe_job_output(job, 0);
  int64_t places[FE_MAX_WINDOW_RANK], first_tap[FE_MAX_WINDOW_RANK], corner[FE_MAX_WINDOW_RANK];
  int64_t taps[FE_MAX_WINDOW_RANK], tap_steps[FE_MAX_WINDOW_RANK], grad_steps[FE_MAX_WINDOW_RANK];
  for (int d = 0; d < rank_of(window); d++) {
    const int64_t stride = window->stride[d], dilation = window->dilation[d];
    const int64_t shared = common_divisor(stride, dilation);
    const int64_t padded = phase[d] + window->padding_before[d];
    int64_t tap = 0;
    while (tap < window->size[d] && (padded - tap * dilation) % stride) tap++;
    places[d] = fe_divide_up(dx->sizes[SPACE + d] - phase[d], stride);
    tap_steps[d] = stride / shared;
    grad_steps[d] = -dilation / shared;
    taps[d] = fe_divide_up(window->size[d] - tap, tap_steps[d]);
    first_tap[d] = taps[d] ? tap : 0;
    corner[d] = taps[d] ? (padded - tap * dilation) / stride : 0;
  }
  const int64_t batch = dx->sizes[BATCH], filters = weight->sizes[0] / window->groups;
  fe_product product = {.count = window->groups,
                        .rows = count_of(job, batch, places),
                        .columns = weight->sizes[1],
                        .depth = count_of(job, filters, taps),
                        .a = matrix_of_frame(job, grad, corner),
                        .b = matrix_of(job, weight, 0, first_tap),
                        .c = matrix_of(job, dx, CHANNEL, phase)};
  product.a.rows = walk_of(job, &grad->tensor, BATCH, batch, places, NULL);
  product.a.columns = walk_of(job, &grad->tensor, CHANNEL, filters, taps, grad_steps);
  product.b.rows = walk_of(job, weight, 0, filters, taps, tap_steps);
  product.b.columns = (fe_walk){1, {weight->sizes[1]}, {weight->strides[1]}};
  product.c.rows = walk_of(job, dx, BATCH, batch, places, window->stride);
  return fe_product_run(&product);
}

static fe_status spread(const fe_job *job) {
  const fe_window *window = &job->window;
  const fe_tensor *grad = &job->operands[0], *dx = fe_job_output(job, 0);
  int64_t before[FE_MAX_WINDOW_RANK], sizes[FE_MAX_WINDOW_RANK], phases[FE_MAX_WINDOW_RANK];
  for (int d = 0; d < rank_of(window); d++) {
    const int64_t padding = window->padding_before[d], size = dx->sizes[SPACE + d];
    const int64_t reach = (window->size[d] - 1) * window->dilation[d];
    before[d] = fe_most(reach - padding, 0) / window->stride[d];
    sizes[d] =
        before[d] + fe_most((size - 1 + padding) / window->stride[d] + 1, grad->sizes[SPACE + d]);
    phases[d] = fe_least(window->stride[d], size);
  }
  frame framed;
  FE_TRY(frame_image(job, grad, before, sizes, &framed));
  fe_status status = FE_OK;
  for (int64_t i = 0; i < count_of(job, 1, phases) && status == FE_OK; i++) {
    int64_t phase[FE_MAX_WINDOW_RANK], rest = i;
    for (int d = rank_of(window) - 1; d >= 0; rest /= phases[d--]) phase[d] = rest % phases[d];
    status = spread_phase(job, &framed, phase);
  }
  free(framed.scratch);
  return status;
}

fe_status fe_host_convolve(const fe_job *job) {
  if (fe_host_is_depthwise(job)) return fe_host_convolve_depthwise(job);
  const fe_tensor *inputs = job->operands, *output = fe_job_output(job, 0);
  if (job->op == FE_OP_CONVOLUTION) return correlate(job, &inputs[0], &inputs[1], output);
  if (job->op == FE_OP_CONVOLUTION_INPUT_BACKWARD) return spread(job);
  return correlate(job, &inputs[1], output, &inputs[0]);
}
