#include "primitives.h"

#include <ATen/Context.h>

#include <bit>
#include <numeric>

#include "host_call.h"

namespace ferrule::temporaries {
namespace {

fe_model_primitive primitive_over(fe_primitive kind, int64_t count, at::ScalarType dtype) {
  return {.kind = kind,
          .count = static_cast<uint64_t>(count),
          .key_bytes = c10::elementSize(dtype),
          .value_bytes = c10::elementSize(dtype),
          .is_floating = c10::isFloatingType(dtype),
          .is_class = is_narrow(dtype) || c10::isComplexType(dtype)};
}

void add_scratch_of(Plan &plan, const fe_model_primitive &call) {
  scratch(plan, fe_model_primitive_bytes(&plan.card, &call));
}

// Dense, with `dim` innermost and the others in the order that they have.
at::DimVector strides_along(const at::Tensor &input, int64_t dim) {
  at::DimVector order(input.dim()), strides(input.dim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t each) {
    return std::pair(each == dim ? 1 : -input.stride(each), each);
  });
  int64_t stride = 1;
  for (auto each = order.rbegin(); each != order.rend(); ++each) {
    strides[*each] = std::exchange(stride, stride * input.size(*each));
  }
  return strides;
}

// Very long rows are sorted one by one, and many rows by a block each. A few are sorted together,
// and then again by their row.
void sort_rows(Plan &plan, int64_t row_count, int64_t length, at::ScalarType dtype) {
  const int64_t count = row_count * length;
  if (row_count == 1 || length >= 1'000'000) {
    const at::Tensor places = empty(plan, {length}, at::kLong);
    for (int64_t row = 0; row < row_count; row++) radix_sort(plan, length, dtype, sizeof(int64_t));
    return;
  }
  const at::Tensor places = empty(plan, {count}, at::kLong);
  if (row_count >= 128) {
    fe_model_primitive call = primitive_over(FE_PRIMITIVE_SORT_SEGMENTS, count, dtype);
    call.value_bytes = sizeof(int64_t);
    return add_scratch_of(plan, call);
  }
  const at::Tensor moved_places = empty(plan, {count}, at::kLong);
  {
    const at::Tensor moved_keys = empty(plan, {count}, dtype);
    radix_sort(plan, count, dtype, sizeof(int64_t));
  }
  radix_sort(plan, count, at::kLong, 0, std::bit_width<uint64_t>(row_count - 1));
}

}  // namespace

void primitive(Plan &plan, fe_primitive kind, int64_t count, at::ScalarType dtype) {
  add_scratch_of(plan, primitive_over(kind, count, dtype));
}

void radix_sort(Plan &plan, int64_t count, at::ScalarType dtype, size_t value_bytes,
                uint32_t key_bits) {
  fe_model_primitive call = primitive_over(FE_PRIMITIVE_SORT, count, dtype);
  call.value_bytes = value_bytes;
  call.key_bits = key_bits;
  add_scratch_of(plan, call);
}

// It grows an empty tensor, and to fill what is new, deterministic mode starts from a scalar.
at::Tensor positions(Plan &plan, int64_t count, at::ScalarType dtype) {
  at::Tensor range = empty(plan, {count}, dtype);
  if (count && at::globalContext().deterministicAlgorithms()) empty(plan, {}, dtype);
  return range;
}

std::tuple<at::Tensor, at::Tensor> extremes(Plan &plan, const at::Tensor &input) {
  at::Tensor least = empty(plan, {}, input.scalar_type());
  at::Tensor most = empty(plan, {}, input.scalar_type());
  reduce(plan, contiguous(plan, input), {}, input.scalar_type(), {2 * input.itemsize(), false});
  return {std::move(least), std::move(most)};
}

// Only a single row goes to CUB, whose order of addition varies.
void scan(Plan &plan, const at::Tensor &input, int64_t dim, bool is_sum) {
  constexpr int64_t kMostAtOnce = int64_t{1} << 30;
  const at::Tensor dense = contiguous(plan, input);
  if (!input.dim() || !input.numel() || input.numel() != input.size(dim)) return;
  const at::ScalarType dtype = input.scalar_type();
  if (!is_sum || c10::isIntegralType(dtype, true) || !at::globalContext().deterministicAlgorithms())
    return primitive(plan, FE_PRIMITIVE_SCAN, std::min(input.numel(), kMostAtOnce), dtype);
  const int64_t tile = 16 * (2048 / std::max<int64_t>(input.element_size(), 4));
  empty(plan, {std::min<int64_t>(divide_up(input.numel(), tile), plan.card.multiprocessor_count)},
        dtype);
}

// Short rows are sorted in place, starting from a row of positions.
void sort_into(Plan &plan, const at::Tensor &input, int64_t dim, const at::Tensor &values,
               const at::Tensor &indices) {
  if (!input.dim() || !input.numel()) return;
  dim = c10::maybe_wrap_dim(dim, input.dim());
  const int64_t length = input.size(dim);
  if (length <= 4096) {
    positions(plan, length);
    return;
  }
  const at::ScalarType dtype = input.scalar_type();
  const bool is_in_rows = input.is_non_overlapping_and_dense() && input.stride(dim) == 1;
  const at::Tensor rows =
      is_in_rows ? input : empty_strided(plan, input.sizes(), strides_along(input, dim), dtype);
  const auto place_for = [&](const at::Tensor &result) {
    return result.strides() == rows.strides() ? result
                                              : empty(plan, rows.sizes(), result.scalar_type());
  };
  const at::Tensor value_rows = place_for(values), index_rows = place_for(indices);
  const int64_t most_rows = std::max<int64_t>(INT32_MAX / length, 1);
  for (int64_t left = input.numel() / length; left > 0; left -= most_rows)
    sort_rows(plan, std::min(left, most_rows), length, dtype);
}

std::tuple<at::Tensor, at::Tensor> sorted(Plan &plan, const at::Tensor &input, int64_t dim) {
  at::Tensor values = empty_like(plan, input);
  at::Tensor indices = empty_like(plan, input, at::kLong);
  sort_into(plan, input, dim, values, indices);
  return {std::move(values), std::move(indices)};
}

at::Tensor nonzero_places(Plan &plan, const at::Tensor &input, int64_t count) {
  constexpr int64_t kMostAtOnce = int64_t{1} << 30;
  const int64_t chunk = input.numel() < INT32_MAX ? input.numel() : kMostAtOnce;
  const at::Tensor dense = contiguous(plan, input);
  const at::Tensor counts = empty(plan, {chunk ? divide_up(input.numel(), chunk) : 1}, at::kInt);
  primitive(plan, FE_PRIMITIVE_COUNT, chunk);
  at::Tensor places =
      empty_strided(plan, {count, input.dim()}, {1, std::max<int64_t>(count, 1)}, at::kLong);
  if (input.dim()) primitive(plan, FE_PRIMITIVE_SELECT, chunk);
  return places;
}

// A capture has no values, and the op's own wait is about to end it.
int64_t count_by_values(const at::Tensor &tensor, int64_t (*count)(const at::Tensor &)) {
  if (tensor.is_cpu()) return count(tensor);
  if (capturing_graph(tensor.device().index())) return tensor.numel();
  HostCall call(tensor.device().index());
  return count(call.alias(tensor));
}

}  // namespace ferrule::temporaries
