// Sparse, nested and quantized tensors. Most of their kernels are one function for CPU and CUDA,
// written in other ops, and run on the device's tensors as they are. These are the exceptions.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/nested/NestedTensorBinaryOps.h>
#include <ATen/ops/baddbmm_cpu_dispatch.h>
#include <ATen/ops/bmm_cpu_dispatch.h>

#include "compat/hidden.h"
#include "kernels.h"
#include "precision.h"

namespace ferrule::layouts {
namespace {

using at::Tensor;
using c10::DispatchKey;

Tensor flatten_indices(const Tensor &indices, at::IntArrayRef sizes) {
  Tensor flat = indices.select(0, 0).clone();
  for (int64_t dim = 1; dim < indices.size(0); dim++) {
    flat.mul_(sizes[dim]).add_(indices.select(0, dim));
  }
  return flat;
}

// `dense` has one row for each of the tensors in `nested`.
void combine_rows(Tensor &result, const Tensor &nested, const Tensor &dense,
                  const at::native::NESTED_DENSE_OP &op) {
  const std::vector<Tensor> results = result.unbind(), operands = nested.unbind();
  for (size_t i = 0; i < results.size(); i++) {
    const Tensor row = dense.select(0, static_cast<int64_t>(i));
    const bool is_sum = op == at::native::NESTED_DENSE_OP::ADD;
    results[i].copy_(is_sum ? operands[i].add(row) : operands[i].mul(row));
  }
}

Tensor compressed_bmm(const Tensor &left, const Tensor &right, Tensor out) {
  return at::cpu::bmm_out(out, left.to_dense(), right);
}

Tensor compressed_baddbmm(const Tensor &addend, const Tensor &left, const Tensor &right,
                          const at::Scalar &beta, const at::Scalar &alpha, Tensor out) {
  return at::cpu::baddbmm_out(out, addend, left.to_dense(), right, beta, alpha);
}

// The CPU would round a dense tensor's element once for each time that a sparse one repeats it.
void add_coalesced(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                   torch::jit::Stack *stack) {
  const Tensor left = (*stack)[0].toTensor(), right = (*stack)[1].toTensor();
  if (!left.is_sparse() && right.is_sparse() && precision::is_narrow(right) &&
      !right.is_coalesced()) {
    (*stack)[1] = precision::wide(right).coalesce().to(right.scalar_type());
  }
  op.redispatchBoxed(keys, stack);
}

Tensor &copy_quantized(Tensor &dst, const Tensor &src, bool) {
  HostCall call((dst.is_cpu() ? src : dst).device().index());
  const Tensor &host_dst = call.alias(dst, Access::kWrite);
  host_dst.copy_(call.alias(src));
  call.finish();
  return dst;
}

const KernelSet kernels([](Registrar &add) {
  // These reach a device's code without going through the dispatcher.
  const auto host_whole = [&](DispatchKey key, std::initializer_list<const char *> names) {
    for (const char *name : names) add.add_host_kernel(name, key, kOneDevice);
  };
  host_whole(device_key(DispatchKey::Sparse), {"sparse_mask", "_sparse_mask_projection"});
  host_whole(device_key(DispatchKey::NestedTensor),
             {"native_layer_norm", "native_layer_norm_backward"});
  host_whole(device_key(DispatchKey::Quantized), {"dequantize.self", "clone", "flip"});
  add.add_host_kernel("add.out", device_key(DispatchKey::Sparse), 0,
                      c10::KernelFunction::makeFromBoxedFunction<add_coalesced>());
  add.device("copy_", TORCH_FN(copy_quantized), device_key(DispatchKey::Quantized));
  compat::set_device_stub(at::native::flatten_indices_stub, flatten_indices);
  compat::set_device_stub(at::native::nested_dense_elementwise_stub, combine_rows);

  const auto host_compressed = [&](const char *name, auto function) {
    add.add_host_kernel(name, device_key(DispatchKey::SparseCsr), kOneDevice,
                        compat::make_boxed(function.func_ptr()));
  };
  host_compressed("bmm.out", TORCH_FN(compressed_bmm));
  host_compressed("baddbmm.out", TORCH_FN(compressed_baddbmm));

  // Dense tensors go in, beside sizes that stay on the CPU.
  for (const char *name : {"_nested_view_from_buffer", "_nested_from_padded",
                           "_nested_tensor_from_mask", "_transformer_encoder_layer_fwd"}) {
    add.generic(name);
  }
});

}  // namespace
}  // namespace ferrule::layouts
