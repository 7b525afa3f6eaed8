#include "host_ops.h"

#include <ATen/TensorIterator.h>

#include "plan.h"

namespace ferrule::host_ops {

// The threads share out a row of bytes that nobody reads.
void share_out(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body) {
  if (count <= grain) return count ? body(0, count) : void();
  static char origin;
  const at::Tensor row = Layout({count}, at::kByte)
                             .on({c10::Storage::use_byte_size_t(), static_cast<size_t>(count),
                                  c10::DataPtr(&origin, c10::kCPU)});
  at::TensorIteratorConfig().add_const_input(row).build().for_each(
      [&](char **data, const int64_t *, int64_t size) {
        const auto first = static_cast<int64_t>(address_of(*data) - address_of(&origin));
        body(first, first + size);
      },
      grain);
}

fe_tensor operand(const at::Tensor &tensor) {
  fe_tensor array{};
  if (!tensor.defined()) return array;
  array.kind = FE_ARRAY;
  array.dtype = runtime_dtype(tensor.scalar_type()).value();
  array.address = address_of(tensor.const_data_ptr());
  array.rank = static_cast<int32_t>(tensor.dim());
  std::ranges::copy(tensor.sizes(), array.sizes);
  std::ranges::copy(tensor.strides(), array.strides);
  return array;
}

void run(fe_op op, c10::ArrayRef<fe_tensor> inputs, c10::ArrayRef<fe_tensor> outputs, uint32_t dims,
         const fe_window *window, uint32_t flags) {
  const fe_op_call call{.struct_size = sizeof call,
                        .op = op,
                        .input_count = static_cast<uint32_t>(inputs.size()),
                        .output_count = static_cast<uint32_t>(outputs.size()),
                        .inputs = inputs.data(),
                        .outputs = const_cast<fe_tensor *>(outputs.data()),
                        .dims = dims,
                        .flags = flags,
                        .window = window};
  check(fe_op_run_on_host(&call));
}

}  // namespace ferrule::host_ops
