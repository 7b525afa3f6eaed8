// What ATen asks about the device, and the adapter's installation.
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include <array>
#include <map>
#include <mutex>

#include "compat/cudnn.h"
#include "compat/slot.h"
#include "cudnn.h"
#include "unsupported.h"

namespace ferrule {
namespace {

// Host memory given to cudaHostRegister. It counts as pinned; copies of it finish before they
// return.
class RegisteredMemory {
 public:
  bool add(uintptr_t start, size_t size_bytes) {
    const std::lock_guard lock(mutex_);
    if (overlaps(start, size_bytes)) return false;
    ends_[start] = start + size_bytes;
    return true;
  }

  bool remove(uintptr_t start) {
    const std::lock_guard lock(mutex_);
    return ends_.erase(start) > 0;
  }

  bool contains(const void *pointer) {
    const std::lock_guard lock(mutex_);
    return overlaps(address_of(pointer), 1);
  }

 private:
  bool overlaps(uintptr_t start, size_t size_bytes) const {
    const auto after = ends_.lower_bound(start + size_bytes);
    return after != ends_.begin() && std::prev(after)->second > start;
  }

  std::mutex mutex_;
  std::map<uintptr_t, uintptr_t> ends_;
};

RegisteredMemory &registered_memory() {
  static auto *memory = new RegisteredMemory;
  return *memory;
}

thread_local bool is_cuda_hidden;

template <typename Interface>
class DeviceHooks : public Interface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return deviceCount() > 0; }
  void init() const override { check(fe_start()); }
  bool hasPrimaryContext(DeviceIndex) const override { return fe_is_started(); }

  DeviceIndex deviceCount() const override {
    int count;
    return fe_device_count(&count) == FE_OK ? static_cast<DeviceIndex>(count) : DeviceIndex{0};
  }

  DeviceIndex getCurrentDevice() const override {
    return fe_is_started() ? current_index() : DeviceIndex{0};
  }

  void setCurrentDevice(DeviceIndex index) const override {
    check(fe_device_set_current(device_at(index)));
  }

  DeviceIndex exchangeDevice(DeviceIndex index) const override {
    const DeviceIndex previous = getCurrentDevice();
    setCurrentDevice(index);
    return previous;
  }

  DeviceIndex maybeExchangeDevice(DeviceIndex index) const override {
    return exchangeDevice(index);
  }

  c10::Device getDeviceFromPtr(void *data) const override {
    fe_device *device;
    TORCH_CHECK(fe_memory_owner(address_of(data), &device) == FE_OK,
                "The specified pointer resides on host memory and is not registered with any ",
                slot_title(), " device.");
    return {kDeviceType, static_cast<DeviceIndex>(fe_device_index(device))};
  }

  bool isPinnedPtr(const void *data) const override {
    return fe_pinned_contains(data) || registered_memory().contains(data);
  }

  c10::Allocator *getPinnedMemoryAllocator() const override { return pinned_allocator(); }

  const at::Generator &getDefaultGenerator(DeviceIndex index) const override {
    return default_generator(index);
  }

  at::Generator getNewGenerator(DeviceIndex index) const override { return make_generator(index); }
};

class RenamedHooks final : public DeviceHooks<at::PrivateUse1HooksInterface> {
 public:
  void resizePrivateUse1Bytes(const c10::Storage &storage, size_t size_bytes) const override {
    resize_storage(*storage.unsafeGetStorageImpl(), size_bytes);
  }
};

// Until the runtime starts no tensor is on a device, and asking must not start it.
int current_capability() {
  if (!fe_is_started()) return INT_MAX;
  const fe_device_info &card = *fe_device_properties(device_at(-1));
  return card.capability_major * 10 + card.capability_minor;
}

// With cuDNN there, PyTorch's own code chooses its ops where CUDA's would. cuSOLVER and the like
// stay absent, so that composite ops take their generic paths.
class CudaHooks final : public DeviceHooks<at::CUDAHooksInterface> {
 public:
  bool hasCUDA() const override { return isAvailable() && !is_cuda_hidden; }
  int getNumGPUs() const override { return deviceCount(); }
  DeviceIndex current_device() const override { return getCurrentDevice(); }
  c10::Allocator *getCUDADeviceAllocator() const override { return device_allocator(); }

