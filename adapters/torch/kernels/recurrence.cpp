#include "recurrence.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <numeric>

#include "host_ops.h"
#include "precision.h"
#include "tf32.h"

namespace ferrule::recurrence {

Network::Network(int64_t mode, int64_t input_size, int64_t hidden_size, int64_t projected_size,
                 int64_t layer_count, bool is_bidirectional)
    : cell(static_cast<Cell>(mode)),
      input_size(input_size),
      hidden_size(hidden_size),
      output_size(projected_size ? projected_size : hidden_size),
      layer_count(layer_count),
      direction_count(is_bidirectional ? 2 : 1),
      gate_count(cell == Cell::kLstm  ? 4
                 : cell == Cell::kGru ? 3
                                      : 1) {
  TORCH_CHECK(mode >= 0 && mode <= 3, "unrecognized cuDNN RNN mode ", mode);
  TORCH_CHECK(std::min({input_size, hidden_size, output_size, layer_count}) > 0 &&
                  (!is_projected() || (cell == Cell::kLstm && output_size < hidden_size)),
              "cuDNN error: CUDNN_STATUS_BAD_PARAM. It has no recurrent network of ", layer_count,
              " layers with ", input_size, " inputs, ", hidden_size, " units and ", output_size,
              " outputs");
}

at::DimVector Network::sizes_of(int64_t pass, Part part) const {
  const int64_t rows = gate_count * hidden_size;
  if (part == kInputWeight)
    return {rows, pass < direction_count ? input_size : direction_count * output_size};
  if (part == kStateWeight) return {rows, output_size};
  if (part == kProjection) return {is_projected() ? output_size : 0, hidden_size};
  return {rows};
}

int64_t Network::offset_of(int64_t pass, Part part) const {
  const bool is_bias = part == kInputBias || part == kStateBias;
  int64_t offset = is_bias ? (2 * pass + (part == kStateBias)) * gate_count * hidden_size : 0;
  for (int64_t each = 0; each < pass_count(); each++) {
    for (const Part matrix : {kInputWeight, kStateWeight, kProjection}) {
      if (each == pass && matrix == part) return offset;
      offset += c10::multiply_integers(sizes_of(each, matrix));
    }
  }
  return offset;
}

Tensor Network::weight_in(const Tensor &buffer, int64_t pass, Part part) const {
  Layout layout(sizes_of(pass, part), buffer.scalar_type());
  layout.offset = buffer.storage_offset() + offset_of(pass, part);
  return layout.on(buffer.storage());
}

std::vector<Part> Network::listed_parts(int64_t count) const {
  std::vector<Part> parts{kInputWeight, kStateWeight};
  if (count > 3) parts.insert(parts.end(), {kInputBias, kStateBias});
  if (is_projected()) parts.push_back(kProjection);
  TORCH_CHECK(std::ssize(parts) == count, "Expected ", parts.size(),
              " weights for each layer and direction, but got ", count);
  return parts;
}

namespace {

using precision::wide;

// A layer's share of the reserve has a plane for each gate and three more, each of a hidden state's
// size for each token and direction. The last has the mask, and the one before it the outputs.
class Reserve {
 public:
  Reserve(const Tensor &bytes, at::ScalarType dtype, const Run &run, int64_t layer)
      : network_(run.network),
        token_count_(std::reduce(run.batch_sizes.begin(), run.batch_sizes.end())),
        plane_(token_count_ * network_.direction_count * network_.hidden_size),
        share_(bytes.view(dtype).narrow(0, layer * (network_.gate_count + 3) * plane_,
                                        (network_.gate_count + 3) * plane_)) {}

  Tensor gates(int64_t direction) const {
    return matrix(0, direction, network_.gate_count * network_.hidden_size);
  }

  // An LSTM's cells, or what a GRU's candidate recalls of the state.
  Tensor memory(int64_t direction) const {
    return matrix(network_.gate_count, direction, network_.hidden_size);
  }

  Tensor outputs() const { return both_directions(network_.gate_count + 1); }
  Tensor mask() const { return both_directions(network_.gate_count + 2); }

