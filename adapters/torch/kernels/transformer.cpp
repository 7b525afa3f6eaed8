// The fast path of nn.MultiheadAttention, and so of nn.TransformerEncoderLayer. It is written in
// other ops, so that it takes the memory that it does on CUDA.
#include <ATen/SDPBackend.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/_native_multi_head_attention_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include "kernels.h"

namespace ferrule {
namespace {

// Self-attention that needs neither a mask nor its weights goes to a fused kernel, if one takes it.
std::tuple<at::Tensor, at::Tensor> multi_head_attention(
    const at::Tensor &query, const at::Tensor &key, const at::Tensor &value, int64_t width,
    int64_t heads, const at::Tensor &in_weight, const at::Tensor &in_bias,
    const at::Tensor &out_weight, const at::Tensor &out_bias, const std::optional<at::Tensor> &mask,
    bool needs_weights, bool averages_weights, std::optional<int64_t> mask_type) {
  TORCH_CHECK(heads > 0, "num_head must be positive, but got ", heads);
  const auto split = [&](const at::Tensor &rows) {
    return rows.unflatten(2, {heads, width / heads}).transpose(1, 2);
  };
  if (query.is_same(key) && key.is_same(value) && !mask && !needs_weights && query.dim() == 3 &&
      query.size(2) == width && width % heads == 0) {
    const at::Tensor sample = split(query);
    if (at::_fused_sdp_choice(sample, sample, sample) !=
        static_cast<int64_t>(at::SDPBackend::math)) {
      const std::vector<at::Tensor> parts = at::linear(query, in_weight, in_bias).chunk(3, -1);
      const at::Tensor attended =
          at::scaled_dot_product_attention(split(parts[0]), split(parts[1]), split(parts[2]));
      return {at::linear(attended.transpose(1, 2).flatten(2), out_weight, out_bias), at::Tensor()};
    }
  }
  return at::native::native_multi_head_attention_cpu(query, key, value, width, heads, in_weight,
                                                     in_bias, out_weight, out_bias, mask,
                                                     needs_weights, averages_weights, mask_type);
}

const KernelSet transformer_kernels([](Registrar &add) {
  add.device("_native_multi_head_attention", TORCH_FN(multi_head_attention));
});

}  // namespace
}  // namespace ferrule
