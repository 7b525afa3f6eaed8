/* Products of a few rows, as in generating tokens or in a recurrent step. Each element of `b` is
 * used so seldom that packing it, as a BLAS does, would cost more than the arithmetic. */
#ifndef FE_OPS_HOST_THIN_H
#define FE_OPS_HOST_THIN_H

#include "ops/host/product.h"

#define FE_THIN_ROWS 16
#define FE_THIN_BLOCK_COLUMNS 1024

/* Adds these columns of a b to `sums`, whose rows have FE_THIN_COLUMNS to spare. `a` is plain and
 * row-major, and the walks of `b` are single loops. */
void fe_thin_accumulate(const fe_product *product, const fe_places *columns, float *sums,
                        int64_t pitch);

#endif
