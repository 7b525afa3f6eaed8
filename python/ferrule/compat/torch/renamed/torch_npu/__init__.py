"""A stand-in for Ascend's `torch_npu` under that name. See docs/other-devices.md."""

# ruff: noqa: E402, F401


def _autoload() -> None:
    """The package's metadata names this as its entry point, and `import torch` calls it."""


from typing import Any

import torch

from ferrule.compat.torch.renamed import package
from ferrule.libraries.ascend import (
    activations,
    experts,
    formats,
    inference_attention,
    norms,
    products,
    quantization,
    registry,
    rotary,
    tensors,
    training_attention,
)
from ferrule.libraries.ascend.formats import Format, empty_with_format, npu_change_data_ptr

npu = package.install()

from . import _C, _device, _names, distributed, optim, profiler, utils, version
from .version import __version__

_device.extend(npu)
globals().update({name: getattr(torch.ops.npu, name) for name in registry.names})


def _as_method(name: str) -> Any:
    operator = globals()[name]
    return lambda self, *args, **kwargs: operator(self, *args, **kwargs)


for _name in ("npu_dtype_cast", "npu_confusion_transpose", "npu_format_cast", "one_"):
    setattr(torch.Tensor, _name, _as_method(_name))


def get_npu_format(tensor: Any) -> Format:
    return Format(torch.ops.npu.get_npu_format(tensor))


def erase_stream(tensor: Any, stream: Any) -> None:
    """Ascend's lets the memory be reused before the stream is done. Here reuse still waits."""
    if not isinstance(tensor, torch.Tensor) or not isinstance(stream, npu.Stream):
        raise TypeError(
            f"erase_stream takes a tensor and a stream, not {type(tensor)} and {stream}"
        )


def __getattr__(name: str) -> Any:
    """Libraries import operators whether or not they will call them, so only the call fails."""
    if name in ("contrib", "testing"):
        return __import__(f"{__name__}.{name}", fromlist=[name])
    if not name.startswith(("npu_", "_npu_", "empty_with_", "matmul_checksum")):
        raise AttributeError(f"Ferrule's stand-in for torch_npu has no attribute {name!r}")
    return _names.refusal(f"torch_npu.{name}")


class _Operators(torch._ops._OpNamespace):
    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if not name.startswith("npu_"):
                raise
            return _names.refusal(f"torch.ops.npu.{name}")


torch.ops.npu.__class__ = _Operators
