#include "observe/corruption/corruption.h"

#include <inttypes.h>

#include "base/status.h"
#include "observe/pairs.h"
#include "runtime/part.h"

/* Once a model holds a NaN, every later step has one. */
#define MAX_PRINTED 20

static const fe_corruption_settings defaults = {
    .every = 3, .warmup = 10, .warn = 1000, .fail = 1000000, .strikes = 3};

_Atomic uint64_t fe_corruption_step = 1;
static _Atomic uint64_t printed_counts[2], printed_round;

static fe_status parse_corruption(const char *value, fe_options *options) {
  const uint64_t most = 1000000000000000000;
  fe_corruption_settings read = defaults;
  read.warn = read.fail = 0;
  const fe_pair pairs[] = {
      {"every", &read.every, NULL, 1, 1000000},  {"warmup", &read.warmup, NULL, 1, most},
      {"warn", &read.warn, NULL, 2, most},       {"fail", &read.fail, NULL, 2, most},
      {"strikes", &read.strikes, NULL, 1, most}, {0}};
  FE_TRY(fe_pairs_parse(fe_text_of(value), pairs));
  if (!read.fail) read.fail = read.warn > defaults.fail ? read.warn : defaults.fail;
  if (!read.warn) read.warn = read.fail < defaults.warn ? read.fail : defaults.warn;
  if (read.warn > read.fail) return fe_fail(FE_INVALID_ARGUMENT, "warn cannot be above fail");
  options->corruption = read;
  return FE_OK;
}

static const fe_option_row option_rows[] = {
    {{"corruption", "FERRULE_CORRUPTION", "SETTINGS",
      "check for corruption, changing some of every=3,warmup=10,warn=1e3,fail=1e6,strikes=3",
      "debug"},
     parse_corruption},
    {{0}, NULL},
};

FE_PART(FE_PART_WATCHES, .options = option_rows)

void fe_corruption_report(bool is_fault, int device_index, uint64_t step,
                          const fe_message *message) {
  fe_finding_count += is_fault;
  const uint64_t round = fe_finding_round;
  if (atomic_exchange(&printed_round, round) != round) printed_counts[true] = 0;
  const uint64_t count = ++printed_counts[is_fault];
  if (count > MAX_PRINTED) return;
  fe_message whole;
  whole.length = 0;
  fe_message_add(&whole, "%s on device %d at step %" PRIu64 ": %s%s",
                 is_fault ? "corruption" : "possible corruption", device_index, step, message->text,
                 count == MAX_PRINTED ? "\n  No more of these are printed." : "");
  (is_fault ? fe_finding_say : fe_message_say)(&whole);
}

/* Giving its settings asks for the check too. */
static bool is_wanted(const fe_options *options) {
  return options->checks & FE_CHECK_CORRUPTION || options->corruption.every;
}

static void start(const fe_options *options) {
  fe_corruption_step = 1;
  printed_counts[0] = printed_counts[1] = 0;
  fe_gradients_start(options->corruption.every ? &options->corruption : &defaults);
}

const fe_watcher fe_corruption_watcher = {is_wanted,
                                          .light_check = FE_CHECK_CORRUPTION,
                                          .start = start,
                                          .before = fe_product_before,
                                          .after = fe_product_after,
                                          .stop = fe_gradients_forget};
FE_ADD_WATCHER(FE_WATCHER_RECOMPUTES, fe_corruption_watcher)
