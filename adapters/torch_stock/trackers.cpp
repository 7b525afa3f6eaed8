// Trace trackers, by which NCCL's backends register and deregister segments.
#include <c10/util/ApproximateClock.h>

#include "stock.h"

namespace ferrule::stock {
namespace {

using Entry = native::TraceEntry;

thread_local std::exception_ptr tracker_failure;

std::optional<Entry::Action> action_for(fe_action action) {
  static constexpr std::pair<fe_action, Entry::Action> kActions[] = {
      {FE_ACTION_ALLOC, Entry::ALLOC},
      {FE_ACTION_FREE_REQUESTED, Entry::FREE_REQUESTED},
      {FE_ACTION_FREE_COMPLETED, Entry::FREE_COMPLETED},
      {FE_ACTION_SEGMENT_ALLOC, Entry::SEGMENT_ALLOC},
      {FE_ACTION_SEGMENT_FREE, Entry::SEGMENT_FREE},
      {FE_ACTION_SEGMENT_MAP, Entry::SEGMENT_MAP},
      {FE_ACTION_SEGMENT_UNMAP, Entry::SEGMENT_UNMAP},
      {FE_ACTION_OOM, Entry::OOM}};
  for (const auto &[ours, theirs] : kActions) {
    if (ours == action) return theirs;
  }
  return std::nullopt;
}

// Called from C, so what a tracker throws must wait.
void tell_tracker(void *tracker, int index, const fe_snapshot_event *event) noexcept {
  const auto action = action_for(event->action);
  if (!action) return;
  try {
    (*static_cast<native::AllocatorTraceTracker *>(tracker))(
        {*action, static_cast<DeviceIndex>(index), event->address, event->size_bytes,
         static_cast<cudaStream_t>(pointer_to(event->stream)),
         c10::MempoolId_t{event->pool.first, event->pool.second}, c10::getApproximateTime()});
  } catch (...) {
    if (!tracker_failure) tracker_failure = std::current_exception();
  }
}

}  // namespace

void attach_tracker(native::AllocatorTraceTracker tracker) {
  auto kept = std::make_unique<native::AllocatorTraceTracker>(std::move(tracker));
  check(fe_history_listen(tell_tracker, kept.get()));
  std::ignore = kept.release();  // Nothing detaches one.
}

std::exception_ptr take_tracker_failure() { return std::exchange(tracker_failure, nullptr); }

}  // namespace ferrule::stock
