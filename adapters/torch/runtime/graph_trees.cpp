// What Inductor's CUDA graph trees need. The results of a replay lie in blocks that the allocator
// takes for free, so their storages own nothing until the pool returns to a checkpoint.
#include <c10/util/ScopeExit.h>

#include <span>
#include <unordered_set>

#include "runtime.h"

namespace ferrule {
namespace {

using BlockSet = std::unordered_set<fe_addr>;

BlockSet blocks_in(const fe_checkpoint *checkpoint) {
  size_t count;
  const fe_addr *addresses = fe_checkpoint_blocks(checkpoint, &count);
  return {addresses, addresses + count};
}

BlockSet live_blocks(fe_device *device, fe_pool_id pool) {
  fe_checkpoint *now;
  check(fe_pool_checkpoint(device, pool, &now));
  const auto destroy = c10::make_scope_exit([now] { fe_checkpoint_destroy(now); });
  return blocks_in(now);
}

bool owns_its_block(const c10::StorageImpl &storage) {
  return is_block_of(storage.device().index(), storage.data_ptr());
}

// The storage goes on pointing to the block.
c10::DataPtr take_block_from(c10::StorageImpl &storage) {
  TORCH_CHECK(owns_its_block(storage), "Expected standard deleter");
  return storage.set_data_ptr({storage.data_ptr().get(), storage.device()});
}

void give_block_to(c10::StorageImpl &storage) {
  TORCH_CHECK(!storage.data_ptr().get_context(), "Not expecting deleter function");
  void *pointer = storage.data_ptr().get();
  const c10::DeleterFnPtr deleter = allocate_on(storage.device().index(), 0).get_deleter();
  storage.set_data_ptr_noswap({pointer, pointer, deleter, storage.device()});
}

}  // namespace

FERRULE_EXPORT const char *ferrule_torch_pool_checkpoint(int64_t index, uint64_t first,
                                                         uint64_t second,
                                                         fe_checkpoint **out_checkpoint) {
  return guarded([&] {
    check(fe_pool_checkpoint(device_at(static_cast<DeviceIndex>(index)), {first, second},
                             out_checkpoint));
  });
}

FERRULE_EXPORT const char *ferrule_torch_checkpoint_destroy(fe_checkpoint *checkpoint) {
  fe_checkpoint_destroy(checkpoint);
  return nullptr;
}

// The first `stale_count` storages lose their blocks, and the rest come to own theirs. None
// repeats.
FERRULE_EXPORT const char *ferrule_torch_pool_restore(int64_t index, uint64_t first,
                                                      uint64_t second,
                                                      const fe_checkpoint *checkpoint,
                                                      c10::StorageImpl *const *storages,
                                                      size_t stale_count, size_t count) {
  return guarded([&] {
    fe_device *device = device_at(static_cast<DeviceIndex>(index));
    const std::span stale(storages, stale_count), heirs(storages + stale_count, storages + count);
    const BlockSet freed = live_blocks(device, {first, second}), restored = blocks_in(checkpoint);
    const auto lost_count =
        std::ranges::count_if(freed, [&](fe_addr block) { return !restored.contains(block); });
    TORCH_CHECK(
        std::ssize(stale) >= lost_count,
        "Any stale tensors which are being manually freed must be passed to set checkpoint");
    for (const c10::StorageImpl *storage : stale) {
      TORCH_CHECK(freed.contains(address_of(storage->data_ptr().get())) && owns_its_block(*storage),
                  "a stale storage owns no block of the checkpoint's pool");
    }
    for (c10::StorageImpl *storage : stale) take_block_from(*storage).release_context();
    check(fe_pool_restore(device, checkpoint));
    BlockSet unowned = restored;
    for (c10::StorageImpl *storage : heirs) {
      if (unowned.erase(address_of(storage->data_ptr().get()))) give_block_to(*storage);
    }
  });
}

FERRULE_EXPORT const char *ferrule_torch_pool_holds_just(int64_t index, uint64_t first,
                                                         uint64_t second, const fe_addr *addresses,
                                                         size_t count, uint64_t *out_does) {
  return guarded([&] {
    *out_does = live_blocks(device_at(static_cast<DeviceIndex>(index)), {first, second}) ==
                BlockSet(addresses, addresses + count);
  });
}

FERRULE_EXPORT const char *ferrule_torch_owns_block(c10::StorageImpl *storage, uint64_t *out_does) {
  return guarded([&] { *out_does = owns_its_block(*storage); });
}

FERRULE_EXPORT const char *ferrule_torch_free_block(c10::StorageImpl *storage) {
  return guarded([&] { take_block_from(*storage); });
}

// After either of these, a use of the data raises `message`.
FERRULE_EXPORT const char *ferrule_torch_forbid_tensor(c10::TensorImpl *tensor,
                                                       const char *message) {
  return guarded([&] { tensor->release_storage_and_set_meta_custom_data_ptr_error_msg_(message); });
}

FERRULE_EXPORT const char *ferrule_torch_forbid_storage(c10::StorageImpl *storage,
                                                        const char *message) {
  return guarded([&] { storage->release_data_and_set_meta_custom_data_ptr_error_msg_(message); });
}

}  // namespace ferrule
