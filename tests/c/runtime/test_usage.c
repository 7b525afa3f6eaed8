/* The list of processes that use devices. */
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/units.h"
#include "runtime/activity.h"
#include "support.h"

/* Indexed by ordinal. The strings are not kept. */
static fe_usage rows[FE_MAX_DEVICES];
static char description[1024];

static fe_status keep(void *count, const fe_usage *usage) {
  ++*(int *)count;
  rows[usage->ordinal] = *usage;
  snprintf(description, sizeof description, "%s|%s|%s", usage->driver_name, usage->device_name,
           usage->command);
  return FE_OK;
}

static int list(void) {
  int count = 0;
  assert_ok(fe_usage_list(keep, &count));
  return count;
}

/* Counts the records on disk, and gives the path of one. */
static size_t find_records(char out_path[256]) {
  glob_t found = {0};
  glob("processes/*.ferrule-process", 0, NULL, &found);
  const size_t count = found.gl_pathc;
  if (count && out_path) snprintf(out_path, 256, "%s", found.gl_pathv[0]);
  globfree(&found);
  return count;
}

/* A child that holds 30 MiB until `leash` closes. So may a child of its own. */
static pid_t spawn_user(bool has_child, int *out_leash) {
  int ready[2], leash[2];
  require(pipe(ready) == 0 && pipe(leash) == 0);
  fflush(NULL);
  const pid_t child = fork();
  char byte = 0;
  if (!child) {
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    close(leash[1]);
    allocate(default_stream(0), 30 * MIB);
    if (!has_child || fork() == 0) require(write(ready[1], &byte, 1) == 1);
    _exit((int)read(leash[0], &byte, 1));
  }
  close(ready[1]);
  close(leash[0]);
  assert_int_equal(read(ready[0], &byte, 1), 1);
  close(ready[0]);
  *out_leash = leash[1];
  return child;
}

static void kill_user(pid_t child) {
  assert_int_equal(kill(child, SIGKILL), 0);
  assert_int_equal(waitpid(child, NULL, 0), child);
}

DEFINE_TEST(a_process_is_listed_from_start_to_shutdown) {
  assert_int_equal(list(), 0);
  assert_false(fe_is_started());
  assert_ok(fe_option_set("devices", "4"));
  assert_ok(fe_option_set("gpu", "t4"));
  setenv("CUDA_VISIBLE_DEVICES", "3,1", 1);
  const fe_addr block = allocate(default_stream(0), 4 * MIB);
  assert_int_equal(list(), 2);
  assert_non_null(strstr(description, "host|Ferrule host (as T4)|"));
  assert_non_null(strstr(description, "runtime_usage"));
  assert_int_equal(rows[3].pid, getpid());
  assert_int_equal(rows[3].total_bytes - rows[3].context_bytes - 20 * MIB, free_bytes_of(0));
  assert_int_equal(rows[3].reserved_bytes, 20 * MIB);
  assert_int_equal(rows[3].allocated_bytes, 4 * MIB);
  assert_int_equal(rows[1].reserved_bytes, 0);

  allocate(default_stream(0), KIB);
  assert_ok(fe_memory_free(device_at(0), block));
  list();
  assert_int_equal(rows[3].allocated_bytes, KIB);
  assert_ok(fe_memory_empty_cache(device_at(0)));
  list();
  assert_int_equal(rows[3].reserved_bytes, 2 * MIB);
  assert_int_equal(rows[3].allocated_bytes, KIB);
  fe_shutdown();
  assert_int_equal(find_records(NULL), 0);
}

DEFINE_TEST(a_killed_process_vanishes_even_if_its_child_lives) {
  for (int has_child = 0; has_child < 2; has_child++) {
    int leash;
    const pid_t user = spawn_user(has_child, &leash);
    assert_int_equal(list(), 1);
    assert_int_equal(rows[0].pid, user);
    assert_int_equal(rows[0].reserved_bytes, 30 * MIB);
    kill_user(user);
    assert_int_equal(list(), 0);
    assert_int_equal(find_records(NULL), 0);
    close(leash);
  }
}

DEFINE_TEST(starting_clears_up_after_the_dead_and_shares_no_capacity) {
  assert_ok(fe_option_set("memory", "40MiB"));
  int leashes[2];
  const pid_t living = spawn_user(false, &leashes[0]);
  kill_user(spawn_user(false, &leashes[1]));
  allocate(default_stream(0), 30 * MIB);
  assert_int_equal(find_records(NULL), 2);
  assert_int_equal(list(), 2);
  kill_user(living);
  close(leashes[0]);
  close(leashes[1]);
}

