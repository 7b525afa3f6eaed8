// An optimizer's step is a chain of elementwise ops on lists, each a pass over all of its memory.
// While Python says that one is under way, those ops only allocate. They then run together, on one
// piece of a tensor after another.
#pragma once

#include "op.h"

namespace ferrule::chains {

// The kernel itself, unless the op may join a chain.
c10::KernelFunction deferring(const c10::OperatorHandle &op, c10::KernelFunction kernel);

// Spares every host call a look at its thread's chain.
inline std::atomic<int> under_way;

// Runs what this thread has put off.
void finish();

}  // namespace ferrule::chains
