#include "ops/host/product.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "ops/host/copy.h"
#include "ops/host/thin.h"

/* A block of `a` stays in the second-level cache, and a strip of `b` in the first. */
#define BLOCK_ROWS 72
#define ROW_BYTES 1024
#define MAX_DEPTH 256
#define THIN_ROW_BYTES (FE_THIN_BLOCK_COLUMNS * (int64_t)sizeof(float))
#define SPARE_COLUMNS ((int64_t)16) /* After a thin block's, for FE_THIN_COLUMNS. */
_Static_assert((THIN_ROW_BYTES + SPARE_COLUMNS * sizeof(float)) * FE_THIN_ROWS / BLOCK_ROWS <
                   ROW_BYTES,
               "a thin block's sums fit in another's room");
/* Multiplications that are worth waking a thread for. */
#define SHARE_PRODUCTS 1000000

typedef struct plan {
  const fe_product *product;
  const fe_routines *routines;
  int64_t item, strip, block_depth, block_columns, blocks_across;
  char *strips; /* Of `b`: each is `strip` columns wide, and as deep as the product. */
} plan;

static void pack_strips(void *context, int64_t first, int64_t end) {
  const plan *p = context;
  const fe_product *product = p->product;
  const int64_t line_bytes = p->strip * p->item;
  for (int64_t top = 0; top < product->depth; top += MAX_DEPTH) {
    const fe_places rows = {&product->b.rows, top, fe_least(MAX_DEPTH, product->depth - top)};
    for (int64_t i = first; i < end; i++) {
      const fe_places columns = {&product->b.columns, i * p->strip,
                                 fe_least(p->strip, product->columns - i * p->strip)};
      char *packed = p->strips + (i * product->depth + top) * line_bytes;
      if (columns.count < p->strip) memset(packed, 0, (size_t)(rows.count * line_bytes));
      fe_array_load(&product->b.array, &rows, &columns, packed, p->strip);
    }
  }
}

static void accumulate(const plan *p, fe_places rows, const fe_places *columns, char *sums,
                       int64_t pitch) {
  const fe_product *product = p->product;
  _Alignas(64) char packed[BLOCK_ROWS * ROW_BYTES];
  int64_t starts[BLOCK_ROWS], steps[MAX_DEPTH];
  const char *a = product->packs_a ? packed : product->a.array.base;
  rows.walk = &product->a.rows;
  /* Packed, it is transposed, which keeps a patch's rows in one cache line. */
  const fe_walk packed_rows = {1, {BLOCK_ROWS}, {1}}, packed_steps = {1, {MAX_DEPTH}, {BLOCK_ROWS}};
  fe_places_offsets(product->packs_a ? &(fe_places){&packed_rows, 0, rows.count} : &rows, starts);
  for (int64_t i = rows.count; i % FE_PATCH_ROWS; i++) starts[i] = starts[0];
  for (int64_t first = 0; first < product->depth; first += p->block_depth) {
    const fe_places depth = {&product->a.columns, first,
                             fe_least(p->block_depth, product->depth - first)};
    fe_places_offsets(product->packs_a ? &(fe_places){&packed_steps, 0, depth.count} : &depth,
                      steps);
    for (int64_t k = 0; product->packs_a && k < depth.count; k += 64) {
      fe_array_load(&product->a.array,
                    &(fe_places){depth.walk, first + k, fe_least(64, depth.count - k)}, &rows,
                    packed + k * BLOCK_ROWS * p->item, BLOCK_ROWS);
    }
    for (int64_t j = 0; j < columns->count; j += p->strip) {
      const char *b =
          p->strips + ((columns->first + j) * product->depth + first * p->strip) * p->item;
      for (int64_t i = 0; i < rows.count; i += FE_PATCH_ROWS) {
        p->routines->patch(a, starts + i, steps, b, depth.count, sums + (i * pitch + j) * p->item,
                           pitch);
      }
    }
  }
}

static void store_sums(const plan *p, const fe_places *rows, const fe_places *columns, char *sums,
                       int64_t pitch) {
  const fe_product *product = p->product;
  const fe_tensor *factors = product->factors;
  const bool reads_c = factors && fe_value_real(&factors[1]) != 0;
  const bool is_scaled = reads_c || (factors && fe_value_real(&factors[0]) != 1);
  for (int64_t i = 0; is_scaled && i < rows->count; i++) {
    _Alignas(64) char old[THIN_ROW_BYTES];
    const fe_places row = {rows->walk, rows->first + i, 1};
    if (reads_c) fe_array_load(&product->c.array, &row, columns, old, columns->count);
    p->routines->blend(sums + i * pitch * p->item, reads_c ? old : NULL, factors, columns->count);
  }
  const int64_t most =
      fe_array_is_plain(&product->c.array) ? rows->count : FE_BLOCK_ELEMENTS / pitch;
  for (int64_t i = 0; i < rows->count; i += most) {
    const fe_places some = {rows->walk, rows->first + i, fe_least(most, rows->count - i)};
    fe_array_store(&product->c.array, &some, columns, sums + i * pitch * p->item, pitch);
  }
}

