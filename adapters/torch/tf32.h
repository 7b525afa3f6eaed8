// TF32: tensor cores round a float32 product's factors, and sum in float32.
#pragma once

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>

#include "runtime.h"

namespace ferrule {

// Whether the card has it, and the program's settings allow it for that kind of op.
inline bool allows_tf32(DeviceIndex index, at::Float32Op kind) {
  return fe_device_has_tf32(device_at(index)) &&
         at::globalContext().float32Precision(at::Float32Backend::CUDA, kind) ==
             at::Float32Precision::TF32 &&
         (kind != at::Float32Op::MATMUL || !at::NoTF32Guard::should_disable_tf32());
}

// A rounded copy of a float32 or complex64 tensor: an alias in a host call, or else one on a device
// that the host cannot address.
at::Tensor rounded_to_tf32(const at::Tensor &tensor);

}  // namespace ferrule
