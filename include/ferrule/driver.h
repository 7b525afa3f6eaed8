/* The driver ABI: all that a device needs to provide. See docs/drivers.md.
 *
 * A driver is a shared module that exports `fe_driver_entry` and links nothing of Ferrule's. The
 * core validates every argument first, and may call any entry from any thread at any time. */
#ifndef FERRULE_DRIVER_H
#define FERRULE_DRIVER_H

#include "ferrule/ops.h"

FE_BEGIN_C

/* A new minor version appends entries. Any other change needs a new major version. */
#define FE_DRIVER_ABI_MAJOR 1
#define FE_DRIVER_ABI_MINOR 3

/* Each driver defines these as it likes; the core only passes them back. */
typedef struct fe_drv_device fe_drv_device;
typedef struct fe_drv_stream fe_drv_stream;
typedef struct fe_drv_event fe_drv_event;
typedef struct fe_drv_page fe_drv_page;
typedef struct fe_drv_kernel fe_drv_kernel;
typedef struct fe_drv_graph fe_drv_graph;

/* What the core lends a driver. It outlives the driver. */
typedef struct fe_driver_services {
  uint32_t struct_size;
  /* Records the cause of a failure for the calling thread, and returns `status`. */
  fe_status (*fail)(fe_status status, const char *format, ...) FE_PRINTF(2);
  /* 1.2. Has a forked child fill in `answer`, of at most 4096 bytes, so that a platform that it
   * starts to count devices stays out of this process. FE_NO_HOST_MEMORY if there can be no child,
   * and FE_IO_ERROR if it dies or outlasts `timeout_ms`, where -1 is for ever. */
  fe_status (*ask_child)(void (*fill)(const void *question, void *answer), const void *question,
                         void *answer, size_t answer_bytes, int timeout_ms);
  /* 1.3. Does now what the core does at exit, for a platform that ends before the process does:
   * gives queued work a short time to finish, and reports the failures that nobody has heard of. */
  void (*settle)(void);
} fe_driver_services;

/* What the user asked for; 0 where they did not say. A driver of real hardware can ignore both,
 * because the core itself hides surplus devices and memory. */
typedef struct fe_driver_request {
  uint32_t struct_size;
  uint32_t device_count;
  uint64_t memory_bytes;
  /* 1.1. `open` follows, so `enumerate` need not leave the process fit to fork. */
  bool is_starting;
} fe_driver_request;

typedef enum fe_driver_flags {
  /* The platform applies CUDA_VISIBLE_DEVICES, so the core must not apply it a second time. */
  FE_DRIVER_HIDES_DEVICES = 1,
} fe_driver_flags;

typedef enum fe_copy_kind {
  FE_COPY_UPLOAD = 0,   /* `src` is a host pointer. */
  FE_COPY_DOWNLOAD = 1, /* `dst` is a host pointer. */
  FE_COPY_WITHIN = 2,   /* Both lie on this device, and do not overlap. */
} fe_copy_kind;

typedef enum fe_dialect {
  FE_DIALECT_OPENCL_C = 0, /* Version 1.2. */
  /* A source with `#pragma STDC FP_CONTRACT OFF` must be compiled without fused multiply-adds,
   * but for those that it spells out. */
  FE_DIALECT_CUDA_C = 1,
} fe_dialect;

/* What the core generates a device's kernels for. */
typedef struct fe_kernel_target {
  uint32_t struct_size;
  fe_dialect dialect;
  /* Threads in each group: a power of two. 1 suits a CPU, where each thread then takes a long run
   * of neighbours. */
  uint32_t group_size;
  bool has_float64;
  /* Everything, apart from the source, that a binary depends on. It keys the cache on disk. */
  char identity[512];
  bool has_atomic64; /* Compare-and-swap, on 64 bits of global memory. */
} fe_kernel_target;

/* One launch of `group_count` groups, each of the target's `group_size`, in one dimension.
 *
 * In CUDA C a kernel takes one struct: the addresses, then the words. In OpenCL C it takes a buffer
 * for each address, then one struct: each address's offset in bytes into its buffer, then the
 * words. Either way the arguments fit in 1024 bytes. */
typedef struct fe_kernel_launch {
  uint32_t struct_size;
  uint32_t group_count; /* From 1 to 2^31 - 1. */
  uint32_t address_count, word_count;
  const fe_addr *addresses;
  const int64_t *words;
} fe_kernel_launch;

/* Which tensors a driver's own op takes. The core converts the rest. */
typedef enum fe_op_support {
  FE_SUPPORT_NONE = 0,
  FE_SUPPORT_DENSE = 1,   /* Row-major without gaps. Elementwise inputs are all arrays. */
  FE_SUPPORT_STRIDED = 2, /* Any strides, zero and negative included. */
} fe_op_support;

