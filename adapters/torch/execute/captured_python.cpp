// Work that Python does at each replay of a graph, such as a collective.
#include "compat/tensors.h"
#include "host_call.h"

namespace ferrule {

// `work` says whether it succeeded. It uses the memory of `tensors`, which the graph does not keep.
FERRULE_EXPORT const char *ferrule_torch_capture_python(bool (*work)(),
                                                        c10::TensorImpl *const *tensors,
                                                        size_t count) {
  return guarded([&] {
    std::vector<at::Tensor> used(count);
    for (size_t i = 0; i < count; i++) used[i] = freeze(compat::tensor_of(tensors[i]));
    capture_call(-1, [work, used = std::move(used)] {
      for (const at::Tensor &tensor : used) check_backed(tensor);
      TORCH_CHECK(work(), "a call in the graph failed");
    });
  });
}

}  // namespace ferrule
