// What CUDA's reductions allocate beside their results.
#include "temporaries.h"

namespace ferrule::reductions {
namespace {

using namespace temporaries;

void sum(Arguments arguments, Plan &plan) {
  sum_into(plan, arguments[0].toTensor(), dims_in(plan.named(arguments, "dim")),
           plan.result().scalar_type());
}

const RuleSet rules({
    {{"sum", "mean", "prod"}, {.allocate = sum, .is_simple = are_too_small_for_scratch}},
});

}  // namespace
}  // namespace ferrule::reductions
