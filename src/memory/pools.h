/* Private pools and the routes into them. The allocator's lock is held throughout. */
#ifndef FE_MEMORY_POOLS_H
#define FE_MEMORY_POOLS_H

#include "memory/policy.h"

/* A private pool that has not been deleted. */
fe_status fe_pools_find(fe_allocator *allocator, fe_pool_id id, fe_pool **out_pool);

/* The pool that the calling thread's allocation on `stream` belongs in. */
fe_pool *fe_pools_route(fe_allocator *allocator, fe_stream_key stream);

/* Trims the private pools that have no user, and deletes those left empty. */
void fe_pools_trim_unused(fe_allocator *allocator);

/* For an allocator that holds no block. */
void fe_pools_destroy(fe_allocator *allocator);

/* Whether fences must be left alone, and the default pool's cache kept. Older releases of PyTorch
 * take any route into a pool for a capture. */
static inline bool fe_allocator_acts_as_capturing(const fe_allocator *allocator) {
  return allocator->capture_count ||
         (allocator->routes && allocator->settings.release < FE_RELEASE_MARKS_CAPTURE);
}

#endif
