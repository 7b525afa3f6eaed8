// CUDA graphs. A captured op does not run: its plan says what to allocate, and each replay computes
// into those addresses.
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include "compat/tensors.h"
#include "graph_random.h"
#include "op.h"

namespace ferrule {
namespace {

thread_local std::exception_ptr replay_failure;

// The dense tensors that these are, or are made of.
std::vector<at::Tensor> parts_in(Arguments values) {
  std::vector<at::Tensor> parts;
  for (const at::Tensor *tensor : tensors_in(values)) {
    compat::map_parts(*tensor, [&](const at::Tensor &part) { return parts.emplace_back(part); });
  }
  return parts;
}

c10::IValue map_all_parts(const c10::IValue &value, compat::MovePart move) {
  return map_tensors(value, [&](const at::Tensor &each) { return compat::map_parts(each, move); });
}

bool are_dense(Arguments values) {
  return std::ranges::all_of(tensors_in(values),
                             [](const at::Tensor *each) { return compat::is_dense(*each); });
}

// What an op that only writes to its arguments returns: those of them that its schema names.
torch::jit::Stack written_arguments(const Op &op, Arguments arguments) {
  const c10::FunctionSchema &schema = op.handle.schema();
  torch::jit::Stack results;
  for (const c10::Argument &result : schema.returns()) {
    for (size_t i = 0; result.alias_info() && i < arguments.size(); i++) {
      const c10::AliasInfo *info = schema.arguments()[i].alias_info();
      if (info && *info == *result.alias_info()) results.push_back(arguments[i]);
    }
  }
  return results;
}

enum class StandIn { kZeros, kOnes, kMeta };

// Pages of zeros cost nothing until they are written.
at::Tensor zeros_like(const at::Tensor &tensor) {
  const Layout layout(tensor);
  void *zeros = calloc(1, layout.storage_bytes);
  TORCH_CHECK(zeros, "the host has no room for ", layout.storage_bytes, " bytes of stand-ins");
  c10::DataPtr owned(zeros, zeros, free, c10::kCPU);
  return layout.on(
      {{}, layout.storage_bytes, std::move(owned), c10::GetDefaultCPUAllocator(), true});
}

at::Tensor stand_in_for(const at::Tensor &tensor, StandIn kind) {
  if (!tensor.defined() || tensor.is_cpu()) return freeze(tensor);
  if (kind == StandIn::kMeta) return Layout(tensor).allocate(c10::GetAllocator(c10::kMeta));
  at::Tensor stand_in = compat::map_parts(tensor, zeros_like);
  if (kind == StandIn::kOnes && compat::is_dense(tensor)) stand_in.fill_(1);
  // The last of a compressed tensor's rows, or columns, holds all of its entries.
  if (tensor.key_set().has(c10::DispatchKey::SparseCsr))
    parts_in({stand_in})[0].select(-1, -1).fill_(stand_in._nnz());
  return stand_in;
}

// Runs the kernel on `stand_ins`, drawing from no generator of the user's.
torch::jit::Stack rehearse_on(const Op &op, DeviceIndex index, StandIn kind, Arguments stand_ins) {
  check(fe_generator_create(0, &replayed_default_state));
  const auto restore = c10::make_scope_exit(
      [] { fe_generator_destroy(std::exchange(replayed_default_state, nullptr)); });
  HostCall call(index, true);
  if (kind != StandIn::kMeta) return op.compute(call, stand_ins);
  torch::jit::Stack stack = stand_ins.vec();
  op.handle.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &stack);
  return stack;
}

void grow_like(const at::Tensor &real, const at::Tensor &model) {
  if (model.storage().nbytes() > real.storage().nbytes() && !real.is_cpu()) {
    resize_storage(*real.storage().unsafeGetStorageImpl(), model.storage().nbytes());
  }
}

// Does to the arguments what a kernel did to their stand-ins, which began with the parts `given`,
// and allocates its results. Those made of parts have no plan.
torch::jit::Stack follow_rehearsal(const Op &op, DeviceIndex index, Arguments arguments,
                                   Arguments stand_ins, at::TensorList given, Arguments results) {
  const std::vector<at::Tensor> parts = parts_in(arguments);
  const auto place = [&](const at::Tensor &model) {
    const Layout layout(model);
    for (size_t i = 0; i < given.size(); i++) {
      if (!model.is_alias_of(given[i])) continue;
      grow_like(parts[i], model);
      return layout.describes(parts[i]) ? parts[i] : layout.on(parts[i].storage());
    }
    const size_t size_bytes = layout.storage_bytes;
    return layout.on(device_storage(allocate_on(index, size_bytes), size_bytes));
  };
  for (size_t position = 0; position < arguments.size(); position++) {
    const auto reals = tensors_in(arguments[position]), models = tensors_in(stand_ins[position]);
    for (size_t i = 0; i < reals.size(); i++) {
      const at::Tensor &real = *reals[i], &model = *models[i];
      if (!compat::is_dense(real)) {
        if (op.writes(position)) compat::take_parts(real, model, place);
      } else if (model.sizes() != real.sizes()) {
        grow_like(real, model);
        real.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides());
      }
    }
  }
  if (!(op.traits & kHasResults)) return {};
  if (are_dense(results)) return Plan(op, arguments, results).make_results(index);
  torch::jit::Stack placed;
  for (const c10::IValue &result : results) placed.push_back(map_all_parts(result, place));
  return placed;
}

