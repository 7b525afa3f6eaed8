/* Moving elements. In eager mode Paddle makes views itself, and calls only the first two kernels
 * for them; a static program copies. */
#include <string.h>

#include "kernel.h"

static void contiguous(pd_call *call) {
  pd_tensor *output = call->outputs[0].only;
  const pd_tensor *input = call->inputs[0].only;
  output->offset_bytes = 0;
  output->layout = input->layout;
  pd_copy(call, pd_output_shaped(call, 0, input->sizes.rank, input->sizes.items, input->dtype),
          call->in[0]);
}

static void set_dims(pd_dims *dims, const pd_attribute *values) {
  if (values->count > PD_MAX_RANK) pd_throw(PD_INVALID_ARGUMENT, "a view is over 9-D");
  dims->rank = values->count;
  memcpy(dims->items, values->items, (size_t)values->count * sizeof *dims->items);
}

static void strided_copy(pd_call *call) {
  pd_tensor *output = call->outputs[0].only;
  set_dims(&output->sizes, &call->attributes[0]);
  set_dims(&output->strides, &call->attributes[1]);
  output->offset_bytes = (size_t)pd_integer(call, 2);
  const fe_tensor x = call->in[0], y = pd_view(output, true);
  pd_copy(call, y, pd_count(x) == pd_count(y) && x.rank != y.rank ? pd_reshape_as(x, y) : x);
}

static void copy_in_order(pd_call *call) {
  const fe_tensor x = call->in[call->input_count - 1];
  const pd_tensor *input = call->inputs[call->input_count - 1].only;
  if (!input || !input->holder) return;
  pd_copy(call, pd_reshape_as(pd_output(call, 0), x), x);
}

static fe_tensor permuted(const pd_call *call, fe_tensor x) {
  int order[FE_MAX_RANK] = {0};
  for (int i = 0; i < x.rank; i++) order[i] = pd_dim(call->attributes[0].items[i], x.rank);
  pd_check(fe_tensor_permute(&x, order, &x));
  return x;
}

static void transpose(pd_call *call) {
  pd_copy(call, pd_output(call, 0), permuted(call, call->in[0]));
}

static void transpose_grad(pd_call *call) {
  pd_copy(call, permuted(call, pd_output(call, 0)), call->in[0]);
}

static void flip(pd_call *call) {
  fe_tensor x = call->in[0];
  for (int i = 0; i < call->attributes[0].count && pd_count(x) > 1; i++) {
    const int dim = pd_dim(call->attributes[0].items[i], x.rank);
    pd_check(fe_tensor_slice(&x, dim, x.sizes[dim] - 1, x.sizes[dim], -1, &x));
  }
  pd_copy(call, pd_output(call, 0), x);
}

