#include "runtime/device_memory.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"
#include "ferrule/forecast.h"
#include "runtime/address_map.h"
#include "runtime/residency.h"
#include "runtime/stream.h"
#include "runtime/usage.h"
#include "runtime/watch.h"

#define SEGMENT_ALIGNMENT_BYTES 512

static uint64_t room_bytes(const fe_device *device) {
  const uint64_t usable_bytes = device->info.total_bytes - device->info.context_bytes;
  return usable_bytes - fe_min_size(device->held_bytes, usable_bytes);
}

fe_status fe_device_free_bytes(fe_device *device, uint64_t *out_bytes) {
  uint64_t drivers_bytes = UINT64_MAX;
  fe_usage_note_context(device);
  if (device->api->free_memory) FE_TRY(device->api->free_memory(device->handle, &drivers_bytes));
  const uint64_t unheld_bytes = room_bytes(device);
  *out_bytes = drivers_bytes < unheld_bytes ? drivers_bytes : unheld_bytes;
  return FE_OK;
}

static uint64_t free_bytes(void *context) {
  uint64_t size_bytes;
  return fe_device_free_bytes(context, &size_bytes) == FE_OK ? size_bytes : 0;
}

/* The allocator's lock keeps the check and the later rise of `held_bytes` together. */
static fe_status check_room(fe_device *device, size_t size_bytes) {
  FE_TRY(fe_device_check_running(device));
  if (size_bytes <= room_bytes(device)) return FE_OK;
  return fe_fail(FE_NO_DEVICE_MEMORY, "device %d has no room for %s", device->index,
                 fe_size_format(size_bytes).text);
}

/* Also charges a dry run's host for the call that a real driver would have taken. */
static void hold(fe_device *device, size_t size_bytes) {
  fe_usage_add_held(device, (int64_t)size_bytes);
  fe_forecast_call(FE_CALL_ALLOCATE, size_bytes);
}

static void let_go(fe_device *device, size_t size_bytes) {
  fe_usage_add_held(device, -(int64_t)size_bytes);
  fe_forecast_call(FE_CALL_FREE, size_bytes);
}

static fe_status admit_segment(fe_device *device, fe_addr address, size_t size_bytes) {
  if (!address || address % SEGMENT_ALIGNMENT_BYTES) {
    return fe_fail(FE_BAD_DRIVER,
                   "the %s driver allocated at 0x%" PRIx64
                   ", which is null or not aligned to %d bytes",
                   device->api->name, address, SEGMENT_ALIGNMENT_BYTES);
  }
  return fe_address_map_add(device, address, size_bytes, false);
}

static fe_status segment_allocate(void *context, size_t size_bytes, fe_addr *out_address) {
  fe_device *device = context;
  FE_TRY(check_room(device, size_bytes));
  const unsigned mark = fe_failure_mark();
  fe_status status = device->api->allocate(device->handle, size_bytes, out_address);
  FE_TRY(fe_fail_unless_explained(status, mark, "the driver's `allocate`"));
  status = admit_segment(device, *out_address, size_bytes);
  if (status == FE_OK) {
    fe_residency_add(device, *out_address, size_bytes);
    hold(device, size_bytes);
  } else {
    device->api->free(device->handle, *out_address, size_bytes);
  }
  return status;
}

/* A device that cannot drain runs no more work. */
static void device_await(void *context) {
  fe_device *device = context;
  (void)(device->api->synchronize ? device->api->synchronize(device->handle)
                                  : fe_stream_drain_all(device));
  FE_WATCH(FE_DEED_DEVICE_DRAINED, .device = device);
}

static void segment_free(void *context, fe_addr address, size_t size_bytes) {
  fe_device *device = context;
  device_await(device); /* Work may still be queued on a cached block. */
  fe_address_map_remove(address);
  fe_residency_remove(device, address, size_bytes);
  device->api->free(device->handle, address, size_bytes);
  let_go(device, size_bytes);
}

static fe_status address_reserve(void *context, size_t size_bytes, fe_addr *out_address) {
  const fe_device *device = context;
  return device->api->address_reserve(device->handle, size_bytes, out_address);
}

