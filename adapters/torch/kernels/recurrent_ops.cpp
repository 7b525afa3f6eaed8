// cuDNN's ops for recurrent layers: what they check and allocate, in CUDA's order.
#include "recurrent_ops.h"

#include <ATen/native/RNN.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <numeric>

#include "cudnn.h"
#include "kernels.h"
#include "tf32.h"

namespace ferrule::recurrence {
namespace {

using at::IntArrayRef;
using at::TensorList;
using OptionalTensor = std::optional<Tensor>;

// A member that the work reads, or else sets.
template <typename Tensors>
using Uses = std::initializer_list<std::pair<Tensor Tensors::*, Access>>;

template <typename Tensors>
void compute_on_host(DeviceIndex index, const Run &run, const Tensors &tensors,
                     c10::ArrayRef<std::pair<Tensor Tensors::*, Access>> uses) {
  HostCall call(index);
  Tensors aliases;
  for (const auto &[member, access] : uses) {
    if ((tensors.*member).defined()) aliases.*member = call.alias(tensors.*member, access);
  }
  compute(run, aliases);
  aliases = {};
  call.finish();
}

// Where the host can address the device, all steps are one call, whose scratch is not the device's.
template <typename Tensors>
void submit(const Run &run, Tensors tensors, Uses<Tensors> uses) {
  const DeviceIndex index = tensors.input.device().index();
  const at::NoTF32Guard only_as_the_run_says;
  if (!fe_device_properties(device_at(index))->is_host_addressable) {
    const c10::impl::ExcludeDispatchKeyGuard below_autograd(kAboveKernels);
    return compute(run, tensors);
  }
  if (!capturing_graph(index)) return compute_on_host<Tensors>(index, run, tensors, uses);
  for (const auto &[member, access] : uses) tensors.*member = freeze(tensors.*member);
  capture_call(index, [index, run, tensors = std::move(tensors), uses = std::vector(uses)] {
    for (const auto &[member, access] : uses) {
      if ((tensors.*member).defined()) check_backed(tensors.*member);
    }
    compute_on_host<Tensors>(index, run, tensors, uses);
  });
}

// What the two passes share. Its sequences have time first.
class Call {
 public:
  Call(const Tensor &given, const Network &network, bool is_batch_first, double dropout,
       bool is_training, IntArrayRef batch_sizes)
      : is_transposed(is_batch_first && batch_sizes.empty()),
        input(time_first(given)),
        run{network, batch_sizes.vec(), is_training ? dropout : 0,
            given.scalar_type() == at::kFloat &&
                allows_tf32(given.device().index(), at::Float32Op::RNN)} {
    check_cudnn_dtype(input.scalar_type());
    TORCH_CHECK(dropout >= 0 && dropout <= 1,
                "dropout probability has to be between 0 and 1, but got ", dropout);
    TORCH_CHECK(input.dim() == (batch_sizes.empty() ? 3 : 2) && input.numel(),
                "Expected a sequence of inputs, but got a tensor of shape ", given.sizes());
    if (batch_sizes.empty()) run.batch_sizes.assign(input.size(0), input.size(1));
    TORCH_CHECK(
        std::ranges::is_sorted(run.batch_sizes, std::greater()) && run.batch_sizes.back() > 0 &&
            std::reduce(run.batch_sizes.begin(), run.batch_sizes.end()) * input.size(-1) ==
                input.numel(),
        "batch_sizes ", batch_sizes, " do not describe a packed input of shape ", input.sizes());
  }

  Tensor time_first(const Tensor &sequence) const {
    return is_transposed && sequence.defined() ? sequence.transpose(0, 1) : sequence;
  }

  at::DimVector output_sizes() const {
    at::DimVector sizes(input.sizes());
    sizes.back() = run.network.direction_count * run.network.output_size;
    return sizes;
  }

