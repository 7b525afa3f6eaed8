// Rules for the many kernels that work on dense copies of their arguments.
#pragma once

#include "temporaries.h"

namespace ferrule::temporaries {

// Copies of those of the arguments at these positions that are not in `format`, in order.
template <size_t... kPositions>
std::array<at::Tensor, sizeof...(kPositions)> copies(
    Arguments arguments, Plan &plan, at::MemoryFormat format = at::MemoryFormat::Contiguous) {
  return {contiguous(plan, tensor_or_none(arguments[kPositions]), format)...};
}

template <size_t... kPositions>
void results_then_copies(Arguments arguments, Plan &plan) {
  plan.add_results();
  copies<kPositions...>(arguments, plan);
}

template <size_t... kPositions>
void copies_then_results(Arguments arguments, Plan &plan) {
  const auto held = copies<kPositions...>(arguments, plan);
  plan.add_results();
}

// The first result is channels-last if that argument is.
template <size_t kModel>
void in_format_of(Arguments arguments, size_t result, Layout &layout) {
  if (!result) layout.restride(arguments[kModel].toTensor().suggest_memory_format());
}

}  // namespace ferrule::temporaries
