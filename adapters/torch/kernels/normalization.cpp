// Normalisation with CUDA's dtypes: statistics are float32 even where the input is half precision.
// The CPU's kernels work that way only when their parameters are float32.
#include <ATen/TensorOperators.h>
#include <ATen/ops/native_batch_norm_backward_cpu_dispatch.h>
#include <ATen/ops/native_batch_norm_cpu_dispatch.h>
#include <ATen/ops/native_layer_norm_backward_cpu_dispatch.h>
#include <ATen/ops/native_layer_norm_cpu_dispatch.h>

#include <cfloat>
#include <numeric>

#include "host_ops.h"
#include "kernels.h"
#include "precision.h"

namespace ferrule::normalization {
namespace {

using namespace precision;
using at::Tensor;
using Triple = std::tuple<Tensor, Tensor, Tensor>;

Tensor parameter_for(const Tensor &input, const OptionalTensor &parameter) {
  return is_narrow(input) ? wide(parameter) : parameter.value_or(Tensor());
}

Tensor weight_for(const Tensor &input, const OptionalTensor &weight, at::IntArrayRef shape) {
  if (is_narrow(input) && !is_given(weight)) return input.new_ones(shape, at::kFloat);
  return parameter_for(input, weight);
}

// Training on images whose channels lie apart. The CPU's kernels make each of their passes over all
// of memory, mostly without vectors; the op layer's finish a channel while it is in the cache.
class Planes {
 public:
  static bool suit(const Tensor &input, std::initializer_list<Tensor> parameters) {
    constexpr int64_t kLeastPlaces = 32;
    const auto is_parameter = [&](const Tensor &each) {
      return !each.defined() || (each.is_cpu() && each.scalar_type() == at::kFloat &&
                                 each.sizes().equals({input.size(1)}) && each.is_contiguous());
    };
    return input.is_cpu() && (input.scalar_type() == at::kFloat || is_narrow(input)) &&
           input.dim() > 2 && input.numel() && input.is_contiguous() &&
           c10::multiply_integers(input.sizes().slice(2)) >= kLeastPlaces &&
           std::ranges::all_of(parameters, is_parameter);
  }

  explicit Planes(const Tensor &input) : input_(input) {}

  // As [batch, channels, places]. The tensor is like the input, or has a value for each channel.
  fe_tensor operator()(const Tensor &tensor) const {
    if (!tensor.defined()) return {};
    return host_ops::operand(
        tensor.view({tensor.dim() > 1 ? input_.size(0) : 1, input_.size(1), -1}));
  }

  Tensor make_statistic() const { return input_.new_empty({input_.size(1)}, at::kFloat); }

  void run(fe_op op, c10::ArrayRef<fe_tensor> inputs, c10::ArrayRef<fe_tensor> outputs) const {
    const int64_t grain = host_ops::grain_for(input_.numel() / input_.size(1));
    host_ops::share_out(input_.size(1), grain, [&](int64_t first, int64_t end) {
      const auto parts_of = [&](c10::ArrayRef<fe_tensor> whole) {
        std::vector<fe_tensor> parts = whole.vec();
        for (fe_tensor &part : parts) {
          if (part.kind == FE_ARRAY) check(fe_tensor_slice(&part, 1, first, end - first, 1, &part));
        }
        return parts;
      };
      host_ops::run(op, parts_of(inputs), parts_of(outputs), FE_DIM(0) | FE_DIM(2));
    });
  }

