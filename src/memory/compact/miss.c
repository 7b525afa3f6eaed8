/* What to do when no gap fits. In order of preference: reuse a view, grow while the stream is
 * within its budget, take pages from its other heap, stitch, grow regardless. */
#include <stdlib.h>

#include "base/status.h"
#include "memory/compact/cache.h"

/* A stream may exceed its peak by one part in so many. A step that repeats reuses its views, and so
 * keeps to the first figure. A job that keeps needing new ones pays in memory, as they are scarce.
 */
#define TIGHT_SLACK_PARTS 40
#define LOOSE_SLACK_PARTS 14

typedef struct miss {
  fe_allocator *allocator;
  fe_cache *cache;
  fe_heap *heap;
  size_t size_bytes;
  size_t paged_bytes;  /* `size_bytes`, rounded up to pages. */
  fe_harvest *harvest; /* Of `heap`. */
} miss;

static void note_peak(fe_lane *lane, size_t wanted_bytes) {
  wanted_bytes += lane->heaps[0].used_bytes + lane->heaps[1].used_bytes;
  lane->peak_bytes = fe_max_size(lane->peak_bytes, wanted_bytes);
}

static size_t excess(size_t limit_bytes, size_t held_bytes) {
  return limit_bytes - fe_min_size(limit_bytes, held_bytes);
}

size_t fe_heap_headroom(const fe_allocator *allocator, const fe_heap *heap, bool is_tight) {
  const fe_cache *cache = fe_cache_of(heap);
  const fe_lane *lane = fe_lane_of(heap);
  /* The small heap gets more, since a page borrowed for it breaks up a large gap. */
  const size_t parts = is_tight && !heap->is_small ? TIGHT_SLACK_PARTS : LOOSE_SLACK_PARTS;
  const size_t slack_bytes =
      lane->peak_bytes / parts + (heap->is_small ? 8 : 2) * cache->page_bytes;
  const size_t budget_bytes = lane->peak_bytes + slack_bytes;
  const size_t limit_bytes = fe_min_size(allocator->cap_bytes, allocator->source.total_bytes);
  return fe_min_size(excess(budget_bytes, lane->heaps[0].owned_bytes + lane->heaps[1].owned_bytes),
                     excess(limit_bytes, (size_t)allocator->stats.reserved_bytes.all.current));
}

static bool has_enough(const miss *miss) { return miss->harvest->total_bytes >= miss->paged_bytes; }

/* The pages stay where they are mapped; only their owner changes. */
static fe_status adopt(miss *miss, const fe_piece *piece, size_t size_bytes) {
  FE_TRY(fe_spares_stock(&miss->cache->spares, 2));
  const fe_segment from = fe_heap_segment(piece->span->heap, piece->address, size_bytes);
  const fe_segment to = fe_heap_segment(miss->heap, piece->address, size_bytes);
  fe_heap_transfer(piece->span, piece->address, size_bytes, miss->heap);
  fe_allocator_note_released(miss->allocator, &from);
  fe_allocator_note_reserved(miss->allocator, &to);
  miss->harvest->total_bytes += size_bytes;
  return FE_OK;
}

/* Takes the smallest of the other heap's pieces that holds the whole block; failing that, and if
 * the block can be stitched, as many as the heap is short of. */
static fe_status borrow(miss *miss, bool may_stitch) {
  /* A private pool's pages stay with their heap, where a checkpoint will look for them. */
  if (miss->cache->pool != &miss->allocator->default_pool) return FE_OK;
  if (may_stitch && has_enough(miss)) return FE_OK;
  fe_harvest offer;
  fe_pages_harvest(miss->cache, &fe_lane_of(miss->heap)->heaps[!miss->heap->is_small], &offer);
  const fe_piece *best = NULL;
  for (const fe_piece *piece = offer.pieces; piece < offer.pieces + offer.count; piece++) {
    if (piece->size_bytes >= miss->paged_bytes && (!best || piece->size_bytes < best->size_bytes)) {
      best = piece;
    }
  }
  if (best) return adopt(miss, best, miss->paged_bytes);
  for (size_t i = 0; may_stitch && i < offer.count && !has_enough(miss); i++) {
    const size_t short_bytes = miss->paged_bytes - miss->harvest->total_bytes;
    FE_TRY(adopt(miss, &offer.pieces[i], fe_min_size(offer.pieces[i].size_bytes, short_bytes)));
  }
  return FE_OK;
}

