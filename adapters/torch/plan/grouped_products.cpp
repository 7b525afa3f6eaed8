// Products of groups of rows, columns or terms, as mixtures of experts have them.
#include <ATen/native/GroupedMMUtils.h>

#include "products.h"
#include "unsupported.h"

namespace ferrule::grouped_products {
namespace {

using namespace products;
using namespace temporaries;
using at::Tensor;

// One launch of a kernel made with CUTLASS. Otherwise the host reads the offsets, and loops.
bool has_kernel(const Tensor &left) {
  const int major = card_of(left).capability_major;
  return (major == 9 || major == 10) && (left.dtype() == at::kBFloat16 || left.element_size() == 1);
}

int64_t count_groups(const Tensor &left, const Tensor &offsets) {
  return (offsets.defined() ? offsets : left).size(0);
}

void check_count(const Tensor &left, const Tensor &offsets) {
  TORCH_CHECK(!has_kernel(left) || count_groups(left, offsets) < 1024,
              "Can't process more than 1024 groups");
}

void check_plain(Arguments arguments) {
  const Tensor &left = arguments[0].toTensor(), &right = arguments[1].toTensor();
  const auto dtype = arguments[4].toOptional<at::ScalarType>();
  at::native::_grouped_mm_validate_inputs(left, right, arguments[2].toOptional<Tensor>(),
                                          arguments[3].toOptional<Tensor>(), dtype);
  at::native::_resolve_grouped_mm_out_dtype(left, right, dtype);
  check_count(left, tensor_or_none(arguments[2]));
}

// A scale has a number for each row of a left factor, or each column of a right one, in each group.
void check_scale(const Tensor &factor, const Tensor &scale, int side, int64_t repeat_count) {
  if (scale.dtype() == at::kFloat8_e8m0fnu || scale.dtype() == at::kFloat8_e4m3fn) {
    throw_unsupported("Ferrule cannot run grouped products with scales for blocks");
  }
  TORCH_CHECK_VALUE(scale.dtype() == at::kFloat,
                    "For grouped FP8 rowwise, both scales must be float32 tensors");
  TORCH_CHECK(scale.dim() == factor.dim() - 1, "scale must be a ", factor.dim() - 1,
              "D tensor, but got ", scale.dim(), "D for arg ", side);
  TORCH_CHECK(scale.stride(-1) == 1, "scale must be contiguous in the last dimension for arg ",
              side);
  TORCH_CHECK(scale.size(-1) == factor.size(side - 2) * repeat_count &&
                  (factor.dim() == 2 || scale.size(0) == factor.size(0)),
              "scale must have the same length as mat for arg ", side);
  TORCH_CHECK_VALUE(factor.dtype() == at::kFloat8_e4m3fn, "Expected ", side ? "mat_b" : "mat_a",
                    " to be Float8_e4m3 matrix got ", factor.scalar_type());
}

// `rest` is the offsets and the bias.
void check_scaled(Arguments arguments, at::TensorList scales, Arguments rest,
                  const c10::IValue &dtype) {
  const Tensor &left = arguments[0].toTensor(), &right = arguments[1].toTensor();
  const Tensor offsets = tensor_or_none(rest[0]);
  const int major = card_of(left).capability_major;
  TORCH_CHECK_VALUE(major == 9 || major == 10,
                    "torch._scaled_grouped_mm is only supported on CUDA devices with compute "
                    "capability = [9.0, 10.0], or ROCm MI300+");
  TORCH_CHECK_VALUE(left.dim() == 2 || left.dim() == 3, "mat_a has to be 2 or 3d");
  TORCH_CHECK_VALUE(right.dim() == 2 || right.dim() == 3, "mat_b has to be 2 or 3d");
  TORCH_CHECK_VALUE(!at::native::check_valid_strides_and_return_transposed(left),
                    "Expected mat1 to not be transposed");
  TORCH_CHECK_VALUE(at::native::check_valid_strides_and_return_transposed(right),
                    "Expected mat2 to be transposed");
  TORCH_CHECK_VALUE(left.size(-1) == right.size(-2),
                    "contraction dimension of mat_a and mat_b must match");
  TORCH_CHECK_VALUE(right.size(-2) % 16 == 0 && right.size(-1) % 16 == 0,
                    "Expected mat_b shape to be divisible by 16 but got mat_b shape: (",
                    right.sizes(), ").");
  TORCH_CHECK_VALUE(!is_given(rest[1]), "Bias not supported yet");
  TORCH_CHECK_VALUE(offsets.defined() == (left.dim() == 2 || right.dim() == 2),
                    "Have to provide offsets if there is a 2d matrix");
  TORCH_CHECK_VALUE(!offsets.defined() || offsets.dim() == 1, "offs has to be 1D");
  TORCH_CHECK_VALUE(!offsets.defined() || offsets.dtype() == at::kInt, "Offsets have to be int32");
  const int64_t repeat_count = left.dim() == 2 && right.dim() == 2 ? offsets.size(0) : 1;
  check_scale(left, scales[0], 0, repeat_count);
  check_scale(right, scales[1], 1, repeat_count);
  TORCH_CHECK_VALUE(dtype.isNone() || dtype.toScalarType() == at::kBFloat16,
                    "Only bf16 high precision output types are supported for grouped gemm");
  check_count(left, offsets);
}

void check_older_form(Arguments arguments) {
  check_scaled(arguments, {arguments[2].toTensor(), arguments[3].toTensor()}, arguments.slice(4),
               arguments[7]);
  TORCH_CHECK_VALUE(!is_given(arguments[6]), "Scale result not supported yet");
}

void check_newer_form(Arguments arguments) {
  const std::vector<int64_t> by_rows{1};
  const std::vector<Tensor> first = arguments[2].toTensorVector(),
                            second = arguments[5].toTensorVector();
  TORCH_CHECK_NOT_IMPLEMENTED(
      arguments[3].toIntVector() == by_rows && arguments[6].toIntVector() == by_rows &&
          first.size() == 1 && second.size() == 1,
      "Ferrule runs scaled grouped products with one RowWise scale for each factor, and no other");
  check_scaled(arguments, {first[0], second[0]}, arguments.slice(8), arguments[10]);
}

bool to_read_offsets(Arguments arguments) {
  return is_given(arguments[2]) && !has_kernel(arguments[0].toTensor());
}

// The kernel gets each group's pointers, three strides and three sizes, and has four descriptors of
// 128 bytes on each multiprocessor. The loop is taken to meet no empty group.
void grouped_product(Arguments arguments, Plan &plan) {
  const Tensor &left = arguments[0].toTensor(),
               offsets = tensor_or_none(plan.named(arguments, "offs"));
  const int64_t count = count_groups(left, offsets);
  if (!plan.result().numel()) return;
  if (has_kernel(left)) {
    const int64_t pointer_count = left.element_size() == 1 ? 5 : 3;
    plan.add_temporary(divide_up(count, 2) * 16 * pointer_count + count * 3 * (8 + 4));
    plan.add_temporary(size_t{4} * 128 * plan.card.multiprocessor_count);
  } else {
    for (int64_t i = offsets.defined() ? count : 1; i > 0; i--) call_blas(plan);
  }
}

const RuleSet rules({
    {{"_grouped_mm"},
     {.check = check_plain, .waits = to_read_offsets, .allocate = grouped_product}},
    {{"_scaled_grouped_mm"}, {.check = check_older_form, .allocate = grouped_product}},
    {{"_scaled_grouped_mm_v2"}, {.check = check_newer_form, .allocate = grouped_product}},
});

}  // namespace
}  // namespace ferrule::grouped_products