  void check_states(const Tensor &hidden, const Tensor &cell) const {
    const Network &network = run.network;
    TORCH_CHECK(cell.defined() == (network.cell == Cell::kLstm), "rnn: illegal ",
                cell.defined() ? "defined cx for non-LSTM RNN" : "LSTM without cx");
    TORCH_CHECK(hidden.is_contiguous(), "rnn: hx is not contiguous");
    TORCH_CHECK(!cell.defined() || cell.is_contiguous(), "rnn: cx is not contiguous");
    const auto check_sizes = [&](const char *name, const Tensor &state, int64_t width) {
      const int64_t sizes[] = {network.pass_count(), run.batch_sizes[0], width};
      TORCH_CHECK(!state.defined() || state.sizes().equals(sizes), "Expected ", name, " size ",
                  IntArrayRef(sizes), ", got ", state.sizes());
    };
    check_sizes("hidden", hidden, network.output_size);
    check_sizes("cell", cell, network.hidden_size);
  }

  void check_weights(const Tensor &buffer) const {
    TORCH_CHECK(buffer.device() == input.device() && buffer.dtype() == input.dtype() &&
                    buffer.is_contiguous() && buffer.numel() >= run.network.weight_count(),
                "Expected weight_buf to be ", run.network.weight_count(),
                " contiguous elements like the input's, but got a ", buffer.toString(),
                " of shape ", buffer.sizes());
  }

  Tensor make(IntArrayRef sizes) const { return at::empty(sizes, input.options()); }

  // What CUDA holds for cuDNN's sake, and the work here does not need.
  c10::DataPtr hold(size_t size_bytes) const {
    return allocate_on(input.device().index(), size_bytes);
  }
  c10::DataPtr hold_copy(const Tensor &tensor) const {
    return hold(!tensor.defined() || tensor.is_contiguous() ? 0 : tensor.nbytes());
  }
  c10::DataPtr hold_workspace(bool is_training) const {
    const fe_model_recurrence layers = model();
    return hold(fe_model_recurrence_bytes(&layers, is_training));
  }

  int64_t reserve_bytes() const {
    const fe_model_recurrence layers = model();
    return static_cast<int64_t>(fe_model_recurrence_reserve_bytes(&layers));
  }

  const bool is_transposed;
  const Tensor input;
  Run run;

