// Kernels that take a stack, made from plain functions. PyTorch's own way instantiates several
// classes for each function, which takes the compiler longer than most of the functions do.
// Test: plain_functions_take_a_stack.
#pragma once

#include <ATen/core/boxing/KernelFunction.h>

namespace ferrule::compat {

using AnyFunction = void (*)();
using StackCaller = void (*)(AnyFunction, torch::jit::Stack &);

c10::KernelFunction make_boxed(AnyFunction function, StackCaller caller);

// Puts `results` in the place of the last `count` values.
void replace_arguments(torch::jit::Stack &stack, size_t count, c10::IValue *results,
                       size_t result_count);

template <typename Result>
void give_results(torch::jit::Stack &stack, size_t count, Result &&result) {
  c10::IValue value(std::forward<Result>(result));
  replace_arguments(stack, count, &value, 1);
}

template <typename... Results>
void give_results(torch::jit::Stack &stack, size_t count, std::tuple<Results...> &&results) {
  [&]<size_t... kPositions>(std::index_sequence<kPositions...>) {
    c10::IValue values[] = {c10::IValue(std::forward<Results>(std::get<kPositions>(results)))...};
    replace_arguments(stack, count, values, sizeof...(Results));
  }(std::index_sequence_for<Results...>());
}

template <typename Parameter>
using Unboxer =
    c10::impl::ivalue_to_arg<typename c10::impl::decay_if_not_tensor<Parameter>::type, false>;

template <typename Result, typename... Parameters>
void call_with_stack(AnyFunction erased, torch::jit::Stack &stack) {
  constexpr size_t kCount = sizeof...(Parameters);
  const auto function = reinterpret_cast<Result (*)(Parameters...)>(erased);
  c10::IValue *arguments = stack.data() + (stack.size() - kCount);
  [&]<size_t... kPositions>(std::index_sequence<kPositions...>) {
    if constexpr (std::is_void_v<Result>) {
      function(Unboxer<Parameters>::call(arguments[kPositions])...);
      replace_arguments(stack, kCount, nullptr, 0);
    } else {
      give_results(stack, kCount, function(Unboxer<Parameters>::call(arguments[kPositions])...));
    }
  }(std::make_index_sequence<kCount>());
}

template <typename Result, typename... Parameters>
c10::KernelFunction make_boxed(Result (*function)(Parameters...)) {
  return make_boxed(reinterpret_cast<AnyFunction>(function),
                    call_with_stack<Result, Parameters...>);
}

}  // namespace ferrule::compat
