#include "runtime/loader.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/blocking.h"
#include "base/status.h"
#include "base/text.h"
#include "base/units.h"
#include "os/child.h"
#include "os/file.h"
#include "os/library.h"
#include "runtime/device.h"
#include "runtime/thread_streams.h"

#define MAX_NAME_BYTES 64
/* The extension of a driver that is a script, and so the name of the module that runs it. */
#define SCRIPT "py"

_Static_assert(offsetof(fe_driver_api, name) == 8, "ABI 1.0 is frozen");
_Static_assert(offsetof(fe_driver_api, copy) == 56, "ABI 1.0 is frozen");
_Static_assert(offsetof(fe_driver_api, address_reserve) == 96, "ABI 1.0 is frozen");
_Static_assert(offsetof(fe_driver_api, stream_create) == 144, "ABI 1.0 is frozen");
_Static_assert(offsetof(fe_driver_api, event_elapsed) == 264, "ABI 1.0 is frozen");
_Static_assert(offsetof(fe_driver_api, op_run) == 320, "ABI 1.1 is frozen");
_Static_assert(offsetof(fe_driver_api, range_pop) == 392, "ABI 1.1 is frozen");
_Static_assert(offsetof(fe_driver_api, discard) == 400, "ABI 1.2 is frozen");
_Static_assert(offsetof(fe_driver_api, block_end) == 416, "ABI 1.3 is frozen");
_Static_assert(offsetof(fe_device_info, total_bytes) == 256, "ABI 1.0 is frozen");
_Static_assert(offsetof(fe_device_info, is_host_addressable) == 288, "ABI 1.0 is frozen");

static const fe_driver_services services = {.struct_size = sizeof services,
                                            .fail = fe_fail,
                                            .ask_child = fe_child_ask,
                                            .settle = fe_faults_say_unheard};

static bool is_in(fe_text folder, const char *subfolder, const char *name, char path[PATH_MAX]) {
  static const char *const extensions[] = {"so", SCRIPT};
  for (size_t i = 0; folder.length && i < FE_COUNT_OF(extensions); i++) {
    const int length = snprintf(path, PATH_MAX, "%.*s/%sferrule_%s.%s", (int)folder.length,
                                folder.start, subfolder, name, extensions[i]);
    if (length < PATH_MAX && fe_path_exists(path)) return true;
  }
  return false;
}

static bool has_extension(const char *name, const char *extension) {
  const char *dot = strrchr(name, '.');
  return dot && strcmp(dot + 1, extension) == 0;
}

/* The folder of libferrule, or of the program that it was linked into. */
static fe_text own_folder(void) {
  const char *path = fe_library_holding(&services), *slash = path ? strrchr(path, '/') : NULL;
  return slash ? (fe_text){path, (size_t)(slash - path)} : fe_text_of(NULL);
}

static fe_status find_by_name(const char *name, char path[PATH_MAX]) {
  char lowered[MAX_NAME_BYTES] = {0};
  for (size_t i = 0; name[i] && i < sizeof lowered - 1; i++) {
    lowered[i] = (char)tolower((unsigned char)name[i]);
  }
  for (fe_text rest = fe_text_of(getenv("FERRULE_DRIVER_PATH")); rest.start;) {
    if (is_in(fe_text_take(&rest, ':'), "", lowered, path)) return FE_OK;
  }
  if (is_in(own_folder(), "ferrule/", lowered, path)) return FE_OK;
  if (is_in(fe_text_of(FE_INSTALLED_DRIVERS), "", lowered, path)) return FE_OK;
  return fe_fail(FE_BAD_DRIVER,
                 "there is no driver named '%.80s': ferrule_%s.so is not in a folder of "
                 "FERRULE_DRIVER_PATH, in %.*s/ferrule or in %s",
                 name, lowered, (int)own_folder().length, own_folder().start, FE_INSTALLED_DRIVERS);
}

static fe_status find(const char *name, char path[PATH_MAX]) {
  if (!strchr(name, '/') && !has_extension(name, "so") && !has_extension(name, SCRIPT)) {
    return find_by_name(name, path);
  }
  if (fe_path_settle(name, path)) return FE_OK;
  return fe_fail(FE_BAD_DRIVER, "cannot open the driver '%.400s': %s", name, strerror(errno));
}

typedef struct entry {
  const char *name;
  bool is_present;
} entry;

static fe_status check_group(bool is_required, const entry *entries, size_t count) {
  const entry *present = NULL, *missing = NULL;
  for (size_t i = count; i-- > 0;) *(entries[i].is_present ? &present : &missing) = &entries[i];
  if (missing && is_required) {
    return fe_fail(FE_BAD_DRIVER, "it lacks the required entry `%s`", missing->name);
  }
  if (missing && present) {
    return fe_fail(FE_BAD_DRIVER, "it has `%s`, so it needs `%s` too", present->name,
                   missing->name);
  }
  return FE_OK;
}

