// How the files of kernels/ give an op a kernel of its own, in place of the generic one.
#pragma once

#include "compat/boxing.h"
#include "facts.h"
#include "host_call.h"

namespace ferrule {

// `name` is an op of ATen's, as in "add.Tensor". One that this PyTorch lacks is passed over.
class Registrar {
 public:
  // The kernel, given as TORCH_FN(f), gets the device's own tensors.
  template <typename Function>
  void device(const char *name, Function function, c10::DispatchKey key = kDispatchKey) {
    add_device_kernel(name, key, compat::make_boxed(function.func_ptr()));
  }

  // As `device`, for the commonest ops: quicker to call, but slow to compile.
  template <typename Function>
  void unboxed(const char *name, Function function) {
    add_device_kernel(name, kDispatchKey, c10::KernelFunction::makeFromUnboxedFunction(function));
  }

  // The kernel runs in a host call: it gets CPU tensors and returns them.
  template <typename Function>
  void host(const char *name, Function function, uint32_t traits = kOneDevice) {
    add_host_kernel(name, kDispatchKey, traits, compat::make_boxed(function.func_ptr()));
  }

  // The CPU's kernel is written in other ops, and so gets the device's own tensors.
  void generic(const char *name, c10::DispatchKey key = kDispatchKey);

  // Gives an op's out= form a kernel that calls the `functional` form and copies its results.
  void out_form(const char *name, const char *functional);

  // As `host`, for an op and its out= form. The copy into out= takes none of the device's memory.
  template <typename Function>
  void host_with_out(const char *name, const char *out_name, Function function) {
    host(name, function);
    add_host_out_form(out_name, compat::make_boxed(function.func_ptr()));
  }

  void add_device_kernel(const char *name, c10::DispatchKey key, c10::KernelFunction kernel);
  void add_host_out_form(const char *name, c10::KernelFunction functional);

  // Without a `substitute`, whatever the op would run on the CPU.
  void add_host_kernel(const char *name, c10::DispatchKey key, uint32_t traits,
                       c10::KernelFunction substitute = {});
};

// A file defines one of these, at namespace scope. Its function runs when the adapter is installed.
struct KernelSet {
  explicit KernelSet(void (*add)(Registrar &)) noexcept : add(add), next(first) { first = this; }

  void (*add)(Registrar &);
  const KernelSet *next;
  static inline const KernelSet *first = nullptr;
};

}  // namespace ferrule
