/* Watchers, and how the runtime shows them what the user does. While none is on, a hook costs one
 * load and a branch.
 *
 * To add one, define an `fe_watcher` in src/observe and name it in FE_ADD_WATCHER. Its functions
 * run on the user's thread, on several at once. What they ask of the runtime is not watched in
 * turn. */
#ifndef FE_RUNTIME_WATCH_H
#define FE_RUNTIME_WATCH_H

#include <stdatomic.h>
#include <string.h>

#include "ferrule/debug.h"
#include "ferrule/graph.h"
#include "memory/history/stacks.h"

/* An outermost op. */
typedef struct fe_watched_op {
  fe_debug_op call; /* Its route is FE_ROUTE_BEST if the framework's own kernel ran it. */
  uint64_t number;  /* From 1, in the order of beginning. */
  fe_site_id site;
  fe_site_id launch_site;
  fe_graph *captured_in; /* If not null, the op does not run now. */
  bool is_launched;      /* It runs as part of a graph, and `site` is where it was captured. */
  int64_t begin_ns;
  /* Known only afterwards. */
  int64_t end_ns;
  bool has_succeeded, is_blocking;
} fe_watched_op;

/* Whether the op's operands can be read, once its stream has drained. */
static inline bool fe_watched_op_has_values(const fe_watched_op *op) {
  return !op->captured_in && !(op->call.flags & FE_DEBUG_OP_OPAQUE);
}

static inline bool fe_operand_is_complex(const fe_debug_operand *operand) {
  return operand->dtype_name && !strncmp(operand->dtype_name, "complex", strlen("complex")) &&
         operand->tensor.rank > 0;
}

typedef enum fe_deed_kind {
  /* These are heard even within an op, and maybe under a lock. */
  FE_DEED_ALLOCATED,     /* stream, size_bytes, and the address unless that failed or is empty */
  FE_DEED_FREEING,       /* device, address, which may be wrong */
  FE_DEED_MEMORY_FELL,   /* device: a block has been freed, or the cache emptied */
  FE_DEED_SHARED,        /* stream, address: `fe_memory_record_stream` */
  FE_DEED_UNPINNING,     /* address and size_bytes of a pinned block */
  FE_DEED_EVENT_RECORD,  /* event, stream */
  FE_DEED_EVENT_DESTROY, /* event */
  FE_DEED_STREAM_DESTROY,
  FE_DEED_DEVICE_DRAINED, /* device. As `cudaFree` does, giving memory back waits too. */
  FE_DEED_RANGE_PUSH,     /* name */
  FE_DEED_RANGE_POP,
  FE_DEED_RANGE_START, /* name, id */
  FE_DEED_RANGE_END,   /* id */
  FE_DEED_MARK,        /* name */

  /* These are the user's own, heard only outside ops, with no lock held. */
  FE_DEED_STREAM_WAIT, /* stream, event */
  /* The host knows that a stream's, an event's or a device's work is done. It has waited since
   * `begin_ns`, or if that is 0 has merely asked. */
  FE_DEED_HOST_WAIT,
  FE_DEED_HOST_USE,  /* name, operand */
  FE_DEED_LAUNCHING, /* graph, stream */
  FE_DEED_LAUNCHED,  /* graph, stream, begin_ns */
} fe_deed_kind;

/* Anything but an op. */
typedef struct fe_deed {
  fe_deed_kind kind;
  fe_device *device;
  fe_stream *stream;
  fe_event *event;
  fe_graph *graph;
  fe_addr address;
  size_t size_bytes;
  const char *name;
  uint64_t id;
  int64_t begin_ns;
  const fe_debug_operand *operand;
} fe_deed;

struct fe_options;

/* Only `is_wanted` is required. */
typedef struct fe_watcher {
  /* `options->debug` is the level in force. */
  bool (*is_wanted)(const struct fe_options *options);
  bool wants_sites;
  /* The FE_CHECK_ bit of a check that needs no ops but products, and has other ways to be asked
   * for. */
  uint32_t light_check;
  /* When it is first wanted by a started runtime. `options` lasts until `stop`. */
  void (*start)(const struct fe_options *options);
  /* Watchers are called in their order for both. One that sees `before` sees `after`. */
  void (*before)(const fe_watched_op *op);
  void (*after)(const fe_watched_op *op);
  void (*hear)(const fe_deed *deed);
  /* Asked before each allocation, even within an op. */
  bool (*refuses_allocation)(const fe_device *device, size_t size_bytes);
  /* For `fe_debug_flush`, at exit and before `stop`. Other threads may still be at work. */
  void (*flush)(void);
  /* At `fe_shutdown`, once the streams have drained. */
  void (*stop)(void);
} fe_watcher;

/* Watchers are called in this order, and those of one turn in any. */
enum {
  FE_WATCHER_STAMPS = 210, /* Must see the stream as the op left it, before anyone waits. */
  FE_WATCHER_TIMES,        /* Before those that take time over an op. */
  FE_WATCHER_ALTERS,       /* Before an output is looked at. */
  FE_WATCHER_NAMES,
  FE_WATCHER_READS,
  FE_WATCHER_JUDGES,
  FE_WATCHER_RECOMPUTES,
};

void fe_watcher_add(const fe_watcher *watcher);

#define FE_ADD_WATCHER(turn, watcher) \
  __attribute__((constructor(turn))) static void add_watcher(void) { fe_watcher_add(&(watcher)); }

/* Bit n is set while `fe_watchers[n]` is on. */
extern __attribute__((visibility("hidden"))) _Atomic uint32_t fe_watch_mask;
extern const fe_watcher *fe_watchers[32];
extern size_t fe_watcher_count;

static inline bool fe_watch_is_on(void) {
  return __builtin_expect(atomic_load_explicit(&fe_watch_mask, memory_order_relaxed) != 0, 0);
}

bool fe_watcher_is_on(const fe_watcher *watcher);

/* `fe_debug_is_watching`, for hot paths. */
static inline bool fe_watch_sees(void) { return fe_watch_is_on() && fe_debug_is_watching(); }

__attribute__((cold)) void fe_watch_tell(const fe_deed *deed);

/* Takes the members of an `fe_deed`. */
#define FE_WATCH(...)                                             \
  do {                                                            \
    if (fe_watch_is_on()) fe_watch_tell(&(fe_deed){__VA_ARGS__}); \
  } while (0)

bool fe_watch_refuses_allocation(const fe_device *device, size_t size_bytes);

/* Counts a route towards that of this thread's present op. */
void fe_watch_note_route(fe_route route);

/* Calls `launch`, within which the graph's captured ops are seen again. Call it if `fe_watch_sees`.
 */
fe_status fe_watch_launch(fe_graph *graph, fe_stream *stream,
                          fe_status (*launch)(fe_graph *graph, fe_stream *stream));

#endif
