#include "op.h"

#include "compat/tensors.h"
#include "plan/sparse.h"
#include "translated.h"

namespace ferrule {
namespace {

// CPU kernels draw from a Mersenne Twister, so each call gets one whose state the device's
// generator has drawn.
at::Generator host_generator(const c10::IValue &given, DeviceIndex index) {
  fe_philox place;
  check(fe_generator_advance(generator_for(given.toOptional<at::Generator>(), index), 4, &place));
  return compat::make_twister(place.seed,
                              [&](size_t i, uint32_t *words) { fe_philox_words(place, i, words); });
}

bool has_elements(Arguments values) {
  return std::ranges::any_of(tensors_in(values), &at::Tensor::numel);
}

// cuBLAS does not read the factors of a product whose `alpha` is 0, so their NaNs go nowhere. Some
// of the CPU's kernels do.
void drop_unused_factors(const c10::FunctionSchema &schema, torch::jit::Stack &stack) {
  const std::optional<int> alpha = schema.argumentIndexWithName("alpha");
  if (!alpha || stack[*alpha].toScalar().toComplexDouble() != 0.0) return;
  for (c10::IValue *factor : {&stack[1], &stack[2]}) {
    *factor = factor->toTensor().new_zeros(factor->toTensor().sizes());
  }
}

void allocate_temporaries(const Op &op, DeviceIndex index, Arguments arguments) {
  if (const auto plan = Signature(op, arguments).plan_temporaries()) plan->allocate(index);
}

// Without a `meta`, a translation lays out and allocates the results itself.
void allocate_excess(const Op &op, DeviceIndex index, Arguments arguments, Arguments results) {
  for (const at::Tensor *result : tensors_in(results)) {
    if (!compat::is_dense(*result)) return;
  }
  const Signature signature(op, arguments);
  const std::shared_ptr<Plan> kept = signature.find_plan();
  (kept ? kept : signature.make_plan(results))->allocate_excess(index);
}

}  // namespace

Op::Op(c10::OperatorHandle op, c10::DispatchKey key, uint32_t given_traits,
       c10::KernelFunction substitute, bool rounds_factors)
    : OpFacts(std::move(op), given_traits),
      host_keys(compat::on_host(key)),
      rounds_factors(rounds_factors),
      substitute_(std::move(substitute)) {
  const c10::FunctionSchema &schema = handle.schema();
  if (key != kDispatchKey) {
    static_cast<Rules &>(*this) = rules_for_other_layouts(handle.operator_name(), *this);
  } else if (translated::is_linked()) {
    translation_ = translated::find_translation(schema);
  }
  // A substitute sees to half precision itself, unless it asks for widening.
  if (substitute_.isValid() && !(given_traits & kWidens)) traits &= ~kWidens;
  const bool is_pointwise = is_aten() && handle.hasTag(at::Tag::pointwise);
  if (is_pointwise && key == kDispatchKey && !substitute_.isValid()) traits |= kRegular;
  if (!(traits & kHasResults) || ((lay_out || allocate) && !is_simple)) traits &= ~kRegular;
  if (rounds_factors) {
    traits &= ~kRegular;
  } else if (tf32.factors) {
    rounding_twin_ = std::make_unique<Op>(handle, key, given_traits, substitute_, true);
  }
  if (traits & kRegular) known_kinds = std::vector<std::atomic<uint64_t>>(16);
  for (size_t i = 0; i < schema.arguments().size(); i++) {
    c10::TypePtr type = schema.arguments()[i].type();
    if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
    if (type->kind() == c10::TypeKind::GeneratorType) generator_position_ = static_cast<int>(i);
  }
}

void Op::call(torch::jit::Stack &stack) const {
  const Arguments arguments = torch::jit::last(stack, uses.size());
  const DeviceIndex index = common_device(*this, arguments);
  if (rounding_twin_ && tf32.is_used(index, arguments)) return rounding_twin_->call(stack);
  if (check) check(arguments);
  if (limit) limit(arguments);
  // An out= has its shape only afterwards. What works in place must run out of memory first.
  const bool writes_only = allocate && !(traits & kHasResults);
  const bool takes_out = writes_only && handle.schema().arguments().back().is_out();
  if (writes_only && !takes_out && !(is_simple && is_simple(tensors_in(arguments))))
    allocate_temporaries(*this, index, arguments);
  std::optional<torch::jit::Stack> results;
  if (translation_) results = translated::run(*this, *translation_, index, arguments);
  if (!results) {
    if (waits && waits(arguments)) note_synchronization();
    results = (capturing_graph(index) ? capture : run_on_host)(*this, index, arguments);
  } else if (allocate && !writes_only && !meta) {
    allocate_excess(*this, index, arguments, *results);
  }
  // A sparse result is adopted without a plan.
  const bool is_unplanned = allocate && !writes_only &&
                            host_keys != c10::DispatchKeySet(c10::DispatchKey::CPU) &&
                            !compat::is_dense((*results)[0].toTensor());
  if (takes_out || is_unplanned) allocate_temporaries(*this, index, arguments);
  torch::jit::drop(stack, uses.size());
  for (c10::IValue &result : *results) stack.push_back(std::move(result));
}

bool Op::is_plain() const {
  // An unboxed kernel serves matrix products in float32 and float64, and passes the rest on.
  const uint32_t served = kOneDevice | kStructured | kWidensComplex | kOverwrites | kRegular |
                          kHasResults |
                          (traits & kBlas ? kBlas | kWidens | kProduct | kAddedProduct : 0);
  return !translated::is_linked() && !(traits & ~served) && !limit && !waits &&
         (is_simple || (!allocate && !check)) && !substitute_.isValid() &&
         host_keys == c10::DispatchKeySet(c10::DispatchKey::CPU);
}

c10::IValue Op::to_host(HostCall &call, size_t position, const c10::IValue &argument) const {
  if (static_cast<int>(position) == generator_position_ && !(traits & kDeviceGenerator)) {
    return host_generator(argument, call.index());
  }
  if (argument.isDevice() && argument.toDevice().type() == kDeviceType) {
    return c10::Device(c10::kCPU);
  }
  Access access = Access::kRead;
  if (writes(position)) access = uses[position] & FE_USE_READ ? Access::kWrite : Access::kOverwrite;
  if (argument.isTensor()) return call.alias(argument.toTensor(), access);
  return map_tensors(argument,
                     [&](const at::Tensor &tensor) { return call.alias(tensor, access); });
}

void Op::run(torch::jit::Stack &stack) const {
  try {
    if (substitute_.isValid()) {
      substitute_.callBoxed(handle, host_keys, &stack);
    } else {
      handle.redispatchBoxed(host_keys, &stack);
    }
  } catch (const c10::Error &) {
    rethrow_like_cuda();
  }
}

void Op::rethrow_like_cuda() const {
  try {
    throw;
  } catch (const c10::AcceleratorError &) {
    throw;
  } catch (const c10::Error &error) {
    const char *cause = error.what_without_backtrace();
    if (!compat::is_device_assert(handle.operator_name().name, cause)) throw;
    throw_fault(running_index(), FE_FAULT_ASSERT, cause);
  }
}

torch::jit::Stack Op::compute(HostCall &call, Arguments arguments) const {
  const size_t count = arguments.size();
  std::optional<Fallback> fallback;
  if (C10_UNLIKELY(call.is_staged() && !(traits & kTransfers) && !call.is_rehearsal)) {
    fallback.emplace(handle.operator_name().name.c_str());
    if (!is_aten()) call.stage_whole_storages();
    if (handle.hasTag(at::Tag::pointwise)) call.assume_whole_writes();
  }
  if (traits & kScatters) call.expect_sparse_writes();
  torch::jit::Stack host_stack;
  host_stack.reserve(std::max(count, handle.schema().returns().size()));
  for (size_t i = 0; i < count; i++) host_stack.push_back(to_host(call, i, arguments[i]));
  if (traits & kBlas) drop_unused_factors(handle.schema(), host_stack);
  const bool may_widen = traits & (kWidens | kWidensComplex | kWidensIfRefused);
  const bool may_be_thin = traits & (kProduct | kAddedProduct) && traits & kHasResults &&
                           host_keys == c10::DispatchKeySet(c10::DispatchKey::CPU);
  if (rounds_factors) {
    run_in_tf32(*this, host_stack);
  } else if (!(may_be_thin && run_if_thin(*this, host_stack)) &&
             !(may_widen && run_widened(*this, host_stack))) {
    run(host_stack);
  }
  if (fallback && (has_elements(arguments) || has_elements(host_stack))) {
    fallback->require_allowed();
  }
  call.finish();
  return host_stack;
}

}  // namespace ferrule