// Allocates what the kernel returns for harmless values. Arguments that it resizes are resized too.
// Another library's kernel may not take kindly to made-up values, so there its meta kernel comes
// first.
torch::jit::Stack rehearse(const Op &op, DeviceIndex index, Arguments arguments) {
  using enum StandIn;
  std::exception_ptr first_failure;
  std::string last_cause;
  for (const StandIn kind :
       op.is_aten() ? std::array{kZeros, kOnes, kMeta} : std::array{kMeta, kZeros, kOnes}) {
    if (kind == kMeta && !are_dense(arguments)) continue;
    torch::jit::Stack stand_ins, results;
    std::vector<at::Tensor> given;
    try {
      for (const c10::IValue &argument : arguments) {
        const auto change = [&](const at::Tensor &tensor) { return stand_in_for(tensor, kind); };
        stand_ins.push_back(argument.isGenerator()                 ? c10::IValue()
                            : argument.isDevice() && kind == kMeta ? c10::Device(c10::kMeta)
                                                                   : map_tensors(argument, change));
      }
      given = parts_in(stand_ins);
      results = rehearse_on(op, index, kind, stand_ins);
    } catch (const std::exception &error) {
      const auto *known = dynamic_cast<const c10::Error *>(&error);
      const std::string cause = known ? known->what_without_backtrace() : error.what();
      // Other values made no difference, so the arguments are at fault.
      if (std::exchange(last_cause, cause) == cause &&
          !compat::is_device_assert(op.handle.operator_name().name, cause))
        throw;
      if (!first_failure && kind != kMeta) first_failure = std::current_exception();
      continue;
    }
    return follow_rehearsal(op, index, arguments, stand_ins, given, results);
  }
  std::rethrow_exception(first_failure);
}

// An op that works in place is rehearsed only for its errors, and so only where that is cheap.
bool is_worth_rehearsing(const Op &op, Arguments arguments) {
  constexpr size_t kMostBytes = size_t{16} << 20;
  if (!are_dense(arguments)) return true;
  size_t size_bytes = 0;
  for (const at::Tensor *tensor : tensors_in(arguments)) size_bytes += tensor->nbytes();
  return std::ranges::any_of(op.handle.schema().arguments(), &c10::Argument::is_out) ||
         (op.is_aten() && size_bytes <= kMostBytes);
}

// The op's results, allocated but not computed.
torch::jit::Stack planned_results(const Op &op, DeviceIndex index, Arguments arguments) {
  if (op.traits & kHasResults) {
    if (const auto plan = Signature(op, arguments).find_plan()) return plan->make_results(index);
    return rehearse(op, index, arguments);
  }
  if (op.meta && !(op.traits & kHostIndices)) {
    op.meta(arguments);
  } else if (is_worth_rehearsing(op, arguments)) {
    rehearse(op, index, arguments);
  }
  return written_arguments(op, arguments);
}

// Attention has the tag too, but mostly draws nothing.
bool surely_draws(const c10::OperatorHandle &op) {
  return op.hasTag(at::Tag::nondeterministic_seeded) &&
         !op.schema().argumentIndexWithName("dropout_p");
}

