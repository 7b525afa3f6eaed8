/* Prints the CUDA C of every op that has a kernel, in every dtype that it takes, for each layout
 * below. Each source follows a line "@@ LABEL" and may come more than once. With the argument
 * `opencl` it prints a GPU's OpenCL C instead, and with `no-float64` for a GPU that lacks that. */
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "ops/generate/families.h"
#include "ops/generate/source.h"

#define SIDE 256

/* For an elementwise op, ACROSS has numbers in place of all inputs but the first, where it may. For
 * the rest it works down the columns of a matrix. */
typedef enum layout { CONTIGUOUS, STRIDED, ACROSS, LAYOUT_COUNT } layout;

typedef struct wish {
  fe_op op;
  fe_dtype dtype, result; /* Only a copy has a result of its own choosing. */
  layout layout;
  const fe_sampling *sampling;
} wish;

static fe_kernel_target target = {sizeof target, FE_DIALECT_CUDA_C, 256, true, "listing", true};

typedef struct reader {
  fe_planner planner;
  fe_status (*visit)(void *context, const fe_source *source);
  void *context;
} reader;

static fe_status show(fe_planner *planner, const fe_kernel_plan *plan) {
  const reader *self = (const reader *)planner;
  fe_source source;
  FE_TRY(fe_source_render(plan, &source));
  const fe_status status = self->visit(self->context, &source);
  free(source.text);
  return status;
}

static fe_status imagine_memory(fe_planner *planner, fe_addr *out_address) {
  (void)planner;
  *out_address = 512;
  return FE_OK;
}

static fe_status imagine_scratch(fe_planner *planner, size_t size_bytes, fe_addr *out_address) {
  (void)size_bytes;
  return imagine_memory(planner, out_address);
}

static void forget_scratch(fe_planner *planner, fe_addr address) { (void)planner, (void)address; }

/* Shows `visit` the source of each launch that `job` would make, with no device. Addresses matter
 * only for their alignment. FE_UNSUPPORTED if the job has no kernel. */
static fe_status show_sources(const fe_kernel_target *target, const fe_job *job,
                              fe_status (*visit)(void *context, const fe_source *source),
                              void *context) {
  enum { SOME_UNITS = 40 };
  reader self = {{target, SOME_UNITS, show, imagine_scratch, forget_scratch, imagine_memory, false},
                 visit,
                 context};
  const fe_job_planner plan = fe_job_planner_for(target, job->op, job->dtype);
  const fe_status status = plan ? plan(&self.planner, job) : fe_planner_decline(&self.planner);
  if (!self.planner.is_declined) return status;
  return fe_fail(FE_UNSUPPORTED, "no kernel is generated for this %s of %s", fe_op_name(job->op),
                 fe_dtype_name(job->dtype));
}

static fe_status print(void *context, const fe_source *source) {
  static const char *const layouts[] = {"contiguous", "strided", "across"};
  const wish *it = context;
  const bool is_elementwise = fe_op_row_of(it->op)->traits & FE_ELEMENTWISE;
  printf("@@ %s %s %s %s %s\n%s\n", is_elementwise ? "elementwise" : "other", fe_op_name(it->op),
         fe_dtype_name(it->dtype), fe_dtype_name(it->result), layouts[it->layout], source->text);
  return FE_OK;
}

static fe_tensor array(const wish *it, fe_dtype dtype, int index) {
  fe_tensor tensor = {FE_ARRAY,
                      dtype,
                      .address = (fe_addr)(index + 1) << 24,
                      .rank = 3,
                      .sizes = {4, SIDE, SIDE},
                      .strides = {(int64_t)SIDE * SIDE, SIDE, 1}};
  if (it->layout == STRIDED && !index) {
    tensor.strides[1] = 1;
    tensor.strides[2] = SIDE;
  }
  return tensor;
}

static fe_tensor input_for(const wish *it, const fe_operand *operand, int index, int dim) {
  const bool is_elementwise = fe_op_row_of(it->op)->traits & FE_ELEMENTWISE;
  const bool is_parameter = operand->role == FE_ROLE_STATISTIC && !operand->is_array;
  if (operand->is_number || (is_parameter && (is_elementwise || it->layout == CONTIGUOUS)) ||
      (is_elementwise && index && it->layout == ACROSS && !operand->is_array)) {
    return fe_tensor_integer(5);
  }
  const fe_dtype dtypes[] = {it->dtype, FE_INT64, FE_BOOL, fe_dtype_widened(it->dtype)};
  fe_tensor tensor = array(it, dtypes[operand->role], index);
  if (operand->role == FE_ROLE_STATISTIC) tensor.sizes[dim] = 1;
  return tensor;
}

