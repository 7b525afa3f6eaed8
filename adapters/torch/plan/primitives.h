// More words like those of temporaries.h: for CUB's primitives, and for the sorts, scans and
// selections that other ops call.
#pragma once

#include <tuple>

#include "ferrule/model.h"
#include "temporaries.h"

namespace ferrule::temporaries {

// Each allocates CUB's scratch and frees it. The items, or the keys, are of `dtype`.
void primitive(Plan &plan, fe_primitive kind, int64_t count, at::ScalarType dtype = at::kLong);
// By the lowest `key_bits`, or all if that is 0.
void radix_sort(Plan &plan, int64_t count, at::ScalarType dtype, size_t value_bytes,
                uint32_t key_bits = 0);

// `arange`.
at::Tensor positions(Plan &plan, int64_t count, at::ScalarType dtype = at::kLong);

// `aminmax` over all elements.
std::tuple<at::Tensor, at::Tensor> extremes(Plan &plan, const at::Tensor &input);

// What a scan into a contiguous result allocates.
void scan(Plan &plan, const at::Tensor &input, int64_t dim, bool is_sum = true);

// `sort`, with and without out=.
void sort_into(Plan &plan, const at::Tensor &input, int64_t dim, const at::Tensor &values,
               const at::Tensor &indices);
std::tuple<at::Tensor, at::Tensor> sorted(Plan &plan, const at::Tensor &input, int64_t dim = -1);

// `nonzero`, where it finds `count` elements.
at::Tensor nonzero_places(Plan &plan, const at::Tensor &input, int64_t count);

// A count that CUDA would wait for: what `count` makes of the tensor's values, given on the CPU.
// Only for a call that `Rules::waits` says waits, whose plan is therefore not kept.
int64_t count_by_values(const at::Tensor &tensor, int64_t (*count)(const at::Tensor &));

}  // namespace ferrule::temporaries
