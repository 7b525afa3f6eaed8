/* The pages of arenas. Each costs calls to the driver whenever it is mapped, and only whole ones
 * can be released or go in the middle of a view. So their size follows the request's and the
 * heap's. */
#include "base/status.h"
#include "memory/compact/cache.h"

/* Small requests grow a heap by one part in so many, up to so many grains. Larger ones get pages of
 * their own, which they leave whole when they are freed. */
#define STEP_PARTS 128
#define MOST_STEP_GRAINS 8
/* A page is at most one part of the heap in so many, or so many grains if that is more. */
#define PAGE_PARTS 128
#define PAGE_GRAINS 32

fe_mapped_page *fe_page_at(const fe_cache *cache, fe_addr address) {
  fe_arena *arena = fe_arena_at(cache, address);
  return &arena->pages[(address - arena->address) / cache->grain_bytes];
}

fe_range fe_pages_within(const fe_cache *cache, fe_range range) {
  const fe_mapped_page *first = fe_page_at(cache, range.start);
  const fe_mapped_page *last = fe_page_at(cache, range.end - 1);
  return (fe_range){
      range.start == first->address ? range.start : first->address + first->size_bytes,
      range.end == last->address + last->size_bytes ? range.end : last->address};
}

size_t fe_pages_step(const fe_heap *heap, size_t lacking_bytes) {
  const size_t grain_bytes = fe_cache_of(heap)->grain_bytes;
  const size_t least_bytes =
      fe_min_size(heap->owned_bytes / STEP_PARTS, MOST_STEP_GRAINS * grain_bytes);
  return fe_round_up(fe_max_size(lacking_bytes, least_bytes), grain_bytes);
}

size_t fe_pages_lacking(const fe_heap *heap, size_t size_bytes, size_t had_bytes) {
  const size_t grain_bytes = fe_cache_of(heap)->grain_bytes;
  const size_t more_bytes =
      fe_round_up(size_bytes - fe_min_size(had_bytes, size_bytes - 1), grain_bytes);
  return fe_arena_room_at_frontier(heap, more_bytes) ? more_bytes
                                                     : fe_round_up(size_bytes, grain_bytes);
}

static void record(const fe_cache *cache, fe_range range, fe_mapped_page page) {
  fe_mapped_page *slots = fe_page_at(cache, range.start);
  for (size_t i = 0; i < fe_range_bytes(range) / cache->grain_bytes; i++) slots[i] = page;
}

static void drop(const fe_allocator *allocator, const fe_cache *cache, fe_range range) {
  while (range.start < range.end) {
    fe_mapped_page page = *fe_page_at(cache, range.start);
    fe_allocator_drop_pages(allocator, page.address, page.size_bytes, page.size_bytes,
                            &page.handle);
    range.start += page.size_bytes;
    record(cache, (fe_range){page.address, range.start}, (fe_mapped_page){0});
  }
}

/* Backs the whole range with pages of about one size, or none of it. */
static fe_status add(const fe_allocator *allocator, const fe_heap *heap, fe_range range) {
  const fe_cache *cache = fe_cache_of(heap);
  const size_t most_bytes = fe_max_size(
      PAGE_GRAINS * cache->grain_bytes,
      fe_round_up((heap->owned_bytes + fe_range_bytes(range)) / PAGE_PARTS, cache->grain_bytes));
  size_t count = (fe_range_bytes(range) + most_bytes - 1) / most_bytes;
  for (fe_addr at = range.start; at < range.end; count--) {
    fe_mapped_page page = {.address = at,
                           .size_bytes = fe_round_up((range.end - at) / count, cache->grain_bytes)};
    const fe_status status =
        fe_allocator_add_pages(allocator, at, page.size_bytes, page.size_bytes, &page.handle);
    if (status != FE_OK) {
      drop(allocator, cache, (fe_range){range.start, at});
      return status;
    }
    at += page.size_bytes;
    record(cache, (fe_range){page.address, at}, page);
  }
  return FE_OK;
}

static bool is_within_limits(const fe_allocator *allocator, size_t size_bytes) {
  const uint64_t reserved_bytes = (uint64_t)allocator->stats.reserved_bytes.all.current;
  return fe_allocator_may_reserve(allocator, size_bytes) &&
         reserved_bytes + size_bytes <= allocator->source.total_bytes;
}

static fe_status fill(fe_allocator *allocator, fe_heap *heap, fe_span *room, size_t size_bytes) {
  const fe_addr address = room->gap_address;
  FE_TRY(add(allocator, heap, (fe_range){address, address + size_bytes}));
  fe_heap_set_frontier(heap, fe_heap_transfer(room, address, size_bytes, heap));
  allocator->stats.num_device_alloc++;
  const fe_segment segment = fe_heap_segment(heap, address, size_bytes);
  fe_allocator_note_reserved(allocator, &segment);
  return FE_OK;
}

fe_status fe_pages_grow(fe_allocator *allocator, fe_heap *heap, size_t lacking_bytes) {
  fe_cache *cache = fe_cache_of(heap);
  lacking_bytes = fe_round_up(lacking_bytes, cache->grain_bytes);
  if (!is_within_limits(allocator, lacking_bytes)) return FE_NO_DEVICE_MEMORY;
  fe_span *room;
  FE_TRY(fe_arena_find_room(allocator, heap, lacking_bytes, &room));
  FE_TRY(fe_spares_stock(&cache->spares, 2));
  const size_t step_bytes = fe_min_size(fe_pages_step(heap, lacking_bytes), room->gap_bytes);
  /* Near a limit, what is not needed yet is left for other heaps. */
  if (step_bytes > lacking_bytes && is_within_limits(allocator, 2 * step_bytes)) {
    const fe_status status = fill(allocator, heap, room, step_bytes);
    if (status != FE_NO_DEVICE_MEMORY) return status;
  }
  return fill(allocator, heap, room, lacking_bytes);
}

/* Returns the span to go on from. */
static fe_span *trim_gap(fe_allocator *allocator, fe_cache *cache, const fe_arena *arena,
                         fe_span *span) {
  fe_heap *heap = span->heap;
  if (heap->is_unmapped || !span->gap_bytes) return span;
  const fe_range pages = fe_pages_within(cache, fe_gap_of(span));
  if (pages.start >= pages.end) return span;
  if (!fe_gap_is_whole_run(span) && fe_spares_stock(&cache->spares, 2) != FE_OK) return span;
  fe_cache_drain(allocator, cache);
  drop(allocator, cache, pages);
  allocator->stats.num_device_free++;
  const fe_segment segment = fe_heap_segment(heap, pages.start, fe_range_bytes(pages));
  fe_allocator_note_released(allocator, &segment);
  return fe_heap_transfer(span, pages.start, fe_range_bytes(pages), arena->unmapped);
}

void fe_pages_trim(fe_allocator *allocator, fe_cache *cache) {
  const fe_memory_source *source = &allocator->source;
  for (fe_arena **link = &cache->arenas; *link;) {
    fe_arena *arena = *link;
    for (fe_span *span = arena->edge.after; span != &arena->edge; span = span->after) {
      span = trim_gap(allocator, cache, arena, span);
    }
    const fe_span *first = arena->edge.after;
    if (first->heap->is_unmapped && first->after == &arena->edge) {
      source->address_release(source->context, arena->address, arena->size_bytes);
      fe_arena_close(cache, link);
    } else {
      link = &arena->next;
    }
  }
}
