"""Counting, choosing and describing devices."""

import os

import torch
from torch._C import Generator

from ferrule import _core
from ferrule.cuda._properties import DeviceProperties
from ferrule.libraries.ascend.allocator import as_cuda_settings
from ferrule.torch import adapter, slot
from ferrule.torch.bindings import pools

_is_in_bad_fork = False
_sync_debug_mode = 0


def _enter_forked_child() -> None:
    global _is_in_bad_fork
    _is_in_bad_fork = _core.is_started()


os.register_at_fork(after_in_child=_enter_forked_child)


def _default_generator(index: int) -> Generator:
    device = slot.device(index)
    adapter.call("lend_default_generator")
    return Generator(device)


def _count() -> int:
    if slot.NAME == "npu" and (visible := os.environ.get("ASCEND_RT_VISIBLE_DEVICES")) is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = visible  # The runtime reads only this one.
    return _core.device_count()


def _initialize() -> None:
    if not _count():
        raise RuntimeError(f"No {'CUDA GPU' if slot.IS_CUDA else slot.TITLE}s are available")
    if not slot.IS_CUDA and (settings := os.environ.get(f"PYTORCH_{slot.TITLE}_ALLOC_CONF")):
        is_ascend = slot.NAME == "npu"
        torch._C._accelerator_setAllocatorSettings(
            as_cuda_settings(settings) if is_ascend else settings
        )
    _core.start()
    pools.connect_supplier()
    slot.module().default_generators = tuple(map(_default_generator, range(_core.device_count())))


def _get_device() -> int:
    slot.module()._lazy_init()
    return int(torch._C._accelerator_hooks_get_current_device())


def _set_device(index: int) -> None:
    slot.module()._lazy_init()
    torch._C._accelerator_hooks_set_current_device(index)


def _exchange_device(index: int) -> int:
    if index < 0:
        return -1
    slot.module()._lazy_init()
    return int(torch._C._accelerator_hooks_exchange_device(index))


def _set_sync_debug_mode(mode: int) -> None:
    global _sync_debug_mode
    if mode not in (0, 1, 2):
        raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
    adapter.call("set_sync_debug_mode", mode)
    _sync_debug_mode = mode


def _arch_flags() -> str:
    """Those of `pip install torch`, and the device's own, lest PyTorch warn that it is too old."""
    capabilities = {75, 80, 86, 90, 100, 120}
    if _core.is_started() and not _is_in_bad_fork:
        facts = _core.device_properties(0)
        capabilities.add(10 * facts["capability_major"] + facts["capability_minor"])
    return " ".join(f"sm_{capability}" for capability in sorted(capabilities))


def _compiled_version() -> int:
    major, minor = map(int, torch.version.cuda.split(".")[:2])
    return 1000 * major + 10 * minor


BINDINGS = {
    "_has_cuda": True,
    "_CudaDeviceProperties": DeviceProperties,
    "_cuda_init": _initialize,
    "_cuda_isInBadFork": lambda: _is_in_bad_fork,
    "_cuda_getDeviceCount": _count,
    "_cuda_getDevice": _get_device,
    "_cuda_setDevice": _set_device,
    "_cuda_exchangeDevice": _exchange_device,
    "_cuda_maybeExchangeDevice": lambda index: _exchange_device(index),
    "_cuda_synchronize": lambda: torch._C._accelerator_synchronizeDevice(_get_device()),
    "_cuda_hasPrimaryContext": lambda index: _core.is_started(),
    "_cuda_canDeviceAccessPeer": lambda index, peer: index != peer,
    "_cuda_getArchFlags": _arch_flags,
    "_cuda_getCompiledVersion": _compiled_version,
    "_cuda_set_sync_debug_mode": _set_sync_debug_mode,
    "_cuda_get_sync_debug_mode": lambda: _sync_debug_mode,
}
