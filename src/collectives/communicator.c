/* A communicator's life, and its messages. */
#include "collectives/communicator.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "ferrule/tensor.h"
#include "os/process.h"

/* Both are far from overflow: even times the ranks and an element's size, or in nanoseconds. */
#define MAX_ELEMENTS ((uint64_t)1 << 48)
#define MAX_TIMEOUT_MS ((int64_t)1 << 40)

typedef struct identity {
  uint64_t entropy[2];
  char machine[48];
} identity;

_Static_assert(sizeof(identity) == sizeof(fe_communicator_id), "an id holds an identity");

fe_status fe_communicator_id_create(fe_communicator_id *out_id) {
  FE_REQUIRE_POINTER(out_id);
  identity made = {.entropy = {fe_entropy(), fe_entropy()}};
  fe_machine_identify(made.machine, sizeof made.machine);
  memcpy(out_id, &made, sizeof made);
  return FE_OK;
}

static fe_status meet(fe_communicator *communicator, const fe_communicator_id *id,
                      int64_t timeout_ms) {
  identity given, local = {0};
  memcpy(&given, id, sizeof given);
  fe_machine_identify(local.machine, sizeof local.machine);
  if (memcmp(given.machine, local.machine, sizeof local.machine) != 0) {
    return fe_fail(FE_UNSUPPORTED, "all ranks must be on one machine, but rank %d is on another",
                   communicator->rank);
  }
  fe_mesh **meshes[] = {&communicator->collectives, &communicator->messages};
  for (size_t i = 0; i < FE_COUNT_OF(meshes); i++) {
    char name[64];
    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64 "-%zu", given.entropy[0],
             given.entropy[1], i);
    FE_TRY(
        fe_mesh_create(name, communicator->rank, communicator->rank_count, timeout_ms, meshes[i]));
  }
  return FE_OK;
}

fe_status fe_communicator_create(const fe_communicator_id *id, int rank, int rank_count,
                                 int64_t timeout_ms, fe_communicator **out_communicator) {
  FE_REQUIRE_POINTER(out_communicator);
  *out_communicator = NULL;
  FE_REQUIRE_POINTER(id);
  if (rank_count < 1 || rank_count > FE_MAX_RANKS) {
    return fe_fail(FE_OUT_OF_RANGE, "a communicator has 1 to %d ranks, not %d", FE_MAX_RANKS,
                   rank_count);
  }
  if (timeout_ms <= 0) {
    return fe_fail(FE_INVALID_ARGUMENT, "a timeout of %" PRId64 " ms is not positive", timeout_ms);
  }
  fe_communicator *communicator = malloc(sizeof *communicator);
  if (!communicator) return fe_fail(FE_NO_HOST_MEMORY, "no memory for a communicator");
  *communicator = (fe_communicator){.lock = FE_MUTEX_INIT, .rank = rank, .rank_count = rank_count};
  fe_status status = fe_communicator_check_rank(communicator, rank);
  if (status == FE_OK) status = meet(communicator, id, fe_least(timeout_ms, MAX_TIMEOUT_MS));
  if (status == FE_OK) {
    *out_communicator = communicator;
  } else {
    fe_communicator_destroy(communicator);
  }
  return status;
}

void fe_communicator_destroy(fe_communicator *communicator) {
  if (!communicator) return;
  fe_mesh_destroy(communicator->collectives);
  fe_mesh_destroy(communicator->messages);
  free(communicator);
}

fe_status fe_communicator_check_rank(const fe_communicator *communicator, int rank) {
  if (rank >= 0 && rank < communicator->rank_count) return FE_OK;
  return fe_fail(FE_INVALID_ARGUMENT, "there is no rank %d among %d", rank,
                 communicator->rank_count);
}

