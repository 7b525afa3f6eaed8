/* What this process says of its own run: the verdict, the summary, the report and a dry run's
 * timeline. */
#include <string.h>

#include "base/status.h"
#include "base/units.h"
#include "ferrule/testing.h"
#include "memory/policy.h"
#include "observe/run_files.h"
#include "observe/verdict/predicted_timeline.h"
#include "observe/verdict/verdict.h"
#include "os/file.h"
#include "os/process.h"
#include "os/run_members.h"
#include "report/page.h"
#include "report/summary.h"
#include "runtime/part.h"
#include "runtime/runtime.h"

/* A process that is killed leaves files no staler than this. */
#define REFRESH_US 5000000

typedef struct output {
  char wanted_path[PATH_MAX];   /* Empty if it is not wanted. */
  char path[FE_RUN_PATH_BYTES]; /* Empty until it has been written. */
} output;

/* The tally's lock guards it. */
static struct {
  const fe_tally *tally;
  output page, summary;
  bool prints_verdict, has_used_device, has_ended;
  char title[NAME_MAX + 1];
  const char *allocator;
  time_t start_time;
  int64_t written_us;
} report;

static _Atomic bool is_verdict_withheld;

/* The script or module that is running, or else the program. Its arguments may be secret. */
static void find_title(void) {
  char words[4 * PATH_MAX];
  const char *end = words + fe_process_arguments(words, sizeof words), *title = words;
  const bool is_python = !strncmp(fe_path_name(words), "python", strlen("python"));
  bool is_module = false;
  for (const char *word = words; word < end && strcmp(word, "-c") != 0; word += strlen(word) + 1) {
    const char *extension = strrchr(word, '.');
    if (is_module || (extension && !strcmp(extension, ".py"))) {
      title = word;
      break;
    }
    is_module = is_python && !strcmp(word, "-m");
  }
  snprintf(report.title, sizeof report.title, "%.*s", NAME_MAX, fe_path_name(title));
}

static fe_status write_page_at(const char *path) {
  const fe_tally *tally = report.tally;
  fe_ledger *ledgers[FE_MAX_DEVICES];
  for (int i = 0; i < tally->device_count; i++) {
    ledgers[i] = tally->devices[i] ? tally->devices[i]->ledger : NULL;
  }
  const fe_run_mark run = fe_run_mark_get();
  const fe_report_page page = {.title = report.title,
                               .allocator = report.allocator,
                               .run = run.text,
                               .start_time = report.start_time,
                               .tally = tally,
                               .ledgers = ledgers,
                               .ledger_count = (size_t)tally->device_count};
  return fe_report_page_write(&page, path);
}

static fe_status write_summary_at(const char *path) { return fe_summary_write(report.tally, path); }

static fe_status write_output(output *output, fe_status (*write_at)(const char *path)) {
  if (!output->wanted_path[0]) return FE_OK;
  return output->path[0] ? write_at(output->path)
                         : fe_run_file_claim(output->wanted_path, write_at, output->path);
}

/* For where no one can be told, and the thread's last error is another's. */
static void write_quietly(output *output, fe_status (*write_at)(const char *path)) {
  char last_error[FE_MESSAGE_BYTES];
  snprintf(last_error, sizeof last_error, "%s", fe_last_error());
  if (write_output(output, write_at) != FE_OK) fe_fail(FE_IO_ERROR, "%s", last_error);
}

static void refresh(bool is_refusal, int64_t now_us) {
  if (report.has_ended) return;
  const bool is_first = !report.has_used_device;
  const bool is_due = is_refusal || now_us - report.written_us > REFRESH_US;
  if (!is_first && !is_due) return;
  fe_forecast_pause();
  report.has_used_device = true;
  if (is_first) fe_run_mark_use();
  write_quietly(&report.summary, write_summary_at);
  if (is_due) {
    write_quietly(&report.page, write_page_at);
    report.written_us = fe_monotonic_ns() / 1000;
  }
  fe_forecast_resume();
}

static void end_at_exit(int exit_status, void *unused) {
  (void)unused;
  fe_run_end(exit_status & 0xFF);
}

static bool wants_verdict(const fe_options *options) {
  return options->gpu.total_bytes || options->is_dry || options->summary[0] || options->step_limit;
}

