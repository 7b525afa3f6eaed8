/* Matrix products. A BLAS does those that are large enough to use its threads well. */
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "ops/host/blas.h"
#include "ops/host/copy.h"
#include "ops/host/ops.h"
#include "ops/host/panel.h"
#include "ops/host/product.h"
#include "ops/host/thin.h"
#include "ops/host/threads.h"
#include "ops/layout.h"

/* In multiplications. */
#define LARGE_PRODUCT (1 << 22)
/* In either size of a thin product's right factor. */
#define LEAST_THIN_SIZE 64

enum { A, B, ALPHA, BETA, C };

static bool is_transposed(const fe_tensor *matrix) {
  return matrix->strides[2] != 1 || matrix->strides[1] < matrix->sizes[2];
}

static int64_t pitch_of(const fe_tensor *matrix) {
  return matrix->strides[1 + is_transposed(matrix)];
}

static bool suits_blas(const fe_tensor *matrix) {
  const int dense = is_transposed(matrix) ? 1 : 2;
  return matrix->strides[dense] == 1 && pitch_of(matrix) >= fe_most(matrix->sizes[dense], 1) &&
         pitch_of(matrix) <= INT32_MAX && matrix->sizes[3 - dense] <= INT32_MAX;
}

static void *matrix_at(const fe_tensor *matrices, int64_t index) {
  const fe_array array = fe_array_of(matrices, matrices->dtype, matrices->dtype);
  return fe_array_at(array, index * matrices->strides[0]).base;
}

static void call_blas(const fe_blas *blas, const fe_job *job) {
  const fe_tensor *a = &job->operands[A], *b = &job->operands[B], *c = &job->operands[C];
  const double alpha = fe_value_real(&job->operands[ALPHA]);
  const double beta = fe_value_real(&job->operands[BETA]);
  const int a_form = is_transposed(a) ? FE_BLAS_TRANSPOSED : FE_BLAS_PLAIN;
  const int b_form = is_transposed(b) ? FE_BLAS_TRANSPOSED : FE_BLAS_PLAIN;
  for (int64_t i = 0; i < c->sizes[0]; i++) {
    if (job->dtype == FE_FLOAT32) {
      blas->sgemm(FE_BLAS_ROW_MAJOR, a_form, b_form, c->sizes[1], c->sizes[2], a->sizes[2],
                  (float)alpha, matrix_at(a, i), pitch_of(a), matrix_at(b, i), pitch_of(b),
                  (float)beta, matrix_at(c, i), pitch_of(c));
    } else {
      blas->dgemm(FE_BLAS_ROW_MAJOR, a_form, b_form, c->sizes[1], c->sizes[2], a->sizes[2], alpha,
                  matrix_at(a, i), pitch_of(a), matrix_at(b, i), pitch_of(b), beta, matrix_at(c, i),
                  pitch_of(c));
    }
  }
}

static fe_matrix matrix_of(const fe_tensor *tensor, fe_dtype worked, bool is_flipped) {
  const int down = is_flipped ? 2 : 1, across = 3 - down;
  return (fe_matrix){fe_array_of(tensor, tensor->dtype, worked),
                     {1, {tensor->sizes[down]}, {tensor->strides[down]}},
                     {1, {tensor->sizes[across]}, {tensor->strides[across]}},
                     tensor->strides[0]};
}

/* With `thin_a`, which stands for the left factor, nothing is copied. */
static fe_status multiply_here(const fe_job *job, const fe_tensor *thin_a) {
  const fe_dtype worked =
      fe_dtype_is_floating(job->dtype) ? fe_dtype_widened(job->dtype) : FE_INT64;
  const fe_tensor *c = &job->operands[C];
  const fe_tensor factors[] = {fe_value_cast(&job->operands[ALPHA], worked),
                               fe_value_cast(&job->operands[BETA], worked)};
  /* The transposed product copies the other operand. */
  const bool is_flipped = !thin_a && c->sizes[2] > 4 * c->sizes[1];
  const fe_tensor *a = &job->operands[is_flipped ? B : A], *b = &job->operands[is_flipped ? A : B];
  fe_product product = {.count = c->sizes[0],
                        .a = matrix_of(thin_a ? thin_a : a, worked, is_flipped),
                        .b = matrix_of(b, worked, is_flipped),
                        .c = matrix_of(c, worked, is_flipped),
                        .factors = factors,
                        .is_thin = thin_a};
  product.rows = product.c.rows.sizes[0];
  product.columns = product.c.columns.sizes[0];
  product.depth = product.a.columns.sizes[0];
  product.packs_a = worked != job->dtype || product.a.columns.strides[0] > 64;
  return fe_product_run(&product);
}

