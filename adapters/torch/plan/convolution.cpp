// Convolutions. PyTorch's own code chooses between cuDNN and its native kernels, and these rules
// retell what the chosen one allocates. The arithmetic is one kernel's, whichever that is.
#include <ATen/native/ConvUtils.h>

#include "cudnn.h"
#include "products.h"
#include "tf32.h"

namespace ferrule::convolution {
namespace {

using namespace temporaries;
using at::MemoryFormat;
using at::Tensor;
using at::native::ConvBackend;

// A call of `convolution` or its backward, with a line of places made into an image of one row.
struct Call {
  Call(Arguments arguments, bool is_backward) {
    const Arguments rest = arguments.slice(is_backward);
    if (is_backward) grad = arguments[0].toTensor();
    if (!is_backward) bias = tensor_or_none(rest[2]);
    input = rest[0].toTensor();
    weight = rest[1].toTensor();
    is_transposed = rest[6].toBool();
    groups = rest[8].toInt();
    is_line = weight.dim() == 3;
    const auto read = [&](size_t position, int64_t for_the_row) {
      at::DimVector values = rest[position].toDimVector();
      if (values.size() == 1 && weight.dim() > 3) values.resize(weight.dim() - 2, values[0]);
      if (is_line) values.insert(values.begin(), for_the_row);
      return values;
    };
    stride = read(3, 1);
    padding = read(4, 0);
    dilation = read(5, 1);
    output_padding = read(7, 0);
    if (!is_line) return;
    has_loose_line = !input.is_contiguous();
    input = as_image(input, true);
    weight = as_image(weight);
    if (is_backward) grad = as_image(grad);
  }

  // Throws if the shapes are bad.
  ConvBackend backend() const {
    TORCH_CHECK(weight.dim() > 2 && groups > 0);
    const auto symbolic = [](at::IntArrayRef values) { return c10::fromIntArrayRefSlow(values); };
    return at::native::select_conv_backend(input, weight, std::nullopt, symbolic(stride),
                                           symbolic(padding), symbolic(dilation), is_transposed,
                                           symbolic(output_padding), groups, std::nullopt);
  }

  std::vector<int64_t> output_sizes(const Tensor &image, const Tensor &filter,
                                    int64_t count) const {
    return is_transposed ? at::native::conv_input_size(image.sizes(), filter.sizes(), padding,
                                                       output_padding, stride, dilation, count)
                         : at::native::conv_output_size(image.sizes(), filter.sizes(), padding,
                                                        stride, dilation);
  }

  bool is_strided() const { return std::ranges::max(stride) > 1; }
  bool is_depthwise() const { return groups > 1 && weight.size(1) == 1; }

  Tensor grad, input, weight, bias;
  at::DimVector stride, padding, dilation, output_padding;
  int64_t groups;
  bool is_transposed, is_line, has_loose_line = false;

