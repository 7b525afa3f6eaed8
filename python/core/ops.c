/* The routes that ops take, and what fallbacks have cost. */
#include "binding.h"

static PyObject *routes_of(fe_device *device, fe_op op) {
  PyObject *by_dtype = PyDict_New();
  for (fe_dtype dtype = FE_BOOL; by_dtype && fe_dtype_name(dtype); dtype++) {
    fe_route route;
    const fe_status status = fe_op_route(device, op, dtype, &route);
    if (status == FE_UNSUPPORTED) continue;
    PyObject *key = PyUnicode_FromString(fe_dtype_name(dtype));
    fe_py_put(&by_dtype, key,
              status == FE_OK ? PyUnicode_FromString(fe_route_name(route)) : fe_py_raise(status));
  }
  return by_dtype;
}

FE_PY_OF_DEVICE(routes) {
  PyObject *by_op = PyDict_New();
  for (fe_op op = FE_OP_COPY; by_op && fe_op_name(op); op++) {
    PyObject *key = PyUnicode_FromString(fe_op_name(op));
    fe_py_put(&by_op, key, routes_of(device, op));
  }
  return by_op;
}

/* Each in the order of its enumeration. */
FE_PY_NULLARY(op_names) {
  PyObject *names = PyList_New(0);
  for (fe_op op = FE_OP_COPY; names && fe_op_name(op); op++) {
    fe_py_append(&names, PyUnicode_FromString(fe_op_name(op)));
  }
  return names;
}

FE_PY_NULLARY(dtype_sizes) {
  PyObject *sizes = PyDict_New();
  for (fe_dtype dtype = FE_BOOL; sizes && fe_dtype_name(dtype); dtype++) {
    PyObject *key = PyUnicode_FromString(fe_dtype_name(dtype));
    fe_py_put(&sizes, key, PyLong_FromSize_t(fe_dtype_size(dtype)));
  }
  return sizes;
}

FE_PY_NULLARY(fallbacks) {
  const size_t count = fe_fallback_list(NULL, 0);
  fe_fallback_cost *costs = PyMem_Calloc(count, sizeof *costs);
  if (!costs) return PyErr_NoMemory();
  fe_fallback_list(costs, count);
  PyObject *list = PyList_New(0);
  for (size_t i = 0; list && i < count; i++) {
    fe_py_append(&list, Py_BuildValue("NKd", fe_py_text(costs[i].name),
                                      (unsigned long long)costs[i].call_count, costs[i].seconds));
  }
  PyMem_Free(costs);
  return list;
}
