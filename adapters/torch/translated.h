// Sending ops to Ferrule's op layer, on devices that the host cannot address.
//
// The folder execute/translated/ defines these, and is left out for the host driver: then they are
// null.
#pragma once

#include "op.h"

namespace ferrule::translated {

// Null if the op has none.
[[gnu::weak]] const Translation *find_translation(const c10::FunctionSchema &schema);

// These two queue the work, or decline it and leave it to a host call.
[[gnu::weak]] std::optional<torch::jit::Stack> run(const Op &op, const Translation &translation,
                                                   DeviceIndex index, Arguments arguments);
[[gnu::weak]] bool copy(const at::Tensor &dst, const at::Tensor &src, bool is_non_blocking);

// The rest serve those files of kernels/ that a translation runs on the device's own tensors.

// The arrays of `sampling` are on the current device. Without a generator it draws nothing.
[[gnu::weak]] void sample(const fe_sampling &sampling, fe_generator *generator);

[[gnu::weak]] void launch_attention(const fe_op_call &call);

// A device tensor of 64-bit words, which can be read again without waiting for the stream.
[[gnu::weak]] at::Tensor store_words(at::IntArrayRef sizes, at::ScalarType dtype,
                                     c10::ArrayRef<uint64_t> words);
[[gnu::weak]] uint64_t load_word(const at::Tensor &words, int64_t position);

inline bool is_linked() { return &find_translation != nullptr; }

}  // namespace ferrule::translated
