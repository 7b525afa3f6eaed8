// PyTorch's CUDAAllocator, and putting it in place.
#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/util/env.h>

#include <mutex>

#include "stock.h"

namespace ferrule::stock {
namespace {

std::atomic<int> device_count;         // 0 until PyTorch initialises CUDA.
std::atomic<fe_device *> only_device;  // Spares a free the search for its owner.

fe_status find_owner(const void *pointer, fe_device **out_device) {
  *out_device = only_device.load(std::memory_order_relaxed);
  return *out_device ? FE_OK : fe_memory_owner(address_of(pointer), out_device);
}

void release(void *pointer) {
  if (!pointer) return;
  fe_device *device;
  fe_status status = find_owner(pointer, &device);
  if (status == FE_OK) {
    if (c10::memoryProfilingEnabled()) tell_profiler(c10::kCUDA, device, pointer, -1);
    if (const auto *tracer = c10::impl::GPUTrace::get_trace()) {
      (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, address_of(pointer));
    }
    status = fe_memory_free(device, address_of(pointer));
  }
  TORCH_CHECK(status == FE_OK || status == FE_FORKED, "invalid device pointer: ", pointer);
}

class Allocator final : public native::CUDAAllocator {
 public:
  Allocator(native::CUDAAllocator *replaced, bool is_compact)
      : replaced_(replaced), is_compact_(is_compact) {}

  std::string name() override { return "ferrule"; }
  bool initialized() override { return device_count > 0; }

  void init(int) override {
    int count;
    check(compat::follow_release());
    check(fe_start());
    check(fe_device_count(&count));
    if (count == 1) only_device = device_at(0);
    device_count = count;
  }

  c10::DataPtr allocate(size_t size_bytes) override {
    if (!caches()) return replaced_->allocate(size_bytes);
    const DeviceIndex index = c10::cuda::current_device();
    return owning(index, take(index, c10::cuda::getCurrentCUDAStream(index), size_bytes));
  }

  void *raw_alloc(size_t size_bytes) override { return allocate(size_bytes).release_context(); }

  void *raw_alloc_with_stream(size_t size_bytes, cudaStream_t stream) override {
    if (!caches()) return replaced_->raw_alloc_with_stream(size_bytes, stream);
    return take(c10::cuda::current_device(), stream, size_bytes);
  }

  void raw_delete(void *pointer) override { raw_deleter()(pointer); }
  c10::DeleterFnPtr raw_deleter() const override {
    return caches() ? release : replaced_->raw_deleter();
  }

  void copy_data(void *dst, const void *src, size_t size_bytes) const override {
    replaced_->copy_data(dst, src, size_bytes);
  }

  // Memory with another deleter, as from another process, is its owner's to guard.
  void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override {
    if (!data.get() || data.get_deleter() != release) return;
    fe_device *device;
    check(find_owner(data.get(), &device));
    check(fe_memory_record_stream(device, address_of(data.get()),
                                  adopt(stream.device_index(), stream.stream())));
  }

  void emptyCache(c10::MempoolId_t pool) override {
    for (DeviceIndex index = 0; index < device_count; index++) {
      check(fe_pool_empty_cache(device_at(index), pool_of(pool)));
    }
    if (const auto failure = take_tracker_failure()) std::rethrow_exception(failure);
  }

  void enable(bool is_caching) override { replaced_->enable(is_caching); }
  bool isEnabled() const override { return replaced_->isEnabled(); }

  double getMemoryFraction(DeviceIndex index) override {
    double fraction;
    check(fe_memory_get_fraction(device_at(index), &fraction));
    return fraction;
  }

  void setMemoryFraction(double fraction, DeviceIndex index) override {
    check(fe_memory_set_fraction(device_at(index), fraction));
  }

  // cuDNN sizes its workspaces by this.
  void cacheInfo(DeviceIndex index, size_t *largest_bytes) override {
    size_t cached_bytes;
    check(fe_memory_largest_cached(device_at(index), &cached_bytes));
    if (!*largest_bytes) *largest_bytes = getMemoryInfo(index).first;
    *largest_bytes = std::max(*largest_bytes, cached_bytes);
  }

  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex index) override {
    uint64_t free_bytes, total_bytes;
    check(fe_device_memory(device_at(index), &free_bytes, &total_bytes));
    return {free_bytes, total_bytes};
  }

  native::DeviceStats getDeviceStats(DeviceIndex index) override {
    auto ours = sized<fe_memory_stats>();
    check(fe_memory_get_stats(device_at(index), &ours));
    native::DeviceStats stats = ferrule::translate(ours);
    for (auto pool = sized<fe_pool_info>(); !fe_pool_next(device_at(index), pool.id, &pool);) {
      compat::set_pool_bytes(stats, pool.id, ferrule::translate(pool.reserved_bytes));
    }
    return stats;
  }

