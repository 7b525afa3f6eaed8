// What CUDA refuses, though the CPU's kernel would not.
#include <ATen/Context.h>
#include <ATen/core/Reduction.h>
#include <ATen/native/TypeProperties.h>

#include "compat/launches.h"
#include "rules.h"

namespace ferrule::refusals {
namespace {

// A string as a template's argument, so that a rule can be one row of the table.
template <size_t kSize>
struct Label {
  constexpr Label(const char (&given)[kSize]) { std::copy_n(given, kSize, text); }
  char text[kSize];
};

bool is_integral(at::ScalarType dtype) { return c10::isIntegralType(dtype, true); }

bool is_unordered(at::ScalarType dtype) { return dtype == at::kBool || c10::isComplexType(dtype); }

bool is_not_real(at::ScalarType dtype) { return !c10::isFloatingType(dtype); }

// The unsigned dtypes beyond uint8, and float8. Few kernels do more than move them.
bool is_bare(at::ScalarType dtype) {
  return c10::isBarebonesUnsignedType(dtype) || c10::isFloat8Type(dtype);
}

bool is_bare_unsigned(at::ScalarType dtype) { return c10::isBarebonesUnsignedType(dtype); }

bool is_e4m3(at::ScalarType dtype) { return dtype == at::kFloat8_e4m3fn; }

bool is_complex_half(at::ScalarType dtype) { return dtype == at::kComplexHalf; }

void check_implemented(bool is_implemented, const char *kernel, at::ScalarType dtype) {
  TORCH_CHECK_NOT_IMPLEMENTED(is_implemented, '"', kernel, "\" not implemented for '", dtype, "'");
}

// Empty tensors never reach CUDA's kernel, and mixed dtypes are promoted or have their own error.
template <bool (*kIsLacking)(at::ScalarType), Label kKernel, size_t kOperands = 1>
void lacks(Arguments arguments) {
  const at::ScalarType dtype = arguments[0].toTensor().scalar_type();
  if (!kIsLacking(dtype)) return;
  const bool is_reached = std::ranges::all_of(arguments.slice(0, kOperands), [&](const auto &each) {
    return each.toTensor().scalar_type() == dtype && each.toTensor().numel();
  });
  check_implemented(!is_reached, kKernel.text, dtype);
}

// A pointwise kernel is picked by the dtype that its inputs promote to, even if they are empty.
template <bool (*kIsLacking)(at::ScalarType), Label kKernel, size_t kOperands>
struct Pointwise {
  static bool is_simple(Tensors tensors) {
    return std::ranges::none_of(tensors, kIsLacking, &at::Tensor::scalar_type);
  }

  static void check(Arguments arguments) {
    const auto inputs = tensors_in(arguments.slice(0, kOperands));
    if (is_simple(inputs)) return;
    at::native::ResultTypeState state;
    for (const at::Tensor *input : inputs) state = update_result_type_state(*input, state);
    const at::ScalarType dtype = result_type(state);
    check_implemented(!kIsLacking(dtype), kKernel.text, dtype);
  }

