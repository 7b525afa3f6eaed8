"""Flags that only a build for CUDA has, and those of its allocator."""

import os
from collections.abc import Callable
from typing import Any

from paddle.base import libpaddle

from ferrule import _core
from ferrule.paddle import plugin

_LIMIT = "FLAGS_gpu_memory_limit_mb"
_SELECTION = "FLAGS_selected_gpus"
# These choose among NVIDIA's kernels. Programs set them as a matter of course.
_values: dict[str, object] = {
    "FLAGS_conv_workspace_size_limit": 512,
    "FLAGS_cublas_allow_tf32": False,
    "FLAGS_cudnn_allow_tf32": True,
    "FLAGS_cudnn_batchnorm_spatial_persistent": False,
    "FLAGS_cudnn_deterministic": False,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_cudnn_exhaustive_search_times": -1,
    "FLAGS_embedding_deterministic": 0,
    "FLAGS_enable_cublas_tensor_op_math": False,
    "FLAGS_flash_attn_version": 2,
    "FLAGS_gemm_use_half_precision_compute_type": False,
    # `spawn` sets this, and then the variable of that name, which is what Paddle goes by.
    _SELECTION: os.environ.get(_SELECTION, ""),
}


def _limit_memory(mebibytes: int) -> None:
    for index in range(_core.device_count()):
        share = (mebibytes << 20) / _core.device_properties(index)["total_bytes"]
        _core.memory_set_fraction(index, min(share, 1.0) or 1.0)


def read_environment() -> None:
    text = os.environ.get(_LIMIT, "").strip()
    if text.isdecimal() and int(text):
        _limit_memory(int(text))


def set_flags(original: Callable[[Any], None], flags: Any) -> None:
    if not isinstance(flags, dict):
        return original(flags)
    original({name: value for name, value in flags.items() if name not in _values})
    _values.update({name: value for name, value in flags.items() if name in _values})
    if not flags.keys().isdisjoint(plugin.GROWTH_FLAGS):
        plugin.pass_growth_flags(libpaddle.globals())
    if _LIMIT in flags:
        _limit_memory(int(flags[_LIMIT]))


def get_flags(original: Callable[[Any], dict[str, Any]], flags: Any) -> dict[str, Any]:
    if isinstance(flags, list | tuple):
        return {name: get_flags(original, name)[name] for name in flags}
    if isinstance(flags, str) and flags in _values:
        return {flags: _values[flags]}
    return original(flags)
