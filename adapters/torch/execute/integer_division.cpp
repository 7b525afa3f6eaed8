// The least common multiple divides by the greatest common divisor, which for the lowest integer
// and an odd one may be -1. The CPU kills the process for that, and CUDA carries on.
#include <ATen/ops/result_type.h>

#include "kernels.h"
#include "op.h"

namespace ferrule {
namespace {

// The odd one becomes 1, with which the result wraps to the same. Narrower integers are divided as
// `int`, where nothing overflows.
void multiple_without_traps(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                            torch::jit::Stack *stack) {
  const at::Tensor first = (*stack)[0].toTensor(), second = (*stack)[1].toTensor();
  const at::ScalarType dtype = at::result_type(first, second);
  if (dtype == at::kInt || dtype == at::kLong) {
    const int64_t lowest = dtype == at::kInt ? INT32_MIN : INT64_MIN;
    const at::Tensor other = second.to(dtype);
    const at::Tensor overflows = first.to(dtype).eq(lowest).logical_and(other.bitwise_and(1));
    if (overflows.any().item<bool>()) (*stack)[1] = other.masked_fill(overflows, 1);
  }
  op.redispatchBoxed(keys, stack);
}

const KernelSet integer_division_kernels([](Registrar &add) {
  for (const char *name : {"lcm", "lcm_", "lcm.out"}) {
    add.add_host_kernel(name, kDispatchKey, kOneDevice,
                        c10::KernelFunction::makeFromBoxedFunction<multiple_without_traps>());
  }
});

}  // namespace
}  // namespace ferrule
