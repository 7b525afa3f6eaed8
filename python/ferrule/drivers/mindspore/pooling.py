"""Max pooling, always in three dimensions: MindSpore's in two passes over NaN."""

import functools
import math
from typing import Any

from mindspore import ops

from ferrule.drivers import Call, Op, Window

from .elementwise import floor_divide
from .tensors import Tensor, constant


def _in_three(numbers: tuple[int, ...], filler: int) -> tuple[int, ...]:
    return (filler, filler, *numbers)[-3:]


@functools.lru_cache(maxsize=1024)
def _operator(window: Window) -> Any:
    return ops.MaxPool3DWithArgmax(
        _in_three(window.size, 1),
        _in_three(window.stride, 1),
        _in_three(window.padding_before, 0),
        _in_three(window.dilation, 1),
    )


def _max_pool(call: Call, x: Tensor) -> tuple[Tensor, Tensor]:
    window = call.window
    assert window
    sizes, places = _in_three(x.shape[2:], 1), _in_three(call.output.sizes[2:], 1)
    x = x.reshape(*x.shape[:2], *sizes)
    # MindSpore pads both ends alike, so the image grows if the last window reaches further.
    for dim in range(-len(window.size), 0):
        reach = (places[dim] - 1) * window.stride[dim] + (window.size[dim] - 1) * window.dilation[
            dim
        ]
        if (missing := reach + 1 - 2 * window.padding_before[dim] - sizes[dim]) > 0:
            shape = list(x.shape)
            shape[dim] = missing
            x = ops.concat([x, ops.full(shape, -math.inf, dtype=x.dtype)], dim)
    y, index = (part[:, :, : places[0], : places[1], : places[2]] for part in _operator(window)(x))
    if x.shape[3:] != sizes[1:]:
        lines, column = floor_divide(index, constant(x.shape[4], "int64"))
        layer, row = floor_divide(lines, constant(x.shape[3], "int64"))
        index = (layer * sizes[1] + row) * sizes[2] + column
    return y, index


OPS = {"max_pool": Op(_max_pool, ("float32",))}
