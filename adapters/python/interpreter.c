#include "interpreter.h"

#include <pthread.h>
#include <stdatomic.h>

/* Every release exports it, but the limited API has no other way to ask. */
PyAPI_FUNC(int) PyGILState_Check(void);

const fe_driver_services *core;

static atomic_bool has_ended;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool has_turn;

/* What the thread that has the turn must restore. */
static struct {
  PyGILState_STATE gil;
  bool was_collecting;
  PyObject *type, *value, *traceback; /* Tensors are freed while exceptions unwind. */
} before;

void *interpreter_release(void) {
  const bool has_gil = Py_IsInitialized() && PyGILState_GetThisThreadState() && PyGILState_Check();
  return has_gil ? PyEval_SaveThread() : NULL;
}

void interpreter_retake(void *token) { PyEval_RestoreThread(token); }

static void take_turn(void) {
  if (pthread_mutex_trylock(&turn) == 0) return;
  void *const token = interpreter_release();
  pthread_mutex_lock(&turn);
  if (token) interpreter_retake(token);
}

bool interpreter_has_ended(void) { return has_ended || !Py_IsInitialized(); }

fe_status interpreter_enter(void) {
  if (has_turn) return core->fail(FE_BAD_STATE, "a driver must not use Ferrule's devices itself");
  take_turn();
  if (interpreter_has_ended()) {
    pthread_mutex_unlock(&turn);
    return core->fail(FE_DEVICE_LOST, "Python is exiting, and the driver has stopped");
  }
  has_turn = true;
  before.gil = PyGILState_Ensure();
  /* A collection could free a tensor, which takes the allocator's lock. This thread may hold that,
   * or the one that does may be waiting for this stream. */
  before.was_collecting = PyGC_Disable();
  PyErr_Fetch(&before.type, &before.value, &before.traceback);
  return FE_OK;
}

PyObject *interpreter_call(const char *function, PyObject *arguments) {
  PyObject *bridge = arguments ? PyImport_ImportModule("ferrule.drivers._bridge") : NULL;
  PyObject *callable = bridge ? PyObject_GetAttrString(bridge, function) : NULL;
  PyObject *result = callable ? PyObject_CallObject(callable, arguments) : NULL;
  Py_XDECREF(callable);
  Py_XDECREF(bridge);
  Py_XDECREF(arguments);
  return result;
}

static fe_status status_of_exception(void) {
  if (PyErr_ExceptionMatches(PyExc_MemoryError)) return FE_NO_DEVICE_MEMORY;
  if (PyErr_ExceptionMatches(PyExc_IndexError)) return FE_DEVICE_FAULT;
  if (PyErr_ExceptionMatches(PyExc_NotImplementedError)) return FE_UNSUPPORTED;
  return PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) ? FE_NOT_READY : FE_BAD_DRIVER;
}

static fe_status fail_with_exception(void) {
  const fe_status status = status_of_exception();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  PyObject *text = interpreter_call(
      "describe", Py_BuildValue("OO", value ? value : Py_None, traceback ? traceback : Py_None));
  const char *cause = text ? PyBytes_AsString(text) : NULL;
  core->fail(status, "%s", cause ? cause : "an exception that cannot be shown");
  PyErr_Clear();
  Py_XDECREF(text);
  Py_XDECREF(type);
  Py_XDECREF(value);
  Py_XDECREF(traceback);
  /* Ctrl-C was meant for the program. */
  if (status == FE_NOT_READY) PyErr_SetInterrupt();
  return status;
}

fe_status interpreter_leave(PyObject *result) {
  const fe_status status = result ? FE_OK : fail_with_exception();
  Py_XDECREF(result);
  PyErr_Restore(before.type, before.value, before.traceback);
  if (before.was_collecting) PyGC_Enable();
  before.was_collecting = false;
  PyGILState_Release(before.gil);
  has_turn = false;
  pthread_mutex_unlock(&turn);
  return status;
}

/* A thread that asked for the GIL any later would be ended, with whatever locks it held. */
static PyObject *stop(PyObject *self, PyObject *unused) {
  (void)self, (void)unused;
  core->settle();
  has_ended = true;
  take_turn();
  pthread_mutex_unlock(&turn);
  Py_RETURN_NONE;
}

/* The thread that had the turn does not exist in the child. */
static PyObject *disown(PyObject *self, PyObject *unused) {
  (void)self, (void)unused;
  if (has_turn) Py_RETURN_NONE;
  has_ended = true;
  pthread_mutex_init(&turn, NULL);
  if (before.was_collecting) PyGC_Enable();
  Py_RETURN_NONE;
}

bool interpreter_watch_endings(void) {
  static PyMethodDef at_exit = {"stop", stop, METH_NOARGS, NULL};
  static PyMethodDef in_child = {"disown", disown, METH_NOARGS, NULL};
  PyObject *result = interpreter_call(
      "watch_endings",
      Py_BuildValue("NN", PyCFunction_New(&at_exit, NULL), PyCFunction_New(&in_child, NULL)));
  Py_XDECREF(result);
  return result != NULL;
}
