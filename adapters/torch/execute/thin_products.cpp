// A BLAS packs a large matrix even to multiply a few rows by it, and the CPU would widen all of one
// in half precision. The op layer reads it in place.
#include <ATen/ExpandUtils.h>

#include "host_ops.h"
#include "op.h"

namespace ferrule {

bool host_ops::is_thin_product(const at::Tensor &left, const at::Tensor &right) {
  constexpr int64_t kMostRows = 16, kLeastSize = 128;
  if (left.dim() != 2 || right.dim() != 2 || left.size(1) != right.size(0)) return false;
  const bool is_matrix = (right.stride(0) == 1 && right.stride(1) >= right.size(0)) ||
                         (right.stride(1) == 1 && right.stride(0) >= right.size(1));
  return left.size(0) && left.size(0) <= kMostRows && is_matrix &&
         std::min(right.size(0), right.size(1)) >= kLeastSize && right.numel() >= kThinElements &&
         left.dtype() == right.dtype() &&
         (left.dtype() == at::kFloat || is_narrow(left.scalar_type()));
}

at::Tensor host_ops::multiply_thin(const at::Tensor &left, const at::Tensor &right,
                                   const at::Tensor &addend, float beta, float alpha) {
  constexpr int64_t kStrip = 64;
  const int64_t width = right.size(1);
  at::Tensor result = left.new_empty({left.size(0), width});
  const fe_tensor rows = operand(left), factor = operand(right), sums = operand(result);
  const fe_tensor added = operand(addend.defined() ? addend.expand_as(result) : addend);
  share_out(
      (width + kStrip - 1) / kStrip, grain_for(right.size(0) * kStrip),
      [&](int64_t first, int64_t end) {
        const auto share_of = [&](fe_tensor matrix) {
          if (!matrix.kind) return matrix;
          matrix.address += first * kStrip * matrix.strides[1] * fe_dtype_size(matrix.dtype);
          matrix.sizes[1] = std::min(end * kStrip, width) - first * kStrip;
          return matrix;
        };
        run(FE_OP_MATMUL,
            {rows, share_of(factor), share_of(added), fe_tensor_real(alpha), fe_tensor_real(beta)},
            share_of(sums));
      });
  return result;
}

bool run_if_thin(const Op &op, torch::jit::Stack &stack) {
  const bool adds = op.traits & kAddedProduct;
  const at::Tensor &left = stack[adds].toTensor(), &right = stack[adds + 1].toTensor();
  if (stack.size() != (adds ? 5 : 2) || !host_ops::is_thin_product(left, right)) return false;
  const at::DimVector sizes{left.size(0), right.size(1)};
  const at::Tensor addend = adds ? stack[0].toTensor() : at::Tensor();
  const at::Scalar beta = adds ? stack[3].toScalar() : 0, alpha = adds ? stack[4].toScalar() : 1;
  if (adds && (addend.dtype() != left.dtype() || !at::is_expandable_to(addend.sizes(), sizes)))
    return false;
  stack = {host_ops::multiply_thin(left, right, addend, beta.toFloat(), alpha.toFloat())};
  return true;
}

}  // namespace ferrule
