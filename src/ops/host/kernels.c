#include "ops/host/kernels.h"

#include "ops/host/ops.h"

fe_host_kernel fe_host_kernel_for(fe_op op, fe_dtype dtype) {
  switch (op) {
    case FE_OP_COPY:
    case FE_OP_BROADCAST_TO:
      return fe_host_copy;
    case FE_OP_SUM:
    case FE_OP_PROD:
    case FE_OP_MEAN:
    case FE_OP_AMAX:
    case FE_OP_AMIN:
    case FE_OP_ANY:
    case FE_OP_ALL:
    case FE_OP_ARGMAX:
    case FE_OP_ARGMIN:
    case FE_OP_NORM:
    case FE_OP_VARIANCE:
      return fe_host_reduce;
    case FE_OP_SOFTMAX:
    case FE_OP_LOG_SOFTMAX:
    case FE_OP_SOFTMAX_BACKWARD:
    case FE_OP_LOG_SOFTMAX_BACKWARD:
    case FE_OP_LAYER_NORM:
    case FE_OP_LAYER_NORM_BACKWARD:
    case FE_OP_RMS_NORM:
    case FE_OP_RMS_NORM_BACKWARD:
    case FE_OP_NORM_WEIGHT_BACKWARD:
    case FE_OP_BATCH_NORM_BACKWARD:
      return fe_host_normalize;
    case FE_OP_CUMSUM:
    case FE_OP_CUMPROD:
      return fe_host_scan;
    case FE_OP_SORT:
    case FE_OP_TOPK:
      return fe_host_sort;
    case FE_OP_GATHER:
    case FE_OP_SCATTER:
      return fe_host_index;
    case FE_OP_SCATTER_ADD: /* It would round a half dtype at each term. */
      return fe_dtype_is_half(dtype) ? NULL : fe_host_index;
    case FE_OP_IOTA:
      return fe_host_iota;
    case FE_OP_SAMPLE:
      return fe_host_sample;
    case FE_OP_GEMM:
      return fe_host_gemm;
    case FE_OP_CONVOLUTION:
    case FE_OP_CONVOLUTION_INPUT_BACKWARD:
    case FE_OP_CONVOLUTION_WEIGHT_BACKWARD:
      return fe_host_convolve;
    case FE_OP_MAX_POOL:
    case FE_OP_AVG_POOL:
    case FE_OP_AVG_POOL_BACKWARD:
      return dtype == FE_FLOAT32 || dtype == FE_FLOAT64 ? fe_host_pool : NULL;
    case FE_OP_ROUND_TF32:
      return fe_host_map;
    default:
      return op <= FE_OP_SGD ? fe_host_map : NULL;
  }
}
