// Running PyTorch's CPU kernels on device tensors.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/SmallVector.h>

#include "runtime.h"

namespace ferrule {

// `kOverwrite` promises to set every element, and to read none.
enum class Access { kRead, kWrite, kOverwrite };

// What a kernel leaves out as it calls other ops.
constexpr c10::DispatchKeySet kAboveKernels =
    c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;

struct TensorSlot;
struct HostThread;
class Steering;

// One op's visit to the host. It waits for the device's current stream, lends out CPU aliases of
// device tensors, and turns CPU results into device tensors. Aliases share the device's memory
// where the host can address it. Elsewhere they are staged: copies of the span that a tensor
// covers, of which only what the kernel wrote goes back.
//
//   HostCall call(self.device().index());
//   at::Tensor result = at::sin(call.alias(self));
//   call.finish();
//   return call.adopt(std::move(result));
class HostCall {
 public:
  // A rehearsal is on stand-ins: it waits for nothing, and its faults do not halt the device.
  explicit HostCall(DeviceIndex index, bool is_rehearsal = false);
  ~HostCall();
  HostCall(const HostCall &) = delete;
  HostCall &operator=(const HostCall &) = delete;

  DeviceIndex index() const { return index_; }
  bool is_staged() const { return is_staged_; }

  // For a kernel that may reach past its tensors' own elements.
  void stage_whole_storages() { stages_whole_storages_ = true; }

  // For a kernel that sets every element of what it writes, which spares finding out which it did.
  void assume_whole_writes() { has_whole_writes_ = true; }

  // For a kernel that may write only a few elements, of a tensor that the machine has no room for.
  void expect_sparse_writes() { has_sparse_writes_ = true; }

  // A tensor that is not on a device comes back as it is. `tensor` must outlive this call.
  at::Tensor &alias(const at::Tensor &tensor, Access access = Access::kRead);

  // Ends the kernel's part: what it wrote to aliases, or resized, reaches the device's tensors.
  void finish();

  // The device tensor for a result. For an alias, that is the tensor that it stands for.
  // Its elements go into `block`, if that is given.
  at::Tensor adopt(at::Tensor result, c10::DataPtr block = {});

  // Device memory that passes for the host's.
  c10::DataPtr draw(size_t size_bytes) const;

  static HostCall *running();

  const bool is_rehearsal;

  // The latest tensor that `alias` found to be on the host already.
  const c10::TensorImpl *host_argument = nullptr;

  // For the CPU allocator: what serves it, or else a bit for each allocation that is to be drawn.
  Steering *steering = nullptr;
  uint32_t drawn_turns = 0;

 private:
  TensorSlot &slot_for(const at::Tensor &tensor);
  void lend_storage(TensorSlot &slot, Access access);
  void stage(TensorSlot &slot, TensorSlot &owner, Access access) const;
  void unstage(TensorSlot &owner) const;
  void write_back(TensorSlot &slot);
  void write_back_storage(TensorSlot &slot);
  bool claim_storage(c10::StorageImpl &host);
  c10::Storage adopt_storage(const c10::Storage &storage, bool may_move, c10::DataPtr block = {});

  DeviceIndex index_;
  fe_stream *stream_;
  HostThread &thread_;
  bool is_staged_, stages_whole_storages_ = false;
  bool has_whole_writes_ = false, has_sparse_writes_ = false;
  HostCall *outer_;
  c10::impl::ExcludeDispatchKeyGuard below_autograd_;
  size_t first_slot_;

  // Results that were copied, for those that share a storage.
  c10::SmallVector<std::pair<c10::Storage, c10::Storage>, 0> copied_;
};

// Counts a staged host call as a fallback, for as long as this lives. Under the option
// `no_fallback` the kernel still runs, so that bad arguments get PyTorch's own error.
class Fallback {
 public:
  explicit Fallback(const char *name) : name_(name) {
    if (fe_fallback_begin(name, &token_) != FE_OK) refusal_ = fe_last_error();
  }
  ~Fallback() {
    if (!refusal_) fe_fallback_end(name_, token_);
  }
  Fallback(const Fallback &) = delete;
  Fallback &operator=(const Fallback &) = delete;

  // Call it after the kernel, and before `HostCall::finish`.
  void require_allowed() const { TORCH_CHECK_NOT_IMPLEMENTED(!refusal_, *refusal_); }

 private:
  const char *name_;
  int64_t token_ = 0;
  std::optional<std::string> refusal_;
};

// The device whose op is running, in a host call or not.
inline DeviceIndex running_index() {
  const HostCall *call = HostCall::running();
  return call ? call->index() : current_index();
}

// Sparse, nested and quantized tensors, which are made of dense ones.
at::Tensor alias_parts(HostCall &call, const at::Tensor &tensor, Access access);

// A stand-in for a captured op's argument. As on CUDA, it keeps a device tensor's address, but not
// its memory, alive.
at::Tensor freeze(const at::Tensor &tensor);

// Throws if the memory at a frozen tensor's address has gone back to the driver.
void check_backed(const at::Tensor &frozen);

// Adds work to the graph that is being captured on the device's current stream.
void capture_call(DeviceIndex index, std::function<void()> work);

// Puts an allocator that knows about host calls in front of the CPU's.
void install_host_allocator();

}  // namespace ferrule
