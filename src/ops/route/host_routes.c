/* The routes to the host's kernels: on the device's memory, on copies of it, and on the host's. */
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "ferrule/activity.h"
#include "ops/host/copy.h"
#include "ops/host/kernels.h"
#include "ops/host/ops.h"
#include "ops/host/threads.h"
#include "ops/layout.h"
#include "ops/lower/lowerings.h"
#include "ops/route/fallbacks.h"
#include "ops/route/route.h"
#include "ops/route/write_back.h"
#include "ops/table.h"

#define COPY_ALIGNMENT 64

static bool is_null_array(const fe_tensor *operand) {
  return operand->kind == FE_ARRAY && !operand->address;
}

/* C allows no arithmetic on a null pointer, which is what an empty array may have. */
__attribute__((cold, noinline)) static fe_status run_kernel_without_nulls(const fe_job *job) {
  static const int64_t nothing;
  fe_job copy;
  memcpy(&copy, job, fe_job_size(job));
  for (int i = 0; i < job->input_count + job->output_count; i++) {
    if (is_null_array(&job->operands[i])) copy.operands[i].address = (uintptr_t)&nothing;
  }
  return fe_host_kernel_for(job->op, job->dtype)(&copy);
}

static fe_status run_kernel(const fe_job *job) {
  for (int i = 0; i < job->input_count + job->output_count; i++) {
    if (is_null_array(&job->operands[i])) return run_kernel_without_nulls(job);
  }
  return fe_host_kernel_for(job->op, job->dtype)(job);
}

/* A fault surfaces in a later call, wherever the kernel happened to run. */
static fe_status run_kernel_now(fe_device *device, const fe_job *job) {
  const int64_t token = fe_device_begin_work(device);
  const fe_status status = run_kernel(job);
  fe_device_end_work(device, token);
  if (status != FE_DEVICE_FAULT) return status;
  fe_device_defer_assert(device);
  return FE_OK;
}

static fe_status run_kernel_later(void *context) {
  const fe_queued_job *queued = context;
  const fe_status status = run_kernel_now(queued->device, &queued->job);
  free(context);
  return status;
}

/* Waking the stream's thread costs more than most ops do. */
static fe_status queue_in_place(fe_stream *stream, const void *job) {
  bool is_idle;
  FE_TRY(stream->device->queues->stream_query(stream->queue, &is_idle));
  return is_idle ? run_kernel_now(stream->device, job)
                 : fe_job_call_later(stream, job, run_kernel_later);
}

fe_status fe_route_in_place(fe_stream *stream, const fe_job *job) {
  return fe_submit_task(stream, queue_in_place, job, fe_job_size(job));
}

fe_status fe_route_without_device(const fe_job *job) {
  if (fe_host_kernel_for(job->op, job->dtype)) return run_kernel(job);
  if (fe_lowering_exists(job->op)) return fe_lowering_run(NULL, job, fe_job_run);
  return fe_fail(FE_UNSUPPORTED, "the host has no %s in %s", fe_op_name(job->op),
                 fe_dtype_name(job->dtype));
}

fe_status fe_op_run_on_host(const fe_op_call *call) {
  fe_job job;
  FE_TRY(fe_job_prepare(call, FE_BOOL, &job));
  if (job.generator) return fe_fail(FE_INVALID_ARGUMENT, "a call on the host takes no generator");
  fe_works_alone = true;
  const fe_status status = fe_job_run(NULL, &job);
  fe_works_alone = false;
  return status;
}

static bool is_row(const fe_tensor *operand, int64_t count) {
  return operand->kind != FE_ARRAY ||
         (operand->rank == 1 && operand->sizes[0] == count && operand->strides[0] == 1);
}

static fe_status prepare_link(const fe_op_call *call, const fe_job *first, fe_job *out_job) {
  FE_TRY(fe_job_prepare(call, FE_BOOL, out_job));
  bool is_fit = fe_host_kernel_for(out_job->op, out_job->dtype) == fe_host_map &&
                out_job->op != FE_OP_ADAM && out_job->op != FE_OP_SGD;
  for (int i = 0; is_fit && i < out_job->input_count + out_job->output_count; i++)
    is_fit = is_row(&out_job->operands[i], first->shape.sizes[0]);
  if (is_fit) return FE_OK;
  return fe_fail(FE_INVALID_ARGUMENT, "%s: a chain takes arithmetic on dense rows of one length",
                 fe_op_name(call->op));
}

fe_status fe_op_run_chain_on_host(const fe_op_call *calls, size_t call_count) {
  if (!call_count) return FE_OK;
  FE_REQUIRE_POINTER(calls);
  void *scratch;
  FE_TRY(fe_scratch_allocate((int64_t)call_count, sizeof(fe_job), &scratch));
  fe_job *jobs = scratch;
  fe_status status = FE_OK;
  const char *next = (const char *)calls;
  for (size_t i = 0; i < call_count && status == FE_OK; i++, next += calls->struct_size)
    status = prepare_link((const fe_op_call *)(const void *)next, jobs, &jobs[i]);
  if (status == FE_OK && jobs->shape.sizes[0]) status = fe_host_map_chain(jobs, call_count);
  free(scratch);
  return status;
}

