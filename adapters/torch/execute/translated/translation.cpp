#include "translation.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>
#include <c10/core/DeviceGuard.h>

#include <unordered_map>

#include "compat/tensors.h"
#include "tf32.h"

namespace ferrule::translated {
namespace {

// What an op's functional, in-place and out= forms have in common.
std::string family_of(const c10::FunctionSchema &schema) {
  std::string family = schema.name();
  if (family.ends_with('_')) family.pop_back();
  for (const c10::Argument &argument : schema.arguments()) {
    if (!argument.is_out()) family += " " + argument.type()->str();
  }
  return family;
}

bool is_taken(const Tensor &tensor, Takes takes, bool is_first) {
  if (!is_plain(tensor) || tensor.dim() > FE_MAX_RANK) return false;
  const at::ScalarType dtype = tensor.scalar_type();
  const Takes least = !runtime_dtype(dtype)                     ? Takes::kAnything
                      : c10::isBarebonesUnsignedType(dtype)     ? Takes::kUnsigned
                      : !is_first || c10::isFloatingType(dtype) ? Takes::kFloats
                      : dtype == at::kBool                      ? Takes::kOrdinary
                                                                : Takes::kReals;
  return takes >= least;
}

bool are_taken(const Op &op, Arguments arguments, Takes takes) {
  bool is_first = true, is_all_taken = true;
  for (size_t i = 0; i < arguments.size(); i++) {
    for_each_tensor(arguments[i], [&](const Tensor &tensor) {
      is_all_taken &= is_taken(tensor, takes, std::exchange(is_first, false));
      // This ends the sharing of a lazy clone.
      if (is_all_taken && op.writes(i)) tensor.storage().mutable_data();
    });
  }
  return is_all_taken;
}

}  // namespace

const Translation *find_translation(const c10::FunctionSchema &schema) {
  static const auto families = [] {
    std::unordered_map<std::string, const Translation *> rows;
    for (const TranslationSet *set = TranslationSet::first; set; set = set->next) {
      for (const Translation &row : set->rows) {
        if (const auto op = find_aten_op(row.name)) rows[family_of(op->schema())] = &row;
      }
    }
    return rows;
  }();
  const auto row = families.find(family_of(schema));
  return row == families.end() ? nullptr : row->second;
}

std::optional<torch::jit::Stack> run(const Op &op, const Translation &translation,
                                     DeviceIndex index, Arguments arguments) {
  if (is_host_addressable(index) || !are_taken(op, arguments, translation.takes)) return {};
  const c10::DeviceGuard on_device({kDeviceType, index});
  const c10::impl::ExcludeDispatchKeyGuard below_autograd(kAboveKernels);
  Request request(op, arguments);
  try {
    if (op.meta && !(op.traits & kHasResults) && !(op.traits & kHostIndices)) op.meta(arguments);
    const auto plan =
        op.meta && op.traits & kHasResults ? Signature(op, arguments).find_plan() : nullptr;
    if (plan) request.results = plan->make_results(index);
    if (translation.make) translation.make(request);
    if (op.rounds_factors) request.round_factors();
    translation.run(request);
  } catch (const Declined &) {
    TORCH_CHECK(!request.is_committed, op.handle.operator_name(),
                " was left half done: ", fe_last_error());
    return {};
  }
  return std::move(request.results);
}

Request::Request(const Op &op, Arguments arguments)
    : op_(op), given_(arguments), arguments_(arguments), input_count_(arguments.size()) {
  const c10::FunctionSchema &schema = op.handle.schema();
  while (input_count_ && schema.arguments()[input_count_ - 1].is_out()) input_count_--;
  const bool is_in_place = input_count_ && op.writes(0);
  for (size_t i = 0; i < schema.returns().size(); i++) {
    results.push_back(input_count_ + i < arguments.size() ? arguments[input_count_ + i]
                      : is_in_place                       ? arguments[0]
                                                          : c10::IValue(Tensor()));
  }
}

const c10::IValue &Request::named(std::string_view name) const {
  static const c10::IValue none;
  const std::optional<int> position = op_.handle.schema().argumentIndexWithName(name);
  return position ? arguments_[*position] : none;
}

const Tensor &Request::tensor(size_t position) const {
  static const Tensor none;
  return arguments_[position].isNone() ? none : arguments_[position].toTensor();
}

void Request::round_factors() {
  rounded_ = given_.vec();
  for (size_t i = 0; i < rounded_.size(); i++) {
    if (op_.tf32.factors >> i & 1) rounded_[i] = rounded_to_tf32(exact(i));
  }
  arguments_ = rounded_;
}

const Tensor &Request::make(size_t index, IntArrayRef sizes, at::ScalarType dtype,
                            IntArrayRef strides) {
  Layout layout(sizes, dtype);
  if (!strides.empty()) layout.restride(strides);
  if (op_.lay_out) op_.lay_out(arguments_, index, layout);
  if (!result(index).defined())
    return (results[index] = layout.allocate(device_allocator())).toTensor();
  const Tensor &given = result(index);
  require(given.scalar_type() == dtype && !given.is_cpu());
  if (given.sizes() == sizes) return writable(given);
  // An input that was resized would no longer be the one that was checked.
  require(std::ranges::none_of(arguments_.slice(0, input_count_), [&](const c10::IValue &input) {
    return input.isTensor() && input.toTensor().is_same(given);
  }));
  at::native::resize_output(given, sizes);
  return given.as_strided_(sizes, layout.strides);
}

void Request::plan_for(torch::jit::Stack inputs) {
  inputs.insert(inputs.end(), arguments_.begin() + input_count_, arguments_.end());
  const torch::jit::Stack models = op_.meta(inputs);
  if (op_.traits & kHasResults) results = Plan(op_, inputs, models).make_results(current_index());
}

const Tensor &Request::make_like(size_t index, const Tensor &model) {
  Layout layout(model);
  layout.restride_like(model);
  return make(index, layout.sizes, layout.dtype, layout.strides);
}

void Request::give(size_t index, c10::IValue value) {
  if (result(index).defined()) {
    make_like(index, value.toTensor()).copy_(value.toTensor());
  } else {
    results[index] = std::move(value);
  }
}

void Request::run_substitute() {
  results = arguments_.vec();
  op_.run(results);
}

const Tensor &iterate(Request &request, at::ScalarType dtype, c10::ArrayRef<Tensor> inputs) {
  const Tensor &given = request.result();
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).add_output(given);
  if (!given.defined())
    config.declare_static_dtype_and_device(dtype, {kDeviceType, current_index()});
  require(!std::ranges::all_of(inputs, &Tensor::is_cpu));
  for (const Tensor &input : inputs) {
    if (!input.is_cpu()) config.add_const_input(input);
  }
  const at::TensorIterator elements = config.build();
  if (!given.defined()) request.give(0, elements.output());
  return request.result();
}

