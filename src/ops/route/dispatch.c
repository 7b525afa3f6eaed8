/* Sending a job down a route. */
#include <stdlib.h>
#include <string.h>

#include "ops/layout.h"
#include "ops/lower/lowerings.h"
#include "ops/route/route.h"
#include "ops/table.h"
#include "runtime/residency.h"
#include "runtime/watch.h"

static bool has_work(const fe_job *job) {
  if (fe_op_row_of(job->op)->traits & FE_INDEXED) return !fe_layout_is_empty(&job->shape);
  for (int i = 0; i < job->output_count; i++) {
    const fe_tensor *output = fe_job_output(job, i);
    if (output->kind && !fe_layout_is_empty(output)) return true;
  }
  return false;
}

/* A task, so that each launch of a graph draws numbers of its own. */
static fe_status claim_and_run(fe_stream *stream, const void *arguments) {
  fe_job job;
  memcpy(&job, arguments, fe_job_size(arguments));
  FE_TRY(fe_sampling_claim(&job.sampling, stream->device, job.generator));
  job.generator = NULL;
  return fe_job_run(stream, &job);
}

/* No BLAS agrees with another on a sum of no terms, or on whether an `alpha` of 0 hides NaNs. */
static fe_status scale_only(fe_stream *stream, const fe_job *job) {
  fe_scope scope = fe_scope_open(stream, job->dtype, fe_job_run);
  const fe_tensor c = *fe_job_output(job, 0), beta = job->operands[3];
  if (fe_value_real(&beta) == 0) {
    FE_INTO(&scope, c, FE_OP_COPY, 0, beta);
  } else {
    FE_INTO(&scope, c, FE_OP_MUL, 0, c, beta);
  }
  return fe_scope_close(&scope);
}

/* Every driver can copy and fill bytes, whatever ops it has. */
static bool moves_bytes(const fe_job *job) {
  if (job->op != FE_OP_COPY) return false;
  const fe_tensor *x = &job->operands[0], *y = &job->operands[1];
  return fe_layout_is_dense(y) &&
         (x->kind == FE_NUMBER || (x->dtype == y->dtype && fe_layout_same_steps(x, y)));
}

static fe_status move_bytes(fe_stream *stream, const fe_job *job) {
  const fe_tensor *x = &job->operands[0], *y = &job->operands[1];
  const fe_extent to = fe_layout_extent(y);
  if (x->kind == FE_ARRAY) {
    if (x->address == y->address) return FE_OK;
    return fe_stream_copy(stream, to.start, fe_layout_extent(x).start, to.end - to.start);
  }
  uint8_t pattern[8];
  fe_value_store(x, pattern);
  return fe_stream_fill(stream, to.start, pattern, fe_dtype_size(y->dtype), to.end - to.start);
}

static fe_status try_route(fe_stream *stream, const fe_router *router, const fe_job *job,
                           fe_plan plan, fe_route route, bool *out_is_declined) {
  fe_kernel_set *kernels = fe_router_kernels(router);
  switch (route) {
    case FE_ROUTE_DRIVER:
      return fe_route_to_driver(stream, job, (fe_op_support)plan.support, out_is_declined);
    case FE_ROUTE_KERNEL:
      return kernels ? fe_kernel_set_run(kernels, stream, job, out_is_declined)
                     : fe_route_in_place(stream, job);
    case FE_ROUTE_WIDENED:
      return fe_route_widened(stream, job, (fe_dtype)plan.wider);
    case FE_ROUTE_LOWERED:
      return fe_lowering_run(stream, job, fe_job_run);
    default:
      return moves_bytes(job) && !job->route ? move_bytes(stream, job)
                                             : fe_route_to_host(stream, job);
  }
}

static fe_status prepare_outputs(const fe_job *job) {
  const bool is_sparse = fe_op_scatters(job->op);
  for (int i = 0; i < job->output_count; i++) {
    const fe_tensor *output = fe_job_output(job, i);
    if (output->kind != FE_ARRAY) continue;
    const fe_extent extent = fe_layout_extent(output);
    const size_t size_bytes =
        (size_t)fe_layout_count(output, UINT32_MAX) * fe_dtype_size(output->dtype);
    FE_TRY(fe_memory_prepare_write(extent.start, extent.end - extent.start,
                                   is_sparse ? 0 : size_bytes));
  }
  return FE_OK;
}

fe_status fe_job_run(fe_stream *stream, const fe_job *job) {
  if (!has_work(job)) return FE_OK;
  if (stream && fe_residency_applies(stream->device)) FE_TRY(prepare_outputs(job));
  if (job->op == FE_OP_SAMPLE && job->generator) {
    return fe_submit_task(stream, claim_and_run, job, fe_job_size(job));
  }
  if (job->op == FE_OP_GEMM &&
      (!job->operands[0].sizes[2] || fe_value_real(&job->operands[2]) == 0)) {
    return scale_only(stream, job);
  }
  if (!stream) return fe_route_without_device(job);
  fe_router *router;
  FE_TRY(fe_router_of(stream->device, &router));
  const fe_plan plan = fe_router_plan(router, job->op, job->dtype);
  for (size_t i = 0; i < sizeof plan.routes && plan.routes[i]; i++) {
    const fe_route route = (fe_route)plan.routes[i];
    if (job->route && job->route != route) continue;
    bool is_declined = false;
    const fe_status status = try_route(stream, router, job, plan, route, &is_declined);
    if (status == FE_OK && is_declined) continue;
    if (fe_watch_is_on()) {
      fe_watch_note_route(route == FE_ROUTE_HOST && moves_bytes(job) ? FE_ROUTE_DRIVER : route);
    }
    return status;
  }
  return fe_fail(FE_UNSUPPORTED, "this %s in %s has no %s route on the %s driver",
                 fe_op_name(job->op), fe_dtype_name(job->dtype),
                 job->route ? fe_route_name(job->route) : "working", stream->device->api->name);
}

fe_status fe_job_call_later(fe_stream *stream, const fe_job *job, fe_stream_callback callback) {
  fe_queued_job *queued = malloc(sizeof *queued);
  if (!queued) return fe_fail(FE_NO_HOST_MEMORY, "no memory to queue an op");
  queued->device = stream->device;
  memcpy(&queued->job, job, fe_job_size(job));
  const fe_status status = fe_stream_call(stream, callback, queued);
  if (status != FE_OK) free(queued);
  return status;
}
