/* Where `compact` puts blocks, and what it asks of the source. */
#include <math.h>

#include "rig.h"

#define PAGE (2 * MIB)
#define TOOTH (16 * MIB)
#define TOOTH_COUNT ((size_t)8)
#define COMB (2 * TOOTH_COUNT * TOOTH)

static const fe_pool_id pool = {0, 7};

/* Leaves every other block of a row alive, so that half of the memory is free but scattered. */
static void make_comb(rig *rig, fe_stream_key stream) {
  fe_addr gaps[TOOTH_COUNT];
  for (size_t i = 0; i < TOOTH_COUNT; i++) {
    gaps[i] = take(rig, TOOTH, stream);
    take(rig, TOOTH, stream);
  }
  for (size_t i = 0; i < TOOTH_COUNT; i++) give(rig, gaps[i], TOOTH, stream);
}

static fe_memory_stats stats(const rig *rig) { return fe_allocator_stats(rig->allocator); }

DEFINE_TEST(blocks_lie_end_to_end_and_join_when_freed) {
  rig rig;
  open_rig(&rig, GIB, PAGE);
  const fe_addr first = take(&rig, 3 * MIB - 1, 0), second = take(&rig, MIB, 0);
  assert_int_equal(second, first + 3 * MIB);
  assert_int_equal(take(&rig, 5 * MIB, 0), second + MIB);
  assert_int_equal(stats(&rig).allocated_bytes.small_pool.current, MIB);
  assert_int_equal(stats(&rig).allocated_bytes.large_pool.current, 8 * MIB);
  assert_int_equal(stats(&rig).reserved_bytes.all.current, 10 * MIB);
  give(&rig, first, 3 * MIB - 1, 0);
  give(&rig, second, MIB, 0);
  assert_int_equal(take(&rig, 4 * MIB, 0), first);
  close_rig(&rig);
}

DEFINE_TEST(scattered_pages_serve_one_block_and_again_for_nothing) {
  rig rig;
  open_rig(&rig, GIB, PAGE);
  make_comb(&rig, 0);
  const fe_addr block = take(&rig, COMB / 2 - 1, 0);
  assert_int_equal(rig.gpu.held_bytes, COMB);
  const uint64_t call_count = rig.gpu.call_count;
  give(&rig, block, COMB / 2 - 1, 0);
  give(&rig, take(&rig, TOOTH, 0), TOOTH, 0);
  assert_int_equal(take(&rig, COMB / 2, 0), block);
  assert_int_equal(rig.gpu.call_count, call_count);
  assert_int_equal(rig.gpu.wait_count, 0);
  close_rig(&rig);
}

DEFINE_TEST(pages_grow_with_the_heap_and_the_request) {
  rig rig;
  open_rig(&rig, 80 * GIB, PAGE);
  take(&rig, 16 * GIB, 0);
  for (int i = 0; i < 4096; i++) take(&rig, 4 * MIB, 0);
  assert_in_range(rig.gpu.call_count, 1, 2400); /* Pages of 2 MiB would take 32,768. */
  assert_in_range(rig.gpu.held_bytes, 32 * GIB, 32 * GIB + GIB / 4);
  close_rig(&rig);
}

DEFINE_TEST(blocks_share_a_view_and_keep_only_their_own_pages_through_a_trim) {
  rig rig;
  open_rig(&rig, GIB, PAGE);
  make_comb(&rig, 0);
  give(&rig, take(&rig, COMB / 2, 0), COMB / 2, 0);
  const uint64_t call_count = rig.gpu.call_count;
  const fe_addr first = take(&rig, 3 * TOOTH, 0), second = take(&rig, 3 * TOOTH, 0);
  assert_int_equal(second, first + 3 * TOOTH);
  assert_int_equal(rig.gpu.call_count, call_count);
  give(&rig, first, 3 * TOOTH, 0);
  fe_allocator_empty_cache(rig.allocator);
  assert_int_equal(rig.gpu.held_bytes, COMB / 2 + 3 * TOOTH);
  take(&rig, 3 * TOOTH, 0);
  give(&rig, second, 3 * TOOTH, 0);
  close_rig(&rig);
}

DEFINE_TEST(pages_pass_to_another_stream_only_after_a_wait_for_the_device) {
  rig rig;
  open_rig(&rig, 128 * MIB, PAGE);
  const fe_addr first = take(&rig, 64 * MIB, 1);
  strict_gpu_read_unrecorded(&rig.gpu, first, 64 * MIB, 3);
  give(&rig, first, 64 * MIB, 1);
  strict_gpu_run(&rig.gpu, 1, 1);
  assert_int_not_equal(take(&rig, 64 * MIB, 2), first);
  assert_int_equal(rig.gpu.wait_count, 0);
  take(&rig, 64 * MIB, 2);
  assert_int_equal(rig.gpu.wait_count, 1);
  fe_allocator_empty_cache(rig.allocator); /* With nothing to give up, it need not wait. */
  assert_int_equal(rig.gpu.wait_count, 1);
  close_rig(&rig);
}