DEFINE_TEST(a_live_pid_does_not_revive_a_record) {
  assert_ok(fe_start());
  char path[256];
  assert_int_equal(find_records(path), 1);
  assert_int_equal(link(path, "saved"), 0);
  fe_shutdown();
  assert_int_equal(rename("saved", path), 0);
  assert_int_equal(list(), 0);
}

DEFINE_TEST(strange_files_are_passed_over) {
  assert_ok(fe_start());
  static const char junk[2000] = "of another release";
  write_file("processes/notes.txt", junk, sizeof junk);
  write_file("processes/1.ferrule-process", junk, sizeof junk);
  const int file = open("processes/1.ferrule-process", O_RDONLY);
  assert_int_equal(flock(file, LOCK_EX), 0);
  assert_int_equal(mkfifo("processes/2.ferrule-process", 0600), 0);
  assert_int_equal(list(), 1);
  assert_int_equal(access("processes/notes.txt", F_OK), 0);
  close(file);
}

DEFINE_TEST(records_are_private) {
  const mode_t previous = umask(0);
  assert_ok(fe_start());
  umask(previous);
  char path[256];
  struct stat about;
  assert_int_equal(find_records(path), 1);
  assert_true(stat(path, &about) == 0 && (about.st_mode & 0777) == 0600);
  assert_true(stat("processes", &about) == 0 && (about.st_mode & 0777) == 0700);
}

static void run_under_a_file_size_limit(void) {
  require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
  allocate(default_stream(0), MIB);
  require(find_records(NULL) == 0);
}

DEFINE_TEST(an_unusable_folder_fails_the_listing_but_never_the_runtime) {
  assert_child_succeeds(run_under_a_file_size_limit);
  assert_int_equal(chmod("processes", 0777), 0);
  write_file("file", "", 0);
  static const char *const cases[][2] = {
      {"processes", "not yours alone"}, {"file", "Not a directory"}, {"no/such", "No such file"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    setenv("FERRULE_RUNTIME_DIR", cases[i][0], 1);
    allocate(default_stream(0), MIB);
    assert_int_equal(find_records(NULL), 0);
    assert_fails(FE_IO_ERROR, cases[i][1], fe_usage_list(keep, NULL));
    fe_shutdown();
  }
}

static fe_status stop(void *count, const fe_usage *usage) {
  (void)usage;
  return fe_fail(FE_NOT_FOUND, "stopped at %d", ++*(int *)count);
}

DEFINE_TEST(a_visitor_can_end_the_listing) {
  assert_ok(fe_option_set("devices", "64"));
  assert_ok(fe_start());
  assert_int_equal(list(), 64);
  int count = 0;
  assert_fails(FE_NOT_FOUND, "stopped at 1", fe_usage_list(stop, &count));
  assert_fails(FE_INVALID_ARGUMENT, "visit", fe_usage_list(NULL, NULL));
}

/* Work that lies ahead, as in a dry run, is judged as of its end, and so without the clock. */
DEFINE_TEST(utilisation_is_the_share_of_the_last_half_second) {
  const int64_t ms = 1000000, start_ns = fe_monotonic_ns() + 1000000 * ms;
  fe_activity activity = {0};
  assert_true(fe_activity_share(&activity) == 0);
  fe_activity_mark(&activity, start_ns, start_ns + 5000 * ms);
  assert_true(fe_activity_share(&activity) == 1);
  /* Short work in step with a tick, several times round the ring. Overlaps count once. */
  for (int64_t at_ns = start_ns + 5000 * ms; at_ns < start_ns + 9000 * ms; at_ns += 4 * ms) {
    fe_activity_mark(&activity, at_ns, at_ns + ms * 6 / 10);
    fe_activity_mark(&activity, at_ns, at_ns + ms / 2);
  }
  assert_in_range((int)(100 * fe_activity_share(&activity)), 13, 17);
  fe_activity_mark(&activity, start_ns, start_ns + 5000 * ms); /* Too old to matter. */
  assert_in_range((int)(100 * fe_activity_share(&activity)), 13, 17);
  activity.lead_ns = 1010000 * ms;
  assert_true(fe_activity_share(&activity) == 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      TEST(a_process_is_listed_from_start_to_shutdown),
      TEST(a_killed_process_vanishes_even_if_its_child_lives),
      TEST(starting_clears_up_after_the_dead_and_shares_no_capacity),
      TEST(a_live_pid_does_not_revive_a_record),
      TEST(strange_files_are_passed_over),
      TEST(records_are_private),
      TEST(an_unusable_folder_fails_the_listing_but_never_the_runtime),
      TEST(a_visitor_can_end_the_listing),
      TEST(utilisation_is_the_share_of_the_last_half_second),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