// The state that the op's replays draw from, if they draw. A generator among the arguments is
// replaced by one that keeps to that state.
SharedState bind_generator(const Op &op, DeviceIndex index, torch::jit::Stack &arguments) {
  const auto given = std::ranges::find_if(arguments, [](const c10::IValue &argument) {
    return argument.isGenerator() && argument.toGenerator().defined();
  });
  const bool is_given = given != arguments.end();
  SharedState state = state_of(is_given ? given->toGenerator() : at::Generator(), index);
  if (is_given) *given = generator_on(state, index);
  if (surely_draws(op.handle)) require_state(capturing_graph(index), state);
  return state;
}

// A kernel may give such an argument other parts, so it counts as one more result.
bool is_rebuilt(const Op &op, Arguments arguments, size_t position) {
  return op.writes(position) && !are_dense(arguments[position]);
}

void replay(const Op &op, DeviceIndex index, torch::jit::Stack arguments,
            Arguments frozen_results) {
  for (const at::Tensor &part : parts_in(arguments)) check_backed(part);
  torch::jit::Stack rebuilt;
  for (size_t i = 0; i < arguments.size(); i++) {
    if (!is_rebuilt(op, arguments, i)) continue;
    arguments[i] = map_all_parts(arguments[i], [](const at::Tensor &part) { return part.clone(); });
    rebuilt.push_back(arguments[i]);
  }
  HostCall computing(index);
  torch::jit::Stack computed = op.compute(computing, arguments);
  HostCall call(index);
  if (!(op.traits & kHasResults)) computed.clear();
  for (const c10::IValue &each : rebuilt) {
    computed.push_back(map_all_parts(
        each, [&](const at::Tensor &part) { return call.alias(part, Access::kRead); }));
  }
  const std::vector<at::Tensor> places = parts_in(frozen_results), results = parts_in(computed);
  for (size_t i = 0; i < places.size(); i++) {
    TORCH_CHECK(places.size() == results.size() && results[i].sizes() == places[i].sizes(),
                "Ferrule cannot replay ", op.handle.operator_name(),
                ": the shapes of its results have changed since the capture");
    check_backed(places[i]);
    call.alias(places[i], Access::kOverwrite).copy_(results[i]);
  }
  call.finish();
}

}  // namespace

at::Tensor freeze(const at::Tensor &tensor) {
  if (!tensor.defined() || !compat::is_dense(tensor)) return compat::map_parts(tensor, freeze);
  if (tensor.is_cpu()) {
    // A host scalar is part of the captured launch.
    at::Tensor copy = tensor.tensor_data().clone();
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      copy.unsafeGetTensorImpl()->set_wrapped_number(true);
    }
    return copy;
  }
  return Layout(tensor).on({c10::Storage::use_byte_size_t(), tensor.storage().nbytes(),
                            c10::DataPtr(tensor.storage().mutable_data(), tensor.device())});
}

void check_backed(const at::Tensor &frozen) {
  if (frozen.is_cpu() || !frozen.numel()) return;
  const fe_addr first = address_of(frozen.storage().data());
  fe_device *owner;
  if (fe_memory_owner(first, &owner) != FE_OK ||
      fe_memory_owner(first + frozen.storage().nbytes() - 1, &owner) != FE_OK) {
    throw_fault(frozen.device().index(), FE_FAULT_ILLEGAL_ADDRESS,
                "a graph uses a tensor that has been freed since it was captured");
  }
}

void capture_call(DeviceIndex index, std::function<void()> work) {
  using Work = std::function<void()>;
  fe_stream *stream = current_stream(index);
  auto owned = std::make_unique<Work>(std::move(work));
  check(fe_graph_own(
      fe_stream_graph(stream), [](void *done) { delete static_cast<Work *>(done); }, owned.get()));
  const auto run = [](void *context) noexcept {
    try {
      (*static_cast<Work *>(context))();
      return FE_OK;
    } catch (...) {
      replay_failure = std::current_exception();
      return FE_DEVICE_FAULT;
    }
  };
  const fe_status status = fe_stream_call(stream, run, owned.release());
  if (status == FE_NOT_CAPTURABLE) throw_cuda_error(CudaError::kCaptureSpoilt, fe_last_error());
  check(status);
}

