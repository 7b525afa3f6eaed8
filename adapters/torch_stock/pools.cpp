// Private pools: those of graphs, and `torch.cuda.MemPool`.
#include <c10/cuda/CUDAGuard.h>

#include <map>
#include <mutex>

#include "stock.h"

namespace ferrule::stock {
namespace {

using Filter = std::function<bool(cudaStream_t)>;

struct Kept {
  std::mutex lock;
  std::map<std::pair<DeviceIndex, c10::MempoolId_t>, std::unique_ptr<Filter>> filters;
  std::vector<std::shared_ptr<native::CUDAAllocator>> sources;
};

Kept &kept() {
  static auto *instance = new Kept;
  return *instance;
}

// NCCL registers windows in this order, which unlike addresses is the same on every rank. It has a
// lock of its own, since it is written under the allocator's.
struct Supplied {
  std::mutex lock;
  std::map<fe_addr, int32_t> order;
  int32_t count = 0;
};

Supplied &supplied() {
  static auto *instance = new Supplied;
  return *instance;
}

// These three are called from C, so nothing may be thrown out of them.
bool ask_filter(void *filter, uintptr_t stream) noexcept {
  try {
    return (*static_cast<Filter *>(filter))(static_cast<cudaStream_t>(pointer_to(stream)));
  } catch (const std::exception &) {
    return false;  // The capture is spoilt, and says so at its next call.
  }
}

fe_status supply(void *source, size_t size_bytes, int index, uintptr_t,
                 fe_addr *out_address) noexcept {
  try {
    const c10::cuda::CUDAGuard guard(static_cast<DeviceIndex>(index));
    *out_address = address_of(static_cast<native::CUDAAllocator *>(source)->raw_alloc(size_bytes));
    const std::lock_guard order_guard(supplied().lock);
    if (*out_address) supplied().order[*out_address] = supplied().count++;
    return FE_OK;
  } catch (const std::exception &error) {
    return fe_fail(FE_DEVICE_FAULT, "the pool's allocator failed: %s", error.what());
  }
}

void take_back(void *source, fe_addr address, size_t, int, uintptr_t) noexcept {
  try {
    {
      const std::lock_guard guard(supplied().lock);
      supplied().order.erase(address);
    }
    static_cast<native::CUDAAllocator *>(source)->raw_delete(pointer_to(address));
  } catch (const std::exception &error) {
    fe_fail(FE_DEVICE_FAULT, "the pool's allocator failed: %s", error.what());
  }
}

}  // namespace

void begin_routing(DeviceIndex index, c10::MempoolId_t pool, Filter filter) {
  auto owned = std::make_unique<Filter>(std::move(filter));
  fe_device *device = device_at(index);
  const std::lock_guard guard(kept().lock);
  check(fe_pool_begin(device, pool_of(pool), ask_filter, owned.get()));
  kept().filters[{index, pool}] = std::move(owned);
  if (!compat::kMarksCaptures) check(fe_foreign_capture_begin(device));
}

void end_routing(DeviceIndex index, c10::MempoolId_t pool) {
  fe_device *device = device_at(index);
  const std::lock_guard guard(kept().lock);
  check(fe_pool_end(device, pool_of(pool)));
  kept().filters.erase({index, pool});
  if (!compat::kMarksCaptures) check(fe_foreign_capture_end(device));
}

void set_pool_flag(DeviceIndex index, c10::MempoolId_t pool, fe_pool_flags flag, bool is_set) {
  auto info = sized<fe_pool_info>();
  while (c10::MempoolId_t{info.id.first, info.id.second} != pool) {
    check(fe_pool_next(device_at(index), info.id, &info));
  }
  const uint32_t flags = is_set ? info.flags | flag : info.flags & ~flag;
  check(fe_pool_set_flags(device_at(index), info.id, flags));
}

void retain_pool(DeviceIndex index, c10::MempoolId_t pool,
                 std::shared_ptr<native::CUDAAllocator> source) {
  const fe_supplier supplier{sizeof supplier, source.get(), supply, take_back};
  const bool is_foreign = source && source.get() != native::get();
  check(fe_pool_retain(device_at(index), pool_of(pool), is_foreign ? &supplier : nullptr));
  int use_count;
  check(fe_pool_use_count(device_at(index), pool_of(pool), &use_count));
  // A MemPool is what `register_mem_pool` takes.
  if (use_count == 1) set_pool_flag(index, pool, FE_POOL_REGISTRABLE, true);
  const std::lock_guard guard(kept().lock);
  if (is_foreign && std::ranges::find(kept().sources, source) == kept().sources.end()) {
    kept().sources.push_back(std::move(source));
  }
}

int32_t supply_order(fe_addr segment) {
  const std::lock_guard guard(supplied().lock);
  const auto found = supplied().order.find(segment);
  return found == supplied().order.end() ? -1 : found->second;
}

}  // namespace ferrule::stock
