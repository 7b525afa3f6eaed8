// Batch normalisation, by cuDNN and by PyTorch's own kernels.
#include <ATen/OpMathType.h>
#include <ATen/TensorUtils.h>
#include <ATen/native/Normalization.h>

#include <bit>

#include "cudnn.h"
#include "temporaries.h"

namespace ferrule::batch_norm {
namespace {

using namespace temporaries;
using at::MemoryFormat;
using at::Tensor;

void like_input(Arguments arguments, size_t result, Layout &layout) {
  if (!result) layout.restride_like(arguments[0].toTensor());
}

template <size_t kInput>
void in_input_format(Arguments arguments, size_t result, Layout &layout) {
  if (!result) layout.restride(arguments[kInput].toTensor().suggest_memory_format());
}

void check_dense(const Tensor &input) {
  TORCH_CHECK(input.is_contiguous(input.suggest_memory_format()),
              "Expected input->is_contiguous(input->suggest_memory_format()) to be true, but got "
              "false.");
}

// The tensors after the input, up to the last of `names`, have a value for each channel.
void check_cudnn(const char *op, Arguments arguments, size_t first,
                 std::initializer_list<const char *> names) {
  const at::TensorArg input{arguments[0].toTensor(), "input", 1};
  const at::TensorArg weight{arguments[first].toTensor(), "weight", static_cast<int>(first + 1)};
  if (input->scalar_type() == at::kHalf) {
    at::checkScalarType(op, weight, at::kFloat);
  } else {
    at::checkSameType(op, input, weight);
  }
  check_dense(*input);
  at::checkDimRange(op, input, 2, 6);
  for (const char *name : names) {
    const Tensor tensor = tensor_or_none(arguments[first++]);
    if (!tensor.defined()) continue;
    const at::TensorArg each{tensor, name, static_cast<int>(first)};
    at::checkSameType(op, weight, each);
    at::checkNumel(op, each, input->size(1));
  }
  check_cudnn_dtype(input->scalar_type());
}

void check_cudnn_forward(Arguments arguments) {
  TORCH_CHECK(is_given(arguments[2]), "Expected tensor for argument #3 'bias' to be non-null");
  check_cudnn("cudnn_batch_norm", arguments, 1, {"weight", "bias", "running_mean", "running_var"});
}

void check_cudnn_backward(Arguments arguments) {
  const char *op = "cudnn_batch_norm_backward";
  TORCH_CHECK(is_given(arguments[5]) && is_given(arguments[6]),
              "Expected save_mean and save_var to be non-null (while checking arguments for ", op,
              ")");
  const at::TensorArg input{arguments[0].toTensor(), "input", 1};
  const at::TensorArg grad{arguments[1].toTensor(), "grad_output", 2};
  at::checkSameType(op, input, grad);
  at::checkSameSize(op, input, grad);
  check_cudnn(op, arguments, 2, {"weight", "running_mean", "running_var", "save_mean", "save_var"});
}

void run_cudnn(Plan &plan, const Tensor &input) {
  plan.add_results();
  const bool is_channels_last = input.suggest_memory_format() != MemoryFormat::Contiguous &&
                                input.size(2) * input.size(3) > 1;
  scratch(plan, fe_model_batch_norm_bytes(&plan.card, input.size(1), is_channels_last));
}

void cudnn_forward(Arguments arguments, Plan &plan) {
  if (arguments[5].toBool()) run_cudnn(plan, arguments[0].toTensor());
}

void cudnn_backward(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  const Tensor grad = contiguous(plan, arguments[1].toTensor(), input.suggest_memory_format());
  run_cudnn(plan, input);
}

// The native kernels for each layout.
enum class Kernels { kChannelsFirst, kChannelsLast, kStrided };

Kernels kernels_for(const Tensor &tensor) {
  if (tensor.numel() >= INT32_MAX) return Kernels::kStrided;
  if (tensor.is_contiguous()) {
    return tensor.stride(1) == 1 ? Kernels::kChannelsLast : Kernels::kChannelsFirst;
  }
  return tensor.is_contiguous(MemoryFormat::ChannelsLast) ? Kernels::kChannelsLast
                                                          : Kernels::kStrided;
}

bool has_channels_last(const Tensor &tensor) {
  return tensor.is_contiguous(MemoryFormat::ChannelsLast) ||
         tensor.is_contiguous(MemoryFormat::ChannelsLast3d) ||
         (tensor.is_contiguous() && tensor.stride(1) == 1);
}

Tensor per_channel(Plan &plan, const Tensor &input) {
  return empty(plan, input.size(1), at::toOpMathType(input.scalar_type()));
}

Tensor flattened(Plan &plan, const Tensor &tensor) {
  return reshaped(plan, tensor, {tensor.size(0), tensor.size(1), -1});
}

// Where eight blocks or more share a channel, each leaves `value_count` partial results.
void sum_channels_last(Plan &plan, const Tensor &input, int64_t value_count) {
  constexpr int64_t kThreads = 512, kPerThread = 16, kMostSharers = 128;
  const int64_t channels = input.size(1), terms = input.numel() / channels;
  const auto floor = [](int64_t count) {
    return static_cast<int64_t>(std::bit_floor<uint64_t>(count));
  };
  const int64_t height = std::min(floor(divide_up(terms, kPerThread)),
                                  kThreads / std::min<int64_t>(floor(channels), 32));
  const int64_t width = std::min(floor(channels), kThreads / height);
  const int64_t sharers = std::min(divide_up(terms, height * kPerThread), kMostSharers);
  if (sharers < 8) return;
  const Tensor partial =
      empty(plan, value_count * channels * sharers, at::toOpMathType(input.scalar_type()));
  empty(plan, divide_up(channels, width), at::kInt);
}

void gather_statistics(Plan &plan, const Tensor &input) {
  const Kernels kernels = kernels_for(input);
  if (kernels == Kernels::kChannelsLast) sum_channels_last(plan, input, 4);
  if (kernels != Kernels::kStrided) return;
  at::DimVector others{0};
  for (int64_t dim = 2; dim < input.dim(); dim++) others.push_back(dim);
  const at::ScalarType wide = at::toOpMathType(input.scalar_type());
  reduce(plan, input.scalar_type() == at::kHalf ? input : converted(plan, input, wide), others,
         wide, {4 * c10::elementSize(wide), false});
}

// The strided kernel wants a tensor in place of a missing weight or bias.
Tensor stand_in_unless(Plan &plan, bool is_there, const Tensor &input) {
  return is_there ? Tensor() : empty(plan, {}, at::toOpMathType(input.scalar_type()));
}

void native_forward(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  plan.add_results();
  if (!input.numel()) return;
  const c10::IValue &training = plan.named(arguments, "training");
  if (training.isNone() || training.toBool()) gather_statistics(plan, input);
  if (kernels_for(input) != Kernels::kStrided) return;
  const Tensor weight = stand_in_unless(plan, is_given(arguments[1]), input);
  stand_in_unless(plan, is_given(arguments[2]), input);
}

// The two sums that the input's gradient needs, and the parameters' gradients that are not wanted.
struct Reduced {
  std::array<Tensor, 2> unwanted, sums;
};

Reduced reduce_gradient(Plan &plan, const Tensor &grad, const Tensor &input, const Tensor &weight,
                        bool wants_input) {
  const bool is_last = has_channels_last(grad) && has_channels_last(input);
  const Tensor flat_input = is_last ? input : flattened(plan, input);
  const Tensor flat_grad = is_last ? grad : flattened(plan, grad);
  Reduced made;
  if (is_last || wants_input) made.sums = {per_channel(plan, input), per_channel(plan, input)};
  for (const size_t i : {0, 1}) {
    if (!plan.result(i + 1).defined() && is_last && weight.defined())
      made.unwanted[i] = empty_like(plan, weight);
  }
  if (is_last) sum_channels_last(plan, input, 2);
  return made;
}

// CUDA makes the bias's gradient like the weight.
void check_native_backward(Arguments arguments) {
  TORCH_CHECK(is_given(arguments[2]) || !arguments[9].toBoolList().get(2),
              "tensor does not have a device: on CUDA, batch norm gives a bias no gradient unless "
              "there is a weight too");
}

// Only training on channels that come last leaves the input's gradient in that format.
void lay_out_native_gradient(Arguments arguments, size_t result, Layout &layout) {
  if (result) return;
  const Tensor &input = arguments[1].toTensor();
  const bool keeps_format = arguments[7].toBool() && has_channels_last(input);
  layout.restride(keeps_format ? input.suggest_memory_format() : MemoryFormat::Contiguous);
}

void native_backward(Arguments arguments, Plan &plan) {
  const Tensor &grad = arguments[0].toTensor(), &input = arguments[1].toTensor();
  if (!input.numel()) return;
  const bool is_training = arguments[7].toBool();
  const c10::List<bool> wanted = arguments[9].toBoolList();
  const bool reduces = is_training || wanted[1] || wanted[2];
  const auto make_packed = [&] { plan.keep(empty(plan, input.sizes(), input.scalar_type())); };
  if (reduces && wanted[0] && !has_channels_last(input)) {
    const Tensor flat_input = flattened(plan, input), flat_grad = flattened(plan, grad);
    make_packed();
    return plan.add_results();
  }
  // In evaluation, cuDNN has saved no statistics.
  const Tensor saved = tensor_or_none(arguments[6]);
  const Tensor deviation = saved.defined() && saved.numel() ? saved : per_channel(plan, input);
  Reduced reduced;
  if (reduces)
    reduced = reduce_gradient(plan, grad, input, tensor_or_none(arguments[2]), wanted[0]);
  if (!wanted[0]) return;
  if (!is_training) return make_packed();
  const bool is_strided =
      kernels_for(input) == Kernels::kStrided || kernels_for(input) != kernels_for(grad);
  const Tensor weight = stand_in_unless(plan, !is_strided || is_given(arguments[2]), input);
  plan.keep(empty_like(plan, input, {},
                       is_strided ? input.suggest_memory_format() : MemoryFormat::Preserve));
}

// These two ops choose for themselves. Their backward pass is not told of the bias.
bool goes_to_cudnn(const Tensor &input, const c10::IValue &weight, const c10::IValue &bias,
                   Arguments statistics, bool is_training, const c10::IValue &eps) {
  return at::native::_select_batch_norm_backend(
             input, tensor_or_none(weight), tensor_or_none(bias), tensor_or_none(statistics[0]),
             tensor_or_none(statistics[1]), is_training,
             eps.toDouble()) == at::native::BatchNormBackend::Cudnn;
}

bool updates_by_cudnn(Arguments arguments) {
  return goes_to_cudnn(arguments[0].toTensor(), arguments[1], arguments[2], arguments.slice(3),
                       true, arguments[6]);
}

void check_with_update(Arguments arguments) {
  if (updates_by_cudnn(arguments)) check_dense(arguments[0].toTensor());
}

void forward_with_update(Arguments arguments, Plan &plan) {
  if (updates_by_cudnn(arguments)) return run_cudnn(plan, arguments[0].toTensor());
  native_forward(arguments, plan);
}

bool goes_back_by_cudnn(Arguments arguments) {
  return arguments[7].toBool() && goes_to_cudnn(arguments[1].toTensor(), arguments[2], arguments[2],
                                                arguments.slice(3), true, arguments[8]);
}

void lay_out_gradient_with_update(Arguments arguments, size_t result, Layout &layout) {
  (goes_back_by_cudnn(arguments) ? in_input_format<1> : lay_out_native_gradient)(arguments, result,
                                                                                 layout);
}

void backward_with_update(Arguments arguments, Plan &plan) {
  if (!goes_back_by_cudnn(arguments)) return native_backward(arguments, plan);
  const Tensor &input = arguments[1].toTensor();
  const Tensor grad = contiguous(plan, arguments[0].toTensor(), input.suggest_memory_format());
  run_cudnn(plan, input);
}

void statistics_alone(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  plan.add_results();
  if (input.numel() && has_channels_last(input)) sum_channels_last(plan, input, 4);
}

const RuleSet rules({
    {{"cudnn_batch_norm"},
     {.traits = kWritesStatistics,
      .check = check_cudnn_forward,
      .lay_out = in_input_format<0>,
      .allocate = cudnn_forward}},
    {{"cudnn_batch_norm_backward"},
     {.check = check_cudnn_backward, .lay_out = in_input_format<0>, .allocate = cudnn_backward}},
    {{"native_batch_norm", "_native_batch_norm_legit"},
     {.lay_out = like_input, .allocate = native_forward}},
    {{"_batch_norm_with_update"},
     {.check = check_with_update, .lay_out = like_input, .allocate = forward_with_update}},
    {{"_batch_norm_no_update"}, {.lay_out = like_input}},
    {{"batch_norm_backward"},
     {.lay_out = lay_out_gradient_with_update, .allocate = backward_with_update}},
    {{"native_batch_norm_backward"},
     {.check = check_native_backward,
      .lay_out = lay_out_native_gradient,
      .allocate = native_backward}},
    {{"batch_norm_stats"}, {.allocate = statistics_alone}},
});

}  // namespace
}  // namespace ferrule::batch_norm
