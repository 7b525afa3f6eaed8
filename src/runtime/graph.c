/* A graph's life: its pool, its launches and what it owns. */
#include <stdlib.h>

#include "memory/allocator.h"
#include "runtime/address_map.h"
#include "runtime/capture.h"
#include "runtime/watch.h"

typedef struct fe_owned {
  struct fe_owned *next;
  void (*release)(void *);
  void *object;
} fe_owned;

static fe_handle_table table = FE_HANDLE_TABLE(fe_graph, "graph", FE_MAX_GRAPHS);
static fe_mutex owned_lock = FE_MUTEX_INIT;
static _Atomic uint64_t last_pool_number;

static fe_status check(const fe_graph *graph) {
  FE_TRY(fe_handle_check(&table, graph));
  return fe_runtime.is_forked ? fe_runtime_reject_fork() : FE_OK;
}

static fe_pool_id unused_pool(fe_device *device) {
  for (;;) {
    const fe_pool_id id = {++last_pool_number, 0};
    fe_pool_info info = {.struct_size = sizeof info};
    const bool is_last =
        !fe_allocator_pool_next(device->allocator, (fe_pool_id){id.first - 1, UINT64_MAX}, &info);
    if (is_last || info.id.first != id.first || info.id.second) return id;
  }
}

static bool is_private(fe_pool_id pool) { return pool.first || pool.second; }

/* `pool` may be null. */
static fe_status begin(fe_stream *stream, const fe_pool_id *pool, fe_graph **out_graph) {
  FE_REQUIRE_POINTER(out_graph);
  *out_graph = NULL;
  FE_TRY(fe_stream_check(stream));
  if (!stream->native) return fe_fail(FE_INVALID_ARGUMENT, "a default stream cannot be captured");
  void *slot;
  FE_TRY(fe_handle_create(&table, &slot));
  fe_graph *graph = slot;
  fe_allocator *allocator = stream->device->allocator;
  graph->device = stream->device;
  graph->pool = !pool               ? (fe_pool_id){0, 0}
                : is_private(*pool) ? *pool
                                    : unused_pool(stream->device);
  fe_status status = fe_capture_begin(graph, stream);
  if (status == FE_OK && pool) {
    status = fe_allocator_pool_begin(allocator, graph->pool, fe_capture_includes, graph);
    if (status != FE_OK) (void)fe_capture_end(graph);
  }
  if (status != FE_OK) {
    fe_handle_destroy(&table, graph);
    return status;
  }
  fe_allocator_capture_begin(allocator);
  *out_graph = graph;
  return FE_OK;
}

fe_status fe_graph_begin(fe_stream *stream, fe_pool_id pool, fe_graph **out_graph) {
  return begin(stream, &pool, out_graph);
}

fe_status fe_graph_begin_without_pool(fe_stream *stream, fe_graph **out_graph) {
  return begin(stream, NULL, out_graph);
}

fe_status fe_graph_end(fe_graph *graph) {
  FE_TRY(check(graph));
  if (!graph->capture) return fe_fail(FE_BAD_STATE, "the graph's capture has ended already");
  if (is_private(graph->pool)) (void)fe_allocator_pool_end(graph->device->allocator, graph->pool);
  const fe_status status = fe_capture_end(graph);
  fe_allocator_capture_end(graph->device->allocator);
  graph->is_whole = status == FE_OK;
  if (graph->is_whole) fe_native_graphs_create(graph);
  return status;
}

/* The public functions check each address again: its memory may have gone since the capture. */
static fe_status resubmit(fe_stream *stream, const fe_node *node) {
  switch (node->kind) {
    case FE_NODE_UPLOAD:
      return fe_stream_upload(stream, node->dst, node->host, node->size_bytes);
    case FE_NODE_DOWNLOAD:
      return fe_stream_download(stream, node->host, node->src, node->size_bytes);
    case FE_NODE_COPY:
      return fe_stream_copy(stream, node->dst, node->src, node->size_bytes);
    case FE_NODE_FILL:
      return fe_stream_fill(stream, node->dst, node->pattern, node->pattern_bytes,
                            node->size_bytes);
    case FE_NODE_CALL:
      return fe_stream_call(stream, node->callback, node->host);
    default:
      return fe_submit(stream, node);
  }
}

static fe_status check_memory(fe_graph *graph) {
  const uint64_t removals = fe_address_map_removals;
  if (graph->checked_removals == removals) return FE_OK;
  for (size_t i = 0; i < graph->used_count; i++) {
    fe_device *owner;
    const fe_status status =
        fe_address_map_find(graph->used[i].address, graph->used[i].size_bytes, &owner);
    if (status != FE_OK)
      return fe_fail_within(status, "memory that the graph uses has been released");
  }
  graph->checked_removals = removals;
  return FE_OK;
}

