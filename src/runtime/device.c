#include "runtime/device.h"

#include <stdlib.h>

#include "base/text.h"
#include "base/units.h"
#include "ferrule/foreign.h"
#include "memory/allocator.h"
#include "runtime/assertions.h"
#include "runtime/capture.h"
#include "runtime/device_memory.h"
#include "runtime/forecast_streams.h"
#include "runtime/generator.h"
#include "runtime/runtime.h"
#include "runtime/stream.h"
#include "runtime/thread_streams.h"
#include "runtime/watch.h"

static _Thread_local int current_index;

fe_status fe_device_describe(const fe_driver_api *api, const fe_options *options,
                             fe_device_info *info) {
  info->struct_size = sizeof *info;
  info->name[sizeof info->name - 1] = '\0';
  if (!info->name[0] || !info->total_bytes) {
    return fe_fail(FE_BAD_DRIVER, "the driver gave it no name, or no memory");
  }
  if (options->memory_bytes > info->total_bytes) {
    return fe_fail(FE_OUT_OF_RANGE, "%s has %s of memory, less than the %s asked for", info->name,
                   fe_size_format(info->total_bytes).text,
                   fe_size_format(options->memory_bytes).text);
  }
  if (options->memory_bytes) info->total_bytes = options->memory_bytes;
  if (!api->page_map) info->page_bytes = 0;
  fe_gpu_profile_fill_gaps(info);
  if (options->gpu.total_bytes) fe_gpu_profile_apply(&options->gpu, info);
  if (info->context_bytes >= info->total_bytes) {
    return fe_fail(FE_OUT_OF_RANGE, "the context of %s takes %s, which leaves nothing of its %s",
                   info->name, fe_size_format(info->context_bytes).text,
                   fe_size_format(info->total_bytes).text);
  }
  return FE_OK;
}

static bool passes_for_tf32_card(const fe_options *options) {
  return options->gpu.capability >= 80 && options->gpu.rates.peak_flops[FE_PRECISION_TF32] > 0 &&
         !fe_text_is(fe_text_of(getenv("NVIDIA_TF32_OVERRIDE")), "0");
}

fe_status fe_device_open(fe_device *device, int index, const fe_driver_api *api,
                         const fe_driver_request *request, uint32_t ordinal,
                         const fe_options *options) {
  *device = (fe_device){.index = index,
                        .ordinal = ordinal,
                        .info.struct_size = sizeof device->info,
                        .lock = FE_MUTEX_INIT,
                        .stream_unpinned = FE_CONDITION_INIT};
  const unsigned mark = fe_failure_mark();
  const fe_status status = api->open(request, ordinal, &device->info, &device->handle);
  FE_TRY(fe_fail_unless_explained(status, mark, "its `open`"));
  device->api = api;
  fe_faults_say_at_exit();
  FE_TRY(fe_device_describe(api, options, &device->info));
  device->has_tf32 = options->gpu.total_bytes && passes_for_tf32_card(options);
  device->queues = api->stream_create ? api
                   : options->is_dry  ? &fe_forecast_streams
                                      : &fe_thread_streams;
  device->queues_handle = api->stream_create ? device->handle : (fe_drv_device *)device;
  FE_TRY(fe_stream_create_default(device));
  FE_TRY(fe_generator_create_default(&device->generator));
  const fe_memory_source source = fe_device_memory_source(device);
  return fe_allocator_create(options->policy, &source, &device->allocator);
}

void fe_device_close(fe_device *device) {
  if (!device->api) return;
  fe_generator_destroy_default(device->generator);
  fe_stream_destroy_all(device);
  fe_device_say_unheard_fault(device);
  fe_assertions_forget(device);
  fe_device_guest *guest = device->guest;
  if (guest) guest->destroy(guest);
  device->api->close(device->handle);
  device->api = NULL;
}

fe_status fe_device_current(fe_device **out_device) {
  /* The runtime may have restarted with fewer devices. */
  if (current_index >= fe_runtime.device_count) current_index = 0;
  return fe_device_get(current_index, out_device);
}

fe_status fe_device_set_current(fe_device *device) {
  FE_TRY(fe_device_check(device));
  current_index = device->index;
  return FE_OK;
}

static bool names_a_device(fe_text name) {
  static const char *const names[] = {"cuda", "gpu", "xpu", "npu"};
  for (size_t i = 0; i < FE_COUNT_OF(names); i++) {
    if (fe_text_is(name, names[i])) return true;
  }
  return fe_text_is(name, fe_runtime.api.name) || fe_options_is_device_name(name);
}

fe_status fe_device_parse(const char *text, fe_device **out_device) {
  FE_REQUIRE_POINTER(out_device);
  FE_TRY(fe_start());
  const fe_text all = fe_text_of(text);
  if (!all.length || names_a_device(all)) return fe_device_current(out_device);
  fe_text rest = all;
  const bool is_named = names_a_device(fe_text_take(&rest, ':'));
  uint64_t index;
  if (!fe_text_to_count(is_named ? fe_text_trim(rest) : all, &index) || index > INT_MAX) {
    return fe_fail(FE_INVALID_ARGUMENT,
                   "'%.*s' is not a device; write an index, or cuda, gpu, xpu, npu or %s with an "
                   "optional :INDEX",
                   FE_TEXT_ARGS(all), fe_runtime.api.name);
  }
  return fe_device_get((int)index, out_device);
}

int fe_device_index(const fe_device *device) {
  return fe_device_is_open(device) ? device->index : -1;
}

int fe_device_ordinal(const fe_device *device) {
  return fe_device_is_open(device) ? (int)device->ordinal : -1;
}

const fe_device_info *fe_device_properties(const fe_device *device) {
  return fe_device_is_open(device) ? &device->info : NULL;
}

const char *fe_device_driver_name(const fe_device *device) {
  return fe_device_is_open(device) ? device->api->name : NULL;
}

bool fe_device_has_tf32(const fe_device *device) {
  return fe_device_is_open(device) && device->has_tf32;
}

fe_status fe_device_memory(fe_device *device, uint64_t *out_free_bytes, uint64_t *out_total_bytes) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(out_free_bytes);
  FE_REQUIRE_POINTER(out_total_bytes);
  *out_total_bytes = device->info.total_bytes;
  return fe_device_free_bytes(device, out_free_bytes);
}

fe_status fe_device_synchronize(fe_device *device) { return fe_device_await(device, NULL, NULL); }

fe_status fe_device_await(fe_device *device, fe_wait_poll poll, void *context) {
  FE_TRY(fe_device_check(device));
  FE_TRY(fe_stream_check_may_wait());
  FE_TRY(fe_capture_forbid_device(device, "synchronise a device"));
  const int64_t begin_ns = fe_watch_is_on() ? fe_monotonic_ns() : 0;
  const fe_status status = fe_stream_await_all(device, poll, context);
  if (status == FE_OK) FE_WATCH(FE_DEED_HOST_WAIT, .device = device, .begin_ns = begin_ns);
  return fe_device_end_wait(device, status);
}

fe_status fe_device_enable_peer(fe_device *device, fe_device *owner) {
  FE_TRY(fe_device_check(device));
  FE_TRY(fe_device_check(owner));
  if (device == owner || device->info.is_host_addressable) return FE_OK;
  if (device->api->peer_enable) return device->api->peer_enable(device->handle, owner->handle);
  return fe_fail(FE_UNSUPPORTED, "the %s driver's devices cannot reach each other's memory",
                 device->api->name);
}
