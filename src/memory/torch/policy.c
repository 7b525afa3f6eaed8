/* The `torch` policy: places every block where PyTorch's CUDA allocator would, so that its figures
 * predict a real GPU's. Its oddities are PyTorch's, and tests/oracle holds it to them. */
#include <stdlib.h>

#include "base/status.h"
#include "memory/torch/heap.h"

#define SMALL_SEGMENT_BYTES (2 * FE_MIB)
#define OWN_SEGMENT_BYTES (10 * FE_MIB) /* From here up, a segment is sized to its request. */
#define SEGMENT_GRAIN_BYTES (2 * FE_MIB)

size_t fe_torch_round(const fe_allocator_settings *settings, size_t size_bytes) {
  const int magnitude = 63 - __builtin_clzll(size_bytes);
  const size_t octave = magnitude > 20 ? (size_t)magnitude - 20 : 0;
  const size_t divisions =
      settings->rounding_divisions[fe_min_size(octave, FE_ROUNDING_OCTAVES - 1)];
  if (divisions < 2 || (size_bytes - 1) / FE_BLOCK_GRAIN_BYTES < divisions) {
    return fe_round_up(size_bytes, FE_BLOCK_GRAIN_BYTES);
  }
  return fe_round_up(size_bytes, ((size_t)1 << magnitude) / divisions);
}

static size_t segment_bytes_for(const fe_allocator_settings *settings, size_t size_bytes) {
  if (size_bytes <= FE_SMALL_BLOCK_BYTES) return SMALL_SEGMENT_BYTES;
  if (size_bytes < OWN_SEGMENT_BYTES) return settings->large_segment_bytes;
  return fe_round_up(size_bytes, SEGMENT_GRAIN_BYTES);
}

/* A block's size, counting the gap that it could grow into. */
static size_t reach_of(const fe_torch_block *block) {
  const fe_torch_block *after = block->after;
  return block->base.size_bytes + (after && after->is_gap ? after->base.size_bytes : 0);
}

static fe_torch_block *best_fit(const fe_allocator_settings *settings, const fe_torch_heap *heap,
                                size_t size_bytes, bool may_expand) {
  fe_torch_block *fit = fe_torch_listed(fe_tree_at_least(&heap->free_blocks, size_bytes));
  while (fit && fit->reservation) {
    fe_torch_block *next = fe_torch_next_listed(fit);
    if (may_expand && (!next || reach_of(next) >= reach_of(fit))) break;
    fit = next;
  }
  if (!fit) return NULL;
  const bool is_wasteful =
      size_bytes < settings->max_split_bytes
          ? fit->base.size_bytes >= settings->max_split_bytes
          : fit->base.size_bytes - size_bytes >= settings->max_non_split_rounding_bytes;
  return is_wasteful ? NULL : fit;
}

static fe_status add_segment(fe_allocator *allocator, fe_torch_heap *heap, size_t size_bytes,
                             fe_torch_block **out_block) {
  fe_torch_block *whole = malloc(sizeof *whole);
  if (!whole) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a segment");
  fe_segment segment = fe_torch_span(heap, 0, size_bytes, false);
  const fe_status status = fe_allocator_acquire_segment(allocator, &segment);
  if (status != FE_OK) {
    free(whole);
    return status;
  }
  *whole = (fe_torch_block){.base = {.address = segment.address, .size_bytes = size_bytes}};
  fe_torch_start_segment(allocator, heap, whole);
  *out_block = whole;
  return FE_OK;
}

static fe_status grow(fe_allocator *allocator, fe_torch_heap *heap, fe_request *request,
                      bool may_expand, fe_torch_block **out_block) {
  const fe_allocator_settings *settings = &allocator->settings;
  request->attempted_bytes = segment_bytes_for(settings, request->rounded_bytes);
  if (!may_expand) return add_segment(allocator, heap, request->attempted_bytes, out_block);
  /* The cap is held against the segment that is not made, rather than the pages that are. */
  if (!fe_allocator_may_reserve(allocator, request->attempted_bytes)) return FE_NO_DEVICE_MEMORY;
  return fe_torch_expand(allocator, heap, request->rounded_bytes,
                         heap->is_small ? SMALL_SEGMENT_BYTES : settings->large_segment_bytes,
                         out_block);
}

static bool is_worth_splitting(const fe_allocator *allocator, const fe_torch_block *block,
                               size_t size_bytes, bool may_expand) {
  const size_t rest_bytes = block->base.size_bytes - size_bytes;
  if (block->base.pool->flags & FE_POOL_NO_SPLIT) return false;
  if (block->base.is_small || may_expand) return rest_bytes >= FE_BLOCK_GRAIN_BYTES;
  return size_bytes < allocator->settings.max_split_bytes && rest_bytes > FE_SMALL_BLOCK_BYTES;
}

