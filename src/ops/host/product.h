/* Ferrule's own matrix product. Each axis of each matrix is a walk, so a convolution is one too,
 * without its patches ever being copied. */
#ifndef FE_OPS_HOST_PRODUCT_H
#define FE_OPS_HOST_PRODUCT_H

#include "ops/host/walk.h"

typedef struct fe_matrix {
  fe_array array;
  fe_walk rows, columns;
  int64_t stride; /* To the next product's. */
} fe_matrix;

/* `count` times, c = alpha (a b + bias) + beta c. All are worked in float32, float64 or int64. `b`
 * is copied whole, so it should be the smaller, and its columns are what vectors run along. */
typedef struct fe_product {
  int64_t count, rows, columns, depth;
  fe_matrix a, b, c;
  const fe_matrix *bias;    /* May be null. */
  const fe_tensor *factors; /* Alpha and beta, of the worked dtype's kind. Null for 1 and 0. */
  bool packs_a; /* Copy it by blocks, as is needed if it is not plain or its steps are far apart. */
  bool is_thin; /* Copy neither, as thin.h allows. */
} fe_product;

fe_status fe_product_run(const fe_product *products);

#endif
