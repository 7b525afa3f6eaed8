/* Walking and checking a pool's layout. */
#include "memory/compact/cache.h"
#include "memory/invariants.h"

static void visit_gap(const fe_layout_visitor *visitor, const fe_heap *heap, fe_addr address,
                      size_t size_bytes) {
  if (!size_bytes) return;
  visitor->block(visitor->context, &(fe_block){.address = address,
                                               .size_bytes = size_bytes,
                                               .pool = heap->pool,
                                               .is_small = heap->is_small,
                                               .state = FE_BLOCK_FREE,
                                               .stream = heap->stream});
}

static bool is_block(const fe_span *span) {
  return span->kind == FE_SPAN_PLAIN || span->kind == FE_SPAN_IN_SEGMENT;
}

/* A segment runs from one mark or piece to the next. A piece shows in its view instead. */
static const fe_span *visit_run(const fe_layout_visitor *visitor, const fe_span *first) {
  const fe_span *end = first->after;
  while (is_block(end)) end = end->after;
  const fe_segment segment = fe_heap_segment(first->heap, first->gap_address,
                                             fe_gap_end(end->before) - first->gap_address);
  if (first->heap->is_unmapped || !segment.size_bytes) return end;
  visitor->segment(visitor->context, &segment);
  for (const fe_span *span = first; span != end; span = span->after) {
    if (is_block(span)) visitor->block(visitor->context, &span->block);
    visit_gap(visitor, span->heap, span->gap_address, span->gap_bytes);
  }
  return end;
}

void fe_compact_visit(const fe_pool *pool, const fe_layout_visitor *visitor) {
  const fe_cache *cache = pool->heaps;
  if (!cache) return;
  for (const fe_arena *arena = cache->arenas; arena; arena = arena->next) {
    for (const fe_span *span = arena->edge.after; span != &arena->edge;) {
      span = visit_run(visitor, span);
    }
  }
  for (const fe_view *view = cache->views; view; view = view->next) {
    for (const fe_stitch *stitch = view->stitches; stitch; stitch = stitch->next) {
      const fe_block *block = &stitch->span.block;
      const fe_segment segment =
          fe_heap_segment(stitch->span.heap, block->address, block->size_bytes);
      visitor->segment(visitor->context, &segment);
      visitor->block(visitor->context, block);
    }
  }
}

/* Raised from the rings, and lowered from the heaps and views. */
typedef struct balance {
  size_t gap_count, used_bytes, owned_bytes, piece_count;
} balance;

static fe_status check_run(const fe_cache *cache, const fe_arena *arena, const fe_span *mark) {
  FE_INVARIANT(mark->heap != mark->before->heap && !mark->block.size_bytes);
  if (!cache->grain_bytes) return FE_OK;
  const fe_span *last = mark;
  while (last->after->kind != FE_SPAN_MARK) last = last->after;
  const size_t offset_bytes = mark->gap_address - arena->address;
  const size_t size_bytes = fe_gap_end(last) - mark->gap_address;
  FE_INVARIANT(size_bytes && size_bytes % cache->grain_bytes == 0);
  if (mark->heap->is_unmapped) {
    FE_INVARIANT(mark->heap == arena->unmapped && last == mark);
    FE_INVARIANT(!arena->pages[offset_bytes / cache->grain_bytes].handle);
    return FE_OK;
  }
  fe_addr address = mark->gap_address;
  while (address < fe_gap_end(last)) {
    const fe_mapped_page *page = fe_page_at(cache, address);
    FE_INVARIANT(page->handle && page->address == address && page->size_bytes);
    address += page->size_bytes;
  }
  FE_INVARIANT(address == fe_gap_end(last));
  return FE_OK;
}

static fe_status check_arena(const fe_cache *cache, const fe_arena *arena, balance *balance) {
  fe_addr address = arena->address;
  for (const fe_span *span = arena->edge.after; span != &arena->edge; span = span->after) {
    FE_INVARIANT(span->after->before == span);
    FE_INVARIANT(span->gap_address == address + span->block.size_bytes);
    if (span->kind == FE_SPAN_MARK) {
      FE_TRY(check_run(cache, arena, span));
    } else {
      FE_INVARIANT(span->heap == span->before->heap && span->block.address == address);
      FE_INVARIANT(span->kind == FE_SPAN_PIECE || span->block.state != FE_BLOCK_FREE);
    }
    address = fe_gap_end(span);
    balance->gap_count += span->gap_bytes != 0;
    balance->used_bytes += span->block.size_bytes;
    balance->piece_count += span->kind == FE_SPAN_PIECE;
  }
  FE_INVARIANT(address == arena->address + arena->size_bytes);
  balance->owned_bytes += arena->size_bytes;
  return FE_OK;
}

