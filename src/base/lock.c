#include "base/lock.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/blocking.h"

#define SPIN_COUNT 64
/* A missed wake costs one nap. They lengthen, since the holder may be waiting for a device. */
#define FIRST_NAP_NS 50000
#define LAST_NAP_NS 1600000

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static bool try_acquire(fe_lock *lock) {
  return !atomic_load_explicit(&lock->is_held, memory_order_relaxed) &&
         !atomic_exchange_explicit(&lock->is_held, 1, memory_order_acquire);
}

void fe_lock_contend(fe_lock *lock) {
  for (int spin = 0; spin < SPIN_COUNT; spin++) {
    relax();
    if (try_acquire(lock)) return;
  }
  const int callers_errno = errno;
  void *const token = fe_blocking_begin();
  for (long nap_ns = FIRST_NAP_NS;; nap_ns = nap_ns < LAST_NAP_NS ? 2 * nap_ns : nap_ns) {
    /* Set even by a thread that then gets the lock, which thereby wakes the next in turn. */
    atomic_store(&lock->has_sleepers, 1);
    if (try_acquire(lock)) break;
    syscall(SYS_futex, &lock->is_held, FUTEX_WAIT_PRIVATE, 1, &(struct timespec){0, nap_ns});
  }
  fe_blocking_end(token);
  errno = callers_errno;
}

void fe_lock_release_and_wake(fe_lock *lock) {
  atomic_store(&lock->has_sleepers, 0);
  atomic_store(&lock->is_held, 0);
  syscall(SYS_futex, &lock->is_held, FUTEX_WAKE_PRIVATE, 1);
}
