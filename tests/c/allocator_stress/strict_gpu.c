#include "strict_gpu.h"

#include <string.h>

#include "base/units.h"
#include "runtime/support.h"

/* A block's part of one mapping, from its allocation until the work queued on it is done. */
typedef struct touch {
  struct touch *next;
  const struct range *through;
  size_t start, end;
  bool is_live;
  fe_stream_key owner;
  uint64_t last_steps[STRICT_STREAM_COUNT], unrecorded_steps[STRICT_STREAM_COUNT];
} touch;

/* Physical memory: a page, or a whole segment. */
struct fe_page {
  size_t size_bytes, mapping_count;
  touch *touches;
};

struct fe_fence {
  fe_stream_key stream;
  uint64_t step;
};

/* A mapping, or without `page` a reservation. */
typedef struct range {
  fe_tree_node node;
  fe_addr end;
  bool was_used;
  fe_page *page;
} range;

static void *zeroes(size_t size_bytes) {
  void *memory = calloc(1, size_bytes);
  if (!memory) abort();
  return memory;
}

static strict_gpu *enter(void *context) {
  strict_gpu *gpu = context;
  pthread_mutex_lock(&gpu->lock);
  return gpu;
}

static strict_gpu *enter_outside_capture(void *context) {
  strict_gpu *gpu = enter(context);
  require(!gpu->is_capturing);
  return gpu;
}

static fe_status leave(strict_gpu *gpu, fe_status status) {
  pthread_mutex_unlock(&gpu->lock);
  return status;
}

static fe_status admit(strict_gpu *gpu, size_t size_bytes) {
  gpu->fallible_count++;
  if (gpu->failing_gap && gpu->fallible_count % gpu->failing_gap == 0) {
    gpu->failure_count++;
    return fe_fail(gpu->failure, "a planned failure");
  }
  if (gpu->held_bytes + size_bytes > gpu->capacity_bytes) return FE_NO_DEVICE_MEMORY;
  gpu->held_bytes += size_bytes;
  return FE_OK;
}

static range *range_around(const fe_tree *tree, fe_addr address) {
  range *found = (range *)fe_tree_at_most(tree, address);
  require(found && address < found->end);
  return found;
}

static void add_range(fe_tree *tree, fe_addr address, size_t size_bytes, fe_page *page) {
  const range *below = (range *)fe_tree_at_most(tree, address + size_bytes - 1);
  require(!below || below->end <= address);
  range *added = zeroes(sizeof *added);
  *added = (range){.node.key = {address}, .end = address + size_bytes, .page = page};
  fe_tree_insert(tree, &added->node);
}

static range *remove_range(fe_tree *tree, fe_addr address, size_t size_bytes) {
  range *found = range_around(tree, address);
  require(found->node.key[0] == address && found->end == address + size_bytes);
  fe_tree_remove(tree, &found->node);
  return found;
}

/* Whether any stream but `exempt` may yet reach it. */
static bool is_pending(const strict_gpu *gpu, const touch *touch, fe_stream_key exempt) {
  for (fe_stream_key stream = 0; stream < STRICT_STREAM_COUNT; stream++) {
    if (stream != exempt && touch->last_steps[stream] > gpu->finished[stream]) return true;
    if (touch->owner != exempt && touch->unrecorded_steps[stream] > gpu->finished[stream])
      return true;
  }
  return touch->is_live;
}

static void drop_finished(const strict_gpu *gpu, fe_page *page) {
  for (touch **link = &page->touches; *link;) {
    touch *each = *link;
    if (is_pending(gpu, each, STRICT_STREAM_COUNT)) {
      link = &each->next;
    } else {
      *link = each->next;
      free(each);
    }
  }
}

static void map(strict_gpu *gpu, fe_addr address, fe_page *page) {
  add_range(&gpu->mappings, address, page->size_bytes, page);
  gpu->alias_count += page->mapping_count++ > 0;
  gpu->mapped_bytes += page->size_bytes;
}

static fe_page *unmap(strict_gpu *gpu, fe_addr address, size_t size_bytes) {
  range *mapping = remove_range(&gpu->mappings, address, size_bytes);
  fe_page *page = mapping->page;
  drop_finished(gpu, page);
  for (const touch *each = page->touches; each; each = each->next) {
    require(each->through != mapping);
  }
  page->mapping_count--;
  gpu->mapped_bytes -= size_bytes;
  free(mapping);
  return page;
}

static fe_page *new_page(size_t size_bytes) {
  fe_page *page = zeroes(sizeof *page);
  page->size_bytes = size_bytes;
  return page;
}

static void delete_page(strict_gpu *gpu, fe_page *page, size_t size_bytes) {
  require(!page->mapping_count && page->size_bytes == size_bytes);
  gpu->held_bytes -= size_bytes;
  free(page);
}

