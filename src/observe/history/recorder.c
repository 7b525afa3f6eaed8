#include "observe/history/recorder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "memory/block_table.h"
#include "memory/history/stacks.h"
#include "runtime/part.h"
#include "runtime/runtime.h"

#define MAX_EVENTS ((size_t)1 << 24)
#define MAX_GUESTS 64

/* The allocator's lock guards each. */
typedef struct history {
  fe_ring events;
  uint32_t skipped_actions;
} history;

static history histories[FE_MAX_DEVICES];
static _Atomic fe_history_stacks kept_stacks;
static atomic_bool is_recording, finds_sites;
static _Atomic(fe_listener) listener;
static fe_mutex configuration_lock = FE_MUTEX_INIT;

/* The callers of `fe_history_listen`. Each is complete before it is counted. */
static struct guest {
  fe_history_listener listener;
  void *context;
} guests[MAX_GUESTS];
static atomic_size_t guest_count;

/* A label is interned only once an event carries it, so setting many costs nothing lasting. */
typedef struct thread_label {
  const char *kept;
  char text[];
} thread_label;

static fe_thread_slot label_slot;

__attribute__((constructor)) static void create_label_slot(void) {
  fe_thread_slot_create(&label_slot);
}

fe_status fe_history_set_label(const char *label) {
  thread_label *copy = NULL;
  if (label && *label) {
    const size_t size_bytes = strlen(label) + 1;
    copy = calloc(1, sizeof *copy + size_bytes);
    if (!copy) return fe_fail(FE_NO_HOST_MEMORY, "no memory for a label");
    memcpy(copy->text, label, size_bytes);
  }
  return fe_thread_slot_put(label_slot, copy) ? FE_OK
                                              : fe_fail(FE_NO_HOST_MEMORY, "no memory for a label");
}

const char *fe_history_label(void) {
  const thread_label *label = fe_thread_slot_get(label_slot);
  return label ? label->text : "";
}

static const char *kept_label(void) {
  thread_label *label = fe_thread_slot_get(label_slot);
  if (label && !label->kept) label->kept = fe_label_keep(label->text);
  return label ? label->kept : NULL;
}

