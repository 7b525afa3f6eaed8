#include "runtime/stream.h"

#include "base/units.h"
#include "ferrule/forecast.h"
#include "runtime/capture.h"
#include "runtime/wait.h"
#include "runtime/watch.h"

fe_handle_table fe_stream_table = FE_HANDLE_TABLE(fe_stream, "stream", FE_MAX_STREAMS);

static _Atomic uint64_t last_serial;
static uint32_t last_numbers[FE_MAX_DEVICES]; /* Each under its device's lock. */
static _Thread_local struct {
  fe_stream *stream;
  uint64_t serial;
} current[FE_MAX_DEVICES];

/* Takes ownership of `queue`. */
static fe_status wrap(fe_device *device, fe_drv_stream *queue, int priority, uintptr_t native,
                      fe_stream **out_stream) {
  void *slot;
  const fe_status status = fe_handle_create(&fe_stream_table, &slot);
  if (status != FE_OK) {
    device->queues->stream_destroy(queue);
    return status;
  }
  fe_stream *stream = slot;
  stream->device = device;
  stream->queue = queue;
  stream->sink = &fe_queue_sink;
  stream->native = native;
  stream->serial = ++last_serial;
  stream->priority = priority;
  fe_mutex_lock(&device->lock);
  const fe_stream *twin = device->streams;
  while (twin && twin->native != native) twin = twin->next;
  if (!device->streams) last_numbers[device->index] = 0;
  stream->number = twin ? twin->number : native ? ++last_numbers[device->index] : 0;
  stream->next = device->streams;
  device->streams = stream;
  fe_mutex_unlock(&device->lock);
  *out_stream = stream;
  return FE_OK;
}

fe_status fe_stream_create_default(fe_device *device) {
  fe_drv_stream *queue;
  FE_TRY(device->queues->stream_create(device->queues_handle, FE_PRIORITY_NORMAL, &queue));
  return wrap(device, queue, FE_PRIORITY_NORMAL, 0, &device->default_stream);
}

fe_status fe_stream_create(fe_device *device, int priority, fe_stream **out_stream) {
  FE_REQUIRE_POINTER(out_stream);
  *out_stream = NULL;
  FE_TRY(fe_device_check(device));
  priority = fe_stream_clamp_priority(priority);
  fe_drv_stream *queue;
  FE_TRY(device->queues->stream_create(device->queues_handle, priority, &queue));
  FE_TRY(wrap(device, queue, priority, device->queues->stream_export(queue), out_stream));
  /* A dry run has no platform beneath it: its stand-ins hand out the stream itself. */
  if (fe_forecast_rates()) {
    FE_MUTEX_HOLD(&device->lock);
    (*out_stream)->native = (uintptr_t)*out_stream;
  }
  return FE_OK;
}

fe_status fe_stream_adopt(fe_device *device, uintptr_t native, fe_stream **out_stream) {
  FE_REQUIRE_POINTER(out_stream);
  *out_stream = NULL;
  FE_TRY(fe_device_check(device));
  const fe_driver_api *queues = device->queues;
  const uintptr_t imported = native ? native : queues->stream_export(device->default_stream->queue);
  fe_drv_stream *queue;
  FE_TRY(queues->stream_import(device->queues_handle, imported, &queue));
  fe_stream *original = fe_stream_pin(device, native);
  const int priority = original ? original->priority : FE_PRIORITY_NORMAL;
  fe_stream_unpin(original);
  return wrap(device, queue, priority, native, out_stream);
}

static fe_status destroy(fe_stream *stream) {
  fe_device *device = stream->device;
  const fe_status status = device->queues->stream_synchronize(stream->queue);
  fe_mutex_lock(&device->lock);
  while (stream->pin_count) fe_condition_wait(&device->stream_unpinned, &device->lock);
  fe_stream **link = &device->streams;
  while (*link && *link != stream) link = &(*link)->next;
  const bool is_listed = *link != NULL;
  if (is_listed) *link = stream->next;
  fe_mutex_unlock(&device->lock);
  if (!is_listed) return fe_handle_reject(&fe_stream_table, stream);
  device->queues->stream_destroy(stream->queue);
  stream->serial = 0;
  fe_handle_destroy(&fe_stream_table, stream);
  return status;
}

fe_status fe_stream_destroy(fe_stream *stream) {
  if (!stream || fe_runtime.is_forked) return FE_OK;
  FE_TRY(fe_stream_check(stream));
  FE_TRY(fe_stream_check_may_wait());
  if (stream == stream->device->default_stream || stream->is_pooled) {
    return fe_fail(FE_INVALID_ARGUMENT, "a default stream or a pooled one cannot be destroyed");
  }
  FE_TRY(fe_capture_forbid_stream(stream, "destroy a stream"));
  FE_WATCH(FE_DEED_STREAM_DESTROY, .stream = stream);
  return destroy(stream);
}

void fe_stream_destroy_all(fe_device *device) {
  while (device->streams) destroy(device->streams);
  device->default_stream = NULL;
}

fe_status fe_stream_default(fe_device *device, fe_stream **out_stream) {
  FE_REQUIRE_POINTER(out_stream);
  FE_TRY(fe_device_check(device));
  *out_stream = device->default_stream;
  return FE_OK;
}

