// PyTorch's fused CPU kernel serves where it can. The rest is the op layer's attention.
#include "attention.h"

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>

#include <algorithm>

#include "host_ops.h"
#include "translated.h"

namespace ferrule {
namespace {

constexpr float kHiddenScore = -std::numeric_limits<float>::infinity();

// What is broadcast stays so: a mask is often far smaller than its shape.
at::Tensor widen_broadcast(const at::Tensor &tensor) {
  if (!tensor.defined() || tensor.scalar_type() == at::kFloat) return tensor;
  at::Tensor distinct = tensor;
  for (int64_t dim = 0; dim < tensor.dim() - 1; dim++) {
    if (!tensor.stride(dim) && tensor.size(dim) > 1) distinct = distinct.narrow(dim, 0, 1);
  }
  return distinct.to(at::kFloat).expand(tensor.sizes());
}

Attention widen_attention(Attention attention) {
  for (at::Tensor *each : {&attention.query, &attention.key, &attention.value}) {
    *each = each->to(at::kFloat);
  }
  attention.bias = widen_broadcast(attention.bias);
  return attention;
}

// Query i sees the keys from `first(i)` up to `end(i)`.
class SeenKeys {
 public:
  explicit SeenKeys(const Attention &attention)
      : window_(attention.window),
        keys_(attention.key.size(2)),
        diagonal_(window_.is_bottom_right ? keys_ - attention.query.size(2) : 0) {}

  int64_t first(int64_t query) const {
    return window_.left < 0 ? 0 : clamp(query + diagonal_ - window_.left);
  }

  int64_t end(int64_t query) const {
    return window_.right < 0 ? keys_ : clamp(query + diagonal_ + std::min(window_.right, kFar) + 1);
  }

  // A bias that hides the keys before the window. Those of a diagonal are one element of `line`.
  fe_tensor hide_earlier(const at::Tensor &line) const {
    const int64_t queries = line.size(0) - keys_;
    line.narrow(0, 0, std::clamp<int64_t>(queries + diagonal_ - window_.left, 0, line.size(0)))
        .fill_(kHiddenScore);
    return {.kind = FE_ARRAY,
            .dtype = FE_FLOAT32,
            .address = address_of(line.const_data_ptr<float>() + queries),
            .rank = 2,
            .sizes = {queries, keys_},
            .strides = {-1, 1}};
  }

  fe_tensor last_diagonal() const {
    return window_.right < 0 ? fe_tensor{}
                             : fe_tensor_integer(diagonal_ + std::min(window_.right, kFar));
  }

  bool is_triangle() const { return window_.right == 0 && diagonal_ == 0; }

 private:
  static constexpr int64_t kFar = int64_t{1} << 60;

  int64_t clamp(int64_t key) const { return std::clamp<int64_t>(key, 0, keys_); }

