/* Attention, a slice of the matrix of scores at a time. Slices are taken in row-major order, so
 * that each one's dropout is a run of the whole matrix's. */
#include <math.h>

#include "base/units.h"
#include "ops/layout.h"
#include "ops/lower/lowerings.h"

enum { Q, BIAS, Y, LOGSUMEXP, GRAD, DQ, DBIAS, SCORES, K, V, DK, DV, PART_COUNT };

/* Those from K on have keys, not queries, for rows. SCORES is only a shape. */
typedef struct piece {
  fe_tensor parts[PART_COUNT];
  int64_t first_query, first_score;
} piece;

typedef struct attention {
  fe_scope *scope;
  const fe_job *job;
  const fe_tensor *scale, *diagonal;
  void (*work)(const struct attention *, const piece *);
} attention;

/* On the host's own memory, a slice stays in the cache. */
#define CACHED_BYTES ((int64_t)512 << 10)

/* Without the keys that none of its queries sees. */
static piece trimmed(const attention *a, piece p) {
  const int last = p.parts[SCORES].rank - 1;
  const int64_t *sizes = p.parts[SCORES].sizes, keys = sizes[last];
  if (!a->diagonal->kind || a->diagonal->integer >= keys) return p;
  const int64_t seen = fe_most(a->diagonal->integer + p.first_query + sizes[last - 1], 1);
  for (int i = 0; seen < keys && i < PART_COUNT; i++) {
    const int dim = i >= K ? last - 1 : last;
    const bool has_keys = i >= DBIAS || i == BIAS;
    if (has_keys && p.parts[i].sizes[dim] == keys) p.parts[i].sizes[dim] = seen;
  }
  return p;
}

static void divide(const attention *a, const piece *whole, int dim) {
  const fe_tensor *scores = &whole->parts[SCORES];
  const int64_t limit =
      (a->scope->stream ? FE_PIECE_BYTES : CACHED_BYTES) / (int64_t)fe_dtype_size(a->scope->least);
  const int64_t each = fe_layout_count(scores, ~FE_ALL_DIMS(dim + 1)), total = scores->sizes[dim];
  if (dim == scores->rank - 1 || each * total <= limit) {
    const int mark = a->scope->block_count;
    a->work(a, (piece[]){trimmed(a, *whole)});
    fe_scope_rewind(a->scope, mark);
    return;
  }
  const bool is_queries = dim == scores->rank - 2;
  const int64_t step = each < limit ? limit / each : 1;
  for (int64_t start = 0; start < total && a->scope->status == FE_OK; start += step) {
    piece part = *whole;
    part.first_score += start * each;
    if (is_queries) part.first_query = start;
    for (int i = 0; i < (is_queries ? K : PART_COUNT); i++) {
      if (whole->parts[i].sizes[dim] != total) continue;
      part.parts[i] = fe_view_narrowed(&whole->parts[i], dim, start,
                                       step < total - start ? step : total - start);
    }
    divide(a, &part, dim + 1);
  }
}

static fe_tensor score(const attention *a, const piece *p) {
  const fe_tensor scores = fe_scope_array(a->scope, a->scope->least, &p->parts[SCORES]);
  FE_INTO(a->scope, scores, FE_OP_MATMUL, 0, p->parts[Q], fe_view_transposed(&p->parts[K]),
          p->parts[BIAS], *a->scale);
  if (a->diagonal->kind && a->diagonal->integer < scores.sizes[scores.rank - 1]) {
    const fe_tensor is_seen =
        fe_lower_under_diagonal(a->scope, &scores, a->diagonal->integer + p->first_query);
    FE_INTO(a->scope, scores, FE_OP_WHERE, 0, is_seen, scores, fe_tensor_real(-INFINITY));
  }
  return scores;
}

static fe_tensor replace(fe_scope *scope, const fe_tensor *x, double from, double to) {
  const fe_tensor is_hit = FE_MAKE(scope, FE_OP_EQ, 0, *x, fe_tensor_real(from));
  return FE_MAKE(scope, FE_OP_WHERE, 0, is_hit, fe_tensor_real(to), *x);
}

/* Turns scores into exp(scores - top). A query that sees no key has a top of -infinity, and must
 * get zeros rather than NaN. */
static void exponentiate(fe_scope *scope, const fe_tensor *scores, const fe_tensor *top) {
  FE_INTO(scope, *scores, FE_OP_SUB, 0, *scores, replace(scope, top, -INFINITY, 0));
  FE_INTO(scope, *scores, FE_OP_EXP, 0, *scores);
}

/* Absent without dropout. */
static fe_tensor draw_dropout(const attention *a, const piece *p) {
  if (!a->job->sampling.struct_size) return (fe_tensor){0};
  fe_sampling sampling = a->job->sampling;
  sampling.start.offset += (uint64_t)p->first_score;
  fe_tensor rows = p->parts[SCORES];
  const int last = rows.rank - 1;
  rows.sizes[last] = a->job->shape.sizes[last];
  fe_tensor factors = fe_scope_array(a->scope, FE_FLOAT32, &rows);
  fe_scope_run(
      a->scope,
      (fe_op_call){
          .op = FE_OP_SAMPLE, .outputs = &factors, .output_count = 1, .sampling = &sampling});
  return fe_view_narrowed(&factors, last, 0, p->parts[SCORES].sizes[last]);
}

