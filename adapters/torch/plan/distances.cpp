// Distances between all pairs of rows. A gradient holds a row for each pair, and then sums those.
#include <ATen/ExpandUtils.h>

#include "solvers.h"

namespace ferrule::distances {
namespace {

using namespace solvers;
using namespace temporaries;
using at::Tensor;

Tensor whole_batch(Plan &plan, const Tensor &rows, const Tensor &other) {
  at::DimVector sizes = at::infer_size_dimvector(batch_of(rows), batch_of(other));
  sizes.append({rows.size(-2), rows.size(-1)});
  return contiguous(plan, rows.expand(sizes));
}

void between(Arguments arguments, Plan &plan) {
  const Tensor &first = arguments[0].toTensor(), &second = arguments[1].toTensor();
  const Tensor left = whole_batch(plan, first, second), right = whole_batch(plan, second, first);
  plan.result();
}

void between_gradient(Arguments arguments, Plan &plan) {
  const Tensor &first = arguments[1].toTensor(), &second = arguments[2].toTensor();
  const Tensor left = whole_batch(plan, first, second), right = whole_batch(plan, second, first);
  const Tensor distances = contiguous(plan, arguments[4].toTensor());
  const Tensor gradient = contiguous(plan, arguments[0].toTensor());
  plan.result();
  if (arguments[3].toDouble() == 0 || !gradient.numel() || !left.numel()) return;
  const at::ScalarType dtype = left.scalar_type();
  sum_into(plan, empty(plan, {count_of(left), right.size(-2), left.size(-2), left.size(-1)}, dtype),
           {1}, dtype);
}

void within_gradient(Arguments arguments, Plan &plan) {
  const Tensor &rows = arguments[1].toTensor();
  plan.result();
  if (arguments[2].toDouble() == 0 || !arguments[0].toTensor().numel() || !rows.numel()) return;
  const at::ScalarType dtype = rows.scalar_type();
  sum_into(plan, empty(plan, {rows.size(0) - 1, rows.size(0), rows.size(1)}, dtype), {0}, dtype);
}

const RuleSet rules({
    {{"_cdist_forward"}, {.allocate = between}},
    {{"_cdist_backward"}, {.allocate = between_gradient}},
    {{"_pdist_backward"}, {.allocate = within_gradient}},
});

}  // namespace
}  // namespace ferrule::distances
