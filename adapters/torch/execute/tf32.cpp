// Rounding factors before the kernel that multiplies them.
#include "tf32.h"

#include <c10/core/CPUAllocator.h>

#include "op.h"

namespace ferrule {

at::Tensor rounded_to_tf32(const at::Tensor &tensor) {
  for (int64_t dim = 0; dim < tensor.dim(); dim++) {
    if (!tensor.stride(dim) && tensor.size(dim) > 1) {
      return rounded_to_tf32(tensor.narrow(dim, 0, 1)).expand(tensor.sizes());
    }
  }
  Layout layout(tensor);
  layout.restride_like(tensor);
  at::Tensor rounded =
      layout.allocate(tensor.is_cpu() ? c10::GetCPUAllocator() : device_allocator());
  const at::Tensor &dense = tensor.is_non_overlapping_and_dense() ? tensor : rounded.copy_(tensor);
  const auto *from = static_cast<const float *>(dense.const_data_ptr());
  auto *to = static_cast<float *>(rounded.mutable_data_ptr());
  const auto count = static_cast<int64_t>(dense.nbytes() / sizeof(float));
  if (tensor.is_cpu()) {
    fe_round_tf32(from, to, count);
    return rounded;
  }
  fe_tensor input, output;
  check(fe_tensor_wrap(address_of(from), FE_FLOAT32, 1, &count, &input));
  check(fe_tensor_wrap(address_of(to), FE_FLOAT32, 1, &count, &output));
  const fe_op_call call{sizeof call, FE_OP_ROUND_TF32, 1, 1, &input, &output};
  check(fe_op_run(current_stream(tensor.device().index()), &call));
  return rounded;
}

// The gradient of a convolution's bias is no product, so it is summed from the exact gradient.
void run_in_tf32(const Op &op, torch::jit::Stack &stack) {
  at::Tensor exact_grad;
  if (op.traits & kConvolution && stack.back().isBoolList() && stack.back().toBoolList().get(2)) {
    const c10::List<bool> wanted = stack.back().toBoolList().copy();
    wanted.set(2, false);
    stack.back() = wanted;
    exact_grad = stack[0].toTensor();
  }
  for (size_t i = 0; i < stack.size(); i++) {
    if (op.tf32.factors >> i & 1) stack[i] = rounded_to_tf32(stack[i].toTensor());
  }
  const at::NoTF32Guard no_rounding_by_the_cpu;
  op.run(stack);
  if (!exact_grad.defined()) return;
  at::DimVector others{0};
  for (int64_t dim = 2; dim < exact_grad.dim(); dim++) others.push_back(dim);
  stack[2] = exact_grad.sum(others);
}

}  // namespace ferrule
