"""Collectives in a CUDA graph. The capture checks and plans a call, and each replay starts it.

As on NCCL, an asynchronous call forks the capture onto a stream of its own, and waiting joins that
again. A replay waits on the host at the same point, so calls overlap as they do outside a graph.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ferrule import _core
from ferrule.torch import slot
from ferrule.torch.bindings import graph_trees, graphs
from ferrule.torch.distributed import deadlocks
from ferrule.torch.distributed.lanes import Job
from ferrule.torch.distributed.ordering import Collective

Start = Callable[[], Job]


class Call(NamedTuple):
    start: Start  # It has only `unowned` tensors.
    collective: Collective


class _Fork(NamedTuple):
    capture: weakref.ref[graphs.Capture]
    stream: Any
    event: Any
    finish: Callable[[], None]


# For each backend, by device and lane.
_streams: weakref.WeakKeyDictionary[Any, dict[object, Any]] = weakref.WeakKeyDictionary()
_forks: weakref.WeakKeyDictionary[Job, _Fork] = weakref.WeakKeyDictionary()


def is_under_way(device: torch.device) -> bool:
    if not slot.module().is_initialized():
        return False
    with slot.module().device(device):
        return graphs.is_capturing()


def unowned(value: Any) -> Any:
    """An argument whose tensors keep their addresses, as a graph does, but not their memory."""
    if isinstance(value, list):
        return [unowned(item) for item in value]
    if not (isinstance(value, torch.Tensor) and slot.holds(value)) or value.layout != torch.strided:
        return value
    owner = value.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        owner.data_ptr(), value.device, owner.nbytes()
    )
    layout = {
        "size": value.shape,
        "stride": value.stride(),
        "storage_offset": value.storage_offset(),
    }
    return graph_trees.tensor_on({"dtype": value.dtype, **layout}, storage)


def _add(capture: graphs.Capture, work: Callable[[], object], calls: Sequence[Call]) -> None:
    for call in calls if _core.is_watching() else ():
        call.collective.report()
    used = [tensor for call in calls for tensor in call.collective.written + call.collective.read]
    capture.add_call(work, used)


def add(
    backend: Any, lane: object, start: Start, calls: Sequence[Call], is_async: bool, job: Job
) -> Job:
    """Captures `start`, which stands for `calls`. The job is done at once: see `join`."""
    index, streams = calls[0].collective.device_index, _streams.setdefault(backend, {})
    with slot.module().device(index):
        capture, current = graphs.current_capture(), slot.module().current_stream()
        if (index, lane) not in streams:
            streams[index, lane] = slot.module().Stream()
        stream = streams[index, lane]
        if is_async:
            started: list[Job] = []
            stream.wait_stream(current)
            with slot.module().stream(stream):
                _add(capture, lambda: started.__setitem__(slice(None), [start()]), calls)
            event = stream.record_event()
            _forks[job] = _Fork(
                weakref.ref(capture), stream, event, lambda: deadlocks.wait(started[0])
            )
            # NCCL keeps the tensors until the wait.
            capture.unjoined[stream][event] = [call.collective for call in calls]
        else:
            if capture.unjoined.pop(stream, None):  # A communicator does one thing at a time.
                current.wait_stream(stream)
            _add(capture, lambda: deadlocks.wait(start()), calls)
    job.set_result(None)
    return job


def join(job: Job) -> None:
    """If the job is part of a capture that is still under way, the current stream waits for it."""
    fork = _forks.get(job)
    capture = fork.capture() if fork else None
    if not (fork and capture and capture.is_under_way):
        return
    with slot.module().device(fork.stream.device):
        slot.module().current_stream().wait_event(fork.event)
        capture.add_call(fork.finish, [])
    unjoined = capture.unjoined[fork.stream]
    while fork.event in unjoined:  # Those before it on the stream have ended too.
        del unjoined[next(iter(unjoined))]
