// What CUDA allocates to roll, join, repeat and shuffle elements, and to draw them at random.
#include <cmath>

#include "primitives.h"

namespace ferrule::arranging {
namespace {

using namespace temporaries;
using at::Tensor;

// One dimension at a time, each from a contiguous tensor, and all are kept to the end.
void roll(Arguments arguments, Plan &plan) {
  const Tensor &given = arguments[0].toTensor();
  if (!given.numel()) return;
  c10::SmallVector<Tensor, 4> rolled;
  for (size_t left = std::max<size_t>(arguments[2].toListRef().size(), 1); left--;) {
    const Tensor input = rolled.empty() ? contiguous(plan, given) : rolled.back();
    rolled.push_back(empty(plan, input.sizes(), input.scalar_type()));
  }
  plan.keep(rolled.back());
}

// One kernel does it all for contiguous tensors, from a table with six numbers for each, and one
// for each block's 2 KiB of a chunk. Other tensors are padded and flattened first.
void chunk_cat(Arguments arguments, Plan &plan) {
  const auto tensors = tensors_in(arguments[0]);
  const int64_t dim = c10::maybe_wrap_dim(arguments[1].toInt(), tensors[0]->dim());
  const int64_t chunk_count = arguments[2].toInt();
  if (are_contiguous(tensors)) {
    const int64_t item_bytes = plan.result().element_size();
    int64_t number_count = 2;
    for (const Tensor *tensor : tensors) {
      const int64_t chunk = divide_up(tensor->size(dim), chunk_count) *
                            c10::multiply_integers(tensor->sizes().slice(dim + 1));
      number_count += 6 + divide_up(chunk * item_bytes, 2048);
    }
    empty(plan, {number_count}, at::kLong);
    return;
  }
  std::vector<Tensor> chunked;
  for (const Tensor *tensor : tensors) {
    at::DimVector sizes(tensor->sizes());
    sizes[dim] = divide_up(sizes[dim], chunk_count) * chunk_count;
    const Tensor padded =
        sizes[dim] == tensor->size(dim)
            ? *tensor
            : empty(plan, sizes, tensor->scalar_type(), tensor->suggest_memory_format());
    sizes.resize(dim);
    sizes.append({chunk_count, -1});
    chunked.push_back(padded.numel() ? reshaped(plan, padded, sizes) : padded);
  }
  plan.result();
}

void repeat_indices(Arguments arguments, Plan &plan) {
  const Tensor &counts = arguments[0].toTensor();
  if (!counts.numel()) return;
  const Tensor dense = contiguous(plan, counts), ends = empty_like(plan, dense, at::kLong);
  scan(plan, converted(plan, counts, at::kLong), 0);
  if (arguments[1].isNone()) {
    const Tensor least = empty(plan, {}, counts.scalar_type());
    reduce(plan, contiguous(plan, counts), {}, counts.scalar_type(), {counts.itemsize()});
  }
  plan.result();
}

// The numbers are sorted by random keys, of enough bits that nine times in ten no two are equal.
void randperm(Arguments arguments, Plan &plan) {
  const Tensor result = plan.result();
  const int64_t count = arguments[0].toInt();
  empty(plan, {}, result.scalar_type());
  if (!count) return;
  const Tensor range = positions(plan, count, result.scalar_type());
  const Tensor shuffled = contiguous(plan, result);
  const auto real = static_cast<double>(count);
  const auto bits = static_cast<uint32_t>(
      std::min(64.0, std::ceil(std::log2(real - (6 * real * real + 1) / (12 * std::log(0.9))))));
  const Tensor keys = empty(plan, {count}, bits <= 32 ? at::kInt : at::kLong);
  const Tensor sorted_keys = empty_like(plan, keys);
  radix_sort(plan, count, keys.scalar_type(), result.itemsize(), bits);
}

bool to_upload_chances(Arguments arguments) { return arguments[1].toTensor().is_cpu(); }

void bernoulli(Arguments arguments, Plan &plan) {
  const Tensor &chances = arguments[1].toTensor();
  const at::ScalarType dtype =
      arguments[0].toTensor().scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  if (chances.is_cpu() || chances.scalar_type() != dtype) empty_like(plan, chances, dtype);
}

void dirichlet(Arguments, Plan &plan) {
  const Tensor result = plan.result();
  if (result.dim()) summed(plan, result, {-1}, true);
}

const RuleSet rules({
    {{"roll"}, {.allocate = roll}},
    {{"_chunk_cat"}, {.allocate = chunk_cat}},
    {{"flip", "eye"}, {kWidensComplex}},
    {{"repeat_interleave.Tensor"}, {.allocate = repeat_indices}},
    {{"randperm"}, {.allocate = randperm}},
    {{"bernoulli_.Tensor"}, {.waits = to_upload_chances, .allocate = bernoulli}},
    {{"_sample_dirichlet"}, {.allocate = dirichlet}},
});

}  // namespace
}  // namespace ferrule::arranging
