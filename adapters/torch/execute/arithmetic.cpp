// Pointwise arithmetic in which CUDA's kernels part from the CPU's. The op layer has CUDA's, so
// within host calls its kernels take those cases over.
#include "arithmetic.h"

#include <ATen/ScalarOps.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/Activation.h>
#include <ATen/native/BinaryOps.h>
#include <ATen/native/Copy.h>
#include <ATen/native/PointwiseOps.h>
#include <ATen/native/RangeFactories.h>
#include <ATen/native/TensorCompare.h>
#include <ATen/native/UnaryOps.h>
#include <ATen/ops/empty.h>

#include "compat/stubs.h"
#include "kernels.h"

namespace ferrule::arithmetic {
namespace {

using Elements = at::TensorIteratorBase;
using compat::CpuStub;
namespace native = at::native;

// What CUDA passes to a kernel by value. The CPU cannot tell it from a device's single element.
bool is_host_scalar(const Elements &elements, int position) {
  const at::OperandInfo &operand = elements.operand(position);
  const at::TensorBase &converted = operand.original_tensor_base();
  const c10::TensorImpl &given =
      *(converted.defined() ? converted : operand.tensor_base()).unsafeGetTensorImpl();
  return given.dim() == 0 &&
         (given.is_wrapped_number() || &given == HostCall::running()->host_argument);
}

// In half precision, CUDA keeps a host scalar as a float32 and rounds any other input. The CPU goes
// by the op and the position instead.
bool has_rounded_input(const Elements &elements) {
  if (!is_narrow(elements.dtype())) return false;
  return elements.operand(1).original_tensor_base().defined() ||
         elements.operand(2).original_tensor_base().defined();
}

bool is_real(const Elements &elements) {
  return at::isFloatingType(elements.dtype()) && runtime_dtype(elements.dtype());
}

// Throws as CUDA does if the number does not fit.
fe_tensor parameter(const at::Scalar &number, at::ScalarType dtype) {
  return fe_tensor_real(dtype == at::kDouble ? number.toDouble() : number.toFloat());
}

struct Inputs {
  static constexpr int kMost = 4;

  explicit Inputs(const Elements &elements) : count(elements.ninputs()) {
    for (int i = 0; i < count; i++) numbers[i].kind = FE_ABSENT;
  }

  Inputs &set(int position, const fe_tensor &number) {
    numbers[position] = number;
    count = std::max(count, position + 1);
    return *this;
  }

  Inputs &keep_host_scalars(Elements &elements) {
    for (int i = 0; is_narrow(elements.dtype()) && i < elements.ninputs(); i++) {
      if (is_host_scalar(elements, i + 1))
        set(i, fe_tensor_real(elements.original_scalar_value<float>(i + 1)));
    }
    return *this;
  }