  void resetAccumulatedStats(DeviceIndex index) override {
    check(fe_memory_reset_totals(device_at(index)));
  }

  void resetPeakStats(DeviceIndex index) override {
    check(fe_memory_reset_peaks(device_at(index)));
  }

  void attachOutOfMemoryObserver(native::OutOfMemoryObserver observer) override {
    const std::lock_guard guard(observers_lock_);
    shortage_observers_.push_back(std::move(observer));
  }

  // Methods that are not marked `override` are those that only some releases have.
  void attachOomRejectionObserver(native::OutOfMemoryObserver observer) {
    const std::lock_guard guard(observers_lock_);
    rejection_observers_.push_back(std::move(observer));
  }

  // Pools and captures.

  void beginAllocateToPool(DeviceIndex index, c10::MempoolId_t pool,
                           std::function<bool(cudaStream_t)> filter) override {
    begin_routing(index, pool, std::move(filter));
  }

  void endAllocateToPool(DeviceIndex index, c10::MempoolId_t pool) override {
    end_routing(index, pool);
  }

  void markCaptureBegin(DeviceIndex index) { check(fe_foreign_capture_begin(device_at(index))); }

  void markCaptureEnd(DeviceIndex index) { check(fe_foreign_capture_end(device_at(index))); }

  void releasePool(DeviceIndex index, c10::MempoolId_t pool) override {
    check(fe_pool_release(device_at(index), pool_of(pool)));
  }

  int getPoolUseCount(DeviceIndex index, c10::MempoolId_t pool) override {
    int count;
    check(fe_pool_use_count(device_at(index), pool_of(pool), &count));
    return count;
  }

  void createOrIncrefPool(DeviceIndex index, c10::MempoolId_t pool,
                          std::shared_ptr<CUDAAllocator> source) {
    retain_pool(index, pool, std::move(source));
  }

  void setUseOnOOM(DeviceIndex index, c10::MempoolId_t pool, bool lends) {
    set_pool_flag(index, pool, FE_POOL_LENDS, lends);
  }

  void createOrIncrefPool(DeviceIndex index, c10::MempoolId_t pool, CUDAAllocator *source) {
    retain_pool(index, pool, {std::shared_ptr<void>(), source});
  }

  void setUseOnOOM(DeviceIndex index, c10::MempoolId_t pool) {
    set_pool_flag(index, pool, FE_POOL_LENDS, true);
  }

  void setNoSplit(DeviceIndex index, c10::MempoolId_t pool) override {
    set_pool_flag(index, pool, FE_POOL_NO_SPLIT, true);
  }

  std::shared_ptr<native::AllocatorState> getCheckpointState(DeviceIndex index,
                                                             c10::MempoolId_t pool) override {
    return save_pool(index, pool);
  }

  native::CheckpointDelta setCheckpointPoolState(
      DeviceIndex index, std::shared_ptr<native::AllocatorState> state) override {
    return restore_pool(index, state.get());
  }

  bool checkPoolLiveAllocations(DeviceIndex index, c10::MempoolId_t pool,
                                const std::unordered_set<void *> &expected) override {
    const std::vector<void *> blocks = live_blocks(index, pool);
    return expected == std::unordered_set(blocks.begin(), blocks.end());
  }

  // Segments and history.

  native::SnapshotInfo snapshot(c10::MempoolId_t pool, bool) { return snapshot(pool); }

  native::SnapshotInfo snapshot(c10::MempoolId_t pool) {
    native::SnapshotInfo info{};
    for (DeviceIndex index = 0; index < device_count; index++) {
      std::ranges::move(segments_of(index, pool), std::back_inserter(info.segments));
      info.device_traces.emplace_back();
    }
    // NCCL's backends register what they find here, and deregister only whole segments. The runs of
    // pages under `compact` are none: they are cut up and unmapped at any time.
    if (is_compact_) std::erase_if(info.segments, [](const auto &it) { return it.is_expandable; });
    return info;
  }

  std::vector<native::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex index) override {
    std::vector<native::StreamSegmentSize> sizes;
    for (const native::SegmentInfo &segment : segments_of(index, {0, 0})) {
      if (!segment.is_expandable) continue;
      sizes.emplace_back(static_cast<cudaStream_t>(segment.stream), !segment.is_large,
                         segment.total_size);
    }
    return sizes;
  }

  void *getBaseAllocation(void *pointer, size_t *out_size_bytes) override {
    const native::SegmentInfo segment = segment_around(pointer);
    if (out_size_bytes) *out_size_bytes = segment.total_size;
    return pointer_to(segment.address);
  }

  bool isHistoryEnabled() override { return fe_history_is_recording(); }

  void recordHistory(bool is_enabled, native::CreateContextFn, size_t, native::RecordContext when,
                     bool, const std::vector<std::string> &) {
    recordHistory(is_enabled, nullptr, 0, when, false);
  }