typedef struct fe_driver_api {
  uint32_t struct_size; /* As the driver was compiled. */
  uint16_t abi_major, abi_minor;
  const char *name;

  /* 1.0, required. */
  fe_status (*enumerate)(const fe_driver_request *request, uint32_t *out_count);
  /* `info` arrives zeroed but for `struct_size`; `name` and `total_bytes` must be filled in. */
  fe_status (*open)(const fe_driver_request *request, uint32_t ordinal, fe_device_info *info,
                    fe_drv_device **out_device);
  void (*close)(fe_drv_device *device);
  /* Addresses are aligned to 512 bytes or more. Exhaustion is FE_NO_DEVICE_MEMORY. */
  fe_status (*allocate)(fe_drv_device *device, size_t size_bytes, fe_addr *out_address);
  void (*free)(fe_drv_device *device, fe_addr address, size_t size_bytes);
  /* Returns once the bytes have arrived. */
  fe_status (*copy)(fe_drv_device *device, fe_copy_kind kind, uint64_t dst, uint64_t src,
                    size_t size_bytes);

  /* 1.0, optional. Without it, free memory is the total less what this process holds. */
  fe_status (*free_memory)(fe_drv_device *device, uint64_t *out_bytes);
  /* 1.0, optional. Repeats a pattern of 1, 2, 4 or 8 bytes. Without it, the core uploads. */
  fe_status (*fill)(fe_drv_device *device, fe_addr dst, const void *pattern, size_t pattern_bytes,
                    size_t size_bytes);

  /* 1.0, optional, both or neither. Without them, pinned memory is ordinary memory. */
  fe_status (*pinned_allocate)(fe_drv_device *device, size_t size_bytes, void **out_pointer);
  void (*pinned_free)(fe_drv_device *device, void *pointer, size_t size_bytes);

  /* 1.0, optional, all or none: virtual memory, in multiples of `fe_device_info.page_bytes`.
   * Without it, allocators work in whole segments.
   *
   * A page may be mapped at several addresses. The core uses each byte through one at a time,
   * and never expects bytes written through one mapping to show through another. */
  fe_status (*address_reserve)(fe_drv_device *device, size_t size_bytes, fe_addr *out_address);
  void (*address_release)(fe_drv_device *device, fe_addr address, size_t size_bytes);
  fe_status (*page_create)(fe_drv_device *device, size_t size_bytes, fe_drv_page **out_page);
  void (*page_destroy)(fe_drv_device *device, fe_drv_page *page);
  fe_status (*page_map)(fe_drv_device *device, fe_addr address, size_t size_bytes,
                        fe_drv_page *page);
  /* Waits for no stream: the core has done so. */
  void (*page_unmap)(fe_drv_device *device, fe_addr address, size_t size_bytes);

  /* 1.0, optional, all or none: streams and events. Without them, the core runs each stream on a
   * thread of its own, over `copy` and `fill`. A device's first stream becomes its default one. */
  fe_status (*stream_create)(fe_drv_device *device, int priority, fe_drv_stream **out_stream);
  /* Wraps a stream of the platform's, which `stream_destroy` must then leave alive. */
  fe_status (*stream_import)(fe_drv_device *device, uintptr_t native, fe_drv_stream **out_stream);
  uintptr_t (*stream_export)(fe_drv_stream *stream);
  void (*stream_destroy)(fe_drv_stream *stream);
  fe_status (*stream_query)(fe_drv_stream *stream, bool *out_is_idle);
  fe_status (*stream_synchronize)(fe_drv_stream *stream);
  fe_status (*stream_copy)(fe_drv_stream *stream, fe_copy_kind kind, uint64_t dst, uint64_t src,
                           size_t size_bytes);
  /* `pattern` is only borrowed for the call. */
  fe_status (*stream_fill)(fe_drv_stream *stream, fe_addr dst, const void *pattern,
                           size_t pattern_bytes, size_t size_bytes);
  /* Runs `function` exactly once if this returns FE_OK; later work waits for it. */
  fe_status (*stream_call)(fe_drv_stream *stream, void (*function)(void *), void *argument);
  /* Waits for the event's latest record as of this call. It may be another device's. */
  fe_status (*stream_wait)(fe_drv_stream *stream, fe_drv_event *event);
  fe_status (*event_create)(fe_drv_device *device, bool is_timed, fe_drv_event **out_event);
  /* The event may still be pending, or awaited by streams. */
  void (*event_destroy)(fe_drv_event *event);
  fe_status (*event_record)(fe_drv_event *event, fe_drv_stream *stream);
  fe_status (*event_query)(fe_drv_event *event, bool *out_is_done);
  fe_status (*event_synchronize)(fe_drv_event *event);
  fe_status (*event_elapsed)(fe_drv_event *start, fe_drv_event *end, double *out_ms);

  /* 1.1, optional, all or none, and only with streams: compiling and launching the core's kernels.
   * Without them or `op_run`, ops fall back to the host. */
  /* `target` arrives zeroed but for `struct_size`. */
  fe_status (*kernel_target)(fe_drv_device *device, fe_kernel_target *target);
  /* Compiles a source whose one kernel is `name`. Hands `keep` the binary, at most once, if it has
   * one that `kernel_load` could take in a later process. */
  fe_status (*kernel_compile)(fe_drv_device *device, const char *source, const char *name,
                              void (*keep)(void *context, const void *binary, size_t size_bytes),
                              void *context, fe_drv_kernel **out_kernel);
  /* After a failure the core compiles the source instead. */
  fe_status (*kernel_load)(fe_drv_device *device, const void *binary, size_t size_bytes,
                           const char *name, fe_drv_kernel **out_kernel);
  void (*kernel_destroy)(fe_drv_device *device, fe_drv_kernel *kernel);
  /* `launch` is only borrowed for the call. */
  fe_status (*kernel_launch)(fe_drv_stream *stream, fe_drv_kernel *kernel,
                             const fe_kernel_launch *launch);

  /* 1.1, optional, both or neither: ops of the driver's own, which come before the core's. */
  /* The answer is cached. An op that the driver has never heard of is FE_SUPPORT_NONE. */
  fe_op_support (*op_support)(fe_drv_device *device, fe_op op, fe_dtype dtype);
  /* Queues a call, which is only borrowed. A driver without streams gets a null `stream`, and
   * returns once the work is done.
   *
   * The call has every operand of the op, with defaults filled in, and its outputs are not empty.
   * Arrays have the dtypes that `fe_op_infer` expects for inputs of `dtype`. Elementwise inputs
   * have the outputs' shape, but for that of a dense FE_OP_BROADCAST_TO. */
  fe_status (*op_run)(fe_drv_device *device, fe_drv_stream *stream, const fe_op_call *call,
                      fe_dtype dtype);

  /* 1.1. Of fe_driver_flags. */
  uint64_t flags;

  /* 1.1, optional, and only with streams. Waits for all of the device's work, that of other
   * libraries' streams included. Without it, the core waits for each stream that it knows. */
  fe_status (*synchronize)(fe_drv_device *device);

  /* 1.1, optional, both or neither, and only with streams. Without them, copies between devices go
   * through the host. */
  /* Lets `device` reach the memory that `owner` has or will have. It may be called twice. */
  fe_status (*peer_enable)(fe_drv_device *device, fe_drv_device *owner);
  /* `stream` is on one of the two devices. It must work without `peer_enable`. */
  fe_status (*peer_copy)(fe_drv_stream *stream, fe_drv_device *to, fe_addr dst, fe_drv_device *from,
                         fe_addr src, size_t size_bytes);

  /* 1.1, optional, all or none, and only with streams: the platform's graphs. Without them, or
   * after a failure to make one, the core queues each piece of work at every launch. */
  /* Calls `record` with a stream that keeps work instead of running it. That gets only copies
   * within the device, fills, kernels and the driver's own ops. */
  fe_status (*graph_create)(fe_drv_device *device,
                            fe_status (*record)(void *context, fe_drv_stream *stream),
                            void *context, fe_drv_graph **out_graph);
  /* Its launches have finished. */
  void (*graph_destroy)(fe_drv_graph *graph);
  fe_status (*graph_launch)(fe_drv_stream *stream, fe_drv_graph *graph);

  /* 1.1, optional, both or neither: the calling thread's ranges, for the platform's profilers. */
  void (*range_push)(const char *name);
  void (*range_pop)(void);

  /* 1.2, optional, for a host-addressable device whose memory is the machine's own and is backed
   * when first touched. Gives back what backs a range, which stays usable and loses its contents.
   * The range is in multiples of 2 MiB, and no work is queued on it. Without it, cached memory
   * stays resident, and the core does not check that the machine has room. */
  void (*discard)(fe_drv_device *device, fe_addr address, size_t size_bytes);

  /* 1.3, optional, both or neither, for entries that need a lock that the program's threads hold,
   * such as an interpreter's. A thread calls the first before it blocks anywhere in the core, and
   * the second afterwards, unless the first gave null. Neither may call the core. */
  void *(*block_begin)(void);
  void (*block_end)(void *token);
} fe_driver_api;

/* The one symbol that a driver exports. The table must last until the module is unloaded. */
FE_API const fe_driver_api *fe_driver_entry(const fe_driver_services *services);

/* What a module exports instead if it runs drivers that are scripts. For `NAME.py`, the core calls
 * that of the module `ferrule_py.so`. `path` is absolute, and only borrowed. */
FE_API const fe_driver_api *fe_driver_entry_for_script(const fe_driver_services *services,
                                                       const char *path);

FE_END_C

#endif
