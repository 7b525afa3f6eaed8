#include "host.h"

#include <c10/core/CPUAllocator.h>
#include <sys/sysinfo.h>

#include "compat/tensors.h"
#include "memory_terms.h"

namespace ferrule {
namespace {

// Too big for the device, and a danger to the machine: no CPU kernel should be allowed to try.
bool is_hopeless(DeviceIndex index, size_t size_bytes) {
  struct sysinfo machine;
  if (size_bytes < (size_t{1} << 30) || sysinfo(&machine) != 0) return false;
  if (size_bytes < machine.totalram * machine.mem_unit / 4) return false;
  auto stats = sized<fe_memory_stats>();
  check(fe_memory_get_stats(device_at(index), &stats));
  const uint64_t total_bytes = fe_device_properties(device_at(index))->total_bytes;
  return size_bytes > total_bytes - stats.allocated_bytes.all.current;
}

// Results without a plan are adopted as they are, in order, which is also the plan of an op without
// rules. Making one then pays only if it will spare a large copy, or many.
bool needs_plan(const Op &op, const Signature &signature, Arguments results) {
  constexpr size_t kLargeBytes = size_t{16} << 10;
  bool is_wanted = op.lay_out || op.allocate || op.traits & kRegular || signature.has_come_before();
  for (const at::Tensor *result : tensors_in(results)) {
    const bool is_own = compat::is_dense(*result) && result->is_cpu() && result->use_count() == 1 &&
                        result->storage().use_count() == 1;
    if (!is_own) return false;
    is_wanted |= result->nbytes() >= kLargeBytes;
  }
  return is_wanted;
}

}  // namespace

void CallKind::add(Arguments arguments) {
  if (bits_ && op_.is_simple && !op_.is_simple(tensors_in(arguments))) bits_ = 0;
  for (size_t i = 0; bits_ && i < arguments.size(); i++) {
    const c10::IValue &value = arguments[i];
    const at::Tensor *last = nullptr;  // A list may be long, and its length makes no difference.
    for_each_tensor(value, [&](const at::Tensor &tensor) {
      if (!last || last->dtype() != tensor.dtype()) add(tensor);
      last = &tensor;
    });
    if (value.isBool() &&
        op_.handle.schema().arguments()[i].type()->kind() == c10::TypeKind::BoolType) {
      add(value.toBool());
    } else if (value.isScalar() && op_.uses[i]) {
      add(value.toScalar());
    } else if (value.isInt() && op_.handle.schema().arguments()[i].name() == "dtype") {
      add(std::optional(value.toScalarType()));
    }
  }
}

// The CPU converts an input before it lays out the result, which changes the strides of one with
// gaps. A widened op's result comes after all its kernel's scratch. Rules cut short a call that has
// no elements, so it does not speak for others.
void CallKind::learn(Arguments arguments, const Plan &plan) const {
  uint64_t turns = 0;
  for (const Plan::Result &result : plan.results) {
    const size_t turn = result.turn.value_or(kTurnBits);
    if (!bits_ || turn >= kTurnBits || turns >> turn) return;
    turns |= uint64_t{1} << turn;
  }
  const auto is_widened = [&](at::ScalarType dtype) {
    return dtype == at::kComplexHalf || (op_.traits & kWidens && is_narrow(dtype));
  };
  if (!turns || is_widened(plan.results[0].layout.dtype)) return;
  if (plan.has_temporaries() && !(op_.traits & kBlas)) return;
  for (const at::Tensor *input : tensors_in(arguments)) {
    if (op_.is_simple && !input->numel()) return;
    const bool is_kept =
        input->is_floating_point() && input->scalar_type() == plan.results[0].layout.dtype;
    if (is_widened(input->scalar_type()) || (!is_kept && !input->is_non_overlapping_and_dense()))
      return;
  }
  std::vector<std::atomic<uint64_t>> &known = op_.known_kinds;
  const auto unused = std::find(known.begin(), known.end(), uint64_t{0});
  (unused != known.end() ? *unused : known[bits_ % known.size()]) = bits_ << kTurnBits | turns;
}

void Steering::follow(std::shared_ptr<Plan> given) {
  if (!given) return;
  plan = std::move(given);
  blocks_ = plan->allocate(call_.index());
  for (size_t i = 0; !call_.is_staged() && i < plan->results.size(); i++) {
    const size_t size_bytes = plan->results[i].layout.storage_bytes;
    check(fe_memory_prepare_write(address_of(blocks_[i].get()), size_bytes, size_bytes));
    unlent_.push_back(blocks_[i].get());
  }
}

// Until a result's turn is known, the first allocation of its size gets its block.
void *Steering::borrow(size_t size_bytes) {
  for (size_t i = 0; i < unlent_.size(); i++) {
    const Plan::Result &result = plan->results[i];
    if (unlent_[i] && result.layout.storage_bytes == size_bytes &&
        result.turn.value_or(turns_.size()) == turns_.size()) {
      return std::exchange(unlent_[i], nullptr);
    }
  }
  return nullptr;
}

c10::DataPtr Steering::allocate(size_t size_bytes) {
  if (!plan && !call_.is_staged() && is_hopeless(call_.index(), size_bytes)) {
    return call_.draw(size_bytes);
  }
  const c10::DeleterFnPtr keep = [](void *) {};
  void *lent = borrow(size_bytes);
  c10::DataPtr data =
      lent ? c10::DataPtr(lent, lent, keep, c10::kCPU) : allocate_scratch(call_, size_bytes);
  if (turns_.size() < kMostTurns) turns_.push_back(data.get());
  return data;
}

// The result, laid out as planned if it has the planned shape, and lying in no block but its own.
at::Tensor Steering::conform(at::Tensor result, size_t block) {
  const void *data = result.storage().data();
  const bool is_planned = block < plan->results.size();
  const Layout *layout = is_planned ? &plan->results[block].layout : nullptr;
  const bool fits = layout && layout->describes(result);
  const auto is_under = [&](const c10::DataPtr &each) { return data && each.get() == data; };
  if (is_planned && data) {
    // Latest first: freed scratch may have had the same address.
    const auto found = std::find(turns_.rbegin(), turns_.rend(), data);
    plan->results[block].turn = fits ? turns_.rend() - found - 1 : kNever;
  }
  if (fits && is_under(blocks_[block])) return result;
  if (std::ranges::any_of(blocks_, is_under)) {
    result = Layout(result).allocate(c10::GetCPUAllocator());
    memcpy(result.storage().mutable_data(), data, result.storage().nbytes());
  }
  if (fits || !layout || !result.sizes().equals(layout->sizes)) return result;
  return layout->allocate(c10::GetCPUAllocator()).copy_(result);
}

void Steering::settle(torch::jit::Stack &results) {
  const auto change_each = [&](auto &&change) {
    size_t position = 0;
    for (c10::IValue &value : results) {
      value = map_tensors(std::move(value), [&](at::Tensor result) {
        const size_t own = position++;
        if (!plan || !result.defined()) return call_.adopt(std::move(result));
        if (plan->is_left_on_host(own)) return result;
        const auto *found = std::ranges::find(plan->results, own, &Plan::Result::position);
        return change(std::move(result), found - plan->results.begin());
      });
    }
  };
  // No block is filled until every result is out of the others'.
  if (plan)
    change_each([&](at::Tensor result, size_t block) { return conform(std::move(result), block); });
  change_each([&](at::Tensor result, size_t block) {
    const bool fits = block < plan->results.size() && plan->results[block].layout.describes(result);
    return call_.adopt(std::move(result), fits ? std::move(blocks_[block]) : c10::DataPtr());
  });
}

torch::jit::Stack run_on_host(const Op &op, DeviceIndex index, Arguments arguments) {
  CallKind kind(op);
  kind.add(arguments);
  const uint32_t turns = kind.find_turns();
  if (turns || !(op.traits & kHasResults)) {
    HostCall call(index);
    call.drawn_turns = turns;
    torch::jit::Stack results = op.compute(call, arguments);
    Steering(call).settle(results);
    if (turns && op.traits & kBlas) use_blas_workspace(index, library_for(tensors_in(arguments)));
    return results;
  }
  const Signature signature(op, arguments);
  std::shared_ptr<Plan> plan = signature.find_plan();
  HostCall call(index);
  Steering steering(call);
  steering.follow(std::move(plan));
  torch::jit::Stack results = op.compute(call, arguments);
  if (!steering.plan && needs_plan(op, signature, results))
    steering.follow(signature.make_plan(results));
  steering.settle(results);
  if (steering.plan && !call.is_staged()) kind.learn(arguments, *steering.plan);
  return results;
}

}  // namespace ferrule
