// cuDNN's dropout has generators of its own, in a tensor. Here the tensor only takes their room,
// and one generator stands for them. Its masks are not cuDNN's.
#include <ATen/ops/_cudnn_init_dropout_state.h>
#include <ATen/ops/empty.h>

#include <map>
#include <mutex>

#include "cudnn.h"
#include "graph_random.h"
#include "kernels.h"
#include "recurrent_ops.h"

namespace ferrule::recurrence {
namespace {

struct DropoutStates {
  std::mutex mutex;  // Never held while allocating, which may need the GIL.
  std::map<c10::weak_intrusive_ptr<c10::StorageImpl>, at::Generator> generators;
  std::map<DeviceIndex, Tensor> shared;
};

DropoutStates &dropout_states() {
  static auto *states = new DropoutStates;
  return *states;
}

Tensor make_dropout_state(double dropout, bool is_training, int64_t seed,
                          std::optional<at::ScalarType>, std::optional<at::Layout>,
                          std::optional<at::Device> given_device, std::optional<bool>) {
  TORCH_CHECK(is_training && dropout > 0, "dropout must be nonzero; otherwise call set_no_dropout");
  const c10::Device device = given_device.value_or(kDeviceType);
  const fe_device_info *card = fe_device_properties(device_at(device.index()));
  Tensor state = at::empty({static_cast<int64_t>(fe_model_dropout_state_bytes(card))},
                           at::device(device).dtype(at::kByte));
  at::Generator generator = make_generator(state.device().index());
  generator.set_current_seed(seed);
  DropoutStates &states = dropout_states();
  const std::lock_guard lock(states.mutex);
  std::erase_if(states.generators, [](const auto &entry) { return entry.first.expired(); });
  states.generators[state.storage().getWeakStorageImpl()] = generator;
  return state;
}

const KernelSet dropout_state_kernels([](Registrar &add) {
  add.device("_cudnn_init_dropout_state", TORCH_FN(make_dropout_state));
});

}  // namespace

std::optional<at::Generator> dropout_generator(const std::optional<Tensor> &state) {
  if (!state || !state->defined()) return std::nullopt;
  DropoutStates &states = dropout_states();
  std::unique_lock lock(states.mutex);
  const auto found = states.generators.find(state->storage().getWeakStorageImpl());
  if (found == states.generators.end()) return std::nullopt;
  at::Generator generator = found->second;
  lock.unlock();
  const DeviceIndex index = state->device().index();
  if (fe_graph *graph = capturing_graph(index)) register_state(graph, state_of(generator, index));
  return generator;
}

Tensor shared_dropout_state(c10::Device device, double dropout, bool is_training) {
  DropoutStates &states = dropout_states();
  std::unique_lock lock(states.mutex);
  Tensor state = states.shared[device.index()];
  if (!is_training || dropout <= 0) return state;
  if (!take_reseeding(device.index()) && state.defined()) return state;
  lock.unlock();
  const at::TensorOptions options = at::device(device);
  const auto seed = at::empty({}, options.dtype(at::kLong)).random_().item<int64_t>();
  Tensor fresh = at::_cudnn_init_dropout_state(dropout, true, seed, options.dtype(at::kByte));
  lock.lock();
  state = std::exchange(states.shared[device.index()], fresh);
  lock.unlock();
  return fresh;
}

FERRULE_EXPORT const char *ferrule_torch_clear_dropout_states() {
  decltype(DropoutStates::shared) released;
  const std::lock_guard lock(dropout_states().mutex);
  released.swap(dropout_states().shared);
  return nullptr;
}

}  // namespace ferrule::recurrence
