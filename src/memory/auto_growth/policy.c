/* Paddle's auto-growth policy: the best fit, cut from the end of a free block, or else a new chunk
 * that by default is no larger than the request. */
#include "memory/policy.h"

#include <stdlib.h>

#include "base/status.h"
#include "base/tree.h"
#include "memory/invariants.h"

#define GRAIN_BYTES ((size_t)256)

/* The free blocks of one stream, in one of Paddle's two classes of size. */
typedef struct heap {
  struct heap *next;
  fe_stream_key stream;
  bool is_for_small;
  size_t chunk_count;
  fe_tree free_blocks; /* By size, then address. */
} heap;

typedef struct chunk {
  fe_tree_node node;
  fe_segment segment;
  heap *heap;
  struct block *first;
} chunk;

typedef struct block {
  fe_block base;
  fe_tree_node node;
  chunk *chunk;
  struct block *before, *after;
} block;

typedef struct cache {
  heap *heaps;
  fe_tree chunks; /* By address. */
} cache;

static fe_status no_bookkeeping(void) {
  return fe_fail(FE_NO_HOST_MEMORY, "no memory for the allocator's books");
}

static chunk *chunk_at(fe_tree_node *node) {
  return node ? FE_CONTAINER_OF(node, chunk, node) : NULL;
}

static chunk *first_chunk(const fe_pool *pool) {
  const cache *cache = pool->heaps;
  return cache ? chunk_at(fe_tree_first(&cache->chunks)) : NULL;
}

static chunk *next_chunk(const chunk *chunk) { return chunk_at(fe_tree_next(&chunk->node)); }

static bool is_free(const block *block) { return block && block->base.state == FE_BLOCK_FREE; }

static bool is_idle(const chunk *chunk) { return is_free(chunk->first) && !chunk->first->after; }

static void shelve(fe_allocator *allocator, block *block) {
  const fe_block *base = &block->base;
  block->base.state = FE_BLOCK_FREE;
  block->node = (fe_tree_node){.key = {base->size_bytes, base->address}};
  fe_tree_insert(&block->chunk->heap->free_blocks, &block->node);
  if (!block->before && !block->after) return;
  fe_counters_rise(&allocator->stats.inactive_split, base->is_small, 1);
  fe_counters_rise(&allocator->stats.inactive_split_bytes, base->is_small, base->size_bytes);
}

static void unshelve(fe_allocator *allocator, block *block) {
  const fe_block *base = &block->base;
  fe_tree_remove(&block->chunk->heap->free_blocks, &block->node);
  if (!block->before && !block->after) return;
  fe_counters_fall(&allocator->stats.inactive_split, base->is_small, 1);
  fe_counters_fall(&allocator->stats.inactive_split_bytes, base->is_small, base->size_bytes);
}

/* Makes `tail` the part of `head` from `address` on. */
static void split(block *head, fe_addr address, block *tail) {
  *tail = (block){head->base, .chunk = head->chunk, .before = head, .after = head->after};
  head->base.size_bytes = address - head->base.address;
  tail->base.address = address;
  tail->base.size_bytes -= head->base.size_bytes;
  if (head->after) head->after->before = tail;
  head->after = tail;
}

static void absorb_next(block *head) {
  block *tail = head->after;
  head->base.size_bytes += tail->base.size_bytes;
  head->after = tail->after;
  if (head->after) head->after->before = head;
  free(tail);
}

/* Takes a range out of a free block. */
static fe_status carve(fe_allocator *allocator, block *source, fe_addr address, size_t size_bytes,
                       fe_block **out_block) {
  const bool leaves_rest = address + size_bytes < source->base.address + source->base.size_bytes;
  block *taken = address > source->base.address ? malloc(sizeof *taken) : source;
  block *rest = leaves_rest ? malloc(sizeof *rest) : NULL;
  if (!taken || (leaves_rest && !rest)) {
    if (taken != source) free(taken);
    free(rest);
    return no_bookkeeping();
  }
  unshelve(allocator, source);
  if (taken != source) {
    split(source, address, taken);
    shelve(allocator, source);
  }
  if (rest) {
    split(taken, address + size_bytes, rest);
    shelve(allocator, rest);
  }
  *out_block = &taken->base;
  return FE_OK;
}