 private:
  Tensor matrix(int64_t plane, int64_t direction, int64_t width) const {
    const int64_t count = token_count_ * width;
    return share_.narrow(0, plane * plane_ + direction * count, count).view({token_count_, width});
  }

  Tensor both_directions(int64_t plane) const {
    return matrix(plane, 0, network_.direction_count * network_.output_size);
  }

  const Network &network_;
  int64_t token_count_, plane_;
  Tensor share_;
};

// The gradient before an activation, from its output.
Tensor sigmoid_slope(const Tensor &y) { return (1 - y).mul_(y); }
Tensor tanh_slope(const Tensor &y) { return 1 - y * y; }

// One step's product, added to `addend` if there is one.
Tensor step_product(const Tensor &left, const Tensor &right, const Tensor &addend = {}) {
  if (left.is_cpu() && host_ops::is_thin_product(left, right))
    return host_ops::multiply_thin(left, right, addend);
  return addend.defined() ? addend.addmm(left, right) : left.mm(right);
}

struct Step {
  int64_t start, batch;

  Tensor of(const Tensor &sequence) const { return sequence.narrow(0, start, batch); }
  Tensor live(const Tensor &state) const { return state.narrow(0, 0, batch); }
};

// One direction of one layer. Sums are kept in float32 at least, and only factors are rounded.
class Pass {
 public:
  Pass(const Run &run, const Tensor &weights, int64_t number)
      : run_(run), network_(run.network), weights_(weights), number_(number) {
    int64_t start = 0;
    for (const int64_t batch : run.batch_sizes) {
      steps_.push_back({start, batch});
      start += batch;
    }
    if (is_reversed()) std::ranges::reverse(steps_);
  }

  // Advances the states, which are wide, and sets `outputs`. Returns the gates and the memory.
  std::pair<Tensor, Tensor> forward(const Tensor &inputs, const Tensor &hidden, const Tensor &cell,
                                    const Tensor &outputs) const {
    const bool is_gru = network_.cell == Cell::kGru;
    const Tensor bias = wide(weight(kInputBias)), state_bias = wide(weight(kStateBias));
    const Tensor gates =
        (is_gru ? bias : bias + state_bias).addmm(factor(inputs), factor(weight(kInputWeight)).t());
    const Tensor memory = gates.new_empty({network_.gate_count > 1 ? gates.size(0) : 0, width()});
    const Tensor recurrent = for_each_step(hidden, factor(weight(kStateWeight)).t());
    const Tensor projection = factor(weight(kProjection)).t();
    for (const Step &step : steps_) {
      const Tensor now = step.of(gates), state = step.live(hidden);
      if (is_gru) {
        advance_gru(now, step_product(factor(state), recurrent, state_bias), state,
                    step.of(memory));
      } else if (network_.cell == Cell::kLstm) {
        const Tensor emitted =
            advance_lstm(now.add_(step_product(factor(state), recurrent)), step.live(cell));
        state.copy_(network_.is_projected() ? factor(emitted).mm(projection) : emitted);
        step.of(memory).copy_(step.live(cell));
      } else {
        now.add_(step_product(factor(state), recurrent));
        state.copy_(network_.cell == Cell::kTanh ? now.tanh_() : now.relu_());
      }
      step.of(outputs).copy_(state);
    }
    return {gates, memory};
  }

  // What the forward pass saw and made, wide.
  struct Saved {
    Tensor inputs, hidden, cell, gates, memory, outputs;
  };