fe_status fe_communicator_check_elements(fe_dtype dtype, uint64_t count) {
  if (!fe_dtype_size(dtype)) return fe_fail(FE_INVALID_ARGUMENT, "%d is not a dtype", (int)dtype);
  if (dtype == FE_BOOL || dtype == FE_INT16 || dtype == FE_UINT16) {
    return fe_fail(FE_UNSUPPORTED, "as in NCCL, ranks cannot exchange %s", fe_dtype_name(dtype));
  }
  if (count <= MAX_ELEMENTS) return FE_OK;
  return fe_fail(FE_OUT_OF_RANGE, "%" PRIu64 " elements are more than a device holds", count);
}

fe_status fe_communicator_begin(const fe_communicator *communicator) {
  if (!communicator->failure[0]) return FE_OK;
  return fe_fail(FE_BAD_STATE, "the communicator broke earlier: %s", communicator->failure);
}

fe_status fe_communicator_end(fe_communicator *communicator, fe_status status) {
  if (status == FE_OK) return FE_OK;
  snprintf(communicator->failure, sizeof communicator->failure, "%s", fe_last_error());
  fe_mesh_sever(communicator->collectives);
  fe_mesh_sever(communicator->messages);
  return status;
}

fe_status fe_communicator_download(fe_stream *stream, void *dst, fe_addr src, size_t size_bytes) {
  FE_TRY(fe_stream_download(stream, dst, src, size_bytes));
  return fe_stream_synchronize(stream);
}

fe_status fe_communicator_upload(fe_stream *stream, fe_addr dst, const void *src,
                                 size_t size_bytes) {
  FE_TRY(fe_stream_upload(stream, dst, src, size_bytes));
  return fe_stream_synchronize(stream);
}

static fe_status pack(fe_stream *stream, const fe_rank_message *message, fe_parcel *parcel) {
  parcel->is_outgoing = message->is_outgoing;
  parcel->peer = message->peer;
  parcel->size_bytes = message->count * fe_dtype_size(message->dtype);
  snprintf(parcel->heading, sizeof parcel->heading, "a message of %zu bytes", parcel->size_bytes);
  parcel->bytes = malloc(parcel->size_bytes + 1);
  if (!parcel->bytes) return fe_fail(FE_NO_HOST_MEMORY, "no memory for %s", parcel->heading);
  return fe_communicator_download(stream, parcel->bytes, message->address,
                                  message->is_outgoing ? parcel->size_bytes : 0);
}

static fe_status deliver(fe_mesh *mesh, fe_stream *stream, const fe_rank_message *messages,
                         fe_parcel *parcels, size_t count) {
  for (size_t i = 0; i < count; i++) FE_TRY(pack(stream, &messages[i], &parcels[i]));
  FE_TRY(fe_mesh_move(mesh, parcels, count));
  for (size_t i = 0; i < count; i++) {
    if (messages[i].is_outgoing) continue;
    FE_TRY(fe_communicator_upload(stream, messages[i].address, parcels[i].bytes,
                                  parcels[i].size_bytes));
  }
  return FE_OK;
}

fe_status fe_communicator_exchange(fe_communicator *communicator, fe_stream *stream,
                                   const fe_rank_message *messages, size_t message_count) {
  FE_REQUIRE_POINTER(communicator);
  if (!message_count) return FE_OK;
  FE_REQUIRE_POINTER(messages);
  for (size_t i = 0; i < message_count; i++) {
    FE_TRY(fe_communicator_check_rank(communicator, messages[i].peer));
    FE_TRY(fe_communicator_check_elements(messages[i].dtype, messages[i].count));
  }
  FE_MUTEX_HOLD(&communicator->lock);
  FE_TRY(fe_communicator_begin(communicator));
  fe_parcel *parcels = calloc(message_count, sizeof *parcels);
  const fe_status status =
      parcels ? deliver(communicator->messages, stream, messages, parcels, message_count)
              : fe_fail(FE_NO_HOST_MEMORY, "no memory for %zu messages", message_count);
  for (size_t i = 0; parcels && i < message_count; i++) free(parcels[i].bytes);
  free(parcels);
  return fe_communicator_end(communicator, status);
}
