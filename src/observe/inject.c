/* Faults on request. See docs/testing.md. */
#include <inttypes.h>

#include "ferrule/testing.h"
#include "observe/output.h"
#include "observe/pairs.h"
#include "observe/values.h"
#include "observe/watchers.h"
#include "runtime/part.h"
#include "runtime/stream.h"

#define MAX_FAULTS 256
#define UNSTATED UINT64_MAX
#define MAX_NTH ((uint64_t)1 << 62)

typedef enum fault_kind { OOM, LOSE, FLIP, KIND_COUNT } fault_kind;
static const char *const kind_names[KIND_COUNT] = {"oom", "lose", "flip"};

typedef struct fault {
  fault_kind kind;
  uint64_t nth, seen, device, element, bit;
  char op[128];
  bool is_by_call; /* Rather than by the option. */
} fault;

typedef struct fault_list {
  size_t count;
  fault faults[MAX_FAULTS];
} fault_list;

static fe_mutex lock = FE_MUTEX_INIT;
static fault_list armed;
static atomic_bool was_called, was_announced;

static fe_status parse_fault(fe_text text, fault *out_fault) {
  fe_text rest = text;
  const fe_text name = fe_text_take(&rest, ':');
  int kind = 0;
  while (kind < KIND_COUNT && !fe_text_is(name, kind_names[kind])) kind++;
  if (kind == KIND_COUNT) {
    return fe_fail(FE_INVALID_ARGUMENT,
                   "'%.*s' is not a fault; write oom, lose or flip, as in flip:op=mm,nth=3",
                   FE_TEXT_ARGS(text));
  }
  fault made = {(fault_kind)kind, .nth = UNSTATED, .device = UNSTATED, .bit = UNSTATED};
  fe_text op = {"", 0};
  fe_pair pairs[] = {{"nth", &made.nth, NULL, 1, MAX_NTH},
                     {"device", &made.device, NULL, 0, FE_MAX_DEVICES - 1},
                     {"op", .text = &op},
                     {"element", &made.element, NULL, 0, MAX_NTH},
                     {"bit", &made.bit, NULL, 0, 63},
                     {0}};
  pairs[kind == OOM ? 2 : kind == LOSE ? 3 : 5].key = NULL;
  FE_TRY(fe_pairs_parse(rest, pairs));
  if (op.length >= sizeof made.op)
    return fe_fail(FE_OUT_OF_RANGE, "an op's name is under 128 bytes");
  memcpy(made.op, op.start, op.length);
  if (made.nth == UNSTATED) made.nth = kind != LOSE || op.length;
  *out_fault = made;
  return FE_OK;
}

/* Checks every fault, and adds them to `list` unless that is null. */
static fe_status parse_faults(const char *text, size_t held_count, int device_count,
                              fault_list *list) {
  for (fe_text rest = fe_text_of(text); rest.start;) {
    const fe_text each = fe_text_take(&rest, ';');
    if (!each.length) continue;
    fault parsed = {0};
    FE_TRY(parse_fault(each, &parsed));
    if (parsed.device != UNSTATED && parsed.device >= (uint64_t)device_count) {
      return fe_fail(FE_OUT_OF_RANGE, "there is no device %" PRIu64, parsed.device);
    }
    if (held_count++ == MAX_FAULTS) {
      return fe_fail(FE_OUT_OF_RANGE, "at most %d faults can wait at once", MAX_FAULTS);
    }
    if (list) list->faults[list->count++] = parsed;
  }
  return FE_OK;
}

static fe_status parse_inject(const char *value, fe_options *options) {
  FE_TRY(parse_faults(value, 0, FE_MAX_DEVICES, NULL));
  return fe_options_keep_text(fe_text_of(value), options->inject, sizeof options->inject);
}

static const fe_option_row option_rows[] = {
    {{"inject", "FERRULE_INJECT", "FAULTS",
      "make faults happen, such as oom:nth=100, lose:nth=500 or flip:op=mm,bit=30", "debug"},
     parse_inject},
    {{0}, NULL},
};

static const char *find_unserved(const fe_options *options) {
  return options->inject[0] ? "inject" : NULL;
}

FE_PART(FE_PART_WATCHES, .options = option_rows, .find_unserved = find_unserved)

static void lose(fe_device *device) {
  fe_device_defer_fault(
      device, fe_fail(FE_DEVICE_LOST, "device %d was lost, by an injected fault", device->index));
}

static fault take_at(size_t index) {
  const fault taken = armed.faults[index];
  memmove(&armed.faults[index], &armed.faults[index + 1], (--armed.count - index) * sizeof taken);
  return taken;
}

static fe_status arm(const char *text, int device_count, bool is_by_call) {
  FE_MUTEX_HOLD(&lock);
  fault_list given = {0};
  FE_TRY(parse_faults(text, armed.count, device_count, &given));
  for (size_t i = 0; i < given.count && armed.count < MAX_FAULTS; i++) {
    given.faults[i].is_by_call = is_by_call;
    armed.faults[armed.count++] = given.faults[i];
  }
  const int open_count = fe_open_device_count();
  for (size_t i = armed.count; i-- > 0;) {
    if (armed.faults[i].nth || armed.faults[i].device + 1 > (uint64_t)open_count) continue;
    const fault due = take_at(i);
    for (int index = 0; index < open_count; index++) {
      if (due.device == UNSTATED || due.device == (uint64_t)index) lose(fe_open_device(index));
    }
  }
  was_announced = false;
  return FE_OK;
}

