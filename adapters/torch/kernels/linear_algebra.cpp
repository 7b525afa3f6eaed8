// Where cuSOLVER's linear algebra offers other choices than LAPACK's.
#include <ATen/TensorOperators.h>
#include <ATen/ops/_linalg_check_errors.h>
#include <ATen/ops/_linalg_svd_cpu_dispatch.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/linalg_lstsq.h>
#include <ATen/ops/linalg_lstsq_cpu_dispatch.h>
#include <ATen/ops/linalg_lu_cpu_dispatch.h>
#include <ATen/ops/linalg_lu_factor_ex_cpu_dispatch.h>
#include <ATen/ops/lu_unpack_cpu_dispatch.h>

#include "kernels.h"

namespace ferrule::linear_algebra {
namespace {

using at::Tensor;
using Triple = std::tuple<Tensor, Tensor, Tensor>;
using Quadruple = std::tuple<Tensor, Tensor, Tensor, Tensor>;

// Gaussian elimination with no exchange of rows. `info` counts to each matrix's first zero pivot.
Triple eliminate(const Tensor &matrices) {
  TORCH_CHECK(matrices.dim() >= 2,
              "torch.lu_factor: Expected tensor with 2 or more dimensions. Got size: ",
              matrices.sizes(), " instead");
  TORCH_CHECK_NOT_IMPLEMENTED(
      matrices.element_size() >= 4 && (matrices.is_floating_point() || matrices.is_complex()),
      "\"lu_factor_cusolver\" not implemented for '", matrices.scalar_type(), "'");
  const Tensor factors = matrices.mT().clone(at::MemoryFormat::Contiguous).mT();
  at::DimVector shape(matrices.sizes().slice(0, matrices.dim() - 2));
  const Tensor info = matrices.new_zeros(shape, at::kInt);
  const int64_t steps = std::min(matrices.size(-2), matrices.size(-1));
  for (int64_t step = 0; step < steps; step++) {
    const Tensor row = factors.narrow(-2, step, 1), below = factors.slice(-2, step + 1);
    const Tensor pivot = row.narrow(-1, step, 1), is_zero = pivot == 0;
    info.masked_fill_(is_zero.reshape(shape) & (info == 0), step + 1);
    const Tensor multipliers = below.narrow(-1, step, 1).div_(pivot).masked_fill_(is_zero, 0);
    below.slice(-1, step + 1).addcmul_(multipliers, row.slice(-1, step + 1), -1);
  }
  shape.push_back(steps);
  return {factors, at::arange(1, steps + 1, info.options()).expand(shape).contiguous(), info};
}

Triple lu_factor(const Tensor &matrices, bool is_pivoting, bool checks_errors) {
  if (is_pivoting) return at::cpu::linalg_lu_factor_ex(matrices, true, checks_errors);
  Triple results = eliminate(matrices);
  if (checks_errors) {
    at::_linalg_check_errors(std::get<2>(results), "torch.linalg.lu_factor_ex",
                             matrices.dim() == 2);
  }
  return results;
}

Triple lu(const Tensor &matrices, bool is_pivoting) {
  if (is_pivoting) return at::cpu::linalg_lu(matrices, true);
  const auto [factors, pivots, info] = eliminate(matrices);
  return at::cpu::lu_unpack(factors, pivots, true, false);
}

// Every driver computes the same decomposition.
Triple svd(const Tensor &matrices, bool is_full, bool has_vectors,
           std::optional<std::string_view> driver) {
  TORCH_CHECK(!driver || driver == "gesvd" || driver == "gesvdj" || driver == "gesvda",
              "torch.linalg.svd: unknown svd driver ", driver.value_or(""),
              " in svd_cusolver computation. Check doc at "
              "https://pytorch.org/docs/stable/generated/torch.linalg.svd.html");
  auto [left, values, right] = at::cpu::_linalg_svd(matrices, is_full, has_vectors, std::nullopt);
  // cuSOLVER gives V, of which the result is a lazily conjugated view.
  if (has_vectors && right.is_complex() && matrices.numel()) {
    right = right.new_empty(right.sizes()).copy_(right).conj_physical_();
    right._set_conj(true);
  }
  return {left, values, right};
}

void check_lstsq_driver(std::optional<std::string_view> driver) {
  TORCH_CHECK(!driver || driver == "gels",
              "torch.linalg.lstsq: `driver` other than `gels` is not supported on CUDA");
}

Quadruple lstsq(const Tensor &matrices, const Tensor &targets, std::optional<double> rcond,
                std::optional<std::string_view> driver) {
  check_lstsq_driver(driver);
  return at::linalg_lstsq(matrices, targets, rcond, "gels");
}

Quadruple lstsq_into(const Tensor &matrices, const Tensor &targets, std::optional<double> rcond,
                     std::optional<std::string_view> driver, Tensor solution, Tensor residuals,
                     Tensor rank, Tensor singular_values) {
  check_lstsq_driver(driver);
  return at::cpu::linalg_lstsq_out(solution, residuals, rank, singular_values, matrices, targets,
                                   rcond, "gels");
}

const KernelSet kernels([](Registrar &add) {
  add.host_with_out("linalg_lu_factor_ex", "linalg_lu_factor_ex.out", TORCH_FN(lu_factor));
  add.host_with_out("linalg_lu", "linalg_lu.out", TORCH_FN(lu));
  add.host_with_out("_linalg_svd", "_linalg_svd.U", TORCH_FN(svd));
  add.host("linalg_lstsq", TORCH_FN(lstsq));
  add.host("linalg_lstsq.out", TORCH_FN(lstsq_into));

  // CUDA's kernels for these are written in other ops.
  add.generic("linalg_matrix_sqrth");
  add.generic("_to_sparse");
  add.generic("_to_sparse.sparse_dim");
});

}  // namespace
}  // namespace ferrule::linear_algebra
