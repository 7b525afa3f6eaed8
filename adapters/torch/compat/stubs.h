// The DispatchStubs through which ATen's ops reach the CPU's arithmetic. Above a stub, the CPU and
// CUDA share their code.
#pragma once

#include <ATen/Version.h>
#include <ATen/native/DispatchStub.h>
#include <dlfcn.h>

#include "host_call.h"

namespace ferrule::compat {

// The kernel that a stub picks on this CPU. Some releases never store their pick, and the members
// that hold the candidates are declared only while PyTorch itself is compiled.
inline void *find_cpu_kernel(const std::type_info &stub) {
  std::string scope = stub.name();
  scope.pop_back();
  const std::string best = at::get_cpu_capability();
  for (const std::string_view member : {best.c_str(), best == "AVX512" ? "AVX2" : "", "DEFAULT"}) {
    const std::string symbol = c10::str("_Z", scope, member.size(), member, "E");
    const auto *kernel = static_cast<void *const *>(dlsym(RTLD_DEFAULT, symbol.c_str()));
    if (kernel && *kernel) return *kernel;
  }
  TORCH_CHECK(false, "this PyTorch exports no CPU kernel for ", c10::demangle(stub.name()));
}

template <auto &kStub, typename = std::remove_reference_t<decltype(kStub)>::FnPtr>
struct CpuStub;

// Test: host_calls_alone_take_diverted_stubs.
template <auto &kStub, typename... Parameters>
struct CpuStub<kStub, void (*)(Parameters...)> {
  // Within host calls, `kTry` comes first, and returns whether it has done the work.
  template <bool (*kTry)(Parameters...)>
  static void divert() {
    // NOLINTBEGIN(readability-redundant-parentheses): Clang adds them to a reference parameter.
    using Stub = std::remove_reference_t<decltype(kStub)>;
    static_assert(sizeof kStub == sizeof(at::native::DispatchStubImpl));
    original = reinterpret_cast<decltype(original)>(
        find_cpu_kernel(typeid(at::native::DispatchStub<typename Stub::FnPtr, Stub>)));
    reinterpret_cast<at::native::DispatchStubImpl &>(kStub).cpu_dispatch_ptr =
        reinterpret_cast<void *>(&choose<kTry>);
    // NOLINTEND(readability-redundant-parentheses)
  }

  static inline void (*original)(Parameters...) = nullptr;

 private:
  template <bool (*kTry)(Parameters...)>
  static void choose(Parameters... given) {
    if (!HostCall::running() || !kTry(given...)) original(given...);
  }
};

}  // namespace ferrule::compat
