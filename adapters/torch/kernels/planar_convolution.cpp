// PyTorch's CPU convolutions copy each image into a layout of their own and back. Two kinds do so
// little arithmetic that those copies dominate, and are computed where the images lie.
#include <ATen/ops/convolution_backward_native.h>
#include <ATen/ops/convolution_native.h>
#include <ATen/ops/mm_cpu_dispatch.h>

#include "host_ops.h"
#include "kernels.h"

namespace ferrule::planar_convolution {
namespace {

using at::IntArrayRef;
using at::Tensor;
using host_ops::operand;
using Gradients = std::tuple<Tensor, Tensor, Tensor>;

bool is_float(const Tensor &tensor) {
  return tensor.layout() == at::kStrided && tensor.scalar_type() == at::kFloat && tensor.numel() &&
         !tensor.is_neg() && !tensor._is_zerotensor();
}

// A well-formed call on float32 lines or images. Any other is left to PyTorch, errors and all.
class Call {
 public:
  enum class Kind { kOther, kDepthwise, kPointwise };

  Call(const Tensor &input, const Tensor &weight, IntArrayRef stride, IntArrayRef padding,
       IntArrayRef dilation, bool is_transposed, IntArrayRef output_padding, int64_t groups)
      : input_(input), weight_(weight) {
    const int64_t rank = input.dim() - 2;
    if (is_transposed || rank < 1 || rank > 2 || weight.dim() != input.dim()) return;
    if (!is_float(input) || !is_float(weight) || input.size(1) != weight.size(1) * groups) return;
    for (const IntArrayRef each : {stride, padding, dilation, output_padding}) {
      if (each.size() != 1 && std::ssize(each) != rank) return;
    }
    window_ = {.rank = static_cast<int32_t>(rank), .groups = groups};
    sizes = {input.size(0), weight.size(0)};
    bool is_point = groups == 1, is_close = true;
    for (int64_t d = 0; d < rank; d++) {
      const auto of = [&](IntArrayRef values) { return values[values.size() == 1 ? 0 : d]; };
      const int64_t size = weight.size(2 + d);
      if (of(stride) < 1 || of(dilation) < 1 || of(padding) < 0 || of(output_padding)) return;
      if (std::max({of(dilation), of(padding), size}) > kFarthest) return;
      const int64_t room = input.size(2 + d) + 2 * of(padding) - (size - 1) * of(dilation);
      if (room < 1) return;
      sizes.push_back((room - 1) / of(stride) + 1);
      window_.stride[d] = of(stride);
      window_.dilation[d] = of(dilation);
      window_.padding_before[d] = window_.padding_after[d] = of(padding);
      is_point &= size == 1 && of(stride) == 1 && !of(padding);
      is_close &= of(stride) <= kLongestStride && size * of(dilation) <= kFarthest;
    }
    if (groups > 1 && weight.size(0) == groups && weight.size(1) == 1 && is_close) {
      kind = Kind::kDepthwise;
    } else if (is_point && is_planar() && input.is_contiguous() && places() >= kLeastPlaces) {
      kind = Kind::kPointwise;
    }
  }

  // With channels last, PyTorch's kernels need no copies.
  bool is_planar() const { return format() == at::MemoryFormat::Contiguous; }

  // For the weight's gradient, they have no fast kernel beyond this width.
  bool is_wide() const { return weight_.size(-1) > 3; }

  Tensor forward(const Tensor &bias) const {
    Tensor output = input_.new_empty(sizes);
    if (kind == Kind::kDepthwise) {
      by_channels(FE_OP_CONVOLUTION, {{input_, 1}, {weight_, 0}, {bias, 0}, {output, 1}});
      return output;
    }
    multiply_each(matrix_of(weight_), input_, output);
    return bias.defined() ? output.flatten(2).add_(bias.unsqueeze(1)).view(sizes) : output;
  }

  Tensor input_gradient(const Tensor &grad) const {
    const Tensor result = input_.new_empty(input_.sizes());
    if (kind == Kind::kDepthwise) {
      by_channels(FE_OP_CONVOLUTION_INPUT_BACKWARD, {{grad, 1}, {weight_, 0}, {result, 1}});
    } else {
      multiply_each(matrix_of(weight_).t(), grad, result);
    }
    return result;
  }

  Tensor weight_gradient(const Tensor &grad) const {
    const Tensor result = weight_.new_empty(weight_.sizes());
    if (kind == Kind::kDepthwise) {
      by_channels(FE_OP_CONVOLUTION_WEIGHT_BACKWARD, {{grad, 1}, {input_, 1}, {result, 0}});
      return result;
    }
    const Tensor sums = matrix_of(result);
    for (int64_t i = 0; i < input_.size(0); i++)
      sums.addmm_(matrix_of(grad[i]), matrix_of(input_[i]).t(), i ? 1 : 0);
    return result;
  }

