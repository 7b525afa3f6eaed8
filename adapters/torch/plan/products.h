// More words for rules, beside those of temporaries.h: what goes to cuBLAS.
#pragma once

#include "temporaries.h"

namespace ferrule::products {

// One call of the library, on operands that it can take as they are.
void call_blas(Plan &plan, Blas library = Blas::kPlain);

// `mm` or `bmm` with out=, and without.
void multiply_into(Plan &plan, const at::Tensor &result, const at::Tensor &left,
                   const at::Tensor &right);
at::Tensor multiplied(Plan &plan, const at::Tensor &left, const at::Tensor &right);

// cuBLAS's view of a product of matrices: the copies that it needs of them, while this lives.
struct Operands {
  Operands(Plan &plan, const at::Tensor &result, const at::Tensor &left, const at::Tensor &right);

  at::Tensor first, second, target;  // Freed last to first.
};

inline const fe_device_info &card_of(const at::Tensor &tensor) {
  return *fe_device_properties(device_at(tensor.device().index()));
}

// None if cuBLAS can read the matrix neither by rows nor by columns.
std::optional<bool> lies_by_rows(const at::Tensor &matrix);

// Whether each of a matrix's rows, or columns, lies in one piece, apart from the others.
inline bool has_whole_rows(const at::Tensor &matrix) {
  return matrix.stride(-1) == 1 && matrix.stride(-2) >= std::max<int64_t>(1, matrix.size(-1));
}

inline bool has_whole_columns(const at::Tensor &matrix) {
  return matrix.stride(-2) == 1 && matrix.stride(-1) >= std::max<int64_t>(1, matrix.size(-2));
}

}  // namespace ferrule::products