#define ENTRY(field) ((entry){#field, api->field != NULL})
#define LIST(field) ENTRY(field),
#define CHECK_GROUP(is_required, ...) \
  check_group(is_required, (entry[]){__VA_ARGS__}, sizeof((entry[]){__VA_ARGS__}) / sizeof(entry))

static fe_status check_entries(const fe_driver_api *api) {
  FE_TRY(CHECK_GROUP(true, ENTRY(name), ENTRY(enumerate), ENTRY(open), ENTRY(close),
                     ENTRY(allocate), ENTRY(free), ENTRY(copy)));
  FE_TRY(CHECK_GROUP(false, ENTRY(pinned_allocate), ENTRY(pinned_free)));
  FE_TRY(CHECK_GROUP(false, ENTRY(address_reserve), ENTRY(address_release), ENTRY(page_create),
                     ENTRY(page_destroy), ENTRY(page_map), ENTRY(page_unmap)));
  FE_TRY(CHECK_GROUP(false, ENTRY(kernel_target), ENTRY(kernel_compile), ENTRY(kernel_load),
                     ENTRY(kernel_destroy), ENTRY(kernel_launch)));
  FE_TRY(CHECK_GROUP(false, ENTRY(op_support), ENTRY(op_run)));
  FE_TRY(CHECK_GROUP(false, ENTRY(peer_enable), ENTRY(peer_copy)));
  FE_TRY(CHECK_GROUP(false, ENTRY(graph_create), ENTRY(graph_destroy), ENTRY(graph_launch)));
  FE_TRY(CHECK_GROUP(false, ENTRY(range_push), ENTRY(range_pop)));
  FE_TRY(CHECK_GROUP(false, ENTRY(block_begin), ENTRY(block_end)));
  const entry on_streams[] = {ENTRY(kernel_launch), ENTRY(synchronize), ENTRY(peer_copy),
                              ENTRY(graph_launch)};
  for (size_t i = 0; !api->stream_create && i < FE_COUNT_OF(on_streams); i++) {
    if (!on_streams[i].is_present) continue;
    return fe_fail(FE_BAD_DRIVER, "it has `%s`, so it needs streams too", on_streams[i].name);
  }
  return CHECK_GROUP(false, FE_STREAM_ENTRIES(LIST));
}

static const fe_driver_api *enter_module(const char *path) {
  void *module = fe_library_open(path, true);
  if (!module) return NULL;
  const fe_driver_api *(*enter)(const fe_driver_services *);
  *(void **)&enter = fe_library_symbol(module, "fe_driver_entry");
  if (enter) return enter(&services);
  fe_fail(FE_BAD_DRIVER, "it does not export fe_driver_entry");
  return NULL;
}

/* The runner takes its interpreter from the program, so it loads in no other. */
static const fe_driver_api *enter_script(const char *path) {
  char runner[PATH_MAX];
  void *module = find_by_name(SCRIPT, runner) == FE_OK ? fe_library_open(runner, true) : NULL;
  const fe_driver_api *(*enter)(const fe_driver_services *, const char *) = NULL;
  if (module) *(void **)&enter = fe_library_symbol(module, "fe_driver_entry_for_script");
  if (enter) return enter(&services, path);
  fe_fail(FE_BAD_DRIVER, "it is a script, which only a Python program with Ferrule's package runs");
  return NULL;
}

static fe_status load(const char *path, fe_driver_api *out_api) {
  const unsigned mark = fe_failure_mark();
  const fe_driver_api *api = has_extension(path, SCRIPT) ? enter_script(path) : enter_module(path);
  if (!api) return fe_fail_unless_explained(FE_BAD_DRIVER, mark, "its fe_driver_entry");
  if (api->struct_size < offsetof(fe_driver_api, name) || api->struct_size % sizeof(void *)) {
    return fe_fail(FE_BAD_DRIVER, "its struct_size is %u", api->struct_size);
  }
  if (api->abi_major != FE_DRIVER_ABI_MAJOR || api->abi_minor > FE_DRIVER_ABI_MINOR) {
    return fe_fail(FE_BAD_DRIVER, "it was built for driver ABI %u.%u, but Ferrule %s has %d.%d%s",
                   api->abi_major, api->abi_minor, FE_VERSION, FE_DRIVER_ABI_MAJOR,
                   FE_DRIVER_ABI_MINOR,
                   api->abi_major >= FE_DRIVER_ABI_MAJOR ? "; upgrade Ferrule" : "");
  }
  memset(out_api, 0, sizeof *out_api);
  memcpy(out_api, api, fe_min_size(api->struct_size, sizeof *out_api));
  FE_TRY(check_entries(out_api));
  if (out_api->block_begin) fe_blocking_watch(out_api->block_begin, out_api->block_end);
  return FE_OK;
}

fe_status fe_driver_load(const char *name, fe_driver_api *out_api) {
  char path[PATH_MAX];
  FE_TRY(find(name, path));
  if (load(path, out_api) == FE_OK) return FE_OK;
  return fe_fail_within(FE_BAD_DRIVER, "cannot use the driver %s", path);
}
