/* The `compact` policy: allocates in constant time, and reserves little more than is in use.
 * Each stream has two heaps in each pool, for tiny blocks and for the rest, on reserved addresses
 * that are backed page by page. heap.h finds a gap, miss.c makes one, and repeat.h plans ahead. */
#include <stdlib.h>

#include "base/status.h"
#include "memory/compact/repeat.h"

/* Finer pages would cost more calls to the driver than they could save in memory. */
#define LEAST_GRAIN_BYTES (2 * FE_MIB)
/* On pages, only blocks up to this go to the small heap. Others that count as small are what fills
 * the slivers between large blocks. */
#define TINY_BLOCK_BYTES (256 * FE_KIB)

static fe_cache *cache_for(const fe_allocator *allocator, fe_pool *pool) {
  fe_cache *cache = pool->heaps;
  if (cache || !(cache = calloc(1, sizeof *cache))) return cache;
  cache->pool = pool;
  const size_t page_bytes = allocator->source.page_bytes;
  if (page_bytes && !pool->supplier.allocate &&
      !(pool->flags & (FE_POOL_NO_SPLIT | FE_POOL_REGISTRABLE))) {
    cache->grain_bytes = fe_round_up(LEAST_GRAIN_BYTES, page_bytes);
  }
  for (size_t i = 0; i < FE_COUNT_OF(cache->unmapped); i++) {
    fe_heap_init(&cache->unmapped[i], &cache->spares, pool);
    cache->unmapped[i].is_small = i;
    cache->unmapped[i].is_unmapped = true;
  }
  pool->heaps = cache;
  return cache;
}

static fe_lane **lane_link(fe_cache *cache, fe_stream_key stream) {
  fe_lane **link = &cache->buckets[stream * 0x9E3779B97F4A7C15U >> (64 - FE_LANE_BUCKET_BITS)];
  while (*link && (*link)->stream != stream) link = &(*link)->next_in_bucket;
  return link;
}

static fe_lane *lane_for(fe_cache *cache, fe_stream_key stream) {
  fe_lane **link = lane_link(cache, stream), *lane = *link;
  if (lane || !(lane = calloc(1, sizeof *lane))) return lane;
  lane->stream = stream;
  for (size_t i = 0; i < FE_COUNT_OF(lane->heaps); i++) {
    fe_heap_init(&lane->heaps[i], &cache->spares, cache->pool);
    lane->heaps[i].is_small = i;
    lane->heaps[i].stream = stream;
  }
  lane->next = cache->lanes;
  cache->lanes = *link = lane;
  return lane;
}

__attribute__((noinline)) static fe_status take_slowly(fe_allocator *allocator, fe_request *request,
                                                       fe_block **out_block) {
  const size_t size_bytes = fe_round_up(request->size_bytes, FE_BLOCK_GRAIN_BYTES);
  if (size_bytes > FE_MAX_BLOCK_BYTES) {
    request->attempted_bytes = size_bytes;
    return FE_NO_DEVICE_MEMORY;
  }
  fe_cache *cache = cache_for(allocator, request->pool);
  fe_lane *lane = cache ? lane_for(cache, request->stream) : NULL;
  if (!lane) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a stream's blocks");
  fe_heap *heap =
      &lane->heaps[size_bytes <= (cache->grain_bytes ? TINY_BLOCK_BYTES : FE_SMALL_BLOCK_BYTES)];
  fe_span *span = NULL;
  if (request->is_loan && !fe_heap_search(heap, size_bytes)) return FE_NO_DEVICE_MEMORY;
  if (cache->grain_bytes) {
    cache->recent = lane;
    FE_TRY(fe_repeat_take(allocator, cache, heap, size_bytes, request, &span));
  } else {
    FE_TRY(fe_segments_take(allocator, cache, heap, size_bytes, request, &span));
  }
  *out_block = &span->block;
  return FE_OK;
}

