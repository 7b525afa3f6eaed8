#include "memory/allocator.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/status.h"
#include "memory/block_table.h"
#include "memory/pending.h"
#include "memory/pools.h"
#include "memory/shortage.h"

/* Beyond any device, and far enough from overflow for a policy to round freely. */
#define MAX_REQUEST_BYTES ((size_t)1 << 60)

fe_status fe_allocator_create(const fe_policy *policy, const fe_memory_source *source,
                              fe_allocator **out_allocator) {
  *out_allocator = NULL;
  fe_allocator *allocator = malloc(sizeof *allocator);
  if (!allocator) return fe_fail(FE_NO_HOST_MEMORY, "no memory for an allocator");
  *allocator =
      (fe_allocator){.policy = policy,
                     .stats = {.struct_size = sizeof(fe_memory_stats), .max_split_size = -1},
                     .settings = FE_DEFAULT_SETTINGS,
                     .fraction = 1,
                     .cap_bytes = UINT64_MAX,
                     .rejection_bytes = UINT64_MAX,
                     .source = *source};
  fe_block_table_grow(&allocator->live);
  if (!allocator->live.buckets) {
    free(allocator);
    return fe_fail(FE_NO_HOST_MEMORY, "no memory for an allocator");
  }
  *out_allocator = allocator;
  return FE_OK;
}

static void update_mirror(const fe_allocator *allocator) {
  if (!allocator->allocated_mirror) return;
  atomic_store_explicit(allocator->allocated_mirror,
                        (uint64_t)allocator->stats.allocated_bytes.all.current,
                        memory_order_relaxed);
}

static void free_block(fe_allocator *allocator, fe_block **link) {
  fe_block *block = fe_block_table_unlink(&allocator->live, link);
  fe_counters_fall(&allocator->stats.allocation, block->is_small, 1);
  fe_counters_fall(&allocator->stats.allocated_bytes, block->is_small, block->size_bytes);
  update_mirror(allocator);
  if (__builtin_expect(block->size_bytes >= allocator->settings.max_split_bytes, 0)) {
    fe_counter_fall(&allocator->stats.oversize_allocations, 1);
  }
  fe_allocator_note(allocator, FE_ACTION_FREE_REQUESTED, block);
  if (block->uses) {
    fe_pending_defer(allocator, block);
  } else {
    fe_block_retire(allocator, block);
  }
}

void fe_allocator_release_cache(fe_allocator *allocator) {
  if (allocator->capture_count) return;
  if (!fe_allocator_acts_as_capturing(allocator)) {
    fe_pending_await(allocator, NULL);
    allocator->policy->trim(allocator, &allocator->default_pool);
  }
  fe_pools_trim_unused(allocator);
}

void fe_allocator_destroy(fe_allocator *allocator) {
  if (!allocator) return;
  allocator->capture_count = 0;
  for (size_t i = 0; i < fe_block_table_bucket_count(&allocator->live); i++) {
    while (allocator->live.buckets[i]) free_block(allocator, &allocator->live.buckets[i]);
  }
  fe_pending_await(allocator, NULL);
  fe_pools_destroy(allocator);
  free((void *)allocator->live.buckets);
  free(allocator);
}

__attribute__((always_inline)) static inline void make_live(fe_allocator *allocator,
                                                            fe_block *block, size_t requested_bytes,
                                                            fe_stream_key stream) {
  block->state = FE_BLOCK_LIVE;
  block->requested_bytes = requested_bytes;
  block->stream = stream;
  block->uses = NULL;
  block->stack = allocator->stack;
  fe_block_table_add(&allocator->live, block);
  fe_memory_stats *stats = &allocator->stats;
  fe_counters_rise(&stats->allocation, block->is_small, 1);
  fe_counters_rise(&stats->allocated_bytes, block->is_small, block->size_bytes);
  update_mirror(allocator);
  fe_counters_rise(&stats->active, block->is_small, 1);
  fe_counters_rise(&stats->active_bytes, block->is_small, block->size_bytes);
  fe_counters_rise(&stats->requested_bytes, block->is_small, block->requested_bytes);
  if (__builtin_expect(block->size_bytes >= allocator->settings.max_split_bytes, 0)) {
    fe_counter_rise(&stats->oversize_allocations, 1);
  }
  fe_allocator_note(allocator, FE_ACTION_ALLOC, block);
}

