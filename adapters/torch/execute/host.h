// How the host executor has a CPU kernel compute straight into device memory. A kernel allocates
// for itself, and nothing marks which of its allocations are results. Its `turn`s count them.
#pragma once

#include "op.h"

namespace ferrule {

// Memory that is the host's, for a kernel in a host call.
c10::DataPtr allocate_scratch(const HostCall &call, size_t size_bytes);

// A call of a `kRegular` op, but for its sizes. The plan of one such call shows the results' turns
// for all, so the others need no plan: the CPU's kernel asks for just what theirs would allocate.
class CallKind {
 public:
  explicit CallKind(const Op &op) : op_(op), bits_(op.traits & kRegular ? 1 : 0) {
    push(static_cast<uint64_t>(c10::get_default_dtype_as_scalartype()), 5);
  }

  void add(const at::Tensor &tensor) {
    const c10::TensorImpl &impl = *tensor.unsafeGetTensorImpl();
    push(static_cast<uint64_t>(tensor.scalar_type()) << 3 | (impl.dim() == 0) << 2 |
         impl.is_wrapped_number() << 1 | impl.is_non_overlapping_and_dense());
  }

  void add(const at::Scalar &number) {
    // A product that is scaled may get other factors, or another library.
    if (op_.traits & kBlas && number.toComplexDouble() != 1.0) bits_ = 0;
    push(kNumber + static_cast<uint64_t>(number.type()));
  }

  void add(bool flag) { push(kFlag + flag); }
  void add(at::OptionalIntArrayRef) {}
  void add(std::optional<at::ScalarType> dtype) {
    if (dtype) push(kDtype + static_cast<uint64_t>(*dtype));
  }

  void add(Arguments arguments);

  // A bit for each result's turn; 0 until they are known.
  uint32_t find_turns() const {
    for (const std::atomic<uint64_t> &each : op_.known_kinds) {
      const uint64_t known = each.load(std::memory_order_relaxed);
      if (!known) break;
      if (known >> kTurnBits == bits_) return known % (1 << kTurnBits);
    }
    return 0;
  }

  void learn(Arguments arguments, const Plan &plan) const;

 private:
  static constexpr uint64_t kNumber = 512, kFlag = 640, kDtype = 768;
  static constexpr int kTurnBits = 8;

  void push(uint64_t code, int width = 10) {
    bits_ = bits_ && !(bits_ >> (64 - kTurnBits - width)) ? bits_ << width | code : 0;
  }

  const Op &op_;
  uint64_t bits_;  // The arguments' codes after a leading 1; or 0, for a call of no kind.
};

// Serves the CPU allocator during a host call. Guessing wrong costs a copy, and nothing else.
class Steering {
 public:
  explicit Steering(HostCall &call) : call_(call) { call.steering = this; }
  ~Steering() { call_.steering = nullptr; }

  // Allocates what the plan says. Before the kernel runs, that lets it borrow the results' blocks.
  void follow(std::shared_ptr<Plan> given);

  c10::DataPtr allocate(size_t size_bytes);

  // Moves what the kernel returned to the device: into the plan's blocks, if it is as planned.
  void settle(torch::jit::Stack &results);

  std::shared_ptr<Plan> plan;

 private:
  static constexpr size_t kNever = SIZE_MAX, kMostTurns = 4096;

  void *borrow(size_t size_bytes);
  at::Tensor conform(at::Tensor result, size_t block);

  HostCall &call_;
  Plan::Blocks blocks_;
  c10::SmallVector<void *, 4> unlent_;
  c10::SmallVector<const void *, 32> turns_;  // What each allocation got.
};

}  // namespace ferrule