static fe_status take(fe_allocator *allocator, fe_request *request, fe_block **out_block) {
  const size_t size_bytes = fe_round_up(request->size_bytes, FE_BLOCK_GRAIN_BYTES);
  const fe_cache *cache = request->pool->heaps;
  fe_lane *lane = cache ? cache->recent : NULL;
  if (__builtin_expect(lane && lane->stream == request->stream && cache->spares.first &&
                           size_bytes <= FE_MAX_BLOCK_BYTES,
                       1)) {
    fe_heap *heap = &lane->heaps[size_bytes <= TINY_BLOCK_BYTES];
    fe_span *span = fe_heap_find(heap, size_bytes);
    if (__builtin_expect(span->gap_bytes >= size_bytes && !heap->journal && !heap->plan, 1)) {
      *out_block = &fe_heap_carve(heap, span, size_bytes, FE_SPAN_PLAIN)->block;
      return FE_OK;
    }
  }
  return take_slowly(allocator, request, out_block);
}

static fe_span *take_from(fe_allocator *allocator, fe_heap *heap, const fe_block *saved) {
  const fe_cache *cache = fe_cache_of(heap);
  const fe_place place = fe_place_at(cache, saved->address);
  fe_span *span = NULL;
  if (place.view) {
    return fe_stitch_take(allocator, heap, place, saved->size_bytes, &span) == FE_OK ? span : NULL;
  }
  span = fe_heap_locate(heap, saved->address, saved->size_bytes, 0);
  if (!span) return NULL;
  return cache->grain_bytes
             ? fe_heap_carve_at(span, saved->address, saved->size_bytes, FE_SPAN_PLAIN)
             : fe_segments_carve(allocator, span, saved->address, saved->size_bytes);
}

static fe_status take_at(fe_allocator *allocator, fe_pool *pool, const fe_block *saved,
                         fe_block **out_block) {
  fe_cache *cache = pool->heaps;
  fe_lane *lane = cache ? *lane_link(cache, saved->stream) : NULL;
  if (!lane) return FE_NOT_FOUND;
  FE_TRY(fe_spares_stock(&cache->spares, 1));
  fe_span *span = take_from(allocator, &lane->heaps[0], saved);
  if (!span) span = take_from(allocator, &lane->heaps[1], saved);
  if (!span) return FE_NOT_FOUND;
  *out_block = &span->block;
  return FE_OK;
}

static void give_back(fe_allocator *allocator, fe_block *block) {
  fe_span *span = (fe_span *)block;
  if (__builtin_expect(span->heap->journal != NULL, 0))
    fe_journal_note_freed(span->heap->journal, span);
  if (__builtin_expect(span->kind == FE_SPAN_PLAIN, 1)) {
    fe_heap_dissolve(span);
  } else if (span->kind == FE_SPAN_STITCHED) {
    fe_stitch_give_back(allocator, span);
  } else {
    fe_segments_give_back(allocator, span);
  }
}

static void drop_empty_lanes(fe_cache *cache) {
  cache->recent = NULL;
  for (fe_lane **link = &cache->lanes; *link;) {
    fe_lane *lane = *link;
    if (lane->heaps[0].owned_bytes || lane->heaps[1].owned_bytes) {
      link = &lane->next;
      continue;
    }
    *lane_link(cache, lane->stream) = lane->next_in_bucket;
    *link = lane->next;
    free(lane);
  }
}

static void trim(fe_allocator *allocator, fe_pool *pool) {
  fe_cache *cache = pool->heaps;
  if (!cache) return;
  if (cache->grain_bytes) {
    cache->is_drained = false;
    for (fe_lane *lane = cache->lanes; lane; lane = lane->next) {
      for (size_t i = 0; i < FE_COUNT_OF(lane->heaps); i++) fe_repeat_forget(&lane->heaps[i]);
      lane->peak_bytes = 0;
    }
    fe_views_trim(allocator, cache);
    fe_pages_trim(allocator, cache);
  } else {
    fe_segments_trim(allocator, cache);
  }
  drop_empty_lanes(cache);
}

static void forget(fe_allocator *allocator, fe_pool *pool) {
  (void)allocator;
  fe_cache *cache = pool->heaps;
  if (cache) fe_spares_destroy(&cache->spares);
  free(cache);
  pool->heaps = NULL;
}

const fe_policy fe_compact_policy = {
    .name = "compact",
    .take = take,
    .give_back = give_back,
    .trim = trim,
    .forget = forget,
    .visit = fe_compact_visit,
    .check = fe_compact_check,
    .take_at = take_at,
};
