/* Reserved addresses. */
#include <stdlib.h>

#include "base/status.h"
#include "memory/compact/cache.h"

#define LEAST_ARENA_BYTES FE_GIB
#define MOST_ARENA_BYTES (256 * FE_GIB)
/* Blocks cannot move, so a few that outlive ever larger ones can hold many arenas open. A pool may
 * reserve this many times the device's memory, up to an eighth of a 47-bit address space. */
#define ADDRESS_FACTOR 1024
#define MOST_ADDRESS_BYTES ((size_t)1 << 44)

fe_span *fe_arena_open(fe_cache *cache, fe_arena *arena, fe_heap *heap) {
  fe_span *span = fe_spares_pop(&cache->spares);
  *span = (fe_span){.heap = heap,
                    .before = &arena->edge,
                    .after = &arena->edge,
                    .gap_address = arena->address,
                    .gap_bytes = arena->size_bytes,
                    .kind = FE_SPAN_MARK};
  arena->edge = (fe_span){.before = span, .after = span, .kind = FE_SPAN_MARK};
  arena->next = cache->arenas;
  cache->arenas = arena;
  heap->owned_bytes += arena->size_bytes;
  fe_heap_list(heap, span);
  return span;
}

void fe_arena_close(fe_cache *cache, fe_arena **link) {
  fe_arena *arena = *link;
  fe_span *span = arena->edge.after;
  fe_heap_unlist(span->heap, span);
  span->heap->owned_bytes -= arena->size_bytes;
  fe_spares_push(&cache->spares, span);
  *link = arena->next;
  free(arena);
}

fe_arena *fe_arena_at(const fe_cache *cache, fe_addr address) {
  fe_arena *arena = cache->arenas;
  while (address - arena->address >= arena->size_bytes) arena = arena->next;
  return arena;
}

/* The default pool's large blocks get room to grow in one piece. Other arenas start small, as
 * there can be thousands of pools. */
static size_t ample_arena_bytes(const fe_allocator *allocator, const fe_heap *unmapped) {
  const size_t most_bytes = 2 * fe_min_size(allocator->source.total_bytes, MOST_ARENA_BYTES / 2);
  if (unmapped->pool == &allocator->default_pool && !unmapped->is_small) return most_bytes;
  const fe_counters *reserved = &unmapped->pool->reserved_bytes;
  const int64_t held_bytes =
      unmapped->is_small ? reserved->small_pool.current : reserved->all.current;
  return fe_min_size(most_bytes, fe_max_size(LEAST_ARENA_BYTES, 4 * (size_t)held_bytes));
}

static fe_status reserve_arena(fe_allocator *allocator, fe_cache *cache, fe_heap *unmapped,
                               size_t size_bytes, fe_span **out_span) {
  const fe_memory_source *source = &allocator->source;
  size_t held_bytes = 0;
  for (const fe_arena *arena = cache->arenas; arena; arena = arena->next) {
    held_bytes += arena->size_bytes;
  }
  if (held_bytes && (held_bytes + size_bytes > MOST_ADDRESS_BYTES ||
                     (held_bytes + size_bytes) / ADDRESS_FACTOR > source->total_bytes)) {
    return FE_NO_DEVICE_MEMORY;
  }
  fe_arena *arena =
      calloc(1, sizeof *arena + size_bytes / cache->grain_bytes * sizeof *arena->pages);
  if (!arena) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track pages");
  const fe_status status = source->address_reserve(source->context, size_bytes, &arena->address);
  if (status != FE_OK) {
    free(arena);
    return status;
  }
  arena->size_bytes = size_bytes;
  arena->unmapped = unmapped;
  *out_span = fe_arena_open(cache, arena, unmapped);
  return FE_OK;
}

fe_span *fe_arena_room_at_frontier(const fe_heap *heap, size_t size_bytes) {
  fe_span *room = heap->bins[FE_FRONTIER_BIN]->after;
  return room && room->heap && room->heap->is_unmapped && room->gap_bytes >= size_bytes ? room
                                                                                        : NULL;
}

fe_status fe_arena_find_room(fe_allocator *allocator, const fe_heap *heap, size_t size_bytes,
                             fe_span **out_room) {
  fe_cache *cache = fe_cache_of(heap);
  fe_heap *unmapped = &cache->unmapped[heap->is_small];
  *out_room = fe_arena_room_at_frontier(heap, size_bytes);
  if (!*out_room) *out_room = fe_heap_search(unmapped, size_bytes);
  if (*out_room) return FE_OK;
  FE_TRY(fe_spares_stock(&cache->spares, 1));
  /* Addresses may be scarce, as under `ulimit -v`. */
  for (size_t ample_bytes = ample_arena_bytes(allocator, unmapped); ample_bytes > size_bytes;
       ample_bytes /= 8) {
    const size_t arena_bytes = fe_round_up(ample_bytes, cache->grain_bytes);
    if (reserve_arena(allocator, cache, unmapped, arena_bytes, out_room) == FE_OK) return FE_OK;
  }
  return reserve_arena(allocator, cache, unmapped, size_bytes, out_room);
}
