/* Devices, primary contexts, and each thread's stack of them. */
#include <stdio.h>

#include "model.h"

#define MAX_DEPTH 16
#define CONTEXT_BYTES ((size_t)64 << 20)

static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;

#define CHECK_DEVICE(id) \
  RULE((id) >= 0 && (id) < model.device_count, CUDA_ERROR_INVALID_DEVICE, "no such device")

CUcontext context_current(void) { return depth ? stack[depth - 1] : NULL; }

CUresult context_check(CUcontext context) {
  RULE(context, CUDA_ERROR_INVALID_CONTEXT, "the thread needs a current context");
  RULE(context->retain_count, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context must be retained");
  return context->fault;
}

CUresult cuDeviceGetCount(int *out_count) {
  ENTER(0);
  *out_count = model.device_count;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *out_id, int ordinal) {
  ENTER(0);
  CHECK_DEVICE(ordinal);
  *out_id = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *out_name, int size_bytes, CUdevice id) {
  ENTER(0);
  CHECK_DEVICE(id);
  snprintf(out_name, (size_t)size_bytes, "Test double %d", model.contexts[id].physical_index);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *out_bytes, CUdevice id) {
  ENTER(0);
  CHECK_DEVICE(id);
  *out_bytes = model.total_bytes;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out_value, CUdevice_attribute attribute, CUdevice id) {
  ENTER(0);
  CHECK_DEVICE(id);
  const int values[CU_DEVICE_ATTRIBUTE_MAX] = {
      [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = model.capability / 10,
      [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = model.capability % 10,
      [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 4,
      [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
      [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
      [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
      [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 4 << 20,
      [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
      [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 227 << 10,
      [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 228 << 10,
      [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = model.has_pages,
      [CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED] = model.has_pages,
      [CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED] = model.has_pages,
  };
  RULE(attribute < CU_DEVICE_ATTRIBUTE_MAX, CUDA_ERROR_INVALID_VALUE, "no such attribute");
  *out_value = values[attribute];
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *out_can, CUdevice id, CUdevice peer) {
  ENTER(0);
  CHECK_DEVICE(id);
  CHECK_DEVICE(peer);
  *out_can = model.has_peers && id != peer;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out_context, CUdevice id) {
  ENTER(0);
  CHECK_DEVICE(id);
  CUcontext context = *out_context = &model.contexts[id];
  if (!context->retain_count++) context->used_bytes += CONTEXT_BYTES;
  model.live_count++;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice id) {
  ENTER(0);
  CHECK_DEVICE(id);
  CUcontext context = &model.contexts[id];
  RULE(context->retain_count, CUDA_ERROR_INVALID_CONTEXT, "the context must be retained");
  model.live_count--;
  if (context->retain_count == 1) {
    (void)context_drain(context);
    context->used_bytes -= CONTEXT_BYTES;
    context->fault = CUDA_SUCCESS;
    context->peers = 0;
  }
  context->retain_count--;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice id, unsigned *out_flags, int *out_is_active) {
  ENTER(0);
  CHECK_DEVICE(id);
  *out_flags = 0;
  *out_is_active = model.contexts[id].retain_count > 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *out_context) {
  ENTER(0);
  *out_context = context_current();
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER(0);
  if (depth) depth--;
  if (context) stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  ENTER(0);
  RULE(context && context->retain_count, CUDA_ERROR_INVALID_CONTEXT, "the context must be live");
  RULE(depth < MAX_DEPTH, CUDA_ERROR_INVALID_VALUE, "each push needs its pop");
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

/* It pops even when made to fail, because no caller could mend that. */
CUresult cuCtxPopCurrent(CUcontext *out_context) {
  const bool was_empty = !depth;
  *out_context = was_empty ? NULL : stack[--depth];
  ENTER(0);
  RULE(!was_empty, CUDA_ERROR_INVALID_CONTEXT, "each pop needs its push");
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *out_id) {
  ENTER(NEEDS_CONTEXT);
  *out_id = context_current()->ordinal;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  ENTER(NEEDS_CONTEXT | IS_UNSAFE);
  for (capture *it = model.captures; it; it = it->next) {
    if (it->origin->context != context_current()) continue;
    TRY(capture_forbid(it, "a context cannot be synchronised while one of its streams captures"));
  }
  return context_drain(context_current());
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  ENTER(NEEDS_CONTEXT | IS_UNSAFE);
  CUcontext context = context_current();
  RULE(!flags, CUDA_ERROR_INVALID_VALUE, "flags must be 0");
  RULE(peer && peer != context && peer->retain_count, CUDA_ERROR_INVALID_CONTEXT,
       "the peer must be another live context");
  if (!model.has_peers) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  if (context->peers >> peer->ordinal & 1) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  context->peers |= 1U << peer->ordinal;
  return CUDA_SUCCESS;
}
