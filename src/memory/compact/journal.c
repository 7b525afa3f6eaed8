/* Finding a cycle in a heap's allocations. */
#include <stdlib.h>

#include "memory/compact/repeat.h"

/* A journal grows to 40 MiB, which holds three steps of a large mixture of experts. */
#define LEAST_ENTRY_BITS 10
#define MOST_ENTRY_BITS 20
#define LEAST_STREAK 8

/* An allocation. Its position in the journal is its time. */
typedef struct entry {
  size_t size_bytes;
  fe_addr address;
  uint64_t state;    /* As it was just before. */
  uint32_t layout;   /* Likewise. */
  uint32_t freed_at; /* The time of the next allocation after its free; 0 until then. */
} entry;

struct fe_journal {
  uint32_t now;
  uint32_t peak_at;    /* When `live_bytes` was last at its peak. */
  uint32_t period;     /* A guess, or 0. */
  uint32_t streak;     /* For how long the guess has been right. */
  uint32_t due;        /* The streak at which to make a plan. */
  uint32_t rest_until; /* Keeps short cycles from being planned without end. */
  size_t live_bytes, peak_bytes;
  uint64_t sizes;  /* A digest of the live blocks' sizes. */
  uint32_t layout; /* And of their addresses. */
  int entry_bits;  /* There is room for two to this power. */
  entry *entries;
  uint32_t *index; /* Twice as long, by state: one more than the time it was first seen, or 0. */
};

static uint64_t mix(uint64_t value) {
  value *= 0x9E3779B97F4A7C15U;
  return (value ^ value >> 29) * 0xBF58476D1CE4E5B9U;
}

/* What is alive, and what is asked for. */
static uint64_t state_before(const fe_journal *journal, size_t size_bytes) {
  return mix(journal->sizes + size_bytes);
}

static uint32_t digest_of(fe_addr address) { return (uint32_t)(mix(address) >> 32); }

static uint32_t *index_slot(const fe_journal *journal, uint64_t state) {
  size_t at = state >> (63 - journal->entry_bits);
  while (journal->index[at] && journal->entries[journal->index[at] - 1].state != state) {
    at = (at + 1) % ((size_t)2 << journal->entry_bits);
  }
  return &journal->index[at];
}

static bool enlarge(fe_journal *journal, int entry_bits) {
  entry *entries = realloc(journal->entries, sizeof *entries << entry_bits);
  if (entries) journal->entries = entries;
  uint32_t *index = entries ? calloc((size_t)2 << entry_bits, sizeof *index) : NULL;
  if (!index) return false;
  free(journal->index);
  journal->index = index;
  journal->entry_bits = entry_bits;
  for (uint32_t time = journal->now; time--;) *index_slot(journal, entries[time].state) = time + 1;
  return true;
}

fe_journal *fe_journal_create(void) {
  fe_journal *journal = calloc(1, sizeof *journal);
  if (!journal || enlarge(journal, LEAST_ENTRY_BITS)) return journal;
  fe_journal_destroy(journal);
  return NULL;
}

void fe_journal_destroy(fe_journal *journal) {
  if (!journal) return;
  free(journal->entries);
  free(journal->index);
  free(journal);
}

/* Keeps a guess while it holds. The next is the longest on offer, so that an inner loop gives way
 * to the step around it. */
static void guess_period(fe_journal *journal, uint64_t state) {
  if (journal->period && journal->entries[journal->now - journal->period].state == state) {
    journal->streak++;
    return;
  }
  uint32_t *slot = index_slot(journal, state);
  if (!*slot) *slot = journal->now + 1;
  journal->period = journal->now + 1 - *slot;
  journal->streak = 0;
  journal->due = LEAST_STREAK + journal->period / 4;
}

bool fe_journal_note_taken(fe_journal *journal, fe_span *span) {
  const size_t size_bytes = span->block.size_bytes;
  const uint64_t state = state_before(journal, size_bytes);
  guess_period(journal, state);
  journal->entries[journal->now] =
      (entry){size_bytes, span->block.address, state, journal->layout, 0};
  span->entry = journal->now;
  journal->sizes += mix(size_bytes);
  journal->layout += digest_of(span->block.address);
  journal->live_bytes += size_bytes;
  if (journal->live_bytes >= journal->peak_bytes) {
    journal->peak_bytes = journal->live_bytes;
    journal->peak_at = journal->now;
  }
  if (++journal->now >> journal->entry_bits == 0) return true;
  return journal->entry_bits < MOST_ENTRY_BITS && enlarge(journal, journal->entry_bits + 1);
}

