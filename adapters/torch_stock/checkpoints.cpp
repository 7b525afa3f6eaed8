// Checkpoints of private pools, for torch.compile's CUDA graph trees.
#include "stock.h"

namespace ferrule::stock {
namespace {

class Checkpoint final : public native::AllocatorState {
 public:
  Checkpoint(DeviceIndex index, c10::MempoolId_t id) : pool(id) {
    check(fe_pool_checkpoint(device_at(index), pool_of(id), &handle));
  }
  Checkpoint(const Checkpoint &) = delete;
  ~Checkpoint() override { fe_checkpoint_destroy(handle); }

  std::vector<void *> blocks() const {
    size_t count;
    const fe_addr *addresses = fe_checkpoint_blocks(handle, &count);
    std::vector<void *> pointers(count);
    std::ranges::transform(addresses, addresses + count, pointers.begin(), pointer_to);
    return pointers;
  }

  c10::MempoolId_t pool;
  fe_checkpoint *handle = nullptr;
};

}  // namespace

std::shared_ptr<native::AllocatorState> save_pool(DeviceIndex index, c10::MempoolId_t pool) {
  return std::make_shared<Checkpoint>(index, pool);
}

std::vector<void *> live_blocks(DeviceIndex index, c10::MempoolId_t pool) {
  return Checkpoint(index, pool).blocks();
}

native::CheckpointDelta restore_pool(DeviceIndex index, const native::AllocatorState *state) {
  const auto *checkpoint = dynamic_cast<const Checkpoint *>(state);
  TORCH_CHECK(checkpoint, "that checkpoint is not one of Ferrule's allocator");
  native::CheckpointDelta delta{live_blocks(index, checkpoint->pool), {}};
  check(fe_pool_restore(device_at(index), checkpoint->handle));
  for (void *pointer : checkpoint->blocks())
    delta.dataptrs_allocd.push_back(owning(index, pointer));
  return delta;
}

}  // namespace ferrule::stock
