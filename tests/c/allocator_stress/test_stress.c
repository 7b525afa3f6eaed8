/* Seeded random work for every policy, with its invariants checked throughout: alone, on eight
 * threads, and over a source that keeps failing. */
#include <math.h>

#include "memory/policy.h"
#include "runtime/support.h"
#include "strict_gpu.h"

#define THREAD_COUNT 8
#define MAX_SLOTS 96

typedef struct setup {
  const fe_policy *policy;
  size_t page_bytes;
  const char *settings;
} setup;

typedef struct rig {
  strict_gpu gpu;
  fe_allocator *allocator;
} rig;

typedef struct slot {
  fe_addr address;
  size_t size_bytes;
  fe_stream_key stream;
  unsigned stream_bits;
} slot;

typedef struct worker {
  rig *rig;
  unsigned short generator[3];
  size_t slot_count, stream_count, step_count, check_gap;
  bool is_alone; /* So it may capture. */
  fe_pool_id pool;
  bool is_in_pool;
  size_t served_count, refused_count;
  slot slots[MAX_SLOTS];
} worker;

static void open_rig(rig *rig, const setup *setup, uint64_t total_bytes) {
  const fe_memory_source source = strict_gpu_open(&rig->gpu, total_bytes, setup->page_bytes);
  fe_allocator_settings settings = FE_DEFAULT_SETTINGS;
  assert_ok(fe_settings_parse(setup->settings, &settings));
  assert_ok(fe_allocator_create(setup->policy, &source, &rig->allocator));
  fe_allocator_configure(rig->allocator, &settings);
}

static size_t below(worker *worker, size_t limit) {
  return (size_t)nrand48(worker->generator) % limit;
}

static void vacate(worker *worker, slot *slot) {
  if (!slot->address) return;
  if (!below(worker, 4)) {
    strict_gpu_read_unrecorded(&worker->rig->gpu, slot->address, slot->size_bytes,
                               below(worker, STRICT_STREAM_COUNT));
  }
  strict_gpu_leave(&worker->rig->gpu, slot->address, slot->size_bytes, slot->stream_bits);
  require(fe_allocator_free(worker->rig->allocator, slot->address) == FE_OK);
  slot->address = 0;
}

static void replace(worker *worker, slot *slot) {
  vacate(worker, slot);
  const fe_stream_key stream = below(worker, worker->stream_count);
  slot->size_bytes = below(worker, 4) ? (size_t)exp2(6 + 20 * erand48(worker->generator))
                                      : (1 + below(worker, 12)) * 2 * MIB;
  slot->stream = stream;
  slot->stream_bits = 1U << stream;
  const fe_status status =
      fe_allocator_allocate(worker->rig->allocator, slot->size_bytes, stream, &slot->address);
  if (status == FE_OK) {
    const bool is_paddles = worker->rig->allocator->policy == &fe_paddle_policy;
    require(slot->address % (is_paddles ? 256 : FE_BLOCK_GRAIN_BYTES) == 0);
    strict_gpu_claim(&worker->rig->gpu, slot->address, slot->size_bytes, stream);
    worker->served_count++;
  } else {
    require(!slot->address &&
            (status == FE_NO_DEVICE_MEMORY || status == worker->rig->gpu.failure));
    worker->refused_count++;
  }
}

static void share(worker *worker, slot *slot) {
  if (!slot->address) return;
  const fe_stream_key stream = below(worker, worker->stream_count);
  require(fe_allocator_record_stream(worker->rig->allocator, slot->address, stream) == FE_OK);
  slot->stream_bits |= 1U << stream;
}

static void enter_pool(worker *worker) {
  fe_allocator *allocator = worker->rig->allocator;
  require(fe_allocator_pool_begin(allocator, worker->pool, NULL, NULL) == FE_OK);
  require(fe_allocator_pool_set_flags(allocator, worker->pool, (uint32_t)below(worker, 4)) ==
          FE_OK);
  worker->is_in_pool = true;
  if (worker->is_alone && below(worker, 2)) {
    fe_allocator_capture_begin(allocator);
    worker->rig->gpu.is_capturing = true;
  }
}

static void leave_pool(worker *worker) {
  fe_allocator *allocator = worker->rig->allocator;
  if (worker->is_alone && worker->rig->gpu.is_capturing) {
    worker->rig->gpu.is_capturing = false;
    fe_allocator_capture_end(allocator);
  }
  require(fe_allocator_pool_end(allocator, worker->pool) == FE_OK);
  require(fe_allocator_pool_release(allocator, worker->pool) == FE_OK);
  worker->is_in_pool = false;
}

static void step(worker *worker) {
  fe_allocator *allocator = worker->rig->allocator;
  slot *slot = &worker->slots[below(worker, worker->slot_count)];
  const size_t roll = below(worker, 1000);
  if (roll < 700) {
    replace(worker, slot);
  } else if (roll < 780) {
    vacate(worker, slot);
  } else if (roll < 830) {
    share(worker, slot);
  } else if (roll < 970) {
    strict_gpu_run(&worker->rig->gpu, below(worker, worker->stream_count), below(worker, 24));
  } else if (roll < 972) {
    fe_allocator_empty_cache(allocator);
  } else if (roll < 974) {
    require(fe_allocator_set_fraction(allocator, below(worker, 3) ? 1 : 0.6) == FE_OK);
  } else if (roll < 976) {
    fe_allocator_reset_peaks(allocator);
  } else if (worker->is_in_pool) {
    leave_pool(worker);
  } else if (roll < 980) {
    enter_pool(worker);
  }
}

