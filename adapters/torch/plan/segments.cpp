// What CUDA allocates for embeddings, for bags of them and for reductions of segments.
#include <ATen/Context.h>
#include <ATen/OpMathType.h>

#include <bit>

#include "primitives.h"

namespace ferrule::segments {
namespace {

using namespace temporaries;
using at::Tensor;

// A run of equal indices is cut into pieces of ten, and each piece is summed apart. Where the runs
// are too few to occupy the card, atomic additions join the pieces instead.
void sum_runs(Plan &plan, const Tensor &indices, bool may_use_atomics) {
  const Tensor table = plan.result();
  const int64_t count = indices.numel(), width = table.size(1);
  const at::ScalarType index_dtype = indices.scalar_type();
  const Tensor starts = empty(plan, {count}, index_dtype), run_count = empty(plan, {}, at::kLong);
  {
    const Tensor keys = empty_like(plan, starts);
    primitive(plan, FE_PRIMITIVE_UNIQUE_BY_KEY, count, index_dtype);
  }
  const int64_t most_runs = std::min(count, table.size(0)), most_pieces = count / 10 + most_runs;
  const Tensor piece_counts = empty(plan, {most_runs}, index_dtype);
  const Tensor first_pieces = empty_like(plan, piece_counts);
  primitive(plan, FE_PRIMITIVE_SCAN, most_runs, index_dtype);
  const Tensor piece_count = empty(plan, {}, at::kLong);
  const Tensor piece_starts = empty(plan, {most_pieces}, index_dtype);

  const int64_t threads = std::max<int64_t>(divide_up(width, 32), 1) * 32;
  const int64_t blocks = divide_up(most_runs * threads, std::min<int64_t>(threads, 1024));
  const at::ScalarType wide = at::toOpMathType(table.scalar_type());
  if (may_use_atomics && blocks < int64_t{4} * plan.card.multiprocessor_count &&
      most_pieces > 4 * blocks) {
    const Tensor runs_of_pieces = empty_like(plan, piece_starts);
    converted(plan, table, wide);
  } else {
    empty(plan, {most_pieces, width}, wide);
  }
}

void sum_by_sorting(Arguments arguments, Plan &plan, const Tensor &indices, bool may_use_atomics) {
  const int64_t count = indices.numel(), padding = plan.named(arguments, "padding_idx").toInt();
  const int64_t highest =
      plan.named(arguments, "num_weights").toInt() - std::min<int64_t>(padding + 1, 0);
  const Tensor sorted_indices = empty_like(plan, indices), order = empty_like(plan, indices);
  {
    const Tensor range = positions(plan, count, indices.scalar_type());
    radix_sort(plan, count, indices.scalar_type(), indices.itemsize(),
               std::bit_width<uint64_t>(highest));
  }
  Tensor frequencies;
  if (plan.named(arguments, "scale_grad_by_freq").toBool()) {
    frequencies = empty_like(plan, indices);
    for (int way = 0; way < 2; way++)
      primitive(plan, FE_PRIMITIVE_SCAN_BY_KEY, count, indices.scalar_type());
  }
  sum_runs(plan, indices, may_use_atomics);
}

// One kernel takes a few indices as they come.
void embedding_gradient(Arguments arguments, Plan &plan) {
  const Tensor indices = contiguous(plan, arguments[1].toTensor());
  const Tensor gradient = contiguous(plan, arguments[0].toTensor());
  if (indices.numel() > (arguments[4].toBool() ? 0 : 3072))
    sum_by_sorting(arguments, plan, indices, !at::globalContext().deterministicAlgorithms());
  plan.result();
}

void bag_gradient(Arguments arguments, Plan &plan) {
  constexpr int64_t kMaxMode = 2;
  const Tensor gradient = contiguous(plan, arguments[0].toTensor());
  if (arguments[7].toInt() != kMaxMode && arguments[1].toTensor().numel())
    sum_by_sorting(arguments, plan, contiguous(plan, arguments[1].toTensor()), false);
  plan.result();
}

// The CPU keeps a spare element after the bag of each index.
void tight(Arguments, size_t, Layout &layout) { layout.restride(at::MemoryFormat::Contiguous); }

void bags(Arguments arguments, Plan &plan) {
  const Tensor &given_indices = arguments[1].toTensor(), &given_offsets = arguments[2].toTensor();
  const at::ScalarType dtype =
      c10::promoteTypes(given_indices.scalar_type(), given_offsets.scalar_type());
  const Tensor indices = converted(plan, given_indices, dtype);
  const Tensor offsets = converted(plan, given_offsets, dtype);
  for (const size_t position : {2, 1, 0, 3}) plan.result(position);
}

// Each row is to be scaled once, however often it is named.
void renormalize(Arguments arguments, Plan &plan) {
  if (!arguments[1].toTensor().numel()) return;
  const Tensor indices = contiguous(plan, arguments[1].toTensor());
  const Tensor wrapped = empty(plan, {indices.numel()}, indices.scalar_type());
  const Tensor ordered = std::get<0>(sorted(plan, wrapped));
  const Tensor rows = empty_like(plan, wrapped), row_count = empty(plan, {}, at::kLong);
  primitive(plan, FE_PRIMITIVE_UNIQUE, indices.numel(), indices.scalar_type());
}

// The kernels take both lengths and offsets, so whichever was not given is made.
Tensor other_bounds(Plan &plan, const Tensor &bounds, bool are_offsets) {
  at::DimVector sizes(bounds.sizes());
  const int64_t count = sizes.back();
  sizes.back() = are_offsets ? std::max<int64_t>(count - 1, 0) : 1;
  Tensor other = empty(plan, sizes, bounds.scalar_type());
  if (are_offsets) return other;
  sizes.back() = count + 1;
  other = empty(plan, sizes, bounds.scalar_type());
  scan(plan, other, -1);
  return other;
}

void segment_reduce(Arguments arguments, Plan &plan) {
  const bool has_offsets = is_given(arguments[4]);
  const Tensor &given = arguments[has_offsets ? 4 : 2].toTensor();
  if (!given.dim()) return;
  const Tensor data = contiguous(plan, arguments[0].toTensor());
  if (!has_offsets && !arguments[6].toBool()) {
    {
      const Tensor least = empty(plan, {}, given.scalar_type());
      contiguous(plan, given);
    }
    const Tensor totals = summed(plan, given, {-1}), matches = empty_like(plan, totals, at::kBool);
    empty(plan, {}, at::kBool);
  }
  const Tensor bounds = contiguous(plan, given);
  plan.result();
  const Tensor other = other_bounds(plan, bounds, has_offsets);
  if (data.dim() == 1) scratch(plan, 1);
}

void segment_gradient(Arguments arguments, Plan &plan) {
  const bool has_offsets = is_given(arguments[5]);
  const Tensor gradient = contiguous(plan, arguments[0].toTensor());
  const Tensor output = contiguous(plan, arguments[1].toTensor());
  const Tensor data = contiguous(plan, arguments[2].toTensor());
  const Tensor bounds = contiguous(plan, arguments[has_offsets ? 5 : 4].toTensor());
  plan.result();
  if (bounds.dim()) other_bounds(plan, bounds, has_offsets);
}

const RuleSet rules({
    {{"embedding_dense_backward"}, {.allocate = embedding_gradient}},
    {{"embedding_renorm_"}, {.allocate = renormalize}},
    {{"_embedding_bag", "_embedding_bag_forward_only"}, {.lay_out = tight, .allocate = bags}},
    {{"_embedding_bag_dense_backward"}, {.allocate = bag_gradient}},
    {{"segment_reduce"}, {.allocate = segment_reduce}},
    {{"_segment_reduce_backward"}, {.allocate = segment_gradient}},
});

}  // namespace
}  // namespace ferrule::segments
