#include "boxing.h"

namespace ferrule::compat {
namespace {

class BoxedFunction final : public c10::OperatorKernel {
 public:
  BoxedFunction(AnyFunction function, StackCaller caller) : function_(function), caller_(caller) {}

  void operator()(const c10::OperatorHandle &, c10::DispatchKeySet, torch::jit::Stack *stack) {
    caller_(function_, *stack);
  }

 private:
  AnyFunction function_;
  StackCaller caller_;
};

}  // namespace

c10::KernelFunction make_boxed(AnyFunction function, StackCaller caller) {
  return c10::KernelFunction::makeFromBoxedFunctor(
      std::make_unique<BoxedFunction>(function, caller));
}

void replace_arguments(torch::jit::Stack &stack, size_t count, c10::IValue *results,
                       size_t result_count) {
  torch::jit::drop(stack, count);
  for (size_t i = 0; i < result_count; i++) stack.push_back(std::move(results[i]));
}

}  // namespace ferrule::compat