static void *work(void *context) {
  worker *worker = context;
  for (size_t i = 0; i < worker->step_count; i++) {
    step(worker);
    if (i % worker->check_gap == 0) require(fe_allocator_check(worker->rig->allocator) == FE_OK);
  }
  if (worker->is_in_pool) leave_pool(worker);
  for (size_t i = 0; i < worker->slot_count; i++) vacate(worker, &worker->slots[i]);
  return NULL;
}

static worker new_worker(rig *rig, unsigned short seed, size_t slot_count, size_t step_count) {
  return (worker){.rig = rig,
                  .generator = {1, seed, 2},
                  .slot_count = slot_count,
                  .stream_count = 1 + seed % STRICT_STREAM_COUNT,
                  .step_count = step_count,
                  .check_gap = 23,
                  .is_alone = true,
                  .pool = {0, 1 + seed}};
}

/* Nothing has leaked, and most of the device can still be had in one block. */
static void close_rig(rig *rig) {
  rig->gpu.failing_gap = 0;
  assert_ok(fe_allocator_set_fraction(rig->allocator, 1));
  fe_allocator_empty_cache(rig->allocator);
  assert_ok(fe_allocator_check(rig->allocator));
  const fe_memory_stats stats = fe_allocator_stats(rig->allocator);
  assert_int_equal(stats.reserved_bytes.all.current, 0);
  assert_int_equal(stats.inactive_split.all.current, 0);
  assert_int_equal(stats.inactive_split_bytes.all.current, 0);
  assert_int_equal(rig->gpu.held_bytes, 0);
  fe_addr address;
  assert_ok(fe_allocator_allocate(rig->allocator, rig->gpu.capacity_bytes - 20 * MIB, 0, &address));
  fe_allocator_destroy(rig->allocator);
  assert_true(strict_gpu_is_clean(&rig->gpu));
}

static void random_work_keeps_the_rules(void **state) {
  const setup *setup = *state;
  for (unsigned short seed = 0; seed < 8; seed++) {
    const bool is_cramped = seed >= 4;
    rig rig;
    open_rig(&rig, setup, is_cramped ? 700 * MIB : 16 * GIB);
    worker worker = new_worker(&rig, seed, MAX_SLOTS, 4000);
    work(&worker);
    assert_true(worker.served_count > 2 * worker.refused_count);
    assert_int_equal(worker.refused_count > 0, is_cramped);
    assert_int_equal(rig.gpu.alias_count > 0,
                     setup->policy == &fe_compact_policy && setup->page_bytes);
    close_rig(&rig);
  }
}

static void eight_threads_keep_the_rules(void **state) {
  rig rig;
  open_rig(&rig, *state, GIB);
  worker workers[THREAD_COUNT];
  pthread_t threads[THREAD_COUNT];
  for (unsigned short i = 0; i < THREAD_COUNT; i++) {
    workers[i] = new_worker(&rig, i, 16, 2500);
    workers[i].is_alone = false;
    workers[i].check_gap = 199;
    assert_int_equal(pthread_create(&threads[i], NULL, work, &workers[i]), 0);
  }
  for (size_t i = 0; i < THREAD_COUNT; i++) pthread_join(threads[i], NULL);
  for (size_t i = 0; i < THREAD_COUNT; i++) assert_true(workers[i].served_count > 0);
  close_rig(&rig);
}

/* It may have been destroyed, or be in another library's capture. */
static void a_stream_that_only_allocated_is_never_named_again(void **state) {
  rig rig;
  open_rig(&rig, *state, 700 * MIB);
  worker worker = new_worker(&rig, STRICT_STREAM_COUNT - 1, MAX_SLOTS, 0);
  for (size_t i = 0; i < 1000; i++) replace(&worker, &worker.slots[below(&worker, MAX_SLOTS)]);
  work(&worker);
  assert_true(fe_allocator_stats(rig.allocator).num_alloc_retries > 0);
  close_rig(&rig);
  assert_int_equal(rig.gpu.question_count, 0);
}

/* The gap widens until no call fails, so each call of the workload has been the first to. */
static void any_call_to_the_source_may_fail(void **state) {
  static const fe_status failures[] = {FE_NO_DEVICE_MEMORY, FE_BAD_DRIVER};
  for (size_t kind = 0; kind < COUNT_OF(failures); kind++) {
    uint64_t gap = 0, failure_count;
    do {
      rig rig;
      open_rig(&rig, *state, 300 * MIB);
      rig.gpu.failing_gap = ++gap;
      rig.gpu.failure = failures[kind];
      worker worker = new_worker(&rig, 1, 12, 90);
      work(&worker);
      failure_count = rig.gpu.failure_count;
      close_rig(&rig);
    } while (failure_count);
    assert_true(gap > 10);
  }
}

