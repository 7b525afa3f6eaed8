"""Drivers in Python: an array library as a device. See docs/drivers.md.

A driver is a file that sets `DRIVER` to a subclass of `Driver`, and `--driver` takes its path."""

import abc
import enum
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from ferrule import _core

__all__ = [
    "ITEM_BYTES",
    "Call",
    "Distribution",
    "Driver",
    "Flag",
    "Op",
    "Sampling",
    "View",
    "Window",
    "in_rows",
]

Buffer = TypeVar("Buffer")
Array = TypeVar("Array")

# Every dtype, by PyTorch's name.
ITEM_BYTES: Mapping[str, int] = _core.dtype_sizes()


class View(NamedTuple):
    """Elements of a buffer. Taken in row-major order, they make an array of `shape`."""

    buffer: Any  # None if there are no elements.
    offset_bytes: int
    dtype: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # In elements. They may be zero or negative.
    shape: tuple[int, ...]  # `sizes`, unless the op's `arrange` has changed it.

    def expanded(self, sizes: Sequence[int]) -> "View":
        """Repeats dimensions of size 1, and adds leading ones."""
        own = (
            0 if size == 1 else step for size, step in zip(self.sizes, self.strides, strict=True)
        )
        strides = (0,) * (len(sizes) - len(self.sizes)) + tuple(own)
        return self._replace(sizes=tuple(sizes), strides=strides, shape=tuple(sizes))


class Flag(enum.IntFlag):
    """`fe_op_flags`, of ferrule/ops.h."""

    DESCENDING = 1
    WRAP_INDICES = 2
    CEIL_MODE = 4
    COUNT_PADDING = 8


class Window(NamedTuple):
    """`fe_window`, of ferrule/ops.h."""

    groups: int
    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding_before: tuple[int, ...]
    padding_after: tuple[int, ...]


class Distribution(enum.IntEnum):
    """`fe_distribution`, of ferrule/random.h."""

    INTEGERS = 0
    NATURALS = 1
    GEOMETRIC = 2
    BERNOULLI = 3
    BERNOULLI_EACH = 4
    UNIFORM = 5
    NORMAL = 6
    LOG_NORMAL = 7
    EXPONENTIAL = 8
    CAUCHY = 9
    DROPOUT = 10
    DROPOUT_GRADIENT = 11
    ATTENTION_DROPOUT = 12


class Sampling(NamedTuple):
    """A claimed `fe_sampling`, of ferrule/random.h."""

    distribution: Distribution
    vector_width: int
    a: float
    b: float
    base: int
    range: int
    seed: int
    offset: int
    gpu_thread_count: int


class Call(NamedTuple):
    """`fe_op_call`, of ferrule/ops.h. An operand that is left out is None."""

    dtype: str
    inputs: tuple[View | float | None, ...]
    outputs: tuple[View | None, ...]
    dims: tuple[int, ...]
    flags: Flag
    window: Window | None
    sampling: Sampling | None

    @property
    def output(self) -> View:
        """The first that is wanted."""
        return next(view for view in self.outputs if view)


class Op(NamedTuple):
    """How a library does one op of ferrule/ops.h.

    `function(call, *inputs)` gets each input as an array, a Python number or None, and then the
    output of an op that updates it. It returns an array, or a tuple with one for each output, of
    that output's dtype and number of elements. For an index out of range it raises IndexError."""

    function: Callable[..., Any]
    dtypes: Collection[str]
    # Changes the views before they are read, as `in_rows` does.
    arrange: Callable[[Call], Call] | None = None


def in_rows(call: Call) -> Call:
    """Makes each operand a matrix, whose rows run along `call.dims`. Inputs are broadcast first."""
    views = [view for view in (*call.inputs, *call.outputs) if isinstance(view, View)]
    sizes = [1] * max(len(view.sizes) for view in views)
    for view in views:
        for dim in range(-len(view.sizes), 0):
            if sizes[dim] == 1:
                sizes[dim] = view.sizes[dim]
    kept = [dim for dim in range(len(sizes)) if dim not in call.dims]

    def as_matrix(view: View) -> View:
        moved = tuple(view.sizes[dim] for dim in (*kept, *call.dims))
        strides = tuple(view.strides[dim] for dim in (*kept, *call.dims))
        shape = (math.prod(moved[: len(kept)]), math.prod(moved[len(kept) :]))
        return view._replace(sizes=moved, strides=strides, shape=shape)

    inputs = (as_matrix(x.expanded(sizes)) if isinstance(x, View) else x for x in call.inputs)
    outputs = (view and as_matrix(view) for view in call.outputs)
    return call._replace(inputs=tuple(inputs), outputs=tuple(outputs))


class Driver(abc.ABC, Generic[Buffer, Array]):
    """One device of an array library.

    Ferrule calls one method at a time, from any thread, and takes its work to be done when it
    returns. An exception becomes an error in the program. No method may use Ferrule's devices."""

    name: str
    total_bytes: int
    # By the names that `ferrule routes` shows. Ferrule builds other ops of these where it can.
    ops: Mapping[str, Op]

    @classmethod
    def device_count(cls) -> int:
        """May be called before a fork, so it should start nothing."""
        return 1

    @abc.abstractmethod
    def __init__(self, ordinal: int) -> None:
        """Opens a device, and sets the attributes above."""

    @abc.abstractmethod
    def allocate(self, size_bytes: int) -> Buffer:
        """Raises MemoryError if there is no room. Ferrule frees a buffer by dropping it."""

    @abc.abstractmethod
    def upload(self, buffer: Buffer, offset_bytes: int, source: memoryview) -> None:
        """`source` is valid only during the call."""

    @abc.abstractmethod
    def download(self, buffer: Buffer, offset_bytes: int, target: memoryview) -> None:
        """`target` is valid only during the call."""

    @abc.abstractmethod
    def read(self, view: View) -> Array:
        """The array may share the buffer's memory."""

    @abc.abstractmethod
    def write(self, view: View, array: Array) -> None:
        """`array` has the view's dtype and number of elements, and may overlap it."""