  Kind kind = Kind::kOther;
  at::DimVector sizes;  // The output's.

 private:
  // The op layer's depthwise kernel goes this far.
  static constexpr int64_t kLongestStride = 4, kFarthest = 256;
  // Fewer make too thin a product of each image.
  static constexpr int64_t kLeastPlaces = 128;

  struct Channels {
    const Tensor &tensor;
    int dim;
  };

  static Tensor matrix_of(const Tensor &tensor) { return tensor.reshape({tensor.size(0), -1}); }

  static void multiply_each(const Tensor &matrix, const Tensor &images, const Tensor &results) {
    for (int64_t i = 0; i < images.size(0); i++) {
      Tensor result = matrix_of(results[i]);
      at::cpu::mm_out(result, matrix, matrix_of(images[i]));
    }
  }

  int64_t places() const { return c10::multiply_integers(IntArrayRef(sizes).slice(2)); }

  at::MemoryFormat format() const {
    const at::MemoryFormat own = input_.suggest_memory_format();
    return own == at::MemoryFormat::Contiguous ? weight_.suggest_memory_format() : own;
  }

  // The last operand is the output. The op layer takes one group for an ordinary convolution, so
  // channels are shared out in pairs.
  void by_channels(fe_op op, std::initializer_list<Channels> operands) const {
    const int64_t pairs = window_.groups / 2, grain = host_ops::grain_for(2 * sizes[0] * places());
    host_ops::share_out(pairs, grain, [&](int64_t first, int64_t end) {
      fe_window window = window_;
      window.groups = (end == pairs ? window_.groups : 2 * end) - 2 * first;
      c10::SmallVector<fe_tensor, 4> parts;
      for (const auto &[tensor, dim] : operands) {
        fe_tensor &part = parts.emplace_back(operand(tensor));
        if (part.kind) check(fe_tensor_slice(&part, dim, 2 * first, window.groups, 1, &part));
      }
      host_ops::run(op, {parts.data(), parts.size() - 1}, parts.back(), 0, &window);
    });
  }

  const Tensor &input_, &weight_;
  fe_window window_{};
};

Tensor forward(const Tensor &input, const Tensor &weight, const std::optional<Tensor> &given_bias,
               IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool is_transposed,
               IntArrayRef output_padding, int64_t groups) {
  const Call call(input, weight, stride, padding, dilation, is_transposed, output_padding, groups);
  const Tensor bias = given_bias.value_or(Tensor());
  if (call.kind != Call::Kind::kOther && call.is_planar() &&
      (!bias.defined() || (is_float(bias) && bias.sizes().equals({weight.size(0)})))) {
    return call.forward(bias);
  }
  return at::native::convolution(input, weight, given_bias, stride, padding, dilation,
                                 is_transposed, output_padding, groups);
}

Gradients backward(const Tensor &grad, const Tensor &input, const Tensor &weight,
                   at::OptionalIntArrayRef bias_sizes, IntArrayRef stride, IntArrayRef padding,
                   IntArrayRef dilation, bool is_transposed, IntArrayRef output_padding,
                   int64_t groups, std::array<bool, 3> wanted) {
  const auto by_pytorch = [&](std::array<bool, 3> some) {
    return at::native::convolution_backward(grad, input, weight, bias_sizes, stride, padding,
                                            dilation, is_transposed, output_padding, groups, some);
  };
  const Call call(input, weight, stride, padding, dilation, is_transposed, output_padding, groups);
  if (call.kind == Call::Kind::kOther || !(call.is_planar() || call.is_wide()) || !is_float(grad) ||
      !grad.sizes().equals(call.sizes)) {
    return by_pytorch(wanted);
  }
  Tensor input_grad, weight_grad, bias_grad;
  if (wanted[0]) {
    input_grad = call.is_planar() ? call.input_gradient(grad)
                                  : std::get<0>(by_pytorch({true, false, false}));
  }
  if (wanted[1]) weight_grad = call.weight_gradient(grad);
  if (wanted[2])
    bias_grad = grad.dim() == 3 ? grad.sum(at::IntArrayRef{0, 2}) : grad.sum({0, 2, 3});
  return {std::move(input_grad), std::move(weight_grad), std::move(bias_grad)};
}

const KernelSet kernels([](Registrar &add) {
  add.host("convolution", TORCH_FN(forward), kOneDevice | kWidens);
  add.host("convolution_backward", TORCH_FN(backward), kOneDevice | kWidens);
});

}  // namespace
}  // namespace ferrule::planar_convolution
