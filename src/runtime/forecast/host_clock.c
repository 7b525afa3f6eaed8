#include "runtime/forecast/host_clock.h"

#include <stdatomic.h>

#include "base/units.h"
#include "model/rates.h"
#include "os/process.h"
#include "os/thread.h"

/* Asking the system takes a few microseconds, and a thread that loses its core loses more. */
#define SHORTEST_SUSPECT_NS 50000

static fe_mutex lock = FE_MUTEX_INIT;
static atomic_bool is_on;
static fe_rates card_rates;
static fe_moment now;
static int64_t real_ns; /* When `now` was last brought up to date. */
static int paused_thread_count;

static _Thread_local int pause_depth;
static _Thread_local int64_t seen_delay_ns;

static void take_lock(void) { fe_mutex_lock(&lock); }

static void drop_lock(void) { fe_mutex_unlock(&lock); }

/* The threads that had paused the clock are not there to resume it. */
static void enter_child(void) {
  paused_thread_count = pause_depth > 0;
  seen_delay_ns = 0;
  drop_lock();
}

__attribute__((constructor(101))) static void watch_forks(void) {
  fe_process_watch_forks(take_lock, drop_lock, enter_child);
}

/* How long this thread has been ready to run, but without a core, since it last asked. */
static int64_t take_delay_ns(void) {
  const int64_t earlier_ns = seen_delay_ns;
  /* A reading that fails is 0. */
  seen_delay_ns = fe_most(fe_thread_delay_ns(), earlier_ns);
  return seen_delay_ns - earlier_ns;
}

static void spend(int64_t span_ns) {
  static const fe_cost of_host = {
      .bound = FE_BOUND_HOST, .kind = FE_WORK_HOST, .basis = FE_BASIS_HOST};
  if (span_ns > 0) fe_moment_add(&now, &of_host, span_ns);
}

/* Takes the lock. A delay is taken even while paused, lest it come off a later span. */
static void catch_up(void) {
  take_lock();
  if (!is_on) return;
  const int64_t earlier_ns = real_ns;
  real_ns = fe_monotonic_ns();
  int64_t span_ns = real_ns - earlier_ns;
  if (span_ns > SHORTEST_SUSPECT_NS) {
    const int64_t delay_ns = take_delay_ns();
    real_ns = fe_monotonic_ns();
    span_ns -= delay_ns;
  }
  if (!paused_thread_count) spend(span_ns);
}

void fe_host_clock_start(const fe_rates *rates) {
  take_lock();
  card_rates = *rates;
  take_delay_ns();
  real_ns = fe_monotonic_ns();
  now = (fe_moment){.time_ns = real_ns};
  is_on = true;
  drop_lock();
}

void fe_host_clock_stop(void) { is_on = false; }

fe_moment fe_host_clock_read(void) {
  catch_up();
  const fe_moment read = now;
  drop_lock();
  return read;
}

int64_t fe_host_clock_await(const fe_moment *moment) {
  catch_up();
  const int64_t begin_ns = now.time_ns;
  fe_moment_await(&now, moment);
  drop_lock();
  return begin_ns;
}

const fe_rates *fe_forecast_rates(void) { return is_on ? &card_rates : NULL; }

int64_t fe_forecast_now_ns(void) {
  return is_on ? fe_host_clock_read().time_ns : fe_monotonic_ns();
}

void fe_forecast_pause(void) {
  if (pause_depth++) return;
  catch_up();
  paused_thread_count++;
  drop_lock();
}

void fe_forecast_resume(void) {
  if (!pause_depth) return;
  if (--pause_depth) return;
  catch_up();
  paused_thread_count--;
  drop_lock();
}

void fe_forecast_call(fe_host_call call, uint64_t amount) {
  if (!is_on) return;
  const int64_t span_ns = fe_nanoseconds(fe_cost_call_seconds(&card_rates, call, amount));
  take_lock();
  spend(span_ns);
  drop_lock();
}
