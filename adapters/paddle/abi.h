/* The binary interface of Paddle 3.3 on x86-64, as far as the plug-in relies on it. Most of it is
 * C++, seen from C. tests/paddle/layout.cpp holds every line to the headers of Paddle's wheel. */
#ifndef PD_ABI_H
#define PD_ABI_H

#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ferrule/communicator.h"

/* libstdc++'s string and vector, and Paddle's vector with room of its own. */
typedef struct pd_string {
  const char *text;
  size_t length, capacity, unused;
} pd_string;

typedef struct pd_vector {
  const char *begin, *end, *limit;
} pd_vector;

typedef struct pd_small_vector {
  void *items;
  uint32_t count, capacity;
} pd_small_vector;

typedef enum pd_dtype {
  PD_UNDEFINED = 0,
  PD_BOOL,
  PD_UINT8,
  PD_INT8,
  PD_UINT16,
  PD_INT16,
  PD_UINT32,
  PD_INT32,
  PD_UINT64,
  PD_INT64,
  PD_FLOAT32,
  PD_FLOAT64,
  PD_COMPLEX64,
  PD_COMPLEX128,
  PD_FLOAT16 = 15,
  PD_BFLOAT16,
} pd_dtype;

enum { PD_ANY_BACKEND = 0, PD_CPU_BACKEND = 1, PD_CUSTOM_BACKEND = 8, PD_FIRST_PLUGIN_BACKEND = 9 };
enum { PD_CPU_PLACE = 1, PD_CUSTOM_PLACE = 9, PD_MAX_RANK = 9 };

typedef enum pd_error {
  PD_INVALID_ARGUMENT = 1,
  PD_OUT_OF_RANGE = 3,
  PD_RESOURCE_EXHAUSTED = 5,
  PD_PRECONDITION_NOT_MET = 6,
  PD_UNIMPLEMENTED = 9,
  PD_EXTERNAL = 12,
} pd_error;

typedef struct pd_error_summary {
  pd_error code;
  pd_string message;
} pd_error_summary;

enum { PD_EXCEPTION_BYTES = 88, PD_BLOCK_HEADER_BYTES = 64 };

typedef struct pd_dims {
  int64_t items[PD_MAX_RANK];
  int32_t rank;
} pd_dims;

typedef struct pd_allocation {
  const void *vtable;
  char *pointer;
  char unused[25];
  uint8_t place_type;
} pd_allocation;

typedef struct pd_place {
  int8_t index;
  uint8_t type;
  size_t custom_type;
} pd_place;

/* A DenseTensor. */
typedef struct pd_tensor {
  const void *vtable;
  int8_t class_id;
  uint64_t flags;
  pd_dims sizes;
  pd_dtype dtype;
  int32_t layout;
  pd_vector levels;
  size_t offset_bytes;
  pd_dims strides;
  const pd_allocation *holder;
  char rest[32];
} pd_tensor;

typedef struct pd_optional_tensor {
  bool is_present;
  alignas(16) pd_tensor tensor;
} pd_optional_tensor;

typedef struct pd_scalar {
  bool is_from_tensor;
  pd_dtype dtype;
  uint64_t unused;
  uint64_t value[2];
} pd_scalar;

/* The alternatives of an attribute's variant. */
typedef enum pd_attribute_kind {
  PD_KIND_BOOL = 0,
  PD_KIND_INT = 1,
  PD_KIND_LONG = 2,
  PD_KIND_FLOAT = 3,
  PD_KIND_DOUBLE = 4,
  PD_KIND_TEXT = 5,
  PD_KIND_INTS = 6,
  PD_KIND_LONGS = 8,
  PD_KIND_SCALAR = 12,
  PD_KIND_SCALARS = 13,
  PD_KIND_ARRAY = 14,
  PD_KIND_DTYPE = 15,
  PD_KIND_TENSOR = 18,
  PD_KIND_TENSORS = 19,
} pd_attribute_kind;

typedef struct pd_variant {
  char value[48];
  uint8_t kind;
  char unused[15];
} pd_variant;

typedef struct pd_context pd_context;

typedef struct pd_range {
  int32_t begin, end;
} pd_range;

/* A kernel's arguments in a static program. Ranges say which tensors make up each argument. */
typedef struct pd_kernel_context {
  const pd_context *context;
  pd_small_vector inputs;
  char input_room[48];
  pd_small_vector outputs;
  char output_room[56];
  pd_small_vector attributes;
  pd_variant attribute_room[15];
  pd_small_vector input_ranges;
  pd_range input_range_room[15];
  pd_small_vector output_ranges;
} pd_kernel_context;

typedef struct pd_kernel_key {
  uint8_t backend;
  int32_t layout;
  pd_dtype dtype;
} pd_kernel_key;

typedef struct pd_tensor_definition {
  pd_kernel_key key;
  const struct {
    const void *vtable;
    const char *name;
  } *type;
} pd_tensor_definition;

/* A registered kernel. */
typedef struct pd_registered_kernel {
  char unused[72];
  void (*function)(void);
  pd_small_vector inputs;
  pd_tensor_definition input_room[15];
  pd_small_vector outputs;
  pd_tensor_definition output_room[15];
  pd_small_vector attributes; /* Of int32_t. */
  char rest[72];
} pd_registered_kernel;

typedef struct pd_kernel_choice {
  const pd_registered_kernel *kernel;
  bool is_fallback, takes_strides;
} pd_kernel_choice;