void require_one_dtype(std::initializer_list<std::reference_wrapper<const Tensor>> tensors) {
  for (const Tensor &each : tensors) {
    require(!each.defined() || each.dtype() == tensors.begin()->get().dtype());
  }
}

bool is_plain(const Tensor &tensor) {
  return compat::is_dense(tensor) &&
         !tensor.key_set().has_any(compat::kLazyBits.add(c10::DispatchKey::ZeroTensor)) &&
         (tensor.is_cpu() || is_on_device(tensor)) && fits_storage(*tensor.unsafeGetTensorImpl());
}

const Tensor &writable(const Tensor &tensor) {
  require(at::has_internal_overlap(tensor) != at::MemOverlap::Yes);
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): it is a request's own.
}

int64_t dim_of(const Tensor &tensor, const c10::IValue &dim) {
  return c10::maybe_wrap_dim(dim.toInt(), tensor.dim());
}

uint32_t dims_of(const Tensor &tensor, const c10::IValue &dims) {
  if (dims.isInt()) return FE_DIM(dim_of(tensor, dims));
  if (dims.isNone() || dims.toListRef().empty()) {
    return dims_between(0, std::max<int64_t>(tensor.dim(), 1));
  }
  uint32_t set = 0;
  for (const c10::IValue &dim : dims.toListRef()) set |= FE_DIM(dim_of(tensor, dim));
  require(std::popcount(set) == std::ssize(dims.toListRef()));
  return set;
}

}  // namespace ferrule::translated
