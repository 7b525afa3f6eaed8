"""The caching allocator and the pinned-memory cache."""

from typing import Any

import torch

from ferrule import _core, cuda
from ferrule.compat import releases
from ferrule.torch import adapter
from ferrule.unsupported import unsupported


def _checked(index: int) -> int:
    if not 0 <= index < _core.device_count():
        raise RuntimeError(f"Invalid device argument {index}: did you call init?")
    return index


def _stats(index: int) -> dict[str, Any]:
    return releases.without_newer_figures(_core.memory_stats(_checked(index)))


def _set_fraction(fraction: float, index: int) -> None:
    try:
        _core.memory_set_fraction(_checked(index), fraction)
    except _core.Error as error:
        raise ValueError(str(error)) from None


def configure(text: str) -> None:
    try:
        _core.memory_configure(text)
    except _core.Error as error:
        raise ValueError(str(error)) from None


def _enable_caching(is_enabled: bool) -> None:
    if not is_enabled:
        raise unsupported("Ferrule cannot switch its caching allocator off")


BINDINGS = {
    "_cuda_memoryStats": _stats,
    "_cuda_resetPeakMemoryStats": lambda i: torch._C._accelerator_resetPeakStats(_checked(i)),
    "_cuda_resetAccumulatedMemoryStats": (
        lambda index: torch._C._accelerator_resetAccumulatedStats(_checked(index))
    ),
    "_cuda_emptyCache": lambda: torch._C._accelerator_emptyCache(),
    "_cuda_setMemoryFraction": _set_fraction,
    "_cuda_getMemoryFraction": lambda index: _core.memory_get_fraction(_checked(index)),
    "_cuda_cudaCachingAllocator_raw_alloc": (
        lambda size, stream: adapter.fetch("raw_allocate", size, stream)
    ),
    "_cuda_cudaCachingAllocator_raw_delete": cuda.caching_allocator_delete,
    "_cuda_cudaCachingAllocator_enable": _enable_caching,
    "_cuda_cudaCachingAllocator_is_enabled": lambda: True,
    "_cuda_cudaCachingAllocator_set_allocator_settings": configure,
    "_accelerator_setAllocatorSettings": configure,
    "_accelerator_getAllocatorSettings": _core.memory_settings,
    "_cuda_attach_out_of_memory_observer": _core.memory_observe_shortage,
    "_cuda_clearCublasWorkspaces": lambda: adapter.call("clear_blas_workspaces"),
    "_cuda_cudaHostAllocator": lambda: adapter.fetch("pinned_allocator"),
    "_cuda_hostMemoryStats": _core.pinned_stats,
    "_cuda_resetPeakHostMemoryStats": _core.pinned_reset_peaks,
    "_cuda_resetAccumulatedHostMemoryStats": _core.pinned_reset_totals,
    "_host_emptyCache": lambda: _core.pinned_empty_cache() if _core.is_started() else None,
}