static fe_status multiply_thin(const fe_job *job) {
  fe_dense a;
  FE_TRY(fe_dense_read(&job->operands[A], &job->operands[A], FE_FLOAT32, &a));
  const fe_status status = multiply_here(job, &a.tensor);
  free(a.scratch);
  return status;
}

static void take_dots(fe_panel *panel) {
  const double alpha = fe_value_real(&panel->job->operands[ALPHA]);
  const double beta = fe_value_real(&panel->job->operands[BETA]);
  double *dots = panel->totals[0].reals, *old = panel->totals[1].reals;
  fe_panel_pass(panel, FE_PASS_DOT, (fe_pass_operands){2, {A, B}, 0});
  if (beta != 0) fe_panel_load(panel, C, &panel->totals[1]);
  for (int64_t i = 0; i < panel->slice_count; i++) {
    dots[i] = alpha * dots[i] + (beta != 0 ? beta * old[i] : 0);
  }
  fe_panel_store(panel, C, &panel->totals[0]);
}

/* A product with a vector waits for memory, so it is a reduction of [B, M, K, N] over K. */
static fe_status multiply_vector(const fe_job *job) {
  fe_job reduction;
  memcpy(&reduction, job, fe_job_size(job));
  /* The first operand decides the order of the loops. */
  const bool is_b_larger = job->operands[C].sizes[2] > 1;
  reduction.operands[is_b_larger ? B : A] = fe_view_unsqueezed(&job->operands[A], 3);
  reduction.operands[is_b_larger ? A : B] = fe_view_unsqueezed(&job->operands[B], 1);
  reduction.shape = reduction.operands[C] = fe_view_unsqueezed(&job->operands[C], 2);
  reduction.shape.sizes[2] = job->operands[A].sizes[2];
  reduction.dims = FE_DIM(2);
  return fe_panels_run(&reduction, job->dtype, FE_RECIPE_PLAIN, take_dots);
}

/* Replaces a factor with a float32 copy, laid out alike. */
static fe_status widen(fe_tensor *factor, fe_dense *out_copy) {
  const bool is_flipped = is_transposed(factor);
  const fe_tensor distinct = fe_view_unexpanded(factor);
  const fe_tensor rows = is_flipped ? fe_view_transposed(&distinct) : distinct;
  FE_TRY(fe_dense_read(&rows, &rows, FE_FLOAT32, out_copy));
  const fe_tensor copy = is_flipped ? fe_view_transposed(&out_copy->tensor) : out_copy->tensor;
  *factor = fe_view_expanded(&copy, factor);
  return FE_OK;
}

static fe_status multiply_widened(const fe_job *job) {
  fe_job wide;
  memcpy(&wide, job, fe_job_size(job));
  wide.dtype = FE_FLOAT32;
  const fe_tensor *c = &job->operands[C];
  const bool reads_c = fe_value_real(&job->operands[BETA]) != 0;
  fe_dense a = {0}, b = {0}, sums = {0};
  fe_status status = widen(&wide.operands[A], &a);
  if (status == FE_OK) status = widen(&wide.operands[B], &b);
  if (status == FE_OK)
    status = (reads_c ? fe_dense_read : fe_dense_reserve)(c, c, FE_FLOAT32, &sums);
  wide.operands[C] = sums.tensor;
  if (status == FE_OK) status = fe_host_gemm(&wide);
  if (status == FE_OK) fe_dense_write(&sums, c);
  free(a.scratch);
  free(b.scratch);
  free(sums.scratch);
  return status;
}

fe_status fe_host_gemm(const fe_job *job) {
  const fe_tensor *a = &job->operands[A], *c = &job->operands[C];
  if (fe_dtype_widened(job->dtype) == FE_FLOAT32 && c->sizes[1] <= FE_THIN_ROWS &&
      fe_least(a->sizes[2], c->sizes[2]) >= LEAST_THIN_SIZE) {
    return multiply_thin(job);
  }
  if (fe_dtype_is_half(job->dtype)) return multiply_widened(job);
  if (fe_dtype_is_floating(job->dtype) && (c->sizes[1] == 1 || c->sizes[2] == 1)) {
    return multiply_vector(job);
  }
  const bool is_large = (double)(c->sizes[1] * c->sizes[2]) * (double)a->sizes[2] >= LARGE_PRODUCT;
  const fe_blas *blas = NULL;
  if (fe_dtype_is_floating(job->dtype) && is_large && !fe_works_alone) FE_TRY(fe_blas_find(&blas));
  if (!blas || !suits_blas(a) || !suits_blas(&job->operands[B]) || !suits_blas(c) ||
      is_transposed(c)) {
    return multiply_here(job, NULL);
  }
  call_blas(blas, job);
  return FE_OK;
}