void fe_allocator_make_live(fe_allocator *allocator, fe_block *block, size_t requested_bytes,
                            fe_stream_key stream) {
  make_live(allocator, block, requested_bytes, stream);
}

void fe_allocator_free_live(fe_allocator *allocator, fe_addr address) {
  free_block(allocator, fe_block_table_find(&allocator->live, address));
}

static fe_status allocate(fe_allocator *allocator, fe_request *request, fe_addr *out_address) {
  if (request->size_bytes > MAX_REQUEST_BYTES) {
    request->attempted_bytes = request->size_bytes;
    return fe_shortage_report(allocator, request);
  }
  if (allocator->fence_queues || allocator->postponed) fe_pending_collect(allocator);
  if (allocator->routes) {
    request->pool = fe_pools_route(allocator, request->stream);
    request->pool->was_captured |= allocator->capture_count && request->pool->use_count;
  }
  fe_block *block;
  fe_status status = allocator->policy->take(allocator, request, &block);
  if (status == FE_NO_DEVICE_MEMORY) status = fe_shortage_recover(allocator, request, &block);
  if (status != FE_OK) return status;
  make_live(allocator, block, request->size_bytes, request->stream);
  *out_address = block->address;
  return FE_OK;
}

fe_status fe_allocator_allocate(fe_allocator *allocator, size_t size_bytes, fe_stream_key stream,
                                fe_addr *out_address) {
  *out_address = 0;
  if (!size_bytes) return FE_OK;
  fe_request request = {
      .size_bytes = size_bytes, .stream = stream, .pool = &allocator->default_pool};
  fe_allocator_enter(allocator, true);
  const fe_status status = allocate(allocator, &request, out_address);
  fe_lock_release(&allocator->lock);
  return status;
}

fe_status fe_allocator_refuse(fe_allocator *allocator, size_t size_bytes, fe_stream_key stream) {
  const fe_request request = {.size_bytes = size_bytes,
                              .attempted_bytes = size_bytes,
                              .stream = stream,
                              .pool = &allocator->default_pool};
  fe_allocator_enter(allocator, true);
  const fe_status status = fe_shortage_report(allocator, &request);
  fe_lock_release(&allocator->lock);
  return status;
}

static fe_status reject_address(const fe_allocator *allocator, fe_addr address) {
  return fe_fail(FE_INVALID_ARGUMENT,
                 "0x%" PRIx64
                 " is not the start of a live block of device %d: it was freed "
                 "already, or came from elsewhere",
                 address, allocator->source.device_index);
}

fe_status fe_allocator_free(fe_allocator *allocator, fe_addr address) {
  fe_allocator_enter(allocator, false);
  fe_block **link = fe_block_table_find(&allocator->live, address);
  const bool is_live = *link != NULL;
  if (is_live) free_block(allocator, link);
  fe_lock_release(&allocator->lock);
  return is_live ? FE_OK : reject_address(allocator, address);
}

fe_status fe_allocator_record_stream(fe_allocator *allocator, fe_addr address,
                                     fe_stream_key stream) {
  FE_LOCK_HOLD(&allocator->lock);
  fe_block *block = *fe_block_table_find(&allocator->live, address);
  return block ? fe_pending_add_use(block, stream) : reject_address(allocator, address);
}

void fe_allocator_empty_cache(fe_allocator *allocator) {
  fe_allocator_enter(allocator, false);
  fe_allocator_release_cache(allocator);
  fe_lock_release(&allocator->lock);
}

static const fe_block *block_around(const fe_block_table *live, fe_addr address) {
  const fe_block *block = *fe_block_table_find(live, address);
  for (size_t i = 0; !block && i < fe_block_table_bucket_count(live); i++) {
    block = live->buckets[i];
    while (block && address - block->address >= block->size_bytes) block = block->next;
  }
  return block;
}

