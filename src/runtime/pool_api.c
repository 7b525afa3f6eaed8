/* The public face of private pools and suppliers. */
#include "memory/allocator.h"
#include "runtime/stream.h"

fe_status fe_memory_set_supplier(fe_device *device, const fe_supplier *supplier) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(supplier);
  return fe_allocator_set_supplier(device->allocator, supplier);
}

fe_status fe_pool_retain(fe_device *device, fe_pool_id id, const fe_supplier *supplier) {
  FE_TRY(fe_device_check(device));
  return fe_allocator_pool_retain(device->allocator, id, supplier);
}

fe_status fe_pool_release(fe_device *device, fe_pool_id id) {
  if (fe_runtime.is_forked) return FE_OK;
  FE_TRY(fe_device_check(device));
  return fe_allocator_pool_release(device->allocator, id);
}

fe_status fe_pool_set_flags(fe_device *device, fe_pool_id id, uint32_t flags) {
  FE_TRY(fe_device_check(device));
  return fe_allocator_pool_set_flags(device->allocator, id, flags);
}

fe_status fe_pool_use_count(fe_device *device, fe_pool_id id, int *out_count) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(out_count);
  fe_pool_info info;
  FE_TRY(fe_allocator_pool_info(device->allocator, id, &info));
  *out_count = info.use_count;
  return FE_OK;
}

fe_status fe_pool_next(fe_device *device, fe_pool_id after, fe_pool_info *out_info) {
  FE_TRY(fe_device_check(device));
  fe_pool_info info;
  if (!fe_allocator_pool_next(device->allocator, after, &info)) {
    return fe_fail(FE_NOT_FOUND, "device %d has no further pool", device->index);
  }
  return fe_sized_copy(out_info, &info, sizeof info);
}

fe_status fe_pool_empty_cache(fe_device *device, fe_pool_id id) {
  FE_TRY(fe_device_check(device));
  FE_TRY(fe_stream_check_may_wait());
  fe_allocator_pool_empty_cache(device->allocator, id);
  return FE_OK;
}

fe_status fe_pool_begin(fe_device *device, fe_pool_id id, fe_pool_filter filter, void *context) {
  FE_TRY(fe_device_check(device));
  return fe_allocator_pool_begin(device->allocator, id, filter, context);
}

fe_status fe_pool_end(fe_device *device, fe_pool_id id) {
  FE_TRY(fe_device_check(device));
  return fe_allocator_pool_end(device->allocator, id);
}

fe_status fe_pool_checkpoint(fe_device *device, fe_pool_id id, fe_checkpoint **out_checkpoint) {
  FE_REQUIRE_POINTER(out_checkpoint);
  *out_checkpoint = NULL;
  FE_TRY(fe_device_check(device));
  FE_TRY(fe_stream_check_may_wait());
  return fe_allocator_checkpoint(device->allocator, id, out_checkpoint);
}

fe_status fe_pool_restore(fe_device *device, const fe_checkpoint *checkpoint) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(checkpoint);
  FE_TRY(fe_stream_check_may_wait());
  return fe_allocator_restore(device->allocator, checkpoint);
}
