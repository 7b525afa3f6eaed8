// torch.Generator, over the runtime's Philox generators.
#include <ATen/EmptyTensor.h>
#include <c10/core/GeneratorImpl.h>

#include "cudnn.h"
#include "graph_random.h"
#include "host_call.h"

namespace ferrule {
namespace {

SharedState new_state(fe_philox place) {
  fe_generator *made;
  check(fe_generator_create(place.seed, &made));
  SharedState state(made, fe_generator_destroy);
  check(fe_generator_seek(made, place));
  return state;
}

void refuse_in_capture(const char *method) {
  TORCH_CHECK(!capturing_graph(-1), "Cannot call CUDAGeneratorImpl::", method,
              " during CUDA graph capture.");
}

at::TensorBase host_word(uint64_t word) {
  at::TensorBase tensor = at::detail::empty_cpu({1}, at::kLong);
  *static_cast<uint64_t *>(tensor.mutable_data_ptr()) = word;
  return tensor;
}

at::TensorBase device_word() {
  return at::detail::empty_generic({1}, device_allocator(), c10::DispatchKeySet(kDispatchKey),
                                   at::kLong, std::nullopt);
}

void store_word(const at::TensorBase &tensor, uint64_t word) {
  check(fe_stream_fill(current_stream(-1), address_of(tensor.const_data_ptr()), &word, sizeof word,
                       sizeof word));
}

class Generator final : public c10::GeneratorImpl {
 public:
  Generator(DeviceIndex index, SharedState state)
      : GeneratorImpl({kDeviceType, index}, c10::DispatchKeySet(kDispatchKey)),
        state_(std::move(state)) {}

  static Generator &of(c10::GeneratorImpl &generator) {
    auto *ours = dynamic_cast<Generator *>(&generator);
    TORCH_CHECK(ours, "Expected a '", kDeviceType, "' device type for generator but found '",
                generator.device().type(), "'");
    return *ours;
  }

  const SharedState &state() const { return state_; }
  bool take_reseeding() { return is_reseeded_.exchange(false); }

  void set_current_seed(uint64_t seed) override {
    if (!capturing_graph(-1)) {
      is_reseeded_ = true;
      return check(fe_generator_seed(state_.get(), seed));
    }
    TORCH_CHECK(seed == current_seed(),
                "CUDAGeneratorImpl::set_current_seed can be called during stream capture only if "
                "new seed is the same as the original seed.");
  }

  uint64_t current_seed() const override { return place().seed; }

  uint64_t get_offset() const override {
    refuse_in_capture("get_offset");
    return place().offset;
  }

  void set_offset(uint64_t offset) override {
    refuse_in_capture("set_offset");
    TORCH_CHECK(offset % 4 == 0, "offset must be a multiple of 4");
    is_reseeded_ = true;
    check(fe_generator_seek(state_.get(), {current_seed(), offset}));
  }

  uint64_t seed() override {
    refuse_in_capture("seed");
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return current_seed();
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    fe_philox now = place();
    if (fe_graph *graph = capturing_graph(-1)) now.offset = capture_tell(graph, state_);
    const at::TensorBase bytes = at::detail::empty_cpu({FE_GENERATOR_STATE_BYTES}, at::kByte);
    check(fe_generator_get_state(new_state(now).get(),
                                 static_cast<uint8_t *>(bytes.mutable_data_ptr())));
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl &bytes) override {
    at::detail::check_rng_state(bytes);
    const SharedState parsed = new_state({});
    const fe_status status = fe_generator_set_state(
        parsed.get(), static_cast<const uint8_t *>(bytes.data()), bytes.numel());
    TORCH_CHECK(status == FE_OK, "RNG state is wrong size or invalid: ", fe_last_error());
    fe_philox wanted;
    check(fe_generator_tell(parsed.get(), &wanted));
    if (fe_graph *graph = capturing_graph(-1)) {
      set_current_seed(wanted.seed);
      return capture_seek(graph, state_, wanted.offset);
    }
    is_reseeded_ = true;
    check(fe_generator_seek(state_.get(), {wanted.seed, resolve_offset(wanted.offset)}));
  }

