// Products of matrices and vectors.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_grouped_mm_compositeexplicitautograd_dispatch.h>

#include "translation.h"

namespace ferrule::translated::products {
namespace {

// The result is `alpha * left right + beta * addend`. What is scaled by 0 is not read.
void multiply_add(const Request &request, const Operand &addend, const Operand &left,
                  const Operand &right, const Operand &result) {
  const c10::IValue &alpha = request.named("alpha"), &beta = request.named("beta");
  const bool adds = !beta.isNone() && !beta.toScalar().equal(0);
  launch(FE_OP_MATMUL, {left, right, adds ? addend : Operand(), alpha, adds ? beta : Operand()},
         {result});
}

void product(Request &request) {
  require_one_dtype({request.tensor(0), request.tensor(1), request.result()});
  launch(FE_OP_MATMUL, {request[0], request[1]}, {request.result()});
}

void added_product(Request &request) {
  const Tensor &addend = request.tensor(0), &result = request.result();
  require_one_dtype({addend, request.tensor(1), request.tensor(2), result});
  require(at::is_expandable_to(addend.sizes(), result.sizes()));
  multiply_add(request, addend, request[1], request[2], result);
}

void activated_product(Request &request) {
  added_product(request);
  const bool is_gelu = request[5].toBool();
  launch(is_gelu ? FE_OP_GELU_TANH : FE_OP_RELU, {request.result()}, {request.result()});
}

// The forms with `out_dtype` are not structured. Their factors are the last two tensors.
template <int64_t kRank, bool kAdds>
void widened_product(Request &request) {
  const Tensor &left = request.tensor(kAdds), &right = request.tensor(kAdds + 1);
  const at::ScalarType dtype = request[kAdds + 2].toScalarType();
  require_one_dtype({left, right});
  require(dtype == left.scalar_type() || (dtype == at::kFloat && left.element_size() == 2));
  require(left.dim() == kRank && right.dim() == kRank && left.size(-1) == right.size(-2) &&
          (kRank == 2 || left.size(0) == right.size(0)));
  at::DimVector sizes(left.sizes());
  sizes.back() = right.size(-1);
  const Tensor &addend = request.tensor(0);
  require(!kAdds || (at::is_expandable_to(addend.sizes(), sizes) &&
                     (addend.scalar_type() == dtype || addend.dtype() == left.dtype())));
  multiply_add(request, addend, left, right, request.make(0, sizes, dtype));
}

// The sum over a batch is one product, of its matrices side by side.
void summed_products(Request &request) {
  const Tensor &addend = request.tensor(0), &left = request.tensor(1), &right = request.tensor(2);
  require_one_dtype({addend, left, right});
  require(left.dim() == 3 && right.dim() == 3 && left.size(0) == right.size(0) &&
          left.size(2) == right.size(1));
  const int64_t sizes[] = {left.size(1), right.size(2)};
  require(at::is_expandable_to(addend.sizes(), sizes));
  multiply_add(request, addend, left.transpose(0, 1).flatten(1), right.flatten(0, 1),
               request.make(0, sizes, left.scalar_type()));
}

Operand row(const Tensor &vector) { return placed(vector, 2, FE_DIM(1)); }
Operand column(const Tensor &vector) { return placed(vector, 2, FE_DIM(0)); }

void matrix_by_vector(Request &request) {
  require_one_dtype({request.tensor(0), request.tensor(1), request.tensor(2), request.result()});
  multiply_add(request, column(request.tensor(0)), request[1], column(request.tensor(2)),
               column(request.result()));
}

void outer(Request &request) {
  const Tensor &addend = request.tensor(0), &left = request.tensor(1), &right = request.tensor(2);
  require_one_dtype({addend, left, right, request.result()});
  require(left.dim() == 1 && right.dim() == 1 && !request[3].isBool() && !request[4].isBool());
  const int64_t sizes[] = {left.size(0), right.size(0)};
  require(at::is_expandable_to(addend.sizes(), sizes));
  const Tensor &result = iterate(request, left.scalar_type(), {addend, left.unsqueeze(1), right});
  if (!request[4].toScalar().equal(0)) {
    return multiply_add(request, addend, column(left), row(right), result);
  }
  // CUDA has no BLAS do this one, so even with an alpha of 0 the factors' NaNs come through.
  const Tensor zeros = left.mul(0);
  const bool adds = !request[3].toScalar().equal(0);
  launch(FE_OP_MATMUL,
         {column(zeros), row(right), adds ? addend : Operand(), 1, adds ? request[3] : Operand()},
         {result});
}

void dot(Request &request) {
  const Tensor &left = request.tensor(0), &right = request.tensor(1);
  require_one_dtype({left, right});
  require(left.dim() == 1 && left.sizes() == right.sizes());
  launch(FE_OP_MATMUL, {row(left), column(right)},
         {placed(request.make(0, {}, left.scalar_type()), 2)});
}

// PyTorch's loop of products, which reads the offsets, and so cannot be captured.
void grouped_product(Request &request) {
  require(request.named("out").isNone() && !capturing_graph(current_index()));
  request.results[0] = at::compositeexplicitautograd::_grouped_mm(
      request.tensor(0), request.tensor(1), request[2].toOptional<Tensor>());
}

using enum Takes;

const Translation kRows[] = {
    {"mm", kFloats, product},
    {"bmm", kFloats, product},
    {"addmm", kFloats, added_product},
    {"baddbmm", kFloats, added_product},
    {"_addmm_activation", kFloats, activated_product},
    {"mm.dtype", kFloats, widened_product<2, false>},
    {"bmm.dtype", kFloats, widened_product<3, false>},
    {"addmm.dtype", kFloats, widened_product<2, true>},
    {"baddbmm.dtype", kFloats, widened_product<3, true>},
    {"_grouped_mm", kFloats, grouped_product},
    {"addbmm", kFloats, summed_products},
    {"addmv", kFloats, matrix_by_vector},
    {"addr", kFloats, outer},
    {"dot", kFloats, dot},
    {"vdot", kFloats, dot},
};

const TranslationSet translations(kRows);

}  // namespace
}  // namespace ferrule::translated::products