 private:
  const Tensor &input_;
};

Triple normalize_batch(const Tensor &input, const Tensor &weight, const Tensor &bias,
                       const Tensor &running_mean, const Tensor &running_var, bool is_training,
                       double momentum, double eps) {
  // With an `eps` of 0, the CPU and CUDA give a constant channel zeros.
  if (!is_training || eps <= 0 || !Planes::suit(input, {weight, bias, running_mean, running_var})) {
    return at::cpu::native_batch_norm(input, weight, bias, running_mean, running_var, is_training,
                                      momentum, eps);
  }
  const Planes planes(input);
  const Tensor output = input.new_empty(input.sizes()), mean = planes.make_statistic();
  const Tensor invstd = planes.make_statistic(), var = planes.make_statistic();
  planes.run(FE_OP_LAYER_NORM, {planes(input), planes(weight), planes(bias), fe_tensor_real(eps)},
             {planes(output), planes(mean), planes(invstd), planes(var)});
  if (running_mean.defined()) {
    const int64_t count = input.numel() / input.size(1);
    const double unbiasing = static_cast<double>(count) / static_cast<double>(count - 1);
    running_mean.mul_(1 - momentum).add_(mean, momentum);
    running_var.mul_(1 - momentum).add_(var, momentum * unbiasing);
  }
  return {output, mean, invstd};
}

Triple unwind_planes(const Tensor &grad, const Tensor &input, const Tensor &weight,
                     const Tensor &mean, const Tensor &invstd, std::array<bool, 3> wanted) {
  const Planes planes(input);
  const Tensor input_grad = wanted[0] ? input.new_empty(input.sizes()) : Tensor();
  const Tensor weight_grad = planes.make_statistic(), bias_grad = planes.make_statistic();
  const Tensor dense = grad.contiguous();
  planes.run(FE_OP_BATCH_NORM_BACKWARD,
             {planes(dense), planes(input), planes(mean), planes(invstd), planes(weight)},
             {planes(input_grad), planes(weight_grad), planes(bias_grad)});
  return {input_grad, wanted[1] ? weight_grad : Tensor(), wanted[2] ? bias_grad : Tensor()};
}

Triple batch_norm(const Tensor &input, const OptionalTensor &weight, const OptionalTensor &bias,
                  const OptionalTensor &running_mean, const OptionalTensor &running_var,
                  bool is_training, double momentum, double eps) {
  TORCH_CHECK(is_given(running_mean) == is_given(running_var),
              "running_mean and running_var must either both be None or neither be None");
  TORCH_CHECK(is_training || is_given(running_mean),
              "running_mean must be defined in evaluation mode");
  const Tensor mean = parameter_for(input, running_mean), var = parameter_for(input, running_var);
  Triple results =
      normalize_batch(input, weight_for(input, weight, input.size(1)), parameter_for(input, bias),
                      mean, var, is_training, momentum, eps);
  if (!is_training) return {std::get<0>(results), mean.clone(), (var + eps).rsqrt_()};
  update(running_mean, mean);
  update(running_var, var);
  return results;
}

Triple batch_norm_without_stats(const Tensor &input, const OptionalTensor &weight,
                                const OptionalTensor &bias, bool is_training, double momentum,
                                double eps) {
  return batch_norm(input, weight, bias, {}, {}, is_training, momentum, eps);
}

// The fourth result is space that only cuDNN fills.
template <bool kIsTraining>
std::tuple<Tensor, Tensor, Tensor, Tensor> batch_norm_with_reserve(
    const Tensor &input, const OptionalTensor &weight, const OptionalTensor &bias,
    const OptionalTensor &running_mean, const OptionalTensor &running_var, double momentum,
    double eps) {
  return std::tuple_cat(
      batch_norm(input, weight, bias, running_mean, running_var, kIsTraining, momentum, eps),
      std::tuple(input.new_empty({0}, at::kByte)));
}

Triple batch_norm_backward(const Tensor &grad, const Tensor &input, const OptionalTensor &weight,
                           const OptionalTensor &running_mean, const OptionalTensor &running_var,
                           const OptionalTensor &mean, const OptionalTensor &invstd,
                           bool is_training, double eps, std::array<bool, 3> wanted) {
  const Tensor factor = weight_for(input, weight, input.size(1));
  const Tensor centre = parameter_for(input, mean), scale = parameter_for(input, invstd);
  const bool is_planar = is_training && centre.defined() && scale.defined() &&
                         grad.dtype() == input.dtype() && grad.sizes() == input.sizes() &&
                         Planes::suit(input, {factor, centre, scale});
  auto [input_grad, weight_grad, bias_grad] =
      is_planar ? unwind_planes(grad, input, factor, centre, scale, wanted)
                : at::cpu::native_batch_norm_backward(
                      grad, input, factor, parameter_for(input, running_mean),
                      parameter_for(input, running_var), centre, scale, is_training, eps, wanted);
  return {std::move(input_grad), in_dtype_of(weight, weight_grad), in_dtype_of(weight, bias_grad)};
}

Triple batch_norm_backward_with_reserve(const Tensor &grad, const Tensor &input,
                                        const OptionalTensor &weight,
                                        const OptionalTensor &running_mean,
                                        const OptionalTensor &running_var,
                                        const OptionalTensor &mean, const OptionalTensor &invstd,
                                        bool is_training, double eps, std::array<bool, 3> wanted,
                                        const Tensor &) {
  return batch_norm_backward(grad, input, weight, running_mean, running_var, mean, invstd,
                             is_training, eps, wanted);
}

// In evaluation cuDNN saves no statistics.
std::tuple<Tensor, Tensor, Tensor, Tensor> cudnn_batch_norm(
    const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
    const OptionalTensor &running_mean, const OptionalTensor &running_var, bool is_training,
    double momentum, double eps) {
  auto [output, mean, invstd] =
      batch_norm(input, weight, bias, running_mean, running_var, is_training, momentum, eps);
  return {std::move(output), is_training ? std::move(mean) : weight.new_empty({0}),
          is_training ? std::move(invstd) : weight.new_empty({0}), input.new_empty({0}, at::kByte)};
}

Triple cudnn_batch_norm_backward(const Tensor &input, const Tensor &grad, const Tensor &weight,
                                 const OptionalTensor &, const OptionalTensor &,
                                 const OptionalTensor &mean, const OptionalTensor &invstd,
                                 double eps, const Tensor &) {
  return batch_norm_backward(grad, input, weight, {}, {}, mean, invstd, true, eps,
                             {true, true, true});
}

Triple layer_norm(const Tensor &input, at::IntArrayRef shape, const OptionalTensor &weight,
                  const OptionalTensor &bias, double eps) {
  return at::cpu::native_layer_norm(input, shape, weight_for(input, weight, shape),
                                    parameter_for(input, bias), eps);
}

Triple layer_norm_backward(const Tensor &grad, const Tensor &input, at::IntArrayRef shape,
                           const Tensor &mean, const Tensor &rstd, const OptionalTensor &weight,
                           const OptionalTensor &bias, std::array<bool, 3> wanted) {
  // The CPU sums the parameters' gradients in the input's dtype.
  const bool widens = (wanted[1] || wanted[2]) && grad.dtype() == input.dtype();
  auto [input_grad, weight_grad, bias_grad] = at::cpu::native_layer_norm_backward(
      widens ? wide(grad) : grad, widens ? wide(input) : input, shape, wide(mean), wide(rstd),
      weight_for(input, weight, shape), parameter_for(input, bias), wanted);
  return {in_dtype_of(input, input_grad), in_dtype_of(weight, weight_grad),
          in_dtype_of(bias, bias_grad)};
}

std::tuple<Tensor, Tensor> rms_norm(const Tensor &input, at::IntArrayRef shape,
                                    const OptionalTensor &weight, std::optional<double> eps) {
  const int64_t first_dim = input.dim() - static_cast<int64_t>(shape.size());
  TORCH_CHECK(!shape.empty() && first_dim >= 0 && input.sizes().slice(first_dim) == shape,
              "Given normalized_shape=", shape, ", but got input of size", input.sizes());
  TORCH_CHECK_NOT_IMPLEMENTED(input.is_floating_point(),
                              "\"LayerNormKernelImpl\" not implemented for '", input.scalar_type(),
                              "'");
  at::DimVector dims(shape.size());
  std::iota(dims.begin(), dims.end(), first_dim);
  const Tensor values = wide(input).contiguous();
  const double least = values.scalar_type() == at::kFloat ? FLT_EPSILON : DBL_EPSILON;
  const Tensor rstd = values.square().mean(dims, true).add_(eps.value_or(least)).rsqrt_();
  const Tensor output = values * rstd;
  if (is_given(weight)) output.mul_(wide(weight));
  return {in_dtype_of(input, output), rstd};
}

std::tuple<Tensor, Tensor> rms_norm_backward(const Tensor &grad, const Tensor &input,
                                             at::IntArrayRef shape, const Tensor &rstd,
                                             const OptionalTensor &weight,
                                             std::array<bool, 2> wanted) {
  const int64_t rows = rstd.numel(), width = c10::multiply_integers(shape);
  const Tensor scale = rstd.reshape({rows, 1});
  const Tensor unit = wide(input).reshape({rows, width}) * scale;
  Tensor flow = wide(grad).reshape({rows, width}), input_grad, weight_grad;
  if (is_given(weight)) {
    if (wanted[1]) weight_grad = (flow * unit).sum(0).reshape(shape);
    flow = flow * wide(weight).reshape({width});
  }
  if (wanted[0]) {
    const Tensor along = (flow * unit).mean(1, true);
    input_grad = flow.addcmul(unit, along, -1).mul_(scale).contiguous().view(input.sizes());
  }
  return {in_dtype_of(input, input_grad), in_dtype_of(weight, weight_grad)};
}

const KernelSet kernels([](Registrar &add) {
  for (const char *name : {"native_batch_norm", "_native_batch_norm_legit"}) {
    add.host(name, TORCH_FN(batch_norm));
  }
  add.host("_native_batch_norm_legit.no_stats", TORCH_FN(batch_norm_without_stats));
  add.host("_batch_norm_with_update", TORCH_FN(batch_norm_with_reserve<true>));
  add.host("_batch_norm_no_update", TORCH_FN(batch_norm_with_reserve<false>));
  add.out_form("native_batch_norm.out", "native_batch_norm");
  add.out_form("_native_batch_norm_legit.out", "_native_batch_norm_legit");
  add.out_form("_native_batch_norm_legit.no_stats_out", "_native_batch_norm_legit.no_stats");
  add.out_form("_batch_norm_with_update.out", "_batch_norm_with_update");
  add.host("native_batch_norm_backward", TORCH_FN(batch_norm_backward));
  add.host("batch_norm_backward", TORCH_FN(batch_norm_backward_with_reserve));
  add.host("cudnn_batch_norm", TORCH_FN(cudnn_batch_norm));
  add.out_form("cudnn_batch_norm.out", "cudnn_batch_norm");
  add.host("cudnn_batch_norm_backward", TORCH_FN(cudnn_batch_norm_backward));
  add.host("native_layer_norm", TORCH_FN(layer_norm));
  add.host("native_layer_norm_backward", TORCH_FN(layer_norm_backward));
  add.host("_fused_rms_norm", TORCH_FN(rms_norm));
  add.host("_fused_rms_norm_backward", TORCH_FN(rms_norm_backward));
});

}  // namespace
}  // namespace ferrule::normalization
