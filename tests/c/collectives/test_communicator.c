/* Communicators, with a forked process for each rank but the first. */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/blocking.h"
#include "ferrule/communicator.h"
#include "runtime/support.h"

#define PATIENT_MS 60000

enum { RANKS = 3, MOST = 300001 };

static fe_communicator_id id;

static fe_communicator *join(int rank, int rank_count, int64_t timeout_ms) {
  fe_communicator *communicator;
  require(fe_communicator_create(&id, rank, rank_count, timeout_ms, &communicator) == FE_OK);
  return communicator;
}

static void run_ranks(int rank_count, void (*body)(fe_communicator *, int)) {
  assert_ok(fe_communicator_id_create(&id));
  int rank = rank_count - 1;
  while (rank > 0 && fork() != 0) rank--;
  fe_communicator *communicator = join(rank, rank_count, PATIENT_MS);
  body(communicator, rank);
  fe_communicator_destroy(communicator);
  if (rank) _exit(0);
  for (int status; wait(&status) > 0;) assert_int_equal(status, 0);
}

static int32_t element(int rank, size_t index) { return (int32_t)index * (rank + 1) - rank; }

static int32_t expected(const fe_rank_call *call, int rank, size_t index) {
  if (call->kind == FE_BROADCAST) return element(call->root, index);
  if (call->kind == FE_ALL_GATHER) return element((int)(index / call->count), index % call->count);
  if (call->kind == FE_REDUCE && rank != call->root) return element(rank, index);
  if (call->kind == FE_REDUCE_SCATTER) index += (size_t)rank * call->count;
  return element(0, index) + element(1, index) + element(2, index);
}

static void run_every_kind(fe_communicator *communicator, int rank) {
  static int32_t host[RANKS * MOST];
  static const uint64_t counts[] = {0, 1, 4, MOST};
  fe_stream *stream = new_stream(0);
  const fe_addr address = allocate(stream, sizeof host);
  for (fe_rank_call_kind kind = FE_BROADCAST; kind <= FE_REDUCE_SCATTER; kind++) {
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
      const fe_rank_call call = {sizeof call, kind,      FE_INT32, FE_RANK_SUM,
                                 1,           counts[i], address,  address};
      for (size_t k = 0; k < RANKS * call.count; k++) host[k] = element(rank, k);
      require(fe_stream_upload(stream, address, host, sizeof host) == FE_OK);
      require(fe_communicator_run(communicator, stream, &call) == FE_OK);
      require(fe_stream_download(stream, host, address, sizeof host) == FE_OK);
      require(fe_stream_synchronize(stream) == FE_OK);
      for (size_t k = 0; k < call.count * (kind == FE_ALL_GATHER ? RANKS : 1); k++) {
        require(host[k] == expected(&call, rank, k));
      }
    }
  }
}

DEFINE_TEST(three_ranks_share_any_count_in_place) { run_ranks(RANKS, run_every_kind); }

static fe_status broadcast_nothing(fe_communicator *communicator, int root) {
  const fe_rank_call call = {.struct_size = sizeof call, .dtype = FE_UINT8, .root = root};
  return fe_communicator_run(communicator, default_stream(0), &call);
}

static void claim_the_root(fe_communicator *communicator, int rank) {
  require(broadcast_nothing(communicator, 2) == FE_INVALID_ARGUMENT);
  require(broadcast_nothing(communicator, rank) == FE_BAD_STATE);
  require(strstr(fe_last_error(), "with root 0") && strstr(fe_last_error(), "with root 1"));
  require(broadcast_nothing(communicator, 0) == FE_BAD_STATE);
}

DEFINE_TEST(both_ranks_learn_that_they_disagree) { run_ranks(2, claim_the_root); }

DEFINE_TEST(a_dead_rank_is_noticed_though_its_child_holds_its_links) {
  int leash[2];
  assert_int_equal(pipe(leash), 0);
  assert_ok(fe_communicator_id_create(&id));
  if (fork() == 0) {
    join(1, 2, PATIENT_MS);
    close(leash[1]);
    _exit(fork() == 0 ? (int)read(leash[0], &(char){0}, 1) : 0);
  }
  fe_communicator *communicator = join(0, 2, PATIENT_MS);
  wait(NULL);
  assert_fails(FE_IO_ERROR, "rank 1, which has ended", broadcast_nothing(communicator, 1));
  close(leash[0]);
  close(leash[1]);
  fe_communicator_destroy(communicator);
}

DEFINE_TEST(no_wait_is_for_ever) {
  fe_communicator *communicator;
  assert_ok(fe_communicator_id_create(&id));
  for (int rank = 0; rank < 2; rank++) {
    assert_fails(FE_IO_ERROR, "timed out", fe_communicator_create(&id, rank, 2, 1, &communicator));
  }
  communicator = join(0, 1, 1);
  const fe_rank_message unsent = {.dtype = FE_UINT8};
  assert_fails(FE_IO_ERROR, "timed out",
               fe_communicator_exchange(communicator, default_stream(0), &unsent, 1));
  fe_communicator_destroy(communicator);
}

static _Atomic int block_count;

static void *count_block(void) {
  block_count++;
  return NULL;
}

static void wait_for_a_missing_rank(void) {
  fe_communicator *communicator;
  require(fe_communicator_id_create(&id) == FE_OK);
  fe_blocking_watch(count_block, NULL);
  require(fe_communicator_create(&id, 0, 2, 50, &communicator) == FE_IO_ERROR && block_count);
}

DEFINE_TEST(a_driver_hears_of_a_wait_for_another_rank) {
  assert_child_succeeds(wait_for_a_missing_rank);
}

DEFINE_TEST(bad_ranks_and_ids_are_refused) {
  fe_communicator *communicator;
  assert_ok(fe_communicator_id_create(&id));
  assert_fails(FE_INVALID_ARGUMENT, "no rank 2",
               fe_communicator_create(&id, 2, 2, 1, &communicator));
  assert_fails(FE_OUT_OF_RANGE, "not 0", fe_communicator_create(&id, 0, 0, 1, &communicator));
  memset(&id, 'x', sizeof id);
  assert_fails(FE_UNSUPPORTED, "one machine", fe_communicator_create(&id, 0, 2, 1, &communicator));
}

int main(void) {
  use_driver("host");
  const struct CMUnitTest tests[] = {
      TEST(three_ranks_share_any_count_in_place),
      TEST(both_ranks_learn_that_they_disagree),
      TEST(a_dead_rank_is_noticed_though_its_child_holds_its_links),
      TEST(no_wait_is_for_ever),
      TEST(a_driver_hears_of_a_wait_for_another_rank),
      TEST(bad_ranks_and_ids_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
