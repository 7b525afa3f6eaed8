/* Stitching: a block that no gap fits is made of the pages of several. */
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "memory/compact/cache.h"

#define MAX_VIEWS 512

static fe_view *view_of(fe_span *span) { return FE_CONTAINER_OF(span, fe_view, span); }

/* History sees the pages move, so that each block lies in a segment and none is counted twice. */
static void note_move(const fe_allocator *allocator, const fe_view *view, fe_action action) {
  fe_block range = {.stream = view->span.heap->stream, .pool = view->span.heap->pool};
  if ((action == FE_ACTION_SEGMENT_MAP) == view->is_live) {
    range.address = view->span.block.address;
    range.requested_bytes = range.size_bytes = view->size_bytes;
    fe_allocator_note(allocator, action, &range);
    return;
  }
  for (size_t i = 0; i < view->piece_count; i++) {
    range.address = view->pieces[i].address;
    range.requested_bytes = range.size_bytes = view->pieces[i].size_bytes;
    fe_allocator_note(allocator, action, &range);
  }
}

static void set_live(const fe_allocator *allocator, fe_view *view, bool is_live) {
  view->is_live = is_live;
  note_move(allocator, view, FE_ACTION_SEGMENT_UNMAP);
  note_move(allocator, view, FE_ACTION_SEGMENT_MAP);
}

fe_span *fe_views_occupy(const fe_allocator *allocator, fe_view *view, size_t size_bytes) {
  for (size_t i = 0; i < view->piece_count; i++) {
    fe_piece *piece = &view->pieces[i];
    fe_span *span = piece->span;
    /* An earlier piece may have come out of the same gap. */
    while (fe_gap_end(span) <= piece->address) span = span->after;
    piece->span = fe_heap_carve_at(span, piece->address, piece->size_bytes, FE_SPAN_PIECE);
    view->span.heap = span->heap;
  }
  view->span.block.size_bytes = size_bytes;
  set_live(allocator, view, true);
  return &view->span;
}

fe_span *fe_views_take(const fe_allocator *allocator, fe_heap *heap, fe_view *view,
                       size_t size_bytes, size_t likely_bin) {
  if (view->is_live) return NULL;
  for (fe_piece *piece = view->pieces; piece < view->pieces + view->piece_count; piece++) {
    piece->span = fe_heap_locate(heap, piece->address, piece->size_bytes, likely_bin);
    if (!piece->span) return NULL;
  }
  return fe_views_occupy(allocator, view, size_bytes);
}

static bool locate(const fe_harvest *harvest, fe_piece *piece) {
  for (size_t i = 0; i < harvest->count; i++) {
    const fe_piece *free_piece = &harvest->pieces[i];
    if (piece->address >= free_piece->address &&
        piece->address + piece->size_bytes <= free_piece->address + free_piece->size_bytes) {
      piece->span = free_piece->span;
      return true;
    }
  }
  return false;
}

fe_span *fe_views_reuse(fe_allocator *allocator, fe_cache *cache, const fe_harvest *harvest,
                        size_t size_bytes) {
  const size_t view_bytes = fe_round_up(size_bytes, cache->page_bytes);
  if (harvest->total_bytes < view_bytes) return NULL;
  for (fe_view *view = cache->views; view; view = view->next) {
    if (view->is_live || view->size_bytes != view_bytes) continue;
    size_t located = 0;
    while (located < view->piece_count && locate(harvest, &view->pieces[located])) located++;
    if (located == view->piece_count) return fe_views_occupy(allocator, view, size_bytes);
  }
  return NULL;
}

/* Views take addresses, and on some sources memory too. */
static size_t limit_bytes(const fe_allocator *allocator, const fe_cache *cache) {
  const size_t reserved_bytes = (size_t)cache->pool->reserved_bytes.all.current;
  return allocator->source.are_aliases_resident ? reserved_bytes / 4 : reserved_bytes * 4;
}

bool fe_views_have_room(const fe_allocator *allocator, const fe_cache *cache, size_t view_bytes) {
  return cache->view_count < MAX_VIEWS &&
         cache->view_bytes + view_bytes <= limit_bytes(allocator, cache);
}

