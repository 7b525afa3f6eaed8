/* Private pools, through the public interface and under each policy. */
#include <pthread.h>

#include "rig.h"

static const fe_pool_id first = {0, 1}, second = {1, 0};

static int64_t reserved_in(fe_pool_id id) {
  for (fe_pool_info info = {.struct_size = sizeof info};
       fe_pool_next(device_at(0), info.id, &info) == FE_OK;) {
    if (info.id.first == id.first && info.id.second == id.second) {
      return info.reserved_bytes.all.current;
    }
  }
  return -1;
}

static fe_addr allocate_in(fe_pool_id id, size_t size_bytes) {
  assert_ok(fe_pool_begin(device_at(0), id, NULL, NULL));
  const fe_addr block = allocate(default_stream(0), size_bytes);
  assert_ok(fe_pool_end(device_at(0), id));
  assert_ok(fe_pool_release(device_at(0), id));
  return block;
}

DEFINE_TEST(a_pool_keeps_its_memory_to_itself_while_it_has_a_user) {
  fe_device *device = device_at(0);
  assert_ok(fe_pool_retain(device, first, NULL));
  const fe_addr block = allocate_in(first, 20 * MIB);
  assert_ok(fe_memory_free(device, block));
  assert_ok(fe_memory_empty_cache(device));
  assert_ok(fe_pool_empty_cache(device, first));
  assert_int_equal(reserved_in(first), 20 * MIB);
  assert_int_not_equal(allocate(default_stream(0), 20 * MIB), block);
  assert_int_equal(allocate_in(first, 20 * MIB), block);
}

DEFINE_TEST(a_pool_without_users_goes_with_its_last_block) {
  fe_device *device = device_at(0);
  const fe_addr block = allocate_in(first, 20 * MIB);
  assert_ok(fe_memory_empty_cache(device));
  int count;
  assert_ok(fe_pool_use_count(device, first, &count));
  assert_int_equal(count, 0);
  assert_ok(fe_memory_free(device, block));
  assert_ok(fe_memory_empty_cache(device));
  assert_fails(FE_NOT_FOUND, "no pool (0, 1)", fe_pool_use_count(device, first, &count));
  assert_int_equal(free_bytes_of(0), GIB);

  fe_pool_info info = {.struct_size = sizeof info};
  assert_ok(fe_pool_next(device, (fe_pool_id){0}, &info));
  assert_int_equal(info.reserved_bytes.all.peak, 20 * MIB);
  allocate_in(first, 20 * MIB);
  assert_int_equal(reserved_in(first), 20 * MIB);
}

DEFINE_TEST(emptying_one_pool_waits_only_for_its_own_blocks) {
  fe_device *device = device_at(0);
  fe_stream *side = new_stream(0);
  const fe_addr outside = allocate(default_stream(0), 20 * MIB);
  const fe_addr inside = allocate_in(first, 20 * MIB);
  assert_ok(fe_memory_free(device, allocate_in(second, 20 * MIB)));
  assert_ok(fe_memory_record_stream(device, outside, side));
  assert_ok(fe_memory_record_stream(device, inside, side));
  assert_ok(fe_memory_free(device, outside));
  assert_ok(fe_memory_free(device, inside));
  assert_ok(fe_pool_empty_cache(device, first));
  assert_int_equal(reserved_in(first), 0);
  assert_int_equal(reserved_in(second), 20 * MIB);
  assert_int_equal(stats_of(0).active.all.current, 1);
}

static void *allocate_elsewhere(void *stream) {
  fe_addr block;
  require(fe_memory_allocate(stream, 20 * MIB, &block) == FE_OK);
  return NULL;
}

static bool is_side_stream(void *context, uintptr_t stream) {
  (void)context;
  return stream != 0;
}

DEFINE_TEST(the_latest_route_that_accepts_wins) {
  fe_device *device = device_at(0);
  assert_ok(fe_pool_begin(device, first, NULL, NULL));
  assert_ok(fe_pool_begin(device, second, is_side_stream, NULL));
  allocate(new_stream(0), 40 * MIB);
  allocate(default_stream(0), 20 * MIB);
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, allocate_elsewhere, default_stream(0)), 0);
  pthread_join(thread, NULL);
  assert_int_equal(reserved_in(first), 20 * MIB);
  assert_int_equal(reserved_in(second), 40 * MIB);
  assert_int_equal(stats_of(0).reserved_bytes.all.current, 80 * MIB);
}

