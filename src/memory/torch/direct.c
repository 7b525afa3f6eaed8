/* The policy of a device that has a supplier: one call to it for each allocation and free.
 *
 * Private pools still cache, under the `torch` policy, because a graph goes on using the addresses
 * that were freed while it was captured. */
#include <stdlib.h>

#include "base/tree.h"
#include "memory/invariants.h"
#include "memory/policy.h"
#include "memory/supplier.h"

typedef struct block {
  fe_block base;
  fe_tree_node by_address;
} block;

typedef struct heap {
  fe_tree blocks;
  fe_block *held; /* Freed during a capture, when nothing may wait for a stream. */
} heap;

static bool is_private(const fe_pool *pool) { return pool->id.first || pool->id.second; }

static fe_segment segment_of(const fe_block *block) {
  return (fe_segment){.address = block->address,
                      .size_bytes = block->size_bytes,
                      .stream = block->stream,
                      .pool = block->pool,
                      .is_small = block->is_small};
}

static void release_held(fe_allocator *allocator, heap *heap) {
  while (heap->held && !allocator->capture_count) {
    block *held = (block *)heap->held;
    heap->held = held->base.next;
    const fe_segment segment = segment_of(&held->base);
    fe_tree_remove(&heap->blocks, &held->by_address);
    free(held);
    fe_allocator_release_segment(allocator, &segment);
  }
}

static fe_status take(fe_allocator *allocator, fe_request *request, fe_block **out_block) {
  fe_pool *pool = request->pool;
  if (is_private(pool)) return fe_torch_policy.take(allocator, request, out_block);
  if (!pool->heaps) pool->heaps = calloc(1, sizeof(heap));
  heap *heap = pool->heaps;
  block *taken = heap ? malloc(sizeof *taken) : NULL;
  if (!taken) return fe_fail(FE_NO_HOST_MEMORY, "no memory to track a block");
  release_held(allocator, heap);
  *taken = (block){.base = {.size_bytes = request->size_bytes,
                            .pool = pool,
                            .is_small = request->size_bytes <= FE_SMALL_BLOCK_BYTES,
                            .stream = request->stream}};
  request->attempted_bytes = request->size_bytes;
  fe_segment segment = segment_of(&taken->base);
  const fe_status status = fe_allocator_acquire_segment(allocator, &segment);
  if (status != FE_OK) {
    free(taken);
    return status;
  }
  taken->by_address.key[0] = taken->base.address = segment.address;
  fe_tree_insert(&heap->blocks, &taken->by_address);
  *out_block = &taken->base;
  return FE_OK;
}

static fe_status take_at(fe_allocator *allocator, fe_pool *pool, const fe_block *saved,
                         fe_block **out_block) {
  return fe_torch_policy.take_at(allocator, pool, saved, out_block);
}

static void give_back(fe_allocator *allocator, fe_block *block) {
  if (is_private(block->pool)) {
    fe_torch_policy.give_back(allocator, block);
    return;
  }
  heap *heap = block->pool->heaps;
  block->next = heap->held;
  heap->held = block;
  release_held(allocator, heap);
}

static void trim(fe_allocator *allocator, fe_pool *pool) {
  if (is_private(pool)) {
    fe_torch_policy.trim(allocator, pool);
  } else if (pool->heaps) {
    release_held(allocator, pool->heaps);
  }
}

static void forget(fe_allocator *allocator, fe_pool *pool) {
  if (is_private(pool)) {
    fe_torch_policy.forget(allocator, pool);
    return;
  }
  free(pool->heaps);
  pool->heaps = NULL;
}

static fe_tree_node *first_block(const fe_pool *pool) {
  return pool->heaps ? fe_tree_first(&((const heap *)pool->heaps)->blocks) : NULL;
}

static void visit(const fe_pool *pool, const fe_layout_visitor *visitor) {
  if (is_private(pool)) {
    fe_torch_policy.visit(pool, visitor);
    return;
  }
  for (fe_tree_node *node = first_block(pool); node; node = fe_tree_next(node)) {
    const fe_block *each = &FE_CONTAINER_OF(node, block, by_address)->base;
    const fe_segment segment = segment_of(each);
    visitor->segment(visitor->context, &segment);
    visitor->block(visitor->context, each);
  }
}

static fe_status check(const fe_pool *pool) {
  if (is_private(pool)) return fe_torch_policy.check(pool);
  int64_t reserved_bytes = 0;
  for (fe_tree_node *node = first_block(pool); node; node = fe_tree_next(node)) {
    reserved_bytes += (int64_t)FE_CONTAINER_OF(node, block, by_address)->base.size_bytes;
  }
  FE_INVARIANT(reserved_bytes == pool->reserved_bytes.all.current);
  return FE_OK;
}

static const fe_policy direct_policy = {
    .name = "direct",
    .take = take,
    .give_back = give_back,
    .trim = trim,
    .forget = forget,
    .visit = visit,
    .check = check,
    .take_at = take_at,
    .restores_gaps = true,
};

fe_status fe_allocator_set_supplier(fe_allocator *allocator, const fe_supplier *supplier) {
  fe_supplier copy;
  FE_TRY(fe_supplier_copy(supplier, &copy));
  FE_LOCK_HOLD(&allocator->lock);
  if (allocator->stats.reserved_bytes.all.current) {
    return fe_fail(FE_BAD_STATE, "device %d holds memory already, so it cannot take a supplier",
                   allocator->source.device_index);
  }
  for (fe_pool *pool = &allocator->default_pool; pool; pool = pool->next) {
    allocator->policy->trim(allocator, pool);
    allocator->policy->forget(allocator, pool);
    pool->heaps = NULL;
    if (!is_private(pool) || !pool->supplier.allocate) pool->supplier = copy;
  }
  allocator->policy = &direct_policy;
  return FE_OK;
}
