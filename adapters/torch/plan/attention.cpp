// What each of attention's fused kernels allocates.
#include <ATen/Context.h>

#include <cmath>

#include "cudnn.h"
#include "temporaries.h"

namespace ferrule::attention {
namespace {

using namespace temporaries;
using at::Tensor;

int64_t padded(int64_t size, int64_t step) { return divide_up(size, step) * step; }

// A call's tensors as [batch, length, heads, size], which is how the lower ops have them.
class Call {
 public:
  Call(Arguments arguments, const Plan &plan)
      : arguments_(arguments),
        plan_(plan),
        is_low_level(plan.op.handle.schema().name().starts_with("aten::_cudnn")
                         ? is_given((*this)["cum_seq_q"])
                         : !plan.op.handle.schema().name().starts_with("aten::_scaled")),
        query(tensor("query")),
        key(tensor("key")),
        value(tensor("value")),
        batch(query.size(0)),
        queries(query.size(1)),
        heads(query.size(2)),
        keys(key.size(1)),
        drops((*this)["dropout_p"].toOptional<double>().value_or(0) != 0) {}

  const c10::IValue &operator[](std::string_view name) const {
    return plan_.named(arguments_, name);
  }

  Tensor tensor(std::string_view name) const {
    Tensor given = tensor_or_none((*this)[name]);
    if (!given.defined()) return given;
    return !is_low_level ? given.transpose(1, 2) : given.dim() == 3 ? given.unsqueeze(0) : given;
  }

  // How many sequences lie end to end in its batch of one, if any do.
  int64_t packed_count(std::string_view starts) const {
    return is_low_level && is_given((*this)[starts]) ? (*this)[starts].toTensor().numel() - 1 : 0;
  }

  // Grouped keys and values first get a gradient for each of the queries' heads.
  Tensor ungrouped(Plan &plan, const Tensor &grouped) const {
    if (key.size(2) == heads) return {};
    return empty(plan, {batch, keys, heads, grouped.size(3)}, grouped.scalar_type());
  }

 private:
  Arguments arguments_;
  const Plan &plan_;

