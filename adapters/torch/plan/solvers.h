// What the rules of linear algebra share. They retell the newest release's choices of routine.
#pragma once

#include <ferrule/model.h>

#include "products.h"

namespace ferrule::solvers {

inline at::IntArrayRef batch_of(const at::Tensor &matrices) {
  return matrices.sizes().slice(0, std::max<int64_t>(matrices.dim() - 2, 0));
}

inline int64_t count_of(const at::Tensor &matrices) {
  return c10::multiply_integers(batch_of(matrices));
}

// The batch's sizes, followed by `last`.
at::DimVector batched(const at::Tensor &matrices, at::IntArrayRef last);

// `matrices`, expanded to the batch of `model`.
at::Tensor broadcast(const at::Tensor &matrices, const at::Tensor &model);

// A copy of the matrices, by columns; and they themselves, if they lie so.
at::Tensor copy_by_columns(Plan &plan, const at::Tensor &matrices);
at::Tensor by_columns(Plan &plan, const at::Tensor &matrices);

// cuSOLVER's, for so many of these matrices at a time.
at::Tensor workspace(Plan &plan, fe_factorization kind, const at::Tensor &matrices,
                     int64_t count = 1);

// A routine of cuBLAS's for batches, which takes arrays of pointers to the matrices.
void call_batched(Plan &plan, const at::Tensor &first, const at::Tensor &second = {});

// A status for each matrix, and `_linalg_check_errors` on it.
at::Tensor statuses(Plan &plan, const at::Tensor &matrices);
void check_statuses(Plan &plan, const at::Tensor &given);

// cuBLAS's part in solving with triangular matrices.
void substitute(Plan &plan, const at::Tensor &triangles, const at::Tensor &sides);

}  // namespace ferrule::solvers
