#include "runtime/runtime.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "ferrule/foreign.h"
#include "memory/allocator.h"
#include "memory/policy.h"
#include "os/process.h"
#include "os/registry.h"
#include "runtime/capture.h"
#include "runtime/event.h"
#include "runtime/forecast_streams.h"
#include "runtime/generator.h"
#include "runtime/loader.h"
#include "runtime/memory_settings.h"
#include "runtime/part.h"
#include "runtime/pinned.h"
#include "runtime/places.h"
#include "runtime/stream.h"
#include "runtime/usage.h"
#include "runtime/watch.h"

fe_runtime_state fe_runtime;

static fe_mutex lifecycle_lock = FE_MUTEX_INIT;
static _Thread_local bool holds_lifecycle_lock;

/* What starting now would open. */
typedef struct plan {
  fe_options options;
  fe_driver_api api;
  fe_driver_request request;
  uint32_t ordinals[FE_MAX_DEVICES];
  int device_count;
  bool is_emulated; /* The driver makes as many devices as it is asked for. */
} plan;

/* Reads the entry of CUDA_VISIBLE_DEVICES at `position`. An emulated machine has a card of every
 * UUID, such as a cluster's scheduler gives. */
static bool take_ordinal(const plan *plan, fe_text *rest, uint32_t position,
                         uint64_t *out_ordinal) {
  const fe_text entry = fe_text_take(rest, ',');
  if (fe_place_read_uuid(entry, position, out_ordinal)) return plan->is_emulated;
  return fe_text_to_count(entry, out_ordinal);
}

/* How many devices a machine must have for CUDA_VISIBLE_DEVICES to get all that it names. */
static uint32_t count_named_devices(const plan *plan) {
  uint32_t count = 0;
  fe_text rest = fe_text_of(getenv("CUDA_VISIBLE_DEVICES"));
  for (uint32_t position = 0; rest.start; position++) {
    uint64_t ordinal;
    if (!take_ordinal(plan, &rest, position, &ordinal) || ordinal >= FE_MAX_DEVICES) break;
    if (ordinal >= count) count = (uint32_t)ordinal + 1;
  }
  return count;
}

/* CUDA's rule: the list ends at the first entry that names no device, and a repeat voids it. */
static void select_visible(plan *plan, uint32_t present_count) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!visible || plan->api.flags & FE_DRIVER_HIDES_DEVICES) {
    for (uint32_t i = 0; i < present_count; i++) plan->ordinals[plan->device_count++] = i;
    return;
  }
  uint64_t seen = 0;
  for (fe_text rest = fe_text_of(visible); rest.start;) {
    uint64_t ordinal;
    if (!take_ordinal(plan, &rest, (uint32_t)plan->device_count, &ordinal)) return;
    if (ordinal >= present_count) return;
    if (seen >> ordinal & 1) {
      plan->device_count = 0;
      return;
    }
    seen |= (uint64_t)1 << ordinal;
    plan->ordinals[plan->device_count++] = (uint32_t)ordinal;
  }
}

/* A dry run's machine also has a device for each rank that a launcher has put on it. */
static uint32_t count_wanted_devices(const plan *plan) {
  const uint32_t named_count = count_named_devices(plan);
  uint64_t rank_count;
  const bool is_launched =
      plan->options.is_dry && fe_text_to_count(fe_text_of(getenv("LOCAL_WORLD_SIZE")), &rank_count);
  return is_launched && rank_count > named_count && rank_count <= FE_MAX_DEVICES
             ? (uint32_t)rank_count
             : named_count;
}

/* An option that needs Ferrule to be the device or to run the ops; or null. */
static const char *find_unserved_option(const fe_options *options) {
  if (options->driver[0] && strcasecmp(options->driver, "host") != 0) return "driver";
  if (options->device_name[0]) return "as";
  for (const fe_part **part = fe_parts; *part; part++) {
    const char *name = (*part)->find_unserved ? (*part)->find_unserved(options) : NULL;
    if (name) return name;
  }
  return NULL;
}