bool fe_views_are_plentiful(const fe_allocator *allocator, const fe_cache *cache,
                            size_t view_bytes) {
  return cache->view_count < MAX_VIEWS / 2 &&
         cache->view_bytes + view_bytes <= limit_bytes(allocator, cache) / 2;
}

static void unmap_view(const fe_memory_source *source, const fe_cache *cache, const fe_view *view,
                       size_t mapped_bytes) {
  const fe_addr address = view->span.block.address;
  for (size_t done = 0; done < mapped_bytes; done += cache->page_bytes) {
    source->page_unmap(source->context, address + done, cache->page_bytes);
  }
  source->address_release(source->context, address, view->size_bytes);
}

static void destroy(fe_allocator *allocator, fe_cache *cache, fe_view **link) {
  fe_view *view = *link;
  unmap_view(&allocator->source, cache, view, view->size_bytes);
  allocator->stats.num_device_free++;
  cache->view_count--;
  cache->view_bytes -= view->size_bytes;
  *link = view->next;
  free(view);
}

/* Cuts the harvest down to `view_bytes`: its first pieces, then the smallest that completes them.
 */
static void choose(fe_harvest *harvest, size_t view_bytes) {
  fe_piece *pieces = harvest->pieces;
  size_t last = 0;
  while (pieces[last].size_bytes < view_bytes) view_bytes -= pieces[last++].size_bytes;
  for (size_t i = last + 1; i < harvest->count; i++) {
    if (pieces[i].size_bytes >= view_bytes && pieces[i].size_bytes < pieces[last].size_bytes) {
      pieces[last] = pieces[i];
    }
  }
  pieces[last].size_bytes = view_bytes;
  harvest->count = last + 1;
}

fe_status fe_views_draft(fe_heap *heap, fe_harvest *harvest, size_t view_bytes,
                         fe_view **out_draft) {
  choose(harvest, view_bytes);
  fe_view *view = *out_draft = malloc(sizeof *view + harvest->count * sizeof(fe_piece));
  if (!view) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a block");
  *view = (fe_view){.span = {.block.pool = heap->pool, .heap = heap, .kind = FE_SPAN_STITCHED},
                    .size_bytes = view_bytes,
                    .piece_count = harvest->count};
  memcpy(view->pieces, harvest->pieces, harvest->count * sizeof(fe_piece));
  return FE_OK;
}

fe_status fe_views_map(fe_allocator *allocator, fe_view *view) {
  const fe_memory_source *source = &allocator->source;
  fe_cache *cache = fe_cache_of(view->span.heap);
  FE_TRY(source->address_reserve(source->context, view->size_bytes, &view->span.block.address));
  size_t mapped_bytes = 0;
  for (size_t i = 0; i < view->piece_count; i++) {
    fe_page **page = fe_pages_at(cache, view->pieces[i].address);
    for (size_t left = view->pieces[i].size_bytes / cache->page_bytes; left--; page++) {
      const fe_status status = source->page_map(
          source->context, view->span.block.address + mapped_bytes, cache->page_bytes, *page);
      if (status != FE_OK) {
        unmap_view(source, cache, view, mapped_bytes);
        return status;
      }
      mapped_bytes += cache->page_bytes;
    }
  }
  allocator->stats.num_device_alloc++;
  cache->view_count++;
  cache->view_bytes += view->size_bytes;
  view->next = cache->views;
  cache->views = view;
  return FE_OK;
}

void fe_views_give_back(fe_allocator *allocator, fe_span *span) {
  fe_view *view = view_of(span);
  for (size_t i = 0; i < view->piece_count; i++) fe_heap_dissolve(view->pieces[i].span);
  set_live(allocator, view, false);
}

void fe_views_trim(fe_allocator *allocator, fe_cache *cache) {
  for (fe_view **link = &cache->views; *link;) {
    if ((*link)->is_live) {
      link = &(*link)->next;
      continue;
    }
    fe_cache_drain(allocator, cache);
    destroy(allocator, cache, link);
  }
}
