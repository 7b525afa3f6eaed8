#include "chains.h"

#include <c10/core/CPUAllocator.h>
#include <ferrule/debug.h>

#include <cfloat>
#include <map>
#include <unordered_map>

#include "compat/tensors.h"
#include "host_ops.h"

namespace ferrule::chains {
namespace {

// A piece of a temporary stays in the second-level cache.
constexpr int64_t kPieceElements = int64_t{1} << 16;
constexpr size_t kMostInputs = 4;

// A float32 tensor, as the run of memory that it fills.
struct Run {
  c10::Storage storage;
  int64_t count;
  size_t position;  // In its lists. Runs at different positions are independent.
  bool is_written = false, is_result = false;

  bool is_dropped() const { return storage.use_count() == 1; }
};

// One op on the tensors at one position. An input without an address is a number.
struct Link {
  fe_op op;
  uint32_t input_count;
  std::array<fe_addr, kMostInputs> inputs;
  std::array<double, kMostInputs> numbers;
  fe_addr output;
};

// The op's arguments are the inputs, in order.
struct Call {
  fe_op op;
  Arguments arguments;
  bool is_in_place;

  Arguments first_list() const { return arguments[0].toListRef(); }
  const c10::IValue &at(size_t argument, size_t position) const {
    return arguments[argument].isList() ? arguments[argument].toListRef()[position]
                                        : arguments[argument];
  }
};

bool is_float(const c10::IValue &value) {
  return value.isInt() || (value.isDouble() && std::abs(value.toDouble()) <= FLT_MAX);
}

bool is_run(const at::Tensor &tensor, c10::Device device) {
  return tensor.defined() && compat::is_dense(tensor) && tensor.device() == device &&
         tensor.scalar_type() == at::kFloat && tensor.numel() &&
         tensor.is_non_overlapping_and_dense() && !tensor.is_neg() && !tensor._is_zerotensor() &&
         fits_storage(*tensor.unsafeGetTensorImpl());
}

bool lie_alike(const at::Tensor &first, const at::Tensor &second) {
  return first.sizes() == second.sizes() &&
         (first.strides() == second.strides() || (first.is_contiguous() && second.is_contiguous()));
}

// Any other call, a bad one included, is left to the op's own kernel.
bool can_defer(const Call &call) {
  const Arguments models = call.first_list();
  if (models.empty() || !is_on_device(models[0].toTensor())) return false;
  const c10::Device device = models[0].toTensor().device();
  if (capturing_graph(device.index()) ||
      !fe_device_properties(device_at(device.index()))->is_host_addressable) {
    return false;
  }
  for (size_t argument = 0; argument < call.arguments.size(); argument++) {
    const c10::IValue &given = call.arguments[argument];
    if (given.isList() && given.toListRef().size() != models.size()) return false;
    for (size_t i = 0; i < models.size(); i++) {
      const c10::IValue &value = call.at(argument, i);
      const bool is_fit = value.isTensor() ? is_run(value.toTensor(), device) &&
                                                 lie_alike(value.toTensor(), models[i].toTensor())
                                           : is_float(value);
      if (!is_fit) return false;
    }
  }
  return true;
}

class Chain {
 public:
  // False, with nothing added, if the call's tensors overlap those at other positions.
  bool admit(const Call &call) {
    const DeviceIndex index = call.first_list()[0].toTensor().device().index();
    if (!runs_.empty() && index != index_) return false;
    index_ = index;
    for (size_t argument = 0; argument < call.arguments.size(); argument++) {
      for (size_t i = 0; i < call.first_list().size(); i++) {
        const c10::IValue &value = call.at(argument, i);
        if (!value.isTensor()) break;
        // This ends the sharing of a lazy clone.
        if (call.is_in_place && !argument) value.toTensor().mutable_data_ptr();
        if (!hold(value.toTensor(), i)) return false;
      }
    }
    return true;
  }

