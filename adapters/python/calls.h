/* An op's call as plain Python values. */
#ifndef FE_PYTHON_DRIVER_CALLS_H
#define FE_PYTHON_DRIVER_CALLS_H

#include "interpreter.h"

/* The arguments of `_bridge.run`, or null with an exception. Needs the GIL. */
PyObject *call_arguments(PyObject *driver, const fe_op_call *call, fe_dtype dtype);

#endif
