// Ferrule's devices, streams, memory and generators, in PyTorch's terms.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Allocator.h>
#include <c10/core/StorageImpl.h>
#include <c10/core/Stream.h>
#include <c10/core/TensorImpl.h>
#include <ferrule/ferrule.h>

#include <atomic>

#include "compat/release.h"

// An entry point for Python, which calls it through ctypes.
#define FERRULE_EXPORT extern "C" __attribute__((visibility("default")))

namespace ferrule {

using c10::DeviceIndex;

// The slot that the adapter takes, fixed as it loads: PrivateUse1 if Python has given that a name,
// else CUDA. No other file names either, nor asks a tensor `is_cuda()`.
inline const bool kIsCudaSlot = !c10::is_privateuse1_backend_registered();
inline const c10::DeviceType kDeviceType =
    kIsCudaSlot ? c10::DeviceType::CUDA : c10::DeviceType::PrivateUse1;
inline const c10::BackendComponent kBackend =
    kIsCudaSlot ? c10::BackendComponent::CUDABit : c10::BackendComponent::PrivateUse1Bit;
inline const c10::DispatchKey kAutocastKey =
    kIsCudaSlot ? c10::DispatchKey::AutocastCUDA : c10::DispatchKey::AutocastPrivateUse1;

// The slot's key for Dense, Sparse, SparseCsr, NestedTensor, Quantized or AutogradFunctionality.
inline c10::DispatchKey device_key(c10::DispatchKey functionality) noexcept {
  return c10::toRuntimePerBackendFunctionalityKey(functionality, kBackend);
}

inline const c10::DispatchKey kDispatchKey = device_key(c10::DispatchKey::Dense);

// Takes a tensor or a TensorImpl.
template <typename Tensor>
bool is_on_device(const Tensor &tensor) {
  return kIsCudaSlot ? tensor.is_cuda() : tensor.is_privateuseone();
}

// For messages: "cuda" or "npu", and "CUDA" or "NPU".
inline std::string slot_name() { return c10::DeviceTypeName(kDeviceType, true); }
inline std::string slot_title() { return c10::DeviceTypeName(kDeviceType, false); }

// The values of cudaError_t, which reach users as `AcceleratorError.error_code`.
enum class CudaError {
  kInvalidValue = 1,
  kInvalidDevice = 101,
  kInvalidHandle = 400,
  kNotReady = 600,
  kIllegalAddress = 700,
  kAssert = 710,
  kLaunchFailure = 719,
  kNotCapturable = 900,
  kCaptureSpoilt = 901,
  kCaptureUnjoined = 904,
};

// Throws "CUDA error: <CUDA's words>", with the cause on the next line.
[[noreturn]] void throw_cuda_error(CudaError error, const std::string &cause);

// Halts the device, as a kernel's assert or illegal address spoils a CUDA context, and throws.
[[noreturn]] void throw_fault(DeviceIndex index, fe_fault_kind kind, const std::string &cause);

// Throws what CUDA PyTorch would for the same fault.
[[noreturn]] void throw_status(fe_status status);

inline void check(fe_status status) {
  if (C10_UNLIKELY(status != FE_OK)) throw_status(status);
}

// Keeps the exception in flight for Python, and returns its description.
const char *describe_current_exception() noexcept;

// The body of an entry point: returns null, or "<exception type>: <message>".
template <typename Body>
const char *guarded(Body &&body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return describe_current_exception();
  }
}

// Each device that has been looked up. Their handles never change.
inline std::atomic<fe_device *> known_devices[FE_MAX_DEVICES];
fe_device *look_up_device(DeviceIndex index);

// A negative index means the current device.
inline fe_device *device_at(DeviceIndex index) {
  fe_device *known = index >= 0 && index < FE_MAX_DEVICES ? known_devices[index].load() : nullptr;
  return known ? known : look_up_device(index);
}

DeviceIndex current_index();
fe_stream *current_stream(DeviceIndex index);
fe_stream *unwrap(c10::Stream stream);
fe_stream *adopt_stream(DeviceIndex index, uintptr_t native);

