#include "runtime/activity.h"

#include "base/units.h"
#include "os/tick.h"

#define INSTANT_SHIFT 20
#define WORD_INSTANTS 32
/* NVML's own period is between a sixth of a second and a second. */
#define WINDOW_INSTANTS 480
#define MANY_OPS_IN_A_TICK 512

#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define STORE(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

/* A token is a time, with these in its lowest bits. */
enum { IS_BY_TICK = 1, IS_OUTERMOST = 2, FLAGS = 3 };

_Static_assert(WINDOW_INSTANTS / WORD_INSTANTS + 2 <= FE_ACTIVITY_WORD_COUNT, "the ring is short");

static void mark_word(fe_activity *activity, int64_t number, uint32_t bits) {
  _Atomic uint64_t *word = &activity->words[number % FE_ACTIVITY_WORD_COUNT];
  const uint64_t fresh = (uint64_t)number << 32 | bits;
  uint64_t old = *word;
  for (;;) {
    const int32_t age = old ? (int32_t)((uint32_t)number - (uint32_t)(old >> 32)) : 1;
    if (age < 0 || atomic_compare_exchange_weak(word, &old, age ? fresh : old | bits)) return;
  }
}

void fe_activity_mark(fe_activity *activity, int64_t begin_ns, int64_t end_ns) {
  const int64_t end = end_ns >> INSTANT_SHIFT;
  for (int64_t at = fe_most(begin_ns >> INSTANT_SHIFT, end - WINDOW_INSTANTS); at < end;) {
    const int64_t first = at % WORD_INSTANTS, count = fe_least(WORD_INSTANTS - first, end - at);
    mark_word(activity, at / WORD_INSTANTS, (uint32_t)((((uint64_t)1 << count) - 1) << first));
    at += count;
  }
  if (end_ns > LOAD(activity->latest_ns)) STORE(activity->latest_ns, end_ns);
}

int64_t fe_activity_begin(fe_activity *activity) {
  const int64_t tick_ns = fe_tick_ns();
  uint32_t op_count = LOAD(activity->op_count);
  if (tick_ns != LOAD(activity->tick_ns)) {
    STORE(activity->tick_ns, tick_ns);
    STORE(activity->is_hurried, op_count >= MANY_OPS_IN_A_TICK);
    op_count = 0;
  }
  STORE(activity->op_count, op_count + 1);
  const int64_t token =
      LOAD(activity->is_hurried) ? (tick_ns & ~FLAGS) | IS_BY_TICK : fe_monotonic_ns() & ~FLAGS;
  if (LOAD(activity->working_since_ns)) return token;
  STORE(activity->working_since_ns, token);
  return token | IS_OUTERMOST;
}

void fe_activity_end(fe_activity *activity, int64_t token) {
  const int64_t now_ns = token & IS_BY_TICK ? fe_tick_ns() : fe_monotonic_ns();
  if ((now_ns ^ token) >> INSTANT_SHIFT) fe_activity_mark(activity, token, now_ns);
  if (token & IS_OUTERMOST) STORE(activity->working_since_ns, 0);
}

static bool had_work(const fe_activity *activity, int64_t at) {
  const int64_t since_ns = activity->working_since_ns, number = at / WORD_INSTANTS;
  if (since_ns && at >= since_ns >> INSTANT_SHIFT) return true;
  const uint64_t word = activity->words[number % FE_ACTIVITY_WORD_COUNT];
  return word >> 32 == (uint32_t)number && word >> at % WORD_INSTANTS & 1;
}

double fe_activity_share(const fe_activity *activity) {
  /* A dry run's queues may reach further ahead than the ring is long. */
  const int64_t end =
      fe_most(fe_monotonic_ns() + activity->lead_ns, activity->latest_ns) >> INSTANT_SHIFT;
  int count = 0;
  for (int64_t at = fe_most(end - WINDOW_INSTANTS, 0); at < end; at++) {
    count += had_work(activity, at);
  }
  return (double)count / WINDOW_INSTANTS;
}
