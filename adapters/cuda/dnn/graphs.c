/* Recognising a convolution or attention in an operation graph. */
#include "dnn/dnn.h"

typedef struct tensor {
  int64_t rank;
  const int64_t *sizes, *strides;
  uint64_t element_bytes;
  bool is_integer;
} tensor;

static tensor tensor_at(const descriptor *operation, cudnnBackendAttributeName_t name) {
  const descriptor *found = find_child(operation, name);
  tensor it;
  int64_t count;
  const cudnnDataType_t *type = find_values(found, CUDNN_ATTR_TENSOR_DATA_TYPE, &count);
  it.element_bytes = element_bytes_of(type ? *type : CUDNN_DATA_FLOAT);
  it.is_integer =
      type && (*type == CUDNN_DATA_INT8 || *type == CUDNN_DATA_UINT8 || *type == CUDNN_DATA_INT32);
  it.strides = find_values(found, CUDNN_ATTR_TENSOR_STRIDES, &count);
  it.sizes = find_values(found, CUDNN_ATTR_TENSOR_DIMENSIONS, &it.rank);
  return it;
}

static uint64_t size_at(tensor it, int64_t dimension) {
  return dimension < it.rank ? (uint64_t)it.sizes[dimension] : 1;
}

static fe_model_maps maps_of(tensor it) {
  fe_model_maps maps = {size_at(it, 0), size_at(it, 1), 1};
  for (int64_t i = 2; i < it.rank; i++) maps.positions *= size_at(it, i);
  return maps;
}

/* With one channel or one position, both layouts are the same. */
static bool is_channels_last(tensor it) { return it.rank < 2 || it.strides[1] == 1; }

#define FORWARD(name) CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##name
#define TO_DATA(name) CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##name
#define TO_FILTER(name) CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_##name

static const struct pass {
  cudnnBackendAttributeName_t window, input, filter, output;
} passes[] = {{FORWARD(CONV_DESC), FORWARD(X), FORWARD(W), FORWARD(Y)},
              {TO_DATA(CONV_DESC), TO_DATA(DX), TO_DATA(W), TO_DATA(DY)},
              {TO_FILTER(CONV_DESC), TO_FILTER(X), TO_FILTER(DW), TO_FILTER(DY)}};

static bool read_convolution(const descriptor *operation, const struct pass *pass,
                             fe_model_convolution *out_convolution) {
  const descriptor *window = find_child(operation, pass->window);
  if (!window) return false;
  const tensor input = tensor_at(operation, pass->input),
               output = tensor_at(operation, pass->output);
  *out_convolution = (fe_model_convolution){
      .input = maps_of(input),
      .filter = maps_of(tensor_at(operation, pass->filter)),
      .output = maps_of(output),
      .element_bytes = input.element_bytes,
      .is_channels_last = is_channels_last(input) && is_channels_last(output),
      .makes_filter_gradient = pass->filter == TO_FILTER(DW),
      .makes_input_gradient = pass->input == TO_DATA(DX)};
  int64_t count;
  const int64_t *steps = find_values(window, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &count);
  while (count--) out_convolution->is_strided |= steps[count] > 1;
  return true;
}

static const descriptor *const *operations_of(const descriptor *graph, int64_t *out_count) {
  return (const descriptor *const *)find_values(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS, out_count);
}

bool find_convolution(const descriptor *graph, fe_model_convolution *out_convolution) {
  int64_t count;
  const descriptor *const *operations = operations_of(graph, &count);
  for (int64_t i = 0; i < count; i++) {
    for (size_t j = 0; j < COUNT_OF(passes); j++) {
      if (read_convolution(operations[i], &passes[j], out_convolution)) return true;
    }
  }
  return false;
}

bool convolves_integers(const descriptor *graph) {
  int64_t count;
  const descriptor *const *operations = operations_of(graph, &count);
  for (int64_t i = 0; i < count; i++) {
    for (size_t j = 0; j < COUNT_OF(passes); j++) {
      if (tensor_at(operations[i], passes[j].output).is_integer) return true;
    }
  }
  return false;
}

static fe_model_attention attention_of(tensor queries, tensor keys, bool is_transposed) {
  return (fe_model_attention){.batch = size_at(queries, 0),
                              .query_heads = size_at(queries, 1),
                              .key_heads = size_at(keys, 1),
                              .query_length = size_at(queries, 2),
                              .key_length = size_at(keys, is_transposed ? 3 : 2),
                              .head_size = size_at(queries, 3)};
}

/* Attention is one operation, or is spelt out: two products forward, and five backward, of which
 * the first is the queries by the keys. */
uint64_t estimate_graph(const descriptor *graph) {
  fe_model_convolution convolution;
  if (find_convolution(graph, &convolution))
    return fe_model_convolution_bytes(current_card(), &convolution);
  int64_t count;
  const descriptor *const *operations = operations_of(graph, &count);
  fe_model_attention attention = {0};
  for (int64_t i = 0, product_count = 0; i < count; i++) {
    const descriptor *operation = operations[i];
    if (descriptor_type(operation) == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
      if (!product_count++) {
        attention = attention_of(tensor_at(operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                                 tensor_at(operation, CUDNN_ATTR_OPERATION_MATMUL_BDESC), true);
      }
      attention.is_backward = product_count > 2;
    }
#if CUDNN_VERSION >= 91700
    if (descriptor_type(operation) == CUDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR) {
      attention = attention_of(tensor_at(operation, CUDNN_ATTR_OPERATION_SDPA_BWD_QDESC),
                               tensor_at(operation, CUDNN_ATTR_OPERATION_SDPA_BWD_KDESC), false);
      attention.is_backward = true;
    }
#endif
  }
  return fe_model_attention_bytes(&attention);
}
