"""Asking whether a fused attention kernel would take some inputs."""

import ctypes
import warnings
from typing import Any

import torch

from ferrule.torch import adapter


def _allows(backend: Any, params: Any, debug: bool) -> bool:
    tensors = (params.query, params.key, params.value, params.attn_mask)
    reason = ctypes.c_char_p()
    is_allowed = adapter.fetch(
        "allows_attention",
        int(backend),
        (ctypes.c_void_p * 4)(*(None if each is None else each._cdata for each in tensors)),
        ctypes.c_double(params.dropout),
        params.is_causal,
        params.enable_gqa,
        ctypes.byref(reason),
    )
    if debug and reason.value:
        warnings.warn(reason.value.decode(), stacklevel=4)
    return bool(is_allowed)


def _can_use_flash_attention(params: Any, debug: bool) -> bool:
    return _allows(torch._C._SDPBackend.FLASH_ATTENTION, params, debug)


def _can_use_mem_efficient_attention(params: Any, debug: bool) -> bool:
    return _allows(torch._C._SDPBackend.EFFICIENT_ATTENTION, params, debug)


def _can_use_cudnn_attention(params: Any, debug: bool) -> bool:
    return _allows(torch._C._SDPBackend.CUDNN_ATTENTION, params, debug)


def _is_flash_attention_available() -> bool:
    return True


BINDINGS = {
    "_can_use_flash_attention": _can_use_flash_attention,
    "_can_use_mem_efficient_attention": _can_use_mem_efficient_attention,
    "_can_use_cudnn_attention": _can_use_cudnn_attention,
    "_is_cudnn_attention_decode_disabled": lambda: False,
    "_is_flash_attention_available": _is_flash_attention_available,
}
