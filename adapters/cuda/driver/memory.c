/* Device, managed, pinned and virtual memory. */
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "blocks.h"
#include "driver/driver.h"
#include "values.h"

/* CUDA backs large allocations with whole pages, and packs small ones. */
#define LARGEST_PACKED_BYTES ((size_t)1 << 20)
#define PACKING_BYTES 512

typedef enum region_kind { ALLOCATED, MANAGED, RESERVED, PINNED, REGISTERED } region_kind;

typedef struct region {
  CUdeviceptr start;
  size_t size_bytes, claimed_bytes;
  region_kind kind;
  fe_device *device;
  bool is_outside; /* Of PyTorch's allocator. */
} region;

typedef struct page {
  fe_device *device;
  size_t size_bytes;
} page;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *regions;

static size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

static size_t whole_pages(const fe_device *device, size_t size_bytes) {
  return round_up(size_bytes, fe_device_properties(device)->page_bytes);
}

/* Regions that overlap are equal. */
static int compare_regions(const void *left, const void *right) {
  const region *a = left, *b = right;
  return a->start + a->size_bytes <= b->start ? -1 : b->start + b->size_bytes <= a->start;
}

/* Ferrule's own allocator takes its memory straight from the runtime. Each page passes for one
 * allocation. */
static bool find_runtime_page(CUdeviceptr address, region *out_region) {
  fe_device *owner;
  if (fe_memory_owner(address, &owner) != FE_OK) return false;
  const size_t page_bytes = fe_device_properties(owner)->page_bytes;
  *out_region = (region){address - address % page_bytes, page_bytes, .kind = ALLOCATED, owner};
  return true;
}

static bool find_region(CUdeviceptr address, region *out_region) {
  pthread_mutex_lock(&lock);
  region *const *found =
      (region **)tfind(&(region){address, .size_bytes = 1}, &regions, compare_regions);
  if (found) *out_region = **found;
  pthread_mutex_unlock(&lock);
  return found || find_runtime_page(address, out_region);
}

static CUresult add_region(region added) {
  region *copy = malloc(sizeof *copy);
  if (!copy) return CUDA_ERROR_OUT_OF_MEMORY;
  *copy = added;
  pthread_mutex_lock(&lock);
  region *const *kept = (region **)tsearch(copy, &regions, compare_regions);
  const bool is_added = kept && *kept == copy;
  pthread_mutex_unlock(&lock);
  if (is_added) return CUDA_SUCCESS; /* NOLINT(clang-analyzer-unix.Malloc): the tree has it. */
  free(copy);
  return kept ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_OUT_OF_MEMORY;
}

/* `kinds` has a bit for each that the region may be. */
static bool remove_region(CUdeviceptr start, unsigned kinds, region *out_region) {
  const region key = {start, .size_bytes = 1};
  pthread_mutex_lock(&lock);
  region *const *found = (region **)tfind(&key, &regions, compare_regions);
  region *removed =
      found && (*found)->start == start && kinds >> (*found)->kind & 1 ? *found : NULL;
  if (removed) {
    *out_region = *removed;
    tdelete(&key, &regions, compare_regions);
  }
  pthread_mutex_unlock(&lock);
  free(removed);
  return removed;
}

bool is_device_memory(const void *pointer) {
  region found;
  return find_region((uintptr_t)pointer, &found) && found.kind < PINNED;
}

/* The tally hears from PyTorch's allocator itself, and must be told of what others take. */
static bool is_called_by_allocator(void) {
  void *frames[8];
  Dl_info place;
  for (int i = 0, count = backtrace(frames, COUNT_OF(frames)); i < count; i++) {
    if (!dladdr(frames[i], &place)) break;
    if (!strstr(place.dli_fname, "libferrule_cuda")) return strstr(place.dli_fname, "libc10_cuda");
  }
  return false;
}

static CUresult claim(const region *it, int64_t change_bytes) {
  if (it->is_outside)
    return claim_outside(it->device, "other code's cudaMalloc", change_bytes, false);
  return result_of(fe_foreign_claim(it->device, change_bytes));
}

static void give_back(const region *held) {
  fe_block_end(held->start);
  fe_values_mark(pointer_to(held->start), held->start ? held->size_bytes : 0, FE_UNKNOWN);
  fe_foreign_release(held->device, held->start, whole_pages(held->device, held->size_bytes));
  claim(held, -(int64_t)held->claimed_bytes);
}

