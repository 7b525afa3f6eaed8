/* How an adapter that runs kernels of its own counts them towards a device's utilisation. Work that
 * goes through a stream or `fe_op_run` is counted unasked. */
#ifndef FERRULE_ACTIVITY_H
#define FERRULE_ACTIVITY_H

#include "ferrule/device.h"

FE_BEGIN_C

/* Bracket work on an open device, which is not checked. The second takes what the first returned.
 * Pairs may nest and overlap, and each call takes a few nanoseconds. */
FE_API int64_t fe_device_begin_work(fe_device *device);
FE_API void fe_device_end_work(fe_device *device, int64_t token);

FE_END_C

#endif
