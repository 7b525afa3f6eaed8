#include "host_call.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>
#include <ferrule/activity.h>

#include <bit>
#include <memory>
#include <vector>

#include "chains.h"
#include "compat/tensors.h"
#include "plan.h"

namespace ferrule {
namespace {

using compat::AliasImpl;
using compat::is_dense;

// Where a tensor's elements start in its storage, and how many bytes they reach over.
std::pair<size_t, size_t> span_of(const c10::TensorImpl &tensor, bool is_whole_storage) {
  if (is_whole_storage) return {0, tensor.storage().nbytes()};
  if (!tensor.numel()) return {0, 0};
  const size_t start = tensor.storage_offset() * tensor.itemsize();
  const size_t size_bytes =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  return {start, size_bytes};
}

[[noreturn]] C10_NOINLINE void throw_overreach(const c10::TensorImpl &tensor) {
  throw_fault(tensor.device().index(), FE_FAULT_ILLEGAL_ADDRESS,
              tensor.storage().data()
                  ? c10::str("a tensor of shape ", tensor.sizes(), " reaches past the ",
                             tensor.storage().nbytes(), " bytes of its storage")
                  : "the storage of a tensor has been freed");
}

// A staged storage, and what it held before the kernel ran, if that matters.
struct StagedStorage {
  fe_stream *stream;
  fe_addr address;
  const char *copy, *before;

  // `item_bytes` is that of the strides' unit too.
  void write_back(size_t start, size_t item_bytes, c10::IntArrayRef sizes,
                  c10::IntArrayRef strides) const {
    if (sizes.size() >= FE_MAX_RANK) {
      for (int64_t i = 0; i < sizes[0]; i++) {
        write_back(start + i * strides[0] * item_bytes, item_bytes, sizes.slice(1),
                   strides.slice(1));
      }
      return;
    }
    // Integers stand for any dtype, and a last dimension makes up the wider ones.
    const size_t word_bytes = std::min<size_t>(item_bytes, 8);
    const auto word_count = static_cast<int64_t>(item_bytes / word_bytes);
    fe_tensor words{};
    words.kind = FE_ARRAY;
    words.dtype = std::array{FE_UINT8, FE_INT16, FE_INT32, FE_INT64}[std::countr_zero(word_bytes)];
    words.address = address + start;
    for (size_t dim = 0; dim <= sizes.size(); dim++) {
      words.sizes[dim] = dim < sizes.size() ? sizes[dim] : word_count;
      words.strides[dim] = dim < sizes.size() ? strides[dim] * word_count : 1;
      words.rank++;
    }
    check(fe_tensor_write_back(stream, &words, copy + start, before ? before + start : nullptr));
  }
};

// Fails if the machine cannot back the elements, before the kernel is killed for touching them.
void prepare_write(const c10::TensorImpl &tensor, const void *storage_data, bool is_sparse) {
  const size_t size_bytes = tensor.numel() * tensor.itemsize();
  const size_t span_bytes =
      tensor.is_contiguous()
          ? size_bytes
          : at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  check(fe_memory_prepare_write(
      address_of(storage_data) + tensor.storage_offset() * tensor.itemsize(), span_bytes,
      is_sparse ? 0 : size_bytes));
}

c10::DataPtr prepared(c10::DataPtr block, size_t size_bytes) {
  check(fe_memory_prepare_write(address_of(block.get()), size_bytes, size_bytes));
  return block;
}

// It serves a kernel that resizes an alias.
class ResizingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size_bytes) override {
    const HostCall *call = HostCall::running();
    TORCH_CHECK(call, "a kernel kept a device tensor past its call, and tried to resize it");
    return call->draw(size_bytes);
  }

  void copy_data(void *dst, const void *src, size_t size_bytes) const override {
    default_copy_data(dst, src, size_bytes);
  }
};

ResizingAllocator resizing_allocator;

}  // namespace

// Slots are reused from call to call, because making a tensor costs as much as a small op.
struct TensorSlot {
  c10::Storage storage;  // Unused while the alias shares an earlier slot's.
  at::Tensor alias;
  at::Tensor other;  // Takes the place of `alias` for what is not a dense device tensor.

