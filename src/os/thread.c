#include "os/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/blocking.h"
#include "base/status.h"
#include "os/file.h"

void fe_mutex_contend(fe_mutex *mutex) {
  void *const token = fe_blocking_begin();
  pthread_mutex_lock(mutex);
  fe_blocking_end(token);
}

void fe_condition_wait(fe_condition *condition, fe_mutex *held) {
  void *const token = fe_blocking_begin();
  pthread_cond_wait(condition, held);
  fe_blocking_end(token);
}

fe_status fe_thread_start(void *(*run)(void *), void *argument, fe_thread *out_thread) {
  /* A crash must still reach the program's handlers. */
  static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
  sigset_t all, callers;
  sigfillset(&all);
  for (size_t i = 0; i < FE_COUNT_OF(crashes); i++) sigdelset(&all, crashes[i]);
  pthread_sigmask(SIG_SETMASK, &all, &callers);
  pthread_t detached;
  const int error = pthread_create(out_thread ? out_thread : &detached, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &callers, NULL);
  if (error) return fe_fail(FE_NO_HOST_MEMORY, "cannot start a thread: %s", strerror(error));
  if (!out_thread) pthread_detach(detached);
  return FE_OK;
}

void fe_thread_join(fe_thread thread) {
  void *const token = fe_blocking_begin();
  pthread_join(thread, NULL);
  fe_blocking_end(token);
}

void fe_thread_settle(const char *name, int niceness) {
  pthread_setname_np(pthread_self(), name);
  errno = 0;
  const int inherited = getpriority(PRIO_PROCESS, 0);
  if (niceness && !errno) setpriority(PRIO_PROCESS, 0, inherited + niceness);
}

uint32_t fe_thread_id(void) { return (uint32_t)gettid(); }

void fe_thread_sleep(int64_t span_ns) {
  void *const token = fe_blocking_begin();
  if (span_ns) {
    nanosleep(&(struct timespec){span_ns / 1000000000, span_ns % 1000000000}, NULL);
  } else {
    sched_yield();
  }
  fe_blocking_end(token);
}

int64_t fe_thread_delay_ns(void) {
  char figures[96];
  fe_file_read_head("/proc/thread-self/schedstat", figures, sizeof figures);
  return strtoll(figures + strcspn(figures, " "), NULL, 10);
}

int fe_core_count(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  const long count = sysconf(_SC_NPROCESSORS_ONLN);
  return count > 1 ? (int)count : 1;
}

void fe_thread_slot_create(fe_thread_slot *out_slot) { pthread_key_create(out_slot, free); }

bool fe_thread_slot_put(fe_thread_slot slot, void *block) {
  void *old = pthread_getspecific(slot);
  const bool is_put = !pthread_setspecific(slot, block);
  free(is_put ? old : block);
  return is_put;
}
