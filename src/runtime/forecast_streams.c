#include "runtime/forecast_streams.h"

#include <stdlib.h>

#include "runtime/stream.h"
#include "runtime/thread_streams.h"
#include "runtime/usage.h"

/* About as many launches as CUDA lets the host run ahead by. */
#define QUEUE_DEPTH 1024

struct fe_drv_stream {
  struct fe_drv_stream *next_worker;
  fe_device *device;
  uintptr_t native;
  fe_moment clock; /* When it will have done its work. */
  /* Its latest unbroken run of work, and how much of that needs the whole card. */
  int64_t run_begin_ns, run_end_ns, run_busy_ns;
  uint64_t launch_count;
  fe_moment *launches; /* A ring of their ends. Null until it has work. */
};

struct fe_drv_event {
  fe_moment moment;
};

static fe_mutex lock = FE_MUTEX_INIT;
static fe_drv_stream *workers[FE_MAX_DEVICES]; /* The streams that have had work. */
static fe_forecast_totals totals;
static uint64_t working_devices;
static void (*_Atomic listener)(const fe_forecast_span *span);

static fe_moment read_moment(const fe_moment *moment) {
  FE_MUTEX_HOLD(&lock);
  return *moment;
}

static void tell(const fe_forecast_span *span) {
  void (*hear)(const fe_forecast_span *) = listener;
  if (!hear || span->end_ns <= span->begin_ns) return;
  fe_forecast_pause();
  hear(span);
  fe_forecast_resume();
}

static void await(const fe_moment *moment, const char *name) {
  const int64_t begin_ns = fe_host_clock_await(moment);
  if (moment->time_ns > begin_ns) fe_usage_set_clock(moment->time_ns);
  tell(&(fe_forecast_span){NULL, name, NULL, begin_ns, begin_ns, moment->time_ns});
}

static fe_status query(const fe_moment *moment, bool *out_is_done) {
  *out_is_done = read_moment(moment).time_ns <= fe_forecast_now_ns();
  return FE_OK;
}

static fe_status synchronize(const fe_moment *moment, const char *name) {
  const fe_moment end = read_moment(moment);
  await(&end, name);
  return FE_OK;
}

static bool enlist(fe_drv_stream *stream, const fe_moment *now) {
  if (stream->launches) return true;
  stream->launches = calloc(QUEUE_DEPTH, sizeof *stream->launches);
  if (!stream->launches) return false;
  stream->next_worker = workers[stream->device->index];
  workers[stream->device->index] = stream;
  if (!working_devices) totals.first = *now;
  working_devices |= (uint64_t)1 << stream->device->index;
  return true;
}

static double share_of(const fe_drv_stream *stream) {
  const int64_t run_ns = stream->run_end_ns - stream->run_begin_ns;
  return run_ns ? (double)stream->run_busy_ns / (double)run_ns : 0;
}

/* A run's share is its mean, which must not hide heavy work behind a long light spell. */
static bool is_much_heavier(const fe_cost *cost, const fe_drv_stream *stream) {
  return cost->busy_seconds > 4 * share_of(stream) * cost->seconds;
}

/* Two streams cannot each have the whole card. Returns the time that they need beyond one card,
 * for the new work to take longer by. Light work, such as a collective's, keeps its time and puts
 * back the other stream instead. */
static int64_t share_card(const fe_drv_stream *stream, const fe_cost *cost) {
  const int64_t begin_ns = stream->clock.time_ns, end_ns = begin_ns + fe_nanoseconds(cost->seconds);
  fe_drv_stream *rival = NULL;
  double rival_load_ns = 0, excess_ns = 0;
  for (fe_drv_stream *it = workers[stream->device->index]; it; it = it->next_worker) {
    const int64_t overlap_ns = (it->run_end_ns < end_ns ? it->run_end_ns : end_ns) -
                               (it->run_begin_ns > begin_ns ? it->run_begin_ns : begin_ns);
    const double load_ns = it != stream && overlap_ns > 0 ? share_of(it) * (double)overlap_ns : 0;
    if (load_ns <= rival_load_ns) continue;
    rival = it;
    rival_load_ns = load_ns;
    excess_ns = load_ns - (1 - cost->busy_seconds / cost->seconds) * (double)overlap_ns;
  }
  if (!rival || excess_ns <= 0) return 0;
  const int64_t delay_ns = (int64_t)excess_ns;
  if (cost->busy_seconds / cost->seconds > share_of(rival) / 2) return delay_ns;
  rival->run_end_ns += delay_ns;
  rival->run_busy_ns += delay_ns;
  if (rival->run_end_ns > rival->clock.time_ns) {
    fe_moment_add(&rival->clock, cost, rival->run_end_ns - rival->clock.time_ns);
  }
  return 0;
}

/* Returns when the last of these launches found room in the queue. */
static fe_moment enqueue(fe_drv_stream *stream, uint32_t launch_count) {
  fe_moment room = {0};
  for (uint32_t i = 0; i < launch_count && i < QUEUE_DEPTH; i++) {
    fe_moment *slot = &stream->launches[stream->launch_count++ % QUEUE_DEPTH];
    room = *slot;
    *slot = stream->clock;
  }
  return room;
}

static void add_to_totals(const fe_forecast_span *span, const fe_moment *end) {
  const int64_t counted_ns = totals.work_end.time_ns;
  const int64_t begin_ns = span->begin_ns > counted_ns ? span->begin_ns : counted_ns;
  if (span->end_ns > begin_ns) totals.work_ns += span->end_ns - begin_ns;
  fe_moment_await(&totals.work_end, end);
  totals.peak_seconds += span->cost->peak_seconds;
}

