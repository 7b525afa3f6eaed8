// Small ops that the CPU lacks, gets wrong or has for fewer dtypes, and composite ops that need a
// kernel.
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/abs_cpu_dispatch.h>
#include <ATen/ops/histc_cpu_dispatch.h>
#include <ATen/ops/max_pool3d_with_indices_backward_cpu_dispatch.h>
#include <ATen/ops/max_pool3d_with_indices_cpu_dispatch.h>
#include <ATen/ops/median_cpu_dispatch.h>
#include <ATen/ops/nanmedian_cpu_dispatch.h>
#include <ATen/ops/repeat_interleave_cpu_dispatch.h>
#include <ATen/ops/trace_cpu_dispatch.h>

#include "kernels.h"

namespace ferrule::assorted {
namespace {

using at::Tensor;

// Told its size, the CPU's kernel may follow a negative count out of its result.
Tensor repeat_indices(const Tensor &counts, std::optional<int64_t> size) {
  if (size && counts.lt(0).any().item<bool>()) {
    throw_fault(running_index(), FE_FAULT_ASSERT, "repeats can not be negative");
  }
  return at::cpu::repeat_interleave(counts, size);
}

Tensor abs_out(const Tensor &input, Tensor out) {
  if (input.scalar_type() != at::kBool || out.scalar_type() != at::kBool) {
    return at::cpu::abs_out(out, input);
  }
  return out.resize_(input.sizes()).copy_(input);
}

Tensor trace(const Tensor &input) {
  return at::cpu::trace(input.scalar_type() == at::kBool ? input.to(at::kLong) : input);
}

Tensor histc(const Tensor &input, int64_t bins, const at::Scalar &low, const at::Scalar &high) {
  const Tensor real = input.is_floating_point() ? input : input.to(at::kDouble);
  return at::cpu::histc(real, bins, low, high).to(input.scalar_type());
}

// The CPU takes a stride of 0 along `dim` for a stride of 1.
template <std::tuple<Tensor &, Tensor &> (*kOnHost)(Tensor &, Tensor &, const Tensor &, int64_t,
                                                    bool)>
std::tuple<Tensor, Tensor> median_out(const Tensor &input, int64_t dim, bool keeps_dim,
                                      Tensor values, Tensor indices) {
  const bool is_expanded = input.dim() && input.stride(dim) == 0;
  return kOnHost(values, indices, is_expanded ? input.contiguous() : input, dim, keeps_dim);
}

// The CPU takes one sample for a batch of images, and refuses it if those seem channels-last.
Tensor poolable(const Tensor &input) { return input.dim() == 4 ? input.contiguous() : input; }

std::tuple<Tensor, Tensor> pool_3d(const Tensor &input, at::IntArrayRef sizes,
                                   at::IntArrayRef strides, at::IntArrayRef padding,
                                   at::IntArrayRef dilation, bool rounds_up) {
  return at::cpu::max_pool3d_with_indices(poolable(input), sizes, strides, padding, dilation,
                                          rounds_up);
}

Tensor pool_3d_backward(const Tensor &grad, const Tensor &input, at::IntArrayRef sizes,
                        at::IntArrayRef strides, at::IntArrayRef padding, at::IntArrayRef dilation,
                        bool rounds_up, const Tensor &indices) {
  return at::cpu::max_pool3d_with_indices_backward(grad, poolable(input), sizes, strides, padding,
                                                   dilation, rounds_up, indices);
}

const KernelSet kernels([](Registrar &add) {
  add.host("repeat_interleave.Tensor", TORCH_FN(repeat_indices));
  add.host("abs.out", TORCH_FN(abs_out), 0);
  add.host("median.dim_values", TORCH_FN(median_out<at::cpu::median_out>));
  add.host("nanmedian.dim_values", TORCH_FN(median_out<at::cpu::nanmedian_out>));
  add.host("max_pool3d_with_indices", TORCH_FN(pool_3d));
  add.host("max_pool3d_with_indices_backward", TORCH_FN(pool_3d_backward), kOneDevice | kWidens);
  add.host("trace", TORCH_FN(trace));
  add.host("histc", TORCH_FN(histc));
  add.out_form("histc.out", "histc");
  for (const char *name : {"round.decimals", "round_.decimals", "round.decimals_out"}) {
    add.add_host_kernel(name, kDispatchKey, kWidens);
  }
  // These are composite, yet call a device's code without going through the dispatcher.
  for (const char *name :
       {"conj_physical_", "mode.values", "kaiser_window", "kaiser_window.periodic",
        "kaiser_window.beta", "ldexp.Tensor", "ldexp_", "ldexp.out"}) {
    add.add_host_kernel(name, kDispatchKey, 0);
  }
});

}  // namespace
}  // namespace ferrule::assorted
