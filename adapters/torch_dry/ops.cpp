// Follows values through ops. PyTorch's CUDA code runs first, with every check and allocation. If
// an op then turns out to have launched kernels of its own, their outputs are computed on the CPU,
// or else become unknown. Those kernels are also charged for. Ops that only call others need
// nothing.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <ATen/record_function.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <unordered_map>

#include "costs.h"
#include "launches.h"

namespace ferrule::dry {
namespace {

struct Op {
  std::string name, overload;
  std::optional<c10::OperatorHandle> handle;  // Only ATen's, which can be run on the CPU.
  size_t argument_count = 0, result_count = 0;
  uint64_t written = 0, outs = 0, generators = 0;  // A bit for each argument.
  uint64_t aliased_results = 0;
  bool is_random = false, is_download = false;
  Rule rule;
  c10::FunctionSchema schema{"", "", {}, {}};  // A copy, for an extension may withdraw its own.
  Costing costing;
};

Op describe(const at::RecordFunction &record) {
  Op op{record.name(), record.overload_name()};
  const auto handle = c10::Dispatcher::singleton().findSchema({op.name, op.overload});
  if (!handle) return op;
  const c10::FunctionSchema &schema = handle->schema();
  op.argument_count = schema.arguments().size();
  op.result_count = schema.returns().size();
  for (size_t i = 0; i < std::min<size_t>(op.argument_count, 64); i++) {
    const c10::Argument &argument = schema.arguments()[i];
    const uint64_t bit = uint64_t{1} << i;
    if (argument.alias_info() && argument.alias_info()->isWrite()) op.written |= bit;
    if (argument.is_out()) op.outs |= bit;
    if (argument.name() == "generator") op.generators |= bit;
  }
  for (size_t i = 0; i < std::min<size_t>(op.result_count, 64); i++) {
    if (schema.returns()[i].alias_info()) op.aliased_results |= uint64_t{1} << i;
  }
  op.is_random = handle->hasTag(at::Tag::nondeterministic_seeded);
  op.is_download = op.name == "aten::copy_" || op.name == "aten::_local_scalar_dense";
  op.rule = rule_for(op.name);
  op.schema = schema;
  op.costing = costing_for(*handle);
  // An op that draws without a generator would disturb the CPU's.
  if (op.name.starts_with("aten::") && (!op.is_random || op.generators)) op.handle = handle;
  return op;
}

// A name's address stands for its schema, for as long as that is registered.
const Op &op_of(const at::RecordFunction &record) {
  thread_local std::unordered_map<const char *, Op> ops;
  Op &op = ops[record.name()];
  if (op.name != record.name() || op.overload != record.overload_name()) op = describe(record);
  return op;
}

bool has_bit(uint64_t bits, size_t position) { return position < 64 && bits >> position & 1; }

template <typename Map>
c10::IValue map_tensors(const c10::IValue &value, const Map &map) {
  if (value.isTensor()) return value.toTensor().defined() ? map(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList mapped(value.toList().elementType());
  for (const c10::IValue &item : value.toListRef()) mapped.push_back(map_tensors(item, map));
  return mapped;
}

// Draws on the device are not the GPU's, but they are the same in every run.
at::Generator private_generator() {
  thread_local const at::Generator generator = at::detail::createCPUGenerator(0);
  return generator;
}

class Call : public at::ObserverContext {
 public:
  Call(const Op &op, Values arguments);
  void finish(Values results);

  static thread_local Call *innermost;
  Call *const outer = innermost;

 private:
  bool ignores(size_t position, const at::Tensor &tensor) const;
  fe_certainty weigh_inputs() const;
  void set_rules();
  std::vector<c10::IValue> compute();
  void settle(Values results);
  void charge(Values results, uint64_t own_kernel_count) const;

  const Op &op_;
  const std::vector<c10::IValue> arguments_;
  fe_value_thread &thread_ = *fe_values_thread();
  const fe_value_rules outer_rules_ = thread_.rules;
  const uint64_t first_kernel_ = thread_.kernel_count;
  const int exception_count_ = std::uncaught_exceptions();
  uint64_t inner_kernel_count_ = 0;
  fe_open_op launches_{.is_extension = !op_.name.starts_with("aten::")};
  fe_certainty certainty_ = FE_UNKNOWN;
  // The arguments that it writes, as they were before it ran; after `compute`, as it leaves them.
  std::vector<c10::IValue> written_;
  std::vector<c10::IValue> computed_;
};

thread_local Call *Call::innermost;

bool Call::ignores(size_t position, const at::Tensor &tensor) const {
  if (has_bit(op_.outs, position)) return true;
  if (position) return op_.rule.flags & Rule::kFillsOthers && has_bit(op_.written, position);
  return op_.rule.flags & Rule::kOverwrites ||
         (op_.rule.flags & Rule::kScatters && !tensor.is_floating_point() &&
          certainty_of(tensor) == FE_UNKNOWN);
}

fe_certainty Call::weigh_inputs() const {
  if (!op_.handle) return FE_UNKNOWN;
  fe_certainty least = op_.is_random ? FE_GUESSED : FE_KNOWN;
  for (size_t i = 0; i < arguments_.size() && least != FE_UNKNOWN; i++) {
    for_each_tensor(arguments_[i], [&](const at::Tensor &tensor) {
      fe_certainty certainty = FE_UNKNOWN;
      if (!tensor.is_cuda()) {
        if (tensor.is_cpu() && !tensor.requires_grad() && !is_blank(tensor)) certainty = FE_KNOWN;
      } else if (is_plain(tensor)) {
        if (is_small(tensor)) certainty = ignores(i, tensor) ? FE_KNOWN : certainty_of(tensor);
        if (op_.rule.flags & Rule::kCompares && tensor.numel() == 1) {
          certainty = std::min(certainty_of(tensor), FE_GUESSED);
          if (has_bit(op_.outs, i)) certainty = FE_KNOWN;
        }
      }
      least = std::max(least, certainty);
    });
  }
  return least;
}

Call::Call(const Op &op, Values arguments) : op_(op), arguments_(arguments.vec()) {
  certainty_ = weigh_inputs();
  // A graph's replays would not compute these again.
  if (certainty_ != FE_UNKNOWN &&
      c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) {
    certainty_ = FE_UNKNOWN;
  }
  const Unseen unseen;
  if (certainty_ != FE_UNKNOWN && op_.written) {
    written_.resize(arguments_.size());
    for (size_t i = 0; i < arguments_.size(); i++) {
      if (!has_bit(op_.written, i)) continue;
      written_[i] = map_tensors(arguments_[i], [&](const at::Tensor &tensor) {
        const at::TensorOptions options(tensor.scalar_type());
        if (has_bit(op_.outs, i)) return at::empty({0}, options);
        const bool is_fresh = !tensor.is_cuda() || ignores(i, tensor);
        return is_fresh ? at::zeros(tensor.sizes(), options) : on_host(tensor).clone();
      });
    }
  }
  set_rules();
  innermost = this;
  *fe_launches_open_op() = &launches_;
}

void Call::set_rules() {
  fe_value_rules &rules = thread_.rules;
  if (op_.rule.size) {
    computed_ = compute();
    rules = {rules.largest_kept_bytes, static_cast<uint64_t>(op_.rule.size(arguments_, computed_)),
             sizeof rules.pattern, true};
    if (!op_.rule.assumption) return;
    if (computed_.empty()) fe_tally_note(FE_NOTE_UNKNOWN_SHAPE, op_.rule.assumption, true);
    if (!computed_.empty() && certainty_ == FE_GUESSED) {
      fe_tally_note(FE_NOTE_UNKNOWN_SHAPE, "it follows from values that were made up", true);
    }
    return;
  }
  // Within a factorisation that asks for a size, the check of its status reads no size.
  if (op_.rule.flags & Rule::kReportsStatus) rules.is_size = false;
  if (op_.rule.flags & Rule::kOverwrites) {
    const at::Tensor &target = arguments_[0].toTensor();
    rules.largest_kept_bytes = largest_kept_bytes(target);
    if (op_.is_download && arguments_[1].toTensor().requires_grad()) rules.largest_kept_bytes = 0;
  }
  if (!op_.is_download || rules.is_size) return;
  const at::Tensor &source = arguments_[op_.argument_count > 1].toTensor();
  if (!source.is_cuda() || (op_.argument_count > 1 && arguments_[0].toTensor().is_cuda())) return;
  // A copy converts on one side or the other, and the nested copy then has one dtype.
  const at::Tensor element = stand_in_for(source.scalar_type());
  rules.pattern = 0;
  rules.pattern_bytes = std::min(element.itemsize(), sizeof rules.pattern);
  std::memcpy(&rules.pattern, element.const_data_ptr(), rules.pattern_bytes);
}

// Gives its results and then `written_`, or nothing if they cannot be known.
std::vector<c10::IValue> Call::compute() {
  if (certainty_ == FE_UNKNOWN || !op_.handle) return {};
  // The CPU's kernel crashes on rows that CUDA's takes: it loads whole, aligned vectors.
  if (op_.name == "aten::_weight_int8pack_mm") return {};
  const c10::OperatorHandle handle = *op_.handle;
  torch::jit::Stack stack;
  for (size_t i = 0; i < arguments_.size(); i++) {
    const c10::IValue &argument = arguments_[i];
    if (has_bit(op_.written, i)) {
      stack.push_back(written_[i]);
    } else if (has_bit(op_.generators, i)) {
      stack.emplace_back(private_generator());
    } else if (argument.isDevice()) {
      stack.emplace_back(c10::Device(c10::kCPU));
    } else {
      stack.push_back(map_tensors(argument, [&](const at::Tensor &tensor) {
        if (!tensor.is_cuda()) return tensor;
        if (certainty_of(tensor) == FE_UNKNOWN) {
          return stand_in_for(tensor.scalar_type()).expand(tensor.sizes());
        }
        // Only CUDA's histogram takes integers.
        const bool needs_floats = op_.name == "aten::histc" && !tensor.is_floating_point();
        return needs_floats ? on_host(tensor).to(at::kDouble) : on_host(tensor);
      }));
    }
  }
  try {
    handle.callBoxed(stack);
  } catch (const c10::Error &) {
    return {};  // The CPU has no such kernel, or cannot make sense of a guess.
  }
  stack.insert(stack.end(), written_.begin(), written_.end());
  return stack;
}

void Call::settle(Values results) {
  // Each output, and its place among what `compute` gives.
  std::vector<std::pair<const c10::IValue *, size_t>> outputs;
  for (size_t i = 0; i < results.size(); i++) {
    if (!has_bit(op_.aliased_results, i)) outputs.emplace_back(&results[i], i);
  }
  for (size_t i = 0; i < arguments_.size(); i++) {
    if (has_bit(op_.written, i)) outputs.emplace_back(&arguments_[i], op_.result_count + i);
  }
  bool is_wanted = computed_.empty();
  for (const auto &[output, place] : outputs) {
    for_each_tensor(*output, [&](const at::Tensor &tensor) {
      // Random numbers stand for data and weights, unless they are indices or masks.
      is_wanted &= is_plain(tensor) && is_small(tensor) &&
                   !(op_.is_random && (tensor.is_floating_point() || tensor.is_complex()));
    });
  }
  if (is_wanted) computed_ = compute();
  for (const auto &[output, place] : outputs) {
    std::vector<at::Tensor> values;
    if (place < computed_.size()) {
      for_each_tensor(computed_[place], [&](const at::Tensor &each) { values.push_back(each); });
    }
    size_t next = 0;
    for_each_tensor(*output, [&](const at::Tensor &tensor) {
      const at::Tensor *value = next < values.size() ? &values[next++] : nullptr;
      if (!is_plain(tensor)) return;
      if (value && value->sizes() == tensor.sizes()) {
        store(tensor, *value, certainty_);
      } else if (op_.rule.flags & Rule::kReportsStatus && tensor.scalar_type() == at::kInt) {
        store(tensor, at::zeros({}), FE_GUESSED);
      } else if (op_.rule.flags & Rule::kFindsNothing && tensor.numel() == 1) {
        fe_values_doubt(tensor.const_data_ptr());
      } else {
        forget(tensor);
      }
    });
  }
}

// Beside a library's kernel, those of an op that computes only prepare its operands.
void Call::charge(Values results, uint64_t own_kernel_count) const {
  const Operands operands{op_.schema, arguments_, results, launches_.launch_count};
  const bool is_described = op_.costing.describe && own_kernel_count == launches_.launch_count;
  const fe_cost cost =
      is_described ? op_.costing.describe(operands) : cost_of_traffic(op_.costing, operands);
  fe_launches_charge(launches_.stream, op_.name.c_str(), &cost, launches_.launch_count);
}

void Call::finish(Values results) {
  innermost = outer;
  *fe_launches_open_op() = outer ? &outer->launches_ : nullptr;
  thread_.rules = outer_rules_;
  const uint64_t kernel_count = thread_.kernel_count - first_kernel_;
  if (outer) outer->inner_kernel_count_ += kernel_count;
  if (std::uncaught_exceptions() > exception_count_ || results.size() < op_.result_count) return;
  results = results.slice(results.size() - op_.result_count);
  const Unseen unseen;
  if (launches_.launch_count) charge(results, kernel_count - inner_kernel_count_);
  if (kernel_count > inner_kernel_count_) settle(results);
  if (op_.rule.guess) op_.rule.guess(arguments_, results);
  if (op_.is_download && op_.argument_count > 1 && certainty_ == FE_UNKNOWN) {
    const at::Tensor &source = arguments_[1].toTensor();
    if (is_plain(source) && certainty_of(source) == FE_UNKNOWN)
      note_download(arguments_[0].toTensor());
  }
}

thread_local int depth;

std::unique_ptr<at::ObserverContext> begin_op(const at::RecordFunction &record) {
  const Untimed untimed;
  if (!depth++) begin_allocating();
  const Op &op = op_of(record);
  const Values inputs(record.inputs().data(), record.inputs().size());
  if (inputs.size() < op.argument_count) return nullptr;
  const Values arguments = inputs.slice(inputs.size() - op.argument_count);
  // A subclass runs ops of its own on the tensors that it wraps.
  bool is_on_device = false, has_subclass = false;
  for (const c10::IValue &argument : arguments) {
    is_on_device |= argument.isDevice() && argument.toDevice().is_cuda();
    for_each_tensor(argument, [&](const at::Tensor &tensor) {
      has_subclass |= tensor.key_set().has(c10::DispatchKey::Python);
      is_on_device |= tensor.key_set().has_backend(c10::BackendComponent::CUDABit);
    });
  }
  return is_on_device && !has_subclass ? std::make_unique<Call>(op, arguments) : nullptr;
}

void end_op(const at::RecordFunction &record, at::ObserverContext *call) {
  const Untimed untimed;
  if (!--depth) end_allocating();
  if (call) static_cast<Call *>(call)->finish(record.outputs());
}

}  // namespace

FERRULE_EXPORT void ferrule_dry_install() {
  install_blanks();
  at::addGlobalCallback(at::RecordFunctionCallback(begin_op, end_op)
                            .needsInputs(true)
                            .needsOutputs(true)
                            .scopes({at::RecordScope::FUNCTION}));
}

}  // namespace ferrule::dry
