/* Each thread's outermost op, and calling the watchers. */
#include "runtime/watch.h"

#include <assert.h>
#include <stdlib.h>

#include "base/units.h"
#include "runtime/submit.h"

_Atomic uint32_t fe_watch_mask;
const fe_watcher *fe_watchers[32];
size_t fe_watcher_count;

static _Atomic uint64_t last_number;

static _Thread_local struct {
  int depth;    /* Of ops, launches, watchers and hiding. */
  int op_depth; /* What `depth` is within the op being watched. */
  int hidden_wait_depth;
  uint32_t mask;  /* That op's watchers; 0 if there is no such op. */
  fe_route route; /* Of its parts. */
  fe_watched_op op;
  bool is_launching;
  fe_site_id launch_site;
} thread;

#define FOR_EACH_WATCHER(watcher, mask)                                                         \
  for (uint32_t left_ = (mask); left_ && ((watcher) = fe_watchers[__builtin_ctz(left_)], true); \
       left_ &= left_ - 1)

void fe_watcher_add(const fe_watcher *watcher) {
  assert(fe_watcher_count < FE_COUNT_OF(fe_watchers));
  fe_watchers[fe_watcher_count++] = watcher;
}

bool fe_watcher_is_on(const fe_watcher *watcher) {
  for (uint32_t left = fe_watch_mask; left; left &= left - 1) {
    if (fe_watchers[__builtin_ctz(left)] == watcher) return true;
  }
  return false;
}

bool fe_watch_refuses_allocation(const fe_device *device, size_t size_bytes) {
  const fe_watcher *watcher;
  FOR_EACH_WATCHER(watcher, fe_watch_mask) {
    if (watcher->refuses_allocation && watcher->refuses_allocation(device, size_bytes)) return true;
  }
  return false;
}

static fe_site_id site_for(uint32_t mask) {
  const fe_watcher *watcher;
  FOR_EACH_WATCHER(watcher, mask) {
    if (watcher->wants_sites) return fe_stack_site(fe_stack_capture(false));
  }
  return 0;
}

bool fe_debug_is_watching(void) { return fe_watch_is_on() && !thread.depth; }

void fe_debug_hide(bool is_hidden) {
  if (is_hidden || thread.depth) thread.depth += is_hidden ? 1 : -1;
}

void fe_debug_hide_waits(bool is_hidden) {
  if (is_hidden || thread.hidden_wait_depth) thread.hidden_wait_depth += is_hidden ? 1 : -1;
}

static void tell(const fe_deed *deed) {
  const fe_watcher *watcher;
  thread.depth++;
  FOR_EACH_WATCHER(watcher, fe_watch_mask) {
    if (watcher->hear) watcher->hear(deed);
  }
  thread.depth--;
}

void fe_watch_tell(const fe_deed *deed) {
  if (deed->kind == FE_DEED_HOST_WAIT && thread.hidden_wait_depth) return;
  /* A graph's launch may wait for an event that lies outside it. */
  const bool is_external = thread.is_launching && deed->kind == FE_DEED_STREAM_WAIT;
  if (deed->kind < FE_DEED_STREAM_WAIT || !thread.depth || is_external) tell(deed);
}

void fe_watch_note_route(fe_route route) {
  if (route > thread.route) thread.route = route;
}

void fe_debug_op_blocks(void) {
  if (fe_watch_is_on()) thread.op.is_blocking = true;
}

void fe_debug_host_use(const char *name, const fe_debug_operand *operand) {
  if (name && operand) FE_WATCH(FE_DEED_HOST_USE, .name = name, .operand = operand);
}

static void open_op(const fe_debug_op *call, uint32_t mask, fe_site_id site) {
  thread.mask = mask;
  thread.route = FE_ROUTE_BEST;
  thread.op = (fe_watched_op){.call = *call,
                              .number = ++last_number,
                              .site = site,
                              .launch_site = thread.is_launching ? thread.launch_site : 0,
                              .captured_in = call->stream->graph,
                              .is_launched = thread.is_launching};
  const fe_watcher *watcher;
  FOR_EACH_WATCHER(watcher, mask) {
    if (watcher->before) watcher->before(&thread.op);
  }
  thread.op.begin_ns = fe_monotonic_ns();
}