  // Returns the results, of a call that has been admitted.
  std::vector<at::Tensor> add(const Call &call) {
    std::vector<at::Tensor> results;
    for (const c10::IValue &model : call.first_list()) {
      if (call.is_in_place) {
        model.toTensor().unsafeGetTensorImpl()->bump_version();
        continue;
      }
      Layout layout(model.toTensor());
      layout.restride_like(model.toTensor());
      results.push_back(layout.on(
          device_storage(allocate_on(index_, layout.storage_bytes), layout.storage_bytes)));
    }
    links_.resize(std::max(links_.size(), call.first_list().size()));
    for (size_t i = 0; i < call.first_list().size(); i++) {
      Link link{call.op, static_cast<uint32_t>(call.arguments.size())};
      for (size_t k = 0; k < link.input_count; k++) {
        const c10::IValue &value = call.at(k, i);
        if (value.isTensor()) {
          link.inputs[k] = address_of(value.toTensor().const_data_ptr());
        } else {
          link.numbers[k] = value.toScalar().toFloat();
        }
      }
      if (!call.is_in_place) hold(results[i], i)->is_result = true;
      link.output = call.is_in_place ? link.inputs[0] : address_of(results[i].const_data_ptr());
      runs_.at(link.output).is_written = true;
      links_[i].push_back(link);
    }
    return results;
  }

  // Such memory would be free by now, had the ops run at once.
  bool keeps_memory() const {
    return std::ranges::any_of(runs_, [](const auto &each) { return each.second.is_dropped(); });
  }

  bool is_empty() const { return runs_.empty(); }

  void compute() const {
    if (links_.empty()) return;
    HostCall call(index_);
    for (const auto &[address, run] : runs_) {
      const size_t size_bytes = run.count * sizeof(float);
      if (run.is_written && !is_temporary(run))
        check(fe_memory_prepare_write(address, size_bytes, size_bytes));
    }
    std::vector<int64_t> ends;  // Of each position's elements, were they all in one row.
    ends.reserve(links_.size());
    for (const std::vector<Link> &links : links_)
      ends.push_back((ends.empty() ? 0 : ends.back()) + count_of(links));
    host_ops::share_out(ends.back(), kPieceElements, [&](int64_t first, int64_t end) {
      Worker worker;
      for (size_t i = std::ranges::upper_bound(ends, first) - ends.begin(); first < end; i++) {
        const int64_t start = i ? ends[i - 1] : 0;
        compute_part(links_[i], first - start, std::min(ends[i], end) - start, worker);
        first = ends[i];
      }
    });
    call.finish();
  }

 private:
  // A thread's own memory, which is used again for each piece.
  struct Worker {
    std::vector<c10::DataPtr> temporaries;
    std::vector<fe_tensor> operands;
    std::vector<fe_op_call> calls;
  };

  // Nobody will read it, so its own memory need never be touched.
  static bool is_temporary(const Run &run) { return run.is_result && run.is_dropped(); }

  int64_t count_of(const std::vector<Link> &links) const { return runs_.at(links[0].output).count; }

  Run *hold(const at::Tensor &tensor, size_t position) {
    const fe_addr start = address_of(tensor.const_data_ptr());
    const bool has_links = position < links_.size() && !links_[position].empty();
    if (has_links && count_of(links_[position]) != tensor.numel()) return nullptr;
    const auto next = runs_.lower_bound(start);
    if (next != runs_.end() && next->first == start) {
      Run &run = next->second;
      return run.position == position && run.count == tensor.numel() ? &run : nullptr;
    }
    if (next != runs_.end() && next->first < start + tensor.nbytes()) return nullptr;
    if (next != runs_.begin()) {
      const auto &[address, run] = *std::prev(next);
      if (start < address + run.count * sizeof(float)) return nullptr;
    }
    return &runs_.emplace_hint(next, start, Run{tensor.storage(), tensor.numel(), position})
                ->second;
  }

  void compute_part(const std::vector<Link> &links, int64_t first, int64_t end,
                    Worker &worker) const {
    std::unordered_map<fe_addr, fe_addr> moved;
    for (const Link &link : links) {
      if (moved.contains(link.output) || !is_temporary(runs_.at(link.output))) continue;
      if (worker.temporaries.size() == moved.size()) {
        worker.temporaries.push_back(
            c10::GetDefaultCPUAllocator()->allocate(kPieceElements * sizeof(float)));
      }
      moved.emplace(link.output, address_of(worker.temporaries[moved.size()].get()));
    }
    worker.operands.resize(links.size() * (kMostInputs + 1));
    worker.calls.resize(links.size());
    for (; first < end; first += kPieceElements) {
      const auto piece = [&](fe_addr address) {
        const auto found = moved.find(address);
        return fe_tensor{
            .kind = FE_ARRAY,
            .dtype = FE_FLOAT32,
            .address = found != moved.end() ? found->second : address + first * sizeof(float),
            .rank = 1,
            .sizes = {std::min(kPieceElements, end - first)},
            .strides = {1}};
      };
      for (size_t i = 0; i < links.size(); i++) {
        const Link &link = links[i];
        fe_tensor *operands = &worker.operands[i * (kMostInputs + 1)];
        for (size_t k = 0; k < link.input_count; k++)
          operands[k] = link.inputs[k] ? piece(link.inputs[k]) : fe_tensor_real(link.numbers[k]);
        operands[kMostInputs] = piece(link.output);
        worker.calls[i] = {sizeof(fe_op_call),    link.op, link.input_count, 1, operands,
                           operands + kMostInputs};
      }
      check(fe_op_run_chain_on_host(worker.calls.data(), worker.calls.size()));
    }
  }

