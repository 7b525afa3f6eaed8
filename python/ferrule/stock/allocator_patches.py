"""Replacing PyTorch's CUDA allocator, and the few bindings that reach around it."""

import os
import sys
from collections.abc import Callable

from ferrule import _debug, options, patches

# These need Ferrule to run the ops, or to be the device.
_UNSERVED_OPTIONS = ("gpu", "check", "corruption", "inject", "debug", "timeline")


def _refuse(option: str) -> None:
    raise RuntimeError(
        f"--{option} does not work with PyTorch on the cuda driver, where Ferrule is only the "
        "allocator"
    )


def _check_options() -> None:
    asked = [o.name for o in options.OPTIONS if os.environ.get(o.variable, "").strip()]
    refused = [name for name in asked if name in _UNSERVED_OPTIONS]
    if options.device_name() != "cuda":
        refused.append("as")
    if refused:
        _refuse(refused[0])
    if "ferrule.torch.slot_patches" in sys.modules:
        raise RuntimeError("the first call of ferrule.install() must be the one to choose cuda")


@patches.register("monkey", when="torch._C")
def replace_allocator(patcher: patches.Patcher) -> None:
    if not (options.keeps_torch_kernels() or options.is_dry()):
        return
    import ctypes

    from ferrule.stock import build
    from ferrule.torch.bindings import history, memory

    if not options.is_dry():  # A dry run has its own rules, and comes here only for `compact`.
        _check_options()
        _debug.when_requested(patcher, lambda: _refuse("debug"))  # For `set_debug_level`.
    install = ctypes.CDLL(str(build.ensure_built())).ferrule_stock_install
    install.restype = ctypes.c_bool
    if not install(ctypes.c_bool(options.allocator_name() != "torch")):
        raise RuntimeError("PyTorch's own allocator is in use already")
    for name, value in history.BINDINGS.items():
        patcher.set(patcher.module, name, value)  # Older releases lack some.

    # PyTorch keeps the settings too, for its pinned memory.
    def configure(original: Callable[[str], None], text: str) -> None:
        memory.configure(text)
        original(text)

    patcher.wrap(patcher.module, "_accelerator_setAllocatorSettings", configure)