static void close_op(const fe_debug_op *call, bool has_succeeded) {
  fe_watched_op *op = &thread.op;
  op->end_ns = fe_monotonic_ns();
  op->has_succeeded = has_succeeded;
  op->call.operands = call->operands;
  op->call.operand_count = call->operand_count;
  op->call.route = call->route ? call->route : thread.route;
  const fe_watcher *watcher;
  FOR_EACH_WATCHER(watcher, thread.mask) {
    if (watcher->after) watcher->after(op);
  }
  thread.mask = 0;
}

/* A captured op lies between two of these in its graph. */
typedef struct bookend {
  bool is_end, has_succeeded;
  fe_site_id site;
  fe_debug_op call;
  fe_debug_operand operands[];
} bookend;

static void abandon_launched_op(void) {
  if (thread.mask) close_op(&thread.op.call, false);
}

static fe_status pass_bookend(fe_stream *stream, const void *arguments) {
  if (!thread.is_launching) return FE_OK;
  const bookend *passed = arguments;
  fe_debug_op call = passed->call;
  call.stream = stream;
  call.operands = passed->operands;
  if (!passed->is_end) {
    abandon_launched_op();
    open_op(&call, fe_watch_mask, passed->site);
  } else if (thread.mask) {
    close_op(&call, passed->has_succeeded);
  }
  return FE_OK;
}

static const char *lasting(const char *name) {
  const char *kept = name ? fe_label_keep(name) : NULL;
  return kept || !name ? kept : "?";
}

/* Without memory for this, launches of the graph merely do not show the op. */
static void capture_bookend(const fe_watched_op *op, bool is_end) {
  if (!op->captured_in || op->call.stream->graph != op->captured_in) return;
  const size_t count = op->call.operand_count;
  const size_t size_bytes = sizeof(bookend) + count * sizeof(fe_debug_operand);
  bookend *added = malloc(size_bytes);
  if (!added) return;
  *added = (bookend){is_end, op->has_succeeded, op->site, op->call};
  added->call.name = lasting(op->call.name);
  for (size_t i = 0; i < count; i++) {
    added->operands[i] = op->call.operands[i];
    added->operands[i].name = lasting(added->operands[i].name);
    added->operands[i].dtype_name = lasting(added->operands[i].dtype_name);
  }
  (void)fe_submit_task(op->call.stream, pass_bookend, added, size_bytes);
  free(added);
}

static bool is_sound(const fe_debug_op *op) {
  return op && op->struct_size >= sizeof *op && op->name && (op->operands || !op->operand_count) &&
         fe_stream_device(op->stream);
}

void fe_debug_op_begin(const fe_debug_op *op) {
  const uint32_t mask = thread.depth++ ? 0 : fe_watch_mask;
  if (!mask || !is_sound(op)) return;
  thread.op_depth = thread.depth;
  open_op(op, mask, site_for(mask));
  capture_bookend(&thread.op, false);
}

void fe_debug_op_end(const fe_debug_op *op, bool has_succeeded) {
  if (!thread.depth) return;
  if (thread.mask && thread.depth == thread.op_depth) {
    const bool is_whole = is_sound(op);
    close_op(is_whole ? op : &(fe_debug_op){0}, has_succeeded && is_whole);
    /* After a failure, the thread's last error is the op's own. */
    if (thread.op.has_succeeded) capture_bookend(&thread.op, true);
    thread.op_depth = 0;
  } else if (op && op->struct_size >= sizeof *op) {
    fe_watch_note_route(op->route);
  }
  thread.depth--;
}

fe_status fe_watch_launch(fe_graph *graph, fe_stream *stream,
                          fe_status (*launch)(fe_graph *graph, fe_stream *stream)) {
  thread.depth++;
  thread.launch_site = site_for(fe_watch_mask);
  fe_deed deed = {FE_DEED_LAUNCHING, .graph = graph, .stream = stream,
                  .begin_ns = fe_monotonic_ns()};
  tell(&deed);
  thread.is_launching = true;
  const fe_status status = launch(graph, stream);
  abandon_launched_op();
  thread.is_launching = false;
  deed.kind = FE_DEED_LAUNCHED;
  tell(&deed);
  thread.depth--;
  return status;
}
