// Tells the tally and the stand-ins what PyTorch's own allocator does, and forgets the values in
// freed blocks. Where Ferrule's allocator takes its place, the tally hears from that by itself.
#include <c10/cuda/CUDACachingAllocator.h>

#include <bit>
#include <mutex>

#include "blocks.h"
#include "dry.h"
#include "ferrule/forecast.h"

namespace ferrule::dry {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;
using Stats = c10::CachingDeviceAllocator::DeviceStats;

// A trace gives only a block's requested size, and comes before the statistics count the block. So
// its real size is how far they have risen by the next event, or by the end of the op.
struct Account {
  std::mutex lock;  // Taken after the allocator's.
  fe_device *device = nullptr;
  int64_t total_bytes = 0;  // Allocated in all, as of `pending`.
  struct {
    fe_addr address = 0;
    size_t requested_bytes = 0;
    fe_stack_id site = 0;
  } pending;
};

Account accounts[FE_MAX_DEVICES];
thread_local fe_stack_id current_site;
thread_local uint64_t unsettled_devices;

void settle(Account &account, const Stats &stats) {
  const int64_t total_bytes = stats.allocated_bytes[0].allocated;
  if (total_bytes == account.total_bytes) return;
  if (account.pending.address) {
    // The program may have zeroed the totals meanwhile.
    const int64_t block_bytes = std::max<int64_t>(
        total_bytes - account.total_bytes, static_cast<int64_t>(account.pending.requested_bytes));
    fe_tally_allocate(account.device, account.pending.address, block_bytes, account.pending.site);
  }
  account.pending = {};
  account.total_bytes = total_bytes;
}

template <typename Entry>
void tell_tally(const Entry &entry) {
  const Stats stats = allocator::getDeviceStats(entry.device_);
  Account &account = accounts[entry.device_];
  const std::lock_guard guard(account.lock);
  settle(account, stats);
  fe_tally_set_reserved(account.device, stats.reserved_bytes[0].current);
  if (entry.action_ == Entry::ALLOC) {
    account.pending = {entry.addr_, entry.size_, current_site};
    unsettled_devices |= uint64_t{1} << entry.device_;
  } else if (entry.action_ == Entry::FREE_REQUESTED) {
    fe_tally_free(account.device, entry.addr_);
  } else if (entry.action_ == Entry::OOM) {
    fe_tally_refuse(account.device, entry.size_, current_site);
  }
}

template <typename Entry>
void tell_stand_ins(const Entry &entry) {
  if (entry.action_ == Entry::ALLOC) fe_block_begin(entry.addr_, entry.size_);
  if (entry.action_ == Entry::FREE_REQUESTED) fe_block_end(entry.addr_);
  if (entry.action_ == Entry::ALLOC || entry.action_ == Entry::FREE_REQUESTED) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    fe_values_mark(reinterpret_cast<void *>(entry.addr_), entry.size_, FE_UNKNOWN);
  }
}

void attach() {
  int count = 0;
  if (fe_device_count(&count) != FE_OK) return;
  for (int i = 0; i < count; i++) {
    if (fe_device_get(i, &accounts[i].device) != FE_OK) return;
  }
  allocator::attachAllocatorTraceTracker(
      [is_native = allocator::name() == "native"](const auto &entry) {
        const Untimed untimed;
        if (is_native) tell_tally(entry);
        tell_stand_ins(entry);
      });
}

}  // namespace

FERRULE_EXPORT void ferrule_dry_watch_allocator() {
  static std::once_flag once;
  const bool has_trackers = allocator::name() == "native" || allocator::name() == "ferrule";
  if (allocator::get()->initialized() && has_trackers) std::call_once(once, attach);
}

void begin_allocating() {
  static std::atomic<bool> is_watching;
  if (!is_watching && allocator::get()->initialized()) {
    ferrule_dry_watch_allocator();
    is_watching = true;
  }
  current_site = fe_tally_site();
}

void end_allocating() {
  for (; unsettled_devices; unsettled_devices &= unsettled_devices - 1) {
    const auto index = static_cast<c10::DeviceIndex>(std::countr_zero(unsettled_devices));
    const Stats stats = allocator::getDeviceStats(index);
    Account &account = accounts[index];
    const std::lock_guard guard(account.lock);
    // Another thread may have allocated since those were read.
    if (stats.allocated_bytes[0].allocated > account.total_bytes) settle(account, stats);
  }
}

FERRULE_EXPORT void ferrule_dry_settle() { end_allocating(); }

}  // namespace ferrule::dry
