/* The inside of the stand-in for cuDNN. */
#ifndef FE_CUDA_DNN_H
#define FE_CUDA_DNN_H

#include <cudnn.h>

#include "library.h"

#define STATUS cudnnStatus_t
#define FAILED CUDNN_STATUS_EXECUTION_FAILED
#define WORKSPACES "cuDNN's workspaces"

struct cudnnTensorStruct {
  cudnnDataType_t type;
  int rank, sizes[CUDNN_DIM_MAX], strides[CUDNN_DIM_MAX];
};

static inline uint64_t element_bytes_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16) return 2;
  return type == CUDNN_DATA_DOUBLE ? 8 : 4;
}

static inline fe_precision precision_of(uint64_t element_bytes, bool allows_tf32) {
  if (element_bytes != 4) return element_bytes == 2 ? FE_PRECISION_HALF : FE_PRECISION_FLOAT64;
  return allows_tf32 && current_card()->capability_major >= 8 ? FE_PRECISION_TF32
                                                              : FE_PRECISION_FLOAT32;
}

/* A descriptor of the graph API: its attributes, as they were set. */
typedef struct descriptor descriptor;

#pragma GCC visibility push(hidden)

cudnnBackendDescriptorType_t descriptor_type(const descriptor *it);

/* The attribute's values and their count, or null and 0. */
const void *find_values(const descriptor *it, cudnnBackendAttributeName_t name, int64_t *out_count);

/* The descriptor that an attribute holds, or null. Accepts null. */
const descriptor *find_child(const descriptor *it, cudnnBackendAttributeName_t name);

/* What is fused with one, such as a bias, is left out. */
bool find_convolution(const descriptor *graph, fe_model_convolution *out_convolution);

/* cuDNN convolves integers only in forms for inference that PyTorch does not ask for. */
bool convolves_integers(const descriptor *graph);

/* What an operation graph will ask for. */
uint64_t estimate_graph(const descriptor *graph);

#pragma GCC visibility pop

#endif
