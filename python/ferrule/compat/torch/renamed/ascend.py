"""What Ascend's `torch_npu` has beyond a mirror of `torch.cuda`."""

import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ferrule import _core
from ferrule.unsupported import unsupported

# Functions of `torch.npu` that steer Ascend's own hardware or its CANN libraries.
_HARDWARE_ONLY = (
    "init_dump set_dump finalize_dump set_aoe set_option stop_device restart_device stress_detect "
    "check_uce_in_memory get_npu_overflow_flag clear_npu_overflow_flag set_mm_bmm_format_nd "
    "get_mm_bmm_format_nd set_device_limit get_device_limit set_stream_limit get_stream_limit "
    "reset_stream_limit graph_task_group_begin graph_task_group_end graph_task_update_begin "
    "graph_task_update_end"
)


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise unsupported(
            f"Ferrule cannot run {name}: that needs Ascend's hardware and CANN. Its NPU has "
            "PyTorch's own operators only."
        )

    return refuse


def find_operator(name: str) -> Callable[..., NoReturn]:
    """Libraries import these whether or not they will call them, so only the call fails."""
    if not name.startswith(("npu_", "_npu_")) and name != "get_npu_format":
        raise AttributeError(f"Ferrule's stand-in for torch_npu has no attribute {name!r}")
    return _refusal(f"torch_npu.{name}")


class _Operators(torch._ops._OpNamespace):
    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if not name.startswith("npu_"):
                raise
            return _refusal(f"torch.ops.npu.{name}")


def empty_virt_addr_cache() -> None:
    """Unmaps the cache's unused addresses. Unlike Ascend's, it frees the memory under them too."""
    if not torch.npu.is_initialized():
        return
    if not re.search(r"expandable_segments\s*:\s*True", _core.memory_settings()):
        raise RuntimeError(
            "empty_virt_addr_cache() needs PYTORCH_NPU_ALLOC_CONF=expandable_segments:True"
        )
    torch.npu.empty_cache()


def set_compile_mode(jit_compile: bool = False) -> None:
    if jit_compile:
        _refusal("torch.npu.set_compile_mode(jit_compile=True)")()


def extend(npu: Any) -> None:
    for place in (npu, npu.memory):
        place.empty_virt_addr_cache = empty_virt_addr_cache
        place.__all__.append("empty_virt_addr_cache")
    npu.host_empty_cache = npu.memory.host_empty_cache = torch._npu_C._host_emptyCache
    npu.set_compile_mode = set_compile_mode
    npu.is_jit_compile_false = lambda: True
    for name in _HARDWARE_ONLY.split():
        setattr(npu, name, _refusal(f"torch.npu.{name}"))
    torch.ops.npu.__class__ = _Operators


def alias_modules(stand_in: str) -> None:
    """Lets `import torch_npu.npu.memory` find the very module that `torch.npu.memory` is."""
    for name, module in list(sys.modules.items()):
        if name in ("torch.npu", "torch.profiler") or name.startswith("torch.npu."):
            sys.modules[stand_in + name.removeprefix("torch")] = module