/* What PD_RegisterPhiKernel calls the kinds of tensor argument. */
enum { PD_ARGUMENT_TENSOR = 1, PD_ARGUMENT_OPTIONAL = 24, PD_ARGUMENT_LIST = 25 };

typedef enum pd_status { PD_SUCCESS = 0, PD_FAILED = 2 } pd_status;

typedef struct pd_device {
  int index;
} pd_device;

typedef void (*pd_callback)(pd_device *, fe_stream *, void *, pd_status *);

typedef struct pd_root_id {
  size_t size_bytes;
  fe_communicator_id *bytes;
} pd_root_id;

/* Dtypes have their numbers in Paddle's C interface. Its reductions have the numbers of ours. */
typedef struct pd_collective_interface {
  void *get_comm_name;
  pd_status (*get_unique_id_size)(size_t *);
  pd_status (*get_unique_id)(pd_root_id *);
  pd_status (*comm_init_rank)(size_t, pd_root_id *, size_t, fe_communicator **);
  pd_status (*destroy_comm)(fe_communicator *);
  pd_status (*all_reduce)(fe_addr, fe_addr, size_t, int, fe_rank_reduction, fe_communicator *,
                          fe_stream *);
  pd_status (*broadcast)(fe_addr, size_t, int, size_t, fe_communicator *, fe_stream *);
  pd_status (*reduce)(fe_addr, fe_addr, size_t, int, fe_rank_reduction, size_t, fe_communicator *,
                      fe_stream *);
  pd_status (*all_gather)(fe_addr, fe_addr, size_t, int, fe_communicator *, fe_stream *);
  pd_status (*reduce_scatter)(fe_addr, fe_addr, size_t, int, fe_rank_reduction, fe_communicator *,
                              fe_stream *);
  pd_status (*group_start)(void);
  pd_status (*group_end)(void);
  pd_status (*send)(fe_addr, size_t, int, size_t, fe_communicator *, fe_stream *);
  pd_status (*recv)(fe_addr, size_t, int, size_t, fe_communicator *, fe_stream *);
  pd_status (*all_to_all)(const fe_addr *, const size_t *, const int *, const fe_addr *,
                          const size_t *, const int *, size_t, size_t, fe_communicator *,
                          fe_stream *);
} pd_collective_interface;

typedef struct pd_device_interface {
  size_t size;
  void *lifetime[3];
  pd_status (*set_device)(pd_device *);
  pd_status (*get_device)(pd_device *);
  void *deinit_device;
  pd_status (*create_stream)(pd_device *, fe_stream **);
  pd_status (*destroy_stream)(pd_device *, fe_stream *);
  pd_status (*query_stream)(pd_device *, fe_stream *);
  pd_status (*stream_add_callback)(pd_device *, fe_stream *, pd_callback, void *);
  pd_status (*create_event)(pd_device *, fe_event **);
  pd_status (*record_event)(pd_device *, fe_stream *, fe_event *);
  pd_status (*destroy_event)(pd_device *, fe_event *);
  pd_status (*query_event)(pd_device *, fe_event *);
  pd_status (*synchronize_device)(pd_device *);
  pd_status (*synchronize_stream)(pd_device *, fe_stream *);
  pd_status (*synchronize_event)(pd_device *, fe_event *);
  pd_status (*stream_wait_event)(pd_device *, fe_stream *, fe_event *);
  void *spare_for_streams[8];
  pd_status (*device_memory_allocate)(pd_device *, fe_addr *, size_t);
  pd_status (*device_memory_deallocate)(pd_device *, fe_addr, size_t);
  pd_status (*device_memory_set)(pd_device *, fe_addr, unsigned char, size_t);
  void *other_memory[4];
  pd_status (*memory_copy_h2d)(pd_device *, fe_addr, const void *, size_t);
  pd_status (*memory_copy_d2h)(pd_device *, void *, fe_addr, size_t);
  pd_status (*memory_copy_d2d)(pd_device *, fe_addr, fe_addr, size_t);
  pd_status (*memory_copy_p2p)(pd_device *, pd_device *, fe_addr, fe_addr, size_t);
  pd_status (*async_memory_copy_h2d)(pd_device *, fe_stream *, fe_addr, const void *, size_t);
  pd_status (*async_memory_copy_d2h)(pd_device *, fe_stream *, void *, fe_addr, size_t);
  pd_status (*async_memory_copy_d2d)(pd_device *, fe_stream *, fe_addr, fe_addr, size_t);
  void *spare_for_copies[9];
  pd_status (*get_device_count)(size_t *);
  pd_status (*get_device_list)(size_t *);
  pd_status (*device_memory_stats)(pd_device *, size_t *, size_t *);
  pd_status (*device_min_chunk_size)(pd_device *, size_t *);
  pd_status (*device_max_chunk_size)(pd_device *, size_t *);
  void *device_max_alloc_size;
  pd_status (*device_extra_padding_size)(pd_device *, size_t *);
  void *other_facts[10];
  pd_status (*is_float16_supported)(pd_device *, bool *);
  pd_status (*is_bfloat16_supported)(pd_device *, bool *);
  void *more_facts[11];
  pd_collective_interface xccl;
  void *spare_for_collectives[8];
  pd_status (*profiler_steps[6])(void);
  void *rest[32];
} pd_device_interface;

typedef struct pd_plugin_parameters {
  size_t size;
  pd_device_interface *interface;
  size_t version[3];
  const char *device_type, *sub_device_type;
  char rest[40];
} pd_plugin_parameters;

#endif
