/* The constant-time core of the `compact` policy: free gaps in bins by size, found through a
 * two-level bitmap as in TLSF.
 *
 * Unlike in TLSF, free memory has no nodes. Each block carries the gap that follows it, which may
 * be empty. An allocation therefore always splits one gap and a free always joins two, so neither
 * has a branch that depends on the layout. */
#ifndef FE_MEMORY_COMPACT_HEAP_H
#define FE_MEMORY_COMPACT_HEAP_H

#include "memory/policy.h"

#define FE_BIN_BITS 5 /* 32 bins to an octave. */
#define FE_BIN_WORDS 17
#define FE_BIN_COUNT (FE_BIN_WORDS * 64)
/* Holds the gap at the frontier, whatever its size. Using it last makes the layout independent of
 * how far the heap has grown, so that a step's second pass repeats its first. */
#define FE_FRONTIER_BIN (FE_BIN_COUNT - 1)
/* Every gap of up to twice this has a bin below the frontier's. */
#define FE_MAX_BLOCK_BYTES ((size_t)1 << 45)

typedef enum fe_span_kind {
  FE_SPAN_PLAIN,      /* A block on pages. */
  FE_SPAN_IN_SEGMENT, /* A block in a segment. */
  FE_SPAN_STITCHED,   /* A block in a view. It is in no chain and has no gap. */
  FE_SPAN_PIECE,      /* Bytes that a block in a view is using. */
  FE_SPAN_MARK,       /* Of no size: a run of one heap's memory starts here. */
} fe_span_kind;

typedef struct fe_heap fe_heap;

/* A block and the gap after it. Spans tile an arena, in a ring by address. */
typedef struct fe_span {
  fe_block block;
  fe_heap *heap;
  struct fe_span *before, *after;
  fe_addr gap_address;
  size_t gap_bytes;
  struct fe_span *bin_next, **bin_link;
  uint32_t entry; /* In the heap's journal, if that says so too. */
  uint16_t bin;   /* Bin 0 is for empty gaps. It is never searched, nor kept whole. */
  uint8_t kind;   /* An fe_span_kind. */
} fe_span;

/* Unused spans, linked through `after`. */
typedef struct fe_spares {
  fe_span *first;
  struct fe_span_slab *slabs;
} fe_spares;

/* The free memory of one stream and size class, or the unmapped addresses of one size class. */
struct fe_heap {
  fe_spares *spares;
  fe_pool *pool;
  fe_addr frontier;  /* Where the heap last stopped growing. */
  size_t used_bytes; /* By blocks and pieces. */
  size_t owned_bytes;
  struct fe_journal *journal; /* These four are repeat.c's. */
  struct fe_plan *plan;
  uint16_t unwatched_calls, patience;
  bool is_small, is_unmapped;
  fe_stream_key stream;
  uint64_t summary; /* Which of `words` are not 0. */
  uint64_t words[FE_BIN_WORDS];
  fe_span nil; /* Ends each bin, and soaks up writes that would otherwise need a test. */
  fe_span *bins[FE_BIN_COUNT];
};

/* Makes sure of `count` spare spans. */
fe_status fe_spares_stock(fe_spares *spares, size_t count);
void fe_spares_destroy(fe_spares *spares);

static inline fe_span *fe_spares_pop(fe_spares *spares) {
  fe_span *span = spares->first;
  spares->first = span->after;
  return span;
}

static inline void fe_spares_push(fe_spares *spares, fe_span *span) {
  span->after = spares->first;
  spares->first = span;
}

/* `heap` is all zeroes. */
void fe_heap_init(fe_heap *heap, fe_spares *spares, fe_pool *pool);

static inline fe_addr fe_gap_end(const fe_span *span) {
  return span->gap_address + span->gap_bytes;
}

static inline size_t fe_bin_of(size_t size_bytes) {
  const size_t grains = size_bytes / FE_BLOCK_GRAIN_BYTES;
  const size_t shift = (size_t)(63 ^ __builtin_clzll(grains | 1U << FE_BIN_BITS)) - FE_BIN_BITS;
  return (shift << FE_BIN_BITS) + (grains >> shift);
}

static inline size_t fe_heap_bin_for(const fe_heap *heap, const fe_span *span) {
  return fe_gap_end(span) == heap->frontier ? FE_FRONTIER_BIN : fe_bin_of(span->gap_bytes);
}

static inline void fe_heap_list(fe_heap *heap, fe_span *span) {
  const size_t bin = fe_heap_bin_for(heap, span);
  fe_span *next = heap->bins[bin];
  span->bin = (uint16_t)bin;
  span->bin_next = next;
  span->bin_link = &heap->bins[bin];
  next->bin_link = &span->bin_next;
  heap->bins[bin] = span;
  heap->words[bin / 64] |= (uint64_t)1 << bin % 64;
  heap->summary |= (uint64_t)1 << bin / 64;
}

