"""Quantizing to int8, and products of what has been."""

from __future__ import annotations

import torch
from torch import Tensor

from ferrule.libraries.ascend.registry import operator, refuse, require, widened


def _check_int8(*tensors: Tensor) -> None:
    for each in tensors:
        if each.dtype != torch.int8:
            refuse(f"a quantized op on {each.dtype} in place of int8")


def _to_int8(x: Tensor) -> Tensor:
    return x.round().clamp(-128, 127).to(torch.int8)


def dequantized_weight(
    weight: Tensor, scale: Tensor, offset: Tensor | None, group_size: int = 0
) -> Tensor:
    """With groups, `scale` and `offset` have a row for each `group_size` rows of the weight."""
    _check_int8(weight)

    def spread(x: Tensor) -> Tensor:
        return widened(x.repeat_interleave(group_size, 0)[: len(weight)] if group_size else x)

    return (weight if offset is None else weight + spread(offset)) * spread(scale)


def scaled_product(
    x: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    token_scale: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    """In float64, where sums of int8's products are exact. An integer bias precedes the scales."""
    _check_int8(x, weight)
    if scale is not None and not scale.is_floating_point():
        refuse("a product whose scale is packed into integers")
    y = x.double() @ weight.double()
    if bias is not None and not bias.is_floating_point():
        y, bias = y + bias, None
    y = y if scale is None else y * scale
    y = y if token_scale is None else y * token_scale[:, None]
    return y if bias is None else y + bias


def as_result(y: Tensor, dtype: torch.dtype) -> Tensor:
    return _to_int8(y) if dtype == torch.int8 else y.to(dtype)


@operator(refuses="group_index, str quant_mode='pertoken', float dst_type_max=0.0")
def npu_dynamic_quant(
    input: Tensor, *, smooth_scales: Tensor | None = None, dst_type: torch.dtype | None = None
) -> tuple[Tensor, Tensor]:
    if dst_type not in (None, torch.int8):
        refuse(f"npu_dynamic_quant to {dst_type}")
    x = widened(input) if smooth_scales is None else widened(input) * smooth_scales
    scale = x.abs().amax(-1) / 127
    return _to_int8((x / scale[..., None]).nan_to_num(0)), scale


@operator()
def npu_quantize(
    self: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    dtype: torch.dtype,
    axis: int = 1,
    div_mode: bool = True,
) -> Tensor:
    if dtype not in (torch.qint8, torch.int8):
        refuse(f"npu_quantize to {dtype}")
    axis = axis if div_mode or axis < 0 else -1
    x = widened(self).movedim(axis, -1)
    x = x / scales.flatten() if div_mode else x * scales.flatten()
    x = x if zero_points is None else x + zero_points.flatten()
    return _to_int8(x).movedim(-1, axis).contiguous()


@operator()
def npu_anti_quant(
    x: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    dst_dtype: torch.dtype | None = None,
    src_dtype: torch.dtype | None = None,
) -> Tensor:
    return dequantized_weight(x, scale, offset).to(dst_dtype or torch.half)


@operator(
    refuses="y_scale, int[]? group_sizes=None, int? x1_dtype=None, int? x2_dtype=None, "
    "int? scale_dtype=None, int? pertoken_scale_dtype=None"
)
def npu_quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None = None,
    pertoken_scale: Tensor | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = None,
) -> Tensor:
    if output_dtype == torch.int32:
        return scaled_product(x1, x2, None, None, bias).int()
    y = scaled_product(x1, x2, scale, pertoken_scale, bias)
    return as_result(y if offset is None else y + offset, output_dtype or torch.int8)


@operator(refuses="int? weight_dtype=None")
def npu_weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None = None,
    quant_scale: Tensor | None = None,
    quant_offset: Tensor | None = None,
    bias: Tensor | None = None,
    antiquant_group_size: int = 0,
    inner_precise: int = 0,
) -> Tensor:
    full = dequantized_weight(weight, antiquant_scale, antiquant_offset, antiquant_group_size)
    y = widened(x) @ full
    y = y if bias is None else y + bias
    if quant_scale is None:
        require(quant_offset is None, "quant_offset needs quant_scale")
        return y.to(x.dtype)
    if not quant_scale.is_floating_point():
        refuse("a product whose scale is packed into integers")
    return _to_int8(y * quant_scale + (0 if quant_offset is None else quant_offset))