static CUresult take(region_kind kind, size_t size_bytes, CUdeviceptr *out_address) {
  region taken = {.size_bytes = size_bytes, .kind = kind};
  TRY(current_device(&taken.device));
  if (!size_bytes) return CUDA_ERROR_INVALID_VALUE;
  if (size_bytes > INT64_MAX / 2) return CUDA_ERROR_OUT_OF_MEMORY;
  const size_t paged_bytes = whole_pages(taken.device, size_bytes);
  if (kind == ALLOCATED) {
    taken.claimed_bytes =
        size_bytes > LARGEST_PACKED_BYTES ? paged_bytes : round_up(size_bytes, PACKING_BYTES);
    taken.is_outside = !is_called_by_allocator();
    TRY(claim(&taken, (int64_t)taken.claimed_bytes));
  }
  fe_addr address = 0;
  CUresult result = result_of(fe_foreign_reserve(taken.device, paged_bytes, &address));
  *out_address = taken.start = address;
  if (!result) result = add_region(taken);
  if (taken.is_outside || kind == MANAGED) fe_block_begin(address, result ? 0 : size_bytes);
  if (result) give_back(&taken);
  return result;
}

static CUresult release(CUdeviceptr address, unsigned kinds) {
  region removed;
  if (!remove_region(address, kinds, &removed)) return CUDA_ERROR_INVALID_VALUE;
  if (removed.kind == ALLOCATED) fe_forecast_call(FE_CALL_FREE, removed.size_bytes);
  UNTIMED;
  give_back(&removed);
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *out_free_bytes, size_t *out_total_bytes) {
  fe_device *device;
  uint64_t free_bytes, total_bytes;
  TRY(current_device(&device));
  TRY(result_of(fe_device_memory(device, &free_bytes, &total_bytes)));
  if (out_free_bytes) *out_free_bytes = free_bytes;
  if (out_total_bytes) *out_total_bytes = total_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out_address, size_t size_bytes) {
  fe_forecast_pause();
  const CUresult result = take(ALLOCATED, size_bytes, out_address);
  fe_forecast_resume();
  if (!result) fe_forecast_call(FE_CALL_ALLOCATE, size_bytes);
  return result;
}

/* The driver moves it to the host when the card is full, so it cannot make a job fail to fit. */
CUresult cuMemAllocManaged(CUdeviceptr *out_address, size_t size_bytes, unsigned flags) {
  (void)flags;
  fe_tally_note(FE_NOTE_ASSUMED, "managed memory is paged out, and takes none of the card's",
                false);
  return take(MANAGED, size_bytes, out_address);
}

CUresult cuMemFree(CUdeviceptr address) {
  return address ? release(address, 1 << ALLOCATED | 1 << MANAGED) : CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *out_start, size_t *out_bytes, CUdeviceptr address) {
  region found;
  if (!find_region(address, &found)) return CUDA_ERROR_NOT_FOUND;
  if (out_start) *out_start = found.start;
  if (out_bytes) *out_bytes = found.size_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **out_pointer, size_t size_bytes, unsigned flags) {
  (void)flags;
  fe_device *device;
  TRY(current_device(&device));
  *out_pointer = NULL;
  if (!size_bytes) return CUDA_SUCCESS;
  void *start = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  const CUresult result = add_region((region){(uintptr_t)start, size_bytes, 0, PINNED, device});
  if (result) munmap(start, size_bytes);
  *out_pointer = result ? NULL : start;
  fe_forecast_call(FE_CALL_PIN, size_bytes);
  return result;
}

CUresult cuMemAllocHost(void **out_pointer, size_t size_bytes) {
  return cuMemHostAlloc(out_pointer, size_bytes, 0);
}

