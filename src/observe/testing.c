/* What a runner of tests learns of a test's memory, faults and refusals. */
#include "ferrule/testing.h"

#include <stdio.h>
#include <stdlib.h>

#include "memory/allocator.h"
#include "observe/watchers.h"
#include "os/file.h"
#include "runtime/stream.h"
#include "runtime/watch.h"

static fe_mutex lock = FE_MUTEX_INIT;
static atomic_bool is_metering;
static uint64_t limit_bytes;
static struct {
  int64_t start_bytes;
  fe_meter_reading reading;
} meters[FE_MAX_DEVICES];

static int64_t allocated_bytes(const fe_device *device) {
  return fe_allocator_stats(device->allocator).allocated_bytes.all.current;
}

void fe_test_start_meter(uint64_t budget_bytes) {
  if (fe_runtime_is_forked()) return;
  for (int i = 0; i < FE_MAX_DEVICES; i++) {
    const int64_t start_bytes = i < fe_open_device_count() ? allocated_bytes(fe_open_device(i)) : 0;
    FE_MUTEX_HOLD(&lock);
    limit_bytes = budget_bytes;
    meters[i].start_bytes = start_bytes;
    meters[i].reading = (fe_meter_reading){0};
  }
  is_metering = true;
  fe_watchers_refresh();
}

void fe_test_stop_meter(void) {
  if (atomic_exchange(&is_metering, false) && !fe_runtime_is_forked()) fe_watchers_refresh();
}

fe_meter_reading fe_test_read_meter(int device_index) {
  FE_MUTEX_HOLD(&lock);
  const bool is_known = device_index >= 0 && device_index < FE_MAX_DEVICES;
  return is_known ? meters[device_index].reading : (fe_meter_reading){0};
}

static uint64_t above_start(const fe_device *device, uint64_t size_bytes) {
  const uint64_t start_bytes = (uint64_t)meters[device->index].start_bytes;
  return size_bytes > start_bytes ? size_bytes - start_bytes : 0;
}

static bool refuses_allocation(const fe_device *device, size_t size_bytes) {
  const uint64_t total_bytes = (uint64_t)allocated_bytes(device) + size_bytes;
  FE_MUTEX_HOLD(&lock);
  if (above_start(device, total_bytes) <= limit_bytes) return false;
  meters[device->index].reading.refused_bytes = above_start(device, total_bytes);
  return true;
}

static void hear(const fe_deed *deed) {
  if (deed->kind != FE_DEED_ALLOCATED || !deed->address) return;
  const fe_device *device = deed->stream->device;
  const uint64_t total_bytes = (uint64_t)allocated_bytes(device);
  FE_MUTEX_HOLD(&lock);
  uint64_t *peak_bytes = &meters[device->index].reading.peak_bytes;
  if (above_start(device, total_bytes) > *peak_bytes)
    *peak_bytes = above_start(device, total_bytes);
}

static bool is_wanted(const fe_options *options) {
  (void)options;
  return is_metering;
}

static void stop(void) { is_metering = false; }

static const fe_watcher watcher = {is_wanted, .hear = hear,
                                   .refuses_allocation = refuses_allocation, .stop = stop};
FE_ADD_WATCHER(FE_WATCHER_READS, watcher)

static bool has_heard_fault(fe_device *device) {
  FE_MUTEX_HOLD(&device->lock);
  return device->fault != FE_OK && device->is_fault_heard;
}

fe_status fe_test_find_unheard_fault(fe_device *device) {
  FE_TRY(fe_device_check(device));
  const bool was_heard = has_heard_fault(device);
  const fe_status status = fe_device_synchronize(device);
  if (status == FE_OK) return FE_OK;
  /* The race check must still know that the next test's work comes after this one's. */
  if (fe_stream_drain_all(device) == FE_OK) FE_WATCH(FE_DEED_DEVICE_DRAINED, .device = device);
  return was_heard ? FE_OK : status;
}

void fe_test_note_refusal(const char *message) {
  const char *path = getenv("FERRULE_REFUSALS");
  /* The runner has made the file. A child that outlives it must not leave another. */
  FILE *file = path && message && fe_path_exists(path) ? fopen(path, "ae") : NULL;
  if (!file) return;
  fwrite(message, 1, strlen(message) + 1, file);
  fclose(file);
}
