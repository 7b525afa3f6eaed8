/* Facts about dtypes, and values held in tensors. */
#ifndef FE_OPS_DTYPE_H
#define FE_OPS_DTYPE_H

#include "ferrule/tensor.h"

#define FE_DTYPE_COUNT (FE_FLOAT64 + 1)

static inline bool fe_dtype_is_floating(fe_dtype dtype) { return dtype >= FE_FLOAT16; }

static inline bool fe_dtype_is_half(fe_dtype dtype) {
  return dtype == FE_FLOAT16 || dtype == FE_BFLOAT16;
}

/* What arithmetic on a floating dtype is done in. Any other dtype comes back as it is. */
static inline fe_dtype fe_dtype_widened(fe_dtype dtype) {
  return fe_dtype_is_half(dtype) ? FE_FLOAT32 : dtype;
}

/* The integer dtype that a real number saturates in, on its way to one that may then wrap it. These
 * are the steps of PyTorch's CUDA kernels. */
static inline fe_dtype fe_dtype_saturated(fe_dtype integers) {
  if (integers == FE_UINT8) return FE_INT64;
  return integers < FE_INT32 ? FE_INT32 : integers == FE_UINT16 ? FE_UINT32 : integers;
}

fe_status fe_dtype_check(fe_dtype dtype);

/* Whether `to` has every value of `from`. */
bool fe_dtype_holds(fe_dtype to, fe_dtype from);

/* A held value converted as an element would be, and still held: integers wrap, and reals round. */
fe_tensor fe_value_cast(const fe_tensor *value, fe_dtype dtype);

double fe_value_real(const fe_tensor *value);

/* Writes a held value as one element of its dtype. */
void fe_value_store(const fe_tensor *value, void *element);

#endif