static void configure(const fe_options *options) {
  report.tally = fe_tally_lock();
  memcpy(report.page.wanted_path, options->report, sizeof options->report);
  memcpy(report.summary.wanted_path, options->summary, sizeof options->summary);
  report.prints_verdict = wants_verdict(options);
  report.start_time = time(NULL);
  report.written_us = fe_monotonic_ns() / 1000;
  fe_tally_unlock();
  static atomic_flag watches_exit = ATOMIC_FLAG_INIT;
  if (!atomic_flag_test_and_set(&watches_exit)) fe_process_watch_exit(end_at_exit);
}

void fe_run_begin(void) {
  fe_options options;
  if (fe_runtime_is_forked() || fe_options_read(&options) != FE_OK || !wants_verdict(&options))
    return;
  if (fe_is_started() || !fe_run_take_lead()) return;
  /* However this run ends, an earlier one's verdict must not pass for its own. */
  if (options.summary[0]) fe_summary_remove(options.summary);
  configure(&options);
}

static void start(const fe_options *options) {
  if (!wants_verdict(options) && !options->report[0]) return;
  configure(options);
  if (options->report[0]) find_title();
  report.allocator = options->is_dry ? fe_torch_policy.name : options->policy->name;
  fe_predicted_timeline_start(options);
  fe_tally_start(options, refresh);
}

fe_status fe_report_write(const char **out_path) {
  FE_REQUIRE_POINTER(out_path);
  *out_path = NULL;
  if (fe_runtime_is_forked()) return FE_OK;
  fe_tally_lock();
  const fe_status status =
      report.has_used_device ? write_output(&report.page, write_page_at) : FE_OK;
  if (status == FE_OK && report.page.path[0]) *out_path = report.page.path;
  fe_tally_unlock();
  return status;
}

static void give_verdict(const fe_tally *tally) {
  /* A run that was cut short may be in the middle of a progress bar. */
  if (tally->steps.has_ended) fputc('\n', stderr);
  if (write_output(&report.summary, write_summary_at) != FE_OK) {
    fe_say("%s", fe_last_error());
  } else if (report.summary.path[0]) {
    fe_say("wrote the summary to %s", report.summary.path);
  }
  const fe_verdict verdict = fe_verdict_reach(tally);
  fe_message message = {0};
  fe_message_add(&message, "%s", fe_outcome_words(verdict.outcome));
  fe_verdict_explain(tally, &verdict, &message);
  fe_message_say(&message);
}

void fe_test_withhold_verdict(void) { is_verdict_withheld = true; }

void fe_run_end(int exit_status) {
  if (fe_runtime_is_forked()) return;
  fe_predicted_timeline_flush();
  fe_tally *tally = fe_tally_lock();
  if (!report.has_ended && (report.has_used_device || fe_run_is_idle_leader())) {
    report.has_ended = true;
    tally->exit_status = exit_status < 0 ? FE_NOT_ENDED : exit_status;
    if (report.has_used_device) write_quietly(&report.page, write_page_at);
    const bool is_withheld = is_verdict_withheld && !report.summary.wanted_path[0];
    if (report.prints_verdict && !is_withheld) give_verdict(tally);
  }
  fe_tally_unlock();
}

static void stop(void) {
  fe_run_end(0);
  fe_tally_stop();
  fe_predicted_timeline_stop();
  fe_tally_lock();
  memset(&report, 0, sizeof report);
  fe_tally_unlock();
}

static void hear_rejection(fe_device *device, size_t size_bytes) {
  fe_tally_refuse(device, size_bytes, fe_tally_site());
}

static fe_status parse_report(const char *value, fe_options *options) {
  return fe_run_file_parse(value, "a report", ".html", options->report);
}

static fe_status parse_summary(const char *value, fe_options *options) {
  return fe_run_file_parse(value, "a summary", ".json", options->summary);
}

static const fe_option_row option_rows[] = {
    {{"report", "FERRULE_REPORT", "FILE.html",
      "write a page of memory over time, and of what was alive at the peak", "memory"},
     parse_report},
    {{"summary", "FERRULE_SUMMARY", "FILE.json", "write the verdict as JSON", "predict"},
     parse_summary},
    {{0}, NULL},
};

FE_PART(FE_PART_REPORTS, .options = option_rows, .start = start, .hear_rejection = hear_rejection,
        .stop = stop)
