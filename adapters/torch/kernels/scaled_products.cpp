// Products of float8 and float4 matrices and their scales. plan/narrow_products.cpp has checked
// them.
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include "kernels.h"
#include "precision.h"

namespace ferrule::scaled_products {
namespace {

using namespace precision;
using at::Tensor;

// A byte of float4 holds two neighbours in a row, the first in its low half.
Tensor decoded(const Tensor &factor) {
  if (factor.scalar_type() != at::kFloat4_e2m1fn_x2) return factor.to(at::kFloat);
  const Tensor values = at::tensor(
      {0.F, .5F, 1.F, 1.5F, 2.F, 3.F, 4.F, 6.F, -0.F, -.5F, -1.F, -1.5F, -2.F, -3.F, -4.F, -6.F});
  const Tensor bytes = factor.view(at::kByte).to(at::kLong);
  return values.take(
      at::stack({bytes.bitwise_and(15), bytes.bitwise_right_shift(4)}, -1).flatten(1));
}

// Scales for runs of 16 or 32 come in tiles of 128 rows by 4 runs, each row of which serves four
// rows that are 32 apart.
Tensor untiled(const Tensor &scale, int64_t row_count) {
  const int64_t band_count = (row_count + 127) / 128;
  return scale.to(at::kFloat)
      .view({band_count, -1, 32, 4, 4})
      .permute({0, 3, 2, 1, 4})
      .reshape({band_count * 128, -1});
}

// Both have their depth last. Along a dimension where float32 scales are several, but fewer than
// the factor's elements, each is for 128.
Tensor scaled(const Tensor &factor, Tensor scale) {
  Tensor values = decoded(factor);
  if (!values.numel()) return values;
  if (scale.element_size() == 1) {
    const int64_t run = scale.scalar_type() == at::kFloat8_e4m3fn ? 16 : 32;
    scale = untiled(scale, values.size(0)).repeat_interleave(run, 1);
  } else if (scale.numel() == 1) {
    return values.mul_(scale.reshape({}));
  } else {
    if (scale.size(1) > 1) scale = scale.repeat_interleave(128, 1);
    if (scale.size(0) < values.size(0)) scale = scale.repeat_interleave(128, 0);
  }
  return values.mul_(scale.slice(0, 0, values.size(0)).slice(1, 0, values.size(1)));
}

// cuBLASLt saturates a result in float8.
Tensor finished(const Tensor &product, const OptionalTensor &bias, at::ScalarType dtype,
                const OptionalTensor &scale = {}) {
  if (is_given(bias)) product.add_(bias.value().flatten());
  if (!c10::isFloat8Type(dtype)) return product.to(dtype);
  if (is_given(scale) && compat::kScalesFloat8Results) product.mul_(scale->reshape({}));
  const double largest = dtype == at::kFloat8_e5m2 ? 57344 : 448;
  return product.clamp_(-largest, largest).to(dtype);
}

Tensor older_form(const Tensor &left, const Tensor &right, const Tensor &left_scale,
                  const Tensor &right_scale, const OptionalTensor &bias,
                  const OptionalTensor &result_scale, std::optional<at::ScalarType> dtype, bool) {
  const bool is_matrix = right_scale.dim() == 2 && right_scale.element_size() > 1;
  const Tensor second = scaled(right.t(), is_matrix ? right_scale.t() : right_scale);
  return finished(scaled(left, left_scale).mm(second.t()), bias, dtype.value_or(left.scalar_type()),
                  result_scale);
}

Tensor scaled_by_recipe(const Tensor &factor, at::TensorList scales, at::IntArrayRef recipes) {
  constexpr int64_t kRow = 1, kSquareOf128 = 5;
  const Tensor values = scaled(factor, recipes[0] == kRow           ? scales[0].reshape({-1, 1})
                                       : recipes[0] == kSquareOf128 ? scales[0].t()
                                                                    : scales[0]);
  return scales.size() > 1 ? values.mul_(scales[1].reshape({})) : values;
}

Tensor newer_form(const Tensor &left, const Tensor &right, at::TensorList left_scales,
                  at::IntArrayRef left_recipes, at::IntArrayRef, at::TensorList right_scales,
                  at::IntArrayRef right_recipes, at::IntArrayRef, const OptionalTensor &bias,
                  std::optional<at::ScalarType> dtype, at::IntArrayRef, bool) {
  const at::ScalarType result_dtype = dtype.value_or(left.scalar_type());
  if (!left.numel() || !right.numel())
    return left.new_zeros({left.size(0), right.size(1)}, result_dtype);
  const Tensor second = scaled_by_recipe(right.t(), right_scales, right_recipes);
  return finished(scaled_by_recipe(left, left_scales, left_recipes).mm(second.t()), bias,
                  result_dtype);
}

Tensor added(const Tensor &addend, const Tensor &left, const Tensor &right,
             at::TensorList left_scales, at::IntArrayRef left_recipes, at::IntArrayRef,
             at::TensorList right_scales, at::IntArrayRef right_recipes, at::IntArrayRef,
             at::IntArrayRef, const at::Scalar &beta, const at::Scalar &alpha, bool) {
  const Tensor product = newer_form(left, right, left_scales, left_recipes, {}, right_scales,
                                    right_recipes, {}, {}, at::kFloat, {}, false)
                             .mul_(alpha);
  return (beta.equal(0) ? product : product.add_(addend, beta)).to(addend.scalar_type());
}

// `Rest` is what follows the addend.
template <typename... Rest>
Tensor add_in_place(const Tensor &addend, Rest... rest) {
  return addend.copy_(added(addend, rest...));
}

const KernelSet kernels([](Registrar &add) {
  using In = const Tensor &;
  using Scales = at::TensorList;
  using Codes = at::IntArrayRef;
  using Number = const at::Scalar &;
  constexpr auto kInPlace =
      add_in_place<In, In, Scales, Codes, Codes, Scales, Codes, Codes, Codes, Number, Number, bool>;
  add.host_with_out("_scaled_mm", "_scaled_mm.out", TORCH_FN(older_form));
  add.host_with_out("_scaled_mm_v2", "_scaled_mm_v2.out", TORCH_FN(newer_form));
  add.host_with_out("_scaled_addmm", "_scaled_addmm.out", TORCH_FN(added));
  add.host("_scaled_addmm_", TORCH_FN(kInPlace));
});

}  // namespace
}  // namespace ferrule::scaled_products
