/* Threads, and how they exclude and wake each other. */
#ifndef FE_OS_THREAD_H
#define FE_OS_THREAD_H

#include <pthread.h>

#include "ferrule/base.h"

/* For all but the hottest paths, which take an `fe_lock`. None of these needs destroying. */
typedef pthread_mutex_t fe_mutex;
#define FE_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER

void fe_mutex_contend(fe_mutex *mutex);

static inline void fe_mutex_lock(fe_mutex *mutex) {
  if (pthread_mutex_trylock(mutex) != 0) fe_mutex_contend(mutex);
}
static inline void fe_mutex_unlock(fe_mutex *mutex) { pthread_mutex_unlock(mutex); }

static inline void fe_mutex_leave(fe_mutex *const *held) { fe_mutex_unlock(*held); }

/* Locks until the block is left, by any path. A returned value is worked out before that. */
#define FE_MUTEX_HOLD(mutex)                                                     \
  fe_mutex *const held_mutex __attribute__((cleanup(fe_mutex_leave))) = (mutex); \
  fe_mutex_lock(held_mutex)

typedef pthread_cond_t fe_condition;
#define FE_CONDITION_INIT PTHREAD_COND_INITIALIZER

void fe_condition_wait(fe_condition *condition, fe_mutex *held);
static inline void fe_condition_wake_one(fe_condition *condition) {
  pthread_cond_signal(condition);
}
static inline void fe_condition_wake_all(fe_condition *condition) {
  pthread_cond_broadcast(condition);
}

typedef pthread_once_t fe_once;
#define FE_ONCE_INIT PTHREAD_ONCE_INIT

static inline void fe_once_run(fe_once *once, void (*function)(void)) {
  pthread_once(once, function);
}

typedef pthread_t fe_thread;

/* Starts a thread that leaves signals to the program's own. With a null `out_thread` it is never
 * joined. */
fe_status fe_thread_start(void *(*run)(void *), void *argument, fe_thread *out_thread);
void fe_thread_join(fe_thread thread);

/* Names the calling thread, and lowers its priority by so many steps. */
void fe_thread_settle(const char *name, int niceness);

/* The number by which the system's tools know the calling thread. */
uint32_t fe_thread_id(void);

/* With 0, merely lets another thread run. */
void fe_thread_sleep(int64_t span_ns);

/* How long the calling thread has been ready to run, but without a core; 0 if that is unknown. */
int64_t fe_thread_delay_ns(void);

/* How many cores this process may use. */
int fe_core_count(void);

/* Holds a block from `malloc` for each thread, and frees it when the thread ends. */
typedef pthread_key_t fe_thread_slot;

void fe_thread_slot_create(fe_thread_slot *out_slot);
static inline void *fe_thread_slot_get(fe_thread_slot slot) { return pthread_getspecific(slot); }

/* Takes ownership of `block`, even on failure, and frees the one that it replaces. */
bool fe_thread_slot_put(fe_thread_slot slot, void *block);

#endif
