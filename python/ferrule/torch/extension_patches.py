"""Other people's CUDA binaries cannot run. However one fails, the user hears which, and why."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ExtensionFileLoader
from types import BuiltinFunctionType, ModuleType, TracebackType
from typing import Any

from ferrule import _core, patches
from ferrule.torch.refusals import TRY_DRY, refusal

# They mention CUDA, or are on every stack, but never end a process for want of a driver.
_TRUSTED = (b"libc.", b"libpython", b"libtorch", b"libc10", b"libferrule", b"_core.abi3")
_NO_DRIVER = "NVIDIA's driver and libraries, which do not serve Ferrule's devices. " + TRY_DRY
# What loaders, CUDA's runtime and PyTorch say when they miss them.
_SIGNS = (
    "libcuda.so",
    "libcudart.so",
    "libc10_cuda.so",
    "libtorch_cuda.so",
    "CUDA driver version is insufficient",
    "no CUDA-capable device",
    "no NVIDIA driver",
)


def _show_caller() -> None:
    import traceback

    sys.stdout.flush()
    print("Traceback (most recent call last):", file=sys.stderr)
    traceback.print_stack(sys._getframe(1))
    sys.stderr.flush()


@patches.register("device")
def name_libraries_that_end_the_process(patcher: patches.Patcher) -> None:
    _core.watch_endings(b"\0".join(_TRUSTED), f"It uses {_NO_DRIVER}", _show_caller)


@patches.register("device")
def explain_a_missing_driver(patcher: patches.Patcher) -> None:
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous(kind, error, trace)
        texts = [each for each in error.args if isinstance(each, str)]
        if any(sign in text for sign in _SIGNS for text in texts):
            print(f"ferrule: this code uses {_NO_DRIVER}", file=sys.stderr)

    patcher.set(sys, "excepthook", hook)


def _holds_cuda_kernels(path: str) -> bool:
    """Whether an ELF file has the section in which nvcc puts them."""
    import struct

    try:
        with open(path, "rb") as file:
            table, entry_bytes, names_index = struct.unpack("<40xQ10xH2xH", file.read(64))
            file.seek(table + names_index * entry_bytes)
            start, size_bytes = struct.unpack("<24xQQ", file.read(40))
            file.seek(start)
            return b".nv_fatbin\0" in file.read(min(size_bytes, 1 << 20))
    except (OSError, ValueError, struct.error):
        return False


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def _for_the_cpu_only(function: Callable[..., Any], module: ModuleType) -> Callable[..., Any]:
    name = f"{module.__name__}.{function.__name__}"
    refuse = refusal(f"run {name}, of a CUDA extension, on a device's tensor", TRY_DRY)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        tensor = sys.modules["torch"].Tensor
        given = _leaves((args, *kwargs.values()))
        if any(isinstance(each, tensor) and each.is_cuda for each in given):
            refuse()
        return function(*args, **kwargs)

    return call


def _guard(module: ModuleType) -> None:
    for name, value in list(vars(module).items()):
        if isinstance(value, BuiltinFunctionType):
            setattr(module, name, _for_the_cpu_only(value, module))
        elif isinstance(value, ModuleType) and value.__name__.startswith(module.__name__ + "."):
            _guard(value)


@patches.register("api", when="torch")
def refuse_compiled_kernels(patcher: patches.Patcher) -> None:
    """Few extensions check their launches, so one would return memory that nothing has written."""

    def load(original: Callable[..., None], loader: Any, module: ModuleType) -> None:
        original(loader, module)
        if _holds_cuda_kernels(os.fspath(loader.path)):
            _guard(module)

    patcher.wrap(ExtensionFileLoader, "exec_module", load)