static void multiply_blocks(void *context, int64_t first, int64_t end) {
  const plan *p = context;
  const fe_product *product = p->product;
  _Alignas(64) char sums[BLOCK_ROWS * ROW_BYTES];
  for (int64_t block = first; block < end; block++) {
    const int64_t top = block / p->blocks_across * BLOCK_ROWS;
    const int64_t left = block % p->blocks_across * p->block_columns;
    const fe_places rows = {&product->c.rows, top, fe_least(BLOCK_ROWS, product->rows - top)};
    const fe_places columns = {&product->c.columns, left,
                               fe_least(p->block_columns, product->columns - left)};
    const int64_t pitch = fe_padded(columns.count, p->strip) + SPARE_COLUMNS * product->is_thin;
    const int64_t height = product->is_thin ? rows.count : fe_padded(rows.count, FE_PATCH_ROWS);
    memset(sums, 0, (size_t)(height * pitch * p->item));
    if (product->bias) {
      fe_array_load(&product->bias->array, &(fe_places){&product->bias->rows, top, rows.count},
                    &(fe_places){&product->bias->columns, left, columns.count}, sums, pitch);
    }
    if (product->is_thin) {
      fe_thin_accumulate(product, &columns, (float *)sums, pitch);
    } else {
      accumulate(p, rows, &columns, sums, pitch);
    }
    store_sums(p, &rows, &columns, sums, pitch);
  }
}

/* Returns false if there is no memory. */
static bool multiply(const fe_product *product) {
  const fe_dtype worked = product->c.array.worked;
  plan p = {.product = product, .routines = fe_routines_for(worked), .item = fe_item_bytes(worked)};
  p.strip = p.routines->patch_columns;
  const int64_t most = (product->is_thin ? THIN_ROW_BYTES : ROW_BYTES) / p.item;
  const int64_t depth = fe_most(product->depth, 1);
  const int64_t strips = fe_divide_up(product->columns, p.strip);
  const int64_t blocks_down = fe_divide_up(product->rows, BLOCK_ROWS);
  p.block_depth = fe_divide_up(depth, fe_divide_up(depth, most));
  /* Narrower blocks give every thread a share. The order of each sum stays the same. */
  const int64_t shares = (product->is_thin ? 1 : 4) * (int64_t)fe_thread_count();
  const int64_t wanted =
      fe_thread_count() > 1 && !fe_works_alone ? fe_divide_up(shares, blocks_down) : 1;
  p.block_columns =
      fe_divide_up(strips, fe_most(fe_divide_up(product->columns, most), wanted)) * p.strip;
  p.blocks_across = fe_divide_up(product->columns, p.block_columns);

  void *scratch = NULL;
  if (!product->is_thin) {
    if (fe_scratch_allocate(strips * product->depth, p.strip * p.item, &scratch) != FE_OK)
      return false;
    p.strips = scratch;
    fe_parallel(strips, fe_grain_for(depth * p.strip), pack_strips, &p);
  }
  const int64_t products = fe_least(product->rows, BLOCK_ROWS) * p.block_columns * depth;
  fe_parallel(blocks_down * p.blocks_across, fe_divide_up(SHARE_PRODUCTS, products),
              multiply_blocks, &p);
  free(scratch);
  return true;
}

typedef struct batch {
  const fe_product *products;
  atomic_bool lacks_memory;
} batch;

static void multiply_each(void *context, int64_t first, int64_t end) {
  batch *all = context;
  const fe_product *products = all->products;
  fe_product one = *products;
  fe_matrix bias;
  for (int64_t i = first; i < end; i++) {
    one.a.array = fe_array_at(products->a.array, i * one.a.stride);
    one.b.array = fe_array_at(products->b.array, i * one.b.stride);
    one.c.array = fe_array_at(products->c.array, i * one.c.stride);
    if (products->bias) {
      bias = *products->bias;
      bias.array = fe_array_at(bias.array, i * bias.stride);
      one.bias = &bias;
    }
    if (!multiply(&one)) all->lacks_memory = true;
  }
}

fe_status fe_product_run(const fe_product *products) {
  if (!products->rows || !products->columns) return FE_OK;
  /* Threads take whole products if there are enough to go round, and otherwise share each. */
  const int64_t results = products->rows * products->columns;
  int64_t grain = fe_divide_up(fe_divide_up(SHARE_PRODUCTS, fe_most(products->depth, 1)), results);
  if (grain == 1 && products->count < 2 * (int64_t)fe_thread_count()) grain = products->count;
  batch all = {products, false};
  fe_parallel(products->count, grain, multiply_each, &all);
  if (!all.lacks_memory) return FE_OK;
  return fe_fail(FE_NO_HOST_MEMORY, "no host memory for a copy of a product's operand");
}
