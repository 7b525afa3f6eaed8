#include "calls.h"

#include "buffers.h"

/* Takes `item`, which may be null, and drops the tuple if so. */
static void put(PyObject **tuple, Py_ssize_t index, PyObject *item) {
  if (!item || PyTuple_SetItem(*tuple, index, item) != 0) Py_CLEAR(*tuple);
}

static PyObject *integers(const int64_t *numbers, int count) {
  PyObject *tuple = PyTuple_New(count);
  for (int i = 0; tuple && i < count; i++) put(&tuple, i, PyLong_FromLongLong(numbers[i]));
  return tuple;
}

static PyObject *operand(const fe_tensor *tensor) {
  if (tensor->kind == FE_ABSENT) Py_RETURN_NONE;
  if (tensor->kind == FE_ARRAY) {
    return Py_BuildValue("OKiNN", buffer_at(tensor->address), buffer_offset_bytes(tensor->address),
                         (int)tensor->dtype, integers(tensor->sizes, tensor->rank),
                         integers(tensor->strides, tensor->rank));
  }
  if (tensor->dtype >= FE_FLOAT16) return PyFloat_FromDouble(tensor->real);
  if (tensor->dtype == FE_BOOL) return PyBool_FromLong(tensor->integer != 0);
  if (tensor->dtype == FE_UINT64) return PyLong_FromUnsignedLongLong((uint64_t)tensor->integer);
  return PyLong_FromLongLong(tensor->integer);
}

static PyObject *operands(const fe_tensor *tensors, uint32_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (uint32_t i = 0; tuple && i < count; i++) put(&tuple, i, operand(&tensors[i]));
  return tuple;
}

static PyObject *window(const fe_window *given) {
  if (!given) Py_RETURN_NONE;
  const int rank = given->rank;
  return Py_BuildValue("LNNNNN", (long long)given->groups, integers(given->size, rank),
                       integers(given->stride, rank), integers(given->dilation, rank),
                       integers(given->padding_before, rank), integers(given->padding_after, rank));
}

static PyObject *sampling(const fe_sampling *given) {
  if (!given) Py_RETURN_NONE;
  return Py_BuildValue("iIddLKKKK", (int)given->distribution, given->vector_width, given->a,
                       given->b, (long long)given->base, (unsigned long long)given->range,
                       (unsigned long long)given->start.seed,
                       (unsigned long long)given->start.offset,
                       (unsigned long long)given->gpu_thread_count);
}

PyObject *call_arguments(PyObject *driver, const fe_op_call *call, fe_dtype dtype) {
  return Py_BuildValue("OiiNNIINN", driver, (int)call->op, (int)dtype,
                       operands(call->inputs, call->input_count),
                       operands(call->outputs, call->output_count), call->dims, call->flags,
                       window(call->window), sampling(call->sampling));
}
