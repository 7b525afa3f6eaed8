/* The threads that host kernels share. */
#ifndef FE_OPS_HOST_THREADS_H
#define FE_OPS_HOST_THREADS_H

#include <stdbool.h>

#include "base/units.h"

#define FE_MAX_THREADS 256

/* Simple elements that are worth waking a thread for. */
#define FE_SHARE_ELEMENTS 32768

typedef void (*fe_range_body)(void *context, int64_t first, int64_t end);

/* Covers 0 to `count` with calls of `body`, each from a multiple of `grain`, and waits for them.
 * While the threads serve another call, even an enclosing one, the caller does it all. */
void fe_parallel(int64_t count, int64_t grain, fe_range_body body, void *context);

/* Counts the caller. It comes from OMP_NUM_THREADS, else from the affinity mask, at first use. */
int fe_thread_count(void);

/* While set, this thread's kernels use no other thread, not even a BLAS's. */
extern _Thread_local bool fe_works_alone;

/* The grain for items that each have this many elements. */
static inline int64_t fe_grain_for(int64_t elements) {
  return fe_divide_up(FE_SHARE_ELEMENTS, fe_most(elements, 1));
}

#endif
