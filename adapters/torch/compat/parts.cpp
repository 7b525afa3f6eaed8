// Sparse, nested and quantized tensors in a host call. Each crosses as the dense tensors that it is
// made of, and is put together again on the other side. Test: tensors_are_rebuilt_from_parts.
#include <ATen/NestedTensorImpl.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/quantized/QTensorImpl.h>
#include <ATen/quantized/Quantizer.h>
#include <c10/core/DeviceGuard.h>

#include "compat/tensors.h"
#include "host_call.h"
#include "plan.h"
#include "unsupported.h"

namespace ferrule {
namespace {

using compat::MovePart;

// An alias holds the device's parts, since a host call needs them to outlive it.
template <typename Impl>
struct Holding final : Impl {
  using Impl::Impl;
  std::vector<at::Tensor> held;
};

template <typename Impl>
Impl &impl_of(const at::Tensor &tensor) {
  return *static_cast<Impl *>(tensor.unsafeGetTensorImpl());
}

template <typename Impl, typename... Arguments>
at::Tensor assemble(std::vector<at::Tensor> *held, Arguments &&...arguments) {
  if (!held) return at::detail::make_tensor<Impl>(std::forward<Arguments>(arguments)...);
  at::Tensor made = at::detail::make_tensor<Holding<Impl>>(std::forward<Arguments>(arguments)...);
  impl_of<Holding<Impl>>(made).held = std::move(*held);
  return made;
}

c10::DispatchKeySet keys_on(c10::Device device, c10::DispatchKey functionality) {
  return c10::DispatchKeySet(c10::toRuntimePerBackendFunctionalityKey(
      functionality, device.is_cpu() ? c10::BackendComponent::CPUBit : kBackend));
}

at::Tensor whole_storage(const at::Tensor &tensor, at::ScalarType dtype) {
  const auto count = static_cast<int64_t>(tensor.storage().nbytes() / c10::elementSize(dtype));
  return Layout(count, dtype).on(tensor.storage());
}

at::QuantizerPtr moved_quantizer(const at::Tensor &tensor, MovePart move) {
  at::QuantizerPtr quantizer = impl_of<at::QTensorImpl>(tensor).quantizer();
  const auto *channels = dynamic_cast<at::PerChannelAffineQuantizer *>(quantizer.get());
  if (!channels) return quantizer;
  return at::make_per_channel_affine_quantizer(move(channels->scales()),
                                               move(channels->zero_points()), channels->axis(),
                                               tensor.scalar_type());
}

void copy_geometry(const at::Tensor &to, const at::Tensor &from) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(),
                                                  from.storage_offset());
}

void fill_coo(const at::Tensor &to, const at::SparseTensorImpl &from, const at::Tensor &indices,
              const at::Tensor &values) {
  auto &impl = impl_of<at::SparseTensorImpl>(to);
  // A detached tensor may have its values changed, but not its structure.
  if (impl.sizes() != from.sizes() || impl.sparse_dim() != from.sparse_dim() ||
      !impl.indices().is_same(indices) || !impl.values().is_same(values)) {
    impl.raw_resize_(from.sparse_dim(), from.dense_dim(), from.sizes());
    impl.set_indices_and_values_unsafe(indices, values);
  }
  if (impl.coalesced() != from.coalesced()) impl.set_coalesced(from.coalesced());
}

// A tensor like `tensor`, made of its moved parts. It takes over `held`, which `move` may fill.
at::Tensor rebuild(const at::Tensor &tensor, MovePart move, std::vector<at::Tensor> *held) {
  if (tensor.is_nested()) {
    const auto &from = impl_of<at::native::NestedTensorImpl>(tensor);
    const at::Tensor buffer = move(whole_storage(tensor, tensor.scalar_type()));
    return assemble<at::native::NestedTensorImpl>(held, buffer, from.get_nested_sizes(),
                                                  from.get_nested_strides(),
                                                  from.get_storage_offsets());
  }
  if (tensor.is_quantized()) {
    const at::Tensor bytes = move(whole_storage(tensor, at::kByte));
    at::Tensor made = assemble<at::QTensorImpl>(
        held, c10::Storage(bytes.storage()), keys_on(bytes.device(), c10::DispatchKey::Quantized),
        tensor.dtype(), moved_quantizer(tensor, move));
    copy_geometry(made, tensor);
    return made;
  }
  if (tensor.is_sparse()) {
    const auto &from = impl_of<at::SparseTensorImpl>(tensor);
    const at::Tensor indices = move(from.indices()), values = move(from.values());
    const c10::DeviceGuard guard(values.device());
    at::Tensor made = assemble<at::SparseTensorImpl>(
        held, keys_on(values.device(), c10::DispatchKey::Sparse), tensor.dtype());
    fill_coo(made, from, indices, values);
    return made;
  }
  if (!tensor.key_set().has(c10::DispatchKey::SparseCsr)) {
    throw_unsupported("Ferrule does not support ", tensor.toString());
  }
  const auto &from = impl_of<at::SparseCsrTensorImpl>(tensor);
  const at::Tensor compressed = move(from.compressed_indices()), plain = move(from.plain_indices()),
                   values = move(from.values());
  at::Tensor made =
      assemble<at::SparseCsrTensorImpl>(held, keys_on(values.device(), c10::DispatchKey::SparseCsr),
                                        values.device(), tensor.layout(), tensor.dtype());
  impl_of<at::SparseCsrTensorImpl>(made).set_member_tensors(compressed, plain, values,
                                                            tensor.sizes());
  return made;
}

}  // namespace

at::Tensor alias_parts(HostCall &call, const at::Tensor &tensor, Access access) {
  std::vector<at::Tensor> held;
  const auto lend = [&](const at::Tensor &part) {
    return call.alias(held.emplace_back(part), access);
  };
  return rebuild(tensor, lend, &held);
}

at::Tensor compat::map_parts(const at::Tensor &tensor, MovePart move) {
  if (!tensor.defined()) return tensor;
  return is_dense(tensor) ? move(tensor) : rebuild(tensor, move, nullptr);
}

void compat::take_parts(const at::Tensor &tensor, const at::Tensor &model, MovePart move) {
  if (tensor.is_nested()) return;
  if (tensor.is_quantized()) {
    impl_of<at::QTensorImpl>(tensor).set_quantizer_(moved_quantizer(model, move));
    if (tensor.sizes() != model.sizes()) copy_geometry(tensor, model);
  } else if (tensor.is_sparse()) {
    const auto &from = impl_of<at::SparseTensorImpl>(model);
    fill_coo(tensor, from, move(from.indices()), move(from.values()));
  } else {
    const auto &from = impl_of<at::SparseCsrTensorImpl>(model);
    impl_of<at::SparseCsrTensorImpl>(tensor).set_member_tensors(move(from.compressed_indices()),
                                                                move(from.plain_indices()),
                                                                move(from.values()), model.sizes());
  }
}

}  // namespace ferrule
