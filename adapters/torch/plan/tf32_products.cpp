// Which products cuBLAS gives to tensor cores, when a program allows TF32.
#include "rules.h"
#include "tf32.h"

namespace ferrule::tf32_products {
namespace {

// A product with one row or one column goes to a kernel for vectors.
template <size_t kLeft>
bool is_used(DeviceIndex index, Arguments arguments) {
  const at::Tensor &left = arguments[kLeft].toTensor(), &right = arguments[kLeft + 1].toTensor();
  return (left.scalar_type() == at::kFloat || left.scalar_type() == at::kComplexFloat) &&
         allows_tf32(index, at::Float32Op::MATMUL) && left.dtype() == right.dtype() &&
         std::min(left.dim(), right.dim()) >= 2 && std::min(left.size(-2), right.size(-1)) > 1;
}

const RuleSet rules({
    {{"mm", "bmm"}, {.tf32 = {0b11, is_used<0>}}},
    {{"addmm", "addmm_", "_addmm_activation", "baddbmm", "baddbmm_", "addbmm", "addbmm_"},
     {.tf32 = {0b110, is_used<1>}}},
});

}  // namespace
}  // namespace ferrule::tf32_products