static fe_status check_launch(fe_graph *graph, const fe_stream *stream) {
  FE_TRY(check(graph));
  FE_TRY(fe_stream_check(stream));
  FE_TRY(fe_device_check_running(stream->device));
  if (!graph->is_whole)
    return fe_fail(FE_BAD_STATE, "the graph's capture did not end well, or yet");
  /* The other graph would keep neither this one's scratch nor its list of memory. */
  if (graph->used_count) FE_TRY(fe_capture_forbid_stream(stream, "launch a graph of ops"));
  if (stream->device == graph->device) return check_memory(graph);
  return fe_fail(FE_INVALID_ARGUMENT, "a graph of device %d cannot run on a stream of device %d",
                 graph->device->index, stream->device->index);
}

fe_status fe_graph_launch(fe_graph *graph, fe_stream *stream) {
  FE_TRY(check_launch(graph, stream));
  if (fe_watch_sees()) return fe_watch_launch(graph, stream, fe_graph_launch);
  graph->was_queued = true;
  for (size_t i = 0; i < graph->node_count;) {
    const fe_graph_node *node = &graph->nodes[i];
    const bool is_native = fe_native_graph_suits(stream, node);
    FE_TRY(is_native ? graph->device->api->graph_launch(stream->queue, node->native)
                     : resubmit(stream, &node->work));
    i += is_native ? node->native_count : 1;
  }
  return FE_OK;
}

fe_status fe_graph_run(fe_graph *graph, fe_stream *stream) {
  FE_TRY(check_launch(graph, stream));
  if (fe_watch_sees()) {
    FE_TRY(fe_watch_launch(graph, stream, fe_graph_run));
    return fe_stream_synchronize(stream); /* The one wait that is the caller's own. */
  }
  for (size_t i = 0; i < graph->node_count; i++) {
    const fe_node *node = &graph->nodes[i].work;
    FE_TRY(fe_stream_synchronize(stream));
    FE_TRY(node->kind == FE_NODE_CALL ? node->callback(node->host) : resubmit(stream, node));
  }
  return fe_stream_synchronize(stream);
}

fe_status fe_graph_own(fe_graph *graph, void (*release)(void *), void *object) {
  FE_TRY(check(graph));
  FE_REQUIRE_POINTER(release);
  fe_owned *owned = malloc(sizeof *owned);
  if (!owned) return fe_fail(FE_NO_HOST_MEMORY, "no memory to keep an object with a graph");
  FE_MUTEX_HOLD(&owned_lock);
  *owned = (fe_owned){graph->owned, release, object};
  graph->owned = owned;
  return FE_OK;
}

fe_status fe_graph_destroy(fe_graph *graph) {
  if (!graph || fe_runtime.is_forked) return FE_OK;
  FE_TRY(check(graph));
  FE_TRY(fe_stream_check_may_wait());
  if (graph->capture) (void)!fe_graph_end(graph);
  if (graph->was_queued) (void)fe_stream_drain_all(graph->device);
  fe_native_graphs_destroy(graph);
  while (graph->owned) {
    fe_owned *owned = graph->owned;
    graph->owned = owned->next;
    owned->release(owned->object);
    free(owned);
  }
  const fe_status status =
      is_private(graph->pool) ? fe_pool_release(graph->device, graph->pool) : FE_OK;
  free(graph->nodes);
  free(graph->used);
  fe_handle_destroy(&table, graph);
  return status;
}

void fe_graph_destroy_all(void) {
  for (fe_graph *graph = NULL; (graph = fe_handle_next(&table, graph));) fe_graph_destroy(graph);
}

fe_pool_id fe_graph_pool(const fe_graph *graph) {
  return fe_handle_is_live(&table, graph) ? graph->pool : (fe_pool_id){0, 0};
}

size_t fe_graph_node_count(const fe_graph *graph) {
  return fe_handle_is_live(&table, graph) ? graph->node_count : 0;
}

fe_graph *fe_stream_graph(const fe_stream *stream) {
  return fe_handle_is_live(&fe_stream_table, stream) ? stream->graph : NULL;
}

fe_status fe_foreign_capture_begin(fe_device *device) {
  FE_TRY(fe_device_check(device));
  fe_allocator_capture_begin(device->allocator);
  return FE_OK;
}

fe_status fe_foreign_capture_end(fe_device *device) {
  FE_TRY(fe_device_check(device));
  fe_allocator_capture_end(device->allocator);
  return FE_OK;
}
