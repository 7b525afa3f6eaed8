/* The seam between an allocator and its policy. The allocator's lock is held throughout. */
#ifndef FE_MEMORY_POLICY_H
#define FE_MEMORY_POLICY_H

#include "base/lock.h"
#include "base/units.h"
#include "memory/allocator.h"
#include "memory/history.h"
#include "memory/settings.h"
#include "memory/stats.h"

/* Every block's size and address are multiples of this, unless a supplier chose them. Paddle's
 * policy has half of it. */
#define FE_BLOCK_GRAIN_BYTES ((size_t)512)
#define FE_SMALL_BLOCK_BYTES FE_MIB

/* Memory that is cached apart from all other. */
typedef struct fe_pool {
  struct fe_pool *next;
  fe_pool_id id;
  uint32_t flags; /* Of fe_pool_flags. */
  int use_count;
  bool was_captured;    /* So a graph may count on what its free blocks hold. */
  bool is_deleted;      /* Only its statistics remain. */
  fe_supplier supplier; /* Without `allocate`, the source supplies. A supplier has no pages. */
  fe_counters reserved_bytes;
  void *heaps; /* The policy's own; null until it first needs any. */
} fe_pool;

typedef enum fe_block_state {
  FE_BLOCK_FREE, /* The policy's. */
  FE_BLOCK_LIVE,
  FE_BLOCK_PENDING, /* Freed, but another stream may still be using it. */
} fe_block_state;

/* The head of a policy's own block. */
typedef struct fe_block {
  /* The policy sets these. */
  fe_addr address;
  size_t size_bytes;
  struct fe_pool *pool;
  bool is_small; /* Which pool's statistics it counts in. */

  /* The allocator sets these, between `take` and `give_back`. */
  uint8_t state; /* An fe_block_state. */
  uint16_t fence_count;
  fe_stack_id stack;
  size_t requested_bytes;
  fe_stream_key stream;
  struct fe_stream_use *uses;
  struct fe_block *next; /* Among the live blocks of a bucket. */
} fe_block;

typedef struct fe_request {
  size_t size_bytes; /* As asked for; neither 0 nor near overflow. */
  fe_stream_key stream;
  fe_pool *pool;
  bool is_retry;          /* The cache has just been emptied, or `make_room` has acted. */
  bool is_loan;           /* `pool` is lending, so only what it has cached may serve. */
  size_t attempted_bytes; /* Set by a policy that fails: what it needed from the source. */
  size_t rounded_bytes;   /* Likewise, and optional: the size of the block that it sought. */
} fe_request;

typedef struct fe_segment {
  fe_addr address;
  size_t size_bytes;
  fe_stream_key stream;
  const fe_pool *pool;
  bool is_small;
  bool is_expandable; /* A run of mapped pages, not one allocation. */
} fe_segment;

/* Sees each segment, then the blocks, free ones too, that tile it in order of address. */
typedef struct fe_layout_visitor {
  void *context;
  void (*segment)(void *context, const fe_segment *segment);
  void (*block)(void *context, const fe_block *block);
} fe_layout_visitor;

void fe_layout_skip_segment(void *context, const fe_segment *segment);

/* A policy keeps the `segment`, `inactive_split*` and `num_device_*` statistics, and
 * reports reserved memory through the functions below. */
struct fe_policy {
  const char *name;
  /* Finds or makes a block. FE_NO_DEVICE_MEMORY brings one retry, on an emptied cache. */
  fe_status (*take)(fe_allocator *allocator, fe_request *request, fe_block **out_block);
  /* Any stream may still have work queued on the block. So only its own may reuse it, and no stream
   * may be asked about: it may be gone, or in another library's capture. Cannot fail. */
  void (*give_back)(fe_allocator *allocator, fe_block *block);
  /* Returns to the source all of the pool's memory that holds no block. */
  void (*trim)(fe_allocator *allocator, fe_pool *pool);
  /* Frees `heaps`, of a pool that holds no block and was just trimmed. */
  void (*forget)(fe_allocator *allocator, fe_pool *pool);
  void (*visit)(const fe_pool *pool, const fe_layout_visitor *visitor);
  /* Verifies what a visitor cannot see. */
  fe_status (*check)(const fe_pool *pool);
  /* Optional. Releases just enough for a failed request; true if it is worth taking again. */
  bool (*make_room)(fe_allocator *allocator, const fe_request *request);
  /* Takes again a block that `visit` once showed in a private pool, for the stream of its segment.
   * Those before it in the segment have been dealt with. FE_NOT_FOUND unless its place is free. */
  fe_status (*take_at)(fe_allocator *allocator, fe_pool *pool, const fe_block *saved,
                       fe_block **out_block);
  /* Restoring a segment takes its free blocks too, for a moment, as in PyTorch. */
  bool restores_gaps;
};