/* Serves the block, if it can, with no call to the source. Renews the harvest. */
static fe_status use_cached(miss *miss, fe_span **out_span) {
  fe_span *fit = fe_heap_search(miss->heap, miss->size_bytes);
  FE_TRY(fe_spares_stock(&miss->cache->spares, fit ? 1 : FE_MAX_PIECES));
  if (fit) {
    *out_span = fe_heap_carve(miss->heap, fit, miss->size_bytes, FE_SPAN_PLAIN);
  } else {
    fe_pages_harvest(miss->cache, miss->heap, miss->harvest);
    *out_span = fe_views_reuse(miss->allocator, miss->cache, miss->harvest, miss->size_bytes);
  }
  return FE_OK;
}

static fe_status grow(miss *miss, fe_request *request, fe_span **out_span) {
  request->attempted_bytes = fe_pages_lacking(miss->cache, miss->heap, miss->size_bytes);
  FE_TRY(fe_pages_grow(miss->allocator, miss->heap, request->attempted_bytes));
  FE_TRY(fe_spares_stock(&miss->cache->spares, 1));
  fe_span *grown = miss->heap->bins[FE_FRONTIER_BIN];
  *out_span = fe_heap_carve(miss->heap, grown, miss->size_bytes, FE_SPAN_PLAIN);
  return FE_OK;
}

/* Whether a view would take fewer new pages than growing. */
static bool stitching_saves(const miss *miss) {
  return miss->harvest->total_bytes + fe_pages_lacking(miss->cache, miss->heap, miss->size_bytes) >
         miss->paged_bytes;
}

/* Makes do with the stream's free pages and as few new ones as may be. Leaves `*out_span` null if
 * that would save nothing. */
static fe_status economize(miss *miss, fe_span **out_span) {
  FE_TRY(borrow(miss, false));
  FE_TRY(use_cached(miss, out_span));
  if (*out_span || miss->paged_bytes == miss->cache->page_bytes) return FE_OK;
  FE_TRY(borrow(miss, true));
  FE_TRY(use_cached(miss, out_span));
  if (*out_span || !stitching_saves(miss)) return FE_OK;
  if (!fe_views_have_room(miss->allocator, miss->cache, miss->paged_bytes)) return FE_OK;
  if (!has_enough(miss)) {
    const size_t short_bytes = miss->paged_bytes - miss->harvest->total_bytes;
    FE_TRY(fe_pages_grow(miss->allocator, miss->heap, short_bytes));
    FE_TRY(use_cached(miss, out_span));
    if (*out_span || !has_enough(miss)) return FE_OK;
  }
  fe_view *view;
  FE_TRY(fe_views_draft(miss->heap, miss->harvest, miss->paged_bytes, &view));
  const fe_status status = fe_views_map(miss->allocator, view);
  if (status == FE_OK) {
    *out_span = fe_views_occupy(miss->allocator, view, miss->size_bytes);
  } else {
    free(view);
  }
  return status;
}

fe_status fe_compact_take_pages(fe_allocator *allocator, fe_cache *cache, fe_heap *heap,
                                size_t size_bytes, fe_request *request, fe_span **out_span) {
  fe_harvest harvest; /* Left unset, as it is large and most calls find a gap. */
  miss miss = {.allocator = allocator,
               .cache = cache,
               .heap = heap,
               .size_bytes = size_bytes,
               .paged_bytes = fe_round_up(size_bytes, cache->page_bytes),
               .harvest = &harvest};
  FE_TRY(use_cached(&miss, out_span));
  if (*out_span) return FE_OK;

  note_peak(fe_lane_of(heap), size_bytes);
  const bool is_tight = fe_views_are_plentiful(allocator, cache, miss.paged_bytes);
  if (fe_pages_lacking(cache, heap, size_bytes) <= fe_heap_headroom(allocator, heap, is_tight)) {
    const fe_status status = grow(&miss, request, out_span);
    if (status != FE_NO_DEVICE_MEMORY) return status;
  }
  FE_TRY(economize(&miss, out_span));
  return *out_span ? FE_OK : grow(&miss, request, out_span);
}
