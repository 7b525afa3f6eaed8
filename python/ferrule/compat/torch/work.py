"""The `Work` that a collective returns."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from concurrent import futures
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch._C import _distributed_c10d as c10d
from torch._C._dynamo import eval_frame

from ferrule.torch.distributed import capturing, deadlocks, ordering
from ferrule.torch.distributed.lanes import Job

Function = TypeVar("Function", bound=Callable[..., Any])

_this_thread = threading.local()


def untraced(function: Function) -> Function:
    """Hides from `torch.compile` a function that stands in for C++, and all that it calls."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function


@untraced
def _open_outcome(gate: Any) -> Any:
    outcome = gate.value()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


class PendingWork(c10d.Work):
    def __init__(self, job: Job, outputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.job = job
        self.outputs = outputs

    @untraced
    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            deadlocks.wait(self.job, timeout.total_seconds() if timeout else None)
        except futures.TimeoutError:
            raise torch._C._DistBackendError(
                f"Work ran for {timeout} before timing out: a rank has not joined the collective"
            ) from None
        self._order()
        return True

    def _order(self) -> None:
        capturing.join(self.job)
        ordering.note_wait(self.job)

    @untraced
    def get_future(self) -> Any:
        gate, outputs = torch._C.Future([]), self.outputs
        if getattr(_this_thread, "is_asking", False):
            _this_thread.found = self
            return gate
        self._order()  # C++ waits for a future unseen, so it is taken as done now.
        # Only a callback that raises gives a future an error that C++ sees too.
        future = gate.then(_open_outcome)
        waiting = [(gate, outputs)]  # A job keeps its callbacks, but must not keep the tensors.

        def finish(job: Job) -> None:
            gate, outputs = waiting.pop()
            gate.set_result(job.exception() or outputs)

        self.job.add_done_callback(finish)
        return future


class _Courier(c10d.ProcessGroup):
    """C++ keeps a Python `Work` alive only if a Python process group has returned it."""

    def barrier(self, options: Any) -> Any:
        return _this_thread.__dict__.pop("parcel")


_courier = _Courier(0, 1)
_barrier, _get_future = c10d.ProcessGroup.barrier, c10d.Work.get_future


def start(job: Job, outputs: list[torch.Tensor]) -> Any:
    """A C++ `Work` that owns a `PendingWork`, and passes on `wait` and `get_future` to it."""
    _this_thread.parcel = PendingWork(job, outputs)
    return _barrier(_courier, c10d.BarrierOptions())


def _behind(work: Any) -> PendingWork | None:
    if type(work) is not c10d.Work:
        return None
    _this_thread.is_asking = True
    with contextlib.suppress(RuntimeError):  # Another backend's, which has no future.
        _get_future(work)
    _this_thread.is_asking = False
    found: PendingWork | None = _this_thread.__dict__.pop("found", None)
    return found


def _finished(work: PendingWork) -> PendingWork:
    work.wait()
    return work


def _wait(work: PendingWork) -> None:
    work.wait()


def _is_completed(work: PendingWork) -> bool:
    deadlocks.poll(work.job)
    return ordering.note_completion(work.job)


def _outcome_future(work: PendingWork) -> Any:
    future = torch._C.Future([])
    work.job.add_done_callback(lambda job: future.set_result(2 if job.exception() else 0))
    return future


# What the C++ `Work` does not pass on, and what differs for a caller in Python.
METHODS: dict[str, Callable[[PendingWork], Any]] = {
    "is_completed": _is_completed,
    "is_success": lambda work: not (work.job.done() and work.job.exception()),
    "exception": lambda work: work.job.exception() if work.job.done() else None,
    "result": lambda work: _finished(work).outputs,
    "synchronize": _wait,
    "block_current_stream": _wait,
    "get_future_result": _outcome_future,
    # NCCL's futures are born complete, so callbacks run at once on the caller's thread. Hooks
    # rely on that to start further collectives in the same order on every rank.
    "get_future": lambda work: _finished(work).get_future(),
}


@untraced
def call_method(name: str, original: Callable[[Any], Any], work: Any) -> Any:
    pending = _behind(work)
    return original(work) if pending is None else METHODS[name](pending)
