// An op's kernel for the device, and the three ways to execute a call of it.
#pragma once

#include "host_call.h"
#include "plan.h"

namespace ferrule {

namespace translated {
struct Translation;
}

class Op : public OpFacts {
 public:
  // `key` is the device's dispatch key. Without a `substitute`, the op's own CPU kernel runs.
  Op(c10::OperatorHandle handle, c10::DispatchKey key, uint32_t traits,
     c10::KernelFunction substitute = {}, bool rounds_factors = false);

  void call(torch::jit::Stack &stack) const;

  // Runs the kernel, and returns its results as they are on the host.
  torch::jit::Stack compute(HostCall &call, Arguments arguments) const;

  // Runs the CPU's kernel, or the substitute, on a stack of host values.
  void run(torch::jit::Stack &stack) const;

  // Whether arguments need nothing but aliasing, so that `make_unboxed_kernel` may serve.
  bool is_plain() const;

  // Rethrows the exception in flight from the CPU's kernel, as CUDA would have raised it.
  [[noreturn]] void rethrow_like_cuda() const;

  const c10::DispatchKeySet host_keys;
  const bool rounds_factors;
  mutable std::vector<std::atomic<uint64_t>> known_kinds;  // See `CallKind`.

 private:
  c10::IValue to_host(HostCall &call, size_t position, const c10::IValue &argument) const;

  c10::KernelFunction substitute_;
  // It takes the calls that use TF32, so that a graph keeps to the settings of its capture.
  std::unique_ptr<const Op> rounding_twin_;
  const translated::Translation *translation_ = nullptr;
  int generator_position_ = -1;
};

// Each of these returns what the op does. translated.h has the third.
torch::jit::Stack run_on_host(const Op &op, DeviceIndex index, Arguments arguments);
torch::jit::Stack capture(const Op &op, DeviceIndex index, Arguments arguments);

// `name` is as in "add.Tensor". Nothing if this PyTorch lacks the op.
std::optional<c10::OperatorHandle> find_aten_op(std::string_view name);

// Runs the op in float32 if its traits and dtypes call for that, and says whether it did.
bool run_widened(const Op &op, torch::jit::Stack &stack);

// Likewise, if it is a product of a few rows with a large matrix. The op makes its own result.
bool run_if_thin(const Op &op, torch::jit::Stack &stack);

// Runs the op on rounded copies of its factors.
void run_in_tf32(const Op &op, torch::jit::Stack &stack);

// For the commonest signatures, a kernel that skips boxing; otherwise an invalid one.
c10::KernelFunction make_unboxed_kernel(const Op &op);

// Has a kernel that was just registered report its calls, if ops are being watched.
void watch_kernel(const c10::OperatorHandle &op, c10::DispatchKey key);

}  // namespace ferrule
