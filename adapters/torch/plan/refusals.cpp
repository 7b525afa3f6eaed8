// What CUDA refuses, though the CPU's kernel would not.
#include <ATen/Context.h>
#include <ATen/core/Reduction.h>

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
  check_implemented(input.scalar_type() != at::kComplexHalf || input.numel() <= 1, kKernel.text,
                    input.scalar_type());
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
template <size_t kLists>
void check_fused_step(Arguments arguments) {
  const Arguments parameters = arguments[0].toListRef();
  for (const c10::IValue &list : arguments.slice(0, kLists)) {
    const Arguments items = list.toListRef();
    for (size_t i = 0; i < std::min(items.size(), parameters.size()); i++) {
      const at::Tensor &item = items[i].toTensor(), &parameter = parameters[i].toTensor();
      bool is_alike = item.dtype() == parameter.dtype() && item.sizes() == parameter.sizes() &&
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
    {{"avg_pool3d"}, {.check = lacks<is_integral, "avg_pool3d_out_cuda">}},
    {{"max_pool2d_with_indices"},
     {.check = lacks<is_integral, "max_pool2d_with_indices_out_cuda_frame">}},
    {{"max_pool3d_with_indices"},
     {.check = lacks<is_integral, "max_pool3d_with_indices_out_frame">}},
    {{"upsample_bilinear2d", "_upsample_bilinear2d_aa"},
     {.check = lacks<is_integral, "upsample_bilinear2d_out_frame">}},
    {{"upsample_bicubic2d", "_upsample_bicubic2d_aa"},
     {.check = lacks<is_integral, "upsample_bicubic2d_out_frame">}},
    {{"igamma", "igamma_"}, {.check = lacks<is_narrow, "igamma_cuda", 2>}},
    {{"igammac", "igammac_"}, {.check = lacks<is_narrow, "igammac_cuda", 2>}},
    {{"angle"}, {.check = compat::kHasNarrowKernels ? nullptr : lacks<is_narrow, "angle_cuda">}},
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
    {{"_fused_adam_", "_fused_adamw_"}, {.check = check_fused_step<5>}},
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