  c10::TensorImpl *real = nullptr;
  c10::StorageImpl *real_storage = nullptr;  // Null unless `storage` stands for it.
  const void *lent_data = nullptr;
  bool is_written = false, is_storage_written = false, is_fetched = false;

  // Where a kernel may write only some elements, the storage's owner keeps a second copy.
  c10::DataPtr before;
  std::pair<size_t, size_t> kept_span;  // The part of it that was kept for this tensor.

  TensorSlot() {
    const c10::InferenceMode ordinary(false);
    storage =
        c10::Storage(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(), &resizing_allocator, true);
    alias = at::detail::make_tensor<AliasImpl>(storage);
  }

  at::Tensor &lent() { return other.defined() ? other : alias; }
  c10::Storage device_storage() const {
    return c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(real_storage);
  }
};

struct HostThread {
  std::vector<std::unique_ptr<TensorSlot>> all;
  size_t used = 0;
  HostCall *running = nullptr;

  // The outermost call counts towards its device's utilisation.
  const HostCall *outermost = nullptr;
  fe_device *busy_device = nullptr;
  int64_t work_token = 0;
};

namespace {

constexpr size_t kKeptSlots = 1024;

// A plain pointer, since each use of a thread-local that has a destructor checks that it is built.
thread_local HostThread *this_host_thread;

C10_NOINLINE HostThread &make_host_thread() {
  struct Owner {
    HostThread thread;
    ~Owner() { this_host_thread = nullptr; }
  };
  thread_local Owner owner;
  return *(this_host_thread = &owner.thread);
}

HostThread &host_thread() {
  HostThread *thread = this_host_thread;
  return thread ? *thread : make_host_thread();
}

// An alias that a kernel kept must keep the device's memory alive, and cannot be lent again.
void abandon(std::unique_ptr<TensorSlot> &slot) {
  c10::StorageImpl &storage = *slot->storage.unsafeGetStorageImpl();
  if (slot->real_storage && !storage.data_ptr().get_context()) {
    storage.set_data_ptr_noswap({storage.mutable_data(), new c10::Storage(slot->device_storage()),
                                 [](void *owner) { delete static_cast<c10::Storage *>(owner); },
                                 c10::kCPU});
  }
  slot.reset();
}

}  // namespace

HostCall::HostCall(DeviceIndex index, bool is_rehearsal)
    : is_rehearsal(is_rehearsal),
      index_(index),
      thread_(host_thread()),
      outer_(thread_.running),
      below_autograd_(kAboveKernels),
      first_slot_(thread_.used) {
  if (C10_UNLIKELY(chains::under_way.load(std::memory_order_relaxed))) chains::finish();
  fe_device *device = device_at(index);
  is_staged_ = !fe_device_properties(device)->is_host_addressable;
  check(fe_stream_current(device, &stream_));
  if (!is_rehearsal) await(stream_);
  thread_.running = this;
  if (thread_.outermost) return;
  thread_.outermost = this;
  thread_.busy_device = device;
  thread_.work_token = fe_device_begin_work(device);
}

HostCall::~HostCall() {
  if (thread_.outermost == this) {
    thread_.outermost = nullptr;
    fe_device_end_work(thread_.busy_device, thread_.work_token);
  }
  thread_.running = outer_;
  copied_.clear();
  HostThread &slots = thread_;
  for (size_t i = first_slot_; i < slots.used; i++) slots.all[i]->other.reset();
  for (size_t i = first_slot_; C10_UNLIKELY(is_staged_) && i < slots.used; i++) {
    slots.all[i]->before.clear();
    slots.all[i]->kept_span = {};
  }
  // Latest first, since a slot may hold the storage of an earlier one.
  while (slots.used > first_slot_) {
    std::unique_ptr<TensorSlot> &slot = slots.all[--slots.used];
    if (C10_UNLIKELY(slot->alias.use_count() != 1)) {
      abandon(slot);
      continue;
    }
    if (C10_UNLIKELY(!slot->alias.storage().is_alias_of(slot->storage))) {
      slot->alias.unsafeGetTensorImpl()->set_storage_keep_dtype(slot->storage);
    }
    if (C10_UNLIKELY(slot->storage.use_count() != 2)) {
      abandon(slot);
    } else if (slot->storage.data_ptr().get_context()) {
      slot->storage.set_data_ptr_noswap({});
    }
  }
  if (!first_slot_ && slots.all.size() > kKeptSlots) slots.all.resize(kKeptSlots);
}

