// Products of groups of rows, columns or terms. plan/grouped_products.cpp has checked them.
#include <ATen/native/GroupedMMUtils.h>

#include "kernels.h"
#include "precision.h"

namespace ferrule::grouped_kernels {
namespace {

using namespace precision;
using at::Tensor;

// A factor of two dimensions has its groups one after another, along `dim`.
struct Factor {
  Tensor values, scales;
  int64_t dim;

  Tensor group(int64_t number, int64_t begin, int64_t end) const {
    return (values.dim() == 3 ? values[number] : values.slice(dim, begin, end)).to(at::kFloat);
  }

  // `own_dim` is the one that the product keeps.
  Tensor scale(int64_t number, int64_t begin, int64_t end, int64_t own_dim) const {
    if (values.dim() == 3) return scales[number];
    if (dim == own_dim) return scales.slice(0, begin, end);
    return scales.narrow(0, number * values.size(own_dim), values.size(own_dim));
  }

  bool is_cut_within_vectors(int64_t length) const {
    return values.dim() == 2 && values.stride(dim) == 1 && length * values.element_size() % 16;
  }
};

// What CUDA's kernel asserts. Every group but the last must leave the next one aligned.
void check_group(const Factor &left, const Factor &right, int64_t begin, int64_t end,
                 bool is_last) {
  const Factor &cut = left.values.dim() == 2 ? left : right;
  const int64_t length = end - begin;
  const bool is_result_cut = left.values.dim() == 3 && length % 8;
  const char *fault = nullptr;
  if (length < 0) {
    fault = "expected gemm dimension to be greater or equal 0";
  } else if (end > cut.values.size(cut.dim)) {
    fault = "expected offset to be less than tensor size";
  } else if (!is_last && (left.is_cut_within_vectors(length) ||
                          right.is_cut_within_vectors(length) || is_result_cut)) {
    fault = "expected dynamic dimension byte size to be non-negative multiple of 16";
  }
  if (fault) throw_fault(running_index(), FE_FAULT_ASSERT, fault);
}

// CUDA leaves what lies past the last offset unwritten. Here it is 0.
Tensor multiply(Factor left, Factor right, const OptionalTensor &offsets, at::ScalarType dtype) {
  const bool are_terms_cut = left.values.dim() == 2 && right.values.dim() == 2;
  left.dim = are_terms_cut;
  right.dim = !are_terms_cut;
  const Tensor result =
      at::native::create_grouped_gemm_output_tensor(left.values, right.values, offsets, dtype)
          .zero_();
  const int major = fe_device_properties(device_at(running_index()))->capability_major;
  const bool asserts = (major == 9 || major == 10) && dtype == at::kBFloat16 && is_given(offsets);
  const Tensor ends = offsets.value_or(Tensor());
  const int64_t count = (ends.defined() ? ends : left.values).size(0);
  for (int64_t number = 0, end = 0; number < count; number++) {
    const int64_t begin = std::exchange(end, ends.defined() ? ends[number].item<int>() : 0);
    if (asserts) check_group(left, right, begin, end, number == count - 1);
    const Tensor place =
        result.dim() == 3 ? result[number] : result.slice(left.values.dim() == 3, begin, end);
    if (!place.numel()) continue;
    const Tensor product = left.group(number, begin, end).mm(right.group(number, begin, end));
    if (left.scales.defined()) {
      product.mul_(left.scale(number, begin, end, 0).unsqueeze(1))
          .mul_(right.scale(number, begin, end, 1));
    }
    place.copy_(product);
  }
  return result;
}

Tensor plain(const Tensor &left, const Tensor &right, const OptionalTensor &offsets,
             const OptionalTensor &, std::optional<at::ScalarType>) {
  return multiply({left}, {right}, offsets, left.scalar_type());
}

Tensor older_form(const Tensor &left, const Tensor &right, const Tensor &left_scale,
                  const Tensor &right_scale, const OptionalTensor &offsets, const OptionalTensor &,
                  const OptionalTensor &, std::optional<at::ScalarType>, bool) {
  return multiply({left, left_scale}, {right, right_scale}, offsets, at::kBFloat16);
}

Tensor newer_form(const Tensor &left, const Tensor &right, at::TensorList left_scales,
                  at::IntArrayRef, at::IntArrayRef, at::TensorList right_scales, at::IntArrayRef,
                  at::IntArrayRef, const OptionalTensor &offsets, const OptionalTensor &,
                  std::optional<at::ScalarType>, at::IntArrayRef, bool) {
  return multiply({left, left_scales[0]}, {right, right_scales[0]}, offsets, at::kBFloat16);
}

const KernelSet kernels([](Registrar &add) {
  add.host_with_out("_grouped_mm", "_grouped_mm.out", TORCH_FN(plain));
  add.host("_scaled_grouped_mm", TORCH_FN(older_form));
  add.host_with_out("_scaled_grouped_mm_v2", "_scaled_grouped_mm_v2.out", TORCH_FN(newer_form));
});

}  // namespace
}  // namespace ferrule::grouped_kernels
