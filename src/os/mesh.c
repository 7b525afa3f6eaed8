#include "os/mesh.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/blocking.h"
#include "base/status.h"
#include "base/units.h"
#include "os/file.h"
#include "os/thread.h"

#define PAUSE_MS 100
#define RETRY_NS 2000000
/* As NCCL's buffer. The system may grant less. */
#define BUFFER_BYTES (4 << 20)

/* One direction between this rank and another. */
typedef struct lane {
  int socket;
  pid_t process;
  fe_parcel *parcel; /* Whose turn it is. */
  char heading[FE_HEADING_BYTES];
} lane;

struct fe_mesh {
  int rank, rank_count;
  int64_t timeout_ms;
  pid_t owner;
  struct pollfd *waits; /* One for each lane. */
  lane lanes[];         /* For each rank: from it, then to it. */
};

typedef struct greeting {
  int32_t rank, rank_count;
} greeting;

static int64_t now_ms(void) { return fe_monotonic_ns() / 1000000; }

static size_t lane_count(const fe_mesh *mesh) { return 2 * (size_t)mesh->rank_count; }

static lane *lane_of(fe_mesh *mesh, int peer, bool is_outgoing) {
  return &mesh->lanes[2 * peer + is_outgoing];
}

static fe_status cannot_link(const fe_mesh *mesh) {
  return fe_fail(FE_IO_ERROR, "rank %d cannot link to the others: %s", mesh->rank, strerror(errno));
}

static fe_status time_out(const fe_mesh *mesh, int peer) {
  return fe_fail(FE_IO_ERROR, "rank %d timed out after waiting %g s for rank %d", mesh->rank,
                 (double)mesh->timeout_ms / 1000, peer);
}

static fe_status lose(const fe_mesh *mesh, int peer) {
  return fe_fail(FE_IO_ERROR, "rank %d needs rank %d, which has ended or failed", mesh->rank, peer);
}

static struct sockaddr_un address_of(const char *name, int rank) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "ferrule-%s-%d", name, rank);
  return address;
}

