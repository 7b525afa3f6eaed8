/* Runs the programs of a grid, which threads take in order.
 *
 * A pool of fixed size would not do. On a card, many programs are resident at once, and one may
 * wait for a later one. So when every running program waits, another thread starts. */
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "launch.h"

/* Work that repays starting a thread. */
#define SHARE_NS 200000
/* About as many programs as the largest card holds at once. */
#define MOST_THREADS 4096
#define PATIENT_SPINS 64
#define SLEEPY_SPINS 1024

uint64_t tt_clock_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void tt_fail(tt_program *program, const tt_site *site, fe_fault_kind kind, const char *cause) {
  tt_worker *worker = tt_worker_of(program);
  tt_launch *launch = worker->launch;
  if (!atomic_exchange(&launch->has_failed, true)) {
    launch->fault_kind = kind;
    snprintf(launch->cause, sizeof launch->cause, "%s: program (%u, %u, %u) of Triton kernel %s %s",
             site->place, program->id[0], program->id[1], program->id[2],
             launch->request->kernel->name, cause);
  }
  longjmp(worker->escape, 1);
}

void tt_assert(tt_program *program, const tt_site *site, const uint8_t *conditions, size_t count,
               const char *message) {
  for (size_t i = 0; i < count; i++) {
    if (conditions[i]) continue;
    char cause[384];
    snprintf(cause, sizeof cause, "stopped: Assertion `%s` failed.", message);
    tt_fail(program, site, FE_FAULT_ASSERT, cause);
  }
}

static tt_worker *create_worker(tt_launch *launch) {
  const size_t own_bytes = (sizeof(tt_worker) + 63) / 64 * 64;
  tt_worker *worker = aligned_alloc(64, own_bytes + launch->request->kernel->workspace_bytes);
  if (!worker) return NULL;
  *worker = (tt_worker){.program = launch->common, .launch = launch};
  worker->program.workspace = (char *)worker + own_bytes;
  return worker;
}

/* Runs up to `limit` programs, and returns how many. */
static uint64_t run_programs(tt_worker *worker, uint64_t limit) {
  tt_launch *launch = worker->launch;
  tt_program *program = &worker->program;
  if (setjmp(worker->escape)) return 0;
  uint64_t count = 0;
  for (; count < limit && !launch->has_failed; count++) {
    uint64_t number = launch->next_program++;
    if (number >= launch->program_count) break;
    for (int axis = 0; axis < 3; number /= program->grid[axis++]) {
      program->id[axis] = (uint32_t)(number % program->grid[axis]);
    }
    launch->request->kernel->run(program);
  }
  return count;
}

static void *serve(void *context) {
  tt_worker *worker = context;
  run_programs(worker, UINT64_MAX);
  pthread_mutex_lock(&worker->launch->lock);
  worker->launch->running_count--;
  pthread_mutex_unlock(&worker->launch->lock);
  return NULL;
}

/* Under the lock. False if the system has no room for another thread. */
static bool recruit(tt_launch *launch) {
  tt_worker *worker = create_worker(launch);
  if (!worker || pthread_create(&worker->thread, NULL, serve, worker)) {
    free(worker);
    return false;
  }
  worker->next = launch->recruits;
  launch->recruits = worker;
  launch->running_count++;
  return true;
}

static uint64_t unstarted_count(const tt_launch *launch) {
  const uint64_t next = launch->next_program;
  return next < launch->program_count ? launch->program_count - next : 0;
}

void tt_wait(tt_program *program) {
  tt_worker *worker = tt_worker_of(program);
  tt_launch *launch = worker->launch;
  if (launch->has_failed) longjmp(worker->escape, 1);
  if (++worker->spin_count < PATIENT_SPINS) return;
  pthread_mutex_lock(&launch->lock);
  launch->waiting_count += worker->spin_count == PATIENT_SPINS;
  const bool is_stuck = launch->waiting_count == launch->running_count && unstarted_count(launch);
  const bool is_hopeless = is_stuck && launch->running_count < MOST_THREADS && !recruit(launch);
  pthread_mutex_unlock(&launch->lock);
  if (is_hopeless) {
    tt_fail(program, &(tt_site){.place = "the host cannot start another thread"}, FE_FAULT_ASSERT,
            "waits for a program that has not begun");
  }
  if (worker->spin_count < SLEEPY_SPINS) {
    sched_yield();
  } else {
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
  }
}

