#include "plan.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <c10/util/strides.h>

#include <bit>

#include "compat/tensors.h"
#include "host_call.h"

namespace ferrule {

Layout::Layout(const at::Tensor &tensor)
    : sizes(tensor.sizes()),
      strides(tensor.strides()),
      offset(tensor.storage_offset()),
      storage_bytes(tensor.storage().nbytes()),
      dtype(tensor.scalar_type()),
      lazy_bits(tensor.key_set() & compat::kLazyBits) {}

Layout::Layout(at::IntArrayRef sizes, at::ScalarType dtype) : sizes(sizes), dtype(dtype) {
  at::detail::check_size_nonnegative(sizes);
  restride(at::MemoryFormat::Contiguous);
}

void Layout::restride(at::IntArrayRef dense_strides) {
  strides = dense_strides;
  offset = 0;
  storage_bytes = at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype));
}

void Layout::restride(at::MemoryFormat format) {
  if (format == at::MemoryFormat::Contiguous) return restride(c10::contiguous_strides(sizes));
  restride(format == at::MemoryFormat::ChannelsLast ? c10::get_channels_last_strides_2d(sizes)
                                                    : c10::get_channels_last_strides_3d(sizes));
}

void Layout::restride_like(const at::Tensor &model) {
  if (model.is_non_overlapping_and_dense()) return restride(model.strides());
  restride(at::infer_dense_strides(model.sizes(), model.strides()));
}

bool Layout::describes(const at::Tensor &tensor) const {
  return tensor.sizes().equals(sizes) && tensor.strides().equals(strides) &&
         tensor.storage_offset() == offset && tensor.scalar_type() == dtype &&
         tensor.storage().nbytes() == storage_bytes;
}

at::Tensor Layout::on(c10::Storage storage) const {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(dtype, at::kStrided, storage.device()));
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys | lazy_bits,
                                                               c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

c10::Storage device_storage(c10::DataPtr block, size_t size_bytes) {
  return {c10::Storage::use_byte_size_t(), size_bytes, std::move(block), device_allocator(), true};
}

namespace {

const fe_device_info &card_for(Arguments arguments) {
  for (const at::Tensor *tensor : tensors_in(arguments)) {
    if (is_on_device(*tensor)) return *fe_device_properties(device_at(tensor->device().index()));
  }
  return *fe_device_properties(device_at(-1));
}

// What a temporary's storage owns in place of memory.
struct Lease {
  Plan *plan;  // Null once it is a result.
  size_t block;

  static void end(void *context) {
    const std::unique_ptr<Lease> lease(static_cast<Lease *>(context));
    if (lease->plan) lease->plan->free_temporary(lease->block);
  }
};

at::Tensor without_elements(const Layout &layout, c10::DataPtr owned) {
  return layout.on({c10::Storage::use_byte_size_t(), layout.storage_bytes, std::move(owned)});
}

}  // namespace

Plan::Plan(const OpFacts &op, Arguments arguments, Arguments models)
    : op(op), card(card_for(arguments)), arguments_(arguments) {
  size_t position = 0;
  for (const c10::IValue &value : models) {
    returned_.push_back(map_tensors(value, [&](const at::Tensor &model) {
      if (model.defined()) results.push_back({Layout(model), position});
      if (model.defined() && op.lay_out) op.lay_out(arguments, position, results.back().layout);
      position++;
      return at::Tensor();
    }));
  }
  block_count_ = results.size();
  if (op.allocate) {
    const c10::impl::ExcludeDispatchKeyGuard below_autograd(kAboveKernels);
    op.allocate(arguments, *this);
  }
  arguments_ = {};
  add_results();
  for (size_t block = block_count_; block-- > results.size();) free_temporary(block);
}

const c10::IValue &Plan::named(Arguments arguments, std::string_view name) const {
  static const c10::IValue none;
  const std::optional<int> position = op.handle.schema().argumentIndexWithName(name);
  return position ? arguments[*position] : none;
}

bool Plan::is_added(size_t block) const {
  return std::ranges::find(steps_, block, &Step::block) != steps_.end();
}

void Plan::add_results(size_t count) {
  const bool is_first = steps_.empty();  // Spares a long list the search.
  for (size_t block = 0; count && block < results.size(); block++) {
    if (!is_first && is_added(block)) continue;
    steps_.push_back({block, results[block].layout.storage_bytes});
    count--;
  }
}

size_t Plan::add_temporary(size_t size_bytes) {
  steps_.push_back({block_count_, size_bytes});
  return block_count_++;
}

void Plan::free_temporary(size_t temporary) { steps_.push_back({temporary, std::nullopt}); }