  void deviceSynchronize(DeviceIndex index) const override {
    check(fe_device_synchronize(device_at(index)));
  }

  const at::cuda::NVRTC &nvrtc() const override {
    throw_unsupported(
        "Ferrule cannot compile CUDA source: that needs NVIDIA's hardware or binaries");
  }

  bool hasCuDNN() const override { return true; }
  bool compiledWithCuDNN() const override { return true; }
  bool supportsDilatedConvolutionWithCuDNN() const override { return true; }
  bool supportsDepthwiseConvolutionWithCuDNN() const override { return current_capability() >= 70; }
  bool supportsBFloat16ConvolutionWithCuDNNv8() const override {
    return current_capability() >= 80;
  }
  bool supportsBFloat16RNNWithCuDNN() const override { return current_capability() >= 80; }
  long versionCuDNN() const override { return cudnn_version(); }
  long versionRuntimeCuDNN() const override { return cudnn_version(); }
  double batchnormMinEpsilonCuDNN() const override { return 0; }

  std::string showConfig() const override {
    return std::string("  - CUDA is emulated by Ferrule ") + fe_version() + "\n";
  }

  // No FFT plan is ever cached; only the limit is kept.
  int64_t cuFFTGetPlanCacheSize(DeviceIndex) const override { return 0; }
  void cuFFTClearPlanCache(DeviceIndex) const override {}

  int64_t cuFFTGetPlanCacheMaxSize(DeviceIndex index) const override {
    return plan_limit(index).value_or(4096);
  }

  void cuFFTSetPlanCacheMaxSize(DeviceIndex index, int64_t limit) const override {
    TORCH_CHECK(limit >= 0, "cuFFT plan cache size must be non-negative, but got ", limit);
    plan_limit(index) = limit;
  }

 private:
  static std::optional<int64_t> &plan_limit(DeviceIndex index) {
    static std::array<std::optional<int64_t>, FE_MAX_DEVICES> limits;
    return limits[fe_device_index(device_at(index))];
  }
};

}  // namespace

// cuDNN 9.11 dropped the cards before Turing.
long cudnn_version() { return current_capability() < 75 ? 91002 : compat::kCudnnVersion; }

FERRULE_EXPORT const char *ferrule_torch_cudnn_version(int64_t *out_version) {
  return guarded([&] {
    if (at::detail::getCUDAHooks().hasCUDA()) check(fe_start());
    *out_version = cudnn_version();
  });
}

FERRULE_EXPORT const char *ferrule_torch_install() {
  return guarded([] {
    check(compat::follow_release());
    if (kIsCudaSlot) {
      compat::replace_cuda_hooks<CudaHooks>();
    } else {
      at::RegisterPrivateUse1HooksInterface(new RenamedHooks);
    }
    install_guard();
    install_allocators();
    install_kernels();
  });
}

// The profiler starts NVIDIA's CUPTI if it sees CUDA, whatever it is asked to record.
FERRULE_EXPORT const char *ferrule_torch_hide_cuda(int64_t is_hidden) {
  is_cuda_hidden = is_hidden != 0;
  return nullptr;
}

FERRULE_EXPORT const char *ferrule_torch_register_host_memory(uintptr_t start, size_t size_bytes,
                                                              int64_t *out_is_done) {
  return guarded([&] {
    *out_is_done =
        !fe_pinned_contains(pointer_to(start)) && registered_memory().add(start, size_bytes);
  });
}

FERRULE_EXPORT const char *ferrule_torch_unregister_host_memory(uintptr_t start,
                                                                int64_t *out_is_done) {
  return guarded([&] { *out_is_done = registered_memory().remove(start); });
}

// A stream outside PyTorch's pool, on the current device.
FERRULE_EXPORT const char *ferrule_torch_create_stream(uintptr_t *out_native) {
  return guarded([&] {
    fe_stream *stream;
    check(fe_stream_create(device_at(-1), FE_PRIORITY_NORMAL, &stream));
    *out_native = fe_stream_native(stream);
  });
}

}  // namespace ferrule
