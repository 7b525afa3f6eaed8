/* Addresses for a library's buffers: a slot's number, and below it an offset. These need the GIL.
 */
#ifndef FE_PYTHON_DRIVER_BUFFERS_H
#define FE_PYTHON_DRIVER_BUFFERS_H

#include "interpreter.h"

#define BUFFER_OFFSET_BITS 40
#define BUFFER_MAX_BYTES (UINT64_C(1) << BUFFER_OFFSET_BITS)

/* Keeps a reference. Returns false with an exception. */
bool buffer_add(PyObject *buffer, fe_addr *out_address);
void buffer_remove(fe_addr address);

/* Borrowed. None if the address is in no buffer, as an empty array's may be. */
PyObject *buffer_at(fe_addr address);

static inline unsigned long long buffer_offset_bytes(fe_addr address) {
  return address % BUFFER_MAX_BYTES;
}

#endif
