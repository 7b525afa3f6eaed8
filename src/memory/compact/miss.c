/* What to do when no gap fits. In order of preference: use a view, grow while the stream is within
 * its budget, take pages from its other heap, make a view, grow regardless. */
#include <stdlib.h>

#include "base/status.h"
#include "memory/compact/cache.h"

/* A stream may exceed its peak by one part in so many. A step that repeats reuses its views, and so
 * keeps to the first figure. A job that keeps needing new ones pays in memory, as they are scarce.
 */
#define TIGHT_SLACK_PARTS 64
#define LOOSE_SLACK_PARTS 14

static void note_peak(fe_lane *lane, size_t wanted_bytes) {
  wanted_bytes += lane->heaps[0].used_bytes + lane->heaps[1].used_bytes;
  lane->peak_bytes = fe_max_size(lane->peak_bytes, wanted_bytes);
}

static size_t excess(size_t limit_bytes, size_t held_bytes) {
  return limit_bytes - fe_min_size(limit_bytes, held_bytes);
}

/* Whether the heap can grow to hold the block and leave its stream near its peak. */
static bool may_grow(const fe_allocator *allocator, const fe_heap *heap, size_t size_bytes,
                     size_t lacking_bytes) {
  const fe_cache *cache = fe_cache_of(heap);
  const fe_lane *lane = fe_lane_of(heap);
  /* The small heap gets more, since a page borrowed for it breaks up a large gap. */
  const bool is_tight = !heap->is_small && fe_views_are_plentiful(allocator, cache, size_bytes);
  const size_t budget_bytes =
      lane->peak_bytes + lane->peak_bytes / (is_tight ? TIGHT_SLACK_PARTS : LOOSE_SLACK_PARTS) +
      (heap->is_small ? 8 : 2) * cache->grain_bytes;
  const size_t limit_bytes = fe_min_size(allocator->cap_bytes, allocator->source.total_bytes);
  return fe_pages_step(heap, lacking_bytes) <=
             excess(budget_bytes, lane->heaps[0].owned_bytes + lane->heaps[1].owned_bytes) &&
         lacking_bytes <= excess(limit_bytes, (size_t)allocator->stats.reserved_bytes.all.current);
}

bool fe_heap_should_stitch(const fe_allocator *allocator, const fe_heap *heap,
                           const fe_harvest *harvest, size_t size_bytes, size_t lacking_bytes,
                           size_t *out_short_bytes) {
  const fe_cache *cache = fe_cache_of(heap);
  if (heap->is_small || may_grow(allocator, heap, size_bytes, lacking_bytes)) return false;
  *out_short_bytes = excess(size_bytes, fe_stitch_capacity(cache, harvest));
  return fe_views_have_room(allocator, cache, size_bytes) &&
         (!*out_short_bytes || fe_pages_step(heap, *out_short_bytes) < lacking_bytes);
}

static void reap(const fe_heap *heap, fe_harvest *out_harvest) {
  fe_span *spans[FE_MAX_PIECES];
  const size_t count = fe_heap_largest(heap, FE_SMALL_BLOCK_BYTES, FE_MAX_PIECES, spans);
  out_harvest->count = 0;
  for (size_t i = 0; i < count; i++) {
    if (spans[i]->gap_bytes) out_harvest->gaps[out_harvest->count++] = fe_gap_of(spans[i]);
  }
  qsort(out_harvest->gaps, out_harvest->count, sizeof(fe_range), fe_range_order);
}

/* Takes free pages from the stream's other heap: all that the small one has, or the large one's
 * smallest. They stay where they are mapped. */
static fe_status borrow(fe_allocator *allocator, fe_heap *heap, bool *out_has_borrowed) {
  fe_cache *cache = fe_cache_of(heap);
  /* A private pool's pages stay with their heap, where a checkpoint will look for them. */
  if (cache->pool != &allocator->default_pool) return FE_OK;
  fe_heap *lender = &fe_lane_of(heap)->heaps[!heap->is_small];
  fe_harvest offer;
  reap(lender, &offer);
  for (size_t i = 0; i < offer.count && !(heap->is_small && *out_has_borrowed); i++) {
    fe_range pages = fe_pages_within(cache, offer.gaps[i]);
    if (pages.start >= pages.end) continue;
    if (heap->is_small) pages.end = pages.start + fe_page_at(cache, pages.start)->size_bytes;
    const size_t size_bytes = fe_range_bytes(pages);
    FE_TRY(fe_spares_stock(&cache->spares, 2));
    fe_heap_transfer(fe_heap_locate(lender, pages.start, size_bytes, 0), pages.start, size_bytes,
                     heap);
    const fe_segment from = fe_heap_segment(lender, pages.start, size_bytes);
    const fe_segment to = fe_heap_segment(heap, pages.start, size_bytes);
    fe_allocator_note_released(allocator, &from);
    fe_allocator_note_reserved(allocator, &to);
    *out_has_borrowed = true;
  }
  return FE_OK;
}

fe_status fe_compact_take_pages(fe_allocator *allocator, fe_cache *cache, fe_heap *heap,
                                size_t size_bytes, fe_request *request, fe_span **out_span) {
  for (;;) {
    fe_span *fit = fe_heap_search(heap, size_bytes);
    if (fit) {
      FE_TRY(fe_spares_stock(&cache->spares, 1));
      *out_span = fe_heap_carve(heap, fit, size_bytes, FE_SPAN_PLAIN);
      return FE_OK;
    }
    fe_harvest harvest;
    reap(heap, &harvest);
    fe_place place = heap->is_small ? (fe_place){0} : fe_stitch_find(cache, &harvest, size_bytes);
    if (place.view) return fe_stitch_take(allocator, heap, place, size_bytes, out_span);

    note_peak(fe_lane_of(heap), size_bytes);
    size_t short_bytes = 0;
    const size_t lacking_bytes = request->attempted_bytes =
        fe_pages_lacking(heap, size_bytes, heap->bins[FE_FRONTIER_BIN]->gap_bytes);
    if (!fe_heap_should_stitch(allocator, heap, &harvest, size_bytes, lacking_bytes,
                               &short_bytes)) {
      short_bytes = lacking_bytes;
    } else if (!short_bytes) {
      FE_TRY(fe_stitch_map(allocator, cache, &harvest, size_bytes, &place));
      return fe_stitch_take(allocator, heap, place, size_bytes, out_span);
    }
    bool has_borrowed = false;
    if (!may_grow(allocator, heap, size_bytes, short_bytes))
      FE_TRY(borrow(allocator, heap, &has_borrowed));
    if (!has_borrowed) FE_TRY(fe_pages_grow(allocator, heap, short_bytes));
  }
}
