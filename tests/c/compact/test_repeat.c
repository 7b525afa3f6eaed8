/* Steps that repeat, and steps that stop repeating. */
#include "memory/compact/cache.h"
#include "rig.h"
#include "training.h"

static fe_addr allocate_tensor(void *context, size_t size_bytes) {
  rig *rig = context;
  fe_addr address;
  if (fe_allocator_allocate(rig->allocator, size_bytes, 0, &address) == FE_OK) {
    strict_gpu_claim(&rig->gpu, address, size_bytes, 0);
  } else {
    assert_true(rig->gpu.failure_count > 0);
  }
  return address;
}

/* The stream stays a little behind. */
static void free_tensor(void *context, fe_addr address, size_t size_bytes) {
  rig *rig = context;
  if (address) give(rig, address, size_bytes, 0);
  if (rig->gpu.queued[0] - rig->gpu.finished[0] > 16) strict_gpu_run(&rig->gpu, 0, 8);
}

static void start(rig *rig, training *job, unsigned short seed) {
  open_rig(rig, 80 * GIB, 2 * MIB);
  training_start(job, seed, (training_memory){rig, allocate_tensor, free_tensor});
}

static uint64_t calls_in(rig *rig, training *job, int pass_count) {
  const uint64_t call_count = rig->gpu.call_count;
  for (int i = 0; i < pass_count; i++) training_pass(job);
  assert_ok(fe_allocator_check(rig->allocator));
  return rig->gpu.call_count - call_count;
}

DEFINE_TEST(a_repeating_step_makes_no_calls_after_its_third_pass) {
  for (unsigned short seed = 0; seed < 40; seed++) {
    rig rig;
    training job;
    start(&rig, &job, seed);
    assert_true(calls_in(&rig, &job, 3) > 0);
    assert_int_equal(calls_in(&rig, &job, 9), 0);
    assert_int_equal(rig.gpu.wait_count, 0);
    close_rig(&rig);
  }
}

DEFINE_TEST(a_step_settles_again_after_a_change) {
  for (unsigned short seed = 0; seed < 12; seed++) {
    rig rig;
    training job;
    start(&rig, &job, seed);
    calls_in(&rig, &job, 4);
    if (seed % 3 == 0) {
      take(&rig, job.logits.size_bytes, 0);
    } else if (seed % 3 == 1) {
      for (int i = 0; i < 256; i++)
        take(&rig, MIB / 4, 0); /* Take pages that the plan counts on. */
    } else {
      fe_allocator_empty_cache(rig.allocator);
    }
    calls_in(&rig, &job, 5);
    assert_int_equal(calls_in(&rig, &job, 8), 0);
    close_rig(&rig);
  }
}

/* Experts that each keep a block for the backward pass, with a result that outlives the step. */
static void take_long_step(rig *rig, fe_addr *result) {
  enum { EXPERTS = 250, ROUNDS = 600 };
  static fe_addr kept[EXPERTS];
  unsigned short generator[3] = {7, 8, 9};
  for (size_t i = 0; i < (size_t)EXPERTS * ROUNDS; i++) {
    fe_addr scratch, fresh;
    const size_t size_bytes = MIB + (size_t)nrand48(generator) % (16 * MIB);
    assert_ok(fe_allocator_allocate(rig->allocator, 2 * size_bytes, 0, &scratch));
    assert_ok(fe_allocator_allocate(rig->allocator, size_bytes, 0, &fresh));
    assert_ok(fe_allocator_free(rig->allocator, scratch));
    if (i >= EXPERTS) assert_ok(fe_allocator_free(rig->allocator, kept[i % EXPERTS]));
    kept[i % EXPERTS] = fresh;
  }
  const fe_addr earlier = *result;
  assert_ok(fe_allocator_allocate(rig->allocator, 40 * MIB, 0, result));
  if (earlier) assert_ok(fe_allocator_free(rig->allocator, earlier));
  for (size_t i = 0; i < EXPERTS; i++) assert_ok(fe_allocator_free(rig->allocator, kept[i]));
}

DEFINE_TEST(a_step_of_300000_allocations_gets_a_plan) {
  rig rig;
  open_rig(&rig, 80 * GIB, 2 * MIB);
  fe_addr result = 0;
  for (int i = 0; i < 3; i++) take_long_step(&rig, &result);
  const fe_cache *cache = rig.allocator->default_pool.heaps;
  const uint64_t call_count = rig.gpu.call_count;
  for (int i = 0; i < 2; i++) take_long_step(&rig, &result);
  assert_non_null(cache->lanes->heaps[0].plan);
  assert_int_equal(rig.gpu.call_count, call_count);
  close_rig(&rig);
}

DEFINE_TEST(any_call_may_fail_while_a_step_is_planned) {
  size_t failure_count = 0;
  for (unsigned short seed = 0; seed < 6; seed++) {
    for (uint64_t gap = 1; gap < 400; gap += 1 + gap / 3) {
      rig rig;
      training job;
      start(&rig, &job, seed);
      calls_in(&rig, &job, 2);
      rig.gpu.failure = gap % 2 ? FE_NO_DEVICE_MEMORY : FE_BAD_DRIVER;
      rig.gpu.fallible_count = 0;
      rig.gpu.failing_gap = gap;
      calls_in(&rig, &job, 2);
      failure_count += rig.gpu.failure_count;
      rig.gpu.failing_gap = rig.gpu.failure_count = 0;
      calls_in(&rig, &job, 1);
      close_rig(&rig);
    }
  }
  assert_true(failure_count > 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_repeating_step_makes_no_calls_after_its_third_pass),
      cmocka_unit_test(a_step_settles_again_after_a_change),
      cmocka_unit_test(a_step_of_300000_allocations_gets_a_plan),
      cmocka_unit_test(any_call_may_fail_while_a_step_is_planned),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
