// How the launches of CUDA's kernels differ between PyTorch's releases.
// tests/dry/test_limits.py holds them to a dry run.
#pragma once

#include "compat/release.h"

namespace ferrule::compat {

// Before, the gradient of a reflection in one dimension had a block for each channel and sample.
constexpr bool kSplitsReflectionGrids = FERRULE_TORCH_AT_LEAST(12);

// The same for attention's batches and heads, and for `pdist`'s pairs.
constexpr bool kSplitsLargeGrids = FERRULE_TORCH_AT_LEAST(15);

// Before, a reduction of many tensors gave each as many partial results as the largest needs.
constexpr bool kPacksPartialResults = FERRULE_TORCH_AT_LEAST(15);

constexpr bool kHasNarrowAdamStates = FERRULE_TORCH_AT_LEAST(12);

}  // namespace ferrule::compat
