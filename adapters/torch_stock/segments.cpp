// Segments, for the C++ that asks. Python's snapshots, with their history, come from ferrule._core.
#include "stock.h"

namespace ferrule::stock {
namespace {

native::SegmentInfo translate(DeviceIndex index, const fe_snapshot_segment &ours,
                              const fe_snapshot_block *blocks) {
  native::SegmentInfo segment;
  segment.device = index;
  segment.address = ours.address;
  segment.total_size = ours.size_bytes;
  segment.stream = static_cast<cudaStream_t>(pointer_to(ours.stream));
  segment.is_large = !ours.is_small;
  segment.is_expandable = ours.is_expandable;
  segment.owner_private_pool_id = {ours.pool.first, ours.pool.second};
  for (const fe_snapshot_block *it = blocks; it < blocks + ours.block_count; it++) {
    native::BlockInfo &block = segment.blocks.emplace_back();
    block.size = it->size_bytes;
    block.requested_size = it->requested_bytes;
    block.allocated = it->is_allocated;
    block.active = it->is_active;
    if (block.allocated) segment.allocated_size += block.size;
    if (block.active) {
      segment.active_size += block.size;
      segment.requested_size += block.requested_size;
    }
  }
  return segment;
}

// Only some releases have it.
void set_order(auto &segment, int32_t order) {
  if constexpr (requires { segment.registration_counter; }) segment.registration_counter = order;
}

}  // namespace

std::vector<native::SegmentInfo> segments_of(DeviceIndex index, c10::MempoolId_t pool) {
  fe_snapshot *snapshot;
  check(fe_snapshot_take(device_at(index), false, &snapshot));
  const std::unique_ptr<fe_snapshot, void (*)(fe_snapshot *)> owner(snapshot, fe_snapshot_destroy);
  std::vector<native::SegmentInfo> segments;
  const fe_snapshot_block *blocks = snapshot->blocks;
  for (size_t i = 0; i < snapshot->segment_count; i++) {
    const fe_snapshot_segment &ours = snapshot->segments[i];
    if (pool == c10::MempoolId_t{0, 0} ||
        pool == c10::MempoolId_t{ours.pool.first, ours.pool.second}) {
      const int32_t order = supply_order(ours.address);
      set_order(segments.emplace_back(translate(index, ours, blocks)),
                order < 0 ? static_cast<int32_t>(i) : order);
    }
    blocks += ours.block_count;
  }
  return segments;
}

native::SegmentInfo segment_around(const void *pointer) {
  fe_device *device;
  if (fe_memory_owner(address_of(pointer), &device) == FE_OK) {
    for (auto &segment : segments_of(static_cast<DeviceIndex>(fe_device_index(device)), {0, 0})) {
      if (address_of(pointer) - segment.address < segment.total_size) return std::move(segment);
    }
  }
  TORCH_CHECK(false, "invalid device pointer: ", pointer);
}

}  // namespace ferrule::stock