void tt_stop_waiting(tt_program *program) {
  tt_worker *worker = tt_worker_of(program);
  if (worker->spin_count >= PATIENT_SPINS) {
    pthread_mutex_lock(&worker->launch->lock);
    worker->launch->waiting_count--;
    pthread_mutex_unlock(&worker->launch->lock);
  }
  worker->spin_count = 0;
}

/* Starts as many threads as the remaining programs are worth. */
static void share_out(tt_launch *launch) {
  const double left = (double)unstarted_count(launch);
  const double shares = left * (double)launch->request->kernel->program_ns / SHARE_NS;
  pthread_mutex_lock(&launch->lock);
  for (int count = launch->running_count + 1;
       count <= launch->request->thread_count && count <= left && count <= shares; count++) {
    if (!recruit(launch)) break;
  }
  pthread_mutex_unlock(&launch->lock);
}

static void run_grid(tt_worker *own) {
  tt_launch *launch = own->launch;
  for (uint64_t batch = 1; unstarted_count(launch) && !launch->has_failed; batch *= 2) {
    share_out(launch);
    const uint64_t start_ns = tt_clock_ns(), count = run_programs(own, batch);
    if (count) launch->request->kernel->program_ns = (int64_t)((tt_clock_ns() - start_ns) / count);
  }
  pthread_mutex_lock(&launch->lock);
  launch->running_count--;
  for (tt_worker *worker; (worker = launch->recruits); free(worker)) {
    launch->recruits = worker->next;
    pthread_mutex_unlock(&launch->lock);
    pthread_join(worker->thread, NULL);
    pthread_mutex_lock(&launch->lock);
  }
  pthread_mutex_unlock(&launch->lock);
}

void tt_launch_grid(const void *const *buffers, const int64_t *integers, const double *reals,
                    fe_status *out_status) {
  const tt_request *request = (const tt_request *)integers;
  const size_t count = (size_t)request->kernel->pointer_count;
  tt_launch launch = {.request = request,
                      .program_count = 1,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .running_count = 1};
  *out_status = fe_device_get((int)request->device_index, &launch.device);
  if (*out_status != FE_OK) return;
  uint64_t *pointers = calloc(count + 1, sizeof *pointers);
  launch.storages = calloc(count + 1, sizeof *launch.storages);
  launch.common = (tt_program){.pointers = pointers,
                               .integers = (const int64_t *)(request->pointers + count),
                               .reals = reals};
  for (int axis = 0; axis < 3; axis++) {
    launch.program_count *= launch.common.grid[axis] = (uint32_t)request->grid[axis];
  }
  tt_worker *own = pointers && launch.storages ? create_worker(&launch) : NULL;
  for (size_t i = 0; own && i < count; i++) {
    const tt_pointer *given = &request->pointers[i];
    pointers[i] = given->buffer < 0 ? (uint64_t)given->address : (uintptr_t)buffers[given->buffer];
    if (given->storage_bytes < 0) continue;
    launch.storages[i] =
        (tt_region){pointers[i] - (uint64_t)given->offset_bytes, (uint64_t)given->storage_bytes};
  }
  if (own) run_grid(own);
  if (!own || launch.has_failed) {
    *out_status = fe_device_raise_fault(
        launch.device, own ? launch.fault_kind : FE_FAULT_ASSERT,
        own ? launch.cause : "the host has no memory for the blocks of a Triton kernel");
  }
  free(own);
  free(launch.storages);
  free(pointers);
}
