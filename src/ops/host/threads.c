#include "ops/host/threads.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/text.h"
#include "os/process.h"
#include "os/thread.h"

/* Long enough to catch the next op of a model, too short to keep a core from a BLAS's threads. */
#define SPIN_NS 50000
#define CHUNKS_PER_THREAD 8

typedef struct work {
  fe_range_body body;
  void *context;
  int64_t count, chunk;
  _Atomic int64_t next;
  _Atomic unsigned helper_count; /* Changes under the lock. */
} work;

static struct {
  fe_mutex lock;
  fe_condition has_work, has_left;
  work *current;
  _Atomic unsigned generation;
  atomic_bool is_taken;
  int started_count; /* Belongs to whoever set `is_taken`. */
} pool = {.lock = FE_MUTEX_INIT, .has_work = FE_CONDITION_INIT, .has_left = FE_CONDITION_INIT};

static fe_once once = FE_ONCE_INIT;
static int thread_count;
_Thread_local bool fe_works_alone;

/* A child has none of the threads, and starts its own. */
static void forget_threads(void) {
  pool.lock = (fe_mutex)FE_MUTEX_INIT;
  pool.has_work = (fe_condition)FE_CONDITION_INIT;
  pool.has_left = (fe_condition)FE_CONDITION_INIT;
  pool.current = NULL;
  pool.is_taken = false;
  pool.started_count = 0;
}

static void count_threads(void) {
  /* OpenMP takes a list, for nested regions, and also ignores what it cannot read. */
  fe_text list = fe_text_of(getenv("OMP_NUM_THREADS"));
  uint64_t count;
  if (!list.length || !fe_text_to_count(fe_text_take(&list, ','), &count) || !count) {
    count = (uint64_t)fe_core_count();
  }
  thread_count = count < FE_MAX_THREADS ? (int)count : FE_MAX_THREADS;
  if (!fe_process_watch_forks(NULL, NULL, forget_threads)) thread_count = 1;
}

int fe_thread_count(void) {
  fe_once_run(&once, count_threads);
  return fe_works_alone ? 1 : thread_count;
}

/* Waits briefly for `value` to stop being `old`. */
static void spin_while(_Atomic unsigned *value, unsigned old) {
  const int64_t deadline = fe_monotonic_ns() + SPIN_NS;
  while (atomic_load_explicit(value, memory_order_relaxed) == old && fe_monotonic_ns() < deadline)
    continue;
}

static void take_chunks(work *shared) {
  for (int64_t first; (first = atomic_fetch_add(&shared->next, shared->chunk)) < shared->count;) {
    shared->body(shared->context, first, fe_least(first + shared->chunk, shared->count));
  }
}

static void *serve(void *unused) {
  fe_thread_settle("ferrule-kernel", 0);
  for (unsigned seen = 0;;) {
    spin_while(&pool.generation, seen);
    fe_mutex_lock(&pool.lock);
    while (pool.generation == seen) fe_condition_wait(&pool.has_work, &pool.lock);
    seen = pool.generation;
    work *shared = pool.current;
    if (shared) {
      shared->helper_count++;
      fe_mutex_unlock(&pool.lock);
      take_chunks(shared);
      fe_mutex_lock(&pool.lock);
      if (--shared->helper_count == 0) fe_condition_wake_one(&pool.has_left);
    }
    fe_mutex_unlock(&pool.lock);
  }
  return unused;
}

/* Fewer threads will do if the system refuses one. */
static void start_threads(int count) {
  while (pool.started_count < count && fe_thread_start(serve, NULL, NULL) == FE_OK)
    pool.started_count++;
}

void fe_parallel(int64_t count, int64_t grain, fe_range_body body, void *context) {
  if (count <= grain || fe_thread_count() == 1 || atomic_exchange(&pool.is_taken, true)) {
    if (count > 0) body(context, 0, count);
    return;
  }
  const int64_t grains = fe_divide_up(count, grain);
  const int helpers = (int)fe_least(thread_count, grains) - 1;
  if (pool.started_count < helpers) start_threads(helpers);
  const int64_t chunk = fe_divide_up(grains, (int64_t)thread_count * CHUNKS_PER_THREAD) * grain;
  work shared = {.body = body, .context = context, .count = count, .chunk = chunk};

  fe_mutex_lock(&pool.lock);
  pool.current = &shared;
  pool.generation++;
  fe_mutex_unlock(&pool.lock);
  if (helpers < pool.started_count) {
    for (int i = 0; i < helpers; i++) fe_condition_wake_one(&pool.has_work);
  } else {
    fe_condition_wake_all(&pool.has_work);
  }
  take_chunks(&shared);

  /* Only threads that came in time are waited for. */
  for (unsigned left, before = 0; (left = shared.helper_count) != 0 && left != before;) {
    spin_while(&shared.helper_count, before = left);
  }
  fe_mutex_lock(&pool.lock);
  pool.current = NULL;
  while (shared.helper_count) fe_condition_wait(&pool.has_left, &pool.lock);
  fe_mutex_unlock(&pool.lock);
  pool.is_taken = false;
}
