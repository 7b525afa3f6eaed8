// Convolution and pooling.
#include <ATen/native/Pool.h>

#include "translation.h"

namespace ferrule::translated::windows {
namespace {

// A list with one value for each dimension of the window, or one for all.
void read_sizes(const c10::IValue &list, int rank, int64_t least, int64_t *out_values) {
  const Arguments items = list.toListRef();
  require(items.size() == 1 || std::ssize(items) == rank);
  for (int dim = 0; dim < rank; dim++) {
    out_values[dim] = items[items.size() == 1 ? 0 : dim].toInt();
    require(out_values[dim] >= least && out_values[dim] <= INT32_MAX);
  }
}

fe_window read_window(const Request &request, int64_t rank) {
  require(rank >= 1 && rank <= FE_MAX_WINDOW_RANK);
  fe_window window{.rank = static_cast<int32_t>(rank), .groups = 1};
  const c10::IValue &size = request.named("kernel_size"), &stride = request.named("stride");
  const c10::IValue &dilation = request.named("dilation");
  if (!size.isNone()) read_sizes(size, window.rank, 1, window.size);
  read_sizes(stride.toListRef().empty() && !size.isNone() ? size : stride, window.rank, 1,
             window.stride);
  std::ranges::fill(window.dilation, 1);
  if (!dilation.isNone()) read_sizes(dilation, window.rank, 1, window.dilation);
  read_sizes(request.named("padding"), window.rank, 0, window.padding_before);
  std::ranges::copy(window.padding_before, window.padding_after);
  return window;
}

struct Convolution {
  Convolution(const Request &request, const Tensor &input, const Tensor &weight)
      : window(read_window(request, weight.dim() - 2)),
        is_transposed(request.named("transposed").toBool()),
        output_sizes(input.sizes()) {
    const int64_t groups = window.groups = request.named("groups").toInt();
    require_one_dtype({input, weight});
    require(input.dim() == weight.dim() && input.numel() && weight.numel() && groups > 0 &&
            weight.size(0) % groups == 0 &&
            input.size(1) == (is_transposed ? weight.size(0) : weight.size(1) * groups));
    output_sizes[1] = is_transposed ? weight.size(1) * groups : weight.size(0);
    int64_t extra[FE_MAX_WINDOW_RANK];
    read_sizes(request.named("output_padding"), window.rank, 0, extra);
    for (int dim = 0; dim < window.rank; dim++) {
      const int64_t size = input.size(dim + 2), stride = window.stride[dim];
      const int64_t reach =
          window.dilation[dim] * (weight.size(dim + 2) - 1) + 1 - 2 * window.padding_before[dim];
      require(is_transposed ? extra[dim] < stride : size >= reach);
      output_sizes[dim + 2] =
          is_transposed ? (size - 1) * stride + reach + extra[dim] : (size - reach) / stride + 1;
      require(output_sizes[dim + 2] > 0);
    }
  }

