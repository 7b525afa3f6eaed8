/* Kernels: how one is declared, what it is handed, and the steps that it is written in.
 *
 * Every function here throws on failure. Scratch is freed when the kernel ends, however it ends. */
#ifndef PD_KERNEL_H
#define PD_KERNEL_H

#include "ferrule/ops.h"
#include "library.h"

#define PD_MAX_INPUTS 10
#define PD_MAX_ATTRIBUTES 11
#define PD_MAX_OUTPUTS 7
#define PD_MAX_SCRATCH 40
/* Above the longest list of integers, which is that of advanced indexing. */
#define PD_MAX_ITEMS 36

#define PD_DTYPE(name) (1U << PD_##name)
#define PD_FLOATS (PD_DTYPE(FLOAT16) | PD_DTYPE(BFLOAT16) | PD_DTYPE(FLOAT32) | PD_DTYPE(FLOAT64))
#define PD_INTEGERS \
  (PD_DTYPE(UINT8) | PD_DTYPE(INT8) | PD_DTYPE(INT16) | PD_DTYPE(INT32) | PD_DTYPE(INT64))
#define PD_NUMBERS (PD_FLOATS | PD_INTEGERS)
#define PD_BITS (PD_INTEGERS | PD_DTYPE(BOOL))
#define PD_REALS (PD_FLOATS | PD_BITS)
#define PD_ALL (PD_REALS | PD_DTYPE(COMPLEX64) | PD_DTYPE(COMPLEX128))

/* For each of `pd_dtype`: that of its real parts, and its number in Paddle's C interface. */
typedef struct pd_dtype_row {
  fe_dtype real;
  int c_number;
} pd_dtype_row;
extern const pd_dtype_row pd_dtypes[];

typedef struct pd_call pd_call;

typedef struct pd_kernel {
  /* Paddle's name, then its inputs, attributes and outputs in Paddle's order, as in
   * "softmax x axis:int -> y". `x?` is optional, `x[]` is a list, and `x~` has strides. `x*` is
   * left where it lies, since only its shape matters. */
  const char *signature;
  uint32_t dtypes;
  /* For an elementwise kernel, in the signature's names: "da = dy * b; db = dy * a". See
   * ferrule/formula.h. A result that is too large is summed to its output's shape. */
  const char *formula;
  void (*function)(pd_call *call);
  /* Tells apart the kernels that share a function. */
  fe_op op;
} pd_kernel;

/* Each ends with a null signature. */
extern const pd_kernel pd_attention_kernels[], pd_elementwise_kernels[], pd_indexing_kernels[],
    pd_layout_kernels[], pd_loss_kernels[], pd_matrix_kernels[], pd_normalization_kernels[],
    pd_optimizer_kernels[], pd_reduction_kernels[], pd_sampling_kernels[], pd_window_kernels[];

/* Only the fields of the attribute's type are set. Booleans and dtypes are integers. */
typedef struct pd_attribute {
  int64_t integer;
  double real, imaginary;
  const char *text;
  int count;
  int64_t items[PD_MAX_ITEMS];
  const pd_vector *scalars;
} pd_attribute;

/* An argument's tensors: none, one, or a list's. An output may be null, where it is not wanted. */
typedef struct pd_tensors {
  pd_tensor *const *items;
  size_t count;
  pd_tensor *only;
} pd_tensors;

struct pd_call {
  const char *name;
  fe_op op;
  const pd_context *context;
  fe_stream *stream;
  pd_tensors inputs[PD_MAX_INPUTS], outputs[PD_MAX_OUTPUTS];
  /* The inputs that are not lists, as they were before any output was allocated. */
  fe_tensor in[PD_MAX_INPUTS];
  int input_count;
  pd_attribute attributes[PD_MAX_ATTRIBUTES];
  fe_addr scratch[PD_MAX_SCRATCH];
  int scratch_count;
};

#define PD_ABSENT ((fe_tensor){FE_ABSENT})
#define PD_REAL(value) fe_tensor_real(value)
#define PD_INTEGER(value) fe_tensor_integer(value)

#define PD_COUNT(...) (sizeof((fe_tensor[]){__VA_ARGS__}) / sizeof(fe_tensor))
#define PD_IN(...) .input_count = PD_COUNT(__VA_ARGS__), .inputs = ((fe_tensor[]){__VA_ARGS__})
#define PD_OUT(...) .output_count = PD_COUNT(__VA_ARGS__), .outputs = ((fe_tensor[]){__VA_ARGS__})

/* Runs an op, given as fields of `fe_op_call`. It does nothing if no output has elements, and an
 * output may start where an input does, as those of Paddle's in-place ops do. */
