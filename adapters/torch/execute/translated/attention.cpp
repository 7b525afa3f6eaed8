// Fused attention. kernels/attention_ops.cpp checks arguments and shapes the results.
#include "translation.h"

namespace ferrule::translated {
namespace {

// The owner of a block, and what the block holds.
struct StoredWords {
  c10::DataPtr block;
  c10::SmallVector<uint64_t, 2> words;

  static void release(void *self) { delete static_cast<StoredWords *>(self); }
};

// It must not be declined once it has drawn from the generator.
template <fe_op kOp>
void run_attention(Request &request) {
  for (const char *name : {"cum_seq_q", "cu_seqlens_q"}) {
    const c10::IValue &starts = request.named(name);
    require(starts.isNone() || !starts.toTensor().defined() || !starts.toTensor().numel());
  }
  require(request.named("window_size_left").toOptional<int64_t>().value_or(-1) < 0 &&
          request.named("window_size").toOptional<int64_t>().value_or(0) <= 0);
  // A graph would replay one mask for ever.
  require(request.named("dropout_p").toDouble() == 0 || !capturing_graph(-1));
  const Tensor &query = request.named("query").toTensor();
  require(query.numel() && request.named("key").toTensor().numel() &&
          runs_on_device(kOp, query.scalar_type()));
  request.run_substitute();
}

constexpr auto kForward = run_attention<FE_OP_ATTENTION>;
constexpr auto kBackward = run_attention<FE_OP_ATTENTION_BACKWARD>;

// Flash attention's random state is uint64.
const Translation kAttentionRows[] = {
    {"_scaled_dot_product_flash_attention", Takes::kFloats, kForward},
    {"_scaled_dot_product_flash_attention_backward", Takes::kUnsigned, kBackward},
    {"_flash_attention_forward", Takes::kFloats, kForward},
    {"_flash_attention_backward", Takes::kUnsigned, kBackward},
    {"_scaled_dot_product_efficient_attention", Takes::kFloats, kForward},
    {"_scaled_dot_product_efficient_attention_backward", Takes::kFloats, kBackward},
    {"_efficient_attention_forward", Takes::kFloats, kForward},
    {"_efficient_attention_backward", Takes::kFloats, kBackward},
    {"_scaled_dot_product_cudnn_attention", Takes::kFloats, kForward},
    {"_scaled_dot_product_cudnn_attention_backward", Takes::kFloats, kBackward},
};

const TranslationSet attention_translations(kAttentionRows);

}  // namespace

void launch_attention(const fe_op_call &call) {
  const std::vector<Operand> inputs(call.inputs, call.inputs + call.input_count),
      outputs(call.outputs, call.outputs + call.output_count);
  launch(call.op, inputs, outputs, {.sampling = call.sampling});
}

Tensor store_words(IntArrayRef sizes, at::ScalarType dtype, c10::ArrayRef<uint64_t> words) {
  const Tensor tensor = allocate(sizes, dtype);
  void *data = tensor.mutable_data_ptr();
  for (size_t i = 0; i < words.size(); i++) {
    check(fe_stream_fill(current_stream(-1), address_of(data) + i * sizeof words[i], &words[i],
                         sizeof words[i], sizeof words[i]));
  }
  auto *stored = new StoredWords{{}, {words.begin(), words.end()}};
  stored->block =
      tensor.storage().set_data_ptr({data, stored, StoredWords::release, tensor.device()});
  return tensor;
}

uint64_t load_word(const Tensor &words, int64_t position) {
  if (const auto *stored =
          words.storage().data_ptr().cast_context<StoredWords>(StoredWords::release)) {
    return stored->words[words.storage_offset() + position];
  }
  return static_cast<const uint64_t *>(words.cpu().const_data_ptr())[position];
}

}  // namespace ferrule::translated
