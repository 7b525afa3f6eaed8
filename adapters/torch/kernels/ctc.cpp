// cuDNN's CTC loss, which makes the gradient as it goes, and when PyTorch chooses it.
#include <ATen/Context.h>
#include <ATen/ops/_ctc_loss.h>
#include <ATen/ops/_ctc_loss_backward.h>

#include "kernels.h"

namespace ferrule::ctc_kernels {
namespace {

using at::IntArrayRef;
using at::Tensor;

std::vector<int64_t> on_host(const Tensor &lengths) {
  const Tensor values = lengths.to(at::kCPU, at::kLong).contiguous();
  return {values.const_data_ptr<int64_t>(), values.const_data_ptr<int64_t>() + values.numel()};
}

bool suits_cudnn(const Tensor &scores, const Tensor &targets, int64_t blank) {
  return kIsCudaSlot && at::globalContext().userEnabledCuDNN() && blank == 0 &&
         is_on_device(scores) && scores.dim() == 3 && scores.scalar_type() == at::kFloat &&
         targets.dim() == 1 && targets.scalar_type() == at::kInt && targets.is_contiguous();
}

bool are_labels_short(IntArrayRef input_lengths, IntArrayRef target_lengths) {
  return std::ranges::equal(input_lengths, target_lengths, [](int64_t steps, int64_t labels) {
    return labels < 256 && labels <= steps;
  });
}

bool takes_lists(const Tensor &scores, const Tensor &targets, IntArrayRef input_lengths,
                 IntArrayRef target_lengths, int64_t blank) {
  return suits_cudnn(scores, targets, blank) && targets.is_cpu() &&
         std::ranges::count(input_lengths, scores.size(0)) == std::ssize(input_lengths) &&
         are_labels_short(input_lengths, target_lengths);
}

// A capture cannot read the lengths, and trusts them.
bool takes_tensors(const Tensor &scores, const Tensor &targets, const Tensor &input_lengths,
                   const Tensor &target_lengths, int64_t blank) {
  return suits_cudnn(scores, targets, blank) && input_lengths.scalar_type() == at::kInt &&
         target_lengths.scalar_type() == at::kInt &&
         (capturing_graph(scores.device().index()) ||
          are_labels_short(on_host(input_lengths), on_host(target_lengths)));
}

// cuDNN normalises the scores itself, and gives a sample that has no alignment no gradient.
std::tuple<Tensor, Tensor> loss_of_lists(const Tensor &scores, const Tensor &targets,
                                         IntArrayRef input_lengths, IntArrayRef target_lengths,
                                         int64_t blank, bool, bool) {
  const Tensor normalized = scores.log_softmax(2);
  const auto [losses, alpha] =
      at::_ctc_loss(normalized, targets, input_lengths, target_lengths, blank, true);
  return {losses,
          at::_ctc_loss_backward(losses.new_ones(losses.sizes()), normalized, targets,
                                 input_lengths, target_lengths, losses, alpha, blank, true)};
}

std::tuple<Tensor, Tensor> loss_of_tensors(const Tensor &scores, const Tensor &targets,
                                           const Tensor &input_lengths,
                                           const Tensor &target_lengths, int64_t blank, bool,
                                           bool) {
  return loss_of_lists(scores, targets, on_host(input_lengths), on_host(target_lengths), blank,
                       true, true);
}

template <typename Lengths>
bool never(const Tensor &, const Tensor &, Lengths, Lengths, int64_t) {
  return false;
}

const KernelSet kernels([](Registrar &add) {
  add.device("_use_cudnn_ctc_loss", TORCH_FN(takes_lists));
  add.device("_use_cudnn_ctc_loss.Tensor", TORCH_FN(takes_tensors));
  add.host("_cudnn_ctc_loss", TORCH_FN(loss_of_lists), 0);
  add.host("_cudnn_ctc_loss.Tensor", TORCH_FN(loss_of_tensors), 0);
  add.device("_use_miopen_ctc_loss", TORCH_FN(never<IntArrayRef>));
  add.device("_use_miopen_ctc_loss.Tensor", TORCH_FN(never<const Tensor &>));
});

}  // namespace
}  // namespace ferrule::ctc_kernels