 private:
  // Makes no call that a watcher or a profiler would see.
  static Tensor as_image(const Tensor &line, bool is_packed = false) {
    TORCH_CHECK(line.dim() == 3);
    Layout layout(line);
    if (is_packed && !line.is_contiguous()) layout.restride(MemoryFormat::Contiguous);
    layout.strides.insert(layout.strides.begin() + 2, layout.sizes[2] * layout.strides[2]);
    layout.sizes.insert(layout.sizes.begin() + 2, 1);
    return layout.on(line.storage());
  }
};

// Nothing for a call whose kernel will refuse it.
std::optional<std::pair<Call, ConvBackend>> select(Arguments arguments, bool is_backward) {
  try {
    const Call call(arguments, is_backward);
    return std::pair(call, call.backend());
  } catch (const c10::Error &) {
    return std::nullopt;
  }
}

bool is_cudnn(ConvBackend backend) {
  return backend == ConvBackend::Cudnn || backend == ConvBackend::CudnnTranspose;
}

bool is_depthwise_kernel(ConvBackend backend) {
  return backend == ConvBackend::CudaDepthwise2d || backend == ConvBackend::CudaDepthwise3d;
}

MemoryFormat format_for(const Tensor &first, const Tensor &second) {
  if (first.scalar_type() == at::kDouble) return MemoryFormat::Contiguous;
  const MemoryFormat format = first.suggest_memory_format();
  return format == MemoryFormat::Contiguous ? second.suggest_memory_format() : format;
}

// cuDNN passes on channels-last from either operand, as a device under another name is taken to.
template <bool kIsBackward>
void lay_out(Arguments arguments, size_t result, Layout &layout) {
  constexpr size_t kBiasGradient = 2;
  const MemoryFormat format =
      format_for(arguments[kIsBackward].toTensor(), arguments[kIsBackward + 1].toTensor());
  layout.restride(MemoryFormat::Contiguous);
  if (result == kBiasGradient || format == MemoryFormat::Contiguous) return;
  const ConvBackend backend = Call(arguments, kIsBackward).backend();
  if (is_cudnn(backend) || backend == ConvBackend::Overrideable) layout.restride(format);
}

template <bool kIsBackward>
void check_dtypes(Arguments arguments) {
  const Tensor &input = arguments[kIsBackward].toTensor();
  const Tensor &weight = arguments[kIsBackward + 1].toTensor();
  const Tensor bias = tensor_or_none(arguments[kIsBackward + 2]);
  const bool is_bias_alike = !bias.defined() || bias.dtype() == input.dtype();
  if (input.is_floating_point() && input.dtype() == weight.dtype() && is_bias_alike) return;
  const auto selected = select(arguments, kIsBackward);
  if (!selected || selected->second == ConvBackend::Empty) return;
  const ConvBackend backend = selected->second;
  if (is_cudnn(backend)) {
    TORCH_CHECK(input.dtype() == weight.dtype(), "Input type (", input.toString(),
                ") and weight type (", weight.toString(), ") should be the same");
    TORCH_CHECK(is_bias_alike, "Input type (", input.toString(), ") and bias type (",
                bias.toString(), ") should be the same");
    check_cudnn_names(input.scalar_type());
    TORCH_CHECK(false, "GET was unable to find an engine to execute this computation");
  }
  TORCH_CHECK_NOT_IMPLEMENTED(
      !c10::isIntegralType(input.scalar_type(), true), "\"",
      is_depthwise_kernel(backend) ? "conv_depthwise2d_forward_cuda" : "slow_conv2d_cuda",
      "\" not implemented for '", input.scalar_type(), "'");
}

// Depthwise kernels have no product for tensor cores, and the other native ones call cuBLAS.
template <bool kIsBackward>
bool uses_tf32(DeviceIndex index, Arguments arguments) {
  constexpr size_t kGivenFlag = 12;  // `_convolution` is told.
  if (arguments[kIsBackward].toTensor().scalar_type() != at::kFloat) return false;
  const bool may_cudnn = arguments.size() > kGivenFlag ? arguments[kGivenFlag].toBool() &&
                                                             fe_device_has_tf32(device_at(index))
                                                       : allows_tf32(index, at::Float32Op::CONV);
  const bool may_cublas = allows_tf32(index, at::Float32Op::MATMUL);
  if (!may_cudnn && !may_cublas) return false;
  for (size_t i = 0; i < 2 + kIsBackward; i++) {
    if (arguments[i].toTensor().scalar_type() != at::kFloat) return false;
  }
  const auto selected = select(arguments, kIsBackward);
  if (!selected) return false;
  const auto &[call, backend] = *selected;
  if (call.is_depthwise() || backend == ConvBackend::Empty) return false;
  return is_cudnn(backend) ? may_cudnn : backend != ConvBackend::Overrideable && may_cublas;
}

// The results of one pass, or of one group's.
struct Gradients {
  Tensor input, weight, bias;
};

using Wanted = std::array<bool, 3>;

Tensor bias_gradient(Plan &plan, const Tensor &grad) {
  return grad.dim() == 5 ? summed(plan, grad, {0, 2, 3, 4}) : summed(plan, grad, {0, 2, 3});
}

// cuDNN has three passes. A transposed convolution swaps the first two.
namespace cudnn {

enum class Makes { kOutput, kInput, kFilter };

fe_model_maps maps_of(const Tensor &tensor) {
  return {static_cast<uint64_t>(tensor.size(0)), static_cast<uint64_t>(tensor.size(1)),
          static_cast<uint64_t>(c10::multiply_integers(tensor.sizes().slice(2)))};
}

void run(Plan &plan, const Call &call, Makes makes, MemoryFormat format, const Tensor &input,
         const Tensor &filter, const Tensor &output) {
  const bool are_points = maps_of(input).positions == 1 && maps_of(output).positions == 1;
  const fe_model_convolution pass{
      .input = maps_of(input),
      .filter = maps_of(filter),
      .output = maps_of(output),
      .element_bytes = input.itemsize(),
      .is_channels_last = format != MemoryFormat::Contiguous || are_points,
      .is_strided = call.is_strided(),
      .makes_filter_gradient = makes == Makes::kFilter,
      .makes_input_gradient = makes == Makes::kInput};
  scratch(plan, fe_model_convolution_bytes(&plan.card, &pass));
}

Tensor convolve(Plan &plan, const Call &call, Makes makes, const Tensor &image,
                at::IntArrayRef sizes) {
  const MemoryFormat format = format_for(image, call.weight);
  Tensor result = empty(plan, sizes, image.scalar_type(), format);
  if (!result.numel()) return result;
  const Tensor filter = contiguous(plan, call.weight, format);
  const Tensor dense = contiguous(plan, image, format);
  const bool is_forward = makes == Makes::kOutput;
  run(plan, call, makes, format, is_forward ? dense : result, filter, is_forward ? result : dense);
  return result;
}

Tensor correlate(Plan &plan, const Call &call, const Tensor &input, const Tensor &output) {
  const MemoryFormat format = format_for(input, output);
  const Tensor dense_output = contiguous(plan, output, format);
  const Tensor dense_input = contiguous(plan, input, format);
  Tensor filter = empty(plan, call.weight.sizes(), input.scalar_type(), format);
  run(plan, call, Makes::kFilter, format, dense_input, filter, dense_output);
  return filter;
}

Tensor forward(Plan &plan, const Call &call) {
  return convolve(plan, call, call.is_transposed ? Makes::kInput : Makes::kOutput,
                  contiguous(plan, call.input, format_for(call.input, call.weight)),
                  call.output_sizes(call.input, call.weight, call.groups));
}

Gradients backward(Plan &plan, const Call &call, Wanted wanted) {
  const Tensor input =
      wanted[1] ? contiguous(plan, call.input, format_for(call.input, call.weight)) : call.input;
  const MemoryFormat format = input.suggest_memory_format();
  const Tensor grad = call.is_transposed ? contiguous(plan, call.grad, format)
                      : call.grad.suggest_memory_format() == format
                          ? call.grad
                          : empty_like(plan, call.grad, {}, format);
  Gradients made;
  if (wanted[0]) {
    made.input = convolve(plan, call, call.is_transposed ? Makes::kOutput : Makes::kInput, grad,
                          input.sizes());
  }
  if (wanted[1]) {
    made.weight = call.is_transposed ? correlate(plan, call, grad, input)
                                     : correlate(plan, call, input, grad);
  }
  return made;
}

}  // namespace cudnn

Tensor packed_like(Plan &plan, const Tensor &model) {
  return empty(plan, model.sizes(), model.scalar_type());
}

namespace depthwise_kernels {

Tensor forward(Plan &plan, const Call &call) {
  const Tensor input = contiguous(plan, call.input);
  const auto make = [&] {
    return empty(plan, call.output_sizes(input, call.weight, call.groups), input.scalar_type());
  };
  const Tensor volume = input.dim() == 5 ? make() : Tensor();
  const Tensor weight = contiguous(plan, call.weight), bias = contiguous(plan, call.bias);
  return volume.defined() ? volume : make();
}

Gradients backward_2d(Plan &plan, const Call &call, Wanted wanted) {
  const Tensor grad = contiguous(plan, call.grad);
  Gradients made;
  if (wanted[1]) {
    const Tensor input = contiguous(plan, call.input);
    made.weight = packed_like(plan, call.weight);
  }
  if (wanted[0]) {
    const Tensor weight = contiguous(plan, call.weight);
    made.input = packed_like(plan, call.input);
  }
  return made;
}

Gradients backward_3d(Plan &plan, const Call &call, Wanted wanted) {
  Gradients made;
  if (wanted[0]) made.input = packed_like(plan, call.input);
  if (wanted[1]) made.weight = packed_like(plan, call.weight);
  const Tensor grad = contiguous(plan, call.grad);
  if (wanted[0]) contiguous(plan, call.weight);
  if (wanted[1]) contiguous(plan, call.input);
  if (wanted[2]) made.bias = bias_gradient(plan, call.grad);
  return made;
}

}  // namespace depthwise_kernels

// These take one group at a time, and unfold one image at a time into columns for cuBLAS.
namespace unfolding {

struct Group {
  const Call &call;
  ConvBackend backend;
  Tensor input, weight;

