"""What Ascend's `torch.npu` has beyond a mirror of `torch.cuda`."""

import importlib
import importlib.util
import re
import sys
import warnings
from typing import Any

import torch

from ferrule import _core
from ferrule.libraries.ascend import allocator, settings

from .. import _names
from . import aclnn, deterministic, mstx, npu_config, scaling, utils

# These edit the tasks of a graph in Ascend's own runtime.
_GRAPH_TASKS = (
    "graph_task_group_begin graph_task_group_end graph_task_update_begin graph_task_update_end "
    "super_kernel_scope_begin super_kernel_scope_end"
)
_SHARED_WITH_UTILS = (
    "synchronize set_device current_device device device_of StreamContext stream set_stream "
    "current_stream default_stream set_sync_debug_mode get_sync_debug_mode is_bf16_supported "
    "ipc_collect _get_device_index device_count get_device_name get_device_properties utilization "
    "get_device_capability can_device_access_peer mem_get_info"
)
_ATTENTION_SWITCHES = (
    "flash_sdp_enabled enable_flash_sdp mem_efficient_sdp_enabled enable_mem_efficient_sdp "
    "math_sdp_enabled enable_math_sdp sdp_kernel"
)


def empty_virt_addr_cache() -> None:
    """Unmaps the cache's unused addresses. Unlike Ascend's, it frees the memory under them too."""
    if not torch.npu.is_initialized():
        return
    if not re.search(r"expandable_segments\s*:\s*True", _core.memory_settings()):
        raise RuntimeError(
            "empty_virt_addr_cache() needs PYTORCH_NPU_ALLOC_CONF=expandable_segments:True"
        )
    torch.npu.empty_cache()


def _set_allocator_settings(text: str) -> None:
    torch._C._accelerator_setAllocatorSettings(allocator.as_cuda_settings(text))


def preferred_linalg_library(backend: object = None) -> Any:
    """An NPU has one."""
    if backend is not None:
        warnings.warn(f"An NPU cannot use {backend} for linear algebra.", stacklevel=2)
    return torch._C._LinalgBackend.Default


class _Runtime:
    """What `torch.npu.npurt()` returns: CUDA's calls, under Ascend's names."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.npu.cudart(), name.replace("npu", "cuda", 1))


class _SameModules:
    """Makes each `torch_npu.npu.x` the very module that `torch.npu.x` is."""

    def find_spec(self, name: str, path: object, target: object = None) -> Any:
        if not name.startswith("torch_npu.npu."):
            return None
        twin = name.replace("torch_npu", "torch", 1)
        if twin not in sys.modules and importlib.util.find_spec(twin) is None:
            return None
        return importlib.util.spec_from_loader(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.replace("torch_npu", "torch", 1))


def _extend_streams(npu: Any) -> None:
    class ExternalEvent(npu.Event):
        """A graph waits for it at each replay."""

        def __new__(cls) -> Any:
            return super().__new__(cls, external=True)

        reset = _names.refusal("ExternalEvent.reset")

    class SyncLaunchStream(npu.Stream):
        """Ascend's skips a queue of launches on the host, which no stream has here."""

    for kind in (ExternalEvent, SyncLaunchStream):
        kind.__module__, kind.__qualname__ = npu.streams.__name__, kind.__name__
        for place in (npu, npu.streams):
            setattr(place, kind.__name__, kind)
    npu.Event.recorded_time = _names.refusal("Event.recorded_time")
    npu.Stream.set_data_preprocess_stream = _names.refusal("Stream.set_data_preprocess_stream")
    npu.Stream.__repr__ = lambda s: (
        f"<torch_npu.npu.Stream device={s.device} npu_stream={s.npu_stream:#x}>"
    )
    npu.Event.__repr__ = lambda e: (
        f"<torch_npu.npu.Event {hex(e.npu_event) if e.npu_event else 'uninitialized'}>"
    )


def _extend_memory(npu: Any) -> None:
    for place in (npu, npu.memory):
        place.empty_virt_addr_cache = empty_virt_addr_cache
        place.host_empty_cache = torch._npu_C._host_emptyCache
        place.__all__ += ["empty_virt_addr_cache", "host_empty_cache"]
    npu.memory._set_allocator_settings = _set_allocator_settings


def _extend_amp(npu: Any) -> None:
    npu.amp.GradScaler = npu.amp.grad_scaler.GradScaler = scaling.GradScaler
    npu.amp.sharded_grad_scaler = sys.modules["torch.npu.amp.sharded_grad_scaler"] = scaling
    npu.amp.__getattr__ = scaling.__getattr__
    sys.modules["torch.npu.autocast_utils"] = npu.autocast_utils = npu


def extend(npu: Any) -> None:
    for name in _SHARED_WITH_UTILS.split():
        setattr(utils, name, getattr(npu, name))
    for name in _ATTENTION_SWITCHES.split():
        setattr(npu, name, getattr(torch.backends.cuda, name))
    for module in (aclnn, deterministic, mstx, npu_config, utils):
        name = module.__name__.rpartition(".")[2]
        sys.modules[f"torch.npu.{name}"] = module
        setattr(npu, name, module)
        for each in module.IN_PACKAGE.split():
            setattr(npu, each, getattr(module, each))
    for name in ("config", "matmul", "conv", "CubeMathType"):
        setattr(npu, name, getattr(settings, name))
    npu.preferred_linalg_library, npu.npurt = preferred_linalg_library, _Runtime
    _names.add_refusals(npu.__name__, f"stop_device restart_device {_GRAPH_TASKS}")
    _names.add_refusals(npu.graphs.__name__, _GRAPH_TASKS)
    _extend_streams(npu)
    _extend_memory(npu)
    _extend_amp(npu)
    # Those that are loaded need no import, which would put `mstx` in place of its class.
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith("torch.npu."):
            sys.modules[name.replace("torch", "torch_npu", 1)] = module
    sys.meta_path.insert(0, _SameModules())
