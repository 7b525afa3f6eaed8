// How `torch.lstm` and its kin reach `_cudnn_rnn`, and what autocast does on the way. PyTorch has
// both in its CUDA library, where they call cuDNN.
#include <ATen/native/RNN.h>
#include <ATen/ops/_cudnn_rnn.h>
#include <c10/core/DeviceGuard.h>

#include "compat/cudnn.h"
#include "compat/hidden.h"
#include "kernels.h"
#include "recurrent_ops.h"

namespace ferrule::recurrence {
namespace {

// The buffer that the weights lie in as cuDNN wants them, if they do.
Tensor find_buffer(const Network &network, at::TensorList weights, int64_t count_per_pass) {
  const Tensor &first = weights[0];
  Layout layout({network.weight_count()}, first.scalar_type());
  if (!first.has_storage() || first.storage().nbytes() < layout.storage_bytes ||
      std::ssize(weights) != network.pass_count() * count_per_pass) {
    return {};
  }
  const std::vector<Part> parts = network.listed_parts(count_per_pass);
  for (int64_t i = 0; i < std::ssize(weights); i++) {
    const Tensor &weight = weights[i];
    if (!weight.has_storage() || !weight.storage().is_alias_of(first.storage()) ||
        !weight.is_contiguous() ||
        weight.storage_offset() != network.offset_of(i / count_per_pass, parts[i % count_per_pass]))
      return {};
  }
  return layout.on(first.storage());
}

// A packed input has `batch_sizes`, and an LSTM has two states.
std::tuple<Tensor, Tensor, Tensor> run_layers(Cell kind, const Tensor &input,
                                              const Tensor &batch_sizes, at::TensorList states,
                                              at::TensorList weights, bool has_biases,
                                              int64_t layer_count, double dropout, bool is_training,
                                              bool is_bidirectional, bool is_batch_first) {
  TORCH_CHECK(states.size() == 1U + (kind == Cell::kLstm), "lstm expects two hidden states");
  TORCH_CHECK(!weights.empty(), "Expected the weights of recurrent layers, but got none");
  const int64_t hidden_size = states.back().size(2);
  const int64_t projected_size = states[0].size(2) == hidden_size ? 0 : states[0].size(2);
  const int64_t count_per_pass = (has_biases ? 4 : 2) + (projected_size != 0);
  const auto mode = static_cast<int64_t>(kind);
  const Network network(mode, input.size(-1), hidden_size, projected_size, layer_count,
                        is_bidirectional);
  at::IntArrayRef steps;
  if (batch_sizes.defined()) {
    TORCH_CHECK(batch_sizes.dim() == 1, "batch_sizes tensor should be 1D");
    TORCH_CHECK(batch_sizes.is_cpu() && batch_sizes.is_contiguous(),
                "batch_sizes tensor should be contiguous, and on CPU");
    steps = {batch_sizes.const_data_ptr<int64_t>(), static_cast<size_t>(batch_sizes.numel())};
  }
  const c10::DeviceGuard on_device(input.device());
  const Tensor dropout_state = shared_dropout_state(input.device(), dropout, is_training);
  const auto results = at::_cudnn_rnn(
      input, weights, count_per_pass, find_buffer(network, weights, count_per_pass), states[0],
      states.size() > 1 ? states[1] : Tensor(), mode, hidden_size, projected_size, layer_count,
      is_batch_first, dropout, is_training, is_bidirectional, steps, dropout_state);
  return {std::get<0>(results), std::get<1>(results), std::get<2>(results)};
}

// These take their last arguments as `run_layers` does.
template <Cell kCell, typename... Settings>
void run_padded(Tensor &output, Tensor &last, const Tensor &input, const Tensor &state,
                Settings... settings) {
  std::tie(output, last, std::ignore) = run_layers(kCell, input, {}, state, settings...);
}

template <Cell kCell, typename... Settings>
void run_packed(Tensor &output, Tensor &last, const Tensor &input, const Tensor &batch_sizes,
                const Tensor &state, Settings... settings) {
  std::tie(output, last, std::ignore) =
      run_layers(kCell, input, batch_sizes, state, settings..., false);
}

template <typename... Settings>
void run_padded_lstm(Tensor &output, Tensor &hidden, Tensor &cell, const Tensor &input,
                     Settings... settings) {
  std::tie(output, hidden, cell) = run_layers(Cell::kLstm, input, {}, settings...);
}

template <typename... Settings>
void run_packed_lstm(Tensor &output, Tensor &hidden, Tensor &cell, const Tensor &input,
                     const Tensor &batch_sizes, Settings... settings) {
  std::tie(output, hidden, cell) = run_layers(Cell::kLstm, input, batch_sizes, settings..., false);
}

// The weights are packed anew in the lower precision, by copies that autograd sees.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> under_autocast(
    const Tensor &input, at::TensorList weights, int64_t count_per_pass,
    const std::optional<Tensor> &given_buffer, const Tensor &hidden,
    const std::optional<Tensor> &cell, int64_t mode, int64_t hidden_size, int64_t projected_size,
    int64_t layer_count, bool is_batch_first, double dropout, bool is_training,
    bool is_bidirectional, at::IntArrayRef batch_sizes, const std::optional<Tensor> &state) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(kAutocastKey);
  const at::ScalarType dtype = compat::kRecurrenceTakesAutocastDtype
                                   ? at::autocast::get_autocast_dtype(kDeviceType)
                                   : at::kHalf;
  for (const Tensor &weight : weights) {
    TORCH_CHECK(weight.dtype() == weights[0].dtype(), "Weight scalar types do not match.");
  }
  std::pair packed(given_buffer.value_or(Tensor()), weights.vec());
  if (!weights.empty() && is_on_device(weights[0]) && weights[0].is_floating_point() &&
      weights[0].scalar_type() != at::kDouble && weights[0].scalar_type() != dtype) {
    packed =
        pack({mode, input.size(-1), hidden_size, projected_size, layer_count, is_bidirectional},
             weights, count_per_pass, dtype);
  }
  const auto cast = [&](const Tensor &tensor) {
    return at::autocast::cached_cast(dtype, tensor, kDeviceType);
  };
  const Tensor low_cell = cast(cell.value_or(Tensor())), low_hidden = cast(hidden);
  return at::_cudnn_rnn(cast(input), packed.second, count_per_pass, packed.first, low_hidden,
                        low_cell, mode, hidden_size, projected_size, layer_count, is_batch_first,
                        dropout, is_training, is_bidirectional, batch_sizes, state);
}

const KernelSet layer_kernels([](Registrar &add) {
  using namespace at::native;
  using compat::set_device_stub;
  set_device_stub(lstm_cudnn_stub, run_padded_lstm);
  set_device_stub(lstm_packed_cudnn_stub, run_packed_lstm);
  set_device_stub(gru_cudnn_stub, run_padded<Cell::kGru>);
  set_device_stub(gru_packed_cudnn_stub, run_packed<Cell::kGru>);
  set_device_stub(rnn_tanh_cudnn_stub, run_padded<Cell::kTanh>);
  set_device_stub(rnn_tanh_packed_cudnn_stub, run_packed<Cell::kTanh>);
  set_device_stub(rnn_relu_cudnn_stub, run_padded<Cell::kRelu>);
  set_device_stub(rnn_relu_packed_cudnn_stub, run_packed<Cell::kRelu>);
  add.device("_cudnn_rnn", TORCH_FN(under_autocast), kAutocastKey);
});

}  // namespace
}  // namespace ferrule::recurrence
