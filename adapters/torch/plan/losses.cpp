// Losses, and dropout.
#include <ATen/core/Reduction.h>

#include "copying.h"

namespace ferrule::loss_rules {
namespace {

using namespace temporaries;
using at::Tensor;

bool reduces(Arguments arguments, const Plan &plan) {
  return plan.named(arguments, "reduction").toInt() != at::Reduction::None;
}

// The kernel makes a loss for each element, and another sums those.
void sum_losses(Plan &plan, const Tensor &each) {
  sum_into(plan, each, {}, plan.result().scalar_type());
}

void result_then_elements(Arguments arguments, Plan &plan) {
  plan.add_results();
  if (reduces(arguments, plan)) {
    sum_losses(plan, pointwise(plan, {arguments[0].toTensor(), arguments[1].toTensor()}));
  }
}

void huber(Arguments arguments, Plan &plan) {
  if (reduces(arguments, plan)) sum_losses(plan, empty_like(plan, arguments[0].toTensor()));
}

// The losses of the elements are made in the result, which then shrinks to their sum.
void in_unreduced_storage(Arguments arguments, size_t, Layout &layout) {
  layout.storage_bytes = std::max(layout.storage_bytes, arguments[0].toTensor().nbytes());
}

void binary_cross_entropy(Arguments arguments, Plan &plan) {
  plan.add_results();
  const Tensor &input = arguments[0].toTensor();
  if (reduces(arguments, plan)) summed(plan, input.as_strided(input.numel(), 1, 0));
}

template <size_t kModel>
void like(Arguments arguments, size_t result, Layout &layout) {
  const Tensor &model = arguments[kModel].toTensor();
  if (!result && model.sizes().equals(layout.sizes)) layout.restride_like(model);
}

// A batch that is to be reduced first gets a loss for each row.
Tensor losses_of_rows(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  if (input.dim() < 2 || !reduces(arguments, plan)) return {};
  return empty(plan, {input.size(0)}, input.scalar_type());
}

void multi_margin(Arguments arguments, Plan &plan) {
  plan.add_results();
  const auto held = copies<0, 1, 4>(arguments, plan);
  if (const Tensor each = losses_of_rows(arguments, plan); each.defined()) sum_losses(plan, each);
}

void multilabel_margin(Arguments arguments, Plan &plan) {
  const auto held = copies<0, 1>(arguments, plan);
  plan.result(1);
  const Tensor each = losses_of_rows(arguments, plan);
  plan.result(0);
}

void nll_2d(Arguments arguments, Plan &plan) {
  plan.result(1);
  plan.result(0);
  if (reduces(arguments, plan)) {
    copies<0, 2, 1>(arguments, plan);
  } else {
    copies<2>(arguments, plan);
  }
}

void nll_2d_backward(Arguments arguments, Plan &plan) {
  plan.add_results();
  if (reduces(arguments, plan)) {
    copies<2, 3>(arguments, plan);
  } else {
    copies<3>(arguments, plan);
  }
}

void mask_first(Arguments arguments, Plan &plan) {
  if (arguments[1].toDouble() != 1) plan.result(1);
}

const RuleSet rules({
    {{"mse_loss", "smooth_l1_loss"}, {.allocate = result_then_elements}},
    {{"huber_loss"}, {.allocate = huber}},
    {{"binary_cross_entropy"}, {.lay_out = in_unreduced_storage, .allocate = binary_cross_entropy}},
    {{"binary_cross_entropy_backward"}, {.lay_out = like<1>}},
    {{"log_sigmoid_forward"}, {.lay_out = like<0>}},
    {{"multi_margin_loss"}, {.allocate = multi_margin}},
    {{"multi_margin_loss_backward"}, {.allocate = results_then_copies<0, 1, 2, 5>}},
    {{"multilabel_margin_loss_forward"}, {.allocate = multilabel_margin}},
    {{"multilabel_margin_loss_backward"}, {.allocate = results_then_copies<1, 2, 4, 0>}},
    {{"nll_loss_forward"}, {.allocate = results_then_copies<0, 1, 2>}},
    {{"nll_loss_backward"}, {.allocate = results_then_copies<2, 1, 0, 3>}},
    {{"nll_loss2d_forward"}, {.allocate = nll_2d}},
    {{"nll_loss2d_backward"}, {.allocate = nll_2d_backward}},
    {{"native_dropout", "_fused_dropout"}, {.allocate = mask_first}},
});

}  // namespace
}  // namespace ferrule::loss_rules
