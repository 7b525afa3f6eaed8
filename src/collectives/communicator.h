/* The inside of a communicator. */
#ifndef FE_COLLECTIVES_COMMUNICATOR_H
#define FE_COLLECTIVES_COMMUNICATOR_H

#include "base/status.h"
#include "ferrule/communicator.h"
#include "os/mesh.h"
#include "os/thread.h"

struct fe_communicator {
  fe_mutex lock; /* Held throughout a call. */
  int rank, rank_count;
  /* Apart, so that a message may wait for its receiver while collectives go on. */
  fe_mesh *collectives, *messages;
  char failure[FE_MESSAGE_BYTES / 2]; /* Empty until it breaks. */
};

fe_status fe_communicator_check_rank(const fe_communicator *communicator, int rank);
fe_status fe_communicator_check_elements(fe_dtype dtype, uint64_t count);

/* Bracket a call, under the lock. A failure between them breaks the communicator. */
fe_status fe_communicator_begin(const fe_communicator *communicator);
fe_status fe_communicator_end(fe_communicator *communicator, fe_status status);

/* These wait. */
fe_status fe_communicator_download(fe_stream *stream, void *dst, fe_addr src, size_t size_bytes);
fe_status fe_communicator_upload(fe_stream *stream, fe_addr dst, const void *src,
                                 size_t size_bytes);

#endif
