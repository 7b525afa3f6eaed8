/* Which ways an op can go on a device, and the ways themselves. */
#ifndef FE_OPS_ROUTE_ROUTE_H
#define FE_OPS_ROUTE_ROUTE_H

#include "ops/generate/kernels.h"
#include "ops/job.h"
#include "runtime/submit.h"

/* Small enough to be cached in one atomic word. */
typedef struct fe_plan {
  _Alignas(8) uint8_t routes[5]; /* Best first. FE_ROUTE_BEST ends a shorter list. */
  uint8_t support;               /* The driver's own. */
  uint8_t wider;                 /* The dtype of FE_ROUTE_WIDENED. */
  bool falls_back;               /* Some part of the best route does. */
} fe_plan;

/* A device's plans and kernels, made at its first op. */
typedef struct fe_router fe_router;

fe_status fe_router_of(fe_device *device, fe_router **out_router);

/* The op takes `dtype`. */
fe_plan fe_router_plan(fe_router *router, fe_op op, fe_dtype dtype);

/* Null if the driver compiles none. */
fe_kernel_set *fe_router_kernels(const fe_router *router);

/* Sends a job down its route, or the best that takes it. Its outputs may all be empty. Without a
 * stream, it runs at once on the host's own memory. */
fe_status fe_job_run(fe_stream *stream, const fe_job *job);

/* The first sets `out_is_declined`, with nothing queued, if the job needs the next route. */
fe_status fe_route_to_driver(fe_stream *stream, const fe_job *job, fe_op_support support,
                             bool *out_is_declined);
fe_status fe_route_widened(fe_stream *stream, const fe_job *job, fe_dtype wider);
fe_status fe_route_in_place(fe_stream *stream, const fe_job *job);
fe_status fe_route_without_device(const fe_job *job);
fe_status fe_route_to_host(fe_stream *stream, const fe_job *job);

/* Queues `callback` with a copy of the job, which it must free. */
fe_status fe_job_call_later(fe_stream *stream, const fe_job *job, fe_stream_callback callback);

/* What that callback gets. */
typedef struct fe_queued_job {
  fe_device *device;
  fe_job job;
} fe_queued_job;

#endif