static void assert_blocks_are(const fe_checkpoint *checkpoint, const slot *slots) {
  size_t count, found_count = 0, held_count = 0;
  const fe_addr *addresses = fe_checkpoint_blocks(checkpoint, &count);
  for (const slot *each = slots; each < slots + MAX_SLOTS; each++) {
    held_count += each->address != 0;
    for (size_t i = 0; i < count; i++) found_count += addresses[i] == each->address;
  }
  assert_int_equal(count, held_count);
  assert_int_equal(found_count, held_count);
}

/* The GPU sees to it that no later block shares a byte with a restored one. */
static void a_pool_returns_to_any_of_its_checkpoints(void **state) {
  enum { COUNT = 6 };
  rig rig;
  open_rig(&rig, *state, 16 * GIB);
  fe_allocator *allocator = rig.allocator;
  worker saved[COUNT], worker = new_worker(&rig, 1, MAX_SLOTS, 0);
  fe_checkpoint *checkpoints[COUNT] = {0}, *now;
  int64_t allocated_bytes[COUNT];
  assert_int_equal(fe_allocator_checkpoint(allocator, worker.pool, &now), FE_NOT_FOUND);
  assert_ok(fe_allocator_pool_begin(allocator, worker.pool, NULL, NULL));
  for (size_t round = 0; round < 60; round++) {
    for (size_t i = 0; i < 100; i++) {
      slot *slot = &worker.slots[below(&worker, MAX_SLOTS)];
      (i % 10 == 0 ? share : i % 10 < 3 ? vacate : replace)(&worker, slot);
    }
    const size_t kept = round % COUNT, chosen = below(&worker, round < COUNT ? round + 1 : COUNT);
    fe_checkpoint_destroy(checkpoints[kept]);
    assert_ok(fe_allocator_checkpoint(allocator, worker.pool, &checkpoints[kept]));
    saved[kept] = worker;
    allocated_bytes[kept] = fe_allocator_stats(allocator).allocated_bytes.all.current;
    fe_allocator_empty_cache(allocator);

    const int64_t reserved_bytes = fe_allocator_stats(allocator).reserved_bytes.all.current;
    strict_gpu_abandon(&rig.gpu);
    assert_ok(fe_allocator_restore(allocator, checkpoints[chosen]));
    assert_ok(fe_allocator_check(allocator));
    const fe_memory_stats stats = fe_allocator_stats(allocator);
    assert_int_equal(stats.allocated_bytes.all.current, allocated_bytes[chosen]);
    assert_int_equal(stats.reserved_bytes.all.current, reserved_bytes);
    assert_ok(fe_allocator_checkpoint(allocator, worker.pool, &now));
    assert_blocks_are(now, saved[chosen].slots);
    fe_checkpoint_destroy(now);
    for (size_t i = 0; i < MAX_SLOTS; i++) {
      slot *slot = &worker.slots[i];
      *slot = saved[chosen].slots[i];
      slot->stream_bits = 1U << slot->stream;
      if (slot->address) strict_gpu_claim(&rig.gpu, slot->address, slot->size_bytes, slot->stream);
    }
  }
  leave_pool(&worker);
  assert_int_equal(fe_allocator_restore(allocator, checkpoints[0]), FE_BAD_STATE);

  work(&worker);
  fe_allocator_empty_cache(allocator);
  assert_ok(fe_allocator_pool_retain(allocator, worker.pool, NULL));
  assert_int_equal(fe_allocator_restore(allocator, checkpoints[0]), FE_BAD_STATE);
  assert_ok(fe_allocator_pool_release(allocator, worker.pool));
  for (size_t i = 0; i < COUNT; i++) fe_checkpoint_destroy(checkpoints[i]);
  close_rig(&rig);
}

#define TEST_OF(function, setup) {#setup ": " #function, function, NULL, NULL, &(setup)}
#define TESTS_OF(setup)                                                                      \
  TEST_OF(random_work_keeps_the_rules, setup), TEST_OF(eight_threads_keep_the_rules, setup), \
      TEST_OF(a_stream_that_only_allocated_is_never_named_again, setup),                     \
      TEST_OF(any_call_to_the_source_may_fail, setup),                                       \
      TEST_OF(a_pool_returns_to_any_of_its_checkpoints, setup)

int main(void) {
  static setup compact_pages = {&fe_compact_policy, 2 * MIB, ""};
  static setup compact_odd_pages = {&fe_compact_policy, 3 * MIB / 2, ""};
  static setup compact_segments = {&fe_compact_policy, 0, ""};
  static setup torch_segments = {&fe_torch_policy, 2 * MIB, ""};
  static setup torch_expandable = {&fe_torch_policy, 2 * MIB, "expandable_segments:True"};
  static setup auto_growth = {&fe_paddle_policy, 0, ""};
  const struct CMUnitTest tests[] = {
      TESTS_OF(compact_pages),  TESTS_OF(compact_odd_pages), TESTS_OF(compact_segments),
      TESTS_OF(torch_segments), TESTS_OF(torch_expandable),  TESTS_OF(auto_growth),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
