/* A call that has been checked and completed: what routes and kernels work from. */
#ifndef FE_OPS_JOB_H
#define FE_OPS_JOB_H

#include "ferrule/ops.h"
#include "ops/dtype.h"

#define FE_OP_COUNT (FE_OP_ROUND_TF32 + 1)
#define FE_MAX_OPERANDS 20

/* It points to nothing of the caller's, so it can be copied and kept.
 *
 * - `operands` has all of the op's inputs and then all of its outputs, in the order of ops.h.
 *   Defaults are filled in; an operand without one may be FE_ABSENT. A gather or scatter has only
 *   as many inputs as it uses.
 * - Held values are all FE_NUMBER, and already rounded or wrapped as the op needs.
 * - Arrays are in bounds, and have any dtype and strides. Nothing has been expanded: see loops.h.
 * - Some output has an element, but an input may have none.
 *
 * A kernel converts each input to `dtype`, except for indices, conditions and statistics; computes
 * in `fe_dtype_widened(dtype)`, or any integer type as wide; rounds or wraps a result to `dtype`,
 * except for those three; and converts that to the output's dtype. Floats become integers as ops.h
 * says, and bool by `!= 0`. Numbers keep float32's precision when `dtype` is half. For a copy,
 * `dtype` is that of the input. */
typedef struct fe_job {
  fe_op op;
  fe_dtype dtype;
  uint32_t dims, flags;
  int input_count, output_count;
  fe_window window;     /* A convolution's has its size. */
  fe_sampling sampling; /* Without arrays. It is claimed by the time that a kernel sees it. */
  fe_generator *generator;
  fe_route route;
  /* The broadcast shape of the inputs, or for an elementwise op or one that takes its output's
   * shape, the first output's. For a gather or scatter, the places visited. Only the rank and sizes
   * count. */
  fe_tensor shape;
  fe_tensor operands[FE_MAX_OPERANDS];
} fe_job;

static inline const fe_tensor *fe_job_output(const fe_job *job, int index) {
  return &job->operands[job->input_count + index];
}

/* The lowest of `dims`. */
static inline int fe_job_dim(const fe_job *job) { return __builtin_ctz(job->dims); }

/* `least` is FE_BOOL, or a floating dtype below which a floating job does not go. */
fe_status fe_job_prepare(const fe_op_call *call, fe_dtype least, fe_job *out_job);

/* `fe_op_infer`, with `least` as above. */
fe_status fe_job_infer(const fe_op_call *call, fe_dtype least);

/* The dtype that `job->operands[index]` would have if nothing needed converting. */
fe_dtype fe_job_operand_dtype(const fe_job *job, int index);

/* The dtype of a job whose inputs have `dtype`, and whose outputs are as inferred. */
fe_dtype fe_op_working_dtype(fe_op op, fe_dtype dtype);

/* The part of a job that is in use, and all that a copy needs. */
static inline size_t fe_job_size(const fe_job *job) {
  return offsetof(fe_job, operands) +
         (size_t)(job->input_count + job->output_count) * sizeof(fe_tensor);
}

#endif
