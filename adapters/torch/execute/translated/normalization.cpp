// Layer, RMS, group and batch normalisation.
#include <ATen/OpMathType.h>

#include <cfloat>

#include "translation.h"

namespace ferrule::translated::normalization {
namespace {

at::ScalarType statistic_dtype(const Tensor &input) {
  return at::toOpMathType(input.scalar_type());
}

bool is_wanted(const Request &request, size_t index) {
  return request.named("output_mask").toListRef()[index].toBool();
}

// Makes a parameter's gradient, if that is wanted.
Tensor parameter_gradient(Request &request, size_t index, IntArrayRef sizes, at::ScalarType dtype) {
  return is_wanted(request, index) ? request.make(index, sizes, dtype) : Tensor();
}

// An input that is normalised over its last dimensions.
struct Rows {
  Rows(const Tensor &input, const c10::IValue &normalized_shape,
       std::initializer_list<std::reference_wrapper<const Tensor>> parameters)
      : shape(normalized_shape.toDimVector()), statistic_sizes(input.sizes()) {
    const int64_t first = input.dim() - std::ssize(shape);
    require(!shape.empty() && first >= 0 && input.sizes().slice(first) == IntArrayRef(shape) &&
            input.numel());
    for (const Tensor &each : parameters) {
      require(!each.defined() || each.sizes() == IntArrayRef(shape));
      require_one_dtype({input, each});
    }
    std::fill(statistic_sizes.begin() + first, statistic_sizes.end(), 1);
    outer = dims_between(0, first);
    inner = dims_between(first, input.dim());
  }

  Tensor statistic(const Tensor &given) const {
    require(given.numel() == c10::multiply_integers(statistic_sizes));
    return given.reshape(statistic_sizes);
  }

  at::DimVector shape, statistic_sizes;
  uint32_t outer, inner;
};

void layer_norm(Request &request) {
  const Tensor &input = request.tensor(0);
  const Rows rows(input, request[1], {request.tensor(2), request.tensor(3)});
  launch(FE_OP_LAYER_NORM, {input, request[2], request[3], request[4]},
         {request.make(0, input.sizes(), input.scalar_type()),
          request.make(1, rows.statistic_sizes, statistic_dtype(input)),
          request.make(2, rows.statistic_sizes, statistic_dtype(input))},
         {.dims = rows.inner});
}

void layer_norm_backward(Request &request) {
  const Tensor &grad = request.tensor(0), &input = request.tensor(1);
  const Rows rows(input, request[2], {request.tensor(5), request.tensor(6)});
  require(grad.sizes() == input.sizes());
  const Tensor mean = rows.statistic(request.tensor(3)), rstd = rows.statistic(request.tensor(4));
  if (is_wanted(request, 0)) {
    launch(FE_OP_LAYER_NORM_BACKWARD, {grad, input, mean, rstd, request[5]},
           {request.make(0, input.sizes(), input.scalar_type())}, {.dims = rows.inner});
  }
  const auto gradient = [&](size_t index) {
    return placed(parameter_gradient(request, index, rows.shape, input.scalar_type()), input.dim(),
                  rows.inner);
  };
  launch(FE_OP_NORM_WEIGHT_BACKWARD, {grad, input, mean, rstd}, {gradient(1), gradient(2)},
         {.dims = rows.outer});
}

void rms_norm(Request &request) {
  const Tensor &input = request.tensor(0);
  const Rows rows(input, request[1], {request.tensor(2)});
  const double least = input.scalar_type() == at::kDouble ? DBL_EPSILON : FLT_EPSILON;
  launch(FE_OP_RMS_NORM, {input, request[2], request[3].toOptional<double>().value_or(least)},
         {request.make(0, input.sizes(), input.scalar_type()),
          request.make(1, rows.statistic_sizes, statistic_dtype(input))},
         {.dims = rows.inner});
}

void rms_norm_backward(Request &request) {
  const Tensor &grad = request.tensor(0), &input = request.tensor(1), &weight = request.tensor(4);
  const Rows rows(input, request[2], {weight});
  require(grad.sizes() == input.sizes());
  const Tensor rstd = rows.statistic(request.tensor(3));
  if (is_wanted(request, 0)) {
    launch(FE_OP_RMS_NORM_BACKWARD, {grad, input, rstd, weight},
           {request.make(0, input.sizes(), input.scalar_type())}, {.dims = rows.inner});
  }
  if (!weight.defined()) return;
  const Tensor weight_grad = parameter_gradient(request, 1, rows.shape, weight.scalar_type());
  launch(FE_OP_NORM_WEIGHT_BACKWARD, {grad, input, Operand(), rstd},
         {placed(weight_grad, input.dim(), rows.inner)}, {.dims = rows.outer});
}

// A group norm is a layer norm over the last two of [batch, groups, channels of a group, places].
class Groups {
 public:
  static constexpr uint32_t kInner = FE_DIM(2) | FE_DIM(3), kAcross = FE_DIM(0) | FE_DIM(3);

