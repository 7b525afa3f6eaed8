// Device memory and pinned memory.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <utility>

#include "memory_terms.h"
#include "runtime.h"

namespace ferrule {
namespace {

fe_memory_stats stats_of(fe_device *device) {
  auto stats = sized<fe_memory_stats>();
  check(fe_memory_get_stats(device, &stats));
  return stats;
}

C10_NOINLINE void free_on(int index, void *pointer) {
  fe_device *device = known_devices[index].load(std::memory_order_relaxed);
  if (c10::memoryProfilingEnabled()) tell_profiler(kDeviceType, device, pointer, -1);
  fe_memory_free(device, address_of(pointer));
}

// PyTorch gives a deleter only the pointer, so each device has a deleter of its own.
constexpr auto kDeleters = []<size_t... indices>(std::index_sequence<indices...>) {
  return std::array<c10::DeleterFnPtr, sizeof...(indices)>{
      [](void *pointer) { free_on(indices, pointer); }...};
}(std::make_index_sequence<FE_MAX_DEVICES>());

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t size_bytes) override {
    return allocate_on(current_index(), size_bytes);
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return [](void *pointer) {
      fe_device *device;
      if (fe_memory_owner(address_of(pointer), &device) == FE_OK) {
        free_on(fe_device_index(device), pointer);
      }
    };
  }

  // A lazy clone is copied as a kernel asks to write it, which is after its wait for the stream.
  void copy_data(void *dst, const void *src, size_t size_bytes) const override {
    check(fe_stream_copy(current_stream(-1), address_of(dst), address_of(src), size_bytes));
    check(fe_stream_synchronize(current_stream(-1)));
  }

  bool initialized() override { return fe_is_started(); }

  void emptyCache(c10::MempoolId_t pool) override {
    int count = 0;
    if (fe_is_started()) check(fe_device_count(&count));
    for (int index = 0; index < count; index++) {
      check(fe_pool_empty_cache(device_at(static_cast<DeviceIndex>(index)),
                                {pool.first, pool.second}));
    }
  }

  void recordStream(const c10::DataPtr &data, c10::Stream stream) override {
    c10::impl::getDeviceGuardImpl(kDeviceType)->recordDataPtrOnStream(data, stream);
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex index) override {
    return translate(stats_of(device_at(index)));
  }

  void resetAccumulatedStats(DeviceIndex index) override {
    check(fe_memory_reset_totals(device_at(index)));
  }

  void resetPeakStats(DeviceIndex index) override {
    check(fe_memory_reset_peaks(device_at(index)));
  }

  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) override {
    uint64_t free_bytes, total_bytes;
    check(fe_device_memory(device_at(index), &free_bytes, &total_bytes));
    return {free_bytes, total_bytes};
  }
};

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t size_bytes) override {
    void *pointer;
    check(fe_pinned_allocate(size_bytes, &pointer));
    return {pointer, pointer, raw_deleter(), c10::DeviceType::CPU};
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return [](void *pointer) { fe_pinned_free(pointer); };
  }

  void copy_data(void *dst, const void *src, size_t size_bytes) const override {
    default_copy_data(dst, src, size_bytes);
  }

  // The runtime itself holds back a block that a queued copy needs.
  bool record_event(void *pointer, void *, c10::Stream) override {
    return fe_pinned_contains(pointer);
  }

  void empty_cache() override {
    if (fe_is_started()) check(fe_pinned_empty_cache());
  }

  at::HostStats get_stats() override {
    auto ours = sized<fe_pinned_stats>();
    check(fe_pinned_get_stats(&ours));
    at::HostStats stats;
    stats.active_requests = translate(ours.active);
    stats.active_bytes = translate(ours.active_bytes);
    stats.allocations = translate(ours.segment);
    stats.allocated_bytes = translate(ours.reserved_bytes);
    stats.num_host_alloc = ours.segment.allocated;
    stats.num_host_free = ours.segment.freed;
    return stats;
  }

  void reset_accumulated_stats() override { check(fe_pinned_reset_totals()); }
  void reset_peak_stats() override { check(fe_pinned_reset_peaks()); }
};

}  // namespace

c10::Allocator *device_allocator() {
  static auto *allocator = new DeviceAllocator;
  return allocator;
}

c10::Allocator *pinned_allocator() {
  static auto *allocator = new PinnedAllocator;
  return allocator;
}

c10::DataPtr allocate_on(DeviceIndex index, size_t size_bytes) {
  return allocate_on(index, current_stream(index), size_bytes);
}

c10::DataPtr allocate_on(DeviceIndex index, fe_stream *stream, size_t size_bytes) {
  fe_addr address;
  check(fe_memory_allocate(stream, size_bytes, &address));
  void *pointer = pointer_to(address);
  if (pointer && c10::memoryProfilingEnabled())
    tell_profiler(kDeviceType, device_at(index), pointer, 1);
  return {pointer, pointer, kDeleters[index], {kDeviceType, index}};
}

bool is_block_of(DeviceIndex index, const c10::DataPtr &data) {
  return index >= 0 && data.get_deleter() == kDeleters[index];
}

void resize_storage(c10::StorageImpl &storage, size_t size_bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const DeviceIndex index = storage.device().index();
  c10::DataPtr moved = allocate_on(index, size_bytes);
  if (const size_t kept_bytes = std::min(size_bytes, storage.nbytes()); storage.data()) {
    check(fe_stream_copy(current_stream(index), address_of(moved.get()), address_of(storage.data()),
                         kept_bytes));
  }
  storage.set_data_ptr_noswap(std::move(moved));
  storage.set_nbytes(size_bytes);
}

void install_allocators() {
  c10::SetAllocator(kDeviceType, device_allocator(), UINT8_MAX);
  at::setHostAllocator(kDeviceType, static_cast<at::HostAllocator *>(pinned_allocator()),
                       UINT8_MAX);
}

FERRULE_EXPORT const char *ferrule_torch_device_allocator(c10::Allocator **out_allocator) {
  return guarded([&] { *out_allocator = device_allocator(); });
}

FERRULE_EXPORT const char *ferrule_torch_pinned_allocator(c10::Allocator **out_allocator) {
  return guarded([&] { *out_allocator = pinned_allocator(); });
}

FERRULE_EXPORT const char *ferrule_torch_resize_storage(c10::StorageImpl *storage,
                                                        size_t size_bytes) {
  return guarded([&] { resize_storage(*storage, size_bytes); });
}

FERRULE_EXPORT const char *ferrule_torch_raw_allocate(size_t size_bytes, uintptr_t native_stream,
                                                      fe_addr *out_address) {
  return guarded(
      [&] { check(fe_memory_allocate(adopt_stream(-1, native_stream), size_bytes, out_address)); });
}

}  // namespace ferrule