static void log_event(int device_index, const fe_happening *happening, const char *label) {
  history *history = &histories[device_index];
  if (history->skipped_actions >> happening->action & 1) return;
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  const bool shows_stack =
      kept_stacks >= FE_STACKS_ALLOCATIONS && fe_stack_has_frames(happening->stack);
  fe_ring_add(&history->events,
              &(fe_snapshot_event){.action = happening->action,
                                   .stack = shows_stack ? happening->stack : 0,
                                   .address = happening->address,
                                   .size_bytes = happening->size_bytes,
                                   .stream = happening->stream,
                                   .pool = happening->pool,
                                   .time_us = (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000,
                                   .label = label});
}

void fe_recorder_log(int device_index, const fe_happening *happening) {
  if (histories[device_index].events.limit) log_event(device_index, happening, kept_label());
}

const fe_ring *fe_recorder_events(int device_index) { return &histories[device_index].events; }

static fe_stack_id capture(fe_recorder *recorder, bool is_allocation) {
  (void)recorder;
  const bool wants_frames = kept_stacks >= (is_allocation ? FE_STACKS_BLOCKS : FE_STACKS_ALL);
  return wants_frames || (is_allocation && finds_sites) ? fe_stack_capture(wants_frames) : 0;
}

static void note(fe_recorder *recorder, const fe_allocator *allocator,
                 const fe_happening *happening) {
  (void)recorder;
  fe_recorder_log(allocator->source.device_index, happening);
  const fe_listener heard_by = listener;
  if (heard_by) heard_by(allocator, happening);
  for (size_t i = 0, count = guest_count; i < count; i++) {
    guests[i].listener(guests[i].context, allocator->source.device_index,
                       &(fe_snapshot_event){.action = happening->action,
                                            .address = happening->address,
                                            .size_bytes = happening->size_bytes,
                                            .stream = happening->stream,
                                            .pool = happening->pool});
  }
}

static fe_recorder recorder = {.capture = capture, .note = note};

static void attach_if_needed(void) {
  for (int i = 0; i < fe_open_device_count(); i++) {
    fe_allocator_set_recorder(fe_open_device(i)->allocator,
                              is_recording || listener || guest_count ? &recorder : NULL);
  }
}

static void configure(const fe_history_options *options) {
  FE_MUTEX_HOLD(&configuration_lock);
  is_recording = options != NULL;
  kept_stacks = options ? options->stacks : FE_STACKS_NONE;
  /* Attached first: from its first event on, a history must miss none. */
  if (options) attach_if_needed();
  for (int i = 0; i < fe_open_device_count(); i++) {
    fe_allocator *allocator = fe_open_device(i)->allocator;
    history *history = &histories[i];
    fe_lock_acquire(&allocator->lock);
    if (!options || options->must_clear) fe_ring_set_limit(&history->events, 0);
    if (options) {
      fe_ring_set_limit(&history->events,
                        fe_max_size(1, fe_min_size(options->max_events, MAX_EVENTS)));
      history->skipped_actions = options->skipped_actions;
    }
    fe_lock_release(&allocator->lock);
  }
  if (!options) attach_if_needed();
}

fe_status fe_history_record(const fe_history_options *options) {
  if (options && options->struct_size < sizeof *options) {
    return fe_fail(FE_INVALID_ARGUMENT, "set `struct_size` to the size of fe_history_options");
  }
  if (options && (unsigned)options->stacks > FE_STACKS_ALL) {
    return fe_fail(FE_INVALID_ARGUMENT, "%d is not an fe_history_stacks", (int)options->stacks);
  }
  FE_TRY(fe_start());
  configure(options);
  return FE_OK;
}

bool fe_history_is_recording(void) { return is_recording; }

void fe_recorders_listen(fe_listener new_listener, bool wants_sites) {
  FE_MUTEX_HOLD(&configuration_lock);
  listener = new_listener;
  finds_sites = wants_sites;
  attach_if_needed();
}

fe_status fe_history_listen(fe_history_listener guest, void *context) {
  FE_REQUIRE_POINTER(guest);
  FE_TRY(fe_start());
  FE_MUTEX_HOLD(&configuration_lock);
  if (guest_count == MAX_GUESTS) {
    return fe_fail(FE_OUT_OF_RANGE, "an allocator can have at most %d listeners", MAX_GUESTS);
  }
  guests[guest_count] = (struct guest){guest, context};
  guest_count++;
  attach_if_needed();
  return FE_OK;
}

static void stop(void) {
  guest_count = 0;
  listener = NULL;
  finds_sites = false;
  configure(NULL);
}

static fe_status reject_address(const fe_device *device, fe_addr address) {
  return fe_fail(FE_NOT_FOUND, "0x%" PRIx64 " is not the start of a live block of device %d",
                 address, device->index);
}

fe_status fe_history_annotate(fe_device *device, fe_addr address, const char *label) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(label);
  if (!is_recording) return FE_OK;
  const fe_stack_id stack = kept_stacks >= FE_STACKS_ALLOCATIONS ? fe_stack_capture(true) : 0;
  fe_allocator *allocator = device->allocator;
  FE_LOCK_HOLD(&allocator->lock);
  const fe_block *block = *fe_block_table_find(&allocator->live, address);
  if (!block) return reject_address(device, address);
  log_event(device->index,
            &(fe_happening){.action = FE_ACTION_ANNOTATE,
                            .address = address,
                            .size_bytes = block->requested_bytes,
                            .stream = block->stream,
                            .pool = block->pool->id,
                            .stack = stack},
            fe_label_keep(label));
  return FE_OK;
}

fe_status fe_history_origin(fe_device *device, fe_addr address, fe_stack_id *out_stack) {
  FE_TRY(fe_device_check(device));
  FE_REQUIRE_POINTER(out_stack);
  fe_allocator *allocator = device->allocator;
  FE_LOCK_HOLD(&allocator->lock);
  const fe_block *block = *fe_block_table_find(&allocator->live, address);
  *out_stack = block && fe_stack_has_frames(block->stack) ? block->stack : 0;
  return block ? FE_OK : reject_address(device, address);
}

FE_PART(FE_PART_WATCHES, .stop = stop)