  // Takes the states' gradients back to the first step, and returns the inputs'.
  Tensor backward(const Saved &saved, const Tensor &outputs_grad, const Tensor &hidden_grad,
                  const Tensor &cell_grad, const Tensor &weights_grad) const {
    const Tensor earlier = before(saved.outputs, saved.hidden);
    Flows flows;
    if (network_.cell == Cell::kLstm) {
      flows = unwind_lstm(saved, outputs_grad, hidden_grad, cell_grad, weights_grad);
    } else if (network_.cell == Cell::kGru) {
      flows = unwind_gru(saved, earlier, outputs_grad, hidden_grad);
    } else {
      flows = unwind_plain(saved, outputs_grad, hidden_grad);
    }
    const Tensor seen = factor(flows.seen);
    if (weights_grad.defined()) {
      const Tensor recalled = flows.recalled.is_same(flows.seen) ? seen : factor(flows.recalled);
      part_of(weights_grad, kInputWeight).copy_(seen.t().mm(factor(saved.inputs)));
      part_of(weights_grad, kStateWeight).copy_(recalled.t().mm(factor(earlier)));
      part_of(weights_grad, kInputBias).copy_(flows.seen.sum(0));
      part_of(weights_grad, kStateBias).copy_(flows.recalled.sum(0));
    }
    return seen.mm(factor(weight(kInputWeight)));
  }

 private:
  // The gradients of the gates' terms from the input, and from the state.
  struct Flows {
    Tensor seen, recalled;
  };

  bool is_reversed() const { return number_ % network_.direction_count; }
  int64_t width() const { return network_.hidden_size; }
  Tensor gate(const Tensor &gates, int64_t first, int64_t count = 1) const {
    return gates.narrow(1, first * width(), count * width());
  }

  Tensor part_of(const Tensor &buffer, Part part) const {
    return network_.weight_in(buffer, number_, part);
  }
  Tensor weight(Part part) const { return part_of(weights_, part); }

  // As tensor cores would read it.
  Tensor factor(const Tensor &tensor) const {
    if (run_.uses_tf32) return rounded_to_tf32(tensor);
    return precision::is_narrow(weights_) ? wide(tensor.to(weights_.scalar_type())) : tensor;
  }

  // A BLAS multiplies a few rows twice as fast by a matrix that is not transposed.
  Tensor for_each_step(const Tensor &state, const Tensor &matrix) const {
    constexpr size_t kStepsThatRepayACopy = 16;
    const bool repays = matrix.is_cpu() && steps_.size() >= kStepsThatRepayACopy &&
                        !host_ops::is_thin_product(state, matrix);
    return repays ? matrix.contiguous() : matrix;
  }

  // Gates stand in the order input, forget, candidate, output.
  Tensor advance_lstm(const Tensor &gates, const Tensor &cell) const {
    gate(gates, 0, 2).sigmoid_();
    cell.mul_(gate(gates, 1)).addcmul_(gate(gates, 0), gate(gates, 2).tanh_());
    return cell.tanh().mul_(gate(gates, 3).sigmoid_());
  }

  // Gates stand in the order reset, update, candidate.
  void advance_gru(const Tensor &gates, const Tensor &recalled, const Tensor &state,
                   const Tensor &memory) const {
    gate(gates, 0, 2).add_(gate(recalled, 0, 2)).sigmoid_();
    const Tensor candidate = gate(gates, 2);
    candidate.addcmul_(gate(gates, 0), memory.copy_(gate(recalled, 2))).tanh_();
    state.sub_(candidate).mul_(gate(gates, 1)).add_(candidate);
  }

  // For each token, the state that its step began with.
  Tensor before(const Tensor &states, const Tensor &first) const {
    const Tensor shifted = states.new_empty(states.sizes());
    Step last{0, 0};
    for (const Step &step : steps_) {
      const int64_t carried = std::min(step.batch, last.batch), fresh = step.batch - carried;
      if (carried)
        shifted.narrow(0, step.start, carried).copy_(states.narrow(0, last.start, carried));
      if (fresh)
        shifted.narrow(0, step.start + carried, fresh).copy_(first.narrow(0, carried, fresh));
      last = step;
    }
    return shifted;
  }

  // Each of these three begins with the slopes of all tokens' gates, and scales them step by step.
  Flows unwind_plain(const Saved &saved, const Tensor &outputs_grad, const Tensor &grad) const {
    const Tensor flows = network_.cell == Cell::kTanh ? tanh_slope(saved.gates)
                                                      : saved.gates.gt(0).to(grad.scalar_type());
    const Tensor recurrent = factor(weight(kStateWeight));
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      const Tensor flow = step->of(flows).mul_(step->live(grad).add_(step->of(outputs_grad)));
      step->live(grad).copy_(step_product(factor(flow), recurrent));
    }
    return {flows, flows};
  }

