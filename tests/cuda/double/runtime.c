/* Completes the dry run's stand-in for CUDA's runtime (adapters/cuda/runtime), so that it runs over
 * libcuda's double and PyTorch and Ferrule share contexts and streams as they do on a GPU. It is
 * preloaded in front of the real libcudart. PyTorch's kernels are accepted, and compute nothing. */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <string.h>

#include "double.h"

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *out_handle, void *pointer) {
  *out_handle = (cudaIpcMemHandle_t){{0}};
  memcpy(out_handle->reserved, (const void *)&pointer, sizeof pointer);
  return cudaSuccess;
}

/* The sender waits here, so that the receiver's event need stand for nothing. */
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *out_handle, cudaEvent_t event) {
  *out_handle = (cudaIpcEventHandle_t){{0}};
  return cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *out_event, cudaIpcEventHandle_t handle) {
  (void)handle;
  return cudaEventCreateWithFlags(out_event, cudaEventDisableTiming);
}

CUresult cuDeviceGetUuid(CUuuid *out_uuid, CUdevice device) {
  *out_uuid = (CUuuid){{(char)device}};
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *out_least, int *out_greatest) {
  *out_least = 0;
  *out_greatest = -1;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus *out_status,
                                   cuuint64_t *out_id, CUgraph *out_graph,
                                   const CUgraphNode **out_nodes, const CUgraphEdgeData **out_edges,
                                   size_t *out_count) {
  (void)out_graph, (void)out_nodes, (void)out_edges, (void)out_count;
  unsigned long long id = 0;
  const CUresult result = double_capture_state(stream, out_status, &id);
  if (out_id) *out_id = id;
  return result;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *out_nodes, size_t *count) {
  (void)graph, (void)out_nodes;
  *count = 1; /* PyTorch asks only whether the graph is empty. */
  return CUDA_SUCCESS;
}

static CUresult refuse(void) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out_values,
                                CUdeviceptr address) {
  (void)count, (void)attributes, (void)out_values, (void)address;
  return refuse();
}

/* For PyTorch's own allocator, which insists on finding many functions that it will not call. */
CUresult cuGetProcAddress(const char *name, void **out_function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *out_result) {
  (void)version, (void)flags;
  *out_function = dlsym(RTLD_DEFAULT, name) ?: (void *)refuse;
  *out_result = CU_GET_PROC_ADDRESS_SUCCESS;
  return CUDA_SUCCESS;
}

/* What nvcc makes of `<<<...>>>`. A first result other than 0 skips the launch. */
unsigned push_configuration(void) __asm__("__cudaPushCallConfiguration");
unsigned push_configuration(void) { return 1; }
