"""Ascend's bindings, where the device has one that does the same."""

import sys
import types
from typing import Any

import torch

from ferrule.libraries.ascend import settings
from ferrule.torch import slot

_npu_setOption = settings.set_option
_npu_hostEmptyCache = slot.natives._host_emptyCache
_npu_getCurrentRawStreamNoWait = slot.natives._cuda_getCurrentRawStream
_NPUStreamBase, _NPUEventBase = slot.natives._CudaStreamBase, slot.natives._CudaEventBase


def _npu_getOption(name: str) -> bytes | None:
    return settings.values[name].encode() if name in settings.values else None


def _weak_ref_tensor(tensor: Any) -> Any:
    """The same memory, which the result does not keep alive."""
    storage = tensor.untyped_storage()
    borrowed = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), storage.device, storage.nbytes()
    )
    return tensor.new_empty(0).set_(
        borrowed, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


__path__: list[str] = []
if torch.distributed.is_available():
    _distributed_c10d: Any = types.ModuleType(f"{__name__}._distributed_c10d")
    _distributed_c10d.ProcessGroupHCCL = torch.distributed.ProcessGroupHCCL
    sys.modules[_distributed_c10d.__name__] = _distributed_c10d


def __getattr__(name: str) -> Any:
    binding = vars(slot.natives).get(name.replace("npu", "cuda"))
    if binding is None or not name.startswith("_npu_"):
        raise AttributeError(f"Ferrule's stand-in for torch_npu._C has no attribute {name!r}")
    return binding
