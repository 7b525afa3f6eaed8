// The CTC loss, by cuDNN and by PyTorch's own kernels.
#include <ATen/Context.h>
#include <ATen/TensorUtils.h>

#include "cudnn.h"
#include "temporaries.h"

namespace ferrule::ctc {
namespace {

using namespace temporaries;
using at::Tensor;

void check_cudnn(Arguments arguments) {
  const char *op = "cudnn_ctc_loss";
  const at::TensorArg scores{arguments[0].toTensor(), "log_probs", 1};
  const at::TensorArg targets{arguments[1].toTensor(), "targets", 2};
  at::checkDim(op, scores, 3);
  at::checkScalarType(op, scores, at::kFloat);
  at::checkDim(op, targets, 1);
  at::checkScalarType(op, targets, at::kInt);
  at::checkContiguous(op, targets);
  if (arguments[2].isIntList()) at::checkDeviceType(op, {*targets}, at::kCPU);
  TORCH_CHECK(arguments[4].toInt() == 0, "blank must be label 0 for cudnn_ctc_loss");
}

// Lengths that are on the device are not read, so the workspace is for the longest label there is.
void run_cudnn(Arguments arguments, Plan &plan) {
  constexpr int64_t kLongestLabel = 256;
  const Tensor &scores = arguments[0].toTensor();
  const bool is_on_host = arguments[3].isIntList();
  std::array<Tensor, 3> copies;
  for (size_t i = 0; !is_on_host && i < copies.size(); i++)
    copies[i] = uploaded(plan, arguments[i + 1].toTensor());
  int64_t longest = is_on_host ? 0 : kLongestLabel;
  for (const int64_t length : is_on_host ? arguments[3].toDimVector() : at::DimVector())
    longest = std::max(longest, length);
  plan.result(1);
  const Tensor workspace =
      scratch(plan, fe_model_ctc_bytes(scores.size(0), scores.size(1), scores.size(2), longest));
  plan.result(0);
}

// Each sample's two lengths, and where its targets begin. The last are freed last.
struct Tables {
  Tables(Plan &plan, const Tensor &scores)
      : target_lengths(empty(plan, scores.size(1), at::kLong)),
        input_lengths(empty(plan, scores.size(1), at::kLong)) {
    offsets = empty(plan, scores.size(1), at::kLong);
  }

  Tensor offsets, target_lengths, input_lengths;
};

void check_native(Arguments arguments) {
  const Tensor &scores = arguments[0].toTensor();
  TORCH_CHECK_NOT_IMPLEMENTED(
      scores.scalar_type() == at::kFloat || scores.scalar_type() == at::kDouble,
      "\"ctc_loss_cuda\" not implemented for '", scores.scalar_type(), "'");
}

void native_forward(Arguments arguments, Plan &plan) {
  const Tables tables(plan, arguments[0].toTensor());
  plan.result(1);
  plan.result(0);
}

// For a large problem, the blank's gradient is a `logsumexp` over the blanks' states.
void native_backward(Arguments arguments, Plan &plan) {
  const Tensor &scores = arguments[1].toTensor(), &alpha = arguments[6].toTensor();
  const int64_t steps = scores.size(0), batch = scores.size(1);
  const bool is_large = 2 * steps + 24 * batch / 10 + 2 * scores.size(2) / 10 > 450;
  const Tables tables(plan, scores);
  const Tensor beta = empty_like(plan, alpha, {}, at::MemoryFormat::Contiguous);
  const Tensor grad = empty_like(plan, scores, {}, at::MemoryFormat::Contiguous);
  if (is_large) {
    const Tensor paths = empty(plan, {batch, steps, alpha.size(2) / 2 + 1}, scores.scalar_type());
    Tensor sums;
    const Tensor peaks = empty(plan, {batch, steps}, scores.scalar_type());
    empty_like(plan, empty_like(plan, peaks), at::kBool);
    sums = summed(plan, empty_like(plan, paths), {2});
  }
  if (!is_large || !arguments[8].toBool()) return plan.keep(grad);
  const Tensor zero = empty(plan, {}, scores.scalar_type());
  const Tensor is_infinite = empty(plan, batch, at::kBool);
  plan.keep(empty_like(plan, grad));
}

// The tables are uploaded from pageable memory.
bool always(Arguments) { return true; }

bool to_upload(Arguments arguments) {
  return std::ranges::any_of(tensors_in(arguments), &Tensor::is_cpu);
}

const RuleSet rules({
    {{"_cudnn_ctc_loss.Tensor"}, {.waits = to_upload}},
    {{"_cudnn_ctc_loss"}, {.traits = kAnyDevice, .check = check_cudnn, .allocate = run_cudnn}},
    {{"_ctc_loss"}, {.check = check_native, .waits = always, .allocate = native_forward}},
    {{"_ctc_loss_backward"},
     {.check =
          [](Arguments) { at::globalContext().alertNotDeterministic("ctc_loss_backward_gpu"); },
      .waits = always,
      .allocate = native_backward}},
});

}  // namespace
}  // namespace ferrule::ctc
