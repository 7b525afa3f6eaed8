// Half precision, computed in float32 and rounded once, as CUDA's kernels do.
#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <c10/core/CPUAllocator.h>

#include "op.h"

namespace ferrule {
namespace {

at::ScalarType widened(at::ScalarType dtype) {
  return c10::isComplexType(dtype) ? at::kComplexFloat : at::kFloat;
}

bool is_fractional(const at::Tensor &tensor) {
  return tensor.defined() && (tensor.is_floating_point() || tensor.is_complex()) &&
         !tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

// A reduction's `dtype` is what its input is converted to. Does that, if the dtype is to be
// widened, and says whether the op is left without one.
bool absorb_dtype(const Op &op, torch::jit::Stack &stack) {
  const std::optional<int> position = op.handle.schema().argumentIndexWithName("dtype");
  if (!position || op.traits & kWidensIfRefused || stack[*position].isNone()) return true;
  const at::ScalarType dtype = stack[*position].toScalarType();
  if (dtype != at::kComplexHalf && !(is_narrow(dtype) && op.traits & kWidens)) return false;
  if (op.writes(stack.size() - 1) && stack.back().toTensor().scalar_type() != dtype) return false;
  stack[0] = stack[0].toTensor().to(dtype);
  stack[*position] = c10::IValue();
  return true;
}

// The CPU lacks these in float8, and every such number comes back from float32 as it went.
bool only_moves_or_compares(std::string_view name) {
  return name == "aten::gather" || name == "aten::scatter" || name == "aten::scatter_" ||
         name == "aten::equal";
}

// The real dtype to compute in place of. Mixed dtypes are left for the CPU's kernel to judge.
std::optional<at::ScalarType> narrow_dtype(const Op &op, const torch::jit::Stack &stack) {
  const std::string &name = op.handle.operator_name().name;
  if (name.starts_with("aten::_fused_adam"))
    return has_narrow_adam_states(stack) ? std::optional(at::kBFloat16) : std::nullopt;
  std::optional<at::ScalarType> narrow;
  bool is_uniform = true, has_complex = false;
  for (const c10::IValue &argument : stack) {
    for_each_tensor(argument, [&](const at::Tensor &tensor) {
      if (!is_fractional(tensor)) return;
      const at::ScalarType real = c10::toRealValueType(tensor.scalar_type());
      if (!narrow) narrow = real;
      is_uniform &= narrow == real;
      has_complex |= tensor.is_complex();
    });
  }
  if (is_uniform && narrow && c10::isFloat8Type(*narrow) && only_moves_or_compares(name))
    return narrow;
  const bool is_wanted = has_complex || op.traits & (kWidens | kWidensIfRefused);
  if (is_uniform && is_wanted && narrow && is_narrow(*narrow)) return narrow;
  return std::nullopt;
}

at::Tensor widened_copy(const at::Tensor &tensor) {
  return is_fractional(tensor) ? tensor.to(widened(tensor.scalar_type())) : tensor;
}

at::Tensor narrowed(const at::Tensor &result, at::ScalarType narrow) {
  if (!is_fractional(result) || result.scalar_type() != widened(result.scalar_type()))
    return result;
  if (result.is_complex() && narrow == at::kBFloat16) return result;  // As cuFFT's does.
  return result.to(result.is_complex() ? at::kComplexHalf : narrow);
}

bool run_unless_refused(const Op &op, torch::jit::Stack &stack) {
  torch::jit::Stack attempt = stack;
  try {
    op.run(attempt);
  } catch (const std::exception &error) {
    if (!compat::is_lack_of_dtype(error.what())) throw;
    return false;
  }
  stack = std::move(attempt);
  return true;
}

// The gradient of pooling has one term for each element, unless the windows overlap.
bool is_pooling_apart(std::string_view name, Arguments given) {
  const bool is_max = name == "aten::max_pool2d_with_indices_backward";
  if (!is_max && name != "aten::avg_pool2d_backward") return false;
  if (is_max && std::ranges::any_of(given[5].toDimVector(), [](int64_t gap) { return gap != 1; })) {
    return false;
  }
  const at::DimVector sizes = given[2].toDimVector(), strides = given[3].toDimVector();
  return strides.empty() || strides == sizes;
}

// How to reach the elements that an op updates in place, given its arguments.
struct Places {
  at::Tensor (*read)(const at::Tensor &, Arguments);
  void (*write)(const at::Tensor &, Arguments, const at::Tensor &values);
  bool has_accumulate_flag = false;
};

constexpr Places kSlices = {[](const at::Tensor &from, Arguments given) {
                              return from.index_select(given[1].toInt(), given[2].toTensor());
                            },
                            [](const at::Tensor &to, Arguments given, const at::Tensor &values) {
                              to.index_copy_(given[1].toInt(), given[2].toTensor().to(at::kLong),
                                             values);
                            }};

constexpr Places kScattered = {[](const at::Tensor &from, Arguments given) {
                                 return from.gather(given[1].toInt(), given[2].toTensor());
                               },
                               [](const at::Tensor &to, Arguments given, const at::Tensor &values) {
                                 to.scatter_(given[1].toInt(), given[2].toTensor(), values);
                               }};

constexpr Places kSubscripted = {
    [](const at::Tensor &from, Arguments given) {
      return from.index(given[1].toOptionalTensorList());
    },
    [](const at::Tensor &to, Arguments given, const at::Tensor &values) {
      to.index_put_(given[1].toOptionalTensorList(), values);
    },
    true};

constexpr Places kCounted = {
    [](const at::Tensor &from, Arguments given) { return from.take(given[1].toTensor()); },
    [](const at::Tensor &to, Arguments given, const at::Tensor &values) {
      to.put_(given[1].toTensor(), values);
    },
    true};

const Places *places_of(std::string_view name) {
  if (name == "aten::index_add_" || name == "aten::index_reduce_") return &kSlices;
  if (name == "aten::scatter_reduce_") return &kScattered;
  if (name == "aten::_index_put_impl_") return &kSubscripted;
  return name == "aten::put_" ? &kCounted : nullptr;
}

// The target may be far larger than the update, and other threads may be writing the rest of it. So
// only the updated elements go to its wide twin and back, and the twin's other pages stay
// untouched.
bool update_widened(const Op &op, const Places &places, torch::jit::Stack &stack) {
  const at::Tensor target = stack[0].toTensor();
  if (places.has_accumulate_flag && !stack[3].toBool()) return false;
  if (at::has_internal_overlap(target) == at::MemOverlap::Yes) return false;
  at::Tensor values;
  try {
    values = places.read(target, stack);
  } catch (const c10::Error &) {
    return false;  // The op itself says what is wrong with its indices.
  }
  if (!values.numel()) return false;
  const at::Tensor twin = at::detail::empty_generic(target.sizes(), c10::GetDefaultCPUAllocator(),
                                                    c10::DispatchKeySet(c10::DispatchKey::CPU),
                                                    at::kFloat, std::nullopt);
  torch::jit::Stack wide{twin};
  for (const c10::IValue &argument : Arguments(stack).slice(1)) {
    for_each_tensor(argument, [&](const at::Tensor &each) { at::assert_no_overlap(target, each); });
    wide.push_back(map_tensors(argument, widened_copy));
  }
  places.write(twin, stack, values.to(at::kFloat));
  op.run(wide);
  places.write(target, stack, places.read(twin, stack).to(target.scalar_type()));
  stack.resize(1);
  return true;
}

}  // namespace

bool run_widened(const Op &op, torch::jit::Stack &stack) {
  if (!absorb_dtype(op, stack)) return false;
  const std::optional<at::ScalarType> narrow = narrow_dtype(op, stack);
  if (!narrow) return false;
  if (op.traits & kWidensIfRefused && run_unless_refused(op, stack)) return true;
  const std::string &name = op.handle.operator_name().name;
  if (is_pooling_apart(name, stack)) return false;
  if (const Places *places = places_of(name)) {
    return !stack[0].toTensor().is_complex() && update_widened(op, *places, stack);
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> written;  // Each alias, and its wide copy.
  for (size_t i = 0; i < stack.size(); i++) {
    stack[i] = map_tensors(stack[i], [&](const at::Tensor &tensor) {
      at::Tensor wide = widened_copy(tensor);
      if (op.writes(i) && is_fractional(tensor)) written.emplace_back(tensor, wide);
      return wide;
    });
  }
  op.run(stack);
  for (const auto &[alias, wide] : written) {
    if (alias.layout() != at::kStrided) {
      alias.resize_as_sparse_(wide);
    } else if (alias.sizes() != wide.sizes()) {
      alias.resize_(wide.sizes());
    }
    alias.copy_(wide);
  }
  for (c10::IValue &result : stack) {
    result = map_tensors(result, [&](const at::Tensor &tensor) {
      for (const auto &[alias, wide] : written) {
        if (wide.is_same(tensor)) return alias;
      }
      return narrowed(tensor, *narrow);
    });
  }
  return true;
}

}  // namespace ferrule
