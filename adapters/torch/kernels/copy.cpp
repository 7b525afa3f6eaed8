// Copies within a device, between devices, and to and from the host.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/copy_ops.h>
#include <ATen/ops/empty_like.h>

#include "few_elements.h"
#include "kernels.h"
#include "translated.h"

namespace ferrule {
namespace {

// Whether a copy of bytes is the whole job.
bool is_same_layout(const at::Tensor &dst, const at::Tensor &src) {
  return dst.dtype() == src.dtype() && dst.sizes() == src.sizes() && dst.is_contiguous() &&
         src.is_contiguous() && dst.is_conj() == src.is_conj() && dst.is_neg() == src.is_neg();
}

// A non-blocking transfer of pinned memory returns at once, even while the stream is busy.
bool queue_transfer(const at::Tensor &dst, const at::Tensor &src, fe_stream *stream) {
  if (!is_same_layout(dst, src)) return false;
  if (!fits_storage(*(dst.is_cpu() ? src : dst).unsafeGetTensorImpl())) return false;
  if (!fe_pinned_contains((dst.is_cpu() ? dst : src).const_data_ptr())) return false;
  bool is_idle;
  check(fe_stream_query(stream, &is_idle));
  if (is_idle) return false;  // The caller's threads copy faster than a stream's one.
  void *to = dst.mutable_data_ptr();
  const void *from = src.const_data_ptr();
  fe_device *owner;  // Streams cannot reach memory that another process has lent.
  if (fe_memory_owner(address_of(dst.is_cpu() ? from : to), &owner) != FE_OK) return false;
  check(dst.is_cpu() ? fe_stream_download(stream, to, address_of(from), dst.nbytes())
                     : fe_stream_upload(stream, address_of(to), from, dst.nbytes()));
  return true;
}

at::Tensor &copy(at::Tensor &dst, const at::Tensor &src, bool is_non_blocking);

void capture_copy(DeviceIndex index, const at::Tensor &dst, const at::Tensor &src) {
  for (const at::Tensor &end : {dst, src}) {
    TORCH_CHECK(!end.is_cpu() || fe_pinned_contains(end.const_data_ptr()),
                "Cannot copy between CPU and CUDA tensors during CUDA graph capture unless the CPU "
                "tensor is pinned. Please use tensor.pin_memory() or allocate the tensor with "
                "pin_memory=True.");
  }
  const auto keep = [](const at::Tensor &end) {
    return end.is_cpu() ? end.tensor_data() : freeze(end);
  };
  capture_call(index, [to = keep(dst), from = keep(src.expand(dst.sizes()))]() mutable {
    check_backed(to);
    check_backed(from);
    copy(to, from, true);
  });
}

// Whether the elements lie without gaps, and in the same order.
bool is_one_run(const at::Tensor &dst, const at::Tensor &src) {
  if (dst.is_contiguous() && src.is_contiguous()) return dst.numel() == src.numel();
  if (dst.numel() != src.numel() || !dst.is_non_overlapping_and_dense()) return false;
  for (int64_t dim = -std::min(dst.dim(), src.dim()); dim < 0; dim++) {
    if (dst.size(dim) > 1 && dst.stride(dim) != src.stride(dim)) return false;
  }
  return true;
}

// CUDA moves only runs of bytes to and from the host. It converts on the host if the copy blocks,
// and otherwise on the device. False if one step gives the same values and allocations.
bool transfer_in_steps(at::Tensor &dst, const at::Tensor &src, bool is_non_blocking) {
  const bool converts = dst.dtype() != src.dtype();
  if (!converts && is_one_run(dst, src)) return false;
  if (!dst.numel() || !at::is_expandable_to(src.sizes(), dst.sizes())) return false;
  const bool may_saturate = converts && c10::isIntegralType(dst.scalar_type(), false) &&
                            !c10::isIntegralType(src.scalar_type(), true);
  const bool is_device_dense =
      src.is_cpu() ? dst.is_contiguous() : src.is_contiguous() && src.numel() == dst.numel();
  if (is_device_dense && !may_saturate && !(converts && is_non_blocking)) return false;
  const at::ScalarType moved = (src.is_cpu() != is_non_blocking ? dst : src).scalar_type();
  at::Tensor landing = dst.is_contiguous() && dst.scalar_type() == moved
                           ? dst
                           : at::empty_like(dst, moved, at::MemoryFormat::Contiguous);
  const at::Tensor leaving = src.to(moved).expand_as(dst).contiguous();
  landing.copy_(leaving, is_non_blocking);
  if (!landing.is_same(dst)) dst.copy_(landing, is_non_blocking);
  return true;
}

at::Tensor &copy(at::Tensor &dst, const at::Tensor &src, bool is_non_blocking) {
  TORCH_CHECK(!dst._is_zerotensor(),
              "ZeroTensors are immutable. Please materialize the tensor using `.clone()`, if you "
              "want a mutable zero tensor.");
  if (src._is_zerotensor()) return dst.zero_();
  const DeviceIndex index = (dst.is_cpu() ? src : dst).device().index();
  const bool is_local = dst.device() == src.device();
  if (translated::is_linked() && is_local && translated::copy(dst, src, is_non_blocking))
    return dst;
  if (capturing_graph(index)) {
    if (!dst.numel()) return dst;
    capture_copy(index, dst, src);
    if (!is_non_blocking && (dst.is_cpu() || src.is_cpu())) note_synchronization();
    return dst;
  }
  if (dst.is_cpu() || src.is_cpu()) {
    if (transfer_in_steps(dst, src, is_non_blocking)) return dst;
    if (is_non_blocking && queue_transfer(dst, src, current_stream(index))) return dst;
    if (!is_non_blocking && dst.numel()) note_synchronization();
    if (translated::is_linked() && translated::copy(dst, src, is_non_blocking)) return dst;
  } else if (!is_local) {
    check(fe_stream_synchronize(current_stream(src.device().index())));
  }
  HostCall call(index);
  if (is_local && few_elements::copy(call, dst, src)) return dst;
  std::optional<Fallback> fallback;
  if (call.is_staged() && is_local && dst.numel()) fallback.emplace("aten::copy_");
  at::Tensor &host_dst = call.alias(dst, Access::kOverwrite);
  at::_ops::copy_::redispatch(c10::DispatchKeySet(c10::DispatchKey::CPU), host_dst, call.alias(src),
                              false);
  if (fallback) fallback->require_allowed();
  call.finish();
  return dst;
}

const KernelSet copy_kernels([](Registrar &add) { add.unboxed("copy_", TORCH_FN(copy)); });

}  // namespace
}  // namespace ferrule
