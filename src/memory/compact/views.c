/* Mapping and unmapping views. */
#include <stdlib.h>

#include "base/status.h"
#include "memory/compact/cache.h"

#define MAX_VIEWS 1024
#define ADDRESS_FACTOR 32

/* Views take addresses, and on some sources memory too. */
static size_t limit_bytes(const fe_allocator *allocator, const fe_cache *cache) {
  const size_t reserved_bytes = (size_t)cache->pool->reserved_bytes.all.current;
  return allocator->source.are_aliases_resident ? reserved_bytes / 4
                                                : reserved_bytes * ADDRESS_FACTOR;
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

/* Counts the pages of the pieces, and lists them in `view` unless that is null. */
static size_t list_pages(const fe_cache *cache, const fe_range *pieces, size_t piece_count,
                         fe_view *view) {
  size_t count = 0;
  for (const fe_range *piece = pieces; piece < pieces + piece_count; piece++) {
    for (fe_addr at = piece->start; at < piece->end; count++) {
      const fe_mapped_page *page = fe_page_at(cache, at);
      if (view) {
        view->pages[count] =
            (struct fe_view_page){page->address, page->size_bytes, at == piece->start};
        view->size_bytes += page->size_bytes;
      }
      at = page->address + page->size_bytes;
    }
  }
  return count;
}

static bool is_used(const fe_view *view, fe_addr address, size_t size_bytes) {
  for (const fe_stitch *stitch = view->stitches; stitch; stitch = stitch->next) {
    const fe_block *block = &stitch->span.block;
    if (block->address < address + size_bytes && address < block->address + block->size_bytes)
      return true;
  }
  return false;
}

/* Unmaps the pages that hold none of the view's blocks. With `cache`, waits for the device first.
 */
static void unmap_unused(const fe_allocator *allocator, fe_cache *cache, fe_view *view) {
  const fe_memory_source *source = &allocator->source;
  fe_addr address = view->address;
  for (struct fe_view_page *page = view->pages; page < view->pages + view->page_count; page++) {
    if (page->home && !is_used(view, address, page->size_bytes)) {
      if (cache) fe_cache_drain(allocator, cache);
      source->page_unmap(source->context, address, page->size_bytes);
      page->home = 0;
    }
    address += page->size_bytes;
  }
}

static fe_status map(const fe_allocator *allocator, const fe_cache *cache, fe_view *view) {
  const fe_memory_source *source = &allocator->source;
  FE_TRY(source->address_reserve(source->context, view->size_bytes, &view->address));
  fe_addr address = view->address;
  for (size_t i = 0; i < view->page_count; i++) {
    const fe_mapped_page *page = fe_page_at(cache, view->pages[i].home);
    const fe_status status =
        source->page_map(source->context, address, page->size_bytes, page->handle);
    if (status != FE_OK) {
      view->page_count = i;
      unmap_unused(allocator, NULL, view);
      source->address_release(source->context, view->address, view->size_bytes);
      return status;
    }
    address += page->size_bytes;
  }
  return FE_OK;
}

fe_status fe_views_create(fe_allocator *allocator, fe_cache *cache, const fe_range *pieces,
                          size_t piece_count, fe_place *out_place) {
  const size_t page_count = list_pages(cache, pieces, piece_count, NULL);
  fe_view *view = calloc(1, sizeof *view + page_count * sizeof *view->pages);
  if (!view) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a block");
  view->page_count = list_pages(cache, pieces, piece_count, view);
  const fe_status status = map(allocator, cache, view);
  if (status != FE_OK) {
    free(view);
    return status;
  }
  allocator->stats.num_device_alloc++;
  cache->view_count++;
  cache->view_bytes += view->size_bytes;
  /* Older views are tried first, so that a step's second pass repeats its first. */
  fe_view **link = &cache->views;
  while (*link) link = &(*link)->next;
  *link = view;
  *out_place = (fe_place){view->address + (pieces->start - view->pages->home), view};
  return FE_OK;
}

fe_place fe_place_at(const fe_cache *cache, fe_addr address) {
  for (const fe_arena *arena = cache->arenas; arena; arena = arena->next) {
    if (address - arena->address < arena->size_bytes) return (fe_place){address, NULL};
  }
  fe_view *view = cache->views;
  while (view && address - view->address >= view->size_bytes) view = view->next;
  return (fe_place){address, view};
}

size_t fe_place_pieces(fe_place place, size_t size_bytes, fe_range out_pieces[FE_MAX_PIECES]) {
  const fe_view *view = place.view;
  out_pieces[0] = (fe_range){place.address, place.address + size_bytes};
  if (!view) return 1;
  size_t offset_bytes = place.address - view->address, count = 0;
  if (offset_bytes + size_bytes > view->size_bytes) return 0;
  const struct fe_view_page *page = view->pages;
  while (offset_bytes >= page->size_bytes) offset_bytes -= page++->size_bytes;
  for (; size_bytes; page++, offset_bytes = 0) {
    if (!page->home) return 0;
    const size_t part_bytes = fe_min_size(size_bytes, page->size_bytes - offset_bytes);
    if (!count || page->starts_piece) out_pieces[count++].start = page->home + offset_bytes;
    out_pieces[count - 1].end = page->home + offset_bytes + part_bytes;
    size_bytes -= part_bytes;
  }
  return count;
}

void fe_views_trim(fe_allocator *allocator, fe_cache *cache) {
  const fe_memory_source *source = &allocator->source;
  for (fe_view **link = &cache->views; *link;) {
    fe_view *view = *link;
    unmap_unused(allocator, cache, view);
    if (view->stitches) {
      link = &view->next;
      continue;
    }
    source->address_release(source->context, view->address, view->size_bytes);
    allocator->stats.num_device_free++;
    cache->view_count--;
    cache->view_bytes -= view->size_bytes;
    *link = view->next;
    free(view);
  }
}
