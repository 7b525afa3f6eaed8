/* Collectives, on copies in the host's memory. Each rank reduces one share of the elements.
 *
 * In every round each rank hears from all, if only a heading, so any disagreement comes to light.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "collectives/communicator.h"
#include "ferrule/ops.h"

enum { EVERY_RANK = -1 };

static const struct {
  const char *name;
  bool has_root, reduces, has_count_per_rank;
} kinds[] = {
    [FE_BROADCAST] = {"broadcast", true, false, false},
    [FE_REDUCE] = {"reduce", true, true, false},
    [FE_ALL_REDUCE] = {"all_reduce", false, true, false},
    [FE_ALL_GATHER] = {"all_gather", false, false, true},
    [FE_REDUCE_SCATTER] = {"reduce_scatter", false, true, true},
};

static const struct {
  const char *name;
  fe_op op;
} reductions[] = {
    [FE_RANK_SUM] = {" (sum)", FE_OP_ADD},         [FE_RANK_AVERAGE] = {" (average)", FE_OP_ADD},
    [FE_RANK_MAXIMUM] = {" (max)", FE_OP_MAXIMUM}, [FE_RANK_MINIMUM] = {" (min)", FE_OP_MINIMUM},
    [FE_RANK_PRODUCT] = {" (product)", FE_OP_MUL},
};

typedef struct job {
  const fe_communicator *communicator;
  const fe_rank_call *call;
  fe_stream *stream;
  char heading[FE_HEADING_BYTES];
  char *whole; /* Every rank's share, in order. */
  size_t whole_bytes, share_bytes;
  char *parts; /* What each rank has for this one's share. */
  fe_parcel *parcels;
  size_t parcel_count;
} job;

typedef struct span {
  char *bytes;
  size_t size_bytes;
} span;

/* The last shares may be short, or empty. */
static span share_of(const job *job, int rank) {
  const size_t start = fe_min_size((size_t)rank * job->share_bytes, job->whole_bytes);
  return (span){job->whole + start, fe_min_size(job->share_bytes, job->whole_bytes - start)};
}

static span part_from(const job *job, int rank) {
  const size_t size_bytes = share_of(job, job->communicator->rank).size_bytes;
  return (span){job->parts + (size_t)rank * size_bytes, size_bytes};
}

static void trade(job *job, int peer, span sent, span received) {
  const span spans[] = {received, sent};
  for (size_t i = 0; i < 2 && peer != job->communicator->rank; i++) {
    fe_parcel *parcel = &job->parcels[job->parcel_count++];
    *parcel = (fe_parcel){i == 1, peer, .bytes = spans[i].bytes, .size_bytes = spans[i].size_bytes};
    memcpy(parcel->heading, job->heading, sizeof job->heading);
  }
}

static fe_status finish_round(job *job) {
  const size_t count = job->parcel_count;
  job->parcel_count = 0;
  return fe_mesh_move(job->communicator->collectives, job->parcels, count);
}

static fe_tensor vector_of(const job *job, span elements) {
  const size_t count = elements.size_bytes / fe_dtype_size(job->call->dtype);
  return (fe_tensor){FE_ARRAY,  job->call->dtype,          .address = (uintptr_t)elements.bytes,
                     .rank = 1, .sizes = {(int64_t)count}, .strides = {1}};
}

static fe_status update(fe_tensor x, fe_op op, fe_tensor operand) {
  return fe_op_run_on_host(&(fe_op_call){sizeof(fe_op_call), op, 2, 1,
                                         .inputs = (fe_tensor[]){x, operand}, .outputs = &x});
}

static fe_status fold_parts(const job *job) {
  const int rank_count = job->communicator->rank_count;
  const span own = share_of(job, job->communicator->rank);
  if (!own.size_bytes) return FE_OK;
  const fe_tensor total = vector_of(job, own);
  const bool averages = job->call->reduction == FE_RANK_AVERAGE;
  const bool is_floating = total.dtype >= FE_FLOAT16;
  memcpy(part_from(job, job->communicator->rank).bytes, own.bytes, own.size_bytes);
  if (averages && is_floating) {
    const span all = {job->parts, own.size_bytes * (size_t)rank_count};
    FE_TRY(update(vector_of(job, all), FE_OP_MUL, fe_tensor_real(1.0 / rank_count)));
  }
  memcpy(own.bytes, job->parts, own.size_bytes);
  for (int rank = 1; rank < rank_count; rank++) {
    FE_TRY(
        update(total, reductions[job->call->reduction].op, vector_of(job, part_from(job, rank))));
  }
  return averages && !is_floating ? update(total, FE_OP_TRUNC_DIV, fe_tensor_integer(rank_count))
                                  : FE_OK;
}

