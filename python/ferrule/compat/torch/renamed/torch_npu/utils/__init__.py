"""`torch_npu.utils`."""

from .. import _names
from .._device.utils import get_cann_version
from .combine_tensors import get_part_combined_tensor, is_combined_tensor_valid, npu_combine_tensors
from .flops_count import FlopsCounter
from .serialization import save_async

__all__ = [
    "FlopsCounter",
    "get_cann_version",
    "get_part_combined_tensor",
    "is_combined_tensor_valid",
    "npu_combine_tensors",
    "save_async",
]

_names.add_refusals(
    __name__,
    "set_thread_affinity reset_thread_affinity set_asd_loss_scale register_asd_hook",
)