/* They adjoin, so that nothing but care keeps an allocator from running one into the next. */
static fe_addr new_addresses(strict_gpu *gpu, size_t size_bytes) {
  gpu->next_address += size_bytes;
  return gpu->next_address - size_bytes;
}

static uint64_t free_bytes(void *context) {
  strict_gpu *gpu = enter(context);
  const uint64_t size_bytes = gpu->capacity_bytes - gpu->held_bytes;
  leave(gpu, FE_OK);
  return size_bytes;
}

static fe_status segment_allocate(void *context, size_t size_bytes, fe_addr *out_address) {
  strict_gpu *gpu = enter(context);
  gpu->call_count++;
  const fe_status status = admit(gpu, size_bytes);
  if (status == FE_OK)
    map(gpu, *out_address = new_addresses(gpu, size_bytes), new_page(size_bytes));
  return leave(gpu, status);
}

static void segment_free(void *context, fe_addr address, size_t size_bytes) {
  strict_gpu *gpu = enter_outside_capture(context);
  gpu->call_count++;
  gpu->wait_count++;
  memcpy(gpu->finished, gpu->queued, sizeof gpu->finished);
  delete_page(gpu, unmap(gpu, address, size_bytes), size_bytes);
  leave(gpu, FE_OK);
}

static fe_status address_reserve(void *context, size_t size_bytes, fe_addr *out_address) {
  strict_gpu *gpu = enter(context);
  gpu->call_count++;
  const fe_status status = admit(gpu, 0);
  if (status == FE_OK) {
    *out_address = new_addresses(gpu, size_bytes);
    add_range(&gpu->reservations, *out_address, size_bytes, NULL);
    gpu->address_bytes += size_bytes;
  }
  return leave(gpu, status);
}

/* During a capture, these three may only undo what a failed allocation did. */
static void address_release(void *context, fe_addr address, size_t size_bytes) {
  strict_gpu *gpu = enter(context);
  gpu->call_count++;
  const fe_tree_node *mapping = fe_tree_at_least(&gpu->mappings, address);
  require(!mapping || mapping->key[0] >= address + size_bytes);
  free(remove_range(&gpu->reservations, address, size_bytes));
  gpu->address_bytes -= size_bytes;
  leave(gpu, FE_OK);
}

static void page_destroy(void *context, fe_page *page, size_t size_bytes) {
  strict_gpu *gpu = enter(context);
  gpu->call_count++;
  delete_page(gpu, page, size_bytes);
  leave(gpu, FE_OK);
}

static void page_unmap(void *context, fe_addr address, size_t size_bytes) {
  strict_gpu *gpu = enter(context);
  gpu->call_count++;
  require(!gpu->is_capturing || !range_around(&gpu->mappings, address)->was_used);
  unmap(gpu, address, size_bytes);
  leave(gpu, FE_OK);
}

static fe_status page_create(void *context, size_t size_bytes, fe_page **out_page) {
  strict_gpu *gpu = enter(context);
  gpu->call_count++;
  const fe_status status = admit(gpu, size_bytes);
  if (status == FE_OK) *out_page = new_page(size_bytes);
  return leave(gpu, status);
}

static fe_status page_map(void *context, fe_addr address, size_t size_bytes, fe_page *page) {
  strict_gpu *gpu = enter(context);
  gpu->call_count++;
  require(page->size_bytes == size_bytes);
  require(address + size_bytes <= range_around(&gpu->reservations, address)->end);
  const fe_status status = admit(gpu, 0);
  if (status == FE_OK) map(gpu, address, page);
  return leave(gpu, status);
}

static fe_status fence_create(void *context, fe_stream_key stream, fe_fence **out_fence) {
  strict_gpu *gpu = enter_outside_capture(context);
  gpu->question_count++;
  const fe_status status = admit(gpu, 0);
  *out_fence = NULL;
  if (status == FE_OK && gpu->queued[stream] > gpu->finished[stream]) {
    *out_fence = zeroes(sizeof **out_fence);
    **out_fence = (fe_fence){stream, gpu->queued[stream]};
    gpu->fence_count++;
  }
  return leave(gpu, status);
}

static bool fence_is_passed(void *context, fe_fence *fence) {
  strict_gpu *gpu = enter_outside_capture(context);
  const bool is_passed = gpu->finished[fence->stream] >= fence->step;
  leave(gpu, FE_OK);
  return is_passed;
}

static void fence_await(void *context, fe_fence *fence) {
  strict_gpu *gpu = enter_outside_capture(context);
  gpu->wait_count++;
  gpu->finished[fence->stream] = fe_max_size(gpu->finished[fence->stream], fence->step);
  leave(gpu, FE_OK);
}

static void fence_destroy(void *context, fe_fence *fence) {
  strict_gpu *gpu = enter(context);
  gpu->fence_count--;
  free(fence);
  leave(gpu, FE_OK);
}

