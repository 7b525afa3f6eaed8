/* The CustomDevice callbacks. None that Paddle calls on import starts the runtime. */
#include <stdatomic.h>
#include <stdlib.h>

#include "ferrule/auto_growth.h"
#include "plugin.h"

/* Paddle's allocator rounds to this, and its statistics show it. */
#define GRANULE_BYTES 256

static _Atomic(fe_stream *) current_streams[FE_MAX_DEVICES];
static _Thread_local int current_index;
static _Thread_local struct {
  bool is_placed, is_external;
  int priority;
  uintptr_t native;
} stream_order;

static pd_status checked(fe_status status) {
  pd_check(status);
  return PD_SUCCESS;
}

static fe_device *opened(const pd_device *device) {
  fe_device *found;
  pd_check(fe_device_get(device->index, &found));
  return found;
}

static fe_stream *current_stream(const pd_device *device) {
  fe_device *owner = opened(device);
  fe_stream *stream = current_streams[device->index];
  if (!stream) pd_check(fe_stream_default(owner, &stream));
  return stream;
}

static pd_status set_device(pd_device *device) {
  current_index = device->index;
  return PD_SUCCESS;
}

static pd_status get_device(pd_device *out_device) {
  out_device->index = current_index;
  return PD_SUCCESS;
}

static pd_status get_device_count(size_t *out_count) {
  int count = 0;
  const fe_status status = fe_device_count(&count);
  *out_count = (size_t)count;
  return status == FE_OK ? PD_SUCCESS : PD_FAILED;
}

static pd_status get_device_list(size_t *out_indices) {
  size_t count;
  const pd_status status = get_device_count(&count);
  for (size_t i = 0; i < count; i++) out_indices[i] = i;
  return status;
}

static pd_status is_float16_supported(pd_device *device, bool *out_is_supported) {
  (void)device;
  *out_is_supported = true;
  return PD_SUCCESS;
}

static pd_status is_bfloat16_supported(pd_device *device, bool *out_is_supported) {
  *out_is_supported = fe_device_properties(opened(device))->capability_major >= 8;
  return PD_SUCCESS;
}

void ferrule_paddle_order_stream(int priority, bool is_external, uintptr_t native) {
  stream_order.is_placed = true;
  stream_order.is_external = is_external;
  stream_order.priority = priority;
  stream_order.native = native;
}

void ferrule_paddle_set_stream(fe_stream *stream) {
  const int index = fe_device_index(fe_stream_device(stream));
  if (index >= 0) current_streams[index] = stream;
}

/* The streams that Paddle makes for itself are all the default one, since it would not say which of
 * them uses a block. */
static pd_status create_stream(pd_device *device, fe_stream **out_stream) {
  const bool is_ordered = stream_order.is_placed;
  stream_order.is_placed = false;
  fe_device *owner = opened(device);
  if (!is_ordered || (stream_order.is_external && !stream_order.native)) {
    return checked(fe_stream_default(owner, out_stream));
  }
  return checked(stream_order.is_external
                     ? fe_stream_adopt(owner, stream_order.native, out_stream)
                     : fe_stream_create(owner, stream_order.priority, out_stream));
}

/* Destructors call these three, and would end the process on a failure, as in a forked child. */
static pd_status destroy_stream(pd_device *device, fe_stream *stream) {
  fe_stream *expected = stream;
  atomic_compare_exchange_strong(&current_streams[device->index], &expected, NULL);
  fe_stream_destroy(stream);
  return PD_SUCCESS;
}

static pd_status destroy_event(pd_device *device, fe_event *event) {
  (void)device;
  fe_event_destroy(event);
  return PD_SUCCESS;
}

static pd_status device_memory_deallocate(pd_device *device, fe_addr address, size_t size_bytes) {
  (void)size_bytes;
  fe_device *owner;
  if (fe_device_get(device->index, &owner) == FE_OK) fe_memory_free(owner, address);
  return PD_SUCCESS;
}

static pd_status query_stream(pd_device *device, fe_stream *stream) {
  (void)device;
  bool is_idle;
  pd_check(fe_stream_query(stream, &is_idle));
  return is_idle ? PD_SUCCESS : PD_FAILED;
}