static fe_status check_dry_options(const fe_options *options) {
  if (options->is_dry && find_unserved_option(options)) {
    return fe_fail(FE_INVALID_ARGUMENT, "a dry run computes nothing, so leave out --%s",
                   find_unserved_option(options));
  }
  if (!options->is_dry && (options->rank_count || !strcasecmp(options->driver, "dry"))) {
    return fe_fail(FE_INVALID_ARGUMENT, "%s needs --dry",
                   options->rank_count ? "--ranks" : "the dry driver");
  }
  if (!options->is_dry && options->network_bytes_per_second > 0) {
    return fe_fail(FE_INVALID_ARGUMENT, "--network needs --dry");
  }
  if (options->rank && options->rank >= options->rank_count) {
    return fe_fail(FE_OUT_OF_RANGE, "--rank %u needs --ranks of more than that", options->rank);
  }
  return FE_OK;
}

static fe_status make_plan(plan *plan, bool is_starting) {
  fe_options *options = &plan->options;
  plan->device_count = 0;
  FE_TRY(fe_options_read(options));
  FE_TRY(check_dry_options(options));
  if (!options->driver[0]) memcpy(options->driver, "host", sizeof "host");
  if (!options->memory_bytes) options->memory_bytes = options->gpu.total_bytes;
  if (options->is_dry && !options->gpu.total_bytes) options->gpu.rates = fe_rates_of_any_card();
  FE_TRY(fe_driver_load(options->is_dry ? "dry" : options->driver, &plan->api));
  plan->is_emulated = options->is_dry || strcmp(plan->api.name, "host") == 0;
  if (!options->policy) {
    options->policy = !plan->is_emulated                              ? &fe_compact_policy
                      : !options->is_dry && fe_memory_is_for_paddle() ? &fe_paddle_policy
                                                                      : &fe_torch_policy;
  }
  plan->request = (fe_driver_request){.struct_size = sizeof plan->request,
                                      .device_count = options->device_count,
                                      .memory_bytes = options->memory_bytes,
                                      .is_starting = is_starting};
  if (plan->is_emulated && !options->device_count)
    plan->request.device_count = count_wanted_devices(plan);
  uint32_t count = 0;
  const unsigned mark = fe_failure_mark();
  const fe_status status = fe_fail_unless_explained(plan->api.enumerate(&plan->request, &count),
                                                    mark, "its `enumerate`");
  if (status != FE_OK) return fe_fail_within(status, "the %s driver", plan->api.name);
  if (options->device_count > count) {
    return fe_fail(FE_OUT_OF_RANGE, "%u devices were asked for, but the %s driver has %u",
                   options->device_count, plan->api.name, count);
  }
  if (options->device_count) count = options->device_count;
  select_visible(plan, count < FE_MAX_DEVICES ? count : FE_MAX_DEVICES);
  return FE_OK;
}

static void start_clocks(const fe_options *options) {
  fe_rates rates = options->gpu.rates;
  rates.network_bytes_per_second = options->network_bytes_per_second;
  fe_host_clock_start(&rates);
}

static void close_devices(int count) {
  for (int i = 0; i < count; i++) {
    if (fe_runtime.devices[i].default_stream) (void)fe_stream_drain_all(&fe_runtime.devices[i]);
  }
  fe_graph_destroy_all();
  /* An allocator may hold events of any device, so none closes until all of them are gone. */
  for (int i = 0; i < count; i++) {
    fe_allocator_destroy(fe_runtime.devices[i].allocator);
    fe_runtime.devices[i].allocator = NULL;
  }
  fe_pinned_destroy_all();
  fe_event_destroy_all();
  for (int i = count; i-- > 0;) fe_device_close(&fe_runtime.devices[i]);
}

static void lock_lifecycle(void) {
  fe_mutex_lock(&lifecycle_lock);
  holds_lifecycle_lock = true;
}

static void unlock_lifecycle(void) {
  holds_lifecycle_lock = false;
  fe_mutex_unlock(&lifecycle_lock);
}

/* Holding the lock across fork() keeps a child from inheriting a half-started runtime. A thread
 * that holds it already is inside a driver, which may fork to run a helper program. */
static void before_fork(void) {
  if (!holds_lifecycle_lock) fe_mutex_lock(&lifecycle_lock);
}

static void after_fork(void) {
  if (!holds_lifecycle_lock) fe_mutex_unlock(&lifecycle_lock);
}

static void enter_child(void) {
  fe_runtime.is_forked = fe_runtime.is_started;
  fe_registry_disown();
  after_fork();
}

__attribute__((constructor)) static void watch_forks(void) {
  fe_process_watch_forks(before_fork, after_fork, enter_child);
}