  static constexpr Rules kRules{.check = check, .is_simple = is_simple};
};

// Its kernel adds with atomics, which `torch.use_deterministic_algorithms` forbids.
template <Label kKernel>
void unordered(Arguments) {
  at::globalContext().alertNotDeterministic(kKernel.text);
}

void check_histc(Arguments arguments) {
  const at::Tensor &input = arguments[0].toTensor();
  TORCH_CHECK(input.scalar_type() != at::kHalf, "HalfTensor is not supported");
  check_implemented(input.scalar_type() != at::kBFloat16 && !is_unordered(input.scalar_type()),
                    "histc", input.scalar_type());
  if (input.is_floating_point()) unordered<"_histc_cuda with floating point input">(arguments);
}

void check_bincount(Arguments arguments) {
  if (is_given(arguments[1])) unordered<"_bincount_cuda">(arguments);
}

void check_median(Arguments arguments) {
  const bool has_indices = arguments.size() > 2;
  if (!has_indices) return;
  unordered<"median CUDA with indices output">(arguments);
  TORCH_CHECK(arguments[0].toTensor().dim() < 25,
              "CUDA Tensors cannot have more than 25 dimensions");
}

void check_nll_loss2d(Arguments arguments) {
  if (arguments[3].toInt() == at::Reduction::None) return;
  unordered<"nll_loss2d_forward_out_cuda_template">(arguments);
}

void check_embedding_bag_backward(Arguments arguments) {
  constexpr int64_t kMaxMode = 2;
  if (arguments[7].toInt() != kMaxMode) return;
  unordered<"embedding_bag_backward_cuda_max">(arguments);
  const at::ScalarType dtype = arguments[0].toTensor().scalar_type();
  check_implemented(dtype != at::kBFloat16, "embedding_bag_backward_cuda_max", dtype);
}

void check_scatter_reduce(Arguments arguments) {
  const std::string_view reduction = arguments[4].toStringView();
  const at::ScalarType dtype = arguments[0].toTensor().scalar_type();
  check_implemented(dtype != at::kComplexHalf || arguments[5].toBool(),
                    "scatter_reduce_exclude_input_init", dtype);
  const bool only_adds = reduction == "sum" && dtype != at::kComplexHalf;
  check_implemented(!is_unordered(dtype) || only_adds || !arguments[2].toTensor().numel(),
                    "cuda_scatter_gather_base_kernel_func", dtype);
  if (reduction == "prod") unordered<"scatter_reduce_cuda_prod_">(arguments);
}

// A single element is only converted.
template <Label kKernel>
void check_truth(Arguments arguments) {
  const at::Tensor &input = arguments[0].toTensor();
  const at::ScalarType dtype = input.scalar_type();
  check_implemented(!(is_complex_half(dtype) || is_bare(dtype)) || input.numel() <= 1, kKernel.text,
                    dtype);
}

// The CPU lets a number overflow to infinity in these.
template <size_t kNumber>
void check_fits(Arguments arguments) {
  const at::ScalarType dtype = arguments[0].toTensor().scalar_type();
  if (dtype == at::kHalf) arguments[kNumber].toScalar().toHalf();
  if (dtype == at::kBFloat16) arguments[kNumber].toScalar().toBFloat16();
}

bool is_simple_fill(Tensors tensors) {
  return tensors[0]->numel() != 1 || !is_narrow(tensors[0]->scalar_type());
}

void check_fill(Arguments arguments) {
  if (arguments[0].toTensor().numel() == 1) check_fits<1>(arguments);
}

void check_index_add(Arguments arguments) {
  lacks<is_bare_unsigned, "index_add">(arguments);
  if (arguments[2].toTensor().numel()) check_fits<4>(arguments);
}

// A pointwise kernel takes a number from the host only where it was written to.
bool are_on_device(Tensors tensors) { return std::ranges::none_of(tensors, &at::Tensor::is_cpu); }

void check_addcmul(Arguments arguments) {
  TORCH_CHECK(!arguments[0].toTensor().is_cpu(),
              "CPU Scalar support for self argument is not supported when calling addcmul on CUDA "
              "tensors.");
  TORCH_CHECK(
      !arguments[1].toTensor().is_cpu(),
      "CPU Scalar support for tensor1 argument is not supported when calling addcmul on "
      "CUDA tensors. However, CPU Scalar support for tensor2 is supported, please swap your "
      "tensor1 and tensor2 terms.");
  Pointwise<is_complex_half, "addcmul_cuda", 3>::check(arguments);
}

void check_lerp(Arguments arguments) {
  TORCH_CHECK(are_on_device(tensors_in(arguments.slice(0, 2))),
              "lerp expected a CUDA device for both ends, but found cpu");
}

void check_mask(Arguments arguments) {
  const c10::Device filled = arguments[0].toTensor().device();
  const c10::Device mask = arguments[1].toTensor().device();
  TORCH_CHECK(filled == mask, "expected self and mask to be on the same device, but got mask on ",
              mask, " and self on ", filled);
}

void check_unscale(Arguments arguments) {
  for_each_tensor(arguments[0], [](const at::Tensor &grad) {
    check_implemented(grad.scalar_type() != at::kBFloat16,
                      "_amp_foreach_non_finite_check_and_unscale_cuda", at::kBFloat16);
  });
}

// The CPU lets float32 parameters normalise a half-precision input.
template <size_t kWeight>
void check_parameter_dtypes(Arguments arguments) {
  const at::Tensor &input = arguments[0].toTensor();
  for (const c10::IValue &parameter : arguments.slice(kWeight, 2)) {
    if (!is_given(parameter) || !input.numel()) continue;
    TORCH_CHECK(parameter.toTensor().dtype() == input.dtype(), "expected scalar type ",
                input.scalar_type(), " but found ", parameter.toTensor().scalar_type());
  }
}

// The CPU's fused optimizers walk their tensors' memory in step, and check nothing.
template <size_t kLists, bool kMayNarrowStates = false>
void check_fused_step(Arguments arguments) {
  const Arguments parameters = arguments[0].toListRef();
  const bool has_narrow_states = kMayNarrowStates && has_narrow_adam_states(arguments);
  for (size_t list = 0; list < kLists; list++) {
    const Arguments items = arguments[list].toListRef();
    for (size_t i = 0; i < std::min(items.size(), parameters.size()); i++) {
      const at::Tensor &item = items[i].toTensor(), &parameter = parameters[i].toTensor();
      const auto dtype = has_narrow_states && list > 1 ? at::kBFloat16 : parameter.scalar_type();
      bool is_alike = item.scalar_type() == dtype && item.sizes() == parameter.sizes() &&
                      item.layout() == at::kStrided && item.is_non_overlapping_and_dense();
      for (int64_t dim = 0; is_alike && item.numel() && dim < item.dim(); dim++) {
        is_alike = item.size(dim) == 1 || item.stride(dim) == parameter.stride(dim);
      }
      TORCH_CHECK(is_alike,
                  "params, grads, and optimizer states must have same dtype, device, and layout");
    }
  }
}

const RuleSet rules({
    {{"avg_pool2d"}, {.check = lacks<is_integral, "avg_pool2d_out_cuda_frame">}},
    {{"avg_pool3d"}, {.check = Pointwise<is_integral, "avg_pool3d_out_cuda", 1>::check}},
    {{"max_pool2d_with_indices"},
     {.check = lacks<is_integral, "max_pool2d_with_indices_out_cuda_frame">}},
    {{"max_pool3d_with_indices"},
     {.check = lacks<is_integral, "max_pool3d_with_indices_out_frame">}},
    {{"upsample_bilinear2d", "_upsample_bilinear2d_aa"},
     {.check = lacks<is_integral, "upsample_bilinear2d_out_frame">}},
    {{"upsample_bicubic2d", "_upsample_bicubic2d_aa"},
     {.check = lacks<is_integral, "upsample_bicubic2d_out_frame">}},
    {{"igamma", "igamma_"}, Pointwise<is_narrow, "igamma_cuda", 2>::kRules},
    {{"igammac", "igammac_"}, Pointwise<is_narrow, "igammac_cuda", 2>::kRules},
    {{"angle"}, {.check = compat::kHasNarrowKernels ? nullptr : lacks<is_narrow, "angle_cuda">}},
    {{"mul.Tensor", "mul_.Tensor", "mul.out"}, Pointwise<is_bare, "mul_cuda", 2>::kRules},
    {{"bitwise_and.Tensor", "bitwise_and_.Tensor", "bitwise_and.Tensor_out"},
     Pointwise<is_bare, "bitwise_and_cuda", 2>::kRules},
    {{"bitwise_or.Tensor", "bitwise_or_.Tensor", "bitwise_or.Tensor_out"},
     Pointwise<is_bare, "bitwise_or_cuda", 2>::kRules},
    {{"bitwise_xor.Tensor", "bitwise_xor_.Tensor", "bitwise_xor.Tensor_out"},
     Pointwise<is_bare, "bitwise_xor_cuda", 2>::kRules},
    {{"abs.out"}, {.check = lacks<is_e4m3, "abs_cuda">}},
    {{"addcmul", "addcmul_"}, {.check = check_addcmul, .is_simple = are_on_device}},
    {{"lerp", "lerp_"}, {.check = check_lerp, .is_simple = are_on_device}},
    {{"fill_.Scalar"}, {.check = check_fill, .is_simple = is_simple_fill}},
    {{"masked_fill_"}, {.check = check_mask}},
    {{"index.Tensor", "index.Tensor_out"}, {.check = lacks<is_bare_unsigned, "index_cuda">}},
    {{"index_add", "index_add_"}, {.check = check_index_add}},
    {{"scatter_add", "scatter_add_"},
     {.check = lacks<is_bare_unsigned, "cuda_scatter_gather_base_kernel_func">}},
    {{"scatter.value", "scatter_.value", "scatter.value_out"},
     {.check = lacks<is_bare_unsigned, "cuda_scatter_fill_base_kernel_func">}},
    {{"roll"}, {.check = lacks<is_bare, "roll_cuda">}},
    {{"_assert_async"}, {.check = lacks<is_bare, "_assert_async_cuda">}},
    {{"_amp_foreach_non_finite_check_and_unscale_"}, {.check = check_unscale}},
    {{"all"}, {.check = check_truth<"and_cuda">}},
    {{"any"}, {.check = check_truth<"or_cuda">}},
    {{"index_reduce", "index_reduce_"}, {.check = lacks<is_unordered, "index_reduce">}},
    {{"embedding_renorm_"}, {.check = lacks<is_not_real, "embedding_renorm_cuda_">}},
    {{"_embedding_bag", "_embedding_bag_forward_only"},
     {.check = lacks<is_not_real, "embedding_bag_cuda">}},
    {{"histc"}, {.check = check_histc}},
    {{"scatter_reduce", "scatter_reduce_"}, {.check = check_scatter_reduce}},
    {{"native_layer_norm"}, {.check = check_parameter_dtypes<2>}},
    {{"native_group_norm"}, {.check = check_parameter_dtypes<1>}},
    {{"_fused_adam_", "_fused_adamw_"},
     {.traits = kWidensComplex, .check = check_fused_step<5, compat::kHasNarrowAdamStates>}},
    {{"_fused_sgd_", "_fused_adagrad_"}, {.check = check_fused_step<3>}},

    {{"avg_pool3d_backward"}, {.check = unordered<"avg_pool3d_backward_cuda">}},
    {{"_adaptive_avg_pool2d_backward"}, {.check = unordered<"adaptive_avg_pool2d_backward_cuda">}},
    {{"_adaptive_avg_pool3d_backward"}, {.check = unordered<"adaptive_avg_pool3d_backward_cuda">}},
    {{"adaptive_max_pool2d_backward"}, {.check = unordered<"adaptive_max_pool2d_backward_cuda">}},
    {{"fractional_max_pool2d_backward"},
     {.check = unordered<"fractional_max_pool2d_backward_cuda">}},
    {{"fractional_max_pool3d_backward"},
     {.check = unordered<"fractional_max_pool3d_backward_cuda">}},
    {{"upsample_linear1d_backward"}, {.check = unordered<"upsample_linear1d_backward_out_cuda">}},
    {{"upsample_bilinear2d_backward"},
     {.check = unordered<"upsample_bilinear2d_backward_out_cuda">}},
    {{"upsample_bicubic2d_backward"}, {.check = unordered<"upsample_bicubic2d_backward_out_cuda">}},
    {{"upsample_trilinear3d_backward"},
     {.check = unordered<"upsample_trilinear3d_backward_out_cuda">}},
    {{"reflection_pad1d_backward"}, {.check = unordered<"reflection_pad1d_backward_out_cuda">}},
    {{"reflection_pad3d_backward"}, {.check = unordered<"reflection_pad3d_backward_out_cuda">}},
    {{"put_"}, {.check = unordered<"put_">}},
    {{"bincount"}, {.check = check_bincount}},
    {{"median", "nanmedian"}, {.check = check_median}},
    {{"nll_loss2d_forward"}, {.check = check_nll_loss2d}},
    {{"_embedding_bag_dense_backward"}, {.check = check_embedding_bag_backward}},
});

}  // namespace
}  // namespace ferrule::refusals
