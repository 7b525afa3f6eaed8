// The table of ATen's ops: their traits, and how the rows of this folder's files are merged.
#include <unordered_map>
#include <unordered_set>

#include "rules.h"

namespace ferrule {
namespace {

const RuleSet traits({
    {{"convolution", "_convolution", "convolution_backward"}, {kConvolution | kWidens}},
    // The CPU lacks these in half precision.
    {{"avg_pool3d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa", "multi_margin_loss",
      "multilabel_margin_loss_forward", "polygamma", "rrelu_with_noise", "rrelu_with_noise_",
      "_fft_r2c", "_fft_c2r", "_fft_c2c", "_sparse_sparse_matmul"},
     {kWidens}},
    // It rounds their sums, or products, at every step.
    {{"index_add", "index_add_", "index_reduce", "index_reduce_", "scatter_reduce",
      "scatter_reduce_", "_index_put_impl_", "put_", "segment_reduce", "prod", "_sparse_csr_prod",
      "_coalesce"},
     {kWidens}},
    {{"nll_loss_forward", "nll_loss2d_forward", "col2im", "adaptive_avg_pool3d",
      "_adaptive_avg_pool3d", "grid_sampler_2d", "grid_sampler_3d", "slow_conv_transpose2d",
      "slow_conv_transpose3d", "_compute_linear_combination", "linalg_matrix_exp"},
     {kWidens}},
    {{"sparse_sampled_addmm"}, {compat::kHasNarrowKernels ? uint32_t{kWidens} : 0}},
    {{"acos", "acosh", "asin",  "asinh", "atan",    "atanh", "cos",      "cosh", "sin",
      "sinh", "tan",   "tanh",  "exp",   "log",     "sqrt",  "rsqrt",    "pow",  "div",
      "lerp", "angle", "trace", "sum",   "sigmoid", "prod",  "logaddexp"},
     {kWidensComplex}},
    {{"acos_", "acosh_", "asin_", "asinh_", "atan_", "atanh_",  "cos_",
      "cosh_", "sin_",   "sinh_", "tan_",   "tanh_", "exp_",    "log_",
      "sqrt_", "rsqrt_", "pow_",  "div_",   "lerp_", "sigmoid_"},
     {kWidensComplex}},
    {{"fill_", "zero_", "uniform_", "normal_", "log_normal_", "exponential_", "cauchy_",
      "geometric_", "random_", "bernoulli_", "copy_", "_foreach_copy_", "_foreach_zero_",
      "ferrule::launch"},
     {kOverwrites}},
    {{"_index_put_impl_", "index_add_", "index_copy_", "index_fill_", "index_reduce_",
      "masked_fill_", "masked_scatter_", "put_", "scatter_", "scatter_add_", "scatter_reduce_"},
     {kScatters}},
    {{"_local_scalar_dense"}, {kTransfers}},
    {{"index", "_index_put_impl_"}, {kHostIndices}},
    {{"_ctc_loss", "_ctc_loss_backward"}, {kAnyDevice}},
    {{"native_batch_norm", "batch_norm_update_stats", "batch_norm_gather_stats",
      "batch_norm_gather_stats_with_counts"},
     {kWritesStatistics}},
    {{"index_add", "index_copy", "index_reduce"}, {kMetaUsesResult}},
    {{"record_stream", "_efficientzerotensor", "_sparse_coo_tensor_with_dims",
      "_sparse_coo_tensor_with_dims_and_tensors"},
     {kTouchesNoElement}},
    // So are the pointwise ops that run their own CPU kernel.
    {{"cat", "gather", "index_select", "tril", "triu"}, {kRegular}},
    {{"sum", "mean", "amax", "amin", "max", "min", "argmax", "argmin", "all", "any", "topk",
      "linalg_vector_norm", "_softmax", "_log_softmax", "addcmul"},
     {kRegular}},
});

// A gradient is a sum over all that an element fed, and most of the CPU's kernels keep that in the
// tensor's own dtype. So a backward op is widened unless it is known not to need it.
bool may_sum_narrowly(std::string_view name) {
  static const std::unordered_set<std::string_view> kSafe = {
      // One term for each element.
      "elu", "gelu", "glu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu",
      "log_sigmoid", "logit", "mish", "sigmoid", "silu", "softplus", "softshrink", "tanh",
      "threshold", "_prelu_kernel", "binary_cross_entropy", "huber_loss", "mse_loss",
      "smooth_l1_loss", "nll_loss", "nll_loss2d",
      // Summed in float32.
      "native_group_norm", "_weight_norm_interface", "_embedding_bag_per_sample_weights",
      "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "_upsample_nearest_exact1d",
      "_upsample_nearest_exact2d", "_upsample_nearest_exact3d", "upsample_linear1d",
      "upsample_bilinear2d", "upsample_bicubic2d", "upsample_trilinear3d"};
  const size_t end = name.find("_backward");
  return end != name.npos && !kSafe.contains(name.substr(0, end));
}

void merge(Rules &rules, const Rules &given) {
  rules.traits |= given.traits;
  if (given.check) rules.check = given.check;
  if (given.limit) rules.limit = given.limit;
  if (given.waits) rules.waits = given.waits;
  if (given.lay_out) rules.lay_out = given.lay_out;
  if (given.allocate) rules.allocate = given.allocate;
  if (given.is_simple) rules.is_simple = given.is_simple;
  if (given.settings) rules.settings = given.settings;
  if (given.tf32.factors) rules.tf32 = given.tf32;
}

std::unordered_multimap<std::string_view, Rules> &rows() {
  static std::unordered_multimap<std::string_view, Rules> all;
  return all;
}

Rules rules_of(const c10::OperatorName &op) {
  constexpr std::string_view kPrefix = "aten::";
  std::string_view name = op.name;
  const bool is_aten = name.starts_with(kPrefix);
  if (is_aten) name.remove_prefix(kPrefix.size());
  Rules rules{is_aten && may_sum_narrowly(name) ? uint32_t{kWidens} : 0};
  for (const std::string &key : {std::string(name), c10::str(name, '.', op.overload_name)}) {
    for (auto [row, end] = rows().equal_range(key); row != end; ++row) merge(rules, row->second);
  }
  return rules;
}

uint32_t use_of(const c10::Argument &argument, size_t position, uint32_t traits) {
  const c10::TypePtr &type = argument.real_type();
  const bool is_code =
      type->kind() != argument.type()->kind() ||
      (type->kind() == c10::TypeKind::OptionalType &&
       type->containedType(0)->kind() != argument.type()->containedType(0)->kind());
  if (is_code) return 0;
  const bool is_written = (argument.alias_info() && argument.alias_info()->isWrite()) ||
                          (traits & kWritesStatistics && argument.name().starts_with("running_"));
  uint32_t use = is_written ? FE_USE_WRITE : 0;
  if (!is_written || !(argument.is_out() || traits & kOverwrites)) use |= FE_USE_READ;
  if (traits & kProduct && position < 2) use |= FE_USE_FACTOR;
  if (traits & kAddedProduct && position < 3) use |= position ? FE_USE_FACTOR : FE_USE_ADDEND;
  return use;
}

bool touches_elements(const OpFacts &op) {
  const c10::FunctionSchema &schema = op.handle.schema();
  if (op.handle.hasTag(at::Tag::inplace_view) || schema.name().starts_with("aten::empty"))
    return false;
  if (schema.returns().empty() || op.waits || !op.is_aten()) return true;
  const c10::Argument &first = schema.returns()[0];
  return first.alias_info() ? first.alias_info()->isWrite()
                            : first.type()->str().starts_with("Tensor");
}

}  // namespace

RuleSet::RuleSet(std::initializer_list<Row> given) noexcept {
  for (const auto &[names, rules] : given) {
    for (const std::string_view name : names) rows().emplace(name, rules);
  }
}

OpFacts::OpFacts(c10::OperatorHandle op, uint32_t given_traits)
    : Rules(rules_of(op.operator_name())), handle(std::move(op)) {
  traits |= given_traits;
  const c10::FunctionSchema &schema = handle.schema();
  for (const c10::Argument &each : schema.arguments())
    uses.push_back(use_of(each, uses.size(), traits));
  if (!std::ranges::all_of(schema.returns(), &c10::Argument::alias_info)) traits |= kHasResults;
  if (!touches_elements(*this)) traits |= kTouchesNoElement;
  const bool is_meta_usable = !(traits & kMetaUsesResult && traits & kHasResults);
  if (traits & kStructured && is_meta_usable) meta = compat::StructuredMeta(handle);
}

}  // namespace ferrule