  int count;
  fe_tensor numbers[kMost];  // Absent where the iterator's own elements serve.
};

void compute(fe_op op, c10::ArrayRef<fe_tensor> inputs, fe_tensor output, uint32_t dims = 0) {
  fe_op_call call{};
  call.struct_size = sizeof call;
  call.op = op;
  call.input_count = inputs.size();
  call.inputs = inputs.data();
  call.output_count = 1;
  call.outputs = &output;
  call.dims = dims;
  check(fe_op_run_on_host(&call));
}

// Of complex numbers, only the real parts.
fe_tensor matrix_at(void *data, at::ScalarType dtype, std::array<int64_t, 2> sizes,
                    std::array<int64_t, 2> stride_bytes) {
  fe_tensor matrix{};
  matrix.kind = FE_ARRAY;
  matrix.dtype = runtime_dtype(c10::toRealValueType(dtype)).value_or(FE_BOOL);
  matrix.address = address_of(data);
  matrix.rank = 2;
  const int item_bits = std::countr_zero(fe_dtype_size(matrix.dtype));
  for (const int dim : {0, 1}) {
    matrix.sizes[dim] = sizes[dim];
    matrix.strides[dim] = stride_bytes[dim] >> item_bits;
  }
  return matrix;
}

bool compute(fe_op op, Elements &elements, const Inputs &given) {
  const int count = elements.ntensors();
  elements.for_each([&](char **data, const int64_t *strides, int64_t width, int64_t height) {
    const auto block = [&](int i) {
      return matrix_at(data[i], elements.dtype(i), {height, width},
                       {strides[count + i], strides[i]});
    };
    fe_tensor inputs[Inputs::kMost];
    for (int i = 0; i < given.count; i++)
      inputs[i] = given.numbers[i].kind ? given.numbers[i] : block(i + 1);
    compute(op, c10::ArrayRef(inputs, given.count), block(0));
  });
  return true;
}

bool compute(fe_op op, Elements &elements) { return compute(op, elements, Inputs(elements)); }

bool is_exact_number(Elements &elements, int position) {
  return is_host_scalar(elements, position) &&
         elements.original_scalar_value<float>(position) == elements.scalar_value<float>(position);
}

bool add(Elements &elements, const at::Scalar &alpha) {
  if (!is_real(elements)) return false;
  const bool is_unscaled = !alpha.isComplex() && std::abs(alpha.toDouble()) == 1;
  if (is_unscaled && (!has_rounded_input(elements) || is_exact_number(elements, 2))) return false;
  return compute(
      FE_OP_ADD_SCALED, elements,
      Inputs(elements).keep_host_scalars(elements).set(2, parameter(alpha, elements.dtype())));
}

bool multiply(Elements &elements) {
  return has_rounded_input(elements) && !is_host_scalar(elements, 2) &&
         compute(FE_OP_MUL, elements, Inputs(elements).keep_host_scalars(elements));
}

template <typename Element, typename Precise>
void multiply_by_reciprocal(Elements &elements) {
  auto factor = static_cast<Element>(Precise(1) / elements.original_scalar_value<Precise>(2));
  void *divisor = elements.data_ptr(2);
  elements.unsafe_replace_operand(2, &factor);
  CpuStub<native::mul_stub>::original(elements);
  elements.unsafe_replace_operand(2, divisor);
}

// The CPU's kernel is the faster, but needs an iterator of its own.
void multiply_narrow(Elements &elements, double factor) {
  constexpr int64_t kFewElements = 8192;
  if (elements.numel() < kFewElements) {
    compute(FE_OP_MUL, elements, Inputs(elements).set(1, fe_tensor_real(factor)));
    return;
  }
  at::Tensor result = elements.tensor(0);
  auto product = at::TensorIterator::binary_op(result, elements.tensor(1),
                                               native::wrapped_scalar_tensor(factor));
  CpuStub<native::mul_stub>::original(product);
}

bool divide(Elements &elements) {
  if (!is_host_scalar(elements, 2))
    return has_rounded_input(elements) && compute(FE_OP_DIV, elements);
  switch (elements.dtype()) {
    case at::kFloat:
      multiply_by_reciprocal<float, double>(elements);
      return true;
    case at::kDouble:
      multiply_by_reciprocal<double, double>(elements);
      return true;
    case at::kComplexFloat:
      multiply_by_reciprocal<c10::complex<float>, c10::complex<double>>(elements);
      return true;
    case at::kComplexDouble:
      multiply_by_reciprocal<c10::complex<double>, c10::complex<double>>(elements);
      return true;
    case at::kHalf:
    case at::kBFloat16:
      multiply_narrow(elements, 1 / elements.original_scalar_value<double>(2));
      return true;
    default:
      return false;
  }
}

// The CPU raises for a divisor of 0, and kills the process for the lowest integer over -1. CUDA
// carries on, which programs rely on when they mask those elements out afterwards.
template <fe_op kOp>
bool divide_integers(Elements &elements) {
  const at::ScalarType dtype = elements.dtype();
  if (!c10::isIntegralType(dtype, false) || c10::isBarebonesUnsignedType(dtype)) return false;
  return compute(kOp == FE_OP_FLOOR_DIV && dtype == at::kByte ? FE_OP_TRUNC_DIV : kOp, elements);
}

bool divide_down(Elements &elements) {
  if (!has_rounded_input(elements)) return divide_integers<FE_OP_FLOOR_DIV>(elements);
  return !is_host_scalar(elements, 2) && compute(FE_OP_FLOOR_DIV, elements);
}

bool divide_towards_zero(Elements &elements) {
  if (!is_real(elements)) return divide_integers<FE_OP_TRUNC_DIV>(elements);
  if (!is_host_scalar(elements, 2))
    return has_rounded_input(elements) && compute(FE_OP_TRUNC_DIV, elements);
  const double divisor = elements.original_scalar_value<double>(2);
  AT_DISPATCH_FLOATING_TYPES_AND2(
      at::kHalf, at::kBFloat16, elements.dtype(), "div_trunc_cuda", [&] {
        const auto factor =
            static_cast<at::opmath_type<scalar_t>>(reciprocal_of(divisor, elements.dtype(), true));
        elements.for_each([&](char **data, const int64_t *strides, int64_t count) {
          for (int64_t i = 0; i < count; i++) {
            const scalar_t dividend = c10::load<scalar_t>(data[1] + i * strides[1]);
            *reinterpret_cast<scalar_t *>(data[0] + i * strides[0]) = std::trunc(dividend * factor);
          }
        });
      });
  return true;
}

// CUDA takes the factor of integers as an int64, and lets the result wrap.
bool add_product(Elements &elements, const at::Scalar &factor) {
  const at::ScalarType dtype = elements.dtype();
  if (c10::isIntegralType(dtype, false) && !c10::isBarebonesUnsignedType(dtype)) {
    return compute(FE_OP_ADDCMUL, elements,
                   Inputs(elements).set(3, fe_tensor_integer(factor.toLong())));
  }
  return is_real(elements) &&
         compute(FE_OP_ADDCMUL, elements,
                 Inputs(elements).keep_host_scalars(elements).set(3, parameter(factor, dtype)));
}

bool add_quotient(Elements &elements, const at::Scalar &factor) {
  return is_real(elements) && compute(FE_OP_ADDCDIV, elements,
                                      Inputs(elements).set(3, parameter(factor, elements.dtype())));
}

// CUDA's is correctly rounded, and MKL's is not always.
bool take_root(Elements &elements) {
  return elements.dtype() == at::kFloat && compute(FE_OP_SQRT, elements);
}

// To a GPU, -0 is less than 0.
template <fe_op kOp>
bool choose_extreme(Elements &elements) {
  return is_real(elements) && compute(kOp, elements);
}

// A bound need only fit float32.
bool clamp(Elements &elements, const at::Scalar &low, const at::Scalar &high) {
  constexpr double kLargestHalf = 65504;
  const auto overflows = [](const at::Scalar &bound) {
    return std::abs(bound.toDouble()) > kLargestHalf && std::isfinite(bound.toDouble());
  };
  if (!is_narrow(elements.dtype()) || (!overflows(low) && !overflows(high))) return false;
  return compute(
      FE_OP_CLAMP, elements,
      Inputs(elements).set(1, parameter(low, at::kFloat)).set(2, parameter(high, at::kFloat)));
}

// NOLINTBEGIN(performance-unnecessary-value-param): the stubs' signatures.
bool clamp_below(Elements &elements, at::Scalar low) { return clamp(elements, low, HUGE_VAL); }
bool clamp_above(Elements &elements, at::Scalar high) { return clamp(elements, -HUGE_VAL, high); }
// NOLINTEND(performance-unnecessary-value-param)

// The CPU keeps the threshold a float32.
bool threshold(Elements &elements, const at::Scalar &edge, const at::Scalar &value) {
  if (!is_narrow(elements.dtype())) return false;
  const float rounded =
      elements.dtype() == at::kHalf ? float{edge.toHalf()} : float{edge.toBFloat16()};
  CpuStub<native::threshold_stub>::original(elements, rounded, value);
  return true;
}

// Out of range, a CPU's conversions to integers give the lowest one, and a GPU's saturate.
bool convert(at::TensorIterator &elements, bool) {
  const at::ScalarType from = c10::toRealValueType(elements.dtype(1));
  if (!c10::isIntegralType(elements.dtype(0), false) || !at::isFloatingType(from)) return false;
  if (elements.tensor_base(0).is_neg() != elements.tensor_base(1).is_neg()) return false;
  if (runtime_dtype(from)) return compute(FE_OP_COPY, elements);
  elements.tensor(0).copy_(elements.tensor(1).to(at::kFloat));
  return true;
}

// `count` elements of a row, from its `first` on, in the given direction.
void count_into(const at::Tensor &row, int64_t first, int64_t count, int64_t direction,
                double start, double step) {
  const int64_t stride_bytes = row.stride(0) * row.element_size();
  compute(FE_OP_IOTA, {fe_tensor_real(start), fe_tensor_real(step)},
          matrix_at(static_cast<char *>(row.data_ptr()) + first * stride_bytes, row.scalar_type(),
                    {1, count}, {0, direction * stride_bytes}),
          FE_DIM(1));
}

// The CPU counts in float64, and by vectors.
bool count_steps(at::TensorIterator &elements, const at::Scalar &start, const at::Scalar &,
                 const at::Scalar &step) {
  if (!is_real(elements)) return false;
  count_into(elements.tensor(0).view(-1), 0, elements.numel(), 1,
             parameter(start, elements.dtype()).real, parameter(step, elements.dtype()).real);
  return true;
}

bool space_evenly(at::TensorIterator &elements, const at::Scalar &start, const at::Scalar &end,
                  int64_t count) {
  const at::ScalarType dtype = elements.dtype();
  if (!runtime_dtype(dtype)) return false;
  const Spacing spacing(start, end, count, dtype);
  const at::Tensor result = elements.tensor(0).view(-1);
  const at::Tensor reals = is_real(elements) ? result : at::empty(count, at::kFloat);
  count_into(reals, 0, count / 2, 1, spacing.start, spacing.step);
  count_into(reals, count - 1, count - count / 2, -1, spacing.end, -spacing.step);
  result.copy_(reals);
  return true;
}

const KernelSet diversions([](Registrar &) {
  CpuStub<native::add_stub>::divert<add>();
  CpuStub<native::mul_stub>::divert<multiply>();
  CpuStub<native::div_true_stub>::divert<divide>();
  CpuStub<native::div_floor_stub>::divert<divide_down>();
  CpuStub<native::div_trunc_stub>::divert<divide_towards_zero>();
  CpuStub<native::remainder_stub>::divert<divide_integers<FE_OP_REMAINDER>>();
  CpuStub<native::fmod_stub>::divert<divide_integers<FE_OP_FMOD>>();
  CpuStub<native::addcmul_stub>::divert<add_product>();
  CpuStub<native::addcdiv_stub>::divert<add_quotient>();
  CpuStub<native::sqrt_stub>::divert<take_root>();
  CpuStub<native::maximum_stub>::divert<choose_extreme<FE_OP_MAXIMUM>>();
  CpuStub<native::minimum_stub>::divert<choose_extreme<FE_OP_MINIMUM>>();
  CpuStub<native::clamp_scalar_stub>::divert<clamp>();
  CpuStub<native::clamp_min_scalar_stub>::divert<clamp_below>();
  CpuStub<native::clamp_max_scalar_stub>::divert<clamp_above>();
  CpuStub<native::threshold_stub>::divert<threshold>();
  CpuStub<native::copy_stub>::divert<convert>();
  CpuStub<native::arange_stub>::divert<count_steps>();
  CpuStub<native::linspace_stub>::divert<space_evenly>();
});

}  // namespace
}  // namespace ferrule::arithmetic
