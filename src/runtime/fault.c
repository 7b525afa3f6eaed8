/* Keeping the failures of a device's work until someone hears of them. */
#include <stdio.h>
#include <stdlib.h>

#include "base/message.h"
#include "base/units.h"
#include "runtime/assertions.h"
#include "runtime/capture.h"
#include "runtime/stream.h"

/* A stream may be stuck behind a callback that will never return. */
#define EXIT_WAIT_NS 2000000000

/* The first failure is the cause of the rest, but gives way to one that lasts longer. */
static bool keep(fe_device *device, fe_status status, fe_fault_kind kind, const char *cause) {
  FE_MUTEX_HOLD(&device->lock);
  const bool is_kept =
      device->fault == FE_OK || (device->fault != FE_DEVICE_LOST &&
                                 (status == FE_DEVICE_LOST || (kind && !device->halting_fault)));
  if (!is_kept) return false;
  snprintf(device->fault_message, sizeof device->fault_message, "%s", cause);
  device->is_fault_heard = false;
  device->fault = status;
  if (kind) device->halting_fault = kind;
  return true;
}

void fe_device_defer_fault(fe_device *device, fe_status status) {
  keep(device, status, FE_FAULT_NONE, fe_last_error());
}

void fe_device_defer_assert(fe_device *device) {
  keep(device, FE_DEVICE_FAULT, FE_FAULT_ASSERT, fe_last_error());
}

static fe_status report(fe_device *device, bool is_new) {
  FE_MUTEX_HOLD(&device->lock);
  const fe_status status = device->fault;
  if (status != FE_OK) {
    if (is_new) {
      fe_fail(status, "%s", device->fault_message);
    } else {
      fe_fail(status, "%s (in work queued earlier on device %d)", device->fault_message,
              device->index);
    }
    if (status == FE_DEVICE_FAULT) fe_failure_set_kind(device->halting_fault);
    device->is_fault_heard |= !fe_stream_is_in_callback();
  }
  if (status != FE_DEVICE_LOST && !device->halting_fault) device->fault = FE_OK;
  return status;
}

fe_status fe_device_report_fault(fe_device *device) { return report(device, false); }

static bool keep_driver_assert(fe_device *device, fe_status status) {
  const bool is_assert = status == FE_DEVICE_FAULT && device->has_driver_asserts;
  if (is_assert) fe_device_defer_assert(device);
  return is_assert;
}

fe_status fe_device_explain_wait(fe_device *device, fe_status status) {
  return keep_driver_assert(device, status) ? fe_device_report_fault(device) : status;
}

fe_status fe_device_raise_fault(fe_device *device, fe_fault_kind kind, const char *cause) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(cause);
  if (kind != FE_FAULT_ASSERT && kind != FE_FAULT_ILLEGAL_ADDRESS) {
    return fe_fail(FE_INVALID_ARGUMENT, "%d is not a kind of fault", (int)kind);
  }
  fe_device_notice_faults(device); /* One in finished work came first. */
  return report(device, keep(device, FE_DEVICE_FAULT, kind, cause));
}

static fe_status refuse_reset(const fe_device *device, fe_status status) {
  return fe_fail_within(status, "device %d cannot be reset; only a new process can use it again",
                        device->index);
}

fe_status fe_device_reset_fault(fe_device *device) {
  FE_TRY(fe_device_check(device));
  FE_TRY(fe_stream_check_may_wait());
  FE_TRY(fe_capture_forbid_device(device, "reset a device"));
  /* A driver returns a failure of its streams' work once, and that ends the wait early. */
  fe_status status = fe_stream_drain_all(device);
  for (int i = 0; status == FE_DEVICE_FAULT && i < FE_MAX_STREAMS; i++) {
    status = fe_stream_drain_all(device);
  }
  if (status != FE_OK) return refuse_reset(device, status);
  if (device->fault == FE_DEVICE_LOST) return refuse_reset(device, fe_device_report_fault(device));
  fe_assertions_forget(device);
  fe_device_guest *guest = device->guest;
  if (guest) FE_TRY(guest->forget_faults(guest));
  FE_MUTEX_HOLD(&device->lock);
  device->halting_fault = FE_FAULT_NONE;
  device->fault = FE_OK;
  return FE_OK;
}

void fe_device_say_unheard_fault(fe_device *device) {
  fe_device_notice_faults(device);
  fe_assertions_judge(device);
  FE_MUTEX_HOLD(&device->lock);
  if (device->fault == FE_OK || device->is_fault_heard) return;
  const fe_fault_kind kind = device->halting_fault;
  fe_say("device %d met %s, and the program never waited to hear of it: %s", device->index,
         kind == FE_FAULT_ASSERT            ? "a device-side assert"
         : kind == FE_FAULT_ILLEGAL_ADDRESS ? "an illegal memory access"
                                            : "a failure",
         device->fault_message);
  device->is_fault_heard = true;
}

static bool is_worth_waiting(void *deadline_ns) {
  return !fe_running_callback_count || fe_monotonic_ns() < *(int64_t *)deadline_ns;
}

void fe_faults_say_unheard(void) {
  if (fe_runtime.is_forked) return;
  int64_t deadline_ns = fe_monotonic_ns() + EXIT_WAIT_NS;
  for (int i = 0; i < fe_runtime.device_count; i++) {
    fe_device *device = &fe_runtime.devices[i];
    /* Only ops leave checks in a queue. */
    if (device->guest && !device->halting_fault) {
      keep_driver_assert(device, fe_stream_await_all(device, is_worth_waiting, &deadline_ns));
    }
    fe_device_say_unheard_fault(device);
  }
}

void fe_faults_say_at_exit(void) {
  static atomic_flag is_registered = ATOMIC_FLAG_INIT;
  if (!atomic_flag_test_and_set(&is_registered)) atexit(fe_faults_say_unheard);
}