#define PD_RUN(call, ...) pd_run(call, &(fe_op_call){sizeof(fe_op_call), __VA_ARGS__})
#define PD_SET(call, output, op, ...) PD_RUN(call, op, PD_IN(__VA_ARGS__), PD_OUT(output))
/* The same, for one result in scratch, which has at least float32 if it is floating. */
#define PD_MAKE(call, ...) pd_make(call, &(fe_op_call){sizeof(fe_op_call), __VA_ARGS__})
#define PD_GET(call, op, ...) PD_MAKE(call, op, PD_IN(__VA_ARGS__))

void pd_run(pd_call *call, fe_op_call *work);
fe_tensor pd_make(pd_call *call, fe_op_call *work);
void pd_copy(pd_call *call, fe_tensor to, fe_tensor from);
void pd_zero(pd_call *call, fe_tensor to);
/* Sums over the dimensions along which `to` would be broadcast to `from`. */
void pd_sum_into(pd_call *call, fe_tensor to, fe_tensor from);
/* Waits, to say whether no element of `x` is 0. A GPU's kernel would check that by itself. */
bool pd_holds_throughout(pd_call *call, fe_tensor x);

/* A row-major array with the shape of `like`. */
fe_tensor pd_scratch(pd_call *call, fe_tensor like, fe_dtype dtype);
/* Frees all but the first `kept_count` pieces, as a loop must. */
void pd_free_scratch(pd_call *call, int kept_count);

/* Absent for null. A complex tensor gets a last dimension of 2. */
fe_tensor pd_view(const pd_tensor *tensor, bool has_strides);
/* These allocate an output, which Paddle has usually given a shape and dtype, and give absent if it
 * is not wanted. */
fe_tensor pd_allocate(pd_call *call, pd_tensor *tensor);
fe_tensor pd_output(pd_call *call, int index);
fe_tensor pd_output_as(pd_call *call, int index, pd_dtype dtype);
fe_tensor pd_output_shaped(pd_call *call, int index, int rank, const int64_t *sizes,
                           pd_dtype dtype);

/* Waits for the values of a tensor, wherever it lies, and puts them into an attribute. */
void pd_read(pd_call *call, const pd_tensor *tensor, pd_attribute *out_attribute);
void pd_read_scalar(const pd_scalar *scalar, pd_attribute *out_attribute);
/* Paddle converts a scalar to the dtype of the tensor that it goes with. */
fe_tensor pd_number(const pd_attribute *attribute, fe_dtype dtype);
/* A row-major array in scratch, from a list of scalars. */
fe_tensor pd_upload_scalars(pd_call *call, const pd_attribute *values, int rank,
                            const int64_t *sizes);

static inline int64_t pd_integer(const pd_call *call, int index) {
  return call->attributes[index].integer;
}

static inline double pd_real(const pd_call *call, int index) {
  return call->attributes[index].real;
}

bool pd_says(const pd_call *call, int index, const char *text);

/* Views. Each of an absent tensor is absent. */
#define PD_SIZES(...) \
  (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), ((int64_t[]){__VA_ARGS__})
fe_tensor pd_reshape(fe_tensor x, int rank, const int64_t *sizes);
fe_tensor pd_reshape_as(fe_tensor x, fe_tensor like);
fe_tensor pd_expand_as(fe_tensor x, fe_tensor like);
fe_tensor pd_narrow(fe_tensor x, int dim, int64_t start, int64_t count);
fe_tensor pd_unsqueeze(fe_tensor x, int dim);
fe_tensor pd_move(fe_tensor x, int from, int to);
/* A tensor of one element, with rank 0. */
fe_tensor pd_single(fe_tensor x);
/* A vector, laid along `dim` of `rank` dimensions. */
fe_tensor pd_along(fe_tensor x, int dim, int rank);
/* A row-major tensor as [before, size, after], around a dimension, which rank 0 has too. */
fe_tensor pd_around(fe_tensor x, int dim);
/* A tensor in `format`, such as "NHWC", with its channels second. */
fe_tensor pd_channels_second(fe_tensor x, const char *format);

/* Only a shape: that of `x`, with 1 for each of `dims`. */
fe_tensor pd_reduced(fe_tensor x, uint32_t dims);
int64_t pd_count(fe_tensor x);
/* The product of the sizes from `first` up to `end`. */
int64_t pd_span(fe_tensor x, int first, int end);
/* Checks an axis, which may count from the end. */
int pd_dim(int64_t axis, int rank);
/* float32 for the 16-bit floats. */
fe_dtype pd_wide(fe_dtype dtype);
pd_dtype pd_wide_dtype(const pd_tensors *argument);

/* In place, for a row-major array. Does nothing outside a distributed job. */
void pd_average_over_ranks(pd_call *call, fe_tensor x);

/* Claims numbers from Paddle's generator for the device, or from the start of a seed but 0. */
void pd_claim(pd_call *call, fe_sampling *sampling, int64_t seed);
/* What a graph that is being captured draws from instead, anew at each replay. */
fe_generator *pd_graph_generator(const pd_call *call);

#endif
