// Ops whose every element depends only on the same element of their inputs.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/softplus_backward.h>

#include <cfloat>

#include "arithmetic.h"
#include "translation.h"

namespace ferrule::translated::elementwise {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The op's inputs are the arguments that are tensors or numbers, in their order.
void apply_op(Request &request, fe_op op) {
  c10::SmallVector<Operand, 5> inputs;
  for (size_t i = 0; i < request.size(); i++) {
    if (!request[i].isString()) inputs.emplace_back(request[i]);
  }
  launch(op, inputs, {request.result()});
}

template <fe_op kOp>
void apply(Request &request) {
  apply_op(request, kOp);
}

// Most of CUDA's kernels take a number in the tensor's dtype. Sums and products keep it a float32.
Operand rounded(const c10::IValue &value, const Tensor &result) {
  const bool is_array = value.isTensor() && !value.toTensor().is_cpu();
  if (is_array || !is_narrow(result.scalar_type())) return value;
  Operand operand = (value.isTensor() ? value.toTensor().item() : value.toScalar()).toDouble();
  operand.kind = FE_SCALAR;
  operand.dtype = result.scalar_type() == at::kHalf ? FE_FLOAT16 : FE_BFLOAT16;
  return operand;
}

template <fe_op kOp>
void apply_rounded(Request &request) {
  const Tensor &result = request.result();
  launch(kOp, {rounded(request[0], result), rounded(request[1], result)}, {result});
}

c10::SmallVector<Tensor, 3> tensors_of(const Request &request) {
  c10::SmallVector<Tensor, 3> tensors;
  for (size_t i = 0; i < request.size(); i++) {
    if (request[i].isTensor()) tensors.push_back(request.tensor(i));
  }
  return tensors;
}

// The results of ops that are not structured.
void make_alike(Request &request) {
  const auto inputs = tensors_of(request);
  for (const Tensor &input : inputs) require_one_dtype({inputs[0], input, request.result()});
  iterate(request, inputs[0].scalar_type(), inputs);
}

void make_promoted(Request &request) {
  const auto inputs = tensors_of(request);
  const at::ScalarType dtype = at::native::result_type(at::TensorList(inputs));
  require(!request.result().defined() || c10::canCast(dtype, request.result().scalar_type()));
  iterate(request, dtype, inputs);
}

void make_predicate(Request &request) { iterate(request, at::kBool, tensors_of(request)); }

bool has_only_integers(const Request &request) {
  return c10::isIntegralType(at::native::result_type(at::TensorList(tensors_of(request))), false);
}

template <bool kSubtracts>
void add(Request &request) {
  const at::Scalar alpha = request[2].toScalar();
  if (alpha.isBoolean() ? alpha.toBool() : alpha.equal(1)) {
    return launch(kSubtracts ? FE_OP_SUB : FE_OP_ADD, {request[0], request[1]}, {request.result()});
  }
  const at::Scalar factor = kSubtracts ? -alpha : alpha;
  // It must fit the dtype, where the op layer would wrap it.
  if (has_only_integers(request))
    fitted(factor, at::result_type(request.tensor(0), request.tensor(1)));
  launch(FE_OP_ADD_SCALED, {request[0], request[1], factor}, {request.result()});
}

// A parameter takes no part in promotion, as it would in the op layer.
void add_product(Request &request) {
  const at::Scalar value = request[3].toScalar();
  const Operand factor =
      has_only_integers(request) ? Operand(fitted(value, at::kLong).integer) : Operand(value);
  launch(FE_OP_ADDCMUL, {request[0], request[1], request[2], factor}, {request.result()});
}

void multiply_by_reciprocal(Request &request, at::ScalarType dtype, bool truncates) {
  const Tensor &dividend = request.tensor(0), &result = request.result();
  const double factor = reciprocal_of(request.tensor(1).item().toDouble(), dtype, truncates);
  if (truncates && is_narrow(dtype)) {
    const Tensor product = dividend.to(dtype).to(at::kFloat).mul_(factor);
    return launch(FE_OP_TRUNC, {product}, {result});
  }
  const bool is_promoted = dtype == at::kFloat && !dividend.is_floating_point() &&
                           dtype == c10::get_default_dtype_as_scalartype();
  require(!truncates || result.scalar_type() == dtype);
  launch(FE_OP_MUL, {is_promoted ? dividend : dividend.to(dtype), factor}, {result});
  if (truncates) launch(FE_OP_TRUNC, {result}, {result});
}

void divide_by(Request &request, fe_op op) {
  const Tensor &divisor = request.tensor(1), &result = request.result();
  at::ScalarType dtype = at::result_type(request.tensor(0), divisor);
  if (op == FE_OP_DIV && !at::isFloatingType(dtype)) dtype = c10::get_default_dtype_as_scalartype();
  if (op == FE_OP_FLOOR_DIV && dtype == at::kByte) op = FE_OP_TRUNC_DIV;
  if (divisor.is_cpu() && at::isFloatingType(dtype) && op != FE_OP_FLOOR_DIV)
    return multiply_by_reciprocal(request, dtype, op == FE_OP_TRUNC_DIV);
  launch(op, {rounded(request[0], result), divisor}, {result});
}

void divide(Request &request) {
  const bool is_exact = request.size() == 2 || request[2].isNone();
  divide_by(request, is_exact                               ? FE_OP_DIV
                     : request[2].toStringView() == "trunc" ? FE_OP_TRUNC_DIV
                                                            : FE_OP_FLOOR_DIV);
}

void divide_down(Request &request) { divide_by(request, FE_OP_FLOOR_DIV); }

// CUDA, too, has a kernel for each of these exponents. They differ from `pow` at -0 and -inf.
void power(Request &request) {
  const Tensor &base = request.tensor(0), &result = request.result();
  const Operand exponent = request[1];
  require(base.is_floating_point() || exponent.dtype != FE_BOOL);
  if (!base.is_floating_point() && exponent.dtype == FE_INT64) {
    fitted(request[1].toScalar(), base.scalar_type());
  }
  const double value = base.is_floating_point() ? request[1].toScalar().toDouble() : 0;
  if (value == 2) return launch(FE_OP_MUL, {base, base}, {result});
  if (value == 3) return launch(FE_OP_ADDCMUL, {-0.0, base, base, base}, {result});
  const fe_op op = value == 1      ? FE_OP_COPY
                   : value == 0.5  ? FE_OP_SQRT
                   : value == -0.5 ? FE_OP_RSQRT
                   : value == -1   ? FE_OP_RECIPROCAL
                                   : FE_OP_POW;
  if (op != FE_OP_POW) return launch(op, {base}, {result});
  launch(op, {base, rounded(request[1], result)}, {result});
}

// An integer bound must fit the dtype, where the op layer would wrap it.
Operand bound(const Request &request, size_t position) {
  const Tensor &result = request.result();
  const c10::IValue &value = request[position];
  if (!value.isScalar() || result.is_floating_point()) return value;
  // What a negative bound means to unsigned numbers depends on the release: 2.15 stopped wrapping.
  require(result.is_signed() || value.toScalar().toDouble() >= 0);
  return fitted(value.toScalar(), result.scalar_type());
}

// Against a number, a zero keeps its sign.
template <fe_op kOp>
void limit_by(const Request &request, size_t position) {
  const Operand input = request[0], edge = bound(request, position);
  if (!request[position].isScalar() || !request.tensor(0).is_floating_point())
    return launch(kOp, {input, edge}, {request.result()});
  const bool is_floor = kOp == FE_OP_MAXIMUM;
  launch(FE_OP_CLAMP, {input, is_floor ? edge : -kInfinity, is_floor ? kInfinity : edge},
         {request.result()});
}

template <fe_op kOp>
void limit(Request &request) {
  limit_by<kOp>(request, 1);
}

void clamp(Request &request) {
  const Operand low = bound(request, 1), high = bound(request, 2);
  if (!low.kind) return limit_by<FE_OP_MINIMUM>(request, 2);
  if (!high.kind) return limit_by<FE_OP_MAXIMUM>(request, 1);
  launch(FE_OP_CLAMP, {request[0], low, high}, {request.result()});
}

void bitwise_not(Request &request) {
  apply_op(request, request.result().scalar_type() == at::kBool ? FE_OP_NOT : FE_OP_BITWISE_NOT);
}

void absolute(Request &request) {
  apply_op(request, request.result().scalar_type() == at::kBool ? FE_OP_COPY : FE_OP_ABS);
}

template <int kSign>
void is_infinity(Request &request) {
  launch(FE_OP_EQ, {request[0], kSign * kInfinity}, {request.result()});
}

template <fe_op kOp>
void with_one(Request &request) {
  launch(kOp, {request[0], 1}, {request.result()});
}

void exp2(Request &request) { launch(FE_OP_POW, {2, request[0]}, {request.result()}); }

void glu(Request &request) {
  const std::vector<Tensor> halves = request.tensor(0).tensor_split(2, request[1].toInt());
  launch(FE_OP_MUL, {halves[0], halves[1].sigmoid()}, {request.result()});
}

void glu_backward(Request &request) {
  const Tensor &grad = request.tensor(0), &input = request.tensor(1);
  require_one_dtype({input, grad});
  require(input.dim());
  const std::vector<Tensor> halves = input.tensor_split(2, request[2].toInt());
  require(halves[0].sizes() == grad.sizes() && halves[1].sizes() == grad.sizes());
  const std::vector<Tensor> grads =
      request.make(0, input.sizes(), input.scalar_type()).tensor_split(2, request[2].toInt());
  const Tensor gate = halves[1].sigmoid();
  launch(FE_OP_SIGMOID_BACKWARD, {grad.mul(halves[0]), gate}, {grads[1]});
  launch(FE_OP_MUL, {grad, gate}, {grads[0]});
}

template <fe_op kExact, fe_op kTanh>
void gelu(Request &request) {
  const std::string_view approximation = request[request.size() - 1].toStringView();
  require(approximation == "none" || approximation == "tanh");
  apply_op(request, approximation == "none" ? kExact : kTanh);
}

// Unlike in a comparison, the threshold is converted to an integer input's dtype.
Tensor is_within(const Tensor &input, const at::Scalar &threshold) {
  if (input.is_floating_point()) return input.le(threshold);
  return input.le(fitted(threshold, input.scalar_type()).integer);
}

void threshold(Request &request) {
  const Tensor &input = request.tensor(0), &result = request.result();
  launch(FE_OP_WHERE,
         {is_within(input, request[1].toScalar()),
          fitted(request[2].toScalar(), result.scalar_type()), input},
         {result});
}

void threshold_backward(Request &request) {
  const at::Scalar threshold = request[2].toScalar();
  if (threshold.equal(0)) {
    return launch(FE_OP_RELU_BACKWARD, {request[0], request[1]}, {request.result()});
  }
  launch(FE_OP_WHERE,
         {is_within(request.tensor(1).to(request.result().dtype()), threshold), 0, request[0]},
         {request.result()});
}

void elu_backward(Request &request) {
  const bool is_from_result = request[4].toBool();
  require(!is_from_result);
  launch(FE_OP_ELU_BACKWARD, {request[0], request[5], request[1], request[2], request[3]},
         {request.result()});
}

// A result has its input's sign, as `meta` has checked.
void leaky_relu_backward(Request &request) {
  launch(FE_OP_LEAKY_RELU_BACKWARD, {request[0], request[1], request[2]}, {request.result()});
}

void prelu_backward(Request &request) {
  const Tensor &grad = request.tensor(0), &input = request.tensor(1);
  launch(FE_OP_LEAKY_RELU_BACKWARD, {grad, input, request[2]}, {request.result()});
  request.give(1, grad.mul(input).masked_fill_(input.gt(0), 0));
}

// It is softplus with a beta of -1. As on CUDA, the buffer stays empty.
constexpr int64_t kLinearAbove = 40;

void log_sigmoid(Request &request) {
  request.give(0, at::softplus(request.tensor(0), -1, kLinearAbove));
  request.make(1, {0}, request.tensor(0).scalar_type());
}

void log_sigmoid_backward(Request &request) {
  request.give(0, at::softplus_backward(request.tensor(0), request.tensor(1), -1, kLinearAbove));
}

void where(Request &request) {
  require(request.tensor(0).scalar_type() == at::kBool);
  const auto inputs = tensors_of(request);
  const at::ScalarType dtype = at::native::result_type(at::TensorList(inputs).slice(1));
  require(!request.result().defined() || request.result().scalar_type() == dtype);
  iterate(request, dtype, inputs);
  apply_op(request, FE_OP_WHERE);
}

void reverse_subtract(Request &request) {
  request.give(0, request.tensor(1).sub(request.tensor(0), request[2].toScalar()));
}

// A number, or a tensor without dimensions, in the dtype of the tensor that it fills.
Operand filling(const Tensor &filled, const c10::IValue &value, Tensor &keeper) {
  if (!value.isTensor()) return fitted(value.toScalar(), filled.scalar_type());
  const Tensor &given = value.toTensor();
  require(given.dim() == 0);
  if (given.is_cpu()) return fitted(given.item(), filled.scalar_type());
  const bool is_shared = given.is_alias_of(filled);
  return keeper = given.to(filled.scalar_type(), false, is_shared);
}

void fill(Request &request) {
  const Tensor &self = request.result();
  Tensor keeper;
  launch(FE_OP_COPY, {filling(self, request[1], keeper)}, {self});
}

// Bytes can be cleared even in a dtype that the op layer lacks.
void zero(Request &request) {
  const Tensor &self = request.result();
  if (!self.is_non_overlapping_and_dense() || runtime_dtype(self.scalar_type())) {
    return launch(FE_OP_COPY, {0}, {self});
  }
  require(self.scalar_type() != at::kFloat8_e8m0fnu);  // It has no zero.
  const uint8_t nothing = 0;
  if (!self.numel()) return;
  check(fe_stream_fill(current_stream(-1), address_of(self.mutable_data_ptr()), &nothing, 1,
                       self.nbytes()));
}

void masked_fill(Request &request) {
  const Tensor &self = writable(request.result()), &mask = request.tensor(1);
  require(mask.scalar_type() == at::kBool && !mask.is_cpu() &&
          at::is_expandable_to(mask.sizes(), self.sizes()));
  at::assert_no_partial_overlap(self, mask);
  Tensor keeper;
  launch(FE_OP_WHERE, {mask, filling(self, request[2], keeper), self}, {self});
}

void nan_to_num(Request &request) {
  const Tensor &input = request.tensor(0);
  const double most = input.scalar_type() == at::kHalf       ? 65504
                      : input.scalar_type() == at::kBFloat16 ? 0x1.FEp127
                      : input.scalar_type() == at::kFloat    ? FLT_MAX
                                                             : DBL_MAX;
  const auto given = [&](size_t position, double otherwise) {
    return request[position].toOptional<double>().value_or(otherwise);
  };
  const Tensor finite = at::empty_like(input);
  launch(FE_OP_WHERE, {input.isposinf(), given(2, most), input}, {finite});
  launch(FE_OP_WHERE, {input.isneginf(), given(3, -most), finite}, {finite});
  launch(FE_OP_WHERE, {input.isnan(), given(1, 0), finite}, {request.result()});
}

using enum Takes;

const Translation kRows[] = {
    {"neg", kReals, apply<FE_OP_NEG>},
    {"sign", kOrdinary, apply<FE_OP_SIGN>},
    {"sgn", kOrdinary, apply<FE_OP_SIGN>},
    {"floor", kReals, apply<FE_OP_FLOOR>},
    {"ceil", kReals, apply<FE_OP_CEIL>},
    {"round", kReals, apply<FE_OP_ROUND>},
    {"trunc", kReals, apply<FE_OP_TRUNC>},
    {"reciprocal", kOrdinary, apply<FE_OP_RECIPROCAL>},
    {"sqrt", kOrdinary, apply<FE_OP_SQRT>},
    {"rsqrt", kOrdinary, apply<FE_OP_RSQRT>},
    {"exp", kOrdinary, apply<FE_OP_EXP>},
    {"expm1", kOrdinary, apply<FE_OP_EXPM1>},
    {"log", kOrdinary, apply<FE_OP_LOG>},
    {"log2", kOrdinary, apply<FE_OP_LOG2>},
    {"log10", kOrdinary, apply<FE_OP_LOG10>},
    {"log1p", kOrdinary, apply<FE_OP_LOG1P>},
    {"sin", kOrdinary, apply<FE_OP_SIN>},
    {"cos", kOrdinary, apply<FE_OP_COS>},
    {"tan", kOrdinary, apply<FE_OP_TAN>},
    {"atan", kOrdinary, with_one<FE_OP_ATAN2>},
    {"frac", kFloats, with_one<FE_OP_FMOD>},
    {"exp2", kFloats, exp2},
    {"tanh", kOrdinary, apply<FE_OP_TANH>},
    {"erf", kOrdinary, apply<FE_OP_ERF>},
    {"sigmoid", kOrdinary, apply<FE_OP_SIGMOID>},
    {"abs.out", kOrdinary, absolute, make_alike},
    {"bitwise_not", kOrdinary, bitwise_not},
    {"isnan", kOrdinary, apply<FE_OP_ISNAN>, make_predicate},
    {"isposinf", kFloats, is_infinity<1>},
    {"isneginf", kFloats, is_infinity<-1>},
    {"nan_to_num.out", kFloats, nan_to_num, make_alike},

    {"add.Tensor", kOrdinary, add<false>},
    {"sub.Tensor", kOrdinary, add<true>},
    {"rsub.Tensor", kOrdinary, reverse_subtract},
    {"mul.Tensor", kOrdinary, apply<FE_OP_MUL>},
    {"div.Tensor", kOrdinary, divide},
    {"div.Tensor_mode", kOrdinary, divide},
    {"floor_divide", kOrdinary, divide_down, make_promoted},
    {"remainder.Tensor", kOrdinary, apply_rounded<FE_OP_REMAINDER>},
    {"fmod.Tensor", kOrdinary, apply_rounded<FE_OP_FMOD>},
    {"pow.Tensor_Tensor", kOrdinary, apply_rounded<FE_OP_POW>},
    {"pow.Scalar", kReals, apply_rounded<FE_OP_POW>},
    {"pow.Tensor_Scalar", kReals, power},
    {"atan2", kOrdinary, apply_rounded<FE_OP_ATAN2>},
    {"addcmul", kReals, add_product},
    {"addcdiv", kFloats, apply<FE_OP_ADDCDIV>},
    {"lerp.Scalar", kFloats, apply<FE_OP_LERP>},
    {"lerp.Tensor", kFloats, apply<FE_OP_LERP>},
    {"bitwise_and.Tensor", kOrdinary, apply<FE_OP_BITWISE_AND>},
    {"bitwise_or.Tensor", kOrdinary, apply<FE_OP_BITWISE_OR>},
    {"bitwise_xor.Tensor", kOrdinary, apply<FE_OP_BITWISE_XOR>},

    {"maximum", kOrdinary, apply<FE_OP_MAXIMUM>},
    {"minimum", kOrdinary, apply<FE_OP_MINIMUM>},
    {"clamp", kReals, clamp},
    {"clamp.Tensor", kReals, clamp},
    {"clamp_min", kReals, limit<FE_OP_MAXIMUM>},
    {"clamp_max", kReals, limit<FE_OP_MINIMUM>},
    {"clamp_min.Tensor", kOrdinary, apply<FE_OP_MAXIMUM>},
    {"clamp_max.Tensor", kOrdinary, apply<FE_OP_MINIMUM>},

    {"eq.Tensor", kUnsigned, apply<FE_OP_EQ>},
    {"eq.Scalar", kUnsigned, apply<FE_OP_EQ>},
    {"ne.Tensor", kUnsigned, apply<FE_OP_NE>},
    {"ne.Scalar", kUnsigned, apply<FE_OP_NE>},
    {"lt.Tensor", kOrdinary, apply<FE_OP_LT>},
    {"lt.Scalar", kOrdinary, apply<FE_OP_LT>},
    {"le.Tensor", kOrdinary, apply<FE_OP_LE>},
    {"le.Scalar", kOrdinary, apply<FE_OP_LE>},
    {"gt.Tensor", kOrdinary, apply<FE_OP_GT>},
    {"gt.Scalar", kOrdinary, apply<FE_OP_GT>},
    {"ge.Tensor", kOrdinary, apply<FE_OP_GE>},
    {"ge.Scalar", kOrdinary, apply<FE_OP_GE>},
    {"logical_not.out", kOrdinary, apply<FE_OP_NOT>, make_predicate},
    {"logical_and.out", kOrdinary, apply<FE_OP_AND>, make_predicate},
    {"logical_or.out", kOrdinary, apply<FE_OP_OR>, make_predicate},
    {"logical_xor.out", kOrdinary, apply<FE_OP_XOR>, make_predicate},

    {"where.self", kOrdinary, where},
    {"fill_.Scalar", kUnsigned, fill},
    {"fill_.Tensor", kUnsigned, fill},
    {"zero_", kAnything, zero},
    {"masked_fill_.Scalar", kOrdinary, masked_fill},
    {"masked_fill_.Tensor", kOrdinary, masked_fill},

    {"relu", kReals, apply<FE_OP_RELU>, make_alike},
    {"threshold", kReals, threshold},
    {"threshold_backward", kReals, threshold_backward},
    {"gelu", kFloats, gelu<FE_OP_GELU, FE_OP_GELU_TANH>},
    {"gelu_backward", kFloats, gelu<FE_OP_GELU_BACKWARD, FE_OP_GELU_TANH_BACKWARD>},
    {"silu", kFloats, apply<FE_OP_SILU>},
    {"silu_backward", kFloats, apply<FE_OP_SILU_BACKWARD>},
    {"hardsigmoid", kFloats, apply<FE_OP_HARDSIGMOID>},
    {"hardsigmoid_backward", kFloats, apply<FE_OP_HARDSIGMOID_BACKWARD>},
    {"hardswish", kFloats, apply<FE_OP_HARDSWISH>, make_alike},
    {"hardswish_backward", kFloats, apply<FE_OP_HARDSWISH_BACKWARD>, make_alike},
    {"hardtanh", kFloats, apply<FE_OP_CLAMP>, make_alike},
    {"hardtanh_backward", kFloats, apply<FE_OP_CLAMP_BACKWARD>, make_alike},
    {"leaky_relu", kFloats, apply<FE_OP_LEAKY_RELU>},
    {"leaky_relu_backward", kFloats, leaky_relu_backward},
    {"_prelu_kernel", kFloats, apply<FE_OP_LEAKY_RELU>, make_alike},
    {"_prelu_kernel_backward", kFloats, prelu_backward, make_alike},
    {"elu", kFloats, apply<FE_OP_ELU>},
    {"elu_backward", kFloats, elu_backward},
    {"softplus", kFloats, apply<FE_OP_SOFTPLUS>},
    {"softplus_backward", kFloats, apply<FE_OP_SOFTPLUS_BACKWARD>},
    {"log_sigmoid_forward", kFloats, log_sigmoid},
    {"log_sigmoid_backward", kFloats, log_sigmoid_backward},
    {"glu", kFloats, glu},
    {"glu_backward", kFloats, glu_backward},
    {"sigmoid_backward", kFloats, apply<FE_OP_SIGMOID_BACKWARD>},
    {"tanh_backward", kFloats, apply<FE_OP_TANH_BACKWARD>},

    {"_thnn_fused_lstm_cell", kFloats, run_substitute},
    {"_thnn_fused_lstm_cell_backward_impl", kFloats, run_substitute},
    {"_thnn_fused_gru_cell", kFloats, run_substitute},
    {"_thnn_fused_gru_cell_backward", kFloats, run_substitute},
};

const TranslationSet translations(kRows);

}  // namespace
}  // namespace ferrule::translated::elementwise
