/* Private pools, and memory that the user supplies. See docs/memory.md. */
#ifndef FERRULE_POOL_H
#define FERRULE_POOL_H

#include "ferrule/memory.h"

FE_BEGIN_C

/* Any pair that the caller chooses, as in PyTorch. {0, 0} is the default pool. */
typedef struct fe_pool_id {
  uint64_t first, second;
} fe_pool_id;

/* Supplies memory in the driver's place. Both functions run under the allocator's lock, so they
 * must not allocate from that device. `stream` is a native handle. */
typedef struct fe_supplier {
  uint32_t struct_size;
  void *context;
  /* Exhaustion is FE_NO_DEVICE_MEMORY, or the null address. */
  fe_status (*allocate)(void *context, size_t size_bytes, int device_index, uintptr_t stream,
                        fe_addr *out_address);
  void (*free)(void *context, fe_addr address, size_t size_bytes, int device_index,
               uintptr_t stream);
} fe_supplier;

/* Passes each of the device's allocations and frees straight to `supplier`, which is copied.
 * Statistics, history, `fe_memory_record_stream` and the memory fraction keep working, and private
 * pools cache as ever. Returns FE_BAD_STATE once the device holds any memory. */
FE_API FE_NODISCARD fe_status fe_memory_set_supplier(fe_device *device,
                                                     const fe_supplier *supplier);

typedef enum fe_pool_flags {
  FE_POOL_LENDS = 1,    /* The default pool may borrow its cached blocks instead of failing. */
  FE_POOL_NO_SPLIT = 2, /* A block takes its whole segment. */
  /* Under `compact` it is made of whole segments, which a library can register with a network card,
   * and not of mapped pages. Set it before the pool's first allocation. */
  FE_POOL_REGISTRABLE = 4,
} fe_pool_flags;

/* Adds a user to a pool, creating it if need be. A new pool takes its segments from `supplier`, or
 * from where the device's come if that is null. A supplier for a pool that exists is FE_BAD_STATE.
 */
FE_API FE_NODISCARD fe_status fe_pool_retain(fe_device *device, fe_pool_id id,
                                             const fe_supplier *supplier);

/* Once a pool has no user, `fe_memory_empty_cache` gives back its memory. */
FE_API fe_status fe_pool_release(fe_device *device, fe_pool_id id);

FE_API FE_NODISCARD fe_status fe_pool_set_flags(fe_device *device, fe_pool_id id, uint32_t flags);
FE_API FE_NODISCARD fe_status fe_pool_use_count(fe_device *device, fe_pool_id id, int *out_count);

typedef struct fe_pool_info {
  uint32_t struct_size;
  uint32_t flags; /* Of fe_pool_flags. */
  fe_pool_id id;
  int32_t use_count;
  fe_counters reserved_bytes;
} fe_pool_info;

/* Describes the private pool with the least id above `after`, else FE_NOT_FOUND. Start from
 * {0, 0} to list them all. As in PyTorch, a pool that is gone stays listed, for its statistics. */
FE_API FE_NODISCARD fe_status fe_pool_next(fe_device *device, fe_pool_id after,
                                           fe_pool_info *out_info);

/* Gives back the cached memory of this pool alone, if it has no user. {0, 0} is the same as
 * `fe_memory_empty_cache`. */
FE_API FE_NODISCARD fe_status fe_pool_empty_cache(fe_device *device, fe_pool_id id);

/* Says whether an allocation goes to a pool. Runs on the allocating thread, under the allocator's
 * lock. */
typedef bool (*fe_pool_filter)(void *context, uintptr_t stream);

/* Retains the pool and, until `fe_pool_end`, sends it the allocations that `filter` accepts. A null
 * filter accepts the calling thread's. The latest filter is asked first. */
FE_API FE_NODISCARD fe_status fe_pool_begin(fe_device *device, fe_pool_id id, fe_pool_filter filter,
                                            void *context);

/* Does not release the pool. */
FE_API fe_status fe_pool_end(fe_device *device, fe_pool_id id);

/* Which blocks of a private pool are live. A graph's launch fills blocks that the allocator takes
 * for free, so the pool must return to how the capture left it before another graph can follow. */
typedef struct fe_checkpoint fe_checkpoint;

/* Outside a capture, first waits for the pool's freed blocks that other streams were using. */
FE_API FE_NODISCARD fe_status fe_pool_checkpoint(fe_device *device, fe_pool_id id,
                                                 fe_checkpoint **out_checkpoint);

/* Frees every block of the checkpoint's pool, then makes its own blocks live again, in their
 * places. No byte of memory changes. FE_BAD_STATE if the pool has no user, or has given back memory
 * since; after the latter only some of the blocks are live. */
FE_API FE_NODISCARD fe_status fe_pool_restore(fe_device *device, const fe_checkpoint *checkpoint);

/* The addresses of its live blocks, which last as long as it does. */
FE_API const fe_addr *fe_checkpoint_blocks(const fe_checkpoint *checkpoint, size_t *out_count);

/* Accepts null. A checkpoint holds no memory of the device, and may outlive it. */
FE_API void fe_checkpoint_destroy(fe_checkpoint *checkpoint);

FE_END_C

#endif
