// Ops on lists of tensors run as one op for each tensor. These are the ones whose fused CUDA kernel
// a program could tell from that.
#include <ATen/OpMathType.h>
#include <ATen/ScalarOps.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/BinaryOps.h>

#include "compat/launches.h"
#include "compat/stubs.h"
#include "compat/tensors.h"
#include "kernels.h"
#include "op.h"

namespace ferrule::foreach {
namespace {

using at::Tensor;

bool can_fuse(Tensors tensors) {
  return !tensors.empty() && std::ranges::all_of(tensors, [&](const Tensor *each) {
    return compat::is_dense(*each) && each->is_non_overlapping_and_dense() &&
           each->dtype() == tensors[0]->dtype() && each->device() == tensors[0]->device();
  });
}

void run_one_by_one(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  op.redispatchBoxed(compat::on_host(kDispatchKey), stack);
}

// Unlike `div`, it does not multiply by reciprocals.
void divide_on_host(const c10::OperatorHandle &, torch::jit::Stack *stack) {
  const auto tensors = tensors_in((*stack)[0]);
  for (size_t i = 0; i < tensors.size(); i++) {
    const Tensor divisor = at::native::wrapped_scalar_tensor((*stack)[1].toListRef()[i].toScalar());
    Tensor each = *tensors[i];
    auto elements = at::TensorIterator::binary_float_op(each, each, divisor);
    compat::CpuStub<at::native::div_true_stub>::original(elements);
  }
  stack->clear();
}

bool can_fuse_division(Arguments arguments) {
  const auto tensors = tensors_in(arguments[0]);
  const Arguments divisors = arguments[1].toListRef();
  return can_fuse(tensors) && tensors[0]->is_floating_point() &&
         divisors.size() == tensors.size() &&
         std::ranges::none_of(divisors, &c10::IValue::isComplexDouble);
}

void divide_in_place(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  const Arguments arguments = torch::jit::last(*stack, 2);
  if (!can_fuse_division(arguments)) return run_one_by_one(op, stack);
  static const auto *fused = new Op(op, kDispatchKey, kOneDevice,
                                    c10::KernelFunction::makeFromBoxedFunction<divide_on_host>());
  for_each_tensor(arguments[0],
                  [](const Tensor &each) { each.unsafeGetTensorImpl()->bump_version(); });
  fused->call(*stack);
}

void divide(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  if (!can_fuse_division(torch::jit::last(*stack, 2))) return run_one_by_one(op, stack);
  c10::IValue &list = torch::jit::peek(*stack, 0, 2);
  const c10::IValue results = list =
      map_tensors(list, [](const Tensor &each) { return each.clone(); });
  divide_in_place(find_aten_op("_foreach_div_.ScalarList").value(), stack);
  stack->push_back(results);
}

// The kernel makes a partial result for each chunk of each tensor.
template <bool kIsNorm>
void reduce(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  constexpr int64_t kChunk = 65536;
  const c10::IValue list = torch::jit::peek(*stack, 0, op.schema().arguments().size());
  const auto tensors = tensors_in(list);
  const double order = kIsNorm ? torch::jit::peek(*stack, 1, 3).toScalar().toDouble() : 0;
  const bool has_kernel = order == 0 || order == 1 || order == 2 || order == HUGE_VAL;
  if (!has_kernel || !can_fuse(tensors) || (kIsNorm && !tensors[0]->is_floating_point()))
    return run_one_by_one(op, stack);
  int64_t count = 0, most_chunks = 0, all_chunks = 0;
  for (const Tensor *each : tensors) {
    const int64_t chunks = (each->numel() + kChunk - 1) / kChunk;
    count += chunks > 0;
    most_chunks = std::max(most_chunks, chunks);
    all_chunks += chunks;
  }
  const DeviceIndex index = tensors[0]->device().index();
  const at::ScalarType dtype = tensors[0]->scalar_type();
  const size_t size_bytes =
      (compat::kPacksPartialResults ? all_chunks : std::ssize(tensors) * most_chunks) *
      c10::elementSize(kIsNorm ? at::toOpMathType(dtype) : dtype);
  const c10::DataPtr offsets =
      allocate_on(index, compat::kPacksPartialResults ? (count + 1) * sizeof(int64_t) : 0);
  const c10::DataPtr partial = allocate_on(index, kIsNorm ? size_bytes : 0);
  run_one_by_one(op, stack);
  if (!kIsNorm) allocate_on(index, size_bytes);
}

const KernelSet kernels([](Registrar &add) {
  const auto put = [&](const char *name, c10::KernelFunction kernel) {
    add.add_device_kernel(name, kDispatchKey, std::move(kernel));
  };
  using Kernel = c10::KernelFunction;
  put("_foreach_div.ScalarList", Kernel::makeFromBoxedFunction<divide>());
  put("_foreach_div_.ScalarList", Kernel::makeFromBoxedFunction<divide_in_place>());
  put("_foreach_norm.Scalar", Kernel::makeFromBoxedFunction<reduce<true>>());
  put("_foreach_powsum.Scalar", Kernel::makeFromBoxedFunction<reduce<true>>());
  put("_foreach_max", Kernel::makeFromBoxedFunction<reduce<false>>());
});

}  // namespace
}  // namespace ferrule::foreach
