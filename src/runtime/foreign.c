#include "ferrule/foreign.h"

#include "base/text.h"
#include "runtime/runtime.h"
#include "runtime/usage.h"

fe_status fe_foreign_claim(fe_device *device, int64_t change_bytes) {
  FE_TRY(fe_device_check(device));
  /* Not the allocator's: that is held while a pool's supplier calls the stand-ins. */
  static fe_mutex lock = FE_MUTEX_INIT;
  FE_MUTEX_HOLD(&lock);
  const int64_t held_bytes = (int64_t)device->held_bytes;
  const int64_t room_bytes =
      (int64_t)(device->info.total_bytes - device->info.context_bytes) - held_bytes;
  if (change_bytes <= room_bytes && change_bytes >= -held_bytes) {
    fe_usage_add_held(device, change_bytes);
    return FE_OK;
  }
  if (change_bytes < 0) return fe_fail(FE_INVALID_ARGUMENT, "more is given back than was taken");
  return fe_fail(FE_NO_DEVICE_MEMORY, "device %d has no room for %s", device->index,
                 fe_size_format((uint64_t)change_bytes).text);
}

static fe_status check_paged(const fe_device *device) {
  FE_TRY(fe_device_check(device));
  if (device->info.page_bytes) return FE_OK;
  return fe_fail(FE_UNSUPPORTED, "the %s driver has no virtual memory", device->api->name);
}

fe_status fe_foreign_reserve(fe_device *device, size_t size_bytes, fe_addr *out_address) {
  FE_TRY(check_paged(device));
  FE_REQUIRE_POINTER(out_address);
  if (!size_bytes || size_bytes % device->info.page_bytes) {
    return fe_fail(FE_INVALID_ARGUMENT, "%zu bytes are not some whole pages", size_bytes);
  }
  return device->api->address_reserve(device->handle, size_bytes, out_address);
}

fe_status fe_foreign_release(fe_device *device, fe_addr address, size_t size_bytes) {
  FE_TRY(check_paged(device));
  device->api->address_release(device->handle, address, size_bytes);
  return FE_OK;
}
