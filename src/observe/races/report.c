#include "observe/races/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "memory/history/intern.h"
#include "observe/source_line.h"

#define MAX_PRINTED 100

static fe_intern_table reported = {.budget_bytes = 8 * FE_MIB};
static uint64_t reported_round;

/* Where there are no lines, as in a C program, ops are told apart by name. */
static uint64_t identity_of(fe_site_id site, const char *name) {
  return site ? site : fe_hash_bytes(name, strlen(name));
}

/* Counts the race if its lines are new, and says whether to print it. */
static bool is_news(uint64_t a, uint64_t b) {
  const uint64_t pair[] = {fe_min_size(a, b), fe_max_size(a, b)};
  if (reported_round != fe_finding_round) fe_race_reports_forget();
  reported_round = fe_finding_round;
  const uint32_t count = reported.count;
  if (fe_races_are_starved || fe_intern(&reported, pair, sizeof pair) <= count) return false;
  fe_finding_count++;
  if (count == MAX_PRINTED) fe_say("race: further ones are counted, but not shown");
  return count < MAX_PRINTED;
}

static void add_line(fe_message *message, const char *lead, fe_site_id site) {
  if (!site) return;
  fe_message_add(message, "\n          %s", lead);
  fe_message_add_site(message, site);
  const fe_frame frame = fe_site_frame(site);
  char *source = fe_source_line(&frame, time(NULL));
  if (source && *source) {
    source[strnlen(source, 200)] = '\0';
    fe_message_add(message, ": ");
    fe_message_add_name(message, source);
  }
  free(source);
}

static void add_access(fe_message *message, const char *heading, const fe_access *access,
                       const fe_debug_operand *operand) {
  fe_message_add(message, "\n  %-8s", heading);
  fe_message_add_name(message, access->name);
  if (access->op_number) fe_message_add(message, " (#%" PRIu64 ")", access->op_number);
  fe_message_add(message, " %s ", access->is_write ? "writes" : "reads");
  if (operand) {
    fe_message_add_operand(message, operand);
  } else {
    fe_message_add(message, "it");
  }
  fe_message_add(message, " on %s", fe_lane_format(access->moment.lane).text);
  add_line(message, "", access->site);
  add_line(message, "captured at ", access->capture_site);
}

#define WAIT_FOR_COPY                                                                            \
  "wait for the copy first: record an event after it and call synchronize() on that, or on its " \
  "stream"

static const char *cause_of(const fe_access *earlier, const fe_access *later, fe_lane home) {
  if (!later->moment.lane) {
    return later->is_write ? "the host changes pinned memory that a queued copy may still be using"
                           : "the host reads pinned memory that a queued copy may not have filled";
  }
  if (!earlier->is_stale) return "two streams use the same memory, and neither waits for the other";
  return earlier->moment.lane == home
             ? "a new tensor is used on another stream while its memory may still serve a freed one"
             : "a freed tensor's memory is reused while another stream may still be using it";
}

static void add_fix(fe_message *message, const fe_access *earlier, const fe_access *later,
                    fe_lane home) {
  const fe_stream_label first = fe_lane_format(earlier->moment.lane),
                        second = fe_lane_format(later->moment.lane);
  fe_message_add(message, "\n  fix:    ");
  if (!later->moment.lane) {
    fe_message_add(message, WAIT_FOR_COPY);
  } else if (earlier->is_stale && earlier->moment.lane != home) {
    fe_message_add(message,
                   "call tensor.record_stream(s) on the tensor of the first, where s is %s; or "
                   "make %s wait for s before that tensor is freed",
                   first.text, fe_lane_format(home).text);
  } else if (earlier->is_collective) {
    fe_message_add(message, "call wait() on the collective's work, on %s, before the second",
                   second.text);
  } else {
    fe_message_add(message, "%s, call b.wait_stream(a), where a is %s and b is %s",
                   earlier->is_stale ? "after making the tensor of the second" : "between the two",
                   first.text, second.text);
  }
}

void fe_race_report(const fe_access *earlier, const fe_access *later,
                    const fe_debug_operand *operand, fe_lane home) {
  if (!is_news(identity_of(earlier->site, earlier->name), identity_of(later->site, later->name))) {
    return;
  }
  fe_message message;
  message.length = 0;
  fe_message_add(&message, "race: %s", cause_of(earlier, later, home));
  add_access(&message, "first:", earlier, NULL);
  add_access(&message, "second:", later, operand);
  add_fix(&message, earlier, later, home);
  fe_finding_say(&message);
}

void fe_race_report_change(const fe_access *upload, fe_site_id site) {
  if (!is_news(identity_of(upload->site, upload->name), site)) return;
  fe_message message;
  message.length = 0;
  fe_message_add(&message,
                 "race: pinned memory changed while a queued copy may have been using it");
  add_access(&message, "first:", upload, NULL);
  fe_message_add(&message, "\n  second: the host writes it unannounced, as NumPy does, after that");
  add_line(&message, "and before ", site);
  fe_message_add(&message, "\n  fix:    " WAIT_FOR_COPY);
  fe_finding_say(&message);
}

void fe_race_reports_forget(void) { fe_intern_clear(&reported); }
