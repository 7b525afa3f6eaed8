"""Run code written for CUDA, unchanged, on any device or on none.

PYTEST_DONT_REWRITE: pytest would otherwise warn that this was imported before it started."""

from ferrule import _core, patches
from ferrule._core import Error
from ferrule._debug import get_debug_level, inject, reset_device, set_debug_level
from ferrule.startup import install

__all__ = [
    "Error",
    "get_debug_level",
    "inject",
    "install",
    "patches",
    "reset_device",
    "set_debug_level",
]
__version__: str = _core.version


def __getattr__(name: str) -> object:
    """Every child process imports this package, and few of them need `ferrule.cuda`."""
    if name != "cuda":
        raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
    import importlib

    return importlib.import_module("ferrule.cuda")
