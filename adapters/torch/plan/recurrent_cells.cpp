// The fused halves of LSTM and GRU cells.
#include "temporaries.h"

namespace ferrule::recurrent_cells {
namespace {

using namespace temporaries;

void workspace_first(Arguments, Plan &plan) { plan.result(plan.results.size() - 1); }

// The biases' gradients are sums of the gates', which come `kCount` results before them.
template <size_t kCount, size_t kBiasCount>
void sum_for_biases(Arguments arguments, Plan &plan) {
  plan.add_results(kCount);
  for (size_t i = 0; i < kBiasCount && arguments.back().toBool() && !plan.results.empty(); i++) {
    plan.keep(summed(plan, plan.result(i), {0}), kCount + i);
  }
}

const RuleSet rules({
    {{"_thnn_fused_lstm_cell", "_thnn_fused_gru_cell"}, {.allocate = workspace_first}},
    {{"_thnn_fused_lstm_cell_backward_impl"}, {.allocate = sum_for_biases<2, 1>}},
    {{"_thnn_fused_gru_cell_backward"}, {.allocate = sum_for_biases<3, 2>}},
});

}  // namespace
}  // namespace ferrule::recurrent_cells
