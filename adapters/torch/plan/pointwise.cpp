// The few pointwise ops for which CUDA allocates more than a result.
#include <ATen/native/TypeProperties.h>

#include <span>

#include "temporaries.h"

namespace ferrule::pointwise_rules {
namespace {

using namespace temporaries;
using at::Tensor;

bool are_real(Tensors tensors) { return std::ranges::none_of(tensors, &Tensor::is_complex); }

// The kernel writes complex numbers, whose real parts are then copied.
void by_way_of_complex(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  if (!input.is_complex()) return;
  const Tensor whole = empty_like(plan, input);
  plan.result();
}

// The base goes to the device, as a number of 64 bits.
void power_of_number(Arguments arguments, Plan &plan) {
  plan.result();
  const at::Scalar base = arguments[0].toScalar();
  if (!base.equal(1.0)) empty(plan, {}, base.type());
}

void scale_by_power_of_two(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor(), &exponent = arguments[1].toTensor();
  const bool is_whole = c10::isIntegralType(exponent.scalar_type(), true);
  if ((is_whole && input.is_floating_point()) || exponent.is_cpu()) return;
  Tensor power;
  if (input.scalar_type() == at::kFloat || c10::isIntegralType(input.scalar_type(), true)) {
    const at::ScalarType dtype =
        is_whole ? c10::get_default_dtype_as_scalartype() : exponent.scalar_type();
    power = empty_like(plan, exponent, dtype);
    empty(plan, {}, at::kDouble);
  } else {
    power = pointwise(plan, {empty(plan, {}, input.scalar_type()), exponent});
  }
  plan.result();
}

bool has_host_scalar(Tensors tensors) { return std::ranges::any_of(tensors, &Tensor::is_cpu); }

bool to_upload_scalars(Arguments arguments) { return has_host_scalar(tensors_in(arguments)); }

bool is_simple_choice(Tensors tensors) { return !has_host_scalar(tensors); }

// Its kernel neither converts nor takes numbers from the host.
void choose(Arguments arguments, Plan &plan) {
  std::array given{arguments[1].toTensor(), arguments[2].toTensor(), arguments[0].toTensor()};
  const at::ScalarType dtype = at::native::result_type(at::TensorList(given).slice(0, 2));
  for (Tensor &each : std::span(given).first(2)) {
    if (!each.is_cpu()) each = converted(plan, each, dtype);
  }
  for (const size_t i : {2, 0, 1}) {
    if (given[i].is_cpu()) given[i] = empty(plan, {}, i == 2 ? at::kBool : dtype);
  }
  plan.result();
}

const RuleSet rules({
    {{"abs.out", "angle"}, {.allocate = by_way_of_complex, .is_simple = are_real}},
    {{"pow.Scalar", "pow.Scalar_out"}, {.allocate = power_of_number}},
    {{"ldexp", "ldexp_"}, {.traits = kWidensComplex, .allocate = scale_by_power_of_two}},
    {{"where.self", "where.self_out"},
     {.waits = to_upload_scalars, .allocate = choose, .is_simple = is_simple_choice}},
});

}  // namespace
}  // namespace ferrule::pointwise_rules
