// Which attention kernel CUDA would choose. Where PyTorch's headers hold a rule, theirs is used.
#include <ATen/native/transformers/attention.h>
#include <c10/util/env.h>

#include "compat/attention.h"
#include "compat/cudnn.h"
#include "compat/hidden.h"
#include "compat/launches.h"
#include "kernels.h"

namespace ferrule {
namespace {

using at::SDPBackend;

int capability() {
  const fe_device_info *gpu = fe_device_properties(device_at(-1));
  return gpu->capability_major * 10 + gpu->capability_minor;
}

// As on CUDA, the first choice of all sets the order, over any that the program has set by then.
void prefer_cudnn_where_it_is_fastest() {
  static std::atomic<bool> is_done;
  if (is_done.load(std::memory_order_relaxed) || is_done.exchange(true)) return;
  const bool is_fastest = capability() == 90 || capability() == 100 || capability() == 103;
  if (!is_fastest || !kIsCudaSlot ||
      c10::utils::check_env("TORCH_CUDNN_SDPA_DEPRIORITIZED") == true)
    return;
  std::vector<int64_t> order;
  for (const SDPBackend backend :
       {SDPBackend::cudnn_attention, SDPBackend::flash_attention, SDPBackend::efficient_attention,
        SDPBackend::math, SDPBackend::overrideable})
    order.push_back(static_cast<int64_t>(backend));
  at::globalContext().setSDPPriorityOrder(order);
}

// The rules of each kernel. With `explains`, the first that fails gives its reason as a warning.
class AttentionRules {
 public:
  AttentionRules(const sdp::sdp_params &call, bool explains)
      : call_(compat::batched(call)), explains_(explains) {}

  bool allow(SDPBackend backend) const {
    switch (backend) {
      case SDPBackend::flash_attention:
        return allow_flash();
      case SDPBackend::efficient_attention:
        return allow_efficient();
      case SDPBackend::cudnn_attention:
        return allow_cudnn();
      case SDPBackend::math:
        return at::globalContext().userEnabledMathSDP();
      default:
        TORCH_CHECK(!at::globalContext().userEnabledOverrideableSDP(), "Invalid backend");
        return false;
    }
  }

 private:
  template <typename... Words>
  bool need(bool condition, const Words &...reason) const {
    if (!condition && explains_) {
      TORCH_WARN(reason...);
    }
    return condition;
  }

  bool has_capability(int least, const char *kernel) const {
    return need(capability() >= least, kernel, " only supports gpu architectures in the range [sm",
                least, ", sm121]. Attempting to run on a sm ", capability() / 10, ".",
                capability() % 10, " gpu.");
  }

  bool is_on_device_in_four_dimensions() const {
    return need(call_.query.device().type() == kDeviceType, "All tensors need to be on ",
                kDeviceType, " device. Got query on device: ", call_.query.device()) &&
           sdp::check_tensor_shapes(call_, explains_);
  }

  bool has_dtype(bool may_be_float) const {
    std::vector<at::ScalarType> dtypes{at::kHalf};
    if (may_be_float) dtypes.push_back(at::kFloat);
    if (capability() >= 80) dtypes.push_back(at::kBFloat16);
    return sdp::check_tensor_dtype(call_, dtypes, explains_);
  }

  template <bool kTakesGroups, bool kIgnoresLoneStride>
  bool has_dense_layout() const {
    return !sdp::has_only_dense_inputs(call_) ||
           (compat::check_heads<kTakesGroups>(call_, explains_) &&
            sdp::check_nonzero_sequence_lengths_dense(call_, explains_) &&
            sdp::check_last_dim_stride_equals_1_dense<kIgnoresLoneStride>(call_, explains_));
  }

  bool has_nested_layout() const {
    return !sdp::has_for_nested_inputs(call_) ||
           (sdp::check_batch_size_nested(call_, explains_) &&
            sdp::check_for_seq_len_0_nested_tensor(call_, explains_));
  }

  c10::SymInt head_size() const { return call_.query.sym_size(-1); }
  c10::SymInt value_size() const { return call_.value.sym_size(-1); }

  template <typename... Words>
  bool need_head_sizes(bool condition, const Words &...reason) const {
    return need(condition && head_size() == call_.key.sym_size(-1), reason...,
                ". Got Query.size(-1): ", head_size(), ", Key.size(-1): ", call_.key.sym_size(-1),
                ", Value.size(-1): ", value_size(), " instead.");
  }