typedef struct queued_callback {
  pd_device *device;
  fe_stream *stream;
  pd_callback function;
  void *argument;
} queued_callback;

static fe_status run_callback(void *context) {
  const queued_callback callback = *(queued_callback *)context;
  free(context);
  pd_status status = PD_SUCCESS;
  callback.function(callback.device, callback.stream, callback.argument, &status);
  return status == PD_SUCCESS ? FE_OK : fe_fail(FE_DEVICE_FAULT, "a callback of Paddle's failed");
}

static pd_status stream_add_callback(pd_device *device, fe_stream *stream, pd_callback function,
                                     void *argument) {
  queued_callback *callback = malloc(sizeof *callback);
  if (!callback) return PD_FAILED;
  *callback = (queued_callback){device, stream, function, argument};
  const fe_status status = fe_stream_call(stream, run_callback, callback);
  if (status != FE_OK) free(callback);
  return checked(status);
}

static pd_status create_event(pd_device *device, fe_event **out_event) {
  return checked(fe_event_create(opened(device), FE_EVENT_TIMED, out_event));
}

static pd_status record_event(pd_device *device, fe_stream *stream, fe_event *event) {
  (void)device;
  return checked(fe_event_record(event, stream));
}

static pd_status query_event(pd_device *device, fe_event *event) {
  (void)device;
  bool is_done;
  pd_check(fe_event_query(event, &is_done));
  return is_done ? PD_SUCCESS : PD_FAILED;
}

static pd_status synchronize_device(pd_device *device) {
  return checked(fe_device_synchronize(opened(device)));
}

static pd_status synchronize_stream(pd_device *device, fe_stream *stream) {
  (void)device;
  return checked(fe_stream_synchronize(stream));
}

static pd_status synchronize_event(pd_device *device, fe_event *event) {
  (void)device;
  return checked(fe_event_synchronize(event));
}

static pd_status stream_wait_event(pd_device *device, fe_stream *stream, fe_event *event) {
  (void)device;
  return checked(fe_stream_wait(stream, event));
}

/* Paddle raises its own error of exhaustion on success with the null address. */
static pd_status device_memory_allocate(pd_device *device, fe_addr *out_address,
                                        size_t size_bytes) {
  const fe_status status = fe_memory_allocate(current_stream(device), size_bytes, out_address);
  if (status != FE_NO_DEVICE_MEMORY) return checked(status);
  *out_address = 0;
  return PD_SUCCESS;
}

const char *ferrule_paddle_set_growth(const uint64_t flags[6]) {
  const fe_auto_growth growth = {sizeof growth, flags[0], flags[1], flags[2],
                                 flags[3],      flags[4], flags[5]};
  return fe_memory_follow_paddle(&growth) == FE_OK ? NULL : fe_last_error();
}

static pd_status device_memory_set(pd_device *device, fe_addr address, unsigned char value,
                                   size_t size_bytes) {
  return checked(fe_stream_fill(current_stream(device), address, &value, 1, size_bytes));
}

static pd_status device_memory_stats(pd_device *device, size_t *out_total, size_t *out_free) {
  return checked(fe_device_memory(opened(device), out_free, out_total));
}

static pd_status device_min_chunk_size(pd_device *device, size_t *out_size_bytes) {
  (void)device;
  *out_size_bytes = GRANULE_BYTES;
  return PD_SUCCESS;
}

/* Paddle's "system" allocator passes on whatever is larger than this, and never caches it. */
static pd_status device_max_chunk_size(pd_device *device, size_t *out_size_bytes) {
  (void)device;
  *out_size_bytes = 1;
  return PD_SUCCESS;
}

/* It also adds room for a header, which it keeps on the host. This takes that back. */
static pd_status device_extra_padding_size(pd_device *device, size_t *out_size_bytes) {
  (void)device;
  *out_size_bytes = -(size_t)PD_BLOCK_HEADER_BYTES;
  return PD_SUCCESS;
}

