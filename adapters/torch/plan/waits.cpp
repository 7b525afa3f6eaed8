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

// A mask on the device is turned into indices, whose count the host needs.
bool for_a_mask(Arguments arguments) {
  return std::ranges::any_of(tensors_in(arguments[1]), [](const at::Tensor *index) {
    return !index->is_cpu() &&
           (index->scalar_type() == at::kBool || index->scalar_type() == at::kByte);
  });
}

// CUDA serves `tensor[mask] = number` with masked_fill_, which needs no count.
bool for_a_mask_unless_filling(Arguments arguments) {
  const at::Tensor &value = arguments[2].toTensor();
  const bool fills = !arguments[3].toBool() && tensors_in(arguments[1]).size() == 1 &&
                     value.is_cpu() && value.numel() == 1;
  return !fills && for_a_mask(arguments);
}

bool if_dense(Arguments arguments) { return arguments[0].toTensor().layout() == at::kStrided; }

bool if_entries_may_coincide(Arguments arguments) { return arguments[0].toTensor()._nnz() > 1; }

const RuleSet rules({
    {{"_local_scalar_dense", "nonzero", "masked_select", "bincount", "_unique", "_unique2",
      "unique_dim", "unique_consecutive", "unique_dim_consecutive"},
     {.waits = always}},
    {{"_linalg_eigh", "linalg_eig", "_linalg_svd"}, {.waits = unless_empty}},
    {{"_to_sparse", "_to_sparse_csr", "_to_sparse_csc", "_to_sparse_bsr", "_to_sparse_bsc"},
     {.waits = if_dense}},
    {{"_coalesce"}, {.waits = if_entries_may_coincide}},
    {{"histc"}, {.waits = unless_told_range}},
    {{"segment_reduce"}, {.waits = to_check_lengths}},
    {{"equal"}, {.waits = unless_shapes_tell}},
    {{"repeat_interleave"}, {.waits = unless_told_size}},
    {{"index"}, {.waits = for_a_mask}},
    {{"_index_put_impl_"}, {.waits = for_a_mask_unless_filling}},
});

}  // namespace
}  // namespace ferrule::waits
