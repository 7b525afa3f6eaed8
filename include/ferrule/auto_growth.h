/* The allocator's policy `paddle`, which reserves what Paddle's `auto_growth` strategy would. */
#ifndef FERRULE_AUTO_GROWTH_H
#define FERRULE_AUTO_GROWTH_H

#include "ferrule/base.h"

FE_BEGIN_C

/* Paddle's flags, with the same meanings. All are 0 by default. */
typedef struct fe_auto_growth {
  uint32_t struct_size;
  bool free_idle_chunk, free_when_no_cache_hit;
  uint64_t auto_growth_chunk_size_in_mb;
  /* Unless 0, blocks up to this size are kept apart, and the next two sizes replace the last. */
  uint64_t small_pool_size_in_mb;
  uint64_t small_pool_auto_growth_chunk_size_in_mb, large_pool_auto_growth_chunk_size_in_mb;
} fe_auto_growth;

/* Applies the flags to every device, until `fe_shutdown`. Before the runtime starts, it also makes
 * this policy the default on the `host` driver, unless `fe_memory_follow_torch` is called too. */
FE_API FE_NODISCARD fe_status fe_memory_follow_paddle(const fe_auto_growth *flags);

FE_END_C

#endif