static int64_t clamped(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

/* Python's slices. Without `steps`, they are 1. */
static fe_tensor sliced(fe_tensor x, const pd_attribute *axes, const pd_attribute *starts,
                        const pd_attribute *ends, const pd_attribute *steps) {
  for (int i = 0; i < axes->count; i++) {
    const int dim = pd_dim(axes->items[i], x.rank);
    const int64_t size = x.sizes[dim], step = steps ? steps->items[i] : 1, back = step < 0;
    if (!step) pd_throw(PD_INVALID_ARGUMENT, "a slice's step is 0");
    int64_t start = starts->items[i], end = ends->items[i];
    start = clamped(start < 0 ? start + size : start, -back, size - back);
    end = clamped(end < 0 ? end + size : end, -back, size - back);
    const int64_t span = back ? start - end : end - start;
    const int64_t count = span > 0 ? 1 + (back ? (1 - span) / step : (span - 1) / step) : 0;
    pd_check(fe_tensor_slice(&x, dim, count ? start : 0, count, step, &x));
  }
  return x;
}

static fe_tensor slice_of(const pd_call *call, fe_tensor x) {
  const pd_attribute *at = call->attributes;
  return sliced(x, &at[0], &at[1], &at[2], strstr(call->name, "strided") ? &at[3] : NULL);
}

static void slice(pd_call *call) {
  const fe_tensor part = slice_of(call, call->in[0]);
  fe_tensor shape = pd_view(call->outputs[0].only, false);
  if (shape.rank == part.rank) shape = part;
  const fe_tensor y =
      pd_output_shaped(call, 0, shape.rank, shape.sizes, call->inputs[0].only->dtype);
  pd_copy(call, pd_reshape_as(y, part), part);
}

static void slice_grad(pd_call *call) {
  const fe_tensor dx = pd_output(call, 0), part = slice_of(call, dx);
  pd_zero(call, dx);
  pd_copy(call, part, pd_reshape_as(call->in[1], part));
}

/* What an assignment to `x[...]` writes, without the dimensions that were indexed by a number, and
 * with those of None. */
static fe_tensor target_of(const pd_call *call, fe_tensor x) {
  const pd_attribute *at = call->attributes;
  x = sliced(x, &at[3], &at[0], &at[1], &at[2]);
  int64_t sizes[FE_MAX_RANK + PD_MAX_ITEMS];
  int rank = 0;
  for (int dim = 0, dropped = 0, added = 0; dim <= x.rank; dim++) {
    while (added < at[5].count && (dim == x.rank || at[5].items[added] <= dim)) {
      sizes[rank++] = 1;
      added++;
    }
    if (dropped < at[4].count && at[4].items[dropped] == dim) {
      dropped++;
    } else if (dim < x.rank) {
      sizes[rank++] = x.sizes[dim];
    }
  }
  return pd_reshape(x, rank, sizes);
}

static void assign_into(pd_call *call, fe_tensor value) {
  const fe_tensor y = pd_output(call, 0), target = target_of(call, y);
  /* The value may be a view of the same tensor. */
  if (call->input_count > 1 && call->inputs[1].only->holder == call->outputs[0].only->holder) {
    const fe_tensor original = value;
    pd_copy(call, value = pd_scratch(call, value, value.dtype), original);
  }
  pd_copy(call, y, call->in[0]);
  while (value.rank > target.rank && value.sizes[0] == 1) {
    value = pd_reshape(value, value.rank - 1, value.sizes + 1);
  }
  pd_copy(call, target, value);
}

static void set_value_with_tensor(pd_call *call) { assign_into(call, call->in[1]); }

static void set_value(pd_call *call) {
  const pd_attribute *shape = &call->attributes[6], *values = &call->attributes[7];
  if (values->scalars->end - values->scalars->begin != sizeof(pd_scalar)) {
    assign_into(call, pd_upload_scalars(call, values, shape->count, shape->items));
    return;
  }
  pd_attribute value;
  pd_read_scalar((const pd_scalar *)values->scalars->begin, &value);
  assign_into(call, pd_number(&value, call->in[0].dtype));
}

/* Copies between a tensor and the pieces that it is made of, of which some may be unwanted. */
static void exchange_pieces(pd_call *call, fe_tensor whole, int dim, const pd_tensors *shapes,
                            bool is_joining) {
  int64_t start = 0;
  for (size_t i = 0; i < shapes->count; i++) {
    fe_tensor piece = pd_view(shapes->items[i], false);
    const bool is_flat = piece.rank != whole.rank;
    if (is_flat && piece.kind && !pd_count(piece) && pd_count(whole)) {
      if (!is_joining) pd_allocate(call, call->outputs[0].items[i]);
      continue;
    }
    const int64_t size = is_flat ? 1 : piece.sizes[dim];
    if (!is_joining) piece = pd_allocate(call, call->outputs[0].items[i]);
    if (pd_count(piece)) {
      const fe_tensor part = pd_narrow(whole, dim, start, size);
      if (is_flat) piece = pd_unsqueeze(piece, dim);
      pd_copy(call, is_joining ? part : piece, is_joining ? piece : part);
    }
    start += size;
  }
}

static void stack(pd_call *call) {
  const fe_tensor y = pd_output(call, 0);
  exchange_pieces(call, y, pd_dim(pd_integer(call, 0), y.rank), &call->inputs[0], true);
}

/* A static program may not have known the axis, and so the shape. */
static void concat(pd_call *call) {
  const pd_tensors *list = &call->inputs[0];
  pd_dims shape = call->outputs[0].only->sizes;
  const int dim = pd_dim(pd_integer(call, 0), shape.rank);
  int64_t total = 0;
  for (size_t i = 0; i < list->count; i++) {
    if (list->items[i]->sizes.rank != shape.rank) continue;
    shape = list->items[i]->sizes;
    total += shape.items[dim];
  }
  shape.items[dim] = total;
  const fe_tensor y = pd_output_shaped(call, 0, shape.rank, shape.items, list->items[0]->dtype);
  exchange_pieces(call, y, dim, list, true);
}

static void concat_grad(pd_call *call) {
  const fe_tensor dy = call->in[1];
  if (!call->outputs[0].count) return;
  exchange_pieces(call, dy, pd_dim(pd_integer(call, 0), dy.rank), &call->inputs[0], false);
}

static void separate(pd_call *call, int64_t axis) {
  exchange_pieces(call, call->in[0], pd_dim(axis, call->in[0].rank), &call->outputs[0], false);
}

static void split(pd_call *call) { separate(call, pd_integer(call, 1)); }
static void unstack(pd_call *call) { separate(call, pd_integer(call, 0)); }

static void expand(pd_call *call) {
  const pd_attribute *wanted = &call->attributes[0];
  fe_tensor shape = pd_view(call->outputs[0].only, false);
  if (wanted->count) pd_check(fe_tensor_expand(call->in, wanted->count, wanted->items, &shape));
  pd_copy(call, pd_output_shaped(call, 0, shape.rank, shape.sizes, call->inputs[0].only->dtype),
          call->in[0]);
}

/* Splits each dimension of `whole` into its repeats and the size of `tile`, and leaves out ones. */
static void interleave(fe_tensor *tile, fe_tensor *whole) {
  int64_t tile_sizes[PD_MAX_ITEMS], whole_sizes[PD_MAX_ITEMS];
  int rank = 0;
  for (int i = 0; i < whole->rank; i++) {
    const int dim = i + tile->rank - whole->rank;
    const int64_t size = dim < 0 ? 1 : tile->sizes[dim];
    if (whole->sizes[i] != size) tile_sizes[rank] = 1, whole_sizes[rank++] = whole->sizes[i] / size;
    if (size != 1) tile_sizes[rank] = size, whole_sizes[rank++] = size;
  }
  *tile = pd_reshape(*tile, rank, tile_sizes);
  *whole = pd_reshape(*whole, rank, whole_sizes);
}

static void tile(pd_call *call) {
  fe_tensor x = call->in[0], y = pd_output(call, 0);
  if (!pd_count(y)) return;
  interleave(&x, &y);
  pd_copy(call, y, x);
}

static void tile_grad(pd_call *call) {
  fe_tensor dy = call->in[1], dx = pd_output(call, 0);
  if (!pd_count(dy)) {
    pd_zero(call, dx);
    return;
  }
  interleave(&dx, &dy);
  pd_sum_into(call, dx, dy);
}

static fe_tensor interior(const pd_call *call, fe_tensor padded, fe_tensor x) {
  for (int i = 0; i < x.rank; i++) {
    padded = pd_narrow(padded, i, call->attributes[0].items[2 * (size_t)i], x.sizes[i]);
  }
  return padded;
}

static void pad(pd_call *call) {
  const fe_tensor x = call->in[0], y = pd_output(call, 0);
  pd_copy(call, y, pd_number(&call->attributes[1], y.dtype));
  if (pd_count(x)) pd_copy(call, interior(call, y, x), x);
}

static void pad_grad(pd_call *call) {
  const fe_tensor dx = pd_output(call, 0);
  if (pd_count(dx)) pd_copy(call, dx, interior(call, call->in[0], dx));
}

static void triangle(pd_call *call) {
  PD_SET(call, pd_output(call, 0), call->op, call->in[0], PD_INTEGER(pd_integer(call, 0)));
}

#define SLICE " axes:longs starts:array ends:array flags:longs dropped:longs"
#define STEPS " axes:ints starts:array ends:array steps:array"
#define TARGET " starts:array ends:array steps:array axes:longs dropped:longs added:longs"

const pd_kernel pd_layout_kernels[] = {
    {"contiguous x~ -> y", PD_ALL, NULL, contiguous},
    {"strided_copy x~ sizes:longs strides:longs offset:long -> y", PD_ALL, NULL, strided_copy},
    {"assign x -> y", PD_ALL, NULL, copy_in_order},
    {"assign_raw x? -> y", PD_ALL, NULL, copy_in_order},
    {"squeeze x axes:array -> y", PD_REALS, NULL, copy_in_order},
    {"squeeze_grad x* dy axes:array -> dx", PD_FLOATS, NULL, copy_in_order},
    {"unsqueeze x axes:array -> y", PD_REALS, NULL, copy_in_order},
    {"unsqueeze_grad x* dy -> dx", PD_FLOATS, NULL, copy_in_order},
    {"transpose x order:ints -> y", PD_REALS, NULL, transpose},
    {"transpose_grad dy order:ints -> dx", PD_FLOATS, NULL, transpose_grad},
    {"flip x axes:ints -> y", PD_REALS, NULL, flip},
    {"slice x" SLICE " -> y", PD_REALS, NULL, slice},
    {"slice_grad x* dy" SLICE " -> dx", PD_FLOATS, NULL, slice_grad},
    {"strided_slice x" STEPS " -> y", PD_REALS, NULL, slice},
    {"strided_slice_grad x* dy" STEPS " -> dx", PD_FLOATS, NULL, slice_grad},
    {"set_value x" TARGET " shape:longs values:scalars -> y", PD_REALS, NULL, set_value},
    {"set_value_with_tensor x value" TARGET " -> y", PD_REALS, NULL, set_value_with_tensor},
    {"concat x[] axis:scalar -> y", PD_REALS, NULL, concat},
    {"concat_grad x[] dy axis:scalar -> dx[]", PD_FLOATS, NULL, concat_grad},
    {"stack x[] axis:int -> y", PD_REALS, NULL, stack},
    {"stack_grad dy axis:int -> dx[]", PD_FLOATS, NULL, unstack},
    {"unstack x axis:int count:int -> y[]", PD_REALS, NULL, unstack},
    {"unstack_grad dy[] axis:int -> dx", PD_FLOATS, NULL, stack},
    {"split x sizes:array axis:scalar -> y[]", PD_REALS, NULL, split},
    {"split_with_num x count:int axis:scalar -> y[]", PD_REALS, NULL, split},
    {"expand x shape:array -> y", PD_REALS, NULL, expand},
    {"expand_as x like? shape:longs -> y", PD_REALS, "y = copy(x)"},
    {"expand_grad x* dy shape:array -> dx", PD_FLOATS, "dx = copy(dy)"},
    {"expand_as_grad x* dy shape:longs -> dx", PD_FLOATS, "dx = copy(dy)"},
    {"tile x repeats:array -> y", PD_REALS, NULL, tile},
    {"tile_grad x* dy repeats:array -> dx", PD_FLOATS, NULL, tile_grad},
    {"pad x paddings:ints value:scalar -> y", PD_REALS, NULL, pad},
    {"pad_grad dy paddings:ints value:scalar -> dx", PD_FLOATS, NULL, pad_grad},
    {"tril x diagonal:int -> y", PD_REALS, NULL, triangle, FE_OP_TRIL},
    {"triu x diagonal:int -> y", PD_REALS, NULL, triangle, FE_OP_TRIU},
    {"tril_grad dy diagonal:int -> dx", PD_FLOATS, NULL, triangle, FE_OP_TRIL},
    {"triu_grad dy diagonal:int -> dx", PD_FLOATS, NULL, triangle, FE_OP_TRIU},
    /* Paddle passes every tensor of a plug-in through this as it saves. */
    {"npu_identity x format:int -> y", PD_REALS, "y = copy(x)"},
    {0},
};
