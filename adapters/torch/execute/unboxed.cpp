// Kernels for the signatures that small ops have. Boxing would add a third to such an op's time.
#include "few_elements.h"
#include "host.h"
#include "host_ops.h"
#include "tf32.h"

namespace ferrule {
namespace {

// Gathers what `Op::call` would from a stack.
struct Survey {
  uint32_t traits;
  DeviceIndex index = -1;
  bool is_ordinary = true;

  void add(const at::Tensor &tensor, bool is_written) {
    const c10::TensorImpl &impl = *tensor.unsafeGetTensorImpl();
    if (is_on_device(impl)) {
      is_ordinary &= index < 0 || index == impl.device().index();
      is_ordinary &= impl.dtype() != at::kComplexHalf;  // It may need widening.
      index = impl.device().index();
    } else {
      is_ordinary &= impl.is_cpu() && impl.dim() == 0 && !is_written && !(traits & kOneDevice);
    }
    if (!(traits & kBlas)) return;
    // Other dtypes are widened, or refused. A larger product may be thin.
    is_ordinary &= impl.dtype() == at::kFloat || impl.dtype() == at::kDouble;
    is_ordinary &= impl.numel() < host_ops::kThinElements;
  }

  void add(const auto &, bool) {}
};

// What `rule` says of the tensors among `values`.
template <typename Answer, typename... Values>
Answer ask(Answer (*rule)(Tensors), const Values &...values) {
  std::array<const at::Tensor *, sizeof...(Values)> tensors;
  size_t count = 0;
  const auto add = [&]<typename Value>(const Value &value) {
    if constexpr (std::is_same_v<Value, at::Tensor>) tensors[count++] = &value;
  };
  (add(values), ...);
  return rule({tensors.data(), count});
}

const at::Tensor &lend(HostCall &call, const at::Tensor &tensor) { return call.alias(tensor); }

template <typename Value>
const Value &lend(HostCall &, const Value &value) {
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): it outlives the call.
}

// The second operand of a call that `few_elements` might take, or null.
const at::Tensor *unscaled_operand(const auto &...) { return nullptr; }
const at::Tensor *unscaled_operand(const at::Tensor &other) { return &other; }
const at::Tensor *unscaled_operand(const at::Tensor &other, const at::Scalar &alpha) {
  return alpha.isIntegral(false) && alpha.equal(1) ? &other : nullptr;
}

// `Self` is `at::Tensor &` for an op that works in place.
template <typename Self, typename... Rest>
class Unboxed final : public c10::OperatorKernel {
  static constexpr bool kIsInPlace = !std::is_const_v<std::remove_reference_t<Self>>;
  using Result = std::conditional_t<kIsInPlace, at::Tensor &, at::Tensor>;

 public:
  explicit Unboxed(const Op &op)
      : op_(op),
        typed_(op.handle.typed<Result(Self, Rest...)>()),
        arithmetic_(few_elements::arithmetic_of(op.handle.operator_name().name)) {}

  Result operator()(Self self, Rest... rest) {
    Survey survey{op_.traits};
    survey.add(self, kIsInPlace);
    (survey.add(rest, false), ...);
    if (op_.is_simple && survey.is_ordinary) survey.is_ordinary = ask(op_.is_simple, self, rest...);
    if (op_.tf32.factors && survey.is_ordinary && survey.index >= 0)
      survey.is_ordinary = !allows_tf32(survey.index, at::Float32Op::MATMUL);
    uint32_t turns = 0;
    if (!kIsInPlace && survey.is_ordinary) {
      CallKind kind(op_);
      kind.add(self);
      (kind.add(rest), ...);
      survey.is_ordinary = (turns = kind.find_turns());
    }
    if (C10_UNLIKELY(!survey.is_ordinary || survey.index < 0 || capturing_graph(survey.index)))
      return call_boxed(self, rest...);
    HostCall call(survey.index);
    const at::Tensor *other = unscaled_operand(rest...);
    if (other && arithmetic_ != few_elements::Arithmetic::kNone) {
      if constexpr (kIsInPlace) {
        if (few_elements::update(call, arithmetic_, self, *other)) return self;
      } else {
        at::Tensor result = few_elements::compute(call, arithmetic_, self, *other);
        if (result.defined()) return result;
      }
    }
    at::Tensor &alias = call.alias(self, kIsInPlace ? Access::kWrite : Access::kRead);
    if constexpr (kIsInPlace) {
      run(alias, lend(call, rest)...);
      call.finish();
      return self;
    } else {
      call.drawn_turns = turns;
      at::Tensor result = run(alias, lend(call, rest)...);
      call.finish();
      result = call.adopt(std::move(result));
      if (survey.traits & kBlas) use_blas_workspace(survey.index, ask(library_for, self, rest...));
      return result;
    }
  }

 private:
  Result run(Self self, Rest... rest) {
    try {
      return typed_.redispatch(op_.host_keys, self, rest...);
    } catch (const c10::Error &) {
      op_.rethrow_like_cuda();
    }
  }

  C10_NOINLINE Result call_boxed(Self self, Rest... rest) {
    torch::jit::Stack stack{self, rest...};
    op_.call(stack);
    if constexpr (kIsInPlace) {
      return self;
    } else {
      return std::move(stack[0]).toTensor();
    }
  }

  const Op &op_;
  c10::TypedOperatorHandle<Result(Self, Rest...)> typed_;
  few_elements::Arithmetic arithmetic_;
};

template <typename... Arguments>
c10::KernelFunction make(const Op &op) {
  using Kernel = Unboxed<Arguments...>;
  return c10::KernelFunction::makeFromUnboxedFunctor<false, Kernel>(std::make_unique<Kernel>(op));
}

}  // namespace

c10::KernelFunction make_unboxed_kernel(const Op &op) {
  const c10::FunctionSchema &schema = op.handle.schema();
  if (!op.is_plain() || schema.returns().size() != 1 || op.uses.empty() ||
      schema.returns()[0].type()->kind() != c10::TypeKind::TensorType ||
      (schema.returns()[0].alias_info() != nullptr) != op.writes(0) ||
      (op.writes(0) ? op.traits & kBlas : !(op.traits & kRegular))) {
    return {};
  }
  std::string types;
  for (const c10::Argument &argument : schema.arguments()) {
    types += argument.real_type()->str() + (argument.alias_info() ? "! " : " ");
  }
  using In = const at::Tensor &;
  using Out = at::Tensor &;
  using Number = const at::Scalar &;
  if (types == "Tensor ") return make<In>(op);
  if (types == "Tensor Tensor ") return make<In, In>(op);
  if (types == "Tensor Scalar ") return make<In, Number>(op);
  if (types == "Tensor Tensor Scalar ") return make<In, In, Number>(op);
  if (types == "Tensor Tensor Tensor Scalar Scalar ") return make<In, In, In, Number, Number>(op);
  if (types == "Tensor int[]? bool ScalarType? ") {
    return make<In, at::OptionalIntArrayRef, bool, std::optional<at::ScalarType>>(op);
  }
  if (types == "Tensor! ") return make<Out>(op);
  if (types == "Tensor! Tensor ") return make<Out, In>(op);
  if (types == "Tensor! Scalar ") return make<Out, Number>(op);
  if (types == "Tensor! Tensor Scalar ") return make<Out, In, Number>(op);
  return {};
}

}  // namespace ferrule
