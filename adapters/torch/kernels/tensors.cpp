// Making, viewing and resizing tensors. No element is read, so nothing waits for the stream.
#include <ATen/EmptyTensor.h>
#include <ATen/core/TensorBody.h>
#include <ATen/native/Resize.h>
#include <ATen/native/ResizeCommon.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>

#include "kernels.h"

namespace ferrule {
namespace {

const c10::DispatchKeySet kDeviceKeys(kDispatchKey);

template <typename Make>
at::Tensor make_tensor_on(std::optional<at::Device> device, std::optional<bool> is_pinned,
                          Make &&make) {
  TORCH_CHECK(!is_pinned.value_or(false), "Only dense CPU tensors can be pinned");
  const c10::DeviceGuard guard(device.value_or(at::Device(kDeviceType)));
  at::Tensor tensor = make();
  const at::Context &context = at::globalContext();
  if (C10_UNLIKELY(context.deterministicAlgorithms() &&
                   context.deterministicFillUninitializedMemory())) {
    at::native::fill_empty_deterministic_(tensor);
  }
  return tensor;
}

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout>, std::optional<at::Device> device,
                 std::optional<bool> is_pinned, std::optional<at::MemoryFormat> format) {
  return make_tensor_on(device, is_pinned, [&] {
    return at::detail::empty_generic(sizes, device_allocator(), kDeviceKeys,
                                     c10::dtype_or_default(dtype), format);
  });
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                         std::optional<at::Device> device, std::optional<bool> is_pinned) {
  return make_tensor_on(device, is_pinned, [&] {
    return at::detail::empty_strided_generic(sizes, strides, device_allocator(), kDeviceKeys,
                                             c10::dtype_or_default(dtype));
  });
}

// A tensor that is known to be zero and has no memory; forward-mode autograd uses them.
at::Tensor zero_tensor(at::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                       std::optional<at::Layout>, std::optional<at::Device> device,
                       std::optional<bool>) {
  const DeviceIndex index = device && device->has_index() ? device->index() : current_index();
  at::native::ZeroTensorAllocator allocator({kDeviceType, index});
  at::Tensor zeros =
      at::detail::empty_generic(sizes, &allocator, kDeviceKeys.add(c10::DispatchKey::ZeroTensor),
                                c10::dtype_or_default(dtype), std::nullopt);
  zeros.storage().unsafeGetStorageImpl()->set_allocator(device_allocator());
  return zeros;
}

// Sets the geometry, growing the storage first so that running out of memory changes nothing.
void reshape_storage(const at::Tensor &self, at::IntArrayRef sizes, at::OptionalIntArrayRef strides,
                     int64_t offset) {
  c10::TensorImpl &impl = *self.unsafeGetTensorImpl();
  at::detail::check_size_nonnegative(sizes);
  const size_t size_bytes =
      strides ? at::detail::computeStorageNbytes(sizes, *strides, impl.itemsize(), offset)
              : at::detail::computeStorageNbytesContiguous(sizes, impl.itemsize(), offset);
  c10::StorageImpl &storage = *impl.storage().unsafeGetStorageImpl();
  if (size_bytes > storage.nbytes() && c10::multiply_integers(sizes)) {
    resize_storage(storage, size_bytes);
  }
  if (strides) {
    impl.set_sizes_and_strides(sizes, *strides);
  } else {
    impl.set_sizes_contiguous(sizes);
  }
  impl.set_storage_offset(offset);
}

const at::Tensor &resize(const at::Tensor &self, at::IntArrayRef sizes,
                         std::optional<at::MemoryFormat> format) {
  const auto old_bytes = static_cast<int64_t>(self.storage().nbytes());
  if (self.sizes() != sizes) reshape_storage(self, sizes, std::nullopt, self.storage_offset());
  if (format) {
    TORCH_CHECK(*format != at::MemoryFormat::Preserve, "Unsupported memory format", *format);
    self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  }
  const at::Context &context = at::globalContext();
  if (context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory()) {
    at::native::fill_resize_deterministic_(self, old_bytes);
  }
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): the op's signature.
}

at::Tensor &set_storage(at::Tensor &self, at::Storage storage, int64_t offset,
                        at::IntArrayRef sizes, at::IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides);
  reshape_storage(self, sizes, strides.data() ? at::OptionalIntArrayRef(strides) : std::nullopt,
                  offset);
  return self;
}

at::Tensor &set_empty(at::Tensor &self) {
  at::Storage storage(at::Storage::use_byte_size_t(), 0, allocate_on(self.device().index(), 0),
                      device_allocator(), true);
  return set_storage(self, std::move(storage), 0, {0}, {});
}

at::Tensor &set_whole_storage(at::Tensor &self, at::Storage storage) {
  return at::native::set_(self, std::move(storage));
}

void record_stream(at::Tensor &self, c10::Stream stream) {
  c10::impl::getDeviceGuardImpl(kDeviceType)
      ->recordDataPtrOnStream(self.storage().data_ptr(), stream);
}

const KernelSet tensor_kernels([](Registrar &add) {
  add.unboxed("empty.memory_format", TORCH_FN(empty));
  add.unboxed("empty_strided", TORCH_FN(empty_strided));
  add.device("_efficientzerotensor", TORCH_FN(zero_tensor));
  add.unboxed("resize_", TORCH_FN(resize));
  add.device("set_", TORCH_FN(set_empty));
  add.device("set_.source_Storage", TORCH_FN(set_whole_storage));
  add.device("set_.source_Storage_storage_offset", TORCH_FN(set_storage));
  add.device("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  add.device("is_set_to", TORCH_FN(at::native::is_set_to));
  add.device("record_stream", TORCH_FN(record_stream));
  add.unboxed("view", TORCH_FN(at::native::view));
  add.unboxed("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  add.unboxed("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  add.device("unfold", TORCH_FN(at::native::unfold));
  add.device("view_as_real", TORCH_FN(at::native::view_as_real));
  add.device("view_as_complex", TORCH_FN(at::native::view_as_complex));
  add.generic("channel_shuffle");  // Off the CPU, it is a copy between views.
});

}  // namespace
}  // namespace ferrule
