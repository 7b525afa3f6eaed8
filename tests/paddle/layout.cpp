// Compiles only if adapters/paddle/abi.h agrees with Paddle's headers. Needs -fno-access-control.
#include <any>
#include <sstream>

#include "abi.h"
#include "paddle/phi/backends/device_ext.h"
#include "paddle/phi/capi/include/c_kernel_registry.h"
#include "paddle/phi/core/dense_tensor.h"
#include "paddle/phi/core/kernel_context.h"
#include "paddle/phi/core/kernel_factory.h"
#include "paddle/phi/core/memory/allocation/memory_block.h"

using namespace phi;

template <long ours, long theirs>
struct Same {
  static_assert(ours == theirs);
};
#define JOIN(a, b) a##b
#define NAMED(line) JOIN(same_, line)
#define SAME(ours, theirs) Same<(long)(ours), (long)(theirs)> NAMED(__COUNTER__)
#define SIZE(ours, theirs) SAME(sizeof(ours), sizeof(theirs))
#define FIELD(ours, field, theirs, member) SAME(offsetof(ours, field), offsetof(theirs, member))

SIZE(pd_string, std::string);
FIELD(pd_string, length, std::string, _M_string_length);
SIZE(pd_vector, std::vector<int>);
FIELD(pd_small_vector, count, paddle::small_vector<int>, Size);

#define DTYPE(name) SAME(PD_##name, DataType::name)
DTYPE(UNDEFINED);
DTYPE(BOOL);
DTYPE(UINT8);
DTYPE(INT8);
DTYPE(UINT16);
DTYPE(INT16);
DTYPE(UINT32);
DTYPE(INT32);
DTYPE(UINT64);
DTYPE(INT64);
DTYPE(FLOAT32);
DTYPE(FLOAT64);
DTYPE(COMPLEX64);
DTYPE(COMPLEX128);
DTYPE(FLOAT16);
DTYPE(BFLOAT16);
SAME(PD_ANY_BACKEND, Backend::ALL_BACKEND);
SAME(PD_CPU_BACKEND, Backend::CPU);
SAME(PD_CUSTOM_BACKEND, Backend::CUSTOM);
SAME(PD_FIRST_PLUGIN_BACKEND, Backend::NUM_BACKENDS);
SAME(PD_CUSTOM_PLACE, AllocationType::CUSTOM);
SAME(PD_MAX_RANK, DDim::kMaxRank);

#define ERROR(name) SAME(PD_##name, common::ErrorCode::name)
ERROR(INVALID_ARGUMENT);
ERROR(OUT_OF_RANGE);
ERROR(RESOURCE_EXHAUSTED);
ERROR(PRECONDITION_NOT_MET);
ERROR(UNIMPLEMENTED);
ERROR(EXTERNAL);
FIELD(pd_error_summary, message, common::ErrorSummary, msg_);
SAME(PD_EXCEPTION_BYTES, sizeof(common::enforce::EnforceNotMet));
SAME(PD_BLOCK_HEADER_BYTES, sizeof(paddle::memory::detail::MemoryBlock::Desc));

FIELD(pd_dims, rank, DDim, rank_);
FIELD(pd_allocation, pointer, Allocation, ptr_);
FIELD(pd_allocation, place_type, Allocation, place_.alloc_type_);
FIELD(pd_tensor, class_id, DenseTensor, type_info_);
FIELD(pd_tensor, sizes, DenseTensor, meta_.dims);
FIELD(pd_tensor, dtype, DenseTensor, meta_.dtype);
FIELD(pd_tensor, offset_bytes, DenseTensor, meta_.offset);
FIELD(pd_tensor, strides, DenseTensor, meta_.strides);
FIELD(pd_tensor, holder, DenseTensor, holder_);
SIZE(pd_tensor, DenseTensor);
SIZE(pd_optional_tensor, paddle::optional<DenseTensor>);
FIELD(pd_optional_tensor, tensor, paddle::optional<DenseTensor>, m_storage);
SIZE(pd_place, Place);
FIELD(pd_place, type, Place, alloc_type_);
SAME(PD_CPU_PLACE, AllocationType::CPU);
SIZE(pd_scalar, Scalar);
FIELD(pd_scalar, dtype, Scalar, dtype_);
FIELD(pd_scalar, value, Scalar, data_);
SAME(0, offsetof(IntArray, array_));
SIZE(void *, TensorRef);