  fe_window window;
  bool is_transposed;
  at::DimVector output_sizes;
};

void convolve(Request &request) {
  const Tensor &input = request.tensor(0), &weight = request.tensor(1), &bias = request.tensor(2);
  const Convolution shape(request, input, weight);
  require_one_dtype({input, bias});
  require(!bias.defined() || bias.sizes().equals({shape.output_sizes[1]}));
  const Tensor &output = request.make(0, shape.output_sizes, input.scalar_type());
  const Settings settings{.window = &shape.window};
  if (!shape.is_transposed)
    return launch(FE_OP_CONVOLUTION, {input, weight, bias}, {output}, settings);
  launch(FE_OP_CONVOLUTION_INPUT_BACKWARD, {input, weight}, {output}, settings);
  if (bias.defined()) launch(FE_OP_ADD, {output, placed(bias, output.dim(), FE_DIM(1))}, {output});
}

void convolve_backward(Request &request) {
  const Tensor &grad = request.tensor(0), &input = request.tensor(1), &weight = request.tensor(2);
  const Convolution shape(request, input, weight);
  require_one_dtype({input, grad});
  require(grad.sizes() == IntArrayRef(shape.output_sizes));
  const Arguments wanted = request.named("output_mask").toListRef();
  const at::ScalarType dtype = input.scalar_type();
  const Settings settings{.window = &shape.window};
  if (wanted[0].toBool()) {
    launch(shape.is_transposed ? FE_OP_CONVOLUTION : FE_OP_CONVOLUTION_INPUT_BACKWARD,
           {grad, weight}, {request.make(0, input.sizes(), dtype)}, settings);
  }
  if (wanted[1].toBool()) {
    launch(FE_OP_CONVOLUTION_WEIGHT_BACKWARD,
           {shape.is_transposed ? input : grad, shape.is_transposed ? grad : input},
           {request.make(1, weight.sizes(), dtype)}, settings);
  }
  if (wanted[2].toBool()) {
    launch(FE_OP_SUM, {request.exact(0)},
           {placed(request.make(2, grad.size(1), dtype), grad.dim(), FE_DIM(1))},
           {.dims = dims_between(0, grad.dim()) & ~FE_DIM(1)});
  }
}

// The tensor, with a batch of one if it has none.
Operand batched(const Tensor &tensor, int rank) {
  require(tensor.dim() == rank + 1 || tensor.dim() == rank + 2);
  return placed(tensor, rank + 2, tensor.dim() == rank + 2 ? kAllDims : ~FE_DIM(0));
}

uint32_t pooling_flags(const Request &request) {
  const auto flag = [&](const char *name, uint32_t bit) {
    return request.named(name) == c10::IValue(true) ? bit : 0;
  };
  return flag("ceil_mode", FE_OP_CEIL_MODE) | flag("count_include_pad", FE_OP_COUNT_PADDING);
}

template <int kRank>
void max_pool(Request &request) {
  const fe_window window = read_window(request, kRank);
  launch(FE_OP_MAX_POOL, {batched(request.tensor(0), kRank)},
         {batched(request.result(0), kRank), batched(request.result(1), kRank)},
         {.flags = pooling_flags(request), .window = &window});
}

// It is not structured, unlike the other ways to pool.
void make_max_pool3d(Request &request) {
  const Tensor &input = request.tensor(0);
  const fe_window window = read_window(request, 3);
  require(input.numel() && (input.dim() == 4 || input.dim() == 5));
  at::DimVector sizes(input.sizes());
  for (int dim = 0; dim < 3; dim++) {
    int64_t &size = sizes[input.dim() - 3 + dim];
    size = at::native::pooling_output_shape(size, window.size[dim], window.padding_before[dim],
                                            window.stride[dim], window.dilation[dim],
                                            request[5].toBool());
    require(size > 0 && window.padding_before[dim] <= window.size[dim] / 2);
  }
  request.make(0, sizes, input.scalar_type());
  request.make(1, sizes, at::kLong);
}

void make_like_input(Request &request) {
  const Tensor &grad = request.tensor(0), &input = request.tensor(1);
  require_one_dtype({input, grad});
  require(input.numel() && grad.dim() == input.dim());
  request.make(0, input.sizes(), input.scalar_type());
}

template <int kRank>
void max_pool_backward(Request &request) {
  const Tensor &grad = request.tensor(0), &indices = request.tensor(request.size() - 1);
  require(indices.scalar_type() == at::kLong && indices.sizes() == grad.sizes());
  launch(FE_OP_MAX_POOL_BACKWARD, {batched(grad, kRank), batched(indices, kRank)},
         {batched(request.result(), kRank)});
}

template <fe_op kOp, int kRank>
void average(Request &request) {
  const fe_window window = read_window(request, kRank);
  launch(kOp, {batched(request.tensor(0), kRank), request.named("divisor_override")},
         {batched(request.result(), kRank)}, {.flags = pooling_flags(request), .window = &window});
}

// Adaptive pooling has a fixed window where one size divides the other.
fe_window even_window(const Tensor &input, const Tensor &output, int rank) {
  require(input.numel() && output.numel());
  fe_window window{.rank = rank, .groups = 1};
  for (int dim = 0; dim < rank; dim++) {
    const int64_t from = input.size(dim - rank), to = output.size(dim - rank);
    require(from % to == 0);
    window.size[dim] = window.stride[dim] = from / to;
    window.dilation[dim] = 1;
  }
  return window;
}

template <int kRank>
void adaptive_average(Request &request) {
  const Tensor &input = request.tensor(0);
  const Operand batch = batched(input, kRank);
  at::DimVector sizes(input.sizes());
  require(request[1].toListRef().size() == kRank);
  read_sizes(request[1], kRank, 1, sizes.end() - kRank);
  const Tensor &output = request.make(0, sizes, input.scalar_type());
  const fe_window window = even_window(input, output, kRank);
  launch(FE_OP_AVG_POOL, {batch}, {batched(output, kRank)}, {.window = &window});
}

template <int kRank>
void adaptive_average_backward(Request &request) {
  const Operand grad = batched(request.tensor(0), kRank);
  const fe_window window = even_window(request.tensor(1), request.tensor(0), kRank);
  launch(FE_OP_AVG_POOL_BACKWARD, {grad}, {batched(request.result(), kRank)}, {.window = &window});
}

template <int kRank>
void adaptive_max(Request &request) {
  const fe_window window = even_window(request.tensor(0), request.result(), kRank);
  launch(FE_OP_MAX_POOL, {batched(request.tensor(0), kRank)},
         {batched(request.result(0), kRank), batched(request.result(1), kRank)},
         {.window = &window});
}

using enum Takes;

const Translation kRows[] = {
    {"convolution", kFloats, convolve},
    {"_convolution", kFloats, convolve},
    {"convolution_backward", kFloats, convolve_backward},

    {"max_pool2d_with_indices", kFloats, max_pool<2>},
    {"max_pool3d_with_indices", kFloats, max_pool<3>, make_max_pool3d},
    {"max_pool2d_with_indices_backward", kFloats, max_pool_backward<2>},
    {"max_pool3d_with_indices_backward", kFloats, max_pool_backward<3>, make_like_input},
    {"avg_pool2d", kFloats, average<FE_OP_AVG_POOL, 2>},
    {"avg_pool3d", kFloats, average<FE_OP_AVG_POOL, 3>},
    {"avg_pool2d_backward", kFloats, average<FE_OP_AVG_POOL_BACKWARD, 2>},
    {"avg_pool3d_backward", kFloats, average<FE_OP_AVG_POOL_BACKWARD, 3>},

    {"_adaptive_avg_pool2d", kFloats, adaptive_average<2>},
    {"_adaptive_avg_pool3d", kFloats, adaptive_average<3>},
    {"_adaptive_avg_pool2d_backward", kFloats, adaptive_average_backward<2>, make_like_input},
    {"_adaptive_avg_pool3d_backward", kFloats, adaptive_average_backward<3>, make_like_input},
    {"adaptive_max_pool2d", kFloats, adaptive_max<2>},
    {"adaptive_max_pool3d", kFloats, adaptive_max<3>},
    {"adaptive_max_pool2d_backward", kFloats, max_pool_backward<2>},
    {"adaptive_max_pool3d_backward", kFloats, max_pool_backward<3>},
};

const TranslationSet translations(kRows);

}  // namespace
}  // namespace ferrule::translated::windows
