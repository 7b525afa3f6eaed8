// Fourier transforms, as PyTorch hands them to cuFFT.
#include <ferrule/model.h>

#include <bit>
#include <numeric>

#include "temporaries.h"

namespace ferrule::fourier {
namespace {

using namespace temporaries;
using at::Tensor;

constexpr size_t kMostDims = 3;  // In one call of the library.

// Whether cuFFT can take signals as they lie: inside larger arrays, if not alone.
bool is_embedded(const Tensor &signals) {
  int64_t step = signals.stride(-1);
  if (!step || (signals.size(0) != 1 && !signals.stride(0))) return false;
  if (is_narrow(c10::toRealValueType(signals.scalar_type())) && step != 1) return false;
  for (int64_t dim = signals.dim() - 2; dim > 0; dim--) {
    if (signals.size(dim) == 1) continue;
    if (!signals.stride(dim) || signals.stride(dim) % step) return false;
    step = signals.stride(dim);
  }
  return true;
}

// One call of the library. Returns `room` as the result, which has its signals innermost, and the
// other dimensions in the input's order.
Tensor transform(Plan &plan, const Tensor &room, const Tensor &input, at::IntArrayRef sizes,
                 at::IntArrayRef dims) {
  at::DimVector order(input.dim());
  std::iota(order.begin(), order.end(), 0);
  const auto signal_start = std::partition(order.begin(), order.end(), [&](int64_t dim) {
    return std::ranges::find(dims, dim) == dims.end();
  });
  std::stable_sort(order.begin(), signal_start,
                   [&](int64_t a, int64_t b) { return input.stride(a) > input.stride(b); });
  std::ranges::copy(dims, signal_start);

  at::DimVector shape{-1}, lengths;
  for (const int64_t dim : dims) {
    shape.push_back(input.size(dim));
    lengths.push_back(std::max(input.size(dim), sizes[dim]));
  }
  Tensor signals = reshaped(plan, input.permute(order), shape);
  if (!is_embedded(signals)) signals = empty(plan, signals.sizes(), signals.scalar_type());
  const size_t complex_bytes = std::max(room.element_size(), input.element_size());
  scratch(plan, fe_model_fft_bytes(lengths.data(), static_cast<int>(lengths.size()),
                                   signals.size(0), complex_bytes));

  at::DimVector strides(order.size());
  for (int64_t i = input.dim() - 1, step = 1; i >= 0; step *= sizes[order[i--]])
    strides[order[i]] = step;
  return room.as_strided(sizes, strides);
}

// Takes from `dims` those that the next call transforms: the innermost.
at::DimVector take_innermost(at::DimVector &dims, const Tensor &input) {
  std::ranges::stable_sort(dims, std::greater(), [&](int64_t dim) { return input.stride(dim); });
  at::DimVector taken(dims.end() - std::min(dims.size(), kMostDims), dims.end());
  dims.pop_back_n(taken.size());
  return taken;
}

Tensor complex_to_complex(Plan &plan, const Tensor &input, at::DimVector dims) {
  if (dims.empty()) return empty_like(plan, input);
  const auto new_room = [&] { return empty(plan, input.sizes(), input.scalar_type()); };
  Tensor output = transform(plan, new_room(), input, input.sizes(), take_innermost(dims, input));
  for (Tensor spare; !dims.empty();) {
    if (!spare.defined()) spare = new_room();
    std::swap(output, spare);
    output = transform(plan, output, spare, input.sizes(), take_innermost(dims, spare));
  }
  return output;
}

bool is_one_call(at::IntArrayRef dims) {
  return dims.size() <= kMostDims && !(dims.size() >= 2 && dims[0] == 0 && dims[1] == 1);
}

// `dtype` is the result's.
Tensor real_to_complex(Plan &plan, const Tensor &input, at::DimVector dims, bool is_halved,
                       at::ScalarType dtype) {
  const int64_t last = dims.back();
  at::DimVector halved(input.sizes());
  halved[last] = halved[last] / 2 + 1;
  const at::IntArrayRef sizes = is_halved ? halved : input.sizes();
  Tensor output = empty(plan, sizes, dtype), spare = input;
  if (input.storage_offset() % 2) {  // It must be aligned as complex numbers are.
    spare = empty(plan, input.movedim(last, -1).sizes(), input.scalar_type()).movedim(-1, last);
  }
  if (is_one_call(dims)) return transform(plan, output, spare, sizes, dims);
  output = transform(plan, output, spare, halved, dims.pop_back_val());
  spare = empty(plan, sizes, dtype);
  while (!dims.empty()) {
    std::swap(output, spare);
    output = transform(plan, output, spare, halved, take_innermost(dims, spare));
  }
  return output.sizes() == sizes ? output : spare.as_strided(sizes, Layout(sizes, dtype).strides);
}

bool has_powers_of_two(at::IntArrayRef sizes) {
  return std::ranges::all_of(sizes, std::has_single_bit<uint64_t>);
}

at::DimVector lengths_of(const Tensor &input, at::IntArrayRef dims) {
  at::DimVector lengths;
  for (const int64_t dim : dims) lengths.push_back(input.size(dim));
  return lengths;
}

// Whatever cuFFT computes bfloat16 in, the result is complex64.
Tensor from_bfloat16(Plan &plan, const Tensor &input, const at::DimVector &dims, bool is_halved) {
  if (plan.card.capability_major < 8 || !is_one_call(dims) ||
      !has_powers_of_two(lengths_of(input, dims))) {
    return real_to_complex(plan, converted(plan, input, at::kFloat), dims, is_halved,
                           at::kComplexFloat);
  }
  const Tensor narrow = real_to_complex(plan, input, dims, true, at::kComplexHalf);
  const Tensor wide = converted(plan, narrow, at::kComplexFloat);
  return is_halved ? wide : empty(plan, input.sizes(), at::kComplexFloat);
}

Tensor from_real(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  const at::DimVector dims = arguments[1].toDimVector();
  const bool is_halved = arguments[3].toBool() || !(plan.op.traits & kHasResults);
  if (input.dtype() == at::kBFloat16) return from_bfloat16(plan, input, dims, is_halved);
  return real_to_complex(plan, input, dims, is_halved, c10::toComplexType(input.scalar_type()));
}

Tensor from_complex(Arguments arguments, Plan &plan) {
  return complex_to_complex(plan, arguments[0].toTensor(), arguments[1].toDimVector());
}

// cuFFT overwrites the input of this one.
Tensor to_real(Arguments arguments, Plan &plan) {
  const Tensor &input = arguments[0].toTensor();
  at::DimVector dims = arguments[1].toDimVector(), sizes(input.sizes());
  sizes[dims.back()] = arguments[3].toInt();
  const Tensor output = empty(plan, sizes, c10::toRealValueType(input.scalar_type()));
  if (is_one_call(dims))
    return transform(plan, output, empty(plan, input.sizes(), input.scalar_type()), sizes, dims);
  const int64_t last = dims.pop_back_val();
  return transform(plan, output, complex_to_complex(plan, input, dims), sizes, last);
}

// An out= is filled from a whole result.
template <Tensor (*kRetell)(Arguments, Plan &)>
void allocate(Arguments arguments, Plan &plan) {
  if (!arguments[0].toTensor().numel()) return;
  const Tensor result = kRetell(arguments, plan);
  if (plan.op.traits & kHasResults) plan.keep(result);
}

template <bool kIsToReal>
void check_lengths(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor();
  TORCH_CHECK(compat::kHasNarrowKernels || input.scalar_type() != at::kBFloat16,
              "cuFFT doesn't support tensor of type: BFloat16");
  if (c10::toRealValueType(input.scalar_type()) != at::kHalf) return;
  at::DimVector lengths = lengths_of(input, arguments[1].toDimVector());
  if (kIsToReal && !lengths.empty()) lengths.back() = arguments[3].toInt();
  TORCH_CHECK(has_powers_of_two(lengths),
              "cuFFT only supports dimensions whose sizes are powers of two when computing in half "
              "precision, but got a signal size of",
              at::IntArrayRef(lengths));
}

void check_real(Arguments arguments) {
  const Tensor &input = arguments[0].toTensor();
  TORCH_CHECK(input.is_floating_point(), "Expected self.is_floating_point() to be true, but got ",
              input.scalar_type());
  check_lengths<false>(arguments);
}

const RuleSet rules({
    {{"_fft_r2c"}, {.check = check_real, .allocate = allocate<from_real>}},
    {{"_fft_c2c"}, {.check = check_lengths<false>, .allocate = allocate<from_complex>}},
    {{"_fft_c2r"}, {.check = check_lengths<true>, .allocate = allocate<to_real>}},
});

}  // namespace
}  // namespace ferrule::fourier
