// The words in which a rule retells a CUDA function. Each stands for the ATen call that it is named
// after: it adds that call's allocations to the plan, and returns a tensor without elements, whose
// block is freed when a real one's would be. So a rule has the scopes of the function it retells:
//
//   const at::Tensor input = contiguous(plan, arguments[0].toTensor());
//   plan.result();
//   const at::Tensor partial = empty(plan, {input.size(0)}, at::kFloat);
//
// Arguments and temporaries may be viewed (transpose, expand, narrow, view ...), but no other op
// may be called on them. A rule for an op that works in place runs before its arguments are
// checked: it may throw, which is ignored, but must not crash.
#pragma once

#include "rules.h"

namespace ferrule::temporaries {

// Memory straight from the allocator.
at::Tensor scratch(Plan &plan, size_t size_bytes);

// These two also stand for `zeros`, `full`, `arange` and the like.
at::Tensor empty(Plan &plan, at::IntArrayRef sizes, at::ScalarType dtype,
                 at::MemoryFormat format = at::MemoryFormat::Contiguous);
at::Tensor empty_strided(Plan &plan, at::IntArrayRef sizes, at::IntArrayRef strides,
                         at::ScalarType dtype);

// Also `clone`, and a pointwise op of one tensor.
at::Tensor empty_like(Plan &plan, const at::Tensor &model, std::optional<at::ScalarType> dtype = {},
                      at::MemoryFormat format = at::MemoryFormat::Preserve);

// The result of a pointwise op. Without a `dtype`, the one that the inputs promote to.
at::Tensor pointwise(Plan &plan, at::TensorList inputs, std::optional<at::ScalarType> dtype = {});

// Each of these returns the tensor itself, or a view, if that will do. So for an undefined one.
at::Tensor contiguous(Plan &plan, const at::Tensor &tensor,
                      at::MemoryFormat format = at::MemoryFormat::Contiguous);
at::Tensor converted(Plan &plan, const at::Tensor &tensor, at::ScalarType dtype);
at::Tensor reshaped(Plan &plan, const at::Tensor &tensor, at::IntArrayRef sizes);
at::Tensor uploaded(Plan &plan, const at::Tensor &tensor);
at::Tensor resolved(Plan &plan, const at::Tensor &tensor);  // Without a lazy conjugate or negation.

// What one of Reduce.cuh's kernels carries for each result.
struct Accumulator {
  size_t size_bytes;
  // Whether a reduction that is too large for one launch can keep its progress in the results.
  bool fits_result = true;
};

// The scratch of one such kernel, allocated and freed. No `dims` means all.
void reduce(Plan &plan, const at::Tensor &input, at::IntArrayRef dims, at::ScalarType result_dtype,
            Accumulator accumulator);

// The same for a sum, a mean or a product, with the copy of an input that must be converted first.
void sum_into(Plan &plan, const at::Tensor &input, at::IntArrayRef dims,
              at::ScalarType result_dtype);

// A reduction's result alone.
at::Tensor empty_reduced(Plan &plan, const at::Tensor &input, at::IntArrayRef dims, bool keeps_dims,
                         at::ScalarType dtype);

// `sum` and `mean`.
at::Tensor summed(Plan &plan, const at::Tensor &input, at::IntArrayRef dims = {},
                  bool keeps_dims = false, std::optional<at::ScalarType> dtype = {});

// For `Rules::is_simple`.
bool are_contiguous(Tensors tensors);
bool are_too_small_for_scratch(Tensors tensors);  // In `reduce`.

// An argument that may be None.
inline at::Tensor tensor_or_none(const c10::IValue &value) {
  return value.isTensor() ? value.toTensor() : at::Tensor();
}

// An argument that is None, one dimension or a list of them.
at::DimVector dims_in(const c10::IValue &value);

inline int64_t divide_up(int64_t count, int64_t step) { return (count + step - 1) / step; }

}  // namespace ferrule::temporaries
