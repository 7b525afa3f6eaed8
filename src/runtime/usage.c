#include "runtime/usage.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ferrule/activity.h"
#include "ferrule/foreign.h"
#include "memory/allocator.h"
#include "os/process.h"
#include "os/registry.h"
#include "os/tick.h"
#include "runtime/activity.h"
#include "runtime/runtime.h"

/* Other releases read these records: change the number along with their layout. */
#define FORMAT 0x46450002U
#define RUN_BYTES 32

typedef struct fe_usage_row {
  char name[252];
  uint32_t ordinal;
  uint64_t total_bytes, context_bytes;
  _Atomic uint64_t reserved_bytes, allocated_bytes;
  fe_card_place place;
  atomic_bool has_context;
  fe_activity activity;
} fe_usage_row;

typedef struct record {
  _Atomic uint32_t format; /* Written last. */
  int32_t pid;
  char command[256];
  char driver_name[64];
  char run[RUN_BYTES];
  fe_usage_row rows[]; /* To the end of the file. */
} record;

static size_t record_bytes(int row_count) {
  return sizeof(record) + (size_t)row_count * sizeof(fe_usage_row);
}

static void read_command(char *command, size_t capacity) {
  size_t length = fe_process_arguments(command, capacity);
  while (length > 0 && !command[length - 1]) length--;
  for (size_t i = 0; i < length; i++) {
    if (!command[i]) command[i] = ' ';
  }
}

static void read_run(char run[RUN_BYTES]) {
  const char *given = getenv("FERRULE_RUN_ID");
  snprintf(run, RUN_BYTES, "%s", given ? given : "");
}

void fe_usage_publish(const uint32_t *ordinals, int device_count) {
  record *own = fe_registry_join(record_bytes(device_count));
  if (!own) return;
  own->pid = fe_process_id();
  read_command(own->command, sizeof own->command);
  snprintf(own->driver_name, sizeof own->driver_name, "%s", fe_runtime.api.name);
  read_run(own->run);
  for (int i = 0; i < device_count; i++) {
    fe_device *device = &fe_runtime.devices[i];
    fe_usage_row *row = &own->rows[i];
    snprintf(row->name, sizeof row->name, "%s", device->info.name);
    row->ordinal = ordinals[i];
    row->place = fe_machine_place((int)ordinals[i]);
    row->total_bytes = device->info.total_bytes;
    row->context_bytes = device->info.context_bytes;
    device->usage = row;
    fe_allocator_mirror_allocated(device->allocator, &row->allocated_bytes);
  }
  own->format = FORMAT;
}

void fe_usage_add_held(fe_device *device, int64_t change_bytes) {
  device->held_bytes += (uint64_t)change_bytes;
  if (device->usage) device->usage->reserved_bytes = device->held_bytes;
  fe_usage_note_context(device);
}

/* A forked child has let go of its parent's record. */
static fe_usage_row *row_of(const fe_device *device) {
  return fe_runtime.is_forked ? NULL : device->usage;
}

void fe_usage_note_context(fe_device *device) {
  fe_usage_row *row = row_of(device);
  if (row) atomic_store_explicit(&row->has_context, true, memory_order_relaxed);
}

int64_t fe_device_begin_work(fe_device *device) {
  fe_usage_row *row = row_of(device);
  return row ? fe_activity_begin(&row->activity) : 0;
}

void fe_device_end_work(fe_device *device, int64_t token) {
  fe_usage_row *row = row_of(device);
  if (row) fe_activity_end(&row->activity, token);
}

void fe_usage_set_clock(int64_t now_ns) {
  const int64_t lead_ns = now_ns - fe_tick_ns();
  for (int i = 0; i < fe_runtime.device_count; i++) {
    fe_usage_row *row = row_of(&fe_runtime.devices[i]);
    if (row) atomic_store_explicit(&row->activity.lead_ns, lead_ns, memory_order_relaxed);
  }
}