static void release(fe_allocator *allocator, chunk *chunk) {
  cache *cache = chunk->segment.pool->heaps;
  unshelve(allocator, chunk->first);
  fe_tree_remove(&cache->chunks, &chunk->node);
  chunk->heap->chunk_count--;
  fe_allocator_release_segment(allocator, &chunk->segment);
  free(chunk->first);
  free(chunk);
}

static void release_idle(fe_allocator *allocator, const fe_pool *pool) {
  for (chunk *each = first_chunk(pool), *next; each; each = next) {
    next = next_chunk(each);
    if (is_idle(each)) release(allocator, each);
  }
}

/* A graph may count on any chunk of a private pool. */
static bool may_release(const fe_allocator *allocator, const fe_pool *pool) {
  return pool == &allocator->default_pool && !allocator->capture_count;
}

static heap *find_heap(fe_pool *pool, fe_stream_key stream, bool is_for_small) {
  if (!pool->heaps) pool->heaps = calloc(1, sizeof(cache));
  cache *cache = pool->heaps;
  if (!cache) return NULL;
  for (heap *each = cache->heaps; each; each = each->next) {
    if (each->stream == stream && each->is_for_small == is_for_small) return each;
  }
  heap *made = malloc(sizeof *made);
  if (!made) return NULL;
  *made = (heap){.next = cache->heaps, .stream = stream, .is_for_small = is_for_small};
  cache->heaps = made;
  return made;
}

static size_t least_chunk_bytes(const fe_auto_growth *flags, const heap *heap) {
  if (!flags->small_pool_size_in_mb) return flags->auto_growth_chunk_size_in_mb * FE_MIB;
  return FE_MIB * (heap->is_for_small ? flags->small_pool_auto_growth_chunk_size_in_mb
                                      : flags->large_pool_auto_growth_chunk_size_in_mb);
}

static fe_status grow(fe_allocator *allocator, fe_pool *pool, heap *heap, size_t size_bytes) {
  fe_segment segment = {.size_bytes = size_bytes,
                        .stream = heap->stream,
                        .pool = pool,
                        .is_small = size_bytes <= FE_SMALL_BLOCK_BYTES};
  chunk *made = malloc(sizeof *made);
  block *whole = malloc(sizeof *whole);
  const fe_status status =
      made && whole ? fe_allocator_acquire_segment(allocator, &segment) : no_bookkeeping();
  if (!made || !whole || status != FE_OK) {
    free(made);
    free(whole);
    return status;
  }
  *made = (chunk){{.key = {segment.address}}, segment, heap, whole};
  *whole = (block){{segment.address, size_bytes, pool, segment.is_small, .stream = heap->stream},
                   .chunk = made};
  fe_tree_insert(&((cache *)pool->heaps)->chunks, &made->node);
  heap->chunk_count++;
  shelve(allocator, whole);
  return FE_OK;
}

static fe_status take(fe_allocator *allocator, fe_request *request, fe_block **out_block) {
  const fe_auto_growth *flags = &allocator->settings.auto_growth;
  fe_pool *pool = request->pool;
  const size_t size_bytes = fe_round_up(request->size_bytes, GRAIN_BYTES);
  heap *heap =
      find_heap(pool, request->stream, size_bytes <= flags->small_pool_size_in_mb * FE_MIB);
  if (!heap) return no_bookkeeping();
  fe_tree_node *best = fe_tree_at_least(&heap->free_blocks, size_bytes);
  if (!best) {
    if (request->is_loan) return FE_NO_DEVICE_MEMORY;
    if (flags->free_when_no_cache_hit && may_release(allocator, pool))
      release_idle(allocator, pool);
    request->attempted_bytes = fe_max_size(size_bytes, least_chunk_bytes(flags, heap));
    FE_TRY(grow(allocator, pool, heap, request->attempted_bytes));
    best = fe_tree_at_least(&heap->free_blocks, size_bytes);
  }
  block *source = FE_CONTAINER_OF(best, block, node);
  const size_t taken_bytes = pool->flags & FE_POOL_NO_SPLIT ? source->base.size_bytes : size_bytes;
  return carve(allocator, source, source->base.address + source->base.size_bytes - taken_bytes,
               taken_bytes, out_block);
}

