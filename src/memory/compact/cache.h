/* All that the `compact` policy keeps for one pool. See docs/memory.md. */
#ifndef FE_MEMORY_COMPACT_CACHE_H
#define FE_MEMORY_COMPACT_CACHE_H

#include "base/tree.h"
#include "memory/compact/heap.h"

#define FE_LANE_BUCKET_BITS 6
#define FE_MAX_PIECES 64

/* One stream's heaps. Their pages reach another stream only by way of a trim: a stream that the
 * allocator has never seen may still be reading a freed block, and its owner may wait for it later.
 */
typedef struct fe_lane {
  fe_stream_key stream;
  struct fe_lane *next, *next_in_bucket;
  size_t peak_bytes; /* The most that any miss since the last trim has found in use. */
  fe_heap heaps[2];  /* Indexed by `is_small`. */
} fe_lane;

/* A range of addresses from the source: one segment, or a reservation to map pages into. */
typedef struct fe_arena {
  fe_span edge; /* A mark of no heap, which closes the ring. */
  struct fe_arena *next;
  fe_addr address;
  size_t size_bytes;
  fe_heap *unmapped; /* Null for a segment. */
  fe_page *pages[];  /* Null where nothing is mapped. */
} fe_arena;

/* Whole pages within a span's gap. */
typedef struct fe_piece {
  fe_addr address;
  size_t size_bytes;
  fe_span *span;
} fe_piece;

/* Scattered pages, mapped a second time side by side. It stays mapped until a trim, even
 * while the pages serve others at their first addresses. */
typedef struct fe_view {
  fe_span span;
  struct fe_view *next;
  size_t size_bytes;
  bool is_live;
  size_t piece_count;
  fe_piece pieces[]; /* While the view is live, each `span` is the piece itself. */
} fe_view;

typedef struct fe_cache {
  fe_lane *recent; /* The last to allocate, in a pool of pages; or null. */
  fe_spares spares;
  size_t page_bytes; /* 0 where the pool is made of segments. */
  fe_pool *pool;
  fe_lane *lanes, *buckets[1 << FE_LANE_BUCKET_BITS];
  fe_arena *arenas;
  fe_view *views;
  size_t view_count, view_bytes;
  bool is_drained; /* The trim under way has waited for the device. */
  fe_heap
      unmapped[2]; /* Small blocks have arenas of their own, so as not to break up large gaps. */
} fe_cache;

/* The whole pages of a heap's largest gaps. */
typedef struct fe_harvest {
  size_t count, total_bytes;
  fe_piece pieces[FE_MAX_PIECES];
} fe_harvest;

static inline void fe_harvest_add(fe_harvest *harvest, fe_piece piece) {
  if (piece.size_bytes) harvest->pieces[harvest->count++] = piece;
  harvest->total_bytes += piece.size_bytes;
}

static inline fe_cache *fe_cache_of(const fe_heap *heap) { return heap->pool->heaps; }

static inline fe_segment fe_heap_segment(const fe_heap *heap, fe_addr address, size_t size_bytes) {
  return (fe_segment){.address = address,
                      .size_bytes = size_bytes,
                      .stream = heap->stream,
                      .pool = heap->pool,
                      .is_small = heap->is_small,
                      .is_expandable = fe_cache_of(heap)->page_bytes != 0};
}

static inline fe_lane *fe_lane_of(const fe_heap *heap) {
  return FE_CONTAINER_OF(heap - heap->is_small, fe_lane, heaps);
}

/* A trim calls this before it unmaps anything, and so waits only if it has something to give up. */
static inline void fe_cache_drain(const fe_allocator *allocator, fe_cache *cache) {
  if (!cache->is_drained) allocator->source.device_await(allocator->source.context);
  cache->is_drained = true;
}

/* arenas.c */

/* Adds an arena, all one gap of `heap`'s, and returns its span. Needs one spare. */
fe_span *fe_arena_open(fe_cache *cache, fe_arena *arena, fe_heap *heap);
/* Frees the record of an arena that is all one gap. */
void fe_arena_close(fe_cache *cache, fe_arena **link);

