/* Steps that repeat. Best fit alone may never settle on one, because the blocks that outlive a pass
 * land somewhere new each time and shift all the others. So a heap that has had to call the source
 * keeps a journal. Once that shows a cycle, every block of the cycle gets a fixed place. */
#ifndef FE_MEMORY_COMPACT_REPEAT_H
#define FE_MEMORY_COMPACT_REPEAT_H

#include "memory/compact/cache.h"

/* One allocation of a cycle. Time is counted in allocations. */
typedef struct fe_turn {
  size_t size_bytes;
  uint32_t lifetime;
  uint16_t bin;   /* Where its gap was last found. */
  bool is_alive;  /* When the cycle was found. Then it cannot move. */
  fe_place place; /* At first, where it was in the last lap. */
} fe_turn;

typedef struct fe_plan {
  uint32_t turn_count, next_turn;
  fe_turn turns[];
} fe_plan;

/* journal.c */

typedef struct fe_journal fe_journal;

/* Null without memory. */
fe_journal *fe_journal_create(void);
void fe_journal_destroy(fe_journal *journal);

/* False once the journal is full. */
bool fe_journal_note_taken(fe_journal *journal, fe_span *span);
void fe_journal_note_freed(fe_journal *journal, const fe_span *span);

/* If a request for `size_bytes` starts the heap on a cycle that it has just been through, and
 * that left blocks in new places, a plan to be packed. Else null. */
fe_plan *fe_journal_find_cycle(fe_journal *journal, size_t size_bytes);

/* packing.c */

/* Gives each turn a place that holds in every lap, and maps whatever that needs. */
fe_status fe_plan_pack(fe_allocator *allocator, fe_cache *cache, fe_heap *heap, fe_plan *plan);

/* repeat.c */

/* As `fe_compact_take_pages`, but follows the heap's plan and keeps its journal. */
fe_status fe_repeat_take(fe_allocator *allocator, fe_cache *cache, fe_heap *heap, size_t size_bytes,
                         fe_request *request, fe_span **out_span);

/* Drops the heap's journal and plan. */
void fe_repeat_forget(fe_heap *heap);

#endif
