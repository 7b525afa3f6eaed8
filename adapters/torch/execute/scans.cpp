// Running sums and products of several rows, in CUDA's order and so with its roundings: it keeps
// them in the tensor's own dtype, where the CPU has a wider one. One row alone goes to CUB, whose
// order varies from run to run, so that is left to the CPU.
#include <ATen/TensorIterator.h>
#include <ATen/native/ReduceOps.h>

#include <bit>

#include "compat/stubs.h"
#include "kernels.h"

namespace ferrule::scans {
namespace {

constexpr int64_t kWidestBlock = 1024, kShareElements = 32768;

// A block of 512 threads is about as wide for its height as the tensor. Each takes two elements.
int64_t block_width(uint64_t rows, uint64_t columns) {
  const auto bits = [](uint64_t count) { return static_cast<int>(std::bit_width(count - 1)); };
  return int64_t{2} << std::clamp((9 + bits(columns) - bits(rows)) / 2, 4, 9);
}

// Elements along the scanned dimension.
template <typename Element>
struct Line {
  Line(char *first, int64_t stride) : first(reinterpret_cast<Element *>(first)), stride(stride) {}
  Element &operator[](int64_t place) const { return first[place * stride]; }

  Element *first;
  int64_t stride;
};

// Each block begins with the total so far, and doubles the length of its finished runs at each
// step. Going by fours lets the compiler use vectors.
template <typename Combine, typename Element>
void scan_by_blocks(Line<Element> from, Line<Element> to, int64_t length, int64_t width,
                    float total) {
  const auto combine = [](float a, float b) -> float { return Element(Combine()(a, b)); };
  for (int64_t first = 0; first < length; first += width) {
    const int64_t count = std::min(width, length - first);
    float block[kWidestBlock + 3];
    for (int64_t i = 0; i < count; i++) block[i] = from[first + i];
    std::fill_n(block + count, 3, 0.0F);
    block[0] = combine(block[0], total);
    for (float *four = block; four < block + count; four += 4) {
      four[1] = combine(four[1], four[0]);
      four[3] = combine(combine(four[3], four[2]), four[1]);
      four[2] = combine(four[2], four[1]);
    }
    for (int64_t run = 4; run < count; run *= 2) {
      for (int64_t start = run; start < count; start += 2 * run) {
        const float before = block[start - 1], *end = block + std::min(start + run, count);
        for (float *four = block + start; four < end; four += 4) {
          for (int i = 0; i < 4; i++) four[i] = combine(four[i], before);
        }
      }
    }
    for (int64_t i = 0; i < count; i++) to[first + i] = block[i];
    total = block[count - 1];
  }
}

// Along the last dimension CUDA goes by blocks, and along any other in order.
template <typename Combine, typename Element>
void scan_as(const at::Tensor &result, const at::Tensor &input, int64_t dim, Element neutral) {
  const int64_t length = input.size(dim), width = block_width(input.numel() / length, length);
  const int64_t to_stride = result.stride(dim), from_stride = input.stride(dim);
  const bool is_last = dim == input.dim() - 1;
  const auto scan_lines = [&](char **data, const int64_t *gaps, int64_t count) {
    const auto to = [&](int64_t i) { return Line<Element>(data[0] + i * gaps[0], to_stride); };
    const auto from = [&](int64_t i) { return Line<Element>(data[1] + i * gaps[1], from_stride); };
    for (int64_t i = 0; is_last && i < count; i++)
      scan_by_blocks<Combine>(from(i), to(i), length, width, float{neutral});
    for (int64_t place = 0; !is_last && place < length; place++) {
      for (int64_t i = 0; i < count; i++)
        to(i)[place] = Combine()(place ? to(i)[place - 1] : neutral, from(i)[place]);
    }
  };
  at::Tensor firsts = result.select(dim, 0);
  at::TensorIterator::unary_op(firsts, input.select(dim, 0))
      .for_each(scan_lines, kShareElements / length + 1);
}

template <typename Combine, int kNeutral>
bool scan(const at::Tensor &result, const at::Tensor &input, int64_t dim) {
  const at::ScalarType dtype = input.scalar_type();
  dim = c10::maybe_wrap_dim(dim, input.dim());
  if (input.numel() <= 1 || input.numel() == input.size(dim)) return false;
  if (dtype == at::kFloat) scan_as<Combine, float>(result, input, dim, kNeutral);
  if (dtype == at::kHalf) scan_as<Combine, at::Half>(result, input, dim, kNeutral);
  if (dtype == at::kBFloat16) scan_as<Combine, at::BFloat16>(result, input, dim, kNeutral);
  return dtype == at::kFloat || is_narrow(dtype);
}

const KernelSet diversions([](Registrar &) {
  compat::CpuStub<at::native::cumsum_stub>::divert<scan<std::plus<>, 0>>();
  compat::CpuStub<at::native::cumprod_stub>::divert<scan<std::multiplies<>, 1>>();
});

}  // namespace
}  // namespace ferrule::scans
