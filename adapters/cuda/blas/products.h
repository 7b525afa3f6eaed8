/* A matrix product, as cuBLAS and cuBLASLt are told of it. */
#ifndef FE_CUDA_PRODUCTS_H
#define FE_CUDA_PRODUCTS_H

#include <cublas_v2.h>

#include "library.h"

typedef struct blas_matrix {
  const void *start;
  cudaDataType type;
  int64_t pitch_elems;
  bool is_transposed;
} blas_matrix;

/* By columns: `c` is m × n, and `a` is m × k once it is transposed. */
typedef struct blas_product {
  int64_t m, n, k, batch;
  blas_matrix a, b, c;
  bool allows_tf32, accumulates, adds_bias;
} blas_product;

#pragma GCC visibility push(hidden)

/* The bitwise or of its matrices' addresses and leading dimensions, in bytes. */
uint64_t offsets_of(const blas_product *product);

cublasStatus_t queue_product(CUstream stream, const blas_product *product);

/* One on the device may be anything. */
bool is_zero_scale(const void *scale, cudaDataType type, bool is_on_host);

#pragma GCC visibility pop

#endif
