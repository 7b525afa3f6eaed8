// Random numbers equal to the GPU's. PyTorch's own templates check the arguments.
#include "sampling.h"

#include <ATen/Parallel.h>
#include <ATen/native/DistributionTemplates.h>
#include <ATen/native/UnaryOps.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/searchsorted.h>

#include <numeric>

#include "compat/hidden.h"
#include "host_ops.h"
#include "kernels.h"
#include "translated.h"

namespace ferrule {

fe_sampling make_sampling(fe_distribution distribution, at::ScalarType dtype, const char *kernel,
                          double a, double b) {
  const std::optional<fe_dtype> own = runtime_dtype(dtype);
  TORCH_CHECK_NOT_IMPLEMENTED(
      own && (distribution <= FE_BERNOULLI_EACH || c10::isFloatingType(dtype)) &&
          (distribution == FE_INTEGERS || !c10::isBarebonesUnsignedType(dtype)) &&
          (distribution != FE_GEOMETRIC || dtype != at::kBool),
      '"', kernel, "\" not implemented for '", dtype, "'");
  return {.struct_size = sizeof(fe_sampling),
          .distribution = distribution,
          .dtype = *own,
          .a = a,
          .b = b};
}

namespace {

void claim_numbers(fe_sampling &sampling, const std::optional<at::Generator> &generator) {
  const DeviceIndex index = running_index();
  check(fe_sampling_claim(&sampling, device_at(index), generator_for(generator, index)));
}

// Shares the work among PyTorch's threads.
void fill_numbers(const fe_sampling &sampling) {
  constexpr uint64_t kLeastPerPart = 8192;
  const auto parts = static_cast<uint32_t>(
      std::clamp<uint64_t>(sampling.count / kLeastPerPart, 1, at::get_num_threads()));
  const DeviceIndex index = running_index();
  host_ops::share_out(parts, 1, [&](int64_t part, int64_t end) {
    for (; part < end; part++) {
      const fe_status status = fe_sampling_fill(&sampling, part, parts);
      if (status == FE_OUT_OF_RANGE) throw_fault(index, FE_FAULT_ASSERT, fe_last_error());
      check(status);
    }
  });
}

}  // namespace

void draw_numbers(fe_sampling sampling, const std::optional<at::Generator> &generator) {
  const bool is_random = sampling.distribution != FE_DROPOUT_GRADIENT;
  if (!HostCall::running()) {
    return translated::sample(sampling,
                              is_random ? generator_for(generator, current_index()) : nullptr);
  }
  if (is_random) claim_numbers(sampling, generator);
  fill_numbers(sampling);
}

namespace {

namespace checked = at::native::templates;
using MaybeGenerator = std::optional<at::Generator>;

// Elements count in the iterator's order, which is that of memory.
void sample_into(at::TensorIteratorBase &elements, fe_sampling sampling,
                 const MaybeGenerator &generator) {
  sampling.count = elements.numel();
  if (!elements.can_use_32bit_indexing()) {
    // CUDA, too, wastes a claim and makes a launch of each piece.
    claim_numbers(sampling, generator);
    for (auto &piece : elements.with_32bit_indexing()) sample_into(piece, sampling, generator);
    return;
  }
  if (elements.is_contiguous()) {
    sampling.output = elements.data_ptr(0);
    return draw_numbers(sampling, generator);
  }
  const at::DimVector sizes(elements.shape().rbegin(), elements.shape().rend());
  at::DimVector strides(elements.strides(0).rbegin(), elements.strides(0).rend());
  for (int64_t &stride : strides) stride /= elements.element_size(0);
  const at::Tensor &whole = elements.tensor(0), dense = whole.new_empty(sizes);
  sampling.output = dense.mutable_data_ptr();
  draw_numbers(sampling, generator);
  const auto offset_bytes =
      static_cast<int64_t>(address_of(elements.data_ptr(0)) - address_of(whole.storage().data()));
  whole.as_strided(sizes, strides, offset_bytes / whole.element_size()).copy_(dense);
}

// A distribution of up to two parameters, and CUDA's name for its kernel.
struct SamplingKind {
  fe_distribution distribution;
  const char *kernel;
};

constexpr SamplingKind kNaturals{FE_NATURALS, "random_kernel_cuda"},
    kGeometric{FE_GEOMETRIC, "geometric_cuda"}, kBernoulli{FE_BERNOULLI, "bernoulli_scalar_cuda_"},
    kUniform{FE_UNIFORM, "uniform_kernel_cuda"}, kNormal{FE_NORMAL, "normal_kernel_cuda"},
    kLogNormal{FE_LOG_NORMAL, "log_normal_cuda"}, kExponential{FE_EXPONENTIAL, "exponential_cuda"},
    kCauchy{FE_CAUCHY, "cauchy_cuda"};

// PyTorch's templates hand a type on to their kernel.
template <const SamplingKind &kind>
struct Sampled {
  static constexpr const SamplingKind &kKind = kind;  // NOLINT(readability-redundant-parentheses)
};

template <typename Sampled>
struct SamplingKernel {
  void operator()(at::TensorIteratorBase &elements, double a, double b,
                  const MaybeGenerator &generator) const {
    const auto [distribution, kernel] = Sampled::kKind;
    TORCH_CHECK(distribution != FE_EXPONENTIAL || c10::isFloatingType(elements.dtype()),
                "Exponential distribution is a continuous probability distribution. dtype must be "
                "a floating point but you specified ",
                elements.dtype());
    sample_into(elements, make_sampling(distribution, elements.dtype(), kernel, a, b), generator);
  }

