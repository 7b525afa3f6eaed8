/* When to keep a journal, and following a plan. A plan is only advice: each place is checked to be
 * free before it is used, and the first surprise ends the plan. */
#include "memory/compact/repeat.h"

#include <stdlib.h>

#include "base/status.h"

#define MAX_PATIENCE 4096

static void drop_plan(fe_heap *heap) {
  free(heap->plan);
  heap->plan = NULL;
}

void fe_repeat_forget(fe_heap *heap) {
  drop_plan(heap);
  fe_journal_destroy(heap->journal);
  heap->journal = NULL;
}

/* Null unless it is free. */
static fe_span *take_place(const fe_allocator *allocator, fe_heap *heap, fe_turn *turn) {
  fe_span *span;
  if (turn->place.view) {
    const fe_status status = fe_stitch_take(allocator, heap, turn->place, turn->size_bytes, &span);
    return status == FE_OK ? span : NULL;
  }
  span = fe_heap_locate(heap, turn->place.address, turn->size_bytes, turn->bin);
  if (!span || fe_spares_stock(heap->spares, 1) != FE_OK) return NULL;
  turn->bin = span->bin;
  return fe_heap_carve_at(span, turn->place.address, turn->size_bytes, FE_SPAN_PLAIN);
}

static fe_span *follow_plan(const fe_allocator *allocator, fe_heap *heap, size_t size_bytes) {
  fe_plan *plan = heap->plan;
  fe_turn *turn = &plan->turns[plan->next_turn++];
  if (plan->next_turn == plan->turn_count) plan->next_turn = 0;
  fe_span *span = turn->size_bytes == size_bytes ? take_place(allocator, heap, turn) : NULL;
  if (!span) drop_plan(heap);
  return span;
}

/* A journal slows the heap a little, so after each that fills in vain, more calls to the source
 * must pass before the next. */
static void consider_journal(fe_heap *heap) {
  if (heap->journal || heap->unwatched_calls++ < heap->patience) return;
  heap->journal = fe_journal_create();
}

static void close_journal(fe_heap *heap) {
  fe_journal_destroy(heap->journal);
  heap->journal = NULL;
  heap->unwatched_calls = 0;
  heap->patience = heap->plan ? 0 : (uint16_t)fe_min_size(4U * heap->patience + 4, MAX_PATIENCE);
}

fe_status fe_repeat_take(fe_allocator *allocator, fe_cache *cache, fe_heap *heap, size_t size_bytes,
                         fe_request *request, fe_span **out_span) {
  if (heap->journal && !heap->plan && !request->is_loan) {
    heap->plan = fe_journal_find_cycle(heap->journal, size_bytes);
    if (heap->plan && fe_plan_pack(allocator, cache, heap, heap->plan) != FE_OK) drop_plan(heap);
  }
  *out_span = heap->plan ? follow_plan(allocator, heap, size_bytes) : NULL;
  if (!*out_span) {
    const int64_t call_count = allocator->stats.num_device_alloc;
    FE_TRY(fe_compact_take_pages(allocator, cache, heap, size_bytes, request, out_span));
    if (allocator->stats.num_device_alloc != call_count && !allocator->capture_count)
      consider_journal(heap);
  }
  if (heap->journal && !fe_journal_note_taken(heap->journal, *out_span)) close_journal(heap);
  return FE_OK;
}
