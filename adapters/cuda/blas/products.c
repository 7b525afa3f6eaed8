/* cuBLAS's matrix products. */
#include "blas/products.h"

#include <stdio.h>
#include <string.h>

#define MAX_ALIGNMENT_BYTES 16

static fe_precision precision_of(const blas_product *it) {
  switch ((int)it->a.type) {
    case CUDA_R_64F:
    case CUDA_C_64F:
      return FE_PRECISION_FLOAT64;
    case CUDA_R_32F:
    case CUDA_C_32F:
      return it->allows_tf32 ? FE_PRECISION_TF32 : FE_PRECISION_FLOAT32;
    case CUDA_R_8I:
    case CUDA_R_8U:
      return FE_PRECISION_INT8;
    case CUDA_R_8F_E4M3:
    case CUDA_R_8F_E5M2:
      return FE_PRECISION_FLOAT8;
#if CUDA_VERSION >= 12080
    case CUDA_R_4F_E2M1:
      return FE_PRECISION_FLOAT4;
#endif
    case CUDA_R_16BF: /* Earlier cards' tensor cores lack it. */
      return current_card()->capability_major < 8 ? FE_PRECISION_FLOAT32 : FE_PRECISION_HALF;
    default:
      return FE_PRECISION_HALF;
  }
}

static uint64_t offsets_in(const blas_matrix *matrix) {
  return (uintptr_t)matrix->start | (uint64_t)matrix->pitch_elems * bytes_of_type(matrix->type);
}

uint64_t offsets_of(const blas_product *it) {
  return offsets_in(&it->a) | offsets_in(&it->b) | offsets_in(&it->c);
}

cublasStatus_t queue_product(CUstream stream, const blas_product *it) {
  static _Thread_local const void *last_a, *last_b;
  if (it->m < 0 || it->n < 0 || it->k < 0 || it->batch < 0) return CUBLAS_STATUS_INVALID_VALUE;
  if (enter_context()) return CUBLAS_STATUS_NOT_INITIALIZED;
  const uint64_t offsets = offsets_of(it) | MAX_ALIGNMENT_BYTES;
  /* By rows, the result is its own transpose, and the operands change places. */
  const fe_matmul product = {.batch = (uint64_t)it->batch,
                             .rows = (uint64_t)it->n,
                             .columns = (uint64_t)it->m,
                             .depth = (uint64_t)it->k,
                             .precision = precision_of(it),
                             .result_element_bytes = (uint32_t)bytes_of_type(it->c.type),
                             .alignment_bytes = (uint32_t)(offsets & -offsets),
                             .is_left_transposed = it->b.is_transposed,
                             .is_right_transposed = it->a.is_transposed,
                             .is_complex = it->a.type == CUDA_C_32F || it->a.type == CUDA_C_64F,
                             .accumulates = it->accumulates,
                             .adds_bias = it->adds_bias,
                             .is_repeated = it->a.start == last_a && it->b.start == last_b};
  last_a = it->a.start;
  last_b = it->b.start;
  UNTIMED;
  char name[96];
  snprintf(name, sizeof name, "%ld of %ldx%ld by %ldx%ld", it->batch, it->n, it->k, it->k, it->m);
  const CUresult result =
      queue_costed_kernel(stream, FE_CALL_BLAS, it->batch == 1 ? name + strlen("1 of ") : name,
                          fe_cost_matmul(fe_forecast_rates(), &product));
  return result ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

bool is_zero_scale(const void *scale, cudaDataType type, bool is_on_host) {
  static const char zeroes[16];
  return !scale || (is_on_host && !memcmp(scale, zeroes, bytes_of_type(type)));
}

static cublasStatus_t multiply(const library_handle *handle, blas_product product, const void *beta,
                               cudaDataType scale_type) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  const int math_mode = handle->math_mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  product.allows_tf32 |= math_mode == CUBLAS_TF32_TENSOR_OP_MATH;
  product.accumulates =
      !is_zero_scale(beta, scale_type, handle->pointer_mode == CUBLAS_POINTER_MODE_HOST);
  return queue_product(handle->stream, &product);
}

