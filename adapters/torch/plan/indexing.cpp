// What CUDA allocates to read and write by indices and masks, and when that waits.
#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>

#include <bit>

#include "primitives.h"

namespace ferrule::indexing {
namespace {

using namespace temporaries;
using at::Tensor;

// One for each dimension from the first, and undefined where all of it is taken.
using Indices = std::vector<Tensor>;

bool is_mask(const Tensor &index) {
  return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

bool is_deterministic() { return at::globalContext().deterministicAlgorithms(); }

// The host needs the count of a mask on the device. It waits for an upload too, except for that of
// its own mask's indices, which go by pinned memory.
bool for_indices(Arguments arguments) {
  return std::ranges::any_of(tensors_in(arguments[1]), [](const Tensor *index) {
    return is_mask(*index) ? !index->is_cpu() : index->is_cpu() && index->numel();
  });
}

// CUDA serves `tensor[mask] = number` with masked_fill_.
bool is_masked_fill(Arguments arguments) {
  const Tensor &value = arguments[2].toTensor();
  if (arguments[3].toBool() || !value.is_cpu() || value.numel() != 1) return false;
  const auto indices = tensors_in(arguments[1]);
  return indices.size() == 1 && is_mask(*indices[0]) && !indices[0]->is_cpu();
}

bool for_indices_or_value(Arguments arguments) {
  return !is_masked_fill(arguments) && (for_indices(arguments) || arguments[2].toTensor().is_cpu());
}

// The kernel takes a number.
bool for_the_value(Arguments arguments) { return !arguments.back().toTensor().is_cpu(); }

int64_t count_picked(const Tensor &mask) { return mask.count_nonzero().item<int64_t>(); }

Indices indices_in(const c10::IValue &list) {
  Indices indices;
  for (const c10::IValue &each : list.toListRef()) indices.push_back(tensor_or_none(each));
  return indices;
}

// A mask becomes an index for each of its dimensions.
Indices without_masks(Plan &plan, const Indices &given, bool uploads) {
  Indices indices;
  for (const Tensor &index : given) {
    if (!index.defined() || !is_mask(index)) {
      indices.push_back(uploads ? uploaded(plan, index) : index);
      continue;
    }
    const int64_t count = count_by_values(index, count_picked);
    const Tensor places = !index.is_cpu() ? nonzero_places(plan, index, count).t()
                          : uploads       ? empty(plan, {index.dim(), count}, at::kLong)
                                          : index.new_empty({index.dim(), count}, at::kLong);
    for (int64_t dim = 0; dim < index.dim(); dim++) indices.push_back(places[dim]);
  }
  return indices;
}

at::DimVector broadcast(Indices &indices) {
  at::DimVector sizes;
  for (const Tensor &index : indices) {
    if (index.defined()) sizes = at::infer_size_dimvector(sizes, index.sizes());
  }
  for (Tensor &index : indices) {
    if (index.defined() && !index.sizes().equals(sizes)) index = index.expand(sizes);
  }
  return sizes;
}

// The kernel walks all the indices with one set of strides.
Indices walkable(Plan &plan, const Indices &given) {
  Indices indices = without_masks(plan, given, true);
  std::erase_if(indices, [](const Tensor &index) { return !index.defined(); });
  const at::DimVector sizes = broadcast(indices);
  bool are_alike = true;
  for (Tensor &index : indices) {
    index = converted(plan, index, at::kLong);
    for (int64_t dim = 0; dim < index.dim(); dim++)
      are_alike &= sizes[dim] == 1 || index.stride(dim) == indices[0].stride(dim);
  }
  if (are_alike) return indices;
  Indices copies;
  for (const Tensor &index : indices) copies.push_back(contiguous(plan, index));
  return copies;
}

void look_up(Plan &plan, const Indices &given) {
  Indices indices = walkable(plan, given);
  plan.result();
  while (!indices.empty()) indices.pop_back();
}

void index(Arguments arguments, Plan &plan) { look_up(plan, indices_in(arguments[1])); }

// Each index is checked, wrapped and scaled by its stride, and then added to the first.
Tensor linear_index(Plan &plan, const Indices &indices, bool checks_range) {
  Tensor sum;
  for (const Tensor &index : indices) {
    if (!index.defined()) continue;
    if (checks_range && index.numel() && !index.is_cpu()) {
      const auto range = extremes(plan, index);
      for (int side = 0; side < 2; side++) empty(plan, {}, at::kBool);
    }
    const Tensor term =
        empty_like(plan, index.is_cpu() ? index : empty_like(plan, index), at::kLong);
    if (!sum.defined()) sum = term;
  }
  return sum;
}

// The indices are sorted, so that one warp adds all the values for a place, in order. Indexed
// dimensions that are not neighbours are first moved to the front.
void put_in_order(Plan &plan, const Tensor &given, const Indices &given_indices,
                  const Tensor &value, bool checks_range = true) {
  const Tensor target = contiguous(plan, given);
  Tensor places;
  at::DimVector sizes, indexed, others;
  {
    Indices indices = without_masks(plan, given_indices, false);
    for (Tensor &index : indices) {
      if (index.defined() && !index.is_cpu()) index = converted(plan, index, at::kLong);
    }
    sizes = broadcast(indices);
    for (int64_t dim = 0; dim < target.dim(); dim++)
      (dim < std::ssize(indices) && indices[dim].defined() ? indexed : others).push_back(dim);
    places = linear_index(plan, indices, checks_range);
  }
  if (indexed.empty()) return;
  const bool are_neighbours = indexed.back() - indexed[0] < std::ssize(indexed);
  const int64_t before_count = are_neighbours ? indexed[0] : 0;
  int64_t slice = 1;
  for (int64_t i = 0; i < std::ssize(others); i++) {
    sizes.insert(i < before_count ? sizes.begin() + i : sizes.end(), target.size(others[i]));
    if (i >= before_count) slice *= sizes.back();
  }
  const Tensor values = contiguous(plan, value.expand(sizes));
  if (!places.numel() || !slice) return;
  indexed.append(others);
  const Tensor moved = are_neighbours ? target : contiguous(plan, target.permute(indexed));
  places = reshaped(plan, places, {-1});
  const Tensor sorted_places = empty_like(plan, places), order = empty_like(plan, places);
  const Tensor range = positions(plan, places.numel());
  radix_sort(plan, places.numel(), at::kLong, sizeof(int64_t),
             std::bit_width<uint64_t>(std::max<int64_t>((target.numel() - 1) / slice, 1)));
}

void put(Plan &plan, const Tensor &target, const Indices &indices, const Tensor &given,
         bool accumulates, bool checks_range = true) {
  const Tensor value = uploaded(plan, given);
  if (accumulates || (is_deterministic() && value.numel() > 1))
    return put_in_order(plan, target, indices, value, checks_range);
  walkable(plan, indices);
}

void index_put(Arguments arguments, Plan &plan) {
  if (is_masked_fill(arguments)) return;
  put(plan, arguments[0].toTensor(), indices_in(arguments[1]), arguments[2].toTensor(),
      arguments[3].toBool(), !arguments[4].toBool());
}

Indices along(const Tensor &target, int64_t dim, const Tensor &index) {
  Indices indices(c10::maybe_wrap_dim(dim, target.dim()));
  indices.push_back(index);
  return indices;
}

void add_at(Plan &plan, const Tensor &target, int64_t dim, const Tensor &index,
            const Tensor &source) {
  if (!is_deterministic() || !target.dim() || !source.numel()) return;
  const Indices indices = along(target, dim, converted(plan, index, at::kLong));
  put(plan, target, indices, empty_like(plan, source), true);
}

void index_add(Arguments arguments, Plan &plan) {
  add_at(plan, plan.result(), arguments[1].toInt(), arguments[2].toTensor(),
         arguments[3].toTensor());
}

void index_copy(Arguments arguments, Plan &plan) {
  const Tensor target = plan.result();
  if (!is_deterministic() || !target.dim()) return;
  put(plan, target, along(target, arguments[1].toInt(), arguments[2].toTensor()),
      arguments[3].toTensor(), false);
}

// A mean adds up ones as well, and divides by that count where it is not 0.
void index_reduce(Arguments arguments, Plan &plan) {
  const Tensor target = plan.result(), &index = arguments[2].toTensor();
  if (!arguments[5].toBool()) converted(plan, index, at::kLong);
  if (arguments[4].toStringView() != "mean") return;
  const Tensor counts = empty_like(plan, target);
  add_at(plan, counts, arguments[1].toInt(), index, empty_like(plan, arguments[3].toTensor()));
  empty_like(plan, counts, at::kBool);
}

// In deterministic mode a scatter is an index_put_, with an index for each dimension in which its
// own varies.
void scatter_into(Plan &plan, const Tensor &target, int64_t given_dim, const Tensor &index,
                  const Tensor &source, bool accumulates) {
  if (!is_deterministic() || !target.dim() || !index.numel() || index.dim() != target.dim() ||
      source.dim() != target.dim())
    return;
  const int64_t dim = c10::maybe_wrap_dim(given_dim, target.dim());
  const Tensor values = source.as_strided(index.sizes(), source.strides());
  bool is_one_row = true;
  for (int64_t each = 0; each < index.dim(); each++) {
    is_one_row &= each == dim || (!index.stride(each) && index.size(each) == target.size(each));
  }
  if (is_one_row) {
    const Tensor row = index.as_strided({index.size(dim)}, {index.stride(dim)});
    return put(plan, target, along(target, dim, row), values, accumulates);
  }
  Indices indices;
  for (int64_t each = 0; each < index.dim(); each++) {
    at::DimVector sizes(index.dim(), 1);
    sizes[each] = index.size(each);
    indices.push_back(each == dim ? index
                                  : positions(plan, sizes[each], index.scalar_type()).view(sizes));
  }
  put(plan, target, indices, values, accumulates);
}

template <bool kAdds>
void scatter(Arguments arguments, Plan &plan) {
  const Tensor target = plan.result(), source = tensor_or_none(arguments[3]);
  const c10::IValue &given = plan.named(arguments, "reduce");
  const std::string_view how = given.isNone() ? "" : given.toStringView();
  const bool adds = kAdds || how == "add" || how == "sum" || how == "mean";
  if (!source.defined() || !(adds || how.empty())) return;
  const Tensor &index = arguments[2].toTensor();
  scatter_into(plan, target, arguments[1].toInt(), index, source, adds);
  if (how != "mean") return;
  const Tensor ones = empty_like(plan, source), counts = empty_like(plan, target);
  scatter_into(plan, counts, arguments[1].toInt(), index, ones, true);
  empty_like(plan, counts, at::kBool);
}

bool unless_deterministic(Tensors) { return !is_deterministic(); }

void put_flat(Arguments arguments, Plan &plan) {
  reshaped(plan, arguments[1].toTensor(), arguments[2].toTensor().sizes());
}

void masked_select(Arguments arguments, Plan &plan) {
  const Tensor &mask = arguments[1].toTensor(), out = tensor_or_none(plan.named(arguments, "out"));
  at::DimVector sizes = at::infer_size_dimvector(arguments[0].toTensor().sizes(), mask.sizes());
  if (sizes.empty()) sizes.push_back(1);
  const int64_t count = out.defined() ? out.numel() : plan.results[0].layout.sizes[0];
  const Tensor places = nonzero_places(plan, mask.expand(sizes), count);
  plan.result();
}

// A running count of the mask says which of the source's elements each place gets.
void masked_scatter(Arguments arguments, Plan &plan) {
  const Tensor &target = arguments[0].toTensor();
  if (!target.numel()) return;
  const Tensor places = empty(plan, target.sizes(), at::kLong);
  const Tensor mask = contiguous(plan, arguments[1].toTensor().expand(target.sizes()));
  primitive(plan, FE_PRIMITIVE_SCAN, target.numel());
  contiguous(plan, arguments[2].toTensor());
}

// Where windows overlap, each element of the result looks for its own.
void unfold_backward(Arguments arguments, Plan &plan) {
  const Tensor result = plan.result();
  if (arguments[4].toInt() < arguments[3].toInt())
    positions(plan, result.dim() ? result.size(arguments[2].toInt()) : 1);
}

const RuleSet rules({
    {{"index"}, {.waits = for_indices, .allocate = index}},
    {{"_index_put_impl_"}, {.waits = for_indices_or_value, .allocate = index_put}},
    {{"index_add", "index_add_"}, {.allocate = index_add, .is_simple = unless_deterministic}},
    {{"index_copy", "index_copy_"}, {.allocate = index_copy, .is_simple = unless_deterministic}},
    {{"index_reduce", "index_reduce_"}, {.allocate = index_reduce}},
    {{"scatter", "scatter_"}, {.allocate = scatter<false>, .is_simple = unless_deterministic}},
    {{"scatter_add", "scatter_add_"},
     {.allocate = scatter<true>, .is_simple = unless_deterministic}},
    {{"scatter_reduce", "scatter_reduce_"}, {.allocate = scatter<false>}},
    {{"gather", "scatter.src", "scatter.value", "scatter_.src", "scatter_.value"},
     {kWidensComplex}},
    {{"put_"}, {.allocate = put_flat, .is_simple = are_contiguous}},
    {{"masked_fill_.Tensor", "index_fill_.int_Tensor"}, {.waits = for_the_value}},
    {{"masked_select"}, {.allocate = masked_select}},
    {{"masked_scatter_"}, {.allocate = masked_scatter}},
    {{"unfold_backward"}, {.allocate = unfold_backward}},
});

}  // namespace
}  // namespace ferrule::indexing