 private:
  fe_model_recurrence model() const {
    const auto count = [](int64_t value) { return static_cast<uint64_t>(value); };
    const Network &network = run.network;
    return {run.batch_sizes.size() * count(run.batch_sizes[0]),
            count(network.layer_count),
            count(network.direction_count),
            count(network.gate_count),
            count(network.hidden_size),
            input.itemsize()};
  }
};

Tensor flatten_weights(TensorList weights, int64_t count_per_pass, int64_t input_size, int64_t mode,
                       int64_t hidden_size, int64_t projected_size, int64_t layer_count, bool,
                       bool is_bidirectional) {
  TORCH_CHECK(!weights.empty(), "copy_weights_to_flat_buf_views: cannot flatten empty weight list");
  check_cudnn_dtype(weights[0].scalar_type());
  at::native::check_attributes(weights[0], weights, {}, true);
  const Network network(mode, input_size, hidden_size, projected_size, layer_count,
                        is_bidirectional);
  auto [buffer, copies] = pack(network, weights, count_per_pass, weights[0].scalar_type());
  for (size_t i = 0; i < weights.size(); i++) weights[i].set_(copies[i].view_as(weights[i]));
  return buffer;
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> forward(
    const Tensor &input, TensorList weights, int64_t count_per_pass,
    const OptionalTensor &given_buffer, const Tensor &hidden, const OptionalTensor &given_cell,
    int64_t mode, int64_t hidden_size, int64_t projected_size, int64_t layer_count,
    bool is_batch_first, double dropout, bool is_training, bool is_bidirectional,
    IntArrayRef batch_sizes, const OptionalTensor &dropout_state) {
  const Tensor cell = given_cell.value_or(Tensor());
  at::native::check_attributes(input, weights, {hidden, cell}, true);
  const c10::DeviceGuard on_device(input.device());
  Tensor buffer = given_buffer.value_or(Tensor());
  if (!buffer.defined()) {
    TORCH_WARN(
        "RNN module weights are not part of single contiguous chunk of memory. This means they "
        "need to be compacted at every call, possibly greatly increasing memory usage. To compact "
        "weights again call flatten_parameters().");
  }
  const Network network(mode, input.size(-1), hidden_size, projected_size, layer_count,
                        is_bidirectional);
  const Call call(input, network, is_batch_first, dropout, is_training, batch_sizes);
  call.check_states(hidden, cell);

  const c10::DataPtr dense_input = call.hold_copy(call.input);
  const Tensor output = call.make(call.output_sizes()), last_hidden = call.make(hidden.sizes());
  const Tensor last_cell = cell.defined() ? call.make(cell.sizes()) : call.make({0});
  if (!buffer.defined()) buffer = pack(network, weights, count_per_pass, input.scalar_type()).first;
  call.check_weights(buffer);
  const c10::DataPtr workspace = call.hold_workspace(is_training);
  const Tensor reserve =
      at::empty({is_training ? call.reserve_bytes() : 0}, input.options().dtype(at::kByte));

  for (int64_t layer = 0; call.run.dropout > 0 && layer + 1 < layer_count; layer++) {
    dropout_mask_in(reserve, input.scalar_type(), call.run, layer)
        .bernoulli_(1 - dropout, dropout_generator(dropout_state));
  }
  using enum Access;
  submit<Forward>(call.run,
                  {call.input, buffer, hidden, cell, output, last_hidden, last_cell, reserve},
                  {{&Forward::input, kRead},
                   {&Forward::weights, kRead},
                   {&Forward::hidden, kRead},
                   {&Forward::cell, kRead},
                   {&Forward::output, kOverwrite},
                   {&Forward::last_hidden, kOverwrite},
                   {&Forward::last_cell, kOverwrite},
                   {&Forward::reserve, kWrite}});
  return {call.time_first(output), last_hidden, last_cell, reserve, buffer};
}

// cuDNN's first call, for the gradients of the input and the states.
void make_data_gradients(const Call &call, const Tensor &output_grad, Backward &tensors) {
  const c10::DataPtr dense_input = call.hold_copy(call.input);
  const c10::DataPtr dense_grad = call.hold_copy(output_grad);
  tensors.input_grad = call.make(call.input.sizes());
  const c10::DataPtr dense_hidden = call.hold_copy(tensors.last_hidden_grad);
  const c10::DataPtr dense_cell = call.hold_copy(tensors.last_cell_grad);
  tensors.hidden_grad = call.make(tensors.hidden.sizes());
  if (tensors.cell.defined()) tensors.cell_grad = call.make(tensors.cell.sizes());
  call.hold_workspace(true);
}

std::tuple<Tensor, Tensor, Tensor, std::vector<Tensor>> backward(
    const Tensor &input, TensorList weights, int64_t count_per_pass, const Tensor &buffer,
    const Tensor &hidden, const OptionalTensor &cell, const Tensor &output,
    const OptionalTensor &output_grad, const OptionalTensor &hidden_grad,
    const OptionalTensor &cell_grad, int64_t mode, int64_t hidden_size, int64_t projected_size,
    int64_t layer_count, bool is_batch_first, double dropout, bool is_training,
    bool is_bidirectional, IntArrayRef batch_sizes, const OptionalTensor &, const Tensor &reserve,
    std::array<bool, 4> wanted) {
  Backward tensors{.weights = buffer,
                   .hidden = hidden,
                   .cell = cell.value_or(Tensor()),
                   .reserve = reserve,
                   .output_grad = output_grad.value_or(Tensor()),
                   .last_hidden_grad = hidden_grad.value_or(Tensor())};
  if (tensors.cell.defined()) tensors.last_cell_grad = cell_grad.value_or(Tensor());
  if (!tensors.output_grad.defined() && !tensors.last_hidden_grad.defined() &&
      !tensors.last_cell_grad.defined()) {
    return {Tensor(), Tensor(), Tensor(), std::vector<Tensor>(weights.size())};
  }
  TORCH_CHECK(is_training, "cudnn RNN backward can only be called in training mode");
  at::native::check_attributes(
      input, {buffer},
      {hidden, tensors.cell, tensors.output_grad, tensors.last_hidden_grad, tensors.last_cell_grad},
      true);
  const c10::DeviceGuard on_device(input.device());
  const Network network(mode, input.size(-1), hidden_size, projected_size, layer_count,
                        is_bidirectional);
  const Call call(input, network, is_batch_first, dropout, is_training, batch_sizes);
  call.check_states(hidden, tensors.cell);
  call.check_weights(buffer);
  TORCH_CHECK(reserve.device() == input.device() && reserve.scalar_type() == at::kByte &&
                  reserve.sizes().equals({call.reserve_bytes()}),
              "Expected the reserve that the forward pass returned, of ", call.reserve_bytes(),
              " bytes, but got a ", reserve.toString(), " of shape ", reserve.sizes());

  // CUDA fills in the missing gradients with zeros.
  const auto zeros_for = [&](const Tensor &grad, const Tensor &model) {
    return grad.defined() || !model.defined() ? Tensor() : call.make(model.sizes());
  };
  const Tensor no_output = zeros_for(tensors.output_grad, output);
  const Tensor no_hidden = zeros_for(tensors.last_hidden_grad, hidden);
  const Tensor no_cell = zeros_for(tensors.last_cell_grad, tensors.cell);
  tensors.input = call.input;
  tensors.output_grad = call.time_first(tensors.output_grad);
  make_data_gradients(call, no_output.defined() ? call.time_first(no_output) : tensors.output_grad,
                      tensors);

  // The second call. Without biases, the weights' gradients are copied out of its buffer.
  const c10::DataPtr dense_input = wanted[3] ? call.hold_copy(call.input) : c10::DataPtr();
  if (wanted[3]) tensors.weights_grad = call.make(buffer.sizes());
  c10::DataPtr workspace = wanted[3] ? call.hold_workspace(true) : c10::DataPtr();
  using enum Access;
  submit<Backward>(call.run, tensors,
                   {{&Backward::input, kRead},
                    {&Backward::weights, kRead},
                    {&Backward::hidden, kRead},
                    {&Backward::cell, kRead},
                    {&Backward::reserve, kRead},
                    {&Backward::output_grad, kRead},
                    {&Backward::last_hidden_grad, kRead},
                    {&Backward::last_cell_grad, kRead},
                    {&Backward::input_grad, kOverwrite},
                    {&Backward::hidden_grad, kOverwrite},
                    {&Backward::cell_grad, kOverwrite},
                    {&Backward::weights_grad, kOverwrite}});
  const Tensor packed_grads = std::move(tensors.weights_grad);
  std::vector<Tensor> weight_grads;
  if (wanted[3]) weight_grads = views_of(network, packed_grads, count_per_pass);
  for (Tensor &grad : weight_grads) {
    if (count_per_pass < 4) grad = grad.clone();
  }
  workspace.clear();
  return {call.time_first(tensors.input_grad), tensors.hidden_grad, tensors.cell_grad,
          weight_grads};
}

const KernelSet op_kernels([](Registrar &add) {
  add.device("_cudnn_rnn_flatten_weight", TORCH_FN(flatten_weights));
  add.device("_cudnn_rnn", TORCH_FN(forward));
  add.device("_cudnn_rnn_backward", TORCH_FN(backward));
});

}  // namespace

std::vector<Tensor> views_of(const Network &network, const Tensor &buffer, int64_t count_per_pass) {
  std::vector<Tensor> views;
  for (int64_t pass = 0; pass < network.pass_count(); pass++) {
    for (const Part part : network.listed_parts(count_per_pass))
      views.push_back(network.weight_in(buffer, pass, part));
  }
  return views;
}

std::pair<Tensor, std::vector<Tensor>> pack(const Network &network, TensorList weights,
                                            int64_t count_per_pass, at::ScalarType dtype) {
  TORCH_CHECK(!weights.empty() && std::ssize(weights) == network.pass_count() * count_per_pass,
              "Expected ", network.pass_count() * count_per_pass, " weights, but got ",
              weights.size());
  const Tensor buffer =
      at::empty({network.weight_count()}, weights[0].options().dtype(dtype)).zero_();
  std::vector<Tensor> copies = views_of(network, buffer, count_per_pass);
  for (size_t i = 0; i < weights.size(); i++)
    copies[i].copy_(weights[i].reshape(copies[i].sizes()));
  return {buffer, std::move(copies)};
}

}  // namespace ferrule::recurrence