DEFINE_TEST(a_full_device_gives_up_every_free_page) {
  rig rig;
  open_rig(&rig, 2 * COMB, PAGE);
  assert_ok(fe_allocator_set_fraction(rig.allocator, 0.5));
  make_comb(&rig, 1);
  take(&rig, COMB / 2, 2);
  assert_int_equal(stats(&rig).num_alloc_retries, 1); /* It had to wait for stream 1. */
  assert_int_equal(stats(&rig).reserved_bytes.all.peak, COMB);
  fe_addr address;
  assert_fails(FE_NO_DEVICE_MEMORY, "2.00 MiB",
               fe_allocator_allocate(rig.allocator, 1, 2, &address));
  close_rig(&rig);
}

DEFINE_TEST(an_impossible_request_is_refused_without_mapping) {
  rig rig;
  open_rig(&rig, GIB, PAGE);
  for (size_t size_bytes = GIB + 1; size_bytes < SIZE_MAX / 2; size_bytes *= 2) {
    fe_addr address;
    assert_fails(FE_NO_DEVICE_MEMORY, "",
                 fe_allocator_allocate(rig.allocator, size_bytes, 0, &address));
  }
  assert_int_equal(rig.gpu.call_count, 0);
  close_rig(&rig);
}

DEFINE_TEST(a_private_pool_keeps_its_addresses_until_its_graph_is_done) {
  rig rig;
  open_rig(&rig, GIB, PAGE);
  assert_ok(fe_allocator_pool_begin(rig.allocator, pool, NULL, NULL));
  fe_allocator_capture_begin(rig.allocator);
  rig.gpu.is_capturing = true;
  make_comb(&rig, 1);
  const fe_addr block = take(&rig, COMB / 2, 1);
  give(&rig, block, COMB / 2, 1);
  rig.gpu.is_capturing = false;
  fe_allocator_capture_end(rig.allocator);
  assert_ok(fe_allocator_pool_end(rig.allocator, pool));
  fe_allocator_empty_cache(rig.allocator);
  assert_int_equal(rig.gpu.held_bytes, COMB);

  /* A replay, on a stream that the allocator has never seen. */
  strict_gpu_run(&rig.gpu, 1, UINT64_MAX);
  strict_gpu_claim(&rig.gpu, block, COMB / 2, 3);
  strict_gpu_leave(&rig.gpu, block, COMB / 2, 1U << 3);
  assert_ok(fe_allocator_pool_release(rig.allocator, pool));
  fe_allocator_empty_cache(rig.allocator);
  assert_int_equal(rig.gpu.held_bytes, COMB / 2);
  close_rig(&rig);
}

/* Grows a buffer, and leaves a small block just past each version of it. Returns the most addresses
 * that were reserved. */
static uint64_t grow_between_survivors(size_t survivor_count) {
  rig rig;
  open_rig(&rig, GIB, PAGE);
  fe_addr survivors[200] = {0};
  uint64_t peak_bytes = 0;
  for (size_t i = 0; i < COUNT_OF(survivors); i++) {
    const size_t size_bytes = 300 * MIB + i * PAGE;
    const fe_addr buffer = take(&rig, size_bytes, 0);
    survivors[i] = take(&rig, PAGE, 0);
    if (i >= survivor_count) give(&rig, survivors[i - survivor_count], PAGE, 0);
    give(&rig, buffer, size_bytes, 0);
    fe_allocator_empty_cache(rig.allocator);
    peak_bytes = fe_max_size(peak_bytes, rig.gpu.address_bytes);
  }
  close_rig(&rig);
  return peak_bytes;
}

DEFINE_TEST(addresses_are_reused_and_scattered_survivors_cause_no_shortage) {
  assert_true(grow_between_survivors(4) <= 6 * GIB);
  assert_true(grow_between_survivors(100) <= 100 * GIB);
}

DEFINE_TEST(random_replacement_reserves_within_a_tenth_of_the_peak) {
  static struct {
    fe_addr address;
    size_t size_bytes;
  } blocks[1000];
  unsigned short generator[3] = {1, 2, 3};
  rig rig;
  open_rig(&rig, 80 * GIB, PAGE);
  for (size_t i = 0; i < 60000; i++) {
    const size_t at = i < COUNT_OF(blocks) ? i : (size_t)nrand48(generator) % COUNT_OF(blocks);
    if (blocks[at].address) give(&rig, blocks[at].address, blocks[at].size_bytes, 0);
    blocks[at].size_bytes = (size_t)exp2(9 + 17 * erand48(generator));
    blocks[at].address = take(&rig, blocks[at].size_bytes, 0);
    strict_gpu_run(&rig.gpu, 0, 1);
  }
  assert_true(stats(&rig).reserved_bytes.all.peak <=
              stats(&rig).requested_bytes.all.peak / 10 * 11);
  assert_true(rig.gpu.mapped_bytes <= 5 * rig.gpu.held_bytes);
  close_rig(&rig);
}