void fe_journal_note_freed(fe_journal *journal, const fe_span *span) {
  if (span->entry >= journal->now) return;
  entry *entry = &journal->entries[span->entry];
  if (entry->address != span->block.address || entry->freed_at) return; /* It is older. */
  entry->freed_at = journal->now;
  journal->sizes -= mix(entry->size_bytes);
  journal->layout -= digest_of(span->block.address);
  journal->live_bytes -= entry->size_bytes;
}

/* The block of the lap before that stands where `time` does, if it is still alive. */
static const entry *live_twin(const fe_journal *journal, uint32_t time) {
  if (time < journal->period) return NULL;
  const entry *twin = &journal->entries[time - journal->period];
  return twin->state == journal->entries[time].state && !twin->freed_at ? twin : NULL;
}

/* A block that was alive at one end of the lap. */
typedef struct crosser {
  size_t size_bytes;
  uint32_t time;
} crosser;

static int smaller_then_older(const void *a, const void *b) {
  const crosser *first = a, *second = b;
  if (first->size_bytes != second->size_bytes)
    return first->size_bytes < second->size_bytes ? -1 : 1;
  return first->time < second->time ? -1 : 1;
}

/* A block that outlives the lap will be freed as its forerunner was: the oldest block of its size
 * that was alive at the start of the lap and is not now. False if there is none. */
static bool find_lifetimes(const fe_journal *journal, fe_turn *turns, crosser *forerunners) {
  const entry *entries = journal->entries;
  const uint32_t period = journal->period, start = journal->now - period;
  size_t count = 0, survivor_count = 0;
  for (uint32_t time = 0; time < start; time++) {
    if (entries[time].freed_at > start)
      forerunners[count++] = (crosser){entries[time].size_bytes, time};
  }
  crosser *survivors = forerunners + count;
  for (uint32_t time = start; time < journal->now; time++) {
    const entry *own = &entries[time];
    turns[time - start] = (fe_turn){own->size_bytes, own->freed_at - time,
                                    .is_alive = !own->freed_at, .place.address = own->address};
    if (!own->freed_at) survivors[survivor_count++] = (crosser){own->size_bytes, time};
  }
  if (survivor_count != count) return false;
  qsort(forerunners, count, sizeof(crosser), smaller_then_older);
  qsort(survivors, count, sizeof(crosser), smaller_then_older);
  for (size_t i = 0; i < count; i++) {
    if (survivors[i].size_bytes != forerunners[i].size_bytes) return false;
    const uint32_t time = survivors[i].time, laps = live_twin(journal, time) ? 2 : 1;
    turns[time - start].lifetime = entries[forerunners[i].time].freed_at + laps * period - time;
  }
  return true;
}

/* A block that is still alive when its successor comes needs two places, used by turns. The plan
 * then covers two laps, of which the second has just ended. */
static bool unroll(const fe_journal *journal, fe_plan *plan) {
  const uint32_t period = journal->period;
  uint32_t longest = 0;
  for (uint32_t i = 0; i < period; i++) {
    if (plan->turns[i].lifetime > longest) longest = plan->turns[i].lifetime;
  }
  for (uint32_t i = 0; longest > period && i < period; i++) {
    plan->turns[plan->turn_count++] = plan->turns[i];
    const entry *twin = live_twin(journal, journal->now - period + i);
    plan->turns[i].is_alive = twin;
    if (twin) plan->turns[i].place.address = twin->address;
  }
  return longest <= plan->turn_count;
}

fe_plan *fe_journal_find_cycle(fe_journal *journal, size_t size_bytes) {
  if (!journal->period || journal->streak < journal->due || journal->now < journal->rest_until)
    return NULL;
  const uint32_t period = journal->period, start = journal->now - period;
  const entry *first = &journal->entries[start];
  /* A cycle that stays below the peak is only part of the step. */
  if (first->state != state_before(journal, size_bytes) || first->layout == journal->layout ||
      start > journal->peak_at) {
    return NULL;
  }
  journal->due = journal->streak + journal->streak / 2; /* In case this plan fails. */
  journal->rest_until = journal->now + journal->now / 64;
  fe_plan *plan = malloc(sizeof *plan + sizeof(fe_turn) * 2 * period);
  crosser *crossers = malloc(sizeof *crossers * journal->now);
  if (plan) *plan = (fe_plan){.turn_count = period};
  if (!plan || !crossers || !find_lifetimes(journal, plan->turns, crossers) ||
      !unroll(journal, plan)) {
    free(plan);
    plan = NULL;
  }
  free(crossers);
  return plan;
}