at::Tensor Plan::temporary(const Layout &layout) {
  auto *lease = new Lease{this, add_temporary(layout.storage_bytes)};
  return without_elements(layout, {nullptr, lease, Lease::end, c10::kMeta});
}

at::Tensor Plan::result(size_t position) {
  if (!(op.traits & kHasResults)) {
    for (size_t i = 0; i < arguments_.size(); i++) {
      if (op.writes(i) && arguments_[i].isTensor() && !position--) return arguments_[i].toTensor();
    }
    return {};
  }
  const Result *found = std::ranges::find(results, position, &Result::position);
  if (found == results.end()) return {};
  const size_t block = found - results.begin();
  if (!is_added(block)) steps_.push_back({block, found->layout.storage_bytes});
  return without_elements(found->layout, {nullptr, c10::kMeta});
}

void Plan::keep(const at::Tensor &temporary, size_t position) {
  auto *lease = temporary.storage().data_ptr().cast_context<Lease>(Lease::end);
  if (!lease || !lease->plan) return;
  Step &step = *std::ranges::find(steps_, lease->block, &Step::block);
  if (!(op.traits & kHasResults)) {
    step.size_bytes.reset();
    return;
  }
  Result *found = std::ranges::find(results, position, &Result::position);
  if (found == results.end() || is_added(found - results.begin())) return;
  Layout &layout = found->layout;
  if (temporary.sizes().equals(layout.sizes) && temporary.scalar_type() == layout.dtype) {
    const c10::DispatchKeySet lazy_bits = layout.lazy_bits;
    layout = Layout(temporary);
    layout.lazy_bits = lazy_bits;
  }
  layout.storage_bytes = std::max(layout.storage_bytes, temporary.storage().nbytes());
  step = {static_cast<size_t>(found - results.begin()), layout.storage_bytes};
  lease->plan = nullptr;
}

void Plan::leave_on_host(size_t position) {
  results.erase(std::ranges::find(results, position, &Result::position));
  block_count_ = results.size();
  on_host_ |= uint64_t{1} << position;
}

void Plan::add_action(void (*action)(DeviceIndex)) {
  steps_.push_back({SIZE_MAX, std::nullopt, action});
}

bool Plan::has_temporaries() const {
  return steps_.size() != results.size() || !std::ranges::is_sorted(steps_, {}, &Step::block);
}

Plan::Blocks Plan::allocate(DeviceIndex index) const {
  Blocks blocks;
  blocks.resize(block_count_);
  for (const auto &[block, size_bytes, action] : steps_) {
    if (action) {
      action(index);
    } else {
      blocks[block] = size_bytes ? allocate_on(index, *size_bytes) : c10::DataPtr();
    }
  }
  return blocks;
}

void Plan::allocate_excess(DeviceIndex index) const {
  c10::SmallVector<size_t, 16> block_bytes(block_count_);
  size_t live_bytes = 0, peak_bytes = 0;
  for (const auto &[block, size_bytes, action] : steps_) {
    if (action) {
      action(index);
    } else {
      live_bytes -= std::exchange(block_bytes[block], size_bytes.value_or(0));
      live_bytes += block_bytes[block];
      peak_bytes = std::max(peak_bytes, live_bytes);
    }
  }
  allocate_on(index, peak_bytes - live_bytes);
}

torch::jit::Stack Plan::make_results(DeviceIndex index) const {
  Blocks blocks = allocate(index);
  torch::jit::Stack stack;
  size_t position = 0, next = 0;
  for (const c10::IValue &value : returned_) {
    stack.push_back(map_tensors(value, [&](const at::Tensor &) {
      if (next == results.size() || results[next].position != position++) return at::Tensor();
      const Layout &layout = results[next].layout;
      return layout.on(device_storage(std::move(blocks[next++]), layout.storage_bytes));
    }));
  }
  return stack;
}

namespace {

struct KeptPlan {
  std::vector<int64_t> signature;
  std::shared_ptr<Plan> plan;
};

// The two places that a signature may have, the later plan first.
std::array<KeptPlan, 2> &places_for(uint64_t hash) {
  constexpr int kPlaceBits = 10;
  thread_local std::vector<std::array<KeptPlan, 2>> places(1 << kPlaceBits);
  return places[hash >> (64 - kPlaceBits)];
}

int64_t global_settings() {
  const at::Context &context = at::globalContext();
  return int64_t(c10::get_default_dtype_as_scalartype()) << 2 |
         context.deterministicAlgorithms() << 1 | context.userEnabledCuDNN();
}

}  // namespace

