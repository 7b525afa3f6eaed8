// The DispatchStubs through which ATen's ops reach the CPU's arithmetic. Above a stub, the CPU and
// CUDA share their code.
#pragma once

#include <ATen/native/DispatchStub.h>

#include "host_call.h"

namespace ferrule::compat {

template <auto &kStub, typename = typename std::remove_reference_t<decltype(kStub)>::FnPtr>
struct CpuStub;

// Test: host_calls_alone_take_diverted_stubs.
template <auto &kStub, typename... Parameters>
struct CpuStub<kStub, void (*)(Parameters...)> {
  // Within host calls, `kTry` comes first, and returns whether it has done the work. A stub picks
  // its kernel for this CPU at its first use, which `use` must bring about.
  template <bool (*kTry)(Parameters...)>
  static void divert(c10::function_ref<void()> use) {
    static_assert(sizeof kStub == sizeof(at::native::DispatchStubImpl));
    std::atomic<void *> &picked =
        reinterpret_cast<at::native::DispatchStubImpl &>(kStub).cpu_dispatch_ptr;
    if (!picked) use();
    original = reinterpret_cast<decltype(original)>(picked.load());
    TORCH_CHECK(original, "an op of this PyTorch no longer uses ", typeid(kStub).name());
    picked = reinterpret_cast<void *>(&choose<kTry>);
  }

  static inline void (*original)(Parameters...) = nullptr;

 private:
  template <bool (*kTry)(Parameters...)>
  static void choose(Parameters... given) {
    if (!HostCall::running() || !kTry(given...)) original(given...);
  }
};

}  // namespace ferrule::compat