CUresult cuMemFreeHost(void *pointer) {
  region removed;
  if (!pointer) return CUDA_SUCCESS;
  if (!remove_region((uintptr_t)pointer, 1 << PINNED, &removed)) return CUDA_ERROR_INVALID_VALUE;
  munmap(pointer, removed.size_bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *pointer, size_t size_bytes, unsigned flags) {
  (void)flags;
  fe_device *device;
  TRY(current_device(&device));
  if (!pointer || !size_bytes) return CUDA_ERROR_INVALID_VALUE;
  fe_forecast_call(FE_CALL_PIN, size_bytes);
  return add_region((region){(uintptr_t)pointer, size_bytes, 0, REGISTERED, device});
}

CUresult cuMemHostUnregister(void *pointer) {
  region removed;
  return remove_region((uintptr_t)pointer, 1 << REGISTERED, &removed)
             ? CUDA_SUCCESS
             : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *out_address, void *pointer, unsigned flags) {
  region found;
  *out_address = (uintptr_t)pointer;
  return !flags && find_region(*out_address, &found) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* A region without a device is memory that CUDA has never heard of. */
static CUresult describe(const region *found, CUpointer_attribute attribute, CUdeviceptr address,
                         void *out_value) {
  const bool is_host = found->kind >= PINNED;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      *(CUcontext *)out_value = (CUcontext)found->device;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      *(unsigned *)out_value = !found->device ? 0
                               : is_host      ? CU_MEMORYTYPE_HOST
                                              : CU_MEMORYTYPE_DEVICE;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      *(CUdeviceptr *)out_value = found->device ? address : 0;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      *(CUdeviceptr *)out_value = is_host || found->kind == MANAGED ? address : 0;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      *(bool *)out_value = found->kind == MANAGED;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      *(int *)out_value = found->device ? fe_device_index(found->device) : CU_DEVICE_INVALID;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      *(CUdeviceptr *)out_value = found->start;
      return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      *(size_t *)out_value = found->size_bytes;
      return CUDA_SUCCESS;
    default:
      return fe_dry_refuse("that attribute of cuPointerGetAttribute", CUDA_ERROR_NOT_SUPPORTED);
  }
}

CUresult cuPointerGetAttribute(void *out_value, CUpointer_attribute attribute,
                               CUdeviceptr address) {
  region found;
  if (!find_region(address, &found)) return CUDA_ERROR_INVALID_VALUE;
  return describe(&found, attribute, address, out_value);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out_values,
                                CUdeviceptr address) {
  region found = {0};
  find_region(address, &found);
  for (unsigned i = 0; i < count; i++) TRY(describe(&found, attributes[i], address, out_values[i]));
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *out_bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
  (void)option;
  fe_device *device;
  TRY(find_device(properties->location.id, &device));
  *out_bytes = fe_device_properties(device)->page_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *out_address, size_t size_bytes, size_t alignment_bytes,
                             CUdeviceptr hint, unsigned long long flags) {
  (void)alignment_bytes, (void)hint;
  return flags ? CUDA_ERROR_INVALID_VALUE : take(RESERVED, size_bytes, out_address);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size_bytes) {
  (void)size_bytes;
  return release(address, 1 << RESERVED);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out_handle, size_t size_bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
  fe_device *device;
  TRY(find_device(properties->location.id, &device));
  if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC) return CUDA_ERROR_NOT_SUPPORTED;
  if (flags || !size_bytes || size_bytes > INT64_MAX ||
      size_bytes != whole_pages(device, size_bytes)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  page *created = malloc(sizeof *created);
  if (!created) return CUDA_ERROR_OUT_OF_MEMORY;
  *created = (page){device, size_bytes};
  const CUresult result = result_of(fe_foreign_claim(device, (int64_t)size_bytes));
  *out_handle = result ? 0 : (uintptr_t)created;
  if (result) free(created);
  if (!result) fe_forecast_call(FE_CALL_ALLOCATE, size_bytes);
  return result; /* NOLINT(clang-analyzer-unix.Malloc): the handle is its address. */
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  page *released = pointer_to(handle);
  if (!released) return CUDA_ERROR_INVALID_VALUE;
  fe_forecast_call(FE_CALL_FREE, released->size_bytes);
  fe_foreign_claim(released->device, -(int64_t)released->size_bytes);
  free(released);
  return CUDA_SUCCESS;
}

static CUresult check_reserved(CUdeviceptr address, size_t size_bytes) {
  region found;
  const bool is_inside = find_region(address, &found) && found.kind == RESERVED &&
                         size_bytes <= found.start + found.size_bytes - address;
  return is_inside ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemMap(CUdeviceptr address, size_t size_bytes, size_t offset_bytes,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  return offset_bytes || !handle || flags ? CUDA_ERROR_INVALID_VALUE
                                          : check_reserved(address, size_bytes);
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size_bytes) {
  TRY(check_reserved(address, size_bytes));
  fe_values_mark(pointer_to(address), size_bytes, FE_UNKNOWN);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size_bytes, const CUmemAccessDesc *access,
                        size_t count) {
  return access && count ? check_reserved(address, size_bytes) : CUDA_ERROR_INVALID_VALUE;
}
