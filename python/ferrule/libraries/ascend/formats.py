"""Ascend's formats of storage. Here one is only a label: it never changes values there, and the
memory stays as the strides describe it."""

from __future__ import annotations

import enum
from typing import Any

import torch
from torch import Tensor

from ferrule.libraries.ascend import settings
from ferrule.libraries.ascend.registry import operator, require

_CAST_REFUSALS = "int? customize_dtype=None, int? input_dtype=None"


class Format(enum.IntEnum):
    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47

    def __str__(self) -> str:
        return self.name


_PLAIN = (Format.NCHW, Format.NHWC, Format.ND, Format.NCDHW)


def _granted(tensor: Tensor, wanted: int) -> Format:
    require(wanted in list(Format), f"{wanted} is not one of torch_npu.Format")
    if wanted in _PLAIN or (settings.config.allow_internal_format and wanted != Format.UNDEFINED):
        return Format(wanted)
    return {4: Format.NCHW, 5: Format.NCDHW}.get(tensor.dim(), Format.ND)


@operator()
def get_npu_format(self: Tensor) -> int:
    return getattr(self.untyped_storage(), "npu_format", _granted(self, Format.UNDEFINED))


@operator("npu_format_cast_.acl_format", writes="self", refuses=_CAST_REFUSALS)
def _relabel(self: Tensor, acl_format: int) -> Tensor:
    self.untyped_storage().npu_format = _granted(self, acl_format)
    return self


@operator(writes="self", refuses=_CAST_REFUSALS)
def npu_format_cast_(self: Tensor, src: Tensor) -> Tensor:
    return self.copy_(src)


@operator(refuses=_CAST_REFUSALS)
def npu_format_cast(self: Tensor, acl_format: int) -> Tensor:
    is_done = _granted(self, acl_format) == get_npu_format(self)
    return self if is_done else _relabel(self.clone(), acl_format)


@operator("npu_format_cast.Tensor", refuses=_CAST_REFUSALS)
def _cast_like(self: Tensor, dst: Tensor) -> Tensor:
    return npu_format_cast(self, get_npu_format(dst))


def empty_with_format(size: Any, *, acl_format: int = Format.ND, **options: Any) -> Tensor:
    return _relabel(torch.empty(size, **{"device": "npu", **options}), acl_format)


@operator()
def get_storage_size(self: Tensor) -> int:
    """In elements. A tensor that was moved into a combined one keeps its own size."""
    return int(self.numel())


def npu_change_data_ptr(dst: Tensor, src: Tensor, index: int) -> int:
    """Makes `dst` lie in the memory of `src`, from its element `index`."""
    require(dst.dtype == src.dtype, f"dst is {dst.dtype}, but src is {src.dtype}")
    require(
        0 <= index <= src.numel() - dst.numel(),
        f"{dst.numel()} elements from {index} on do not fit in {src.numel()}",
    )
    dst.data = src.detach().view(-1)[index : index + dst.numel()].view(dst.shape)
    return 0
