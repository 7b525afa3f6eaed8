/* Devices and their primary contexts, which CUDA's runtime and so PyTorch share. */
#include <stdlib.h>

#include "entries.h"

static fe_status describe(fe_drv_device *device, fe_device_info *info) {
  int l2_bytes, block_bytes, optin_bytes, multiprocessor_bytes, has_pages, has_rdma_pages,
      has_descriptors;
  const struct {
    CUdevice_attribute attribute;
    int *value;
  } questions[] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &info->capability_major},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &info->capability_minor},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &info->multiprocessor_count},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, &info->max_threads_per_multiprocessor},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &l2_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, &block_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &optin_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, &multiprocessor_bytes},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &has_pages},
      {CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, &has_rdma_pages},
      {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, &has_descriptors},
  };
  for (size_t i = 0; i < sizeof questions / sizeof *questions; i++) {
    CUDA_TRY(CU(cuDeviceGetAttribute, questions[i].value, questions[i].attribute, device->id));
  }
  size_t total_bytes;
  CUDA_TRY(CU(cuDeviceTotalMem, &total_bytes, device->id));
  CUDA_TRY(CU(cuDeviceGetName, info->name, sizeof info->name, device->id));
  device->readers[device->reader_count++] = (CUmemAccessDesc){
      {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->id}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  if (has_pages) {
    const CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = device->readers[0].location};
    CUDA_TRY(CU(cuMemGetAllocationGranularity, &device->page_bytes, &kind,
                CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  }
  device->capability = 10 * info->capability_major + info->capability_minor;
  device->has_rdma_pages = has_rdma_pages;
  device->has_shareable_pages = has_descriptors;
  info->total_bytes = total_bytes;
  info->page_bytes = device->page_bytes;
  info->l2_cache_bytes = (uint64_t)l2_bytes;
  info->shared_bytes_per_block = (uint64_t)block_bytes;
  info->shared_bytes_per_block_optin = (uint64_t)optin_bytes;
  info->shared_bytes_per_multiprocessor = (uint64_t)multiprocessor_bytes;
  return FE_OK;
}

fe_status cuda_open(const fe_driver_request *request, uint32_t ordinal, fe_device_info *info,
                    fe_drv_device **out_device) {
  (void)request;
  CUDA_TRY(cuda_load());
  CUDA_TRY(CU(cuInit, 0));
  fe_drv_device *device = malloc(sizeof *device);
  if (!device) return cuda_no_memory("a device");
  *device = (fe_drv_device){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .capture_lock = PTHREAD_RWLOCK_INITIALIZER};
  fe_status status = CU(cuDeviceGet, &device->id, (int)ordinal);
  if (status == FE_OK) status = describe(device, info);
  if (status == FE_OK) {
    *out_device = device;
  } else {
    free(device);
  }
  return status;
}

void cuda_close(fe_drv_device *device) {
  cuda_blas_close(device);
  if (device->aside) RELEASE_ON(device, cu.cuStreamDestroy(device->aside));
  while (device->spare_scratch) {
    cuda_scratch *scratch = device->spare_scratch;
    device->spare_scratch = scratch->next;
    if (scratch->staging) RELEASE_ON(device, cu.cuMemFreeHost(scratch->staging));
    if (scratch->workspace) RELEASE_ON(device, cu.cuMemFree(scratch->workspace));
    free(scratch);
  }
  if (device->context) cu.cuDevicePrimaryCtxRelease(device->id);
  free(device);
}

fe_status cuda_context(fe_drv_device *device, CUcontext *out_context) {
  *out_context = device->context;
  if (*out_context) return FE_OK;
  CUDA_TRY(CU(cuDevicePrimaryCtxRetain, out_context, device->id));
  if (atomic_exchange(&device->context, *out_context)) cu.cuDevicePrimaryCtxRelease(device->id);
  return FE_OK;
}

bool cuda_is_dormant(fe_drv_device *device) {
  unsigned flags;
  int is_active;
  return !device->context &&
         cu.cuDevicePrimaryCtxGetState(device->id, &flags, &is_active) == CUDA_SUCCESS &&
         !is_active;
}

fe_status cuda_enter(fe_drv_device *device, bool is_relaxed, cuda_visit *out_visit) {
  *out_visit = (cuda_visit){.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
  CUcontext wanted, current;
  CUDA_TRY(cuda_context(device, &wanted));
  CUDA_TRY(CU(cuCtxGetCurrent, &current));
  if (current != wanted) {
    CUDA_TRY(CU(cuCtxPushCurrent, wanted));
    out_visit->is_pushed = true;
  }
  if (is_relaxed) {
    CUDA_TRY(CU(cuThreadExchangeStreamCaptureMode, &out_visit->mode));
    out_visit->is_relaxed = true;
  }
  return FE_OK;
}

fe_status cuda_leave(cuda_visit *visit, fe_status status) {
  CUcontext popped;
  if (visit->is_relaxed) cu.cuThreadExchangeStreamCaptureMode(&visit->mode);
  if (visit->is_pushed) cu.cuCtxPopCurrent(&popped);
  return status;
}

fe_status cuda_synchronize(fe_drv_device *device) {
  if (cuda_is_dormant(device)) return FE_OK;
  pthread_rwlock_rdlock(&device->capture_lock);
  const fe_status status = ON_DEVICE(device, cuda_check(cu.cuCtxSynchronize(), "cuCtxSynchronize"));
  pthread_rwlock_unlock(&device->capture_lock);
  return status;
}
