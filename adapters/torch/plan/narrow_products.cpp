// The limits of products in int8, float8 and float4.
#include <ferrule/model.h>

#include "products.h"

namespace ferrule::narrow_products {
namespace {

using namespace products;
using namespace temporaries;
using at::Tensor;

// PyTorch's ScalingType: how much of a factor each element of its scale is for.
enum Recipe : int64_t { kWhole, kRow, kRunOf16, kRunOf32, kRunOf128, kSquareOf128 };

constexpr const char *kOldCard =
    "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, or "
    "ROCm MI300+";

bool has_float8(const Tensor &tensor) {
  const fe_device_info &card = card_of(tensor);
  return card.capability_major * 10 + card.capability_minor >= 89;
}

bool is_float8(const Tensor &tensor) { return c10::isFloat8Type(tensor.scalar_type()); }
bool is_float4(const Tensor &tensor) { return tensor.scalar_type() == at::kFloat4_e2m1fn_x2; }
int64_t round_up(int64_t count, int64_t step) { return divide_up(count, step) * step; }

// As in fe_model_narrow_product. What the library cannot read is copied first, row by row.
uint64_t offsets_in(const Tensor &matrix) {
  const std::optional<bool> is_by_rows = lies_by_rows(matrix);
  if (!is_by_rows) return matrix.size(1) * matrix.element_size();
  return (matrix.storage_offset() | matrix.stride(*is_by_rows ? 0 : 1)) * matrix.element_size();
}

bool lies_along_depth(const Tensor &left, const Tensor &right) {
  return lies_by_rows(left).value_or(true) && !lies_by_rows(right).value_or(true);
}

void check_library(const Tensor &left, const Tensor &right, fe_model_narrow_product product) {
  product.offsets_bytes = offsets_in(left) | offsets_in(right);
  product.lies_along_depth = lies_along_depth(left, right);
  const char *refusal = fe_model_narrow_product_refusal(&card_of(left), &product);
  TORCH_CHECK(!refusal,
              "CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling cublasLtMatmul: ", refusal);
}

void check_matrices(const char *op, const Tensor &left, const Tensor &right) {
  TORCH_CHECK(left.dim() == 2, op, ": self must be a matrix, got ", left.dim(), "-D tensor");
  TORCH_CHECK(right.dim() == 2, op, ": mat2 must be a matrix, got ", right.dim(), "-D tensor");
  TORCH_CHECK(left.size(1) == right.size(0), op, ": mat1 and mat2 shapes cannot be multiplied (",
              left.size(0), "x", left.size(1), " and ", right.size(0), "x", right.size(1), ")");
}

void check_integers(Arguments arguments) {
  const Tensor &left = arguments[0].toTensor(), &right = arguments[1].toTensor();
  check_matrices("_int_mm", left, right);
  TORCH_CHECK(left.size(0) > 16, "self.size(0) needs to be greater than 16, but got ",
              left.size(0));
  for (const auto &[name, factor] : {std::pair("self", &left), std::pair("mat2", &right)}) {
    TORCH_CHECK(factor->size(1) > 0 && factor->size(1) % 8 == 0, name,
                ".size(1) needs to be greater than 0 and a multiple of 8, but got ",
                factor->size(1));
    TORCH_CHECK(factor->scalar_type() == at::kChar, "expected scalar type Char but found ",
                factor->scalar_type());
  }
  if (arguments.size() > 2) {
    const Tensor &out = arguments[2].toTensor();
    TORCH_CHECK(out.dtype() == at::kInt, "Expected result dtype to be of type kInt but got ",
                out.dtype());
    for (const auto &[dim, size] : {std::pair(0, left.size(0)), std::pair(1, right.size(1))}) {
      TORCH_CHECK(out.size(dim) == size, "Expected result.size(", dim, ") to be ", size,
                  " but got ", out.size(dim));
    }
    TORCH_CHECK(out.is_contiguous(), "Expected result to be contiguous.");
  }
  check_library(left, right, {.is_integer = true});
}

// What the three forms of a scaled product have in common.
struct Scaled {
  Tensor left, right, bias;
  at::ScalarType dtype;  // Of the result.
  std::vector<Tensor> scales[2];
  std::vector<int64_t> recipes[2];

