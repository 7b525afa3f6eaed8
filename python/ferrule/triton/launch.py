"""Launching a compiled kernel, as the op `ferrule::launch`. adapters/triton/launch.h reads what
this writes."""

import ctypes
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ferrule import _core
from ferrule.compat.torch.inductor import calls
from ferrule.triton import build

_ENTRY = ctypes.cast(build.runtime().tt_launch_grid, ctypes.c_void_p).value
_MOST_PROGRAMS = (2**31 - 1, 65535, 65535)
_UNREACHABLE = "Pointer argument (at {}) cannot be accessed from Triton (cpu tensor?)"


def _as_int64(number: Any) -> int:
    return (operator.index(number) + 2**63) % 2**64 - 2**63


def _address_of(pointer: Any, position: int, device: int) -> int:
    """Like Triton, this takes an integer on trust."""
    if pointer is None or isinstance(pointer, int):
        return _as_int64(pointer or 0)
    if not hasattr(pointer, "data_ptr"):
        raise TypeError("Pointer argument must be either uint64 or have data_ptr method")
    address: int = pointer.data_ptr()
    if isinstance(pointer, torch.Tensor):
        is_reachable = pointer.get_device() == device or (pointer.is_cpu and pointer.is_pinned())
    else:
        try:
            is_reachable = _core.memory_owner(address) == device
        except _core.Error:
            is_reachable = False
    if address and not is_reachable:
        raise ValueError(_UNREACHABLE.format(position))
    return address


def launch(
    kernel: int, grid: Sequence[int], device: int, parameters: list[str], arguments: list[Any]
) -> None:
    """On the device's current stream. `parameters` are those of the kernel's translation."""
    tensors: list[tuple[str, list[int], Any]] = []
    pointers: list[list[int]] = []
    integers: list[int] = []
    reals: list[float] = []
    for position, (kind, argument) in enumerate(zip(parameters, arguments, strict=True)):
        if kind == "integer":
            integers.append(_as_int64(argument))
            continue
        if kind == "real":
            reals.append(float(argument))
            continue
        address = _address_of(argument, position, device)
        pointers.append(row := [-1, address, 0, -1])
        if not isinstance(argument, torch.Tensor):
            continue
        offset_bytes = int(argument.storage_offset()) * argument.element_size()
        row[2:] = (offset_bytes, argument.untyped_storage().nbytes()) if address else (0, 0)
        if address and not argument.is_cpu:
            tensors.append((kind, row, argument))
    buffers: list[Any] = []
    for use in "wr":
        written_count = len(buffers)
        for kind, row, tensor in tensors:
            if use in kind:
                row[0] = len(buffers)
                buffers.append(tensor)

    if max(grid) > _MOST_PROGRAMS[0]:
        raise OverflowError("signed integer is greater than maximum")
    if grid[0] * grid[1] * grid[2] <= 0:
        return
    if not all(0 < size <= most for size, most in zip(grid, _MOST_PROGRAMS, strict=True)):
        raise RuntimeError("Triton Error [CUDA]: invalid argument")
    if not buffers:
        buffers.append(torch.empty(0, device=device))  # An op finds its device by its tensors.
    is_captured = torch.cuda.is_current_stream_capturing()
    request = [kernel, device, torch.get_num_threads(), int(is_captured), *grid]
    request += [number for row in pointers for number in row] + integers
    calls.launch_entry(buffers[:written_count], buffers[written_count:], request, reals, _ENTRY)
