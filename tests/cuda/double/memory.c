/* Allocations, pinned memory and virtual memory. Pages are parts of one sparse file, so that two
 * mappings of a page really are the same bytes. */
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

#define LAZY (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

typedef struct page {
  CUcontext home;
  size_t size_bytes;
  off_t offset_bytes;
  int holder_count; /* Its handle, and each mapping. */
  int retain_count; /* Of its handle, beyond the first. */
  int lenders_file; /* 0 unless it is another process's. */
  bool is_shareable;
} page;

typedef struct region {
  range bytes;
  CUcontext home;
  page *page;       /* Of a mapping. */
  unsigned readers; /* Of a mapping. */
} region;

static void *allocations, *pinned, *reservations, *mappings;

/* Regions that overlap are equal. */
static int compare(const void *a, const void *b) {
  const range *first = a, *second = b;
  if (first->address + first->size_bytes <= second->address) return -1;
  return first->address >= second->address + second->size_bytes;
}

static region *find(void **tree, CUdeviceptr address, size_t size_bytes) {
  region *const *found = (region *const *)tfind(&(range){address, size_bytes}, tree, compare);
  return found ? *found : NULL;
}

static region *find_start(void **tree, CUdeviceptr address) {
  region *found = find(tree, address, 1);
  return found && found->bytes.address == address ? found : NULL;
}

static void add(void **tree, region value) {
  region *kept = malloc(sizeof *kept);
  if (!kept) abort();
  *kept = value;
  if (!tsearch(kept, tree, compare)) abort();
  model.live_count++;
}

static void discard(void **tree, region *it) {
  tdelete(it, tree, compare);
  free(it);
  model.live_count--;
}

static CUresult add_fresh(void **tree, size_t size_bytes, size_t alignment, int protection,
                          CUdeviceptr *out_address) {
  const size_t host_page_bytes = (size_t)getpagesize();
  const size_t kept_bytes = (size_bytes + host_page_bytes - 1) & -host_page_bytes;
  char *start = mmap(NULL, kept_bytes + alignment, protection, LAZY, -1, 0);
  if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  const size_t lead_bytes = -(uintptr_t)start % alignment;
  if (lead_bytes) munmap(start, lead_bytes);
  munmap(start + lead_bytes + kept_bytes, alignment - lead_bytes);
  *out_address = (uintptr_t)start + lead_bytes;
  add(tree, (region){{*out_address, size_bytes}, .home = context_current()});
  return CUDA_SUCCESS;
}

static void discard_fresh(void **tree, region *it) {
  munmap(pointer_to(it->bytes.address), it->bytes.size_bytes);
  discard(tree, it);
}

bool memory_is_pinned(const void *pointer) { return find(&pinned, (uintptr_t)pointer, 1) != NULL; }

/* With a null context, any device will do, as for a copy between peers. */
bool memory_is_reachable(CUcontext context, range bytes) {
  const CUdeviceptr end = bytes.address + bytes.size_bytes;
  const region *it = find(&allocations, bytes.address, 1);
  if (it) {
    return end <= it->bytes.address + it->bytes.size_bytes &&
           (!context || it->home == context || context->peers >> it->home->ordinal & 1);
  }
  for (CUdeviceptr next = bytes.address; next < end;) {
    it = find(&mappings, next, 1);
    if (!it || !(it->readers & (context ? 1U << context->ordinal : ~0U))) return false;
    next = it->bytes.address + it->bytes.size_bytes;
  }
  return true;
}

bool double_can_reach(int ordinal, CUdeviceptr address, size_t size_bytes) {
  pthread_mutex_lock(&model.lock);
  const bool can = memory_is_reachable(&model.contexts[ordinal], (range){address, size_bytes});
  pthread_mutex_unlock(&model.lock);
  return can;
}

