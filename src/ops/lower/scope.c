#include "ops/lower/scope.h"

#include <stdlib.h>

#include "ops/layout.h"
#include "ops/table.h"
#include "runtime/stream.h"

fe_scope fe_scope_open(fe_stream *stream, fe_dtype dtype, fe_job_runner run) {
  return (fe_scope){stream, run,
                    .least = fe_dtype_is_floating(dtype) ? fe_dtype_widened(dtype) : FE_BOOL};
}

static fe_status allocate_block(const fe_scope *scope, fe_tensor *block) {
  if (scope->stream) return fe_tensor_allocate(scope->stream, block);
  const size_t size_bytes = (size_t)fe_tensor_count(block) * fe_dtype_size(block->dtype);
  if (size_bytes) block->address = (uintptr_t)malloc(size_bytes);
  if (block->address || !size_bytes) return FE_OK;
  return fe_fail(FE_NO_HOST_MEMORY, "no memory for %zu bytes of an op's scratch", size_bytes);
}

static void free_block(const fe_scope *scope, fe_addr address) {
  if (scope->stream) {
    fe_memory_free(scope->stream->device, address);
  } else {
    free((void *)(uintptr_t)address); /* NOLINT(performance-no-int-to-ptr) */
  }
}

void fe_scope_rewind(fe_scope *scope, int block_count) {
  while (scope->block_count > block_count) free_block(scope, scope->blocks[--scope->block_count]);
}

fe_status fe_scope_close(fe_scope *scope) {
  fe_scope_rewind(scope, 0);
  return scope->status;
}

void fe_scope_release(fe_scope *scope, const fe_tensor *tensor) {
  for (int i = 0; tensor->kind == FE_ARRAY && i < scope->block_count; i++) {
    if (scope->blocks[i] != tensor->address) continue;
    free_block(scope, tensor->address);
    scope->blocks[i] = scope->blocks[--scope->block_count];
    return;
  }
}

void fe_scope_place(fe_scope *scope, fe_tensor *tensor) {
  tensor->kind = FE_ARRAY;
  tensor->address = 0;
  if (scope->status != FE_OK) return;
  if (scope->block_count == FE_MAX_SCRATCH) {
    scope->status = fe_fail(FE_OUT_OF_RANGE, "an op needs over %d scratch tensors", FE_MAX_SCRATCH);
    return;
  }
  fe_tensor block = *tensor;
  scope->status = allocate_block(scope, &block);
  if (scope->status != FE_OK || !block.address) return;
  tensor->address = scope->blocks[scope->block_count++] = block.address;
}

fe_tensor fe_scope_array(fe_scope *scope, fe_dtype dtype, const fe_tensor *shape) {
  fe_tensor array = *shape;
  array.dtype = dtype;
  fe_layout_pack(&array);
  fe_scope_place(scope, &array);
  return array;
}

fe_tensor fe_scope_like(fe_scope *scope, fe_dtype dtype, const fe_tensor *model) {
  fe_tensor array = fe_scope_array(scope, dtype, model);
  fe_layout_pack_like(&array, model);
  return array;
}

fe_tensor fe_scope_filled(fe_scope *scope, fe_dtype dtype, const fe_tensor *shape,
                          fe_tensor value) {
  const fe_tensor array = fe_scope_array(scope, dtype, shape);
  FE_INTO(scope, array, FE_OP_COPY, 0, value);
  return array;
}

void fe_scope_copy(fe_scope *scope, const fe_tensor *to, const fe_tensor *from) {
  if (to->kind && !fe_layout_same_view(to, from)) FE_INTO(scope, *to, FE_OP_COPY, 0, *from);
}

fe_tensor fe_scope_cast(fe_scope *scope, const fe_tensor *tensor, fe_dtype dtype) {
  if (tensor->kind != FE_ARRAY || tensor->dtype == dtype) return *tensor;
  const fe_tensor distinct = fe_view_unexpanded(tensor);
  const fe_tensor cast = fe_scope_like(scope, dtype, &distinct);
  FE_INTO(scope, cast, FE_OP_COPY, 0, distinct);
  return fe_view_expanded(&cast, tensor);
}

fe_tensor fe_scope_packed(fe_scope *scope, const fe_tensor *tensor, fe_dtype dtype) {
  if (tensor->kind != FE_ARRAY || tensor->dtype != dtype || !fe_tensor_is_contiguous(tensor)) {
    return fe_scope_filled(scope, dtype, tensor, *tensor);
  }
  fe_tensor packed = *tensor;
  fe_layout_pack(&packed);
  return packed;
}

/* A comparison must round its numbers as the op that it stands for would. */
static fe_dtype least_for(const fe_scope *scope, fe_op op) {
  return fe_op_row_of(op)->outputs[0].role == FE_ROLE_CONDITION ? FE_BOOL : scope->least;
}

void fe_scope_run(fe_scope *scope, fe_op_call call) {
  if (scope->status != FE_OK) return;
  call.struct_size = sizeof call;
  fe_job job;
  scope->status = fe_job_prepare(&call, least_for(scope, call.op), &job);
  if (scope->status == FE_OK) scope->status = scope->run(scope->stream, &job);
}

void fe_scope_infer(fe_scope *scope, fe_op_call call) {
  call.struct_size = sizeof call;
  if (scope->status == FE_OK) scope->status = fe_job_infer(&call, least_for(scope, call.op));
  for (uint32_t i = 0; i < call.output_count; i++) {
    fe_tensor *output = &call.outputs[i];
    if (scope->status != FE_OK) *output = (fe_tensor){0};
    if (!(fe_op_row_of(call.op)->traits & FE_ELEMENTWISE)) continue;
    for (uint32_t k = 0; k < call.input_count; k++) {
      const fe_tensor *input = &call.inputs[k];
      if (!fe_layout_same_shape(input, output) || !fe_layout_is_dense(input)) continue;
      fe_layout_pack_like(output, input);
      break;
    }
  }
}

fe_tensor fe_scope_make(fe_scope *scope, fe_op_call call) {
  fe_tensor output;
  call.outputs = &output;
  call.output_count = 1;
  fe_scope_infer(scope, call);
  fe_scope_place(scope, &output);
  fe_scope_run(scope, call);
  return output;
}
