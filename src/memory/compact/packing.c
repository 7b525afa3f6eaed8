/* Plays a cycle ahead, and places its blocks so that no two that are alive together overlap. Blocks
 * that are alive now stay where they are, so the plan holds from the next allocation on. Every
 * other keeps its place of the last lap if it can, which takes a binary search; only the rest look
 * through the gaps. */
#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "memory/compact/repeat.h"

/* A plan is given up if the heap would exceed its peak by more than one part in so many. */
#define MOST_SLACK_PARTS 8
#define NEVER UINT32_MAX

typedef struct tract {
  fe_range range;
  uint32_t due; /* Of a booking: when its block comes back. */
} tract;

/* By address, and apart. */
typedef struct tracts {
  tract *items;
  size_t count, capacity;
} tracts;

typedef struct packer {
  fe_allocator *allocator;
  fe_cache *cache;
  fe_heap *heap;
  fe_plan *plan;
  tracts gaps;      /* At the time that has been reached. */
  tracts bookings;  /* The places of the blocks that cannot move. */
  tracts vacancies; /* The gaps, less what is due back while the block being placed lives. */
  uint32_t *first_freed, *next_freed; /* For each time, a list of the turns that are freed by it. */
} packer;

static fe_status insert(tracts *list, size_t at, tract added) {
  tract *items = fe_with_room(list->items, list->count + 1, &list->capacity, sizeof *items);
  if (!items) return fe_fail(FE_NO_HOST_MEMORY, "no memory to plan a repeating step");
  memmove(items + at + 1, items + at, (list->count++ - at) * sizeof *items);
  items[at] = added;
  list->items = items;
  return FE_OK;
}

static void erase(tracts *list, size_t at) {
  memmove(list->items + at, list->items + at + 1, (--list->count - at) * sizeof(tract));
}

