#include "observe/verdict/tally.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "memory/policy.h"
#include "observe/history/recorder.h"
#include "observe/run_files.h"
#include "observe/verdict/predicted_timeline.h"
#include "os/process.h"
#include "runtime/runtime.h"

static fe_mutex lock = FE_MUTEX_INIT;
static atomic_bool is_on, keeps_kinds;

static fe_tally tally = {.exit_status = FE_NOT_ENDED};
static void (*tell_change)(bool is_refusal, int64_t now_us);
static uint64_t step_traffic_bytes;

fe_tally *fe_tally_lock(void) {
  fe_mutex_lock(&lock);
  return &tally;
}

void fe_tally_unlock(void) { fe_mutex_unlock(&lock); }

static void before_fork(void) { fe_tally_lock(); }

/* A fork takes this lock after the runtime's, and before that of the stacks. */
__attribute__((constructor(102))) static void watch_forks(void) {
  fe_process_watch_forks(before_fork, fe_tally_unlock, fe_tally_unlock);
}

/* Names past the last row's share that row. */
static fe_amount *find_amount(fe_amount amounts[FE_MAX_AMOUNTS], const char *what) {
  fe_amount *amount = amounts;
  for (; amount->what[0]; amount++) {
    if (!strncmp(amount->what, what, sizeof amount->what - 1)) return amount;
    if (amount == &amounts[FE_MAX_AMOUNTS - 1]) {
      what = "others";
      break;
    }
  }
  snprintf(amount->what, sizeof amount->what, "%s", what);
  return amount;
}

static void mark_use(fe_device_tally *device) {
  device->peak_outside_bytes = fe_max_size(device->peak_outside_bytes, device->outside_bytes);
  device->peak_used_bytes =
      fe_max_size(device->peak_used_bytes, device->ledger->reserved_bytes + device->outside_bytes);
  const uint64_t taken_bytes = fe_min_size(device->peak_outside_bytes, device->total_bytes);
  device->ledger->cap_bytes = fe_min_size(device->allowed_bytes, device->total_bytes - taken_bytes);
}

static void change_outside(fe_device_tally *device, const char *what, int64_t change_bytes,
                           bool is_estimate) {
  fe_amount *amount = find_amount(device->outside, what);
  if (change_bytes < -(int64_t)amount->size_bytes) change_bytes = -(int64_t)amount->size_bytes;
  amount->size_bytes += (uint64_t)change_bytes;
  amount->peak_bytes = fe_max_size(amount->peak_bytes, amount->size_bytes);
  amount->is_estimate |= is_estimate;
  device->outside_bytes += (uint64_t)change_bytes;
  mark_use(device);
}

static fe_device_tally *create_device(const fe_device *device) {
  fe_device_tally *created = calloc(1, sizeof *created);
  if (created) created->ledger = calloc(1, sizeof *created->ledger);
  if (!created || !created->ledger) {
    free(created);
    return NULL;
  }
  created->ledger->device_index = device->index;
  created->ledger->device_name = device->info.name;
  created->total_bytes = device->info.total_bytes;
  created->allowed_bytes = UINT64_MAX;
  if (keeps_kinds) fe_blocks_keep_kinds(&created->blocks);
  if (device->info.context_bytes) {
    change_outside(created, "the context", (int64_t)device->info.context_bytes, true);
  }
  return created;
}

/* Takes the lock, unless it gives null. */
static fe_device_tally *open_device(const fe_device *device) {
  if (!is_on || fe_runtime_is_forked() || !device || !fe_device_is_open(device)) return NULL;
  fe_tally_lock();
  fe_device_tally **opened = &tally.devices[device->index];
  if (!*opened) *opened = create_device(device);
  if (*opened) {
    fe_ledger_set_time((*opened)->ledger, fe_monotonic_ns() / 1000);
    return *opened;
  }
  fe_tally_unlock();
  return NULL;
}

static void close_device(const fe_device_tally *device, bool is_refusal) {
  const fe_ledger *ledger = device->ledger;
  if (fe_device_tally_is_used(device)) {
    fe_predicted_timeline_add_memory(ledger);
    tell_change(is_refusal, ledger->origin_us + ledger->now_us);
  }
  fe_tally_unlock();
}

static void free_block(fe_device_tally *device, fe_addr address) {
  fe_live_block *block = fe_blocks_find(&device->blocks, address);
  if (!block) return;
  fe_ledger_free(device->ledger, block->site, block->size_bytes);
  fe_blocks_remove(&device->blocks, block);
}

static void allocate_block(fe_device_tally *device, fe_addr address, size_t block_bytes,
                           fe_stack_id stack) {
  if (!address) return;
  free_block(device, address);
  fe_ledger *ledger = device->ledger;
  const fe_site_id site = fe_stack_site(stack);
  const uint64_t peak_count = ledger->peak_count;
  fe_blocks_add(&device->blocks, address, block_bytes, site);
  fe_ledger_allocate(ledger, site, block_bytes);
  if (ledger->peak_count != peak_count) device->blocks.peak_serial = device->blocks.serial;
  step_traffic_bytes += block_bytes;
}