fe_status fe_inject(const char *faults) {
  FE_REQUIRE_POINTER(faults);
  FE_TRY(fe_start());
  FE_TRY(arm(faults, fe_open_device_count(), true));
  was_called = true;
  fe_watchers_refresh();
  return FE_OK;
}

size_t fe_test_withdraw_faults(void) {
  FE_MUTEX_HOLD(&lock);
  const size_t count = armed.count;
  for (size_t i = count; i-- > 0;) {
    if (armed.faults[i].is_by_call) take_at(i);
  }
  return count - armed.count;
}

typedef struct occasion {
  fault_kind kind;
  const fe_device *device;
  const char *op;
  bool is_counted;
} occasion;

static bool suits(const fault *each, const occasion *now) {
  return each->kind == now->kind &&
         (each->device == UNSTATED || each->device == (uint64_t)now->device->index) &&
         (!each->op[0] || fe_op_name_matches(fe_text_of(each->op), now->op));
}

/* Counts the occasion, once, and takes a fault that it makes due. There may be more than one. */
static bool take_due(occasion *now, fault *out_fault) {
  FE_MUTEX_HOLD(&lock);
  size_t due = MAX_FAULTS;
  for (size_t i = armed.count; i-- > 0;) {
    fault *each = &armed.faults[i];
    if (!each->nth || !suits(each, now)) continue;
    each->seen += !now->is_counted;
    if (each->seen >= each->nth) due = i;
  }
  now->is_counted = true;
  if (due < MAX_FAULTS) *out_fault = take_at(due);
  return due < MAX_FAULTS;
}

static bool refuses_allocation(const fe_device *device, size_t size_bytes) {
  (void)size_bytes;
  fault due;
  return take_due(&(occasion){OOM, device, .op = ""}, &due);
}

/* The op's first output that is in a device's memory, and has an element. */
static const fe_tensor *first_output(const fe_debug_op *op, fe_device **out_owner) {
  for (const fe_debug_operand *each = op->operands; each < op->operands + op->operand_count;
       each++) {
    fe_extent extent;
    if ((each->use & ~(uint32_t)(FE_USE_READ | FE_USE_ADDEND)) == FE_USE_WRITE &&
        fe_extent_of(&each->tensor, &extent) && fe_memory_owner(extent.start, out_owner) == FE_OK) {
      return &each->tensor;
    }
  }
  return NULL;
}

/* The top bit of a float's exponent, and the top bit but one of anything else. */
static fe_status flip(const fe_device *owner, const fe_tensor *tensor, const fault *due) {
  const uint64_t item_bytes = fe_dtype_size(tensor->dtype);
  const uint64_t bit_count = tensor->dtype == FE_BOOL ? 1 : 8 * item_bytes;
  const uint64_t bit = (due->bit == UNSTATED ? bit_count - 2 : due->bit) % bit_count;
  fe_addr address = tensor->address + bit / 8;
  uint64_t rest = due->element;
  for (int d = tensor->rank; d-- > 0; rest /= (uint64_t)tensor->sizes[d]) {
    address += rest % (uint64_t)tensor->sizes[d] * (uint64_t)tensor->strides[d] * item_bytes;
  }
  uint8_t byte;
  FE_TRY(owner->api->copy(owner->handle, FE_COPY_DOWNLOAD, (uintptr_t)&byte, address, 1));
  byte ^= (uint8_t)(1U << bit % 8);
  return owner->api->copy(owner->handle, FE_COPY_UPLOAD, address, (uintptr_t)&byte, 1);
}

static void after(const fe_watched_op *op) {
  if (!op->has_succeeded || op->captured_in) return;
  fe_stream *stream = op->call.stream;
  fault due;
  fe_device *owner;
  const fe_tensor *output = fe_watched_op_has_values(op) ? first_output(&op->call, &owner) : NULL;
  occasion now = {FLIP, stream->device, .op = op->call.name};
  while (output && take_due(&now, &due)) {
    fe_values_await(stream);
    const fe_status status = flip(owner, output, &due);
    if (status != FE_OK) fe_device_defer_fault(owner, status);
  }
  now = (occasion){LOSE, stream->device, .op = op->call.name};
  while (take_due(&now, &due)) lose(stream->device);
}

static bool is_wanted(const fe_options *options) { return options->inject[0] || was_called; }

static void start(const fe_options *options) {
  if (arm(options->inject, FE_MAX_DEVICES, false) != FE_OK) fe_say("%s", fe_last_error());
}

/* A test that passed without meeting its fault has shown nothing. */
static void flush(void) {
  if (atomic_exchange(&was_announced, true)) return;
  FE_MUTEX_HOLD(&lock);
  for (const fault *each = armed.faults; each < armed.faults + armed.count; each++) {
    fe_say("the injected fault '%s' never happened: it had %" PRIu64 " of its %" PRIu64
           " occasions",
           kind_names[each->kind], each->seen, each->nth);
  }
}

static void stop(void) {
  armed.count = 0;
  was_called = false;
}

static const fe_watcher watcher = {is_wanted,      .start = start,
                                   .after = after, .refuses_allocation = refuses_allocation,
                                   .flush = flush, .stop = stop};
FE_ADD_WATCHER(FE_WATCHER_ALTERS, watcher)
