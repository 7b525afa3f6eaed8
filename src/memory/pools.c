#include "memory/pools.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/status.h"
#include "memory/pending.h"
#include "memory/supplier.h"

#define ID_FORMAT "(%" PRIu64 ", %" PRIu64 ")"
#define ID_ARGS(id) (id).first, (id).second

typedef struct fe_pool_route {
  struct fe_pool_route *next; /* Begun earlier. */
  fe_pool *pool;
  fe_pool_filter filter; /* Null for the allocations of `thread`. */
  void *context;
  const char *thread;
} fe_pool_route;

static _Thread_local char this_thread; /* Its address tells threads apart. */

static bool precedes(fe_pool_id a, fe_pool_id b) {
  return a.first != b.first ? a.first < b.first : a.second < b.second;
}

/* The last pool whose id is at most `id`. The list is sorted, and the default pool's is least. */
static fe_pool *pool_at_most(fe_allocator *allocator, fe_pool_id id) {
  fe_pool *pool = &allocator->default_pool;
  while (pool->next && !precedes(id, pool->next->id)) pool = pool->next;
  return pool;
}

static fe_status check_private(fe_pool_id id) {
  if (id.first || id.second) return FE_OK;
  return fe_fail(FE_INVALID_ARGUMENT, "(0, 0) names the default pool, not a private one");
}

fe_status fe_pools_find(fe_allocator *allocator, fe_pool_id id, fe_pool **out_pool) {
  *out_pool = pool_at_most(allocator, id);
  FE_TRY(check_private(id));
  if (!precedes((*out_pool)->id, id) && !(*out_pool)->is_deleted) return FE_OK;
  return fe_fail(FE_NOT_FOUND, "device %d has no pool " ID_FORMAT, allocator->source.device_index,
                 ID_ARGS(id));
}

static fe_pool_route **route_into(fe_allocator *allocator, const fe_pool *pool) {
  fe_pool_route **link = &allocator->routes;
  while (*link && (*link)->pool != pool) link = &(*link)->next;
  return link;
}

fe_pool *fe_pools_route(fe_allocator *allocator, fe_stream_key stream) {
  for (const fe_pool_route *route = allocator->routes; route; route = route->next) {
    if (route->filter ? route->filter(route->context, stream) : route->thread == &this_thread) {
      return route->pool;
    }
  }
  return &allocator->default_pool;
}

static void trim_if_unused(fe_allocator *allocator, fe_pool *pool) {
  if (pool->use_count || pool->is_deleted || *route_into(allocator, pool)) return;
  allocator->policy->trim(allocator, pool);
  if (pool->reserved_bytes.all.current) return;
  allocator->policy->forget(allocator, pool);
  *pool = (fe_pool){.next = pool->next,
                    .id = pool->id,
                    .is_deleted = true,
                    .reserved_bytes = pool->reserved_bytes};
}

void fe_pools_trim_unused(fe_allocator *allocator) {
  for (fe_pool *pool = allocator->default_pool.next; pool; pool = pool->next) {
    trim_if_unused(allocator, pool);
  }
}

void fe_pools_destroy(fe_allocator *allocator) {
  while (allocator->routes) {
    fe_pool_route *route = allocator->routes;
    allocator->routes = route->next;
    free(route);
  }
  for (fe_pool *pool = &allocator->default_pool; pool; pool = pool->next) pool->use_count = 0;
  fe_pools_trim_unused(allocator);
  while (allocator->default_pool.next) {
    fe_pool *pool = allocator->default_pool.next;
    allocator->default_pool.next = pool->next;
    free(pool);
  }
  allocator->policy->trim(allocator, &allocator->default_pool);
  allocator->policy->forget(allocator, &allocator->default_pool);
}

static fe_status retain(fe_allocator *allocator, fe_pool_id id, const fe_supplier *supplier) {
  FE_TRY(check_private(id));
  fe_supplier copy = allocator->default_pool.supplier;
  if (supplier) FE_TRY(fe_supplier_copy(supplier, &copy));
  fe_pool *pool = pool_at_most(allocator, id);
  if (precedes(pool->id, id)) {
    fe_pool *added = malloc(sizeof *added);
    if (!added) return fe_fail(FE_NO_HOST_MEMORY, "no memory for a pool");
    *added = (fe_pool){.next = pool->next, .id = id, .is_deleted = true};
    pool = pool->next = added;
  }
  if (pool->is_deleted) {
    pool->is_deleted = false;
    pool->supplier = copy;
  } else if (supplier) {
    return fe_fail(FE_BAD_STATE, "the pool " ID_FORMAT " exists, so it cannot take a supplier",
                   ID_ARGS(id));
  }
  pool->use_count++;
  return FE_OK;
}

