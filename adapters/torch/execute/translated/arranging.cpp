// Ops that make ranges, or move elements to places that follow from shapes alone.
#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "arithmetic.h"
#include "translation.h"

namespace ferrule::translated::arranging {
namespace {

void count(const Operand &start, const Operand &step, const Operand &result) {
  launch(FE_OP_IOTA, {start, step}, {result}, {.dims = FE_DIM(0)});
}

// The caller's tensor, which these ops resize without a warning only if it is empty.
const Tensor &make_range(Request &request, IntArrayRef sizes) {
  const Tensor &out = request.result();
  require(out.sizes() == sizes || !out.numel());
  return request.make(0, sizes, out.scalar_type());
}

void arange(Request &request) {
  const at::Scalar start = request[0].toScalar(), end = request[1].toScalar();
  const at::Scalar step = request[2].toScalar();
  const bool is_whole = start.isIntegral(false) && end.isIntegral(false) && step.isIntegral(false);
  require(is_whole || (request.result().is_floating_point() && Operand(end).kind));
  const Operand first = start, stride = step;
  const double span = (end.toDouble() - start.toDouble()) / step.toDouble();
  require(std::isfinite(step.toDouble()) && span >= 0 && span < 0x1p53);
  auto size = static_cast<int64_t>(std::ceil(span));
  if (request.result().scalar_type() == at::kLong) {
    const __int128 by = step.toLong(), distance = __int128{end.toLong()} - start.toLong();
    size = static_cast<int64_t>((distance + by - (by > 0 ? 1 : -1)) / by);
  }
  count(first, stride, make_range(request, size));
}

// Each half counts from its own end, so that both ends are exact.
void linspace(Request &request) {
  const int64_t size = request[2].toInt();
  require(size >= 0);
  const Tensor &result = make_range(request, size);
  if (size == 1) return launch(FE_OP_COPY, {request[0]}, {result});
  const Spacing spacing(request[0].toScalar(), request[1].toScalar(), size, result.scalar_type());
  count(spacing.start, spacing.step, result.slice(0, 0, size / 2));
  count(spacing.end, -spacing.step, reversed(result.slice(0, size / 2), FE_DIM(0)));
}

void eye(Request &request) {
  const int64_t rows = request[0].toInt(), columns = request[request.size() - 1].toInt();
  require(rows >= 0 && columns >= 0);
  make_range(request, {rows, columns}).zero_().diagonal().fill_(1);
}

template <fe_op kOp>
void triangle(Request &request) {
  launch(kOp, {request[0], request[1]}, {request.result()});
}

void concatenate(Request &request) {
  const Tensor &result = request.result();
  if (!result.numel()) return;
  require(runs_on_device(FE_OP_COPY, result.scalar_type()));
  std::vector<fe_tensor> parts;
  for_each_tensor(request[0], [&](const Tensor &part) {
    if (part.numel()) parts.push_back(Operand(part));
  });
  const Operand whole = result;
  check_accepted(fe_op_concatenate(current_stream(-1), parts.data(), parts.size(),
                                   static_cast<int>(dim_of(result, request[1])), &whole));
}

void flip(Request &request) {
  const Tensor &input = request.tensor(0);
  const uint32_t dims = request[1].toListRef().empty() ? 0 : dims_of(input, request[1]);
  launch(FE_OP_COPY, {reversed(input, dims)}, {request.make_like(0, input)});
}

void roll(Request &request) {
  const Tensor &input = request.tensor(0);
  const at::DimVector shifts = request[1].toDimVector(), dims = request[2].toDimVector();
  require(input.numel() && shifts.size() == std::max<size_t>(dims.size(), 1) &&
          (input.dim() || dims.empty()));
  Tensor rolled = dims.empty() ? input.reshape(-1) : input;
  for (size_t i = 0; i < shifts.size(); i++) {
    const int64_t dim = dims.empty() ? 0 : dims[i], size = rolled.size(dim);
    const int64_t start = (size - shifts[i] % size) % size;
    rolled = at::cat({rolled.slice(dim, start), rolled.slice(dim, 0, start)}, dim);
  }
  request.give(0, rolled.contiguous().view(input.sizes()));
}

Tensor positions(int64_t start, int64_t end, const Tensor &model,
                 at::ScalarType dtype = at::kLong) {
  return at::arange(start, end, model.options().dtype(dtype));
}

// Padding and nearest interpolation copy each element from one of the input's. `sources` say which,
// for each of the last dimensions. The backward ops add gradients along the same lines.
using Sources = c10::SmallVector<Tensor, 3>;

void resample(Request &request, const Sources &sources, IntArrayRef input_sizes, bool is_backward) {
  const Tensor &from = request.tensor(0);
  const int64_t rank = std::ssize(input_sizes), first = rank - std::ssize(sources);
  at::DimVector sizes(input_sizes);
  c10::SmallVector<Operand, 4> inputs{from};
  for (int64_t dim = first; dim < rank; dim++) {
    sizes[dim] = sources[dim - first].numel();
    inputs.push_back(placed(sources[dim - first], rank, FE_DIM(dim)));
  }
  const Settings settings{.dims = dims_between(first, rank)};
  if (!is_backward) {
    return launch(FE_OP_GATHER, inputs, {request.make(0, sizes, from.scalar_type())}, settings);
  }
  require(from.sizes() == IntArrayRef(sizes));
  launch(FE_OP_SCATTER_ADD, inputs, {request.make(0, input_sizes, from.scalar_type()).zero_()},
         settings);
}

template <int64_t kRank, bool kReflects, bool kIsBackward>
void pad(Request &request) {
  const Tensor &input = request.tensor(kIsBackward);
  const at::DimVector padding = request[kIsBackward + 1].toDimVector();
  require(padding.size() == 2 * kRank && input.numel() &&
          (input.dim() == kRank + 1 || input.dim() == kRank + 2) &&
          runs_on_device(FE_OP_GATHER, input.scalar_type()));
  Sources sources;
  for (int64_t back = kRank; back > 0; back--) {
    const int64_t size = input.size(-back), last = size - 1;
    const int64_t before = padding[2 * back - 2], after = padding[2 * back - 1];
    require(size + before + after > 0 && (!kReflects || std::max(before, after) < size));
    const Tensor places = positions(-before, size + after, input);
    sources.push_back(kReflects ? places.abs_().sub_(last).abs_().neg_().add_(last)
                                : places.clamp_(0, last));
  }
  resample(request, sources, input.sizes(), kIsBackward);
}

// The arguments of an interpolation, or of its backward op.
struct Resizing {
  Resizing(const Request &request, bool is_backward)
      : request(request),
        from(request.tensor(0)),
        output_sizes(request[1].toDimVector()),
        input_sizes(is_backward ? request[2].toDimVector() : at::DimVector(from.sizes())) {
    require(from.numel() && runs_on_device(FE_OP_GATHER, from.scalar_type()));
    output_sizes.insert(output_sizes.begin(), input_sizes.begin(), input_sizes.begin() + 2);
  }

