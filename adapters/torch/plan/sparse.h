// The rules of ops on sparse tensors, which share their names with dense ops but not their kernels.
#pragma once

#include "facts.h"

namespace ferrule {

// `dense` is what the table has for the op.
Rules rules_for_other_layouts(const c10::OperatorName &op, const Rules &dense);

}  // namespace ferrule