static void set_reserved(fe_device_tally *device, uint64_t reserved_bytes) {
  fe_ledger_set_reserved(device->ledger, reserved_bytes);
  mark_use(device);
}

static void count(const fe_allocator *allocator, const fe_happening *happening) {
  fe_device_tally *device = open_device(fe_open_device(allocator->source.device_index));
  if (!device) return;
  device->allowed_bytes = allocator->cap_bytes;
  set_reserved(device, (uint64_t)allocator->stats.reserved_bytes.all.current);
  if (happening->action == FE_ACTION_ALLOC) {
    allocate_block(device, happening->address, happening->block_bytes, happening->origin);
  } else if (happening->action == FE_ACTION_FREE_REQUESTED) {
    free_block(device, happening->address);
  } else if (happening->action == FE_ACTION_OOM) {
    fe_ledger_refuse(device->ledger, fe_stack_site(happening->stack), happening->size_bytes);
  }
  close_device(device, happening->action == FE_ACTION_OOM);
}

static void hear(const fe_allocator *allocator, const fe_happening *happening) {
  if (happening->action == FE_ACTION_FREE_COMPLETED) return;
  if (tally.is_dry) fe_forecast_pause();
  count(allocator, happening);
  if (tally.is_dry) fe_forecast_resume();
}

void fe_tally_allocate(fe_device *device, fe_addr address, size_t block_bytes, fe_stack_id stack) {
  fe_device_tally *opened = open_device(device);
  if (!opened) return;
  allocate_block(opened, address, block_bytes, stack);
  close_device(opened, false);
}

void fe_tally_free(fe_device *device, fe_addr address) {
  fe_device_tally *opened = open_device(device);
  if (!opened) return;
  free_block(opened, address);
  close_device(opened, false);
}

void fe_tally_set_reserved(fe_device *device, uint64_t reserved_bytes) {
  fe_device_tally *opened = open_device(device);
  if (!opened) return;
  set_reserved(opened, reserved_bytes);
  close_device(opened, false);
}

void fe_tally_refuse(fe_device *device, uint64_t requested_bytes, fe_stack_id stack) {
  fe_device_tally *opened = open_device(device);
  if (!opened) return;
  fe_ledger_refuse(opened->ledger, fe_stack_site(stack), requested_bytes);
  close_device(opened, true);
}

void fe_tally_outside(fe_device *device, const char *what, int64_t change_bytes, bool is_estimate) {
  fe_device_tally *opened = what && *what ? open_device(device) : NULL;
  if (!opened) return;
  change_outside(opened, what, change_bytes, is_estimate);
  close_device(opened, false);
}

void fe_tally_estimate(fe_device *device, const char *what, uint64_t size_bytes) {
  fe_device_tally *opened = what && *what && size_bytes ? open_device(device) : NULL;
  if (!opened) return;
  fe_amount *amount = find_amount(opened->workspaces, what);
  amount->peak_bytes = fe_max_size(amount->peak_bytes, size_bytes);
  amount->is_estimate = true;
  close_device(opened, false);
}

static bool wants_kinds(void) { return keeps_kinds && !fe_runtime_is_forked(); }

static fe_stack_id capture_stack(bool wants_frames) {
  fe_forecast_pause();
  const fe_stack_id stack = fe_stack_capture(wants_frames);
  fe_forecast_resume();
  return stack;
}

fe_stack_id fe_tally_site(void) { return wants_kinds() ? capture_stack(false) : 0; }

void fe_tally_note(fe_note_kind kind, const char *text, bool has_site) {
  /* Before the runtime starts, it is not yet known whether notes will be wanted. */
  if ((fe_is_started() && !is_on) || fe_runtime_is_forked()) return;
  if ((unsigned)kind >= FE_NOTE_KIND_COUNT || !text) return;
  const fe_stack_id stack = has_site ? capture_stack(true) : 0;
  FE_MUTEX_HOLD(&lock);
  fe_notes_add(&tally.notes[kind], text, stack);
}

void fe_tally_label(fe_addr address, fe_memory_kind kind, const char *module) {
  if (!wants_kinds() || (unsigned)kind > FE_MEMORY_WEIGHTS) return;
  FE_MUTEX_HOLD(&lock);
  for (int i = 0; i < tally.device_count; i++) {
    fe_live_block *block =
        tally.devices[i] ? fe_blocks_find(&tally.devices[i]->blocks, address) : NULL;
    if (!block || (block->is_labelled && block->kind > kind)) continue;
    block->is_labelled = true;
    block->kind = (uint8_t)kind;
    if (module) block->module = fe_module_find(module);
  }
}

void fe_tally_enter_module(const char *module) {
  if (!wants_kinds()) return;
  FE_MUTEX_HOLD(&lock);
  fe_call_enter(fe_module_find(module));
}

