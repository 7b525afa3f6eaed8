// Copies and exact arithmetic on a few elements, which take less time than PyTorch's iterator does
// to be set up. Each result is the CPU kernel's in every bit, and has its strides.
#pragma once

#include "host_call.h"

namespace ferrule::few_elements {

enum class Arithmetic { kNone, kAdd, kSubtract, kMultiply, kDivide };

// `name` is as in "aten::add_".
Arithmetic arithmetic_of(std::string_view name);

// These decline, with false or an undefined tensor, unless the tensors are small and row-major.
bool copy(const HostCall &call, const at::Tensor &dst, const at::Tensor &src);
bool update(const HostCall &call, Arithmetic op, const at::Tensor &self, const at::Tensor &other);
at::Tensor compute(const HostCall &call, Arithmetic op, const at::Tensor &self,
                   const at::Tensor &other);

}  // namespace ferrule::few_elements