  // A window of one element, with no stride or padding, multiplies the image itself.
  bool unfolds() const {
    return c10::multiply_integers(weight.sizes().slice(2)) > 1 || call.is_strided() ||
           std::ranges::max(call.padding) > 0 || std::ranges::max(call.dilation) > 1;
  }

  void multiply_each(Plan &plan, int64_t calls_per_image = 1) const {
    for (int64_t i = 0; i < input.size(0) * calls_per_image; i++) products::call_blas(plan);
  }

  Tensor columns(Plan &plan, const Tensor &output) const {
    const at::IntArrayRef places = (call.is_transposed ? input : output).sizes().slice(2);
    return empty(plan, {weight.numel() / weight.size(0), c10::multiply_integers(places)},
                 input.scalar_type());
  }

  // One kernel starts from a tensor like its input, and resizes that.
  Tensor make_output(Plan &plan) const {
    const Layout layout(call.output_sizes(input, weight, 1), input.scalar_type());
    if (backend != ConvBackend::SlowTranspose3d) return plan.temporary(layout);
    const Tensor first = packed_like(plan, input);
    return layout.storage_bytes > first.nbytes() ? plan.temporary(layout)
                                                 : layout.on(first.storage());
  }

  Tensor forward(Plan &plan, const Tensor &given_bias) const {
    const bool is_plain = backend == ConvBackend::Slow2d;
    Tensor bias = call.is_transposed ? Tensor() : contiguous(plan, given_bias);
    const Tensor output = make_output(plan);
    if (call.is_transposed) bias = contiguous(plan, given_bias);
    const Tensor unfolded = unfolds() || !is_plain ? columns(plan, output) : Tensor();
    const Tensor ones = call.is_transposed && bias.defined()
                            ? empty(plan, output.sizes().slice(2), input.scalar_type())
                            : Tensor();
    multiply_each(plan, 1 + ones.defined());
    return output;
  }

