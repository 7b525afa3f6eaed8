// cuDNN's spatial transformer: bilinear, with zeros outside, and with the corners aligned.
#include <ATen/ops/affine_grid_generator.h>
#include <ATen/ops/affine_grid_generator_backward.h>
#include <ATen/ops/grid_sampler_2d.h>
#include <ATen/ops/grid_sampler_2d_backward.h>

#include "kernels.h"

namespace ferrule::grid_kernels {
namespace {

using at::Tensor;

Tensor sample(const Tensor &input, const Tensor &grid) {
  return at::grid_sampler_2d(input, grid, 0, 0, true);
}

std::tuple<Tensor, Tensor> sample_backward(const Tensor &input, const Tensor &grid,
                                           const Tensor &grad) {
  return at::grid_sampler_2d_backward(grad, input, grid, 0, 0, true, {true, true});
}

Tensor affine_grid(const Tensor &theta, int64_t count, int64_t channels, int64_t height,
                   int64_t width) {
  return at::affine_grid_generator(theta, {count, channels, height, width}, true);
}

Tensor affine_grid_backward(const Tensor &grad, int64_t count, int64_t channels, int64_t height,
                            int64_t width) {
  return at::affine_grid_generator_backward(grad, {count, channels, height, width}, true)
      .contiguous();
}

const KernelSet kernels([](Registrar &add) {
  constexpr uint32_t kTraits = kOneDevice | kWidens;
  add.host("cudnn_grid_sampler", TORCH_FN(sample), kTraits);
  add.host("cudnn_grid_sampler_backward", TORCH_FN(sample_backward), kTraits);
  add.host("cudnn_affine_grid_generator", TORCH_FN(affine_grid), kTraits);
  add.host("cudnn_affine_grid_generator_backward", TORCH_FN(affine_grid_backward), kTraits);
});

}  // namespace
}  // namespace ferrule::grid_kernels