HostCall *HostCall::running() {
  const HostThread *thread = this_host_thread;
  return thread ? thread->running : nullptr;
}

TensorSlot &HostCall::slot_for(const at::Tensor &tensor) {
  HostThread &slots = thread_;
  if (slots.used == slots.all.size()) slots.all.emplace_back();
  std::unique_ptr<TensorSlot> &slot = slots.all[slots.used];
  if (!slot) slot = std::make_unique<TensorSlot>();
  slots.used++;
  slot->real = tensor.unsafeGetTensorImpl();
  slot->real_storage = nullptr;
  slot->is_written = slot->is_storage_written = slot->is_fetched = false;
  return *slot;
}

at::Tensor &HostCall::alias(const at::Tensor &tensor, Access access) {
  c10::TensorImpl *real = tensor.unsafeGetTensorImpl();
  if (!is_on_device(*real)) {
    host_argument = real;
    return const_cast<at::Tensor &>(tensor);
  }
  // Kernels tell by identity when two arguments are one tensor, or overlap.
  const bool has_storage = is_dense(*real);
  if (has_storage && C10_UNLIKELY(!fits_storage(*real))) throw_overreach(*real);
  c10::StorageImpl *real_storage = has_storage ? real->storage().unsafeGetStorageImpl() : nullptr;
  TensorSlot *slot = nullptr, *owner = nullptr;
  const HostThread &slots = thread_;
  // Among thousands of inputs, as `cat` may have, a repeat is harmless and a search is not.
  const size_t end = access != Access::kRead ? slots.used : std::min(slots.used, first_slot_ + 64);
  for (size_t i = first_slot_; i < end; i++) {
    TensorSlot *each = slots.all[i].get();
    if (each->real == real) slot = each;
    if (has_storage && each->real_storage == real_storage) owner = each;
  }
  if (!has_storage) {
    if (!slot) slot = &slot_for(tensor);
    if (!slot->other.defined() || access != Access::kRead) {
      slot->other = alias_parts(*this, tensor, std::min(access, Access::kWrite));
    }
    slot->is_written |= access != Access::kRead;
    return slot->other;
  }
  if (!slot) {
    slot = &slot_for(tensor);
    static_cast<AliasImpl *>(slot->alias.unsafeGetTensorImpl())->mirror(*real);
    if (owner) slot->alias.unsafeGetTensorImpl()->set_storage_keep_dtype(owner->storage);
  }
  if (!owner) {
    owner = slot;
    owner->real_storage = real_storage;
    lend_storage(*owner, access);
  } else if (access != Access::kRead && !owner->is_storage_written) {
    owner->is_storage_written = true;
    if (!is_staged_) lend_storage(*owner, access);
  }
  slot->is_written |= access != Access::kRead;
  if (C10_UNLIKELY(is_staged_)) stage(*slot, *owner, access);
  if (access != Access::kRead && !is_staged_)
    prepare_write(*real, owner->lent_data, has_sparse_writes_);
  return slot->alias;
}

void HostCall::stage(TensorSlot &slot, TensorSlot &owner, Access access) const {
  if (access == Access::kOverwrite && !stages_whole_storages_) return;
  const c10::TensorImpl &real = *slot.real;
  const auto [start, size_bytes] = span_of(real, stages_whole_storages_);
  if (!size_bytes) return;
  char *copy = static_cast<char *>(owner.storage.mutable_data()) + start;
  const bool fetches = !std::exchange(slot.is_fetched, true);
  if (fetches) {
    fe_stream *stream = current_stream(real.device().index());
    check(fe_stream_download(stream, copy, address_of(owner.real_storage->data()) + start,
                             size_bytes));
    check(fe_stream_synchronize(stream));
  }
  const bool keeps = access != Access::kRead && (stages_whole_storages_ || !has_whole_writes_) &&
                     !slot.kept_span.second;
  if (keeps) {
    slot.kept_span = {start, size_bytes};
    if (!owner.before)
      owner.before = c10::GetDefaultCPUAllocator()->allocate(owner.storage.nbytes());
  }
  // What a later download brings from another stream must not pass for the kernel's work.
  if (keeps || (fetches && owner.before)) {
    memcpy(static_cast<char *>(owner.before.get()) + start, copy, size_bytes);
  }
}

