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

/* Physical memory that is created, mapped and released as a whole. Pages differ in size. */
typedef struct fe_mapped_page {
  fe_page *handle;
  fe_addr address; /* Its first one, in an arena. Who has which of its bytes is recorded there. */
  size_t size_bytes;
} fe_mapped_page;

/* A range of addresses from the source: one segment, or a reservation to map pages into. */
typedef struct fe_arena {
  fe_span edge; /* A mark of no heap, which closes the ring. */
  struct fe_arena *next;
  fe_addr address;
  size_t size_bytes;
  fe_heap *unmapped;      /* Null for a segment. */
  fe_mapped_page pages[]; /* That of each grain; zeroes where nothing is mapped. */
} fe_arena;

typedef struct fe_range {
  fe_addr start, end;
} fe_range;

static inline size_t fe_range_bytes(fe_range range) { return range.end - range.start; }
static inline fe_range fe_gap_of(const fe_span *span) {
  return (fe_range){span->gap_address, fe_gap_end(span)};
}

static inline int fe_range_order(const void *a, const void *b) {
  const fe_range *first = a, *second = b;
  return (first->start > second->start) - (first->start < second->start);
}

/* Scattered pages, mapped a second time side by side. It stays mapped until a trim, and any stretch
 * of it can hold a block whenever those bytes are free at their first addresses. */
typedef struct fe_view {
  struct fe_view *next;
  struct fe_stitch *stitches;
  fe_addr address;
  size_t size_bytes, page_count;
  struct fe_view_page {
    fe_addr home; /* Its first address, or 0 once a trim has unmapped it here. */
    size_t size_bytes;
    bool starts_piece; /* It is no part of the same gap as the page before. */
  } pages[];
} fe_view;

/* A block in a view, and the spans that hold its bytes at their first addresses. */
typedef struct fe_stitch {
  fe_span span;
  struct fe_stitch *next, **link;
  size_t piece_count;
  fe_span *pieces[];
} fe_stitch;

/* Where a block may go. */
typedef struct fe_place {
  fe_addr address;
  fe_view *view; /* Null for an address in an arena. */
} fe_place;

typedef struct fe_cache {
  fe_lane *recent; /* The last to allocate, in a pool of pages; or null. */
  fe_spares spares;
  size_t grain_bytes; /* Of pages' sizes; 0 where the pool is made of segments. */
  fe_pool *pool;
  fe_lane *lanes, *buckets[1 << FE_LANE_BUCKET_BITS];
  fe_arena *arenas;
  fe_view *views;
  size_t view_count, view_bytes;
  bool is_drained; /* The trim under way has waited for the device. */
  fe_heap
      unmapped[2]; /* Small blocks have arenas of their own, so as not to break up large gaps. */
} fe_cache;

/* The largest gaps, by address. */
typedef struct fe_harvest {
  size_t count;
  fe_range gaps[FE_MAX_PIECES];
} fe_harvest;

static inline fe_cache *fe_cache_of(const fe_heap *heap) { return heap->pool->heaps; }

