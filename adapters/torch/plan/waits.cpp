// When the host waits for the device.
#include "rules.h"

namespace ferrule::waits {
namespace {

bool always(Arguments) { return true; }

bool unless_empty(Arguments arguments) { return arguments[0].toTensor().numel(); }

bool unless_shapes_tell(Arguments arguments) {
  return unless_empty(arguments) &&
         arguments[0].toTensor().sizes() == arguments[1].toTensor().sizes();
}

bool unless_told_range(Arguments arguments) {
  return unless_empty(arguments) &&
         arguments[2].toScalar().toDouble() == arguments[3].toScalar().toDouble();
}

bool to_check_lengths(Arguments arguments) {
  return is_given(arguments[2]) && !arguments[6].toBool();
}

bool unless_told_size(Arguments arguments) { return arguments[1].isNone(); }

bool if_dense(Arguments arguments) { return arguments[0].toTensor().layout() == at::kStrided; }

bool if_entries_may_coincide(Arguments arguments) { return arguments[0].toTensor()._nnz() > 1; }

const RuleSet rules({
    {{"_local_scalar_dense", "nonzero", "masked_select", "bincount", "_unique", "_unique2",
      "unique_dim", "unique_consecutive", "unique_dim_consecutive"},
     {.waits = always}},
    {{"_to_sparse", "_to_sparse_csr", "_to_sparse_csc", "_to_sparse_bsr", "_to_sparse_bsc"},
     {.waits = if_dense}},
    {{"_coalesce"}, {.waits = if_entries_may_coincide}},
    {{"histc"}, {.waits = unless_told_range}},
    {{"segment_reduce"}, {.waits = to_check_lengths}},
    {{"equal"}, {.waits = unless_shapes_tell}},
    {{"repeat_interleave"}, {.waits = unless_told_size}},
});

}  // namespace
}  // namespace ferrule::waits