static void address_release(void *context, fe_addr address, size_t size_bytes) {
  const fe_device *device = context;
  device->api->address_release(device->handle, address, size_bytes);
}

static fe_status page_create(void *context, size_t size_bytes, fe_page **out_page) {
  fe_device *device = context;
  FE_TRY(check_room(device, size_bytes));
  fe_drv_page *page;
  FE_TRY(device->api->page_create(device->handle, size_bytes, &page));
  hold(device, size_bytes);
  *out_page = (fe_page *)page;
  return FE_OK;
}

static void page_destroy(void *context, fe_page *page, size_t size_bytes) {
  fe_device *device = context;
  device->api->page_destroy(device->handle, (fe_drv_page *)page);
  let_go(device, size_bytes);
}

static fe_status page_map(void *context, fe_addr address, size_t size_bytes, fe_page *page) {
  fe_device *device = context;
  FE_TRY(fe_address_map_add(device, address, size_bytes, true));
  const fe_status status =
      device->api->page_map(device->handle, address, size_bytes, (fe_drv_page *)page);
  if (status == FE_OK) {
    fe_residency_add(device, address, size_bytes);
  } else {
    fe_address_map_remove(address);
  }
  return status;
}

static void page_unmap(void *context, fe_addr address, size_t size_bytes) {
  const fe_device *device = context;
  fe_address_map_remove(address);
  fe_residency_remove(device, address, size_bytes);
  device->api->page_unmap(device->handle, address, size_bytes);
}

static fe_status fence_create(void *context, fe_stream_key key, fe_fence **out_fence) {
  fe_drv_event *event = NULL;
  fe_stream *stream = fe_stream_pin_key(context, key);
  const fe_status status = stream ? fe_stream_fence(stream, &event) : FE_OK;
  fe_stream_unpin(stream);
  *out_fence = (fe_fence *)event;
  return status;
}

static bool fence_is_passed(void *context, fe_fence *fence) {
  const fe_device *device = context;
  bool is_done;
  return device->queues->event_query((fe_drv_event *)fence, &is_done) != FE_OK || is_done;
}

static void fence_await(void *context, fe_fence *fence) {
  const fe_device *device = context;
  (void)device->queues->event_synchronize((fe_drv_event *)fence);
}

static void fence_destroy(void *context, fe_fence *fence) {
  const fe_device *device = context;
  device->queues->event_destroy((fe_drv_event *)fence);
}

static void stream_await(void *context, fe_stream_key key) {
  fe_stream *stream = fe_stream_pin_key(context, key);
  if (stream) (void)stream->device->queues->stream_synchronize(stream->queue);
  fe_stream_unpin(stream);
}

/* In a dry run a supplier has its memory from the stand-ins, which have counted it. */
static size_t uncounted(size_t size_bytes) { return fe_forecast_rates() ? 0 : size_bytes; }

static fe_status supplied_add(void *context, fe_addr address, size_t size_bytes) {
  fe_device *device = context;
  FE_TRY(check_room(device, uncounted(size_bytes)));
  FE_TRY(fe_address_map_add(device, address, size_bytes, false));
  fe_usage_add_held(device, (int64_t)uncounted(size_bytes));
  return FE_OK;
}

static void supplied_remove(void *context, fe_addr address, size_t size_bytes) {
  fe_device *device = context;
  fe_address_map_remove(address);
  fe_usage_add_held(device, -(int64_t)uncounted(size_bytes));
}

fe_memory_source fe_device_memory_source(fe_device *device) {
  return (fe_memory_source){
      .context = device,
      .device_index = device->index,
      .total_bytes = device->info.total_bytes,
      .page_bytes = device->info.page_bytes,
      .are_aliases_resident = device->info.is_host_addressable,
      .free_bytes = free_bytes,
      .segment_allocate = segment_allocate,
      .segment_free = segment_free,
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
      .supplied_add = supplied_add,
      .supplied_remove = supplied_remove,
  };
}
