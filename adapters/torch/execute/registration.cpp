// Gives a kernel to every op that has one on CUDA, and to no other.
#include <ATen/native/Resize.h>
#include <c10/core/DeviceGuard.h>

#include <deque>
#include <mutex>
#include <set>

#include "chains.h"
#include "compat/tensors.h"
#include "kernels.h"
#include "op.h"
#include "unsupported.h"

namespace ferrule {
namespace {

// What an op has, for one dispatch key, in a CUDA build.
enum class Kind {
  kHosted,    // A CUDA kernel, and a CPU kernel that can stand in.
  kGeneric,   // A CUDA kernel, but the CPU's is written in other ops and works on any device.
  kCudaOnly,  // Only kernels/ can supply it.
};

struct AtenRow {
  const char *name;
  c10::DispatchKey layout;
  Kind kind;
  uint32_t traits;
};

// Written at build time from the description of ATen that comes with PyTorch.
constexpr AtenRow kAtenRows[] = {
#include "op_facts.inc"
};

bool is_structured(std::string_view name) {
  static const auto names = [] {
    std::set<std::string_view> found;
    for (const AtenRow &row : kAtenRows) {
      if (row.traits & kStructured) found.insert(row.name);
    }
    return found;
  }();
  return names.contains(name);
}

class HostKernel final : public c10::OperatorKernel {
 public:
  explicit HostKernel(const Op &op) : op_(op) {}

  void operator()(const c10::OperatorHandle &, c10::DispatchKeySet, torch::jit::Stack *stack) {
    op_.call(*stack);
  }

 private:
  const Op &op_;
};

class OutForm final : public c10::OperatorKernel {
 public:
  using Functional = std::function<void(const c10::OperatorHandle &out_form, torch::jit::Stack *)>;

  static c10::KernelFunction make(Functional functional) {
    return c10::KernelFunction::makeFromBoxedFunctor(
        std::make_unique<OutForm>(std::move(functional)));
  }

  explicit OutForm(Functional functional) : functional_(std::move(functional)) {}

  void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, torch::jit::Stack *stack) {
    const size_t count = op.schema().returns().size();
    const torch::jit::Stack outs = torch::jit::pop(*stack, count);
    const c10::impl::ExcludeDispatchKeyGuard as_given(c10::autocast_dispatch_keyset);
    functional_(op, stack);
    for (size_t i = 0; i < count; i++) {
      c10::IValue &place = torch::jit::peek(*stack, i, count);
      const at::Tensor &out = outs[i].toTensor(), &result = place.toTensor();
      TORCH_CHECK(out.dtype() == result.dtype(), "Expected out tensor to have dtype ",
                  result.dtype(), ", but got ", out.dtype(), " instead");
      TORCH_CHECK(out.device() == result.device(), "Expected out tensor to have device ",
                  result.device(), ", but got ", out.device(), " instead");
      if (at::native::resize_output(out, result.sizes()) && result.is_non_overlapping_and_dense()) {
        out.as_strided_(result.sizes(), result.strides());
      }
      place = out.copy_(result);
    }
  }

 private:
  Functional functional_;
};

void run_generic(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                 torch::jit::Stack *stack) {
  // It may make tensors on the current device, as any CUDA kernel may.
  c10::OptionalDeviceGuard guard;
  for (const c10::IValue &argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (argument.isDevice() && argument.toDevice().type() == kDeviceType) {
      guard.reset_device(argument.toDevice());
    } else if (argument.isTensor() && is_on_device(argument.toTensor()) &&
               !guard.current_device()) {
      guard.reset_device(argument.toTensor().device());
    }
  }
  op.redispatchBoxed(compat::on_host(keys.highestPriorityTypeId()), stack);
}

void refuse(const c10::OperatorHandle &op, torch::jit::Stack *) {
  throw_unsupported("Ferrule cannot run ", op.operator_name(),
                    ": its only kernel needs NVIDIA's hardware or libraries. To predict "
                    "memory and time without computing, use `ferrule run --dry`.");
}

std::set<std::pair<std::string, c10::DispatchKey>> &served() {
  static std::set<std::pair<std::string, c10::DispatchKey>> pairs;
  return pairs;
}

void put(const c10::OperatorHandle &op, c10::DispatchKey key, c10::KernelFunction kernel) {
  compat::cover_kernel(op.operator_name(), key, chains::deferring(op, std::move(kernel)));
  watch_kernel(op, key);
}

void put_host_kernel(const c10::OperatorHandle &handle, c10::DispatchKey key, uint32_t traits,
                     c10::KernelFunction substitute = {}) {
  static auto *ops = new std::deque<Op>;
  const Op &op = ops->emplace_back(handle, key, traits, std::move(substitute));
  c10::KernelFunction kernel = op.is_aten() ? make_unboxed_kernel(op) : c10::KernelFunction();
  if (!kernel.isValid()) {
    kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<HostKernel>(op));
  }
  put(handle, key, std::move(kernel));
}

// The op, unless this PyTorch lacks it or it has been given a kernel already.
std::optional<c10::OperatorHandle> claim_op(std::string_view name, c10::DispatchKey key) {
  return served().emplace(name, key).second ? find_aten_op(name) : std::nullopt;
}

