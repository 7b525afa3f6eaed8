"""MindSpore as a device: `--driver mindspore`.

Its operators do all the arithmetic, on whichever device it is set to. Buffers are host memory,
which its CPU tensors share, because there an in-place copy into a slice of a tensor writes nothing.
So on any other device, operands would cross the bus at each op."""

import importlib.util
import os
from typing import Any

from ferrule.drivers import Driver, View

_MISSING = "MindSpore is not installed: run `pip install 'ferrule[mindspore]'`"


class MindSpore(Driver[Any, Any]):
    @classmethod
    def device_count(cls) -> int:
        """A process has one device. Importing MindSpore takes seconds, so that waits."""
        if importlib.util.find_spec("mindspore") is None:
            raise ModuleNotFoundError(_MISSING)
        return 1

    def __init__(self, ordinal: int) -> None:
        from . import (
            convolution,
            elementwise,
            indexing,
            pooling,
            products,
            reductions,
            sampling,
            tensors,
        )

        self._tensors = tensors
        self.name = f"MindSpore {tensors.start()}"
        self.total_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        families = (convolution, elementwise, indexing, pooling, products, reductions, sampling)
        self.ops = {name: op for family in families for name, op in family.OPS.items()}

    def allocate(self, size_bytes: int) -> Any:
        return self._tensors.allocate(size_bytes)

    def upload(self, buffer: Any, offset_bytes: int, source: memoryview) -> None:
        buffer.data[offset_bytes : offset_bytes + len(source)] = source

    def download(self, buffer: Any, offset_bytes: int, target: memoryview) -> None:
        target[:] = buffer.data[offset_bytes : offset_bytes + len(target)]

    def read(self, view: View) -> Any:
        return self._tensors.read(view)

    def write(self, view: View, array: Any) -> None:
        self._tensors.write(view, array)