  Flows unwind_gru(const Saved &saved, const Tensor &earlier, const Tensor &outputs_grad,
                   const Tensor &grad) const {
    const Tensor reset = gate(saved.gates, 0), keep = gate(saved.gates, 1);
    const Tensor candidate = gate(saved.gates, 2), slope = tanh_slope(candidate).mul_(1 - keep);
    const Tensor recalled = at::cat({sigmoid_slope(reset).mul_(saved.memory).mul_(slope),
                                     sigmoid_slope(keep).mul_(earlier - candidate), slope * reset},
                                    1);
    const Tensor recurrent = factor(weight(kStateWeight));
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      const Tensor live = step->live(grad).add_(step->of(outputs_grad)), flow = step->of(recalled);
      flow.view({step->batch, 3, width()}).mul_(live.unsqueeze(1));
      step->of(slope).mul_(live);
      live.mul_(step->of(keep)).add_(step_product(factor(flow), recurrent));
    }
    return {at::cat({gate(recalled, 0, 2), slope}, 1), recalled};
  }

  Flows unwind_lstm(const Saved &saved, const Tensor &outputs_grad, const Tensor &grad,
                    const Tensor &cell_grad, const Tensor &weights_grad) const {
    const Tensor admit = gate(saved.gates, 0), keep = gate(saved.gates, 1);
    const Tensor candidate = gate(saved.gates, 2), emit = gate(saved.gates, 3);
    const Tensor squashed = saved.memory.tanh(), to_cell = tanh_slope(squashed).mul_(emit);
    const Tensor flows =
        at::cat({sigmoid_slope(admit).mul_(candidate),
                 sigmoid_slope(keep).mul_(before(saved.memory, saved.cell)),
                 tanh_slope(candidate).mul_(admit), sigmoid_slope(emit).mul_(squashed)},
                1);
    const bool is_projected = network_.is_projected();
    const Tensor recurrent = factor(weight(kStateWeight)), projection = factor(weight(kProjection));
    const Tensor projected_grad = is_projected ? grad.new_empty(saved.outputs.sizes()) : Tensor();
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      const Tensor live = step->live(grad).add_(step->of(outputs_grad)), flow = step->of(flows);
      const Tensor emitted =
          is_projected ? factor(step->of(projected_grad).copy_(live)).mm(projection) : live;
      const Tensor cell = step->live(cell_grad).addcmul_(emitted, step->of(to_cell));
      gate(flow, 0, 3).view({step->batch, 3, width()}).mul_(cell.unsqueeze(1));
      gate(flow, 3).mul_(emitted);
      cell.mul_(step->of(keep));
      live.copy_(step_product(factor(flow), recurrent));
    }
    if (is_projected && weights_grad.defined()) {
      part_of(weights_grad, kProjection)
          .copy_(factor(projected_grad).t().mm(factor(squashed * emit)));
    }
    return {flows, flows};
  }

  const Run &run_;
  const Network &network_;
  const Tensor &weights_;
  int64_t number_;
  std::vector<Step> steps_;  // In the order that this direction takes them.
};

Tensor columns_of(const Tensor &sequence, const Network &network, int64_t direction) {
  return sequence.narrow(1, direction * network.output_size, network.output_size);
}

// Dropout is linear, so this serves both passes.
Tensor dropped(const Tensor &sequence, const Run &run, const Reserve &reserve) {
  if (run.dropout == 0) return sequence;
  return (sequence * wide(reserve.mask())).mul_(run.dropout == 1 ? 0 : 1 / (1 - run.dropout));
}

// A wide copy to work in, or zeros like `model`.
Tensor working_copy(const Tensor &given, const Tensor &model) {
  if (!model.defined()) return model;
  const Tensor copy = model.new_empty(model.sizes(), at::toOpMathType(model.scalar_type()));
  return given.defined() ? copy.copy_(given) : copy.zero_();
}