/* Rebuilds the mapped pages from history alone, as a snapshot's viewer does. */
typedef struct viewer {
  fe_recorder recorder;
  size_t page_count, block_count;
  fe_addr pages[COMB / PAGE];
} viewer;

static fe_stack_id capture_nothing(fe_recorder *recorder, bool is_allocation) {
  (void)recorder, (void)is_allocation;
  return 0;
}

static void follow(fe_recorder *recorder, const fe_allocator *allocator,
                   const fe_happening *happening) {
  (void)allocator;
  viewer *viewer = FE_CONTAINER_OF(recorder, struct viewer, recorder);
  viewer->block_count += happening->action == FE_ACTION_ALLOC;
  for (size_t done = 0; done < happening->size_bytes; done += PAGE) {
    size_t at = 0;
    while (at < viewer->page_count && viewer->pages[at] != happening->address + done) at++;
    assert_int_equal(at == viewer->page_count, happening->action == FE_ACTION_SEGMENT_MAP);
    if (happening->action == FE_ACTION_SEGMENT_MAP) {
      assert_true(at < COUNT_OF(viewer->pages));
      viewer->pages[viewer->page_count++] = happening->address + done;
    } else if (happening->action == FE_ACTION_SEGMENT_UNMAP) {
      viewer->pages[at] = viewer->pages[--viewer->page_count];
    }
  }
}

DEFINE_TEST(history_shows_each_block_on_pages_and_each_page_once) {
  viewer viewer = {.recorder = {capture_nothing, follow}};
  rig rig;
  open_rig(&rig, GIB, PAGE);
  fe_allocator_set_recorder(rig.allocator, &viewer.recorder);
  make_comb(&rig, 1);
  give(&rig, take(&rig, COMB / 2, 1), COMB / 2, 1);
  assert_int_equal(viewer.page_count, COMB / PAGE);
  close_rig(&rig);
  assert_int_equal(viewer.page_count, 0);
  assert_int_equal(viewer.block_count, 2 * TOOTH_COUNT + 1);
}

DEFINE_TEST(without_pages_blocks_share_segments) {
  rig rig;
  open_rig(&rig, 26 * MIB, 0);
  const fe_addr first = take(&rig, 4 * MIB, 0);
  assert_int_equal(take(&rig, 13 * MIB, 0), first + 4 * MIB);
  give(&rig, first, 4 * MIB, 0);
  assert_int_equal(stats(&rig).inactive_split.large_pool.current, 2);
  assert_int_equal(stats(&rig).inactive_split_bytes.all.current, 7 * MIB);
  take(&rig, 5 * MIB, 0); /* There is no room for a second shared segment. */
  assert_int_equal(stats(&rig).segment.all.current, 2);
  assert_int_equal(rig.gpu.held_bytes, 26 * MIB);
  close_rig(&rig);
}

DEFINE_TEST(a_pool_can_lend_and_can_keep_segments_whole) {
  rig rig;
  open_rig(&rig, 12 * MIB, PAGE);
  assert_ok(fe_allocator_pool_begin(rig.allocator, pool, NULL, NULL));
  assert_ok(fe_allocator_pool_set_flags(rig.allocator, pool, FE_POOL_LENDS | FE_POOL_NO_SPLIT));
  const fe_addr block = take(&rig, 7 * MIB, 0);
  assert_int_equal(stats(&rig).allocated_bytes.all.current, 8 * MIB);
  give(&rig, block, 7 * MIB, 0);
  assert_ok(fe_allocator_pool_end(rig.allocator, pool));
  assert_int_equal(take(&rig, 6 * MIB, 0), block);
  close_rig(&rig);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(blocks_lie_end_to_end_and_join_when_freed),
      cmocka_unit_test(scattered_pages_serve_one_block_and_again_for_nothing),
      cmocka_unit_test(pages_grow_with_the_heap_and_the_request),
      cmocka_unit_test(blocks_share_a_view_and_keep_only_their_own_pages_through_a_trim),
      cmocka_unit_test(pages_pass_to_another_stream_only_after_a_wait_for_the_device),
      cmocka_unit_test(a_full_device_gives_up_every_free_page),
      cmocka_unit_test(an_impossible_request_is_refused_without_mapping),
      cmocka_unit_test(a_private_pool_keeps_its_addresses_until_its_graph_is_done),
      cmocka_unit_test(addresses_are_reused_and_scattered_survivors_cause_no_shortage),
      cmocka_unit_test(random_replacement_reserves_within_a_tenth_of_the_peak),
      cmocka_unit_test(history_shows_each_block_on_pages_and_each_page_once),
      cmocka_unit_test(without_pages_blocks_share_segments),
      cmocka_unit_test(a_pool_can_lend_and_can_keep_segments_whole),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
