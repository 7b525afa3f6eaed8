/* `tl.dot`. Blocks are small enough to stay in the cache, so nothing is packed. */
#include <string.h>

#include "kernel.h"
#include "ops/math/isa.h"

#define DEFINE_PLAIN_PRODUCT(name, type)                                                 \
  void name(tt_product shape, const type *left, const type *right, const type *addend,   \
            __typeof__(type) *restrict out_sums) {                                       \
    memcpy(out_sums, addend, shape.batches * shape.rows * shape.columns * sizeof(type)); \
    for (size_t row = 0; row < shape.batches * shape.rows; row++) {                      \
      const type *matrix = right + row / shape.rows * shape.depth * shape.columns;       \
      for (size_t k = 0; k < shape.depth; k++) {                                         \
        const type factor = left[row * shape.depth + k];                                 \
        for (size_t j = 0; j < shape.columns; j++) {                                     \
          out_sums[row * shape.columns + j] += factor * matrix[k * shape.columns + j];   \
        }                                                                                \
      }                                                                                  \
    }                                                                                    \
  }
DEFINE_PLAIN_PRODUCT(tt_dot_f64, double)
DEFINE_PLAIN_PRODUCT(tt_dot_i32, uint32_t)
static DEFINE_PLAIN_PRODUCT(multiply_plainly, float);

#define TILE_ROWS 4
#define TILE_VECTORS 2
#define UNROLLED _Pragma("GCC unroll 4")
#define EACH_SUM \
  UNROLLED for (size_t i = 0; i < TILE_ROWS; i++) UNROLLED for (size_t j = 0; j < TILE_VECTORS; j++)

/* Keeps a tile of the sums in registers. */
#define DEFINE_TILED_PRODUCT(name, lanes)                                                        \
  void name(tt_product shape, const float *left, const float *right, const float *addend,        \
            float *out_sums) {                                                                   \
    typedef float vector __attribute__((vector_size(4 * (lanes)), aligned(4), may_alias));       \
    const size_t width = shape.columns / (lanes);                                                \
    for (size_t row = 0; row < shape.batches * shape.rows; row += TILE_ROWS) {                   \
      const vector *matrix = (const vector *)right + row / shape.rows * shape.depth * width;     \
      for (size_t column = 0; column < width; column += TILE_VECTORS) {                          \
        vector sums[TILE_ROWS][TILE_VECTORS], *tile = (vector *)out_sums + row * width + column; \
        EACH_SUM sums[i][j] = ((const vector *)addend)[(row + i) * width + column + j];          \
        for (size_t k = 0; k < shape.depth; k++) {                                               \
          EACH_SUM sums[i][j] +=                                                                 \
              left[(row + i) * shape.depth + k] * matrix[k * width + column + j];                \
        }                                                                                        \
        EACH_SUM tile[i * width + j] = sums[i][j];                                               \
      }                                                                                          \
    }                                                                                            \
  }
static DEFINE_TILED_PRODUCT(multiply_by_4, 4);
#ifdef __x86_64__
FE_FOR_AVX2 static DEFINE_TILED_PRODUCT(multiply_by_8, 8);
FE_FOR_AVX512 static DEFINE_TILED_PRODUCT(multiply_by_16, 16);
#endif

void tt_dot_f32(tt_product shape, const float *left, const float *right, const float *addend,
                float *out_sums) {
  const size_t most_lanes = shape.rows < TILE_ROWS ? 0 : shape.columns / TILE_VECTORS;
  void (*multiply)(tt_product, const float *, const float *, const float *, float *) =
      most_lanes >= 4 ? multiply_by_4 : multiply_plainly;
#ifdef __x86_64__
  if (most_lanes >= 8 && fe_isa_best() >= FE_ISA_AVX2) multiply = multiply_by_8;
  if (most_lanes >= 16 && fe_isa_best() == FE_ISA_AVX512) multiply = multiply_by_16;
#endif
  multiply(shape, left, right, addend, out_sums);
}