static fe_status list(const wish *it) {
  const fe_op_row *row = fe_op_row_of(it->op);
  const int dim = it->layout == ACROSS ? 1 : 2;
  fe_tensor inputs[FE_MAX_OPERANDS], outputs[FE_MAX_OUTPUTS];
  fe_op_call call = {sizeof call, it->op, .inputs = inputs, .outputs = outputs,
                     .sampling = it->sampling};
  if (row->traits & (FE_ANY_DIMS | FE_ONE_DIM | FE_INDEXED)) call.dims = FE_DIM(dim);
  for (int i = 0; row->inputs[i].name && !(row->traits & FE_INDEXED && i == 2); i++) {
    inputs[call.input_count++] = input_for(it, &row->inputs[i], i, dim);
  }
  for (int i = 0; row->outputs[i].name; i++) {
    outputs[call.output_count++] = array(it, it->result, FE_MAX_OPERANDS + i);
  }
  if (it->sampling) {
    const fe_distribution kind = it->sampling->distribution;
    call.input_count =
        kind == FE_DROPOUT_GRADIENT ? 2 : kind == FE_DROPOUT || kind == FE_BERNOULLI_EACH;
    call.output_count = 1 + (kind == FE_DROPOUT);
    inputs[0] =
        array(it, kind == FE_BERNOULLI_EACH && it->dtype != FE_FLOAT64 ? FE_FLOAT32 : it->dtype, 0);
    inputs[1] = outputs[1] = array(it, FE_BOOL, 1);
  } else if (it->op != FE_OP_COPY && !(row->traits & FE_OUTPUT_SHAPED)) {
    FE_TRY(fe_op_infer(&call));
    for (uint32_t i = 0; i < call.output_count; i++) {
      outputs[i].address = (fe_addr)(FE_MAX_OPERANDS + 1 + i) << 24;
    }
  }
  fe_job job;
  FE_TRY(fe_job_prepare(&call, FE_BOOL, &job));
  return show_sources(&target, &job, print, (void *)it);
}

static void require(wish it) {
  const fe_status status = list(&it);
  if (status == FE_OK || (status == FE_UNSUPPORTED && !target.has_float64)) return;
  fprintf(stderr, "%s of %s, layout %d: %s\n", fe_op_name(it.op), fe_dtype_name(it.dtype),
          it.layout, fe_last_error());
  exit(1);
}

static void list_samples(fe_dtype dtype) {
  for (fe_distribution kind = 0; kind <= FE_ATTENTION_DROPOUT; kind++) {
    if (kind > FE_BERNOULLI_EACH && !fe_dtype_is_floating(dtype)) continue;
    if (kind == FE_ATTENTION_DROPOUT && dtype != FE_FLOAT32) continue;
    for (uint32_t width = 1; width <= (kind == FE_DROPOUT ? 8 : 1); width *= 2) {
      const fe_sampling sampling = {sizeof sampling, kind,   dtype,      width,
                                    .a = 0.5,        .b = 1, .range = 2, .gpu_thread_count = 1024};
      require((wish){FE_OP_SAMPLE, dtype, dtype, CONTIGUOUS, &sampling});
    }
  }
}

int main(int word_count, char **words) {
  for (int i = 1; i < word_count; i++) {
    if (!strcmp(words[i], "opencl")) target.dialect = FE_DIALECT_OPENCL_C;
    if (!strcmp(words[i], "no-float64")) target.has_float64 = target.has_atomic64 = false;
  }
  for (fe_op op = 0; op < FE_OP_COUNT; op++) {
    for (fe_dtype dtype = 0; dtype < FE_DTYPE_COUNT; dtype++) {
      if (!fe_job_planner_for(&target, op, dtype)) continue;
      if (op == FE_OP_SAMPLE) list_samples(dtype);
      for (layout layout = 0; op != FE_OP_SAMPLE && layout < LAYOUT_COUNT; layout++) {
        require((wish){op, dtype, dtype, layout, NULL});
      }
      for (fe_dtype result = 0; op == FE_OP_COPY && result < FE_DTYPE_COUNT; result++) {
        require((wish){op, dtype, result, CONTIGUOUS, NULL});
      }
    }
  }
  return 0;
}
