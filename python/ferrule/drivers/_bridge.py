"""What the module in adapters/python calls: loading a driver's file, and running its ops."""

import atexit
import functools
import importlib.util
import operator
import os
import struct
import sys
import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

from ferrule import _core
from ferrule.drivers import ITEM_BYTES, Call, Distribution, Driver, Flag, Sampling, View, Window

_OPS = _core.op_names()
_DTYPES = list(ITEM_BYTES)
_UPDATING_OPS = ("gemm", "scatter", "scatter_add")


@functools.cache
def _load(path: bytes) -> type[Driver[Any, Any]]:
    spec = importlib.util.spec_from_file_location("_ferrule_driver", os.fsdecode(path))
    assert spec and spec.loader, "the core passes only files that end in .py"
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    found = getattr(module, "DRIVER", None)
    if not (isinstance(found, type) and issubclass(found, Driver)):
        raise TypeError(f"{spec.origin} must set DRIVER to a subclass of ferrule.drivers.Driver")
    return found


def _whole_number(value: Any, what: str) -> int:
    if not hasattr(value, "__index__") or value < 0:
        raise ValueError(f"{what} must be a whole number, not {value!r}")
    return operator.index(value)


def count_devices(path: bytes) -> int:
    return _whole_number(_load(path).device_count(), "`device_count()`")


def open_device(path: bytes, ordinal: int) -> tuple[Driver[Any, Any], str, int, bytes]:
    """The driver, its device's name and size, and for each op 32 bits that stand for dtypes."""
    driver = _load(path)(ordinal)
    dtype_sets = dict.fromkeys(_OPS, 0)
    for name, op in driver.ops.items():
        if name not in dtype_sets:
            raise ValueError(f"there is no op {name!r}; `ferrule routes` lists them")
        for dtype in op.dtypes:
            if dtype not in _DTYPES:
                raise ValueError(f"{name} offers {dtype!r}, which is none of {', '.join(_DTYPES)}")
            dtype_sets[name] |= 1 << _DTYPES.index(dtype)
    total_bytes = _whole_number(driver.total_bytes, "`total_bytes`")
    return driver, driver.name, total_bytes, struct.pack(f"{len(_OPS)}I", *dtype_sets.values())


def watch_endings(stop: Callable[[], None], disown: Callable[[], None]) -> None:
    atexit.register(stop)
    os.register_at_fork(after_in_child=disown)


def describe(error: BaseException, trace: TracebackType | None) -> bytes:
    text = f"{type(error).__name__}: {str(error).strip()}".removesuffix(": ")
    frames = [frame for frame in traceback.extract_tb(trace) if frame.filename != __file__]
    if frames and not isinstance(error, ImportError):
        text += f" ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})"
    return text.encode(errors="replace")


def copy(
    driver: Driver[Any, Any], to: Any, to_offset: int, source: Any, source_offset: int, size: int
) -> None:
    view = View(source, source_offset, "uint8", (size,), (1,), (size,))
    driver.write(view._replace(buffer=to, offset_bytes=to_offset), driver.read(view))


def _operand(given: Any) -> Any:
    if not isinstance(given, tuple):
        return given
    buffer, offset_bytes, dtype, sizes, strides = given
    if 0 in sizes:
        buffer, offset_bytes = None, 0
    return View(buffer, offset_bytes, _DTYPES[dtype], sizes, strides, sizes)


def run(
    driver: Driver[Any, Any],
    op_number: int,
    dtype_number: int,
    inputs: tuple[Any, ...],
    outputs: tuple[Any, ...],
    dim_set: int,
    flags: int,
    window: tuple[Any, ...] | None,
    sampling: tuple[Any, ...] | None,
) -> None:
    name = _OPS[op_number]
    op = driver.ops[name]
    call = Call(
        _DTYPES[dtype_number],
        tuple(map(_operand, inputs)),
        tuple(map(_operand, outputs)),
        tuple(dim for dim in range(dim_set.bit_length()) if dim_set >> dim & 1),
        Flag(flags),
        Window(*window) if window else None,
        Sampling(Distribution(sampling[0]), *sampling[1:]) if sampling else None,
    )
    if op.arrange:
        call = op.arrange(call)
    operands = (*call.inputs, call.output) if name in _UPDATING_OPS else call.inputs
    results = op.function(call, *(driver.read(x) if isinstance(x, View) else x for x in operands))
    if not isinstance(results, tuple):
        results = (results,)
    for index, view in enumerate(call.outputs):
        if view is None or view.buffer is None:
            continue
        if index >= len(results) or results[index] is None:
            raise TypeError(f"the function for {name} returned nothing for output {index}")
        driver.write(view, results[index])
