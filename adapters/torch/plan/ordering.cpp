// What CUDA's sorts and scans allocate beside their results.
#include "rules.h"

namespace ferrule::ordering {
namespace {

// The kernel reads its input in row-major order.
void input_copy(Arguments arguments, Plan &plan) {
  const at::Tensor &input = arguments[0].toTensor();
  plan.add_results();
  if (!input.is_contiguous()) plan.add_temporary(input.nbytes());
}

// Short rows are sorted in place, starting from a row of positions. A radix sort moves the keys and
// their positions between two copies; its counters, about 2% more, are left out.
void sort(Arguments arguments, Plan &plan) {
  constexpr int64_t kLongestInPlace = 4096;
  const at::Tensor &input = arguments[0].toTensor();
  if (!input.dim() || !input.numel()) return;
  const int64_t length = input.size(arguments[2].toInt());
  plan.add_results();
  plan.add_temporary(sizeof(int64_t) * (length <= kLongestInPlace ? length : input.numel()));
  if (length > kLongestInPlace)
    plan.add_temporary(input.nbytes() + sizeof(int64_t) * input.numel());
}

const RuleSet rules({
    {{"sort"}, {.allocate = sort}},
    {{"cumsum", "cumprod"}, {.allocate = input_copy}},
});

}  // namespace
}  // namespace ferrule::ordering
