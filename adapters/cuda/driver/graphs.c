/* Stream capture and graphs. A graph and its executables are one object, with a count of holders.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "driver/driver.h"

struct CUgraph_st {
  CUgraph next; /* Among those being captured. */
  fe_graph *graph;
  fe_stream *origin;
  uint64_t id;
  atomic_int holder_count;
};

struct CUuserObject_st {
  void *object;
  CUhostFn destroy;
  atomic_uint holder_count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUgraph captures;
static uint64_t last_id;

/* The lock is held. Points to null if the stream is not being captured. */
static CUgraph *link_to_capture(const fe_stream *stream) {
  const fe_graph *graph = fe_stream_graph(stream);
  CUgraph *link = &captures;
  while (*link && (*link)->graph != graph) link = &(*link)->next;
  return link;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  static _Thread_local CUstreamCaptureMode current = CU_STREAM_CAPTURE_MODE_GLOBAL;
  const CUstreamCaptureMode previous = current;
  current = *mode;
  *mode = previous;
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  (void)mode;
  fe_stream *origin;
  TRY(find_stream(stream, &origin));
  if (!fe_stream_native(origin)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  CUgraph capture = calloc(1, sizeof *capture);
  if (!capture) return CUDA_ERROR_OUT_OF_MEMORY;
  pthread_mutex_lock(&lock);
  const CUresult result = result_of(fe_graph_begin_without_pool(origin, &capture->graph));
  if (!result) {
    *capture = (struct CUgraph_st){captures, capture->graph, origin, ++last_id, 1};
    captures = capture;
  }
  pthread_mutex_unlock(&lock);
  if (result) free(capture);
  return result;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *out_graph) {
  fe_stream *origin;
  TRY(find_stream(stream, &origin));
  pthread_mutex_lock(&lock);
  CUgraph *link = link_to_capture(origin), capture = *link;
  const bool is_origin = capture && capture->origin == origin;
  if (is_origin) *link = capture->next;
  pthread_mutex_unlock(&lock);
  if (!is_origin) return CUDA_ERROR_ILLEGAL_STATE;
  const fe_status status = fe_graph_end(capture->graph);
  *out_graph = status == FE_OK ? capture : NULL;
  if (status == FE_OK) return CUDA_SUCCESS;
  cuGraphDestroy(capture);
  return status == FE_NOT_READY ? CUDA_ERROR_STREAM_CAPTURE_UNJOINED
                                : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

/* Graphs show no nodes, so a capture has none to depend on. */
CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *out_status,
                                   cuuint64_t *out_id, CUgraph *out_graph,
                                   const CUgraphNode **out_nodes, const CUgraphEdgeData **out_edges,
                                   size_t *out_count) {
  fe_stream *found;
  TRY(find_stream(stream, &found));
  pthread_mutex_lock(&lock);
  CUgraph capture = *link_to_capture(found);
  *out_status = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  if (out_id) *out_id = capture ? capture->id : 0;
  pthread_mutex_unlock(&lock);
  if (out_graph) *out_graph = capture;
  if (out_nodes) *out_nodes = NULL;
  if (out_edges) *out_edges = NULL;
  if (out_count) *out_count = 0;
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *out_status) {
  return cuStreamGetCaptureInfo_v3(stream, out_status, NULL, NULL, NULL, NULL, NULL);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *out_nodes, size_t *count) {
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  if (out_nodes) return fe_dry_refuse("listing with cuGraphGetNodes", CUDA_ERROR_NOT_SUPPORTED);
  *count = fe_graph_node_count(graph->graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *out_executable, CUgraph graph,
                                     unsigned long long flags) {
  (void)flags;
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  graph->holder_count++;
  *out_executable = (CUgraphExec)graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  fe_stream *found;
  TRY(find_stream(stream, &found));
  if (!executable) return CUDA_ERROR_INVALID_VALUE;
  if (fe_stream_graph(found)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return replay_graph(((CUgraph)executable)->graph, found);
}

CUresult cuGraphDestroy(CUgraph graph) {
  if (!graph) return CUDA_ERROR_INVALID_VALUE;
  if (--graph->holder_count) return CUDA_SUCCESS;
  const CUresult result = result_of(fe_graph_destroy(graph->graph));
  free(graph);
  return result;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) { return cuGraphDestroy((CUgraph)executable); }

CUresult cuUserObjectCreate(CUuserObject *out_object, void *object, CUhostFn destroy,
                            unsigned holder_count, unsigned flags) {
  if (!holder_count || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC) return CUDA_ERROR_INVALID_VALUE;
  *out_object = malloc(sizeof **out_object);
  if (!*out_object) return CUDA_ERROR_OUT_OF_MEMORY;
  **out_object = (struct CUuserObject_st){object, destroy, holder_count};
  return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  if (atomic_fetch_sub(&object->holder_count, count) != count) return CUDA_SUCCESS;
  object->destroy(object->object);
  free(object);
  return CUDA_SUCCESS;
}

static void release_once(void *object) { cuUserObjectRelease(object, 1); }

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
  for (unsigned i = 0; i < count; i++) {
    TRY(result_of(fe_graph_own(graph->graph, release_once, object)));
    if (!(flags & CU_GRAPH_USER_OBJECT_MOVE)) object->holder_count++;
  }
  return CUDA_SUCCESS;
}