static void stream_await(void *context, fe_stream_key stream) {
  strict_gpu *gpu = enter_outside_capture(context);
  gpu->wait_count++;
  gpu->question_count++;
  gpu->finished[stream] = gpu->queued[stream];
  leave(gpu, FE_OK);
}

static void device_await(void *context) {
  strict_gpu *gpu = enter_outside_capture(context);
  gpu->wait_count++;
  memcpy(gpu->finished, gpu->queued, sizeof gpu->finished);
  leave(gpu, FE_OK);
}

fe_memory_source strict_gpu_open(strict_gpu *gpu, uint64_t total_bytes, size_t page_bytes) {
  *gpu = (strict_gpu){.capacity_bytes = total_bytes,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .next_address = (fe_addr)1 << 40};
  return (fe_memory_source){
      .context = gpu,
      .total_bytes = total_bytes,
      .free_bytes = free_bytes,
      .segment_allocate = segment_allocate,
      .segment_free = segment_free,
      .page_bytes = page_bytes,
      .address_reserve = address_reserve,
      .address_release = address_release,
      .page_create = page_create,
      .page_destroy = page_destroy,
      .page_map = page_map,
      .page_unmap = page_unmap,
      .fence_create = fence_create,
      .fence_is_passed = fence_is_passed,
      .fence_await = fence_await,
      .fence_destroy = fence_destroy,
      .stream_await = stream_await,
      .device_await = device_await,
  };
}

bool strict_gpu_is_clean(const strict_gpu *gpu) {
  return !gpu->held_bytes && !gpu->address_bytes && !gpu->mapped_bytes && !gpu->fence_count;
}

/* The part of [`address`, `end`) that lies in its first mapping. */
static touch first_part(const strict_gpu *gpu, fe_addr address, fe_addr end) {
  range *mapping = range_around(&gpu->mappings, address);
  const fe_addr base = mapping->node.key[0];
  mapping->was_used = true;
  return (touch){.through = mapping,
                 .start = address - base,
                 .end = fe_min_size(end, mapping->end) - base,
                 .is_live = true};
}

void strict_gpu_claim(strict_gpu *gpu, fe_addr address, size_t size_bytes, fe_stream_key stream) {
  enter(gpu);
  for (const fe_addr end = address + size_bytes; address < end;) {
    touch *part = zeroes(sizeof *part);
    *part = first_part(gpu, address, end);
    part->owner = stream;
    fe_page *page = part->through->page;
    drop_finished(gpu, page);
    for (const touch *other = page->touches; other; other = other->next) {
      require(other->end <= part->start || part->end <= other->start ||
              !is_pending(gpu, other, stream));
    }
    part->next = page->touches;
    page->touches = part;
    address = part->through->end;
  }
  leave(gpu, FE_OK);
}

static touch *live_part(const strict_gpu *gpu, fe_addr address, fe_addr end) {
  const touch part = first_part(gpu, address, end);
  touch *found = part.through->page->touches;
  while (!found->is_live || found->start != part.start) found = found->next;
  return found;
}

void strict_gpu_read_unrecorded(strict_gpu *gpu, fe_addr address, size_t size_bytes,
                                fe_stream_key reader) {
  enter(gpu);
  gpu->queued[reader]++;
  for (const fe_addr end = address + size_bytes; address < end;) {
    touch *found = live_part(gpu, address, end);
    found->unrecorded_steps[reader] = gpu->queued[reader];
    address = found->through->end;
  }
  leave(gpu, FE_OK);
}

void strict_gpu_leave(strict_gpu *gpu, fe_addr address, size_t size_bytes, unsigned stream_bits) {
  enter(gpu);
  for (size_t i = 0; i < STRICT_STREAM_COUNT; i++) gpu->queued[i] += stream_bits >> i & 1;
  for (const fe_addr end = address + size_bytes; address < end;) {
    touch *found = live_part(gpu, address, end);
    found->is_live = false;
    for (size_t i = 0; i < STRICT_STREAM_COUNT; i++) {
      if (stream_bits >> i & 1) found->last_steps[i] = gpu->queued[i];
    }
    address = found->through->end;
  }
  leave(gpu, FE_OK);
}

void strict_gpu_run(strict_gpu *gpu, fe_stream_key stream, uint64_t step_count) {
  enter(gpu);
  gpu->finished[stream] += fe_min_size(step_count, gpu->queued[stream] - gpu->finished[stream]);
  leave(gpu, FE_OK);
}

void strict_gpu_abandon(strict_gpu *gpu) {
  for (fe_tree_node *node = fe_tree_first(&gpu->mappings); node; node = fe_tree_next(node)) {
    for (touch *each = ((range *)node)->page->touches; each; each = each->next)
      each->is_live = false;
  }
}