static inline fe_segment fe_heap_segment(const fe_heap *heap, fe_addr address, size_t size_bytes) {
  return (fe_segment){.address = address,
                      .size_bytes = size_bytes,
                      .stream = heap->stream,
                      .pool = heap->pool,
                      .is_small = heap->is_small,
                      .is_expandable = fe_cache_of(heap)->grain_bytes != 0};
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

/* The unmapped addresses that follow the frontier, if they come to `size_bytes`; else null. */
fe_span *fe_arena_room_at_frontier(const fe_heap *heap, size_t size_bytes);
/* Finds or reserves unmapped addresses, at the frontier if there are enough. */
fe_status fe_arena_find_room(fe_allocator *allocator, const fe_heap *heap, size_t size_bytes,
                             fe_span **out_room);

/* pages.c */

fe_mapped_page *fe_page_at(const fe_cache *cache, fe_addr address);
/* The whole pages in a mapped range. It ends before it starts if that lies inside one page. */
fe_range fe_pages_within(const fe_cache *cache, fe_range range);
/* How much is missing for a gap of `size_bytes`, given `had_bytes` at the frontier. */
size_t fe_pages_lacking(const fe_heap *heap, size_t size_bytes, size_t had_bytes);
/* How much the heap grows by when it lacks so much. */
size_t fe_pages_step(const fe_heap *heap, size_t lacking_bytes);
/* Maps at least `lacking_bytes` of new pages, which become the end of the frontier's gap. */
fe_status fe_pages_grow(fe_allocator *allocator, fe_heap *heap, size_t lacking_bytes);
/* Unmaps every free page and releases empty arenas. No view has a free page. */
void fe_pages_trim(fe_allocator *allocator, fe_cache *cache);

/* segments.c */

fe_status fe_segments_take(fe_allocator *allocator, fe_cache *cache, fe_heap *heap,
                           size_t size_bytes, fe_request *request, fe_span **out_span);
/* From anywhere in a gap. Needs one spare. */
fe_span *fe_segments_carve(fe_allocator *allocator, fe_span *span, fe_addr address,
                           size_t size_bytes);
void fe_segments_give_back(fe_allocator *allocator, fe_span *span);
void fe_segments_trim(fe_allocator *allocator, fe_cache *cache);

/* views.c */

bool fe_views_have_room(const fe_allocator *allocator, const fe_cache *cache, size_t view_bytes);
/* Whether half of the room would be left. Only a trim makes more. */
bool fe_views_are_plentiful(const fe_allocator *allocator, const fe_cache *cache,
                            size_t view_bytes);
/* Maps the pages that hold these pieces. Only the first may start, and the last end, in mid-page.
 */
fe_status fe_views_create(fe_allocator *allocator, fe_cache *cache, const fe_range *pieces,
                          size_t piece_count, fe_place *out_place);
fe_place fe_place_at(const fe_cache *cache, fe_addr address);
/* The first addresses of a block's bytes, and how many pieces they make; 0 if any is unmapped. */
size_t fe_place_pieces(fe_place place, size_t size_bytes, fe_range out_pieces[FE_MAX_PIECES]);
void fe_views_trim(fe_allocator *allocator, fe_cache *cache);

/* stitching.c */

/* A place in a view that there is already, all within the harvest; else one without a view. */
fe_place fe_stitch_find(const fe_cache *cache, const fe_harvest *harvest, size_t size_bytes);
/* The largest block that a new view could make of the harvest. */
size_t fe_stitch_capacity(const fe_cache *cache, const fe_harvest *harvest);
/* Maps such a view. */
fe_status fe_stitch_map(fe_allocator *allocator, fe_cache *cache, const fe_harvest *harvest,
                        size_t size_bytes, fe_place *out_place);
/* FE_NOT_FOUND unless all of its bytes are in the heap's gaps. */
fe_status fe_stitch_take(const fe_allocator *allocator, fe_heap *heap, fe_place place,
                         size_t size_bytes, fe_span **out_span);
void fe_stitch_give_back(const fe_allocator *allocator, fe_span *span);

/* miss.c */

/* Whether a heap whose gaps are too small had better make a view of them than grow by what it
 * lacks. If so, it must first grow by `*out_short_bytes`. */
bool fe_heap_should_stitch(const fe_allocator *allocator, const fe_heap *heap,
                           const fe_harvest *harvest, size_t size_bytes, size_t lacking_bytes,
                           size_t *out_short_bytes);
/* Takes a block from a pool of pages, whether or not a gap fits it. */
fe_status fe_compact_take_pages(fe_allocator *allocator, fe_cache *cache, fe_heap *heap,
                                size_t size_bytes, fe_request *request, fe_span **out_span);

/* inspect.c */
void fe_compact_visit(const fe_pool *pool, const fe_layout_visitor *visitor);
fe_status fe_compact_check(const fe_pool *pool);

#endif