  Groups(const Request &request, const Tensor &input)
      : batch(request.named("N").toInt()),
        channels(request.named("C").toInt()),
        count(request.named("group").toInt()),
        places_(request.named("HxW").toInt()) {
    require(count > 0 && channels % count == 0 && input.numel() &&
            input.numel() == batch * channels * places_);
  }

  Tensor split(const Tensor &data) const {
    require(data.numel() == batch * channels * places_);
    return data.reshape({batch, count, channels / count, places_});
  }

  Tensor parameter(const Tensor &given) const {
    if (!given.defined()) return given;
    require(given.dim() == 1 && given.numel() == channels);
    return given.view({1, count, channels / count, 1});
  }

  Operand statistic(const Tensor &given) const {
    require(given.sizes().equals({batch, count}));
    return placed(given, 4);
  }

  const int64_t batch, channels, count;

 private:
  const int64_t places_;
};

void group_norm(Request &request) {
  const Tensor &input = request.tensor(0);
  const Groups groups(request, input);
  const at::ScalarType dtype = input.scalar_type();
  const Tensor &output = request.make(0, input.sizes(), dtype);
  launch(
      FE_OP_LAYER_NORM,
      {groups.split(input), groups.parameter(request.tensor(1)),
       groups.parameter(request.tensor(2)), request.named("eps")},
      {groups.split(output), groups.statistic(request.make(1, {groups.batch, groups.count}, dtype)),
       groups.statistic(request.make(2, {groups.batch, groups.count}, dtype))},
      {.dims = Groups::kInner});
}

void group_norm_backward(Request &request) {
  const Tensor &input = request.tensor(1);
  const Groups groups(request, input);
  require_one_dtype({input, request.tensor(0), request.tensor(4)});
  const Tensor grad = groups.split(request.tensor(0)), data = groups.split(input);
  const Operand mean = groups.statistic(request.tensor(2)),
                rstd = groups.statistic(request.tensor(3));
  if (is_wanted(request, 0)) {
    launch(FE_OP_LAYER_NORM_BACKWARD, {grad, data, mean, rstd, groups.parameter(request.tensor(4))},
           {groups.split(request.make(0, input.sizes(), input.scalar_type()))},
           {.dims = Groups::kInner});
  }
  const auto gradient = [&](size_t index) {
    return groups.parameter(
        parameter_gradient(request, index, groups.channels, input.scalar_type()));
  };
  launch(FE_OP_NORM_WEIGHT_BACKWARD, {grad, data, mean, rstd}, {gradient(1), gradient(2)},
         {.dims = Groups::kAcross});
}

// An input that is normalised over all but its second dimension.
class Channels {
 public:
  explicit Channels(const Tensor &input) : input_(input) {
    require(input.dim() >= 2 && input.numel());
  }

  Operand operator()(const c10::IValue &value) const {
    if (value.isNone() || !value.toTensor().defined()) return {};
    const Tensor &each = value.toTensor();
    require(each.dim() == 1 && each.size(0) == input_.size(1) &&
            (each.dtype() == input_.dtype() || each.scalar_type() == statistic_dtype(input_)));
    return placed(each, input_.dim(), FE_DIM(1));
  }

  Settings others() const { return {.dims = dims_between(0, input_.dim()) & ~FE_DIM(1)}; }

