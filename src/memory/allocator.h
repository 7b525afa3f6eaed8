/* A caching allocator, as its users see it. Every call takes the allocator's lock.
 *
 * The allocator keeps what all policies share: live blocks, stream uses, pools, the cap, statistics
 * and the last steps of the retry ladder. A policy (policy.h) decides where blocks lie. */
#ifndef FE_MEMORY_ALLOCATOR_H
#define FE_MEMORY_ALLOCATOR_H

#include "ferrule/memory.h"
#include "memory/history.h"
#include "memory/settings.h"

typedef struct fe_policy fe_policy;

fe_status fe_allocator_create(const fe_policy *policy, const fe_memory_source *source,
                              fe_allocator **out_allocator);

/* Returns everything to the source, live blocks included. Accepts null. */
void fe_allocator_destroy(fe_allocator *allocator);

fe_status fe_allocator_allocate(fe_allocator *allocator, size_t size_bytes, fe_stream_key stream,
                                fe_addr *out_address);
/* Fails as if there were no room. */
fe_status fe_allocator_refuse(fe_allocator *allocator, size_t size_bytes, fe_stream_key stream);
fe_status fe_allocator_free(fe_allocator *allocator, fe_addr address);
fe_status fe_allocator_record_stream(fe_allocator *allocator, fe_addr address,
                                     fe_stream_key stream);
void fe_allocator_empty_cache(fe_allocator *allocator);

fe_status fe_allocator_find_block(fe_allocator *allocator, fe_addr address, fe_addr *out_base,
                                  size_t *out_size_bytes);
size_t fe_allocator_largest_cached(fe_allocator *allocator);

typedef void (*fe_range_visitor)(void *context, fe_addr address, size_t size_bytes);

/* Shows, under the lock, each free block whose contents no graph needs. Returns false instead
 * during a capture, or unless `is_quiet`, asked under the lock too, says that no work is queued. */
bool fe_allocator_visit_spare(fe_allocator *allocator, bool (*is_quiet)(void),
                              fe_range_visitor visit, void *context);

/* As their namesakes in ferrule/pool.h. */
fe_status fe_allocator_set_supplier(fe_allocator *allocator, const fe_supplier *supplier);
fe_status fe_allocator_pool_retain(fe_allocator *allocator, fe_pool_id id,
                                   const fe_supplier *supplier);
fe_status fe_allocator_pool_release(fe_allocator *allocator, fe_pool_id id);
fe_status fe_allocator_pool_set_flags(fe_allocator *allocator, fe_pool_id id, uint32_t flags);
fe_status fe_allocator_pool_info(fe_allocator *allocator, fe_pool_id id, fe_pool_info *out_info);
bool fe_allocator_pool_next(fe_allocator *allocator, fe_pool_id after, fe_pool_info *out_info);
void fe_allocator_pool_empty_cache(fe_allocator *allocator, fe_pool_id id);
fe_status fe_allocator_pool_begin(fe_allocator *allocator, fe_pool_id id, fe_pool_filter filter,
                                  void *context);
fe_status fe_allocator_pool_end(fe_allocator *allocator, fe_pool_id id);
fe_status fe_allocator_checkpoint(fe_allocator *allocator, fe_pool_id id,
                                  fe_checkpoint **out_checkpoint);
fe_status fe_allocator_restore(fe_allocator *allocator, const fe_checkpoint *checkpoint);

/* Bracket a graph capture; they nest. Meanwhile no fence is made or asked about and no memory goes
 * back to the source, so a freed block that other streams have used stays pending. */
void fe_allocator_capture_begin(fe_allocator *allocator);
void fe_allocator_capture_end(fe_allocator *allocator);

/* As in PyTorch, only the first call applies `initial_fraction`. */
void fe_allocator_configure(fe_allocator *allocator, const fe_allocator_settings *settings);

/* Keeps `*mirror`, which must outlive the allocator, equal to the bytes allocated. */
void fe_allocator_mirror_allocated(fe_allocator *allocator, _Atomic uint64_t *mirror);

/* Null stops recording. */
void fe_allocator_set_recorder(fe_allocator *allocator, fe_recorder *recorder);

fe_status fe_allocator_set_fraction(fe_allocator *allocator, double fraction);
double fe_allocator_fraction(fe_allocator *allocator);

fe_memory_stats fe_allocator_stats(fe_allocator *allocator);
void fe_allocator_reset_peaks(fe_allocator *allocator);
void fe_allocator_reset_totals(fe_allocator *allocator);

/* Verifies every invariant; FE_BAD_STATE names the first that is broken. Slow, and for tests. */
fe_status fe_allocator_check(fe_allocator *allocator);

#endif