fe_status fe_allocator_find_block(fe_allocator *allocator, fe_addr address, fe_addr *out_base,
                                  size_t *out_size_bytes) {
  FE_LOCK_HOLD(&allocator->lock);
  const fe_block *block = block_around(&allocator->live, address);
  *out_base = block ? block->address : 0;
  *out_size_bytes = block ? block->size_bytes : 0;
  if (block) return FE_OK;
  return fe_fail(FE_NOT_FOUND, "0x%" PRIx64 " is in no live block of device %d", address,
                 allocator->source.device_index);
}

size_t fe_allocator_largest_cached(fe_allocator *allocator) {
  size_t size_bytes = 0;
  FE_LOCK_HOLD(&allocator->lock);
  for (const fe_pool *pool = &allocator->default_pool; pool; pool = pool->next) {
    size_bytes = fe_max_size(size_bytes, fe_pool_measure_cache(allocator, pool).largest_bytes);
  }
  return size_bytes;
}

typedef struct spare_visit {
  fe_range_visitor visit;
  void *context;
} spare_visit;

static void visit_if_free(void *context, const fe_block *block) {
  const spare_visit *spare = context;
  if (block->state == FE_BLOCK_FREE)
    spare->visit(spare->context, block->address, block->size_bytes);
}

bool fe_allocator_visit_spare(fe_allocator *allocator, bool (*is_quiet)(void),
                              fe_range_visitor visit, void *context) {
  const fe_layout_visitor visitor = {&(spare_visit){visit, context}, fe_layout_skip_segment,
                                     visit_if_free};
  FE_LOCK_HOLD(&allocator->lock);
  const bool may_visit = !allocator->capture_count && is_quiet();
  for (const fe_pool *pool = &allocator->default_pool; may_visit && pool; pool = pool->next) {
    if (!pool->was_captured || !pool->use_count) allocator->policy->visit(pool, &visitor);
  }
  return may_visit;
}

static void set_cap(fe_allocator *allocator, double fraction) {
  const double size_bytes = fraction * (double)allocator->source.total_bytes;
  const bool rounds = allocator->settings.release >= FE_RELEASE_ROUNDS_CAP;
  allocator->fraction = fraction;
  allocator->cap_bytes =
      fraction < 1 ? (uint64_t)(rounds ? round(size_bytes) : size_bytes) : UINT64_MAX;
}

void fe_allocator_configure(fe_allocator *allocator, const fe_allocator_settings *settings) {
  const double limit_bytes = settings->initial_fraction * (double)allocator->source.total_bytes;
  FE_LOCK_HOLD(&allocator->lock);
  allocator->settings = *settings;
  allocator->rejection_bytes = settings->rejects_early ? (uint64_t)limit_bytes : UINT64_MAX;
  if (!allocator->is_configured) {
    allocator->stats.max_split_size = (int64_t)settings->max_split_bytes;
    if (settings->initial_fraction < 1) set_cap(allocator, settings->initial_fraction);
  }
  allocator->is_configured = true;
}

void fe_allocator_mirror_allocated(fe_allocator *allocator, _Atomic uint64_t *mirror) {
  FE_LOCK_HOLD(&allocator->lock);
  allocator->allocated_mirror = mirror;
  update_mirror(allocator);
}

void fe_allocator_set_recorder(fe_allocator *allocator, fe_recorder *recorder) {
  FE_LOCK_HOLD(&allocator->lock);
  allocator->recorder = recorder;
}

fe_status fe_allocator_set_fraction(fe_allocator *allocator, double fraction) {
  if (!(fraction >= 0 && fraction <= 1)) {
    return fe_fail(FE_INVALID_ARGUMENT, "a memory fraction lies in [0, 1], which %g does not",
                   fraction);
  }
  FE_LOCK_HOLD(&allocator->lock);
  set_cap(allocator, fraction);
  return FE_OK;
}

double fe_allocator_fraction(fe_allocator *allocator) {
  FE_LOCK_HOLD(&allocator->lock);
  return allocator->fraction;
}

fe_memory_stats fe_allocator_stats(fe_allocator *allocator) {
  FE_LOCK_HOLD(&allocator->lock);
  return allocator->stats;
}
