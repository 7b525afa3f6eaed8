"""MindSpore's tensors, to and from host memory. NumPy only holds and lays out their bytes."""

import contextlib
import math
import os
from typing import Any, TypeAlias

import mindspore as ms
import numpy as np
from mindspore import ops

from ferrule.drivers import ITEM_BYTES, Call, View

Tensor: TypeAlias = Any

DTYPES = {name: getattr(ms, "bool_" if name == "bool" else name) for name in ITEM_BYTES}
# Ferrule computes narrower dtypes in these.
FLOATS = ("float32", "float64")
INTEGERS = ("int32", "int64")
REALS = INTEGERS + FLOATS
# The integers that have the bits of each float.
BITS = {ms.float32: ms.int32, ms.float64: ms.int64}

_NAMES = {dtype: name for name, dtype in DTYPES.items()}
# NumPy has no bfloat16.
_HOST_DTYPES = {name: np.dtype("int16" if name == "bfloat16" else name) for name in ITEM_BYTES}

select = ops.Select()


def start() -> str:
    """Sets MindSpore up, and returns the name of its device."""
    # Each result is needed at once, and waiting for MindSpore's pipeline takes milliseconds.
    ms.runtime.launch_blocking()
    threads = os.environ.get("OMP_NUM_THREADS", "")
    if threads.isdecimal() and int(threads):
        # It refuses if the program has chosen already.
        with contextlib.suppress(RuntimeError):
            ms.runtime.dispatch_threads_num(1)
            ms.device_context.cpu.op_tuning.threads_num(int(threads))
    return str(ms.get_current_device().device_target)


def allocate(size_bytes: int) -> Any:
    return np.empty(size_bytes, np.uint8)


def _elements(view: View) -> Any:
    dtype = _HOST_DTYPES[view.dtype]
    strides = [stride * dtype.itemsize for stride in view.strides]
    return np.ndarray(view.sizes, dtype, view.buffer, view.offset_bytes, strides)


def read(view: View) -> Tensor:
    tensor = ms.Tensor.from_numpy(np.ascontiguousarray(_elements(view)).reshape(view.shape))
    return tensor.view(ms.bfloat16) if view.dtype == "bfloat16" else tensor


def write(view: View, tensor: Tensor) -> None:
    """One element fills the view."""
    if tensor.dtype != DTYPES[view.dtype]:
        raise TypeError(f"MindSpore gave {tensor.dtype} for an output of {view.dtype}")
    values = (tensor.view(ms.int16) if view.dtype == "bfloat16" else tensor).asnumpy()
    _elements(view)[...] = values.reshape(view.sizes if values.size > 1 else ())


def flat(operand: Any, sizes: tuple[int, ...]) -> Any:
    """A view, broadcast and then in one dimension, since MindSpore's kernels take few."""
    if not isinstance(operand, View):
        return operand
    whole = operand if operand.sizes == sizes else operand.expanded(sizes)
    return whole._replace(shape=(math.prod(sizes),))


def flat_inputs(call: Call) -> Call:
    return call._replace(inputs=tuple(flat(x, call.output.sizes) for x in call.inputs))


def constant(value: Any, dtype: str) -> Tensor:
    """A Python number as a tensor of one element. A tensor stays as it is."""
    if isinstance(value, ms.Tensor):
        return value
    with np.errstate(all="ignore"):
        return ms.Tensor.from_numpy(np.array([value]).astype(dtype))


def like(value: float, model: Tensor) -> Tensor:
    return constant(value, _NAMES[model.dtype])


def cast(tensor: Tensor, dtype: str) -> Tensor:
    return tensor if tensor.dtype == DTYPES[dtype] else ops.cast(tensor, DTYPES[dtype])


def positions(count: int) -> Tensor:
    return ops.range(0, count, 1, count + 1)


def holds_anywhere(condition: Tensor) -> bool:
    return bool(condition.any().asnumpy())
