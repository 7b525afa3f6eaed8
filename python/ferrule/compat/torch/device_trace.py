"""A profile with the device's kernels in it.

The adapter leaves a mark inside each op that ran a kernel. Here each mark becomes a CUDA event as
long as its op, and the CPU ops that did the kernel's work are dropped.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ferrule.torch import slot

_MARK = "ferrule::ran "
# An event that starts so gives its name to the kernel within it.
NAMING_PREFIX = "triton::"
_CATEGORIES = ("cpu_op", "user_annotation")
# The number that CUPTI usually gives the default stream.
_DEFAULT_STREAM = 7


class _Span(NamedTuple):
    thread: Any
    start: float
    end: float
    name: str
    event: Any


class _Kernel(NamedTuple):
    op: _Span
    mark: _Span
    device: int
    stream: int
    name: str


def _find_kernels(spans: Iterable[_Span]) -> tuple[list[_Kernel], set[int]]:
    """The kernels, and the identities of the events that lie inside them."""
    ordered = sorted(spans, key=lambda span: (span.thread, span.start, -span.end))
    kernels: list[_Kernel] = []
    inside: set[int] = set()
    streams = {"0": _DEFAULT_STREAM}
    open_spans: list[int] = []
    for position, span in enumerate(ordered):
        while open_spans and (
            ordered[open_spans[-1]].thread != span.thread
            or ordered[open_spans[-1]].end <= span.start
        ):
            open_spans.pop()
        if not span.name.startswith(_MARK):
            open_spans.append(position)
            continue
        inside.add(id(span.event))
        if open_spans:
            _, device, native = span.name.split()
            stream = streams.setdefault(native, _DEFAULT_STREAM + len(streams))
            op, caller = ordered[open_spans[-1]], ordered[open_spans[-2:][0]]
            is_named = caller is not op and caller.name.startswith(NAMING_PREFIX)
            name = caller.name.removeprefix(NAMING_PREFIX) if is_named else f"{op.name} kernel"
            kernels.append(_Kernel(op, span, int(device), stream, name))
            inside.update(id(child.event) for child in ordered[open_spans[-1] + 1 : position])
    return kernels, inside


class _KernelEvent:
    """Answers as a `_KinetoEvent` from CUPTI does."""

    def __init__(self, kernel: _Kernel) -> None:
        op = kernel.op.event
        self._mark = kernel.mark.event
        self._answers = {
            "name": kernel.name,
            "device_type": getattr(torch.autograd.DeviceType, slot.KEY),
            "device_index": kernel.device,
            "device_resource_id": kernel.stream,
            "linked_correlation_id": op.correlation_id(),
            "start_ns": op.start_ns(),
            "end_ns": op.end_ns(),
            "duration_ns": op.duration_ns(),
            "is_user_annotation": False,
            "activity_type": "kernel",
        }

    def __getattr__(self, name: str) -> Any:
        if name not in self._answers:
            return getattr(self._mark, name)
        return lambda: self._answers[name]


def _trace_rows(kernels: list[_Kernel]) -> Iterator[dict[str, Any]]:
    for device, stream in sorted({(kernel.device, kernel.stream) for kernel in kernels}):
        track = {"ph": "M", "pid": device, "tid": stream, "ts": kernels[0].op.start}
        yield {**track, "name": "process_labels", "args": {"labels": f"GPU {device}"}}
        yield {**track, "name": "thread_name", "args": {"name": f"stream {stream}"}}
    for number, kernel in enumerate(kernels, 1):
        op = kernel.op.event
        track = {"pid": kernel.device, "tid": kernel.stream, "ts": op["ts"]}
        details = {
            "External id": op.get("args", {}).get("External id"),
            "device": kernel.device,
            "stream": kernel.stream,
            "correlation": number,
        }
        yield {
            **track,
            "ph": "X",
            "cat": "kernel",
            "name": kernel.name,
            "dur": op["dur"],
            "args": details,
        }
        arrow = {"cat": "ac2g", "name": "ac2g", "id": number}
        yield {**arrow, "ph": "s", "pid": op["pid"], "tid": op["tid"], "ts": op["ts"]}
        yield {**arrow, **track, "ph": "f", "bp": "e"}


class DeviceTrace:
    """Stands in for a `_ProfilerResult`."""

    def __init__(self, result: Any, shows_cpu: bool) -> None:
        self._result = result
        self._shows_cpu = shows_cpu

    def __getattr__(self, name: str) -> Any:
        return getattr(self._result, name)

    def events(self) -> list[Any]:
        events = self._result.events()
        kernels, inside = _find_kernels(
            _Span(e.start_thread_id(), e.start_ns(), e.end_ns(), e.name(), e)
            for e in events
            if e.correlation_id() and not e.is_async() and not e.name().startswith("[")
        )
        kept = [e for e in events if id(e) not in inside] if self._shows_cpu else []
        return kept + [_KernelEvent(kernel) for kernel in kernels]

    def save(self, path: str) -> None:
        folder, name = os.path.split(os.path.abspath(path))
        with tempfile.TemporaryDirectory(dir=folder) as work:
            draft = os.path.join(work, name)
            self._result.save(draft)
            with open(draft, encoding="utf-8", errors="surrogateescape") as file:
                trace = json.load(file, strict=False)
            trace["traceEvents"] = self._with_kernels(trace["traceEvents"])
            trace["traceName"] = os.fspath(path)
            with open(draft, "w", encoding="utf-8") as file:
                file.write(json.dumps(trace))
            os.replace(draft, path)

    def _with_kernels(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        ops = [row for row in rows if row.get("cat") in _CATEGORIES and row.get("ph") == "X"]
        kernels, hidden = _find_kernels(
            _Span(op["tid"], op["ts"], op["ts"] + op["dur"], op["name"], op) for op in ops
        )
        added = list(_trace_rows(kernels))
        if not self._shows_cpu:
            hidden.update(map(id, ops))
            added = [row for row in added if row.get("cat") != "ac2g"]
        return [row for row in rows if id(row) not in hidden] + added
