// What ops give when their inputs are not known. Each answer keeps a program on the path that a
// healthy run takes. docs/dry-run.md states these rules.
#include <ATen/ops/arange.h>
#include <ATen/ops/scalar_tensor.h>

#include <unordered_map>

#include "dry.h"

namespace ferrule::dry {
namespace {

bool needs_guess(const c10::IValue &result) {
  if (!result.isTensor()) return false;
  const at::Tensor &tensor = result.toTensor();
  return is_plain(tensor) && is_small(tensor) && certainty_of(tensor) == FE_UNKNOWN;
}

template <bool kAnswer>
void answer(Values, Values results) {
  if (!needs_guess(results[0])) return;
  store(results[0].toTensor(), at::scalar_tensor(kAnswer), FE_GUESSED);
}

// Row r picks places r, r + 1 and so on, from a third of the way along: so experts are chosen
// evenly, a sort is a permutation, and a token is none of the special ones at either end.
void spread(const at::Tensor &indices, int64_t choice_count, std::optional<int64_t> ranked_dim) {
  std::vector<int64_t> row_sizes = indices.sizes().vec(), rank_sizes(row_sizes.size(), 1);
  if (ranked_dim && indices.dim()) std::swap(row_sizes[*ranked_dim], rank_sizes[*ranked_dim]);
  const auto count_up = [](at::IntArrayRef sizes) {
    return at::arange(c10::multiply_integers(sizes), at::kLong).view(sizes);
  };
  if (!indices.numel() || !choice_count) return;
  const at::Tensor places = count_up(row_sizes).add_(choice_count / 3).add(count_up(rank_sizes));
  store(indices, places.remainder_(choice_count), FE_GUESSED);
}

// `kDim` is the position of the argument `dim`. An op that ranks keeps that dimension.
template <size_t kDim, bool kRanks>
void choose(Values arguments, Values results) {
  if (!needs_guess(results.back()) || results.back().toTensor().scalar_type() != at::kLong) return;
  // Some overloads, as of `max`, return values alone; and `sort` may have `stable` first.
  if (results.size() == 1 && kRanks) return;
  const at::Tensor &input = arguments[0].toTensor();
  size_t position = kDim;
  if (kRanks && position < arguments.size() && !arguments[position].isInt()) position++;
  const bool has_dim = position < arguments.size() && arguments[position].isInt() && input.dim();
  const int64_t dim = has_dim ? c10::maybe_wrap_dim(arguments[position].toInt(), input.dim()) : 0;
  spread(results.back().toTensor(), has_dim ? input.size(dim) : input.numel(),
         kRanks ? std::optional(dim) : std::nullopt);
}

template <size_t kDim>
void choose_beside_values(Values arguments, Values results) {
  if (results.size() == 2) choose<kDim, false>(arguments, results);
}

void sample(Values arguments, Values results) {
  if (!needs_guess(results[0])) return;
  const at::Tensor &drawn = results[0].toTensor();
  spread(drawn, arguments[0].toTensor().size(-1), drawn.dim() - 1);
}

// Each rank pads its pickle to the longest one's size, with bytes that nobody writes or reads.
void keep_padded(Values, Values results) {
  const at::Tensor &tensor = results[0].toTensor();
  if (tensor.scalar_type() != at::kByte || tensor.dim() != 1 || !needs_guess(results[0])) return;
  void *start = tensor.mutable_data_ptr();
  fe_values_mark(start, tensor.nbytes(), fe_values_certainty(start, 1));
}

int64_t count_rows(Values arguments, Values computed) {
  return computed.empty() ? arguments[0].toTensor().numel() : computed[0].toTensor().size(0);
}

template <size_t kDim>
int64_t count_slices(Values arguments, Values computed) {
  const at::Tensor &tensor = (computed.empty() ? arguments : computed)[0].toTensor();
  return arguments[kDim].isInt() ? tensor.size(arguments[kDim].toInt()) : tensor.numel();
}

int64_t find_equal(Values, Values computed) { return computed.empty() || computed[0].toBool(); }

// For a long row, `mode` reads back counts and places, and asserts that its search has succeeded.
int64_t find_at_once(Values, Values) { return 1; }

// For a Hermitian matrix, `ldl_factor` reads back how many columns are done until all are.
int64_t count_columns(Values arguments, Values) {
  const at::Tensor &matrices = arguments[0].toTensor();
  return matrices.dim() ? matrices.size(-1) : 0;
}

int64_t count_entries(Values arguments, Values) { return arguments[0].toTensor()._nnz(); }

}  // namespace

Rule rule_for(std::string_view name) {
  constexpr const char *kAllDiffer = "all elements are taken to differ";
  static const std::unordered_map<std::string_view, Rule> rules = {
      {"copy_", {Rule::kOverwrites}},
      {"fill_", {Rule::kOverwrites}},
      {"zero_", {Rule::kOverwrites}},
      {"random_", {Rule::kOverwrites}},
      {"bernoulli_", {Rule::kOverwrites}},
      {"index_put_", {Rule::kScatters}},
      {"_index_put_impl_", {Rule::kScatters}},
      {"index_copy_", {Rule::kScatters}},
      {"scatter_", {Rule::kScatters}},
      {"scatter", {Rule::kScatters}},
      {"_cummax_helper", {Rule::kFillsOthers}},
      {"_cummin_helper", {Rule::kFillsOthers}},
      {"eq", {Rule::kCompares}},
      {"ne", {Rule::kCompares}},
      {"lt", {Rule::kCompares}},
      {"le", {Rule::kCompares}},
      {"gt", {Rule::kCompares}},
      {"ge", {Rule::kCompares}},
      {"_amp_foreach_non_finite_check_and_unscale_", {Rule::kFindsNothing}},
      {"any", {.guess = answer<false>}},
      {"isnan", {.guess = answer<false>}},
      {"isinf", {.guess = answer<false>}},
      {"isposinf", {.guess = answer<false>}},
      {"isneginf", {.guess = answer<false>}},
      {"all", {.guess = answer<true>}},
      {"isfinite", {.guess = answer<true>}},
      {"argmax", {.guess = choose<1, false>}},
      {"argmin", {.guess = choose<1, false>}},
      {"max", {.guess = choose_beside_values<1>}},
      {"min", {.guess = choose_beside_values<1>}},
      {"median", {.guess = choose_beside_values<1>}},
      {"mode", {.guess = choose_beside_values<1>, .size = find_at_once}},
      {"kthvalue", {.guess = choose_beside_values<2>}},
      {"topk", {.guess = choose<2, true>}},
      {"sort", {.guess = choose<1, true>}},
      {"multinomial", {.guess = sample}},
      {"resize_", {.guess = keep_padded}},
      {"nonzero", {.size = count_rows, .assumption = "a mask is taken to select every element"}},
      {"equal", {.size = find_equal, .assumption = "tensors are taken to be equal"}},
      {"_unique", {.size = count_rows, .assumption = kAllDiffer}},
      {"_unique2", {.size = count_rows, .assumption = kAllDiffer}},
      {"unique_dim", {.size = count_slices<1>, .assumption = kAllDiffer}},
      {"unique_dim_consecutive", {.size = count_slices<1>, .assumption = kAllDiffer}},
      {"unique_consecutive", {.size = count_slices<3>, .assumption = kAllDiffer}},
      {"_coalesce", {.size = count_entries, .assumption = kAllDiffer}},
  };
  if (!name.starts_with("aten::")) return {};
  name.remove_prefix(std::string_view("aten::").size());
  if (name == "linalg_ldl_factor_ex") return {.flags = Rule::kReportsStatus, .size = count_columns};
  if (name.find("linalg_") <= 1) return {Rule::kReportsStatus};
  const auto found = rules.find(name);
  return found == rules.end() ? Rule{} : found->second;
}

}  // namespace ferrule::dry
