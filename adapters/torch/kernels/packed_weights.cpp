// Products with weights of 4 or 8 bits. plan/packed_weights.cpp has checked them.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include "kernels.h"

namespace ferrule::packed_kernels {
namespace {

using at::Tensor;

// Each byte becomes two elements.
Tensor split(const Tensor &bytes, bool is_high_first) {
  const Tensor low = bytes.bitwise_and(15), high = bytes.bitwise_right_shift(4);
  return is_high_first ? at::stack({high, low}, -1) : at::stack({low, high}, -1);
}

// The layout is that of a tensor core's operand. A warp holds 8 rows, each in 4 lanes. Of 32
// columns, a lane has every fourth pair in one word: their first halves, lowest first, and then
// their second. A lane's words for `tile_count` * 16 columns lie together.
Tensor pack(const Tensor &pairs, int64_t tile_count) {
  const int64_t warp_count = (pairs.size(0) + 7) / 8, word_count = tile_count / 2;
  const int64_t step_count = pairs.size(1) / (16 * word_count);
  const Tensor levels =
      split(at::constant_pad_nd(pairs, {0, 0, 0, warp_count * 8 - pairs.size(0)}), true)
          .view({warp_count, 8, step_count, word_count, 4, 4, 2})
          .permute({0, 2, 1, 5, 3, 6, 4})
          .reshape({warp_count, step_count, 32, word_count * 4, 2});
  return levels.select(-1, 0).add(levels.select(-1, 1), 16).contiguous().view(at::kInt);
}

Tensor unpack(const Tensor &packed) {
  return split(packed.view(at::kByte), false)
      .view({packed.size(0), packed.size(1), 8, 4, packed.size(3), 2, 4})
      .permute({0, 2, 1, 4, 6, 3, 5})
      .reshape({packed.size(0) * 8, -1});
}

// A weight is rounded to bfloat16 once, and products are summed in float32. A band of rows at a
// time keeps the host from holding all the weights at eight times their size.
Tensor multiply_int4(const Tensor &input, const Tensor &packed, int64_t group_size,
                     const Tensor &scales_and_zeros) {
  constexpr int64_t kBand = 256;
  const Tensor wide = input.to(at::kFloat);
  const Tensor result = input.new_empty({input.size(0), packed.size(0) * 8});
  const int64_t group_count = input.size(1) / group_size;
  for (int64_t row = 0; row < result.size(1); row += kBand) {
    const Tensor pairs = scales_and_zeros.slice(0, 0, group_count)
                             .slice(1, row, row + kBand)
                             .transpose(0, 1)
                             .to(at::kFloat);
    const Tensor weights = unpack(packed.slice(0, row / 8, (row + kBand) / 8)).to(at::kFloat);
    weights.view({-1, group_count, group_size})
        .sub_(8)
        .mul_(pairs.narrow(2, 0, 1))
        .add_(pairs.narrow(2, 1, 1));
    result.slice(1, row, row + kBand).copy_(wide.mm(weights.copy_(weights.to(at::kBFloat16)).t()));
  }
  return result;
}

Tensor multiply_int8(const Tensor &input, const Tensor &weights, const Tensor &scales) {
  const Tensor sums = input.to(at::kFloat).mm(weights.to(at::kFloat).t());
  return sums.mul_(scales.to(at::kFloat)).to(input.scalar_type());
}

const KernelSet kernels([](Registrar &add) {
  add.host("_convert_weight_to_int4pack", TORCH_FN(pack));
  add.host("_weight_int4pack_mm", TORCH_FN(multiply_int4));
  add.host("_weight_int8pack_mm", TORCH_FN(multiply_int8));
});

}  // namespace
}  // namespace ferrule::packed_kernels