#define SIZES library_handle *handle, int a_op, int b_op, int m, int n, int k, const void *alpha
#define PRODUCT(batch, a_type, b_type, c_type, ...)                                               \
  (blas_product) {                                                                                \
    m, n, k, batch, {a, a_type, lda, a_op}, {b, b_type, ldb, b_op}, {c, c_type, ldc}, __VA_ARGS__ \
  }

#define PLAIN_OPERANDS \
  const void *a, int lda, const void *b, int ldb, const void *beta, void *c, int ldc
#define GEMM(name, type)                                                      \
  EXPORT_AS(cublasStatus_t, name, SIZES, PLAIN_OPERANDS) {                    \
    return multiply(handle, PRODUCT(1, type, type, type, false), beta, type); \
  }
#define STRIDED_GEMM(name, type)                                                            \
  EXPORT_AS(cublasStatus_t, name, SIZES, const void *a, int lda, long long a_stride,        \
            const void *b, int ldb, long long b_stride, const void *beta, void *c, int ldc, \
            long long c_stride, int batch) {                                                \
    return multiply(handle, PRODUCT(batch, type, type, type, false), beta, type);           \
  }
#define IN_TYPE(letter, type)                                                                      \
  GEMM(cublas##letter##gemm_v2, type)                                                              \
  STRIDED_GEMM(cublas##letter##gemmStridedBatched, type)                                           \
  EXPORT_AS(cublasStatus_t, cublas##letter##gemmBatched, SIZES, PLAIN_OPERANDS, int batch) {       \
    return multiply(handle, PRODUCT(batch, type, type, type, false), beta, type);                  \
  }                                                                                                \
  EXPORT_AS(cublasStatus_t, cublas##letter##gemv_v2, library_handle *handle, int op, int m, int n, \
            const void *alpha, const void *a, int lda, const void *x, int x_step,                  \
            const void *beta) {                                                                    \
    const blas_product product = {op ? n : m,         1,         op ? m : n,  1,                   \
                                  {a, type, lda, op}, {x, type}, {NULL, type}};                    \
    return multiply(handle, product, beta, type);                                                  \
  }

IN_TYPE(S, CUDA_R_32F)
IN_TYPE(D, CUDA_R_64F)
IN_TYPE(C, CUDA_C_32F)
IN_TYPE(Z, CUDA_C_64F)
GEMM(cublasHgemm, CUDA_R_16F)
STRIDED_GEMM(cublasHgemmStridedBatched, CUDA_R_16F)

#define TYPED_OPERANDS                                                                      \
  const void *a, cudaDataType a_type, int lda, const void *b, cudaDataType b_type, int ldb, \
      const void *beta, void *c, cudaDataType c_type, int ldc

static cudaDataType scale_type_of(cublasComputeType_t compute) {
  if (compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC) return CUDA_R_16F;
  const bool is_double = compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC;
  return is_double ? CUDA_R_64F : CUDA_R_32F;
}

#define MULTIPLY_AS(batch, compute)                                                           \
  multiply(handle,                                                                            \
           PRODUCT(batch, a_type, b_type, c_type, (compute) == CUBLAS_COMPUTE_32F_FAST_TF32), \
           beta, scale_type_of(compute))

EXPORT_AS(cublasStatus_t, cublasSgemmEx, SIZES, TYPED_OPERANDS) {
  return multiply(handle, PRODUCT(1, a_type, b_type, c_type, false), beta, CUDA_R_32F);
}

EXPORT_AS(cublasStatus_t, cublasGemmEx, SIZES, TYPED_OPERANDS, cublasComputeType_t compute) {
  return MULTIPLY_AS(1, compute);
}

EXPORT_AS(cublasStatus_t, cublasGemmBatchedEx, SIZES, TYPED_OPERANDS, int batch,
          cublasComputeType_t compute) {
  return MULTIPLY_AS(batch, compute);
}

EXPORT_AS(cublasStatus_t, cublasGemmStridedBatchedEx, SIZES, const void *a, cudaDataType a_type,
          int lda, long long a_stride, const void *b, cudaDataType b_type, int ldb,
          long long b_stride, const void *beta, void *c, cudaDataType c_type, int ldc,
          long long c_stride, int batch, cublasComputeType_t compute) {
  return MULTIPLY_AS(batch, compute);
}
