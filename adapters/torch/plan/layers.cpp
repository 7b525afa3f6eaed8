// The strides of layers' results on CUDA, where the CPU's kernel or a translation would choose
// others.
#include "rules.h"

namespace ferrule::layers {
namespace {

void row_major(Arguments, size_t, Layout &layout) { layout.restride(at::MemoryFormat::Contiguous); }

// The first result is channels-last if that argument is.
template <size_t kModel>
void in_format_of(Arguments arguments, size_t result, Layout &layout) {
  if (!result) layout.restride(arguments[kModel].toTensor().suggest_memory_format());
}

template <size_t kModel>
void like(Arguments arguments, size_t result, Layout &layout) {
  const at::Tensor &model = arguments[kModel].toTensor();
  if (!result && model.sizes().equals(layout.sizes)) layout.restride_like(model);
}

// The kernel makes a loss for each element, and then shrinks that to their sum.
void in_unreduced_storage(Arguments arguments, size_t, Layout &layout) {
  layout.storage_bytes = std::max(layout.storage_bytes, arguments[0].toTensor().nbytes());
}

// Values and indices alike. Four dimensions are one sample, and not a batch of images.
template <size_t kModel>
void pooled_3d(Arguments arguments, size_t, Layout &layout) {
  (layout.sizes.size() == 5 ? in_format_of<kModel> : row_major)(arguments, 0, layout);
}

const RuleSet rules({
    {{"native_group_norm", "channel_shuffle", "_adaptive_avg_pool2d"},
     {.lay_out = in_format_of<0>}},
    {{"binary_cross_entropy_backward"}, {.lay_out = like<1>}},
    {{"binary_cross_entropy"}, {.lay_out = in_unreduced_storage}},
    {{"max_pool3d_with_indices"}, {.lay_out = pooled_3d<0>}},
    {{"max_pool3d_with_indices_backward"}, {.lay_out = pooled_3d<1>}},
    {{"native_group_norm_backward", "_adaptive_avg_pool2d_backward"}, {.lay_out = in_format_of<1>}},
    {{"reflection_pad2d", "reflection_pad2d_backward", "replication_pad2d_backward",
      "replication_pad3d_backward"},
     {.lay_out = row_major}},
});

}  // namespace
}  // namespace ferrule::layers
