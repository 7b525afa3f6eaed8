#include "runtime/thread_streams.h"

#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "ferrule/activity.h"
#include "runtime/device.h"

#define FILL_CHUNK_BYTES (64 * FE_KIB)

/* One record of an event. Waiters hold on to it, since the event may be recorded again. */
typedef struct marker {
  int reference_count;
  bool is_reached;
  int64_t reached_ns;
} marker;

typedef struct command {
  struct command *next;
  enum { COPY, FILL, CALL, REACH, AWAIT } kind;
  union {
    struct {
      fe_copy_kind kind;
      uint64_t dst, src;
      size_t size_bytes;
    } copy;
    struct {
      fe_addr dst;
      uint8_t pattern[8];
      size_t pattern_bytes, size_bytes;
    } fill;
    struct {
      void (*function)(void *);
      void *argument;
    } call;
    marker *marker;
  };
} command;

struct fe_drv_stream {
  fe_device *device;
  int priority;
  /* Atomic so that an idle stream, the usual case, is seen without the lock. */
  _Atomic uint64_t queued_count, finished_count;
  int reference_count;
  fe_drv_stream *next;
  command *head, *tail;
  fe_condition has_work;
  fe_thread worker; /* Started by the first command: frameworks create streams by the dozen. */
  bool has_worker;
};

struct fe_drv_event {
  marker *latest;
};

/* One lock for every stream and marker. It is never held while work runs. */
static fe_mutex lock = FE_MUTEX_INIT;
static fe_condition progress = FE_CONDITION_INIT;
static fe_drv_stream *all_streams;

static void release_marker(marker *marker) {
  if (marker && !--marker->reference_count) free(marker);
}

static fe_status run_fill(const fe_device *device, const command *work) {
  const size_t size_bytes = work->fill.size_bytes, pattern_bytes = work->fill.pattern_bytes;
  if (device->api->fill) {
    return device->api->fill(device->handle, work->fill.dst, work->fill.pattern, pattern_bytes,
                             size_bytes);
  }
  uint8_t chunk[FILL_CHUNK_BYTES];
  for (size_t i = 0; i < fe_min_size(size_bytes, sizeof chunk); i++) {
    chunk[i] = work->fill.pattern[i & (pattern_bytes - 1)];
  }
  for (size_t done = 0; done < size_bytes; done += sizeof chunk) {
    FE_TRY(device->api->copy(device->handle, FE_COPY_UPLOAD, work->fill.dst + done,
                             (uintptr_t)chunk, fe_min_size(size_bytes - done, sizeof chunk)));
  }
  return FE_OK;
}

static void run_unlocked(fe_device *device, const command *work) {
  const unsigned mark = fe_failure_mark();
  const int64_t token = fe_device_begin_work(device);
  fe_status status = FE_OK;
  if (work->kind == COPY) {
    status = device->api->copy(device->handle, work->copy.kind, work->copy.dst, work->copy.src,
                               work->copy.size_bytes);
  } else if (work->kind == FILL) {
    status = run_fill(device, work);
  } else {
    work->call.function(work->call.argument);
  }
  fe_device_end_work(device, token);
  if (status == FE_OK) return;
  fe_device_defer_fault(device, fe_fail_unless_explained(status, mark, "a copy or fill"));
}

static void run(fe_drv_stream *stream, const command *work) {
  if (work->kind == REACH) {
    work->marker->reached_ns = fe_monotonic_ns();
    work->marker->is_reached = true;
    release_marker(work->marker);
  } else if (work->kind == AWAIT) {
    while (!work->marker->is_reached) fe_condition_wait(&progress, &lock);
    release_marker(work->marker);
  } else {
    fe_mutex_unlock(&lock);
    run_unlocked(stream->device, work);
    fe_mutex_lock(&lock);
  }
}

static void *serve(void *argument) {
  fe_drv_stream *stream = argument;
  /* A thread may lower its own priority but not raise it, so the highest keeps the process's. */
  fe_thread_settle("ferrule-stream", stream->priority - FE_PRIORITY_HIGHEST);
  fe_mutex_lock(&lock);
  while (stream->head || stream->reference_count) {
    command *work = stream->head;
    if (!work) {
      fe_condition_wait(&stream->has_work, &lock);
      continue;
    }
    stream->head = work->next;
    run(stream, work);
    free(work);
    stream->finished_count++;
    fe_condition_wake_all(&progress);
  }
  fe_mutex_unlock(&lock);
  return NULL;
}

static fe_status enqueue_locked(fe_drv_stream *stream, command work) {
  if (!stream->has_worker) FE_TRY(fe_thread_start(serve, stream, &stream->worker));
  stream->has_worker = true;
  command *queued = malloc(sizeof *queued);
  if (!queued) return fe_fail(FE_NO_HOST_MEMORY, "no memory to queue work on a stream");
  *queued = work;
  if (work.kind == REACH || work.kind == AWAIT) work.marker->reference_count++;
  *(stream->head ? &stream->tail->next : &stream->head) = queued;
  stream->tail = queued;
  stream->queued_count++;
  fe_condition_wake_one(&stream->has_work);
  return FE_OK;
}

static fe_status enqueue(fe_drv_stream *stream, command work) {
  FE_MUTEX_HOLD(&lock);
  return enqueue_locked(stream, work);
}

