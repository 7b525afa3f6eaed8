"""`torch.cuda.nccl`: collectives among one process's devices."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import torch

from ferrule.torch import slot
from ferrule.torch.distributed import nccl_dtypes
from ferrule.unsupported import unsupported

# The NCCL of the oldest PyTorch that is supported.
VERSION = (2, 27, 5)

_REDUCTIONS = ("sum", "prod", "fmax", "fmin", "mean")  # In the order of ncclRedOp_t.


def _check(
    inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor], ratio: tuple[int, int] = (1, 1)
) -> None:
    """`ratio` is of an input's size to an output's."""
    if not inputs:
        raise RuntimeError("input sequence can't be empty")
    if len(inputs) != len(outputs):
        raise RuntimeError(
            "inputs and outputs sequences have to be of the same length, but got input of length "
            f"{len(inputs)} and output of length {len(outputs)}"
        )
    for source, output in zip(inputs, outputs, strict=True):
        for tensor in (source, output):
            if not slot.holds(tensor) or tensor.is_sparse:
                raise RuntimeError("input and output elements have to be cuda dense Tensors")
            if tensor.dtype != inputs[0].dtype:
                raise RuntimeError("all inputs and outputs must be of the same Tensor dtype")
            if not nccl_dtypes.is_carried(tensor.dtype):
                raise RuntimeError(f"Unconvertible NCCL type {nccl_dtypes.title(tensor.dtype)}")
            if not tensor.is_contiguous():
                raise RuntimeError("all inputs and outputs have to be contiguous")
        if source.device != output.device:
            raise RuntimeError("input and output must be on the same device")
        if source.numel() != inputs[0].numel():
            raise RuntimeError("all inputs must have the same number of elements")
        if source.numel() * ratio[1] != output.numel() * ratio[0]:
            raise RuntimeError("output must be of size input_size * size_multiplier")
    if len({source.device for source in inputs}) != len(inputs):
        raise RuntimeError("inputs must be on unique devices")


@contextlib.contextmanager
def _on_streams(streams: Sequence[Any] | None, comms: object) -> Iterator[None]:
    if comms is not None:
        _init_rank()
    with contextlib.ExitStack() as stack:
        for stream in streams or ():
            stack.enter_context(slot.module().stream(stream))
        yield


def _stacked(inputs: Sequence[torch.Tensor]) -> torch.Tensor:
    """On the host, since NCCL takes none of the allocator's memory."""
    return torch.stack([each.detach().view(-1).to("cpu") for each in inputs])


def _reduced(inputs: Sequence[torch.Tensor], op: int) -> torch.Tensor:
    if not 0 <= op < len(_REDUCTIONS):
        raise RuntimeError(f"NCCL Error 4: invalid argument ({op} is no reduction)")
    rows = _stacked(inputs)
    if rows.is_floating_point() and rows.itemsize == 1:
        return nccl_dtypes.saturate(_reduced(list(rows.float()), op), rows.dtype)
    if _REDUCTIONS[op] in ("fmax", "fmin"):
        return functools.reduce(getattr(torch, _REDUCTIONS[op]), rows)
    if _REDUCTIONS[op] == "mean" and not rows.is_floating_point():
        return rows.sum(0).div(len(inputs), rounding_mode="trunc")
    return getattr(rows, _REDUCTIONS[op])(0)


def _store(output: torch.Tensor, values: torch.Tensor) -> None:
    output.data.copy_(values.view(output.shape))


def _root_of(inputs: Sequence[torch.Tensor], root: int) -> torch.Tensor:
    if not 0 <= root < len(inputs):
        raise RuntimeError(f"invalid root {root}")
    return inputs[root]


def _all_reduce(inputs: Any, outputs: Any, op: int, streams: Any, comms: object) -> None:
    _check(inputs, outputs)
    with _on_streams(streams, comms):
        values = _reduced(inputs, op)
        for output in outputs:
            _store(output, values)


def _reduce(inputs: Any, output: Any, root: int, op: int, streams: Any, comms: object) -> None:
    _check(inputs, inputs)
    _check([_root_of(inputs, root)], [output])
    with _on_streams(streams, comms):
        _store(output, _reduced(inputs, op))


def _broadcast(inputs: Any, root: int, streams: Any, comms: object) -> None:
    _check(inputs, inputs)
    source = _root_of(inputs, root)
    with _on_streams(streams, comms):
        for output in inputs:
            if output is not source:
                _store(output, source.detach())


def _all_gather(inputs: Any, outputs: Any, streams: Any, comms: object) -> None:
    _check(inputs, outputs, (1, len(inputs)))
    with _on_streams(streams, comms):
        values = _stacked(inputs)
        for output in outputs:
            _store(output, values)


def _reduce_scatter(inputs: Any, outputs: Any, op: int, streams: Any, comms: object) -> None:
    _check(inputs, outputs, (len(inputs), 1))
    with _on_streams(streams, comms):
        rows = _reduced(inputs, op).view(len(outputs), outputs[0].numel())
        for output, values in zip(outputs, rows, strict=True):
            _store(output, values)


def _init_rank(*arguments: object) -> NoReturn:
    raise unsupported(
        "a raw NCCL communicator needs NVIDIA's library; use torch.distributed's nccl backend"
    )


BINDINGS = {
    "_nccl_version": lambda: VERSION[0] << 32 | VERSION[1] << 16 | VERSION[2],
    "_nccl_version_suffix": lambda: b"",
    "_nccl_unique_id": lambda: os.urandom(128),
    "_nccl_init_rank": _init_rank,
    "_nccl_all_reduce": _all_reduce,
    "_nccl_reduce": _reduce,
    "_nccl_broadcast": _broadcast,
    "_nccl_all_gather": _all_gather,
    "_nccl_reduce_scatter": _reduce_scatter,
}
