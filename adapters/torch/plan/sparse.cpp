// Products with sparse matrices, as PyTorch hands them to cuSPARSE.
#include "sparse.h"

#include <ferrule/model.h>

#include "products.h"

namespace ferrule::sparse {
namespace {

using namespace temporaries;
using at::Tensor;

bool is_dense(const Tensor &matrix) { return matrix.layout() == at::kStrided; }

// With coordinates, PyTorch has no product in half precision.
void check_coordinates(const char *kernel, const Tensor &left, const Tensor &right) {
  const Tensor &sparse = left.is_sparse() ? left : right;
  if (!sparse.is_sparse() || !sparse._nnz() || left.dtype() != right.dtype()) return;
  const at::ScalarType real = c10::toRealValueType(sparse.scalar_type());
  TORCH_CHECK_NOT_IMPLEMENTED(real == at::kFloat || real == at::kDouble, '"', kernel,
                              "\" not implemented for '", sparse.scalar_type(), "'");
}

template <size_t kLeft>
void check_product(Arguments arguments) {
  const Tensor &left = arguments[kLeft].toTensor(), &right = arguments[kLeft + 1].toTensor();
  if (is_dense(left) || is_dense(right)) check_coordinates("addmm_sparse_cuda", left, right);
}

void check_batches(Arguments arguments) {
  const Tensor &left = arguments[0].toTensor();
  check_coordinates("bmm_sparse_cuda", left, arguments[1].toTensor());
  TORCH_CHECK(!left.is_sparse() || !left.is_complex() || !left._nnz(),
              "Tensor types must be either float32 or float64");
}

void check_sampled(Arguments arguments) {
  const Tensor &pattern = arguments[0].toTensor();
  TORCH_CHECK_NOT_IMPLEMENTED(!c10::isIntegralType(pattern.scalar_type(), true) ||
                                  !pattern._nnz() || !arguments[1].toTensor().numel(),
                              "\"sampled_addmm_out_sparse_csr\" not implemented for '",
                              pattern.scalar_type(), "'");
}

Tensor workspace(Plan &plan, const Tensor &matrix, int64_t entry_count) {
  return scratch(plan, fe_model_sparse_bytes(matrix.size(-2), entry_count));
}

Tensor readable(Plan &plan, const Tensor &matrix) {
  const bool is_ready = products::has_whole_rows(matrix) || products::has_whole_columns(matrix);
  return is_ready ? matrix : contiguous(plan, matrix);
}

// The starts of the rows and the entries' columns, in 32 bits.
std::array<Tensor, 2> compressed(Plan &plan, const Tensor &matrix) {
  const Tensor starts = empty(plan, {matrix.size(0) + 1}, at::kInt);
  if (matrix.is_sparse()) empty(plan, {matrix._nnz()}, at::kInt);
  return {starts, empty(plan, {matrix._nnz()}, at::kInt)};
}

// The rows of the right factor are taken to be equally full, as in a dry run.
void multiply_sparse(Plan &plan, const Tensor &left, const Tensor &right) {
  if (!left._nnz() || !right._nnz()) return;
  const auto left_indices = compressed(plan, left), right_indices = compressed(plan, right);
  const Tensor for_estimate = workspace(plan, left, left._nnz());
  const double row_length = static_cast<double>(right._nnz()) / static_cast<double>(right.size(0));
  workspace(plan, left, static_cast<int64_t>(static_cast<double>(left._nnz()) * row_length));
}

// Coalescing a factor, or transposing one that is on the right, is left out.
void added_product(Arguments arguments, Plan &plan) {
  const Tensor &left = arguments[1].toTensor(), &right = arguments[2].toTensor();
  plan.add_results();
  if (is_dense(left) || left.dim() != 2 || !left._nnz() || !right.numel()) return;
  if (!is_dense(right)) return multiply_sparse(plan, left, right);
  const auto indices = left.is_sparse() ? compressed(plan, left) : std::array<Tensor, 2>();
  const Tensor by_columns = left.is_sparse() && right.size(1) > 1
                                ? empty(plan, {right.size(1), left.size(0)}, right.scalar_type())
                                : Tensor();
  const Tensor factor = readable(plan, right);
  workspace(plan, left, left._nnz() / 32);
}

void matrix_by_vector(Arguments arguments, Plan &plan) {
  const Tensor &matrix = arguments[1].toTensor();
  plan.add_results();
  if (!is_dense(matrix) && matrix._nnz()) workspace(plan, matrix, matrix._nnz() / 32);
}

void sparse_product(Arguments arguments, Plan &plan) {
  multiply_sparse(plan, arguments[0].toTensor(), arguments[1].toTensor());
}

void sampled_product(Arguments arguments, Plan &plan) {
  const Tensor &pattern = arguments[0].toTensor();
  // The result grows from an empty matrix, whose one index adds to the peak if no entries follow.
  if (!pattern._nnz() && pattern.size(-2) && plan.op.traits & kHasResults)
    empty(plan, {1}, at::kLong);
  if (!pattern._nnz() || !arguments[1].toTensor().numel()) return;
  const Tensor left = readable(plan, arguments[1].toTensor()),
               right = readable(plan, arguments[2].toTensor());
  workspace(plan, pattern, pattern._nnz());
}

const std::pair<std::string_view, Rules> kRows[] = {
    {"aten::addmm", {.check = check_product<1>, .allocate = added_product}},
    {"aten::addmm_", {.check = check_product<1>, .allocate = added_product}},
    {"aten::hspmm", {.check = check_product<0>}},
    {"aten::bmm", {.check = check_batches}},
    {"aten::addmv", {.allocate = matrix_by_vector}},
    {"aten::_sparse_sparse_matmul", {.allocate = sparse_product}},
    {"aten::sparse_sampled_addmm", {.check = check_sampled, .allocate = sampled_product}},
};

}  // namespace
}  // namespace ferrule::sparse

ferrule::Rules ferrule::rules_for_other_layouts(const c10::OperatorName &op, const Rules &dense) {
  Rules rules;
  for (const auto &[name, row] : sparse::kRows) {
    if (name == op.name) rules = row;
  }
  rules.traits = dense.traits & ~(kBlas | kRegular);
  rules.waits = dense.waits;
  return rules;
}
