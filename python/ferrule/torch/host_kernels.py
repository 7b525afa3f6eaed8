"""Kernels written in Python, for the CPU, that run as a device's op."""

from collections.abc import Callable

import torch

from ferrule.torch import adapter

Kernel = Callable[..., None]

_library = torch.library.Library("ferrule", "FRAGMENT")


def host_kernel(*written: str) -> Callable[[Kernel], Kernel]:
    """Turns an annotated function, which fills the arguments that `written` names, into the op
    `ferrule::<its name>`. It sees the device's tensors as the CPU's. A call is ordered, watched and
    captured like any op, and its temporaries do not count as device memory."""

    def define(function: Kernel) -> Kernel:
        name = function.__name__
        _library.define(name + torch.library.infer_schema(function, mutates_args=written))
        _library.impl(name, function, "CPU")
        _library.impl(name, lambda *arguments: None, "Meta")
        adapter.call("run_on_host", f"ferrule::{name}".encode(), holds_gil=True)
        op: Kernel = getattr(torch.ops.ferrule, name).default
        return op

    return define
