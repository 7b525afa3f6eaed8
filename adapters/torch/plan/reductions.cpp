// What CUDA's reductions and scans allocate beside their results.
#include <ATen/OpMathType.h>

#include "primitives.h"

namespace ferrule::reductions {
namespace {

using namespace temporaries;
using at::Tensor;

at::DimVector dims_of(Arguments arguments, const Plan &plan) {
  return dims_in(plan.named(arguments, "dim"));
}

bool are_small_and_contiguous(Tensors tensors) {
  return are_too_small_for_scratch(tensors) && tensors[0]->is_contiguous();
}

void sum(Arguments arguments, Plan &plan) {
  sum_into(plan, arguments[0].toTensor(), dims_of(arguments, plan), plan.result().scalar_type());
}

// `kPerElement` says how many of the input's elements the kernel carries.
template <size_t kPerElement, bool kNeedsContiguous = false>
void extreme(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  const at::DimVector dims = dims_of(arguments, plan);
  plan.add_results();
  reduce(plan, kNeedsContiguous && dims.empty() ? contiguous(plan, input) : input, dims,
         input.scalar_type(), {kPerElement * input.itemsize(), kPerElement == 1});
}

void extreme_with_place(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  const at::DimVector dims = dims_of(arguments, plan);
  plan.add_results();
  reduce(plan, dims.empty() ? reshaped(plan, input, {input.numel()}) : input, dims,
         plan.result().scalar_type(), {2 * sizeof(int64_t), false});
}

// A single element is converted and copied.
void truth(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor(), result = plan.result();
  if (input.numel() == 1) converted(plan, input, at::kBool);
  reduce(plan, input, dims_of(arguments, plan), result.scalar_type(), {1});
}

bool is_simple_truth(Tensors tensors) {
  return are_too_small_for_scratch(tensors) &&
         (tensors[0]->numel() > 1 || tensors[0]->scalar_type() == at::kBool);
}

// Welford's method carries a mean, a sum of squares, and the count both whole and real.
void moments_into(Plan &plan, const Tensor &input, at::IntArrayRef dims, at::ScalarType dtype) {
  const bool is_read_as_is = is_narrow(input.scalar_type()) && dtype == at::kFloat;
  reduce(plan, is_read_as_is ? input : converted(plan, input, dtype), dims, dtype,
         {4 * c10::elementSize(at::toOpMathType(dtype)), false});
}

// A complex tensor's parts are reduced apart.
template <bool kHasMean>
void variance(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  const at::DimVector dims = dims_of(arguments, plan);
  if (!input.is_complex()) {
    plan.add_results();
    return moments_into(plan, input, dims, plan.result().scalar_type());
  }
  Layout part(input);
  part.dtype = c10::toRealValueType(part.dtype);
  part.offset *= 2;
  for (int64_t &stride : part.strides) stride *= 2;
  c10::SmallVector<Tensor, 4> partial;
  for (int side = 0; side < 2; side++, part.offset++) {
    for (int i = 0; i <= kHasMean; i++)
      partial.push_back(empty_reduced(plan, input, dims, true, part.dtype));
    moments_into(plan, part.on(input.storage()), dims, part.dtype);
  }
  plan.add_results();
}

void norm_into(Plan &plan, const Tensor &input, at::IntArrayRef dims, at::ScalarType dtype) {
  const bool is_read_as_is = is_narrow(input.scalar_type()) && dtype == at::kFloat;
  const at::ScalarType read = input.is_complex() ? c10::toComplexType(dtype) : dtype;
  reduce(plan, is_read_as_is ? input : converted(plan, input, read), dims, dtype,
         {c10::elementSize(at::toOpMathType(dtype)), !is_narrow(dtype)});
}

// The norm of one element is its absolute value, which for a complex one is first complex too.
void norm(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor(), result = plan.result();
  if (!input.dim() || input.numel() != result.numel())
    return norm_into(plan, input, dims_of(arguments, plan), result.scalar_type());
  const c10::IValue &dtype = plan.named(arguments, "dtype");
  const Tensor given = dtype.isNone() ? input : converted(plan, input, dtype.toScalarType());
  const bool counts = !arguments[1].isNone() && arguments[1].toScalar().toDouble() == 0;
  if (given.is_complex() && !counts) empty_like(plan, given);
}

bool is_simple_norm(Tensors tensors) {
  return are_too_small_for_scratch(tensors) && !tensors[0]->is_complex();
}

void renorm(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  at::DimVector others;
  for (int64_t dim = 0; dim < input.dim(); dim++) {
    if (dim != c10::maybe_wrap_dim(arguments[2].toInt(), input.dim())) others.push_back(dim);
  }
  plan.result();
  const at::ScalarType dtype = c10::toRealValueType(at::toOpMathType(input.scalar_type()));
  const Tensor norms = empty_reduced(plan, input, others, true, dtype);
  norm_into(plan, input, others, dtype);
  converted(plan, norms, input.scalar_type());
}

void count_nonzero(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  const Tensor mask = converted(plan, input, at::kBool);
  sum_into(plan, mask, dims_of(arguments, plan), plan.result().scalar_type());
}

void trace(Arguments arguments, Plan &plan) {
  sum_into(plan, arguments[0].toTensor().diagonal(), {}, plan.result().scalar_type());
}

void equal(Arguments arguments, Plan &plan) {
  const Tensor &one = arguments[0].toTensor(), &other = arguments[1].toTensor();
  if (one.sizes() != other.sizes() || !one.numel()) return;
  const Tensor matches = empty_like(plan, one, at::kBool), all = empty(plan, {}, at::kBool);
  reduce(plan, matches, {}, at::kBool, {1});
}

// A scan's kernel writes in row-major order, to a copy if need be.
template <bool kIsSum>
void cumulative(Arguments arguments, Plan &plan) {
  const Tensor &given = arguments[0].toTensor(), result = plan.result();
  if (!given.dim() || !given.numel()) return;
  const Tensor input = converted(plan, given, result.scalar_type());
  const Tensor dense_result = contiguous(plan, result);
  scan(plan, input, arguments[1].toInt(), kIsSum);
}

void cumulative_extreme(Arguments arguments, Plan &plan) {
  const Tensor values = contiguous(plan, plan.result(0));
  const Tensor indices = contiguous(plan, plan.result(1));
  contiguous(plan, arguments[0].toTensor());
}

const RuleSet rules({
    {{"sum", "nansum", "mean", "prod"}, {.allocate = sum, .is_simple = are_too_small_for_scratch}},
    {{"amax", "amin"}, {.allocate = extreme<1>, .is_simple = are_too_small_for_scratch}},
    {{"max.", "min.", "max.unary_out", "min.unary_out"},
     {.allocate = extreme<1, true>, .is_simple = are_small_and_contiguous}},
    {{"aminmax"}, {.allocate = extreme<2, true>}},
    {{"max.dim", "min.dim", "max.dim_max", "min.dim_min", "argmax", "argmin"},
     {.allocate = extreme_with_place, .is_simple = are_small_and_contiguous}},
    {{"all", "any"}, {.allocate = truth, .is_simple = is_simple_truth}},
    {{"var", "std"}, {.allocate = variance<false>}},
    {{"var_mean", "std_mean"}, {.allocate = variance<true>}},
    {{"linalg_vector_norm", "linalg__powsum", "norm"},
     {.allocate = norm, .is_simple = is_simple_norm}},
    {{"renorm", "renorm_"}, {.allocate = renorm}},
    {{"count_nonzero"}, {.allocate = count_nonzero}},
    {{"trace"}, {.allocate = trace}},
    {{"equal"}, {.traits = kWidensComplex, .allocate = equal}},
    {{"cumsum", "cumsum_"}, {.allocate = cumulative<true>}},
    {{"cumprod", "cumprod_", "_logcumsumexp"}, {.allocate = cumulative<false>}},
    {{"_cummax_helper", "_cummin_helper"}, {.allocate = cumulative_extreme}},
});

}  // namespace
}  // namespace ferrule::reductions
