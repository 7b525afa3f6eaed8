// Ferrule's allocator inside a CUDA build of PyTorch that keeps its own kernels, streams and
// graphs. See docs/save-memory.md.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include "memory_terms.h"

namespace ferrule::stock {

namespace native = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;

inline void check(fe_status status) { TORCH_CHECK(status == FE_OK, fe_last_error()); }

inline fe_addr address_of(const void *pointer) { return reinterpret_cast<fe_addr>(pointer); }

inline void *pointer_to(uint64_t address) {
  return reinterpret_cast<void *>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline fe_pool_id pool_of(c10::MempoolId_t id) { return {id.first, id.second}; }

inline fe_device *device_at(DeviceIndex index) {
  fe_device *device;
  check(fe_device_get(index, &device));
  return device;
}

// Ferrule's handle for one of PyTorch's streams. It lasts as long as the process.
inline fe_stream *adopt(DeviceIndex index, cudaStream_t stream) {
  fe_stream *adopted;
  check(fe_stream_pool_adopt(device_at(index), address_of(stream), &adopted));
  return adopted;
}

c10::DataPtr owning(DeviceIndex index, void *block);

// The pool {0, 0} stands for all.
std::vector<native::SegmentInfo> segments_of(DeviceIndex index, c10::MempoolId_t pool);
native::SegmentInfo segment_around(const void *pointer);

void begin_routing(DeviceIndex index, c10::MempoolId_t pool,
                   std::function<bool(cudaStream_t)> filter);
void end_routing(DeviceIndex index, c10::MempoolId_t pool);
void set_pool_flag(DeviceIndex index, c10::MempoolId_t pool, fe_pool_flags flag, bool is_set);

// `source` may be null. Otherwise it supplies the pool's segments, and is kept for good.
void retain_pool(DeviceIndex index, c10::MempoolId_t pool,
                 std::shared_ptr<native::CUDAAllocator> source);

// Where a segment that a pool's allocator supplied comes among all such, or else -1.
int32_t supply_order(fe_addr segment);

std::shared_ptr<native::AllocatorState> save_pool(DeviceIndex index, c10::MempoolId_t pool);
native::CheckpointDelta restore_pool(DeviceIndex index, const native::AllocatorState *state);
std::vector<void *> live_blocks(DeviceIndex index, c10::MempoolId_t pool);

// It runs under the allocator's lock, so it must not call the allocator.
void attach_tracker(native::AllocatorTraceTracker tracker);
// The first thing that a tracker has thrown on this thread since the last call, or null.
std::exception_ptr take_tracker_failure();

// For a pointer into a live block on mapped pages. Borrowing yields null for any other handle.
native::ShareableHandle lend_pages(void *pointer);
std::shared_ptr<void> borrow_pages(const std::string &bytes);

}  // namespace ferrule::stock
