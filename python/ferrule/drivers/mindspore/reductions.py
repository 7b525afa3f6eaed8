"""Ops along dimensions, each on the rows of a matrix."""

import math
from collections.abc import Callable
from typing import Any

from mindspore import ops

from ferrule.drivers import Call, Flag, Op, in_rows

from .tensors import BITS, INTEGERS, REALS, Tensor, cast, constant, like, positions, select

_RUN_LENGTH = 64

_any, _add_up, _running_sum = ops.ReduceAny(), ops.ReduceSum(), ops.CumSum()
_layer_norm_of_rows = ops.LayerNorm(1, 1)


def _total(reduce: Callable[[Tensor, int], Tensor], of_nothing: int) -> Op:
    def run(call: Call, x: Tensor) -> Tensor:
        return reduce(x, 1) if x.shape[1] else constant(of_nothing, call.dtype)

    return Op(run, REALS, in_rows)


def _sum(x: Tensor, axis: int) -> Tensor:
    # MindSpore's sum of integers goes through float64, but its running sum does not.
    if x.dtype not in BITS:
        return _running_sum(x, axis)[:, -1]
    # It adds floats one by one, which would lose too much of a long row.
    while x.shape[1] > _RUN_LENGTH:
        if missing := -x.shape[1] % _RUN_LENGTH:
            x = ops.concat([x, ops.zeros((x.shape[0], missing), x.dtype)], 1)
        x = _add_up(x.reshape(x.shape[0], -1, _RUN_LENGTH), 2)
    return _add_up(x, axis)


def _extreme(reduce: Callable[[Tensor, int], Tensor]) -> Op:
    """MindSpore's pass over NaN."""

    def run(call: Call, x: Tensor) -> Tensor:
        y = reduce(x, 1)
        return y if call.dtype in INTEGERS else select(_any(ops.isnan(x), 1), like(math.nan, y), y)

    return Op(run, REALS, in_rows)


def _along_rows(function: Callable[[Tensor, int], Tensor], dtypes: tuple[str, ...]) -> Op:
    return Op(lambda call, x: function(x, 1), dtypes, in_rows)


def _softmax(x: Tensor, axis: int) -> Tensor:
    """MindSpore's kernel for float32 is several units in the last place out."""
    return ops.cast(ops.softmax(cast(x, "float64"), axis), x.dtype)


def _sort_key(x: Tensor) -> Tensor:
    """Integers in the order of the floats, since MindSpore's sort has no place for NaN."""
    size = ops.abs(select(ops.isnan(x), like(math.nan, x), x)).view(BITS[x.dtype])
    return select(x < 0, -size, size)


def _sort(call: Call, x: Tensor) -> tuple[Tensor, Tensor]:
    _, index = ops.Sort(1, Flag.DESCENDING in call.flags)(_sort_key(x) if x.dtype in BITS else x)
    return ops.gather_elements(x, 1, index), cast(index, "int64")


def _layer_norm(call: Call, x: Tensor, weight: Any, bias: Any, eps: Any) -> tuple[Tensor, ...]:
    """The weight and `eps` may differ from row to row, so MindSpore's gives only the statistics."""
    if not x.size:
        return (constant(math.nan, call.dtype),) * 4
    row = x[0]
    _, mean, variance = _layer_norm_of_rows(x, row, row)
    rstd = ops.rsqrt(variance + constant(eps, call.dtype))
    y = (x - mean) * rstd * constant(weight, call.dtype) + constant(bias, call.dtype)
    return y, mean, rstd[:, 0], variance


def _iota(call: Call, start: Any, step: Any) -> Tensor:
    shape = call.output.shape
    counts = cast(positions(shape[1]), call.dtype).reshape(1, -1)
    y = constant(start, call.dtype) + constant(step, call.dtype) * counts
    return ops.broadcast_to(y, shape)


OPS = {
    "sum": _total(_sum, 0),
    "prod": _total(ops.ReduceProd(), 1),
    "amax": _extreme(ops.ReduceMax()),
    "amin": _extreme(ops.ReduceMin()),
    "cumsum": _along_rows(_running_sum, REALS),
    "cumprod": _along_rows(ops.CumProd(), REALS),
    "sort": Op(_sort, REALS, in_rows),
    "softmax": _along_rows(_softmax, ("float32",)),
    "layer_norm": Op(_layer_norm, ("float32",), in_rows),
    "iota": Op(_iota, REALS, in_rows),
}