/* The first that ends after `address`. */
static size_t first_past(const tracts *list, fe_addr address) {
  size_t low = 0, high = list->count;
  while (low < high) {
    const size_t middle = (low + high) / 2;
    if (list->items[middle].range.end <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/* Joins a gap to the one before, unless one arena ends between them and another begins. */
static void join(packer *packer, size_t at) {
  tracts *gaps = &packer->gaps;
  if (!at || at >= gaps->count) return;
  const fe_range range = gaps->items[at].range;
  fe_range *before = &gaps->items[at - 1].range;
  if (before->end != range.start || fe_arena_at(packer->cache, range.start)->address == range.start)
    return;
  before->end = range.end;
  erase(gaps, at);
}

static fe_status add_gap(packer *packer, fe_range range) {
  const size_t at = first_past(&packer->gaps, range.start);
  FE_TRY(insert(&packer->gaps, at, (tract){.range = range}));
  join(packer, at + 1);
  join(packer, at);
  return FE_OK;
}

/* The gap that holds all of the range, or null. */
static tract *gap_holding(const packer *packer, fe_range range) {
  const size_t at = first_past(&packer->gaps, range.start);
  if (at >= packer->gaps.count) return NULL;
  tract *gap = &packer->gaps.items[at];
  return gap->range.start <= range.start && range.end <= gap->range.end ? gap : NULL;
}

static fe_status occupy(packer *packer, fe_range range) {
  tract *gap = gap_holding(packer, range);
  if (!gap) return FE_NOT_FOUND;
  const size_t at = (size_t)(gap - packer->gaps.items);
  const fe_range rest = {range.end, gap->range.end};
  gap->range.end = range.start;
  if (fe_range_bytes(rest)) FE_TRY(insert(&packer->gaps, at + 1, (tract){.range = rest}));
  if (!fe_range_bytes(packer->gaps.items[at].range)) erase(&packer->gaps, at);
  return FE_OK;
}

static fe_status for_each_piece(packer *packer, const fe_turn *turn,
                                fe_status (*action)(struct packer *, fe_range)) {
  fe_range pieces[FE_MAX_PIECES];
  const size_t count = fe_place_pieces(turn->place, turn->size_bytes, pieces);
  for (size_t i = 0; i < count; i++) FE_TRY(action(packer, pieces[i]));
  return FE_OK;
}

static void free_at(packer *packer, uint32_t turn, uint32_t time) {
  if (time >= packer->plan->turn_count) return;
  packer->next_freed[turn] = packer->first_freed[time];
  packer->first_freed[time] = turn;
}

static fe_status survey(packer *packer) {
  for (const fe_arena *arena = packer->cache->arenas; arena; arena = arena->next) {
    for (const fe_span *span = arena->edge.after; span != &arena->edge; span = span->after) {
      if (span->heap == packer->heap && span->gap_bytes) FE_TRY(add_gap(packer, fe_gap_of(span)));
    }
  }
  tracts *bookings = &packer->bookings;
  const uint32_t turn_count = packer->plan->turn_count;
  for (uint32_t time = 0; time < turn_count; time++) {
    fe_turn *turn = &packer->plan->turns[time];
    turn->place = fe_place_at(packer->cache, turn->place.address);
    if (!turn->is_alive) continue;
    if (time + turn->lifetime < turn_count) return FE_NOT_FOUND;
    free_at(packer, time, time + turn->lifetime - turn_count);
    fe_range pieces[FE_MAX_PIECES];
    for (size_t i = fe_place_pieces(turn->place, turn->size_bytes, pieces); i--;) {
      FE_TRY(insert(bookings, bookings->count, (tract){pieces[i], time}));
    }
  }
  if (bookings->count) qsort(bookings->items, bookings->count, sizeof(tract), fe_range_order);
  return FE_OK;
}

static bool can_stay(const packer *packer, const fe_turn *turn, uint32_t until) {
  const tracts *bookings = &packer->bookings;
  fe_range pieces[FE_MAX_PIECES];
  const size_t count = fe_place_pieces(turn->place, turn->size_bytes, pieces);
  for (size_t i = 0; i < count; i++) {
    if (!gap_holding(packer, pieces[i])) return false;
    for (size_t at = first_past(bookings, pieces[i].start);
         at < bookings->count && bookings->items[at].range.start < pieces[i].end; at++) {
      if (bookings->items[at].due < until) return false;
    }
  }
  return count > 0;
}

static fe_status add_vacancy(packer *packer, fe_addr start, fe_addr end) {
  tracts *vacancies = &packer->vacancies;
  return start < end ? insert(vacancies, vacancies->count, (tract){.range = {start, end}}) : FE_OK;
}

/* In the gaps of at least that size. */
static fe_status find_vacancies(packer *packer, uint32_t until, size_t least_bytes) {
  const tracts *bookings = &packer->bookings;
  packer->vacancies.count = 0;
  for (size_t i = 0; i < packer->gaps.count; i++) {
    fe_range gap = packer->gaps.items[i].range;
    if (fe_range_bytes(gap) < least_bytes) continue;
    for (size_t at = first_past(bookings, gap.start);
         at < bookings->count && bookings->items[at].range.start < gap.end; at++) {
      const tract *booking = &bookings->items[at];
      if (booking->due >= until) continue;
      FE_TRY(add_vacancy(packer, gap.start, booking->range.start));
      gap.start = booking->range.end;
    }
    FE_TRY(add_vacancy(packer, gap.start, gap.end));
  }
  return FE_OK;
}

static int larger_first(const void *a, const void *b) {
  const size_t first = fe_range_bytes(*(const fe_range *)a);
  const size_t second = fe_range_bytes(*(const fe_range *)b);
  return first == second ? fe_range_order(a, b) : (first < second) - (first > second);
}

static void reap(tracts *vacancies, fe_harvest *out_harvest) {
  if (vacancies->count) qsort(vacancies->items, vacancies->count, sizeof(tract), larger_first);
  out_harvest->count = fe_min_size(vacancies->count, FE_MAX_PIECES);
  for (size_t i = 0; i < out_harvest->count; i++) out_harvest->gaps[i] = vacancies->items[i].range;
  qsort(out_harvest->gaps, out_harvest->count, sizeof(fe_range), fe_range_order);
}

static fe_status grow(packer *packer, size_t size_bytes) {
  fe_heap *heap = packer->heap;
  const size_t owned_bytes = heap->owned_bytes, peak_bytes = fe_lane_of(heap)->peak_bytes;
  /* Where views are scarce, it may also grow in place of those that there is no room for. */
  const size_t parts = packer->allocator->source.are_aliases_resident ? 1 : MOST_SLACK_PARTS;
  if (owned_bytes + size_bytes > peak_bytes + peak_bytes / parts + 8 * packer->cache->grain_bytes)
    return FE_NO_DEVICE_MEMORY;
  FE_TRY(fe_pages_grow(packer->allocator, heap, size_bytes));
  return add_gap(packer,
                 (fe_range){heap->frontier - (heap->owned_bytes - owned_bytes), heap->frontier});
}

/* Makes the choices that a miss makes. */
static fe_status move(packer *packer, fe_turn *turn, uint32_t until) {
  const size_t size_bytes = turn->size_bytes;
  for (;;) {
    FE_TRY(find_vacancies(packer, until, size_bytes));
    size_t best_bytes = SIZE_MAX, at_frontier_bytes = 0, short_bytes = 0;
    for (size_t i = 0; i < packer->vacancies.count; i++) {
      const fe_range vacancy = packer->vacancies.items[i].range;
      if (fe_range_bytes(vacancy) < size_bytes || fe_range_bytes(vacancy) >= best_bytes) continue;
      best_bytes = fe_range_bytes(vacancy);
      turn->place = (fe_place){vacancy.start, NULL};
    }
    if (best_bytes != SIZE_MAX) return FE_OK;
    FE_TRY(find_vacancies(packer, until, 0));
    for (size_t i = 0; i < packer->vacancies.count; i++) {
      const fe_range vacancy = packer->vacancies.items[i].range;
      if (vacancy.end == packer->heap->frontier) at_frontier_bytes = fe_range_bytes(vacancy);
    }
    fe_harvest harvest;
    reap(&packer->vacancies, &harvest);
    turn->place = fe_stitch_find(packer->cache, &harvest, size_bytes);
    if (turn->place.view) return FE_OK;
    const size_t lacking_bytes = fe_pages_lacking(packer->heap, size_bytes, at_frontier_bytes);
    if (!fe_heap_should_stitch(packer->allocator, packer->heap, &harvest, size_bytes, lacking_bytes,
                               &short_bytes)) {
      short_bytes = lacking_bytes;
    } else if (!short_bytes) {
      return fe_stitch_map(packer->allocator, packer->cache, &harvest, size_bytes, &turn->place);
    }
    FE_TRY(grow(packer, short_bytes));
  }
}

static fe_status place_all(packer *packer) {
  FE_TRY(survey(packer));
  fe_turn *turns = packer->plan->turns;
  for (uint32_t time = 0; time < packer->plan->turn_count; time++) {
    for (uint32_t freed = packer->first_freed[time]; freed != NEVER;
         freed = packer->next_freed[freed]) {
      FE_TRY(for_each_piece(packer, &turns[freed], add_gap));
    }
    fe_turn *turn = &turns[time];
    const uint32_t until = time + turn->lifetime;
    if (!turn->is_alive && !can_stay(packer, turn, until)) FE_TRY(move(packer, turn, until));
    FE_TRY(for_each_piece(packer, turn, occupy));
    free_at(packer, time, until);
  }
  return FE_OK;
}

fe_status fe_plan_pack(fe_allocator *allocator, fe_cache *cache, fe_heap *heap, fe_plan *plan) {
  const size_t list_bytes = plan->turn_count * sizeof(uint32_t);
  uint32_t *lists = malloc(2 * list_bytes);
  if (!lists) return fe_fail(FE_NO_HOST_MEMORY, "no memory to plan a repeating step");
  packer packer = {.allocator = allocator,
                   .cache = cache,
                   .heap = heap,
                   .plan = plan,
                   .first_freed = memset(lists, 0xFF, list_bytes),
                   .next_freed = lists + plan->turn_count};
  const fe_status status = place_all(&packer);
  free(packer.gaps.items);
  free(packer.bookings.items);
  free(packer.vacancies.items);
  free(lists);
  return status;
}
