// Softmax, and layer, RMS and group normalisation.
#include <ATen/OpMathType.h>

#include "copying.h"

namespace ferrule::normalizing {
namespace {

using namespace temporaries;
using at::Tensor;

// CUDA multiplies the gradient by the output before its kernel runs.
void softmax_backward(Arguments arguments, Plan &plan) {
  plan.add_results();
  const Tensor product = pointwise(plan, {arguments[0].toTensor(), arguments[1].toTensor()});
  const std::array held{contiguous(plan, product), contiguous(plan, arguments[1].toTensor())};
}

// Narrow parameters are widened first, and a missing one is made up, which moves the results'
// turns.
bool is_simple_layer_norm(Tensors tensors) {
  return are_contiguous(tensors) && (tensors.size() == 3 || tensors[0]->itemsize() > 2);
}

// Over very many short rows, each parameter's gradient is summed in two steps.
void sum_over_rows(Arguments arguments, Plan &plan) {
  constexpr int64_t kManyRows = 64 << 10, kTile = 32, kMostTiles = 32 << 10;
  const Tensor &input = arguments[1].toTensor();
  const int64_t width = c10::multiply_integers(arguments[2].toDimVector());
  if (!width || input.numel() / width <= kManyRows) return;
  if (width / kTile >= plan.card.multiprocessor_count / 2) return;
  const int64_t tiles =
      std::min(kMostTiles / divide_up(width, kTile), divide_up(input.numel() / width, kTile));
  std::array<Tensor, 2> partial;
  for (size_t i = 0; i < partial.size(); i++) {
    if (!plan.result(i + 1).defined()) continue;
    partial[i] = empty(plan, {tiles, width}, at::toOpMathType(input.scalar_type()));
  }
  for (const Tensor &each : partial) {
    if (each.defined()) summed(plan, each, {0});
  }
}

// The positions are those of the input and the parameters.
template <size_t... kPositions>
void row_norm_backward(Arguments arguments, Plan &plan) {
  const auto held = copies<kPositions...>(arguments, plan);
  plan.add_results();
  const Tensor grad = contiguous(plan, arguments[0].toTensor());
  sum_over_rows(arguments, plan);
}

// Makes the wide coefficients of a group norm: one for each sample, and channel or group.
auto coefficients(Arguments arguments, Plan &plan, const Tensor &input) {
  return [&plan, count = plan.named(arguments, "N").toInt(), arguments,
          dtype = at::toOpMathType(input.scalar_type())](std::string_view each) {
    return empty(plan, {count, plan.named(arguments, each).toInt()}, dtype);
  };
}

void group_norm(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  plan.add_results();
  const Tensor dense = contiguous(plan, input, input.suggest_memory_format());
  const auto parameters = copies<1, 2>(arguments, plan);
  const auto make = coefficients(arguments, plan, input);
  std::array<Tensor, 2> statistics;
  if (input.itemsize() == 2) statistics = {make("group"), make("group")};
  const bool is_affine = parameters[0].defined() || parameters[1].defined();
  if ((!is_affine && dense.is_contiguous()) || plan.named(arguments, "HxW").toInt() == 1) return;
  const std::array scale_and_shift{make("C"), make("C")};
}

void group_norm_backward(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[1].toTensor();
  const auto dense = copies<0, 1>(arguments, plan, input.suggest_memory_format());
  const auto others = copies<2, 3, 4>(arguments, plan);
  plan.add_results();
  const auto make = coefficients(arguments, plan, input);
  const bool has_area = plan.named(arguments, "HxW").toInt() != 1;
  std::array<Tensor, 2> sums;
  if (has_area) sums = {make("C"), make("C")};
  if (!plan.result(0).defined()) return;
  Tensor scale;
  const std::array of_groups{make("group"), make("group")};
  if (has_area && is_given(arguments[4]) && dense[1].is_contiguous()) scale = make("C");
}

const RuleSet rules({
    {{"_softmax", "_log_softmax"},
     {.allocate = results_then_copies<0>, .is_simple = are_contiguous}},
    {{"_softmax_backward_data"}, {.allocate = softmax_backward}},
    {{"_log_softmax_backward_data"}, {.allocate = results_then_copies<0, 1>}},
    {{"native_layer_norm"},
     {.traits = kRegular,
      .allocate = copies_then_results<0, 2, 3>,
      .is_simple = is_simple_layer_norm}},
    {{"native_layer_norm_backward"}, {.allocate = row_norm_backward<1, 5, 6>}},
    {{"_fused_rms_norm"}, {.allocate = copies_then_results<0, 2>}},
    {{"_fused_rms_norm_backward"}, {.allocate = row_norm_backward<1, 4>}},
    {{"native_group_norm"}, {.lay_out = in_format_of<0>, .allocate = group_norm}},
    {{"native_group_norm_backward"}, {.lay_out = in_format_of<1>, .allocate = group_norm_backward}},
});

}  // namespace
}  // namespace ferrule::normalizing
