// Fused optimizers and loss scaling. Their tensors have been checked by CUDA's rules already.
#include <ATen/OpMathType.h>

#include "translation.h"

namespace ferrule::translated::optimizers {
namespace {

// The tensors of a list argument, one for each of the first argument's.
class Lists {
 public:
  // Declines, before anything is updated, unless `op` can update every tensor.
  Lists(Request &request, fe_op op) : request_(request) {
    for (const c10::IValue &item : request[0].toListRef()) {
      const Tensor &tensor = writable(item.toTensor());
      require(tensor.is_floating_point() && runs_on_device(op, tensor.scalar_type()));
    }
  }

  size_t size() const { return request_[0].toListRef().size(); }
  void require_full(size_t position) const {
    require(request_[position].toListRef().size() == size());
  }

  const Tensor &at(size_t position, size_t index) const {
    return request_[position].toListRef()[index].toTensor();
  }

 private:
  const Request &request_;
};

// A setting may be a tensor of one element, in any shape and on either side.
Operand setting(const Request &request, std::string_view name) {
  const c10::IValue &value = request.named(name);
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  require(value.toTensor().numel() == 1);
  return value.toTensor().view(IntArrayRef());
}

// What all steps share. As on CUDA, gradients are left unscaled.
struct Step {
  explicit Step(const Request &request)
      : rate(setting(request, "lr")),
        decay(setting(request, "weight_decay")),
        scale(setting(request, "grad_scale")),
        skip(setting(request, "found_inf")),
        sign(request.named("maximize").toBool() ? -1 : 1) {}

  Tensor unscaled(const Tensor &grad) const {
    if (scale.kind) launch(FE_OP_DIV, {grad, scale}, {grad});
    return grad;
  }

  Operand rate, decay, scale, skip, sign;
};

template <bool kDecouplesDecay>
void adam(Request &request) {
  enum { kParameters, kGrads, kMeans, kVariances, kPeaks, kCounts };
  const Lists lists(request, FE_OP_ADAM);
  const bool keeps_peak = request.named("amsgrad").toBool();
  for (const size_t list : {kGrads, kMeans, kVariances, kCounts, keeps_peak ? kPeaks : kGrads}) {
    lists.require_full(list);
  }
  for (size_t i = 0; i < lists.size(); i++) require(lists.at(kCounts, i).numel() == 1);
  const Step step(request);
  const Operand beta1 = request.named("beta1"), beta2 = request.named("beta2"), none;
  const Operand eps = request.named("eps");
  for (size_t i = 0; i < lists.size(); i++) {
    const Tensor &parameter = lists.at(kParameters, i);
    const at::ScalarType dtype = at::toOpMathType(parameter.scalar_type());
    const Tensor count = lists.at(kCounts, i).view(IntArrayRef()).to(dtype);
    const Tensor first = allocate({}, dtype), second = allocate({}, dtype);
    launch(FE_OP_POW, {beta1, count}, {first});
    launch(FE_OP_POW, {beta2, count}, {second});
    const Operand mean = lists.at(kMeans, i), variance = lists.at(kVariances, i);
    const Operand peak = keeps_peak ? lists.at(kPeaks, i) : none;
    request.is_committed = true;
    launch(FE_OP_ADAM,
           {parameter, step.unscaled(lists.at(kGrads, i)), mean, variance, peak, step.rate, beta1,
            beta2, first, second, eps, kDecouplesDecay ? none : step.decay,
            kDecouplesDecay ? step.decay : none, step.sign, step.skip},
           {parameter, mean, variance, peak});
  }
}

void sgd(Request &request) {
  enum { kParameters, kGrads, kVelocities };
  const Lists lists(request, FE_OP_SGD);
  const bool has_momentum = !request[kVelocities].toListRef().empty();
  const bool has_history = has_momentum && !request.named("is_first_step").toBool();
  require(has_momentum == (request.named("momentum").toDouble() != 0));
  lists.require_full(kGrads);
  if (has_momentum) lists.require_full(kVelocities);
  const Step step(request);
  const Operand none;
  request.is_committed = true;
  for (size_t i = 0; i < lists.size(); i++) {
    const Tensor &parameter = lists.at(kParameters, i);
    const Operand velocity = has_momentum ? lists.at(kVelocities, i) : none;
    launch(FE_OP_SGD,
           {parameter, step.unscaled(lists.at(kGrads, i)), has_history ? velocity : none, step.rate,
            request.named("momentum"), has_history ? request.named("dampening") : none,
            request.named("nesterov"), step.decay, step.sign, step.skip},
           {parameter, velocity});
  }
}

Tensor single(const Tensor &tensor, at::ScalarType dtype) {
  require(!tensor.is_cpu() && tensor.numel() == 1 && tensor.scalar_type() == dtype);
  return tensor;
}

void unscale(Request &request) {
  const Lists lists(request, FE_OP_UNSCALE);
  const Tensor found = single(request.tensor(1), at::kFloat);
  const Tensor factor = single(request.tensor(2), at::kFloat);
  request.is_committed = true;
  for (size_t i = 0; i < lists.size(); i++) {
    launch(FE_OP_UNSCALE, {lists.at(0, i), factor, found}, {lists.at(0, i), found});
  }
}

void update_scale(Request &request) {
  const auto scalar = [&](size_t position, at::ScalarType dtype) {
    return single(request.tensor(position), dtype).view(IntArrayRef());
  };
  const Tensor scale = scalar(0, at::kFloat), streak = scalar(1, at::kInt);
  launch(FE_OP_UPDATE_SCALE,
         {scale, streak, scalar(2, at::kFloat), request[3], request[4], request[5]},
         {scale, streak});
}

// execute/foreach.cpp has seen to it that there is a real divisor for each.
void divide_each(Request &request) {
  const Lists lists(request, FE_OP_DIV);
  request.is_committed = true;
  for (size_t i = 0; i < lists.size(); i++)
    launch(FE_OP_DIV, {lists.at(0, i), request[1].toListRef()[i]}, {lists.at(0, i)});
}

using enum Takes;

const Translation kRows[] = {
    {"_fused_adam_", kFloats, adam<false>},
    {"_fused_adam_.tensor_lr", kFloats, adam<false>},
    {"_fused_adamw_", kFloats, adam<true>},
    {"_fused_adamw_.tensor_lr", kFloats, adam<true>},
    {"_fused_sgd_", kFloats, sgd},
    {"_fused_sgd_.tensor_lr", kFloats, sgd},
    {"_amp_foreach_non_finite_check_and_unscale_", kFloats, unscale},
    {"_foreach_div_.ScalarList", kFloats, divide_each},
    {"_amp_update_scale_", kFloats, update_scale},
};

const TranslationSet translations(kRows);

}  // namespace
}  // namespace ferrule::translated::optimizers
