/* Links between every two of some ranks, each a process or thread of this user on this machine.
 * They leave nothing on disk, and the kernel closes them however a process ends. */
#ifndef FE_OS_MESH_H
#define FE_OS_MESH_H

#include "ferrule/base.h"

#define FE_HEADING_BYTES 96

typedef struct fe_mesh fe_mesh;

/* Waits for all ranks to give the same `name`, which has at most 64 characters. */
fe_status fe_mesh_create(const char *name, int rank, int rank_count, int64_t timeout_ms,
                         fe_mesh **out_mesh);

/* Accepts null. */
void fe_mesh_destroy(fe_mesh *mesh);

/* Has every wait on this rank fail, its own included. */
void fe_mesh_sever(fe_mesh *mesh);

typedef struct fe_parcel {
  bool is_outgoing;
  int peer; /* May be the rank itself. */
  /* Says what it is, in words on which both ends must agree, padded with zeroes. */
  char heading[FE_HEADING_BYTES];
  char *bytes;
  size_t size_bytes;
  size_t moved_bytes; /* Starts at 0, and counts the heading. */
} fe_parcel;

/* Moves all at once, but those with one peer and direction in order. For one thread at a time. */
fe_status fe_mesh_move(fe_mesh *mesh, fe_parcel *parcels, size_t count);

/* Text that differs between machines. */
void fe_machine_identify(char *out_text, size_t capacity);

#endif
