#include "observe/verdict/verdict.h"

#include <inttypes.h>

#include "base/units.h"
#include "observe/verdict/timing.h"
#include "os/file.h"

#define MAX_LISTED_NOTES 6
#define MAX_LISTED_DEVICES 8

fe_figures fe_figures_of(const fe_device_tally *device) {
  const fe_ledger *ledger = device->ledger;
  fe_figures figures = {
      .total_bytes = device->total_bytes,
      .peak_allocated_bytes = ledger->peak_allocated_bytes,
      .peak_reserved_bytes = ledger->peak_reserved_bytes,
      .outside_bytes = device->peak_outside_bytes,
      .has_run_out = ledger->refusal_count || device->peak_used_bytes > device->total_bytes};
  if (!figures.has_run_out && device->allowed_bytes > ledger->peak_reserved_bytes) {
    figures.headroom_bytes = fe_min_size(device->total_bytes - device->peak_used_bytes,
                                         device->allowed_bytes - ledger->peak_reserved_bytes);
  }
  return figures;
}

fe_verdict fe_verdict_reach(const fe_tally *tally) {
  fe_verdict verdict = {0};
  fe_figures tightest = {0};
  for (int i = 0; i < tally->device_count; i++) {
    if (!fe_device_tally_is_used(tally->devices[i])) continue;
    const fe_figures figures = fe_figures_of(tally->devices[i]);
    if (!verdict.used_count++ || figures.has_run_out > tightest.has_run_out ||
        figures.headroom_bytes < tightest.headroom_bytes) {
      verdict.tightest = tally->devices[i];
      tightest = figures;
    }
  }
  verdict.outcome = tightest.has_run_out                 ? FE_OUTCOME_OUT_OF_MEMORY
                    : tally->exit_status == FE_NOT_ENDED ? FE_OUTCOME_UNFINISHED
                    : tally->exit_status                 ? FE_OUTCOME_FAILED
                    : verdict.tightest                   ? FE_OUTCOME_FITS
                                                         : FE_OUTCOME_UNUSED;
  return verdict;
}

const char *fe_outcome_words(fe_outcome outcome) {
  static const char *const words[] = {[FE_OUTCOME_FITS] = "Fits",
                                      [FE_OUTCOME_OUT_OF_MEMORY] = "Does not fit",
                                      [FE_OUTCOME_FAILED] = "This run failed",
                                      [FE_OUTCOME_UNFINISHED] = "This run did not end normally",
                                      [FE_OUTCOME_UNUSED] = "This run never used the GPU"};
  return words[outcome];
}

static void add_line_number(fe_message *message, const char *before, fe_frame frame) {
  if (!frame.filename) return;
  fe_message_add(message, "%s", before);
  fe_message_add_name(message, fe_path_name(frame.filename));
  fe_message_add(message, ":%d", (int)frame.line);
}

static void add_card(fe_message *message, const fe_tally *tally, const fe_device_tally *device) {
  fe_message_add(message, " ");
  fe_message_add_name(message, tally->gpu[0] ? tally->gpu : device->ledger->device_name);
  fe_message_add(message, " (%s)", fe_size_format(device->total_bytes).text);
}

static void add_shortage(fe_message *message, const fe_device_tally *device) {
  const fe_ledger *ledger = device->ledger;
  if (!ledger->refusal_count) {
    fe_message_add(message, ": it needs %s more.",
                   fe_size_format(device->peak_used_bytes - device->total_bytes).text);
    return;
  }
  const fe_refusal *refusal = &ledger->last_refusal;
  fe_message_add(message, ": out of memory");
  if (ledger->refusal_count > 1) {
    fe_message_add(message, " %" PRIu64 " times, last", ledger->refusal_count);
  }
  fe_message_add(message, " when it asked for %s", fe_size_format(refusal->requested_bytes).text);
  add_line_number(message, " at ", fe_site_frame(refusal->site));
  fe_message_add(message, ", with %s allocated.", fe_size_format(refusal->allocated_bytes).text);
}

static void add_headline(fe_message *message, const fe_tally *tally, const fe_verdict *verdict) {
  const fe_device_tally *device = verdict->tightest;
  if (verdict->outcome == FE_OUTCOME_FITS) {
    add_card(message, tally, device);
    fe_message_add(message, ", with %s of headroom.",
                   fe_size_format(fe_figures_of(device).headroom_bytes).text);
  } else if (verdict->outcome == FE_OUTCOME_OUT_OF_MEMORY) {
    add_card(message, tally, device);
    add_shortage(message, device);
  } else if (verdict->outcome == FE_OUTCOME_UNUSED) {
    fe_message_add(message, ", so it has no verdict. Does the script move its model to \"cuda\"?");
  } else {
    if (verdict->outcome == FE_OUTCOME_FAILED) {
      fe_message_add(message, ", with exit status %d", tally->exit_status);
    } else {
      fe_message_add(message, ": it was interrupted or killed, or is still going");
    }
    fe_message_add(message, device ? ". The whole job may need more memory than it had used."
                                   : ". It had not used the GPU.");
  }
}