  // How far apart, in the input, the output's elements are.
  double step(size_t dim) const {
    const c10::IValue &given = request[request.size() - input_sizes.size() + dim];
    const double factor = given.toOptional<double>().value_or(0);
    if (factor > 0 && input_sizes[dim] != output_sizes[dim]) return 1 / factor;
    return static_cast<double>(input_sizes[dim]) / static_cast<double>(output_sizes[dim]);
  }

  const Request &request;
  const Tensor &from;
  at::DimVector output_sizes, input_sizes;
};

template <int64_t kRank, bool kIsExact, bool kIsBackward>
void nearest(Request &request) {
  const Resizing resizing(request, kIsBackward);
  Sources sources;
  for (int64_t dim = 2; dim < kRank + 2; dim++) {
    const Tensor places = positions(0, resizing.output_sizes[dim], resizing.from, at::kFloat);
    if (kIsExact) places.add_(0.5);
    sources.push_back(
        places.mul_(resizing.step(dim)).to(at::kLong).clamp_max_(resizing.input_sizes[dim] - 1));
  }
  resample(request, sources, resizing.input_sizes, kIsBackward);
}

// One dimension at a time, each element lies between two of the input's.
template <int64_t kRank, bool kIsBackward>
void linear(Request &request) {
  const Resizing resizing(request, kIsBackward);
  const Tensor &from = resizing.from;
  const at::ScalarType wide = at::toOpMathType(from.scalar_type());
  Tensor data = from.to(wide);
  for (int64_t dim = 2; dim < kRank + 2; dim++) {
    const int64_t size = resizing.input_sizes[dim], wanted = resizing.output_sizes[dim];
    const Tensor places = positions(0, wanted, from, wide);
    if (request.named("align_corners").toBool()) {
      places.mul_(static_cast<double>(size - 1) /
                  static_cast<double>(std::max<int64_t>(wanted - 1, 1)));
    } else {
      places.add_(0.5).mul_(resizing.step(dim)).sub_(0.5).clamp_min_(0);
    }
    const Tensor below = places.to(at::kLong).clamp_max_(size - 1);
    const Tensor above = below.add(1).clamp_max_(size - 1);
    at::DimVector sizes(kRank + 2, 1);
    sizes[dim] = wanted;
    const Tensor weight = places.sub_(below).view(sizes);
    if (kIsBackward) {
      sizes = data.sizes();
      sizes[dim] = size;
      const Tensor upper = data.mul(weight);
      data = data.new_zeros(sizes)
                 .index_add_(dim, below, data.sub(upper))
                 .index_add_(dim, above, upper);
    } else {
      data = data.index_select(dim, below).lerp_(data.index_select(dim, above), weight);
    }
  }
  request.result().copy_(data);
}

void unfold_backward(Request &request) {
  const Tensor &grad = request.tensor(0);
  const at::DimVector sizes = request[1].toDimVector();
  require(!sizes.empty() && grad.dim() == std::ssize(sizes) + 1);
  const Tensor &result = request.make(0, sizes, grad.scalar_type()).zero_();
  const int64_t dim = dim_of(result, request[2]);
  const Tensor places =
      positions(0, sizes[dim], grad).unfold(0, request[3].toInt(), request[4].toInt());
  launch(FE_OP_SCATTER_ADD, {grad, placed(places, grad.dim(), FE_DIM(dim) | FE_DIM(result.dim()))},
         {placed(result, grad.dim())}, {.dims = FE_DIM(dim)});
}

using enum Takes;

const Translation kRows[] = {
    {"arange.start_out", kReals, arange},
    {"linspace.out", kFloats, linspace},
    {"eye.out", kOrdinary, eye},
    {"eye.m_out", kOrdinary, eye},
    {"tril", kOrdinary, triangle<FE_OP_TRIL>},
    {"triu", kOrdinary, triangle<FE_OP_TRIU>},
    {"cat", kUnsigned, concatenate},
    {"flip", kUnsigned, flip},
    {"roll", kOrdinary, roll},
    {"upsample_linear1d", kFloats, linear<1, false>},
    {"upsample_linear1d_backward", kFloats, linear<1, true>},
    {"upsample_bilinear2d", kFloats, linear<2, false>},
    {"upsample_bilinear2d_backward", kFloats, linear<2, true>},
    {"upsample_trilinear3d", kFloats, linear<3, false>},
    {"upsample_trilinear3d_backward", kFloats, linear<3, true>},
    {"unfold_backward", kFloats, unfold_backward},

    {"reflection_pad1d", kReals, pad<1, true, false>},
    {"reflection_pad1d_backward", kFloats, pad<1, true, true>},
    {"reflection_pad2d", kReals, pad<2, true, false>},
    {"reflection_pad2d_backward", kFloats, pad<2, true, true>},
    {"reflection_pad3d", kReals, pad<3, true, false>},
    {"reflection_pad3d_backward", kFloats, pad<3, true, true>},
    {"replication_pad1d", kReals, pad<1, false, false>},
    {"replication_pad1d_backward", kFloats, pad<1, false, true>},
    {"replication_pad2d", kReals, pad<2, false, false>},
    {"replication_pad2d_backward", kFloats, pad<2, false, true>},
    {"replication_pad3d", kReals, pad<3, false, false>},
    {"replication_pad3d_backward", kFloats, pad<3, false, true>},
    {"upsample_nearest1d", kFloats, nearest<1, false, false>},
    {"upsample_nearest1d_backward", kFloats, nearest<1, false, true>},
    {"upsample_nearest2d", kFloats, nearest<2, false, false>},
    {"upsample_nearest2d_backward", kFloats, nearest<2, false, true>},
    {"upsample_nearest3d", kFloats, nearest<3, false, false>},
    {"upsample_nearest3d_backward", kFloats, nearest<3, false, true>},
    {"_upsample_nearest_exact1d", kFloats, nearest<1, true, false>},
    {"_upsample_nearest_exact1d_backward", kFloats, nearest<1, true, true>},
    {"_upsample_nearest_exact2d", kFloats, nearest<2, true, false>},
    {"_upsample_nearest_exact2d_backward", kFloats, nearest<2, true, true>},
    {"_upsample_nearest_exact3d", kFloats, nearest<3, true, false>},
    {"_upsample_nearest_exact3d_backward", kFloats, nearest<3, true, true>},
};

const TranslationSet translations(kRows);

}  // namespace
}  // namespace ferrule::translated::arranging
