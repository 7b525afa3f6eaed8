/* The inside of a device. */
#ifndef FE_RUNTIME_DEVICE_H
#define FE_RUNTIME_DEVICE_H

#include <stdatomic.h>

#include "base/status.h"
#include "ferrule/driver.h"
#include "ferrule/ferrule.h"
#include "os/thread.h"
#include "runtime/options.h"

/* What the op layer keeps with a device. */
typedef struct fe_device_guest {
  /* An assert of finished work that the driver cannot know of, until it is forgotten. */
  fe_status (*find_fault)(struct fe_device_guest *guest);
  fe_status (*forget_faults)(struct fe_device_guest *guest);
  void (*destroy)(struct fe_device_guest *guest);
} fe_device_guest;

struct fe_device {
  int index;
  uint32_t ordinal;
  fe_device_info info;
  bool has_tf32;
  const fe_driver_api *api;
  fe_drv_device *handle;

  /* Whoever provides streams and events, the driver or the core, and its handle for this device. */
  const fe_driver_api *queues;
  fe_drv_device *queues_handle;

  struct fe_allocator *allocator;
  fe_generator *generator;
  fe_stream *default_stream;
  struct { /* Under stream_pool.c's lock. There is a ring for each priority. */
    fe_stream *all, *rings[1 - FE_PRIORITY_HIGHEST][32];
    size_t turns[1 - FE_PRIORITY_HIGHEST];
  } pool;
  fe_device_guest *_Atomic guest;
  _Atomic uint64_t held_bytes; /* Taken from the driver. */
  /* The driver has checked indices on streams of its own, so their faults are asserts. */
  atomic_bool has_driver_asserts;

  struct fe_usage_row *usage; /* What other processes see; null if unpublished. */

  fe_mutex lock; /* Guards what follows. */
  fe_condition stream_unpinned;
  fe_stream *streams;
  _Atomic fe_status fault;
  _Atomic fe_fault_kind halting_fault;
  bool is_fault_heard;
  char fault_message[FE_MESSAGE_BYTES];
};

/* Checks what a driver has said of a device, and applies the options to it. */
fe_status fe_device_describe(const fe_driver_api *api, const fe_options *options,
                             fe_device_info *info);

/* On failure, `fe_device_close` cleans up. */
fe_status fe_device_open(fe_device *device, int index, const fe_driver_api *api,
                         const fe_driver_request *request, uint32_t ordinal,
                         const fe_options *options);

/* The allocator must have been destroyed. */
void fe_device_close(fe_device *device);

/* Keeps this thread's last error, from queued work, for the next synchronisation. */
void fe_device_defer_fault(fe_device *device, fe_status status);

/* The same for a failed assert, which halts the device. */
void fe_device_defer_assert(fe_device *device);

fe_status fe_device_report_fault(fe_device *device);

/* Whatever gives the device work, or takes memory from its driver, asks this first. */
static inline fe_status fe_device_check_running(fe_device *device) {
  const bool is_halted = atomic_load_explicit(&device->halting_fault, memory_order_relaxed);
  return __builtin_expect(is_halted, 0) ? fe_device_report_fault(device) : FE_OK;
}

static inline void fe_device_notice_faults(fe_device *device) {
  fe_device_guest *guest = atomic_load_explicit(&device->guest, memory_order_acquire);
  if (guest && guest->find_fault(guest) != FE_OK) fe_device_defer_assert(device);
}

fe_status fe_device_explain_wait(fe_device *device, fe_status status);

/* What a user's wait or query returns, given what the driver's did. */
static inline fe_status fe_device_end_wait(fe_device *device, fe_status status) {
  if (status != FE_OK) return fe_device_explain_wait(device, status);
  fe_device_notice_faults(device);
  return device->fault == FE_OK ? FE_OK : fe_device_report_fault(device);
}

/* Prints a failure that no call has returned. */
void fe_device_say_unheard_fault(fe_device *device);

/* Gives queued work a short time to finish, and says each failure that nobody has heard of. */
void fe_faults_say_unheard(void);

/* Call it once a driver is open: exit handlers run last to first, and this one needs the driver. */
void fe_faults_say_at_exit(void);

#endif
