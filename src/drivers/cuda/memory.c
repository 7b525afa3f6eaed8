/* Segments, pinned memory, pages, and other devices' access to them. */
#include <search.h>
#include <stdlib.h>

#include "entries.h"

typedef struct mapping {
  CUdeviceptr address;
  size_t size_bytes;
} mapping;

_Static_assert(sizeof(CUmemGenericAllocationHandle) == sizeof(fe_drv_page *), "a page is a handle");

/* CUDA documents an alignment of 256 bytes and gives 512, which the core checks. */
fe_status cuda_allocate(fe_drv_device *device, size_t size_bytes, fe_addr *out_address) {
  CUdeviceptr address = 0;
  CUDA_TRY(ON_DEVICE(device, CU(cuMemAlloc, &address, size_bytes)));
  *out_address = address;
  return FE_OK;
}

void cuda_free(fe_drv_device *device, fe_addr address, size_t size_bytes) {
  (void)size_bytes;
  RELEASE_ON(device, cu.cuMemFree(address));
}

fe_status cuda_free_memory(fe_drv_device *device, uint64_t *out_bytes) {
  size_t free_bytes = 0, total_bytes;
  CUDA_TRY(ON_DEVICE(device, CU(cuMemGetInfo, &free_bytes, &total_bytes)));
  *out_bytes = free_bytes;
  return FE_OK;
}

fe_status cuda_pinned_allocate(fe_drv_device *device, size_t size_bytes, void **out_pointer) {
  const fe_status status =
      ON_DEVICE(device, CU(cuMemHostAlloc, out_pointer, size_bytes, CU_MEMHOSTALLOC_PORTABLE));
  return status == FE_NO_DEVICE_MEMORY ? FE_NO_HOST_MEMORY : status;
}

void cuda_pinned_free(fe_drv_device *device, void *pointer, size_t size_bytes) {
  (void)size_bytes;
  RELEASE_ON(device, cu.cuMemFreeHost(pointer));
}

fe_status cuda_address_reserve(fe_drv_device *device, size_t size_bytes, fe_addr *out_address) {
  CUdeviceptr address = 0;
  CUDA_TRY(
      ON_DEVICE(device, CU(cuMemAddressReserve, &address, size_bytes, device->page_bytes, 0, 0)));
  *out_address = address;
  return FE_OK;
}

void cuda_address_release(fe_drv_device *device, fe_addr address, size_t size_bytes) {
  RELEASE_ON(device, cu.cuMemAddressFree(address, size_bytes));
}

fe_status cuda_page_create(fe_drv_device *device, size_t size_bytes, fe_drv_page **out_page) {
  /* NCCL hands tensors' memory to network cards, and PyTorch to other processes, as they may with
   * any from cuMemAlloc. */
  const CUmemAllocationProp kind = {
      .type = CU_MEM_ALLOCATION_TYPE_PINNED,
      .requestedHandleTypes = device->has_shareable_pages ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                          : CU_MEM_HANDLE_TYPE_NONE,
      .location = device->readers[0].location,
      .allocFlags.gpuDirectRDMACapable = device->has_rdma_pages};
  CUmemGenericAllocationHandle handle = 0;
  CUDA_TRY(ON_DEVICE(device, CU(cuMemCreate, &handle, size_bytes, &kind, 0)));
  *out_page = (fe_drv_page *)(uintptr_t)handle; /* NOLINT(performance-no-int-to-ptr) */
  return FE_OK;
}

void cuda_page_destroy(fe_drv_device *device, fe_drv_page *page) {
  RELEASE_ON(device, cu.cuMemRelease((uintptr_t)page));
}

static int compare(const void *a, const void *b) {
  const mapping *first = a, *second = b;
  return (first->address > second->address) - (first->address < second->address);
}

/* A new mapping is closed to every device, its own included. */
static fe_status map(fe_drv_device *device, mapping *place, fe_drv_page *page) {
  CUDA_TRY(CU(cuMemMap, place->address, place->size_bytes, 0, (uintptr_t)page, 0));
  pthread_mutex_lock(&device->lock);
  fe_status status =
      CU(cuMemSetAccess, place->address, place->size_bytes, device->readers, device->reader_count);
  if (status == FE_OK && !tsearch(place, &device->mappings, compare)) {
    status = cuda_no_memory("a mapping");
  }
  pthread_mutex_unlock(&device->lock);
  if (status != FE_OK) cu.cuMemUnmap(place->address, place->size_bytes);
  return status;
}

fe_status cuda_page_map(fe_drv_device *device, fe_addr address, size_t size_bytes,
                        fe_drv_page *page) {
  mapping *place = malloc(sizeof *place);
  if (!place) return cuda_no_memory("a mapping");
  *place = (mapping){address, size_bytes};
  const fe_status status = ON_DEVICE(device, map(device, place, page));
  if (status != FE_OK) free(place);
  return status; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it. */
}

void cuda_page_unmap(fe_drv_device *device, fe_addr address, size_t size_bytes) {
  const mapping key = {address, size_bytes};
  pthread_mutex_lock(&device->lock);
  mapping *const *found = (mapping *const *)tfind(&key, &device->mappings, compare);
  mapping *place = found ? *found : NULL;
  tdelete(&key, &device->mappings, compare);
  pthread_mutex_unlock(&device->lock);
  free(place);
  RELEASE_ON(device, cu.cuMemUnmap(address, size_bytes));
}

typedef struct grant {
  CUmemAccessDesc reader;
  fe_status status;
} grant;

static void grant_mapping(const void *node, VISIT order, void *context) {
  const mapping *place = *(mapping *const *)node;
  grant *work = context;
  if (work->status != FE_OK || (order != postorder && order != leaf)) return;
  work->status = CU(cuMemSetAccess, place->address, place->size_bytes, &work->reader, 1);
}

/* Peer access covers only what cuMemAlloc gives. Each mapping must be opened by itself. */
static fe_status grant_pages(fe_drv_device *owner, const fe_drv_device *device) {
  grant work = {device->readers[0], FE_OK};
  pthread_mutex_lock(&owner->lock);
  bool is_known = false;
  for (size_t i = 0; i < owner->reader_count; i++) {
    is_known |= owner->readers[i].location.id == device->id;
  }
  if (!is_known) {
    twalk_r(owner->mappings, grant_mapping, &work);
    if (work.status == FE_OK) owner->readers[owner->reader_count++] = work.reader;
  }
  pthread_mutex_unlock(&owner->lock);
  return work.status;
}

static fe_status grant_segments(CUcontext owner) {
  const CUresult result = cu.cuCtxEnablePeerAccess(owner, 0);
  if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return FE_OK;
  return cuda_check(result, "cuCtxEnablePeerAccess");
}

fe_status cuda_peer_enable(fe_drv_device *device, fe_drv_device *owner) {
  int is_linked;
  CUDA_TRY(CU(cuDeviceCanAccessPeer, &is_linked, device->id, owner->id));
  if (!is_linked) {
    return cuda_core->fail(FE_UNSUPPORTED, "GPU %d cannot reach the memory of GPU %d", device->id,
                           owner->id);
  }
  CUcontext context;
  CUDA_TRY(cuda_context(owner, &context));
  CUDA_TRY(ON_DEVICE(device, grant_segments(context)));
  return ON_DEVICE(owner, grant_pages(owner, device));
}