fe_status fe_allocator_pool_retain(fe_allocator *allocator, fe_pool_id id,
                                   const fe_supplier *supplier) {
  FE_LOCK_HOLD(&allocator->lock);
  return retain(allocator, id, supplier);
}

fe_status fe_allocator_pool_release(fe_allocator *allocator, fe_pool_id id) {
  fe_pool *pool;
  FE_LOCK_HOLD(&allocator->lock);
  FE_TRY(fe_pools_find(allocator, id, &pool));
  if (!pool->use_count) {
    return fe_fail(FE_BAD_STATE, "the pool " ID_FORMAT " has no user to release", ID_ARGS(id));
  }
  pool->use_count--;
  return FE_OK;
}

fe_status fe_allocator_pool_set_flags(fe_allocator *allocator, fe_pool_id id, uint32_t flags) {
  if (flags & ~(uint32_t)(FE_POOL_LENDS | FE_POOL_NO_SPLIT | FE_POOL_REGISTRABLE)) {
    return fe_fail(FE_INVALID_ARGUMENT, "0x%" PRIx32 " is not a set of pool flags", flags);
  }
  fe_pool *pool;
  FE_LOCK_HOLD(&allocator->lock);
  FE_TRY(fe_pools_find(allocator, id, &pool));
  pool->flags = flags;
  return FE_OK;
}

static fe_pool_info describe(const fe_pool *pool) {
  return (fe_pool_info){.struct_size = sizeof(fe_pool_info),
                        .flags = pool->flags,
                        .id = pool->id,
                        .use_count = pool->use_count,
                        .reserved_bytes = pool->reserved_bytes};
}

fe_status fe_allocator_pool_info(fe_allocator *allocator, fe_pool_id id, fe_pool_info *out_info) {
  fe_pool *pool;
  FE_LOCK_HOLD(&allocator->lock);
  FE_TRY(fe_pools_find(allocator, id, &pool));
  *out_info = describe(pool);
  return FE_OK;
}

bool fe_allocator_pool_next(fe_allocator *allocator, fe_pool_id after, fe_pool_info *out_info) {
  FE_LOCK_HOLD(&allocator->lock);
  const fe_pool *pool = pool_at_most(allocator, after)->next;
  if (pool) *out_info = describe(pool);
  return pool != NULL;
}

void fe_allocator_pool_empty_cache(fe_allocator *allocator, fe_pool_id id) {
  if (!id.first && !id.second) {
    fe_allocator_empty_cache(allocator);
    return;
  }
  fe_allocator_enter(allocator, false);
  fe_pool *pool = pool_at_most(allocator, id);
  if (!precedes(pool->id, id) && !pool->use_count && !pool->is_deleted &&
      !allocator->capture_count) {
    fe_pending_await(allocator, pool);
    trim_if_unused(allocator, pool);
  }
  fe_lock_release(&allocator->lock);
}

fe_status fe_allocator_pool_begin(fe_allocator *allocator, fe_pool_id id, fe_pool_filter filter,
                                  void *context) {
  FE_LOCK_HOLD(&allocator->lock);
  const fe_pool *pool = pool_at_most(allocator, id);
  if (!precedes(pool->id, id) && *route_into(allocator, pool)) {
    return fe_fail(FE_BAD_STATE, "allocations already go to the pool " ID_FORMAT, ID_ARGS(id));
  }
  fe_pool_route *route = malloc(sizeof *route);
  if (!route) return fe_fail(FE_NO_HOST_MEMORY, "no memory to route allocations to a pool");
  const fe_status status = retain(allocator, id, NULL);
  if (status != FE_OK) {
    free(route);
    return status;
  }
  *route = (fe_pool_route){allocator->routes, pool_at_most(allocator, id), filter, context,
                           &this_thread};
  allocator->routes = route;
  return FE_OK;
}

fe_status fe_allocator_pool_end(fe_allocator *allocator, fe_pool_id id) {
  FE_LOCK_HOLD(&allocator->lock);
  fe_pool *pool;
  FE_TRY(fe_pools_find(allocator, id, &pool));
  fe_pool_route **link = route_into(allocator, pool), *route = *link;
  if (!route) return fe_fail(FE_BAD_STATE, "no allocations go to the pool " ID_FORMAT, ID_ARGS(id));
  *link = route->next;
  free(route);
  return FE_OK;
}

void fe_allocator_capture_begin(fe_allocator *allocator) {
  FE_LOCK_HOLD(&allocator->lock);
  allocator->capture_count++;
}

void fe_allocator_capture_end(fe_allocator *allocator) {
  FE_LOCK_HOLD(&allocator->lock);
  if (allocator->capture_count) allocator->capture_count--;
}