static void give_back(fe_allocator *allocator, fe_block *base) {
  block *freed = FE_CONTAINER_OF(base, block, base);
  if (is_free(freed->after)) {
    unshelve(allocator, freed->after);
    absorb_next(freed);
  }
  if (is_free(freed->before)) {
    freed = freed->before;
    unshelve(allocator, freed);
    absorb_next(freed);
  }
  shelve(allocator, freed);
  if (allocator->settings.auto_growth.free_idle_chunk && is_idle(freed->chunk) &&
      may_release(allocator, freed->base.pool)) {
    release(allocator, freed->chunk);
  }
}

static void trim(fe_allocator *allocator, fe_pool *pool) {
  cache *cache = pool->heaps;
  if (!cache) return;
  release_idle(allocator, pool);
  for (heap **link = &cache->heaps; *link;) {
    heap *each = *link;
    if (each->chunk_count) {
      link = &each->next;
    } else {
      *link = each->next;
      free(each);
    }
  }
}

static void forget(fe_allocator *allocator, fe_pool *pool) {
  (void)allocator;
  free(pool->heaps);
}

static void visit(const fe_pool *pool, const fe_layout_visitor *visitor) {
  for (const chunk *chunk = first_chunk(pool); chunk; chunk = next_chunk(chunk)) {
    visitor->segment(visitor->context, &chunk->segment);
    for (const block *each = chunk->first; each; each = each->after) {
      visitor->block(visitor->context, &each->base);
    }
  }
}

static fe_status check(const fe_pool *pool) {
  const cache *cache = pool->heaps;
  size_t free_count = 0;
  for (const chunk *chunk = first_chunk(pool); chunk; chunk = next_chunk(chunk)) {
    for (const block *each = chunk->first; each; each = each->after) {
      FE_INVARIANT(each->chunk == chunk && (!each->after || each->after->before == each));
      FE_INVARIANT(!is_free(each) || !is_free(each->after));
      free_count += is_free(each);
    }
  }
  for (const heap *heap = cache ? cache->heaps : NULL; heap; heap = heap->next) {
    for (fe_tree_node *node = fe_tree_first(&heap->free_blocks); node; node = fe_tree_next(node)) {
      const block *each = FE_CONTAINER_OF(node, block, node);
      FE_INVARIANT(is_free(each) && each->chunk->heap == heap);
      FE_INVARIANT(node->key[0] == each->base.size_bytes);
      free_count--;
    }
  }
  FE_INVARIANT(free_count == 0);
  return FE_OK;
}

static fe_status take_at(fe_allocator *allocator, fe_pool *pool, const fe_block *saved,
                         fe_block **out_block) {
  const cache *cache = pool->heaps;
  const chunk *chunk = cache ? chunk_at(fe_tree_at_most(&cache->chunks, saved->address)) : NULL;
  if (!chunk || chunk->segment.stream != saved->stream) return FE_NOT_FOUND;
  block *each = chunk->first;
  while (each && each->base.address + each->base.size_bytes < saved->address + saved->size_bytes) {
    each = each->after;
  }
  if (!is_free(each) || each->base.address > saved->address) return FE_NOT_FOUND;
  return carve(allocator, each, saved->address, saved->size_bytes, out_block);
}

const fe_policy fe_paddle_policy = {
    .name = "paddle",
    .take = take,
    .give_back = give_back,
    .trim = trim,
    .forget = forget,
    .visit = visit,
    .check = check,
    .take_at = take_at,
};