  void recordHistory(bool is_enabled, native::CreateContextFn, size_t, native::RecordContext,
                     bool) {
    TORCH_CHECK_NOT_IMPLEMENTED(
        !is_enabled,
        "Ferrule's allocator cannot record history for C++. torch.cuda.memory's functions work.");
    check(fe_history_record(nullptr));
  }

  void attachAllocatorTraceTracker(native::AllocatorTraceTracker tracker) override {
    if (is_compact_ && wants_all_registered()) {
      TORCH_WARN_ONCE(
          "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK registers only the memory of MemPools "
          "under "
          "Ferrule's compact allocator. With `--allocator torch` it registers all.");
    }
    attach_tracker(std::move(tracker));
  }

  // Other devices and processes.

  void enablePeerAccess(DeviceIndex index, DeviceIndex owner) override {
    check(fe_device_enable_peer(device_at(index), device_at(owner)));
  }

  // Mapped pages, unlike cudaMalloc's memory, need the call that names both devices.
  cudaError_t memcpyAsync(void *dst, int dst_index, const void *src, int src_index,
                          size_t size_bytes, cudaStream_t stream, bool are_peers) override {
    if (are_peers || dst_index == src_index) {
      return cudaMemcpyAsync(dst, src, size_bytes, cudaMemcpyDeviceToDevice, stream);
    }
    return cudaMemcpyPeerAsync(dst, dst_index, src, src_index, size_bytes, stream);
  }

  // A bare handle is the oldest of the formats that PyTorch's own allocator opens.
  native::ShareableHandle shareIpcHandle(void *pointer) override {
    const native::SegmentInfo segment = segment_around(pointer);
    if (segment.is_expandable) return lend_pages(pointer);
    cudaIpcMemHandle_t handle;
    C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, pointer_to(segment.address)));
    return {static_cast<ptrdiff_t>(address_of(pointer) - segment.address),
            std::string(handle.reserved, sizeof handle.reserved)};
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    if (std::shared_ptr<void> pages = borrow_pages(handle)) return pages;
    return replaced_->getIpcDevPtr(std::move(handle));
  }

 private:
  // With the cache off, PyTorch's allocator passes each call to cudaMalloc or cudaFree, as
  // compute-sanitizer needs.
  bool caches() const { return !is_uncached_ && isEnabled(); }

  static bool wants_all_registered() {
    return c10::utils::check_env("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK") == true;
  }

  void *take(DeviceIndex index, cudaStream_t stream, size_t size_bytes) {
    if (!size_bytes) return nullptr;
    fe_addr address;
    const fe_status status = fe_memory_allocate(adopt(index, stream), size_bytes, &address);
    if (const auto failure = take_tracker_failure()) {
      fe_memory_free(device_at(index), address);
      std::rethrow_exception(failure);
    }
    if (status == FE_NO_DEVICE_MEMORY) throw_shortage();
    TORCH_CHECK(status != FE_DEVICE_LOST, "CUDA error: ", fe_last_error());
    check(status);
    void *pointer = pointer_to(address);
    if (c10::memoryProfilingEnabled()) tell_profiler(c10::kCUDA, device_at(index), pointer, 1);
    if (const auto *tracer = c10::impl::GPUTrace::get_trace()) {
      (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, address);
    }
    return pointer;
  }

  // Observers are called from here, because they may throw.
  [[noreturn]] void throw_shortage() {
    auto it = sized<fe_memory_shortage>();
    check(fe_memory_last_shortage(&it));
    std::unique_lock guard(observers_lock_);
    const auto observers = it.is_rejected ? rejection_observers_ : shortage_observers_;
    guard.unlock();
    for (const native::OutOfMemoryObserver &notify : observers) {
      if (it.is_rejected) {
        notify(it.device_index, it.attempted_bytes, it.reserved_bytes, it.total_bytes);
      } else {
        notify(it.device_index, it.attempted_bytes, std::min(it.cap_bytes, it.total_bytes),
               it.free_bytes);
      }
    }
    C10_THROW_ERROR(OutOfMemoryError, "CUDA out of memory. " + describe(it, "CUDA"));
  }

  native::CUDAAllocator *replaced_;
  const bool is_compact_;
  const bool is_uncached_ = c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") == true;
  std::mutex observers_lock_;
  std::vector<native::OutOfMemoryObserver> shortage_observers_, rejection_observers_;
};

}  // namespace

c10::DataPtr owning(DeviceIndex index, void *block) {
  return {block, block, release, {c10::kCUDA, index}};
}

// False if PyTorch's allocator is in use already.
extern "C" __attribute__((visibility("default"))) bool ferrule_stock_install(bool is_compact) {
  if (native::get()->initialized()) return false;
  auto *allocator = new Allocator(native::get(), is_compact);
  native::allocator.store(allocator);
  c10::SetAllocator(c10::kCUDA, allocator, UINT8_MAX);
  return true;
}

}  // namespace ferrule::stock
