/* Loads and stores, none of which leaves the tensor that its pointer came from. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "launch.h"
#include "ops/math/isa.h"

/* So many items are moved at once, if they are neighbours. */
#define RUN 16

/* For a pointer of no known origin. */
static bool find_anywhere(tt_worker *worker, uint64_t address, size_t size_bytes,
                          tt_region *out_region) {
  const tt_launch *launch = worker->launch;
  if (!fe_device_properties(launch->device)->is_host_addressable) return false;
  for (int i = 0; i < TT_REMEMBERED_BLOCKS; i++) {
    if (tt_region_holds(*out_region = worker->blocks[i], address, size_bytes)) return true;
  }
  size_t block_bytes;
  if (fe_memory_find_block(launch->device, address, &out_region->start, &block_bytes) == FE_OK) {
    out_region->size_bytes = block_bytes;
    worker->blocks[worker->found_count++ % TT_REMEMBERED_BLOCKS] = *out_region;
    return true;
  }
  /* A graph goes on using tensors that were freed as it was captured. */
  fe_device *owner;
  *out_region = (tt_region){address, size_bytes};
  return fe_pinned_contains(tt_memory_at(address)) ||
         (launch->request->is_captured && fe_memory_owner(address, &owner) == FE_OK);
}

static _Noreturn void report_stray(tt_program *program, const tt_access *access, uint64_t address,
                                   const char *verb, bool may_be_anywhere) {
  const tt_launch *launch = tt_worker_of(program)->launch;
  const tt_site *site = access->site;
  char cause[384];
  if (may_be_anywhere || !site->origin_count) {
    snprintf(cause, sizeof cause, "%s address 0x%" PRIx64 ", which is in %s", verb, address,
             fe_device_properties(launch->device)->is_host_addressable
                 ? "no live tensor"
                 : "none of its arguments. On this driver a kernel can reach only those");
  } else {
    const int origin = site->origins[0];
    const tt_region storage = launch->storages[origin];
    const int64_t item_bytes = (int64_t)access->item_bytes;
    snprintf(
        cause, sizeof cause,
        "%s element %" PRId64 " of `%s`, whose storage has %" PRId64 " elements from there on",
        verb, (int64_t)(address - program->pointers[origin]) / item_bytes,
        launch->request->kernel->pointer_names[origin],
        (int64_t)(storage.start + storage.size_bytes - program->pointers[origin]) / item_bytes);
  }
  tt_fail(program, site, FE_FAULT_ILLEGAL_ADDRESS, cause);
}

tt_region tt_locate(tt_program *program, const tt_access *access, uint64_t address,
                    const char *verb) {
  tt_worker *worker = tt_worker_of(program);
  const tt_launch *launch = worker->launch;
  if (address & (access->item_bytes - 1)) {
    char cause[128];
    snprintf(cause, sizeof cause, "%s %zu bytes at the misaligned address 0x%" PRIx64, verb,
             access->item_bytes, address);
    tt_fail(program, access->site, FE_FAULT_ILLEGAL_ADDRESS, cause);
  }
  bool may_be_anywhere = false;
  for (int i = 0; i < access->site->origin_count; i++) {
    const int origin = access->site->origins[i];
    if (origin == TT_ANYWHERE || launch->request->pointers[origin].storage_bytes < 0) {
      may_be_anywhere = true;
    } else if (tt_region_holds(launch->storages[origin], address, access->item_bytes)) {
      return launch->storages[origin];
    }
  }
  tt_region found;
  if (may_be_anywhere && find_anywhere(worker, address, access->item_bytes, &found)) return found;
  report_stray(program, access, address, verb, may_be_anywhere);
}

FE_INLINE bool is_run(const uint64_t *addresses, size_t item_bytes) {
  typedef uint64_t pair __attribute__((vector_size(16), aligned(8), may_alias));
  pair expected = {addresses[0], addresses[0] + item_bytes}, differences = {0, 0};
#pragma GCC unroll 8
  for (size_t i = 0; i < RUN / 2; i++, expected += 2 * item_bytes) {
    differences |= ((const pair *)addresses)[i] ^ expected;
  }
  return !(differences[0] | differences[1]);
}

FE_INLINE void move(char *items, uint64_t address, size_t size_bytes, bool is_store) {
  if (is_store) {
    memcpy(tt_memory_at(address), items, size_bytes);
  } else {
    memcpy(items, tt_memory_at(address), size_bytes);
  }
}

FE_INLINE void transfer_sized(tt_program *program, const tt_access *access, char *items,
                              size_t item_bytes, bool is_store) {
  static const uint8_t all[RUN] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, none[RUN];
  const uint64_t *addresses = access->addresses;
  const size_t count = access->count;
  tt_region region = {0, 0};
  for (size_t first = 0; first < count; first += RUN) {
    const uint8_t *mask = access->mask ? access->mask + first : all;
    if (count >= RUN && !memcmp(mask, none, RUN)) {
      if (!is_store) memset(items + first * item_bytes, 0, RUN * item_bytes);
      continue;
    }
    if (count >= RUN && !memcmp(mask, all, RUN) && is_run(addresses + first, item_bytes)) {
      const uint64_t address = addresses[first];
      if (address % item_bytes || !tt_region_holds(region, address, RUN * item_bytes)) {
        region = tt_locate(program, access, address, is_store ? "wrote" : "read");
      }
      if (tt_region_holds(region, address, RUN * item_bytes)) {
        move(items + first * item_bytes, address, RUN * item_bytes, is_store);
        continue;
      }
    }
    for (size_t i = first; i < first + RUN && i < count; i++) {
      if (!mask[i - first]) {
        if (!is_store) memset(items + i * item_bytes, 0, item_bytes);
        continue;
      }
      if (addresses[i] % item_bytes || !tt_region_holds(region, addresses[i], item_bytes)) {
        region = tt_locate(program, access, addresses[i], is_store ? "wrote" : "read");
      }
      move(items + i * item_bytes, addresses[i], item_bytes, is_store);
    }
  }
}

FE_INLINE void transfer(tt_program *program, const tt_access *access, char *items, bool is_store) {
  if (access->item_bytes == 1) transfer_sized(program, access, items, 1, is_store);
  if (access->item_bytes == 2) transfer_sized(program, access, items, 2, is_store);
  if (access->item_bytes == 4) transfer_sized(program, access, items, 4, is_store);
  if (access->item_bytes == 8) transfer_sized(program, access, items, 8, is_store);
}

void tt_load(tt_program *program, const tt_access *access, void *out_items) {
  transfer(program, access, out_items, false);
}

void tt_store(tt_program *program, const tt_access *access, const void *items) {
  transfer(program, access, (char *)items, true);
}
