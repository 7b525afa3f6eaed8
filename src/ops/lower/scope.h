/* Writing an op in other ops: scratch tensors, and a status that sticks.
 *
 * After a failure every call does nothing, so a lowering reads straight through and asks once:
 *
 *   fe_scope scope = fe_scope_open(stream, job->dtype, fe_job_run);
 *   const fe_tensor is_equal = FE_MAKE(&scope, FE_OP_EQ, 0, a, b);
 *   FE_INTO(&scope, y, FE_OP_NOT, 0, is_equal);
 *   return fe_scope_close(&scope); */
#ifndef FE_OPS_LOWER_SCOPE_H
#define FE_OPS_LOWER_SCOPE_H

#include "ops/job.h"

#define FE_MAX_SCRATCH 64

/* Sends a job down its route. */
typedef fe_status (*fe_job_runner)(fe_stream *stream, const fe_job *job);

typedef struct fe_scope {
  fe_stream *stream; /* Null for the host's own memory. */
  fe_job_runner run;
  fe_dtype least; /* No floating step is narrower, so that only the last one rounds. */
  fe_status status;
  int block_count;
  fe_addr blocks[FE_MAX_SCRATCH];
} fe_scope;

fe_scope fe_scope_open(fe_stream *stream, fe_dtype dtype, fe_job_runner run);

/* Frees the scratch, and returns the first failure. */
fe_status fe_scope_close(fe_scope *scope);

/* Frees one tensor early, if it is this scope's. */
void fe_scope_release(fe_scope *scope, const fe_tensor *tensor);

/* Frees all that was made since `block_count` had this value, with no release in between. */
void fe_scope_rewind(fe_scope *scope, int block_count);

/* Scratch with the sizes of `shape`, row-major. */
fe_tensor fe_scope_array(fe_scope *scope, fe_dtype dtype, const fe_tensor *shape);

/* The same, with its dimensions in the order that `model` has them. */
fe_tensor fe_scope_like(fe_scope *scope, fe_dtype dtype, const fe_tensor *model);

fe_tensor fe_scope_filled(fe_scope *scope, fe_dtype dtype, const fe_tensor *shape, fe_tensor value);

/* The tensor itself if it has that dtype, or is not an array. What is expanded stays so. */
fe_tensor fe_scope_cast(fe_scope *scope, const fe_tensor *tensor, fe_dtype dtype);

/* The same, and row-major. */
fe_tensor fe_scope_packed(fe_scope *scope, const fe_tensor *tensor, fe_dtype dtype);

/* Does nothing if they are one view, or `to` is absent. */
void fe_scope_copy(fe_scope *scope, const fe_tensor *to, const fe_tensor *from);

/* `struct_size` need not be set. */
void fe_scope_run(fe_scope *scope, fe_op_call call);

/* `fe_op_infer`, but for the order of the dimensions, which follows the inputs'. */
void fe_scope_infer(fe_scope *scope, fe_op_call call);

/* Gives an inferred tensor its memory. */
void fe_scope_place(fe_scope *scope, fe_tensor *tensor);

/* Runs a call that has no outputs into scratch, and returns that. */
fe_tensor fe_scope_make(fe_scope *scope, fe_op_call call);

#define FE_INPUTS(...)                                                         \
  .input_count = sizeof((const fe_tensor[]){__VA_ARGS__}) / sizeof(fe_tensor), \
  .inputs = (const fe_tensor[]) {                                              \
    __VA_ARGS__                                                                \
  }

#define FE_MAKE(scope, which, over, ...) \
  fe_scope_make(scope, (fe_op_call){.op = (which), .dims = (over), FE_INPUTS(__VA_ARGS__)})

#define FE_INTO(scope, output, which, over, ...)                     \
  fe_scope_run(scope, (fe_op_call){.op = (which),                    \
                                   .dims = (over),                   \
                                   .output_count = 1,                \
                                   .outputs = (fe_tensor[]){output}, \
                                   FE_INPUTS(__VA_ARGS__)})

#endif
