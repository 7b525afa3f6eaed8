/* What a Triton kernel calls, once python/ferrule/triton/ has translated it to C.
 *
 * A block is a dense array in row-major order, whose sizes are powers of two. Integers and
 * pointers are unsigned, and floats narrower than `float` are held as their bits. */
#ifndef FE_TRITON_KERNEL_H
#define FE_TRITON_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TT_API __attribute__((visibility("default")))

/* For a loop whose turns share nothing. */
#ifdef __clang__
#define TT_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TT_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* One program of the grid, as it runs. */
typedef struct tt_program {
  uint32_t id[3], grid[3];
  char *workspace;
  /* The kernel's arguments: each kind in its own order. */
  const uint64_t *pointers;
  const int64_t *integers;
  const double *reals;
} tt_program;

typedef struct tt_kernel {
  const char *name;
  void (*run)(tt_program *program);
  size_t workspace_bytes;
  int pointer_count;
  const char *const *pointer_names;
  _Atomic int64_t program_ns; /* How long a program took in the last launch. */
} tt_kernel;

/* The origin of a pointer that was loaded, or made from an integer. */
#define TT_ANYWHERE (-1)

/* An op that can fail. */
typedef struct tt_site {
  const char *place; /* Its file and line. */
  /* The pointer arguments from which its addresses may come. */
  int origin_count;
  const int *origins;
} tt_site;

/* An access touches `count` items, but for those whose `mask` is 0. A null mask leaves out none.
 * One that strays from its origins' tensors ends the launch, and does not return. */
typedef struct tt_access {
  const tt_site *site;
  const uint64_t *addresses;
  const uint8_t *mask;
  size_t count, item_bytes;
} tt_access;

/* Items that are masked come out as zeros. */
TT_API void tt_load(tt_program *program, const tt_access *access, void *out_items);
TT_API void tt_store(tt_program *program, const tt_access *access, const void *items);

/* From TT_AND to TT_EXCHANGE, these are Triton's own numbers. */
typedef enum tt_update {
  TT_READ = 0,
  TT_AND = 1,
  TT_OR = 2,
  TT_XOR = 3,
  TT_ADD = 4,
  TT_ADD_FLOAT = 5,
  TT_MAX = 6,
  TT_MIN = 7,
  TT_MAX_UNSIGNED = 8,
  TT_MIN_UNSIGNED = 9,
  TT_EXCHANGE = 10,
  TT_EXCHANGE_IF_EQUAL,
  TT_ADD_BFLOAT16,
} tt_update;

TT_API void tt_atomic(tt_program *program, const tt_access *access, tt_update update,
                      const void *operands, const void *expected, void *out_previous);

/* Returns once each item is as expected, or its time is up. */
TT_API void tt_poll(tt_program *program, const tt_access *access, const void *expected,
                    uint64_t timeout_ns, uint8_t *out_is_met);

/* For each turn of a loop that waits for another program, and for its end. */
TT_API void tt_wait(tt_program *program);
TT_API void tt_stop_waiting(tt_program *program);

TT_API void tt_assert(tt_program *program, const tt_site *site, const uint8_t *conditions,
                      size_t count, const char *message);

TT_API uint64_t tt_clock_ns(void);

/* Prints a line for each item, or the prefix alone if `items` is null. `conversion` is printf's. */
TT_API void tt_print(const tt_program *program, const char *prefix, char conversion,
                     const void *items, size_t item_bytes, int rank, const int *sizes);

/* Fills `out_items`, which has these sizes, from items that lie these strides apart. */
TT_API void tt_rearrange(void *out_items, const void *items, size_t item_bytes, int rank,
                         const int *sizes, const int *strides_items);

typedef struct tt_product {
  size_t batches, rows, columns, depth;
} tt_product;

/* Each adds the product of `left` and `right` to `addend`. */
TT_API void tt_dot_f32(tt_product shape, const float *left, const float *right, const float *addend,
                       float *out_sums);
TT_API void tt_dot_f64(tt_product shape, const double *left, const double *right,
                       const double *addend, double *out_sums);
TT_API void tt_dot_i32(tt_product shape, const uint32_t *left, const uint32_t *right,
                       const uint32_t *addend, uint32_t *out_sums);

#endif
