/* cuBLASLt. It has one algorithm for every product, which needs no workspace. */
#include <cublasLt.h>
#include <string.h>

#include "blas/products.h"

#define STATUS cublasStatus_t
#define FAILED CUBLAS_STATUS_EXECUTION_FAILED

HANDLE(cublasLtCreate, cublasLtDestroy, FE_LIBRARY_BLAS)
DESCRIPTOR(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy, char)
IGNORED(cublasLtMatmulPreferenceSetAttribute)

typedef struct settings {
  int32_t compute, scale_type, pointer_mode, a_op, b_op, epilogue, a_scale_mode;
} settings;

typedef struct layout {
  uint64_t rows, columns;
  int64_t pitch_elems;
  int32_t type, order, batch;
} layout;

static cublasStatus_t create(void **out_descriptor, const void *initial, size_t size_bytes) {
  *out_descriptor = malloc(size_bytes);
  if (!*out_descriptor) return CUBLAS_STATUS_ALLOC_FAILED;
  memcpy(*out_descriptor, initial, size_bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/* A null `member` is an attribute that only a kernel would read. */
static cublasStatus_t set(int32_t *member, const void *value, size_t size_bytes) {
  if (!member) return CUBLAS_STATUS_SUCCESS;
  if (!value || size_bytes != sizeof *member) return CUBLAS_STATUS_INVALID_VALUE;
  memcpy(member, value, size_bytes);
  return CUBLAS_STATUS_SUCCESS;
}

EXPORT_AS(cublasStatus_t, cublasLtMatmulDescCreate, void **out_settings, int compute,
          int scale_type) {
  const settings initial = {compute, scale_type, .epilogue = CUBLASLT_EPILOGUE_DEFAULT};
  return create(out_settings, &initial, sizeof initial);
}

EXPORT_AS(cublasStatus_t, cublasLtMatmulDescSetAttribute, settings *it, int name, const void *value,
          size_t size_bytes) {
#if CUDA_VERSION >= 12080
  if (name == CUBLASLT_MATMUL_DESC_A_SCALE_MODE) return set(&it->a_scale_mode, value, size_bytes);
#endif
  return set(name == CUBLASLT_MATMUL_DESC_TRANSA         ? &it->a_op
             : name == CUBLASLT_MATMUL_DESC_TRANSB       ? &it->b_op
             : name == CUBLASLT_MATMUL_DESC_EPILOGUE     ? &it->epilogue
             : name == CUBLASLT_MATMUL_DESC_POINTER_MODE ? &it->pointer_mode
                                                         : NULL,
             value, size_bytes);
}

EXPORT_AS(cublasStatus_t, cublasLtMatrixLayoutCreate, void **out_layout, int type, uint64_t rows,
          uint64_t columns, int64_t pitch_elems) {
  const layout initial = {rows, columns, pitch_elems, type, CUBLASLT_ORDER_COL, 1};
  return create(out_layout, &initial, sizeof initial);
}

EXPORT_AS(cublasStatus_t, cublasLtMatrixLayoutSetAttribute, layout *it, int name, const void *value,
          size_t size_bytes) {
  return set(name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? &it->batch
             : name == CUBLASLT_MATRIX_LAYOUT_ORDER     ? &it->order
                                                        : NULL,
             value, size_bytes);
}

DESTRUCTOR(cublasLtMatmulDescDestroy)
DESTRUCTOR(cublasLtMatrixLayoutDestroy)

size_t cublasLtGetVersion(void) { return CUBLAS_VERSION; }

size_t cublasLtGetCudartVersion(void) { return CUDA_VERSION; }

const char *cublasLtGetStatusName(cublasStatus_t status) { return cublasGetStatusName(status); }

const char *cublasLtGetStatusString(cublasStatus_t status) { return cublasGetStatusName(status); }

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int capacity,
                                              cublasLtMatmulHeuristicResult_t out_results[],
                                              int *out_count) {
  if (capacity < 1) return CUBLAS_STATUS_INVALID_VALUE;
  out_results[0] = (cublasLtMatmulHeuristicResult_t){.wavesCount = 1};
  *out_count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

static blas_matrix matrix_of(const void *start, const layout *it, bool is_transposed) {
  return (blas_matrix){start, it->type, it->pitch_elems,
                       is_transposed != (it->order == CUBLASLT_ORDER_ROW)};
}

/* By cublasLtMatmulMatrixScale_t, which older headers lack in part. */
static fe_scaling scaling_of(int32_t mode) {
  static const fe_scaling scalings[] = {FE_SCALING_TENSOR,      FE_SCALING_MICROBLOCKS,
                                        FE_SCALING_MICROBLOCKS, FE_SCALING_ROWS,
                                        FE_SCALING_BLOCKS,      FE_SCALING_BLOCKS};
  return (uint32_t)mode < sizeof scalings / sizeof *scalings ? scalings[mode]
                                                             : FE_SCALING_MICROBLOCKS;
}

static bool is_supported(const settings *it, const blas_product *product) {
  const bool has_microblocks = scaling_of(it->a_scale_mode) == FE_SCALING_MICROBLOCKS;
  if (bytes_of_type(product->a.type) != 1) { /* Only float4 has them among the other types. */
    return !has_microblocks || current_card()->capability_major >= 10;
  }
  const cudaDataType result = product->c.type;
  const bool is_float = result == CUDA_R_32F || result == CUDA_R_16F || result == CUDA_R_16BF ||
                        result == CUDA_R_8F_E4M3 || result == CUDA_R_8F_E5M2;
  const fe_model_narrow_product narrow = {
      .offsets_bytes = offsets_of(product),
      .scaling = scaling_of(it->a_scale_mode),
      .is_integer = product->a.type == CUDA_R_8I || product->a.type == CUDA_R_8U,
      .lies_along_depth = product->a.is_transposed && !product->b.is_transposed,
      .result_float_bits = is_float ? 8 * (uint32_t)bytes_of_type(result) : 0};
  return !fe_model_narrow_product_refusal(current_card(), &narrow);
}

EXPORT_AS(cublasStatus_t, cublasLtMatmul, void *handle, const settings *it, const void *alpha,
          const void *a, const layout *a_layout, const void *b, const layout *b_layout,
          const void *beta, const void *c, const layout *c_layout, void *d, const layout *d_layout,
          const void *algorithm, void *workspace, size_t workspace_bytes, cudaStream_t stream) {
  if (!it || !a_layout || !b_layout || !d_layout) return CUBLAS_STATUS_INVALID_VALUE;
  const blas_product product = {
      .m = (int64_t)d_layout->rows,
      .n = (int64_t)d_layout->columns,
      .k = (int64_t)(it->a_op ? a_layout->rows : a_layout->columns),
      .batch = d_layout->batch,
      .a = matrix_of(a, a_layout, it->a_op),
      .b = matrix_of(b, b_layout, it->b_op),
      .c = matrix_of(d, d_layout, false),
      .allows_tf32 = it->compute == CUBLAS_COMPUTE_32F_FAST_TF32,
      .accumulates =
          !is_zero_scale(beta, it->scale_type, it->pointer_mode == CUBLASLT_POINTER_MODE_HOST),
      .adds_bias = it->epilogue & CUBLASLT_EPILOGUE_BIAS};
  return is_supported(it, &product) ? queue_product(stream, &product) : CUBLAS_STATUS_NOT_SUPPORTED;
}
