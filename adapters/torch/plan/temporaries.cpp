#include "temporaries.h"

#include <ATen/ExpandUtils.h>
#include <ATen/InferSize.h>
#include <ATen/OpMathType.h>
#include <ATen/TensorIterator.h>
#include <ATen/TensorUtils.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/TypeProperties.h>

#include <bit>

namespace ferrule::temporaries {
namespace {

constexpr int64_t kWarp = 32, kFewestPerThread = 16, kMostPerThread = 256;

// A CPU tensor for TensorIterator to arrange. Its address is as aligned as a block's, and is never
// followed.
at::Tensor unreadable(Layout layout) {
  constexpr fe_addr kAligned = 4096;
  layout.lazy_bits = {};
  return layout.on({c10::Storage::use_byte_size_t(), layout.storage_bytes,
                    c10::DataPtr(pointer_to(kAligned), c10::kCPU)});
}

at::DimVector reduced_sizes(const at::Tensor &input, at::IntArrayRef dims, bool keeps_dims) {
  const auto is_reduced = at::dim_list_to_bitset(dims, input.dim());
  at::DimVector sizes;
  for (int64_t dim = 0; dim < input.dim(); dim++) {
    if (!dims.empty() && !is_reduced[dim]) {
      sizes.push_back(input.size(dim));
    } else if (keeps_dims) {
      sizes.push_back(1);
    }
  }
  return sizes;
}

// How many neighbouring results one thread computes.
int64_t results_per_thread(const at::TensorIterator &elements) {
  const int first_kept = elements.num_reduce_dims();
  const int64_t item_bytes = elements.element_size(1);
  uint64_t multiples =
      4 | address_of(elements.data_ptr(1)) / item_bytes | elements.shape()[first_kept];
  for (int dim = 0; dim < elements.ndim(); dim++) {
    if (dim != first_kept) multiples |= elements.strides(1)[dim] / item_bytes;
  }
  return int64_t{1} << std::countr_zero(multiples);
}

// A block's width runs along the input's fastest dimension. Where its threads would each have too
// much to do, several blocks share a result, and meet in a buffer with a semaphore for each column.
void launch_reduction(Plan &plan, const at::TensorIterator &elements, size_t accumulator_bytes) {
  if (!elements.ndim()) return;
  const int64_t result_count = elements.num_output_elements();
  const int64_t term_count = elements.numel() / result_count;
  const int first_kept = elements.num_reduce_dims();
  const at::IntArrayRef strides = elements.strides(1);
  const bool is_along_terms = first_kept == elements.ndim() || strides[0] < strides[first_kept];
  const bool has_vectors = !is_along_terms && strides[first_kept] == elements.element_size(1);
  const int64_t vector = has_vectors ? results_per_thread(elements) : 1;

  const int64_t most_threads = (elements.dtype(1) == at::kComplexDouble ? 256 : 512) / vector;
  const auto threads_for = [&](int64_t count) {
    return std::min(static_cast<int64_t>(std::bit_floor<uint64_t>(count)), most_threads);
  };
  const int64_t widest = threads_for(is_along_terms ? term_count : result_count / vector);
  const int64_t height = std::min(threads_for(is_along_terms ? result_count : term_count),
                                  most_threads / std::min(widest, kWarp));
  const int64_t width = std::min(widest, most_threads / height);

  const int64_t per_thread = divide_up(term_count, is_along_terms ? width * height : height);
  const int64_t column_count = divide_up(result_count / vector, is_along_terms ? 1 : width);
  const int64_t resident_count = plan.card.multiprocessor_count *
                                 (plan.card.max_threads_per_multiprocessor / (width * height));
  if (per_thread < kMostPerThread || column_count > resident_count) return;
  const int64_t sharer_count =
      std::clamp(divide_up(resident_count, column_count), divide_up(per_thread, kMostPerThread),
                 divide_up(per_thread, kFewestPerThread));
  if (sharer_count == 1) return;
  const at::Tensor buffer = scratch(plan, accumulator_bytes * result_count * sharer_count *
                                              (is_along_terms ? 1 : width * vector));
  scratch(plan, sizeof(int32_t) * column_count);
}

}  // namespace

at::Tensor scratch(Plan &plan, size_t size_bytes) {
  return empty(plan, {static_cast<int64_t>(size_bytes)}, at::kByte);
}

at::Tensor empty(Plan &plan, at::IntArrayRef sizes, at::ScalarType dtype, at::MemoryFormat format) {
  Layout layout(sizes, dtype);
  if (format != at::MemoryFormat::Contiguous) layout.restride(format);
  return plan.temporary(layout);
}

at::Tensor empty_strided(Plan &plan, at::IntArrayRef sizes, at::IntArrayRef strides,
                         at::ScalarType dtype) {
  Layout layout(sizes, dtype);
  layout.restride(strides);
  return plan.temporary(layout);
}

at::Tensor empty_like(Plan &plan, const at::Tensor &model, std::optional<at::ScalarType> dtype,
                      at::MemoryFormat format) {
  Layout layout(model.sizes(), dtype.value_or(model.scalar_type()));
  if (format == at::MemoryFormat::Preserve) {
    layout.restride_like(model);
  } else {
    layout.restride(format);
  }
  return plan.temporary(layout);
}

at::Tensor pointwise(Plan &plan, at::TensorList inputs, std::optional<at::ScalarType> dtype) {
  if (!dtype) dtype = at::native::result_type(inputs);
  at::DimVector sizes;
  for (const at::Tensor &input : inputs) sizes = at::infer_size_dimvector(sizes, input.sizes());
  for (const at::Tensor &input : inputs) {
    if (input.sizes().equals(sizes)) return empty_like(plan, input, dtype);
  }
  return empty(plan, sizes, *dtype);
}

at::Tensor contiguous(Plan &plan, const at::Tensor &tensor, at::MemoryFormat format) {
  if (!tensor.defined() || tensor.is_contiguous(format)) return tensor;
  return empty_like(plan, tensor, {}, format);
}

at::Tensor converted(Plan &plan, const at::Tensor &tensor, at::ScalarType dtype) {
  if (!tensor.defined() || tensor.scalar_type() == dtype) return tensor;
  return empty_like(plan, tensor, dtype);
}

at::Tensor reshaped(Plan &plan, const at::Tensor &tensor, at::IntArrayRef sizes) {
  if (!tensor.defined()) return tensor;
  const at::DimVector inferred = at::infer_size_dv(sizes, tensor.numel());
  const auto strides = at::detail::computeStride(tensor.sizes(), tensor.strides(), inferred);
  if (!strides) return empty(plan, inferred, tensor.scalar_type());
  Layout view(tensor);
  view.sizes = inferred;
  view.strides = *strides;
  return view.on(tensor.storage());
}

at::Tensor uploaded(Plan &plan, const at::Tensor &tensor) {
  return tensor.defined() && tensor.is_cpu() ? empty_like(plan, tensor) : tensor;
}

at::Tensor resolved(Plan &plan, const at::Tensor &tensor) {
  return tensor.defined() && (tensor.is_conj() || tensor.is_neg()) ? empty_like(plan, tensor)
                                                                   : tensor;
}

void reduce(Plan &plan, const at::Tensor &input, at::IntArrayRef dims, at::ScalarType result_dtype,
            Accumulator accumulator) {
  if (are_too_small_for_scratch({&input})) return;
  const at::Tensor result = unreadable({reduced_sizes(input, dims, true), result_dtype});
  const at::TensorIterator elements = at::TensorIteratorConfig()
                                          .set_check_mem_overlap(false)
                                          .check_all_same_dtype(false)
                                          .resize_outputs(false)
                                          .is_reduction(true)
                                          .add_owned_output(result)
                                          .add_owned_const_input(unreadable(Layout(input)))
                                          .build();
  if (elements.can_use_32bit_indexing())
    return launch_reduction(plan, elements, accumulator.size_bytes);
  const bool needs_own = !accumulator.fits_result && accumulator.size_bytes > result.itemsize();
  const at::Tensor progress =
      scratch(plan, needs_own ? result.numel() * accumulator.size_bytes : 0);
  for (const at::TensorIterator &part : elements.with_32bit_indexing())
    launch_reduction(plan, part, accumulator.size_bytes);
}

// The kernels read half precision into float32 themselves.
void sum_into(Plan &plan, const at::Tensor &input, at::IntArrayRef dims,
              at::ScalarType result_dtype) {
  const bool is_read_as_is = is_narrow(input.scalar_type()) && result_dtype == at::kFloat;
  const at::ScalarType wide = at::toOpMathType(result_dtype);
  reduce(plan, is_read_as_is ? input : converted(plan, input, result_dtype), dims, result_dtype,
         {c10::elementSize(wide), wide == result_dtype});
}

at::Tensor empty_reduced(Plan &plan, const at::Tensor &input, at::IntArrayRef dims, bool keeps_dims,
                         at::ScalarType dtype) {
  return empty(plan, reduced_sizes(input, dims, keeps_dims), dtype);
}

at::Tensor summed(Plan &plan, const at::Tensor &input, at::IntArrayRef dims, bool keeps_dims,
                  std::optional<at::ScalarType> dtype) {
  if (!dtype)
    dtype = at::isIntegralType(input.scalar_type(), true) ? at::kLong : input.scalar_type();
  at::Tensor result = empty_reduced(plan, input, dims, keeps_dims, *dtype);
  sum_into(plan, input, dims, *dtype);
  return result;
}

bool are_contiguous(Tensors tensors) {
  return std::ranges::all_of(tensors, [](const at::Tensor *each) { return each->is_contiguous(); });
}

// Blocks share a result only if each of their 256 threads or more would have 256 terms.
bool are_too_small_for_scratch(Tensors tensors) {
  return tensors[0]->numel() <= 256 * (kMostPerThread - 1);
}

at::DimVector dims_in(const c10::IValue &value) {
  if (value.isNone()) return {};
  return value.isInt() ? at::DimVector{value.toInt()} : value.toDimVector();
}

}  // namespace ferrule::temporaries