#define KIND(name, type) \
  static_assert(std::is_same_v<paddle::variant_alternative_t<PD_KIND_##name, Attribute>, type>)
KIND(BOOL, bool);
KIND(INT, int);
KIND(LONG, int64_t);
KIND(FLOAT, float);
KIND(DOUBLE, double);
KIND(TEXT, std::string);
KIND(INTS, std::vector<int>);
KIND(LONGS, std::vector<int64_t>);
KIND(SCALAR, Scalar);
KIND(SCALARS, std::vector<Scalar>);
KIND(ARRAY, IntArray);
KIND(DTYPE, DataType);
KIND(TENSOR, TensorRef);
KIND(TENSORS, std::vector<TensorRef>);
SIZE(pd_variant, Attribute);
FIELD(pd_variant, kind, Attribute, impl_.index_);

FIELD(pd_kernel_context, inputs, KernelContext, inputs_);
FIELD(pd_kernel_context, outputs, KernelContext, outputs_);
FIELD(pd_kernel_context, attributes, KernelContext, attrs_);
FIELD(pd_kernel_context, input_ranges, KernelContext, input_range_);
FIELD(pd_kernel_context, output_ranges, KernelContext, output_range_);
FIELD(pd_kernel_key, dtype, KernelKey, dtype_);
SIZE(pd_tensor_definition, TensorArgDef);
FIELD(pd_tensor_definition, type, TensorArgDef, type_index);
FIELD(pd_registered_kernel, function, Kernel, variadic_fn_);
FIELD(pd_registered_kernel, inputs, Kernel, args_def_.input_defs_);
FIELD(pd_registered_kernel, outputs, Kernel, args_def_.output_defs_);
FIELD(pd_registered_kernel, attributes, Kernel, args_def_.attribute_defs_);
FIELD(pd_kernel_choice, is_fallback, KernelResult, has_fallback_cpu);
SIZE(pd_registered_kernel, Kernel);
SIZE(pd_kernel_choice, KernelResult);
SAME(PD_ARGUMENT_TENSOR, PD_ARG_TYPE_TENSOR);
SAME(PD_ARGUMENT_OPTIONAL, PD_ARG_TYPE_OPTIONAL_TENSOR);
SAME(PD_ARGUMENT_LIST, PD_ARG_TYPE_LIST_TENSOR);

SAME(PD_FAILED, C_FAILED);
SIZE(pd_device_interface, C_DeviceInterface);
#define CALLBACK(name) FIELD(pd_device_interface, name, C_DeviceInterface, name)
CALLBACK(set_device);
CALLBACK(get_device);
CALLBACK(create_stream);
CALLBACK(destroy_stream);
CALLBACK(query_stream);
CALLBACK(stream_add_callback);
CALLBACK(create_event);
CALLBACK(record_event);
CALLBACK(destroy_event);
CALLBACK(query_event);
CALLBACK(synchronize_device);
CALLBACK(synchronize_stream);
CALLBACK(synchronize_event);
CALLBACK(stream_wait_event);
CALLBACK(device_memory_allocate);
CALLBACK(device_memory_deallocate);
CALLBACK(device_memory_set);
CALLBACK(memory_copy_h2d);
CALLBACK(memory_copy_d2h);
CALLBACK(memory_copy_d2d);
CALLBACK(memory_copy_p2p);
CALLBACK(async_memory_copy_h2d);
CALLBACK(async_memory_copy_d2h);
CALLBACK(async_memory_copy_d2d);
CALLBACK(get_device_count);
CALLBACK(get_device_list);
CALLBACK(device_memory_stats);
CALLBACK(device_min_chunk_size);
CALLBACK(device_max_chunk_size);
CALLBACK(device_extra_padding_size);
CALLBACK(is_float16_supported);
CALLBACK(is_bfloat16_supported);
#define COLLECTIVE(name) FIELD(pd_device_interface, xccl.name, C_DeviceInterface, xccl_##name)
COLLECTIVE(get_unique_id_size);
COLLECTIVE(get_unique_id);
COLLECTIVE(comm_init_rank);
COLLECTIVE(destroy_comm);
COLLECTIVE(all_reduce);
COLLECTIVE(broadcast);
COLLECTIVE(reduce);
COLLECTIVE(all_gather);
COLLECTIVE(reduce_scatter);
COLLECTIVE(group_start);
COLLECTIVE(group_end);
COLLECTIVE(send);
COLLECTIVE(recv);
COLLECTIVE(all_to_all);
FIELD(pd_root_id, bytes, C_CCLRootId, data);
SAME(FE_RANK_SUM, C_CCLReduceOp::SUM);
SAME(FE_RANK_AVERAGE, C_CCLReduceOp::AVG);
SAME(FE_RANK_MAXIMUM, C_CCLReduceOp::MAX);
SAME(FE_RANK_MINIMUM, C_CCLReduceOp::MIN);
SAME(FE_RANK_PRODUCT, C_CCLReduceOp::PRODUCT);
FIELD(pd_device_interface, profiler_steps, C_DeviceInterface, profiler_initialize);
SIZE(pd_plugin_parameters, CustomRuntimeParams);
FIELD(pd_plugin_parameters, version, CustomRuntimeParams, version);
FIELD(pd_plugin_parameters, device_type, CustomRuntimeParams, device_type);