 private:
  const Tensor &input_;
};

Tensor inverse_deviation(const Tensor &variance, const Tensor &input, const c10::IValue &eps) {
  return variance.to(statistic_dtype(input)).add(eps.toDouble()).rsqrt_();
}

// Evaluation sets only the first result.
void normalize_batch(Request &request, bool is_training, const c10::IValue &momentum,
                     const c10::IValue &eps) {
  const Tensor &input = request.tensor(0);
  const Channels channels(input);
  const c10::IValue &mean = request.named("running_mean"), &variance = request.named("running_var");
  const Operand weight = channels(request[1]), bias = channels(request[2]);
  const Operand running_mean = channels(mean), running_variance = channels(variance);
  require(running_mean.kind == running_variance.kind && (is_training || running_mean.kind));
  const Tensor &output = request.make_like(0, input);
  if (!is_training) {
    return launch(FE_OP_BATCH_NORM_INFERENCE,
                  {input, weight, bias, eps, running_mean, running_variance}, {output},
                  channels.others());
  }
  const auto statistic = [&](size_t index) {
    return channels(request.make(index, input.size(1), statistic_dtype(input)));
  };
  launch(FE_OP_BATCH_NORM, {input, weight, bias, eps, running_mean, running_variance, momentum},
         {output, statistic(1), statistic(2), running_mean, running_variance}, channels.others());
}

void normalize_natively(Request &request, bool is_training) {
  const Tensor &input = request.tensor(0);
  const c10::IValue &eps = request.named("eps");
  normalize_batch(request, is_training, request.named("momentum"), eps);
  if (is_training) return;
  request.give(1, request.tensor(3).to(statistic_dtype(input), false, true));
  request.give(2, inverse_deviation(request.tensor(4), input, eps));
}

void batch_norm(Request &request) {
  normalize_natively(request, request.named("training").toBool());
}

void cudnn_batch_norm(Request &request) {
  const bool is_training = request[5].toBool();
  normalize_batch(request, is_training, request[6], request[7]);
  for (size_t i = 1; !is_training && i <= 2; i++)
    request.make(i, {0}, request.tensor(1).scalar_type());
  request.make(3, {0}, at::kByte);
}

void cudnn_batch_norm_backward(Request &request) {
  const Tensor &input = request.tensor(0), &weight = request.tensor(2);
  const Channels channels(input);
  launch(
      FE_OP_BATCH_NORM_BACKWARD,
      {request[1], input, channels(request[5]), channels(request[6]), channels(weight)},
      {request.make_like(0, input), channels(request.make(1, weight.sizes(), weight.scalar_type())),
       channels(request.make(2, weight.sizes(), weight.scalar_type()))},
      channels.others());
}

// The fourth result is space that only cuDNN fills.
template <bool kIsTraining>
void batch_norm_with_reserve(Request &request) {
  normalize_natively(request, kIsTraining);
  request.make(3, {0}, at::kByte);
}

void batch_norm_backward(Request &request) {
  const Tensor &grad = request.tensor(0), &input = request.tensor(1), &weight = request.tensor(2);
  const Channels channels(input);
  require(grad.sizes() == input.sizes());
  require_one_dtype({input, grad});
  const at::ScalarType dtype = weight.defined() ? weight.scalar_type() : statistic_dtype(input);
  const Tensor input_grad = is_wanted(request, 0) ? request.make_like(0, input) : Tensor();
  const Operand weight_grad = channels(parameter_gradient(request, 1, input.size(1), dtype));
  const Operand bias_grad = channels(parameter_gradient(request, 2, input.size(1), dtype));
  const bool is_training = request[7].toBool();
  if (is_training) {
    return launch(FE_OP_BATCH_NORM_BACKWARD,
                  {grad, input, channels(request[5]), channels(request[6]), channels(weight)},
                  {input_grad, weight_grad, bias_grad}, channels.others());
  }
  const Operand mean = channels(request[3]), variance = channels(request[4]);
  require(mean.kind && variance.kind);
  // The output is linear in the input, so its gradient is the same op without the shifts.
  launch(FE_OP_BATCH_NORM_INFERENCE, {grad, channels(weight), Operand(), request[8], 0, variance},
         {input_grad}, channels.others());
  launch(FE_OP_NORM_WEIGHT_BACKWARD,
         {grad, input, mean, channels(inverse_deviation(request.tensor(4), input, request[8]))},
         {weight_grad, bias_grad}, channels.others());
}

void batch_statistics(Request &request) {
  const Tensor &input = request.tensor(0);
  const Channels channels(input);
  const at::ScalarType dtype = statistic_dtype(input);
  const Tensor variance = allocate(input.size(1), dtype);
  launch(FE_OP_VARIANCE, {input, 0},
         {channels(variance), channels(request.make(0, input.size(1), dtype))}, channels.others());
  request.give(1, inverse_deviation(variance, input, request[1]));
}

using enum Takes;

const Translation kRows[] = {
    {"native_layer_norm", kFloats, layer_norm},
    {"native_layer_norm_backward", kFloats, layer_norm_backward},
    {"_fused_rms_norm", kFloats, rms_norm},
    {"_fused_rms_norm_backward", kFloats, rms_norm_backward},
    {"native_group_norm", kFloats, group_norm},
    {"native_group_norm_backward", kFloats, group_norm_backward},

    {"native_batch_norm", kFloats, batch_norm},
    {"_native_batch_norm_legit", kFloats, batch_norm},
    {"_native_batch_norm_legit.no_stats", kFloats, batch_norm},
    {"_batch_norm_with_update", kFloats, batch_norm_with_reserve<true>},
    {"_batch_norm_no_update", kFloats, batch_norm_with_reserve<false>},
    {"native_batch_norm_backward", kFloats, batch_norm_backward},
    {"batch_norm_backward", kFloats, batch_norm_backward},
    {"cudnn_batch_norm", kFloats, cudnn_batch_norm},
    {"cudnn_batch_norm_backward", kFloats, cudnn_batch_norm_backward},

    {"batch_norm_stats", kFloats, batch_statistics},
    {"batch_norm_elemt", kFloats, run_substitute},
    {"batch_norm_gather_stats", kFloats, run_substitute},
    {"batch_norm_gather_stats_with_counts", kFloats, run_substitute},
    {"batch_norm_backward_reduce", kFloats, run_substitute},
    {"batch_norm_backward_elemt", kFloats, run_substitute},
};

const TranslationSet translations(kRows);

}  // namespace
}  // namespace ferrule::translated::normalization