  // Older releases lack this, so it is not marked `override`.
  // In a graph, a replay stores the whole of the offset, so the part within the graph stays 0.
  void philox_state(uint64_t words, at::Tensor &out_seed, at::Tensor &out_offset,
                    at::Tensor &out_offset_in_graph) {
    const auto claim = [state = state_, words] {
      fe_philox start;
      check(fe_generator_advance(state.get(), words, &start));
      return start;
    };
    out_offset_in_graph = host_word(0);
    if (fe_graph *graph = capturing_graph(-1)) {
      require_state(graph, state_);
      out_seed = device_word();
      out_offset = device_word();
      return capture_call(-1, [claim, seed = out_seed, offset = out_offset] {
        const fe_philox start = claim();
        store_word(seed, start.seed);
        store_word(offset, start.offset);
      });
    }
    const fe_philox start = claim();
    out_seed = host_word(start.seed);
    out_offset = host_word(start.offset);
  }

  void graphsafe_set_state(const c10::intrusive_ptr<GeneratorImpl> &other) override {
    state_ = of(*other).state_;
  }

  c10::intrusive_ptr<GeneratorImpl> graphsafe_get_state() const override {
    return c10::make_intrusive<Generator>(device().index(), state_);
  }

 private:
  fe_philox place() const {
    fe_philox place;
    check(fe_generator_tell(state_.get(), &place));
    return place;
  }

  GeneratorImpl *clone_impl() const override {
    refuse_in_capture("clone_impl");
    return new Generator(device().index(), new_state(place()));
  }

  SharedState state_;
  std::atomic<bool> is_reseeded_ = false;
};

// Python cannot be handed a generator through ctypes, so it asks torch.Generator() for one.
thread_local bool is_lending_default;

}  // namespace

const at::Generator &default_generator(DeviceIndex index) {
  static const auto *generators = [] {
    check(fe_start());
    int count;
    check(fe_device_count(&count));
    auto *all = new std::vector<at::Generator>;
    for (int i = 0; i < count; i++) {
      fe_generator *state;
      check(fe_generator_default(device_at(static_cast<DeviceIndex>(i)), &state));
      all->push_back(at::make_generator<Generator>(i, SharedState(state, [](fe_generator *) {})));
    }
    return all;
  }();
  return (*generators)[fe_device_index(device_at(index))];
}

bool take_reseeding(DeviceIndex index) {
  return Generator::of(*default_generator(index).unsafeGetGeneratorImpl()).take_reseeding();
}

at::Generator make_generator(DeviceIndex index) {
  if (std::exchange(is_lending_default, false)) return default_generator(index);
  return generator_on(new_state({c10::default_rng_seed_val, 0}), index);
}

at::Generator generator_on(SharedState state, DeviceIndex index) {
  return at::make_generator<Generator>(index, std::move(state));
}

SharedState state_of(const std::optional<at::Generator> &given, DeviceIndex index) {
  const at::Generator &chosen = given && given->defined() ? *given : default_generator(index);
  return Generator::of(*chosen.unsafeGetGeneratorImpl()).state();
}

fe_generator *generator_for(const std::optional<at::Generator> &given, DeviceIndex index) {
  if (replayed_default_state && !(given && given->defined())) return replayed_default_state;
  const SharedState state = state_of(given, index);
  if (fe_graph *graph = capturing_graph(index)) require_state(graph, state);
  return state.get();
}

FERRULE_EXPORT const char *ferrule_torch_register_generator(fe_graph *graph,
                                                            c10::GeneratorImpl *generator) {
  return guarded([&] { register_state(graph, Generator::of(*generator).state()); });
}

FERRULE_EXPORT const char *ferrule_torch_lend_default_generator() {
  is_lending_default = true;
  return nullptr;
}

}  // namespace ferrule
