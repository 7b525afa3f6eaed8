#include "observe/watchers.h"

#include <stdlib.h>

#include "ferrule/testing.h"
#include "observe/output.h"
#include "os/process.h"
#include "runtime/part.h"
#include "runtime/stream.h"
#include "runtime/watch.h"

static fe_mutex lock = FE_MUTEX_INIT;
static fe_options options; /* Those of the started runtime, with the level in force. */
static bool is_started, has_own_level;
static uint32_t own_level;
static _Atomic uint32_t started_mask;

static uint32_t wanted_by(const fe_options *given) {
  uint32_t mask = 0;
  for (size_t i = 0; i < fe_watcher_count; i++) {
    if (fe_watchers[i]->is_wanted(given)) mask |= 1U << i;
  }
  return mask;
}

uint64_t fe_debug_flush(void) {
  if (fe_runtime_is_forked()) return 0;
  fe_debug_hide(true);
  for (size_t i = 0; i < fe_watcher_count; i++) {
    if (started_mask >> i & 1 && fe_watchers[i]->flush) fe_watchers[i]->flush();
  }
  fe_debug_hide(false);
  return fe_finding_count;
}

static void finish_process(int status, void *unused) {
  (void)unused;
  fe_test_hold_findings(false);
  const unsigned long long count = fe_debug_flush();
  if (!count) return;
  fe_say("the checks found %llu fault%s", count, count == 1 ? "" : "s");
  /* The C library goes on with the remaining handlers, and uses the later status. */
  if (!status) exit(FE_CHECK_EXIT_STATUS);
}

static void switch_watchers(void) {
  static bool watches_exit;
  if (has_own_level) options.debug = own_level;
  const uint32_t mask = wanted_by(&options);
  if (mask && !watches_exit) watches_exit = fe_process_watch_exit(finish_process);
  for (size_t i = 0; i < fe_watcher_count; i++) {
    if ((mask & ~started_mask) >> i & 1 && fe_watchers[i]->start) fe_watchers[i]->start(&options);
  }
  started_mask |= mask;
  fe_watch_mask = mask;
}

static void start(const fe_options *given) {
  FE_MUTEX_HOLD(&lock);
  options = *given;
  is_started = true;
  switch_watchers();
}

void fe_watchers_refresh(void) {
  FE_MUTEX_HOLD(&lock);
  if (is_started) switch_watchers();
}

static void stop(void) {
  for (int i = 0; started_mask && i < fe_open_device_count(); i++) {
    (void)fe_stream_drain_all(fe_open_device(i));
  }
  (void)fe_debug_flush();
  FE_MUTEX_HOLD(&lock);
  fe_watch_mask = 0;
  for (size_t i = 0; i < fe_watcher_count; i++) {
    if (started_mask >> i & 1 && fe_watchers[i]->stop) fe_watchers[i]->stop();
  }
  started_mask = 0;
  is_started = has_own_level = false;
}

FE_PART(FE_PART_WATCHES, .start = start, .stop = stop)

static void enter_child(void) {
  fe_watch_mask = 0;
  lock = (fe_mutex)FE_MUTEX_INIT;
}

__attribute__((constructor)) static void watch_forks(void) {
  fe_process_watch_forks(NULL, NULL, enter_child);
}

fe_status fe_debug_set_level(uint32_t level) {
  FE_TRY(fe_debug_check_level(level));
  if (fe_runtime_is_forked()) return fe_runtime_reject_fork();
  FE_MUTEX_HOLD(&lock);
  has_own_level = true;
  own_level = level;
  if (is_started) switch_watchers();
  return FE_OK;
}

typedef struct request {
  uint32_t level, checks;
  bool needs_all_ops;
} request;

/* A bad option asks for nothing here, and fails when the runtime starts. */
static request present_request(void) {
  FE_MUTEX_HOLD(&lock);
  if (!is_started) {
    (void)fe_options_read(&options);
    if (has_own_level) options.debug = own_level;
  }
  request present = {options.debug, options.checks, false};
  for (size_t i = 0; i < fe_watcher_count; i++) {
    if (!fe_watchers[i]->is_wanted(&options)) continue;
    present.checks |= fe_watchers[i]->light_check;
    present.needs_all_ops |= !fe_watchers[i]->light_check;
  }
  return present;
}

uint32_t fe_debug_level(void) { return present_request().level; }

uint32_t fe_debug_checks(void) { return present_request().checks; }

bool fe_debug_is_requested(void) { return present_request().needs_all_ops; }