static int new_socket(void) {
  return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* Abstract addresses have no permissions, so each end asks the kernel who the other is. */
static bool is_ours(int link, pid_t *out_process) {
  struct ucred peer = {0};
  socklen_t size = sizeof peer;
  if (getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
  *out_process = peer.pid;
  return peer.uid == geteuid();
}

static void adopt(fe_mesh *mesh, int peer, int incoming, int outgoing, pid_t process) {
  setsockopt(outgoing, SOL_SOCKET, SO_SNDBUF, &(int){BUFFER_BYTES}, sizeof(int));
  *lane_of(mesh, peer, false) = (lane){.socket = incoming, .process = process};
  *lane_of(mesh, peer, true) = (lane){.socket = outgoing, .process = process};
}

static fe_status call_rank(fe_mesh *mesh, const char *name, int peer, int64_t deadline_ms) {
  const struct sockaddr_un address = address_of(name, peer);
  const greeting hello = {mesh->rank, mesh->rank_count};
  for (; now_ms() < deadline_ms; fe_thread_sleep(RETRY_NS)) {
    const int link = new_socket();
    if (link < 0) return cannot_link(mesh);
    pid_t process;
    if (connect(link, (const struct sockaddr *)&address, sizeof address) == 0 &&
        is_ours(link, &process) && send(link, &hello, sizeof hello, MSG_NOSIGNAL) == sizeof hello) {
      adopt(mesh, peer, link, link, process);
      return FE_OK;
    }
    close(link);
  }
  return time_out(mesh, peer);
}

/* How many are ready after at most one pause, or -1 with `errno`. */
static int pause_for(struct pollfd *waits, size_t count) {
  void *const token = fe_blocking_begin();
  const int ready_count = poll(waits, count, PAUSE_MS), error = errno;
  fe_blocking_end(token);
  errno = error;
  return ready_count;
}

static bool await_input(int link, int64_t deadline_ms) {
  while (now_ms() < deadline_ms) {
    if (pause_for(&(struct pollfd){.fd = link, .events = POLLIN}, 1) > 0) return true;
  }
  return false;
}

/* Takes one call, which need not be from the rank that is `awaited`. */
static fe_status answer(fe_mesh *mesh, int listener, int awaited, int64_t deadline_ms) {
  if (!await_input(listener, deadline_ms)) return time_out(mesh, awaited);
  const int link = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (link < 0) return errno == EAGAIN || errno == ECONNABORTED ? FE_OK : cannot_link(mesh);
  pid_t process;
  greeting hello;
  if (!is_ours(link, &process) || !await_input(link, deadline_ms) ||
      recv(link, &hello, sizeof hello, 0) != sizeof hello) {
    close(link);
    return FE_OK;
  }
  if (hello.rank_count == mesh->rank_count && hello.rank > mesh->rank &&
      hello.rank < mesh->rank_count && lane_of(mesh, hello.rank, true)->socket < 0) {
    adopt(mesh, hello.rank, link, link, process);
    return FE_OK;
  }
  close(link);
  return fe_fail(FE_BAD_STATE, "rank %d of %d was not expecting a rank %d of %d", mesh->rank,
                 mesh->rank_count, hello.rank, hello.rank_count);
}

/* Each rank calls those below it. */
static fe_status meet(fe_mesh *mesh, const char *name, int listener) {
  const int64_t deadline_ms = now_ms() + mesh->timeout_ms;
  const struct sockaddr_un address = address_of(name, mesh->rank);
  int pair[2];
  if (listener < 0 || bind(listener, (const struct sockaddr *)&address, sizeof address) != 0 ||
      listen(listener, mesh->rank_count) != 0 ||
      socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) != 0) {
    return cannot_link(mesh);
  }
  adopt(mesh, mesh->rank, pair[0], pair[1], mesh->owner);
  for (int peer = 0; peer < mesh->rank; peer++) FE_TRY(call_rank(mesh, name, peer, deadline_ms));
  for (int peer = mesh->rank + 1; peer < mesh->rank_count; peer++) {
    while (lane_of(mesh, peer, true)->socket < 0) FE_TRY(answer(mesh, listener, peer, deadline_ms));
  }
  return FE_OK;
}

fe_status fe_mesh_create(const char *name, int rank, int rank_count, int64_t timeout_ms,
                         fe_mesh **out_mesh) {
  *out_mesh = NULL;
  fe_mesh *mesh = malloc(sizeof *mesh + 2 * (size_t)rank_count * sizeof(lane));
  if (!mesh) return fe_fail(FE_NO_HOST_MEMORY, "no memory for %d ranks", rank_count);
  *mesh = (fe_mesh){rank, rank_count, timeout_ms, getpid(),
                    calloc(2 * (size_t)rank_count, sizeof(struct pollfd))};
  for (size_t i = 0; i < lane_count(mesh); i++) mesh->lanes[i] = (lane){.socket = -1};
  const int listener = new_socket();
  const fe_status status = mesh->waits
                               ? meet(mesh, name, listener)
                               : fe_fail(FE_NO_HOST_MEMORY, "no memory for %d ranks", rank_count);
  if (listener >= 0) close(listener);
  if (status == FE_OK) {
    *out_mesh = mesh;
  } else {
    fe_mesh_destroy(mesh);
  }
  return status;
}

void fe_mesh_destroy(fe_mesh *mesh) {
  if (!mesh) return;
  for (int peer = 0; peer < mesh->rank_count; peer++) {
    const int incoming = lane_of(mesh, peer, false)->socket;
    if (incoming >= 0) close(incoming);
    if (lane_of(mesh, peer, true)->socket != incoming) close(lane_of(mesh, peer, true)->socket);
  }
  free(mesh->waits);
  free(mesh);
}

void fe_mesh_sever(fe_mesh *mesh) {
  if (mesh->owner != getpid()) return; /* A forked child shares its parent's links. */
  for (size_t i = 0; i < lane_count(mesh); i++) shutdown(mesh->lanes[i].socket, SHUT_RDWR);
}

static bool is_whole(const fe_parcel *parcel) {
  return parcel->moved_bytes == FE_HEADING_BYTES + parcel->size_bytes;
}

/* Moves what it can without waiting. */
static fe_status advance(const fe_mesh *mesh, lane *lane) {
  fe_parcel *parcel = lane->parcel;
  while (!is_whole(parcel)) {
    const size_t done = parcel->moved_bytes;
    const bool is_heading = done < FE_HEADING_BYTES;
    char *heading = parcel->is_outgoing ? parcel->heading : lane->heading;
    char *next = is_heading ? heading + done : parcel->bytes + (done - FE_HEADING_BYTES);
    const size_t left = FE_HEADING_BYTES + (is_heading ? 0 : parcel->size_bytes) - done;
    const ssize_t moved = parcel->is_outgoing ? send(lane->socket, next, left, MSG_NOSIGNAL)
                                              : recv(lane->socket, next, left, 0);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (moved <= 0) return lose(mesh, parcel->peer);
    parcel->moved_bytes += (size_t)moved;
    if (parcel->moved_bytes == FE_HEADING_BYTES &&
        memcmp(heading, parcel->heading, FE_HEADING_BYTES) != 0) {
      return fe_fail(FE_BAD_STATE, "rank %d is at %s, but rank %d is at %.*s", mesh->rank,
                     parcel->heading, parcel->peer, FE_HEADING_BYTES, heading);
    }
  }
  return FE_OK;
}

/* Sends first, and listens even if that fails, so that both ends learn of a disagreement. */
static fe_status advance_both(fe_mesh *mesh, size_t incoming) {
  const struct pollfd *waits = &mesh->waits[incoming];
  const fe_status sent = waits[1].revents ? advance(mesh, &mesh->lanes[incoming + 1]) : FE_OK;
  if (waits[0].revents || (sent != FE_OK && waits[0].fd >= 0)) {
    FE_TRY(advance(mesh, &mesh->lanes[incoming]));
  }
  return sent;
}

/* Gives each lane its first unfinished parcel. Returns the first of all, or null. */
static const fe_parcel *take_turns(fe_mesh *mesh, fe_parcel *parcels, size_t count) {
  const fe_parcel *first = NULL;
  for (size_t i = 0; i < lane_count(mesh); i++) mesh->waits[i] = (struct pollfd){.fd = -1};
  for (size_t i = count; i-- > 0;) {
    if (is_whole(&parcels[i])) continue;
    lane *lane = lane_of(mesh, parcels[i].peer, parcels[i].is_outgoing);
    first = lane->parcel = &parcels[i];
    mesh->waits[lane - mesh->lanes] =
        (struct pollfd){.fd = lane->socket, .events = first->is_outgoing ? POLLOUT : POLLIN};
  }
  return first;
}

/* A dead rank's links stay open while a child that it forked lives on. Returns one such, or -1. */
static int find_dead(const fe_mesh *mesh) {
  for (size_t i = 0; i < lane_count(mesh); i++) {
    const pid_t process = mesh->lanes[i].process;
    if (mesh->waits[i].fd >= 0 && process > 0 && kill(process, 0) != 0 && errno == ESRCH) {
      return (int)(i / 2);
    }
  }
  return -1;
}

fe_status fe_mesh_move(fe_mesh *mesh, fe_parcel *parcels, size_t count) {
  if (mesh->owner != getpid()) return fe_fail(FE_FORKED, "a forked child is not a rank");
  int64_t moved_ms = now_ms();
  int dead = -1;
  for (const fe_parcel *first; (first = take_turns(mesh, parcels, count));) {
    const int ready_count = pause_for(mesh->waits, lane_count(mesh));
    if (ready_count < 0 && errno != EINTR) return cannot_link(mesh);
    if (ready_count <= 0) {
      /* The poll since it was found dead has shown that it left nothing more to read. */
      if (dead >= 0 && !ready_count) return lose(mesh, dead);
      if (now_ms() - moved_ms >= mesh->timeout_ms) return time_out(mesh, first->peer);
      dead = find_dead(mesh);
      continue;
    }
    for (size_t i = 0; i < lane_count(mesh); i += 2) FE_TRY(advance_both(mesh, i));
    moved_ms = now_ms();
    dead = -1;
  }
  return FE_OK;
}

void fe_machine_identify(char *out_text, size_t capacity) {
  fe_file_read_head("/proc/sys/kernel/random/boot_id", out_text, capacity);
}
