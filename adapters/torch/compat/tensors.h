// Reaching into TensorImpl and StorageImpl.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "runtime.h"

namespace ferrule::compat {

constexpr c10::DispatchKeySet kLazyBits({c10::DispatchKey::Conjugate, c10::DispatchKey::Negative});

// Takes a tensor or a TensorImpl.
bool is_dense(const auto &tensor) { return tensor.key_set().has(c10::DispatchKey::Dense); }

using MovePart = c10::function_ref<at::Tensor(const at::Tensor &)>;

// The tensor with `move` applied to it, or to each dense part of a sparse, nested or quantized one.
at::Tensor map_parts(const at::Tensor &tensor, MovePart move);

// Gives such a tensor the moved parts of `model`, where a kernel could have replaced its own.
void take_parts(const at::Tensor &tensor, const at::Tensor &model, MovePart move);

// The same layout's key on the CPU.
inline c10::DispatchKeySet on_host(c10::DispatchKey key) {
  return c10::DispatchKeySet(c10::toRuntimePerBackendFunctionalityKey(
      c10::toFunctionalityKey(key), c10::BackendComponent::CPUBit));
}

inline at::Tensor tensor_of(c10::TensorImpl *impl) {
  return at::Tensor(
      c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(impl));
}

// A CPU tensor that can take on any other's geometry. Test: tensors_change_device.
class AliasImpl final : public c10::TensorImpl {
 public:
  explicit AliasImpl(c10::Storage storage)
      : TensorImpl(std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU),
                   caffe2::TypeMeta::Make<float>()),
        plain_keys_(key_set_) {}

  void mirror(const TensorImpl &tensor) {
    copy_generic_tensor_metadata(&tensor, this);
    device_opt_ = c10::Device(c10::kCPU);
    key_set_ = plain_keys_ | (tensor.key_set() & kLazyBits);
  }

  // Makes a CPU tensor, whose storage is the device's already, a device tensor.
  static void move_to(TensorImpl &tensor, c10::Device device) {
    constexpr c10::DispatchKeySet kHostKeys =
        c10::DispatchKeySet(c10::BackendComponent::CPUBit).add(c10::DispatchKey::AutocastCPU);
    c10::DispatchKeySet &keys = tensor.*&AliasImpl::key_set_;
    keys = c10::DispatchKeySet(c10::DispatchKeySet::RAW,
                               (keys.raw_repr() & ~kHostKeys.raw_repr()) | kDeviceKeys.raw_repr());
    tensor.*&AliasImpl::device_opt_ = device;
  }

  // The same for a CPU storage whose memory is the device's already.
  static void move_to(c10::StorageImpl &storage, c10::Device device) {
    storage._mutable_data_ptr_no_checks().unsafe_set_device(device);
    storage.set_allocator(device_allocator());
  }

 private:
  static inline const c10::DispatchKeySet kDeviceKeys =
      c10::DispatchKeySet(kBackend).add(kAutocastKey);

  c10::DispatchKeySet plain_keys_;
};

}  // namespace ferrule::compat