void HostCall::unstage(TensorSlot &owner) const {
  c10::StorageImpl &real = *owner.real_storage;
  if (owner.storage.nbytes() != real.nbytes()) resize_storage(real, owner.storage.nbytes());
  for (size_t i = first_slot_; i < thread_.used; i++) {
    const TensorSlot &slot = *thread_.all[i];
    if (!slot.is_written || slot.other.defined()) continue;
    if (!slot.alias.storage().is_alias_of(owner.storage)) continue;
    const c10::TensorImpl &alias = *slot.alias.unsafeGetTensorImpl();
    const auto [start, size_bytes] = span_of(alias, stages_whole_storages_);
    if (!size_bytes) continue;
    const auto [kept_start, kept_bytes] = slot.kept_span;
    const bool is_kept = kept_start <= start && start + size_bytes <= kept_start + kept_bytes;
    const StagedStorage staged{current_stream(real.device().index()),
                               address_of(real.mutable_data()),
                               static_cast<const char *>(owner.storage.data()),
                               static_cast<const char *>(is_kept ? owner.before.get() : nullptr)};
    if (stages_whole_storages_) {
      const size_t item_bytes = size_t{1} << std::countr_zero(alias.itemsize() | size_bytes);
      staged.write_back(0, item_bytes, {static_cast<int64_t>(size_bytes / item_bytes)}, {1});
    } else {
      staged.write_back(start, alias.itemsize(), alias.sizes(), alias.strides());
    }
  }
}

void HostCall::lend_storage(TensorSlot &slot, Access access) {
  c10::StorageImpl &real = *slot.real_storage, &lent = *slot.storage.unsafeGetStorageImpl();
  slot.is_storage_written = access != Access::kRead;
  void *data = slot.is_storage_written ? real.mutable_data() : const_cast<void *>(real.data());
  const size_t size_bytes = real.nbytes();
  if (C10_LIKELY(!is_staged_)) {
    lent.set_data_ptr_noswap({data, c10::kCPU});
    lent.set_allocator(&resizing_allocator);
  } else {
    // Offsets and overlaps stay as they are. Pages outside the spans are never touched.
    lent.set_data_ptr_noswap(c10::GetDefaultCPUAllocator()->allocate(size_bytes));
    lent.set_allocator(c10::GetDefaultCPUAllocator());
  }
  lent.set_nbytes(size_bytes);
  lent.set_resizable(real.resizable());
  slot.lent_data = lent.data();
}

c10::DataPtr HostCall::draw(size_t size_bytes) const {
  c10::DataPtr block = prepared(allocate_on(index_, stream_, size_bytes), size_bytes);
  block.unsafe_set_device(c10::kCPU);
  return block;
}

void HostCall::finish() {
  thread_.running = outer_;
  const HostThread &slots = thread_;
  const size_t end = slots.used;
  for (size_t i = first_slot_; i < end; i++) {
    if (slots.all[i]->is_storage_written) write_back_storage(*slots.all[i]);
  }
  // Latest first: a tensor's parts, which follow it, are then ready for it.
  for (size_t i = end; i-- > first_slot_;) {
    if (slots.all[i]->is_written) write_back(*slots.all[i]);
  }
}

