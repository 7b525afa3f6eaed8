/* Pools without virtual memory. A segment belongs to one heap for life. */
#include <stdlib.h>

#include "base/status.h"
#include "memory/compact/cache.h"

#define SEGMENT_GRAIN_BYTES (2 * FE_MIB)
#define SHARED_SEGMENT_BYTES (20 * FE_MIB)

static fe_status acquire(fe_allocator *allocator, fe_cache *cache, fe_heap *heap, size_t size_bytes,
                         fe_span **out_span) {
  fe_arena *arena = calloc(1, sizeof *arena);
  if (!arena) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a segment");
  fe_segment segment = fe_heap_segment(heap, 0, size_bytes);
  const fe_status status = fe_allocator_acquire_segment(allocator, &segment);
  if (status != FE_OK) {
    free(arena);
    return status;
  }
  arena->address = segment.address;
  arena->size_bytes = size_bytes;
  *out_span = fe_arena_open(cache, arena, heap);
  return FE_OK;
}

static fe_status grow(fe_allocator *allocator, fe_cache *cache, fe_heap *heap, size_t size_bytes,
                      fe_request *request, fe_span **out_span) {
  request->attempted_bytes = fe_round_up(size_bytes, SEGMENT_GRAIN_BYTES);
  /* Middling blocks share a segment, unless memory is too short for one. */
  if (!heap->is_small && size_bytes < SHARED_SEGMENT_BYTES / 2 &&
      !(cache->pool->flags & FE_POOL_NO_SPLIT)) {
    const fe_status status = acquire(allocator, cache, heap, SHARED_SEGMENT_BYTES, out_span);
    if (status != FE_NO_DEVICE_MEMORY) return status;
  }
  return acquire(allocator, cache, heap, request->attempted_bytes, out_span);
}

/* Counts a gap into or out of `inactive_split`, which is the free part of segments in use. */
static void count_split(fe_memory_stats *stats, const fe_span *span,
                        void (*change)(fe_counters *, bool, size_t)) {
  if (!span->gap_bytes || fe_gap_is_whole_run(span)) return;
  change(&stats->inactive_split, span->heap->is_small, 1);
  change(&stats->inactive_split_bytes, span->heap->is_small, span->gap_bytes);
}

fe_span *fe_segments_carve(fe_allocator *allocator, fe_span *span, fe_addr address,
                           size_t size_bytes) {
  count_split(&allocator->stats, span, fe_counters_fall);
  fe_span *carved = fe_heap_carve_at(span, address, size_bytes, FE_SPAN_IN_SEGMENT);
  carved->block.is_small = span->heap->is_small;
  count_split(&allocator->stats, span, fe_counters_rise);
  count_split(&allocator->stats, carved, fe_counters_rise);
  return carved;
}

fe_status fe_segments_take(fe_allocator *allocator, fe_cache *cache, fe_heap *heap,
                           size_t size_bytes, fe_request *request, fe_span **out_span) {
  FE_TRY(fe_spares_stock(&cache->spares, 2));
  fe_span *span = fe_heap_search(heap, size_bytes);
  if (!span) {
    const fe_status status = grow(allocator, cache, heap, size_bytes, request, &span);
    if (!span) return status;
  }
  if (cache->pool->flags & FE_POOL_NO_SPLIT) size_bytes = span->gap_bytes;
  *out_span = fe_segments_carve(allocator, span, span->gap_address, size_bytes);
  return FE_OK;
}

void fe_segments_give_back(fe_allocator *allocator, fe_span *span) {
  const fe_span *before = span->before;
  count_split(&allocator->stats, before, fe_counters_fall);
  count_split(&allocator->stats, span, fe_counters_fall);
  fe_heap_dissolve(span);
  count_split(&allocator->stats, before, fe_counters_rise);
}

void fe_segments_trim(fe_allocator *allocator, fe_cache *cache) {
  for (fe_arena **link = &cache->arenas; *link;) {
    fe_arena *arena = *link;
    const fe_span *first = arena->edge.after;
    if (fe_gap_is_whole_run(first)) {
      const fe_segment segment = fe_heap_segment(first->heap, arena->address, arena->size_bytes);
      fe_arena_close(cache, link);
      fe_allocator_release_segment(allocator, &segment);
    } else {
      link = &arena->next;
    }
  }
}