 public:
  const bool is_low_level;
  const Tensor query, key, value;
  const int64_t batch, queries, heads, keys;
  const bool drops;
};

namespace flash {

int64_t padded_head(const Call &call) {
  const int64_t size = call.query.size(3);
  return padded(size, size <= 128 ? 32 : 64);
}

// Where there are too few blocks of queries to fill the card, keys are split too: into the fewest
// parts that use its waves nearly as well as any number does.
int64_t split_count(int64_t block_count, int64_t key_block_count, int64_t place_count) {
  if (static_cast<float>(block_count) >= 0.8F * static_cast<float>(place_count)) return 1;
  const auto efficiency = [&](int64_t parts) {
    if (parts > 1 && divide_up(key_block_count, parts) == divide_up(key_block_count, parts - 1))
      return 0.F;
    const float waves = static_cast<float>(block_count * parts) / static_cast<float>(place_count);
    return waves / std::ceil(waves);
  };
  const int64_t most = std::min({int64_t{128}, place_count, key_block_count});
  float best = 0;
  for (int64_t parts = 1; parts <= most; parts++) best = std::max(best, efficiency(parts));
  for (int64_t parts = 1; parts <= most; parts++) {
    if (efficiency(parts) >= 0.85 * best) return parts;
  }
  return 1;
}

// In decoding, the heads that share their keys count as queries of one head.
bool regroups(const Call &call) {
  return call.queries == 1 && call.heads > call.key.size(2) && !call.drops &&
         !call.packed_count("cum_seq_q") &&
         call["window_size_left"].toOptional<int64_t>().value_or(-1) < 0;
}

int64_t split_count(const Call &call, const Plan &plan) {
  if (call.drops || call.packed_count("cum_seq_q") || !call.query.numel()) return 1;
  const int64_t heads = regroups(call) ? call.key.size(2) : call.heads;
  const int64_t size = call.query.size(3), key_block = size <= 64 ? 256 : size <= 128 ? 128 : 64;
  return split_count(call.batch * heads * divide_up(call.queries * call.heads / heads, 64),
                     divide_up(call.keys, key_block), 2 * int64_t{plan.card.multiprocessor_count});
}

void forward(Arguments arguments, Plan &plan) {
  const Call call(arguments, plan);
  if (regroups(call)) {
    const Tensor output = empty(plan, call.query.sizes(), call.query.scalar_type());
    plan.keep(call.is_low_level ? output : output.transpose(1, 2));
  }
  plan.result(0);
  plan.result(1);
  const int64_t parts = split_count(call, plan);
  const int64_t rows = parts > 1 ? parts * call.batch * call.heads * call.queries : 0;
  Tensor partial_sums = empty(plan, rows, at::kFloat);
  const Tensor partial_outputs = empty(plan, rows * padded_head(call), at::kFloat);
  // With dropout, the random state is made twice.
  const size_t state = call.is_low_level ? 2 : 4;
  Tensor first_state = call.drops ? empty(plan, 2, at::kUInt64) : plan.result(state);
  plan.result(state + 1);
  plan.result(state);
  first_state.reset();
  partial_sums.reset();
}

void backward(Arguments arguments, Plan &plan) {
  const Call call(arguments, plan);
  if (plan.results.empty()) return;
  const Tensor grad = contiguous(plan, call.tensor("grad_out"));
  const Tensor output = contiguous(plan, call.tensor("out"));
  plan.add_results();
  const int64_t packed = call.packed_count("cum_seq_q");
  const int64_t rows =
      call.heads * (packed ? call.queries + 128 * packed : call.batch * padded(call.queries, 128));
  const Tensor row_sums = empty(plan, rows, at::kFloat);
  // To add in a fixed order, each multiprocessor needs sums of its own.
  const at::Context &context = at::globalContext();
  const bool is_ordered =
      context.deterministicAlgorithms() && !context.deterministicAlgorithmsWarnOnly();
  const int64_t parts =
      is_ordered ? divide_up(plan.card.multiprocessor_count,
                             std::max<int64_t>((packed ? packed : call.batch) * call.heads, 1))
                 : 1;
  const Tensor query_sums = empty(plan, parts * rows * padded_head(call), at::kFloat);
  const Tensor key_grad = call.ungrouped(plan, call.key);
  const Tensor value_grad = call.ungrouped(plan, call.value);
}

}  // namespace flash

namespace efficient {

int64_t widest_head(const Call &call) { return std::max(call.query.size(3), call.value.size(3)); }

// Outside a capture, dropout's seed and offset are returned on the CPU.
void forward(Arguments arguments, Plan &plan) {
  const Call call(arguments, plan);
  for (const size_t position : {2, 3}) {
    if (call.drops && !capturing_graph(call.query.device().index())) plan.leave_on_host(position);
  }
  plan.result(2);
  plan.result(3);
  plan.add_results();
  if (is_narrow(call.query.scalar_type()) && widest_head(call) > 128)
    empty(plan, {call.batch, call.queries, call.heads, call.value.size(3)}, at::kFloat);
}

struct Tile {
  int64_t queries, keys;
};

// The first of the backward kernels that takes the heads and fits the card's shared memory.
Tile tile_for(const Call &call, const fe_device_info &card) {
  const int64_t size = widest_head(call);
  const bool is_half = is_narrow(call.query.scalar_type()), is_ampere = card.capability_major >= 8;
  const bool is_roomy = card.shared_bytes_per_block_optin > 128 << 10;
  if (size <= 64) return {64, 64};
  if (!is_ampere) return {is_half ? 128 : 64, 64};
  if (!is_half || size > 128) return {is_half || is_roomy ? 128 : 64, 64};
  if (card.capability_major == 8 && !is_roomy && size <= 96 && !call.drops) return {128, 64};
  return is_roomy ? Tile{128, 128} : Tile{64, 64};
}

// In floats, for each sequence and head.
int64_t workspace_count(const Call &call, Tile tile, int64_t batch) {
  constexpr int64_t kLockCount = 4;
  const int64_t size = call.query.size(3);
  const int64_t queries = call["max_seqlen_q"].toOptional<int64_t>().value_or(call.queries);
  const int64_t count = divide_up(queries, tile.queries) * divide_up(size, tile.keys) *
                        (tile.queries * tile.keys + kLockCount);
  if (!is_narrow(call.query.scalar_type()) || widest_head(call) <= tile.queries) return count;
  // The keys' and values' gradients do not fit in registers, so each part of the keys sums its own.
  const int64_t keys = call["max_seqlen_k"].toOptional<int64_t>().value_or(call.keys);
  const int64_t most_parts = call["num_splits_key"].toOptional<int64_t>().value_or(
      200 / std::max<int64_t>(batch * call.heads, 1));
  const at::Context &context = at::globalContext();
  const bool is_ordered =
      context.deterministicAlgorithms() && !context.deterministicAlgorithmsWarnOnly();
  const int64_t parts = is_ordered ? 1 : std::min(divide_up(keys, tile.keys), most_parts);
  return count + std::max<int64_t>(parts, 1) * tile.keys *
                     (padded(size, tile.queries) + padded(call.value.size(3), tile.queries));
}

// Each row's sum of the output times its gradient.
Tensor row_sums(Plan &plan, const Call &call, const Tensor &grad, Tile tile) {
  const bool is_volta = plan.card.capability_major == 7 && plan.card.capability_minor == 0;
  if (is_narrow(grad.scalar_type()) && (!is_volta || widest_head(call) <= tile.queries))
    return empty(plan, {call.batch, call.heads, call.queries}, at::kFloat);
  const Tensor output = converted(plan, call.tensor("out"), at::kFloat);
  const Tensor wide_grad = converted(plan, grad, at::kFloat);
  const Tensor terms = pointwise(plan, {wide_grad, output});
  return contiguous(plan, summed(plan, terms, {3}).transpose(1, 2));
}

void backward(Arguments arguments, Plan &plan) {
  const Call call(arguments, plan);
  if (plan.results.empty()) return;
  const Tensor grad = contiguous(plan, call.tensor("grad_out_"));
  plan.add_results(3);
  const Tensor key_grad = call.ungrouped(plan, call.key);
  const Tensor value_grad = call.ungrouped(plan, call.value);
  plan.add_results();
  const Tile tile = tile_for(call, plan.card);
  const int64_t batch = std::max(call.packed_count("cu_seqlens_q"), call.batch);
  Tensor sums = row_sums(plan, call, grad, tile);
  const Tensor workspace =
      empty(plan, batch * call.heads * workspace_count(call, tile, batch), at::kFloat);
  sums.reset();
}

}  // namespace efficient

namespace cudnn {

void run(Plan &plan, const Call &call, bool is_backward) {
  if (!call.query.numel() || !call.key.numel()) return;
  const auto count = [](int64_t value) { return static_cast<uint64_t>(value); };
  const fe_model_attention work{count(call.batch),   count(call.heads), count(call.key.size(2)),
                                count(call.queries), count(call.keys),  count(call.query.size(3)),
                                is_backward};
  // cuDNN's front end, which is part of PyTorch, adds sums of its own for the queries and the rows.
  const int64_t sum_bytes =
      padded(call.query.numel() * 4, 16) + padded(call.batch * call.heads * call.queries * 4, 16);
  scratch(plan, fe_model_attention_bytes(&work) + (is_backward ? sum_bytes : 0));
}

void forward(Arguments arguments, Plan &plan) {
  plan.result(4);
  plan.result(5);
  plan.add_results();
  run(plan, Call(arguments, plan), false);
}

void backward(Arguments arguments, Plan &plan) {
  const Call call(arguments, plan);
  if (plan.results.empty()) return;
  plan.add_results();
  const Tensor grad = call.tensor("grad_out");
  const Tensor dense_grad = grad.stride(3) == 1 ? grad : empty_like(plan, grad);
  run(plan, call, true);
}

}  // namespace cudnn

int64_t determinism() { return at::globalContext().deterministicAlgorithmsWarnOnly(); }
int64_t capturing() { return capturing_graph(-1) != nullptr; }

const RuleSet rules({
    {{"_scaled_dot_product_flash_attention.", "_flash_attention_forward."},
     {.allocate = flash::forward}},
    {{"_scaled_dot_product_flash_attention_backward", "_flash_attention_backward"},
     {.allocate = flash::backward, .settings = determinism}},
    {{"_scaled_dot_product_efficient_attention", "_efficient_attention_forward"},
     {.allocate = efficient::forward, .settings = capturing}},
    {{"_scaled_dot_product_efficient_attention_backward", "_efficient_attention_backward"},
     {.allocate = efficient::backward, .settings = determinism}},
    {{"_scaled_dot_product_cudnn_attention", "_cudnn_attention_forward"},
     {.allocate = cudnn::forward}},
    {{"_scaled_dot_product_cudnn_attention_backward", "_cudnn_attention_backward"},
     {.allocate = cudnn::backward}},
});

}  // namespace
}  // namespace ferrule::attention