// Other libraries' ops. A definition is announced before its kernels exist, so they are looked at
// later, when Python is about to use one.
class LateOps final : public c10::OpRegistrationListener {
 public:
  void onOperatorRegistered(const c10::OperatorHandle &op) override {
    const std::lock_guard lock(mutex_);
    if (is_listening) names_.push_back(op.operator_name());
  }

  void onOperatorDeregistered(const c10::OperatorHandle &) override {}

  void serve() {
    std::vector<c10::OperatorName> names;
    if (const std::lock_guard lock(mutex_); true) names.swap(names_);
    std::erase_if(names, settle);
    const std::lock_guard lock(mutex_);
    names_.insert(names_.end(), names.begin(), names.end());
  }

  bool is_listening = false;

 private:
  // False while the op has no kernel at all: a library loaded later may yet bring one.
  static bool settle(const c10::OperatorName &name) {
    const auto op = c10::Dispatcher::singleton().findSchema(name);
    if (!op || compat::is_covered(*op, kDispatchKey)) return true;
    const bool has_device_kernel = op->hasKernelForDispatchKey(kDispatchKey);
    // A kernel written in Python works on any tensor, and is the user's own choice for its device.
    if (has_device_kernel && !compat::is_compiled(*op, kDispatchKey)) return true;
    if (compat::is_compiled(*op, c10::DispatchKey::CPU)) {
      put_host_kernel(*op, kDispatchKey, kWidensIfRefused);
    } else if (has_device_kernel) {
      put(*op, kDispatchKey, c10::KernelFunction::makeFromBoxedFunction<refuse>());
    }
    return has_device_kernel || op->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
  }

  std::mutex mutex_;
  std::vector<c10::OperatorName> names_;
};

LateOps *late_ops;

}  // namespace

std::optional<c10::OperatorHandle> find_aten_op(std::string_view name) {
  const size_t dot = std::min(name.find('.'), name.size());
  return c10::Dispatcher::singleton().findSchema(
      {"aten::" + std::string(name.substr(0, dot)),
       std::string(name.substr(std::min(dot + 1, name.size())))});
}

void Registrar::generic(const char *name, c10::DispatchKey key) {
  add_device_kernel(name, key, c10::KernelFunction::makeFromBoxedFunction<run_generic>());
}

void Registrar::out_form(const char *name, const char *functional) {
  if (auto op = find_aten_op(functional)) {
    add_device_kernel(name, kDispatchKey, OutForm::make([op = *op](const auto &, auto *stack) {
                        op.callBoxed(stack);
                      }));
  }
}

void Registrar::add_host_out_form(const char *name, c10::KernelFunction functional) {
  add_host_kernel(name, kDispatchKey, kOneDevice,
                  OutForm::make([functional](const auto &op, auto *stack) {
                    functional.callBoxed(op, c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
                  }));
}

void Registrar::add_device_kernel(const char *name, c10::DispatchKey key,
                                  c10::KernelFunction kernel) {
  if (const auto op = claim_op(name, key)) put(*op, key, std::move(kernel));
}

void Registrar::add_host_kernel(const char *name, c10::DispatchKey key, uint32_t traits,
                                c10::KernelFunction substitute) {
  const auto op = claim_op(name, key);
  // In some releases an op has no derivative of its own, and a kernel would hide its parts.
  if (!op || (!substitute.isValid() && !op->hasKernelForDispatchKey(c10::DispatchKey::Autograd) &&
              op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd))) {
    return;
  }
  if (key == kDispatchKey && is_structured(name)) traits |= kStructured;
  put_host_kernel(*op, key, traits, std::move(substitute));
}

void install_kernels() {
  install_host_allocator();
  Registrar registrar;
  for (const KernelSet *set = KernelSet::first; set; set = set->next) set->add(registrar);
  for (const AtenRow &row : kAtenRows) {
    const c10::DispatchKey key = device_key(row.layout);
    if (row.kind == Kind::kHosted) {
      registrar.add_host_kernel(row.name, key, row.traits);
    } else if (row.kind == Kind::kGeneric) {
      registrar.generic(row.name, key);
    } else {
      registrar.add_device_kernel(row.name, key,
                                  c10::KernelFunction::makeFromBoxedFunction<refuse>());
    }
  }
  served().clear();

  auto listener = std::make_unique<LateOps>();
  late_ops = listener.get();
  static const auto *listening = new c10::RegistrationHandleRAII(
      c10::Dispatcher::singleton().addRegistrationListener(std::move(listener)));
  late_ops->is_listening = listening != nullptr;
}

// Called with the GIL held, which keeps it to one thread at a time.
FERRULE_EXPORT const char *ferrule_torch_serve_late_ops() {
  return guarded([] { late_ops->serve(); });
}

// Serves an op whose CPU kernel is written in Python. Its tensors may be the host's too.
FERRULE_EXPORT const char *ferrule_torch_run_on_host(const char *name) {
  return guarded([&] {
    put_host_kernel(c10::Dispatcher::singleton().findSchemaOrThrow(name, ""), kDispatchKey,
                    kAnyDevice);
  });
}

}  // namespace ferrule