/* Takes `size_bytes` off the front of a free block, or all of it. */
static fe_status carve(fe_allocator *allocator, fe_torch_block *taken, size_t size_bytes,
                       bool splits) {
  const bool is_small = taken->base.is_small, was_split = fe_torch_is_split(taken);
  fe_torch_block *rest = NULL;
  if (splits) {
    rest = malloc(sizeof *rest);
    if (!rest) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a block");
  }
  fe_torch_unlist(taken);
  if (rest) {
    fe_torch_cut(taken, size_bytes, rest);
    fe_torch_renew_rank(allocator, taken);
    fe_torch_list(rest);
  }
  if (taken->reservation) return FE_OK;
  fe_memory_stats *stats = &allocator->stats;
  if (was_split) {
    fe_counters_fall(&stats->inactive_split_bytes, is_small, taken->base.size_bytes);
    if (!rest) fe_counters_fall(&stats->inactive_split, is_small, 1);
  } else if (rest) {
    fe_counters_rise(&stats->inactive_split_bytes, is_small, rest->base.size_bytes);
    fe_counters_rise(&stats->inactive_split, is_small, 1);
  }
  return FE_OK;
}

static fe_status take(fe_allocator *allocator, fe_request *request, fe_block **out_block) {
  const fe_allocator_settings *settings = &allocator->settings;
  const size_t size_bytes = request->rounded_bytes = fe_torch_round(settings, request->size_bytes);
  fe_torch_heap *heap =
      fe_torch_heap_for(request->pool, request->stream, size_bytes <= FE_SMALL_BLOCK_BYTES);
  if (!heap) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a stream's blocks");
  const bool may_expand = settings->is_expandable && allocator->source.page_bytes &&
                          !request->pool->supplier.allocate && !request->is_loan;
  const bool collects = settings->garbage_threshold > 0 && allocator->cap_bytes != UINT64_MAX;

  /* A retry asks only the source, even if awaiting fences has freed a block that fits. */
  fe_torch_block *taken = NULL;
  if (!request->is_retry) {
    heap->cache->large_searches += collects && !heap->is_small;
    taken = best_fit(settings, heap, size_bytes, may_expand);
  }
  if (!taken) {
    if (request->is_loan) return FE_NO_DEVICE_MEMORY;
    if (collects && !request->is_retry && !allocator->capture_count) {
      fe_torch_collect_garbage(allocator);
    }
    const fe_status status = grow(allocator, heap, request, may_expand, &taken);
    if (!taken) return status;
  }
  *out_block = &taken->base;
  return carve(allocator, taken, size_bytes,
               is_worth_splitting(allocator, taken, size_bytes, may_expand));
}

static fe_status take_at(fe_allocator *allocator, fe_pool *pool, const fe_block *saved,
                         fe_block **out_block) {
  const fe_torch_heap *heap = fe_torch_heap_for(pool, saved->stream, saved->is_small);
  if (!heap) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a stream's blocks");
  fe_tree_node *head = fe_tree_at_most(&heap->segments, saved->address);
  fe_torch_block *taken = head ? FE_CONTAINER_OF(head, fe_torch_block, by_address) : NULL;
  while (taken && taken->base.address != saved->address) taken = taken->after;
  if (!fe_torch_is_free(taken) || taken->is_gap || taken->base.size_bytes < saved->size_bytes) {
    return FE_NOT_FOUND;
  }
  *out_block = &taken->base;
  return carve(allocator, taken, saved->size_bytes, taken->base.size_bytes > saved->size_bytes);
}

static void shift(fe_counters *counters, bool is_small, int64_t amount) {
  if (amount > 0) fe_counters_rise(counters, is_small, (size_t)amount);
  if (amount < 0) fe_counters_fall(counters, is_small, (size_t)-amount);
}

static void give_back(fe_allocator *allocator, fe_block *base) {
  fe_torch_block *freed = (fe_torch_block *)base;
  int64_t split_count = -(fe_torch_is_free(freed->before) + fe_torch_is_free(freed->after));
  int64_t split_bytes = (int64_t)base->size_bytes;
  const fe_torch_block *merged = fe_torch_merge(freed);
  if (merged->reservation) return;
  if (fe_torch_is_split(merged)) {
    split_count++;
  } else {
    split_bytes -= (int64_t)merged->base.size_bytes;
  }
  shift(&allocator->stats.inactive_split, merged->base.is_small, split_count);
  shift(&allocator->stats.inactive_split_bytes, merged->base.is_small, split_bytes);
}

const fe_policy fe_torch_policy = {
    .name = "torch",
    .take = take,
    .give_back = give_back,
    .trim = fe_torch_trim,
    .forget = fe_torch_forget,
    .visit = fe_torch_visit,
    .check = fe_torch_check,
    .make_room = fe_torch_make_room,
    .take_at = take_at,
    .restores_gaps = true,
};
