// Copies within a device and to and from the host, and asserts, which are copies to the host too.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include "translation.h"

namespace ferrule::translated {
namespace {

// A small upload that need not block goes through pinned memory, which is never given back.
constexpr size_t kMostPinnedBytes = size_t{1} << 20;

bool has_same_bytes(const Tensor &a, const Tensor &b) {
  if (a.dtype() != b.dtype() || a.sizes() != b.sizes() || !a.is_non_overlapping_and_dense()) {
    return false;
  }
  for (int64_t dim = 0; dim < a.dim(); dim++) {
    if (a.size(dim) > 1 && a.stride(dim) != b.stride(dim)) return false;
  }
  return true;
}

// The elements as integers, or pairs of them, so that any dtype can be moved.
Operand as_bits(const Tensor &tensor) {
  const int64_t size_bytes = std::min<int64_t>(tensor.element_size(), 8);
  const int64_t parts = tensor.element_size() / size_bytes;
  require(tensor.dim() + (parts > 1) <= FE_MAX_RANK);
  Operand bits;
  bits.kind = FE_ARRAY;
  bits.dtype =
      std::array{FE_UINT8, FE_INT16, FE_INT32, FE_INT64}[std::countr_zero<uint64_t>(size_bytes)];
  bits.address = address_of(tensor.const_data_ptr());
  bits.rank = static_cast<int32_t>(tensor.dim());
  std::ranges::copy(tensor.sizes(), bits.sizes);
  std::ranges::transform(tensor.strides(), bits.strides,
                         [&](int64_t step) { return step * parts; });
  if (parts > 1) {
    bits.sizes[bits.rank] = parts;
    bits.strides[bits.rank++] = 1;
  }
  return bits;
}

void copy_within(const Tensor &dst, const Tensor &src) {
  at::assert_no_partial_overlap(dst, src);
  const fe_addr to = address_of(dst.const_data_ptr()), from = address_of(src.const_data_ptr());
  if (has_same_bytes(dst, src) && to == from) return;
  if (has_same_bytes(dst, src) && (to + dst.nbytes() <= from || from + dst.nbytes() <= to)) {
    return check(fe_stream_copy(current_stream(-1), to, from, dst.nbytes()));
  }
  if (dst.dtype() == src.dtype() && !runtime_dtype(dst.scalar_type())) {
    return launch(FE_OP_COPY, {as_bits(src)}, {as_bits(dst)});
  }
  launch(FE_OP_COPY, {src}, {dst});
}

// The tensor itself if it has no gaps. Otherwise the device must be able to gather or spread it.
Tensor without_gaps(const Tensor &tensor) {
  if (tensor.is_non_overlapping_and_dense()) return tensor;
  require(runs_on_device(FE_OP_COPY, tensor.scalar_type()));
  return allocate(tensor.sizes(), tensor.scalar_type());
}

Tensor host_twin(const Tensor &dense, c10::Allocator *allocator) {
  Layout layout(dense);
  layout.restride(dense.strides());
  return layout.allocate(allocator);
}

void upload(const Tensor &dst, const Tensor &src, bool is_non_blocking) {
  const Tensor dense = without_gaps(dst);
  Tensor host = src;
  const bool pins = is_non_blocking && dense.nbytes() <= kMostPinnedBytes;
  if (!has_same_bytes(dense, src) || (pins && !fe_pinned_contains(src.const_data_ptr()))) {
    host = host_twin(dense, pins ? pinned_allocator() : c10::GetCPUAllocator()).copy_(src);
  }
  fe_stream *stream = current_stream(-1);
  check(fe_stream_upload(stream, address_of(dense.const_data_ptr()), host.const_data_ptr(),
                         dense.nbytes()));
  if (!is_non_blocking || !fe_pinned_contains(host.const_data_ptr())) {
    check(fe_stream_synchronize(stream));
  }
  if (!dense.is_same(dst)) copy_within(dst, dense);
}

void download(const Tensor &dst, const Tensor &src, bool is_non_blocking) {
  const Tensor dense = without_gaps(src);
  if (!dense.is_same(src)) copy_within(dense, src);
  const bool is_direct = has_same_bytes(dense, dst);
  const Tensor host = is_direct ? dst : host_twin(dense, c10::GetCPUAllocator());
  fe_stream *stream = current_stream(-1);
  const bool returns_early = is_non_blocking && fe_pinned_contains(host.const_data_ptr());
  if (!returns_early) await(stream);  // The long part, while it is still safe to give up.
  check(fe_stream_download(stream, host.mutable_data_ptr(), address_of(dense.const_data_ptr()),
                           dense.nbytes()));
  if (returns_early) return;
  check(fe_stream_synchronize(stream));
  if (!is_direct) dst.copy_(host);
}

void assert_async(Request &request) {
  const Tensor &condition = request.tensor(0);
  require(condition.numel() == 1);
  assert_on_device(condition.scalar_type() == at::kBool ? condition : condition.ne(0),
                   request.size() > 1 ? request[1].toStringRef()
                                      : "Expected Tensor with single nonzero value, but got zero");
}

const Translation kTransferRows[] = {
    {"_assert_async", Takes::kOrdinary, assert_async},
    {"_assert_async.msg", Takes::kOrdinary, assert_async},
};

const TranslationSet transfer_translations(kTransferRows);

}  // namespace

bool copy(const Tensor &dst, const Tensor &src, bool is_non_blocking) {
  const c10::Device device = (dst.is_cpu() ? src : dst).device();
  if (is_host_addressable(device.index()) || !is_plain(dst) || !is_plain(src) ||
      at::has_internal_overlap(dst) == at::MemOverlap::Yes ||
      !at::is_expandable_to(src.sizes(), dst.sizes())) {
    return false;
  }
  if (!dst.numel()) return true;
  const c10::DeviceGuard on_device(device);
  const c10::impl::ExcludeDispatchKeyGuard below_autograd(kAboveKernels);
  dst.storage().mutable_data();  // This ends the sharing of a lazy clone.
  try {
    if (dst.is_cpu()) {
      download(dst, src, is_non_blocking);
    } else if (src.is_cpu()) {
      upload(dst, src, is_non_blocking);
    } else {
      copy_within(dst, src);
    }
  } catch (const Declined &) {
    return false;
  }
  return true;
}

void assert_on_device(const Tensor &condition, const std::string &message) {
  check(fe_stream_assert(current_stream(-1), address_of(condition.const_data_ptr()),
                         message.c_str()));
}

}  // namespace ferrule::translated