void fe_forecast_work(fe_stream *stream, const char *name, const fe_cost *cost,
                      uint32_t launch_count) {
  if (fe_stream_check(stream) != FE_OK || stream->device->queues != &fe_forecast_streams) return;
  fe_drv_stream *queue = stream->queue;
  const fe_moment now = fe_host_clock_read();
  fe_mutex_lock(&lock);
  fe_moment_await(&queue->clock, &now);
  fe_forecast_span span = {stream, name, cost, now.time_ns, queue->clock.time_ns, 0};
  const int64_t delay_ns = share_card(queue, cost);
  fe_moment_add(&queue->clock, cost, fe_nanoseconds(cost->seconds) + delay_ns);
  span.end_ns = queue->clock.time_ns;
  if (span.begin_ns > queue->run_end_ns || is_much_heavier(cost, queue)) {
    queue->run_begin_ns = span.begin_ns;
    queue->run_busy_ns = 0;
  }
  queue->run_end_ns = span.end_ns;
  queue->run_busy_ns += fe_nanoseconds(cost->busy_seconds) + delay_ns;
  add_to_totals(&span, &queue->clock);
  const fe_moment room = enlist(queue, &now) ? enqueue(queue, launch_count) : now;
  fe_mutex_unlock(&lock);
  fe_usage_set_clock(now.time_ns);
  fe_usage_add_work(stream->device, span.begin_ns, span.end_ns);
  tell(&span);
  if (room.time_ns > now.time_ns) await(&room, "wait for room in a queue");
}

fe_forecast_totals fe_forecast_sum(void) {
  const fe_moment now = fe_host_clock_read();
  FE_MUTEX_HOLD(&lock);
  fe_forecast_totals sum = totals;
  sum.last = now;
  sum.device_count = __builtin_popcountll(working_devices);
  for (int i = 0; i < FE_MAX_DEVICES; i++) {
    for (const fe_drv_stream *it = workers[i]; it; it = it->next_worker) {
      fe_moment_await(&sum.last, &it->clock);
    }
  }
  return sum;
}

void fe_forecast_clear(void) {
  totals = (fe_forecast_totals){0};
  working_devices = 0;
}

void fe_forecast_listen(void (*hear)(const fe_forecast_span *span)) { listener = hear; }

static fe_status stream_import(fe_drv_device *device, uintptr_t native,
                               fe_drv_stream **out_stream) {
  *out_stream = calloc(1, sizeof **out_stream);
  if (!*out_stream) return fe_fail(FE_NO_HOST_MEMORY, "no memory for a stream");
  (*out_stream)->device = (fe_device *)device;
  (*out_stream)->native = native ? native : (uintptr_t)*out_stream;
  return FE_OK;
}

static fe_status stream_create(fe_drv_device *device, int priority, fe_drv_stream **out_stream) {
  (void)priority;
  return stream_import(device, 0, out_stream);
}

static uintptr_t stream_export(fe_drv_stream *stream) { return stream->native; }

static void stream_destroy(fe_drv_stream *stream) {
  FE_MUTEX_HOLD(&lock);
  fe_drv_stream **link = &workers[stream->device->index];
  while (*link && *link != stream) link = &(*link)->next_worker;
  if (*link) *link = stream->next_worker;
  free(stream->launches);
  free(stream);
}

static fe_status stream_query(fe_drv_stream *stream, bool *out_is_idle) {
  return query(&stream->clock, out_is_idle);
}

static fe_status stream_synchronize(fe_drv_stream *stream) {
  return synchronize(&stream->clock, "wait for a stream");
}

static fe_status stream_copy(fe_drv_stream *stream, fe_copy_kind kind, uint64_t dst, uint64_t src,
                             size_t size_bytes) {
  return stream->device->api->copy(stream->device->handle, kind, dst, src, size_bytes);
}

static fe_status stream_fill(fe_drv_stream *stream, fe_addr dst, const void *pattern,
                             size_t pattern_bytes, size_t size_bytes) {
  for (size_t done = 0; done < size_bytes; done += pattern_bytes) {
    FE_TRY(stream_copy(stream, FE_COPY_UPLOAD, dst + done, (uintptr_t)pattern, pattern_bytes));
  }
  return FE_OK;
}

static fe_status stream_call(fe_drv_stream *stream, void (*function)(void *), void *argument) {
  (void)stream;
  function(argument);
  return FE_OK;
}

static fe_status stream_wait(fe_drv_stream *stream, fe_drv_event *event) {
  FE_MUTEX_HOLD(&lock);
  fe_moment_await(&stream->clock, &event->moment);
  return FE_OK;
}

static fe_status event_create(fe_drv_device *device, bool is_timed, fe_drv_event **out_event) {
  (void)device, (void)is_timed;
  *out_event = calloc(1, sizeof **out_event);
  return *out_event ? FE_OK : fe_fail(FE_NO_HOST_MEMORY, "no memory for an event");
}

static void event_destroy(fe_drv_event *event) { free(event); }

static fe_status event_record(fe_drv_event *event, fe_drv_stream *stream) {
  const fe_moment now = fe_host_clock_read();
  FE_MUTEX_HOLD(&lock);
  event->moment = now;
  fe_moment_await(&event->moment, &stream->clock);
  return FE_OK;
}

static fe_status event_query(fe_drv_event *event, bool *out_is_done) {
  return query(&event->moment, out_is_done);
}

static fe_status event_synchronize(fe_drv_event *event) {
  return synchronize(&event->moment, "wait for an event");
}

static fe_status event_elapsed(fe_drv_event *start, fe_drv_event *end, double *out_ms) {
  *out_ms = (double)(read_moment(&end->moment).time_ns - read_moment(&start->moment).time_ns) / 1e6;
  return FE_OK;
}

#define LIST(entry) .entry = (entry),
const fe_driver_api fe_forecast_streams = {FE_STREAM_ENTRIES(LIST)};
