/* Broadcasts and transposes. They are here so that each kernel has fewer loops to compile. */
#include <string.h>

#include "kernel.h"
#include "ops/math/isa.h"

FE_INLINE void copy_row(char *restrict out_items, const char *restrict items, size_t item_bytes,
                        size_t count, size_t stride) {
  if (stride == 0) {
    for (size_t i = 0; i < count; i++) memcpy(out_items + i * item_bytes, items, item_bytes);
  } else if (stride == 1) {
    memcpy(out_items, items, count * item_bytes);
  } else {
    for (size_t i = 0; i < count; i++) {
      memcpy(out_items + i * item_bytes, items + i * stride * item_bytes, item_bytes);
    }
  }
}

/* Returns the end of what it wrote. */
static char *rearrange(char *out_items, const char *items, size_t item_bytes, int rank,
                       const int *sizes, const int *strides_items) {
  const size_t count = (size_t)sizes[0], stride = (size_t)strides_items[0];
  if (rank == 1) {
    if (item_bytes == 1) copy_row(out_items, items, 1, count, stride);
    if (item_bytes == 2) copy_row(out_items, items, 2, count, stride);
    if (item_bytes == 4) copy_row(out_items, items, 4, count, stride);
    if (item_bytes == 8) copy_row(out_items, items, 8, count, stride);
    return out_items + count * item_bytes;
  }
  for (size_t i = 0; i < count; i++) {
    out_items = rearrange(out_items, items + i * stride * item_bytes, item_bytes, rank - 1,
                          sizes + 1, strides_items + 1);
  }
  return out_items;
}

void tt_rearrange(void *out_items, const void *items, size_t item_bytes, int rank, const int *sizes,
                  const int *strides_items) {
  rearrange(out_items, items, item_bytes, rank, sizes, strides_items);
}
