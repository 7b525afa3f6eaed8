// How the files of this folder say what an ATen op is in the op layer's terms.
#pragma once

#include <ATen/TensorIterator.h>

#include "launch.h"

namespace ferrule::translated {

// One call of an op, in its functional, in-place or out= form. They differ only in where results
// go.
class Request {
 public:
  Request(const Op &op, Arguments arguments);

  // Arguments, without those of out=.
  size_t size() const { return input_count_; }
  const c10::IValue &operator[](size_t position) const { return arguments_[position]; }

  // None if the op has no such argument.
  const c10::IValue &named(std::string_view name) const;

  // Undefined for None.
  const Tensor &tensor(size_t position) const;

  // Makes the arguments that are factors TF32's from here on. `exact` is `tensor` before that.
  void round_factors();
  const Tensor &exact(size_t position) const { return given_[position].toTensor(); }

  // Until it has been made, that is the caller's tensor, or undefined.
  const Tensor &result(size_t index = 0) const { return results[index].toTensor(); }

  // Allocates a result, or resizes the caller's, which keeps its strides if it has the right sizes.
  // The op's rule for layouts has the last word.
  const Tensor &make(size_t index, IntArrayRef sizes, at::ScalarType dtype,
                     IntArrayRef strides = {});

  // With the strides that `empty_like` gives.
  const Tensor &make_like(size_t index, const Tensor &model);

  // Makes the results of a structured op, as if it had been given `inputs`.
  void plan_for(torch::jit::Stack inputs);

  // For a result that other ATen ops have computed.
  void give(size_t index, c10::IValue value);

  // Runs the op's kernel from kernels/ on the device's own tensors.
  void run_substitute();

  torch::jit::Stack results;

  // Set before the first of several updates in place: after that, declining would repeat them.
  bool is_committed = false;

 private:
  const Op &op_;
  Arguments given_, arguments_;
  torch::jit::Stack rounded_;
  size_t input_count_;
};

// The dtypes that an op's first tensor may have. For any other it is declined.
enum class Takes {
  kFloats,
  kReals,     // Also uint8 and the signed integers.
  kOrdinary,  // Also bool.
  kUnsigned,  // Also uint16, uint32 and uint64, which no other kind allows in any tensor.
  kAnything,
};

struct Translation {
  // One form of the op, as in "add.Tensor". The row also serves the forms with the same inputs.
  const char *name;
  Takes takes;
  void (*run)(Request &);
  // A structured op's results come from its plan. Any other's are made by this, or else by `run`.
  void (*make)(Request &) = nullptr;
};

// A file defines one of these, at namespace scope.
struct TranslationSet {
  explicit TranslationSet(c10::ArrayRef<Translation> rows) noexcept : rows(rows), next(first) {
    first = this;
  }

  c10::ArrayRef<Translation> rows;
  const TranslationSet *next;
  static inline const TranslationSet *first = nullptr;
};

// Makes the first result as TensorIterator would from `inputs`. The caller's tensor keeps its
// dtype.
const Tensor &iterate(Request &request, at::ScalarType dtype, c10::ArrayRef<Tensor> inputs);

// Declines unless each of `tensors` that is defined has the dtype of the first.
void require_one_dtype(std::initializer_list<std::reference_wrapper<const Tensor>> tensors);

// Whether the tensor's memory holds its elements as they are, and has not been freed.
bool is_plain(const Tensor &tensor);

// Declines if two of the tensor's elements are sure to share a place.
const Tensor &writable(const Tensor &tensor);

// A dimension, counted from the first. A tensor without any has one, for this purpose.
int64_t dim_of(const Tensor &tensor, const c10::IValue &dim);

// The set for a dimension or a list of them. None, or an empty list, stands for all.
uint32_t dims_of(const Tensor &tensor, const c10::IValue &dims);

// The tensor, with one dimension if it has none.
inline Operand ranked(const Tensor &tensor) {
  return tensor.defined() ? placed(tensor, std::max<int64_t>(tensor.dim(), 1)) : Operand();
}

inline void run_substitute(Request &request) { request.run_substitute(); }

}  // namespace ferrule::translated