Tensor state_in(const Tensor &states, int64_t pass) {
  return states.defined() ? states.select(0, pass) : states;
}

}  // namespace

Tensor dropout_mask_in(const Tensor &reserve, at::ScalarType dtype, const Run &run, int64_t layer) {
  return Reserve(reserve, dtype, run, layer).mask();
}

void compute(const Run &run, const Forward &tensors) {
  const Network &network = run.network;
  const Tensor hidden = working_copy(tensors.hidden, tensors.hidden);
  const Tensor cell = working_copy(tensors.cell, tensors.cell);
  Tensor sequence = tensors.input.reshape({-1, network.input_size});
  for (int64_t layer = 0; layer < network.layer_count; layer++) {
    std::optional<Reserve> reserve;
    if (tensors.reserve.numel())
      reserve.emplace(tensors.reserve, tensors.input.scalar_type(), run, layer);
    const Tensor outputs =
        hidden.new_empty({sequence.size(0), network.direction_count * network.output_size});
    for (int64_t direction = 0; direction < network.direction_count; direction++) {
      const int64_t pass = layer * network.direction_count + direction;
      const auto [gates, memory] = Pass(run, tensors.weights, pass)
                                       .forward(sequence, hidden[pass], state_in(cell, pass),
                                                columns_of(outputs, network, direction));
      if (reserve) reserve->gates(direction).copy_(gates);
      if (reserve && memory.numel()) reserve->memory(direction).copy_(memory);
    }
    if (reserve) reserve->outputs().copy_(outputs);
    sequence =
        reserve && layer + 1 < network.layer_count ? dropped(outputs, run, *reserve) : outputs;
  }
  tensors.output.copy_(sequence.view(tensors.output.sizes()));
  tensors.last_hidden.copy_(hidden);
  if (cell.defined()) tensors.last_cell.copy_(cell);
}

void compute(const Run &run, const Backward &tensors) {
  const Network &network = run.network;
  const auto reserve_of = [&](int64_t layer) {
    return Reserve(tensors.reserve, tensors.input.scalar_type(), run, layer);
  };
  const Tensor hidden_grad = working_copy(tensors.last_hidden_grad, tensors.hidden);
  const Tensor cell_grad = working_copy(tensors.last_cell_grad, tensors.cell);
  const Tensor model = reserve_of(0).outputs();
  Tensor grad = tensors.output_grad.defined() ? wide(tensors.output_grad).reshape(model.sizes())
                                              : working_copy({}, model);
  for (int64_t layer = network.layer_count; layer-- > 0;) {
    const Reserve reserve = reserve_of(layer), below = reserve_of(std::max<int64_t>(layer - 1, 0));
    const Tensor inputs = layer ? dropped(wide(below.outputs()), run, below)
                                : tensors.input.reshape({-1, network.input_size});
    Tensor inputs_grad;
    for (int64_t direction = 0; direction < network.direction_count; direction++) {
      const int64_t pass = layer * network.direction_count + direction;
      const Pass::Saved saved{inputs,
                              wide(tensors.hidden[pass]),
                              wide(state_in(tensors.cell, pass)),
                              wide(reserve.gates(direction)),
                              network.gate_count > 1 ? wide(reserve.memory(direction)) : Tensor(),
                              wide(columns_of(reserve.outputs(), network, direction))};
      const Tensor own =
          Pass(run, tensors.weights, pass)
              .backward(saved, columns_of(grad, network, direction), hidden_grad[pass],
                        state_in(cell_grad, pass), tensors.weights_grad);
      inputs_grad = direction ? inputs_grad.add_(own) : own;
    }
    grad = layer ? dropped(inputs_grad, run, below) : inputs_grad;
  }
  tensors.input_grad.copy_(grad.view(tensors.input_grad.sizes()));
  tensors.hidden_grad.copy_(hidden_grad);
  if (cell_grad.defined()) tensors.cell_grad.copy_(cell_grad);
}

}  // namespace ferrule::recurrence
