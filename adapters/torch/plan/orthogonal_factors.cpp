// QR and least squares, eigenvalues and singular values, and functions of matrices.
#include "solvers.h"

namespace ferrule::orthogonal_factors {
namespace {

using namespace solvers;
using namespace temporaries;
using at::Tensor;

constexpr fe_factorization kSpectral = FE_FACTORIZATION_SPECTRAL;

int64_t shorter_side(const Tensor &matrices) {
  return std::min(matrices.size(-2), matrices.size(-1));
}

bool suits_cublas(int64_t rows, int64_t count) {
  return rows <= 256 && count >= std::max<int64_t>(2, rows / 16);
}

// A routine of cuSOLVER's that makes reflectors of the matrices, or applies reflectors to them.
void reflect(Plan &plan, const Tensor &matrices) {
  const Tensor status = empty(plan, {1}, at::kInt);
  workspace(plan, FE_FACTORIZATION_QR, matrices);
}

void factor_qr(Plan &plan, const Tensor &matrices) {
  if (!suits_cublas(matrices.size(-2), count_of(matrices))) return reflect(plan, matrices);
  call_batched(plan, matrices, matrices);
}

Tensor reflector_scales(Plan &plan, const Tensor &matrices) {
  return empty(plan, batched(matrices, {shorter_side(matrices)}), matrices.scalar_type());
}

void geqrf(Arguments, Plan &plan) {
  plan.add_results();
  factor_qr(plan, by_columns(plan, plan.result()));
}

// The factorisation is made in a result, if one has room for it.
void qr(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  const Tensor q = plan.result(0), r = plan.result(1), scales = reflector_scales(plan, matrices);
  const bool has_q = arguments[1].toStringView() != "r";
  const bool has_room =
      (has_q && q.size(-1) == matrices.size(-1)) || r.size(-2) == matrices.size(-2);
  const Tensor factors = has_room ? matrices : copy_by_columns(plan, matrices);
  factor_qr(plan, factors);
  if (has_q && scales.size(-1)) reflect(plan, q);
}

void householder_product(Arguments arguments, Plan &plan) {
  const Tensor result = by_columns(plan, plan.result());
  const Tensor scales = contiguous(plan, arguments[1].toTensor());
  if (scales.size(-1)) reflect(plan, result);
}

void ormqr(Arguments arguments, Plan &plan) {
  const Tensor result = by_columns(plan, plan.result());
  const Tensor scales = contiguous(plan, arguments[1].toTensor());
  const Tensor reflectors = by_columns(plan, arguments[0].toTensor());
  reflect(plan, result);
}

void solve_by_qr(Plan &plan, const Tensor &matrices, const Tensor &sides) {
  const bool is_wide = matrices.size(-2) < matrices.size(-1);
  const Tensor scales = reflector_scales(plan, matrices);
  const Tensor tall = is_wide ? copy_by_columns(plan, matrices.mT()) : matrices;
  factor_qr(plan, tall);
  const Tensor factors = by_columns(plan, broadcast(tall, sides));
  if (is_wide) substitute(plan, factors, sides);
  const Tensor all_scales = contiguous(plan, scales.expand(batched(sides, {scales.size(-1)})));
  reflect(plan, sides);
  if (!is_wide) substitute(plan, factors, sides);
}

// The solutions lie in a block with room for the right-hand sides.
void least_squares(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  const int64_t rows = matrices.size(-2), columns = matrices.size(-1);
  const Tensor status = empty(plan, {std::max<int64_t>(1, count_of(matrices))}, at::kInt);
  Tensor sides = plan.result();
  if (sides.dim() < matrices.dim()) sides = sides.unsqueeze(-1);
  const Layout tall(batched(sides, {std::max(rows, columns), sides.size(-1)}), sides.scalar_type());
  sides = tall.allocate(c10::GetAllocator(c10::kMeta));
  {
    const Tensor copy = copy_by_columns(plan, matrices);
    // With no right-hand side, one is made up.
    const bool is_made_up = copy.numel() && !sides.size(-1);
    const Tensor solved =
        is_made_up ? empty(plan, batched(sides, {sides.size(-2), 1}), sides.scalar_type()) : sides;
    const bool is_batched = rows >= columns && suits_cublas(rows, count_of(sides));
    if (copy.numel() && !is_batched) {
      solve_by_qr(plan, copy, solved);
    } else if (copy.numel()) {
      const Tensor each = copy_by_columns(plan, broadcast(copy, sides));
      call_batched(plan, each, solved);
    }
    if (rows > columns && sides.is_complex()) {  // Residuals are multiplied by their conjugates.
      empty(plan, batched(sides, {rows - columns, sides.size(-1)}), sides.scalar_type());
    }
    plan.add_results();
  }
  check_statuses(plan, status);
}

void eigh(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  plan.result(1);
  plan.result(0);
  if (!matrices.numel()) return;
  const Tensor copy = arguments[2].toBool() ? Tensor() : copy_by_columns(plan, matrices);
  const Tensor status = statuses(plan, matrices);
  workspace(plan, kSpectral, matrices, count_of(matrices));
  check_statuses(plan, status);
}

Tensor finiteness(Plan &plan, const Tensor &matrices) {
  const Tensor magnitudes =
      empty_like(plan, matrices, c10::toRealValueType(matrices.scalar_type()));
  const Tensor is_bounded = empty_like(plan, matrices, at::kBool);
  const Tensor is_number = empty_like(plan, matrices, at::kBool);
  return empty_like(plan, matrices, at::kBool);
}

void require_all(Plan &plan, const Tensor &truths) {
  const Tensor answer = empty(plan, {}, at::kBool);
  reduce(plan, truths, {}, at::kBool, {1});
}

// Results are computed elsewhere and copied: first as real numbers, if the matrices are real.
template <bool kHasVectors>
void eig(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  const at::ScalarType dtype = matrices.scalar_type(), complex = c10::toComplexType(dtype);
  const at::DimVector diagonals = batched(matrices, {matrices.size(-1)});
  if (kHasVectors) {
    const Tensor is_finite = finiteness(plan, matrices);
    if (matrices.is_complex()) finiteness(plan, matrices);
    require_all(plan, is_finite);
  }
  const Tensor status = empty(plan, {std::max<int64_t>(1, count_of(matrices))}, at::kInt);
  Tensor vectors = kHasVectors ? empty(plan, matrices.sizes(), complex) : Tensor();
  Tensor values = empty(plan, diagonals, complex);
  {
    const bool is_real = !matrices.is_complex();
    const Tensor value_parts = is_real ? empty(plan, diagonals, complex) : Tensor();
    const Tensor vector_parts =
        is_real && kHasVectors ? empty(plan, matrices.sizes(), dtype) : Tensor();
    if (matrices.numel()) {
      const Tensor copy = copy_by_columns(plan, matrices);
      workspace(plan, kSpectral, matrices);
    }
    if (is_real) require_all(plan, empty(plan, diagonals, at::kBool));
  }
  plan.add_results();
  vectors.reset();
  values.reset();
  check_statuses(plan, status);
}

// cuSOLVER's drivers need room for vectors even when none are wanted. Jacobi's, for small matrices,
// takes them all at once and makes square vectors.
void decompose(Plan &plan, const Tensor &matrices, bool is_full, bool has_vectors,
               std::string_view driver) {
  if (!matrices.numel()) return;
  const int64_t rows = matrices.size(-2), columns = matrices.size(-1), count = count_of(matrices);
  const int64_t shorter = std::min(rows, columns), longer = std::max(rows, columns);
  const auto room = [&](bool is_needed, at::IntArrayRef sizes) {
    return is_needed ? empty(plan, sizes, matrices.scalar_type()) : Tensor();
  };
  const Tensor status = statuses(plan, matrices);
  if (const Tensor copy = copy_by_columns(plan, matrices); driver == "gesvd") {
    const Tensor work = workspace(plan, kSpectral, matrices);
    const Tensor real_work = empty(plan, {shorter}, c10::toRealValueType(matrices.scalar_type()));
    room(has_vectors, {shorter, shorter});
  } else if (driver == "gesvda") {
    const Tensor left = room(!has_vectors, {count, longer, shorter}),
                 right = room(!has_vectors, {count, shorter, shorter});
    workspace(plan, kSpectral, matrices, count);
  } else if (longer <= 32) {
    const Tensor square = room(has_vectors && !is_full && rows != columns, {count, longer, longer});
    const Tensor left = room(!has_vectors, {count, rows, rows}),
                 right = room(!has_vectors, {count, columns, columns});
    workspace(plan, kSpectral, matrices, count);
  } else {
    const Tensor left = room(!has_vectors, {rows, shorter}),
                 right = room(!has_vectors, {columns, shorter});
    workspace(plan, kSpectral, matrices);
  }
  check_statuses(plan, status);
}

void svd(Arguments arguments, Plan &plan) {
  for (const size_t position : {0, 2, 1}) plan.result(position);
  decompose(plan, arguments[0].toTensor(), arguments[1].toBool(), arguments[2].toBool(),
            arguments[3].isNone() ? "gesvdj" : arguments[3].toStringView());
}

// cuSOLVER gives V by columns, which is its adjoint by rows.
void singular_vectors(Arguments, size_t result, Layout &layout) {
  if (result == 2) layout.restride(at::MemoryFormat::Contiguous);
}

void by_rows(Arguments, size_t, Layout &layout) { layout.restride(at::MemoryFormat::Contiguous); }

// From a singular value decomposition: V S V^H, made exactly Hermitian, and U V^H.
void polar(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  plan.add_results();
  if (!matrices.numel()) return;
  const at::ScalarType dtype = matrices.scalar_type();
  const int64_t side = matrices.size(-1);
  const auto square = [&] { return empty(plan, batched(matrices, {side, side}), dtype); };
  const auto conjugate = [&] { return matrices.is_complex() ? square() : Tensor(); };
  const auto from = [&](const Tensor &) { return square(); };
  Tensor left = empty_like(plan, matrices);
  const Tensor right = square();
  const Tensor values = empty(plan, batched(matrices, {side}), c10::toRealValueType(dtype));
  decompose(plan, matrices, false, true, "gesvdj");
  Tensor scaled = from(conjugate()), product = square();
  products::call_blas(plan);
  scaled.reset();
  Tensor sum = from(conjugate()), half = square();
  sum.reset();
  product.reset();
  Tensor adjoint = conjugate(), rotation = empty_like(plan, matrices);
  products::call_blas(plan);
  for (Tensor *each : {&adjoint, &rotation, &half, &left}) each->reset();
}

// The costliest of CUDA's polynomials, which it takes for a batch, or for a matrix of large norm:
// five powers and five combinations of them. The squarings that follow need less, and are left out.
void exponential(Arguments arguments, Plan &plan) {
  const Tensor &matrices = arguments[0].toTensor();
  if (!matrices.numel() || matrices.size(-1) == 1) return;
  const at::ScalarType dtype = matrices.scalar_type(), real = c10::toRealValueType(dtype);
  const auto numbers = [&] { return empty(plan, {count_of(matrices)}, real); };
  const Tensor norms = numbers();
  std::vector<Tensor> selection;
  if (count_of(matrices) == 1) {
    selection = {plan.result(), empty(plan, {1}, at::kLong), empty_like(plan, matrices), numbers()};
  }
  const Tensor exponents = numbers(), scales = numbers(), scaled = empty_like(plan, matrices);
  const Tensor coefficients = empty(plan, {5, 5}, real);
  const Tensor powers = empty(plan, {5, matrices.numel()}, dtype),
               combinations = empty_like(plan, powers);
  products::call_blas(plan);
}

bool unless_trivial(Arguments arguments) {
  const Tensor &matrices = arguments[0].toTensor();
  return matrices.numel() && matrices.dim() >= 2 && matrices.size(-1) > 1;
}

void check_exponential(Arguments arguments) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      arguments[0].toTensor().dtype() != at::kComplexHalf || !unless_trivial(arguments),
      "\"baddbmm_cuda\" not implemented for 'ComplexHalf'");
}

bool always(Arguments) { return true; }
bool unless_empty(Arguments arguments) { return arguments[0].toTensor().numel(); }

const RuleSet rules({
    {{"geqrf"}, {.allocate = geqrf}},
    {{"linalg_qr"}, {.allocate = qr}},
    {{"linalg_householder_product"}, {.allocate = householder_product}},
    {{"ormqr"}, {.allocate = ormqr}},
    {{"linalg_lstsq"}, {.waits = always, .allocate = least_squares}},
    {{"_linalg_eigh"}, {.waits = unless_empty, .allocate = eigh}},
    {{"linalg_eig"}, {.waits = always, .lay_out = by_rows, .allocate = eig<true>}},
    {{"_linalg_eigvals", "linalg_eigvals"}, {.waits = always, .allocate = eig<false>}},
    {{"_linalg_svd"}, {.waits = unless_empty, .lay_out = singular_vectors, .allocate = svd}},
    {{"linalg_matrix_exp"},
     {.check = check_exponential, .waits = unless_trivial, .allocate = exponential}},
    {{"linalg_polar"}, {.waits = unless_empty, .allocate = polar}},
});

}  // namespace
}  // namespace ferrule::orthogonal_factors