void fe_usage_add_work(fe_device *device, int64_t begin_ns, int64_t end_ns) {
  fe_usage_row *row = row_of(device);
  if (row) fe_activity_mark(&row->activity, begin_ns, end_ns);
}

typedef fe_status (*row_visitor)(void *context, const record *owner, const fe_usage_row *row);

typedef struct scan {
  fe_registry_reader reader;
  row_visitor visit;
  void *context;
} scan;

/* Skips a record that is half made, or of another format. */
static fe_status visit_record(const fe_registry_reader *reader, size_t size_bytes) {
  const scan *scan = (const struct scan *)reader;
  record *copy = reader->buffer;
  if (size_bytes < sizeof *copy || copy->format != FORMAT) return FE_OK;
  copy->command[sizeof copy->command - 1] = copy->driver_name[sizeof copy->driver_name - 1] = '\0';
  for (int i = 0; record_bytes(i + 1) <= size_bytes; i++) {
    fe_usage_row *row = &copy->rows[i];
    row->name[sizeof row->name - 1] = '\0';
    FE_TRY(scan->visit(scan->context, copy, row));
  }
  return FE_OK;
}

static fe_status visit_rows(row_visitor visit, void *context) {
  const size_t most_bytes = record_bytes(FE_MAX_DEVICES);
  const scan scan = {{malloc(most_bytes), most_bytes, visit_record}, visit, context};
  if (!scan.reader.buffer) return fe_fail(FE_NO_HOST_MEMORY, "no memory to list processes");
  const fe_status status = fe_registry_scan(&scan.reader);
  free(scan.reader.buffer);
  return status;
}

typedef struct listing {
  fe_usage_visitor visit;
  void *context;
} listing;

static fe_status list_row(void *context, const record *owner, const fe_usage_row *row) {
  const listing *listing = context;
  const uint64_t reserved_bytes = row->reserved_bytes, allocated_bytes = row->allocated_bytes;
  const fe_usage usage = {
      .struct_size = sizeof usage,
      .pid = owner->pid,
      .command = owner->command,
      .driver_name = owner->driver_name,
      .device_name = row->name,
      .ordinal = row->ordinal,
      .total_bytes = row->total_bytes,
      .context_bytes = row->context_bytes,
      .reserved_bytes = reserved_bytes,
      /* The two are not written together. */
      .allocated_bytes = allocated_bytes < reserved_bytes ? allocated_bytes : reserved_bytes,
  };
  return listing->visit(listing->context, &usage);
}

fe_status fe_usage_list(fe_usage_visitor visit, void *context) {
  FE_REQUIRE_POINTER(visit);
  return visit_rows(list_row, &(listing){visit, context});
}

typedef struct census {
  const char *card_name;
  fe_card_place place;
  char run[RUN_BYTES];
  fe_card_user *users;
  size_t capacity, count;
} census;

static fe_status count_user(void *context, const record *owner, const fe_usage_row *row) {
  census *census = context;
  if (row->has_context && census->count < census->capacity &&
      !strncmp(owner->run, census->run, RUN_BYTES) && !strcmp(row->name, census->card_name) &&
      !memcmp(row->place.uuid, census->place.uuid, sizeof row->place.uuid)) {
    census->users[census->count++] = (fe_card_user){
        owner->pid, row->context_bytes + row->reserved_bytes, fe_activity_share(&row->activity)};
  }
  return FE_OK;
}

fe_status fe_machine_list_users(const fe_machine *machine, int ordinal, size_t capacity,
                                fe_card_user *out_users, size_t *out_count) {
  FE_REQUIRE_POINTER(machine);
  FE_REQUIRE_POINTER(out_users);
  FE_REQUIRE_POINTER(out_count);
  census census = {machine->info.name, fe_machine_place(ordinal), "", out_users, capacity, 0};
  read_run(census.run);
  const fe_status status = visit_rows(count_user, &census);
  *out_count = census.count;
  return status;
}