  Gradients plain_backward(Plan &plan, const Tensor &given_grad, Wanted wanted) const {
    const Tensor grad = contiguous(plan, given_grad);
    Gradients made;
    Tensor unfolded;
    if (wanted[0]) {
      made.input = packed_like(plan, input);
      unfolded = columns(plan, grad);
      multiply_each(plan);
    }
    if (wanted[2]) made.bias = bias_gradient(plan, grad);
    if (wanted[1]) {
      made.weight = packed_like(plan, weight);
      if (!wanted[0]) unfolded = columns(plan, grad);
      multiply_each(plan);
    }
    return made;
  }

  Gradients dilated_backward(Plan &plan, const Tensor &given_grad, Wanted wanted) const {
    const Tensor grad = contiguous(plan, given_grad);
    Gradients made;
    if (wanted[0]) made.input = packed_like(plan, input);
    if (wanted[1]) made.weight = packed_like(plan, weight);
    if (wanted[2]) made.bias = empty(plan, weight.size(0), input.scalar_type());
    const Tensor unfolded = wanted[0] || wanted[1] ? columns(plan, grad) : Tensor();
    for (int64_t image = 0; image < input.size(0); image++) {
      if (wanted[0]) products::call_blas(plan);
      if (wanted[1]) products::call_blas(plan);
      if (wanted[2]) summed(plan, grad.select(0, image).flatten(1), {1});
    }
    return made;
  }

  Gradients transposed_backward(Plan &plan, const Tensor &given_grad, Wanted wanted) const {
    Gradients made;
    if (wanted[0]) {
      const Tensor grad = contiguous(plan, given_grad);
      made.input = packed_like(plan, input);
      const Tensor unfolded = unfolds() ? columns(plan, grad) : Tensor();
      multiply_each(plan);
    }
    if (wanted[1]) made.weight = packed_like(plan, weight);
    if (wanted[2]) made.bias = empty(plan, weight.size(1), input.scalar_type());
    if (!wanted[1] && !wanted[2]) return made;
    const Tensor grad = contiguous(plan, given_grad);
    const Tensor unfolded = unfolds() ? columns(plan, grad) : Tensor();
    multiply_each(plan);
    return made;
  }

