// Losses that the CPU computes otherwise.
#include <ATen/core/Reduction.h>
#include <ATen/ops/log_sigmoid_backward_cpu_dispatch.h>
#include <ATen/ops/log_sigmoid_forward_cpu_dispatch.h>
#include <ATen/ops/nll_loss2d_forward_cpu_dispatch.h>
#include <ATen/ops/nll_loss_forward_cpu_dispatch.h>

#include "kernels.h"
#include "precision.h"

namespace ferrule::losses {
namespace {

using namespace precision;
using at::Tensor;

// The CPU sums this in the scores' dtype, and widening every score to read one of each row would
// cost far more than the loss does.
template <auto kOnHost>
std::tuple<Tensor, Tensor> nll_loss(const Tensor &scores, const Tensor &target,
                                    const OptionalTensor &weight, int64_t reduction,
                                    int64_t ignored_class) {
  if (!is_narrow(scores) || reduction == at::Reduction::None || !scores.numel()) {
    return kOnHost(scores, target, weight, reduction, ignored_class);
  }
  const Tensor each =
      std::get<0>(kOnHost(scores, target, weight, at::Reduction::None, ignored_class));
  const Tensor classes = target.to(at::kLong), is_kept = classes.ne(ignored_class);
  const Tensor table = weight.value_or(Tensor());
  const Tensor weights = table.defined() ? table.take(classes.masked_select(is_kept)) : is_kept;
  const Tensor total_weight = weights.sum(at::kFloat), loss = each.sum(at::kFloat);
  if (reduction == at::Reduction::Mean) loss.div_(total_weight);
  return {in_dtype_of(scores, loss), in_dtype_of(scores, total_weight)};
}

// The CPU keeps exp(-|x|) for the gradient, in a buffer that CUDA leaves empty.
std::tuple<Tensor, Tensor> log_sigmoid(const Tensor &input) {
  return {std::get<0>(at::cpu::log_sigmoid_forward(input)), input.new_empty({0})};
}

Tensor log_sigmoid_backward(const Tensor &grad, const Tensor &input, const Tensor &) {
  const Tensor values = wide(input);
  return in_dtype_of(input,
                     at::cpu::log_sigmoid_backward(wide(grad), values, values.abs().neg_().exp_()));
}

const KernelSet kernels([](Registrar &add) {
  add.host("log_sigmoid_forward", TORCH_FN(log_sigmoid));
  add.host("log_sigmoid_backward", TORCH_FN(log_sigmoid_backward));
  add.out_form("log_sigmoid_forward.output", "log_sigmoid_forward");
  add.out_form("log_sigmoid_backward.grad_input", "log_sigmoid_backward");
  add.host("nll_loss_forward", TORCH_FN(nll_loss<at::cpu::nll_loss_forward>));
  add.host("nll_loss2d_forward", TORCH_FN(nll_loss<at::cpu::nll_loss2d_forward>));
});

}  // namespace
}  // namespace ferrule::losses