extern const fe_policy fe_torch_policy, fe_compact_policy, fe_paddle_policy;

/* Live blocks by address. */
typedef struct fe_block_table {
  fe_block **buckets;
  size_t count;
  int bucket_bits;
} fe_block_table;

struct fe_allocator {
  fe_lock lock;
  const fe_policy *policy;
  fe_block_table live;
  struct fe_fence_queue *fence_queues; /* One per stream that pending blocks are waiting for. */
  struct fe_pool_route *routes;        /* Into private pools, the latest first. */
  fe_block *postponed; /* Pending blocks that were freed during a capture, and have no fences. */
  int capture_count;   /* While not 0, a policy must not wait, query a fence or release memory. */
  bool is_configured;
  fe_pool default_pool;            /* Heads the list of pools. */
  _Atomic(fe_recorder *) recorder; /* Null while nothing is recorded. */
  fe_stack_id stack;               /* Of the call that holds the lock. */
  fe_allocator_settings settings;
  fe_memory_stats stats;
  _Atomic uint64_t *allocated_mirror; /* Or null. */
  double fraction;
  uint64_t cap_bytes;       /* UINT64_MAX without one. */
  uint64_t rejection_bytes; /* The limit of `throw_on_cudamalloc_oom`; UINT64_MAX without one. */
  fe_memory_source source;
};

/* Takes the lock for a call that history may record. */
static inline void fe_allocator_enter(fe_allocator *allocator, bool is_allocation) {
  fe_recorder *recorder = atomic_load_explicit(&allocator->recorder, memory_order_acquire);
  const fe_stack_id stack = recorder ? recorder->capture(recorder, is_allocation) : 0;
  fe_lock_acquire(&allocator->lock);
  allocator->stack = stack;
}

static inline void fe_allocator_note(const fe_allocator *allocator, fe_action action,
                                     const fe_block *block) {
  fe_recorder *recorder = atomic_load_explicit(&allocator->recorder, memory_order_acquire);
  if (__builtin_expect(!recorder, 1)) return;
  const fe_happening happening = {action,
                                  block->address,
                                  block->requested_bytes,
                                  block->stream,
                                  block->pool->id,
                                  allocator->stack ? allocator->stack : block->stack,
                                  block->size_bytes,
                                  block->stack};
  recorder->note(recorder, allocator, &happening);
}

/* Whether reserving `size_bytes` more keeps within the memory fraction. */
static inline bool fe_allocator_may_reserve(const fe_allocator *allocator, size_t size_bytes) {
  const uint64_t limit_bytes = fe_min_size(allocator->cap_bytes, allocator->rejection_bytes);
  const uint64_t reserved_bytes = (uint64_t)allocator->stats.reserved_bytes.all.current;
  return reserved_bytes <= limit_bytes && size_bytes <= limit_bytes - reserved_bytes;
}

/* Count `segment` into and out of reserved memory. For mapped memory it is just the pages that
 * came or went. */
void fe_allocator_note_reserved(fe_allocator *allocator, const fe_segment *segment);
void fe_allocator_note_released(fe_allocator *allocator, const fe_segment *segment);

/* Get and return a whole segment, within the cap and with every statistic kept. Acquiring sets
 * `segment->address`. */
fe_status fe_allocator_acquire_segment(fe_allocator *allocator, fe_segment *segment);
void fe_allocator_release_segment(fe_allocator *allocator, const fe_segment *segment);

/* Back a range with new pages, all or none, and undo that. `pages` has a slot for each. */
fe_status fe_allocator_add_pages(const fe_allocator *allocator, fe_addr address, size_t size_bytes,
                                 size_t page_bytes, fe_page **pages);
void fe_allocator_drop_pages(const fe_allocator *allocator, fe_addr address, size_t size_bytes,
                             size_t page_bytes, fe_page **pages);

/* Count a block that the policy has yielded into, and a live block out of, the allocator's. */
void fe_allocator_make_live(fe_allocator *allocator, fe_block *block, size_t requested_bytes,
                            fe_stream_key stream);
void fe_allocator_free_live(fe_allocator *allocator, fe_addr address);

/* Awaits pending blocks, then trims the default pool and those without a user. */
void fe_allocator_release_cache(fe_allocator *allocator);

typedef struct fe_cache_size {
  size_t total_bytes, largest_bytes;
} fe_cache_size;

/* Measures a pool's free blocks by visiting them. */
fe_cache_size fe_pool_measure_cache(const fe_allocator *allocator, const fe_pool *pool);

#endif
