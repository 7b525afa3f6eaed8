/* The public face of each device's allocator. */
#include "memory/allocator.h"
#include "runtime/address_map.h"
#include "runtime/memory_settings.h"
#include "runtime/part.h"
#include "runtime/residency.h"
#include "runtime/stream.h"
#include "runtime/watch.h"

/* History leaves out a request that `throw_on_cudamalloc_oom` rejects, but a verdict must not. */
__attribute__((cold, noinline)) static fe_status announce_shortage(fe_device *device) {
  fe_memory_shortage shortage = {.struct_size = sizeof shortage};
  if (fe_memory_last_shortage(&shortage) == FE_OK && shortage.is_rejected) {
    for (const fe_part **part = fe_parts; *part; part++) {
      if ((*part)->hear_rejection) (*part)->hear_rejection(device, shortage.requested_bytes);
    }
  }
  return fe_memory_announce_shortage();
}

fe_status fe_memory_allocate(fe_stream *stream, size_t size_bytes, fe_addr *out_address) {
  FE_REQUIRE_POINTER(out_address);
  *out_address = 0;
  FE_TRY(fe_stream_check(stream));
  fe_allocator *allocator = stream->device->allocator;
  const fe_status status =
      fe_watch_is_on() && size_bytes && fe_watch_refuses_allocation(stream->device, size_bytes)
          ? fe_allocator_refuse(allocator, size_bytes, stream->native)
          : fe_allocator_allocate(allocator, size_bytes, stream->native, out_address);
  if (*out_address && fe_residency_applies(stream->device)) {
    fe_residency_note_block(stream->device, *out_address, size_bytes);
  }
  FE_WATCH(FE_DEED_ALLOCATED, .stream = stream, .address = *out_address, .size_bytes = size_bytes);
  return status == FE_NO_DEVICE_MEMORY ? announce_shortage(stream->device) : status;
}

__attribute__((cold, noinline)) static fe_status free_watched(fe_device *device, fe_addr address) {
  FE_WATCH(FE_DEED_FREEING, .device = device, .address = address);
  FE_TRY(fe_allocator_free(device->allocator, address));
  FE_WATCH(FE_DEED_MEMORY_FELL, .device = device);
  return FE_OK;
}

fe_status fe_memory_free(fe_device *device, fe_addr address) {
  if (!address || fe_runtime.is_forked) return FE_OK;
  FE_TRY(fe_device_check(device));
  if (fe_watch_is_on()) return free_watched(device, address);
  return fe_allocator_free(device->allocator, address);
}

fe_status fe_memory_record_stream(fe_device *device, fe_addr address, fe_stream *stream) {
  FE_TRY(fe_device_check(device));
  FE_TRY(fe_stream_check(stream));
  if (!address) return FE_OK;
  FE_TRY(fe_allocator_record_stream(device->allocator, address, fe_stream_key_on(device, stream)));
  FE_WATCH(FE_DEED_SHARED, .stream = stream, .address = address);
  return FE_OK;
}

fe_status fe_memory_owner(fe_addr address, fe_device **out_device) {
  FE_REQUIRE_POINTER(out_device);
  *out_device = NULL;
  if (fe_runtime.is_forked) return fe_runtime_reject_fork();
  return fe_address_map_find(address, 1, out_device);
}

fe_status fe_memory_find_block(fe_device *device, fe_addr address, fe_addr *out_base,
                               size_t *out_size_bytes) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(out_base);
  FE_REQUIRE_POINTER(out_size_bytes);
  return fe_allocator_find_block(device->allocator, address, out_base, out_size_bytes);
}

fe_status fe_memory_largest_cached(fe_device *device, size_t *out_size_bytes) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(out_size_bytes);
  *out_size_bytes = fe_allocator_largest_cached(device->allocator);
  return FE_OK;
}

fe_status fe_memory_empty_cache(fe_device *device) {
  FE_TRY(fe_device_check(device));
  FE_TRY(fe_stream_check_may_wait());
  fe_allocator_empty_cache(device->allocator);
  FE_WATCH(FE_DEED_MEMORY_FELL, .device = device);
  return FE_OK;
}

fe_status fe_memory_set_fraction(fe_device *device, double fraction) {
  FE_TRY(fe_device_check(device));
  return fe_allocator_set_fraction(device->allocator, fraction);
}

fe_status fe_memory_get_fraction(fe_device *device, double *out_fraction) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(out_fraction);
  *out_fraction = fe_allocator_fraction(device->allocator);
  return FE_OK;
}

fe_status fe_memory_get_stats(fe_device *device, fe_memory_stats *out_stats) {
  FE_TRY(fe_device_check(device));
  const fe_memory_stats stats = fe_allocator_stats(device->allocator);
  return fe_sized_copy(out_stats, &stats, sizeof stats);
}

fe_status fe_memory_reset_peaks(fe_device *device) {
  FE_TRY(fe_device_check(device));
  fe_allocator_reset_peaks(device->allocator);
  return FE_OK;
}

fe_status fe_memory_reset_totals(fe_device *device) {
  FE_TRY(fe_device_check(device));
  fe_allocator_reset_totals(device->allocator);
  return FE_OK;
}
