#include "buffers.h"

/* No pointer has this bit, so an address is never taken for the host's. */
#define FIRST_ADDRESS (UINT64_C(1) << 62)
#define MAX_SLOTS (FIRST_ADDRESS >> BUFFER_OFFSET_BITS)

/* A list, with None where a slot is free. The core asks for few buffers, and large ones. */
static PyObject *slots;

static Py_ssize_t slot_of(fe_addr address) {
  return (Py_ssize_t)((address - FIRST_ADDRESS) >> BUFFER_OFFSET_BITS);
}

bool buffer_add(PyObject *buffer, fe_addr *out_address) {
  if (buffer == Py_None) {
    PyErr_SetString(PyExc_TypeError, "`allocate` returned None");
    return false;
  }
  if (!slots) slots = PyList_New(0);
  if (!slots) return false;
  Py_ssize_t slot = 0;
  while (slot < PyList_Size(slots) && PyList_GetItem(slots, slot) != Py_None) slot++;
  if ((uint64_t)slot == MAX_SLOTS) {
    PyErr_SetString(PyExc_MemoryError, "there are too many buffers");
    return false;
  }
  *out_address = FIRST_ADDRESS + ((fe_addr)slot << BUFFER_OFFSET_BITS);
  if (slot == PyList_Size(slots)) return PyList_Append(slots, buffer) == 0;
  return PyList_SetItem(slots, slot, Py_NewRef(buffer)) == 0;
}

void buffer_remove(fe_addr address) { PyList_SetItem(slots, slot_of(address), Py_NewRef(Py_None)); }

PyObject *buffer_at(fe_addr address) {
  const Py_ssize_t slot = slot_of(address);
  return slots && slot < PyList_Size(slots) ? PyList_GetItem(slots, slot) : Py_None;
}
