/* Estimates of what NVIDIA's libraries take: pure functions of a card and of a call's sizes. Where
 * they are unsure they err toward more. docs/dry-run.md says what each rests on. */
#ifndef FERRULE_MODEL_H
#define FERRULE_MODEL_H

#include "ferrule/base.h"

FE_BEGIN_C

typedef enum fe_library {
  FE_LIBRARY_BLAS,
  FE_LIBRARY_DNN,
  FE_LIBRARY_FFT,
  FE_LIBRARY_SOLVER,
  FE_LIBRARY_SPARSE,
  FE_LIBRARY_COUNT,
} fe_library;

/* The key of the built-in card that goes by a name, such as "h100" for "NVIDIA H100"; or null. */
FE_API const char *fe_model_card_key(const char *name);

/* A library's kernels and state, which a device holds from its first use on. */
FE_API uint64_t fe_model_library_bytes(fe_library library);

/* What a communicator holds on each of its devices. */
FE_API uint64_t fe_model_communicator_bytes(int rank_count);

/* The rest are workspaces, which the caller's own allocator provides. */

/* An image, a filter or a gradient of either, by its first two dimensions and the rest. */
typedef struct fe_model_maps {
  uint64_t count, channel_count, positions;
} fe_model_maps;

typedef struct fe_model_convolution {
  fe_model_maps input, filter, output; /* As in the forward pass. */
  uint64_t element_bytes;
  bool is_channels_last, is_strided, makes_filter_gradient, makes_input_gradient;
} fe_model_convolution;

FE_API uint64_t fe_model_convolution_bytes(const fe_device_info *card,
                                           const fe_model_convolution *convolution);

FE_API uint64_t fe_model_batch_norm_bytes(const fe_device_info *card, uint64_t channel_count,
                                          bool is_channels_last);

typedef struct fe_model_attention {
  uint64_t batch, query_heads, key_heads, query_length, key_length, head_size;
  bool is_backward;
} fe_model_attention;

FE_API uint64_t fe_model_attention_bytes(const fe_model_attention *attention);

typedef struct fe_model_recurrence {
  uint64_t token_count; /* Steps times batch. */
  uint64_t layer_count, direction_count, gate_count, hidden_size, element_bytes;
} fe_model_recurrence;

/* The reserve is what training keeps for the backward pass. */
FE_API uint64_t fe_model_recurrence_bytes(const fe_model_recurrence *layers, bool is_training);
FE_API uint64_t fe_model_recurrence_reserve_bytes(const fe_model_recurrence *layers);
FE_API uint64_t fe_model_dropout_state_bytes(const fe_device_info *card);

FE_API uint64_t fe_model_ctc_bytes(uint64_t steps, uint64_t batch, uint64_t symbol_count,
                                   uint64_t longest_label);

FE_API uint64_t fe_model_fft_bytes(const int64_t *sizes, int rank, uint64_t batch,
                                   uint64_t complex_bytes);

typedef enum fe_factorization {
  FE_FACTORIZATION_TRIANGULAR, /* LU, Cholesky and LDL. */
  FE_FACTORIZATION_QR,
  FE_FACTORIZATION_SPECTRAL, /* Eigenvalues and singular values. */
} fe_factorization;

/* In elements, for one matrix. */
FE_API uint64_t fe_model_solver_elements(fe_factorization kind, uint64_t rows, uint64_t columns);

/* For a sparse routine that reads or makes so many entries. */
FE_API uint64_t fe_model_sparse_bytes(uint64_t rows, uint64_t entry_count);

/* CUB's primitives, from which frameworks build their sorts, scans and selections. */
typedef enum fe_primitive {
  FE_PRIMITIVE_COUNT,         /* A sum of flags. */
  FE_PRIMITIVE_RUNNING_COUNT, /* A scan of them. */
  FE_PRIMITIVE_SCAN,
  FE_PRIMITIVE_SCAN_BY_KEY,
  FE_PRIMITIVE_SELECT, /* The positions of the flags that are set. */
  FE_PRIMITIVE_UNIQUE,
  FE_PRIMITIVE_UNIQUE_BY_KEY,
  FE_PRIMITIVE_RUN_LENGTHS,
  FE_PRIMITIVE_SORT,
  FE_PRIMITIVE_SORT_SEGMENTS,
} fe_primitive;

typedef struct fe_model_primitive {
  fe_primitive kind;
  uint64_t count, key_bytes, value_bytes; /* A scan's items are values, of 1 to 16 bytes. */
  uint32_t key_bits;                      /* That a sort looks at; 0 for all. */
  bool is_floating;
  bool is_class; /* The items are none of C's own types: half precision, or complex. */
} fe_model_primitive;

FE_API uint64_t fe_model_primitive_bytes(const fe_device_info *card,
                                         const fe_model_primitive *primitive);

typedef enum fe_scaling {
  FE_SCALING_TENSOR, /* One factor, or none. */
  FE_SCALING_ROWS,
  FE_SCALING_BLOCKS,      /* Of 128 elements, or 128 by 128. */
  FE_SCALING_MICROBLOCKS, /* Of 16 or 32. */
} fe_scaling;

/* A product of matrices whose elements have 8 bits or fewer. */
typedef struct fe_model_narrow_product {
  uint64_t offsets_bytes; /* The bitwise or of the matrices' addresses and leading dimensions. */
  fe_scaling scaling;
  bool is_integer;
  bool lies_along_depth;      /* The left factor lies by rows, and the right by columns. */
  uint32_t result_float_bits; /* 0 if the result's elements are not floats. */
} fe_model_narrow_product;

/* Why cuBLASLt's manual rules the product out on this card. Null if it does not. */
FE_API const char *fe_model_narrow_product_refusal(const fe_device_info *card,
                                                   const fe_model_narrow_product *product);

FE_END_C

#endif