static void attend(const attention *a, const piece *p) {
  fe_scope *scope = a->scope;
  const fe_tensor weights = score(a, p), dropout = draw_dropout(a, p);
  const uint32_t keys = FE_DIM(weights.rank - 1);
  const fe_tensor top = FE_MAKE(scope, FE_OP_AMAX, keys, weights);
  exponentiate(scope, &weights, &top);
  const fe_tensor total = FE_MAKE(scope, FE_OP_SUM, keys, weights);
  if (dropout.kind) FE_INTO(scope, weights, FE_OP_MUL, 0, weights, dropout);
  const fe_tensor mixed = FE_MAKE(scope, FE_OP_MATMUL, 0, weights, p->parts[V]);
  FE_INTO(scope, p->parts[Y], FE_OP_DIV, 0, mixed, replace(scope, &total, 0, 1));
  if (!p->parts[LOGSUMEXP].kind) return;
  FE_INTO(scope, p->parts[LOGSUMEXP], FE_OP_ADD, 0, top, FE_MAKE(scope, FE_OP_LOG, 0, total));
}

/* `first` is the place of `q` among the job's operands. */
static void run(fe_scope *scope, const fe_job *job, int first, piece *whole,
                void (*work)(const attention *, const piece *)) {
  const fe_tensor *q = &job->operands[first];
  whole->parts[Q] = q[0];
  whole->parts[K] = fe_scope_cast(scope, &q[1], scope->least);
  whole->parts[V] = fe_scope_cast(scope, &q[2], scope->least);
  whole->parts[BIAS] = fe_view_ranked(&q[4], q->rank);
  whole->parts[SCORES] = job->shape;
  divide(&(attention){scope, job, &q[3], &q[5], work}, whole, 0);
}

void fe_lower_attention(fe_scope *scope, const fe_job *job) {
  piece whole = {.parts = {[Y] = *fe_job_output(job, 0), [LOGSUMEXP] = *fe_job_output(job, 1)}};
  if (fe_layout_is_empty(&job->shape)) {
    FE_INTO(scope, whole.parts[Y], FE_OP_COPY, 0, fe_tensor_real(0));
    fe_scope_copy(scope, &whole.parts[LOGSUMEXP], (fe_tensor[]){fe_tensor_real(-INFINITY)});
  } else {
    run(scope, job, 0, &whole, attend);
  }
}

/* Adds `term` to `sums`, summed over the dimensions that those broadcast in. */
static void accumulate(fe_scope *scope, const fe_tensor *sums, fe_tensor term) {
  uint32_t dims = 0;
  for (int d = 0; d < term.rank; d++) dims |= sums->sizes[d] != term.sizes[d] ? FE_DIM(d) : 0;
  if (dims) term = FE_MAKE(scope, FE_OP_SUM, dims, term);
  FE_INTO(scope, *sums, FE_OP_ADD, 0, *sums, term);
}

static void attend_backward(const attention *a, const piece *p) {
  fe_scope *scope = a->scope;
  const fe_tensor *parts = p->parts, none = {0};
  const fe_tensor weights = score(a, p), dropout = draw_dropout(a, p);
  exponentiate(scope, &weights, &parts[LOGSUMEXP]);
  const fe_tensor grad = fe_scope_cast(scope, &parts[GRAD], scope->least);
  const fe_tensor dscores = fe_scope_array(scope, scope->least, &weights);
  if (dropout.kind) FE_INTO(scope, dscores, FE_OP_MUL, 0, weights, dropout);
  accumulate(scope, &parts[DV],
             FE_MAKE(scope, FE_OP_MATMUL, 0, fe_view_transposed(dropout.kind ? &dscores : &weights),
                     grad));

  FE_INTO(scope, dscores, FE_OP_MATMUL, 0, grad, fe_view_transposed(&parts[V]));
  if (dropout.kind) FE_INTO(scope, dscores, FE_OP_MUL, 0, dscores, dropout);
  const fe_tensor along_y = FE_MAKE(scope, FE_OP_SUM, FE_DIM(grad.rank - 1),
                                    FE_MAKE(scope, FE_OP_MUL, 0, grad, parts[Y]));
  FE_INTO(scope, dscores, FE_OP_SUB, 0, dscores, along_y);
  FE_INTO(scope, dscores, FE_OP_MUL, 0, dscores, weights);

  FE_INTO(scope, parts[DQ], FE_OP_MATMUL, 0, dscores, parts[K], none, *a->scale);
  accumulate(
      scope, &parts[DK],
      FE_MAKE(scope, FE_OP_MATMUL, 0, fe_view_transposed(&dscores), parts[Q], none, *a->scale));
  if (parts[DBIAS].kind) accumulate(scope, &parts[DBIAS], dscores);
}

void fe_lower_attention_backward(fe_scope *scope, const fe_job *job) {
  const fe_tensor *outputs = fe_job_output(job, 0);
  const fe_tensor dbias = fe_lower_accumulator(scope, &outputs[3]);
  piece whole = {.parts = {[GRAD] = job->operands[0],
                           [Y] = job->operands[1],
                           [LOGSUMEXP] = job->operands[2],
                           [DQ] = outputs[0]}};
  whole.parts[DK] = fe_lower_accumulator(scope, &outputs[1]);
  whole.parts[DV] = fe_lower_accumulator(scope, &outputs[2]);
  whole.parts[DBIAS] = fe_view_ranked(&dbias, job->shape.rank);
  if (fe_layout_is_empty(&job->shape)) {
    FE_INTO(scope, outputs[0], FE_OP_COPY, 0, fe_tensor_real(0));
  } else {
    run(scope, job, 3, &whole, attend_backward);
  }
  fe_scope_copy(scope, &outputs[1], &whole.parts[DK]);
  fe_scope_copy(scope, &outputs[2], &whole.parts[DV]);
  fe_scope_copy(scope, &outputs[3], &dbias);
}
