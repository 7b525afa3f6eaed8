/* The monotonic clock as of the system's last tick: some milliseconds coarse, and quick to read. */
#ifndef FE_OS_TICK_H
#define FE_OS_TICK_H

#include <stdint.h>
#include <time.h>

static inline int64_t fe_tick_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

#endif
