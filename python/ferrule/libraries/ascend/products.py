"""Products of matrices, alone and in groups."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ferrule.libraries.ascend import activations, quantization
from ferrule.libraries.ascend.registry import operator, refuse, require, widened

_ACTIVATIONS: dict[int, Callable[[Tensor], Tensor]] = {
    0: lambda x: x,
    1: functional.relu,
    2: lambda x: functional.gelu(x, approximate="tanh"),
    4: activations.npu_fast_gelu,
    5: functional.silu,
}
_BY_ROWS, _BY_DEPTH = 0, 2


@operator()
def npu_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.linear(input, weight, bias)


@operator("npu_bmmV2")
def npu_bmm(self: Tensor, mat2: Tensor, output_sizes: list[int]) -> Tensor:
    return (self @ mat2).reshape(output_sizes) if output_sizes else self @ mat2


def _group_sizes(group_list: list[int], kind: int, total: int) -> list[int]:
    """With one more for what no group takes."""
    if kind not in (0, 1):
        refuse(f"npu_grouped_matmul with group_list_type={kind}")
    sizes = (
        group_list if kind else [b - a for a, b in zip([0, *group_list], group_list, strict=False)]
    )
    sizes = [*sizes, total - sum(sizes)]
    require(min(sizes) >= 0, f"a group_list of {group_list} does not divide {total} rows")
    return sizes


def _for_each_group(given: list[Tensor] | None, is_stacked: bool, count: int) -> list[Any]:
    if not given:
        return [None] * count
    each = list(given[0].unbind()) if is_stacked else given
    require(len(each) == count, f"there are {count} groups, but operands for {len(each)}")
    return each


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None or bias.dtype == x.dtype:
        return functional.linear(x, weight.T, bias)
    return widened(x @ weight) + bias


def _grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    bias: list[Tensor] | None = None,
    scale: list[Tensor] | None = None,
    antiquant_scale: list[Tensor] | None = None,
    antiquant_offset: list[Tensor] | None = None,
    per_token_scale: list[Tensor] | None = None,
    group_list: list[int] | None = None,
    split_item: int | None = 0,
    group_type: int | None = None,
    group_list_type: int | None = 0,
    act_type: int | None = 0,
    tuning_config: list[int] | None = None,
    output_dtype: torch.dtype | None = None,
) -> list[Tensor]:
    """Rows that no group takes come out as zeros."""
    require(x and weight, "x and weight cannot be empty")
    require((split_item or 0) in range(4), f"split_item must be 0 to 3, not {split_item}")
    require((act_type or 0) in _ACTIVATIONS, f"act_type must be one of {list(_ACTIVATIONS)}")
    if group_type not in (None, -1, _BY_ROWS, _BY_DEPTH):
        refuse(f"npu_grouped_matmul with group_type={group_type}")
    is_stacked, spare_rows = len(weight) == 1 and weight[0].dim() == 3, 0
    dtype = output_dtype or x[0].dtype
    if len(x) == 1 and group_list is not None:
        axis = 1 if group_type == _BY_DEPTH else 0
        sizes = _group_sizes(group_list, group_list_type or 0, x[0].shape[axis])
        x, spare_rows = list(x[0].split(sizes, axis)[:-1]), sizes[-1]
        if group_type == _BY_DEPTH and len(weight) == 1:
            weight = list(weight[0].split(sizes)[:-1])
        if per_token_scale:
            per_token_scale = list(per_token_scale[0].split(sizes)[:-1])
    operands = [
        _for_each_group(each, is_stacked, len(x))
        for each in (weight, bias, scale, antiquant_scale, antiquant_offset)
    ]
    operands.append(_for_each_group(per_token_scale, False, len(x)))
    results = []
    for rows, matrix, added, factor, step, zero, token_scale in zip(x, *operands, strict=True):
        if step is not None:
            size = len(matrix) // len(step) if step.dim() == 2 else 0
            matrix = quantization.dequantized_weight(matrix, step, zero, size).to(rows.dtype)
        if rows.dtype in (torch.half, torch.bfloat16, torch.float, torch.double):
            require(factor is None and token_scale is None, "scales need an x of int8")
            y = _product(rows, matrix, added)
        else:
            y = quantization.scaled_product(rows, matrix, factor, token_scale, added)
        results.append(quantization.as_result(_ACTIVATIONS[act_type or 0](y), dtype))
    if (split_item or 0) < 2:
        return results
    if group_type == _BY_DEPTH:
        return [torch.stack(results)]
    return [torch.cat([*results, results[0].new_zeros(spare_rows, results[0].shape[-1])])]


def _grouped_matmul_by_tensor(*args: Any, group_list: Tensor | None = None, **kwargs: Any) -> Any:
    """The host waits for the list."""
    sizes = None if group_list is None else group_list.tolist()
    return _grouped_matmul(*args, group_list=sizes, **kwargs)


_GROUPED_REFUSALS = (
    "Tensor[]? offset=None, Tensor[]? activation_input=None, Tensor[]? activation_quant_scale=None,"
    "Tensor[]? activation_quant_offset=None, int? x_dtype=None, int? weight_dtype=None, "
    "int? scale_dtype=None, int? per_token_scale_dtype=None"
)
_signature = inspect.signature(_grouped_matmul)
_grouped_matmul_by_tensor.__signature__ = _signature.replace(  # type: ignore[attr-defined]
    parameters=[
        each.replace(annotation="Tensor | None") if name == "group_list" else each
        for name, each in _signature.parameters.items()
    ]
)
operator("npu_grouped_matmul", refuses=_GROUPED_REFUSALS)(_grouped_matmul_by_tensor)
operator("npu_grouped_matmul.List", refuses=_GROUPED_REFUSALS)(_grouped_matmul)