static fe_status start(void) {
  plan plan;
  FE_TRY(make_plan(&plan, true));
  if (!plan.device_count) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (!visible) return fe_fail(FE_NOT_FOUND, "the %s driver found no device", plan.api.name);
    return fe_fail(FE_NOT_FOUND, "CUDA_VISIBLE_DEVICES is '%.80s', which leaves no device",
                   visible);
  }
  fe_runtime.api = plan.api;
  for (int i = 0; i < plan.device_count; i++) {
    const fe_status status = fe_device_open(&fe_runtime.devices[i], i, &fe_runtime.api,
                                            &plan.request, plan.ordinals[i], &plan.options);
    if (status != FE_OK) {
      close_devices(i + 1);
      return fe_fail_within(status, "cannot open device %u of the %s driver", plan.ordinals[i],
                            plan.api.name);
    }
  }
  const fe_status status = fe_memory_settings_attach(plan.device_count);
  if (status != FE_OK) {
    close_devices(plan.device_count);
    return status;
  }
  fe_usage_publish(plan.ordinals, plan.device_count);
  fe_options_freeze(&plan.options);
  fe_runtime.device_count = plan.device_count;
  if (plan.options.is_dry) start_clocks(&plan.options);
  for (const fe_part **part = fe_parts; *part; part++) {
    if ((*part)->start) (*part)->start(&plan.options);
  }
  fe_runtime.is_started = true;
  return FE_OK;
}

fe_status fe_runtime_reject_fork(void) {
  return fe_fail(FE_FORKED, "a forked process cannot use devices that its parent had started");
}

fe_status fe_start(void) {
  if (fe_runtime.is_started) return fe_runtime.is_forked ? fe_runtime_reject_fork() : FE_OK;
  lock_lifecycle();
  const fe_status status = fe_runtime.is_started ? FE_OK : start();
  unlock_lifecycle();
  return status;
}

bool fe_is_started(void) { return fe_runtime.is_started; }

void fe_shutdown(void) {
  if (fe_runtime.is_forked || fe_stream_check_may_wait() != FE_OK) return;
  lock_lifecycle();
  for (size_t i = FE_MAX_PARTS; i-- > 0;) {
    if (fe_parts[i] && fe_parts[i]->stop) fe_parts[i]->stop();
  }
  fe_memory_settings_clear();
  close_devices(fe_runtime.device_count);
  fe_host_clock_stop();
  fe_forecast_clear();
  fe_generator_destroy_all();
  fe_registry_leave();
  fe_runtime.is_started = false;
  fe_runtime.device_count = 0;
  fe_options_freeze(NULL);
  fe_options_clear();
  unlock_lifecycle();
}

fe_status fe_device_count(int *out_count) {
  FE_REQUIRE_POINTER(out_count);
  *out_count = fe_runtime.device_count;
  if (*out_count) return FE_OK;
  plan plan;
  lock_lifecycle();
  plan.device_count = fe_runtime.device_count; /* Another thread may have started it since. */
  const fe_status status = plan.device_count ? FE_OK : make_plan(&plan, false);
  unlock_lifecycle();
  *out_count = plan.device_count;
  return status;
}

static fe_status describe_machine(fe_machine *machine) {
  plan plan;
  FE_TRY(make_plan(&plan, false));
  if (!plan.is_emulated) {
    return fe_fail(FE_UNSUPPORTED, "the %s driver's devices are not emulated", plan.api.name);
  }
  fe_drv_device *device;
  FE_TRY(plan.api.enumerate(&plan.request, &machine->device_count));
  FE_TRY(plan.api.open(&plan.request, 0, &machine->info, &device));
  plan.api.close(device);
  return fe_device_describe(&plan.api, &plan.options, &machine->info);
}

fe_status fe_machine_describe(fe_machine *out_machine) {
  fe_machine machine = {.struct_size = sizeof machine, .info.struct_size = sizeof machine.info};
  lock_lifecycle();
  const fe_status status = describe_machine(&machine);
  unlock_lifecycle();
  return status == FE_OK ? fe_sized_copy(out_machine, &machine, sizeof machine) : status;
}

fe_status fe_device_get(int index, fe_device **out_device) {
  FE_REQUIRE_POINTER(out_device);
  *out_device = NULL;
  FE_TRY(fe_start());
  const int count = fe_runtime.device_count;
  if (index < 0 || index >= count) {
    return fe_fail(FE_OUT_OF_RANGE, "there is no device %d: %s %d", index,
                   count == 1 ? "the only one is" : "they run from 0 to", count - 1);
  }
  *out_device = &fe_runtime.devices[index];
  return FE_OK;
}
