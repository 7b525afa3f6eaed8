#include "memory/policy.h"

#include "base/status.h"
#include "memory/supplier.h"

static void note_segment(const fe_allocator *allocator, fe_action action,
                         const fe_segment *segment) {
  fe_allocator_note(allocator, action,
                    &(fe_block){.address = segment->address,
                                .requested_bytes = segment->size_bytes,
                                .stream = segment->stream,
                                .pool = (fe_pool *)segment->pool});
}

void fe_allocator_note_reserved(fe_allocator *allocator, const fe_segment *segment) {
  fe_pool *pool = (fe_pool *)segment->pool;
  fe_counters_rise(&allocator->stats.reserved_bytes, segment->is_small, segment->size_bytes);
  fe_counters_rise(&pool->reserved_bytes, segment->is_small, segment->size_bytes);
  note_segment(allocator, segment->is_expandable ? FE_ACTION_SEGMENT_MAP : FE_ACTION_SEGMENT_ALLOC,
               segment);
}

void fe_allocator_note_released(fe_allocator *allocator, const fe_segment *segment) {
  fe_pool *pool = (fe_pool *)segment->pool;
  fe_counters_fall(&allocator->stats.reserved_bytes, segment->is_small, segment->size_bytes);
  fe_counters_fall(&pool->reserved_bytes, segment->is_small, segment->size_bytes);
  note_segment(allocator, segment->is_expandable ? FE_ACTION_SEGMENT_UNMAP : FE_ACTION_SEGMENT_FREE,
               segment);
}

fe_status fe_allocator_acquire_segment(fe_allocator *allocator, fe_segment *segment) {
  const fe_memory_source *source = &allocator->source;
  if (!fe_allocator_may_reserve(allocator, segment->size_bytes)) return FE_NO_DEVICE_MEMORY;
  FE_TRY(segment->pool->supplier.allocate
             ? fe_supplier_acquire(allocator, segment)
             : source->segment_allocate(source->context, segment->size_bytes, &segment->address));
  if (segment->size_bytes >= allocator->settings.max_split_bytes) {
    fe_counter_rise(&allocator->stats.oversize_segments, 1);
  }
  allocator->stats.num_device_alloc++;
  fe_counters_rise(&allocator->stats.segment, segment->is_small, 1);
  fe_allocator_note_reserved(allocator, segment);
  return FE_OK;
}

void fe_allocator_release_segment(fe_allocator *allocator, const fe_segment *segment) {
  const fe_memory_source *source = &allocator->source;
  if (segment->size_bytes >= allocator->settings.max_split_bytes) {
    fe_counter_fall(&allocator->stats.oversize_segments, 1);
  }
  allocator->stats.num_device_free++;
  fe_counters_fall(&allocator->stats.segment, segment->is_small, 1);
  /* First, since a listener may have to deregister the memory. */
  fe_allocator_note_released(allocator, segment);
  if (segment->pool->supplier.allocate) {
    fe_supplier_release(allocator, segment);
  } else {
    source->segment_free(source->context, segment->address, segment->size_bytes);
  }
}

fe_status fe_allocator_add_pages(const fe_allocator *allocator, fe_addr address, size_t size_bytes,
                                 size_t page_bytes, fe_page **pages) {
  const fe_memory_source *source = &allocator->source;
  for (size_t done = 0; done < size_bytes; done += page_bytes) {
    fe_page *page;
    fe_status status = source->page_create(source->context, page_bytes, &page);
    if (status == FE_OK) {
      status = source->page_map(source->context, address + done, page_bytes, page);
      if (status != FE_OK) source->page_destroy(source->context, page, page_bytes);
    }
    if (status != FE_OK) {
      fe_allocator_drop_pages(allocator, address, done, page_bytes, pages);
      return status;
    }
    pages[done / page_bytes] = page;
  }
  return FE_OK;
}

void fe_allocator_drop_pages(const fe_allocator *allocator, fe_addr address, size_t size_bytes,
                             size_t page_bytes, fe_page **pages) {
  const fe_memory_source *source = &allocator->source;
  for (size_t done = 0; done < size_bytes; done += page_bytes, pages++) {
    source->page_unmap(source->context, address + done, page_bytes);
    source->page_destroy(source->context, *pages, page_bytes);
    *pages = NULL;
  }
}

void fe_layout_skip_segment(void *context, const fe_segment *segment) {
  (void)context, (void)segment;
}

static void measure_block(void *context, const fe_block *block) {
  fe_cache_size *size = context;
  if (block->state != FE_BLOCK_FREE) return;
  size->total_bytes += block->size_bytes;
  size->largest_bytes = fe_max_size(size->largest_bytes, block->size_bytes);
}

fe_cache_size fe_pool_measure_cache(const fe_allocator *allocator, const fe_pool *pool) {
  fe_cache_size size = {0};
  allocator->policy->visit(pool,
                           &(fe_layout_visitor){&size, fe_layout_skip_segment, measure_block});
  return size;
}