CUresult cuMemGetInfo(size_t *out_free_bytes, size_t *out_total_bytes) {
  ENTER(NEEDS_CONTEXT | IS_UNSAFE);
  *out_free_bytes = model.total_bytes - context_current()->used_bytes;
  *out_total_bytes = model.total_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out_address, size_t size_bytes) {
  ENTER(NEEDS_CONTEXT | IS_UNSAFE);
  RULE(size_bytes, CUDA_ERROR_INVALID_VALUE, "the size must not be 0");
  CUcontext context = context_current();
  if (size_bytes > model.total_bytes - context->used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  TRY(add_fresh(&allocations, size_bytes, GRANULE_BYTES, PROT_READ | PROT_WRITE, out_address));
  context->used_bytes += size_bytes;
  return CUDA_SUCCESS;
}

/* It "may" wait for the device, so the caller can neither count on that nor be caught by it. */
CUresult cuMemFree(CUdeviceptr address) {
  ENTER(NEEDS_CONTEXT | IS_UNSAFE);
  region *it = find_start(&allocations, address);
  RULE(it, CUDA_ERROR_INVALID_VALUE, "the address must come from cuMemAlloc");
  RULE(!queues_touch(it->bytes), CUDA_ERROR_INVALID_VALUE, "queued work still uses the memory");
  TRY(context_drain(it->home));
  it->home->used_bytes -= it->bytes.size_bytes;
  discard_fresh(&allocations, it);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **out_pointer, size_t size_bytes, unsigned flags) {
  ENTER(NEEDS_CONTEXT | IS_UNSAFE);
  RULE(flags == CU_MEMHOSTALLOC_PORTABLE, CUDA_ERROR_INVALID_VALUE, "every context must see it");
  if (size_bytes > (size_t)16 << 30) return CUDA_ERROR_OUT_OF_MEMORY;
  CUdeviceptr address;
  TRY(add_fresh(&pinned, size_bytes, GRANULE_BYTES, PROT_READ | PROT_WRITE, &address));
  *out_pointer = pointer_to(address);
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer) {
  ENTER(NEEDS_CONTEXT | IS_UNSAFE);
  region *it = find_start(&pinned, (uintptr_t)pointer);
  RULE(it, CUDA_ERROR_INVALID_VALUE, "the pointer must come from cuMemHostAlloc");
  RULE(!queues_touch(it->bytes), CUDA_ERROR_INVALID_VALUE, "queued work still uses the memory");
  discard_fresh(&pinned, it);
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetFlags(unsigned *out_flags, void *pointer) {
  ENTER(NEEDS_CONTEXT);
  *out_flags = CU_MEMHOSTALLOC_PORTABLE;
  return memory_is_pinned(pointer) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult check_location(CUmemLocation location) {
  RULE(model.has_pages, CUDA_ERROR_NOT_SUPPORTED, "the device has no virtual memory");
  RULE(location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id >= 0 &&
           location.id < model.device_count,
       CUDA_ERROR_INVALID_DEVICE, "the location must be a device");
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *out_bytes, const CUmemAllocationProp *kind,
                                       CUmemAllocationGranularity_flags option) {
  (void)option;
  ENTER(0);
  *out_bytes = GRANULE_BYTES;
  return check_location(kind->location);
}

CUresult cuMemAddressReserve(CUdeviceptr *out_address, size_t size_bytes, size_t alignment,
                             CUdeviceptr hint, unsigned long long flags) {
  ENTER(IS_UNSAFE);
  RULE(size_bytes && !((size_bytes | hint) % GRANULE_BYTES) && !(alignment & (alignment - 1)) &&
           !flags,
       CUDA_ERROR_INVALID_VALUE, "the size must be whole granules, and the alignment a power of 2");
  alignment = alignment > GRANULE_BYTES ? alignment : GRANULE_BYTES;
  return add_fresh(&reservations, size_bytes, alignment, PROT_NONE, out_address);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size_bytes) {
  ENTER(IS_UNSAFE);
  region *it = find_start(&reservations, address);
  RULE(it && it->bytes.size_bytes == size_bytes, CUDA_ERROR_INVALID_VALUE,
       "the range must be exactly a reservation");
  RULE(!find(&mappings, address, size_bytes), CUDA_ERROR_INVALID_VALUE,
       "the range must not be mapped");
  discard_fresh(&reservations, it);
  return CUDA_SUCCESS;
}

static int page_file(void) {
  static int file = -1;
  if (file < 0) file = memfd_create("pages", MFD_CLOEXEC);
  return file;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out_handle, size_t size_bytes,
                     const CUmemAllocationProp *kind, unsigned long long flags) {
  static off_t file_bytes;
  ENTER(IS_UNSAFE);
  TRY(check_location(kind->location));
  RULE(size_bytes && !(size_bytes % GRANULE_BYTES) && !flags &&
           kind->type == CU_MEM_ALLOCATION_TYPE_PINNED,
       CUDA_ERROR_INVALID_VALUE, "a page is pinned, and whole granules");
  CUcontext home = &model.contexts[kind->location.id];
  TRY(home->fault);
  if (size_bytes > model.total_bytes - home->used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  if (ftruncate(page_file(), file_bytes + (off_t)size_bytes) != 0) abort();
  page *made = object_create(PAGE, sizeof *made);
  *made =
      (page){home, size_bytes, file_bytes, 1,
             .is_shareable = kind->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
  file_bytes += (off_t)size_bytes;
  home->used_bytes += size_bytes;
  *out_handle = (uintptr_t)made;
  return CUDA_SUCCESS;
}

static void let_go(page *it) {
  if (--it->holder_count) return;
  if (it->lenders_file) {
    close(it->lenders_file);
  } else {
    it->home->used_bytes -= it->size_bytes;
    (void)!fallocate(page_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, it->offset_bytes,
                     (off_t)it->size_bytes);
  }
  free(it);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER(IS_UNSAFE);
  RULE(object_is(PAGE, pointer_to(handle)), CUDA_ERROR_INVALID_VALUE, "the handle must be live");
  page *it = pointer_to(handle);
  if (it->retain_count--) return CUDA_SUCCESS;
  object_retire(it);
  let_go(it);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *out_start, size_t *out_bytes, CUdeviceptr address) {
  ENTER(NEEDS_CONTEXT);
  const region *it = find(&mappings, address, 1) ?: find(&allocations, address, 1);
  if (!it) return CUDA_ERROR_NOT_FOUND;
  *out_start = it->bytes.address;
  *out_bytes = it->bytes.size_bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *out_handle, void *pointer) {
  ENTER(IS_UNSAFE);
  const region *it = find(&mappings, (uintptr_t)pointer, 1);
  RULE(it && object_is(PAGE, it->page), CUDA_ERROR_INVALID_VALUE, "the address must be mapped");
  it->page->retain_count++;
  *out_handle = (uintptr_t)it->page;
  return CUDA_SUCCESS;
}

/* A descriptor's position says where its page is, and above that how many granules it has. */
#define GRANULES_SHIFT 40

CUresult cuMemExportToShareableHandle(void *out_file, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  ENTER(IS_UNSAFE);
  const page *it = pointer_to(handle);
  RULE(object_is(PAGE, pointer_to(handle)) && it->is_shareable && !flags &&
           type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
       CUDA_ERROR_INVALID_VALUE, "the page must have been made for that kind of handle");
  char path[64];
  snprintf(path, sizeof path, "/proc/self/fd/%d", page_file());
  const int file = *(int *)out_file = open(path, O_RDWR | O_CLOEXEC);
  const off_t position = it->offset_bytes | (off_t)(it->size_bytes / GRANULE_BYTES)
                                                << GRANULES_SHIFT;
  return file < 0 || lseek(file, position, SEEK_SET) < 0 ? CUDA_ERROR_OPERATING_SYSTEM
                                                         : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *out_handle, void *file,
                                        CUmemAllocationHandleType type) {
  ENTER(NEEDS_CONTEXT | IS_UNSAFE);
  const off_t position = lseek((int)(uintptr_t)file, 0, SEEK_CUR);
  RULE(position > 0 && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_INVALID_VALUE,
       "the descriptor must be a page's");
  page *made = object_create(PAGE, sizeof *made);
  *made =
      (page){context_current(), (size_t)(position >> GRANULES_SHIFT) * GRANULE_BYTES,
             position % ((off_t)1 << GRANULES_SHIFT), 1, .lenders_file = dup((int)(uintptr_t)file)};
  *out_handle = (uintptr_t)made;
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size_bytes, size_t offset_bytes,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  ENTER(IS_UNSAFE);
  page *it = pointer_to(handle);
  const region *room = find(&reservations, address, 1);
  RULE(object_is(PAGE, it), CUDA_ERROR_INVALID_VALUE, "the handle must be live");
  RULE(!(address % GRANULE_BYTES) && size_bytes == it->size_bytes && !offset_bytes && !flags,
       CUDA_ERROR_INVALID_VALUE, "a page is mapped whole, at a multiple of the granule");
  RULE(room && address + size_bytes <= room->bytes.address + room->bytes.size_bytes,
       CUDA_ERROR_INVALID_VALUE, "the range must lie in one reservation");
  RULE(!find(&mappings, address, size_bytes), CUDA_ERROR_INVALID_VALUE,
       "the range must not be mapped");
  if (mmap(pointer_to(address), size_bytes, PROT_NONE, MAP_SHARED | MAP_FIXED,
           it->lenders_file ?: page_file(), it->offset_bytes) == MAP_FAILED) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  it->holder_count++;
  add(&mappings, (region){{address, size_bytes}, .home = it->home, .page = it});
  return CUDA_SUCCESS;
}

/* It waits for no stream. */
CUresult cuMemUnmap(CUdeviceptr address, size_t size_bytes) {
  ENTER(IS_UNSAFE);
  region *it = find_start(&mappings, address);
  RULE(it && it->bytes.size_bytes == size_bytes, CUDA_ERROR_INVALID_VALUE,
       "the range must be exactly a mapping");
  RULE(!queues_touch(it->bytes), CUDA_ERROR_INVALID_VALUE, "queued work still uses the memory");
  if (mmap(pointer_to(address), size_bytes, PROT_NONE, LAZY | MAP_FIXED, -1, 0) == MAP_FAILED) {
    abort();
  }
  let_go(it->page);
  discard(&mappings, it);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size_bytes, const CUmemAccessDesc *readers,
                        size_t reader_count) {
  ENTER(IS_UNSAFE);
  for (CUdeviceptr next = address; next < address + size_bytes;) {
    region *it = find_start(&mappings, next);
    RULE(it, CUDA_ERROR_INVALID_VALUE, "the range must be wholly mapped");
    for (size_t i = 0; i < reader_count; i++) {
      TRY(check_location(readers[i].location));
      RULE(model.has_peers || readers[i].location.id == it->home->ordinal,
           CUDA_ERROR_INVALID_DEVICE, "only a peer can be given access");
      if (readers[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
        it->readers |= 1U << readers[i].location.id;
      }
    }
    next += it->bytes.size_bytes;
  }
  return mprotect(pointer_to(address), size_bytes, PROT_READ | PROT_WRITE) == 0
             ? CUDA_SUCCESS
             : CUDA_ERROR_OUT_OF_MEMORY;
}
