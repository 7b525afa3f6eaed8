/* What cuBLASLt's manual asks of products in int8, float8 and float4. */
#include <stddef.h>

#include "ferrule/model.h"

static const char *refuse_scaling(int major, const fe_model_narrow_product *it) {
  if (it->scaling == FE_SCALING_TENSOR) return NULL;
  if (it->scaling == FE_SCALING_MICROBLOCKS) {
    return major < 10 ? "scales for blocks of 16 or 32 need compute capability 10.0" : NULL;
  }
  if (major != 9) return "scales for rows, or for blocks of 128, need compute capability 9.0";
  return it->result_float_bits == 8 ? "with such scales, the result cannot be float8" : NULL;
}

const char *fe_model_narrow_product_refusal(const fe_device_info *card,
                                            const fe_model_narrow_product *it) {
  if (it->is_integer) {
    return it->offsets_bytes % 4 ? "int8 rows and columns must start at multiples of 4 bytes"
                                 : NULL;
  }
  const int major = card->capability_major;
  if (major * 10 + card->capability_minor < 89) return "float8 needs compute capability 8.9";
  if (it->offsets_bytes % 16) return "float8 rows and columns must start at multiples of 16 bytes";
  if (!it->lies_along_depth && major != 10 && major != 11) {
    return "the left factor must be row-major, and the right column-major";
  }
  if (!it->result_float_bits || it->result_float_bits > 32) {
    return "the result must be float32, float16, bfloat16 or float8";
  }
  return refuse_scaling(major, it);
}
