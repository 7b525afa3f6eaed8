// Pooling, padding, upsampling and folding.
#include "copying.h"

namespace ferrule::images {
namespace {

using namespace temporaries;
using at::MemoryFormat;
using at::Tensor;

void row_major(Arguments, size_t, Layout &layout) { layout.restride(MemoryFormat::Contiguous); }

// Four dimensions are one sample, and not a batch of images.
Tensor as_batch(const Tensor &tensor) { return tensor.dim() == 4 ? tensor.unsqueeze(0) : tensor; }

MemoryFormat format_3d(const Tensor &tensor) {
  if (tensor.dim() == 5) return tensor.suggest_memory_format();
  const bool is_last =
      !tensor.is_contiguous() && as_batch(tensor).is_contiguous(MemoryFormat::ChannelsLast3d);
  return is_last ? MemoryFormat::ChannelsLast3d : MemoryFormat::Contiguous;
}

// Values and indices alike.
template <size_t kModel>
void pooled_3d(Arguments arguments, size_t, Layout &layout) {
  const MemoryFormat format = format_3d(arguments[kModel].toTensor());
  const at::DimVector sizes = layout.sizes;
  if (sizes.size() == 5 || format == MemoryFormat::Contiguous) return layout.restride(format);
  layout.restride({1, sizes[2] * sizes[3] * sizes[0], sizes[3] * sizes[0], sizes[0]});
}

// The kernel has a form for channels-last, which it takes if the first of these arguments is that.
template <size_t kModel, size_t... kOthers>
void pool_2d(Arguments arguments, Plan &plan) {
  plan.add_results();
  copies<kModel, kOthers...>(arguments, plan, arguments[kModel].toTensor().suggest_memory_format());
}

template <size_t kModel, size_t... kCopied>
void pool_3d(Arguments arguments, Plan &plan) {
  plan.add_results();
  const MemoryFormat format = format_3d(arguments[kModel].toTensor());
  const std::array held{contiguous(plan, as_batch(arguments[kCopied].toTensor()), format)...};
}

void adaptive_average(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  const Tensor dense =
      input.dim() == 4 ? contiguous(plan, input, input.suggest_memory_format()) : input;
  plan.add_results();
}

void adaptive_average_backward(Arguments arguments, Plan &plan) {
  plan.add_results();
  if (plan.result().is_contiguous()) copies<0>(arguments, plan);
}

// One sample is read where it lies, and a batch is copied.
void adaptive_average_3d(Arguments arguments, Plan &plan) {
  if (arguments[0].toTensor().dim() == 5) copies_then_results<0>(arguments, plan);
}

template <int64_t kBatchRank>
void adaptive_maximum(Arguments arguments, Plan &plan) {
  plan.add_results();
  const std::array written{contiguous(plan, plan.result(0)), contiguous(plan, plan.result(1))};
  if (arguments[0].toTensor().dim() == kBatchRank) copies<0>(arguments, plan);
}

// The kernel reads the arguments at these positions, and writes its result, in row-major order.
template <size_t... kPositions>
void reading_then_writing(Arguments arguments, Plan &plan) {
  const Tensor result = plan.result();
  const auto read = copies<kPositions...>(arguments, plan);
  contiguous(plan, result);
}

void writing_then_reading(Arguments arguments, Plan &plan) {
  const Tensor written = contiguous(plan, plan.result());
  copies<0>(arguments, plan);
}

// An image of the same size is only copied. One with enough channels has a channels-last kernel.
template <int64_t kLeastChannels, void (*kOtherwise)(Arguments, Plan &)>
void resample(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  const Tensor result = plan.result();
  if (!input.numel() || input.sizes() == result.sizes()) return;
  const MemoryFormat format = input.suggest_memory_format();
  if (format == MemoryFormat::ChannelsLast && input.size(1) >= kLeastChannels &&
      result.is_contiguous(format)) {
    copies<0>(arguments, plan, format);
  } else {
    kOtherwise(arguments, plan);
  }
}

// The result begins with the input's size, and gets another block only if it must grow.
void fold(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  if (plan.results.empty()) return results_then_copies<0>(arguments, plan);
  Tensor first = empty(plan, input.sizes(), input.scalar_type());
  if (first.nbytes() >= plan.results[0].layout.storage_bytes) plan.keep(first);
  const Tensor dense = contiguous(plan, input);
  plan.result();
  first.reset();
}

// Windows that overlap are summed by way of a list of their positions.
void unfold_backward(Arguments arguments, Plan &plan) {
  const Tensor &grad = arguments[0].toTensor();
  const Tensor result = plan.result();
  const int64_t dim = arguments[2].toInt(), size = arguments[3].toInt(),
                step = arguments[4].toInt();
  if (step >= size || !result.dim()) return;
  const int64_t windows = grad.size(at::maybe_wrap_dim(dim, result.dim()));
  empty(plan, {std::min(result.size(dim), (windows - 1) * step + size)}, at::kLong);
}

const RuleSet rules({
    {{"avg_pool2d", "max_pool2d_with_indices"}, {.allocate = pool_2d<0>}},
    {{"avg_pool2d_backward"}, {.allocate = pool_2d<1, 0>}},
    {{"max_pool2d_with_indices_backward"}, {.allocate = pool_2d<1, 0, 7>}},
    {{"max_pool3d_with_indices"}, {.lay_out = pooled_3d<0>, .allocate = pool_3d<0, 0>}},
    {{"max_pool3d_with_indices_backward"}, {.lay_out = pooled_3d<1>, .allocate = pool_3d<1, 0, 7>}},
    {{"_adaptive_avg_pool2d"}, {.lay_out = in_format_of<0>, .allocate = adaptive_average}},
    {{"_adaptive_avg_pool2d_backward"},
     {.lay_out = in_format_of<1>, .allocate = adaptive_average_backward}},
    {{"_adaptive_avg_pool3d"}, {.allocate = adaptive_average_3d}},
    {{"adaptive_max_pool2d"}, {.allocate = adaptive_maximum<4>}},
    {{"adaptive_max_pool3d"}, {.allocate = adaptive_maximum<5>}},
    {{"adaptive_max_pool2d_backward"}, {.allocate = reading_then_writing<0, 2>}},
    {{"max_unpool2d", "max_unpool3d"},
     {.lay_out = row_major, .allocate = copies_then_results<0, 1>}},
    {{"unfold_backward"}, {.allocate = unfold_backward}},
    {{"im2col", "col2im"}, {.allocate = fold}},

    {{"reflection_pad2d", "reflection_pad2d_backward", "replication_pad2d_backward",
      "replication_pad3d_backward"},
     {.lay_out = row_major}},
    {{"reflection_pad1d", "reflection_pad1d_backward", "reflection_pad2d",
      "reflection_pad2d_backward", "reflection_pad3d", "avg_pool3d", "avg_pool3d_backward",
      "_adaptive_avg_pool3d_backward", "adaptive_max_pool3d_backward"},
     {.allocate = results_then_copies<0>}},

    {{"upsample_nearest1d", "upsample_nearest1d_backward", "_upsample_nearest_exact1d",
      "_upsample_nearest_exact1d_backward", "upsample_nearest3d_backward",
      "_upsample_nearest_exact3d_backward", "upsample_linear1d_backward",
      "upsample_bicubic2d_backward", "_upsample_bilinear2d_aa_backward",
      "_upsample_bicubic2d_aa_backward"},
     {.allocate = results_then_copies<0>}},
    {{"upsample_nearest3d", "_upsample_nearest_exact3d", "_upsample_bilinear2d_aa",
      "_upsample_bicubic2d_aa"},
     {.allocate = writing_then_reading}},
    {{"upsample_nearest2d", "upsample_nearest2d_backward", "_upsample_nearest_exact2d",
      "_upsample_nearest_exact2d_backward", "upsample_bilinear2d_backward"},
     {.allocate = resample<4, writing_then_reading>}},
    {{"upsample_bilinear2d"}, {.allocate = resample<16, results_then_copies<>>}},
    {{"upsample_trilinear3d_backward"}, {.allocate = reading_then_writing<0>}},
});

}  // namespace
}  // namespace ferrule::images
