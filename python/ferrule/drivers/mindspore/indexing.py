"""Gathers and scatters, as places in a flat table."""

import math
from typing import Any

from mindspore import ops

from ferrule.drivers import ITEM_BYTES, Call, Flag, Op, View

from .tensors import REALS, Tensor, constant, flat, holds_anywhere, positions, select

_DTYPES = tuple(name for name in ITEM_BYTES if name != "bfloat16")


def _arrange_gather(call: Call) -> Call:
    table, *indices = call.inputs
    assert isinstance(table, View)
    # What merely repeats is read once.
    sizes = tuple(
        size if stride or dim in call.dims else min(size, 1)
        for dim, (size, stride) in enumerate(zip(table.sizes, table.strides, strict=True))
    )
    table = table._replace(sizes=sizes, shape=(math.prod(sizes),))
    return call._replace(inputs=(table, *(flat(index, call.output.sizes) for index in indices)))


def _arrange_scatter(call: Call) -> Call:
    table = call.output
    sizes = [1 if dim in call.dims else size for dim, size in enumerate(table.sizes)]
    for view in call.inputs:
        for dim, size in enumerate(view.sizes if isinstance(view, View) else ()):
            if size != 1:
                sizes[dim] = size
    inputs = tuple(flat(view, tuple(sizes)) for view in call.inputs)
    return call._replace(inputs=inputs, outputs=(flat(table, table.sizes),))


def _places(call: Call, table: Any, indices: tuple[Tensor, ...]) -> Tensor:
    """Where in the row-major `table` each element's indices lead."""
    first = call.inputs[1]
    assert isinstance(first, View)
    places = None
    steps = [math.prod(table.sizes[dim + 1 :]) for dim in range(len(table.sizes))]
    for dim, index in zip(call.dims, indices, strict=True):
        size = table.sizes[dim]
        if Flag.WRAP_INDICES in call.flags:
            index = select(index < 0, index + size, index)
        if holds_anywhere(ops.logical_or(index < 0, index >= size)):
            raise IndexError(f"an index is out of range for dimension {dim}, of size {size}")
        places = index * steps[dim] if places is None else places + index * steps[dim]
    assert places is not None
    for dim, (size, step) in enumerate(zip(table.sizes, steps, strict=True)):
        if dim not in call.dims and size > 1:
            places = places.reshape(math.prod(first.sizes[:dim]), size, -1)
            places = places + (positions(size) * step).reshape(1, size, 1)
    return places.reshape(-1)


def _gather(call: Call, table: Tensor, *indices: Tensor) -> Tensor:
    return ops.gather(table, _places(call, call.inputs[0], indices), 0)


def _scatter(update: Any, dtypes: tuple[str, ...]) -> Op:
    def run(call: Call, source: Any, *indices_and_table: Tensor) -> Tensor:
        *indices, table = indices_and_table
        places = _places(call, call.output, tuple(indices))
        source = constant(source, call.dtype)
        if source.shape != places.shape:
            source = ops.tile(source, places.shape)
        return update(table, places.reshape(-1, 1), source)

    return Op(run, dtypes, _arrange_scatter)


OPS = {
    "gather": Op(_gather, _DTYPES, _arrange_gather),
    "scatter": _scatter(ops.TensorScatterUpdate(), _DTYPES),
    "scatter_add": _scatter(ops.TensorScatterAdd(), REALS),
}