  DeviceIndex index_ = 0;
  std::map<fe_addr, Run> runs_;
  std::vector<std::vector<Link>> links_;  // For each position.
};

thread_local Chain *this_chain;

// Nothing for an op that joins no chain.
std::optional<fe_op> op_for(const c10::FunctionSchema &schema) {
  static const std::unordered_map<std::string_view, fe_op> kOps = {
      {"add", FE_OP_ADD},         {"mul", FE_OP_MUL},         {"div", FE_OP_DIV},
      {"lerp", FE_OP_LERP},       {"addcmul", FE_OP_ADDCMUL}, {"addcdiv", FE_OP_ADDCDIV},
      {"maximum", FE_OP_MAXIMUM}, {"sqrt", FE_OP_SQRT},       {"neg", FE_OP_NEG},
      {"abs", FE_OP_ABS}};
  constexpr std::string_view kPrefix = "aten::_foreach_";
  std::string_view name = schema.name();
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.remove_prefix(kPrefix.size());
  if (name.ends_with('_')) name.remove_suffix(1);
  const std::string &form = schema.overload_name();
  const auto found = kOps.find(name);
  const bool is_known = form.empty() || form == "List" || form == "Scalar" || form == "ScalarList";
  // CUDA divides by one number by multiplying.
  if (found == kOps.end() || !is_known || (name == "div" && form == "Scalar")) return std::nullopt;
  return name == "add" && form == "List" ? FE_OP_ADD_SCALED : found->second;
}

class Deferring final : public c10::OperatorKernel {
 public:
  Deferring(fe_op op, c10::KernelFunction at_once) : op_(op), at_once_(std::move(at_once)) {}

  void operator()(const c10::OperatorHandle &handle, c10::DispatchKeySet keys,
                  torch::jit::Stack *stack) {
    const c10::FunctionSchema &schema = handle.schema();
    const Call call{op_, torch::jit::last(*stack, schema.arguments().size()),
                    schema.returns().empty()};
    if (!this_chain || !can_defer(call) || !admit(call)) {
      finish();
      return at_once_.callBoxed(handle, keys, stack);
    }
    std::vector<at::Tensor> results = this_chain->add(call);
    torch::jit::drop(*stack, schema.arguments().size());
    if (!call.is_in_place) stack->emplace_back(std::move(results));
  }

 private:
  static bool admit(const Call &call) {
    if (!call.is_in_place && this_chain->keeps_memory()) finish();
    if (this_chain->admit(call)) return true;
    finish();
    return this_chain->admit(call);
  }

  fe_op op_;
  c10::KernelFunction at_once_;
};

}  // namespace

c10::KernelFunction deferring(const c10::OperatorHandle &op, c10::KernelFunction kernel) {
  const std::optional<fe_op> elementwise = op_for(op.schema());
  if (!elementwise) return kernel;
  return c10::KernelFunction::makeFromBoxedFunctor(
      std::make_unique<Deferring>(*elementwise, std::move(kernel)));
}

void finish() {
  if (this_chain && !this_chain->is_empty()) std::exchange(*this_chain, {}).compute();
}

// Until the end, this thread must reach the device's memory through ops alone.
FERRULE_EXPORT const char *ferrule_torch_begin_chain() {
  return guarded([] {
    // Watchers must see each op's work as it is called. Within an op, they seem to be off.
    if (this_chain || fe_debug_is_watching()) return;
    this_chain = new Chain;
    under_way++;
  });
}

FERRULE_EXPORT const char *ferrule_torch_end_chain() {
  return guarded([] {
    if (!this_chain) return;
    const std::unique_ptr<Chain> chain(std::exchange(this_chain, nullptr));
    under_way--;
    chain->compute();
  });
}

}  // namespace ferrule::chains
