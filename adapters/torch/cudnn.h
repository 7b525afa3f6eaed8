// What the adapter says of cuDNN, and the checks that PyTorch makes before any call of it.
#pragma once

#include <ferrule/model.h>

#include "runtime.h"

namespace ferrule {

// As cudnnGetVersion gives it: 91002 for 9.10.2. Does not start the runtime.
long cudnn_version();

// Whether the device's default generator has been seeded or moved since this was last asked, after
// which recurrent layers seed their dropout afresh.
bool take_reseeding(DeviceIndex index);

// PyTorch has names for a few integer types too, which then fail further on.
inline void check_cudnn_names(at::ScalarType dtype) {
  TORCH_CHECK(is_narrow(dtype) || dtype == at::kFloat || dtype == at::kDouble ||
                  dtype == at::kInt || dtype == at::kByte || dtype == at::kChar,
              "getCudnnDataTypeFromScalarType() not supported for ", dtype);
}

inline void check_cudnn_dtype(at::ScalarType dtype) {
  check_cudnn_names(dtype);
  TORCH_CHECK(c10::isFloatingType(dtype), "TensorDescriptor does not support ", dtype);
}

}  // namespace ferrule
