// How PyTorch's releases differ. Outside this folder, nothing asks for the version.
#pragma once

#include <ferrule/ferrule.h>
#include <torch/version.h>

#define FERRULE_TORCH_AT_LEAST(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

namespace ferrule::compat {

// Dtypes that CUDA's kernels gained, and attention's stricter rules.
constexpr bool kHasNarrowKernels = FERRULE_TORCH_AT_LEAST(14);
constexpr bool kChecksAttentionClosely = FERRULE_TORCH_AT_LEAST(14);

// Before, cuBLASLt kept a workspace of its own; later, neither library keeps one.
constexpr bool kSharesBlasWorkspaces = FERRULE_TORCH_AT_LEAST(11);
constexpr bool kAllocatesBlasWorkspacesEachCall = FERRULE_TORCH_AT_LEAST(15);

// Earlier, `_scaled_mm` checked its `scale_result` and then left it out.
constexpr bool kScalesFloat8Results = FERRULE_TORCH_AT_LEAST(14);

// A Triton kernel takes batches of outer products from cuBLAS, in any real dtype.
constexpr bool kHasOuterProductKernel = FERRULE_TORCH_AT_LEAST(13);
// Asking whether it applies copies factors that are lazily conjugated.
constexpr bool kResolvesConjugatesToRoute = FERRULE_TORCH_AT_LEAST(16);

// Otherwise routing to a pool is the only sign of a capture that an allocator gets.
constexpr bool kMarksCaptures = FERRULE_TORCH_AT_LEAST(13);

constexpr bool kGraphsRegisterGenerators = FERRULE_TORCH_AT_LEAST(14);
constexpr const char *kUnregisteredGenerator =
    FERRULE_TORCH_AT_LEAST(12)
        ? "RNG op during graph capture but generator is not registered with the capturing graph."
        : "Attempt to increase offset for a CUDA generator not in capture mode.";

// Bits of c10::EventFlag. Before PyTorch 2.16 it has only the first. Test: event_flags.
constexpr int kTimedEvent = 1, kSharedEvent = 4;

inline fe_status follow_release() {
  return fe_memory_follow_torch(TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR);
}

// These two set statistics that older releases lack.
void set_rejection_count(auto &stats, int64_t count) {
  if constexpr (FERRULE_TORCH_AT_LEAST(12)) stats.num_oom_rejections = count;
}

void set_pool_bytes(auto &stats, fe_pool_id pool, const auto &bytes) {
  if constexpr (FERRULE_TORCH_AT_LEAST(13)) {
    stats.reserved_bytes_by_private_pools[{pool.first, pool.second}] = bytes;
  }
}

}  // namespace ferrule::compat
