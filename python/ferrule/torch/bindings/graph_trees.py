"""What Inductor's CUDA graph trees call: pools' checkpoints, and who owns a result's memory."""

import ctypes
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from ferrule import _debug
from ferrule.torch import adapter


class Checkpoint:
    def __init__(self, device: int, pool: tuple[int, int]) -> None:
        self.pool = pool
        self.handle = adapter.fetch("pool_checkpoint", device, *pool)

    def __del__(self) -> None:
        with suppress(AttributeError, TypeError):  # Half-built, or the interpreter is going down.
            adapter.call("checkpoint_destroy", self.handle)


def _words(values: Collection[int]) -> Any:
    return (ctypes.c_uint64 * len(values))(*values)


def _restore(
    device: int, checkpoint: Checkpoint, stale: Sequence[int], heirs: Sequence[int] = ()
) -> None:
    """The last two hold addresses of `StorageImpl`s."""
    stale = list(dict.fromkeys(stale))
    storages = _words([*stale, *dict.fromkeys(heirs)])
    arguments = (*checkpoint.pool, checkpoint.handle, storages, len(stale), len(storages))
    adapter.call("pool_restore", device, *arguments)


def _holds_just(device: int, pool: tuple[int, int], addresses: Collection[int]) -> bool:
    return bool(adapter.fetch("pool_holds_just", device, *pool, _words(addresses), len(addresses)))


def tensor_on(metadata: Mapping[str, Any], storage: Any) -> Any:
    """No mode, watcher or version counter sees an op."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), _debug.hidden():
        tensor = torch.empty(0, dtype=metadata["dtype"], device=storage.device)
        tensor.set_(storage, metadata["storage_offset"], metadata["size"], metadata["stride"])
        return tensor.data


def _lie_at(tensors: Sequence[Any], addresses: Sequence[int], indices: Sequence[int]) -> bool:
    return all(tensors[index].data_ptr() == addresses[index] for index in indices)


def _forbid_tensor(tensor: Any, message: str) -> None:
    # Its storage may go, and that may have a Python object.
    adapter.call("forbid_tensor", tensor._cdata, message.encode(errors="replace"), holds_gil=True)


def _forbid_storage(storage: int, message: str) -> None:
    adapter.call("forbid_storage", storage, message.encode(errors="replace"))


BINDINGS = {
    "_cuda_CUDAAllocator_AllocatorState": Checkpoint,
    "_cuda_getCheckpointState": lambda device, pool: Checkpoint(device, pool),
    "_cuda_setCheckpointPoolState": _restore,
    "_cuda_checkPoolLiveAllocations": _holds_just,
    "_has_Standard_Deleter": lambda storage: bool(adapter.fetch("owns_block", storage)),
    "_free_And_Remove_DeleterFn": lambda storage: adapter.call("free_block", storage),
    "_construct_CUDA_Tensor_From_Storage_And_Metadata": tensor_on,
    "_tensors_data_ptrs_at_indices_equal": _lie_at,
    "_set_storage_access_error_msg": _forbid_tensor,
    "_set_storage_data_ptr_access_error_msg": _forbid_storage,
}
