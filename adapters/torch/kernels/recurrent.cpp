// The pointwise halves of LSTM and GRU cells, which recurrent layers also reach without cuDNN.
// A workspace has CUDA's size and holds what the backward pass needs.
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "kernels.h"
#include "precision.h"

namespace ferrule::recurrent {
namespace {

using namespace precision;
using at::Tensor;

void check_cell(const char *name, int64_t gate_count, const Tensor &input_gates,
                const Tensor &hidden_gates, const Tensor &state) {
  TORCH_CHECK(state.dim() == 2 && input_gates.sizes() == hidden_gates.sizes() &&
                  input_gates.sizes().equals({state.size(0), gate_count * state.size(1)}),
              "Expected gates ", gate_count, " times as wide as a state of shape ", state.sizes(),
              ", but got ", input_gates.sizes(), " and ", hidden_gates.sizes(),
              " (while checking arguments for ", name, ")");
  for (const Tensor *other : {&hidden_gates, &state}) {
    TORCH_CHECK(other->dtype() == input_gates.dtype(), "expected scalar type ",
                input_gates.scalar_type(), " but found ", other->scalar_type());
  }
}

Tensor biased(const Tensor &gates, const OptionalTensor &bias) {
  return bias && bias->defined() ? gates + *bias : gates;
}

// The gradient before an activation, from the gradient after it and its output.
Tensor before_sigmoid(const Tensor &grad, const Tensor &y) { return (1 - y).mul_(y).mul_(grad); }
Tensor before_tanh(const Tensor &grad, const Tensor &y) { return (1 - y * y).mul_(grad); }

// Gates stand in the order input, forget, candidate, output.
std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor &input_gates, const Tensor &hidden_gates,
                                        const Tensor &cell, const OptionalTensor &input_bias,
                                        const OptionalTensor &hidden_bias) {
  check_cell("_thnn_fused_lstm_cell_cuda", 4, input_gates, hidden_gates, cell);
  Tensor workspace =
      (biased(input_gates, input_bias) + biased(hidden_gates, hidden_bias)).contiguous();
  const std::vector<Tensor> gates = workspace.tensor_split(4, 1);
  const Tensor &admit = gates[0].sigmoid_(), &keep = gates[1].sigmoid_(),
               &candidate = gates[2].tanh_(), &emit = gates[3].sigmoid_();
  Tensor next_cell = (keep * cell).addcmul_(admit, candidate);
  return {next_cell.tanh().mul_(emit), next_cell, std::move(workspace)};
}

std::tuple<Tensor, Tensor, Tensor> lstm_backward(const OptionalTensor &hidden_grad,
                                                 const OptionalTensor &next_cell_grad,
                                                 const Tensor &cell, const Tensor &next_cell,
                                                 const Tensor &workspace, bool has_bias) {
  if (!is_given(hidden_grad) && !is_given(next_cell_grad)) return {};
  const std::vector<Tensor> gates = workspace.tensor_split(4, 1);
  const Tensor &admit = gates[0], &keep = gates[1], &candidate = gates[2], &emit = gates[3];
  const Tensor grad = is_given(hidden_grad) ? wide(hidden_grad) : cell.new_zeros(cell.sizes());
  const Tensor squashed = next_cell.tanh(), flow = before_tanh(grad * emit, squashed);
  if (is_given(next_cell_grad)) flow.add_(wide(next_cell_grad));
  const Tensor gates_grad =
      at::cat({before_sigmoid(flow * candidate, admit), before_sigmoid(flow * cell, keep),
               before_tanh(flow * admit, candidate), before_sigmoid(grad * squashed, emit)},
              1);
  return {gates_grad, flow * keep, has_bias ? gates_grad.sum(0) : Tensor()};
}

// Gates stand in the order reset, update, candidate.
std::tuple<Tensor, Tensor> gru(const Tensor &input_gates, const Tensor &hidden_gates,
                               const Tensor &hidden, const OptionalTensor &input_bias,
                               const OptionalTensor &hidden_bias) {
  check_cell("_thnn_fused_gru_cell_cuda", 3, input_gates, hidden_gates, hidden);
  const std::vector<Tensor> seen = biased(input_gates, input_bias).tensor_split(3, 1),
                            recalled = biased(hidden_gates, hidden_bias).tensor_split(3, 1);
  const Tensor reset = (seen[0] + recalled[0]).sigmoid_(),
               keep = (seen[1] + recalled[1]).sigmoid_();
  const Tensor candidate = seen[2].addcmul(reset, recalled[2]).tanh_();
  return {candidate.addcmul(keep, hidden - candidate),
          at::cat({reset, keep, candidate, hidden, recalled[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_backward(const Tensor &grad,
                                                                const Tensor &workspace,
                                                                bool has_bias) {
  const std::vector<Tensor> saved = workspace.tensor_split(5, 1);
  const Tensor &reset = saved[0], &keep = saved[1], &candidate = saved[2], &hidden = saved[3],
               &recalled = saved[4];
  const Tensor candidate_grad = before_tanh(grad * (1 - keep), candidate);
  const Tensor reset_grad = before_sigmoid(candidate_grad * recalled, reset);
  const Tensor keep_grad = before_sigmoid(grad * (hidden - candidate), keep);
  const Tensor input_grad = at::cat({reset_grad, keep_grad, candidate_grad}, 1);
  const Tensor hidden_grad = at::cat({reset_grad, keep_grad, candidate_grad * reset}, 1);
  return {input_grad, hidden_grad, (grad * keep).contiguous(),
          has_bias ? input_grad.sum(0) : Tensor(), has_bias ? hidden_grad.sum(0) : Tensor()};
}

const KernelSet kernels([](Registrar &add) {
  constexpr uint32_t kTraits = kOneDevice | kWidens;
  add.host("_thnn_fused_lstm_cell", TORCH_FN(lstm), kTraits);
  add.host("_thnn_fused_lstm_cell_backward_impl", TORCH_FN(lstm_backward), kTraits);
  add.host("_thnn_fused_gru_cell", TORCH_FN(gru), kTraits);
  add.host("_thnn_fused_gru_cell_backward", TORCH_FN(gru_backward), kTraits);
});

}  // namespace
}  // namespace ferrule::recurrent
