"""A whole driver in Python: NumPy as a device. See docs/drivers.md.

    ferrule run --driver examples/numpy_driver.py train.py

Its few ops are enough to train a perceptron. Ferrule builds others of them, or falls back."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule.drivers import Call, Driver, Op, View, in_rows

FLOATS = ("float32", "float64")


def elementwise(function: Callable[..., Any]) -> Op:
    def run(call: Call, *inputs: Any) -> Any:
        with np.errstate(all="ignore"):
            y = function(*(np.asarray(x, call.dtype) for x in inputs))
        return np.broadcast_to(y, call.output.shape)

    return Op(run, FLOATS)


def gemm(call: Call, a: Any, b: Any, alpha: float, beta: float, c: Any) -> Any:
    with np.errstate(all="ignore"):
        return alpha * (a @ b) + (beta * c if beta else 0)


def total(call: Call, rows: Any) -> Any:
    with np.errstate(all="ignore"):
        return rows.sum(axis=1)


class NumPy(Driver[Any, Any]):
    def __init__(self, ordinal: int) -> None:
        self.name = f"NumPy {np.__version__}"
        self.total_bytes = 4 << 30
        self.ops = {
            "add": elementwise(np.add),
            "mul": elementwise(np.multiply),
            "div": elementwise(np.divide),
            "lt": elementwise(np.less),
            "le": elementwise(np.less_equal),
            "where": elementwise(np.where),
            "gemm": Op(gemm, FLOATS),
            "sum": Op(total, FLOATS, in_rows),
        }

    def allocate(self, size_bytes: int) -> Any:
        return np.empty(size_bytes, np.uint8)

    def upload(self, buffer: Any, offset_bytes: int, source: memoryview) -> None:
        buffer[offset_bytes : offset_bytes + len(source)] = source

    def download(self, buffer: Any, offset_bytes: int, target: memoryview) -> None:
        target[:] = buffer[offset_bytes : offset_bytes + len(target)]

    def _elements(self, view: View) -> Any:
        dtype = np.dtype(view.dtype)
        strides = [stride * dtype.itemsize for stride in view.strides]
        return np.ndarray(view.sizes, dtype, view.buffer, view.offset_bytes, strides)

    def read(self, view: View) -> Any:
        return self._elements(view).reshape(view.shape)

    def write(self, view: View, array: Any) -> None:
        self._elements(view)[...] = array.reshape(view.sizes)


DRIVER = NumPy
