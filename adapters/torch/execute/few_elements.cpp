#include "few_elements.h"

#include "plan.h"

namespace ferrule::few_elements {
namespace {

using c10::TensorImpl;

constexpr int64_t kMostElements = 256;

// Contiguity alone would allow any stride for a dimension of size 1, which a result may inherit.
bool is_short_run(const TensorImpl &tensor) {
  if (tensor.key_set() - kAboveKernels != c10::DispatchKeySet(kDispatchKey)) return false;
  if (!tensor.numel() || tensor.numel() > kMostElements) return false;
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int64_t count = 1;
  for (size_t dim = sizes.size(); dim--; count *= sizes[dim]) {
    if (strides[dim] != count) return false;
  }
  return fits_storage(tensor);
}

bool are_alike(const TensorImpl &first, const TensorImpl &second) {
  return is_short_run(second) && first.dtype() == second.dtype() && first.sizes() == second.sizes();
}

// The CPU's kernel judges an overlap.
bool may_overlap(const TensorImpl &written, const TensorImpl &read) {
  return written.storage().is_alias_of(read.storage());
}

// CUDA divides by a number by multiplying.
bool takes(const HostCall &call, Arithmetic op, const TensorImpl &self, const TensorImpl &other) {
  if (call.is_staged() || self.dtype() != at::kFloat || !is_short_run(self)) return false;
  if (!other.is_wrapped_number()) return are_alike(self, other);
  return op != Arithmetic::kDivide && (other.dtype() == at::kDouble || other.dtype() == at::kLong);
}

void *written(TensorImpl &tensor) {
  void *data = tensor.mutable_data();
  const size_t size_bytes = tensor.numel() * tensor.itemsize();
  check(fe_memory_prepare_write(address_of(data), size_bytes, size_bytes));
  return data;
}

void apply(auto function, float *result, const TensorImpl &self, const TensorImpl &other) {
  const auto *left = static_cast<const float *>(self.data());
  const int64_t count = self.numel();
  if (other.is_wrapped_number()) {
    const auto number = other.dtype() == at::kDouble
                            ? static_cast<float>(*static_cast<const double *>(other.data()))
                            : static_cast<float>(*static_cast<const int64_t *>(other.data()));
    for (int64_t i = 0; i < count; i++) result[i] = function(left[i], number);
  } else {
    const auto *right = static_cast<const float *>(other.data());
    for (int64_t i = 0; i < count; i++) result[i] = function(left[i], right[i]);
  }
}

void apply(Arithmetic op, TensorImpl &result, const TensorImpl &self, const TensorImpl &other) {
  auto *data = static_cast<float *>(written(result));
  if (op == Arithmetic::kAdd) return apply(std::plus(), data, self, other);
  if (op == Arithmetic::kSubtract) return apply(std::minus(), data, self, other);
  if (op == Arithmetic::kMultiply) return apply(std::multiplies(), data, self, other);
  apply(std::divides(), data, self, other);
}

}  // namespace

Arithmetic arithmetic_of(std::string_view name) {
  if (name.ends_with('_')) name.remove_suffix(1);
  if (name == "aten::add") return Arithmetic::kAdd;
  if (name == "aten::sub") return Arithmetic::kSubtract;
  if (name == "aten::mul") return Arithmetic::kMultiply;
  return name == "aten::div" ? Arithmetic::kDivide : Arithmetic::kNone;
}

bool copy(const HostCall &call, const at::Tensor &dst, const at::Tensor &src) {
  TensorImpl &to = *dst.unsafeGetTensorImpl();
  const TensorImpl &from = *src.unsafeGetTensorImpl();
  if (call.is_staged() || !is_short_run(to) || !are_alike(to, from) || may_overlap(to, from))
    return false;
  void *data = written(to);
  memmove(data, from.data(), dst.nbytes());
  return true;
}

bool update(const HostCall &call, Arithmetic op, const at::Tensor &self, const at::Tensor &other) {
  TensorImpl &left = *self.unsafeGetTensorImpl();
  const TensorImpl &right = *other.unsafeGetTensorImpl();
  if (!takes(call, op, left, right) || may_overlap(left, right)) return false;
  apply(op, left, left, right);
  return true;
}

at::Tensor compute(const HostCall &call, Arithmetic op, const at::Tensor &self,
                   const at::Tensor &other) {
  const TensorImpl &left = *self.unsafeGetTensorImpl(), &right = *other.unsafeGetTensorImpl();
  if (!takes(call, op, left, right)) return {};
  at::Tensor result = at::detail::make_tensor<TensorImpl>(
      device_storage(allocate_on(call.index(), self.nbytes()), self.nbytes()),
      c10::DispatchKeySet(kDispatchKey), left.dtype());
  result.unsafeGetTensorImpl()->set_sizes_contiguous(left.sizes());
  apply(op, *result.unsafeGetTensorImpl(), left, right);
  return result;
}

}  // namespace ferrule::few_elements
