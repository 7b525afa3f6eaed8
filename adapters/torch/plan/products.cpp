// Products of matrices and vectors, as PyTorch hands them to cuBLAS and cuBLASLt.
#include "products.h"

#include <c10/util/env.h>

namespace ferrule::products {
namespace {

using namespace temporaries;
using at::Tensor;

Tensor row_major_copy(Plan &plan, const Tensor &tensor) {
  return empty_like(plan, tensor, {}, at::MemoryFormat::Contiguous);
}

// cuBLAS conjugates only what it transposes: a factor that does not lie as the result does.
Tensor ready_matrix(Plan &plan, const Tensor &matrix, bool is_result_by_rows) {
  const std::optional<bool> is_by_rows = lies_by_rows(matrix);
  if (!is_by_rows) return row_major_copy(plan, matrix);
  return is_by_rows == is_result_by_rows ? resolved(plan, matrix) : matrix;
}

bool is_ready_batch(const Tensor &batch) {
  return has_whole_rows(batch) || has_whole_columns(batch) ||
         (batch.is_contiguous() && batch.stride(1) && batch.stride(2));
}

Tensor ready_batch(Plan &plan, const Tensor &batch, bool is_result_by_rows) {
  if (!is_ready_batch(batch)) return row_major_copy(plan, batch);
  const bool lies_alike = is_result_by_rows ? has_whole_rows(batch) : has_whole_columns(batch);
  return lies_alike ? resolved(plan, batch) : batch;
}

void multiply_batches(Plan &plan, const Tensor &result, const Tensor &left, const Tensor &right) {
  const bool is_by_columns =
      has_whole_columns(result) || (result.stride(1) == 1 && result.size(2) == 1);
  const bool is_by_rows =
      !is_by_columns && (has_whole_rows(result) || (result.stride(2) == 1 && result.size(1) == 1));
  const Tensor target = is_by_columns || is_by_rows ? result : row_major_copy(plan, result);
  const Tensor first = ready_batch(plan, is_by_rows ? right : left, is_by_rows);
  const Tensor second = ready_batch(plan, is_by_rows ? left : right, is_by_rows);
  call_blas(plan);
}

bool is_bias(const Tensor &addend, int64_t column_count) {
  return addend.dim() && addend.size(-1) == column_count && addend.numel() == column_count &&
         addend.is_contiguous();
}

bool may_use_lt(const Tensor &right) {
  static const bool is_disabled = c10::utils::get_env("DISABLE_ADDMM_CUDA_LT") == "1";
  return !is_disabled && right.is_floating_point() && right.size(0) > 1 && right.size(1) > 1;
}

// cuBLASLt adds a bias, applies an activation, or spares a matrix of halves a copy into the result.
bool goes_to_lt(Arguments arguments, const Plan &plan, const Tensor &result) {
  const Tensor &addend = arguments[0].toTensor(), &right = arguments[2].toTensor();
  const c10::complex<double> beta = plan.named(arguments, "beta").toScalar().toComplexDouble();
  const bool activates = !plan.named(arguments, "use_gelu").isNone();
  if (!may_use_lt(right)) return false;
  if (beta == 1.0 && result.is_contiguous() &&
      (is_bias(addend, right.size(1)) || (activates && addend.dim() == 2))) {
    return true;
  }
  return compat::kAllocatesBlasWorkspacesEachCall && !activates && beta != 0.0 &&
         is_narrow(result.scalar_type()) && addend.sizes() == result.sizes() &&
         result.size(0) > 1 && has_whole_rows(addend) && has_whole_rows(result) &&
         !addend.is_alias_of(result);
}

void product(Arguments arguments, Plan &plan) {
  multiply_into(plan, plan.result(), arguments[0].toTensor(), arguments[1].toTensor());
}

bool is_outer_product(Arguments arguments) {
  const Tensor &left = arguments[0].toTensor();
  return compat::kHasOuterProductKernel && arguments.size() == 2 && left.dim() == 3 &&
         left.size(2) == 1 && !left.is_complex();
}

void batched_product(Arguments arguments, Plan &plan) {
  if (is_outer_product(arguments)) return;
  if (compat::kResolvesConjugatesToRoute && arguments.size() == 2) {
    Tensor left = resolved(plan, arguments[0].toTensor());
    const Tensor right = resolved(plan, arguments[1].toTensor());
    left.reset();
  }
  product(arguments, plan);
}

void added_product(Arguments arguments, Plan &plan) {
  const Tensor result = plan.result();
  const Tensor &left = arguments[1].toTensor(), &right = arguments[2].toTensor();
  if (left.dim() != 2) return multiply_into(plan, result, left, right);
  if (!left.numel() || !right.numel()) return;
  const Operands operands(plan, result, left, right);
  call_blas(plan, goes_to_lt(arguments, plan, result) ? Blas::kLt : Blas::kPlain);
}

void summed_products(Arguments arguments, Plan &plan) {
  const Tensor result = plan.result();
  const Tensor &left = arguments[1].toTensor(), &right = arguments[2].toTensor();
  if (!left.numel() || !right.numel()) return;
  const Tensor one_left = left.select(0, 0), one_right = right.select(0, 0);
  for (int64_t i = 0; i < left.size(0); i++) multiply_into(plan, result, one_left, one_right);
}

void matrix_by_vector(Arguments arguments, Plan &plan) {
  const Tensor &matrix = arguments[1].toTensor(), &vector = arguments[2].toTensor();
  plan.result();
  if (!matrix.numel()) return;
  const Tensor ready_vector = vector.stride(0) ? vector : contiguous(plan, vector);
  const Tensor ready =
      has_whole_columns(matrix) || has_whole_rows(matrix) ? matrix : contiguous(plan, matrix);
  call_blas(plan);
}

void dot(Arguments, Plan &plan) {
  plan.result();
  call_blas(plan);
}

void check_dtype(const char *kernel, const Tensor &left, const Tensor &right) {
  const at::ScalarType dtype = left.scalar_type();
  const bool is_taken = is_narrow(dtype) || dtype == at::kFloat || dtype == at::kDouble ||
                        dtype == at::kComplexFloat || dtype == at::kComplexDouble;
  TORCH_CHECK_NOT_IMPLEMENTED(is_taken || dtype != right.scalar_type(), '"', kernel,
                              "\" not implemented for '", dtype, "'");
}

// Empty factors never reach the library.
template <size_t kLeft, int kRank>
void check_factors(Arguments arguments) {
  const Tensor &left = arguments[kLeft].toTensor(), &right = arguments[kLeft + 1].toTensor();
  TORCH_CHECK(kLeft || kRank != 2 || left.dtype() == right.dtype(),
              "expected mat1 and mat2 to have the same dtype, but got: ", left.dtype(),
              " != ", right.dtype());
  if (!left.numel() || !right.numel() || is_outer_product(arguments)) return;
  check_dtype(std::array{"addmv_impl_cuda", "addmm_cuda", "baddbmm_cuda"}[kRank - 1], left, right);
}

// For the forms with `out_dtype`, which follows the factors. cuBLASLt's path has no such check.
template <size_t kLeft, int kRank>
void check_widening(Arguments arguments) {
  check_factors<kLeft, kRank>(arguments);
  const Tensor &left = arguments[kLeft].toTensor(), &right = arguments[kLeft + 1].toTensor();
  const bool widens =
      left.dtype() == at::kBFloat16 && arguments[kLeft + 2].toScalarType() == at::kFloat;
  if (kLeft && right.dim() == 2 && is_bias(arguments[0].toTensor(), right.size(1)) &&
      may_use_lt(right))
    return;
  TORCH_CHECK(!widens || !left.numel() || !right.numel() || card_of(left).capability_major >= 8,
              "gemm input type at::BFloat16 and output type float is only supported for CUDA "
              "devices with compute capability 8.0 or higher");
}

void check_vectors(Arguments arguments) {
  check_dtype("dot", arguments[0].toTensor(), arguments[1].toTensor());
}

bool need_no_copies(Tensors tensors) {
  const Tensor &left = *tensors[tensors.size() - 2], &right = *tensors.back();
  const auto is_ready = [](const Tensor &factor) {
    if (factor.is_complex() || !factor.numel()) return false;
    return factor.dim() == 3 ? is_ready_batch(factor)
                             : factor.dim() == 1 || (factor.dim() == 2 && lies_by_rows(factor));
  };
  return is_ready(left) && is_ready(right) && (left.dim() != 3 || left.size(2) > 1);
}

const RuleSet rules({
    {{"mm", "addmm", "addmm_", "_addmm_activation", "bmm", "baddbmm", "baddbmm_", "addbmm",
      "addbmm_", "addmv", "addmv_", "dot", "vdot"},
     {kBlas | kWidens}},
    {{"mm.", "addmm.", "bmm.", "baddbmm.", "dot."},
     {.traits = kRegular, .is_simple = need_no_copies}},
    {{"mm", "bmm"}, {kProduct}},
    {{"addmm", "addmm_", "baddbmm", "baddbmm_"}, {kAddedProduct}},
    {{"mm"}, {.check = check_factors<0, 2>, .allocate = product}},
    {{"bmm"}, {.check = check_factors<0, 3>, .allocate = batched_product}},
    {{"addmm", "addmm_", "_addmm_activation"},
     {.check = check_factors<1, 2>, .allocate = added_product}},
    {{"baddbmm", "baddbmm_"}, {.check = check_factors<1, 3>, .allocate = added_product}},
    {{"mm.dtype", "mm.dtype_out"}, {.check = check_widening<0, 2>}},
    {{"bmm.dtype", "bmm.dtype_out"}, {.check = check_widening<0, 3>}},
    {{"addmm.dtype", "addmm.dtype_out"}, {.check = check_widening<1, 2>}},
    {{"baddbmm.dtype", "baddbmm.dtype_out"}, {.check = check_widening<1, 3>}},
    {{"addbmm", "addbmm_"}, {.check = check_factors<1, 2>, .allocate = summed_products}},
    {{"addmv", "addmv_"}, {.check = check_factors<1, 1>, .allocate = matrix_by_vector}},
    {{"dot", "vdot"}, {.check = check_vectors, .allocate = dot}},
});

}  // namespace

std::optional<bool> lies_by_rows(const Tensor &matrix) {
  if (matrix.is_non_overlapping_and_dense()) return matrix.is_contiguous();
  if (has_whole_columns(matrix)) return false;
  return has_whole_rows(matrix) ? std::optional(true) : std::nullopt;
}

void call_blas(Plan &plan, Blas library) {
  if (library == Blas::kLt) {
    plan.add_action([](DeviceIndex index) { use_blas_workspace(index, Blas::kLt); });
  } else {
    plan.add_action([](DeviceIndex index) { use_blas_workspace(index); });
  }
}

// cuBLAS writes by columns. A result by rows is its own transpose, and the factors change places.
Operands::Operands(Plan &plan, const Tensor &result, const Tensor &left, const Tensor &right) {
  const std::optional<bool> lies = lies_by_rows(result);
  const bool is_by_rows = lies.value_or(true);
  target = lies ? result : row_major_copy(plan, result);
  first = ready_matrix(plan, is_by_rows ? right : left, is_by_rows);
  second = ready_matrix(plan, is_by_rows ? left : right, is_by_rows);
}

void multiply_into(Plan &plan, const Tensor &result, const Tensor &left, const Tensor &right) {
  if (!left.numel() || !right.numel()) return;
  if (left.dim() == 3) return multiply_batches(plan, result, left, right);
  const Operands operands(plan, result, left, right);
  call_blas(plan);
}

Tensor multiplied(Plan &plan, const Tensor &left, const Tensor &right) {
  at::DimVector sizes(left.sizes());
  sizes.back() = right.size(-1);
  Tensor result = empty(plan, sizes, left.scalar_type());
  multiply_into(plan, result, left, right);
  return result;
}

}  // namespace ferrule::products

ferrule::Blas ferrule::library_for(Tensors tensors) {
  const at::Tensor &right = *tensors.back();
  const bool adds_bias =
      tensors.size() == 3 && right.dim() == 2 && products::is_bias(*tensors[0], right.size(1));
  return adds_bias && products::may_use_lt(right) ? Blas::kLt : Blas::kPlain;
}
