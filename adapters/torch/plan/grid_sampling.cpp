// Sampling an image at the places of a grid.
#include <ATen/Context.h>
#include <ATen/TensorUtils.h>

#include "cudnn.h"
#include "temporaries.h"

namespace ferrule::grid_sampling {
namespace {

using namespace temporaries;
using at::Tensor;

void check_cudnn(Arguments arguments) {
  const char *op = "cudnn_grid_sampler";
  const at::TensorArg input{arguments[0].toTensor(), "input", 1};
  const at::TensorArg grid{arguments[1].toTensor(), "grid", 2};
  at::checkSameType(op, input, grid);
  at::checkDim(op, input, 4);
  check_cudnn_dtype(input->scalar_type());
  TORCH_CHECK(input->size(1) <= 1024, "Invalid arguments to ", op, ": over 1024 channels");
}

// cuDNN takes any strides but 0.
Tensor unexpanded(Plan &plan, const Tensor &tensor) {
  return std::ranges::count(tensor.strides(), 0) ? contiguous(plan, tensor) : tensor;
}

void copy_for_cudnn(Arguments arguments, Plan &plan) {
  const Tensor input = unexpanded(plan, arguments[0].toTensor());
  const Tensor grid = contiguous(plan, arguments[1].toTensor());
  const Tensor grad = arguments.size() > 2 ? unexpanded(plan, arguments[2].toTensor()) : Tensor();
  plan.add_results();
}

void packed(Arguments, size_t, Layout &layout) { layout.restride(at::MemoryFormat::Contiguous); }

const RuleSet rules({
    {{"cudnn_grid_sampler", "cudnn_grid_sampler_backward"},
     {.check = check_cudnn, .lay_out = packed, .allocate = copy_for_cudnn}},
    {{"grid_sampler_2d_backward"},
     {.check =
          [](Arguments) {
            at::globalContext().alertNotDeterministic("grid_sampler_2d_backward_cuda");
          }}},
    {{"grid_sampler_3d_backward"},
     {.check =
          [](Arguments) {
            at::globalContext().alertNotDeterministic("grid_sampler_3d_backward_cuda");
          }}},
});

}  // namespace
}  // namespace ferrule::grid_sampling
