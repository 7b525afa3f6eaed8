/* The callbacks of Paddle's "xccl" back end. */
#include <stdlib.h>

#include "kernel.h"
#include "plugin.h"

/* Paddle's own limit for NCCL. */
#define TIMEOUT_VARIABLE "PADDLE_PG_TIMEOUT"
#define DEFAULT_TIMEOUT_MS 1800000

/* Messages wait here for the end of their group. */
static _Thread_local struct {
  int depth;
  fe_communicator *communicator;
  fe_stream *stream;
  fe_rank_message *messages;
  size_t count;
} group;

static _Thread_local bool is_average_ordered;

void ferrule_paddle_order_average(bool is_ordered) { is_average_ordered = is_ordered; }

/* As Paddle hands them to NCCL. */
static fe_dtype carried_dtype(int c_number) {
  for (pd_dtype dtype = PD_BOOL; dtype <= PD_BFLOAT16; dtype++) {
    if (pd_dtypes[dtype].c_number != c_number || dtype == PD_COMPLEX64 || dtype == PD_COMPLEX128) {
      continue;
    }
    return dtype == PD_BOOL ? FE_UINT8 : pd_dtypes[dtype].real;
  }
  pd_throw(PD_UNIMPLEMENTED, "as in NCCL, ranks cannot exchange complex numbers");
}

static pd_status get_id_size(size_t *out_size_bytes) {
  *out_size_bytes = sizeof(fe_communicator_id);
  return PD_SUCCESS;
}

static pd_status get_id(pd_root_id *out_id) {
  pd_check(fe_communicator_id_create(out_id->bytes));
  return PD_SUCCESS;
}

static int64_t timeout_ms(void) {
  const char *text = getenv(TIMEOUT_VARIABLE);
  if (!text) return DEFAULT_TIMEOUT_MS;
  char *end;
  const int64_t value = strtoll(text, &end, 10);
  if (value > 0 && !*end) return value;
  pd_throw(PD_INVALID_ARGUMENT, TIMEOUT_VARIABLE " is '%s', not a count of milliseconds", text);
}

static pd_status create(size_t rank_count, pd_root_id *id, size_t rank,
                        fe_communicator **out_communicator) {
  if (id->size_bytes != sizeof(fe_communicator_id)) {
    pd_throw(PD_INVALID_ARGUMENT, "the first rank does not run under Ferrule");
  }
  pd_check(fe_communicator_create(id->bytes, (int)rank, (int)rank_count, timeout_ms(),
                                  out_communicator));
  return PD_SUCCESS;
}

static pd_status destroy(fe_communicator *communicator) {
  fe_communicator_destroy(communicator);
  return PD_SUCCESS;
}

/* NCCL would not make the host wait, so the checks are not told that this does. */
static pd_status run(fe_communicator *communicator, fe_stream *stream, fe_rank_call collective) {
  collective.struct_size = sizeof collective;
  if (is_average_ordered) collective.reduction = FE_RANK_AVERAGE;
  fe_debug_hide_waits(true);
  const fe_status status = fe_communicator_run(communicator, stream, &collective);
  fe_debug_hide_waits(false);
  pd_check(status);
  return PD_SUCCESS;
}

static pd_status all_reduce(fe_addr input, fe_addr output, size_t count, int dtype,
                            fe_rank_reduction reduction, fe_communicator *communicator,
                            fe_stream *stream) {
  return run(
      communicator, stream,
      (fe_rank_call){0, FE_ALL_REDUCE, carried_dtype(dtype), reduction, 0, count, input, output});
}

static pd_status broadcast(fe_addr address, size_t count, int dtype, size_t root,
                           fe_communicator *communicator, fe_stream *stream) {
  return run(communicator, stream,
             (fe_rank_call){0, FE_BROADCAST, carried_dtype(dtype), FE_RANK_SUM, (int32_t)root,
                            count, address, address});
}

static pd_status reduce(fe_addr input, fe_addr output, size_t count, int dtype,
                        fe_rank_reduction reduction, size_t root, fe_communicator *communicator,
                        fe_stream *stream) {
  return run(communicator, stream,
             (fe_rank_call){0, FE_REDUCE, carried_dtype(dtype), reduction, (int32_t)root, count,
                            input, output});
}

static pd_status all_gather(fe_addr input, fe_addr output, size_t count, int dtype,
                            fe_communicator *communicator, fe_stream *stream) {
  return run(
      communicator, stream,
      (fe_rank_call){0, FE_ALL_GATHER, carried_dtype(dtype), FE_RANK_SUM, 0, count, input, output});
}