static void add_figures(fe_message *message, const fe_tally *tally, const fe_device_tally *device) {
  const fe_figures figures = fe_figures_of(device);
  if (tally->device_count > 1) {
    fe_message_add(message, FE_VERDICT_LINE "Device %d: peak", device->ledger->device_index);
  } else {
    fe_message_add(message, FE_VERDICT_LINE "Peak");
  }
  fe_message_add(message, " allocated %s, reserved %s, outside the allocator %s, headroom %s.",
                 fe_size_format(figures.peak_allocated_bytes).text,
                 fe_size_format(figures.peak_reserved_bytes).text,
                 fe_size_format(figures.outside_bytes).text,
                 figures.has_run_out ? "none" : fe_size_format(figures.headroom_bytes).text);
}

static void add_devices(fe_message *message, const fe_tally *tally, const fe_verdict *verdict) {
  if (verdict->used_count > MAX_LISTED_DEVICES) {
    add_figures(message, tally, verdict->tightest);
    fe_message_add(message, " It is the fullest of %d.", verdict->used_count);
    return;
  }
  for (int i = 0; i < tally->device_count; i++) {
    if (fe_device_tally_is_used(tally->devices[i])) add_figures(message, tally, tally->devices[i]);
  }
}

static void add_estimates(fe_message *message, const fe_amount amounts[FE_MAX_AMOUNTS],
                          const char *qualifier, int *listed_count) {
  for (size_t i = 0; i < FE_MAX_AMOUNTS; i++) {
    if (!amounts[i].is_estimate || !amounts[i].peak_bytes) continue;
    fe_message_add(message, (*listed_count)++ ? ", " : " Estimated: ");
    fe_message_add_name(message, amounts[i].what);
    fe_message_add(message, " (%s%s)", qualifier, fe_size_format(amounts[i].peak_bytes).text);
  }
}

static void add_basis(fe_message *message, const fe_tally *tally, const fe_device_tally *device) {
  fe_message_add(message, FE_VERDICT_LINE "Exact: %s.",
                 tally->is_dry || tally->is_on_cuda ? "all that PyTorch's own code allocates"
                                                    : "every tensor that an op returns");
  int listed_count = 0;
  add_estimates(message, device->outside, "", &listed_count);
  add_estimates(message, device->workspaces, "up to ", &listed_count);
  if (listed_count) fe_message_add(message, ".");
  if (tally->is_dry) return;
  fe_message_add(message, FE_VERDICT_LINE "Left out: %s.",
                 tally->is_on_cuda
                     ? "the context, NCCL's buffers and other processes"
                     : "libraries' own kernels and NCCL's buffers, which --dry counts");
}

static void add_notes(fe_message *message, const char *heading, const fe_notes *notes) {
  if (!notes->count) return;
  fe_message_add(message, FE_VERDICT_LINE "%s: ", heading);
  const size_t listed_count = fe_min_size(notes->count, MAX_LISTED_NOTES);
  for (size_t i = 0; i < listed_count; i++) {
    const fe_note *note = &notes->rows[i];
    if (i) fe_message_add(message, "; ");
    fe_message_add_name(message, note->text[0] || note->site ? note->text : "an unknown line");
    add_line_number(message, note->text[0] ? " at " : "", fe_site_frame(note->site));
    add_line_number(message, " through ", note->library);
    if (note->site && note->count > 1) fe_message_add(message, " (%" PRIu64 " times)", note->count);
  }
  if (listed_count < notes->count) {
    fe_message_add(message, "; and %zu more, which --summary lists", notes->count - listed_count);
  }
  fe_message_add(message, ".");
}

void fe_verdict_explain(const fe_tally *tally, const fe_verdict *verdict, fe_message *message) {
  add_headline(message, tally, verdict);
  if (verdict->tightest) {
    add_devices(message, tally, verdict);
    add_basis(message, tally, verdict->tightest);
  }
  fe_timing timing;
  if (fe_timing_find(tally, verdict->outcome, &timing)) fe_timing_explain(&timing, message);
  const fe_steps *steps = &tally->steps;
  if (steps->has_ended) {
    const bool has_settled = steps->limit == FE_UNTIL_SETTLED && fe_steps_have_settled(steps);
    fe_message_add(message, FE_VERDICT_LINE "Stopped after %" PRIu64 " step%s%s.", steps->count,
                   steps->count == 1 ? "" : "s", has_settled ? ", once the peak had settled" : "");
  }
  add_notes(message, "Not seen", &tally->notes[FE_NOTE_NOT_SEEN]);
  add_notes(message, "Refused calls", &tally->notes[FE_NOTE_REFUSED_CALL]);
  add_notes(message, "Assumed", &tally->notes[FE_NOTE_ASSUMED]);
  add_notes(message, "Shapes that depend on unknown values", &tally->notes[FE_NOTE_UNKNOWN_SHAPE]);
  add_notes(message, "Unknown values read", &tally->notes[FE_NOTE_UNKNOWN_VALUE]);
}