  // Each factor with its depth last.
  Tensor factor(int side) const { return side ? right.t() : left; }
  bool is_empty() const { return !left.numel() || !right.numel(); }
  bool has_recipes(Recipe first, Recipe second) const {
    return recipes[0][0] == first && recipes[1][0] == second;
  }
};

// cuBLASLt has scales for rows on Hopper alone. Elsewhere PyTorch has a kernel made with CUTLASS.
bool goes_to_cutlass(const Scaled &it) {
  return it.has_recipes(kRow, kRow) && card_of(it.left).capability_major != 9;
}

// The older form raises a RuntimeError where the newer ones raise a ValueError.
template <typename Error>
void check_operands(const Scaled &it) {
  const auto require = [](bool holds, const auto &...words) {
    if (!holds) throw Error({"check_operands", __FILE__, __LINE__}, c10::str(words...));
  };
  const Tensor &left = it.left, &right = it.right, &bias = it.bias;
  require(!bias.defined() || bias.numel() == right.size(1), "Bias must be size ", right.size(1),
          " but got ", bias.numel());
  require(left.size(1) * (is_float4(left) ? 2 : 1) % 16 == 0,
          "Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape: (",
          left.size(0), "x", left.size(1), ").");
  require(right.size(1) % 16 == 0, "mat2 shape (", right.size(0), "x", right.size(1),
          ") must be divisible by 16");
  TORCH_CHECK_VALUE(left.dtype() != at::kFloat8_e5m2 || right.dtype() != at::kFloat8_e5m2,
                    "Multiplication of two Float8_e5m2 matrices is not supported");
  if (!bias.defined()) return;
  const at::ScalarType given = bias.scalar_type();
  require(it.dtype != at::kFloat, "Bias is not supported when out_dtype is set to Float32");
  require(is_narrow(given), "Bias must be BFloat16 or Half, but got ", given);
  require(!is_narrow(it.dtype) || given == it.dtype, "Bias must be ",
          it.dtype == at::kHalf ? "Float16" : "BFloat16", " to compute ", it.dtype,
          " output, but got ", given);
}

void check_kernel(const Scaled &it) {
  if (it.is_empty()) return;
  for (const at::ScalarType dtype : {it.left.scalar_type(), it.right.scalar_type()}) {
    TORCH_CHECK(
        dtype == at::kFloat8_e4m3fn || dtype == at::kFloat8_e5m2 || dtype == at::kFloat4_e2m1fn_x2,
        "Cannot convert ScalarType ", dtype, " to cudaDataType");
  }
  if (goes_to_cutlass(it)) {
    TORCH_CHECK_VALUE(is_narrow(it.dtype) || it.dtype == at::kFloat,
                      "Only bf16, fp16, and fp32 high precision output types are supported for "
                      "row-wise scaling.");
    TORCH_CHECK(it.right.dtype() == at::kFloat8_e4m3fn && it.left.stride(1) == 1 &&
                    it.right.stride(0) == 1 && it.scales[1][0].size(0) == 1,
                "Row-wise scaling on this GPU needs a row-major mat1, a column-major mat2 of "
                "Float8_e4m3fn, and a scale_b of shape (1, N)");
    return;
  }
  TORCH_CHECK(
      card_of(it.left).capability_major != 9 || lies_along_depth(it.left, it.right),
      "Only multiplication of row-major and column-major matrices is supported by cuBLASLt");
  const int64_t recipe = it.recipes[0][0];
  const size_t float_bytes = c10::isFloatingType(it.dtype) ? c10::elementSize(it.dtype) : 0;
  check_library(it.left, it.right,
                {.scaling = recipe == kWhole      ? FE_SCALING_TENSOR
                            : recipe == kRow      ? FE_SCALING_ROWS
                            : recipe >= kRunOf128 ? FE_SCALING_BLOCKS
                                                  : FE_SCALING_MICROBLOCKS,
                 .result_float_bits = static_cast<uint32_t>(8 * float_bytes)});
}

// Scales for short runs come in tiles of 128 rows by 4 runs.
int64_t tiled_count(const Tensor &factor, Recipe recipe) {
  const int64_t depth = factor.size(1) * (is_float4(factor) ? 2 : 1);
  return round_up(factor.size(0), 128) *
         round_up(divide_up(depth, recipe == kRunOf16 ? 16 : 32), 4);
}

bool is_tiled_for(const Tensor &factor, const Tensor &scale, Recipe recipe) {
  const bool has_dtypes = recipe == kRunOf16
                              ? is_float4(factor) && scale.dtype() == at::kFloat8_e4m3fn
                              : scale.dtype() == at::kFloat8_e8m0fnu;
  return has_dtypes && scale.numel() == tiled_count(factor, recipe) && scale.is_contiguous();
}

bool is_shaped(const Tensor &scale, int64_t row_count, int64_t column_count) {
  return scale.dtype() == at::kFloat && scale.sizes() == at::IntArrayRef{row_count, column_count};
}

// For the older form, whose scales lie as their factors do and say the recipe by their shapes.
bool follows(const Scaled &it, int side, Recipe recipe) {
  const Tensor factor = it.factor(side), &given = it.scales[side][0];
  if (recipe == kRunOf16) return is_tiled_for(factor, given, recipe);
  if (!is_float8(factor)) return false;
  if (recipe == kRunOf32) return is_tiled_for(factor, given, recipe);
  if (recipe == kWhole) return given.dtype() == at::kFloat && given.numel() == 1;
  if (given.dim() != 2) return false;
  const Tensor scale = side ? given.t() : given;
  const int64_t row_count = factor.size(0), run_count = divide_up(factor.size(1), 128);
  if (recipe == kRow) return is_shaped(scale, row_count, 1) && scale.is_contiguous();
  if (recipe == kRunOf128)
    return is_shaped(scale, row_count, run_count) && scale.t().is_contiguous();
  return is_shaped(scale, divide_up(row_count, 128), run_count) && scale.is_contiguous();
}

constexpr std::pair<Recipe, Recipe> kPairs[] = {
    {kWhole, kWhole},          {kRow, kRow},           {kSquareOf128, kRunOf128},
    {kRunOf128, kSquareOf128}, {kRunOf128, kRunOf128}, {kRunOf32, kRunOf32},
    {kRunOf16, kRunOf16}};

Scaled older_form(Arguments arguments) {
  Scaled it{arguments[0].toTensor(), arguments[1].toTensor(), tensor_or_none(arguments[4])};
  it.dtype = arguments.size() > 8
                 ? arguments[8].toTensor().scalar_type()
                 : arguments[6].toOptional<at::ScalarType>().value_or(it.left.scalar_type());
  const Tensor &first = arguments[2].toTensor(), &second = arguments[3].toTensor();
  it.scales[0] = {first};
  it.scales[1] = {second};
  const auto *found = std::ranges::find_if(kPairs, [&](const auto &pair) {
    return follows(it, 0, pair.first) && follows(it, 1, pair.second);
  });
  TORCH_CHECK(
      found != std::end(kPairs),
      "Invalid scaling configuration.\nThe factors must be float8, and the scales float32: "
      "one number each (TensorWise); contiguous, of shapes (",
      it.left.size(0), ", 1) and (1, ", it.right.size(1),
      ") (RowWise); or one for each block of 1x128 or 128x128 (BlockWise). "
      "Blocks of 1x32 take float8_e8m0fnu scales, and float4's blocks of 1x16 float8_e4m3fn.\n"
      "Got factors of ",
      it.left.scalar_type(), " and ", it.right.scalar_type(), ", scale_a of ", first.scalar_type(),
      " with size ", first.sizes(), " and stride ", first.strides(), ", and scale_b of ",
      second.scalar_type(), " with size ", second.sizes(), " and stride ", second.strides());
  it.recipes[0] = {found->first};
  it.recipes[1] = {found->second};
  return it;
}

void check_older_form(Arguments arguments) {
  TORCH_CHECK(has_float8(arguments[0].toTensor()), kOldCard);
  check_matrices("_scaled_mm", arguments[0].toTensor(), arguments[1].toTensor());
  const Scaled it = older_form(arguments);
  const Tensor scale = tensor_or_none(arguments[5]);
  TORCH_CHECK(!scale.defined() || (scale.numel() == 1 && scale.dtype() == at::kFloat),
              "scale_result must be a float scalar");
  TORCH_CHECK(arguments[6].isNone() || arguments[6].toScalarType() == it.dtype,
              "out_dtype must match output matrix type");
  check_operands<c10::Error>(it);
  check_kernel(it);
}

// For the newer forms, which are told the recipes. `kAdds` is for `_scaled_addmm`.
template <bool kAdds>
Scaled newer_form(Arguments arguments) {
  const Arguments given = arguments.slice(kAdds);
  Scaled it{given[0].toTensor(), given[1].toTensor(), kAdds ? Tensor() : tensor_or_none(given[8])};
  it.dtype =
      kAdds || given[9].isNone() ? arguments[0].toTensor().scalar_type() : given[9].toScalarType();
  for (const int side : {0, 1}) {
    it.scales[side] = given[2 + 3 * side].toTensorVector();
    it.recipes[side] = given[3 + 3 * side].toIntVector();
  }
  return it;
}

void check_scale(const Scaled &it, int side, at::IntArrayRef swizzles) {
  const Tensor factor = it.factor(side), &scale = it.scales[side][0];
  const char *name = side ? "scale_b" : "scale_a";
  const auto recipe = static_cast<Recipe>(it.recipes[side][0]);
  const int64_t row_count = factor.size(0), run_count = divide_up(factor.size(1), 128);
  if (recipe == kRunOf16 || recipe == kRunOf32) {
    TORCH_CHECK_VALUE(is_tiled_for(factor, scale, recipe), "For Blockwise scaling ", name,
                      " should have ", tiled_count(factor, recipe),
                      " elements, contiguous and of its recipe's dtype, got: ", scale.numel(),
                      " of ", scale.scalar_type());
    TORCH_CHECK_VALUE(!swizzles.empty() && swizzles[0] == 1, name,
                      " must be swizzled to SWIZZLE_32_4_4 format");
    return;
  }
  TORCH_CHECK_VALUE(is_float8(factor),
                    "mat_a and mat_b must be fp8 types, got: ", factor.scalar_type());
  if (recipe == kWhole) {
    TORCH_CHECK_VALUE(scale.numel() == 1 && scale.dtype() == at::kFloat, name,
                      " must have 1 Float element");
  } else if (recipe == kRow) {
    TORCH_CHECK_VALUE(scale.numel() == row_count && scale.dtype() == at::kFloat, name,
                      " must have ", row_count, " Float elements, got ", scale.numel());
    TORCH_CHECK_VALUE(side ? scale.stride(1) == 1 : scale.size(1) == 1,
                      side ? "expected scale_b.stride(1) to be 1" : "scale_a must have one column");
  } else {
    TORCH_CHECK_NOT_IMPLEMENTED(
        card_of(factor).capability_major == 9,
        "DeepSeek style (1x128, 128x128) scaling only supported in CUDA for SM90");
    const int64_t height = recipe == kRunOf128 ? row_count : round_up(run_count, 4);
    const int64_t width = recipe == kRunOf128 ? run_count : divide_up(row_count, 128);
    TORCH_CHECK_VALUE(is_shaped(scale, height, width), name, " must have shape ", height, " x ",
                      width, " Float elements, got ", scale.sizes());
    TORCH_CHECK_VALUE(scale.t().is_contiguous(), name, " must have strides (1, ", height, "); got ",
                      scale.strides());
  }
}

// float4's blocks of 16 may come with a second scale, for the whole.
bool has_known_recipes(const Scaled &it) {
  const auto is_complete = [&](int side) {
    const std::vector<int64_t> &recipes = it.recipes[side];
    return it.scales[side].size() == recipes.size() &&
           (recipes.size() == 1 ||
            (recipes == std::vector<int64_t>{kRunOf16, kWhole} && it.scales[side][1].numel() == 1));
  };
  return is_complete(0) && is_complete(1) && std::ranges::any_of(kPairs, [&](const auto &pair) {
           return it.has_recipes(pair.first, pair.second);
         });
}

template <bool kAdds>
void check_newer_form(Arguments arguments) {
  const Scaled it = newer_form<kAdds>(arguments);
  const Tensor &left = it.left, &right = it.right;
  TORCH_CHECK_NOT_IMPLEMENTED(has_float8(left), kOldCard);
  TORCH_CHECK_VALUE(left.dim() == 2 && right.dim() == 2, left.dim() != 2 ? "mat_a" : "mat_b",
                    " must be a matrix");
  TORCH_CHECK_VALUE(left.size(1) == right.size(0), "mat_a and mat_b shapes cannot be multiplied (",
                    left.size(0), "x", left.size(1), " and ", right.size(0), "x", right.size(1),
                    ")");
  if (it.is_empty()) return;
  TORCH_CHECK_VALUE((is_float8(left) && is_float8(right)) || (is_float4(left) && is_float4(right)),
                    "Expected both inputs to be fp8 or fp4 types but got mat_a.dtype=",
                    left.scalar_type(), " and mat_b.dtype=", right.scalar_type());
  TORCH_CHECK_VALUE(has_known_recipes(it), "Invalid scaling configuration: unsupported recipes ",
                    at::IntArrayRef(it.recipes[0]), " and ", at::IntArrayRef(it.recipes[1]),
                    ", with ", it.scales[0].size(), " and ", it.scales[1].size(), " scales");
  for (const int side : {0, 1})
    check_scale(it, side, arguments[kAdds + 4 + 3 * side].toIntVector());
  check_operands<c10::ValueError>(it);
  TORCH_CHECK_NOT_IMPLEMENTED(!kAdds || !goes_to_cutlass(it),
                              "torch._scaled_addmm does not support the row-wise CUTLASS fallback");
  check_kernel(it);
}

void check_addend(Arguments arguments) {
  const Tensor &addend = arguments[0].toTensor();
  TORCH_CHECK_VALUE(addend.dim() == 2, "input must be a matrix");
  TORCH_CHECK_VALUE(is_narrow(addend.scalar_type()) || addend.dtype() == at::kFloat,
                    "input must have dtype BFloat16, Half, or Float, but got ",
                    addend.scalar_type());
  TORCH_CHECK_VALUE(addend.is_contiguous(),
                    "input must have canonical contiguous row-major strides");
  check_newer_form<true>(arguments);
  const int64_t sizes[] = {arguments[1].toTensor().size(0), arguments[2].toTensor().size(1)};
  TORCH_CHECK_VALUE(addend.sizes().equals(sizes), "input must have the product's shape, ",
                    at::IntArrayRef(sizes), ", but got ", addend.sizes());
}

void integer_product(Arguments arguments, Plan &plan) {
  const Operands operands(plan, plan.result(), arguments[0].toTensor(), arguments[1].toTensor());
}

// CUTLASS's workspace, some tens of KiB, is left out.
template <Scaled (*kRead)(Arguments)>
void scaled_product(Arguments arguments, Plan &plan) {
  const Scaled it = kRead(arguments);
  const Tensor result = plan.result();
  if (it.is_empty() || goes_to_cutlass(it)) return;
  const Operands operands(plan, result, it.left, it.right);
  call_blas(plan, Blas::kLt);
}

const RuleSet rules({
    {{"_int_mm"}, {.check = check_integers, .allocate = integer_product}},
    {{"_scaled_mm"}, {.check = check_older_form, .allocate = scaled_product<older_form>}},
    {{"_scaled_mm_v2"},
     {.check = check_newer_form<false>, .allocate = scaled_product<newer_form<false>>}},
    {{"_scaled_addmm", "_scaled_addmm_"},
     {.check = check_addend, .allocate = scaled_product<newer_form<true>>}},
});

}  // namespace
}  // namespace ferrule::narrow_products