inline fe_addr address_of(const void *pointer) { return reinterpret_cast<fe_addr>(pointer); }

inline void *pointer_to(fe_addr address) {
  return reinterpret_cast<void *>(address);  // NOLINT(performance-no-int-to-ptr)
}

// Whether a dense tensor's elements all lie in its storage, which can be shrunk or freed under it.
// Throws if it is the result of a graph that has been overwritten.
inline bool fits_storage(const c10::TensorImpl &tensor) {
  if (!tensor.numel()) return true;
  int64_t count = tensor.numel();
  if (!tensor.is_contiguous()) {
    const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
    count = 1;
    for (size_t dim = 0; dim < sizes.size(); dim++) count += (sizes[dim] - 1) * strides[dim];
  }
  const c10::StorageImpl &storage = *tensor.storage().unsafeGetStorageImpl();
  return (tensor.storage_offset() + count) * tensor.itemsize() <= storage.nbytes() &&
         storage.data();
}

inline bool is_narrow(at::ScalarType dtype) { return dtype == at::kHalf || dtype == at::kBFloat16; }

// Nothing if the runtime has no such dtype.
inline std::optional<fe_dtype> runtime_dtype(at::ScalarType dtype) {
  static constexpr std::pair<at::ScalarType, fe_dtype> kDtypes[] = {
      {at::kFloat, FE_FLOAT32},  {at::kHalf, FE_FLOAT16},  {at::kBFloat16, FE_BFLOAT16},
      {at::kDouble, FE_FLOAT64}, {at::kBool, FE_BOOL},     {at::kChar, FE_INT8},
      {at::kShort, FE_INT16},    {at::kInt, FE_INT32},     {at::kLong, FE_INT64},
      {at::kByte, FE_UINT8},     {at::kUInt16, FE_UINT16}, {at::kUInt32, FE_UINT32},
      {at::kUInt64, FE_UINT64}};
  for (const auto &[theirs, ours] : kDtypes) {
    if (theirs == dtype) return ours;
  }
  return std::nullopt;
}

// Spares every op a look at its stream while nothing is being captured.
inline std::atomic<int> captures_under_way;

// The graph that the device's current stream is being captured into, or null.
inline fe_graph *capturing_graph(DeviceIndex index) {
  if (C10_LIKELY(!captures_under_way.load(std::memory_order_relaxed))) return nullptr;
  return fe_stream_graph(current_stream(index));
}

// Call wherever CUDA would make the host wait. That fails during a capture, and under
// `torch.cuda.set_sync_debug_mode`.
void note_synchronization();

// Synchronises, or throws what a signal handler raises. Nothing that the throw would free may be
// lent to queued work.
void await(fe_device *device);
void await(fe_stream *stream);
void await(fe_event *event);

c10::Allocator *device_allocator();
c10::Allocator *pinned_allocator();

// A block for the device's current stream.
c10::DataPtr allocate_on(DeviceIndex index, size_t size_bytes);
c10::DataPtr allocate_on(DeviceIndex index, fe_stream *stream, size_t size_bytes);

// Whether `data` owns a block of that device, whatever device it claims to be on.
bool is_block_of(DeviceIndex index, const c10::DataPtr &data);

// Moves a device storage to a block of another size, keeping what fits.
void resize_storage(c10::StorageImpl &storage, size_t size_bytes);

at::Generator make_generator(DeviceIndex index);
const at::Generator &default_generator(DeviceIndex index);

// The generator that an op on that device draws from.
fe_generator *generator_for(const std::optional<at::Generator> &given, DeviceIndex index);

enum class Blas { kPlain, kLt };

// Allocates what PyTorch would for one call of cuBLAS or cuBLASLt, and keeps it if PyTorch would.
void use_blas_workspace(DeviceIndex index, Blas library = Blas::kPlain);

void install_guard();
void install_allocators();
void install_kernels();

}  // namespace ferrule
