"""Ops along dimensions, each on the rows of a matrix."""

import math
from collections.abc import Callable
from typing import Any

from mindspore import ops

from ferrule.drivers import Call, Flag, Op, in_rows

from .tensors import DTYPES, FLOATS, INTEGERS, REALS, Tensor, cast, constant, like, positions, select

_any = ops.ReduceAny()


def _total(reduce: Callable[[Tensor, int], Tensor], of_nothing: int) -> Op:
    def run(call: Call, x: Tensor) -> Tensor:
        return reduce(x, 1) if x.shape[1] else constant(of_nothing, call.dtype)

    return Op(run, REALS, in_rows)


def _extreme(reduce: Callable[[Tensor, int], Tensor]) -> Op:
    """MindSpore's pass over NaN."""

    def run(call: Call, x: Tensor) -> Tensor:
        y = reduce(x, 1)
        return y if call.dtype in INTEGERS else select(_any(ops.isnan(x), 1), like(math.nan, y), y)

    return Op(run, REALS, in_rows)


def _along_rows(function: Callable[[Tensor, int], Tensor], dtypes: tuple[str, ...]) -> Op:
    return Op(lambda call, x: function(x, 1), dtypes, in_rows)


def _sort(call: Call, x: Tensor) -> tuple[Tensor, Tensor]:
    y, index = ops.Sort(1, Flag.DESCENDING in call.flags)(x)
    return y, cast(index, "int64")


def _iota(call: Call, start: Any, step: Any) -> Tensor:
    shape = call.output.shape
    counts = cast(positions(shape[1]), call.dtype).reshape(1, -1)
    y = constant(start, call.dtype) + constant(step, call.dtype) * counts
    return ops.broadcast_to(y, shape)


OPS = {
    "sum": _total(ops.ReduceSum(), 0),
    "prod": _total(ops.ReduceProd(), 1),
    "amax": _extreme(ops.ReduceMax()),
    "amin": _extreme(ops.ReduceMin()),
    "cumsum": _along_rows(ops.CumSum(), REALS),
    "cumprod": _along_rows(ops.CumProd(), REALS),
    "sort": Op(_sort, REALS, in_rows),
    "softmax": _along_rows(ops.softmax, FLOATS),
    "log_softmax": _along_rows(ops.log_softmax, FLOATS),
    "iota": Op(_iota, REALS, in_rows),
}
