// What holds for every call of an op on CUDA. The files of plan/ have the rows.
#pragma once

#include "compat/dispatcher.h"
#include "runtime.h"

namespace ferrule {

using Arguments = c10::ArrayRef<c10::IValue>;
using Tensors = c10::ArrayRef<const at::Tensor *>;

enum OpTrait : uint32_t {
  // All tensors must be on the device. Without this, so must all but 0-d CPU inputs.
  kOneDevice = 1 << 0,
  // PyTorch has one C++ function, its `meta`, that checks its arguments and lays out its results.
  kStructured = 1 << 1,
  // float16 and bfloat16 are computed in float32: the CPU lacks them, or is slow at them.
  kWidens = 1 << 2,
  // It is one of cuBLAS's products. A simple call's only temporary is that library's workspace.
  kBlas = 1 << 3,
  // Whatever the sizes, the CPU's kernel makes its results at one point, with CUDA's layouts.
  kRegular = 1 << 4,
  // Its list of indices may be on the CPU.
  kHostIndices = 1 << 5,
  // Its tensors may be anywhere.
  kAnyDevice = 1 << 6,
  // It writes to running statistics, though its schema does not say so.
  kWritesStatistics = 1 << 7,
  kConvolution = 1 << 8,
  // Its host kernel gets the device's generator as it was given, and not a CPU generator.
  kDeviceGenerator = 1 << 9,
  // complex32 is computed in complex64: the CPU lacks it.
  kWidensComplex = 1 << 10,
  // Like `kWidens`, but only after the CPU's kernel has refused the dtype.
  kWidensIfRefused = 1 << 11,
  // It sets every element of what it writes, and reads none.
  kOverwrites = 1 << 12,
  // Bringing elements to the host is all that it does, so that is no fallback.
  kTransfers = 1 << 13,
  // It writes only the elements that an index or a mask picks.
  kScatters = 1 << 14,
  // It multiplies its first two arguments, or else adds the first to the product of the next two.
  kProduct = 1 << 15,
  kAddedProduct = 1 << 16,
  kTouchesNoElement = 1 << 17,
  // It returns something other than its arguments.
  kHasResults = 1 << 18,
  // Its `meta` runs other ops on the result, and so needs a real one.
  kMetaUsesResult = 1 << 19,
};

struct Layout;
class Plan;

// One row of the table. Any rule may be null.
struct Rules {
  uint32_t traits = 0;
  // Throws if CUDA would refuse arguments that the CPU takes.
  void (*check)(Arguments) = nullptr;
  // Throws if the sizes are beyond CUDA's kernel.
  void (*limit)(Arguments) = nullptr;
  // Whether the host waits for the device.
  bool (*waits)(Arguments) = nullptr;
  // Gives a result CUDA's strides, where the CPU's differ.
  void (*lay_out)(Arguments, size_t result, Layout &) = nullptr;
  // Allocates and frees what CUDA's kernel would. Without it there are only the results, in order.
  void (*allocate)(Arguments, Plan &) = nullptr;
  // A quick look at a call's tensors, which keeps an op that has `check`, `lay_out` or `allocate`
  // on its fast path. For a `kRegular` op, true says that dtypes and flags alone decide whether
  // those rules matter. For one that works in place, it says that they do not.
  bool (*is_simple)(Tensors) = nullptr;
  // Any state of the process that the rules read, other than the default dtype and the switches for
  // deterministic algorithms and cuDNN. Plans are kept apart by it.
  int64_t (*settings)() = nullptr;
  // For a product: a bit for each argument that is a factor, and whether a call rounds them.
  struct {
    uint32_t factors = 0;
    bool (*is_used)(DeviceIndex, Arguments) = nullptr;
  } tf32;
};

// An op's rows, merged, and what follows from its schema.
struct OpFacts : Rules {
  explicit OpFacts(c10::OperatorHandle op, uint32_t given_traits = 0);

  bool writes(size_t position) const { return uses[position] & FE_USE_WRITE; }
  bool is_aten() const { return handle.operator_name().name.starts_with("aten::"); }

  c10::OperatorHandle handle;
  // For each argument, a set of fe_debug_use; 0 for a dtype, a size or another such code.
  std::vector<uint32_t> uses;
  compat::StructuredMeta meta;  // Empty unless it is `kStructured`.
};

// The device that an op runs on. Throws as CUDA does if its arguments disagree.
DeviceIndex common_device(const OpFacts &op, Arguments arguments);

// The library that serves a simple call of a `kBlas` op whose numbers are all 1.
Blas library_for(Tensors tensors);

// Calls `visit` on a tensor, or on each of a list's.
template <typename Visit>
void for_each_tensor(const c10::IValue &value, Visit &&visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue &item : value.toListRef()) {
      if (!item.isTensor() && !item.isNone()) return;
      if (item.isTensor() && item.toTensor().defined()) visit(item.toTensor());
    }
  }
}

// The tensors among `values` that are defined, in order.
inline c10::SmallVector<const at::Tensor *, 8> tensors_in(Arguments values) {
  c10::SmallVector<const at::Tensor *, 8> tensors;
  for (const c10::IValue &value : values) {
    for_each_tensor(value, [&](const at::Tensor &tensor) { tensors.push_back(&tensor); });
  }
  return tensors;
}

// Whether a fused Adam step keeps the states of float32 parameters in bfloat16.
inline bool has_narrow_adam_states(Arguments arguments) {
  const auto starts_with = [&](size_t list, at::ScalarType dtype) {
    const Arguments items = arguments[list].toListRef();
    return !items.empty() && items[0].toTensor().scalar_type() == dtype;
  };
  return starts_with(0, at::kFloat) && starts_with(2, at::kBFloat16);
}

// The value with `change` applied to its tensors, defined or not.
template <typename Change>
c10::IValue map_tensors(c10::IValue value, Change &&change) {
  if (value.isTensor()) return change(std::move(value).toTensor());
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList changed(value.toList().elementType());
  changed.reserve(value.toListRef().size());
  for (const c10::IValue &item : value.toListRef()) {
    changed.push_back(item.isTensor() ? c10::IValue(change(item.toTensor())) : item);
  }
  return changed;
}

}  // namespace ferrule