static fe_status reduce_own_share(job *job) {
  FE_TRY(fe_communicator_download(job->stream, job->whole, job->call->input, job->whole_bytes));
  for (int peer = 0; peer < job->communicator->rank_count; peer++) {
    trade(job, peer, share_of(job, peer), part_from(job, peer));
  }
  FE_TRY(finish_round(job));
  return fold_parts(job);
}

static fe_status gather_shares(job *job, int receiver) {
  const int rank = job->communicator->rank;
  const bool receives = receiver == EVERY_RANK || receiver == rank;
  for (int peer = 0; peer < job->communicator->rank_count; peer++) {
    trade(job, peer, receiver == EVERY_RANK || receiver == peer ? share_of(job, rank) : (span){0},
          receives ? share_of(job, peer) : (span){0});
  }
  FE_TRY(finish_round(job));
  return fe_communicator_upload(job->stream, job->call->output, job->whole,
                                receives ? job->whole_bytes : 0);
}

static fe_status broadcast(job *job) {
  const span whole = {job->whole, job->whole_bytes}, none = {0};
  const bool is_root = job->call->root == job->communicator->rank;
  FE_TRY(fe_communicator_download(job->stream, whole.bytes, job->call->input,
                                  is_root ? whole.size_bytes : 0));
  for (int peer = 0; peer < job->communicator->rank_count; peer++) {
    trade(job, peer, is_root ? whole : none, peer == job->call->root ? whole : none);
  }
  FE_TRY(finish_round(job));
  if (is_root && job->call->input == job->call->output) return FE_OK;
  return fe_communicator_upload(job->stream, job->call->output, whole.bytes, whole.size_bytes);
}

static fe_status perform(job *job) {
  const fe_rank_call *call = job->call;
  const span own = share_of(job, job->communicator->rank);
  if (call->kind == FE_BROADCAST) return broadcast(job);
  FE_TRY(call->kind == FE_ALL_GATHER
             ? fe_communicator_download(job->stream, own.bytes, call->input, own.size_bytes)
             : reduce_own_share(job));
  if (call->kind == FE_REDUCE_SCATTER) {
    return fe_communicator_upload(job->stream, call->output, own.bytes, own.size_bytes);
  }
  return gather_shares(job, call->kind == FE_REDUCE ? call->root : EVERY_RANK);
}

static fe_status run(const fe_communicator *communicator, fe_stream *stream,
                     const fe_rank_call *call) {
  const size_t rank_count = (size_t)communicator->rank_count;
  const size_t count = call->count * (kinds[call->kind].has_count_per_rank ? rank_count : 1);
  const bool reduces = kinds[call->kind].reduces;
  job job = {communicator, call, stream, .whole_bytes = count * fe_dtype_size(call->dtype),
             .share_bytes = (count + rank_count - 1) / rank_count * fe_dtype_size(call->dtype)};
  char root[24] = "";
  if (kinds[call->kind].has_root) snprintf(root, sizeof root, " with root %d", call->root);
  snprintf(job.heading, sizeof job.heading, "%s%s of %" PRIu64 " %s%s", kinds[call->kind].name,
           reduces ? reductions[call->reduction].name : "", call->count, fe_dtype_name(call->dtype),
           root);
  job.whole = malloc(job.whole_bytes + 1);
  job.parts = malloc((reduces ? job.share_bytes * rank_count : 0) + 1);
  job.parcels = calloc(2 * rank_count, sizeof *job.parcels);
  const fe_status status = job.whole && job.parts && job.parcels
                               ? perform(&job)
                               : fe_fail(FE_NO_HOST_MEMORY, "no memory for %s", job.heading);
  free(job.whole);
  free(job.parts);
  free(job.parcels);
  return status;
}

fe_status fe_communicator_run(fe_communicator *communicator, fe_stream *stream,
                              const fe_rank_call *collective) {
  FE_REQUIRE_POINTER(communicator);
  FE_REQUIRE_POINTER(collective);
  if (collective->struct_size < sizeof *collective) {
    return fe_fail(FE_INVALID_ARGUMENT, "a collective's struct_size of %u is too small",
                   collective->struct_size);
  }
  if ((size_t)collective->kind >= FE_COUNT_OF(kinds) ||
      (size_t)collective->reduction >= FE_COUNT_OF(reductions)) {
    return fe_fail(FE_INVALID_ARGUMENT, "there is no collective of kind %d with reduction %d",
                   (int)collective->kind, (int)collective->reduction);
  }
  FE_TRY(fe_communicator_check_elements(collective->dtype, collective->count));
  if (kinds[collective->kind].has_root) {
    FE_TRY(fe_communicator_check_rank(communicator, collective->root));
  }
  FE_MUTEX_HOLD(&communicator->lock);
  FE_TRY(fe_communicator_begin(communicator));
  return fe_communicator_end(communicator, run(communicator, stream, collective));
}
