// The LU, Cholesky and LDL factorisations, and what is solved with them.
#include <cmath>

#include "solvers.h"

namespace ferrule::triangular_factors {
namespace {

using namespace solvers;
using namespace temporaries;
using at::Tensor;

constexpr fe_factorization kKind = FE_FACTORIZATION_TRIANGULAR;

template <size_t kFlag>
bool to_check_errors(Arguments arguments) {
  return arguments[kFlag].toBool() && arguments[0].toTensor().numel();
}

void finish(Arguments arguments, Plan &plan, const Tensor &matrices) {
  if (!plan.named(arguments, "check_errors").toBool() || !matrices.numel()) return;
  check_statuses(plan, plan.result(plan.op.handle.schema().returns().size() - 1));
}

// An out= with any other strides than a kernel's own is computed elsewhere first.
Tensor out_by_columns(Plan &plan, const Tensor &out) {
  const Layout wanted(out.mT().sizes(), out.scalar_type());
  return out.mT().strides().equals(wanted.strides) ? out : copy_by_columns(plan, out);
}

bool is_dense_either_way(const Tensor &matrices) {
  return matrices.is_contiguous() || matrices.mT().is_contiguous();
}

// `linalg_solve_triangular` with out=. cuBLAS conjugates only what it transposes.
void solve_triangular_into(Plan &plan, const Tensor &out, const Tensor &given) {
  const Tensor target = is_dense_either_way(out) ? out : copy_by_columns(plan, out);
  const Tensor triangles = broadcast(given, out);
  const bool lies_alike = (triangles.stride(-1) == 1) == (target.stride(-1) == 1);
  const bool is_ready = is_dense_either_way(triangles) && triangles.is_neg() == target.is_neg() &&
                        (!lies_alike || triangles.is_conj() == target.is_conj());
  const Tensor ready = is_ready ? triangles : copy_by_columns(plan, triangles);
  substitute(plan, ready, target);
}

void solve_triangular(Arguments arguments, Plan &plan) {
  solve_triangular_into(plan, plan.result(), arguments[0].toTensor());
}

void triangular_solve(Arguments, Plan &plan) {
  plan.add_results();
  substitute(plan, plan.result(1), plan.result(0));
}

// The largest square, in elements, that cuBLAS factors faster in a batch than cuSOLVER one by one.
int64_t largest_for_cublas(const Tensor &matrices, bool is_pivoting) {
  const int64_t count = count_of(matrices);
  const bool is_single = c10::toRealValueType(matrices.scalar_type()) == at::kFloat;
  if (count == 1 || (!is_pivoting && count <= 4)) return 0;
  if (!is_pivoting) return 4096 * count;
  if (count == 2) return (is_single ? 8400 : 2200) * count;
  if (is_single) return 18600 * count;
  return (matrices.is_complex() ? 5200 : 16600) * count * static_cast<int64_t>(std::sqrt(count));
}

// PyTorch's own kernel, which has cuBLAS update the rest after each panel, of about 32 columns.
bool goes_by_panels(const Tensor &matrices, bool is_pivoting) {
  const int64_t rows = matrices.size(-2), columns = matrices.size(-1);
  return count_of(matrices) >= (is_pivoting ? 4 : 16) && (rows != columns || rows >= 256) &&
         (rows <= 1024 || (is_pivoting && rows <= columns));
}

void factor_lu(Plan &plan, const Tensor &matrices, bool is_pivoting = true) {
  if (!matrices.numel()) return;
  const int64_t rows = matrices.size(-2), columns = matrices.size(-1), count = count_of(matrices);
  const int64_t steps = std::min(rows, columns);
  if (goes_by_panels(matrices, is_pivoting)) {
    const Tensor pointers = empty(plan, {2, count}, at::kLong);
    const Tensor exchanges = empty(plan, {count, rows}, at::kInt);
    for (int64_t i = steps > 16 ? divide_up(steps, 32) : 0; i > 0; i--) products::call_blas(plan);
  } else if (rows == columns && rows * rows <= largest_for_cublas(matrices, is_pivoting)) {
    call_batched(plan, matrices);
  } else {
    workspace(plan, kKind, matrices);
    if (!is_pivoting && matrices.is_complex()) {  // NaNs are replaced by `where`.
      const Tensor zero = empty(plan, {}, matrices.scalar_type());
      const Tensor is_number = empty_like(plan, matrices, at::kBool);
      empty_like(plan, matrices);
    }
  }
  if (!is_pivoting) empty(plan, {steps}, at::kInt);
}

void lu_factor(Arguments arguments, Plan &plan) {
  plan.add_results();
  const Tensor factors = out_by_columns(plan, plan.result());
  factor_lu(plan, factors, arguments[1].toBool());
  finish(arguments, plan, factors);
}

// Starts from the identity, for each matrix.
Tensor permutations(Plan &plan, const Tensor &matrices) {
  const int64_t length = matrices.size(-2);
  return contiguous(plan, empty(plan, {length}, at::kLong).expand(batched(matrices, {length})));
}

void unpack_pivots(Plan &plan, const Tensor &factors, const Tensor &pivots) {
  const Tensor order = permutations(plan, factors);
  contiguous(plan, pivots);
}

void lu_unpack(Arguments arguments, Plan &plan) {
  plan.add_results();
  if (arguments[3].toBool()) unpack_pivots(plan, arguments[0].toTensor(), arguments[1].toTensor());
}

// The factorisation is made in whichever triangular result has room for it.
void lu(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  const bool is_tall = matrices.size(-2) > matrices.size(-1), is_pivoting = arguments[1].toBool();
  plan.add_results();
  Tensor factors = out_by_columns(plan, plan.result(is_tall ? 1 : 2));
  const Tensor pivots =
      empty(plan, batched(matrices, {matrices.size(is_tall ? -1 : -2)}), at::kInt);
  const Tensor status = statuses(plan, matrices);
  factor_lu(plan, factors, is_pivoting);
  factors.reset();
  if (is_pivoting) unpack_pivots(plan, matrices, pivots);
}

enum class Solver { kCublas, kCusolver, kTriangles };

Solver solver_for(const Tensor &sides, bool is_adjoint) {
  using enum Solver;
  const int64_t rows = sides.size(-2), columns = sides.size(-1);
  const bool is_few = count_of(sides) <= 2;
  if (rows == columns) return rows <= 16 ? kCublas : kTriangles;
  if (rows <= 8) return kCublas;
  if (rows <= 64) {
    if (is_few && (columns <= 64 || is_adjoint || rows <= 32)) return kCusolver;
    return columns <= 8 ? kCublas : kTriangles;
  }
  if (rows > 128 || columns > 2) return kTriangles;
  return is_few ? kCusolver : kCublas;
}

// `sides` become the solutions. The factors and their pivots lie as the libraries want them.
void solve_lu(Plan &plan, const Tensor &given, const Tensor &sides, bool is_adjoint) {
  const Solver solver = solver_for(sides, is_adjoint);
  if (solver == Solver::kCusolver) {
    empty(plan, {1}, at::kInt);
    return;
  }
  const int64_t rows = sides.size(-2);
  const bool is_shared = count_of(given) != count_of(sides);
  const Tensor factors = is_shared ? copy_by_columns(plan, broadcast(given, sides)) : given;
  const Tensor pivots = is_shared ? empty(plan, batched(sides, {rows}), at::kInt) : Tensor();
  if (solver == Solver::kCublas) return call_batched(plan, factors, sides);
  const Tensor order = permutations(plan, factors);
  const Tensor identity = is_adjoint ? Tensor() : empty(plan, {rows}, at::kLong);
  const Tensor inverse = is_adjoint ? Tensor() : empty_like(plan, order);
  const Tensor reordered = is_adjoint ? Tensor() : empty_like(plan, sides);
  substitute(plan, factors, sides);
  substitute(plan, factors, sides);
  if (is_adjoint) empty_like(plan, sides);
}

void lu_solve(Arguments arguments, Plan &plan) {
  const Tensor result = plan.result();
  if (!result.numel()) return;
  const bool is_left = arguments[3].toBool();
  const Tensor pivots = contiguous(plan, arguments[1].toTensor());
  const Tensor factors = by_columns(plan, arguments[0].toTensor());
  solve_lu(plan, factors, is_left ? result : result.mT(), arguments[4].toBool() == is_left);
}

void solve(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  const bool is_left = arguments[2].toBool();
  plan.add_results();
  factor_lu(plan, matrices);
  finish(arguments, plan, matrices);
  const Tensor result = plan.result();
  if (!result.numel()) return;
  const Tensor sides = result.dim() < matrices.dim() ? out_by_columns(plan, result.unsqueeze(-1))
                       : is_left                     ? result
                                                     : result.mT();
  solve_lu(plan, matrices, sides, !is_left);
}

void invert(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  plan.add_results();
  if (matrices.numel()) {
    const Tensor factors = copy_by_columns(plan, matrices);
    const Tensor pivots = empty(plan, batched(matrices, {matrices.size(-1)}), at::kInt);
    factor_lu(plan, factors);
    solve_lu(plan, factors, factors, false);
  }
  finish(arguments, plan, matrices);
}

// The permutation's sign comes from a count of the pivots that are out of place.
Tensor permutation_signs(Plan &plan, const Tensor &pivots) {
  const Tensor places = empty(plan, {pivots.size(-1)}, at::kInt);
  return summed(plan, empty_like(plan, pivots, at::kBool), {-1});
}

void determinant(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  plan.add_results();
  const Tensor status = statuses(plan, matrices);
  factor_lu(plan, matrices);
  const Tensor products = empty(plan, batch_of(matrices), matrices.scalar_type());
  permutation_signs(plan, plan.result(2));
}

void log_determinant(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  const at::ScalarType dtype = matrices.scalar_type();
  plan.add_results();
  const Tensor status = statuses(plan, matrices), pivots = plan.result(3);
  factor_lu(plan, matrices);
  {
    const Tensor signs = permutation_signs(plan, pivots),
                 diagonal = empty_like(plan, pivots, dtype);
    empty(plan, batch_of(matrices), dtype);
  }
  // A complex number's magnitude is computed as a complex number first.
  const Tensor magnitudes = empty_like(plan, pivots, c10::toRealValueType(dtype));
  if (matrices.is_complex()) empty_like(plan, pivots, dtype);
}

void cholesky(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  plan.add_results();
  if (!matrices.numel()) return;
  const Tensor factors = out_by_columns(plan, plan.result());
  if (count_of(matrices) > 1) {
    empty(plan, {count_of(matrices)}, at::kLong);
  } else {
    workspace(plan, kKind, matrices);
  }
  finish(arguments, plan, matrices);
}

void solve_cholesky(Plan &plan, const Tensor &factors, const Tensor &sides, bool is_upper) {
  if (count_of(sides) == 1) {
    const Tensor status = empty(plan, {1}, at::kInt);
    copy_by_columns(plan, factors);
    return;
  }
  Layout adjoint(factors.mT());
  if (factors.is_complex())
    adjoint.lazy_bits = adjoint.lazy_bits ^ c10::DispatchKeySet(c10::DispatchKey::Conjugate);
  const Tensor other = adjoint.on(factors.storage());
  solve_triangular_into(plan, sides, is_upper ? other : factors);
  solve_triangular_into(plan, sides, is_upper ? factors : other);
}

void cholesky_solve(Arguments arguments, Plan &plan) {
  solve_cholesky(plan, arguments[1].toTensor(), plan.result(), arguments[2].toBool());
}

void cholesky_inverse(Arguments arguments, Plan &plan) {
  const Tensor result = by_columns(plan, plan.result());
  solve_cholesky(plan, copy_by_columns(plan, result), result, arguments[1].toBool());
}

void ldl_factor(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  plan.add_results();
  if (matrices.numel()) workspace(plan, kKind, matrices);
  finish(arguments, plan, matrices);
}

void check_ldl_solve(Arguments arguments) {
  const Tensor &factors = arguments[0].toTensor();
  TORCH_CHECK(!factors.is_complex() || !arguments[3].toBool() || !factors.numel(),
              "torch.linalg.ldl_solve: complex tensors with hermitian=True flag are not supported "
              "on CUDA.");
}

void ldl_solve(Arguments arguments, Plan &plan) {
  const Tensor result = plan.result();
  if (!arguments[0].toTensor().numel()) return;
  const Tensor pivots = contiguous(plan, arguments[1].toTensor());
  const Tensor factors = by_columns(plan, arguments[0].toTensor());
  const Tensor long_pivots = converted(plan, pivots, at::kLong),
               work = workspace(plan, kKind, result);
  empty(plan, {}, at::kInt);
}

const RuleSet rules({
    {{"linalg_solve_triangular"}, {.allocate = solve_triangular}},
    {{"triangular_solve"}, {.allocate = triangular_solve}},
    {{"linalg_lu_factor_ex"}, {.waits = to_check_errors<2>, .allocate = lu_factor}},
    {{"linalg_lu"}, {.allocate = lu}},
    {{"lu_unpack"}, {.allocate = lu_unpack}},
    {{"linalg_lu_solve"}, {.allocate = lu_solve}},
    {{"_linalg_solve_ex"}, {.waits = to_check_errors<3>, .allocate = solve}},
    {{"linalg_inv_ex"}, {.waits = to_check_errors<1>, .allocate = invert}},
    {{"_linalg_det"}, {.allocate = determinant}},
    {{"_linalg_slogdet"}, {.allocate = log_determinant}},
    {{"linalg_cholesky_ex"}, {.waits = to_check_errors<2>, .allocate = cholesky}},
    {{"_cholesky_solve_helper"}, {.allocate = cholesky_solve}},
    {{"cholesky_inverse"}, {.allocate = cholesky_inverse}},
    {{"linalg_ldl_factor_ex"}, {.waits = to_check_errors<2>, .allocate = ldl_factor}},
    {{"linalg_ldl_solve"}, {.check = check_ldl_solve, .allocate = ldl_solve}},
});

}  // namespace
}  // namespace ferrule::triangular_factors
