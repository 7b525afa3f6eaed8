// Ops that, on CUDA alone, take half precision and give float32. Autocast relies on them.
#include <ATen/core/Tensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_log_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_log_softmax_cpu_dispatch.h>
#include <ATen/ops/_softmax_backward_data_cpu_dispatch.h>
#include <ATen/ops/_softmax_cpu_dispatch.h>

#include "kernels.h"
#include "precision.h"

namespace ferrule::mixed_precision {
namespace {

using namespace precision;
using at::Tensor;

template <auto kOnHost>
Tensor softmax(const Tensor &input, int64_t dim, bool is_half_to_float) {
  TORCH_CHECK(!is_half_to_float || input.scalar_type() == at::kHalf,
              "conversion is supported for Half type only");
  return kOnHost(is_half_to_float ? wide(input) : input, dim, false);
}

// Attention's scores are normalised where they lie, so the device must not hold a second copy.
template <auto kOnHost>
Tensor softmax_out(const Tensor &input, int64_t dim, bool is_half_to_float, Tensor out) {
  const Tensor result = softmax<kOnHost>(input, dim, is_half_to_float);
  TORCH_CHECK(out.dtype() == result.dtype(), "Expected out tensor to have dtype ", result.dtype(),
              ", but got ", out.dtype(), " instead");
  at::native::resize_output(out, result.sizes());
  return out.copy_(result);
}

template <auto kOnHost>
Tensor softmax_backward(const Tensor &grad, const Tensor &output, int64_t dim,
                        at::ScalarType input_dtype) {
  TORCH_CHECK(grad.scalar_type() == input_dtype ||
                  (grad.scalar_type() == at::kFloat && input_dtype == at::kHalf),
              "expected input and grad types to match, or input to be at::Half and grad to be "
              "at::Float");
  return kOnHost(grad, output, dim, grad.scalar_type()).to(input_dtype);
}

const KernelSet kernels([](Registrar &add) {
  add.host("_softmax", TORCH_FN(softmax<at::cpu::_softmax>));
  add.host("_log_softmax", TORCH_FN(softmax<at::cpu::_log_softmax>));
  add.host("_softmax_backward_data", TORCH_FN(softmax_backward<at::cpu::_softmax_backward_data>));
  add.host("_log_softmax_backward_data",
           TORCH_FN(softmax_backward<at::cpu::_log_softmax_backward_data>));
  add.host("_softmax.out", TORCH_FN(softmax_out<at::cpu::_softmax>));
  add.host("_log_softmax.out", TORCH_FN(softmax_out<at::cpu::_log_softmax>));
  add.out_form("_softmax_backward_data.out", "_softmax_backward_data");
  add.out_form("_log_softmax_backward_data.out", "_log_softmax_backward_data");
});

}  // namespace
}  // namespace ferrule::mixed_precision
