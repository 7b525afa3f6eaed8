// Refusing what CUDA can do and Ferrule cannot. The plugin for pytest skips a test that ends so,
// which it must not do for an error that CUDA gives too.
#pragma once

#include <c10/util/Exception.h>
#include <ferrule/testing.h>

namespace ferrule {

[[noreturn]] C10_NOINLINE void throw_unsupported(const auto &...words) {
  const std::string message = c10::str(words...);
  fe_test_note_refusal(message.c_str());
  C10_THROW_ERROR(NotImplementedError, message);
}

}  // namespace ferrule