  // Consumer cards lack the shared memory for the backward pass of the largest heads.
  bool fits_shared_memory() const {
    const bool is_small = (capability() >= 86 && capability() <= 89) || capability() >= 120;
    return need(!is_small || !sdp::input_requires_grad(call_) || head_size() <= 192 ||
                    (head_size() > 224 && call_.dropout == 0),
                "Flash attention currently doesn't support training with head_dim in (192, 224], "
                "or above that with dropout, on this gpu architecture.");
  }

  bool fits_grid() const {
    if (!compat::kSplitsLargeGrids) return true;
    constexpr int64_t kMostBlocks = 65535;
    const auto fits = [&](int64_t dim) {
      return call_.query.sym_size(dim).maybe_as_int().value_or(0) <= kMostBlocks;
    };
    return need(call_.query.is_nested() || (fits(0) && fits(1)),
                "Flash attention does not support batch size or num_heads greater than ",
                kMostBlocks);
  }

  bool allow_flash() const {
    return sdp::check_runtime_disabled_flash(call_, explains_) &&
           is_on_device_in_four_dimensions() && sdp::check_for_attn_mask(call_, explains_) &&
           need_head_sizes(head_size() == value_size() && head_size() <= 256,
                           "Flash attention requires q,k,v to have the same last dimension and to "
                           "be less than or equal to 256") &&
           has_capability(80, "Flash attention") && fits_shared_memory() && fits_grid() &&
           need(!call_.is_causal || call_.query.is_nested() || call_.key.is_nested() ||
                    call_.query.sym_size(-2) == call_.key.sym_size(-2),
                "Flash attention does not support the is_causal flag when seqlen_q != seqlen_k.") &&
           has_dtype(false) &&
           need_head_sizes(!sdp::has_for_nested_inputs(call_) || head_size() % 8 == 0,
                           "For NestedTensor inputs, Flash attention requires a last dimension "
                           "that is a multiple of 8") &&
           has_nested_layout() && has_dense_layout<true, true>();
  }

  // In elements. Tensor cores load 16 bytes at a time.
  int64_t efficient_alignment() const {
    const bool is_reduced = call_.query.element_size() == 2;
    if (capability() < (is_reduced ? 70 : 80)) return 1;
    return is_reduced ? 8 : 4;
  }

  bool starts_aligned() const {
    if (!compat::kChecksAttentionClosely || capability() < 80 || !sdp::has_only_dense_inputs(call_))
      return true;
    const auto is_aligned = [&](const at::Tensor &tensor) {
      return tensor.sym_storage_offset().maybe_as_int().value_or(0) % efficient_alignment() == 0;
    };
    return need(is_aligned(call_.query) && is_aligned(call_.key) && is_aligned(call_.value),
                "Mem efficient attention on sm80 or newer requires q, k, and v storage offsets * "
                "element_size to be aligned to 16 bytes.");
  }

  bool allow_efficient() const {
    const auto fits = [&](const c10::SymInt &size) {
      return size > 0 && size % efficient_alignment() == 0;
    };
    return sdp::check_runtime_disabled_mem_efficient(call_, explains_) &&
           is_on_device_in_four_dimensions() && has_capability(50, "Mem Efficient Attention") &&
           need_head_sizes(fits(head_size()) && fits(value_size()),
                           "Mem efficient attention requires last dimension of inputs to be "
                           "divisible by ",
                           efficient_alignment()) &&
           starts_aligned() &&
           (!sdp::has_for_nested_inputs(call_) ||
            sdp::check_requires_grad_and_nested(call_, explains_)) &&
           has_nested_layout() && has_dense_layout<compat::kChecksAttentionClosely, false>() &&
           has_dtype(true);
  }

  bool suits_cudnn_heads() const {
    const bool is_blackwell = capability() / 10 == 10;
    const bool is_latent = head_size() == 192 && value_size() == 128;
    const int most = capability() == 90 || (is_blackwell && compat::kCudnnTrainsFewHeads) ? 256
                     : is_blackwell && is_latent                                          ? 192
                                                                                          : 128;
    const auto fits = [&](const c10::SymInt &size) { return size <= most && size % 8 == 0; };
    return need_head_sizes(fits(head_size()) && fits(value_size()),
                           "head_dim should be a multiple of 8, and no more than ", most) &&
           need_head_sizes(!compat::kCudnnTrainsFewHeads || !sdp::input_requires_grad(call_) ||
                               (head_size() <= 128 && value_size() <= 128) || is_latent ||
                               (head_size() == 256 && value_size() == 256),
                           "cuDNN SDPA does not support backward with these head dimensions");
  }

