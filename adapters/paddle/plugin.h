/* What the plug-in offers to Paddle and to python/ferrule/paddle, and what its files share. */
#ifndef PD_PLUGIN_H
#define PD_PLUGIN_H

#include "library.h"

/* Paddle calls this as it looks for devices. */
FE_API void InitPlugin(pd_plugin_parameters *parameters);

/* Finds Paddle's functions and registers the kernels. Returns null, or why it cannot. */
FE_API const char *ferrule_paddle_bind(const char *bindings_path);

/* Paddle passes on neither a priority nor a handle. So, before it has Paddle make a stream, a
 * thread says here that it wants a new one, or one that wraps `native`. */
FE_API void ferrule_paddle_order_stream(int priority, bool is_external, uintptr_t native);

/* Nor does it say which stream an allocation is for. Its current stream is the whole process's. */
FE_API void ferrule_paddle_set_stream(fe_stream *stream);

/* Takes the fields of `fe_auto_growth`, in order. Returns null, or why it cannot. */
FE_API const char *ferrule_paddle_set_growth(const uint64_t flags[6]);

/* Paddle passes on no average over ranks. While this is set, the thread's sums stand for one. */
FE_API void ferrule_paddle_order_average(bool is_ordered);

/* The thread's messages wait from the first call to the second, which returns null or why they
 * failed. They nest. */
FE_API void ferrule_paddle_begin_batch(void);
FE_API const char *ferrule_paddle_end_batch(void);

/* Each returns null, or why it failed. Graphs with the same `pool`, unless 0, share their memory.
 */
FE_API const char *ferrule_paddle_begin_graph(fe_stream *stream, uint64_t pool,
                                              fe_graph **out_graph);
FE_API const char *ferrule_paddle_end_graph(fe_graph *graph);
FE_API const char *ferrule_paddle_replay_graph(fe_graph *graph, fe_stream *stream);
FE_API const char *ferrule_paddle_destroy_graph(fe_graph *graph);

extern const pd_collective_interface pd_collectives;

FE_NODISCARD fe_status pd_register_kernels(void);

#endif
