"""`torch.npu.aclnn`, which is to Ascend what `torch.backends.cudnn` is to NVIDIA."""

import contextlib
import sys
import types
from collections.abc import Iterator

from ferrule.libraries.ascend import settings

IN_PACKAGE = ""


def version() -> None:
    """Ascend's has none either."""


@contextlib.contextmanager
def flags(allow_hf32: bool = True) -> Iterator[None]:
    before, settings.conv.allow_hf32 = settings.conv.allow_hf32, allow_hf32
    try:
        yield
    finally:
        settings.conv.allow_hf32 = before


class _Module(types.ModuleType):
    allow_hf32 = type(settings.conv).allow_hf32


backends = sys.modules[__name__]
backends.__class__ = _Module
