// CUDA's fused attention ops: their checks, and the shapes and strides of their results.
#include <ATen/ExpandUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include "attention.h"
#include "kernels.h"
#include "translated.h"
#include "unsupported.h"

namespace ferrule {
namespace {

// These ops gain arguments from release to release, and share most, so they are read by name.
class AttentionCall {
 public:
  AttentionCall(const c10::OperatorHandle &op, torch::jit::Stack &stack)
      : schema_(op.schema()), stack_(stack) {}

  // None if the op has no such argument.
  const c10::IValue &operator[](std::string_view name) const {
    static const c10::IValue none;
    const auto &arguments = schema_.arguments();
    for (size_t i = 0; i < arguments.size(); i++) {
      if (arguments[i].name() == name) return torch::jit::peek(stack_, i, arguments.size());
    }
    return none;
  }

  at::Tensor tensor(std::string_view name) const {
    return (*this)[name].isTensor() ? (*this)[name].toTensor() : at::Tensor();
  }

  int64_t integer(std::string_view name, int64_t otherwise) const {
    return (*this)[name].toOptional<int64_t>().value_or(otherwise);
  }

  // The "_scaled_dot_product_" ops put heads before positions, and the lower ones after.
  // cuDNN's lower ones differ only for packed sequences.
  bool is_low_level() const {
    return schema_.name().starts_with("aten::_cudnn")
               ? tensor("cum_seq_q").defined()
               : !schema_.name().starts_with("aten::_scaled");
  }

  at::Tensor heads_first(std::string_view name) const {
    const at::Tensor given = tensor(name);
    const bool is_packed = is_low_level() && tensor("cum_seq_q").defined();
    TORCH_CHECK(given.defined() && given.dim() == 4 - is_packed, name, " must have ", 4 - is_packed,
                " dimensions");
    return !is_low_level() ? given : (is_packed ? given.unsqueeze(0) : given).transpose(1, 2);
  }

  // Undoes `heads_first`.
  at::Tensor as_given(const at::Tensor &result) const {
    if (!is_low_level()) return result;
    const at::Tensor transposed = result.transpose(1, 2);
    return tensor("cum_seq_q").defined() ? transposed.squeeze(0) : transposed;
  }

  void finish(std::initializer_list<c10::IValue> results) {
    torch::jit::drop(stack_, schema_.arguments().size());
    stack_.insert(stack_.end(), results);
  }

