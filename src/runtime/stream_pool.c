/* The streams that frameworks share. Memory may be tied to one for as long as the runtime runs. */
#include "runtime/stream.h"

static fe_mutex lock = FE_MUTEX_INIT;

static void keep(fe_stream *stream) {
  stream->is_pooled = true;
  stream->next_pooled = stream->device->pool.all;
  stream->device->pool.all = stream;
}

fe_status fe_stream_pool_next(fe_device *device, int priority, fe_stream **out_stream) {
  FE_REQUIRE_POINTER(out_stream);
  FE_TRY(fe_device_check(device));
  const int level = FE_PRIORITY_NORMAL - fe_stream_clamp_priority(priority);
  FE_MUTEX_HOLD(&lock);
  const size_t turn = device->pool.turns[level]++ % FE_COUNT_OF(device->pool.rings[level]);
  fe_stream **slot = &device->pool.rings[level][turn];
  fe_status status = FE_OK;
  if (!*slot && (status = fe_stream_create(device, priority, slot)) == FE_OK) keep(*slot);
  *out_stream = *slot;
  return status;
}

fe_status fe_stream_pool_adopt(fe_device *device, uintptr_t native, fe_stream **out_stream) {
  if (!native) return fe_stream_default(device, out_stream);
  FE_REQUIRE_POINTER(out_stream);
  FE_TRY(fe_device_check(device));
  /* NOLINTNEXTLINE(performance-no-int-to-ptr): in a dry run, a stream is its own native handle. */
  *out_stream = (fe_stream *)native;
  if (fe_stream_native(*out_stream) == native) return FE_OK;
  FE_MUTEX_HOLD(&lock);
  fe_stream *stream = device->pool.all;
  while (stream && stream->native != native) stream = stream->next_pooled;
  fe_status status = FE_OK;
  if (!stream && (status = fe_stream_adopt(device, native, &stream)) == FE_OK) keep(stream);
  *out_stream = stream;
  return status;
}