static fe_status stream_create(fe_drv_device *device, int priority, fe_drv_stream **out_stream) {
  fe_drv_stream *stream = malloc(sizeof *stream);
  if (!stream) return fe_fail(FE_NO_HOST_MEMORY, "no memory for a stream");
  FE_MUTEX_HOLD(&lock);
  *stream = (fe_drv_stream){.device = (fe_device *)device,
                            .priority = priority,
                            .reference_count = 1,
                            .next = all_streams,
                            .has_work = FE_CONDITION_INIT};
  all_streams = stream;
  *out_stream = stream;
  return FE_OK;
}

static fe_status stream_import(fe_drv_device *device, uintptr_t native,
                               fe_drv_stream **out_stream) {
  FE_MUTEX_HOLD(&lock);
  fe_drv_stream *stream = all_streams;
  while (stream && ((uintptr_t)stream != native || stream->device != (fe_device *)device)) {
    stream = stream->next;
  }
  if (stream) stream->reference_count++;
  *out_stream = stream;
  if (stream) return FE_OK;
  return fe_fail(FE_INVALID_ARGUMENT, "0x%zx is not the native handle of a stream of device %d",
                 (size_t)native, ((fe_device *)device)->index);
}

static uintptr_t stream_export(fe_drv_stream *stream) { return (uintptr_t)stream; }

static void stream_destroy(fe_drv_stream *stream) {
  fe_mutex_lock(&lock);
  const bool is_last = !--stream->reference_count;
  if (is_last) {
    fe_drv_stream **link = &all_streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    fe_condition_wake_one(&stream->has_work);
  }
  fe_mutex_unlock(&lock);
  if (!is_last) return;
  if (stream->has_worker) fe_thread_join(stream->worker);
  free(stream);
}

static fe_status stream_query(fe_drv_stream *stream, bool *out_is_idle) {
  const uint64_t target = stream->queued_count;
  *out_is_idle = stream->finished_count >= target;
  return FE_OK;
}

static fe_status stream_synchronize(fe_drv_stream *stream) {
  const uint64_t target = stream->queued_count;
  if (stream->finished_count >= target) return FE_OK;
  FE_MUTEX_HOLD(&lock);
  while (stream->finished_count < target) fe_condition_wait(&progress, &lock);
  return FE_OK;
}

static fe_status stream_copy(fe_drv_stream *stream, fe_copy_kind kind, uint64_t dst, uint64_t src,
                             size_t size_bytes) {
  return enqueue(stream, (command){.kind = COPY, .copy = {kind, dst, src, size_bytes}});
}

static fe_status stream_fill(fe_drv_stream *stream, fe_addr dst, const void *pattern,
                             size_t pattern_bytes, size_t size_bytes) {
  command work = {.kind = FILL, .fill = {dst, {0}, pattern_bytes, size_bytes}};
  memcpy(work.fill.pattern, pattern, pattern_bytes);
  return enqueue(stream, work);
}

static fe_status stream_call(fe_drv_stream *stream, void (*function)(void *), void *argument) {
  return enqueue(stream, (command){.kind = CALL, .call = {function, argument}});
}

static fe_status stream_wait(fe_drv_stream *stream, fe_drv_event *event) {
  FE_MUTEX_HOLD(&lock);
  if (event->latest->is_reached) return FE_OK;
  return enqueue_locked(stream, (command){.kind = AWAIT, .marker = event->latest});
}

static fe_status event_create(fe_drv_device *device, bool is_timed, fe_drv_event **out_event) {
  (void)device, (void)is_timed;
  *out_event = calloc(1, sizeof **out_event);
  return *out_event ? FE_OK : fe_fail(FE_NO_HOST_MEMORY, "no memory for an event");
}

static void event_destroy(fe_drv_event *event) {
  FE_MUTEX_HOLD(&lock);
  release_marker(event->latest);
  free(event);
}

static fe_status event_record(fe_drv_event *event, fe_drv_stream *stream) {
  marker *fresh = malloc(sizeof *fresh);
  if (!fresh) return fe_fail(FE_NO_HOST_MEMORY, "no memory to record an event");
  FE_MUTEX_HOLD(&lock);
  const bool is_idle = stream->finished_count == stream->queued_count;
  *fresh = (marker){.reference_count = 1, .is_reached = is_idle, .reached_ns = fe_monotonic_ns()};
  const fe_status status =
      is_idle ? FE_OK : enqueue_locked(stream, (command){.kind = REACH, .marker = fresh});
  release_marker(status == FE_OK ? event->latest : fresh);
  if (status == FE_OK) event->latest = fresh;
  return status;
}

static fe_status event_query(fe_drv_event *event, bool *out_is_done) {
  FE_MUTEX_HOLD(&lock);
  *out_is_done = event->latest->is_reached;
  return FE_OK;
}

static fe_status event_synchronize(fe_drv_event *event) {
  FE_MUTEX_HOLD(&lock);
  marker *awaited = event->latest;
  awaited->reference_count++;
  while (!awaited->is_reached) fe_condition_wait(&progress, &lock);
  release_marker(awaited);
  return FE_OK;
}

static fe_status event_elapsed(fe_drv_event *start, fe_drv_event *end, double *out_ms) {
  FE_MUTEX_HOLD(&lock);
  *out_ms = (double)(end->latest->reached_ns - start->latest->reached_ns) / 1e6;
  return FE_OK;
}

#define LIST(entry) .entry = (entry),
const fe_driver_api fe_thread_streams = {FE_STREAM_ENTRIES(LIST)};
