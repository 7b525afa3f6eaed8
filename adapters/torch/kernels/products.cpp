// Products that, on CUDA alone, take half precision and give float32.
#include "kernels.h"
#include "precision.h"

namespace ferrule::wide_products {
namespace {

using namespace precision;
using at::Tensor;
using Product = Tensor (Tensor::*)(const Tensor &) const;
using AddedProduct = Tensor (Tensor::*)(const Tensor &, const Tensor &, const at::Scalar &,
                                        const at::Scalar &) const;

void check_factors(const Tensor &left, const Tensor &right, at::ScalarType dtype) {
  TORCH_CHECK(left.dtype() == right.dtype(), "input dtypes must be the same");
  TORCH_CHECK(dtype == left.scalar_type() || (dtype == at::kFloat && is_narrow(left)),
              "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs");
}

template <Product kMultiply>
Tensor product(const Tensor &left, const Tensor &right, at::ScalarType dtype) {
  check_factors(left, right, dtype);
  return (wide(left).*kMultiply)(wide(right)).to(dtype);
}

template <AddedProduct kMultiply>
Tensor added_product(const Tensor &addend, const Tensor &left, const Tensor &right,
                     at::ScalarType dtype, const at::Scalar &beta, const at::Scalar &alpha) {
  check_factors(left, right, dtype);
  TORCH_CHECK(addend.scalar_type() == dtype || addend.dtype() == left.dtype(),
              "self dtype must match either out_dtype or mat1 dtype");
  return (wide(addend).*kMultiply)(wide(left), wide(right), beta, alpha).to(dtype);
}

const KernelSet kernels([](Registrar &add) {
  add.host_with_out("mm.dtype", "mm.dtype_out", TORCH_FN(product<&Tensor::mm>));
  add.host_with_out("bmm.dtype", "bmm.dtype_out", TORCH_FN(product<&Tensor::bmm>));
  add.host_with_out("addmm.dtype", "addmm.dtype_out", TORCH_FN(added_product<&Tensor::addmm>));
  add.host_with_out("baddbmm.dtype", "baddbmm.dtype_out",
                    TORCH_FN(added_product<&Tensor::baddbmm>));
});

}  // namespace
}  // namespace ferrule::wide_products