fe_arena *fe_arena_at(const fe_cache *cache, fe_addr address);

fe_page **fe_pages_at(const fe_cache *cache, fe_addr address);
fe_piece fe_pages_between(const fe_cache *cache, fe_addr start, fe_addr end);
void fe_pages_harvest(const fe_cache *cache, const fe_heap *heap, fe_harvest *out_harvest);

/* How many bytes of new pages the heap needs for a gap of `size_bytes`. */
size_t fe_pages_lacking(const fe_cache *cache, const fe_heap *heap, size_t size_bytes);
/* Finds or reserves unmapped addresses, at the frontier if there are enough. */
fe_status fe_pages_find_room(fe_allocator *allocator, const fe_heap *heap, size_t size_bytes,
                             fe_span **out_room);
/* Maps new pages at the front of `room`. They become the frontier's gap. */
fe_status fe_pages_fill(fe_allocator *allocator, fe_heap *heap, fe_span *room, size_t size_bytes);
/* Does both. */
fe_status fe_pages_grow(fe_allocator *allocator, fe_heap *heap, size_t size_bytes);
/* Unmaps every free page and releases empty arenas. There is no idle view. */
void fe_pages_trim(fe_allocator *allocator, fe_cache *cache);

/* segments.c */

fe_status fe_segments_take(fe_allocator *allocator, fe_cache *cache, fe_heap *heap,
                           size_t size_bytes, fe_request *request, fe_span **out_span);
/* From anywhere in a gap. Needs one spare. */
fe_span *fe_segments_carve(fe_allocator *allocator, fe_span *span, fe_addr address,
                           size_t size_bytes);
void fe_segments_give_back(fe_allocator *allocator, fe_span *span);
void fe_segments_trim(fe_allocator *allocator, fe_cache *cache);

/* views.c. Each call that yields a block needs FE_MAX_PIECES spares. */

/* A block in an idle view whose pages are all in the harvest; else null. */
fe_span *fe_views_reuse(fe_allocator *allocator, fe_cache *cache, const fe_harvest *harvest,
                        size_t size_bytes);
bool fe_views_have_room(const fe_allocator *allocator, const fe_cache *cache, size_t view_bytes);
/* Whether half of the room would be left. Only a trim makes more. */
bool fe_views_are_plentiful(const fe_allocator *allocator, const fe_cache *cache,
                            size_t view_bytes);
/* Chooses a view's pages from a harvest that holds enough, and is used up. The caller frees the
 * draft unless it is mapped, which makes it an idle view of the cache's. */
fe_status fe_views_draft(fe_heap *heap, fe_harvest *harvest, size_t view_bytes,
                         fe_view **out_draft);
fe_status fe_views_map(fe_allocator *allocator, fe_view *view);
/* A block in an idle view, each of whose pieces names the span with its gap. */
fe_span *fe_views_occupy(const fe_allocator *allocator, fe_view *view, size_t size_bytes);
/* As `fe_views_occupy`, but finds those gaps. Null unless the view is idle and its pages free. */
fe_span *fe_views_take(const fe_allocator *allocator, fe_heap *heap, fe_view *view,
                       size_t size_bytes, size_t likely_bin);
void fe_views_give_back(fe_allocator *allocator, fe_span *span);
void fe_views_trim(fe_allocator *allocator, fe_cache *cache);

/* miss.c */

/* How much the heap may grow and leave its stream near its peak, or very near. */
size_t fe_heap_headroom(const fe_allocator *allocator, const fe_heap *heap, bool is_tight);
/* Takes a block from a pool of pages, whether or not a gap fits it. */
fe_status fe_compact_take_pages(fe_allocator *allocator, fe_cache *cache, fe_heap *heap,
                                size_t size_bytes, fe_request *request, fe_span **out_span);

/* inspect.c */
void fe_compact_visit(const fe_pool *pool, const fe_layout_visitor *visitor);
fe_status fe_compact_check(const fe_pool *pool);

#endif
