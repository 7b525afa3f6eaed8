/* The kernels that kernels.c hands out. */
#ifndef FE_OPS_HOST_OPS_H
#define FE_OPS_HOST_OPS_H

#include "ops/job.h"

fe_status fe_host_copy(const fe_job *job);
fe_status fe_host_map(const fe_job *job);
fe_status fe_host_reduce(const fe_job *job);
fe_status fe_host_normalize(const fe_job *job);
fe_status fe_host_scan(const fe_job *job);
fe_status fe_host_sort(const fe_job *job);
fe_status fe_host_index(const fe_job *job);
fe_status fe_host_iota(const fe_job *job);
fe_status fe_host_sample(const fe_job *job);
fe_status fe_host_gemm(const fe_job *job);
fe_status fe_host_convolve(const fe_job *job);
fe_status fe_host_pool(const fe_job *job);

/* The part of `fe_host_convolve` that serves the jobs that the first accepts. */
bool fe_host_is_depthwise(const fe_job *job);
fe_status fe_host_convolve_depthwise(const fe_job *job);

/* Jobs of `fe_host_map`, as `fe_op_run_chain_on_host` takes them. */
fe_status fe_host_map_chain(const fe_job *jobs, size_t job_count);

#endif
