/* A launch in progress, and the threads that run its programs. */
#ifndef FE_TRITON_LAUNCH_H
#define FE_TRITON_LAUNCH_H

#include <pthread.h>
#include <setjmp.h>

#include "ferrule/ferrule.h"
#include "kernel.h"

typedef struct tt_region {
  uint64_t start, size_bytes;
} tt_region;

/* How python/ferrule/triton/launch.py describes a pointer argument. */
typedef struct tt_pointer {
  int64_t buffer;  /* Which of the op's tensors it is, or -1 for the bare `address`. */
  int64_t address; /* Also of a tensor, which the op may have copied. */
  /* How far it lies into its storage, and that storage's size, or -1 if that is not known. */
  int64_t offset_bytes, storage_bytes;
} tt_pointer;

/* The op's list of integers. The kernel's own follow the pointers. */
typedef struct tt_request {
  tt_kernel *kernel;
  int64_t device_index, thread_count, is_captured, grid[3];
  tt_pointer pointers[];
} tt_request;

typedef struct tt_launch {
  const tt_request *request;
  fe_device *device;
  tt_program common;
  tt_region *storages; /* Of each pointer argument. */
  uint64_t program_count;
  _Atomic uint64_t next_program;
  _Atomic bool has_failed;

  pthread_mutex_t lock; /* Over the rest. */
  struct tt_worker *recruits;
  int running_count, waiting_count;
  fe_fault_kind fault_kind;
  char cause[768];
} tt_launch;

#define TT_REMEMBERED_BLOCKS 4

typedef struct tt_worker {
  tt_program program;
  tt_launch *launch;
  jmp_buf escape;
  uint64_t spin_count;
  /* Where pointers of no known origin have led. */
  tt_region blocks[TT_REMEMBERED_BLOCKS];
  unsigned found_count;
  pthread_t thread;
  struct tt_worker *next;
} tt_worker;

static inline tt_worker *tt_worker_of(tt_program *program) { return (tt_worker *)program; }

/* Ends the launch, with a cause that goes on to name the kernel, the program and the site. */
_Noreturn void tt_fail(tt_program *program, const tt_site *site, fe_fault_kind kind,
                       const char *cause);

/* The region that holds an item, or else the launch ends. `verb` says what the access does. */
tt_region tt_locate(tt_program *program, const tt_access *access, uint64_t address,
                    const char *verb);

static inline bool tt_region_holds(tt_region region, uint64_t address, size_t size_bytes) {
  return size_bytes <= region.size_bytes &&
         address - region.start <= region.size_bytes - size_bytes;
}

static inline void *tt_memory_at(uint64_t address) {
  return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The entry that `ferrule::launch` calls. */
TT_API void tt_launch_grid(const void *const *buffers, const int64_t *integers, const double *reals,
                           fe_status *out_status);

#endif