static pd_status reduce_scatter(fe_addr input, fe_addr output, size_t count, int dtype,
                                fe_rank_reduction reduction, fe_communicator *communicator,
                                fe_stream *stream) {
  return run(communicator, stream,
             (fe_rank_call){0, FE_REDUCE_SCATTER, carried_dtype(dtype), reduction, 0, count, input,
                            output});
}

static fe_status flush(void) {
  if (!group.count) return FE_OK;
  fe_debug_hide_waits(true);
  const fe_status status =
      fe_communicator_exchange(group.communicator, group.stream, group.messages, group.count);
  fe_debug_hide_waits(false);
  free(group.messages);
  group.messages = NULL;
  group.count = 0;
  return status;
}

static void post(fe_communicator *communicator, fe_stream *stream, fe_rank_message message) {
  if (communicator != group.communicator || stream != group.stream) pd_check(flush());
  fe_rank_message *messages = realloc(group.messages, (group.count + 1) * sizeof *messages);
  if (!messages) pd_throw(PD_RESOURCE_EXHAUSTED, "no host memory for a message");
  messages[group.count++] = message;
  group.messages = messages;
  group.communicator = communicator;
  group.stream = stream;
}

static pd_status flush_unless_grouped(void) {
  if (!group.depth) pd_check(flush());
  return PD_SUCCESS;
}

void ferrule_paddle_begin_batch(void) { group.depth++; }

const char *ferrule_paddle_end_batch(void) {
  if (group.depth) group.depth--;
  return group.depth || flush() == FE_OK ? NULL : fe_last_error();
}

static pd_status group_start(void) {
  ferrule_paddle_begin_batch();
  return PD_SUCCESS;
}

static pd_status group_end(void) {
  const char *failure = ferrule_paddle_end_batch();
  if (failure) pd_throw(PD_EXTERNAL, "%s", failure);
  return PD_SUCCESS;
}

static pd_status send_to(fe_addr address, size_t count, int dtype, size_t peer,
                         fe_communicator *communicator, fe_stream *stream) {
  post(communicator, stream,
       (fe_rank_message){true, (int32_t)peer, carried_dtype(dtype), count, address});
  return flush_unless_grouped();
}

static pd_status receive_from(fe_addr address, size_t count, int dtype, size_t peer,
                              fe_communicator *communicator, fe_stream *stream) {
  post(communicator, stream,
       (fe_rank_message){false, (int32_t)peer, carried_dtype(dtype), count, address});
  return flush_unless_grouped();
}

static pd_status all_to_all(const fe_addr *inputs, const size_t *input_counts,
                            const int *input_dtypes, const fe_addr *outputs,
                            const size_t *output_counts, const int *output_dtypes, size_t rank,
                            size_t rank_count, fe_communicator *communicator, fe_stream *stream) {
  (void)rank;
  const fe_dtype sent = carried_dtype(*input_dtypes), received = carried_dtype(*output_dtypes);
  for (size_t i = 0; i < rank_count; i++) {
    post(communicator, stream,
         (fe_rank_message){true, (int32_t)i, sent, input_counts[i], inputs[i]});
    post(communicator, stream,
         (fe_rank_message){false, (int32_t)i, received, output_counts[i], outputs[i]});
  }
  return flush_unless_grouped();
}

const pd_collective_interface pd_collectives = {
    .get_unique_id_size = get_id_size,
    .get_unique_id = get_id,
    .comm_init_rank = create,
    .destroy_comm = destroy,
    .all_reduce = all_reduce,
    .broadcast = broadcast,
    .reduce = reduce,
    .all_gather = all_gather,
    .reduce_scatter = reduce_scatter,
    .group_start = group_start,
    .group_end = group_end,
    .send = send_to,
    .recv = receive_from,
    .all_to_all = all_to_all,
};

void pd_average_over_ranks(pd_call *call, fe_tensor x) {
  const char *place_type = (const char *)&call->inputs[0].only->holder->place_type;
  const void *place = place_type - offsetof(pd_place, type);
  fe_communicator *communicator = paddle.find_communicator(place, 0);
  if (!communicator) return;
  run(communicator, call->stream,
      (fe_rank_call){0, FE_ALL_REDUCE, x.dtype, FE_RANK_AVERAGE, 0, (uint64_t)pd_count(x),
                     x.address, x.address});
}
