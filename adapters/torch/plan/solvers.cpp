#include "solvers.h"

namespace ferrule::solvers {

using namespace temporaries;
using at::Tensor;

at::DimVector batched(const Tensor &matrices, at::IntArrayRef last) {
  at::DimVector sizes(batch_of(matrices));
  sizes.append(last.begin(), last.end());
  return sizes;
}

Tensor broadcast(const Tensor &matrices, const Tensor &model) {
  return matrices.expand(batched(model, {matrices.size(-2), matrices.size(-1)}));
}

Tensor copy_by_columns(Plan &plan, const Tensor &matrices) {
  return empty(plan, matrices.mT().sizes(), matrices.scalar_type()).mT();
}

Tensor by_columns(Plan &plan, const Tensor &matrices) {
  return matrices.mT().is_contiguous() ? matrices : copy_by_columns(plan, matrices);
}

Tensor workspace(Plan &plan, fe_factorization kind, const Tensor &matrices, int64_t count) {
  const uint64_t element_count =
      fe_model_solver_elements(kind, matrices.size(-2), matrices.size(-1));
  return scratch(plan, element_count * count * matrices.element_size());
}

void call_batched(Plan &plan, const Tensor &first, const Tensor &second) {
  const auto pointers_to = [&](const Tensor &matrices) {
    return matrices.defined() && matrices.numel() ? empty(plan, {count_of(matrices)}, at::kLong)
                                                  : Tensor();
  };
  const Tensor to_first = pointers_to(first), to_second = pointers_to(second);
  products::call_blas(plan);
}

Tensor statuses(Plan &plan, const Tensor &matrices) {
  return empty(plan, batch_of(matrices), at::kInt);
}

// `any` converts a lone element, where it would reduce several.
void check_statuses(Plan &plan, const Tensor &given) {
  const Tensor answer = empty(plan, {}, at::kBool);
  if (given.numel() == 1) empty(plan, {}, at::kBool);
}

void substitute(Plan &plan, const Tensor &triangles, const Tensor &sides) {
  if (count_of(triangles) <= 8 && triangles.size(-1) >= 64) return products::call_blas(plan);
  call_batched(plan, triangles, sides);
}

}  // namespace ferrule::solvers
