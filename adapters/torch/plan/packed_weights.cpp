// The limits of products with weights of 4 or 8 bits.
#include "products.h"

namespace ferrule::packed_weights {
namespace {

using namespace temporaries;
using at::Tensor;

void check_card(const char *op, const Tensor &tensor) {
  TORCH_CHECK(products::card_of(tensor).capability_major >= 8, op,
              "_cuda requires a GPU with compute capability 8.0 or newer");
}

// People search for the conditions that CUDA's errors quote, so these do too.
void check_tensor(const char *name, const Tensor &tensor, int64_t rank, at::ScalarType dtype) {
  TORCH_CHECK(tensor.dim() == rank, "Expected ", name, ".dim() == ", rank, " to be true, but got ",
              tensor.dim());
  TORCH_CHECK(tensor.scalar_type() == dtype, "Expected ", name, ".dtype() == at::k", dtype,
              " to be true, but got ", tensor.scalar_type());
  TORCH_CHECK(tensor.is_contiguous(), "Expected ", name,
              ".is_contiguous() to be true, but its strides are ", tensor.strides());
}

void check_tiles(int64_t tile_count, int64_t depth) {
  TORCH_CHECK(
      tile_count == 2 || tile_count == 4 || tile_count == 8,
      "Expected innerKTiles == 2 || innerKTiles == 4 || innerKTiles == 8 to be true, but got ",
      tile_count);
  TORCH_CHECK(depth % (16 * tile_count) == 0,
              "Expected isEvenDivisor(k, innerKTiles * kKTileSize) to be true, but ", depth,
              " is not a multiple of ", 16 * tile_count);
}

void check_packing(Arguments arguments) {
  const Tensor &pairs = arguments[0].toTensor();
  check_tensor("in", pairs, 2, at::kByte);
  check_card("_convert_weight_to_int4pack", pairs);
  check_tiles(arguments[1].toInt(), 2 * pairs.size(1));
}

// CUDA's kernel reads the scales as they lie, and would make nonsense of those that are refused
// here.
void check_int4(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor(), &packed = arguments[1].toTensor(),
               &scales = arguments[3].toTensor();
  const int64_t group_size = arguments[2].toInt();
  check_card("_weight_int4pack_mm", input);
  check_tensor("A", input, 2, at::kBFloat16);
  check_tensor("B", packed, 4, at::kInt);
  check_tensor("qScaleAndZeros", scales, 3, at::kBFloat16);
  const int64_t depth = input.size(1), tile_count = 2 * packed.size(3);
  check_tiles(tile_count, depth);
  TORCH_CHECK(packed.size(1) * tile_count * 16 == depth && packed.size(2) == 32,
              "Expected B.size(1) == k / (B_innerKTiles * kKTileSize) and B.size(2) == 32 to be "
              "true, but k is ",
              depth, " and B has shape ", packed.sizes());
  TORCH_CHECK(group_size == 32 || group_size == 64 || group_size == 128 || group_size == 256,
              "Expected qGroupSize == 32 || qGroupSize == 64 || qGroupSize == 128 || qGroupSize == "
              "256 to be true, but got ",
              group_size);
  TORCH_CHECK(depth && depth % group_size == 0,
              "Expected isEvenDivisor(k, qGroupSize) to be true, but ", depth,
              " is not a positive multiple of ", group_size);
  TORCH_CHECK(scales.size(0) >= depth / group_size && scales.size(1) == packed.size(0) * 8 &&
                  scales.size(2) == 2,
              "Expected qScaleAndZeros to have shape [", depth / group_size, ", ",
              packed.size(0) * 8, ", 2], but got ", scales.sizes());
  TORCH_CHECK(
      input.numel() && packed.numel(),
      "CUDA error: invalid configuration argument: _weight_int4pack_mm takes no empty matrix");
}

void check_int8(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor(), &weights = arguments[1].toTensor(),
               &scales = arguments[2].toTensor();
  TORCH_CHECK(input.dim() == 2, "x must be 2D");
  TORCH_CHECK(weights.dim() == 2, "w must be 2D");
  TORCH_CHECK(scales.dim() == 1, "scale must be 1D");
  TORCH_CHECK(input.size(1) == weights.size(1), "K dimension mismatch: x.size(1) != w.size(1)");
  TORCH_CHECK(weights.size(0) == scales.size(0), "Output dim mismatch: w.size(0) != scale.size(0)");
  TORCH_CHECK(weights.scalar_type() == at::kChar, "expected scalar type Char but found ",
              weights.scalar_type());
}

void int8_product(Arguments arguments, Plan &plan) {
  const Tensor input = converted(plan, arguments[0].toTensor(), at::kFloat);
  const Tensor weights = contiguous(plan, arguments[1].toTensor());
  const Tensor scales = converted(plan, arguments[2].toTensor(), at::kFloat);
  const Tensor sums = empty(plan, {input.size(0), weights.size(0)}, at::kFloat);
  plan.keep(converted(plan, sums, arguments[0].toTensor().scalar_type()));
}

const RuleSet rules({
    {{"_convert_weight_to_int4pack"}, {.check = check_packing}},
    {{"_weight_int4pack_mm"}, {.check = check_int4}},
    {{"_weight_int8pack_mm"}, {.check = check_int8, .allocate = int8_product}},
});

}  // namespace
}  // namespace ferrule::packed_weights
