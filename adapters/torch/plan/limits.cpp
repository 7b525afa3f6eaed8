// Sizes that CUDA's kernels cannot take: their grid of blocks, their shared memory, or their 32-bit
// indices would be too small. These rules see arguments that nothing has checked yet.
#include <ATen/core/Tensor.h>
#include <ATen/native/CanUse32BitIndexMath.h>

#include <bit>
#include <cmath>

#include "compat/launches.h"
#include "temporaries.h"

namespace ferrule::limits {
namespace {

using at::Tensor;
using temporaries::divide_up;

// The same on every card: blocks along a grid's y or z, and shared bytes unless a kernel asks.
constexpr int64_t kMostBlocks = 65535, kSharedBytes = 48 << 10;

void check_blocks(int64_t count, const char *what, int64_t most = kMostBlocks) {
  if (count <= most) return;
  constexpr int32_t kInvalidConfiguration = 9;
  throw c10::AcceleratorError(
      {__func__, __FILE__, __LINE__}, kInvalidConfiguration,
      c10::str(slot_title(), " error: invalid configuration argument\nThis op's kernel would need ",
               count, " blocks for ", what, ", and a launch can have ", most, "."));
}

// Counted from the end. A dimension that the tensor lacks has size 1.
int64_t size_at(const Tensor &tensor, int64_t dim) {
  return tensor.dim() >= -dim ? tensor.size(dim) : 1;
}

// One number of a list may stand for all.
int64_t item_at(const c10::IValue &list, size_t position, int64_t otherwise) {
  const Arguments items = list.toListRef();
  return items.empty() ? otherwise : items[std::min(position, items.size() - 1)].toInt();
}

bool is_channels_last(const Tensor &tensor) {
  return tensor.suggest_memory_format() != at::MemoryFormat::Contiguous;
}

template <int64_t kRank>
void block_for_each_plane(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor();
  if (!input.numel()) return;
  check_blocks(size_at(input, -kRank - 1), "the channels or heads");
  check_blocks(size_at(input, -kRank - 2), "the batch");
}

// The windows along one of `rank` dimensions. Maxima have a dilation before `ceil_mode`.
int64_t count_windows(Arguments arguments, int64_t rank, int64_t dim) {
  const bool is_dilated = arguments[4].isList();
  const int64_t size = item_at(arguments[1], dim, 1);
  const int64_t stride = std::max<int64_t>(item_at(arguments[2], dim, size), 1);
  const int64_t room = size_at(arguments[0].toTensor(), dim - rank) +
                       2 * item_at(arguments[3], dim, 0) - 1 -
                       (size - 1) * (is_dilated ? item_at(arguments[4], dim, 1) : 1);
  return 1 + (arguments[4 + is_dilated].toBool() ? divide_up(room, stride) : room / stride);
}

void pool_3d(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor();
  const int64_t block_rows = arguments[4].isList() && is_channels_last(input) ? 4 : 8;
  if (input.numel())
    check_blocks(divide_up(count_windows(arguments, 3, 1), block_rows), "the rows");
}

void unpool_3d(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor();
  if (input.numel()) check_blocks(divide_up(size_at(input, -2), 8), "the rows");
}

void average_pool_2d(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor();
  const int64_t count = size_at(input, -4) * size_at(input, -3) * count_windows(arguments, 2, 0) *
                        count_windows(arguments, 2, 1);
  TORCH_CHECK(count <= INT32_MAX, "value cannot be converted to type int32_t without overflow");
}

void adaptive_average(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor();
  TORCH_CHECK(input.numel() < INT32_MAX || !is_channels_last(input),
              "adaptive_avg_pool2d of a channels-last tensor needs input_.numel() < "
              "std::numeric_limits<int32_t>::max()");
}

// Even a block of one thread keeps tables for a whole row and column.
void adaptive_average_backward(Arguments arguments) {
  const Tensor &grad = arguments[0].toTensor(), &input = arguments[1].toTensor();
  if (input.dim() != 4 || !input.numel() || !is_channels_last(input)) return;
  const int64_t channels = divide_up(input.size(1), divide_up(input.size(1), 4));
  const int64_t size_bytes =
      (channels + size_at(grad, -2) + size_at(grad, -1)) * input.element_size() + 8 * input.size(3);
  TORCH_CHECK(size_bytes <= kSharedBytes,
              "Couldn't reduce launch bounds to accommodate sharedMemPerBlock limit");
}

template <size_t kInput>
void pad(Arguments arguments) {
  TORCH_CHECK(at::native::canUse32BitIndexMath(arguments[kInput].toTensor()),
              "input tensor must fit into 32-bit index math");
  TORCH_CHECK(at::native::canUse32BitIndexMath(arguments[0].toTensor()),
              "output gradient tensor must fit into 32-bit index math");
}

void nearest_1d(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor();
  TORCH_CHECK(size_at(input, -3) * size_at(input, -2) * item_at(arguments[1], 0, 0) <= INT32_MAX,
              "Expected output.numel() <= std::numeric_limits<int32_t>::max() to be true, but got "
              "false.");
}

bool resamples_by_channels(const Tensor &tensor) {
  return size_at(tensor, -3) >= 4 && is_channels_last(tensor);
}

void nearest_2d(Arguments arguments) {
  constexpr uint64_t kThreads = 512;
  const Tensor &input = arguments[0].toTensor();
  const int64_t rows = item_at(arguments[1], 0, 0), columns = item_at(arguments[1], 1, 0);
  const bool is_copy = rows == size_at(input, -2) && columns == size_at(input, -1);
  if (columns <= 0 || !input.numel() || is_copy || resamples_by_channels(input)) return;
  const uint64_t block_rows = kThreads / std::min(std::bit_floor<uint64_t>(columns), kThreads);
  TORCH_CHECK(divide_up(rows, static_cast<int64_t>(block_rows)) <= kMostBlocks,
              "input tensor has spatial dimension larger than the kernel capacity");
}

void nearest_2d_backward(Arguments arguments) {
  const Tensor &grad = arguments[0].toTensor();
  TORCH_CHECK(grad.numel() < INT32_MAX || !resamples_by_channels(grad),
              "upsample_nearest_nhwc only supports grad_output tensors with less than INT_MAX "
              "elements, but got ",
              grad.sizes());
}

// A block keeps the filter's weights for each of its 32 columns and for its rows. Going forward it
// may shrink to one row, but also keeps a column of products for each thread.
template <int kReach, bool kIsBackward>
void antialias(Arguments arguments) {
  const Tensor &given = arguments[0].toTensor();
  const Arguments settings = arguments.slice(kIsBackward ? 3 : 2);
  const auto count_taps = [&](int64_t dim) {
    const int64_t from = kIsBackward ? item_at(arguments[2], dim + 2, 0) : size_at(given, dim - 2);
    const int64_t to = item_at(arguments[1], dim, 0), ends = settings[0].toBool();
    const double factor = ends ? 0 : settings[1 + dim].toOptional<double>().value_or(0);
    const double ratio =
        to > ends ? static_cast<double>(from - ends) / static_cast<double>(to - ends) : 0;
    const auto scale = static_cast<float>(factor > 0 ? 1 / factor : ratio);
    return 1 + 2 * static_cast<int64_t>(std::ceil(kReach * std::max(scale, 1.0F)));
  };
  const int64_t size_bytes =
      (32 * count_taps(1) + (kIsBackward ? 8 : 33) * count_taps(0)) * given.element_size();
  TORCH_CHECK(size_bytes <= kSharedBytes || !given.numel(),
              "Provided interpolation parameters can not be handled with current algorithm "
              "implementation. Please reduce the scale factor. Too much shared memory required: ",
              size_bytes, " vs ", kSharedBytes);
}

void group_norm_backward(Arguments arguments) {
  const bool wants_input = arguments[9].toListRef()[0].toBool();
  if (wants_input && arguments[0].toTensor().numel())
    check_blocks(arguments[8].toInt(), "the groups");
}

void pairwise_distances(Arguments arguments) {
  const int64_t rows = size_at(arguments[0].toTensor(), -2);
  if (arguments[0].toTensor().numel()) check_blocks(rows * (rows - 1) / 2, "the pairs", INT32_MAX);
}

void unique(Arguments arguments) {
  const int64_t count = arguments[0].toTensor().numel();
  TORCH_CHECK(count <= INT32_MAX, "num_inp ", count, " is too big to for CUB");
}

// It goes through a large batch in parts, but has only one random state.
void efficient_attention(Arguments arguments) {
  const Tensor &query = arguments[0].toTensor();
  TORCH_CHECK(
      size_at(query, -4) <= kMostBlocks || arguments[5].toDouble() == 0,
      "Efficient attention cannot produce valid seed and offset outputs when the batch size "
      "exceeds (",
      kMostBlocks, ").");
  if (query.numel()) check_blocks(size_at(query, -3), "the heads");
}

constexpr auto until(bool is_mended, void (*limit)(Arguments)) {
  return is_mended ? nullptr : limit;
}

const RuleSet rules({
    {{"fractional_max_pool2d", "fractional_max_pool2d_backward"},
     {.limit = block_for_each_plane<2>}},
    {{"fractional_max_pool3d", "fractional_max_pool3d_backward"},
     {.limit = block_for_each_plane<3>}},
    {{"avg_pool3d", "max_pool3d_with_indices"}, {.limit = pool_3d}},
    {{"max_unpool3d"}, {.limit = unpool_3d}},
    {{"avg_pool2d"}, {.limit = average_pool_2d}},
    {{"_adaptive_avg_pool2d"}, {.limit = adaptive_average}},
    {{"_adaptive_avg_pool2d_backward"}, {.limit = adaptive_average_backward}},
    {{"reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "replication_pad2d"},
     {.limit = pad<0>}},
    {{"replication_pad3d_backward"}, {.limit = pad<1>}},
    {{"reflection_pad1d_backward"},
     {.limit = until(compat::kSplitsReflectionGrids, block_for_each_plane<1>)}},
    {{"upsample_nearest1d.", "_upsample_nearest_exact1d."}, {.limit = nearest_1d}},
    {{"upsample_nearest2d.", "_upsample_nearest_exact2d."}, {.limit = nearest_2d}},
    {{"upsample_nearest2d_backward", "_upsample_nearest_exact2d_backward"},
     {.limit = nearest_2d_backward}},
    {{"_upsample_bilinear2d_aa."}, {.limit = antialias<1, false>}},
    {{"_upsample_bicubic2d_aa."}, {.limit = antialias<2, false>}},
    {{"_upsample_bilinear2d_aa_backward"}, {.limit = antialias<1, true>}},
    {{"_upsample_bicubic2d_aa_backward"}, {.limit = antialias<2, true>}},
    {{"native_group_norm_backward"}, {.limit = group_norm_backward}},
    {{"_unique", "_unique2"}, {.limit = unique}},
    {{"_pdist_forward"}, {.limit = until(compat::kSplitsLargeGrids, pairwise_distances)}},
    {{"_scaled_dot_product_flash_attention"}, {.limit = block_for_each_plane<2>}},
    {{"_scaled_dot_product_efficient_attention"},
     {.limit = until(compat::kSplitsLargeGrids, efficient_attention)}},
});

}  // namespace
}  // namespace ferrule::limits
