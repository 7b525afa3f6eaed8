// What cuDNN's recurrent ops share with the code that calls them.
#pragma once

#include "recurrence.h"

namespace ferrule::recurrence {

// The weights in a buffer, in a module's order.
std::vector<Tensor> views_of(const Network &network, const Tensor &buffer, int64_t count_per_pass);

// Copies a module's weights into a new buffer. Returns that, and the copies.
std::pair<Tensor, std::vector<Tensor>> pack(const Network &network, at::TensorList weights,
                                            int64_t count_per_pass, at::ScalarType dtype);

// The generator that `_cudnn_init_dropout_state` made for that tensor, or else none.
std::optional<at::Generator> dropout_generator(const std::optional<Tensor> &state);

// The state that a device's recurrent layers share. It is made, and seeded from the default
// generator, when dropout first needs it and again after that generator is seeded.
Tensor shared_dropout_state(c10::Device device, double dropout, bool is_training);

}  // namespace ferrule::recurrence