  bool allow_cudnn() const {
    const at::Context &context = at::globalContext();
    return need(context.userEnabledCuDNNSDP(), "cuDNN attention has been runtime disabled.") &&
           need(sdp::has_only_dense_inputs(call_),
                "Ferrule's cuDNN attention takes no nested tensors.") &&
           is_on_device_in_four_dimensions() &&
           need(!context.deterministicAlgorithms() || context.deterministicAlgorithmsWarnOnly(),
                "cuDNN SDPA is not deterministic.") &&
           has_dtype(false) && sdp::check_attn_mask_shape(call_, explains_) &&
           has_capability(80, "cuDNN MHA") &&
           need(!compat::kChecksAttentionClosely || std::fmod(call_.dropout * 16, 1) == 0,
                "cuDNN dropout probability resolution is limited to 1/16.") &&
           has_dense_layout<true, true>() && suits_cudnn_heads() &&
           need(call_.key.sym_size(2) != 1,
                "cudnn SDPA does not support key/value sequence length 1.") &&
           need(call_.dropout == 0 || call_.query.sym_size(2) != 1,
                "cudnn SDPA does not support query sequence length 1 with dropout.");
  }

  sdp::sdp_params call_;
  bool explains_;
};

int64_t choose_attention(const at::Tensor &query, const at::Tensor &key, const at::Tensor &value,
                         const std::optional<at::Tensor> &mask, double dropout_p, bool is_causal,
                         std::optional<double> /*scale*/, bool enable_gqa) {
  at::Context &context = at::globalContext();
  TORCH_CHECK(context.userEnabledMathSDP() || context.userEnabledFlashSDP() ||
                  context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP(),
              "No viable backend for scaled_dot_product_attention was found. This is likely due to "
              "turning off both the math kernel and the fused kernels.");
  prefer_cudnn_where_it_is_fastest();
  const sdp::sdp_params call{query, key, value, mask, dropout_p, is_causal, enable_gqa};
  const AttentionRules rules(call, false);
  for (const SDPBackend backend : context.sDPPriorityOrder()) {
    if (rules.allow(backend)) return static_cast<int64_t>(backend);
  }
  for (const auto &[backend, name] :
       {std::pair{SDPBackend::efficient_attention, "Memory efficient"},
        {SDPBackend::flash_attention, "Flash attention"},
        {SDPBackend::cudnn_attention, "cuDNN attention"}}) {
    TORCH_WARN(name, " kernel not used because:");
    AttentionRules(call, true).allow(backend);
  }
  TORCH_CHECK(false, "No available kernel. Aborting execution.");
}

const KernelSet attention_choice_kernels([](Registrar &add) {
  compat::set_device_stub(at::native::_fused_sdp_choice_stub, choose_attention);
  add.device("_fused_sdp_choice", TORCH_FN(choose_attention));
  add.device("_fused_sdp_choice", TORCH_FN(choose_attention),
             device_key(c10::DispatchKey::NestedTensor));
});

class ReasonCollector final : public c10::WarningHandler {
 public:
  void process(const c10::Warning &warning) override { reason = warning.msg(); }

  std::string reason;
};

}  // namespace

// `tensors` are query, key, value and mask, which may be null. The reason for a refusal, if there
// is one, lasts until this thread's next call.
FERRULE_EXPORT const char *ferrule_torch_allows_attention(
    int64_t backend, c10::TensorImpl *const tensors[4], double dropout_p, int64_t is_causal,
    int64_t enable_gqa, const char **out_reason, uint64_t *out_is_allowed) {
  return guarded([&] {
    const auto tensor = [&](int position) {
      return at::Tensor(c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>::reclaim_copy(
          tensors[position]));
    };
    sdp::sdp_params call{tensor(0), tensor(1),      tensor(2),      std::nullopt,
                         dropout_p, is_causal != 0, enable_gqa != 0};
    if (tensors[3]) call.attn_mask = tensor(3);
    static thread_local ReasonCollector collector;
    collector.reason.clear();
    const c10::WarningUtils::WarningHandlerGuard guard(&collector);
    *out_is_allowed = AttentionRules(call, true).allow(static_cast<SDPBackend>(backend));
    *out_reason = collector.reason.c_str();
  });
}

}  // namespace ferrule