DEFINE_TEST(only_a_lending_pool_saves_the_default_one) {
  fe_device *device = device_at(0);
  assert_ok(fe_memory_set_fraction(device, 0.0625));
  assert_ok(fe_pool_retain(device, first, NULL));
  const fe_addr block = allocate_in(first, 60 * MIB);
  assert_ok(fe_memory_free(device, block));
  fe_addr borrowed;
  assert_fails(FE_NO_DEVICE_MEMORY, "", fe_memory_allocate(default_stream(0), 40 * MIB, &borrowed));
  fe_memory_shortage shortage = {.struct_size = sizeof shortage};
  assert_ok(fe_memory_last_shortage(&shortage));
  assert_int_equal(shortage.private_pool_bytes, 60 * MIB);

  assert_ok(fe_pool_set_flags(device, first, FE_POOL_LENDS));
  assert_in_range(allocate(default_stream(0), 40 * MIB), block, block + 20 * MIB);
  assert_int_equal(stats_of(0).reserved_bytes.all.current, 60 * MIB);
}

DEFINE_TEST(a_pool_that_does_not_split_gives_each_block_a_segment) {
  assert_ok(fe_pool_retain(device_at(0), first, NULL));
  assert_ok(fe_pool_set_flags(device_at(0), first, FE_POOL_NO_SPLIT));
  allocate_in(first, 4 * MIB), allocate_in(first, 4 * MIB);
  assert_int_equal(stats_of(0).segment.all.current, 2);
  assert_int_equal(stats_of(0).allocated_bytes.all.current, reserved_in(first));
}

DEFINE_TEST(misuse_is_refused_and_changes_nothing) {
  fe_device *device = device_at(0);
  assert_fails(FE_INVALID_ARGUMENT, "default pool", fe_pool_retain(device, (fe_pool_id){0}, NULL));
  assert_fails(FE_NOT_FOUND, "no pool (0, 1)", fe_pool_release(device, first));
  assert_fails(FE_NOT_FOUND, "no pool (0, 1)", fe_pool_end(device, first));
  assert_ok(fe_pool_begin(device, first, NULL, NULL));
  assert_fails(FE_BAD_STATE, "already go", fe_pool_begin(device, first, NULL, NULL));
  assert_fails(FE_INVALID_ARGUMENT, "pool flags", fe_pool_set_flags(device, first, 8));
  assert_ok(fe_pool_release(device, first));
  assert_fails(FE_BAD_STATE, "no user", fe_pool_release(device, first));

  /* The route alone keeps the pool. */
  assert_ok(fe_memory_empty_cache(device));
  allocate(default_stream(0), 20 * MIB);
  assert_int_equal(reserved_in(first), 20 * MIB);
  assert_ok(fe_pool_end(device, first));
  assert_fails(FE_BAD_STATE, "no allocations go", fe_pool_end(device, first));
}

static int set_up_compact(void **state) {
  return set_up(state) || fe_option_set("allocator", "compact") != FE_OK;
}

#define UNDER_EACH_POLICY(function) \
  TEST(function), { #function " (compact)", function, set_up_compact, tear_down, NULL }

int main(void) {
  use_driver("host");
  const struct CMUnitTest tests[] = {
      UNDER_EACH_POLICY(a_pool_keeps_its_memory_to_itself_while_it_has_a_user),
      UNDER_EACH_POLICY(a_pool_without_users_goes_with_its_last_block),
      UNDER_EACH_POLICY(emptying_one_pool_waits_only_for_its_own_blocks),
      UNDER_EACH_POLICY(the_latest_route_that_accepts_wins),
      UNDER_EACH_POLICY(only_a_lending_pool_saves_the_default_one),
      UNDER_EACH_POLICY(a_pool_that_does_not_split_gives_each_block_a_segment),
      UNDER_EACH_POLICY(misuse_is_refused_and_changes_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
