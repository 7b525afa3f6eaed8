"""Inputs for tests, and conditions on the device."""

import contextlib
import functools
import os
import unittest
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch

Test = Callable[..., Any]


def get_npu_device() -> str:
    return f"npu:{os.environ.get('SET_NPU_DEVICE', '0')}"


def set_npu_device() -> str:
    torch.npu.set_device(get_npu_device())
    return get_npu_device()


@contextlib.contextmanager
def freeze_rng_state() -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        yield


def _on_both(array: Any, npu_format: int, device: Any) -> tuple[Any, Any]:
    on_cpu = torch.from_numpy(numpy.asarray(array))
    on_npu = on_cpu.to(device or get_npu_device(), copy=True)
    return on_cpu, on_npu if npu_format == -1 else torch.ops.npu.npu_format_cast(on_npu, npu_format)


def create_common_tensor(item: Any, minValue: float, maxValue: float, device: Any = None) -> Any:
    """`item` holds a dtype of NumPy's, a format and a shape."""
    return _on_both(
        numpy.random.uniform(minValue, maxValue, item[2]).astype(item[0]), item[1], device
    )


def create_dtype_tensor(
    shape: Any,
    dtype: Any,
    npu_format: int = -1,
    min_value: int = -5,
    max_value: int = 5,
    no_zero: bool = False,
    device: Any = None,
) -> Any:
    array: Any
    if dtype in (torch.half, torch.float):
        array = numpy.random.uniform(min_value, max_value, shape).astype(f"f{dtype.itemsize}")
    elif dtype == torch.bool:
        array = numpy.random.randint(0, 2, shape, dtype=bool)
    else:
        array = numpy.random.randint(min_value, max_value + 1, shape, dtype=numpy.int32)
    if no_zero:
        array[array == 0] = 1
    return _on_both(array, npu_format, device)


def skip_unless(condition: Callable[[], bool], reason: str) -> Callable[[Test], Test]:
    """Asks when the test runs, so that importing it starts no device."""

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def run(*args: Any, **kwargs: Any) -> Any:
            if not condition():
                raise unittest.SkipTest(reason)
            return test(*args, **kwargs)

        return run

    return decorate


def SupportedDevices(supported_devices: list[str]) -> Callable[[Test], Test]:
    return skip_unless(
        lambda: torch.npu.get_device_name(0).startswith(tuple(supported_devices)),
        f"runs only on {supported_devices}",
    )


def SkipIfNotGteCANNVersion(base_version: str, module: str = "CANN") -> Callable[[Test], Test]:
    return skip_unless(lambda: False, f"needs {module} {base_version}, and there is none")