  Gradients backward(Plan &plan, const Tensor &grad, Wanted wanted) const {
    if (call.is_transposed) return transposed_backward(plan, grad, wanted);
    return backend == ConvBackend::Slow2d ? plain_backward(plan, grad, wanted)
                                          : dilated_backward(plan, grad, wanted);
  }
};

Tensor part_of(Plan &plan, const Call &call, const Tensor &whole, int64_t dim, int64_t group) {
  if (!whole.defined()) return whole;
  const int64_t size = whole.size(dim) / call.groups;
  return contiguous(plan, whole.narrow(dim, group * size, size));
}

Tensor forward(Plan &plan, const Call &call, ConvBackend backend) {
  if (call.groups == 1)
    return Group{call, backend, call.input, call.weight}.forward(plan, call.bias);
  std::vector<Tensor> outputs;
  for (int64_t i = 0; i < call.groups; i++) {
    const Group group{call, backend, part_of(plan, call, call.input, 1, i),
                      part_of(plan, call, call.weight, 0, i)};
    outputs.push_back(group.forward(plan, part_of(plan, call, call.bias, 0, i)));
  }
  return empty(plan, call.output_sizes(call.input, call.weight, call.groups),
               call.input.scalar_type());
}

Gradients backward(Plan &plan, const Call &call, ConvBackend backend, Wanted wanted) {
  if (call.groups == 1) {
    return Group{call, backend, call.input, call.weight}.backward(plan, call.grad, wanted);
  }
  std::vector<Tensor> inputs, weights, biases;
  for (int64_t i = 0; i < call.groups; i++) {
    const Tensor grad = part_of(plan, call, call.grad, 1, i);
    const Group group{call, backend, part_of(plan, call, call.input, 1, i),
                      part_of(plan, call, call.weight, 0, i)};
    const Gradients made = group.backward(plan, grad, wanted);
    inputs.push_back(made.input);
    weights.push_back(made.weight);
    biases.push_back(made.bias);
  }
  return {wanted[0] ? packed_like(plan, call.input) : Tensor(),
          wanted[1] ? packed_like(plan, call.weight) : Tensor(),
          wanted[2] ? empty(plan, call.grad.size(1), call.input.scalar_type()) : Tensor()};
}

}  // namespace unfolding

// Makes the copies that outlive the backend's own work. False if there is no such work.
bool prepare(Plan &plan, Call &call, ConvBackend backend) {
  if (call.has_loose_line) call.input = packed_like(plan, call.input);
  if (backend == ConvBackend::Empty || backend == ConvBackend::Overrideable) return false;
  if (is_cudnn(backend) || is_depthwise_kernel(backend)) return true;
  call.input = contiguous(plan, call.input);
  call.weight = contiguous(plan, call.weight);
  return true;
}

void keep(Plan &plan, const Call &call, const Tensor &made, size_t position) {
  if (made.defined()) plan.keep(call.is_line && made.dim() == 4 ? made.squeeze(2) : made, position);
}

void allocate(Arguments arguments, Plan &plan) {
  Call call(arguments, false);
  const ConvBackend backend = call.backend();
  if (!prepare(plan, call, backend)) return;
  keep(plan, call,
       is_cudnn(backend)              ? cudnn::forward(plan, call)
       : is_depthwise_kernel(backend) ? depthwise_kernels::forward(plan, call)
                                      : unfolding::forward(plan, call, backend),
       0);
}

void allocate_backward(Arguments arguments, Plan &plan) {
  Call call(arguments, true);
  const ConvBackend backend = call.backend();
  if (!prepare(plan, call, backend)) return;
  const c10::List<bool> mask = plan.named(arguments, "output_mask").toBoolList();
  const Wanted wanted{mask[0], mask[1], mask[2]};
  Gradients made =
      is_cudnn(backend)                         ? cudnn::backward(plan, call, wanted)
      : backend == ConvBackend::CudaDepthwise2d ? depthwise_kernels::backward_2d(plan, call, wanted)
      : backend == ConvBackend::CudaDepthwise3d ? depthwise_kernels::backward_3d(plan, call, wanted)
                                                : unfolding::backward(plan, call, backend, wanted);
  if (wanted[2] && !made.bias.defined()) made.bias = bias_gradient(plan, call.grad);
  keep(plan, call, made.input, 0);
  keep(plan, call, made.weight, 1);
  keep(plan, call, made.bias, 2);
}

const RuleSet rules({
    {{"convolution", "_convolution"},
     {.check = check_dtypes<false>,
      .lay_out = lay_out<false>,
      .allocate = allocate,
      .tf32 = {0b11, uses_tf32<false>}}},
    {{"convolution_backward"},
     {.check = check_dtypes<true>,
      .lay_out = lay_out<true>,
      .allocate = allocate_backward,
      .tf32 = {0b111, uses_tf32<true>}}},
});

}  // namespace
}  // namespace ferrule::convolution
