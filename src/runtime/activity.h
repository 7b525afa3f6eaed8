/* At which of the latest instants, about a millisecond apart, a device had work. Other processes
 * read copies of this.
 *
 * The instants keep no step with the system's tick, by which a busy machine schedules its threads,
 * so they are a fair sample. While ops are so small that reading the clock would slow them, the
 * tick itself takes the sample. */
#ifndef FE_RUNTIME_ACTIVITY_H
#define FE_RUNTIME_ACTIVITY_H

#include <stdatomic.h>

#include "ferrule/base.h"

#define FE_ACTIVITY_WORD_COUNT 32

/* All zeroes has never worked. Threads do not exclude each other, and at worst miss a sample. */
typedef struct fe_activity {
  _Atomic int64_t working_since_ns; /* 0 while no work is under way. */
  _Atomic int64_t tick_ns;          /* In which the latest work began. */
  _Atomic uint32_t op_count;        /* In that tick. */
  atomic_bool is_hurried;           /* The tick before had many. */
  _Atomic int64_t latest_ns;        /* When the last work to be marked ends. */
  _Atomic int64_t lead_ns;          /* How far a dry run's clock is ahead of the system's. */
  /* A ring. A word's low half has a bit for each of 32 instants, and its high half says which. */
  _Atomic uint64_t words[FE_ACTIVITY_WORD_COUNT];
} fe_activity;

/* As `fe_device_begin_work` and `fe_device_end_work`. */
int64_t fe_activity_begin(fe_activity *activity);
void fe_activity_end(fe_activity *activity, int64_t token);

void fe_activity_mark(fe_activity *activity, int64_t begin_ns, int64_t end_ns);

/* The part of the last half second that had work, from 0 to 1. */
double fe_activity_share(const fe_activity *activity);

#endif
