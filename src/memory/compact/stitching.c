/* A block that no gap fits is made of several, through a view. It starts anywhere in its first page
 * and ends anywhere in its last, so the rest of those two can serve other blocks. */
#include <stdlib.h>

#include "base/status.h"
#include "memory/compact/cache.h"

/* The gap that holds `address`, or an empty range there. */
static fe_range gap_around(const fe_harvest *harvest, fe_addr address) {
  size_t low = 0, high = harvest->count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (harvest->gaps[middle].end <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const bool holds = low < harvest->count && harvest->gaps[low].start <= address;
  return holds ? harvest->gaps[low] : (fe_range){address, address};
}

/* The start of the view's first free stretch of that size, or 0. */
static fe_addr find_stretch(const fe_view *view, const fe_harvest *harvest, size_t size_bytes) {
  fe_addr start = view->address, at = start;
  for (size_t i = 0; start + size_bytes <= view->address + view->size_bytes; i++) {
    const fe_range page = {view->pages[i].home, view->pages[i].home + view->pages[i].size_bytes};
    const fe_addr free_until = fe_min_size(gap_around(harvest, page.start).end, page.end);
    if (at + (free_until - page.start) - start >= size_bytes) return start;
    at += fe_range_bytes(page);
    if (free_until == page.end) continue;
    const fe_range tail = gap_around(harvest, page.end - 1);
    start = at - (page.start && fe_range_bytes(tail) ? page.end - tail.start : 0);
  }
  return 0;
}

fe_place fe_stitch_find(const fe_cache *cache, const fe_harvest *harvest, size_t size_bytes) {
  size_t free_bytes = 0;
  for (size_t i = 0; i < harvest->count; i++) free_bytes += fe_range_bytes(harvest->gaps[i]);
  for (fe_view *view = cache->views; view && free_bytes >= size_bytes; view = view->next) {
    const fe_addr address = find_stretch(view, harvest, size_bytes);
    if (address) return (fe_place){address, view};
  }
  return (fe_place){0};
}

/* What each gap can give to a new view. One opens it, and any other can close it. */
typedef struct offers {
  size_t count;
  struct offer {
    fe_range whole; /* Pages. */
    fe_addr start, end;
  } each[FE_MAX_PIECES], opener;
  size_t closer; /* The one that has the most after its whole pages. */
} offers;

static size_t head_bytes(const struct offer *offer) { return offer->whole.start - offer->start; }
static size_t tail_bytes(const struct offer *offer) { return offer->end - offer->whole.end; }
static size_t closing_bytes(const struct offer *offer) { return offer->end - offer->whole.start; }

static size_t gather(const fe_cache *cache, const fe_harvest *harvest, offers *out) {
  size_t opener = 0, total_bytes = 0;
  out->count = out->closer = 0;
  for (const fe_range *gap = harvest->gaps; gap < harvest->gaps + harvest->count; gap++) {
    const struct offer offer = {fe_pages_within(cache, *gap), gap->start, gap->end};
    if (offer.whole.start > offer.whole.end) continue;
    if (out->count && head_bytes(&offer) > head_bytes(&out->each[opener])) opener = out->count;
    out->each[out->count++] = offer;
    total_bytes += fe_range_bytes(offer.whole);
  }
  if (out->count < 2) return 0;
  out->opener = out->each[opener];
  out->each[opener] = out->each[--out->count];
  const fe_addr first_page = fe_page_at(cache, out->opener.start)->address;
  for (size_t i = 0; i < out->count; i++) {
    struct offer *offer = &out->each[i];
    if (offer->whole.end == first_page) offer->end = first_page; /* No page comes twice. */
    if (tail_bytes(offer) > tail_bytes(&out->each[out->closer])) out->closer = i;
  }
  return head_bytes(&out->opener) + total_bytes + tail_bytes(&out->each[out->closer]);
}

size_t fe_stitch_capacity(const fe_cache *cache, const fe_harvest *harvest) {
  offers offers;
  return gather(cache, harvest, &offers);
}

/* The smallest offer that completes the block, or else the largest that is not kept to close it. */
static struct offer *choose(offers *offers, size_t size_bytes) {
  struct offer *completing = NULL, *largest = NULL;
  for (size_t i = 0; i < offers->count; i++) {
    struct offer *offer = &offers->each[i];
    if (closing_bytes(offer) >= size_bytes) {
      if (!completing || closing_bytes(offer) < closing_bytes(completing)) completing = offer;
    } else if (i != offers->closer &&
               (!largest || fe_range_bytes(offer->whole) > fe_range_bytes(largest->whole))) {
      largest = offer;
    }
  }
  return completing ? completing : largest;
}

fe_status fe_stitch_map(fe_allocator *allocator, fe_cache *cache, const fe_harvest *harvest,
                        size_t size_bytes, fe_place *out_place) {
  offers offers = {0};
  if (gather(cache, harvest, &offers) < size_bytes) return FE_NO_DEVICE_MEMORY;
  fe_range pieces[FE_MAX_PIECES];
  size_t count = 0;
  for (fe_range next = {offers.opener.start, offers.opener.whole.end};;) {
    next.end = fe_min_size(next.end, next.start + size_bytes);
    if (next.start < next.end) pieces[count++] = next;
    size_bytes -= fe_range_bytes(next);
    if (!size_bytes) return fe_views_create(allocator, cache, pieces, count, out_place);
    struct offer *offer = choose(&offers, size_bytes);
    next = offer->whole;
    if (closing_bytes(offer) >= size_bytes) next.end = offer->end;
    *offer = (struct offer){0};
  }
}

/* History sees the bytes move, so that each block lies in a segment and none is counted twice. */
static void note_side(const fe_allocator *allocator, const fe_stitch *stitch, fe_action action,
                      bool is_view) {
  for (size_t i = 0; i < (is_view ? 1 : stitch->piece_count); i++) {
    const fe_block *block = is_view ? &stitch->span.block : &stitch->pieces[i]->block;
    fe_allocator_note(allocator, action,
                      &(fe_block){.address = block->address,
                                  .size_bytes = block->size_bytes,
                                  .requested_bytes = block->size_bytes,
                                  .stream = stitch->span.heap->stream,
                                  .pool = block->pool});
  }
}

static void note_move(const fe_allocator *allocator, const fe_stitch *stitch, bool is_into_view) {
  note_side(allocator, stitch, FE_ACTION_SEGMENT_UNMAP, !is_into_view);
  note_side(allocator, stitch, FE_ACTION_SEGMENT_MAP, is_into_view);
}

static void dissolve(fe_stitch *stitch) {
  for (size_t i = 0; i < stitch->piece_count; i++) fe_heap_dissolve(stitch->pieces[i]);
  free(stitch);
}

fe_status fe_stitch_take(const fe_allocator *allocator, fe_heap *heap, fe_place place,
                         size_t size_bytes, fe_span **out_span) {
  fe_range pieces[FE_MAX_PIECES];
  const size_t count = fe_place_pieces(place, size_bytes, pieces);
  if (!count) return FE_NOT_FOUND;
  FE_TRY(fe_spares_stock(heap->spares, count));
  fe_stitch *stitch = malloc(sizeof *stitch + count * sizeof(fe_span *));
  if (!stitch) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a block");
  *stitch = (fe_stitch){.span = {.block = {.address = place.address,
                                           .size_bytes = size_bytes,
                                           .pool = heap->pool,
                                           .is_small = size_bytes <= FE_SMALL_BLOCK_BYTES},
                                 .heap = heap,
                                 .kind = FE_SPAN_STITCHED},
                        .next = place.view->stitches,
                        .link = &place.view->stitches};
  for (const fe_range *piece = pieces; piece < pieces + count; piece++) {
    fe_span *span = fe_heap_locate(heap, piece->start, fe_range_bytes(*piece), 0);
    if (!span) {
      dissolve(stitch);
      return FE_NOT_FOUND;
    }
    stitch->pieces[stitch->piece_count++] =
        fe_heap_carve_at(span, piece->start, fe_range_bytes(*piece), FE_SPAN_PIECE);
  }
  if (stitch->next) stitch->next->link = &stitch->next;
  *stitch->link = stitch;
  note_move(allocator, stitch, true);
  *out_span = &stitch->span;
  return FE_OK;
}

void fe_stitch_give_back(const fe_allocator *allocator, fe_span *span) {
  fe_stitch *stitch = FE_CONTAINER_OF(span, fe_stitch, span);
  note_move(allocator, stitch, false);
  *stitch->link = stitch->next;
  if (stitch->next) stitch->next->link = stitch->link;
  dissolve(stitch);
}