void HostCall::write_back_storage(TensorSlot &slot) {
  c10::StorageImpl &real = *slot.real_storage, &lent = *slot.storage.unsafeGetStorageImpl();
  if (C10_UNLIKELY(is_staged_)) {
    unstage(slot);
  } else if (C10_UNLIKELY(lent.data() != slot.lent_data)) {
    c10::DataPtr block = lent.set_data_ptr({lent.mutable_data(), c10::kCPU});
    block.unsafe_set_device({kDeviceType, index_});
    real.set_data_ptr_noswap(std::move(block));
    real.set_nbytes(lent.nbytes());
  }
}

void HostCall::write_back(TensorSlot &slot) {
  if (slot.other.defined()) {
    return compat::take_parts(compat::tensor_of(slot.real), slot.other,
                              [&](const at::Tensor &part) { return adopt(part); });
  }
  const c10::TensorImpl &alias = *slot.alias.unsafeGetTensorImpl();
  c10::TensorImpl &real = *slot.real;
  if (C10_UNLIKELY(!slot.real_storage || !alias.storage().is_alias_of(slot.storage))) {
    c10::Storage storage = adopt_storage(alias.storage(), false);
    if (!storage.is_alias_of(real.storage())) real.set_storage_keep_dtype(std::move(storage));
  }
  if (C10_UNLIKELY(alias.sizes() != real.sizes() || alias.strides() != real.strides() ||
                   alias.storage_offset() != real.storage_offset())) {
    real.set_sizes_and_strides(alias.sizes(), alias.strides(), alias.storage_offset());
  }
  if (C10_UNLIKELY(alias.is_conj() != real.is_conj())) real._set_conj(alias.is_conj());
}

bool HostCall::claim_storage(c10::StorageImpl &host) {
  if (!is_block_of(index_, host.data_ptr())) return false;
  AliasImpl::move_to(host, {kDeviceType, index_});
  return true;
}

c10::Storage HostCall::adopt_storage(const c10::Storage &storage, bool may_move,
                                     c10::DataPtr block) {
  c10::StorageImpl &host = *storage.unsafeGetStorageImpl();
  if (host.device_type() == kDeviceType) return storage;  // Shared with an earlier result.
  if (claim_storage(host)) return storage;
  const HostThread &slots = thread_;
  for (size_t i = first_slot_; i < slots.used; i++) {
    const TensorSlot &slot = *slots.all[i];
    if (slot.real_storage && slot.storage.is_alias_of(storage)) return slot.device_storage();
  }
  for (const auto &[original, copy] : copied_) {
    if (original.is_alias_of(storage)) return copy;
  }
  if (!block) block = prepared(allocate_on(index_, stream_, host.nbytes()), host.nbytes());
  if (is_staged_) {
    check(fe_stream_upload(stream_, address_of(block.get()), host.data(), host.nbytes()));
    check(fe_stream_synchronize(stream_));
  } else if (host.nbytes() && block.get() != host.data()) {
    memcpy(block.get(), host.data(), host.nbytes());
  }
  if (storage.use_count() > 1 || !may_move || !host.resizable()) {
    return copied_.emplace_back(storage, device_storage(std::move(block), host.nbytes())).second;
  }
  host.set_data_ptr_noswap(std::move(block));
  host.set_allocator(device_allocator());
  return storage;
}

at::Tensor HostCall::adopt(at::Tensor result, c10::DataPtr block) {
  c10::TensorImpl *host = result.unsafeGetTensorImpl();
  if (!host->is_cpu()) return result;
  const bool is_shared = result.use_count() > 1;
  if (is_shared) {
    const HostThread &slots = thread_;
    for (size_t i = first_slot_; i < slots.used; i++) {
      if (slots.all[i]->lent().is_same(result)) return compat::tensor_of(slots.all[i]->real);
    }
  }
  if (!is_dense(*host))
    return compat::map_parts(result, [&](const at::Tensor &part) { return adopt(part); });
  if (is_shared) return Layout(result).on(adopt_storage(host->storage(), false, std::move(block)));
  if (!claim_storage(*host->unsafe_storage().unsafeGetStorageImpl())) {
    host->set_storage_keep_dtype(adopt_storage(host->storage(), true, std::move(block)));
  }
  AliasImpl::move_to(*host, {kDeviceType, index_});
  return result;
}

}  // namespace ferrule
