// Convolutions, batch normalisation, grid sampling and CTC.
#include <ATen/Context.h>

#include "rules.h"

namespace ferrule::convolution {
namespace {

// With cuDNN, either the input or the weight passes on channels-last.
template <size_t kInput>
void convolution(Arguments arguments, size_t result, Layout &layout) {
  constexpr size_t kBiasGradient = 2;
  at::MemoryFormat format = arguments[kInput].toTensor().suggest_memory_format();
  if (format == at::MemoryFormat::Contiguous) {
    format = arguments[kInput + 1].toTensor().suggest_memory_format();
  }
  const bool has_format = result != kBiasGradient && layout.dtype != at::kDouble;
  layout.restride(has_format ? format : at::MemoryFormat::Contiguous);
}

void check_dtype(Arguments arguments) {
  const at::Tensor &input = arguments[0].toTensor(), &weight = arguments[1].toTensor();
  TORCH_CHECK_NOT_IMPLEMENTED(!c10::isIntegralType(input.scalar_type(), true) ||
                                  input.dtype() != weight.dtype() || !input.numel(),
                              "\"slow_conv2d_cuda\" not implemented for '", input.scalar_type(),
                              "'");
}

void normalized(Arguments arguments, size_t result, Layout &layout) {
  if (!result) layout.restride_like(arguments[0].toTensor());
}

void normalized_gradient(Arguments arguments, size_t result, Layout &layout) {
  if (!result) layout.restride(arguments[1].toTensor().suggest_memory_format());
}

void alert(const char *kernel) { at::globalContext().alertNotDeterministic(kernel); }

const RuleSet rules({
    {{"convolution", "_convolution"}, {.check = check_dtype, .lay_out = convolution<0>}},
    {{"convolution_backward"}, {.lay_out = convolution<1>}},
    {{"native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update",
      "_batch_norm_no_update"},
     {.lay_out = normalized}},
    {{"native_batch_norm_backward", "batch_norm_backward"}, {.lay_out = normalized_gradient}},
    {{"grid_sampler_2d_backward"},
     {.check = [](Arguments) { alert("grid_sampler_2d_backward_cuda"); }}},
    {{"grid_sampler_3d_backward"},
     {.check = [](Arguments) { alert("grid_sampler_3d_backward_cuda"); }}},
    {{"_ctc_loss_backward"}, {.check = [](Arguments) { alert("ctc_loss_backward_gpu"); }}},
});

}  // namespace
}  // namespace ferrule::convolution