static fe_status check_heap(const fe_heap *heap, balance *balance) {
  size_t free_bytes = 0;
  for (size_t word = 0; word < FE_BIN_WORDS; word++) {
    FE_INVARIANT((heap->summary >> word & 1) == (heap->words[word] != 0));
  }
  for (size_t bin = 1; bin < FE_COUNT_OF(heap->bins); bin++) {
    FE_INVARIANT((heap->words[bin / 64] >> bin % 64 & 1) == (heap->bins[bin] != &heap->nil));
    for (fe_span *const *link = &heap->bins[bin]; *link != &heap->nil; link = &(*link)->bin_next) {
      const fe_span *span = *link;
      FE_INVARIANT(span->heap == heap && span->bin_link == link);
      FE_INVARIANT(span->bin == bin && fe_heap_bin_for(heap, span) == bin);
      balance->gap_count -= span->gap_bytes != 0;
      free_bytes += span->gap_bytes;
    }
  }
  FE_INVARIANT(heap->used_bytes + free_bytes == heap->owned_bytes);
  balance->used_bytes -= heap->used_bytes;
  balance->owned_bytes -= heap->owned_bytes;
  return FE_OK;
}

static fe_status check_stitch(fe_view *view, const fe_stitch *stitch, balance *balance) {
  const fe_block *block = &stitch->span.block;
  fe_range pieces[FE_MAX_PIECES];
  const size_t count = fe_place_pieces((fe_place){block->address, view}, block->size_bytes, pieces);
  FE_INVARIANT(count && count == stitch->piece_count && *stitch->link == stitch);
  for (size_t i = 0; i < count; i++) {
    const fe_span *span = stitch->pieces[i];
    FE_INVARIANT(span->kind == FE_SPAN_PIECE && span->heap == stitch->span.heap);
    FE_INVARIANT(span->block.address == pieces[i].start && span->gap_address == pieces[i].end);
  }
  balance->piece_count -= count;
  return FE_OK;
}

static fe_status check_views(const fe_cache *cache, balance *balance) {
  size_t view_count = 0, view_bytes = 0;
  for (fe_view *view = cache->views; view; view = view->next) {
    size_t size_bytes = 0;
    for (size_t i = 0; i < view->page_count; i++) {
      size_bytes += view->pages[i].size_bytes;
      if (!view->pages[i].home) continue;
      const fe_mapped_page *page = fe_page_at(cache, view->pages[i].home);
      FE_INVARIANT(page->address == view->pages[i].home);
      FE_INVARIANT(page->size_bytes == view->pages[i].size_bytes);
    }
    for (const fe_stitch *stitch = view->stitches; stitch; stitch = stitch->next) {
      FE_TRY(check_stitch(view, stitch, balance));
    }
    FE_INVARIANT(size_bytes == view->size_bytes);
    view_count++;
    view_bytes += size_bytes;
  }
  FE_INVARIANT(view_count == cache->view_count && view_bytes == cache->view_bytes);
  return FE_OK;
}

fe_status fe_compact_check(const fe_pool *pool) {
  const fe_cache *cache = pool->heaps;
  if (!cache) return FE_OK;
  balance balance = {0};
  for (const fe_arena *arena = cache->arenas; arena; arena = arena->next) {
    FE_TRY(check_arena(cache, arena, &balance));
  }
  for (size_t is_small = 0; is_small < FE_COUNT_OF(cache->unmapped); is_small++) {
    FE_TRY(check_heap(&cache->unmapped[is_small], &balance));
    size_t owned_bytes = 0;
    for (const fe_lane *lane = cache->lanes; lane; lane = lane->next) {
      FE_TRY(check_heap(&lane->heaps[is_small], &balance));
      owned_bytes += lane->heaps[is_small].owned_bytes;
    }
    const fe_counters *reserved = &pool->reserved_bytes;
    FE_INVARIANT((int64_t)owned_bytes ==
                 (is_small ? reserved->small_pool : reserved->large_pool).current);
  }
  FE_TRY(check_views(cache, &balance));
  FE_INVARIANT(!balance.gap_count && !balance.used_bytes);
  FE_INVARIANT(!balance.owned_bytes && !balance.piece_count);
  return FE_OK;
}