fe_status fe_stream_current(fe_device *device, fe_stream **out_stream) {
  FE_REQUIRE_POINTER(out_stream);
  FE_TRY(fe_device_check(device));
  fe_stream *stream = current[device->index].stream;
  const bool is_set = stream && stream->serial == current[device->index].serial;
  *out_stream = is_set ? stream : device->default_stream;
  return FE_OK;
}

fe_status fe_stream_set_current(fe_stream *stream) {
  FE_TRY(fe_stream_check(stream));
  current[stream->device->index].stream = stream;
  current[stream->device->index].serial = stream->serial;
  return FE_OK;
}

fe_device *fe_stream_device(const fe_stream *stream) {
  return fe_handle_is_live(&fe_stream_table, stream) ? stream->device : NULL;
}

int fe_stream_priority(const fe_stream *stream) {
  return fe_handle_is_live(&fe_stream_table, stream) ? stream->priority : 0;
}

uintptr_t fe_stream_native(const fe_stream *stream) {
  return fe_handle_is_live(&fe_stream_table, stream) ? stream->native : 0;
}

fe_status fe_stream_query(fe_stream *stream, bool *out_is_idle) {
  FE_TRY(fe_stream_check(stream));
  FE_REQUIRE_POINTER(out_is_idle);
  FE_TRY(fe_capture_forbid_stream(stream, "query a stream"));
  const fe_status status = stream->device->queues->stream_query(stream->queue, out_is_idle);
  if (status == FE_OK && *out_is_idle) FE_WATCH(FE_DEED_HOST_WAIT, .stream = stream);
  return fe_device_end_wait(stream->device, status);
}

__attribute__((cold, noinline)) static fe_status await_watched(fe_stream *stream, fe_wait_poll poll,
                                                               void *context) {
  const int64_t begin_ns = fe_monotonic_ns();
  const fe_status status = fe_wait_for_stream(stream, poll, context);
  if (status == FE_OK) FE_WATCH(FE_DEED_HOST_WAIT, .stream = stream, .begin_ns = begin_ns);
  return fe_device_end_wait(stream->device, status);
}

fe_status fe_stream_synchronize(fe_stream *stream) { return fe_stream_await(stream, NULL, NULL); }

fe_status fe_stream_await(fe_stream *stream, fe_wait_poll poll, void *context) {
  FE_TRY(fe_stream_check(stream));
  FE_TRY(fe_stream_check_may_wait());
  if (stream->graph) FE_TRY(fe_capture_forbid_stream(stream, "synchronise a stream"));
  if (fe_watch_sees()) return await_watched(stream, poll, context);
  return fe_device_end_wait(stream->device, fe_wait_for_stream(stream, poll, context));
}

fe_status fe_stream_drain_all(fe_device *device) { return fe_stream_await_all(device, NULL, NULL); }

fe_status fe_stream_await_all(fe_device *device, fe_wait_poll poll, void *context) {
  fe_status status = FE_OK;
  fe_mutex_lock(&device->lock);
  for (fe_stream *stream = device->streams; stream && status == FE_OK; stream = stream->next) {
    stream->pin_count++;
    fe_mutex_unlock(&device->lock);
    status = fe_wait_for_stream(stream, poll, context);
    fe_mutex_lock(&device->lock);
    if (!--stream->pin_count) fe_condition_wake_all(&device->stream_unpinned);
  }
  fe_mutex_unlock(&device->lock);
  return status;
}

fe_stream *fe_stream_pin(fe_device *device, uintptr_t native) {
  FE_MUTEX_HOLD(&device->lock);
  fe_stream *stream = device->streams;
  while (stream && stream->native != native) stream = stream->next;
  if (stream) stream->pin_count++;
  return stream;
}

uintptr_t fe_stream_key_on(const fe_device *device, const fe_stream *stream) {
  if (stream->native || stream->device == device) return stream->native;
  return (uintptr_t)stream->device->default_stream;
}

fe_stream *fe_stream_pin_key(fe_device *device, uintptr_t key) {
  fe_stream *stream = fe_stream_pin(device, key);
  for (int i = 0; !stream && key && i < fe_runtime.device_count; i++) {
    fe_device *other = &fe_runtime.devices[i];
    stream = fe_stream_pin(other, key == (uintptr_t)other->default_stream ? 0 : key);
  }
  return stream;
}

void fe_stream_unpin(fe_stream *stream) {
  if (!stream) return;
  fe_device *device = stream->device;
  FE_MUTEX_HOLD(&device->lock);
  if (!--stream->pin_count) fe_condition_wake_all(&device->stream_unpinned);
}

fe_status fe_stream_fence(fe_stream *stream, fe_drv_event **out_fence) {
  const fe_driver_api *queues = stream->device->queues;
  *out_fence = NULL;
  bool is_idle;
  FE_TRY(queues->stream_query(stream->queue, &is_idle));
  if (is_idle) return FE_OK;
  fe_drv_event *fence;
  FE_TRY(queues->event_create(stream->device->queues_handle, false, &fence));
  const fe_status status = queues->event_record(fence, stream->queue);
  if (status == FE_OK) {
    *out_fence = fence;
  } else {
    queues->event_destroy(fence);
  }
  return status;
}

fe_status fe_stream_call(fe_stream *stream, fe_stream_callback callback, void *context) {
  FE_TRY(fe_stream_check(stream));
  FE_REQUIRE_POINTER(callback);
  FE_TRY(fe_device_check_running(stream->device));
  return fe_submit(stream, &(fe_node){FE_NODE_CALL, .host = context, .callback = callback});
}
