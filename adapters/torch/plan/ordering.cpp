// What CUDA allocates to sort, select, count and search.
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/_unique_cpu_dispatch.h>

#include <cmath>

#include "copying.h"
#include "primitives.h"

namespace ferrule::ordering {
namespace {

using namespace temporaries;
using at::Tensor;

void sort(Arguments arguments, Plan &plan) {
  plan.add_results();
  sort_into(plan, arguments[0].toTensor(), arguments[2].toInt(), plan.result(0), plan.result(1));
}

// The shortest rows that several blocks share, which depends on how many there are.
int64_t shortest_shared(int64_t row_count) {
  constexpr std::pair<int64_t, int64_t> kUpTo[] = {{20, 20'000}, {40, 10'000}, {80, 8000},
                                                   {199, 5000},  {799, 3000},  {4000, 800}};
  for (const auto &[most_rows, length] : kUpTo) {
    if (row_count <= most_rows) return length;
  }
  return 400;
}

// Each block counts the 256 values of a digit. Its registers let a multiprocessor hold six.
void select_in_blocks(Plan &plan, const Tensor &input, int64_t length) {
  constexpr int64_t kThreads = 256, kDigits = 256;
  const int64_t rows = input.numel() / length;
  const int64_t resident = std::max(plan.card.multiprocessor_count, 1) * kThreads * 6;
  const int64_t per_thread = std::clamp<int64_t>(divide_up(input.numel(), resident), 4, 64);
  const int64_t blocks = rows * divide_up(length, per_thread * kThreads);
  const Tensor kth_values = empty(plan, {rows}, input.scalar_type());
  const Tensor ranks_left = empty(plan, {2, rows}, at::kInt);
  const Tensor prefixes = empty(plan, {2, rows}, input.itemsize() > 4 ? at::kLong : at::kInt);
  const Tensor digit_counts = empty(plan, {blocks, kDigits}, at::kShort);
  const Tensor digit_totals = empty(plan, {rows, kDigits}, at::kInt);
  const Tensor better_counts = empty(plan, {blocks}, at::kInt);
  const Tensor equal_counts = empty(plan, {blocks}, at::kInt);
  for (int i = 0; i < 2; i++) primitive(plan, FE_PRIMITIVE_SCAN_BY_KEY, blocks, at::kInt);
}

void topk(Arguments arguments, Plan &plan) {
  const Tensor &given = arguments[0].toTensor();
  const int64_t count = arguments[1].toInt(), dim = arguments[2].toInt();
  plan.add_results();
  if (!count || !given.dim() || !given.numel()) return;
  {
    const Tensor input = contiguous(plan, given);
    const int64_t length = input.size(dim);
    if (length >= shortest_shared(input.numel() / length)) select_in_blocks(plan, input, length);
  }
  if (!arguments[4].toBool() || count <= 4096) return;
  const Tensor order = empty_like(plan, plan.result(1)), values = empty_like(plan, plan.result(0));
  sort_into(plan, plan.result(0), dim, values, order);
  empty_like(plan, order);
}

bool is_simple_topk(Tensors tensors) {
  return tensors[0]->is_contiguous() && tensors[0]->numel() <= 4096;
}

// The middle of all the elements, sorted. That is the last if it is a NaN, or else NaNs are counted
// and the middle of the others is computed on the device.
template <bool kSkipsNans>
void median_of_all(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  if (!input.numel()) return;
  const Tensor values = std::get<0>(sorted(plan, reshaped(plan, input, {-1})));
  Tensor choice;
  if (kSkipsNans) {
    const Tensor nans = empty_like(plan, values, at::kBool), count = summed(plan, nans);
    const Tensor last = empty_like(plan, count), middle = empty_like(plan, count, at::kFloat);
    choice = empty_like(plan, count);
  } else {
    choice = empty(plan, {}, at::kBool);
  }
  plan.result();
}

// One block takes a short row.
bool has_long_rows(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor();
  return input.dim() && input.numel() && input.size(arguments[1].toInt()) > 2048;
}

// Thrust sorts a long row, with its positions, between two copies. Its counters are left out.
void mode(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  plan.add_results();
  if (!input.dim() || !input.numel() || input.size(arguments[1].toInt()) == 1) return;
  const Tensor across = input.transpose(arguments[1].toInt(), -1);
  const int64_t length = across.size(-1);
  if (!has_long_rows(arguments)) {
    contiguous(plan, across);
    return;
  }
  const Tensor rows = empty_like(plan, across), places = empty(plan, {length}, at::kLong);
  scratch(plan, length * (input.itemsize() + sizeof(int64_t)));
}

// The values and the counts keep the storage that they would need if no two were equal.
struct Distinct {
  Tensor values, inverse, counts;
};

Distinct runs_of(Plan &plan, const Tensor &input, bool was_sorted, bool inverts, bool counts) {
  const int64_t count = input.numel();
  Distinct found;
  if (inverts) {
    found.inverse = empty(plan, input.sizes(), at::kLong);
    const Tensor steps = empty(plan, {count}, was_sorted ? at::kLong : at::kInt);
    primitive(plan, FE_PRIMITIVE_RUNNING_COUNT, count);
  }
  found.values = empty(plan, {count}, input.scalar_type());
  const Tensor length = empty(plan, {}, at::kLong);
  if (counts) found.counts = empty(plan, {count}, at::kLong);
  primitive(plan, counts ? FE_PRIMITIVE_RUN_LENGTHS : FE_PRIMITIVE_UNIQUE, count,
            input.scalar_type());
  return found;
}

Distinct distinct(Plan &plan, const Tensor &given, bool sorts, bool inverts, bool counts) {
  const int64_t count = given.numel();
  if (!count) return {};
  const Tensor input = contiguous(plan, given);
  if (!sorts) return runs_of(plan, input, false, inverts, counts);
  if (input.scalar_type() == at::kBool) {
    const Tensor true_count = empty(plan, {}, at::kInt);
    primitive(plan, FE_PRIMITIVE_COUNT, count);
    Distinct found{.values = empty(plan, {2}, at::kBool), .counts = empty(plan, {2}, at::kLong)};
    if (inverts) found.inverse = empty_like(plan, input, at::kLong);
    return found;
  }
  const Tensor values = empty_like(plan, input);
  Tensor order;
  {
    const Tensor places = inverts ? positions(plan, count) : Tensor();
    if (inverts) order = empty_like(plan, places);
    radix_sort(plan, count, input.scalar_type(), inverts ? sizeof(int64_t) : 0);
  }
  return runs_of(plan, values, true, inverts, counts);
}

bool is_asked(Arguments arguments, const Plan &plan, std::string_view name) {
  const c10::IValue &flag = plan.named(arguments, name);
  return flag.isBool() && flag.toBool();
}

constexpr int64_t kAlignmentBytes = 256;

// An aligned part for the work, and one for a few counters.
void thrust_scratch(Plan &plan, size_t size_bytes) {
  const int64_t part_count = divide_up(static_cast<int64_t>(size_bytes), kAlignmentBytes) + 1;
  scratch(plan, (part_count + 1) * kAlignmentBytes - 1);
}

// Thrust orders and thins out the slices' numbers, and those that are left are looked up.
template <bool kSorts>
void unique_slices(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  if (!input.dim() || !input.numel()) return;
  const Tensor slices = contiguous(plan, input.movedim(plan.named(arguments, "dim").toInt(), 0));
  const Tensor numbers = positions(plan, slices.size(0));
  if (kSorts) thrust_scratch(plan, numbers.nbytes());
  if (is_asked(arguments, plan, "return_inverse")) {
    const Tensor steps = empty_like(plan, numbers);
    plan.result(1);
    primitive(plan, FE_PRIMITIVE_SCAN, numbers.numel());
  }
  {
    const bool counts = is_asked(arguments, plan, "return_counts");
    const Tensor starts = counts ? positions(plan, numbers.numel() + 1) : Tensor();
    const fe_model_primitive thinning{.kind = FE_PRIMITIVE_UNIQUE,
                                      .count = static_cast<uint64_t>(numbers.numel()),
                                      .key_bytes = sizeof(int64_t)};
    thrust_scratch(plan, fe_model_primitive_bytes(&plan.card, &thinning));
    plan.result(2);
    if (counts) scratch(plan, kAlignmentBytes - 1);
  }
  plan.add_results();
}

// The CPU leaves some results in a larger storage.
void tight(Arguments, size_t, Layout &layout) { layout.restride(at::MemoryFormat::Contiguous); }

template <bool kSorts>
void unique(Arguments arguments, Plan &plan) {
  if (!plan.named(arguments, "dim").isNone()) return unique_slices<kSorts>(arguments, plan);
  const Distinct found =
      distinct(plan, arguments[0].toTensor(), kSorts, is_asked(arguments, plan, "return_inverse"),
               is_asked(arguments, plan, "return_counts"));
  size_t position = 0;
  for (const Tensor *each : {&found.values, &found.inverse, &found.counts}) {
    if (each->defined()) plan.keep(*each, position);
    position++;
  }
}

int64_t count_of(const c10::IValue &value) {
  return value.isTensor() ? value.toTensor().numel() : 1;
}

// Otherwise each element meets each candidate.
bool sorts_candidates(Arguments arguments) {
  const auto element_count = static_cast<double>(count_of(arguments[0]));
  return arguments[1].isTensor() && element_count > 0 &&
         count_of(arguments[1]) >= static_cast<int64_t>(10 * std::pow(element_count, 0.145));
}

bool to_count_distinct(Arguments arguments) {
  return sorts_candidates(arguments) && !arguments[2].toBool();
}

int64_t count_distinct(const Tensor &values) {
  return std::get<0>(at::cpu::_unique(values)).numel();
}

// For a number, the `meta` leaves the result's shape to the kernel.
void like_the_elements(Arguments arguments, size_t, Layout &layout) {
  if (!arguments[0].isTensor()) layout = Layout({}, at::kBool);
}

void isin(Arguments arguments, Plan &plan) {
  if (!arguments[1].isTensor() || !count_of(arguments[0])) return;
  const Tensor elements = arguments[0].isTensor() ? arguments[0].toTensor()
                                                  : empty(plan, {}, arguments[0].toScalar().type());
  const Tensor &candidates = arguments[1].toTensor();
  plan.result();
  if (!sorts_candidates(arguments)) {
    const Tensor matches = empty(plan, {elements.numel(), candidates.numel()}, at::kBool);
    empty(plan, {elements.numel()}, at::kBool);
    return;
  }
  const bool are_distinct = arguments[2].toBool();
  Tensor inverse;
  const auto flat = [&](const Tensor &given, bool inverts) {
    if (are_distinct) return contiguous(plan, given).view(-1);
    const Distinct found = distinct(plan, given, true, inverts, false);
    if (inverts) inverse = found.inverse;
    return found.values.narrow(0, 0,
                               given.numel() > 1 ? count_by_values(given, count_distinct) : 1);
  };
  Tensor both;
  {
    const Tensor first = flat(elements, true), second = flat(candidates, false);
    both = empty(plan, {first.numel() + second.numel()},
                 c10::promoteTypes(first.scalar_type(), second.scalar_type()));
  }
  const auto ordered = sorted(plan, both);
  const Tensor repeats = empty_like(plan, both, at::kBool);
  empty(plan, {both.numel() - 1}, at::kBool);
  const Tensor mask = empty_like(plan, repeats);
  if (!are_distinct) empty(plan, {elements.numel()}, at::kBool);
}

// An out= of the right shape is filled from a copy, unless its columns are contiguous.
void nonzero(Arguments arguments, Plan &plan) {
  const Tensor out = tensor_or_none(plan.named(arguments, "out"));
  const int64_t count = out.defined() ? out.size(0) : plan.results[0].layout.sizes[0];
  const Tensor places = nonzero_places(plan, arguments[0].toTensor(), count);
  if (!out.defined() || out.t().is_contiguous()) plan.keep(places);
}

void column_major(Arguments, size_t, Layout &layout) {
  layout.restride({1, std::max<int64_t>(layout.sizes[0], 1)});
}

void nonzero_static(Arguments arguments, Plan &plan) {
  const Tensor &given = arguments[0].toTensor();
  if (!plan.result().numel() || !given.numel()) return;
  const Tensor input = contiguous(plan, given);
  const int64_t tiles =
      divide_up(input.numel(), 16 * (2048 / std::max<int64_t>(input.element_size(), 4)));
  const int64_t most =
      std::max<int64_t>(plan.card.multiprocessor_count, 1) * (input.itemsize() > 1 ? 1 : 2);
  const Tensor counts = empty(plan, {divide_up(tiles, divide_up(tiles, most))}, at::kInt);
  empty_like(plan, counts, at::kLong);
}

void histc(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  plan.result();
  if (input.numel() && arguments[2].toScalar().toDouble() == arguments[3].toScalar().toDouble())
    extremes(plan, input);
}

void bincount(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor(), given = tensor_or_none(arguments[1]);
  const bool is_kept = !given.defined() || given.scalar_type() == at::kFloat;
  const Tensor weights = is_kept ? given : converted(plan, given, at::kDouble);
  if (!input.numel()) return;
  const auto range = extremes(plan, input);
  plan.result();
}

// The order is checked to be within range.
bool to_check_order(Arguments arguments) {
  return is_given(arguments[5]) && arguments[5].toTensor().numel();
}

template <size_t kSought>
void search(Arguments arguments, Plan &plan) {
  const c10::IValue &given = arguments[kSought];
  const Tensor sought =
      given.isTensor() ? given.toTensor() : empty(plan, {}, given.toScalar().type());
  const Tensor &boundaries = arguments[1 - kSought].toTensor();
  const Tensor order = tensor_or_none(plan.named(arguments, "sorter"));
  if (order.defined() && order.numel()) extremes(plan, order);
  const Tensor result = contiguous(plan, plan.result());
  if (!sought.numel()) return;
  Tensor dense_sought = contiguous(plan, sought), dense_boundaries = contiguous(plan, boundaries);
  const Tensor dense_order = contiguous(plan, order);
  at::native::ResultTypeState types = at::native::update_result_type_state(boundaries, {});
  types = given.isTensor() ? at::native::update_result_type_state(sought, types)
                           : at::native::update_result_type_state(given.toScalar(), types);
  dense_sought = converted(plan, dense_sought, at::native::result_type(types));
  dense_boundaries = converted(plan, dense_boundaries, at::native::result_type(types));
}

const RuleSet rules({
    {{"sort"}, {.allocate = sort}},
    {{"topk"}, {.allocate = topk, .is_simple = is_simple_topk}},
    {{"kthvalue", "median.dim", "median.dim_values", "nanmedian.dim", "nanmedian.dim_values"},
     {.allocate = copies_then_results<0>}},
    {{"median."}, {.allocate = median_of_all<false>}},
    {{"nanmedian."}, {.allocate = median_of_all<true>}},
    {{"mode"}, {.waits = has_long_rows, .allocate = mode}},
    {{"_unique", "_unique2", "unique_dim"}, {.allocate = unique<true>}},
    {{"unique_consecutive", "unique_dim_consecutive"},
     {.lay_out = tight, .allocate = unique<false>}},
    {{"isin"}, {.waits = to_count_distinct, .lay_out = like_the_elements, .allocate = isin}},
    {{"nonzero"}, {.lay_out = column_major, .allocate = nonzero}},
    {{"nonzero_static"}, {.lay_out = column_major, .allocate = nonzero_static}},
    {{"histc"}, {.allocate = histc}},
    {{"bincount"}, {.allocate = bincount}},
    {{"searchsorted"}, {.waits = to_check_order, .allocate = search<1>}},
    {{"bucketize"}, {.allocate = search<0>}},
});

}  // namespace
}  // namespace ferrule::ordering