 private:
  const c10::FunctionSchema &schema_;
  torch::jit::Stack &stack_;
};

// `result` in the dtype and strides that `empty_like(model)` has.
at::Tensor laid_out_like(const at::Tensor &result, const at::Tensor &model) {
  Layout layout(model);
  layout.restride_like(model);
  const bool is_alike = result.dtype() == model.dtype() && result.strides().equals(layout.strides);
  return is_alike ? result : at::empty_like(model).copy_(result);
}

// `result` with its positions before its heads in memory.
at::Tensor laid_out_by_position(const at::Tensor &result, at::ScalarType dtype) {
  const at::Tensor transposed = result.transpose(1, 2);
  if (result.scalar_type() == dtype && transposed.is_contiguous()) return result;
  return result.new_empty(transposed.sizes(), dtype).copy_(transposed).transpose(1, 2);
}

Attention read_attention(const AttentionCall &call) {
  Attention attention{call.heads_first("query"), call.heads_first("key"),
                      call.heads_first("value")};
  const at::Tensor &query = attention.query, &key = attention.key, &value = attention.value;
  TORCH_CHECK(query.dtype() == key.dtype(), "query and key must have the same dtype");
  TORCH_CHECK(query.dtype() == value.dtype(), "query and value must have the same dtype");
  TORCH_CHECK(key.size(2) == value.size(2), "Key and Value must have the same sequence length");
  TORCH_CHECK(query.size(0) == key.size(0) && query.size(3) == key.size(3) &&
                  key.sizes().slice(0, 2) == value.sizes().slice(0, 2),
              "query, key and value do not match: they are ", query.sizes(), ", ", key.sizes(),
              " and ", value.sizes(), ", as [batch, heads, length, size]");
  TORCH_CHECK(key.size(1) && query.size(1) % key.size(1) == 0,
              "Number of heads in key/value must divide number of heads in query");
  for (const at::Tensor *each : {&query, &key, &value}) {
    TORCH_CHECK(each->stride(3) == 1 || each->size(3) <= 1,
                "Input tensor must have contiguous last dimension");
  }
  attention.scale = call["scale"].toOptional<double>().value_or(1 / std::sqrt(query.size(3)));
  attention.dropout_p = call["dropout_p"].toOptional<double>().value_or(0);
  TORCH_CHECK(attention.dropout_p >= 0 && attention.dropout_p <= 1,
              "dropout probability has to be between 0 and 1, but got ", attention.dropout_p);
  if (call["return_debug_mask"] == c10::IValue(true)) {
    throw_unsupported("Ferrule's attention cannot return a debug mask");
  }
  for (const char *name : {"alibi_slopes", "block_table"}) {
    if (call.tensor(name).defined()) {
      throw_unsupported("Ferrule's attention takes no ", name);
    }
  }
  return attention;
}

// `used_keys`, if defined, gives each sequence's number of keys.
void read_sequences(Attention &attention, const at::Tensor &query_starts,
                    const at::Tensor &key_starts, const at::Tensor &used_keys) {
  TORCH_CHECK(query_starts.defined() == key_starts.defined(),
              "cumulative_sequence_length_q and cumulative_sequence_length_k must be both set or "
              "both not set");
  if (!query_starts.defined()) return;
  TORCH_CHECK(attention.query.size(0) == 1, "cu_seqlen only supports batch_size=1");
  const int64_t count = query_starts.numel() - 1;
  const auto read = [](const at::Tensor &list, int64_t length) {
    TORCH_CHECK(list.scalar_type() == at::kInt && list.dim() == 1 && list.numel() == length,
                "expected ", length, " sequence lengths of dtype int32, but got ", list.sizes(),
                " of ", list.scalar_type());
    return list.accessor<int32_t, 1>();
  };
  const auto queries = read(query_starts, count + 1), keys = read(key_starts, count + 1);
  attention.sequences.emplace();
  for (int64_t i = 0; i < count; i++) {
    const PackedSequence each{
        queries[i], int64_t{queries[i + 1]} - queries[i], keys[i],
        used_keys.defined() ? read(used_keys, count)[i] : int64_t{keys[i + 1]} - keys[i]};
    if (std::min({each.first_query, each.query_count, each.first_key, each.key_count}) < 0 ||
        each.first_query + each.query_count > attention.query.size(2) ||
        each.first_key + each.key_count > attention.key.size(2)) {
      throw_fault(running_index(), FE_FAULT_ILLEGAL_ADDRESS,
                  c10::str("sequence ", i, " lies outside the queries or keys"));
    }
    attention.sequences->push_back(each);
  }
}

fe_philox claim_words(uint64_t count) {
  fe_philox start;
  check(fe_generator_advance(generator_for({}, running_index()), count, &start));
  return start;
}

at::Tensor state_tensor(at::IntArrayRef sizes, at::ScalarType dtype,
                        std::initializer_list<uint64_t> words) {
  if (!HostCall::running()) return translated::store_words(sizes, dtype, words);
  at::Tensor tensor = at::empty(sizes, dtype);
  std::copy(words.begin(), words.end(), static_cast<uint64_t *>(tensor.mutable_data_ptr()));
  return tensor;
}

uint64_t state_word(const at::Tensor &state, int64_t position) {
  TORCH_CHECK(state.defined() && state.element_size() == 8 && state.is_contiguous() &&
                  position < state.numel(),
              "dropout needs the random state that the forward pass returned");
  if (is_on_device(state)) return translated::load_word(state, position);
  return static_cast<const uint64_t *>(state.const_data_ptr())[position];
}

AttentionGradients differentiate(const AttentionCall &call, const Attention &attention,
                                 const at::Tensor &logsumexp, const at::Tensor &grad_bias = {}) {
  const at::Tensor output = call.heads_first("out");
  const at::Tensor grad = call.heads_first(call["grad_out"].isNone() ? "grad_out_" : "grad_out");
  const at::IntArrayRef rows = attention.query.sizes().slice(0, 3);
  TORCH_CHECK(output.sizes().slice(0, 3) == rows && output.size(3) == attention.value.size(3) &&
                  grad.sizes() == output.sizes() && logsumexp.sizes() == rows &&
                  logsumexp.scalar_type() == at::kFloat,
              "the output, its gradient and logsumexp must be as the forward pass made them");
  return attend_backward(attention, {output, logsumexp}, grad, grad_bias);
}

Attention read_flash(const AttentionCall &call) {
  TORCH_CHECK(fe_device_properties(device_at(running_index()))->capability_major >= 8,
              "FlashAttention only supports Ampere GPUs or newer.");
  Attention attention = read_attention(call);
  const at::ScalarType dtype = attention.query.scalar_type();
  const int64_t size = attention.query.size(3);
  TORCH_CHECK(dtype == at::kHalf || dtype == at::kBFloat16,
              "FlashAttention only support fp16 and bf16 data type");
  TORCH_CHECK(size <= 256, "FlashAttention forward only supports head dimension at most 256");
  TORCH_CHECK(size % 8 == 0, "head_size must be a multiple of 8, this is ensured by padding!");
  TORCH_CHECK(size == attention.value.size(3), "value must have the head size of query");
  TORCH_CHECK(attention.dropout_p < 1, "FlashAttention needs a dropout probability below 1");
  attention.window = {call.integer("window_size_left", -1),
                      call["is_causal"].toBool() ? 0 : call.integer("window_size_right", -1), true};
  if (call.is_low_level()) {
    read_sequences(attention, call.tensor("cum_seq_q"), call.tensor("cum_seq_k"),
                   call.tensor("seqused_k"));
  }
  return attention;
}

// Flash attention claims far fewer words than it has scores, so they only seed its mask.
fe_philox flash_mask_start(fe_philox claimed) {
  uint32_t words[4];
  fe_philox_words(claimed, 0, words);
  return {uint64_t{words[0]} << 32 | words[1], 0};
}

void flash_forward(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  AttentionCall call(op, *stack);
  Attention attention = read_flash(call);
  const at::Tensor &query = attention.query;
  fe_philox claimed{};
  if (attention.dropout_p > 0) {
    const uint64_t batch = attention.sequences ? attention.sequences->size() : query.size(0);
    claimed = claim_words(batch * query.size(1) * 32);
    attention.dropout_start = flash_mask_start(claimed);
  }
  const Attended attended = attend(attention);
  at::Tensor logsumexp = attended.logsumexp.contiguous();
  if (attention.sequences) logsumexp = logsumexp.squeeze(0);
  if (call.tensor("out").defined()) {
    call.heads_first("out").copy_(attended.output);
    return call.finish({logsumexp});
  }
  const at::Tensor output = laid_out_like(call.as_given(attended.output), call.tensor("query"));
  const at::Tensor state = state_tensor({2}, at::kUInt64, {claimed.seed, claimed.offset});
  const at::Tensor unused = state_tensor({}, at::kUInt64, {0}), no_mask = query.new_empty({0});
  if (call.is_low_level()) return call.finish({output, logsumexp, state, unused, no_mask});
  call.finish({output, logsumexp, at::Tensor(), at::Tensor(), query.size(2), attention.key.size(2),
               state, unused, no_mask});
}

void finish_like_inputs(AttentionCall &call, const AttentionGradients &grads) {
  call.finish({laid_out_like(call.as_given(grads.query), call.tensor("query")),
               laid_out_like(call.as_given(grads.key), call.tensor("key")),
               laid_out_like(call.as_given(grads.value), call.tensor("value"))});
}

void flash_backward(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  AttentionCall call(op, *stack);
  if (!call.tensor("grad_out").defined()) {
    return call.finish({at::Tensor(), at::Tensor(), at::Tensor()});
  }
  Attention attention = read_flash(call);
  if (attention.dropout_p > 0) {
    const at::Tensor state = call.tensor(call.is_low_level() ? "rng_state" : "philox_seed");
    attention.dropout_start = flash_mask_start({state_word(state, 0), state_word(state, 1)});
  }
  const at::Tensor logsumexp = call.tensor("logsumexp");
  finish_like_inputs(call, differentiate(call, attention,
                                         attention.sequences ? logsumexp.unsqueeze(0) : logsumexp));
}

// For the efficient and cuDNN kernels, whose masks take a word for each score.
void start_dropout(const AttentionCall &call, Attention &attention) {
  if (attention.dropout_p == 0) return;
  const at::IntArrayRef sizes = attention.query.sizes();
  attention.dropout_start =
      call["philox_seed"].isNone()
          ? claim_words(sizes[0] * sizes[1] * sizes[2] * attention.key.size(2))
          : fe_philox{state_word(call.tensor("philox_seed"), 0),
                      state_word(call.tensor("philox_offset"), 0)};
}

std::vector<int64_t> score_sizes(const Attention &attention) {
  const at::IntArrayRef sizes = attention.query.sizes();
  return {sizes[0], sizes[1], sizes[2], attention.key.size(2)};
}

Attention read_efficient(const AttentionCall &call) {
  Attention attention = read_attention(call);
  const at::ScalarType dtype = attention.query.scalar_type();
  const int major = fe_device_properties(device_at(running_index()))->capability_major;
  TORCH_CHECK(dtype == at::kFloat || dtype == at::kHalf || (dtype == at::kBFloat16 && major >= 8),
              "cutlassF: no kernel found to launch!");
  const int64_t mask_type =
      call.is_low_level() ? call["custom_mask_type"].toInt() : int64_t{call["is_causal"].toBool()};
  const int64_t window_size = call.integer("window_size", 0);
  TORCH_CHECK(mask_type >= 0 && mask_type <= 2, "invalid value for `custom_mask_type`");
  TORCH_CHECK(window_size <= 0 || mask_type, "custom_mask_type not supported");
  attention.window = {window_size > 0 ? window_size - 1 : -1, mask_type ? 0 : -1, mask_type == 2};
  read_sequences(attention, call.tensor("cu_seqlens_q"), call.tensor("cu_seqlens_k"),
                 call.tensor("seqlen_k"));
  attention.bias = call.tensor(call.is_low_level() ? "bias" : "attn_bias");
  if (const at::Tensor &bias = attention.bias; bias.defined()) {
    TORCH_CHECK(bias.scalar_type() == dtype, "invalid dtype for bias - should match query's dtype");
    TORCH_CHECK(bias.sizes() == score_sizes(attention), "attn_bias: wrong shape: expected ",
                at::IntArrayRef(score_sizes(attention)), " but got ", bias.sizes());
    TORCH_CHECK(bias.stride(3) == 1, "(*bias): last dimension must be contiguous");
    if (attention.sequences) {
      throw_unsupported("Ferrule's attention takes no bias with packed sequences");
    }
  }
  start_dropout(call, attention);
  return attention;
}

// The efficient kernel's logsumexp has a padded row for each sequence and head. Calls `visit` with
// matching pieces of that and of the dense one.
template <typename Visit>
void pair_logsumexps(const Attention &attention, const at::Tensor &padded, const at::Tensor &dense,
                     Visit &&visit) {
  if (!attention.sequences) return visit(padded.narrow(2, 0, dense.size(2)), dense);
  int64_t row = 0;
  for (const PackedSequence &each : *attention.sequences) {
    visit(padded.narrow(0, row++, 1).narrow(2, 0, each.query_count),
          dense.narrow(2, each.first_query, each.query_count));
  }
}

int64_t padded_to(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

void efficient_forward(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  AttentionCall call(op, *stack);
  const Attention attention = read_efficient(call);
  const at::Tensor &query = attention.query;
  const auto &sequences = attention.sequences;
  TORCH_CHECK(!sequences || !call["max_seqlen_q"].isNone(), "cu_seqlens_q needs max_seqlen_q");
  const int64_t most_queries = sequences ? call["max_seqlen_q"].toInt() : query.size(2);
  const Attended attended = attend(attention);
  const at::Tensor output =
      call.as_given(laid_out_by_position(attended.output, query.scalar_type()));
  const bool is_kept = call["compute_log_sumexp"].toBool();
  const at::Tensor logsumexp =
      attended.logsumexp.new_full({sequences ? std::ssize(*sequences) : query.size(0),
                                   query.size(1), is_kept ? padded_to(most_queries, 32) : 0},
                                  std::numeric_limits<float>::infinity());
  if (is_kept) {
    pair_logsumexps(attention, logsumexp, attended.logsumexp,
                    [](const at::Tensor &padded, const at::Tensor &dense) { padded.copy_(dense); });
  }
  const at::Tensor seed = state_tensor({}, at::kLong, {attention.dropout_start.seed});
  const at::Tensor offset = state_tensor({}, at::kLong, {attention.dropout_start.offset});
  if (!call.is_low_level()) return call.finish({output, logsumexp, seed, offset});
  call.finish({output, logsumexp, seed, offset, most_queries,
               call.integer("max_seqlen_k", sequences ? 0 : attention.key.size(2))});
}

void efficient_backward(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  AttentionCall call(op, *stack);
  if (!call.tensor("grad_out_").defined()) {
    return call.finish({at::Tensor(), at::Tensor(), at::Tensor(), at::Tensor()});
  }
  const Attention attention = read_efficient(call);
  if (call["shared_storage_dqdkdv"] == c10::IValue(true)) {
    throw_unsupported("Ferrule's attention cannot put its gradients in one storage");
  }
  const at::Tensor padded = call.tensor("logsumexp");
  TORCH_CHECK(padded.dim() == 3 && (padded.size(2) || !attention.query.numel()),
              "attention kept no logsumexp for its backward pass: query, key or value must require "
              "a gradient");
  at::Tensor grad_bias;
  if (attention.bias.defined() && (call.is_low_level() ? call["bias_requires_grad"].toBool()
                                                       : call["grad_input_mask"].toBoolList()[3])) {
    std::vector<int64_t> sizes = score_sizes(attention);
    sizes[3] = padded_to(sizes[3], 16);
    grad_bias = attention.bias.new_zeros(sizes).narrow(3, 0, attention.key.size(2));
  }
  const at::Tensor logsumexp = padded.new_zeros(attention.query.sizes().slice(0, 3));
  pair_logsumexps(attention, padded, logsumexp,
                  [](const at::Tensor &padded, const at::Tensor &dense) { dense.copy_(padded); });
  const AttentionGradients grads = differentiate(call, attention, logsumexp, grad_bias);
  const auto result = [&](const at::Tensor &grad) {
    return call.as_given(laid_out_by_position(grad, attention.query.scalar_type()));
  };
  call.finish({result(grads.query), result(grads.key), result(grads.value), grad_bias});
}

Attention read_cudnn(const AttentionCall &call) {
  Attention attention = read_attention(call);
  const at::ScalarType dtype = attention.query.scalar_type();
  TORCH_CHECK(dtype == at::kHalf || dtype == at::kBFloat16,
              "cuDNN attention only supports float16 and bfloat16, got ", dtype);
  if (call["is_causal"].toBool()) attention.window.right = 0;
  const at::Tensor used_keys = call.tensor("seqused_k");
  TORCH_CHECK(call.is_low_level() || !used_keys.defined(),
              "cuDNN attention only supports seqused_k/block_table in the varlen path.");
  if (call.is_low_level()) {
    read_sequences(attention, call.tensor("cum_seq_q"), call.tensor("cum_seq_k"), used_keys);
    attention.window.is_bottom_right = used_keys.defined();
  }
  if (const at::Tensor bias = call.tensor("attn_bias"); bias.defined()) {
    TORCH_CHECK(!attention.sequences,
                "attn_bias not yet supported with cuDNN Attention and NestedTensor");
    attention.bias = bias.expand(score_sizes(attention));
  }
  start_dropout(call, attention);
  return attention;
}

void finish_packed_cudnn(AttentionCall &call, const Attention &attention,
                         const Attended &attended) {
  const at::Tensor logsumexp = attended.logsumexp.contiguous().squeeze(0);
  if (call.tensor("out").defined()) {
    call.heads_first("out").copy_(attended.output);
    return call.finish({logsumexp});
  }
  call.finish({call.as_given(laid_out_by_position(attended.output, attention.query.scalar_type())),
               call["compute_log_sumexp"].toBool() ? logsumexp : at::Tensor(), at::Tensor(),
               at::Tensor(), call["max_q"], call["max_k"],
               state_tensor({}, at::kLong, {attention.dropout_start.seed}),
               state_tensor({}, at::kLong, {attention.dropout_start.offset}), at::Tensor()});
}

void cudnn_forward(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  AttentionCall call(op, *stack);
  const Attention attention = read_cudnn(call);
  const at::Tensor &query = attention.query;
  const Attended attended = attend(attention);
  if (attention.sequences) return finish_packed_cudnn(call, attention, attended);
  const at::Tensor model =
      query.size(3) == attention.value.size(3)
          ? query
          : query.new_empty_strided(
                attended.output.sizes(),
                at::infer_dense_strides(attended.output.sizes(), query.strides()));
  const bool is_kept = call["compute_log_sumexp"].toBool();
  call.finish({laid_out_like(attended.output, model),
               is_kept ? attended.logsumexp.contiguous().unsqueeze(3) : at::Tensor(), at::Tensor(),
               at::Tensor(), query.size(2), attention.key.size(2),
               state_tensor({}, at::kLong, {attention.dropout_start.seed}),
               state_tensor({}, at::kLong, {attention.dropout_start.offset}), at::Tensor()});
}

void cudnn_backward(const c10::OperatorHandle &op, torch::jit::Stack *stack) {
  AttentionCall call(op, *stack);
  if (!call.tensor("grad_out").defined()) {
    return call.finish({at::Tensor(), at::Tensor(), at::Tensor()});
  }
  const at::Tensor logsumexp = call.tensor("logsumexp");
  TORCH_CHECK(logsumexp.defined(), "cuDNN attention kept no logsumexp for its backward pass");
  finish_like_inputs(call, differentiate(call, read_cudnn(call),
                                         logsumexp.dim() == 4   ? logsumexp.squeeze(3)
                                         : logsumexp.dim() == 2 ? logsumexp.unsqueeze(0)
                                                                : logsumexp));
}

template <auto kernel>
void add_attention(Registrar &add, uint32_t traits, std::initializer_list<const char *> names) {
  for (const char *name : names) {
    add.add_host_kernel(name, kDispatchKey, traits,
                        c10::KernelFunction::makeFromBoxedFunction<kernel>());
  }
}

// A backward pass may be given its random state on the CPU.
const KernelSet attention_kernels([](Registrar &add) {
  add_attention<flash_forward>(add, kOneDevice,
                               {"_scaled_dot_product_flash_attention", "_flash_attention_forward",
                                "_flash_attention_forward_no_dropout_inplace"});
  add_attention<flash_backward>(
      add, 0, {"_scaled_dot_product_flash_attention_backward", "_flash_attention_backward"});
  add_attention<efficient_forward>(
      add, kOneDevice, {"_scaled_dot_product_efficient_attention", "_efficient_attention_forward"});
  add_attention<efficient_backward>(
      add, 0,
      {"_scaled_dot_product_efficient_attention_backward", "_efficient_attention_backward"});
  add_attention<cudnn_forward>(add, kOneDevice,
                               {"_scaled_dot_product_cudnn_attention", "_cudnn_attention_forward",
                                "_cudnn_attention_forward_no_dropout_inplace"});
  add_attention<cudnn_backward>(
      add, 0, {"_scaled_dot_product_cudnn_attention_backward", "_cudnn_attention_backward"});
});

}  // namespace
}  // namespace ferrule