// CUDA must wait for the device before it can size a result, or a temporary, by values. Nothing is
// known of what another library's op does.
Signature::Signature(const OpFacts &op, Arguments arguments)
    : op_(op),
      arguments_(arguments),
      words_{reinterpret_cast<intptr_t>(&op), global_settings()},
      is_complete_(op.waits ? !op.waits(arguments) || (op.meta && !op.allocate)
                            : op.is_aten() && !op.handle.hasTag(at::Tag::dynamic_output_shape)) {
  if (op.settings) words_.push_back(op.settings());
  for (const c10::IValue &argument : arguments) add(argument);
  for (const int64_t word : words_) hash_ = (std::rotl(hash_, 26) ^ word) * 0x9E3779B97F4A7C15U;
}

bool Signature::has_come_before() const {
  thread_local std::vector<uint32_t> seen(1 << 12);
  const auto mark = static_cast<uint32_t>(hash_ >> 20);
  return is_complete_ && std::exchange(seen[hash_ >> 52], mark) == mark;
}

// Each value begins with a word that says its kind, and so how many follow.
void Signature::add(const c10::IValue &value) {
  enum : int64_t { kNothing = -1, kInteger = -2, kFlag = -3, kReal = -4, kList = -5, kText = -6 };
  if (value.isTensor() && value.toTensor().defined()) {
    const c10::TensorImpl &tensor = *value.toTensor().unsafeGetTensorImpl();
    // The host may read an array of its own, such as a mask, without waiting.
    is_complete_ &= compat::is_dense(tensor) && !(tensor.is_cpu() && tensor.dim());
    if (!is_complete_) return;
    words_.append({tensor.dim() << 9 | int64_t(value.toTensor().scalar_type()) << 1 |
                       tensor.is_wrapped_number(),
                   static_cast<int64_t>(tensor.key_set().raw_repr())});
    words_.append(tensor.sizes().begin(), tensor.sizes().end());
    words_.append(tensor.strides().begin(), tensor.strides().end());
    // CUDA's kernels choose their vectors, and so their scratch, by the card and by alignment.
    constexpr int64_t kWidestVectorBytes = 64;
    const auto offset_bytes = static_cast<int64_t>(tensor.storage_offset() * tensor.itemsize());
    if (op_.allocate) words_.append({tensor.device().index(), offset_bytes % kWidestVectorBytes});
  } else if (value.isInt() || value.isBool()) {
    words_.append(
        {value.isInt() ? kInteger : kFlag, value.isInt() ? value.toInt() : value.toBool()});
  } else if (value.isDouble() || value.isComplexDouble()) {
    const c10::complex<double> number = value.toScalar().toComplexDouble();
    words_.append({kReal, value.isDouble(), std::bit_cast<int64_t>(number.real()),
                   std::bit_cast<int64_t>(number.imag())});
  } else if (value.isList()) {
    words_.append({kList, std::ssize(value.toListRef())});
    for (const c10::IValue &item : value.toListRef()) add(item);
  } else if (value.isString()) {
    words_.append({kText, std::ssize(value.toStringRef())});
    words_.append(value.toStringRef().begin(), value.toStringRef().end());
  } else {
    is_complete_ &= value.isNone() || value.isTensor() || value.isGenerator() || value.isDevice();
    words_.push_back(kNothing);
  }
}

std::shared_ptr<Plan> Signature::kept_plan() const {
  if (!is_complete_) return nullptr;
  for (const KeptPlan &kept : places_for(hash_)) {
    if (at::IntArrayRef(words_).equals(kept.signature)) return kept.plan;
  }
  return nullptr;
}

std::shared_ptr<Plan> Signature::plan_temporaries() const {
  if (std::shared_ptr<Plan> kept = kept_plan()) return kept;
  try {
    return make_plan({});
  } catch (const c10::Error &) {
    return nullptr;
  }
}

std::shared_ptr<Plan> Signature::find_plan() const {
  if (std::shared_ptr<Plan> kept = kept_plan()) return kept;
  // The `meta` of indexing is no mere plan: it runs other ops on the indices.
  return op_.meta && !(op_.traits & kHostIndices) ? make_plan(op_.meta(arguments_)) : nullptr;
}

std::shared_ptr<Plan> Signature::make_plan(Arguments models) const {
  auto plan = std::make_shared<Plan>(op_, arguments_, models);
  if (!is_complete_) return plan;
  auto &[later, earlier] = places_for(hash_);
  std::swap(later, earlier);
  later.signature.assign(words_.begin(), words_.end());
  return later.plan = plan;
}

}  // namespace ferrule