static inline void fe_heap_unlist(fe_heap *heap, const fe_span *span) {
  const size_t bin = span->bin;
  fe_span *next = span->bin_next, **link = span->bin_link;
  *link = next;
  next->bin_link = link;
  const bool is_emptied = (link == &heap->bins[bin]) & (next == &heap->nil);
  const uint64_t word = heap->words[bin / 64] & ~((uint64_t)is_emptied << bin % 64);
  heap->words[bin / 64] = word;
  heap->summary &= ~((uint64_t)!word << bin / 64);
}

/* The first gap of the lowest bin that is sure to fit, or of the request's own bin if that one
 * does. Without either, a span whose gap is too small. */
static inline fe_span *fe_heap_find(const fe_heap *heap, size_t size_bytes) {
  size_t bin = fe_bin_of(size_bytes);
  bin += heap->bins[bin]->gap_bytes < size_bytes;
  const uint64_t here = heap->words[bin / 64] >> bin % 64;
  if (__builtin_expect(here != 0, 1)) return heap->bins[bin + (size_t)__builtin_ctzll(here)];
  const uint64_t above = heap->summary & ~(uint64_t)1 << bin / 64;
  if (!above) return heap->bins[FE_FRONTIER_BIN];
  const size_t word = (size_t)__builtin_ctzll(above);
  return heap->bins[word * 64 + (size_t)__builtin_ctzll(heap->words[word])];
}

/* As `fe_heap_find`, but looks a few gaps deeper, and yields null if none fits. */
fe_span *fe_heap_search(const fe_heap *heap, size_t size_bytes);

/* The span whose gap holds the whole range, or null. Quick if that is in `likely_bin`. */
fe_span *fe_heap_locate(const fe_heap *heap, fe_addr address, size_t size_bytes, size_t likely_bin);

/* Lists the frontier's gap, then gaps of about `least_bytes` or more from the largest bin down. */
size_t fe_heap_largest(const fe_heap *heap, size_t least_bytes, size_t capacity,
                       fe_span **out_spans);

/* Makes a block of the front of a gap. Needs one spare. */
static inline fe_span *fe_heap_carve(fe_heap *heap, fe_span *span, size_t size_bytes,
                                     fe_span_kind kind) {
  fe_span *carved = fe_spares_pop(heap->spares);
  fe_heap_unlist(heap, span);
  carved->block.address = span->gap_address;
  carved->block.size_bytes = size_bytes;
  carved->block.pool = heap->pool;
  carved->block.is_small = size_bytes <= FE_SMALL_BLOCK_BYTES;
  carved->heap = heap;
  carved->gap_address = span->gap_address + size_bytes;
  carved->gap_bytes = span->gap_bytes - size_bytes;
  carved->kind = (uint8_t)kind;
  carved->before = span;
  carved->after = span->after;
  span->after->before = carved;
  span->after = carved;
  span->gap_bytes = 0;
  span->bin = 0;
  span->bin_next = &heap->nil;
  span->bin_link = &heap->nil.bin_next;
  heap->used_bytes += size_bytes;
  fe_heap_list(heap, carved);
  return carved;
}

/* As `fe_heap_carve`, from anywhere in the gap. */
fe_span *fe_heap_carve_at(fe_span *span, fe_addr address, size_t size_bytes, fe_span_kind kind);

/* Adds a span's block and gap to the gap before it, which is the same heap's. */
static inline void fe_heap_dissolve(fe_span *span) {
  fe_heap *heap = span->heap;
  fe_span *before = span->before;
  fe_heap_unlist(heap, span);
  fe_heap_unlist(heap, before);
  before->gap_bytes = fe_gap_end(span) - before->gap_address;
  before->after = span->after;
  span->after->before = before;
  heap->used_bytes -= span->block.size_bytes;
  fe_heap_list(heap, before);
  fe_spares_push(heap->spares, span);
}

/* Whether the gap is all there is to its run. */
static inline bool fe_gap_is_whole_run(const fe_span *span) {
  return span->kind == FE_SPAN_MARK && span->after->kind == FE_SPAN_MARK;
}

/* Gives part of a gap to another heap, and returns the span whose gap now holds it. Needs two
 * spares, unless it is a whole run. Spans of `heir` that it borders may be dissolved. */
fe_span *fe_heap_transfer(fe_span *span, fe_addr address, size_t size_bytes, fe_heap *heir);

void fe_heap_set_frontier(fe_heap *heap, fe_span *span);

#endif
