// What CUDA allocates and returns for one call of an op, whoever computes it.
#pragma once

#include "facts.h"

namespace ferrule {

// A dense tensor without its memory.
struct Layout {
  explicit Layout(const at::Tensor &tensor);
  // Row-major.
  Layout(at::IntArrayRef sizes, at::ScalarType dtype);

  // Each leaves the tensor alone in its storage.
  void restride(at::IntArrayRef dense_strides);
  void restride(at::MemoryFormat format);
  void restride_like(const at::Tensor &model);  // As `empty_like` would.

  bool describes(const at::Tensor &tensor) const;
  at::Tensor on(c10::Storage storage) const;
  at::Tensor allocate(c10::Allocator *allocator) const {
    return on(
        {c10::Storage::use_byte_size_t(), static_cast<int64_t>(storage_bytes), allocator, true});
  }

  at::DimVector sizes, strides;
  int64_t offset = 0;
  size_t storage_bytes;
  at::ScalarType dtype;
  c10::DispatchKeySet lazy_bits;
};

class Plan {
 public:
  struct Result {
    Layout layout;
    size_t position;  // Among the tensors that the op returns, defined or not.
    // The host executor's own: which of the CPU kernel's allocations this was last time.
    std::optional<size_t> turn = std::nullopt;
  };

  // One for each result, in order, and then the empty places of temporaries.
  using Blocks = c10::SmallVector<c10::DataPtr, 4>;

  // `models` are what a `meta` or a CPU kernel returned. The op's rules correct them.
  Plan(const OpFacts &op, Arguments arguments, Arguments models);

  // For a rule that serves several overloads. None if this one has no such argument.
  const c10::IValue &named(Arguments arguments, std::string_view name) const;

  // For `Rules::allocate`, in CUDA's order; plan/temporaries.h builds on these. Results that are
  // left out follow, and temporaries that are left over are then freed, latest first.
  void add_results(size_t count = SIZE_MAX);
  size_t add_temporary(size_t size_bytes);
  void free_temporary(size_t temporary);

  // A tensor without elements, whose block is freed when it and its views are gone.
  at::Tensor temporary(const Layout &layout);

  // Allocates one result, unless it has been, and returns its like. In a form that works in place
  // or takes out=, that is the argument. Undefined if the op returns no such tensor.
  at::Tensor result(size_t position = 0);

  // Makes a temporary, or a view of one, the result, which takes its layout if it has its shape.
  // In an out= form the argument takes its place.
  void keep(const at::Tensor &temporary, size_t position = 0);

  // For a result that CUDA returns on the CPU. Call it before anything is allocated.
  void leave_on_host(size_t position);
  bool is_left_on_host(size_t position) const { return position < 64 && on_host_ >> position & 1; }

  // Has `action` run at this point of each call, for memory that outlives the call.
  void add_action(void (*action)(DeviceIndex));

  // Whether it does anything but allocate the results in order.
  bool has_temporaries() const;

  Blocks allocate(DeviceIndex index) const;

  // For results that exist already: allocates and frees as much as its peak has beyond them.
  void allocate_excess(DeviceIndex index) const;

  // What the op returns, allocated but not computed.
  torch::jit::Stack make_results(DeviceIndex index) const;

  const OpFacts &op;
  const fe_device_info &card;
  c10::SmallVector<Result, 2> results;  // Those that are defined.

 private:
  struct Step {
    size_t block;
    std::optional<size_t> size_bytes;       // None frees it.
    void (*action)(DeviceIndex) = nullptr;  // Takes the place of both.
  };

  bool is_added(size_t block) const;

  c10::SmallVector<Step, 2> steps_;
  size_t block_count_;
  uint64_t on_host_ = 0;
  Arguments arguments_;                        // Only while the rules run.
  c10::SmallVector<c10::IValue, 2> returned_;  // With every tensor undefined.
};

// All that a call's plan may depend on. Each thread keeps its latest plans under these.
class Signature {
 public:
  Signature(const OpFacts &op, Arguments arguments);

  // The plan that is kept, or else the one from the op's `meta`. Null if only its kernel can tell.
  std::shared_ptr<Plan> find_plan() const;

  // The plan for what the kernel returned, which is kept unless values had a say in it.
  std::shared_ptr<Plan> make_plan(Arguments models) const;

  // For an op that only writes to its arguments. Null if they are bad, which its kernel will say.
  std::shared_ptr<Plan> plan_temporaries() const;

  // A guess, from its hash alone.
  bool has_come_before() const;

 private:
  void add(const c10::IValue &value);
  std::shared_ptr<Plan> kept_plan() const;

  const OpFacts &op_;
  Arguments arguments_;
  c10::SmallVector<int64_t, 48> words_;
  uint64_t hash_ = 0;
  bool is_complete_;
};

// A storage that owns `block`, of the device's.
c10::Storage device_storage(c10::DataPtr block, size_t size_bytes);

}  // namespace ferrule
