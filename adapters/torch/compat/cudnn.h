// The cuDNN that comes with PyTorch's wheels for CUDA 13. A release whose own is not known here is
// given that of the last one before it.
#pragma once

#include "compat/release.h"

namespace ferrule::compat {

constexpr long kCudnnVersion = FERRULE_TORCH_AT_LEAST(16)   ? 92801
                               : FERRULE_TORCH_AT_LEAST(11) ? 91900
                                                            : 91501;

// From then on Blackwell takes Hopper's head sizes, and training only some of them.
constexpr bool kCudnnTrainsFewHeads = FERRULE_TORCH_AT_LEAST(16);

// Before then, autocast always gives recurrent layers float16.
constexpr bool kRecurrenceTakesAutocastDtype = FERRULE_TORCH_AT_LEAST(16);

}  // namespace ferrule::compat
