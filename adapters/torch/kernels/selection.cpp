// Reductions and selections for which CUDA takes other dtypes than the CPU, returns less, or
// allocates in another order.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/median_cpu_dispatch.h>
#include <ATen/ops/nanmedian_cpu_dispatch.h>

#include "kernels.h"
#include "translated.h"

namespace ferrule::selection {
namespace {

using at::Tensor;

// CUDA sorts the elements, and so takes and refuses the dtypes that a sort does.
template <Tensor (*kOnHost)(const Tensor &)>
Tensor median_of_all(const Tensor &input) {
  if (input.is_complex() && input.numel()) input.flatten().sort();
  if (input.scalar_type() != at::kBool) return kOnHost(input);
  return kOnHost(input.view(at::kByte)).to(at::kBool);
}

// The CPU takes a stride of 0 along `dim` for a stride of 1.
Tensor readable_along(const Tensor &input, int64_t dim) {
  return input.dim() && input.stride(dim) == 0 ? input.contiguous() : input;
}

template <bool kSkipsNans>
std::tuple<Tensor, Tensor> median_along(const Tensor &given, int64_t dim, bool keeps_dim) {
  const Tensor input = readable_along(given, dim);
  return kSkipsNans ? input.nanmedian(dim, keeps_dim) : input.median(dim, keeps_dim);
}

// The CPU refuses complex numbers.
void nansum(const c10::OperatorHandle &op, c10::DispatchKeySet keys, torch::jit::Stack *stack) {
  const Tensor input = stack->front().toTensor();
  if (!input.is_complex()) return op.redispatchBoxed(keys, stack);
  stack->front() = input.masked_fill(input.isnan(), 0);
  c10::Dispatcher::singleton()
      .findSchemaOrThrow("aten::sum", op.schema().is_mutable() ? "IntList_out" : "dim_IntList")
      .redispatchBoxed(keys, stack);
}

// For slices, the CPU returns the inverse and the counts whether or not they were asked for.
void unique_slices(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                   torch::jit::Stack *stack) {
  const size_t first_flag = op.schema().argumentIndexWithName("return_inverse").value_or(0);
  const bool are_asked[] = {true, (*stack)[first_flag].toBool(), (*stack)[first_flag + 1].toBool()};
  op.redispatchBoxed(keys, stack);
  for (size_t i = 0; i < std::size(are_asked); i++) {
    if (!are_asked[i]) (*stack)[i] = (*stack)[i].toTensor().new_empty({0});
  }
}

// An empty triangle never reaches CUDA's kernel, which is what refuses a dtype.
void triangle_indices(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                      torch::jit::Stack *stack) {
  constexpr size_t kDtype = 3;
  const at::ScalarType dtype = (*stack)[kDtype].toOptional<at::ScalarType>().value_or(at::kLong);
  if (dtype != at::kLong && dtype != at::kInt) {
    torch::jit::Stack trial = *stack;
    trial[kDtype] = at::kLong;
    op.redispatchBoxed(keys, &trial);
    if (!trial[0].toTensor().numel()) {
      *stack = {trial[0].toTensor().to(dtype)};
      return;
    }
  }
  op.redispatchBoxed(keys, stack);
}

const KernelSet kernels([](Registrar &add) {
  add.host("median", TORCH_FN(median_of_all<at::cpu::median>));
  add.host("nanmedian", TORCH_FN(median_of_all<at::cpu::nanmedian>));
  // As composites of their out= forms, these would have their results before a plan could begin.
  add.host("median.dim", TORCH_FN(median_along<false>));
  add.host("nanmedian.dim", TORCH_FN(median_along<true>));
  add.add_host_kernel("kthvalue", kDispatchKey, kOneDevice);
  for (const char *name : {"nansum", "nansum.out"}) {
    add.add_host_kernel(name, kDispatchKey, kWidensComplex,
                        c10::KernelFunction::makeFromBoxedFunction<nansum>());
  }
  for (const char *name : {"unique_dim", "unique_dim_consecutive", "unique_consecutive"}) {
    add.add_host_kernel(name, kDispatchKey, kOneDevice,
                        c10::KernelFunction::makeFromBoxedFunction<unique_slices>());
  }
  for (const char *name : {"tril_indices", "triu_indices"}) {
    add.add_host_kernel(name, kDispatchKey, 0,
                        c10::KernelFunction::makeFromBoxedFunction<triangle_indices>());
  }
  // It only chooses between two ops, which have CUDA's rules.
  add.generic("_embedding_bag_backward");
  // Its parts would each allocate on the device. Only another driver needs them, for its kernels.
  for (const char *name : {"_chunk_cat", "_chunk_cat.out"}) {
    if (!translated::is_linked()) add.add_host_kernel(name, kDispatchKey, kOneDevice);
  }
});

}  // namespace
}  // namespace ferrule::selection
