"""From the raw pointers that a library hands its CUDA binary, back to tensors."""

from typing import Any

import torch

from ferrule import _core
from ferrule.torch import adapter, slot

_ILLEGAL_ADDRESS = 700


def tensor_at(address: int, count: int, dtype: Any) -> Any:
    """A flat tensor on device memory that it does not own."""
    size_bytes = count * dtype.itemsize
    if not count:
        return torch.empty(0, dtype=dtype, device=slot.NAME)
    try:
        _core.memory_owner(address + size_bytes - 1)
        device = slot.device(_core.memory_owner(address))
    except _core.Error:
        raise adapter.cuda_error(
            _ILLEGAL_ADDRESS,
            "CUDA error: an illegal memory access was encountered: a kernel was given "
            f"{size_bytes} bytes at {address:#x}, which are not a device's memory",
        ) from None
    storage = torch._C._construct_storage_from_data_pointer(address, device, size_bytes)
    return torch.empty(0, dtype=dtype, device=device).set_(storage, 0, (count,))
