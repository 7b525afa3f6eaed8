/* Collectives and messages between one user's processes on one machine.
 *
 * Each call waits for its stream and for the other ranks, so none can be captured. If a rank has
 * gone or stays silent, the call fails with FE_IO_ERROR; if it made a different call, with
 * FE_BAD_STATE. Outputs are then undefined, and the communicator is broken for every rank. */
#ifndef FERRULE_COMMUNICATOR_H
#define FERRULE_COMMUNICATOR_H

#include "ferrule/stream.h"

FE_BEGIN_C

#define FE_MAX_RANKS 256

typedef struct fe_communicator fe_communicator;

/* One rank makes it, and hands it to the others by any means. It serves for one communicator. */
typedef struct fe_communicator_id {
  uint8_t bytes[64];
} fe_communicator_id;

FE_API FE_NODISCARD fe_status fe_communicator_id_create(fe_communicator_id *out_id);

/* Waits for all ranks. `timeout_ms` bounds this wait, and every later one in which no byte moves.
 */
FE_API FE_NODISCARD fe_status fe_communicator_create(const fe_communicator_id *id, int rank,
                                                     int rank_count, int64_t timeout_ms,
                                                     fe_communicator **out_communicator);

/* Accepts null. No other thread may be using it. What it has sent can still be received. */
FE_API void fe_communicator_destroy(fe_communicator *communicator);

typedef enum fe_rank_call_kind {
  FE_BROADCAST = 0, /* Only the root has an input. */
  FE_REDUCE = 1,    /* Only the root has an output. */
  FE_ALL_REDUCE = 2,
  FE_ALL_GATHER = 3,     /* The output has `count` elements for each rank. */
  FE_REDUCE_SCATTER = 4, /* The input has `count` elements for each rank. */
} fe_rank_call_kind;

/* Ranks are taken in order, so all get the same bits. As in NCCL, each step rounds to the dtype,
 * and an average divides floats before it adds them, and integers after. */
typedef enum fe_rank_reduction {
  FE_RANK_SUM = 0,
  FE_RANK_AVERAGE = 1,
  FE_RANK_MAXIMUM = 2,
  FE_RANK_MINIMUM = 3,
  FE_RANK_PRODUCT = 4,
} fe_rank_reduction;

/* Dtypes are NCCL's: all but FE_BOOL and the 16-bit integers. Input and output may overlap. */
typedef struct fe_rank_call {
  uint32_t struct_size;
  fe_rank_call_kind kind;
  fe_dtype dtype;
  fe_rank_reduction reduction;
  int32_t root;
  uint64_t count;
  fe_addr input, output;
} fe_rank_call;

FE_API FE_NODISCARD fe_status fe_communicator_run(fe_communicator *communicator, fe_stream *stream,
                                                  const fe_rank_call *collective);

typedef struct fe_rank_message {
  bool is_outgoing;
  int32_t peer;
  fe_dtype dtype;
  uint64_t count;
  fe_addr address;
} fe_rank_message;

/* Sends and receives all at once, as NCCL does a group. Messages between two ranks match in order,
 * apart from collectives. A small send does not wait for its receiver. */
FE_API FE_NODISCARD fe_status fe_communicator_exchange(fe_communicator *communicator,
                                                       fe_stream *stream,
                                                       const fe_rank_message *messages,
                                                       size_t message_count);

FE_END_C

#endif