torch::jit::Stack capture(const Op &op, DeviceIndex index, Arguments arguments) {
  for (const at::Tensor *tensor : tensors_in(arguments)) {
    // CUDA would upload such a tensor, and wait for that. A mask's indices go by pinned memory.
    const bool is_mask = op.traits & kHostIndices && tensor->scalar_type() == at::kBool;
    if (tensor->is_cpu() && tensor->dim() && !(op.traits & kAnyDevice) && !is_mask)
      note_synchronization();
  }
  torch::jit::Stack frozen(arguments.size()), places;
  for (size_t i = 0; i < arguments.size(); i++) {
    if (!are_dense(arguments[i])) frozen[i] = map_tensors(arguments[i], freeze);
  }
  torch::jit::Stack results = planned_results(op, index, arguments);
  for (size_t i = 0; op.traits & kHasResults && i < results.size(); i++) {
    places.push_back(map_tensors(results[i], freeze));
  }
  for (size_t i = 0; i < arguments.size(); i++) {
    if (are_dense(arguments[i])) frozen[i] = map_tensors(arguments[i], freeze);
    if (is_rebuilt(op, arguments, i)) places.push_back(map_tensors(arguments[i], freeze));
  }
  SharedState state = bind_generator(op, index, frozen);
  capture_call(index, [&op, index, frozen = std::move(frozen), places = std::move(places),
                       state = std::move(state)] {
    replayed_default_state = state.get();
    const auto restore = c10::make_scope_exit([] { replayed_default_state = nullptr; });
    replay(op, index, frozen, places);
  });
  return results;
}

FERRULE_EXPORT const char *ferrule_torch_graph_begin(uint64_t first, uint64_t second,
                                                     fe_graph **out_graph) {
  return guarded([&] {
    fe_stream *stream = current_stream(-1);
    TORCH_CHECK(fe_stream_native(stream),
                "CUDA graphs must be captured on a non-default stream. (However, after capture, "
                "it's ok to replay them on the default stream.)");
    check(fe_graph_begin(stream, {first, second}, out_graph));
    captures_under_way++;
    register_state(*out_graph, state_of({}, -1));
  });
}

FERRULE_EXPORT const char *ferrule_torch_graph_end(fe_graph *graph) {
  return guarded([&] {
    captures_under_way--;
    const fe_status status = fe_graph_end(graph);
    if (status == FE_NOT_CAPTURABLE) throw_cuda_error(CudaError::kCaptureSpoilt, fe_last_error());
    if (status == FE_NOT_READY) throw_cuda_error(CudaError::kCaptureUnjoined, fe_last_error());
    check(status);
  });
}

FERRULE_EXPORT const char *ferrule_torch_graph_replay(fe_graph *graph, int64_t index) {
  return guarded([&] {
    const c10::DeviceGuard guard({kDeviceType, static_cast<DeviceIndex>(index)});
    TORCH_CHECK(!capturing_graph(-1), "Cannot prepare for replay during capturing stage.");
    fe_stream *stream = current_stream(-1);
    note_replay_begins(graph);
    fe_debug_hide_waits(true);  // CUDA's replay returns at once.
    const fe_status status = fe_graph_run(graph, stream);
    fe_debug_hide_waits(false);
    if (replay_failure) std::rethrow_exception(std::exchange(replay_failure, nullptr));
    if (status == FE_OUT_OF_RANGE) throw_fault(-1, FE_FAULT_ILLEGAL_ADDRESS, fe_last_error());
    check(status);
  });
}

FERRULE_EXPORT const char *ferrule_torch_graph_destroy(fe_graph *graph) {
  return guarded([&] { check(fe_graph_destroy(graph)); });
}

FERRULE_EXPORT const char *ferrule_torch_capturing_graph(fe_graph **out_graph) {
  return guarded([&] { *out_graph = capturing_graph(-1); });
}

// An external event is not an edge of the graph: each replay records it, or waits for it.
FERRULE_EXPORT const char *ferrule_torch_capture_event(fe_event *event, int64_t is_wait) {
  return guarded([&] {
    capture_call(-1, [event, is_wait] {
      fe_stream *stream = current_stream(-1);
      check(is_wait ? fe_stream_wait(stream, event) : fe_event_record(event, stream));
    });
  });
}

}  // namespace ferrule