  KeyWindow window_;
  int64_t keys_, diagonal_;
};

// The fused kernel's `is_causal`, if that kernel can serve.
std::optional<bool> fused_causality(const Attention &attention) {
  const SeenKeys seen(attention);
  // It hides scores before it scales them, which only a positive scale survives.
  if (is_on_device(attention.query) || attention.dropout_p > 0 || attention.scale <= 0 ||
      !attention.query.numel() || !attention.key.numel() ||
      attention.query.size(3) != attention.value.size(3) ||
      seen.first(attention.query.size(2) - 1) > 0) {
    return std::nullopt;
  }
  if (seen.end(0) == attention.key.size(2)) return false;
  return seen.is_triangle() ? std::optional(true) : std::nullopt;
}

std::optional<at::Tensor> fused_mask(const Attention &attention) {
  return attention.bias.defined() ? std::optional(attention.bias) : std::nullopt;
}

// As [batch, key heads, query heads of each, length, size].
fe_tensor grouped(const Attention &attention, const at::Tensor &tensor) {
  if (!tensor.defined()) return {};
  const int64_t groups = attention.key.size(1), each = tensor.size(1) / groups;
  const bool has_size = tensor.dim() == 4;
  return {.kind = FE_ARRAY,
          .dtype = runtime_dtype(tensor.scalar_type()).value(),
          .address = address_of(tensor.const_data_ptr()),
          .rank = 5,
          .sizes = {tensor.size(0), groups, each, tensor.size(2), has_size ? tensor.size(3) : 1},
          .strides = {tensor.stride(0), each * tensor.stride(1), tensor.stride(1), tensor.stride(2),
                      has_size ? tensor.stride(3) : 0}};
}

void run_by_groups(const Attention &attention, const fe_op_call &whole) {
  const at::IntArrayRef sizes = attention.query.sizes();
  const int64_t groups = attention.key.size(1);
  const int64_t scores_each = sizes[1] / groups * sizes[2] * attention.key.size(2);
  host_ops::share_out(sizes[0] * groups, host_ops::grain_for(scores_each),
                      [&](int64_t first, int64_t end) {
                        for (int64_t count; first < end; first += count) {
                          count = std::min(end - first, groups - first % groups);
                          std::vector<fe_tensor> parts(
                              whole.inputs, whole.inputs + whole.input_count + whole.output_count);
                          for (fe_tensor &part : parts) {
                            if (part.rank != 5) continue;
                            check(fe_tensor_slice(&part, 0, first / groups, 1, 1, &part));
                            check(fe_tensor_slice(&part, 1, first % groups, count, 1, &part));
                          }
                          fe_op_call call = whole;
                          fe_sampling dropout = whole.sampling ? *whole.sampling : fe_sampling{};
                          dropout.start.offset += first * scores_each;
                          if (whole.sampling) call.sampling = &dropout;
                          call.inputs = parts.data();
                          call.outputs = parts.data() + call.input_count;
                          check(fe_op_run_on_host(&call));
                        }
                      });
}

// The op's inputs are `leading`, and then those of the forward op.
void run_op(fe_op op, const Attention &attention, at::TensorList leading, at::TensorList outputs) {
  if (!attention.query.size(1)) return;
  const SeenKeys seen(attention);
  const int64_t queries = attention.query.size(2), keys = attention.key.size(2);
  at::Tensor held;
  fe_tensor bias = grouped(attention, attention.bias);
  if (seen.first(queries - 1) > 0 && attention.bias.defined()) {
    held = attention.bias.clone();
    for (int64_t i = 0; i < queries; i++)
      held.select(2, i).narrow(2, 0, seen.first(i)).fill_(kHiddenScore);
    bias = grouped(attention, held);
  } else if (seen.first(queries - 1) > 0) {
    held = attention.query.new_zeros({queries + keys}, at::kFloat);
    bias = seen.hide_earlier(held);
  }
  std::vector<fe_tensor> operands;
  const auto add = [&](at::TensorList tensors) {
    for (const at::Tensor &each : tensors) operands.push_back(grouped(attention, each));
  };
  add(leading);
  add({attention.query, attention.key, attention.value});
  operands.insert(operands.end(), {fe_tensor_real(attention.scale), bias, seen.last_diagonal()});
  const auto input_count = static_cast<uint32_t>(operands.size());
  add(outputs);
  const fe_sampling dropout{.struct_size = sizeof dropout,
                            .distribution = FE_ATTENTION_DROPOUT,
                            .dtype = FE_FLOAT32,
                            .a = attention.dropout_p,
                            .start = attention.dropout_start};
  const fe_op_call call{.struct_size = sizeof call,
                        .op = op,
                        .input_count = input_count,
                        .output_count = static_cast<uint32_t>(outputs.size()),
                        .inputs = operands.data(),
                        .outputs = operands.data() + input_count,
                        .sampling = attention.dropout_p > 0 ? &dropout : nullptr};
  is_on_device(attention.query) ? translated::launch_attention(call)
                                : run_by_groups(attention, call);
}

// With positions before heads in memory, as CUDA's kernels mostly give their results.
at::Tensor by_position(const at::Tensor &model, int64_t size) {
  return model.new_empty({model.size(0), model.size(2), model.size(1), size}).transpose(1, 2);
}

Attended attend_dense(const Attention &attention) {
  const std::optional<bool> is_causal = fused_causality(attention);
  if (!is_causal) {
    const at::Tensor &query = attention.query;
    const Attended all{by_position(query, attention.value.size(3)),
                       query.new_empty(query.sizes().slice(0, 3), at::kFloat)};
    run_op(FE_OP_ATTENTION, attention, {}, {all.output, all.logsumexp});
    if (query.is_cpu()) all.logsumexp.masked_fill_(all.logsumexp.eq(kHiddenScore), 0);
    return all;
  }
  auto [output, logsumexp] = at::_scaled_dot_product_flash_attention_for_cpu(
      attention.query, attention.key, attention.value, 0, *is_causal, fused_mask(attention),
      attention.scale);
  return {std::move(output), std::move(logsumexp)};
}

AttentionGradients attend_dense_backward(const Attention &attention, const Attended &attended,
                                         const at::Tensor &grad_output,
                                         const at::Tensor &grad_bias) {
  const std::optional<bool> is_causal = fused_causality(attention);
  if (!is_causal || grad_bias.defined()) {
    const auto like = [](const at::Tensor &model) { return by_position(model, model.size(3)); };
    const AttentionGradients grads{like(attention.query), like(attention.key),
                                   like(attention.value)};
    run_op(FE_OP_ATTENTION_BACKWARD, attention, {grad_output, attended.output, attended.logsumexp},
           {grads.query, grads.key, grads.value, grad_bias});
    return grads;
  }
  auto [query, key, value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
      grad_output, attention.query, attention.key, attention.value, attended.output,
      attended.logsumexp, 0, *is_causal, fused_mask(attention), attention.scale);
  return {std::move(query), std::move(key), std::move(value)};
}

// Calls `visit` with each sequence's own attention, and functions that cut out its rows.
template <typename Visit>
void for_each_sequence(const Attention &all, const std::vector<PackedSequence> &sequences,
                       Visit &&visit) {
  fe_philox start = all.dropout_start;
  for (const PackedSequence &sequence : sequences) {
    const auto queries = [&](const at::Tensor &rows) {
      return rows.narrow(2, sequence.first_query, sequence.query_count);
    };
    const auto keys = [&](const at::Tensor &rows) {
      return rows.narrow(2, sequence.first_key, sequence.key_count);
    };
    visit(Attention{queries(all.query),
                    keys(all.key),
                    keys(all.value),
                    {},
                    all.scale,
                    all.window,
                    std::nullopt,
                    all.dropout_p,
                    start},
          queries, keys);
    start.offset += all.query.size(1) * sequence.query_count * sequence.key_count;
  }
}

}  // namespace

Attended attend(const Attention &attention) {
  if (is_on_device(attention.query)) return attend_dense(attention);
  const Attention wide = widen_attention(attention);
  if (!wide.sequences) return attend_dense(wide);
  const at::IntArrayRef sizes = wide.query.sizes();
  const Attended all{
      wide.query.new_zeros({1, sizes[2], sizes[1], wide.value.size(3)}).transpose(1, 2),
      wide.query.new_zeros(sizes.slice(0, 3))};
  for_each_sequence(wide, *wide.sequences, [&](const Attention &one, auto &queries, auto &) {
    const Attended attended = attend_dense(one);
    queries(all.output).copy_(attended.output);
    queries(all.logsumexp).copy_(attended.logsumexp);
  });
  return all;
}

AttentionGradients attend_backward(const Attention &attention, const Attended &attended,
                                   const at::Tensor &grad_output, const at::Tensor &grad_bias) {
  if (is_on_device(attention.query)) {
    return attend_dense_backward(attention, attended, grad_output, grad_bias);
  }
  const Attention wide = widen_attention(attention);
  const at::Tensor grad = grad_output.to(at::kFloat);
  at::Tensor output = attended.output.to(at::kFloat);
  if (output.stride(3) != 1) output = output.contiguous();
  if (!wide.sequences) {
    return attend_dense_backward(wide, {output, attended.logsumexp}, grad, grad_bias);
  }
  const AttentionGradients all{wide.query.new_zeros(wide.query.sizes()),
                               wide.key.new_zeros(wide.key.sizes()),
                               wide.value.new_zeros(wide.value.sizes())};
  for_each_sequence(wide, *wide.sequences, [&](const Attention &one, auto &queries, auto &keys) {
    const AttentionGradients own = attend_dense_backward(
        one, {queries(output), queries(attended.logsumexp)}, queries(grad), {});
    queries(all.query).copy_(own.query);
    keys(all.key).copy_(own.key);
    keys(all.value).copy_(own.value);
  });
  return all;
}

}  // namespace ferrule