/* Host memory is pageable, so these two wait, as CUDA's would. */
static pd_status async_memory_copy_h2d(pd_device *device, fe_stream *stream, fe_addr dst,
                                       const void *src, size_t size_bytes) {
  pd_check(fe_stream_upload(stream, dst, src, size_bytes));
  return synchronize_stream(device, stream);
}

static pd_status async_memory_copy_d2h(pd_device *device, fe_stream *stream, void *dst, fe_addr src,
                                       size_t size_bytes) {
  pd_check(fe_stream_download(stream, dst, src, size_bytes));
  return synchronize_stream(device, stream);
}

static pd_status async_memory_copy_d2d(pd_device *device, fe_stream *stream, fe_addr dst,
                                       fe_addr src, size_t size_bytes) {
  (void)device;
  return checked(dst == src ? FE_OK : fe_stream_copy(stream, dst, src, size_bytes));
}

static pd_status memory_copy_h2d(pd_device *device, fe_addr dst, const void *src,
                                 size_t size_bytes) {
  return async_memory_copy_h2d(device, current_stream(device), dst, src, size_bytes);
}

static pd_status memory_copy_d2h(pd_device *device, void *dst, fe_addr src, size_t size_bytes) {
  return async_memory_copy_d2h(device, current_stream(device), dst, src, size_bytes);
}

static pd_status memory_copy_d2d(pd_device *device, fe_addr dst, fe_addr src, size_t size_bytes) {
  fe_stream *stream = current_stream(device);
  async_memory_copy_d2d(device, stream, dst, src, size_bytes);
  return synchronize_stream(device, stream);
}

static pd_status memory_copy_p2p(pd_device *to, pd_device *from, fe_addr dst, fe_addr src,
                                 size_t size_bytes) {
  synchronize_stream(from, current_stream(from));
  return memory_copy_d2d(to, dst, src, size_bytes);
}

/* Paddle's profiler insists on these steps. It then shows the host's side of each op. */
static pd_status pass(void) { return PD_SUCCESS; }

#define OFFER(callback) .callback = (callback)

static const pd_device_interface interface = {
    .size = sizeof interface,
    .profiler_steps = {pass, pass, pass, pass, pass, pass},
    OFFER(set_device),
    OFFER(get_device),
    OFFER(create_stream),
    OFFER(destroy_stream),
    OFFER(query_stream),
    OFFER(stream_add_callback),
    OFFER(create_event),
    OFFER(record_event),
    OFFER(destroy_event),
    OFFER(query_event),
    OFFER(synchronize_device),
    OFFER(synchronize_stream),
    OFFER(synchronize_event),
    OFFER(stream_wait_event),
    OFFER(device_memory_allocate),
    OFFER(device_memory_deallocate),
    OFFER(device_memory_set),
    OFFER(memory_copy_h2d),
    OFFER(memory_copy_d2h),
    OFFER(memory_copy_d2d),
    OFFER(memory_copy_p2p),
    OFFER(async_memory_copy_h2d),
    OFFER(async_memory_copy_d2h),
    OFFER(async_memory_copy_d2d),
    OFFER(get_device_count),
    OFFER(get_device_list),
    OFFER(device_memory_stats),
    OFFER(device_min_chunk_size),
    OFFER(device_extra_padding_size),
    OFFER(device_max_chunk_size),
    OFFER(is_float16_supported),
    OFFER(is_bfloat16_supported),
};

/* Paddle skips a plug-in that leaves the version at 0.0.0. */
void InitPlugin(pd_plugin_parameters *parameters) {
  if (parameters->size != sizeof *parameters || parameters->interface->size != sizeof interface) {
    return;
  }
  *parameters->interface = interface;
  parameters->interface->xccl = pd_collectives;
  parameters->version[1] = parameters->version[2] = 1;
  parameters->device_type = PD_DEVICE_TYPE;
  parameters->sub_device_type = "ferrule";
}

const char *ferrule_paddle_bind(const char *bindings_path) {
  return pd_library_bind(bindings_path) == FE_OK && pd_register_kernels() == FE_OK
             ? NULL
             : fe_last_error();
}