/* Device memory that some operands share, and its copy. */
typedef struct region {
  fe_extent extent;
  bool is_read;
  char *copy;
} region;

static fe_extent extent_of(const fe_tensor *operand) {
  return operand->kind == FE_ARRAY ? fe_layout_extent(operand) : (fe_extent){0, 0};
}

/* Operands that overlap share a region, so that they still do on the host. */
static int gather_regions(const fe_job *job, region *regions) {
  int count = 0;
  for (int i = 0; i < job->input_count + job->output_count; i++) {
    region added = {extent_of(&job->operands[i]),
                    .is_read = i < job->input_count || fe_op_row_of(job->op)->traits & FE_UPDATES};
    if (added.extent.start == added.extent.end) continue;
    for (int k = count; k-- > 0;) {
      if (!fe_extents_overlap(added.extent, regions[k].extent)) continue;
      if (regions[k].extent.start < added.extent.start)
        added.extent.start = regions[k].extent.start;
      if (regions[k].extent.end > added.extent.end) added.extent.end = regions[k].extent.end;
      added.is_read |= regions[k].is_read;
      regions[k] = regions[--count];
    }
    regions[count++] = added;
  }
  return count;
}

static uintptr_t on_host(const region *region, fe_addr address) {
  return (uintptr_t)region->copy + region->extent.start % COPY_ALIGNMENT +
         (address - region->extent.start);
}

static const void *pointer_to(fe_addr address) {
  return (const void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static fe_status fetch(fe_stream *stream, region *region) {
  const size_t size_bytes = region->extent.end - region->extent.start;
  region->copy =
      aligned_alloc(COPY_ALIGNMENT, fe_round_up(size_bytes, COPY_ALIGNMENT) + COPY_ALIGNMENT);
  if (!region->copy) {
    return fe_fail(FE_NO_HOST_MEMORY, "no memory for %zu bytes of a fallback", size_bytes);
  }
  if (!region->is_read) return FE_OK;
  return stream->device->queues->stream_copy(stream->queue, FE_COPY_DOWNLOAD,
                                             on_host(region, region->extent.start),
                                             region->extent.start, size_bytes);
}

/* A scatter writes only some of its output's elements, which a comparison then shows. */
static fe_status compute_and_return(fe_stream *stream, const fe_job *job, const fe_job *local) {
  const fe_tensor *first = fe_job_output(local, 0);
  const fe_extent extent = extent_of(first);
  char *kept = NULL;
  if (fe_op_scatters(job->op) && extent.start != extent.end) {
    kept = malloc(extent.end - extent.start);
    if (!kept) return fe_fail(FE_NO_HOST_MEMORY, "no memory for a fallback's output");
    memcpy(kept, pointer_to(extent.start), extent.end - extent.start);
  }
  fe_status status = run_kernel_now(stream->device, local);
  for (int i = 0; i < job->output_count && status == FE_OK; i++) {
    if (fe_job_output(job, i)->kind != FE_ARRAY) continue;
    status =
        fe_write_back(stream, fe_job_output(job, i), pointer_to(fe_job_output(local, i)->address),
                      kept ? kept + (first->address - extent.start) : NULL);
  }
  free(kept);
  return status;
}

/* The driver's calls are used bare: this wait is not the user's, and must not take their fault. */
static fe_status visit_host(fe_stream *stream, const fe_job *job, region *regions, int count) {
  const fe_driver_api *queues = stream->device->queues;
  fe_job local;
  memcpy(&local, job, fe_job_size(job));
  for (int k = 0; k < count; k++) {
    FE_TRY(fetch(stream, &regions[k]));
    for (int i = 0; i < job->input_count + job->output_count; i++) {
      if (!fe_extents_overlap(extent_of(&job->operands[i]), regions[k].extent)) continue;
      local.operands[i].address = on_host(&regions[k], job->operands[i].address);
    }
  }
  FE_TRY(queues->stream_synchronize(stream->queue));
  return compute_and_return(stream, job, &local);
}

static fe_status fall_back(fe_stream *stream, const void *arguments) {
  const fe_job *job = arguments;
  const int64_t start_ns = fe_monotonic_ns();
  region regions[FE_MAX_OPERANDS];
  const int count = gather_regions(job, regions);
  const fe_status status = visit_host(stream, job, regions, count);
  const fe_status drained = stream->device->queues->stream_synchronize(stream->queue);
  for (int k = 0; k < count; k++) free(regions[k].copy);
  fe_fallback_end(fe_op_name(job->op), start_ns);
  return status != FE_OK ? status : drained;
}

fe_status fe_route_to_host(fe_stream *stream, const fe_job *job) {
  FE_TRY(fe_fallback_allow(fe_op_name(job->op), fe_dtype_name(job->dtype)));
  return fe_submit_task(stream, fall_back, job, fe_job_size(job));
}
