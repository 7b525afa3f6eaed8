/* Graphs: work that is captured once, without running, and launched many times. */
#ifndef FERRULE_GRAPH_H
#define FERRULE_GRAPH_H

#include "ferrule/pool.h"

FE_BEGIN_C

#define FE_MAX_GRAPHS 1048576
#define FE_MAX_CAPTURE_STREAMS 64

typedef struct fe_graph fe_graph;

/* Starts capturing a stream other than a default one. Another stream of its device joins by
 * waiting for an event that was recorded within the capture.
 *
 * The streams' allocations come from `pool`, which the graph retains: give graphs the same one
 * only if they never run at once. {0, 0} asks for a new pool.
 *
 * Synchronising or querying such a stream, its events or its device is FE_NOT_CAPTURABLE, and
 * spoils the capture. */
FE_API FE_NODISCARD fe_status fe_graph_begin(fe_stream *stream, fe_pool_id pool,
                                             fe_graph **out_graph);

/* The same, for a caller that sends allocations to pools itself: the graph has none. */
FE_API FE_NODISCARD fe_status fe_graph_begin_without_pool(fe_stream *stream, fe_graph **out_graph);

/* Ends the capture and frees its streams, whatever it returns. The graph cannot be launched after
 * FE_NOT_CAPTURABLE, for a spoilt capture, or FE_NOT_READY, for a stream whose work the first has
 * not waited for. */
FE_API FE_NODISCARD fe_status fe_graph_end(fe_graph *graph);

/* Queues the captured work, in its order and on its addresses. `stream` is on the graph's device.
 */
FE_API FE_NODISCARD fe_status fe_graph_launch(fe_graph *graph, fe_stream *stream);

/* Launches and waits. Callbacks run on the calling thread, so they may wait and allocate. */
FE_API FE_NODISCARD fe_status fe_graph_run(fe_graph *graph, fe_stream *stream);

/* Has `fe_graph_destroy` call `release`, as for the context of a captured callback. */
FE_API FE_NODISCARD fe_status fe_graph_own(fe_graph *graph, void (*release)(void *), void *object);

/* Waits for the graph's launches, or abandons its capture. Accepts null. */
FE_API fe_status fe_graph_destroy(fe_graph *graph);

/* {0, 0} if `graph` has none, or is not one. */
FE_API fe_pool_id fe_graph_pool(const fe_graph *graph);

/* The copies, fills, callbacks and launches that it has captured; 0 if `graph` is not one. */
FE_API size_t fe_graph_node_count(const fe_graph *graph);

/* The graph that the stream's work is being captured into, or null. */
FE_API fe_graph *fe_stream_graph(const fe_stream *stream);

/* Bracket a capture that another library makes on the device, such as a CUDA graph; they nest.
 * Meanwhile its allocator waits for nothing, asks no stream or event, and gives no memory back. */
FE_API FE_NODISCARD fe_status fe_foreign_capture_begin(fe_device *device);
FE_API fe_status fe_foreign_capture_end(fe_device *device);

FE_END_C

#endif
