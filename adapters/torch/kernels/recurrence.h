// A stack of recurrent layers as cuDNN has it: its weights in one buffer, and its arithmetic.
#pragma once

#include "plan.h"

namespace ferrule::recurrence {

using at::Tensor;

enum class Cell { kRelu, kTanh, kLstm, kGru };  // Numbered as cuDNN's are.

// Each direction of each layer is a pass, with these weights.
enum Part { kInputWeight, kStateWeight, kInputBias, kStateBias, kProjection, kPartCount };

struct Network {
  Network(int64_t mode, int64_t input_size, int64_t hidden_size, int64_t projected_size,
          int64_t layer_count, bool is_bidirectional);

  int64_t pass_count() const { return layer_count * direction_count; }
  bool is_projected() const { return output_size != hidden_size; }

  // In elements. All matrices come first, and then all biases, which are zeros if a module has
  // none.
  int64_t weight_count() const { return offset_of(pass_count(), kInputBias); }
  int64_t offset_of(int64_t pass, Part part) const;
  at::DimVector sizes_of(int64_t pass, Part part) const;

  // Shares the buffer's memory, but to autograd is no view of it.
  Tensor weight_in(const Tensor &buffer, int64_t pass, Part part) const;

  // The parts that a module lists for each pass, if it lists `count`.
  std::vector<Part> listed_parts(int64_t count) const;

  Cell cell;
  int64_t input_size, hidden_size, output_size, layer_count, direction_count, gate_count;
};

struct Run {
  Network network;
  std::vector<int64_t> batch_sizes;  // Of each step. They never grow.
  double dropout;                    // 0 unless it is training.
  bool uses_tf32;
};

// In `Forward` and `Backward`, sequences have a row for each token, step by step. The reserve is
// what training keeps for the backward pass, and is empty otherwise.
struct Forward {
  Tensor input, weights, hidden, cell;  // The cell's state is an LSTM's alone.
  Tensor output, last_hidden, last_cell, reserve;
};

struct Backward {
  Tensor input, weights, hidden, cell, reserve;
  Tensor output_grad, last_hidden_grad, last_cell_grad;     // Undefined stands for zeros.
  Tensor input_grad, hidden_grad, cell_grad, weights_grad;  // The last is optional.
};

// Where the reserve has ones for those outputs of a layer that dropout keeps, and else zeros.
Tensor dropout_mask_in(const Tensor &reserve, at::ScalarType dtype, const Run &run, int64_t layer);

// These set the tensors that follow the inputs. They are written in ops, for any one device.
void compute(const Run &run, const Forward &tensors);
void compute(const Run &run, const Backward &tensors);

}  // namespace ferrule::recurrence
