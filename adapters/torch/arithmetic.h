// The numbers that CUDA's kernels work out on the host, for both the host and translated executors.
#pragma once

#include <ATen/Dispatch.h>
#include <ATen/OpMathType.h>
#include <c10/core/Scalar.h>

namespace ferrule {

// What `linspace` counts from, up to its middle from `start` and down to it from `end`.
struct Spacing {
  Spacing(const at::Scalar &from, const at::Scalar &to, int64_t count, at::ScalarType dtype) {
    AT_DISPATCH_ALL_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "linspace_cuda", [&] {
      using Real = std::conditional_t<std::is_same_v<scalar_t, double>, double, float>;
      const auto first = static_cast<Real>(from.to<scalar_t>());
      const auto last = static_cast<Real>(to.to<scalar_t>());
      start = first, end = last, step = (last - first) / static_cast<Real>(count - 1);
    });
  }

  double start = 0, end = 0, step = 0;
};

// To divide by a number from the host, CUDA multiplies by this, which it then rounds to float32
// unless the dtype is float64.
inline double reciprocal_of(double divisor, at::ScalarType dtype, bool truncates) {
  return truncates && dtype != at::kDouble ? 1 / static_cast<float>(divisor) : 1 / divisor;
}

}  // namespace ferrule
