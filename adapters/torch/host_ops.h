// For kernels in a host call: PyTorch's threads, and the op layer's own kernels on them.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "runtime.h"

namespace ferrule::host_ops {

// Covers 0 to `count` with calls of `body`, of about `grain` or more each, on PyTorch's threads.
// The runtime's would compete with them, and `at::parallel_for` is serial unless built with OpenMP.
void share_out(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body);

// Absent if the tensor is undefined. Its dtype and rank must be ones that the op layer has.
fe_tensor operand(const at::Tensor &tensor);

// Everything runs on the calling thread.
void run(fe_op op, c10::ArrayRef<fe_tensor> inputs, c10::ArrayRef<fe_tensor> outputs,
         uint32_t dims = 0, const fe_window *window = nullptr, uint32_t flags = 0);

// The least that a thin product's right factor has.
constexpr int64_t kThinElements = 65536;

// Whether `multiply_thin` can take these factors, and is quicker than the CPU's kernel.
bool is_thin_product(const at::Tensor &left, const at::Tensor &right);

// beta addend + alpha left right. The addend is optional.
at::Tensor multiply_thin(const at::Tensor &left, const at::Tensor &right,
                         const at::Tensor &addend = {}, float beta = 1, float alpha = 1);

// The grain for items that each have this many elements.
inline int64_t grain_for(int64_t elements) {
  constexpr int64_t kSharedElements = 32768;
  return kSharedElements / std::max<int64_t>(elements, 1) + 1;
}

}  // namespace ferrule::host_ops
