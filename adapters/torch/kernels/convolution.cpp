// Convolutions. Whichever backend PyTorch would choose, one kernel computes them whole, which adds
// the bias without another pass. plan/convolution.cpp has what a program sees of the choice.
#include <ATen/ops/_convolution.h>
#include <ATen/ops/convolution.h>

#include "kernels.h"

namespace ferrule::convolution {
namespace {

using at::IntArrayRef;
using at::Tensor;

Tensor depthwise(const Tensor &input, const Tensor &weight, IntArrayRef,
                 const std::optional<Tensor> &bias, IntArrayRef stride, IntArrayRef padding,
                 IntArrayRef dilation) {
  return at::convolution(input, weight, bias, stride, padding, dilation, false, {0}, input.size(1))
      .contiguous();
}

Tensor by_cudnn(const Tensor &input, const Tensor &weight, IntArrayRef padding, IntArrayRef stride,
                IntArrayRef dilation, int64_t groups, bool benchmarks, bool is_deterministic,
                bool allows_tf32) {
  return at::_convolution(input, weight, {}, stride, padding, dilation, false, {0}, groups,
                          benchmarks, is_deterministic, true, allows_tf32);
}

Tensor transposed_by_cudnn(const Tensor &input, const Tensor &weight, IntArrayRef padding,
                           IntArrayRef output_padding, IntArrayRef stride, IntArrayRef dilation,
                           int64_t groups, bool benchmarks, bool is_deterministic,
                           bool allows_tf32) {
  return at::_convolution(input, weight, {}, stride, padding, dilation, true, output_padding,
                          groups, benchmarks, is_deterministic, true, allows_tf32);
}

const KernelSet kernels([](Registrar &add) {
  // It is composite, and chooses a kernel by its tensors' device. Run whole on the host, it chooses
  // the CPU's fast ones. So do `convolution` and its backward, in planar_convolution.cpp.
  add.add_host_kernel("_convolution", kDispatchKey, kOneDevice);
  for (const char *name : {"_conv_depthwise2d", "conv_depthwise3d"}) {
    add.host(name, TORCH_FN(depthwise), kOneDevice | kWidens);
  }
  add.out_form("_conv_depthwise2d.out", "_conv_depthwise2d");
  add.device("cudnn_convolution", TORCH_FN(by_cudnn));
  add.out_form("cudnn_convolution.out", "cudnn_convolution");
  add.device("cudnn_convolution_transpose", TORCH_FN(transposed_by_cudnn));
});

}  // namespace
}  // namespace ferrule::convolution
