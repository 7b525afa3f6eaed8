/* Checkpoints of private pools. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/status.h"
#include "memory/pending.h"
#include "memory/pools.h"

typedef struct saved_segment {
  fe_stream_key stream;
  fe_block *blocks;
  size_t block_count;
} saved_segment;

struct fe_checkpoint {
  fe_pool_id pool;
  int device_index;
  size_t segment_count, block_count, live_count;
  saved_segment *segments;
  fe_block *blocks; /* Free ones too. Only their places and states mean anything. */
  fe_addr *live;
};

void fe_checkpoint_destroy(fe_checkpoint *checkpoint) {
  if (!checkpoint) return;
  free(checkpoint->segments);
  free(checkpoint->blocks);
  free(checkpoint->live);
  free(checkpoint);
}

const fe_addr *fe_checkpoint_blocks(const fe_checkpoint *checkpoint, size_t *out_count) {
  if (out_count) *out_count = checkpoint ? checkpoint->live_count : 0;
  return checkpoint ? checkpoint->live : NULL;
}

static void count_segment(void *context, const fe_segment *segment) {
  (void)segment;
  ((fe_checkpoint *)context)->segment_count++;
}

static void count_block(void *context, const fe_block *block) {
  (void)block;
  ((fe_checkpoint *)context)->block_count++;
}

static void save_segment(void *context, const fe_segment *segment) {
  fe_checkpoint *checkpoint = context;
  checkpoint->segments[checkpoint->segment_count++] =
      (saved_segment){segment->stream, &checkpoint->blocks[checkpoint->block_count], 0};
}

static void save_block(void *context, const fe_block *block) {
  fe_checkpoint *checkpoint = context;
  saved_segment *segment = &checkpoint->segments[checkpoint->segment_count - 1];
  segment->block_count++;
  checkpoint->blocks[checkpoint->block_count++] = (fe_block){.address = block->address,
                                                             .size_bytes = block->size_bytes,
                                                             .is_small = block->is_small,
                                                             .state = block->state,
                                                             .stream = segment->stream};
  if (block->state == FE_BLOCK_LIVE) checkpoint->live[checkpoint->live_count++] = block->address;
}

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* PyTorch's order, as far as it has one: it shows in the peak of allocated memory. */
static int compare_segments(const void *left, const void *right) {
  const fe_block *a = ((const saved_segment *)left)->blocks;
  const fe_block *b = ((const saved_segment *)right)->blocks;
  if (a->state != b->state) return COMPARE(b->state, a->state);
  if (a->is_small != b->is_small) return COMPARE(b->is_small, a->is_small);
  return a->size_bytes != b->size_bytes ? COMPARE(a->size_bytes, b->size_bytes)
                                        : COMPARE(a->address, b->address);
}

static void settle(fe_allocator *allocator, const fe_pool *pool) {
  if (!allocator->capture_count && (allocator->postponed || allocator->fence_queues)) {
    fe_pending_await(allocator, pool);
  }
}

/* Null without memory. */
static fe_checkpoint *save(const fe_allocator *allocator, const fe_pool *pool) {
  fe_checkpoint counts = {0};
  allocator->policy->visit(pool, &(fe_layout_visitor){&counts, count_segment, count_block});
  fe_checkpoint *saved = malloc(sizeof *saved);
  if (!saved) return NULL;
  *saved = (fe_checkpoint){.pool = pool->id,
                           .device_index = allocator->source.device_index,
                           .segments = calloc(counts.segment_count + 1, sizeof *saved->segments),
                           .blocks = calloc(counts.block_count + 1, sizeof *saved->blocks),
                           .live = calloc(counts.block_count + 1, sizeof *saved->live)};
  if (!saved->segments || !saved->blocks || !saved->live) {
    fe_checkpoint_destroy(saved);
    return NULL;
  }
  allocator->policy->visit(pool, &(fe_layout_visitor){saved, save_segment, save_block});
  qsort(saved->segments, saved->segment_count, sizeof *saved->segments, compare_segments);
  return saved;
}

static fe_status no_bookkeeping(void) {
  fe_fail(FE_NO_HOST_MEMORY, "no memory for a pool's checkpoint");
  return FE_NO_HOST_MEMORY;
}

fe_status fe_allocator_checkpoint(fe_allocator *allocator, fe_pool_id id,
                                  fe_checkpoint **out_checkpoint) {
  fe_pool *pool;
  fe_allocator_enter(allocator, false);
  fe_status status = fe_pools_find(allocator, id, &pool);
  if (status == FE_OK) {
    settle(allocator, pool);
    *out_checkpoint = save(allocator, pool);
    if (!*out_checkpoint) status = no_bookkeeping();
  }
  fe_lock_release(&allocator->lock);
  return status;
}

static fe_status free_live(fe_allocator *allocator, const fe_pool *pool) {
  fe_checkpoint *now = save(allocator, pool);
  if (!now) return no_bookkeeping();
  for (size_t i = 0; i < now->live_count; i++) fe_allocator_free_live(allocator, now->live[i]);
  fe_checkpoint_destroy(now);
  settle(allocator, pool);
  return FE_OK;
}

static fe_status restore_segment(fe_allocator *allocator, fe_pool *pool,
                                 const saved_segment *segment) {
  const fe_policy *policy = allocator->policy;
  fe_status status = FE_OK;
  const fe_block *saved = segment->blocks, *end = saved + segment->block_count;
  for (; saved < end; saved++) {
    if (saved->state != FE_BLOCK_LIVE && !policy->restores_gaps) continue;
    fe_block *block;
    status = policy->take_at(allocator, pool, saved, &block);
    if (status != FE_OK) break;
    fe_allocator_make_live(allocator, block, saved->size_bytes, saved->stream);
  }
  for (const fe_block *gap = segment->blocks; policy->restores_gaps && gap < saved; gap++) {
    if (gap->state != FE_BLOCK_LIVE) fe_allocator_free_live(allocator, gap->address);
  }
  if (status != FE_NOT_FOUND) return status;
  return fe_fail(FE_BAD_STATE,
                 "the pool cannot return to its checkpoint: the memory at 0x%" PRIx64
                 " has been given back since, or another stream is still using it",
                 saved->address);
}

static fe_status restore(fe_allocator *allocator, const fe_checkpoint *checkpoint) {
  if (checkpoint->device_index != allocator->source.device_index) {
    return fe_fail(FE_INVALID_ARGUMENT, "the checkpoint is of device %d, not of device %d",
                   checkpoint->device_index, allocator->source.device_index);
  }
  fe_pool *pool;
  FE_TRY(fe_pools_find(allocator, checkpoint->pool, &pool));
  if (!pool->use_count) return fe_fail(FE_BAD_STATE, "the checkpoint's pool has been released");
  FE_TRY(free_live(allocator, pool));
  for (size_t i = 0; i < checkpoint->segment_count; i++) {
    FE_TRY(restore_segment(allocator, pool, &checkpoint->segments[i]));
  }
  return FE_OK;
}

fe_status fe_allocator_restore(fe_allocator *allocator, const fe_checkpoint *checkpoint) {
  fe_allocator_enter(allocator, true);
  const fe_status status = restore(allocator, checkpoint);
  fe_lock_release(&allocator->lock);
  return status;
}
