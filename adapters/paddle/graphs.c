/* CUDA graphs, whose random numbers move on with Paddle's generator at each replay. */
#include "kernel.h"
#include "plugin.h"

/* For each device whose graphs draw: the generator that they use, and Paddle's, which it follows.
 */
static struct {
  fe_generator *own;
  void *followed;
} generators[FE_MAX_DEVICES];

fe_generator *pd_graph_generator(const pd_call *call) {
  const int index = fe_device_index(fe_stream_device(call->stream));
  generators[index].followed = paddle.generator(call->context);
  if (!generators[index].own) pd_check(fe_generator_create(0, &generators[index].own));
  return generators[index].own;
}

static const char *failure(fe_status status) { return status == FE_OK ? NULL : fe_last_error(); }

const char *ferrule_paddle_begin_graph(fe_stream *stream, uint64_t pool, fe_graph **out_graph) {
  return failure(fe_graph_begin(stream, (fe_pool_id){0, pool}, out_graph));
}

const char *ferrule_paddle_end_graph(fe_graph *graph) { return failure(fe_graph_end(graph)); }

const char *ferrule_paddle_replay_graph(fe_graph *graph, fe_stream *stream) {
  const int index = fe_device_index(fe_stream_device(stream));
  fe_generator *own = index < 0 ? NULL : generators[index].own;
  if (!own) return failure(fe_graph_launch(graph, stream));
  const fe_philox start = paddle.advance_generator(generators[index].followed, 0);
  fe_philox end = start;
  fe_status status = fe_generator_seek(own, start);
  if (status == FE_OK) status = fe_graph_launch(graph, stream);
  if (status == FE_OK) status = fe_generator_tell(own, &end);
  paddle.advance_generator(generators[index].followed, end.offset - start.offset);
  return failure(status);
}

const char *ferrule_paddle_destroy_graph(fe_graph *graph) {
  return failure(fe_graph_destroy(graph));
}
