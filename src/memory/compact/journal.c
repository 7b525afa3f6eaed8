/* Finding a cycle in a heap's allocations. */
#include <stdlib.h>
#include <string.h>

#include "memory/compact/repeat.h"

/* A journal grows to 32 MiB, which holds three steps of a large mixture of experts. */
#define LEAST_ENTRIES 1024
#define MOST_ENTRIES (1 << 20)
#define LEAST_STREAK 8
/* An index of every state would miss the processor's caches at each allocation. So one state in so
 * many is a landmark, kept for good, by which a long cycle is known. The rest are soon forgotten.
 */
#define LANDMARK_PARTS 64
#define SLOT_BITS 15
#define SLOT_COUNT (1 << SLOT_BITS)
#define MOST_RECENT_STATES (SLOT_COUNT / 8)
#define MOST_LANDMARKS (SLOT_COUNT * 3 / 4)

/* An allocation. Its position in the journal is its time. */
typedef struct entry {
  size_t size_bytes;
  fe_addr address;
  uint64_t state;    /* As it was just before. */
  uint32_t layout;   /* Likewise. */
  uint32_t freed_at; /* The time of the next allocation after its free; 0 until then. */
} entry;

typedef struct state_index {
  uint32_t count;
  uint32_t slots[SLOT_COUNT]; /* One more than the time at which a state was first seen, or 0. */
} state_index;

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
  uint32_t capacity;
  entry *entries;
  state_index landmarks, recent;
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

/* The earliest time that the journal recalls for this state, which may be now. */
static uint32_t first_seen(fe_journal *journal, uint64_t state) {
  state_index *known = (state >> 32) % LANDMARK_PARTS ? &journal->recent : &journal->landmarks;
  if (journal->recent.count == MOST_RECENT_STATES)
    memset(&journal->recent, 0, sizeof journal->recent);
  size_t at = state >> (64 - SLOT_BITS);
  for (; known->slots[at]; at = (at + 1) % SLOT_COUNT) {
    if (journal->entries[known->slots[at] - 1].state == state) return known->slots[at] - 1;
  }
  known->slots[at] = journal->now + 1;
  known->count++;
  return journal->now;
}

static bool enlarge(fe_journal *journal, uint32_t capacity) {
  entry *entries = realloc(journal->entries, sizeof *entries * capacity);
  if (!entries) return false;
  journal->entries = entries;
  journal->capacity = capacity;
  return true;
}

fe_journal *fe_journal_create(void) {
  fe_journal *journal = calloc(1, sizeof *journal);
  if (!journal || enlarge(journal, LEAST_ENTRIES)) return journal;
  fe_journal_destroy(journal);
  return NULL;
}

void fe_journal_destroy(fe_journal *journal) {
  if (!journal) return;
  free(journal->entries);
  free(journal);
}

/* Keeps a guess while it holds. The next is the longest on offer, so that an inner loop gives way
 * to the step around it. */
static void guess_period(fe_journal *journal, uint64_t state) {
  if (journal->period && journal->entries[journal->now - journal->period].state == state) {
    journal->streak++;
    return;
  }
  journal->period = journal->now - first_seen(journal, state);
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
  if (++journal->now == MOST_ENTRIES || journal->landmarks.count == MOST_LANDMARKS) return false;
  return journal->now < journal->capacity || enlarge(journal, 2 * journal->capacity);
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
