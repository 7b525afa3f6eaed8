/* Calling Python from any thread, one call at a time.
 *
 * A stream's thread needs the GIL, and so does a thread that allocates, with the allocator's lock
 * held. Neither can wait for ever, because a thread that blocks in the core lets go of the GIL. */
#ifndef FE_PYTHON_DRIVER_INTERPRETER_H
#define FE_PYTHON_DRIVER_INTERPRETER_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "ferrule/driver.h"

extern const fe_driver_services *core;

/* The driver's `block_begin` and `block_end`. */
void *interpreter_release(void);
void interpreter_retake(void *token);

/* Takes the GIL, once no other thread is between these two. Fails once Python is ending. */
fe_status interpreter_enter(void);

/* Takes `result`. If that is null, returns the pending exception as a status. */
fe_status interpreter_leave(PyObject *result);

bool interpreter_has_ended(void);

/* Calls a function of `ferrule.drivers._bridge`. Takes `arguments`, a tuple or null. */
PyObject *interpreter_call(const char *function, PyObject *arguments);

/* Has the calls stop before the exit handlers that exist so far, and in forked children. */
bool interpreter_watch_endings(void);

#endif
