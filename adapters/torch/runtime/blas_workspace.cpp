// The workspaces that PyTorch gives cuBLAS and cuBLASLt. Nothing here uses one, but they count as
// allocated memory on a real GPU.
#include <c10/util/env.h>

#include <map>
#include <mutex>
#include <set>

#include "compat/release.h"
#include "runtime.h"

namespace ferrule {
namespace {

// Unless each call has its own, a workspace is kept for each library, handle and stream.
struct Workspaces {
  std::atomic<uint64_t> change_count;
  std::atomic<int64_t> chosen_bytes[2] = {-1, -1};  // By the program, for each library.
  std::mutex mutex;
  std::set<int> handles_in_use;
  std::map<std::tuple<Blas, int, fe_stream *>, std::pair<c10::DataPtr, size_t>> blocks;
};

Workspaces &workspaces() {
  static auto *all = new Workspaces;
  return *all;
}

// A thread holds a handle until it ends. The next thread inherits it, workspaces and all.
struct BlasHandle {
  int number = 0;
  std::pair<fe_stream *, uint64_t> last_held[2];  // With the count of changes at the time.

  BlasHandle() {
    const std::lock_guard lock(workspaces().mutex);
    while (!workspaces().handles_in_use.insert(number).second) number++;
  }

  ~BlasHandle() {
    const std::lock_guard lock(workspaces().mutex);
    workspaces().handles_in_use.erase(number);
  }
};

// CUBLAS_WORKSPACE_CONFIG is a list of ":KiB:count".
std::optional<size_t> configured_bytes() {
  std::optional<size_t> total_bytes;
  const char *text = getenv("CUBLAS_WORKSPACE_CONFIG");
  for (text = text ? strchr(text, ':') : nullptr; text; text = strchr(text, ':')) {
    char *middle, *end;
    const size_t kibibytes = strtoul(++text, &middle, 10);
    if (middle == text || *middle != ':') continue;
    const size_t count = strtoul(middle + 1, &end, 10);
    if (end == middle + 1) continue;
    total_bytes = total_bytes.value_or(0) + kibibytes * 1024 * count;
    text = end;
  }
  return total_bytes;
}

size_t configured_lt_bytes() {
  const char *text = getenv("CUBLASLT_WORKSPACE_SIZE");
  return 1024 * (text && isdigit(*text) ? strtoul(text, nullptr, 10) : 1024);
}

bool are_workspaces_kept() {
  static const bool are_kept = !compat::kAllocatesBlasWorkspacesEachCall ||
                               c10::utils::check_env("TORCH_CUBLAS_WORKSPACE_CACHE") == true;
  return are_kept;
}

bool are_workspaces_shared() {
  static const bool are_shared =
      are_workspaces_kept() && c10::utils::check_env("TORCH_CUBLASLT_UNIFIED_WORKSPACE")
                                   .value_or(compat::kSharesBlasWorkspaces);
  return are_shared;
}

// As in PyTorch, the variables are read once, when they are first needed.
size_t workspace_bytes(DeviceIndex index, Blas library) {
  const int64_t chosen_bytes = workspaces().chosen_bytes[library == Blas::kLt];
  if (library == Blas::kLt) {
    static const size_t lt_bytes = configured_lt_bytes();
    return std::min(chosen_bytes < 0 ? lt_bytes : chosen_bytes,
                    are_workspaces_shared() ? workspace_bytes(index, Blas::kPlain) : SIZE_MAX);
  }
  if (chosen_bytes >= 0) return chosen_bytes;
  static const std::optional<size_t> given_bytes = configured_bytes();
  return given_bytes.value_or(fe_device_properties(device_at(index))->blas_workspace_bytes);
}

void hold_workspace(DeviceIndex index, Blas library) {
  thread_local BlasHandle handle;
  Workspaces &all = workspaces();
  const std::pair now(current_stream(index), all.change_count.load());
  auto &last_held = handle.last_held[library == Blas::kLt];
  if (last_held == now) return;
  const std::tuple key(library, handle.number, now.first);
  const size_t size_bytes = workspace_bytes(index, library);
  if (const std::lock_guard lock(all.mutex); all.blocks[key].second >= size_bytes) {
    last_held = now;
    return;
  }
  // Neither allocated nor freed under the lock: recording the stack may need the GIL.
  std::pair block(allocate_on(index, size_bytes), size_bytes);
  const std::lock_guard lock(all.mutex);
  all.blocks[key].swap(block);
}

}  // namespace

void use_blas_workspace(DeviceIndex index, Blas library) {
  if (!are_workspaces_kept()) {
    allocate_on(index, workspace_bytes(index, library));
    return;
  }
  hold_workspace(index, Blas::kPlain);
  if (library == Blas::kLt && !are_workspaces_shared()) hold_workspace(index, Blas::kLt);
}

FERRULE_EXPORT const char *ferrule_torch_blas_workspace_bytes(int64_t is_lt, size_t *out_bytes) {
  return guarded(
      [&] { *out_bytes = workspace_bytes(current_index(), is_lt ? Blas::kLt : Blas::kPlain); });
}

// A negative size goes back to the default.
FERRULE_EXPORT const char *ferrule_torch_size_blas_workspace(int64_t is_lt, int64_t size_bytes) {
  workspaces().chosen_bytes[is_lt != 0] = size_bytes;
  workspaces().change_count++;
  return nullptr;
}

FERRULE_EXPORT const char *ferrule_torch_clear_blas_workspaces() {
  decltype(Workspaces::blocks) released;
  const std::lock_guard lock(workspaces().mutex);
  released.swap(workspaces().blocks);
  workspaces().change_count++;
  return nullptr;
}

}  // namespace ferrule