void fe_tally_leave_module(void) {
  if (!wants_kinds()) return;
  FE_MUTEX_HOLD(&lock);
  fe_call_leave();
}

void fe_tally_begin_backward(void) {
  if (!wants_kinds()) return;
  FE_MUTEX_HOLD(&lock);
  for (int i = 0; i < tally.device_count; i++) {
    fe_device_tally *device = tally.devices[i];
    if (device) device->blocks.backward_serial = device->blocks.serial;
  }
}

static void note_what_stopping_hides(uint32_t idle_count) {
  fe_notes *unseen = &tally.notes[FE_NOTE_NOT_SEEN];
  fe_notes_add(unseen, "what follows the last step, such as evaluation, saving or longer batches",
               0);
  if (tally.steps.count == 1) {
    fe_notes_add(unseen, "a second step, which starts with the optimizer's state in memory", 0);
  } else if (tally.steps.limit == FE_UNTIL_SETTLED && !fe_steps_have_settled(&tally.steps)) {
    fe_notes_add(unseen, "where the peak settles, for it may still be rising", 0);
  }
  if (idle_count) fe_notes_add(unseen, "the state of an optimizer that never stepped", 0);
}

void fe_tally_warm_up(void) {
  if (fe_runtime_is_forked()) return;
  FE_MUTEX_HOLD(&lock);
  tally.pace.is_warming_up = true;
}

/* Returns whether the time of a step is still in doubt. */
static bool time_step(void) {
  const fe_forecast_totals totals = fe_forecast_sum(), *earlier = &tally.pace.at_last_step;
  if (!totals.device_count) return false;
  fe_predicted_timeline_add_step(tally.steps.count + 1,
                                 (earlier->device_count ? earlier->last : totals.first).time_ns,
                                 totals.last.time_ns);
  fe_pace_end_step(&tally.pace, &totals);
  return !fe_pace_is_steady(&tally.pace);
}

bool fe_tally_step(uint32_t idle_count) {
  if (fe_runtime_is_forked()) return false;
  fe_forecast_pause();
  /* A script that keeps to the CPU ends too. */
  fe_options options;
  const bool has_options = !fe_is_started() && fe_options_read(&options) == FE_OK;
  fe_tally_lock();
  if (has_options) tally.steps.limit = options.step_limit;
  fe_step_figures step = {.traffic_bytes = step_traffic_bytes,
                          .has_idle_optimizer = idle_count > 0,
                          .has_peers = tally.steps.limit == FE_UNTIL_SETTLED && fe_run_has_peers()};
  if (tally.is_dry) step.is_time_unsteady = time_step();
  step_traffic_bytes = 0;
  for (int i = 0; i < tally.device_count; i++) {
    fe_device_tally *device = tally.devices[i];
    if (!device) continue;
    step.peak_allocated_bytes += device->ledger->peak_allocated_bytes;
    step.peak_reserved_bytes += device->ledger->peak_reserved_bytes;
    device->blocks.earlier_step_serial = device->blocks.step_serial;
    device->blocks.step_serial = device->blocks.serial;
  }
  fe_steps_count(&tally.steps, &step);
  const bool has_ended = tally.steps.has_ended;
  if (has_ended) note_what_stopping_hides(idle_count);
  fe_tally_unlock();
  fe_forecast_resume();
  return has_ended;
}

void fe_tally_start(const fe_options *options, void (*on_change)(bool is_refusal, int64_t now_us)) {
  fe_tally_lock();
  memcpy(tally.gpu, options->gpu.name, sizeof tally.gpu);
  tally.is_dry = options->is_dry;
  tally.is_on_cuda = !strcmp(fe_runtime_driver()->name, "cuda");
  tally.device_count = fe_open_device_count();
  tally.steps.limit = options->step_limit;
  tell_change = on_change;
  keeps_kinds = options->report[0];
  is_on = true;
  const bool is_replaced = options->is_dry && options->policy == &fe_compact_policy;
  if (is_replaced) {
    fe_notes_add(&tally.notes[FE_NOTE_ASSUMED],
                 "the job runs under `ferrule run --driver cuda`, with the compact allocator", 0);
  }
  fe_tally_unlock();
  /* In any other dry run the framework keeps its own allocator, and tells of it. */
  if (!options->is_dry || is_replaced) fe_recorders_listen(hear, keeps_kinds);
}

void fe_tally_stop(void) {
  FE_MUTEX_HOLD(&lock);
  is_on = keeps_kinds = false;
  for (int i = 0; i < tally.device_count; i++) {
    if (!tally.devices[i]) continue;
    fe_ledger_destroy(tally.devices[i]->ledger);
    fe_blocks_clear(&tally.devices[i]->blocks);
    free(tally.devices[i]);
  }
  for (int kind = 0; kind < FE_NOTE_KIND_COUNT; kind++) fe_notes_clear(&tally.notes[kind]);
  fe_modules_clear();
  tally = (fe_tally){.exit_status = FE_NOT_ENDED};
  step_traffic_bytes = 0;
}