  void operator()(const at::TensorBase &self, double a, double b,
                  const MaybeGenerator &generator) const {
    at::TensorIterator elements = at::TensorIterator::borrowing_nullary_op(self);
    (*this)(elements, a, b, generator);
  }

  template <typename Elements>
  void operator()(Elements &elements, double a, const MaybeGenerator &generator) const {
    (*this)(elements, a, 0, generator);
  }

  void operator()(at::TensorIteratorBase &elements, const MaybeGenerator &generator) const {
    (*this)(elements, 0, 0, generator);
  }
};

template <typename>
struct IntegersKernel {
  void operator()(at::TensorIteratorBase &elements, uint64_t range, int64_t base,
                  const MaybeGenerator &generator) const {
    fe_sampling sampling =
        make_sampling(FE_INTEGERS, elements.dtype(), "random_from_to_kernel_cuda");
    sampling.range = range;
    sampling.base = base;
    sample_into(elements, sampling, generator);
  }

  void operator()(at::TensorIteratorBase &elements, const MaybeGenerator &generator) const {
    const at::ScalarType dtype = elements.dtype();
    TORCH_CHECK(
        dtype == at::kLong || dtype == at::kDouble || dtype == at::kFloat || dtype == at::kBFloat16,
        "random_full_64_bits_range_kernel_cuda handles only int64, double, float and bfloat16");
    (*this)(elements, 0, 0, generator);
  }
};

// CUDA's kernel counts elements by their indices, after it has exchanged each two dimensions that
// are out of memory's order in one tensor and in order in neither.
at::DimVector bernoulli_order(const at::Tensor &output, const at::Tensor &chances) {
  at::DimVector order(output.dim());
  std::iota(order.begin(), order.end(), 0);
  for (auto outer = order.begin(); outer != order.end(); outer++) {
    for (auto inner = outer + 1; inner != order.end(); inner++) {
      if (output.size(*outer) == 1 || output.size(*inner) == 1) continue;
      const int64_t one = output.stride(*inner) - output.stride(*outer);
      const int64_t other = chances.stride(*inner) - chances.stride(*outer);
      if (std::min(one, other) >= 0 && std::max(one, other) > 0) std::iter_swap(outer, inner);
    }
  }
  return order;
}

template <typename>
struct BernoulliEachKernel {
  void operator()(const at::Tensor &self, const at::Tensor &given,
                  const MaybeGenerator &generator) const {
    TORCH_CHECK(given.is_floating_point(),
                "expected probabilities tensor to have floating type, got ", given.scalar_type());
    fe_sampling sampling =
        make_sampling(FE_BERNOULLI_EACH, self.scalar_type(), "bernoulli_tensor_cuda_self_");
    const at::Tensor spread =
        given.to(self.device(), sampling.dtype == FE_FLOAT64 ? at::kDouble : at::kFloat)
            .expand(self.sizes());
    const at::DimVector order = bernoulli_order(self, spread);
    const at::Tensor chances = spread.permute(order).contiguous(), output = self.permute(order);
    const at::Tensor dense = output.is_contiguous() ? output : output.new_empty(output.sizes());
    sampling.count = self.numel();
    sampling.input = chances.const_data_ptr();
    sampling.output = dense.mutable_data_ptr();
    draw_numbers(sampling, generator);
    if (!dense.is_same(output)) output.copy_(dense);
  }
};

at::Tensor &random_below(at::Tensor &self, int64_t to, MaybeGenerator generator) {
  return checked::random_from_to_impl<IntegersKernel, void>(self, 0, to, std::move(generator));
}

// The first category whose running total passes a uniform draw. In doubles, the draw stays below
// the whole total.
void sample_with_replacement(at::Tensor &result, const at::Tensor &weights, int64_t /*count*/,
                             MaybeGenerator generator) {
  const at::Tensor running =
      weights.to(at::kDouble, false, true, at::MemoryFormat::Contiguous).cumsum_(-1);
  const at::Tensor total = running.narrow(-1, -1, 1);
  at::_assert_async(weights.amin().ge(0).logical_and(total.isfinite().all()),
                    "probability tensor contains either `inf`, `nan` or element < 0");
  at::_assert_async(total.gt(0).all(),
                    "invalid multinomial distribution (sum of probabilities <= 0)");
  const at::Tensor draws = running.new_empty(result.sizes()).uniform_(0, 1, std::move(generator));
  result.copy_(at::searchsorted(running, draws.mul_(total), false, true));
}

// These ops are written in other ops and a hook for each device, so the hooks are all they need.
void add_composed_sampling(Registrar &add) {
  compat::set_device_stub(at::native::normal_stub, [](const at::TensorBase &self, double mean,
                                                      double deviation, MaybeGenerator generator) {
    at::Tensor(self).normal_(mean, deviation, std::move(generator));
  });
  compat::set_device_stub(
      at::native::bernoulli_tensor_stub,
      [](const at::TensorBase &self, const at::TensorBase &chances, MaybeGenerator generator) {
        at::Tensor(self).bernoulli_(at::Tensor(chances), std::move(generator));
      });
  compat::set_device_stub(at::native::multinomial_with_replacement_stub, sample_with_replacement);
  for (const char *name :
       {"normal.Tensor_float", "normal.Tensor_float_out", "normal.float_Tensor",
        "normal.float_Tensor_out", "normal.Tensor_Tensor", "normal.Tensor_Tensor_out",
        "bernoulli.out", "multinomial", "multinomial.out"}) {
    add.generic(name);
  }
}

template <auto kernel>
void add_sampler(Registrar &add, const char *name, uint32_t traits = 0) {
  add.host(name, TORCH_FN(kernel), kDeviceGenerator | traits);
}

const KernelSet sampling_kernels([](Registrar &add) {
  using namespace checked;
  using Filled = at::Tensor &(*)(at::Tensor &, double, MaybeGenerator);
  using Each = at::Tensor &(*)(at::Tensor &, const at::Tensor &, MaybeGenerator);
  add_sampler<uniform_impl_<SamplingKernel, Sampled<kUniform>>>(add, "uniform_");
  add_sampler<normal_impl_<SamplingKernel, Sampled<kNormal>>>(add, "normal_");
  add_sampler<log_normal_impl_<SamplingKernel, Sampled<kLogNormal>>>(add, "log_normal_");
  add_sampler<exponential_impl_<SamplingKernel, Sampled<kExponential>>>(add, "exponential_");
  add_sampler<cauchy_impl_<SamplingKernel, Sampled<kCauchy>>>(add, "cauchy_");
  add_sampler<geometric_impl_<SamplingKernel, Sampled<kGeometric>>>(add, "geometric_");
  add_sampler<random_impl<SamplingKernel, Sampled<kNaturals>>>(add, "random_");
  add_sampler<random_from_to_impl<IntegersKernel, void>>(add, "random_.from");
  add_sampler<random_below>(add, "random_.to");
  add_sampler<Filled{bernoulli_impl_<SamplingKernel, Sampled<kBernoulli>>}>(add,
                                                                            "bernoulli_.float");
  add_sampler<Each{bernoulli_impl_<BernoulliEachKernel, void>}>(add, "bernoulli_.Tensor",
                                                                kAnyDevice);
  add_composed_sampling(add);
});

}  // namespace
}  // namespace ferrule
