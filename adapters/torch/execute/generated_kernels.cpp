// Kernels that torch.compile generates, and Triton's, run through one op, `ferrule::launch`. They
// are therefore ordered, captured and profiled as any other op is.
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include "op.h"

namespace ferrule {
namespace {

// python/ferrule/compat/torch/inductor/codegen.py adds one of these to each kernel's source, which
// fails by throwing. That of adapters/triton/grid.c is C, and sets the status.
using GeneratedEntry = void (*)(const void *const *buffers, const int64_t *sizes,
                                const double *reals, fe_status *out_status);

constexpr const char *kLaunchSchema =
    "ferrule::launch(Tensor(a!)[] written, Tensor[] read, int[] sizes, float[] reals, int entry) "
    "-> ()";

void launch_generated(const c10::OperatorHandle &, torch::jit::Stack *stack) {
  const auto arguments = torch::jit::last(*stack, 5);
  c10::SmallVector<const void *, 16> buffers;
  for (const c10::IValue &list : arguments.slice(0, 2)) {
    for (const c10::IValue &item : list.toListRef()) {
      buffers.push_back(item.toTensor().const_data_ptr());
    }
  }
  const auto entry = reinterpret_cast<GeneratedEntry>(pointer_to(arguments[4].toInt()));
  fe_status status = FE_OK;
  try {
    entry(buffers.data(), arguments[2].toIntVector().data(), arguments[3].toDoubleVector().data(),
          &status);
  } catch (const c10::Error &error) {
    throw_fault(running_index(), FE_FAULT_ASSERT, error.what_without_backtrace());
  } catch (const std::runtime_error &error) {
    throw_fault(running_index(), FE_FAULT_ASSERT, error.what());
  }
  check(status);
  torch::jit::drop(*stack, 5);
}

}  // namespace

// The op has only a CPU kernel, and reaches the device as any other library's op does.
FERRULE_EXPORT const char *ferrule_torch_define_launch() {
  return guarded([] {
    const c10::OperatorName name("ferrule::launch", "");
    compat::cover_kernel(name, c10::DispatchKey::CPU,
                         c10::KernelFunction::makeFromBoxedFunction<launch_generated>());
    compat::cover_kernel(name, c10::DispatchKey::Autograd, c10::KernelFunction::makeFallthrough());
    // Never destroyed, since that would withdraw the op.
    [[maybe_unused]] static const auto *definition =
        new c10::RegistrationHandleRAII(c10::Dispatcher::singleton().registerDef(
            torch::jit::parseSchema(kLaunchSchema), "Ferrule"));
  });
}

}  // namespace ferrule
